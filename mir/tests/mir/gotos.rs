//! Computed gotos with different targets, which the builder joins in one indirect branch.

use tiedown_mir::builder::{Builder, Call};
use tiedown_mir::interpret::Interpreter;
use tiedown_mir::text::parse_module;
use tiedown_mir::verify::verify_module;
use tiedown_mir::{IntCond, Linkage, Module, Signature, SymbolData, SymbolKind, Type};

/// A module whose `@f` goes to `middle` or `out`, and from `middle` to `last` or `out`. `last` reads what `middle`
/// makes. With `mistaken`, so does `out`.
fn two_gotos(mistaken: bool) -> Module {
    let mut module = parse_module("function @twice(%x: i64) -> i64 {\n%y = add %x, %x\nret %y\n}", &[]).unwrap();
    let symbol = module.symbols.declare(SymbolData::new("f", SymbolKind::Function, Linkage::Export)).unwrap();
    let (mut b, signature) = (Builder::new(Type::I64), Signature::new(&[Type::I64], &[Type::I64]));
    b.start("f", symbol, &signature);
    let [middle, returned, pad, last, out] = [(); 5].map(|()| b.block());
    let goto_unless = |b: &mut Builder, number: i64, next| {
        let (leaves, [yes, no]) = (b.icmp(IntCond::Eq, b.param(0), number), [out, next].map(|to| b.block_address(to)));
        let address = b.select(leaves, yes, no);
        b.goto_among(address, &[next, out]);
    };
    goto_unless(&mut b, 0, middle);
    b.switch_to(middle);
    let next = b.add(b.param(0), 1);
    let doubled = b.invoke(Call::new(module.functions[0].symbol, &signature, &[next]), returned, pad).results.value();
    b.switch_to(pad);
    b.unreachable();
    b.switch_to(returned);
    goto_unless(&mut b, 1, last);
    b.switch_to(last);
    let sum = b.add(next, doubled);
    b.ret(&[sum]);
    b.switch_to(out);
    b.ret(&[if mistaken { next } else { b.constant(Type::I64, -1) }]);
    module.functions.push(b.finish().unwrap().clone());
    module
}

#[test]
fn a_target_reads_what_is_made_before_the_gotos_that_name_it() {
    let module = two_gotos(false);
    verify_module(&module, None).unwrap();
    let mut interpreter = Interpreter::new(&module).unwrap();
    for (x, expected) in [(0i64, -1), (1, -1), (13, 42)] {
        assert_eq!(interpreter.call("f", &[x.into()]).unwrap()[0].bits() as i64, expected);
    }
}

#[test]
fn any_other_use_is_still_refused() {
    assert!(verify_module(&two_gotos(true), None).unwrap_err().to_string().contains("does not dominate"));
}
