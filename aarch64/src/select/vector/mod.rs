//! Operations on vectors, as NEON instructions on whole registers.
//!
//! A vector of fewer than 16 bytes fills the low end of its register, and the rest may hold anything. A pattern is a
//! function from values to a value, in which a register has no type but its size.

mod convert;
mod lanes;

use tiedown_mir::{Error, FloatCond, IntCond, Opcode, Operand, Result, Type};

use super::{Lower, ZERO, imm};
use crate::table::{Op, Size, Size::*};

const BYTES: Type = Type::I8.vector(16);

/// The one instruction for an operation, if there is one.
fn direct(opcode: Opcode) -> Option<Op> {
    use Opcode as O;
    Some(match opcode {
        O::ADD | O::PTR_ADD => Op::VADD,
        O::SUB => Op::VSUB,
        O::MUL => Op::VMUL,
        O::SMIN => Op::VSMIN,
        O::SMAX => Op::VSMAX,
        O::UMIN => Op::VUMIN,
        O::UMAX => Op::VUMAX,
        O::SADD_SAT => Op::VSQADD,
        O::UADD_SAT => Op::VUQADD,
        O::SSUB_SAT => Op::VSQSUB,
        O::USUB_SAT => Op::VUQSUB,
        O::UAVG => Op::VURHADD,
        O::QMUL => Op::VSQRDMULH,
        O::ABS => Op::VABS,
        O::CLZ => Op::VCLZ,
        O::FADD => Op::VFADD,
        O::FSUB => Op::VFSUB,
        O::FMUL => Op::VFMUL,
        O::FDIV => Op::VFDIV,
        O::FMINIMUM => Op::VFMIN,
        O::FMAXIMUM => Op::VFMAX,
        O::FNEG => Op::VFNEG,
        O::FABS => Op::VFABS,
        O::SQRT => Op::VFSQRT,
        O::FLOOR => Op::VFRINTM,
        O::CEIL => Op::VFRINTP,
        O::FTRUNC => Op::VFRINTZ,
        O::NEAREST => Op::VFRINTN,
        _ => return None,
    })
}

