//! The generator reaches what it is meant to.

use tiedown::mir::Opcode;
use tiedown_properties::{program, sample_program, short_bytes_from_seed};

#[test]
fn every_generic_operation_is_generated() {
    let target = tiedown::target("x86_64").unwrap();
    let mut missing: Vec<_> = Opcode::all_generic().collect();
    for seed in 0..400 {
        let found = crate::opcodes(&sample_program(seed, &*target));
        missing.retain(|opcode| !found.contains(opcode));
    }
    let later_stages = [Opcode::NOP, Opcode::REG_SEQUENCE, Opcode::INSERT_SUBREG, Opcode::PROLOGUE, Opcode::EPILOGUE];
    assert_eq!(missing, later_stages);
}

/// How many instructions one program has and the other lacks, by their opcodes.
fn distance(mut before: Vec<Opcode>, after: &[Opcode]) -> usize {
    let mut take = |opcode: &&Opcode| before.iter().position(|old| old == *opcode).map(|at| before.swap_remove(at));
    let added = after.iter().filter(|opcode| take(opcode).is_none()).count();
    added + before.len()
}

#[test]
fn a_changed_byte_changes_little_of_a_program() {
    let (target, mut random) = (tiedown::target("x86_64").unwrap(), fastrand::Rng::with_seed(0));
    let opcodes = |bytes: &[u8]| crate::opcodes(&program(bytes, &*target, true));
    let mut shares = Vec::new();
    for seed in 0..300 {
        let mut bytes = short_bytes_from_seed(seed);
        let (before, at) = (opcodes(&bytes), random.usize(..bytes.len()));
        bytes[at] = random.u8(..);
        let len = before.len();
        shares.extend(Some(100 * distance(before, &opcodes(&bytes)) / len).filter(|&share| share > 0));
    }
    shares.sort_unstable();
    assert!(shares.len() > 50 && shares[shares.len() / 2] < 20, "{shares:?}");
}

#[test]
fn short_inputs_are_small_programs() {
    let target = tiedown::target("x86_64").unwrap();
    let size = |seed| crate::opcodes(&program(&short_bytes_from_seed(seed), &*target, false)).len();
    let mean = (0..100).map(size).sum::<usize>() / 100;
    assert!(mean < 150, "{mean} instructions");
}
