//! An operand that does not belong where it stands is refused, or else compiles.

use tiedown::mir::Operand;
use tiedown::mir::text::{parse_module, print_module};
use tiedown::mir::verify::verify_module;
use tiedown_properties::{Setup, exchanges};

#[test]
fn what_the_verifier_accepts_of_an_exchange_is_no_panic() {
    for target in tiedown::TARGETS {
        let (setup, mut accepted) = (Setup(vec![target.to_string(), "unchecked".into()]), 0);
        exchanges(&setup, 0..4, 16, |case| {
            accepted += 1;
            case.into_outcome().unwrap_or_else(|failure| panic!("{failure:?}"));
            Ok(())
        })
        .unwrap();
        assert!(accepted > 200, "{target}: {accepted}");
    }
}

#[test]
fn a_row_s_uses_are_not_fixed_in_one_register() {
    let target = tiedown::target("x86_64").unwrap();
    let verify = |register| {
        let line = format!("%2:gr64 in $rax, %3:gr64 in $rdx = MUL64_WIDE %0 in $rax, any %1 in {register}");
        let text = format!("function @f() selected {{\nparams\n%0:gr64 = copy 2\n%1:gr64 = copy 3\n{line}\nret\n}}");
        verify_module(&parse_module(&text, &[&*target]).unwrap(), Some(&*target))
    };
    verify("$rcx").unwrap();
    assert!(verify("$rax").unwrap_err().to_string().contains("two operands are fixed in $rax"));
}

#[test]
fn a_phi_prints_no_weight() {
    let text = "function @f() {\nbb0:\njump bb1\nbb1:\n%0:i32 = phi [0, bb0]\nret\n}";
    let mut module = parse_module(text, &[]).unwrap();
    let expected = print_module(&module, None);
    let f = &mut module.functions[0];
    let (entry, phi) = (f.entry(), f.insts(f.layout[1])[0]);
    f.uses_mut(phi)[1] = Operand::Block(entry, 3);
    assert_eq!(print_module(&module, None), expected);
}

#[test]
fn allocated_code_is_refused_by_name() {
    let wide = "is wider than the register that it goes through";
    let cases = [
        ("aarch64", "$x1 = copy i64 1", "$x1 = copy i128 1", wide),
        ("aarch64", "$v1 = copy i64x2 1", "$v1 = copy i64x4 1", wide),
        ("aarch64", "slot(0, 8) = copy i64 1", "slot(0, 8) = copy i128 1", wide),
        ("aarch64", "slot(0, 16) = copy $v1", "slot(0, 16) = copy $x1", wide),
        ("x86_64", "$xmm1 = copy slot(0, 16)", "$rax = copy slot(0, 16)", wide),
        ("hexagon", "$r1 = copy i32 1", "$r1 = copy i128 1", wide),
        ("aarch64", "call slot(0, 8)() !leaf", "call slot(0, 32)() !leaf", wide),
        ("aarch64", "$x3 = LDR8 [stack0 + 8]", "$x3 = LDR8 [stack0+8 + 2147483647]", "so far from a stack object"),
        ("x86_64", "call @g() deopt(i64 $rbx) !statepoint", "call @g() deopt($rbx) !statepoint", "a type and a place"),
        ("x86_64", "call @g() gc(ref 0) !statepoint", "call @g() gc(split $rbx) !statepoint", "a constant or a place"),
    ];
    for (target, right, wrong, message) in cases {
        let target = tiedown::target(target).unwrap();
        let verify = |line| {
            let text =
                format!("function @f() allocated spill(32) {{\nstack0 = stack 16\nbb0:\nparams\n{line}\nret\n}}");
            verify_module(&parse_module(&text, &[&*target]).unwrap(), Some(&*target))
        };
        verify(right).unwrap();
        let error = verify(wrong).unwrap_err().to_string();
        assert!(error.contains(message), "{wrong}: {error}");
    }
}
