//! What the builder and the passes make of many variables across many blocks.

use tiedown::mir::builder::{Builder, Variable};
use tiedown::mir::interpret::Interpreter;
use tiedown::mir::{IntCond, Linkage, MachineFunction, Module, Signature, SymbolData, SymbolKind, Type};

/// A module whose `@f(n)` sets `count` variables to their numbers, runs `body`, and gives a hash of them.
fn with_variables(count: usize, body: impl FnOnce(&mut Builder, &[Variable])) -> Module {
    let mut module = Module::new("x86_64", Type::I64);
    let symbol = module.symbols.declare(SymbolData::new("f", SymbolKind::Function, Linkage::Export)).unwrap();
    let mut b = Builder::new(Type::I64);
    b.start("f", symbol, &Signature::new(&[Type::I64], &[Type::I64]));
    let variables: Vec<_> = (0..count).map(|_| b.variable(Type::I64)).collect();
    variables.iter().zip(0..).for_each(|(&variable, number)| b.set(variable, number));
    body(&mut b, &variables);
    let hash = variables.iter().fold(b.param(0), |hash, &variable| {
        let (scaled, value) = (b.mul(hash, 31), b.get(variable));
        b.add(scaled, value)
    });
    b.ret(&[hash]);
    module.functions.push(b.finish().unwrap().clone());
    module
}

fn assert_gives(module: &Module, n: i64, values: &[i64]) {
    let hash = values.iter().fold(n, |hash, &value| hash.wrapping_mul(31).wrapping_add(value));
    assert_eq!(Interpreter::new(module).unwrap().call("f", &[n.into()]).unwrap(), [hash.into()]);
}

fn phi_entries(f: &MachineFunction) -> usize {
    f.layout.iter().flat_map(|&block| f.phis(block)).map(|&phi| f.incoming(phi).count()).sum()
}

#[test]
fn a_variable_has_phis_only_where_its_own_values_meet() {
    let module = with_variables(3000, |b, variables| {
        for (&variable, number) in variables.iter().zip(0..) {
            let (set, next, above) = (b.block(), b.block(), b.icmp(IntCond::Sgt, b.param(0), number));
            b.branch(above, set, next);
            b.switch_to(set);
            b.set(variable, -1);
            b.jump(next);
            b.switch_to(next);
        }
    });
    assert_eq!(phi_entries(&module.functions[0]), 2 * 3000);
    assert_gives(&module, 1234, &(0..3000).map(|number| if number < 1234 { -1 } else { number }).collect::<Vec<_>>());
}

/// Runs each of its handlers once. Each adds one local to another.
fn interpreter(handlers: usize) -> Module {
    with_variables(handlers / 4, |b, locals| {
        let (pc, top, done) = (b.variable(Type::I64), b.block(), b.block());
        let cases: Vec<_> = (0..handlers as i64).map(|number| (number, b.block())).collect();
        b.set(pc, 0);
        b.jump(top);
        b.switch_to(top);
        let opcode = b.get(pc);
        let next = b.add(opcode, 1);
        b.set(pc, next);
        b.switch(opcode, done, &cases);
        for (index, &(_, handler)) in cases.iter().enumerate() {
            b.switch_to(handler);
            let (to, from) = (locals[index % locals.len()], locals[index / 4]);
            let (old, more) = (b.get(to), b.get(from));
            let sum = b.add(old, more);
            b.set(to, sum);
            b.jump(top);
        }
        b.switch_to(done);
    })
}

#[test]
fn an_interpreter_has_no_phi_entry_for_each_local_and_handler() {
    let [small, large] = [400, 4000].map(interpreter);
    assert!(phi_entries(&large.functions[0]) <= 15 * phi_entries(&small.functions[0]));
    let mut locals: Vec<i64> = (0..100).collect();
    (0..400).for_each(|index| locals[index % 100] += locals[index / 4]);
    assert_gives(&small, 5, &locals);
}
