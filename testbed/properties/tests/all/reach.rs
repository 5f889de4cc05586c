//! The generator reaches what it is meant to.

use tiedown::mir::Opcode;
use tiedown_properties::sample_program;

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
