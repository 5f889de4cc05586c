//! Float arithmetic and conversions, and casts of bits.

use tiedown_mir::{FloatCond, Opcode, Operand, Type};

use super::Lower;
use super::address::Source;
use crate::table::{Cond, Op, Width, Width::*};

/// In the order of their numbers in `cmpsd`.
pub(super) const PREDICATES: [FloatCond; 8] = {
    use FloatCond::*;
    [Oeq, Olt, Ole, Uno, Une, Uge, Ugt, Ord]
};

/// The immediate of `roundsd`. Bit 3 keeps rounding from raising the inexact exception.
pub(super) fn rounding_mode(opcode: Opcode) -> i64 {
    match opcode {
        Opcode::NEAREST => 8,
        Opcode::FLOOR => 9,
        Opcode::CEIL => 10,
        _ => 11,
    }
}

impl Lower<'_, '_> {
    /// Emits the two-operand `op`, or its three-operand form where there is AVX.
    fn float_op(&mut self, op: Op, width: Width, d: Operand, a: Operand, source: Source) {
        let op = match op {
            _ if !self.rules.features.avx => op,
            Op::ADDS => Op::VADDS,
            Op::SUBS => Op::VSUBS,
            Op::MULS => Op::VMULS,
            Op::DIVS => Op::VDIVS,
            Op::MINS => Op::VMINS,
            Op::MAXS => Op::VMAXS,
            Op::ANDPS => Op::VANDPS,
            Op::ANDNPS => Op::VANDNPS,
            Op::ORPS => Op::VORPS,
            _ => Op::VXORPS,
        };
        self.op_with(op, width, &[d, a], source, &[]);
    }

    fn commute_floats(&mut self, d: Operand, a: Operand, b: Operand, width: Width) -> (Operand, Source) {
        let (a, b) = super::number_last(a, b);
        if b.number().is_some() { (a, self.source(b, width)) } else { self.commute(d, a, b, width) }
    }

    pub(super) fn float_arithmetic(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand) {
        let width = self.width(d);
        let (op, (a, source)) = match opcode {
            Opcode::FADD => (Op::ADDS, self.commute_floats(d, a, b, width)),
            Opcode::FMUL => (Op::MULS, self.commute_floats(d, a, b, width)),
            Opcode::FSUB => (Op::SUBS, (a, self.source(b, width))),
            _ => (Op::DIVS, (a, self.source(b, width))),
        };
        self.float_op(op, width, d, a, source);
    }

    pub(super) fn fused_multiply_add(&mut self, d: Operand, a: Operand, b: Operand, c: Operand) {
        let width = self.width(d);
        if self.fitness_to_tie(c, d) >= self.fitness_to_tie(a, d).max(self.fitness_to_tie(b, d)) {
            let (a, source) = self.commute_floats(d, a, b, width);
            self.op_with(Op::VFMADD231S, width, &[d, c, a], source, &[]);
        } else {
            let (a, b) = if self.fitness_to_tie(b, d) > self.fitness_to_tie(a, d) { (b, a) } else { (a, b) };
            let source = self.source(c, width);
            self.op_with(Op::VFMADD213S, width, &[d, a, b], source, &[]);
        }
    }

    pub(super) fn float_extreme(&mut self, greatest: bool, d: Operand, a: Operand, b: Operand) {
        let (op, width) = (if greatest { Op::MAXS } else { Op::MINS }, self.width(d));
        // With a NaN the instruction gives its second operand, so only a NaN there needs correcting.
        if let Some((value, bound)) = [(a, b), (b, a)].into_iter().find(|pair| pair.1.is_ordered()) {
            let bound = self.source(bound, width);
            return self.float_op(op, width, d, value, bound);
        }
        let ([a, b], extreme) = ([a, b].map(|value| self.cx.in_register(value)), self.cx.temp(self.type_of(d)));
        self.float_op(op, width, extreme, b, Source::Value(a));
        // Adding minus zero changes nothing but a signalling NaN, which it makes quiet.
        let (quiet, ty) = (self.cx.temp(self.type_of(d)), self.type_of(d));
        let zero = self.source(self.cx.f.constant(ty, 1 << (width.bits() - 1)), width);
        self.float_op(Op::ADDS, width, quiet, b, zero);
        self.op(Op::UCOMIS, width, &[a, a]);
        self.op(Op::FCMOV, W64, &[d, extreme, quiet, Cond::P.imm()]);
    }

