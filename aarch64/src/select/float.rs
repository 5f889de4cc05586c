//! Scalar floats and conversions.

use tiedown_mir::{Opcode, Operand};

use super::Lower;
use crate::table::{Op, Size::*};

impl Lower<'_, '_> {
    /// Selects an operation on floats, and tells whether this is one.
    pub(super) fn float(&mut self, opcode: Opcode, d: Operand, [a, b, c]: [Operand; 3]) -> bool {
        use Opcode as O;
        if d == Operand::None {
            return false;
        }
        let (ty, size) = (self.type_of(d), self.size(d));
        let by_size = |size, [single, double]: [Op; 2]| if size == S { single } else { double };
        match opcode {
            O::FADD => self.op(Op::FADD, size, &[d, a, b]),
            O::FSUB => self.op(Op::FSUB, size, &[d, a, b]),
            O::FMUL if let Some((a, _)) = self.cx.sole(a, O::FNEG) => self.op(Op::FNMUL, size, &[d, a, b]),
            O::FMUL if let Some((b, _)) = self.cx.sole(b, O::FNEG) => self.op(Op::FNMUL, size, &[d, a, b]),
            O::FMUL => self.op(Op::FMUL, size, &[d, a, b]),
            O::FDIV => self.op(Op::FDIV, size, &[d, a, b]),
            O::FMINIMUM => self.op(Op::FMIN, size, &[d, a, b]),
            O::FMAXIMUM => self.op(Op::FMAX, size, &[d, a, b]),
            O::FMIN | O::FMAX => {
                // A signalling NaN would win, so each operand is made quiet first.
                let op = if opcode == O::FMIN { Op::FMINNM } else { Op::FMAXNM };
                let [a, b] = [a, b].map(|value| {
                    let value = self.cx.in_register(value);
                    self.make(ty, op, size, &[value, value])
                });
                self.op(op, size, &[d, a, b]);
            }
            O::FMA => {
                let [(a, x), (b, y), (c, z)] = [a, b, c].map(|value| match self.cx.pair(value, O::FNEG) {
                    Some((inner, _)) => (inner, true),
                    None => (value, false),
                });
                let ops = [[Op::FMADD, Op::FNMSUB], [Op::FMSUB, Op::FNMADD]];
                self.op(ops[usize::from(x != y)][usize::from(z)], size, &[d, a, b, c]);
            }
            O::FNEG if let Some((a, b)) = self.cx.sole(a, O::FMUL) => self.op(Op::FNMUL, size, &[d, a, b]),
            O::FNEG => self.op(Op::FNEG, size, &[d, a]),
            O::FABS => self.op(Op::FABS, size, &[d, a]),
            O::SQRT => self.op(Op::FSQRT, size, &[d, a]),
            O::FLOOR => self.op(Op::FRINTM, size, &[d, a]),
            O::CEIL => self.op(Op::FRINTP, size, &[d, a]),
            O::FTRUNC => self.op(Op::FRINTZ, size, &[d, a]),
            O::NEAREST => self.op(Op::FRINTN, size, &[d, a]),
            O::COPYSIGN => self.op(Op::BIT, B, &[d, a, b, self.cx.f.constant(ty, 1 << (size.bits() - 1))]),
            O::FPEXT => self.op(Op::FCVT_UP, S, &[d, a]),
            O::FPTRUNC => self.op(Op::FCVT_DOWN, S, &[d, a]),
            O::SITOFP => self.op(by_size(size, [Op::SCVTF_S, Op::SCVTF_D]), self.size(a), &[d, a]),
            O::UITOFP => self.op(by_size(size, [Op::UCVTF_S, Op::UCVTF_D]), self.size(a), &[d, a]),
            O::FPTOSI => self.op(by_size(self.size(a), [Op::FCVTZS_S, Op::FCVTZS_D]), size, &[d, a]),
            O::FPTOUI => self.op(by_size(self.size(a), [Op::FCVTZU_S, Op::FCVTZU_D]), size, &[d, a]),
            _ => return false,
        }
        true
    }

    pub(super) fn bitcast(&mut self, d: Operand, a: Operand) {
        let (to, from, size) = (self.type_of(d), self.type_of(a), self.size(d).wide());
        match (to.is_float(), from.is_float()) {
            (true, false) => self.op(Op::FMOV_IN, size, &[d, a]),
            (false, true) => self.op(Op::FMOV_OUT, size, &[d, a]),
            // A copy would let a reference share its register with a value that the collector must leave alone.
            _ if to.is_ref() != from.is_ref() => self.op(Op::MOV, size, &[d, a]),
            _ => self.cx.copy(d, a),
        }
    }
}
