//! What C's promotions make of narrow arithmetic, found before splitting scatters it.
//!
//! Each idiom is rebuilt from its narrow operands. The wide instructions are then dead, unless something else reads them.

use arrayvec::ArrayVec;
use tiedown_mir::target::Optional;
use tiedown_mir::{Inst, IntCond, Opcode, Operand, Type};

use super::Splitter;
use super::pieces::{Split, piece_type};

impl Splitter<'_> {
    /// The value of `inst`, if it ends an idiom.
    pub(super) fn idiom(&mut self, inst: Inst) -> Option<Split> {
        use Opcode as O;
        let result = self.f.result(inst);
        let ty = Some(self.f.vregs[result].ty).filter(|&ty| ty.lanes() > 1 && self.step(ty) > 1)?;
        let is_summed = self.tables.survey.is_summed(result) && ty.lane() == Type::I32;
        match (self.f.opcode(inst), self.f.uses(inst)) {
            (O::TRUNC, &[wide]) => {
                self.saturation(ty, wide).or_else(|| self.narrowed(ty, wide)).or_else(|| self.packed(ty, wide))
            }
            (O::ADD, &[a, b]) => {
                let flag =
                    |value| self.extended(O::ZEXT, ty.with_lane(Type::I1), value).filter(|_| value.vreg().is_some());
                let (count, flag) = flag(b).map(|flag| (a, flag)).or_else(|| Some((b, flag(a)?)))?;
                let uses = [self.split_of(count), self.extend_truths(O::SEXT, ty, flag)];
                Some(self.lanewise(O::SUB, ty, &uses))
            }
            (O::SELECT, &[condition, a, b]) => self.ordered_difference(ty, condition, [a, b]),
            (O::MUL, &[a, b]) if is_summed => {
                self.partial_sums(O::SDOT, ty, Type::I32, self.both(O::SEXT, ty.with_lane(Type::I16), [a, b])?)
            }
            (O::ABS, &[difference]) if is_summed => {
                let bytes = self.both(O::ZEXT, ty.with_lane(Type::I8), self.pair(O::SUB, difference)?)?;
                self.partial_sums(O::USAD, ty, Type::I64, bytes)
            }
            _ => None,
        }
    }

    /// `x > y ? x - y : y - x`, as the greater less the lesser.
    fn ordered_difference(&mut self, ty: Type, condition: Operand, [a, b]: [Operand; 2]) -> Option<Split> {
        use Opcode as O;
        let ([x, y], piece) = (self.pair(O::SUB, a)?, piece_type(ty, self.step(ty)));
        let (O::ICMP, &[first, second, Operand::IntCond(cond)]) = self.def(condition)? else { return None };
        let cond =
            if [first, second] == [x, y] { cond } else { ([second, first] == [x, y]).then(|| cond.swapped())? };
        let extremes = match cond {
            IntCond::Ugt | IntCond::Uge => [O::UMAX, O::UMIN],
            IntCond::Sgt | IntCond::Sge => [O::SMAX, O::SMIN],
            _ => return None,
        };
        let is_better = self.f.bits(ty) > 1 && self.target.selects(Optional::new(extremes[0], piece, piece));
        (is_better && self.pair(O::SUB, b)? == [y, x]).then(|| {
            let ends = [x, y].map(|value| self.split_of(value));
            self.distance(extremes, ends)
        })
    }

    fn pair(&self, opcode: Opcode, value: Operand) -> Option<[Operand; 2]> {
        self.def(value).filter(|def| def.0 == opcode)?.1.try_into().ok()
    }

    /// The `ty` of which `value` is an extension.
    fn extended(&self, extension: Opcode, ty: Type, value: Operand) -> Option<Operand> {
        if let Some(bits) = value.number() {
            let half = 1i128 << (self.f.bits(ty) - 1);
            let range = if extension == Opcode::SEXT { -half..half } else { 0..2 * half };
            return range.contains(&bits.into()).then(|| self.f.constant(ty, bits));
        }
        let (opcode, &[narrow]) = self.def(value)? else { return None };
        (opcode == extension && self.f.type_of(narrow) == ty).then_some(narrow)
    }

    fn both(&self, extension: Opcode, ty: Type, [a, b]: [Operand; 2]) -> Option<[Operand; 2]> {
        Some([self.extended(extension, ty, a)?, self.extended(extension, ty, b)?])
    }

    /// The truncation of a value that is clamped to the range of a `ty`.
    fn saturation(&mut self, ty: Type, clamped: Operand) -> Option<Split> {
        use Opcode as O;
        let (outer, &[inner, Operand::Const(wide, first)]) = self.def(clamped)? else { return None };
        let (inner, &[value, Operand::Const(_, second)]) = self.def(inner)? else { return None };
        let bounds = match (outer, inner) {
            _ if self.f.bits(wide) > 32 => return None,
            (O::SMAX, O::SMIN) => (first, second),
            (O::SMIN, O::SMAX) => (second, first),
            (O::UMIN, O::SMAX) if second == 0 => (second, first),
            _ => return None,
        };
        let half = 1 << (self.f.bits(ty) - 1);
        let ranges = [(O::SNARROW, (-half, half - 1)), (O::UNARROW, (0, 2 * half - 1))];
        let (opcode, _) = ranges.into_iter().find(|range| range.1 == bounds)?;
        let value = self.split_of(value);
        Some(self.saturate(opcode, ty, value))
    }

    /// `snarrow` or `unarrow` from lanes of up to 32 bits.
    fn saturate(&mut self, opcode: Opcode, ty: Type, mut value: Split) -> Split {
        if self.f.bits(value.ty) > 2 * self.f.bits(ty) {
            value = self.lanewise(Opcode::SNARROW, ty.with_lane(Type::I16), &[value]);
        }
        self.lanewise(opcode, ty, &[value])
    }

    /// A truncation of several pieces as a narrowing that never saturates, which joins them as it goes.
    fn packed(&mut self, ty: Type, wide: Operand) -> Option<Split> {
        let (from, bits) = (self.f.type_of(wide), self.f.bits(ty));
        let range = (self.f.bits(from) <= 32 && from.lanes() > self.step(from))
            .then(|| self.tables.narrowing.range(self.f, wide))?;
        let value = self.split_of(wide);
        Some(match bits {
            _ if range.fits_signed(bits) => self.saturate(Opcode::SNARROW, ty, value),
            8 if range.fits_unsigned(bits) => self.saturate(Opcode::UNARROW, ty, value),
            8 if self.f.bits(from) == 32 => {
                let low_bytes = self.with(Opcode::AND, value, 0xff);
                self.saturate(Opcode::UNARROW, ty, low_bytes)
            }
            _ => return None,
        })
    }

    /// The truncation of a mean, a distance or the high half of a product of extended values.
    fn narrowed(&mut self, ty: Type, wide: Operand) -> Option<Split> {
        use Opcode as O;
        let (opcode, narrow) = match self.def(wide)? {
            (O::ABS, &[difference]) => {
                let ends = self.both(O::ZEXT, ty, self.pair(O::SUB, difference)?)?.map(|value| self.split_of(value));
                return Some(self.distance([O::UMAX, O::UMIN], ends));
            }
            (O::LSHR | O::ASHR, &[sum, Operand::Const(_, 1)]) => {
                let mut terms = ArrayVec::<_, 4>::new();
                for term in self.pair(O::ADD, sum)? {
                    match self.pair(O::ADD, term) {
                        Some(inner) => terms.extend(inner),
                        None => terms.push(term),
                    }
                }
                terms.remove(terms.iter().position(|term| term.number() == Some(1))?);
                (O::UAVG, self.both(O::ZEXT, ty, terms[..].try_into().ok()?)?)
            }
            (O::LSHR | O::ASHR, &[product, Operand::Const(_, amount)]) if amount == self.f.bits(ty).into() => {
                let factors = self.pair(O::MUL, product)?;
                let unsigned = self.both(O::ZEXT, ty, factors).map(|narrow| (O::UMULH, narrow));
                unsigned.or(self.both(O::SEXT, ty, factors).map(|narrow| (O::SMULH, narrow)))?
            }
            _ => return None,
        };
        let piece = piece_type(ty, self.step(ty));
        self.target.selects(Optional::new(opcode, piece, piece)).then(|| {
            let uses = narrow.map(|value| self.split_of(value));
            self.lanewise(opcode, ty, &uses)
        })
    }

    /// A `ty` whose lanes add up to those of `opcode` on `narrow`, which gives lanes of type `lane`.
    fn partial_sums(&mut self, opcode: Opcode, ty: Type, lane: Type, narrow: [Operand; 2]) -> Option<Split> {
        /// The operands are padded with zeros to a size that any vector unit works on.
        const LEAST_BYTES: u32 = 16;
        let (from, word) = (self.f.type_of(narrow[0]), self.f.word);
        let bytes = from.bytes(word).max(LEAST_BYTES).min(ty.bytes(word));
        let filling = |ty: Type| ty.vector((bytes / ty.lane().bytes(word)) as u16);
        if !ty.lanes().is_power_of_two() || !self.selects_groups(opcode, filling(lane), filling(from)) {
            return None;
        }
        let padded = narrow.map(|value| {
            let value = self.split_of(value);
            self.padded(value, filling(from).lanes())
        });
        let sums = self.by_groups(opcode, filling(lane), padded);
        let sums = self.reinterpret(filling(ty), sums);
        Some(self.padded(sums, ty.lanes()))
    }
}
