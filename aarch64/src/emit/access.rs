//! Loads and stores. One may take over a neighbour to make a pair, or the addition that steps its base.

use tiedown_mir::{Inst, Opcode, Operand, PReg, RegSet, SpillSlot, Traits};

use super::Emit;
use crate::encode::access::{Access, Mode};
use crate::registers::{GENERAL, IP0, IP1, SP};
use crate::table::{Extend, Kind, Op, ROWS, Row, Size};

/// How many instructions ahead a partner may be.
const WINDOW: usize = 8;

/// An access at an offset from a register.
#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub access: Access,
    pub base: PReg,
    pub offset: i32,
}

impl Placed {
    fn may_overlap(self, other: Placed) -> bool {
        self.base != other.base
            || (other.offset - self.access.bytes() + 1..other.offset + other.access.bytes()).contains(&self.offset)
    }
}

/// The access that loads or stores `bytes` of a register.
pub(super) fn whole(reg: PReg, bytes: u32, loads: bool) -> Access {
    let ops = if GENERAL.contains(reg) { [Op::STR, Op::LDR] } else { [Op::STR_FP, Op::LDR_FP] };
    Access::new(ops[usize::from(loads)], Size::of_bytes(bytes.max(4)), reg)
}

impl Emit<'_> {
    pub(super) fn in_slot(&self, reg: PReg, slot: SpillSlot, loads: bool) -> Placed {
        let (base, offset) = self.code.frame.slot(slot);
        Placed { access: whole(reg, slot.bytes.into(), loads), base, offset }
    }

    /// `inst` as an access with no index, if it is that.
    #[inline]
    fn placed(&self, inst: Inst) -> Option<Placed> {
        let opcode = self.f.opcode(inst);
        match *self.f.operands(inst) {
            [Operand::Phys(reg, _), Operand::Address { offset, .. }, base, Operand::None] => {
                let (base, offset) = match base {
                    Operand::Stack(object, within) => {
                        let (base, start) = self.code.frame.object(object);
                        // Selection bounds the sum of the two offsets, and neither alone.
                        (base, start + (within + offset))
                    }
                    _ => (base.preg()?, offset),
                };
                Some(Placed { access: Access { row: &ROWS[opcode.row()?], reg }, base, offset })
            }
            [Operand::Phys(reg, _), Operand::Slot(slot, _)] if opcode == Opcode::COPY => {
                Some(self.in_slot(reg, slot, true))
            }
            [Operand::Slot(slot, _), Operand::Phys(reg, _)] if opcode == Opcode::COPY => {
                Some(self.in_slot(reg, slot, false))
            }
            _ => None,
        }
    }

    pub(super) fn access(&mut self, inst: Inst, row: &'static Row, operands: &[Operand]) {
        match *operands {
            [
                Operand::Phys(reg, _),
                Operand::Address { scale, .. },
                Operand::Phys(base, _),
                Operand::Phys(index, _),
                ref sign @ ..,
            ] => {
                let extend = sign
                    .first()
                    .map_or(Extend::NONE, |&sign| Extend { from: Size::S, signed: sign != Operand::Imm(0) });
                self.faulting(Access { row, reg }.indexed(base, index, extend, scale > 1));
            }
            _ => self.joined(inst, self.placed(inst).expect("an access has a base")),
        }
    }

    /// Emits `placed` alone.
    pub(super) fn single(&mut self, Placed { access, base, offset }: Placed) {
        let word = access.at(base, offset, Mode::Offset).unwrap_or_else(|| {
            let scratch = if access.reg == IP0 || base == IP0 { IP1 } else { IP0 };
            self.number(scratch, i64::from(offset) as u64);
            access.indexed(base, scratch, Extend::NONE, false)
        });
        self.faulting(word);
    }

    /// The register that `inst` adds a number to in place, and the number.
    fn step(&self, inst: Inst) -> Option<(PReg, i32)> {
        let &[Operand::Phys(d, _), Operand::Phys(n, _), Operand::Imm(number)] = self.f.operands(inst) else {
            return None;
        };
        let sign =
            [(Op::ADD_RI, 1), (Op::SUB_RI, -1)].into_iter().find(|(op, _)| op.at(Size::D) == self.f.opcode(inst))?.1;
        (d == n && d != SP).then_some((d, sign * number as i32))
    }

    /// Emits the addition `inst` as part of the access that follows it, if it can be.
    pub(super) fn step_into_access(&mut self, inst: Inst) -> bool {
        let next =
            self.rest.first().filter(|&&next| self.optimises && self.taken & 1 == 0 && !self.f[next].flags.is_pinned());
        let word = next.and_then(|&next| {
            let ((base, amount), next) = (self.step(inst)?, self.placed(next)?);
            next.access.at(base, amount, Mode::Pre).filter(|_| (next.base, next.offset) == (base, 0))
        });
        if let Some(word) = word {
            self.word(word);
            self.taken |= 1;
        }
        word.is_some()
    }

    /// Emits `first`, which is `inst`, with whatever later instructions it can take over.
    pub(super) fn joined(&mut self, inst: Inst, mut first: Placed) {
        let (f, loads, base) = (self.f, first.access.loads(), first.base);
        if !self.optimises || f[inst].flags.is_pinned() || loads && first.access.reg == base {
            return self.single(first);
        }
        let encode = |first: Placed, second: Option<PReg>, offset, mode| match second {
            Some(second) => first.access.paired(second, base, offset, mode),
            None => first.access.at(base, offset, mode),
        };
        let (mut read, mut written, mut second, mut word) = (RegSet::EMPTY, RegSet::EMPTY, None, None);
        let mut passed = arrayvec::ArrayVec::<Option<Placed>, WINDOW>::new();
        for (index, &later) in self.rest.iter().enumerate().take(WINDOW) {
            let row = f.opcode(later).row().map(|row| &ROWS[row]);
            let is_simple = row.map_or(f.opcode(later) == Opcode::COPY, |row| match row.kind {
                Kind::Plain | Kind::Comparison => {
                    !row.traits.intersects(Traits::READS | Traits::WRITES | Traits::TERMINATOR)
                }
                kind => kind == Kind::Access,
            });
            if !is_simple || f[later].flags.is_pinned() || written.contains(base) {
                break;
            }
            let (placed, is_free) = (self.placed(later), self.taken >> index & 1 == 0);
            if let Some(other) = placed.filter(|other| is_free && second.is_none() && other.base == base)
                && std::ptr::eq(other.access.row, first.access.row)
                && other.offset.abs_diff(first.offset) == first.access.bytes() as u32
                && !(if loads { read | written } else { written }).contains(other.access.reg)
                && !passed.iter().any(|access| access.is_none_or(|access| access.may_overlap(other)))
                && let (low, high) = (if other.offset < first.offset { (other, first) } else { (first, other) })
                && let Some(pair) = encode(low, Some(high.access.reg), low.offset, Mode::Offset)
            {
                (first, second, word) = (low, Some(high.access.reg), Some(pair));
                self.taken |= 1 << index;
                self.compared = None;
                if loads && other.access.reg == base {
                    break;
                }
                continue;
            }
            if let Some((_, amount)) = self.step(later).filter(|step| is_free && step.0 == base && !read.contains(base))
                && (first.offset == 0 || first.offset == amount)
                && let Some(stepping) =
                    encode(first, second, amount, if first.offset == 0 { Mode::Post } else { Mode::Pre })
            {
                (word, self.compared) = (Some(stepping), None);
                self.taken |= 1 << index;
                break;
            }
            let is_store = |placed: Option<Placed>| {
                row.map_or(placed.is_some_and(|it| !it.access.loads()), |row| row.traits.contains(Traits::WRITES))
            };
            let touches_slot = f.operands(later).iter().any(|operand| matches!(operand, Operand::Slot(..)));
            if touches_slot && placed.is_none()
                || is_store(placed)
                || !loads && (touches_slot || row.is_some_and(|row| row.kind == Kind::Access))
            {
                passed.push(placed);
            }
            read |= f.uses(later).iter().filter_map(|operand| operand.preg()).collect();
            written |= f.defs(later).iter().filter_map(|operand| operand.preg()).collect();
        }
        match word {
            Some(word) => self.word(word),
            None => self.single(first),
        }
    }
}
