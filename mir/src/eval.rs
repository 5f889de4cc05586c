//! The meaning of each pure operation on one lane. The interpreter and constant folding both come here.

use crate::{Opcode, Operand, RmwOp, Scalar, Type};

/// One lane of a pure operation.
#[derive(Clone, Copy, Debug)]
pub struct Operation {
    /// What to compute.
    pub opcode: Opcode,
    /// The type of the first result.
    pub result: Type,
    /// The type of the first operand.
    pub from: Type,
    /// The integer type as wide as a pointer.
    pub word: Type,
    /// The condition of a comparison. Otherwise it is ignored.
    pub condition: Operand,
}

/// What a pure operation gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Evaluated {
    /// The first result, zero-extended.
    pub bits: u128,
    /// The second result of `saddo` and its kin.
    pub overflowed: bool,
    /// The operands are among those that [`unchecked`](crate::Flags::unchecked) promises away.
    pub needed_check: bool,
}

/// Why an operation gives no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoValue {
    /// It is a division that traps.
    Traps,
    /// It is not a pure operation on single lanes, or its result depends on the target.
    NotPure,
}

/// The low `width` bits set.
pub(crate) fn mask(width: u32) -> u128 {
    u128::MAX >> (128 - width)
}

/// The low `width` bits as a signed number.
pub(crate) fn signed(bits: u128, width: u32) -> i128 {
    (bits as i128) << (128 - width) >> (128 - width)
}

/// The result of a scalar instruction whose operands are all `Const`, and its overflow flag if it has one. `result` is
/// the type of its first def. Gives `None` if it traps, is not pure, casts a `ref`, or gives what no `Const` can hold.
pub fn fold(opcode: Opcode, result: Type, uses: &[Operand], word: Type) -> Option<(Operand, bool)> {
    let (mut values, mut condition) = ([0; 3], Operand::None);
    for (index, &operand) in uses.iter().enumerate() {
        match operand {
            Operand::Const(ty, bits) => *values.get_mut(index)? = bits as u128 & mask(ty.lane_bits(word)),
            Operand::IntCond(_) | Operand::FloatCond(_) => condition = operand,
            _ => return None,
        }
    }
    let &Operand::Const(from, _) = uses.first()? else { return None };
    if opcode == Opcode::BITCAST && (from.is_ref() || result.is_ref() || from.lanes() != result.lanes()) {
        return None;
    }
    let value = eval(Operation { opcode, result, from, word, condition }, values).ok()?;
    let bits = i64::try_from(signed(value.bits, result.lane_bits(word))).ok()?;
    Some((Operand::Const(result, result.wrap(bits, word)), value.overflowed))
}

/// Whether one lane of an `add`, `sub` or `mul` breaks the promise that it has [`value_bits`](crate::Flags::value_bits).
pub fn exceeds(op: Operation, operands: [u128; 2], value_bits: u8) -> bool {
    let width = op.from.lane_bits(op.word);
    let [a, b] = operands.map(|bits| signed(bits, width));
    let exact = match op.opcode {
        _ if width > 64 || value_bits == 0 => return false,
        Opcode::ADD => a + b,
        Opcode::SUB => a - b,
        Opcode::MUL => a * b,
        _ => return false,
    };
    exact != signed(exact as u128, width.min(value_bits.into()))
}