impl Lower<'_, '_> {
    /// Selects an operation that takes or gives a vector, and is no load, store or `select`.
    #[inline(never)]
    pub(super) fn vector(&mut self, opcode: Opcode, d: Operand) -> Result<()> {
        use Opcode as O;
        // A pattern may read an operand twice, and must see the same value.
        let defined = |value| if let Operand::Undef(ty) = value { Operand::Const(ty, 0) } else { value };
        let uses = self.cx.first_uses(self.inst);
        let [a, b, c] = uses.map(defined);
        let illegal = || Error::unsupported(format!("`{opcode:?}` of vectors has not been legalised for AArch64"));
        let (ty, from) = (d.vreg().map(|_| self.type_of(d)).ok_or_else(illegal)?, self.type_of(a));
        let (lane, its_lane) = (Size::of(ty), Size::of(from));
        let value = match opcode {
            O::SUB if a.number() == Some(0) => self.neon(Op::VNEG, lane, &[b]),
            _ if let Some(op) = direct(opcode) => self.neon(op, lane, &[a, b][..op.row(lane).args.len() - 1]),
            O::AND if let Some(b) = self.complement(b) => self.neon(Op::VBIC, B, &[a, b]),
            O::AND if let Some(a) = self.complement(a) => self.neon(Op::VBIC, B, &[b, a]),
            O::AND => self.neon(Op::VAND, B, &[a, b]),
            O::OR => self.neon(Op::VORR, B, &[a, b]),
            O::XOR if b.number() == Some(-1) => self.neon(Op::VNOT, B, &[a]),
            O::XOR => self.neon(Op::VEOR, B, &[a, b]),
            O::BITSELECT => self.neon(Op::VBSL, B, &[a, b, c]),
            O::SWIZZLE => self.neon(Op::VTBL, B, &[a, b]),
            O::FMA => self.neon(Op::VFMLA, lane, &[c, a, b]),
            O::FMIN | O::FMAX => {
                let op = if opcode == O::FMIN { Op::VFMINNM } else { Op::VFMAXNM };
                let quiet = [a, b].map(|value| self.neon(op, lane, &[value, value]));
                self.neon(op, lane, &quiet)
            }
            O::SHL | O::LSHR | O::ASHR => self.shift_lanes(opcode, lane, a, b),
            O::ICMP | O::FCMP => self.mask(its_lane, a, b, c),
            O::POPCNT => {
                let counts = self.neon(Op::VCNT, B, &[a]);
                self.add_pairs(Op::VUADDLP, counts, B, lane)
            }
            O::UMULH | O::SMULH => {
                let halves = self.long_products(opcode == O::SMULH, lane, a, b);
                self.neon(Op::VUZP2, lane, &halves)
            }
            O::SDOT | O::UDOT => {
                let halves = self.long_products(opcode == O::SDOT, its_lane, a, b);
                let (mut halves, op) = (halves, if opcode == O::SDOT { Op::VSADDLP } else { Op::VUADDLP });
                for half in &mut halves {
                    *half = self.add_pairs(op, *half, its_lane.doubled(), lane);
                }
                self.neon(Op::VADDP, lane, &halves)
            }
            O::USAD => {
                let distances = self.neon(Op::VUABD, its_lane, &[a, b]);
                self.add_pairs(Op::VUADDLP, distances, its_lane, lane)
            }
            O::SUM => self.sum(from, a),
            O::BITMASK => self.bitmask(from, a),
            O::BITCAST if ty.is_vector() && !from.is_vector() && !from.is_float() => {
                self.make(Type::F64, Op::FMOV_IN, its_lane.wide(), &[a])
            }
            O::BITCAST if !ty.is_vector() && !ty.is_float() => self.compute(Op::VUMOV, lane, &[a, imm(0)]),
            O::BITCAST => a,
            O::SPLAT => self.splat(lane, a),
            O::BUILD_VECTOR => self.build_vector(ty),
            O::EXTRACT_LANE => self.extract_lane(a, b.number().ok_or_else(illegal)?),
            O::INSERT_LANE => self.insert_lane(lane, a, b, last_at_most(ty, c.number().ok_or_else(illegal)?)),
            O::SHUFFLE => self.shuffle(uses[0], uses[1]),
            _ => self.convert(opcode, its_lane, lane, a).ok_or_else(illegal)?,
        };
        if ty.is_vector() || ty.is_float() {
            self.cx.copy(d, value)
        } else {
            self.cx.alias(d, value)
        }
        Ok(())
    }

    fn neon(&mut self, op: Op, lane: Size, uses: &[Operand]) -> Operand {
        self.make(BYTES, op, lane, uses)
    }

    /// Adds neighbouring lanes until they have grown from one size to the other.
    fn add_pairs(&mut self, op: Op, value: Operand, from: Size, to: Size) -> Operand {
        Size::ALL[from as usize..to as usize].iter().fold(value, |value, &lane| self.neon(op, lane, &[value]))
    }

    /// The whole products of the low lanes, and those of the high ones.
    fn long_products(&mut self, signed: bool, lane: Size, a: Operand, b: Operand) -> [Operand; 2] {
        let ops = if signed { [Op::VSMULL, Op::VSMULL2] } else { [Op::VUMULL, Op::VUMULL2] };
        ops.map(|op| self.neon(op, lane, &[a, b]))
    }

