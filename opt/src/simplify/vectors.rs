//! Rules for operations that take or give vectors. Following lanes through shuffles is left to splitting.

use arrayvec::ArrayVec;
use tiedown_mir::eval::fold;
use tiedown_mir::{Inst, Opcode, Operand, Type};

use super::{MAX_DEPTH, Op, Simplifier};
use crate::scalar::identities::identity;

impl Simplifier<'_> {
    /// Whether the instruction, whose result is a `ty`, is one for [`vector_operation`](Self::vector_operation).
    #[inline]
    pub(super) fn involves_vectors(&self, inst: Inst, ty: Type) -> bool {
        self.f.contains_vectors()
            && (ty.is_vector() || self.f.uses(inst).first().is_some_and(|&first| self.f.type_of(first).is_vector()))
    }

    /// The value that makes `inst`, which is `op`, unnecessary.
    #[inline(never)]
    pub(super) fn vector_operation(&mut self, inst: Inst, op: Op) -> Option<Operand> {
        // A target that only passes vectors makes them and takes them apart beside the call.
        if self.target.vector_bytes() == 0 || op.ty.is_ref() || self.f.type_of(op.a).is_ref() {
            return None;
        }
        // The rules reckon in 64 bits. Wider lanes get here only if `scalarise` is yet to run.
        if op.ty.lane() == Type::I128 || self.f.type_of(op.a).lane() == Type::I128 {
            return None;
        }
        if let Some(value) = self.fold_lanes(inst, op) {
            return Some(value);
        }
        if self.depth < MAX_DEPTH {
            self.tables.out.pos = self.f[inst].pos;
            self.depth += 1;
            let simpler = self.rewrite_vector(op);
            self.depth -= 1;
            if simpler.is_some() {
                return simpler;
            }
        }
        self.common_by_digest(inst, op.ty, op.flags)
    }

    /// The constant that an operation on constants gives.
    fn fold_lanes(&mut self, inst: Inst, op: Op) -> Option<Operand> {
        let is_known = |value: &Operand| value.vreg().is_none() && !matches!(value, Operand::Undef(_));
        let (f, uses) = (&*self.f, Some(self.f.uses(inst)).filter(|uses| uses.iter().all(is_known))?);
        match op.opcode {
            Opcode::BITCAST => return self.f.cast_constant(op.ty, op.a),
            Opcode::SPLAT => return Some(Operand::Const(op.ty, op.a.number()?)),
            _ => {}
        }
        let lane_of = |value: Operand, lane: usize| match f.constant_lane(value, lane) {
            Some(bits) => Operand::Const(f.type_of(value).lane(), bits),
            None => value,
        };
        let width = f.type_of(op.a).lanes() as usize;
        let place = |index: Operand| Some((index.number()? as u64).min(width as u64 - 1) as usize);
        let lanes = (0..op.ty.lanes() as usize).map(|lane| match op.opcode {
            Opcode::BUILD_VECTOR => uses[lane].number(),
            Opcode::EXTRACT_LANE => f.constant_lane(op.a, place(op.b)?),
            Opcode::INSERT_LANE => f.constant_lane(if place(op.c)? == lane { op.b } else { op.a }, lane),
            Opcode::SHUFFLE => {
                let pick = uses[2 + lane].number()?.max(0) as usize;
                f.constant_lane(uses[pick / width], pick % width)
            }
            opcode => {
                let uses: ArrayVec<_, 3> = uses.iter().map(|&value| lane_of(value, lane)).collect();
                fold(opcode, op.ty.lane(), &uses, f.word)?.0.number()
            }
        });
        let lanes = lanes.collect::<Option<Vec<_>>>()?;
        self.f.constant_of_lanes(op.ty, |lane| lanes[lane])
    }

    fn rewrite_vector(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        let width = self.f.bits(op.ty);
        match (op.opcode, op.b) {
            (O::BITCAST, _) => {
                let original = self.matching(op.a, O::BITCAST).map_or(op.a, |uses| uses[0]);
                let is_plain = !self.f.type_of(original).is_ref();
                let same = self.f.type_of(original) == op.ty;
                (same || is_plain && original != op.a)
                    .then(|| if same { original } else { self.build(O::BITCAST, op.ty, &[original]) })
            }
            (O::BITSELECT, _) if let Some(value) = self.masked_update(op) => Some(value),
            (O::SELECT | O::BITSELECT, _) => match op.a.number() {
                Some(0) => Some(op.c),
                _ => (op.b == op.c || op.a == crate::scalar::identities::ones(self.f.type_of(op.a))).then_some(op.b),
            },
            (O::EXTRACT_LANE, _) => self.matching(op.a, O::SPLAT).map(|uses| uses[0]),
            (O::ZEXT | O::SEXT, _) => {
                let narrowest = self.matching(op.a, op.opcode).filter(|_| self.is_sole_use(op.a))?[0];
                Some(self.build(op.opcode, op.ty, &[narrowest]))
            }
            (O::FDIV, _) => self.divide_float(op),
            _ if !op.ty.is_int() || self.f.type_of(op.a) != op.ty => None,
            _ if let Some(value) = identity(op.opcode, op.ty, op.a, op.b) => Some(value),
            // The rule for a divisor with its top bit set gives a truth value.
            (O::UDIV | O::UREM, Operand::Const(_, 1..)) | (O::SDIV | O::SREM, Operand::Const(..)) => self.divide(op),
            (O::MUL, Operand::Const(_, factor @ 1..)) if factor.count_ones() == 1 && width > 8 => {
                Some(self.with(O::SHL, op.a, factor.ilog2().into()))
            }
            _ => None,
        }
    }

    /// `mask ? x + y : x` as `x + (mask & y)`, since blending costs more than `and`.
    fn masked_update(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        let (opcode @ (O::ADD | O::SUB | O::OR | O::XOR), &[x, y]) = self.def(op.b)? else { return None };
        let change = if x == op.c { y } else { (y == op.c && opcode.commutes()).then_some(x)? };
        (op.flags.unchecked && self.is_sole_use(op.b)).then(|| {
            let masked = self.binary(O::AND, op.a, change);
            self.binary(opcode, op.c, masked)
        })
    }
}