    /// Selects a `select` between floats with no branch, if its condition is a suitable comparison of floats.
    pub(super) fn choose_by_floats(&mut self, d: Operand, condition: Operand, x: Operand, y: Operand) -> bool {
        use FloatCond::*;
        let Some(&[a, b, Operand::FloatCond(cond)]) = self.cx.matching(condition, Opcode::FCMP) else { return false };
        let (a, b, cond) = if PREDICATES.contains(&cond) { (a, b, cond) } else { (b, a, cond.swapped()) };
        let (ty, width) = (self.type_of(d), self.width(a));
        let predicate = PREDICATES.iter().position(|&known| known == cond).filter(|_| width >= Width::of(ty));
        let Some(predicate) = predicate else { return false };
        if cond == Olt && [(x, y), (y, x)].contains(&(a, b)) {
            self.float_op(if (a, b) == (x, y) { Op::MINS } else { Op::MAXS }, width, d, x, Source::Value(y));
            return true;
        }
        let (mask, predicate) = (self.cx.temp(self.type_of(a)), Operand::Imm(predicate as i64));
        self.op(if self.rules.features.avx { Op::VCMPS } else { Op::CMPS }, width, &[mask, a, b, predicate]);
        match (x.number(), y.number()) {
            (_, Some(0)) => self.float_op(Op::ANDPS, W32, d, mask, Source::Value(x)),
            (Some(0), _) => self.float_op(Op::ANDNPS, W32, d, mask, Source::Value(y)),
            _ => {
                let [if_true, if_false] = [ty; 2].map(|ty| self.cx.temp(ty));
                self.float_op(Op::ANDPS, W32, if_true, x, Source::Value(mask));
                self.float_op(Op::ANDNPS, W32, if_false, mask, Source::Value(y));
                self.float_op(Op::ORPS, W32, d, if_true, Source::Value(if_false));
            }
        }
        true
    }

    pub(super) fn float_sign(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand) {
        let (ty, sign) = (self.type_of(d), 1i64 << (self.width(d).bits() - 1));
        let [sign, rest] = [sign, !sign].map(|bits| Source::Value(self.cx.f.constant(ty, bits)));
        match opcode {
            Opcode::FNEG => self.float_op(Op::XORPS, W32, d, a, sign),
            Opcode::FABS => self.float_op(Op::ANDPS, W32, d, a, rest),
            _ => {
                let [magnitude, signed] = [ty; 2].map(|ty| self.cx.temp(ty));
                self.float_op(Op::ANDPS, W32, magnitude, a, rest);
                self.float_op(Op::ANDPS, W32, signed, b, sign);
                self.float_op(Op::ORPS, W32, d, magnitude, Source::Value(signed));
            }
        }
    }

    pub(super) fn float_unary(&mut self, opcode: Opcode, d: Operand, a: Operand) {
        let from = self.width(a);
        let (op, width, mode) = match opcode {
            Opcode::SQRT => (Op::SQRTS, from, None),
            Opcode::FPEXT => (Op::CVTSS2SD, from, None),
            Opcode::FPTRUNC => (Op::CVTSD2SS, from, None),
            Opcode::FPTOSI => (if from == W32 { Op::CVTTSS2SI } else { Op::CVTTSD2SI }, self.width(d), None),
            _ => (Op::ROUNDS, from, Some(rounding_mode(opcode))),
        };
        let source = self.source(a, from);
        self.op_with(op, width, &[d], source, mode.map(Operand::Imm).as_slice());
    }

    pub(super) fn int_to_float(&mut self, signed: bool, d: Operand, mut a: Operand) {
        if !signed {
            let extended = self.cx.temp(Type::I64);
            self.zero_extend(extended, a);
            a = extended;
        }
        let width = self.width(a);
        let source = if signed { self.source(a, width) } else { Source::Value(a) };
        self.op_with(if self.width(d) == W32 { Op::CVTSI2SS } else { Op::CVTSI2SD }, width, &[d], source, &[]);
    }

    pub(super) fn bitcast(&mut self, d: Operand, a: Operand) {
        let (to, from) = (self.type_of(d), self.type_of(a));
        let width = Width::of(to);
        match (to.is_float(), from.is_float()) {
            // The collector changes a reference, so the two must not share a register.
            _ if to.is_ref() || from.is_ref() => self.op(Op::MOV, width, &[d, a]),
            _ if let Some(bits) = a.number() => self.cx.copy(d, self.cx.f.constant(to, bits)),
            (true, false) => {
                let source = self.source(a, width);
                self.op_with(if width == W32 { Op::MOVD } else { Op::MOVQ }, width, &[d], source, &[]);
            }
            (false, true) => match self.source(a, width) {
                Source::Value(_) => self.op(if width == W32 { Op::MOVD_OUT } else { Op::MOVQ_OUT }, width, &[d, a]),
                memory => self.op_with(Op::MOV, width, &[d], memory, &[]),
            },
            _ => {
                let a = self.cx.in_register(a);
                self.cx.copy(d, a);
            }
        }
    }
}
