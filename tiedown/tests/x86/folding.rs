//! What selection may fold into a later instruction.

use tiedown::mir::text::{parse_module, print_function};
use tiedown::x86::X86;
use tiedown::{Context, Options, Pipeline};

fn selected(body: &str) -> String {
    let (target, passes) = (tiedown::target("x86_64").unwrap(), ["statepoints", "legalise", "select"]);
    let text = format!("function @f(%a: ref, %b: ref, %n: i64) -> i64 {{\nentry:\n{body}\n}}");
    let module = parse_module(&text, &[&X86::baseline()]).unwrap();
    let mut cx = Context::new(&Pipeline::only(target.clone(), Options::default(), passes).unwrap());
    print_function(cx.transform(&module.functions[0], &mut |_, _| {}).unwrap(), Some(&module.symbols), Some(&*target))
}

#[test]
fn what_reads_an_address_folds_past_anything_but_a_safepoint() {
    let branch = "jump next\nnext:\nbranch %x, yes, no\nyes:\nret 1\nno:\nret 0";
    for (first, last, unfolded) in [
        ("%x = icmp %a, %b, ult", branch, "= SET "),
        ("%x = icmp %a, ref null, eq", branch, "= SET "),
        ("%x:i64 = bitcast %a", "store %x, @cell\nret 0", "= MOV64"),
    ] {
        for (call, collects) in [("call @g()", true), ("call @g() !leaf", false)] {
            let text = selected(&format!("{first}\n{call}\n{last}"));
            assert_eq!(text.contains(unfolded), collects, "{text}");
        }
    }
}

#[test]
fn a_load_folds_past_whatever_writes_nothing() {
    for (between, folds) in [("%t:i64 = load %b !trap(1)", true), ("store %n, %b", false), ("call @g() !leaf", false)] {
        let text = selected(&format!("%x:i64 = load %a\n{between}\n%r = sub %n, %x\nret %r"));
        assert_eq!(text.lines().any(|line| line.contains("SUB64") && line.contains('[')), folds, "{text}");
    }
}

#[test]
fn a_loop_reads_a_float_constant_from_memory_only_when_registers_are_short() {
    for (carried, folds) in [(4, false), (16, true)] {
        let each = |line: fn(usize) -> String| (0..carried).map(line).collect::<String>();
        let phis = each(|i| format!("%v{i}:f64 = phi [%start, entry], [%w{i}, top]\n"));
        let products = each(|i| format!("%w{i} = fmul %v{i}, f64 1.5\n"));
        let stores = each(|i| format!("store %w{i}, %b, {}\n", 8 * i));
        let text = selected(&format!(
            "%start:f64 = load %a\njump top\ntop:\n{phis}{products}%more:i1 = load %a !volatile\n\
             branch %more, top, out\nout:\n{stores}ret 0"
        ));
        let products: Vec<_> = text.lines().filter(|line| line.contains("MUL")).collect();
        assert_eq!(products.len(), carried, "{text}");
        assert!(products.iter().all(|line| line.contains('[') == folds), "{text}");
    }
}
