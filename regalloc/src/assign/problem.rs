//! A problem for regalloc2, and the call that solves it. In both tiers it is one straight block.

use regalloc2::{
    Algorithm, Allocation, Block, Function, Inst, InstRange, MachineEnv, Operand, OperandConstraint, OperandKind,
    OperandPos, PRegSet, RegClass, RegallocOptions, VReg,
};
use tiedown_mir::{Bank, Error, PReg, RegSet, Result};

use crate::ids::ids;
use crate::registers::{BANKS, ByBank, Supply};
use crate::stats::in_core;

ids! {
    /// An operand of the problem, which regalloc2 gives a place.
    Request;
}

#[derive(Clone, Copy)]
struct Instruction {
    requests: (u32, u32),
    clobbers: RegSet,
}

#[derive(Default)]
pub struct Problem {
    instructions: Vec<Instruction>,
    requests: Vec<Operand>,
    /// The first request of the instruction at hand.
    first_pending: usize,
    registers: usize,
    supply: Supply,
    slot_words: ByBank<u8>,
}

/// regalloc2, with its problem and its buffers.
#[derive(Default)]
pub struct Solver {
    pub problem: Problem,
    /// Whether regalloc2's checker is to prove each answer.
    pub is_checked: bool,
    context: regalloc2::Ctx,
}

impl Problem {
    pub fn reset(&mut self, supply: Supply, slot_words: ByBank<u8>) {
        self.instructions.clear();
        self.requests.clear();
        (self.first_pending, self.registers, self.supply, self.slot_words) = (0, 0, supply, slot_words);
    }

    pub fn supply(&self) -> Supply {
        self.supply
    }

    #[inline]
    pub fn new_register(&mut self, bank: Bank) -> VReg {
        self.registers += 1;
        VReg::new(self.registers - 1, class(bank))
    }

    #[inline]
    pub fn next_request(&self) -> Request {
        Request(self.requests.len() as u32)
    }

    /// Adds an operand to the instruction at hand.
    #[inline(always)]
    pub fn request(
        &mut self,
        register: VReg,
        constraint: OperandConstraint,
        kind: OperandKind,
        pos: OperandPos,
    ) -> Request {
        self.requests.push(Operand::new(register, constraint, kind, pos));
        Request(self.requests.len() as u32 - 1)
    }

    pub fn constrain(&mut self, request: Request, constraint: OperandConstraint) {
        let old = &mut self.requests[request.0 as usize];
        *old = Operand::new(old.vreg(), constraint, old.kind(), old.pos());
    }

    /// How many operands the instruction at hand has.
    #[inline]
    pub fn pending(&self) -> usize {
        self.requests.len() - self.first_pending
    }

    #[inline]
    pub fn is_pending(&self, request: Request) -> bool {
        request.0 as usize + self.pending() >= self.requests.len()
    }

    /// Ends the instruction at hand.
    #[inline]
    pub fn end_instruction(&mut self, clobbers: RegSet) {
        let start = std::mem::replace(&mut self.first_pending, self.requests.len());
        self.instructions.push(Instruction { requests: (start as u32, self.requests.len() as u32), clobbers });
    }

    /// Tells of a request whether it, or any other about its virtual register, is for a particular register.
    pub fn is_precoloured(&self) -> impl Fn(Request) -> bool {
        let mut is_fixed = vec![false; self.registers];
        for operand in &self.requests {
            is_fixed[operand.vreg().vreg()] |= matches!(operand.constraint(), OperandConstraint::FixedReg(_));
        }
        move |request| is_fixed[self.requests[request.0 as usize].vreg().vreg()]
    }

    fn foreign(&self, regs: RegSet, banks: &[Bank]) -> PRegSet {
        let mut set = PRegSet::empty();
        for &bank in banks {
            (regs & self.supply.banks[bank]).iter().for_each(|reg| set.add(foreign(reg, bank)));
        }
        set
    }
}

