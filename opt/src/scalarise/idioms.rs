//! What C's promotions make of narrow arithmetic, found before splitting scatters it.
//!
//! Each idiom is rebuilt from its narrow operands. The wide instructions are then dead, unless something else reads them.

use arrayvec::ArrayVec;
use tiedown_mir::entities::Table;
use tiedown_mir::target::Optional;
use tiedown_mir::{Inst, MachineFunction, Opcode, Operand, Type, VReg};

use super::Splitter;
use super::pieces::{Split, piece_type};

/// Finds the vectors of which only the sum of the lanes matters, as with the terms of a loop's reduction.
#[derive(Default)]
pub(super) struct Sums {
    /// Whether a register's own lanes matter. Empty if there is no `sum`.
    exposed: Table<VReg, bool>,
    work: Vec<VReg>,
}

impl Sums {
    pub fn compute(&mut self, f: &MachineFunction) {
        self.exposed.reset(if f.contains(Opcode::SUM) { f.vregs.len() } else { 0 }, false);
        let vectors =
            |inst| f.uses(inst).iter().filter_map(|value| value.vreg()).filter(|&v| f.vregs[v].ty.is_vector());
        let passes_on = |inst| matches!(f.opcode(inst), Opcode::ADD | Opcode::PHI | Opcode::SUM);
        let insts = f.layout.iter().filter(|_| f.contains(Opcode::SUM)).flat_map(|&block| f.insts(block));
        self.work.extend(insts.copied().filter(|&inst| !passes_on(inst)).flat_map(vectors));
        while let Some(vreg) = self.work.pop() {
            if !std::mem::replace(&mut self.exposed[vreg], true) && passes_on(f.vregs[vreg].def) {
                self.work.extend(vectors(f.vregs[vreg].def));
            }
        }
    }
}

impl Splitter<'_> {
    /// The value of `inst`, if it ends an idiom.
    pub(super) fn idiom(&mut self, inst: Inst) -> Option<Split> {
        use Opcode as O;
        let result = self.f.result(inst);
        let ty = Some(self.f.vregs[result].ty).filter(|&ty| ty.lanes() > 1 && self.step(ty) > 1)?;
        let is_summed = self.tables.sums.exposed.get(result) == Some(&false) && ty.lane() == Type::I32;
        match (self.f.opcode(inst), self.f.uses(inst)) {
            (O::TRUNC, &[wide]) => self.saturation(ty, wide).or_else(|| self.narrowed(ty, wide)),
            (O::ADD, &[a, b]) => {
                let flag =
                    |value| self.extended(O::ZEXT, ty.with_lane(Type::I1), value).filter(|_| value.vreg().is_some());
                let (count, flag) = flag(b).map(|flag| (a, flag)).or_else(|| Some((b, flag(a)?)))?;
                let uses = [self.split_of(count), self.extend_truths(O::SEXT, ty, flag)];
                Some(self.lanewise(O::SUB, ty, &uses))
            }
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
        let mut value = self.split_of(value);
        if self.f.bits(wide) > 2 * self.f.bits(ty) {
            value = self.lanewise(O::SNARROW, ty.with_lane(Type::I16), &[value]);
        }
        Some(self.lanewise(opcode, ty, &[value]))
    }

    /// The truncation of a mean, a distance or the high half of a product of extended values.
    fn narrowed(&mut self, ty: Type, wide: Operand) -> Option<Split> {
        use Opcode as O;
        let (opcode, narrow) = match self.def(wide)? {
            (O::ABS, &[difference]) => {
                let ends = self.both(O::ZEXT, ty, self.pair(O::SUB, difference)?)?.map(|value| self.split_of(value));
                return Some(self.distance(ends));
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
