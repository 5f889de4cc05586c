//! Finds references that wait out a safepoint in a stack object where nothing can find them.
//!
//! The runtime knows only the objects whose address it is given, and the compiler can make roots only of
//! [fields](crate::analysis::Field). Any other load of a reference must have a write between it and each safepoint.

use crate::analysis::{Cfg, StackAccess, StackFields};
use crate::entities::{EntityRef, Table};
use crate::{Block, Error, Inst, MachineFunction, Opcode, Result, SharedSort};

/// How many times over the function may be searched. Past that, a reference counts as stale.
const MAX_WALKS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct StaleSlots {
    survey: StackFields,
    loads: Vec<StackAccess>,
    writes: Table<Inst, Option<StackAccess>>,
    /// Each instruction's place in its block, and the last search that passed it.
    marks: Table<Inst, (usize, usize)>,
    /// Places to search backwards from: a block, and how many of its instructions come before.
    work: Vec<(Block, usize)>,
}

impl StaleSlots {
    pub fn check(&mut self, f: &MachineFunction, cfg: &Cfg) -> Result<()> {
        if f.stack.is_empty() {
            return Ok(());
        }
        self.survey.compute(f, true);
        let StaleSlots { survey, loads, writes, marks, work } = self;
        let is_left = |access: &&StackAccess| {
            f.opcode(access.inst) == Opcode::LOAD
                && f.type_of(f.defs(access.inst)[0]).is_ref()
                && access.field_among(survey.fields()).is_none()
                && cfg.is_reachable(f[access.inst].block())
        };
        loads.clear();
        loads.extend(survey.accesses().iter().filter(is_left));
        if loads.is_empty() {
            return Ok(());
        }
        writes.reset(f.num_insts(), None);
        survey.accesses().iter().filter(|access| access.writes).for_each(|&write| writes[write.inst] = Some(write));
        marks.reset(f.num_insts(), (0, 0));
        cfg.rpo().iter().flat_map(|&block| f.insts(block).iter().zip(0..)).for_each(|(&inst, at)| marks[inst].0 = at);

        let place = |access: &StackAccess| (access.object, access.start, access.end);
        loads.order_by_key(place);
        let mut budget = MAX_WALKS * f.num_insts();
        for (alike, search) in loads.chunk_by(|a, b| place(a) == place(b)).zip(1..) {
            for load in alike {
                let covers = |write: StackAccess| {
                    write.object == load.object && write.start < load.end && load.start < write.end
                };
                work.clear();
                work.push((f[load.inst].block(), marks[load.inst].0));
                'paths: while let Some((block, len)) = work.pop() {
                    for &inst in f.insts(block)[..len].iter().rev() {
                        if std::mem::replace(&mut marks[inst].1, search) == search || writes[inst].is_some_and(covers) {
                            continue 'paths;
                        }
                        if f.is_safepoint(inst) || budget == 0 {
                            return Err(stale(load).at(f, load.inst));
                        }
                        budget -= 1;
                    }
                    let preds = cfg.preds(block).iter().filter(|&&pred| cfg.is_reachable(pred));
                    work.extend(preds.map(|&pred| (pred, f.insts(pred).len())));
                }
            }
        }
        Ok(())
    }
}

fn stale(load: &StackAccess) -> Error {
    Error::invalid_ir(format!(
        "the reference may have been in stack object {} during a safepoint, where no collector can find it: give the \
         runtime the object's address, or only load and store these bytes as a `ref`, at a constant offset",
        load.object.index()
    ))
}