impl Solver {
    /// Gives each request a place among `offered`, trying those that need no saving first.
    pub fn solve(&mut self, offered: RegSet, algorithm: Algorithm) -> Result<()> {
        let (problem, check) = (&mut self.problem, self.is_checked);
        problem.end_instruction(RegSet::EMPTY);
        problem.supply.banks = ByBank::from_fn(|bank| problem.supply.banks[bank] & offered);
        let by_class = |regs: RegSet| BANKS.map(|bank| problem.foreign(regs, &[bank]));
        let environment = MachineEnv {
            preferred_regs_by_class: by_class(offered - problem.supply.preserved),
            non_preferred_regs_by_class: by_class(offered & problem.supply.preserved),
            scratch_by_class: [None; 3],
            fixed_stack_slots: Vec::new(),
        };
        let validate_ssa = check && matches!(algorithm, Algorithm::Fastalloc);
        let options = RegallocOptions { algorithm, validate_ssa, verbose_log: false };
        if let Err(error) =
            in_core(|| regalloc2::run_with_ctx(problem, &environment, &options, &mut self.context).map(|_| ()))
        {
            // A failed run leaves its buffers in no state for another.
            self.context = regalloc2::Ctx::default();
            return Err(Error::unsupported(format!("its registers cannot be allocated: {error}")));
        }
        if check {
            let mut checker = regalloc2::checker::Checker::new(problem, &environment);
            checker.prepare(&self.context.output);
            checker.run().map_err(|errors| Error::internal(format!("the allocation is wrong: {errors:?}")))?;
        }
        Ok(())
    }

    #[inline]
    pub fn answer(&self, request: Request) -> Allocation {
        self.context.output.allocs[request.0 as usize]
    }

    /// Whether the answer needs a move.
    pub fn has_moves(&self) -> bool {
        !self.context.output.edits.is_empty()
    }
}

/// Each bank is one of regalloc2's classes.
#[inline]
pub fn class(bank: Bank) -> RegClass {
    match bank.0 {
        0 => RegClass::Int,
        1 => RegClass::Float,
        _ => RegClass::Vector,
    }
}

#[inline]
fn foreign(reg: PReg, bank: Bank) -> regalloc2::PReg {
    regalloc2::PReg::new(reg.0.into(), class(bank))
}

#[inline]
pub fn fixed_in(reg: PReg, bank: Bank) -> OperandConstraint {
    OperandConstraint::FixedReg(foreign(reg, bank))
}

/// The register in an answer, if it is one.
#[inline]
pub fn register(answer: Allocation) -> Option<PReg> {
    answer.is_reg().then(|| PReg((answer.index() & regalloc2::PReg::MAX) as u8))
}

impl Function for Problem {
    #[inline]
    fn num_insts(&self) -> usize {
        self.instructions.len()
    }

    #[inline]
    fn num_blocks(&self) -> usize {
        1
    }

    #[inline]
    fn entry_block(&self) -> Block {
        Block::new(0)
    }

    #[inline]
    fn block_insns(&self, _: Block) -> InstRange {
        InstRange::new(Inst::new(0), Inst::new(self.instructions.len()))
    }

    #[inline]
    fn block_succs(&self, _: Block) -> &[Block] {
        &[]
    }

    #[inline]
    fn block_preds(&self, _: Block) -> &[Block] {
        &[]
    }

    #[inline]
    fn block_params(&self, _: Block) -> &[VReg] {
        &[]
    }

    #[inline]
    fn is_ret(&self, inst: Inst) -> bool {
        inst.index() + 1 == self.instructions.len()
    }

    #[inline]
    fn is_branch(&self, _: Inst) -> bool {
        false
    }

    #[inline]
    fn branch_blockparams(&self, _: Block, _: Inst, _: usize) -> &[VReg] {
        &[]
    }

    #[inline]
    fn inst_operands(&self, inst: Inst) -> &[Operand] {
        let (start, end) = self.instructions[inst.index()].requests;
        &self.requests[start as usize..end as usize]
    }

    #[inline]
    fn inst_clobbers(&self, inst: Inst) -> PRegSet {
        let clobbers = self.instructions[inst.index()].clobbers;
        if clobbers.is_empty() { PRegSet::empty() } else { self.foreign(clobbers, &BANKS) }
    }

    #[inline]
    fn num_vregs(&self) -> usize {
        self.registers
    }

    #[inline]
    fn spillslot_size(&self, class: RegClass) -> usize {
        self.slot_words.0[class as usize].into()
    }

    /// A live range is defined anew after each of its holes.
    #[inline]
    fn allow_multiple_vreg_defs(&self) -> bool {
        true
    }
}
