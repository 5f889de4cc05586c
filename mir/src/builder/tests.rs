use fastrand::Rng;

use super::*;
use crate::{FastMap, IntCond, Reach};

const SYMBOL: Symbol = Symbol::new(100, Reach::Near);

fn started() -> Builder {
    let mut b = Builder::new(Type::I64);
    b.start("f", SYMBOL, &Signature::new(&[Type::I64], &[Type::I64]));
    b
}

/// `variables[to] = variables[from] + step`, where a step of zero makes no instruction.
type Assignment = (usize, usize, i64);

/// Walks random paths through random graphs, irreducible ones too, beside a plain array of the variables.
#[test]
fn variables_hold_what_was_last_assigned() {
    let mut random = Rng::with_seed(1);
    let mut b = started();
    for _ in 0..2000 {
        b.start("f", SYMBOL, &Signature::new(&[Type::I64], &[]));
        let variables: Vec<_> = (0..3).map(|_| b.variable(Type::I64)).collect();
        let blocks: Vec<_> = (0..1 + random.usize(..9)).map(|_| b.block()).collect();
        variables.iter().for_each(|&variable| b.set(variable, 0));
        b.jump(blocks[0]);
        let mut programs: FastMap<Block, Vec<Assignment>> = FastMap::default();
        // The second round resumes blocks that the first left unfinished.
        for (index, &block) in blocks.iter().chain(blocks.iter().rev()).enumerate() {
            b.switch_to(block);
            for _ in 0..random.usize(..2) {
                let (to, from, step) = (random.usize(..3), random.usize(..3), random.usize(..3) as i64);
                let old = b.get(variables[from]);
                let new = if step == 0 { old } else { b.add(old, step) };
                b.set(variables[to], new);
                programs.entry(block).or_default().push((to, from, step));
            }
            if index >= blocks.len() {
                let observed = b.get(variables[0]);
                let targets: Vec<_> =
                    (0..1 + random.usize(..3)).map(|_| blocks[random.usize(..blocks.len())]).collect();
                b.branch_table(observed, &targets);
            }
        }
        let f = &*b.finish().unwrap();
        for &phi in f.layout.iter().flat_map(|&block| f.phis(block)) {
            let mut merged = f.incoming(phi).map(|entry| entry.0).filter(|&value| value != f.result(phi).into());
            let first = merged.next();
            assert!(merged.any(|value| Some(value) != first), "a trivial phi is left");
        }

        let (mut expected, mut registers) = ([0; 3], FastMap::<VReg, i64>::default());
        let (mut from, mut block) = (f.entry(), blocks[0]);
        let read = |registers: &FastMap<VReg, i64>, value: Value| {
            value.number().unwrap_or_else(|| registers[&value.vreg().unwrap()])
        };
        for _ in 0..30 {
            let incoming = |phi| f.incoming(phi).find(|entry| entry.1 == from).unwrap().0;
            let phis: Vec<_> =
                f.phis(block).iter().map(|&phi| (f.result(phi), read(&registers, incoming(phi)))).collect();
            registers.extend(phis);
            for &inst in f.insts(block).iter().filter(|&&inst| f.opcode(inst) == Opcode::ADD) {
                registers.insert(f.result(inst), f.uses(inst).iter().map(|&value| read(&registers, value)).sum());
            }
            for &(to, from, step) in programs.get(&block).into_iter().flatten() {
                expected[to] = expected[from] + step;
            }
            assert_eq!(read(&registers, f.uses(f.terminator(block))[0]), expected[0]);
            let successors: Vec<_> = f.successors(block).collect();
            (from, block) = (block, successors[random.usize(..successors.len())]);
        }
    }
}

#[test]
fn gotos_share_one_dispatch_block_that_carries_phis() {
    let mut b = started();
    let (left, right, target) = (b.block(), b.block(), b.block());
    let address = b.block_address(target);
    let zero = b.icmp(IntCond::Eq, b.param(0), 0);
    b.branch(zero, left, right);
    b.switch_to(target);
    let phi = b.phi(Type::I64);
    b.ret(&[phi]);
    for (block, number) in [(left, 1), (right, 2)] {
        b.switch_to(block);
        b.goto(address);
        b.add_incoming(phi, number, block);
    }
    let f = b.finish().unwrap();
    let dispatch = f.successors(left).next().unwrap();
    assert_eq!(f.successors(right).collect::<Vec<_>>(), [dispatch]);
    assert_eq!(f.successors(dispatch).collect::<Vec<_>>(), [target]);
    let &[carrier] = f.phis(dispatch) else { panic!("one phi is needed") };
    let constant = |number| Operand::Const(Type::I64, number);
    assert_eq!(f.incoming(carrier).collect::<Vec<_>>(), [(constant(1), left), (constant(2), right)]);
    assert_eq!(f.incoming(f.phis(target)[0]).collect::<Vec<_>>(), [(f.result(carrier).into(), dispatch)]);
}

#[test]
fn misuse_is_an_error_and_the_builder_survives() {
    type Mistake = fn(&mut Builder);
    let mistakes: [(Mistake, &str); 10] = [
        (|b| _ = b.add(b.param(0), b.constant(Type::I32, 1)), "must be i64, not i32"),
        (|b| _ = b.add(b.param(0), b.param(1)), "does not exist"),
        (|b| _ = b.abs(VReg::new(99).into()), "not a value of this function"),
        (|b| _ = b.get(Variable::new(7)), "variable of another function"),
        (|b| b.switch_to(Block::new(7)), "not a block of this function"),
        (|b| b.unreachable(), "after the block's terminator"),
        (|b| _ = b.call(SYMBOL, &Signature::new(&[Type::I8], &[]), &[]), "takes 1 arguments, not 0"),
        (|b| _ = b.call(SYMBOL, &Signature::new(&[Type::I8], &[]), &[b.param(0)]), "argument 0 must be i8"),
        (|b| _ = b.promise(Type::I8), "never supplied"),
        (|b| _ = b.stack_object(8, 3), "not a power of two"),
    ];
    let mut b = started();
    let signature = b.function().signature.clone();
    for (mistake, message) in mistakes {
        mistake(&mut b);
        b.ret(&[b.param(0)]);
        let error = b.finish().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
        b.start("f", SYMBOL, &signature);
    }
    assert!(b.finish().unwrap_err().to_string().contains("no terminator"));
    assert!(b.finish().unwrap_err().to_string().contains("not started"));
    b.start("f", SYMBOL, &signature);
    b.ret(&[b.param(0)]);
    assert!(b.finish().is_ok());
}
