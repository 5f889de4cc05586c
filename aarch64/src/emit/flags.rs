//! Comparisons that need no instruction, because the flags hold their answer or arithmetic can leave it there.

use tiedown_mir::{Inst, Opcode, Operand, Traits};

use super::{Emit, encoded};
use crate::registers::SP;
use crate::table::{Cond, Field, Kind, Op, ROWS, Row};

/// How many instructions after an addition or subtraction its comparison may be.
const WINDOW: usize = 8;

impl<'a> Emit<'a> {
    #[inline]
    pub(super) fn compare(&mut self, row: &Row, operands: &'a [Operand]) {
        let word = encoded(row, operands);
        if self.compared.is_none_or(|known| known.0 != word) {
            self.word(word);
        }
        self.compared = Some((word, operands));
    }

    /// Emits an addition or a subtraction as one that sets the flags, if it can then take over a later comparison.
    pub(super) fn set_flags_for_later(&mut self, row: &Row, operands: &[Operand]) -> bool {
        let setting = match row.op {
            Op::ADD => Op::ADDS,
            Op::ADD_RI => Op::ADDS_RI,
            Op::SUB => Op::SUBS,
            Op::SUB_RI => Op::SUBS_RI,
            _ => return false,
        };
        let Some(index) = self.next_comparison().filter(|_| operands[0].preg() != Some(SP)) else { return false };
        let (f, comparison) = (self.f, self.rest[index]);
        let (compared, its_row) = (f.operands(comparison), self.row_of(comparison));
        let changes = |&inst: &Inst| f.defs(inst).iter().any(|def| compared.iter().any(|read| is_same(*read, *def)));
        let serves = its_row.is_some_and(|its_row| its_row.size == row.size)
            && !self.rest[..index].iter().any(changes)
            && match (row.op, operands, its_row.map(|row| row.op), compared) {
                (_, &[d, ..], Some(Op::CMP_RI), &[x, Operand::Imm(0)]) if is_same(d, x) => {
                    self.asks_zero_or_sign(index)
                }
                (_, &[d, ..], ..) if compared.iter().any(|&read| is_same(d, read)) => false,
                (Op::SUB, &[_, a, b], Some(Op::CMP), &[x, y]) => is_same(a, x) && is_same(b, y),
                (Op::SUB_RI, &[_, a, Operand::Imm(number)], Some(Op::CMP_RI), &[x, Operand::Imm(other)]) => {
                    is_same(a, x) && (number == other || self.ask_of_neighbour(index, number - other))
                }
                _ => false,
            };
        if serves {
            self.put(setting, row.size, operands);
            self.taken |= 1 << index;
        }
        serves
    }

    fn row_of(&self, inst: Inst) -> Option<&'static Row> {
        self.f.opcode(inst).row().map(|row| &ROWS[row])
    }

    /// The place in the rest of the block of a comparison before which nothing minds the flags.
    fn next_comparison(&self) -> Option<usize> {
        let minds = |&inst: &Inst| match self.row_of(inst) {
            _ if self.f[inst].flags.is_pinned() => true,
            Some(row) => {
                !matches!(row.kind, Kind::Plain | Kind::Access)
                    || row.traits.intersects(Traits::SETS_FLAGS | Traits::READS_FLAGS)
            }
            None => self.f.opcode(inst) != Opcode::COPY,
        };
        let index = self.rest.iter().take(if self.optimises { WINDOW } else { 0 }).position(minds)?;
        let is_free = self.taken >> index & 1 == 0;
        self.row_of(self.rest[index]).filter(|row| is_free && row.kind == Kind::Comparison).map(|_| index)
    }

    /// The conditions that are asked of the comparison at `index`.
    fn conditions(&self, index: usize) -> impl Iterator<Item = Cond> {
        let others = self.rest[index + 1..].iter().filter(|&&inst| self.f.opcode(inst) != Opcode::COPY);
        others.map_while(|&inst| {
            let at = self.row_of(inst)?.args.iter().position(|arg| matches!(arg.field, Field::Cond(_)))?;
            Some(Cond(self.f.operands(inst)[at].number()? as u8))
        })
    }

    fn asks_zero_or_sign(&self, index: usize) -> bool {
        let mut conditions = self.conditions(index).peekable();
        conditions.peek().is_some() && conditions.all(|cond| matches!(cond, Cond::EQ | Cond::NE | Cond::MI | Cond::PL))
    }

    /// Has the block's branch ask its question of a number `step` away, if it follows the comparison at `index`.
    fn ask_of_neighbour(&mut self, index: usize, step: i64) -> bool {
        let is_branch = |&next: &Inst| self.row_of(next).is_some_and(|row| row.op == Op::B_COND);
        let cond = self.conditions(index).next().filter(|_| self.rest.get(index + 1).is_some_and(is_branch));
        self.branch_cond = cond.and_then(Cond::with_neighbour).filter(|it| it.1 == step).map(|it| it.0);
        self.branch_cond.is_some()
    }
}

fn is_same(a: Operand, b: Operand) -> bool {
    a.preg().is_some() && a.preg() == b.preg()
}
