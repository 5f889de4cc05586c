//! Operations on vectors that the target lacks. Most share the expansion of their scalar form, some have a better one,
//! and the rest are done lane by lane.

use arrayvec::ArrayVec;
use tiedown_mir::target::{Legality, Optional};
use tiedown_mir::{IntCond, Opcode, Operand, Type};

use super::float::{float, two_to};
use super::{Legaliser, Op};

impl Legaliser<'_> {
    /// The legality of an operation on vectors, or of an optional one.
    #[inline(never)]
    pub(super) fn optional_legality(&self, op: Op<'_>, from: Type) -> Legality {
        use Opcode as O;
        let is_legal = match op.opcode {
            O::LOAD | O::STORE => return self.target.legality(op.opcode, op.ty, from),
            O::BITCAST | O::SELECT | O::SPLAT | O::BUILD_VECTOR | O::EXTRACT_LANE | O::INSERT_LANE | O::SHUFFLE => {
                self.target.vector_bytes() > 0 && [op.ty, from].iter().all(|&ty| self.target.class_for(ty).is_some())
            }
            opcode => {
                let uniform = op.uses.get(1).is_some_and(|&second| self.is_uniform(second));
                self.target.selects(Optional { opcode, ty: op.ty, from, uniform })
            }
        };
        if is_legal { Legality::Legal } else { Legality::Expand }
    }

    fn is_uniform(&self, value: Operand) -> bool {
        value.vreg().map_or(value.number().is_some(), |vreg| self.f.opcode(self.f.vregs[vreg].def) == Opcode::SPLAT)
    }

    pub(super) fn expand_vector(&mut self, op: Op<'_>) -> Option<Operand> {
        use Opcode as O;
        let from = self.f.type_of(*op.uses.first()?);
        if self.target.vector_bytes() == 0 || [op.ty, from].iter().any(|&ty| self.target.class_for(ty).is_none()) {
            return None;
        }
        let expanded = match op.opcode {
            O::SHL | O::LSHR | O::ASHR => self.shift(op),
            O::BSWAP => Some(self.reverse_bytes(op.uses[0])),
            O::SITOFP | O::UITOFP => self.ints_to_floats(op, from),
            O::FPTOSI | O::FPTOUI => self.floats_to_ints(op, from),
            O::PTR_ADD => {
                let address = self.cast(self.int_like(op.ty), op.uses[0]);
                let sum = self.binary(O::ADD, address, op.uses[1]);
                Some(self.cast(op.ty, sum))
            }
            O::SMULH if self.has(O::UMULH, op.ty) => self.expand_integer(op),
            O::SMIN | O::SMAX | O::UMIN | O::UMAX | O::ABS | O::ROTL | O::ROTR | O::CONCAT => self.expand_integer(op),
            O::CLZ | O::CTZ | O::POPCNT => self.expand_integer(op),
            O::FMIN | O::FMAX | O::FNEG | O::FABS | O::COPYSIGN => self.expand_float(op),
            O::NEAREST | O::FLOOR | O::CEIL | O::FTRUNC => self.expand_float(op),
            _ => self.expand_optional(op),
        };
        Some(expanded.unwrap_or_else(|| self.by_lanes(op)))
    }

    fn by_lanes(&mut self, op: Op<'_>) -> Operand {
        let (compares, ty) = (matches!(op.opcode, Opcode::ICMP | Opcode::FCMP), op.ty.lane());
        let mut lanes = vec![Operand::def(self.f.new_vreg(op.ty))];
        for lane in 0..op.ty.lanes() as usize {
            let uses: ArrayVec<_, 3> = op.uses.iter().map(|&value| self.lane(value, lane)).collect();
            let value = self.emit(Op { ty: if compares { Type::I1 } else { ty }, uses: &uses, ..op });
            lanes.push(if compares { self.resize(Opcode::SEXT, ty, value) } else { value });
        }
        self.effect(Opcode::BUILD_VECTOR, &lanes);
        lanes[0].plain()
    }

    fn lane(&mut self, value: Operand, lane: usize) -> Operand {
        let ty = self.f.type_of(value);
        match self.f.constant_lane(value, lane) {
            _ if !ty.is_vector() => value,
            Some(bits) => Operand::Const(ty.lane(), bits),
            None => self.op(Opcode::EXTRACT_LANE, ty.lane(), &[value, Operand::Const(Type::I32, lane as i64)]),
        }
    }

    /// Whether the target shifts all lanes of a `ty` by one amount.
    fn shifts(&self, opcode: Opcode, ty: Type) -> bool {
        self.target.selects(Optional { uniform: true, ..Optional::new(opcode, ty, ty) })
    }

    fn shift(&mut self, op: Op<'_>) -> Option<Operand> {
        use Opcode as O;
        let (&[a, amount], ty, width) = (op.uses, op.ty, i64::from(self.f.bits(op.ty))) else { return None };
        let known: Option<Vec<_>> = (0..ty.lanes() as usize).map(|lane| self.f.constant_lane(amount, lane)).collect();
        match (op.opcode, known) {
            (O::ASHR, _) if amount.number() == Some(width - 1) => Some(self.compare_with(IntCond::Slt, a, 0)),
            (O::ASHR, _) if self.legality(Op { opcode: O::LSHR, ..op }) == Legality::Legal => {
                // The bit where the sign has come to is flipped and taken away, which borrows from all above it.
                let top = self.f.constant(ty, 1 << (width - 1));
                let sign = match amount.number() {
                    Some(amount) => self.f.constant(ty, 1 << (!amount & (width - 1))),
                    None => self.emit(Op { opcode: O::LSHR, uses: &[top, amount], ..op }),
                };
                let shifted = self.emit(Op { opcode: O::LSHR, ..op });
                let flipped = self.binary(O::XOR, shifted, sign);
                Some(self.binary(O::SUB, flipped, sign))
            }
            (O::SHL, Some(amounts)) if self.has(O::MUL, ty) => {
                let powers = self.f.constant_of_lanes(ty, |lane| 1 << (amounts[lane] & (width - 1)))?;
                Some(self.binary(O::MUL, a, powers))
            }
            // One step for each bit of the amount, if there are more lanes than that.
            _ if ty.lanes() > width.ilog2() && !self.is_uniform(amount) && self.shifts(O::LSHR, ty) => {
                Some((0..width.ilog2()).fold(a, |value, bit| {
                    let (shifted, wanted) =
                        (self.with(op.opcode, value, 1 << bit), self.with(O::AND, amount, 1 << bit));
                    let stays = self.compare_with(IntCond::Eq, wanted, 0);
                    self.select(stays, value, shifted)
                }))
            }
            _ => None,
        }
    }

    fn reverse_bytes(&mut self, value: Operand) -> Operand {
        let ty = self.f.type_of(value);
        let (size, bytes) = (ty.lane().bytes(self.f.word), Type::I8.vector(ty.bytes(self.f.word) as u16));
        let mut operands = vec![Operand::def(self.f.new_vreg(bytes)), self.cast(bytes, value), Operand::Undef(bytes)];
        operands.extend((0..bytes.lanes()).map(|byte| Operand::Imm((byte ^ (size - 1)).into())));
        self.effect(Opcode::SHUFFLE, &operands);
        self.cast(ty, operands[0].plain())
    }

    fn ints_to_floats(&mut self, op: Op<'_>, from: Type) -> Option<Operand> {
        use Opcode as O;
        let (a, ty, ints) = (op.uses[0], op.ty, op.ty.with_lane(Type::I32));
        if (from.lane(), ty.lane()) == (Type::I64, Type::F64) {
            return Some(self.longs_to_doubles(op));
        }
        if self.f.bits(from) > 32 || !self.target.selects(Optional::new(O::SITOFP, ty, ints)) {
            return None;
        }
        if from != ints {
            let wide = self.resize(if op.opcode == O::SITOFP { O::SEXT } else { O::ZEXT }, ints, a);
            return Some(self.op(O::SITOFP, ty, &[wide]));
        }
        // Both halves and the product are exact, so only the sum is rounded.
        let halves = [self.with(O::LSHR, a, 16), self.with(O::AND, a, 0xffff)];
        let [high, low] = halves.map(|half| self.op(O::SITOFP, ty, &[half]));
        let scaled = self.binary(O::FMUL, high, float(ty, 65536.0));
        Some(self.binary(O::FADD, scaled, low))
    }

    /// Puts each half in the fraction of a power of two. Taking those away is exact, so only the sum is rounded.
    fn longs_to_doubles(&mut self, op: Op<'_>) -> Operand {
        use Opcode as O;
        // With this added, a signed high half is not negative.
        let bias = if op.opcode == O::SITOFP { 1 << 31 } else { 0 };
        let (low_base, high_base) = (two_to(52), two_to(84));
        let (low, high) = (self.with(O::AND, op.uses[0], u32::MAX.into()), self.with(O::LSHR, op.uses[0], 32));
        let low = self.with(O::OR, low, low_base.to_bits().into());
        let high = self.with(O::XOR, high, i128::from(high_base.to_bits()) | bias);
        let [low, high] = [low, high].map(|half| self.cast(op.ty, half));
        let high = self.binary(O::FSUB, high, float(op.ty, high_base + low_base + bias as f64 * two_to(32)));
        self.binary(O::FADD, high, low)
    }

    fn floats_to_ints(&mut self, op: Op<'_>, from: Type) -> Option<Operand> {
        use Opcode as O;
        let ints = op.ty.with_lane(Type::I32);
        if self.f.bits(op.ty) >= 32 || !self.target.selects(Optional::new(O::FPTOSI, ints, from)) {
            return None;
        }
        let mut value = self.emit(Op { opcode: O::FPTOSI, ty: ints, ..op });
        if op.flags.unchecked {
            return Some(self.op(O::TRUNC, op.ty, &[value]));
        }
        if op.ty.lane() == Type::I8 {
            value = self.op(O::SNARROW, op.ty.with_lane(Type::I16), &[value]);
        }
        Some(self.op(if op.opcode == O::FPTOSI { O::SNARROW } else { O::UNARROW }, op.ty, &[value]))
    }
}
