//! What regalloc2 is asked to solve: a [`Program`] once spilling has given some values a home in a slot.
//!
//! Each stay of a value in a register is a *name* of its own, and regalloc2 sees only the names.

use std::ops::Range;

use regalloc2::{
    Block, Function, Inst, InstRange, Operand, OperandConstraint, OperandKind, OperandPos, PRegSet, RegClass, VReg,
};
use tiedown_mir::{Bank, RegSet, refill};

use crate::program::{NONE, Program, intern, span};
use crate::registers::{foreign_class, native};

/// What a task does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    /// This node of the program.
    Node(u32),
    /// Defines a name from the home of this value.
    Reload(u32),
    /// Puts a name in the home of this value.
    Store(u32),
    /// Defines names from others, all at once. Its operands alternate between the two.
    Copy,
}

/// Whether a task ends its block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    No,
    Branch,
    Return,
}

/// One instruction for regalloc2.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub job: Job,
    /// The end of its operands.
    operands: u32,
    clobbers: u16,
    pub end: End,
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
    }
}

/// The tasks of one region, and its names in [`Problem::lists`].
#[derive(Clone, Debug)]
pub struct Stretch {
    pub tasks: Range<u32>,
    pub params: Range<u32>,
    pub args: Range<u32>,
}

/// The outcome of spilling.
#[derive(Default)]
pub struct Problem {
    /// By region.
    pub stretches: Vec<Stretch>,
    pub tasks: Vec<Task>,
    operands: Vec<Operand>,
    pub lists: Vec<VReg>,
    /// By operand of the program.
    pub bindings: Vec<Binding>,
    /// By value, the offset of its slot in words, if it has one.
    pub homes: Vec<u32>,
    /// The words that homes take.
    pub home_words: u32,
    /// Each bank's slot, in words.
    pub slot_words: [u8; 3],
    /// No name is live across a join, so regalloc2 sees all tasks as one block.
    pub is_flat: bool,
    names: u32,
    pub clobber_sets: Vec<RegSet>,
    pub clobbers: Vec<PRegSet>,
}

/// `operand` with another name and constraint.
#[inline]
pub fn renamed(operand: Operand, name: VReg, constraint: OperandConstraint) -> Operand {
    Operand::new(name, constraint, operand.kind(), operand.pos())
}

/// The register that `operand` is fixed in.
#[inline]
pub fn fixed(operand: Operand) -> Option<tiedown_mir::PReg> {
    if let OperandConstraint::FixedReg(preg) = operand.constraint() { Some(native(preg)) } else { None }
}

/// Whether a use only shows its value to the runtime, and so is no reason to keep it in a register.
#[inline]
pub fn is_shown(operand: Operand) -> bool {
    operand.pos() == OperandPos::Late
        && operand.kind() == OperandKind::Use
        && operand.constraint() == OperandConstraint::Any
}

impl Problem {
    /// Starts on `program`.
    pub fn reset(&mut self, program: &Program, slot_words: [u8; 3], is_flat: bool) {
        self.stretches.clear();
        self.tasks.clear();
        self.operands.clear();
        self.lists.clear();
        refill(&mut self.bindings, program.operands.len(), Binding::NAMED);
        refill(&mut self.homes, program.values.len(), NONE);
        self.clobber_sets.clone_from(&program.clobbers);
        (self.home_words, self.slot_words, self.is_flat, self.names) = (0, slot_words, is_flat, 0);
    }

    #[inline]
    pub fn new_name(&mut self, bank: u8) -> VReg {
        self.names += 1;
        VReg::new(self.names as usize - 1, foreign_class(Bank(bank)))
    }

    /// A slot that no other value has, for a value of `bank`.
    pub fn new_home(&mut self, bank: u8) -> u32 {
        let words = u32::from(self.slot_words[usize::from(bank)]);
        let offset = self.home_words.next_multiple_of(words);
        self.home_words = offset + words;
        offset
    }

    #[inline]
    pub fn push_operand(&mut self, operand: Operand) {
        self.operands.push(operand);
    }

    /// Makes a task of the operands since the last one.
    #[inline]
    pub fn push_task(&mut self, job: Job, clobbers: u16) {
        self.tasks.push(Task { job, operands: self.operands.len() as u32, clobbers, end: End::No });
    }

    /// Makes a task of a node whose operands were pushed as `bindings` says. `clobbers` are indices into the program's.
    #[inline]
    pub fn push_node(&mut self, program: &Program, node: usize, mut clobbers: u16) {
        let (operands, first) =
            (program.operand_span(node), self.tasks.last().map_or(0, |task| task.operands as usize));
        let bindings = &self.bindings[operands.clone()];
        if !bindings.iter().all(|binding| *binding - Binding::HOME == Binding::NAMED) {
            for operand in &mut self.operands[first..] {
                if let OperandConstraint::Reuse(input) = operand.constraint() {
                    let input = bindings[..input].iter().filter(|binding| binding.contains(Binding::NAMED)).count();
                    *operand = renamed(*operand, operand.vreg(), OperandConstraint::Reuse(input));
                }
            }
            let loose = program.operands[operands]
                .iter()
                .zip(bindings)
                .filter(|(operand, binding)| binding.contains(Binding::LOOSE) && operand.kind() == OperandKind::Def);
            let written: RegSet = loose.filter_map(|(&operand, _)| fixed(operand)).collect();
            if !written.is_empty() {
                let all = self.clobber_sets[usize::from(clobbers)] | written;
                clobbers = intern(&mut self.clobber_sets, all);
            }
        }
        self.push_task(Job::Node(node as u32), clobbers);
    }

    pub fn reload(&mut self, value: usize, name: VReg) {
        self.push_operand(Operand::reg_def(name));
        self.push_task(Job::Reload(value as u32), 0);
    }

    pub fn store(&mut self, value: usize, name: VReg) {
        self.push_operand(Operand::reg_use(name));
        self.push_task(Job::Store(value as u32), 0);
    }

    /// Adds a copy, to the last task if `joined`.
    pub fn copy(&mut self, to: VReg, from: VReg, joined: bool) {
        self.tasks.truncate(self.tasks.len() - usize::from(joined));
        self.operands.extend([Operand::reg_def(to), Operand::any_use(from)]);
        self.push_task(Job::Copy, 0);
    }

    /// Ends a region, whose names start at these places in `lists`.
    pub fn end_stretch(&mut self, program: &Program, params: usize, args: usize) {
        let region = self.stretches.len();
        let (first, last) = (self.stretches.last().map_or(0, |stretch| stretch.tasks.end), self.tasks.len() - 1);
        self.tasks[last].end = match self.is_flat {
            true if region + 1 < program.regions.len() => End::No,
            false if !program.succs_of(region).is_empty() => End::Branch,
            _ => End::Return,
        };
        let (params, args) = (params as u32..args as u32, args as u32..self.lists.len() as u32);
        self.stretches.push(Stretch { tasks: first..last as u32 + 1, params, args });
    }

    #[inline]
    pub fn operand_span(&self, task: usize) -> Range<usize> {
        task.checked_sub(1).map_or(0, |before| self.tasks[before].operands as usize)..self.tasks[task].operands as usize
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
        &self.1.operands[self.1.operand_span(inst.index())]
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
