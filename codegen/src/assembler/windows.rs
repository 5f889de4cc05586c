//! Faults that continue.
//!
//! An access that continues is an ordinary instruction. Allocation may have put moves between it and the `faulted` that
//! asks about it, so an emitter repeats what lies between, its *window*, out of line. A fault goes on there.

use std::ops::Range;

use tiedown_mir::{Block, Code, Error, Flags, Inst, MachineFunction, Operand, Result};

use super::{Assembler, Mark};

/// The instructions from an access that continues up to its `faulted`, and what a fault does after them.
pub struct Window {
    block: Block,
    insts: Range<usize>,
    /// Whether the frame exists there.
    pub framed: bool,
    /// The register that is set to one, if any.
    pub flag: Option<Operand>,
    /// Where the code then goes.
    pub next: Mark,
}

impl Window {
    /// Its instructions.
    pub fn insts<'f>(&self, f: &'f MachineFunction) -> &'f [Inst] {
        &f.insts(self.block)[self.insts.clone()]
    }
}

#[derive(Default)]
pub(super) struct Windows {
    closed: Vec<Window>,
    /// Where each access that continues goes on, in order.
    continuations: Vec<Mark>,
}

impl Windows {
    pub(super) fn clear(&mut self) {
        self.closed.clear();
        self.continuations.clear();
    }
}

fn accesses(code: &Code) -> impl Iterator<Item = u32> {
    code.traps.iter().filter(|trap| trap.1 == Flags::CONTINUES).map(|trap| trap.0)
}

impl Assembler {
    /// Notes what a fault does on reaching `faulted`, which `later` instructions follow in its block.
    pub fn close_window(
        &mut self,
        f: &MachineFunction,
        (faulted, later): (Inst, usize),
        framed: bool,
        (flag, next): (Option<Operand>, Mark),
        continues: impl Fn(Inst) -> bool,
    ) {
        let (block, closed) = (f[faulted].block(), &mut self.windows.closed);
        let start = closed.last().filter(|last| last.block == block).map_or(0, |last| last.insts.end);
        let end = f.insts(block).len() - later - 1;
        if let Some(first) = (start..end).find(|&index| continues(f.insts(block)[index])) {
            closed.push(Window { block, insts: first..end, framed, flag, next });
        }
    }

    /// The windows. The emitter repeats each, with [`continue_here`](Self::continue_here) in place of every access
    /// that continues.
    #[inline]
    pub fn take_windows(&mut self) -> Vec<Window> {
        std::mem::take(&mut self.windows.closed)
    }

    /// Makes the next access that continues go on at the end of the draft.
    pub fn continue_here(&mut self, code: &Code) {
        let mark = self.new_mark();
        self.bind(mark, code);
        self.windows.continuations.push(mark);
    }

    /// Checks that the repeated windows have had every access that continues.
    pub fn check_windows(&self, f: &MachineFunction, code: &Code) -> Result<()> {
        if self.windows.continuations.len() == accesses(code).count() {
            return Ok(());
        }
        Err(Error::invalid_ir("an access that continues has no `faulted` in its block").in_function(f))
    }

    /// Lists the continuations, once offsets are final.
    pub(super) fn list_continuations(&self, code: &mut Code) {
        let mut list = std::mem::take(&mut code.continuations);
        let pairs = self.windows.continuations.iter().zip(accesses(code));
        list.extend(pairs.filter_map(|(&mark, access)| Some((access, self.offset(mark)?))));
        code.continuations = list;
    }
}
