//! Shapes that are quadratic if done naively, at sizes where that would take far too long.

use tiedown_mir::interpret::Value;
use tiedown_mir::{IntCond, Opcode, Type};

use crate::sparse::targets;
use crate::{assert_same, module, optimising, transform};

#[test]
fn a_switch_of_100_000_cases() {
    let case = |index: i64| if index % 1000 < 500 { index * index } else { (1 << 40) + 2 * index };
    let before = module(&[Type::I64], &[Type::I64], |b, _, x| {
        let (result, join) = (b.variable(Type::I64), b.block());
        let blocks: Vec<_> = (0..1000).map(|_| b.block()).chain([join]).collect();
        b.set(result, -1);
        b.switch(
            x[0],
            join,
            &(0..100_000).map(|index| (case(index), blocks[index as usize % 1001])).collect::<Vec<_>>(),
        );
        for (index, &block) in blocks[..1000].iter().enumerate() {
            b.switch_to(block);
            b.set(result, index as i64);
            b.jump(join);
        }
        b.switch_to(join);
        let result = b.get(result);
        b.ret(&[result]);
    });
    let after = transform(&before, &mut optimising(), &targets()[0]);
    let inputs = [0, 499, 500, 77_777, 99_999].into_iter().flat_map(|index| [case(index), case(index) + 1]);
    assert_same(&before, &after, &inputs.map(|value| vec![Value::from(value)]).collect::<Vec<_>>());
}

#[test]
fn a_chain_of_20_000_checks_that_leave_to_one_block() {
    let before = module(&[Type::I128], &[Type::I128], |b, _, x| {
        let (value, exit) = (b.variable(Type::I128), b.block());
        b.set(value, x[0]);
        for index in 0..20_000 {
            let (next, empty, old) = (b.block(), b.block(), b.get(value));
            let new = b.binary(if index % 2 == 0 { Opcode::ADD } else { Opcode::SDIV }, old, x[0]);
            b.set(value, new);
            let (low, high) = (b.icmp(IntCond::Slt, new, -index), b.icmp(IntCond::Sgt, new, 99));
            let outside = b.or(low, high);
            b.branch(outside, exit, empty);
            b.switch_to(empty);
            b.jump(next);
            b.switch_to(next);
        }
        b.jump(exit);
        b.switch_to(exit);
        let result = b.get(value);
        b.ret(&[result]);
    });
    let after = transform(&before, &mut optimising(), &targets()[0]);
    assert_same(&before, &after, &[0, 3, 1000].map(|value: i128| vec![value.into()]));
}
