//! What regalloc2 is asked to solve: a [`Program`] once spilling has given some values a home in a slot.
//!
//! Each stay of a value in a register is a *name* of its own, and regalloc2 sees only the names.

use std::ops::Range;

use regalloc2::{
    Allocation, Block, Function, Inst, InstRange, Operand, OperandConstraint, OperandKind, OperandPos, PRegSet,
    RegClass, SpillSlot, VReg,
};
use tiedown_mir::{Bank, PReg, RegSet, refill};

use crate::program::{Access, Need, Program, Timing, intern, span};
use crate::registers::{foreign, foreign_class};

/// One thing that the allocated code does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// This node of the program.
    Node(u32),
    /// Defines a name from the home of this value.
    Reload(u32),
    /// Puts a name in the home of this value.
    Store(u32),
    /// Fills the home of the first value from that of the second. If both are slots, no name is live.
    Transfer(u32, u32),
    /// Defines names from others, all at once. Its operands alternate between the two.
    Copy,
}

/// Whether a task ends its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    No,
    Branch,
    Return,
}

/// A job that regalloc2 must know of, as one of its instructions.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub job: u32,
    pub operands: (u32, u32),
    clobbers: u16,
    end: End,
}

bitflags::bitflags! {
    /// Where an operand of the program is.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Binding: u8 {
        /// It has the task's next operand.
        const NAMED = 1;
        /// A use is read from its value's home, and a def is written there.
        const HOME = 2;
        /// It is in its fixed register only for the instruction, and is moved from or to the above.
        const LOOSE = 4;
        /// A use whose name starts here, as an early def that is loaded from the value's home.
        const FILLED = 8;
    }
}

/// The jobs and tasks of one region, and its names in [`Problem::lists`].
#[derive(Clone, Debug)]
pub struct Stretch {
    pub jobs: Range<u32>,
    tasks: Range<u32>,
    params: Range<u32>,
    args: Range<u32>,
}

/// The outcome of spilling.
#[derive(Default)]
pub struct Problem {
    /// By region.
    pub stretches: Vec<Stretch>,
    pub jobs: Vec<Job>,
    pub tasks: Vec<Task>,
    operands: Vec<Operand>,
    /// The first operand that no task has yet.
    unclaimed: u32,
    pub lists: Vec<VReg>,
    /// By operand of the program.
    pub bindings: Vec<Binding>,
    /// By value, where it waits when it has no name: a slot, by its offset in words, or a register of its own.
    pub homes: Vec<Allocation>,
    /// The words that homes take.
    pub home_words: u32,
    /// Each bank's slot, in words.
    pub slot_words: [u8; 3],
    /// No name is live across a join, so regalloc2 sees all tasks as one block.
    pub is_flat: bool,
    /// By bank, a register that regalloc2 may use, and that is therefore free wherever no name is live.
    pub scratch: [Option<PReg>; 3],
    names: u32,
    pub clobber_sets: Vec<RegSet>,
    pub clobbers: Vec<PRegSet>,
}

impl Problem {
    /// Starts on `program`.
    pub fn reset(&mut self, program: &Program, slot_words: [u8; 3], is_flat: bool) {
        self.stretches.clear();
        self.jobs.clear();
        self.tasks.clear();
        self.operands.clear();
        self.lists.clear();
        refill(&mut self.bindings, program.operands.len(), Binding::NAMED);
        refill(&mut self.homes, program.values.len(), Allocation::none());
        self.clobber_sets.clone_from(&program.clobbers);
        (self.home_words, self.slot_words, self.is_flat, self.names, self.unclaimed) = (0, slot_words, is_flat, 0, 0);
    }

    #[inline]
    pub fn new_name(&mut self, bank: u8) -> VReg {
        self.names += 1;
        VReg::new(self.names as usize - 1, foreign_class(Bank(bank)))
    }

    /// A slot that no other value has, for a value of `bank`.
    pub fn new_slot(&mut self, bank: u8) -> Allocation {
        let words = u32::from(self.slot_words[usize::from(bank)]);
        let offset = self.home_words.next_multiple_of(words);
        self.home_words = offset + words;
        Allocation::stack(SpillSlot::new(offset as usize))
    }

    #[inline(always)]
    pub fn push_operand(&mut self, name: VReg, timing: Timing, need: Need) {
        let (kind, pos) = match timing {
            Timing::Def => (OperandKind::Def, OperandPos::Late),
            Timing::EarlyDef => (OperandKind::Def, OperandPos::Early),
            Timing::Use => (OperandKind::Use, OperandPos::Early),
            Timing::LateUse | Timing::LaterStep => (OperandKind::Use, OperandPos::Late),
        };
        let with = |constraint| Operand::new(name, constraint, kind, pos);
        self.operands.push(match need {
            Need::Reg => with(OperandConstraint::Reg),
            Need::Any => with(OperandConstraint::Any),
            Need::Fixed(preg) => with(OperandConstraint::FixedReg(foreign(preg, Bank(name.class() as u8)))),
            Need::Reuse(input) => with(OperandConstraint::Reuse(input.into())),
        });
    }

    /// Adds a job with the operands since the last one. With none, and no clobber, it is no task.
    #[inline]
    pub fn push_job(&mut self, job: Job, clobbers: u16) {
        self.jobs.push(job);
        if self.operands.len() as u32 > self.unclaimed || clobbers != 0 {
            self.push_task(clobbers);
        }
    }

    #[inline]
    fn push_task(&mut self, clobbers: u16) {
        let (job, end) = (self.jobs.len() as u32 - 1, self.operands.len() as u32);
        let operands = (std::mem::replace(&mut self.unclaimed, end), end);
        self.tasks.push(Task { job, operands, clobbers, end: End::No });
    }