/// Computes one lane. The operands are zero-extended, and those that the operation lacks are ignored.
pub fn eval(op: Operation, [a, b, c]: [u128; 3]) -> Result<Evaluated, NoValue> {
    let (width, result_width) = (op.from.lane_bits(op.word), op.result.lane_bits(op.word));
    let (sa, sb, amount) = (signed(a, width), signed(b, width), b as u32 % width);
    let (mut overflowed, mut needed_check) = (false, false);
    let mut checked = |(bits, overflow): (u128, bool)| {
        overflowed = overflow || bits > mask(width);
        bits
    };
    let bits = match op.opcode {
        Opcode::ADD | Opcode::PTR_ADD => a.wrapping_add(b),
        Opcode::SUB => a.wrapping_sub(b),
        Opcode::MUL => a.wrapping_mul(b),
        Opcode::UMULH => high_product(a, b, width),
        Opcode::SMULH => {
            let correction = (if sa < 0 { b } else { 0 }).wrapping_add(if sb < 0 { a } else { 0 });
            high_product(a, b, width).wrapping_sub(correction)
        }
        Opcode::UDIV => a.checked_div(b).ok_or(NoValue::Traps)?,
        Opcode::UREM => a.checked_rem(b).ok_or(NoValue::Traps)?,
        Opcode::SDIV | Opcode::SREM if b == 0 || sb == -1 && a == 1 << (width - 1) => return Err(NoValue::Traps),
        Opcode::SDIV => (sa / sb) as u128,
        Opcode::SREM => (sa % sb) as u128,
        Opcode::AND => a & b,
        Opcode::OR => a | b,
        Opcode::XOR => a ^ b,
        Opcode::SHL | Opcode::LSHR | Opcode::ASHR => {
            needed_check = b >= width.into();
            match op.opcode {
                Opcode::SHL => a << amount,
                Opcode::LSHR => a >> amount,
                _ => (sa >> amount) as u128,
            }
        }
        Opcode::ROTL => a << amount | a >> ((width - amount) % width),
        Opcode::ROTR => a >> amount | a << ((width - amount) % width),
        Opcode::SMIN => sa.min(sb) as u128,
        Opcode::SMAX => sa.max(sb) as u128,
        Opcode::UMIN => a.min(b),
        Opcode::UMAX => a.max(b),
        Opcode::ABS => sa.unsigned_abs(),
        Opcode::CLZ | Opcode::CTZ => {
            needed_check = a == 0;
            let leading = a.leading_zeros() - (128 - width);
            if op.opcode == Opcode::CLZ { leading } else { a.trailing_zeros().min(width) }.into()
        }
        Opcode::POPCNT => a.count_ones().into(),
        Opcode::BSWAP => a.swap_bytes() >> (128 - width),
        Opcode::UADDO => checked(a.overflowing_add(b)),
        Opcode::USUBO => checked(a.overflowing_sub(b)),
        Opcode::UMULO => checked(a.overflowing_mul(b)),
        Opcode::SADDO | Opcode::SSUBO | Opcode::SMULO => {
            let (value, overflow) = match op.opcode {
                Opcode::SADDO => sa.overflowing_add(sb),
                Opcode::SSUBO => sa.overflowing_sub(sb),
                _ => sa.overflowing_mul(sb),
            };
            overflowed = overflow || signed(value as u128, width) != value;
            value as u128
        }
        Opcode::CONCAT => a | b << (width % 128),
        Opcode::ICMP | Opcode::FCMP => {
            let holds = match op.condition {
                Operand::IntCond(cond) => cond.holds(if cond.is_signed() { sa.cmp(&sb) } else { a.cmp(&b) }),
                Operand::FloatCond(cond) => cond.holds(widen(a, op.from).partial_cmp(&widen(b, op.from))),
                _ => return Err(NoValue::NotPure),
            };
            if holds { u128::MAX } else { 0 }
        }
        Opcode::SADD_SAT => saturated(sa.saturating_add(sb), width),
        Opcode::SSUB_SAT => saturated(sa.saturating_sub(sb), width),
        Opcode::UADD_SAT => a.saturating_add(b).min(mask(width)),
        Opcode::USUB_SAT => a.saturating_sub(b),
        Opcode::UAVG => a.midpoint(b) + ((a ^ b) & 1),
        Opcode::QMUL => saturated((sa * sb + (1 << (width - 2))) >> (width - 1), width),
        Opcode::SNARROW => saturated(sa, result_width),
        Opcode::UNARROW => (sa.max(0) as u128).min(mask(result_width)),
        Opcode::BITSELECT => {
            needed_check = a != 0 && a != mask(width);
            a & b | !a & c
        }
        Opcode::SELECT => [c, b][a as usize & 1],
        Opcode::COPY | Opcode::ZEXT | Opcode::TRUNC | Opcode::BITCAST | Opcode::DERIVE => a,
        Opcode::SEXT => sa as u128,
        Opcode::FPEXT => widen(a, op.from).to_bits().into(),
        Opcode::FPTRUNC => (widen(a, op.from) as f32).to_bits().into(),
        Opcode::SITOFP if result_width == 32 => (sa as f32).to_bits().into(),
        Opcode::SITOFP => (sa as f64).to_bits().into(),
        Opcode::UITOFP if result_width == 32 => (a as f32).to_bits().into(),
        Opcode::UITOFP => (a as f64).to_bits().into(),
        Opcode::FPTOSI => {
            let (value, limit) = (widen(a, op.from).trunc(), (1u128 << (result_width - 1)) as f64);
            needed_check = !(-limit..limit).contains(&value);
            saturated(value as i128, result_width)
        }
        Opcode::FPTOUI => {
            let (value, limit) = (widen(a, op.from).trunc(), (1u128 << (result_width - 1)) as f64 * 2.0);
            needed_check = !(0.0..limit).contains(&value);
            (value as u128).min(mask(result_width))
        }
        Opcode::COPYSIGN => a & mask(width) >> 1 | b & 1 << (width - 1),
        Opcode::FNEG => a ^ 1 << (width - 1),
        Opcode::FABS => a & mask(width) >> 1,
        _ if op.from.scalar() == Scalar::F32 => single(op.opcode, [a, b, c].map(|x| f32::from_bits(x as u32)))?,
        _ if op.from.scalar() == Scalar::F64 => double(op.opcode, [a, b, c].map(|x| f64::from_bits(x as u64)))?,
        _ => return Err(NoValue::NotPure),
    };
    Ok(Evaluated { bits: bits & mask(result_width), overflowed, needed_check })
}

