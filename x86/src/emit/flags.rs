//! What the flags hold, so that a test or comparison that would set them the same way again can be dropped.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand, PReg, Traits};

use super::Emit;
use crate::table::{Cond, Op, ROWS, Row, Width};

/// What the flags are known to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Known {
    Nothing,
    /// The zero and sign flags of a register.
    Result(PReg, Width),
    Comparison(Op, Width, [Term; 2]),
}

/// An operand of a comparison.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    Reg(PReg),
    Slot(u32),
    Number(i32),
}

impl Term {
    #[inline]
    fn of(operand: Operand) -> Option<Term> {
        match operand {
            Operand::Phys(reg, _) => Some(Term::Reg(reg)),
            Operand::Slot(slot, _) => Some(Term::Slot(slot.offset)),
            Operand::Imm(number) => Some(Term::Number(number as i32)),
            _ => None,
        }
    }
}

/// How a block is entered.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// Up to two.
    pub(super) edges: u8,
    known: Known,
}

/// Counts the edges to each block without visiting a shared jump table twice.
pub(super) fn count_edges(f: &MachineFunction, entries: &mut Table<Block, Entry>) {
    entries.reset(f.blocks.len(), Entry { edges: 0, known: Known::Nothing });
    let branches = f.layout.iter().flat_map(|&block| f.uses(f.terminator(block)));
    for block in branches.filter_map(|operand| operand.as_block()).chain(f.tables.values().flatten().copied()) {
        entries[block].edges = (entries[block].edges + 1).min(2);
    }
}

impl Emit<'_> {
    #[inline]
    pub(super) fn forget_flags(&mut self) {
        self.known = Known::Nothing;
    }

    #[inline]
    pub(super) fn enter_with_flags(&mut self, block: Block) {
        match self.entries.get(block) {
            Some(entry) => self.known = entry.known,
            None => self.forget_flags(),
        }
    }

    /// Notes that this block may go on to `block` with the flags as they are.
    #[inline]
    pub(super) fn hand_on_flags(&mut self, block: Block) {
        if self.entries.get(block).is_some_and(|entry| entry.edges == 1) {
            self.entries[block].known = self.known;
        }
    }

    /// Notes that `row` was emitted.
    #[inline(always)]
    pub(super) fn track_flags(&mut self, row: &Row, operands: &[Operand]) {
        if !row.tests_result && matches!(self.known, Known::Nothing) {
            return;
        }
        let defined = operands.first().and_then(|first| first.preg()).filter(|_| row.defines);
        self.known = match (defined, self.known) {
            (Some(reg), _) if row.tests_result => Known::Result(reg, row.width),
            _ if row.traits.contains(Traits::SETS_FLAGS) => Known::Nothing,
            (Some(reg), Known::Result(of, _)) if reg == of => Known::Nothing,
            (Some(reg), Known::Comparison(.., terms)) if terms.contains(&Term::Reg(reg)) => Known::Nothing,
            (_, Known::Comparison(.., [Term::Slot(_), _] | [_, Term::Slot(_)]))
                if row.traits.contains(Traits::WRITES) =>
            {
                Known::Nothing
            }
            _ => return,
        };
    }

    /// The instructions that read the flags as they are now.
    pub(super) fn flag_readers(&self) -> impl Iterator<Item = (Inst, Op)> {
        let others = self.rest.iter().copied().filter(|&inst| self.f.opcode(inst) != Opcode::COPY);
        others.map_while(|inst| {
            let row = &ROWS[self.f.opcode(inst).row()?];
            row.traits.contains(Traits::READS_FLAGS).then_some((inst, row.op))
        })
    }

    pub(super) fn test_zero(&mut self, width: Width, operands: &[Operand]) {
        let reads_zero_or_sign = |(inst, op)| {
            let cond = match (op, self.f.operands(inst)) {
                (Op::JCC, [cond, ..]) | (Op::CMOV | Op::SET | Op::SET_WIDE | Op::FCMOV | Op::VCMOV, [.., cond]) => {
                    *cond
                }
                _ => return false,
            };
            matches!(Cond::of(cond), Cond::E | Cond::NE | Cond::S | Cond::NS)
        };
        match *operands {
            [Operand::Phys(tested, _)]
                if self.known == Known::Result(tested, width) && self.flag_readers().all(reads_zero_or_sign) => {}
            [tested @ Operand::Phys(..)] => self.compare(Op::TEST.row(width), &[tested, tested]),
            [address, base, index] => self.compare(Op::CMP_RI.row(width), &[address, base, index, Operand::Imm(0)]),
            _ => self.compare(Op::CMP_RI.row(width), &[operands[0], Operand::Imm(0)]),
        }
    }

    /// Emits an instruction that only sets the flags, unless they are so already.
    #[inline]
    pub(super) fn compare(&mut self, row: &Row, operands: &[Operand]) {
        let known = match *operands {
            [a, b] if let Some(terms) = Term::of(a).zip(Term::of(b)) => {
                Known::Comparison(row.op, row.width, terms.into())
            }
            _ => Known::Nothing,
        };
        if known != Known::Nothing && known == self.known {
            return;
        }
        // Clearing a truth value's register beforehand is cheaper than extending it afterwards.
        if let Some(&next) = self.rest.first().filter(|&&next| self.f.opcode(next) == Op::SET_WIDE.at(Width::W32))
            && let [d, _] = *self.f.operands(next)
            && operands.iter().all(|operand| operand.preg() != d.preg())
        {
            self.clear(d);
            self.cleared_for = next;
        }
        self.put_row(row, operands);
        self.known = known;
    }
}