    fn shift_lanes(&mut self, opcode: Opcode, lane: Size, a: Operand, b: Operand) -> Operand {
        let most = i64::from(lane.bits() - 1);
        match (opcode, b.number().map(|amount| amount & most)) {
            (_, Some(0)) => a,
            (Opcode::SHL, Some(amount)) => self.neon(Op::VSHL, lane, &[a, imm(amount)]),
            (Opcode::LSHR, Some(amount)) => self.neon(Op::VUSHR, lane, &[a, imm(amount)]),
            (_, Some(amount)) => self.neon(Op::VSSHR, lane, &[a, imm(amount)]),
            // Only the low byte of each amount counts, and a negative one shifts to the right.
            _ => {
                let left = self.neon(Op::VAND, B, &[b, Operand::Const(BYTES, most)]);
                let amounts = if opcode == Opcode::SHL { left } else { self.neon(Op::VNEG, B, &[left]) };
                self.neon(if opcode == Opcode::ASHR { Op::VSSHL } else { Op::VUSHL }, lane, &[a, amounts])
            }
        }
    }

    fn mask(&mut self, lane: Size, a: Operand, b: Operand, cond: Operand) -> Operand {
        use {FloatCond as F, IntCond as I, Operand::FloatCond as Float, Operand::IntCond as Int};
        let op = match cond {
            Int(I::Eq) => Op::VCMEQ,
            Int(I::Sgt) => Op::VCMGT,
            Int(I::Sge) => Op::VCMGE,
            Int(I::Ugt) => Op::VCMHI,
            Int(I::Uge) => Op::VCMHS,
            Float(F::Oeq) => Op::VFCMEQ,
            Float(F::Ogt) => Op::VFCMGT,
            Float(F::Oge) => Op::VFCMGE,
            Int(cond) if cond != I::Ne => return self.mask(lane, b, a, Int(cond.swapped())),
            Float(cond @ (F::Olt | F::Ole)) => return self.mask(lane, b, a, Float(cond.swapped())),
            Float(cond @ (F::One | F::Ord)) => {
                let above = self.neon(if cond == F::One { Op::VFCMGT } else { Op::VFCMGE }, lane, &[a, b]);
                let below = self.neon(Op::VFCMGT, lane, &[b, a]);
                return self.neon(Op::VORR, B, &[above, below]);
            }
            _ => {
                let opposite =
                    self.mask(lane, a, b, if let Float(cond) = cond { Float(cond.inverse()) } else { Int(I::Eq) });
                return self.neon(Op::VNOT, B, &[opposite]);
            }
        };
        self.neon(op, lane, &[a, b])
    }

    /// `value` with zeros above the lanes of `ty`.
    fn cleaned(&mut self, ty: Type, mut value: Operand) -> Operand {
        for lane in Size::ALL[ty.bytes(Type::I64).ilog2() as usize..Q as usize].iter().copied() {
            value = self.neon(Op::VINS, lane, &[value, imm(1), ZERO]);
        }
        value
    }

    fn sum(&mut self, ty: Type, value: Operand) -> Operand {
        let (lane, value) = (Size::of(ty), self.cleaned(ty, value));
        let sum =
            if lane == D { self.neon(Op::VADDP, D, &[value, value]) } else { self.neon(Op::VADDV, lane, &[value]) };
        self.compute(Op::VUMOV, lane, &[sum, imm(0)])
    }

    fn bitmask(&mut self, ty: Type, value: Operand) -> Operand {
        let lane = Size::of(ty);
        let signs = self.neon(Op::VSSHR, lane, &[value, imm(lane.bits() - 1)]);
        let weight = |n: usize| if n < ty.lanes() as usize { 1 << (n % 8) } else { 0 };
        let whole = lane.int().vector(16 >> lane as u16);
        let weights = self.cx.f.constant_of_lanes(whole, weight).expect("sixteen bytes are few enough");
        let bits = self.neon(Op::VAND, B, &[signs, weights]);
        if ty.lanes() <= 8 {
            return self.sum(whole, bits);
        }
        let high = self.neon(Op::VEXT, B, &[bits, bits, imm(8)]);
        let pairs = self.neon(Op::VZIP1, B, &[bits, high]);
        self.sum(Type::I16.vector(8), pairs)
    }
}

/// The lane that an index means.
fn last_at_most(ty: Type, index: i64) -> u32 {
    (index as u64).min(u64::from(ty.lanes()) - 1) as u32
}