    /// Adds a node that is not plain, whose operands were pushed as `bindings` says. Unless `nothing_lives_on`, regalloc2
    /// hears what it destroys.
    pub fn push_demanding_node(&mut self, program: &Program, node: usize, nothing_lives_on: bool) {
        let (defs, bindings) = (program.defs_of(node), &self.bindings[program.operand_span(node)]);
        let named = |before: usize| bindings[..before].iter().filter(|it| it.contains(Binding::NAMED)).count();
        let (mut clobbers, mut written) = (program.nodes[node].clobbers, RegSet::EMPTY);
        for (at, &Access { need, .. }) in defs.iter().enumerate() {
            match need {
                Need::Reuse(input) => {
                    let def = &mut self.operands[self.unclaimed as usize + named(at)];
                    *def = Operand::reg_reuse_def(def.vreg(), named(input.into()));
                }
                Need::Fixed(preg) if bindings[at].contains(Binding::LOOSE) => written = written.with(preg),
                _ => {}
            }
        }
        if nothing_lives_on {
            clobbers = 0;
        } else if !written.is_empty() {
            let all = self.clobber_sets[usize::from(clobbers)] | written;
            clobbers = intern(&mut self.clobber_sets, all);
        }
        self.push_job(Job::Node(node as u32), clobbers);
    }

    #[inline]
    pub fn reload(&mut self, value: usize, name: VReg) {
        self.push_operand(name, Timing::Def, Need::Reg);
        self.push_job(Job::Reload(value as u32), 0);
    }

    #[inline]
    pub fn store(&mut self, value: usize, name: VReg) {
        self.push_operand(name, Timing::Use, Need::Reg);
        self.push_job(Job::Store(value as u32), 0);
    }

    /// Adds a copy, to the last job if `joined`.
    pub fn copy(&mut self, to: VReg, from: VReg, joined: bool) {
        if let Some(task) = self.tasks.pop_if(|_| joined) {
            self.unclaimed = task.operands.0;
            self.jobs.pop();
        }
        self.operands.extend([Operand::reg_def(to), Operand::any_use(from)]);
        self.push_job(Job::Copy, 0);
    }

    /// Ends a region, whose names start at these places in `lists`.
    #[inline]
    pub fn end_stretch(&mut self, program: &Program, params: usize, args: usize) {
        let region = self.stretches.len();
        if !self.is_flat || region + 1 == program.regions.len() {
            if self.tasks.last().is_none_or(|task| task.job as usize + 1 < self.jobs.len()) {
                self.push_task(0);
            }
            let (last, returns) = (self.tasks.len() - 1, self.is_flat || program.regions[region].succs.is_empty());
            self.tasks[last].end = if returns { End::Return } else { End::Branch };
        }
        let (job, task) = self.stretches.last().map_or((0, 0), |stretch| (stretch.jobs.end, stretch.tasks.end));
        let (params, args) = (params as u32..args as u32, args as u32..self.lists.len() as u32);
        let (jobs, tasks) = (job..self.jobs.len() as u32, task..self.tasks.len() as u32);
        self.stretches.push(Stretch { jobs, tasks, params, args });
    }
}

/// The two together, as regalloc2 reads them.
pub struct View<'a>(pub &'a Program, pub &'a Problem);

impl Function for View<'_> {
    #[inline]
    fn num_insts(&self) -> usize {
        self.1.tasks.len()
    }

    #[inline]
    fn num_blocks(&self) -> usize {
        if self.1.is_flat { 1 } else { self.1.stretches.len() }
    }

    #[inline]
    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    #[inline]
    fn block_insns(&self, block: Block) -> InstRange {
        let tasks = if self.1.is_flat { 0..self.1.tasks.len() } else { span(&self.1.stretches[block.index()].tasks) };
        InstRange::new(Inst::new(tasks.start), Inst::new(tasks.end))
    }

    #[inline]
    fn block_succs(&self, block: Block) -> &[Block] {
        if self.1.is_flat { &[] } else { self.0.succs_of(block.index()) }
    }

    #[inline]
    fn block_preds(&self, block: Block) -> &[Block] {
        self.0.preds_of(block.index())
    }

    #[inline]
    fn block_params(&self, block: Block) -> &[VReg] {
        &self.1.lists[span(&self.1.stretches[block.index()].params)]
    }

    #[inline]
    fn is_ret(&self, inst: Inst) -> bool {
        self.1.tasks[inst.index()].end == End::Return
    }

    #[inline]
    fn is_branch(&self, inst: Inst) -> bool {
        self.1.tasks[inst.index()].end == End::Branch
    }

    #[inline]
    fn branch_blockparams(&self, block: Block, _: Inst, _: usize) -> &[VReg] {
        &self.1.lists[span(&self.1.stretches[block.index()].args)]
    }

    #[inline]
    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        let (start, end) = self.1.tasks[inst.index()].operands;
        &self.1.operands[start as usize..end as usize]
    }

    #[inline]
    fn inst_clobbers(&self, inst: Inst) -> PRegSet {
        self.1.clobbers[usize::from(self.1.tasks[inst.index()].clobbers)]
    }

    #[inline]
    fn num_vregs(&self) -> usize {
        self.1.names as usize
    }

    #[inline]
    fn spillslot_size(&self, class: RegClass) -> usize {
        self.1.slot_words[class as usize].into()
    }

    #[inline]
    fn is_block_cold(&self, block: Block) -> bool {
        self.0.regions[block.index()].cold
    }
}
