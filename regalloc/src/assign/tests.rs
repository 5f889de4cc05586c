//! What regalloc2 is asked about references that cross statepoints.

use tiedown_mir::analysis::Analyses;
use tiedown_mir::text::parse_module;
use tiedown_mir::{OptLevel, Options, PReg, Pass, PassContext};
use tiedown_x86::X86;

use super::problem::register;
use crate::Allocate;

/// Each reference has an operand that a convention fixes, and the first call would let it stay in that register.
const REFERENCES: &str = "
function @f(ref, ref) -> ref selected {
bb0:
    %0:ref:gr64 in $rdi, %1:ref:gr64 in $rsi = params
    tied %4:ref:gr64, tied %5:ref:gr64 = call @poll(%0 in $rdi) gc(tied %0, tied %1) !statepoint !conv(preserve_all)
    %2:ref:gr64 in $rax, tied %6:ref:gr64 = call @g(%5 in $rdi) gc(tied %4) !statepoint
    jump bb1
bb1:
    %10:ref:gr64 = phi [%2, bb0], [%8, bb1]
    %9:ref:gr64 = phi [%6, bb0], [%7, bb1]
    %3:i1:gr32 in $rax, tied %7:ref:gr64, tied %8:ref:gr64 = call @h() gc(tied %9, tied %10) !statepoint
    MOV64_MR [%8], %7
    TEST8_ZERO any %3
    JCC 5, bb1, bb2
bb2:
    ret %8 in $rax
}";

#[test]
fn regalloc2_chooses_the_register_of_every_tied_def() {
    let (target, options) = (X86::default(), Options { level: OptLevel::O2, ..Options::default() });
    let mut f = parse_module(REFERENCES, &[&target]).unwrap().functions.remove(0);
    let mut pass = Allocate::default();
    pass.run(&mut f, &mut PassContext { target: &target, options: &options, analyses: &mut Analyses::default() })
        .unwrap();

    let assigner = &pass.assigner;
    let requests = || assigner.global.tied_defs.iter().map(|tied| tied.request);
    assert!(!requests().any(assigner.solver.problem.is_precoloured()));

    let calls = f.layout.iter().flat_map(|&block| f.insts(block)).filter_map(|&inst| f.call_parts(inst));
    let in_code: Vec<Vec<PReg>> =
        calls.map(|call| call.relocated.iter().filter_map(|def| def.preg()).collect()).collect();
    assert_eq!(in_code.iter().map(Vec::len).collect::<Vec<_>>(), [2, 1, 2]);
    let mut answers = requests().map(|request| register(assigner.solver.answer(request)).unwrap());
    for registers in in_code {
        let mut answered: Vec<_> = answers.by_ref().take(registers.len()).collect();
        answered.sort_unstable();
        assert_eq!(registers, answered);
    }
}

#[test]
fn regalloc2_chooses_the_register_of_every_tied_def_in_the_quick_tier() {
    let (target, options) = (X86::default(), Options { level: OptLevel::O0, check: true, ..Options::default() });
    let mut f = parse_module(REFERENCES, &[&target]).unwrap().functions.remove(0);
    let mut pass = Allocate::default();
    pass.run(&mut f, &mut PassContext { target: &target, options: &options, analyses: &mut Analyses::default() })
        .unwrap();

    let (defs, solver) = (&pass.assigner.residents.defs, &pass.assigner.solver);
    assert!(!defs.iter().copied().any(solver.problem.is_precoloured()));
    let answers: Vec<_> = defs.iter().map(|&def| register(solver.answer(def)).unwrap()).collect();
    let calls = f.layout.iter().flat_map(|&block| f.insts(block)).filter_map(|&inst| f.call_parts(inst));
    let tied: Vec<PReg> = calls.flat_map(|call| call.relocated.iter().filter_map(|def| def.preg())).collect();
    assert!(!tied.is_empty() && tied.iter().all(|reg| answers.contains(reg)), "{tied:?} against {answers:?}");
}
