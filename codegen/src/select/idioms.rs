//! Questions about a value's def that the patterns of several targets ask.

use tiedown_mir::{Inst, Opcode, Operand, StackKind, StackObjectData};

use super::Selector;

/// How far before its branch an operation with an overflow result may be.
const FUSING_WINDOW: usize = 8;

impl Selector<'_> {
    /// The first three uses of `inst`, or `None` for those that it lacks.
    #[inline]
    pub fn first_uses(&self, inst: Inst) -> [Operand; 3] {
        let uses = self.f.uses(inst);
        let at = |index| *uses.get(index).unwrap_or(&Operand::None);
        [at(0), at(1), at(2)]
    }

    /// The first two operands that [`matching`](Self::matching) gives.
    #[inline(always)]
    pub fn pair(&self, value: Operand, opcode: Opcode) -> Option<(Operand, Operand)> {
        self.matching(value, opcode).map(|uses| (uses[0], *uses.get(1).unwrap_or(&Operand::None)))
    }

    /// The same, if folding the def also saves it.
    #[inline]
    pub fn sole(&self, value: Operand, opcode: Opcode) -> Option<(Operand, Operand)> {
        self.pair(value, opcode).filter(|_| self.is_sole(value))
    }

    /// Whether `value` is made in this block, and read once.
    #[inline]
    pub fn is_sole(&self, value: Operand) -> bool {
        let here = |vreg| self.f[self.f.vregs[vreg].def].block() == self.block;
        self.use_count(value) == 1 && value.vreg().is_some_and(here)
    }

    /// Whether `next` is the next value of the loop variable `old`.
    pub fn steps(&self, old: Operand, next: Operand) -> bool {
        let Some(def) = old.vreg().map(|old| self.f.vregs[old].def) else { return false };
        self.f.opcode(def) == Opcode::PHI && self.f.uses(def).iter().take(8).any(|&entry| entry == next)
    }

    /// The operation whose overflow a branch's `condition` is, if it can move down to the end of the block. The branch
    /// must then emit it.
    pub fn fuse_overflow(&mut self, condition: Operand) -> Option<Inst> {
        let (f, def) = (&*self.f, self.sole_def(condition)?);
        let &[result, _] = f.defs(def) else { return None };
        let before = f.insts(self.block).iter().rev().skip(1).take(FUSING_WINDOW);
        let mut passable = before.take_while(|&&inst| !f.uses(inst).contains(&result.plain()));
        passable.any(|&inst| inst == def).then_some(def).inspect(|&def| self.state.fused = Some(def))
    }

    /// The same for a `condition` that comes from one of `opcodes`, which read the machine's state.
    #[inline]
    pub fn fuse_state(&mut self, condition: Operand, opcodes: &[Opcode]) -> Option<Inst> {
        let (f, def) = (&*self.f, self.f.vregs[condition.vreg()?].def);
        if def == Inst::NONE || !opcodes.contains(&f.opcode(def)) {
            return None;
        }
        let mut between = f.insts(self.block).iter().rev().skip(1).take_while(|&&inst| inst != def);
        let can_move = self.is_sole(condition) && !between.any(|&inst| f.effects_in(inst, self.table).must_stay());
        can_move.then_some(def).inspect(|&def| self.state.fused = Some(def))
    }

    /// Whether the branch below `inst` has emitted it already.
    #[inline]
    pub fn is_fused(&self, inst: Inst) -> bool {
        self.state.fused == Some(inst)
    }

    /// The address of a new stack object of no size.
    pub fn empty_object(&mut self, kind: StackKind) -> Operand {
        Operand::Stack(self.f.stack.push(StackObjectData { size: 0, align: self.target.abi().stack_align, kind }), 0)
    }
}
