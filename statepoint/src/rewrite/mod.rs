//! Statepoint rewriting: makes every move of an object visible in the IR.
//!
//! It needs a generic function with implicit safepoints, in which no vector of references is live across one.
//! It leaves each safepoint a statepoint that relocates exactly the references live across or during it, each derived
//! one with its base, and every later use reading the relocated value. No `derive`, `base_of` or undefined
//! reference remains.
//! A function with neither references nor deopt state is left as it is.
//!
//! The steps:
//! 1. [`bases`] finds each reference's base, and gives one name to a value that has several.
//! 2. [`recompute`] turns the derived pointers that it can into arithmetic at their uses, and gives the rest bases.
//! 3. [`live`] lists the references at each safepoint.
//! 4. [`relocate`] adds the tied defs, and the phis where relocated values meet.
//! 5. [`compressed`] turns `compress` and `decompress` into arithmetic.

mod bases;
mod compressed;
mod live;
mod recompute;
mod relocate;

use tiedown_mir::entities::EntityRef;
use tiedown_mir::{
    CallParts, Changed, Error, Inst, MachineFunction, Opcode, Pass, PassContext, Result, Safepoint, Stage,
};

/// The pass `statepoints`, which turns implicit safepoints into statepoints.
#[derive(Default)]
pub struct Rewrite {
    bases: bases::Bases,
    recompute: recompute::Recompute,
    live: live::LiveSets,
    relocate: relocate::Relocate,
    compressed: compressed::Compressed,
}

impl Pass for Rewrite {
    fn name(&self) -> &'static str {
        "statepoints"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let changed = if has_work(f)? { self.make_statepoints(f, cx)? } else { Changed::Nothing };
        Ok(if self.compressed.lower(f)? { changed.max(Changed::Instructions) } else { changed })
    }
}

impl Rewrite {
    fn make_statepoints(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let mut changed = Changed::Instructions;
        if cx.analyses.cfg(f).remove_unreachable(f) {
            changed = Changed::ControlFlow;
            cx.analyses.invalidate();
        }
        self.bases.infer(f, cx.analyses.cfg(f))?;
        if self.bases.answer_questions(f, cx.analyses.cfg(f)) {
            self.bases.infer(f, cx.analyses.cfg(f))?;
        }
        if self.recompute.run(f, cx.analyses.cfg(f), &mut self.bases, &mut self.live)? == Changed::ControlFlow {
            changed = Changed::ControlFlow;
            cx.analyses.invalidate();
        }
        let (cfg, base_of) = (cx.analyses.cfg(f), self.recompute.base_of());
        self.live.compute(f, cfg, |vreg| f.vregs[vreg].ty.is_ref(), base_of)?;
        self.relocate.run(f, cfg, &self.live, base_of)?;
        Ok(changed)
    }
}

/// The parts of `inst`, if it is a call or invoke of this kind.
#[inline]
fn call_of_kind(f: &MachineFunction, inst: Inst, kind: Safepoint) -> Option<CallParts<'_>> {
    if !matches!(f.opcode(inst), Opcode::CALL | Opcode::INVOKE) {
        return None;
    }
    f.call_parts(inst).filter(|call| f.sites[call.site].safepoint == kind)
}

/// The parts of `inst`, if it is a safepoint that is yet to be rewritten.
#[inline]
fn safepoint(f: &MachineFunction, inst: Inst) -> Option<CallParts<'_>> {
    call_of_kind(f, inst, Safepoint::Implicit)
}

fn has_work(f: &MachineFunction) -> Result<bool> {
    let has_sites = |kind| f.sites.values().any(|site| site.safepoint == kind);
    let placed = || f.layout.iter().flat_map(|&block| f.insts(block)).copied();
    if has_sites(Safepoint::Statepoint) && placed().any(|inst| call_of_kind(f, inst, Safepoint::Statepoint).is_some()) {
        let names_base = |inst| matches!(f.opcode(inst), Opcode::DERIVE | Opcode::BASE_OF);
        return match placed().find(|&inst| safepoint(f, inst).is_some() || names_base(inst)) {
            Some(inst) => {
                Err(Error::invalid_ir("implicit safepoints, `derive` and `base_of` cannot be mixed with statepoints")
                    .at(f, inst))
            }
            None => Ok(false),
        };
    }
    let has_state = |inst| {
        safepoint(f, inst)
            .is_some_and(|call| [call.deopt, call.objects, call.gc].iter().any(|values| !values.is_empty()))
    };
    Ok(f.has_references() || has_sites(Safepoint::Implicit) && (0..f.num_insts()).map(Inst::new).any(has_state))
}