/// The signed integer of `width` bits that is nearest to `value`.
fn saturated(value: i128, width: u32) -> u128 {
    let max = (mask(width) >> 1) as i128;
    value.clamp(-max - 1, max) as u128
}

fn high_product(a: u128, b: u128, width: u32) -> u128 {
    if width == 128 { a.carrying_mul(b, 0).1 } else { (a * b) >> width }
}

pub(crate) fn widen(bits: u128, ty: Type) -> f64 {
    if ty.scalar() == Scalar::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) }
}

macro_rules! float_operations {
    ($($name:ident $float:ty),*) => {$(
        fn $name(opcode: Opcode, [a, b, c]: [$float; 3]) -> Result<u128, NoValue> {
            let value = match opcode {
                Opcode::FADD => a + b,
                Opcode::FSUB => a - b,
                Opcode::FMUL => a * b,
                Opcode::FDIV => a / b,
                Opcode::FREM => a % b,
                Opcode::FMA => a.mul_add(b, c),
                // Spelled out, because the library's choice between two zeros varies with the host.
                Opcode::FMIN => if a.is_nan() || b < a { b } else { a },
                Opcode::FMAX => if a.is_nan() || b > a { b } else { a },
                Opcode::FMINIMUM | Opcode::FMAXIMUM if a.is_nan() || b.is_nan() => <$float>::NAN,
                Opcode::FMINIMUM => std::cmp::min_by(a, b, <$float>::total_cmp),
                Opcode::FMAXIMUM => std::cmp::max_by(a, b, <$float>::total_cmp),
                Opcode::SQRT => a.sqrt(),
                Opcode::FLOOR => a.floor(),
                Opcode::CEIL => a.ceil(),
                Opcode::FTRUNC => a.trunc(),
                Opcode::NEAREST => a.round_ties_even(),
                _ => return Err(NoValue::NotPure),
            };
            // One NaN, so that folded code is the same whichever host compiles it.
            Ok(if value.is_nan() { <$float>::NAN } else { value }.to_bits().into())
        }
    )*};
}
float_operations!(single f32, double f64);

/// What an atomic update stores. Bits above `width` are arbitrary.
pub fn update(op: RmwOp, old: u128, operand: u128, width: u32) -> u128 {
    match op {
        RmwOp::Xchg => operand,
        RmwOp::Add => old.wrapping_add(operand),
        RmwOp::Sub => old.wrapping_sub(operand),
        RmwOp::And => old & operand,
        RmwOp::Nand => !(old & operand),
        RmwOp::Or => old | operand,
        RmwOp::Xor => old ^ operand,
        RmwOp::Smin => signed(old, width).min(signed(operand, width)) as u128,
        RmwOp::Smax => signed(old, width).max(signed(operand, width)) as u128,
        RmwOp::Umin => old.min(operand),
        RmwOp::Umax => old.max(operand),
    }
}
