//! The rules of faults that continue, of calls that can be invalidated, and of the stack limit.

use super::fault;
use crate::limits::MAX_INVALIDATED_RESULTS;
use crate::{CallParts, Conv, Flags, Libcall, MachineFunction, Opcode, Reach, Result, Safepoint, Stage, Type, VmField};

pub(super) const UNTESTED: &str = "an access that continues needs a `faulted` before the next call or branch";

/// Checks that each access that continues has its `faulted`, with nothing between that could part the two.
#[cold]
pub(super) fn faults(f: &MachineFunction) -> Result<()> {
    for &block in &f.layout {
        let mut waiting = None;
        for &inst in f.insts(block) {
            let is_routine = |call: CallParts<'_>| Libcall::ALL.iter().any(|it| call.symbol() == Some(it.symbol()));
            let parts = inst == f.terminator(block) || f.call_parts(inst).is_some_and(|call| !is_routine(call));
            let wrong = |why: &str, at| Err(fault(format_args!("{why}")).at(f, at));
            match (f.opcode(inst), waiting) {
                (Opcode::FAULTED, _) => waiting = None,
                (_, Some(access)) if parts => return wrong(UNTESTED, access),
                _ if f[inst].flags.trap != Some(Flags::CONTINUES) => {}
                (Opcode::LOAD | Opcode::STORE, _) => waiting = Some(inst),
                _ => return wrong("only a load or a store can continue after a fault", inst),
            }
        }
    }
    Ok(())
}

/// Checks a call that is `invalidatable` or a `poll`.
#[cold]
pub(super) fn call(f: &MachineFunction, opcode: Opcode, call: CallParts<'_>) -> Result<()> {
    let site = &f.sites[call.site];
    let is_safepoint = site.safepoint != Safepoint::Leaf && opcode != Opcode::TAIL_CALL;
    ensure!(is_safepoint, "a leaf or a tail call can be neither `invalidatable` nor a `poll`");
    ensure!(!site.poll || opcode == Opcode::CALL && call.results.is_empty(), "a `poll` is a call with no results");
    if !site.invalidatable {
        return Ok(());
    }
    let reads_later = !site.deopt_live_in && !site.returns_twice;
    ensure!(reads_later, "an `invalidatable` call is neither `deopt_live_in` nor `returns_twice`");
    ensure!(f.signature.conv != Conv::PreserveAll, "a `preserve_all` function has no `invalidatable` calls");
    let thrown = if call.successors.is_some() { 2 } else { 0 };
    let results = call.results[..call.results.len().saturating_sub(thrown)].iter().map(|&def| f.type_of(def));
    let fit = |types: &[Type]| {
        types.len() <= MAX_INVALIDATED_RESULTS && types.iter().all(|&ty| !ty.is_vector() && ty != Type::I128)
    };
    ensure!(
        limit: f.stage != Stage::Generic || fit(&results.collect::<Vec<_>>()) && fit(&f.signature.results),
        "an `invalidatable` call and its function each give at most {MAX_INVALIDATED_RESULTS} scalars of up to 64 bits"
    );
    Ok(())
}

#[cold]
pub(super) fn stack_limit(f: &MachineFunction, field: VmField) -> Result<()> {
    match field {
        VmField::Symbol(symbol) => ensure!(symbol.reach() != Reach::Thread, "the stack limit cannot be a thread-local"),
        VmField::Pinned { register, .. } => {
            ensure!(register < f.pinned, "the stack limit is behind a register that the function does not pin");
        }
    }
    Ok(())
}
