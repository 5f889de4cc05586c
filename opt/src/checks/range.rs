//! What is known of an integer: its bounds as a signed and as an unsigned number, and some of its bits.

use tiedown_mir::analysis::{KnownBits, lowest_bits};
use tiedown_mir::{Inst, IntCond, MachineFunction, Opcode, Operand, Type};

/// One way to read bits as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sign {
    Signed,
    Unsigned,
}

impl Sign {
    pub const BOTH: [Sign; 2] = [Sign::Signed, Sign::Unsigned];

    pub fn of(cond: IntCond) -> Sign {
        if cond.is_signed() { Sign::Signed } else { Sign::Unsigned }
    }
}

/// The least and the greatest of some numbers.
pub(crate) type Interval = (i128, i128);

/// A set of values that holds those which a register of up to 64 bits can have. Each part is as tight as the others allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    width: u8,
    signed: (i64, i64),
    unsigned: (u64, u64),
    /// The bits that are known to be clear, and those that are known to be set.
    pub zeros: u64,
    pub ones: u64,
}

impl Range {
    fn any(width: u8) -> Range {
        let (mask, max) = (lowest_bits(width.into()), lowest_bits(u32::from(width) - 1) as i64);
        Range { width, signed: (-max - 1, max), unsigned: (0, mask), zeros: 0, ones: 0 }
    }

    /// Every value of an integer or pointer type.
    #[inline]
    pub fn of_type(f: &MachineFunction, ty: Type) -> Option<Range> {
        (!ty.is_vector() && !ty.is_float() && ty != Type::I128).then(|| Range::any(f.bits(ty) as u8))
    }

    pub fn truth(value: bool) -> Range {
        Range::any(1).exactly(value.into())
    }

    /// Every value of the same width.
    pub fn widest(self) -> Range {
        Range::any(self.width)
    }

    /// The value of the same width that has the low bits of `bits`.
    pub fn exactly(self, bits: u64) -> Range {
        let (bits, signed) = (bits & self.mask(), self.extend(bits));
        Range {
            width: self.width,
            signed: (signed, signed),
            unsigned: (bits, bits),
            zeros: !bits & self.mask(),
            ones: bits,
        }
    }

    pub fn mask(self) -> u64 {
        lowest_bits(self.width.into())
    }

    fn extend(self, bits: u64) -> i64 {
        (bits as i64) << (64 - self.width) >> (64 - self.width)
    }

    #[inline]
    pub fn bounds(self, sign: Sign) -> Interval {
        match sign {
            Sign::Signed => (self.signed.0.into(), self.signed.1.into()),
            Sign::Unsigned => (self.unsigned.0.into(), self.unsigned.1.into()),
        }
    }

    pub fn is_non_negative(self) -> bool {
        self.signed.0 >= 0
    }

    /// Its only value.
    pub fn bits(self) -> Option<u64> {
        (self.unsigned.0 == self.unsigned.1).then_some(self.unsigned.0)
    }

    /// The same as a constant.
    pub fn constant(self, f: &MachineFunction, ty: Type) -> Option<Operand> {
        self.bits().map(|bits| f.constant(ty, bits as i64))
    }

    /// Whether it may have the value with these bits.
    pub fn admits(self, bits: u64) -> bool {
        let bits = bits & self.mask();
        (self.unsigned.0..=self.unsigned.1).contains(&bits)
            && (self.signed.0..=self.signed.1).contains(&self.extend(bits))
            && (bits & self.zeros, !bits & self.ones) == (0, 0)
    }

    /// Whether a register of this width can hold each of these numbers.
    pub fn can_hold(self, sign: Sign, (low, high): Interval) -> bool {
        let (min, max) = self.widest().bounds(sign);
        min <= low && high <= max
    }

    /// Its values within an interval. Where there would be none, as in unreachable code, it stays as it is.
    pub fn within(self, sign: Sign, (low, high): Interval) -> Range {
        let (min, max) = self.bounds(sign);
        let (low, high) = (low.max(min), high.min(max));
        match sign {
            _ if low > high || (low, high) == (min, max) => self,
            Sign::Signed => Range { signed: (low as i64, high as i64), ..self }.tightened().unwrap_or(self),
            Sign::Unsigned => Range { unsigned: (low as u64, high as u64), ..self }.tightened().unwrap_or(self),
        }
    }

    /// Its values that have these bits clear and those set.
    pub fn with_bits(self, zeros: u64, ones: u64) -> Range {
        let known = Range { zeros: self.zeros | zeros & self.mask(), ones: self.ones | ones & self.mask(), ..self };
        if known == self { self } else { known.tightened().unwrap_or(self) }
    }

    /// Its values apart from one, as far as bounds can say that.
    pub fn without(self, bits: u64) -> Range {
        Sign::BOTH.into_iter().fold(self, |range, sign| {
            let ((low, high), (number, _)) = (range.bounds(sign), range.exactly(bits).bounds(sign));
            range.within(sign, (low + i128::from(low == number), high - i128::from(high == number)))
        })
    }

    pub fn intersection(self, other: Range) -> Range {
        let bounded = Sign::BOTH.into_iter().fold(self, |range, sign| range.within(sign, other.bounds(sign)));
        bounded.with_bits(other.zeros, other.ones)
    }

    pub fn union(self, other: Range) -> Range {
        Range {
            width: self.width,
            signed: (self.signed.0.min(other.signed.0), self.signed.1.max(other.signed.1)),
            unsigned: (self.unsigned.0.min(other.unsigned.0), self.unsigned.1.max(other.unsigned.1)),
            zeros: self.zeros & other.zeros,
            ones: self.ones & other.ones,
        }
    }

    /// Lets each part narrow the others.
    fn tightened(mut self) -> Option<Range> {
        let (mask, sign_bit) = (self.mask(), 1 << (self.width - 1));
        self.unsigned = (self.unsigned.0.max(self.ones), self.unsigned.1.min(!self.zeros & mask));
        // The unsigned numbers are the signed ones with the negative half moved to the top.
        let halves = [(self.signed.0.max(0), self.signed.1), (self.signed.0, self.signed.1.min(-1))];
        let mut parts = halves.into_iter().filter(|(low, high)| low <= high).filter_map(|(low, high)| {
            let part = ((low as u64 & mask).max(self.unsigned.0), (high as u64 & mask).min(self.unsigned.1));
            (part.0 <= part.1).then_some(part)
        });
        let first = parts.next()?;
        let last = parts.next().unwrap_or(first);
        let (least, greatest) = if last.0 & sign_bit == first.0 & sign_bit { first } else { (last.0, first.1) };
        (self.unsigned, self.signed) = ((first.0, last.1), (self.extend(least), self.extend(greatest)));
        let shared = mask & !lowest_bits(64 - (first.0 ^ last.1).leading_zeros());
        (self.zeros, self.ones) = (self.zeros | !first.0 & shared, self.ones | first.0 & shared);
        (self.zeros & self.ones == 0).then_some(self)
    }

    /// The outcome of a comparison, if every pair of values gives the same.
    pub fn compare(self, cond: IntCond, other: Range) -> Option<bool> {
        let order = |sign| {
            let (a, b) = (self.bounds(sign), other.bounds(sign));
            [a.0.cmp(&b.1), a.1.cmp(&b.0)]
        };
        if let IntCond::Eq | IntCond::Ne = cond {
            let are_apart = |sign| order(sign)[0].is_gt() || order(sign)[1].is_lt();
            let differ =
                Sign::BOTH.into_iter().any(are_apart) || self.zeros & other.ones | self.ones & other.zeros != 0;
            return (differ || self.bits().and(other.bits()).is_some()).then_some(differ == (cond == IntCond::Ne));
        }
        let [first, last] = order(Sign::of(cond)).map(|order| cond.holds(order));
        (first == last).then_some(first)
    }

    /// What an addition, subtraction or multiplication gives before it wraps.
    pub fn exact(self, opcode: Opcode, sign: Sign, other: Range) -> Interval {
        let (a, b) = (self.bounds(sign), other.bounds(sign));
        match opcode {
            Opcode::ADD => (a.0 + b.0, a.1 + b.1),
            Opcode::SUB => (a.0 - b.1, a.1 - b.0),
            _ => {
                let corners = [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| a.saturating_mul(b));
                corners.into_iter().fold((i128::MAX, i128::MIN), |(low, high), it| (low.min(it), high.max(it)))
            }
        }
    }

    /// The values that these numbers wrap to.
    fn wrapping(self, sign: Sign, (low, high): Interval) -> Range {
        let modulus = 1i128 << self.width;
        let turn = [0, -modulus, modulus].map(|by| (low.saturating_add(by), high.saturating_add(by)));
        turn.into_iter().find(|&turned| self.can_hold(sign, turned)).map_or(self, |turned| self.within(sign, turned))
    }

    /// The bounds of an addition, subtraction or multiplication.
    fn arithmetic(self, opcode: Opcode, other: Range) -> Range {
        Sign::BOTH.into_iter().fold(self.widest(), |it, sign| it.wrapping(sign, self.exact(opcode, sign, other)))
    }

    /// Its values that have the bits which `opcode` gives for these operands.
    #[inline]
    fn with_bits_of(self, opcode: Opcode, a: Range, b: Range) -> Range {
        let known = |range: Range| KnownBits { zeros: range.zeros | !range.mask(), ones: range.ones };
        let amount = b.bits().map(|bits| bits as i64);
        let KnownBits { zeros, ones } = KnownBits::of_result(opcode, self.width.into(), [known(a), known(b)], amount);
        self.with_bits(zeros, ones)
    }

    /// The range of the first result of `inst`, given those of its operands. It is `None` where nothing is known.
    pub fn of_result(f: &MachineFunction, inst: Inst, mut of: impl FnMut(Operand) -> Option<Range>) -> Option<Range> {
        use Opcode as O;
        use Sign::{Signed, Unsigned};
        let ty = f.type_of(*f.defs(inst).first()?);
        let (opcode, uses, any) = (f.opcode(inst), f.uses(inst), Range::of_type(f, ty)?);
        if opcode == O::BITCAST && (ty == Type::REF || f.type_of(uses[0]) == Type::REF) {
            let tag = Some(tag_mask(f)).filter(|&tag| tag != 0)?;
            return of(uses[0]).map(|a| any.with_bits(a.zeros & tag, a.ones & tag));
        }
        ty.is_int().then_some(())?;
        let mut operand = |index: usize| of(uses[index]);
        let up_to = |high: u64| any.within(Unsigned, (0, high.into()));
        if let Some((plain, _)) = arithmetic(opcode) {
            let (a, b) = (operand(0)?, operand(1)?);
            let range = a.arithmetic(plain, b).with_bits_of(plain, a, b);
            return Some(
                promised(f, inst)
                    .map_or(range, |it| range.within(Signed, a.exact(plain, Signed, b)).within(Signed, it)),
            );
        }
        Some(match opcode {
            O::LOAD if f[inst].flags.value_bits != 0 => up_to(lowest_bits(f[inst].flags.value_bits.into())),
            O::COPY => operand(0)?,
            O::CLZ | O::CTZ | O::POPCNT => up_to(any.width.into()),
            O::ZEXT | O::SEXT => {
                let (a, sign) = (operand(0)?, if opcode == O::ZEXT { Unsigned } else { Signed });
                any.within(sign, a.bounds(sign)).with_bits(a.zeros, a.ones)
            }
            O::TRUNC => {
                let a = operand(0)?;
                any.wrapping(Signed, a.bounds(Signed)).wrapping(Unsigned, a.bounds(Unsigned)).with_bits(a.zeros, a.ones)
            }
            O::SELECT => match operand(0)?.bits() {
                Some(flag) => operand(2 - flag as usize)?,
                None => operand(1)?.union(operand(2)?),
            },
            O::ICMP => {
                let (a, b, cond) = comparison(f, inst)?;
                Range::truth(of(a)?.compare(cond, of(b)?)?)
            }
            O::AND | O::OR | O::XOR => {
                let (a, b) = (operand(0)?, operand(1)?);
                let bounded = if opcode == O::AND { up_to(a.unsigned.1.min(b.unsigned.1)) } else { any };
                bounded.with_bits_of(opcode, a, b)
            }
            O::SHL | O::LSHR | O::ASHR => {
                let (a, b) = (operand(0)?, operand(1)?);
                let amount = b.bits().filter(|&amount| amount < any.width.into());
                let right = |sign, by: u64| any.within(sign, (a.bounds(sign).0 >> by, a.bounds(sign).1 >> by));
                match (opcode, amount) {
                    (O::SHL, Some(by)) => a.arithmetic(O::MUL, any.exactly(1 << by)).with_bits_of(opcode, a, b),
                    (O::LSHR, Some(by)) => right(Unsigned, by).with_bits_of(opcode, a, b),
                    (O::ASHR, Some(by)) => right(Signed, by).with_bits(a.zeros >> by, a.ones >> by),
                    (O::LSHR, None) => up_to(a.unsigned.1),
                    _ => return None,
                }
            }
            O::UDIV => up_to(operand(0)?.unsigned.1 / operand(1)?.unsigned.0.max(1)),
            O::UREM => up_to(operand(0)?.unsigned.1.min(operand(1)?.unsigned.1.saturating_sub(1))),
            O::SDIV | O::SREM => {
                let ((low, high), divisor) = (operand(0)?.bounds(Signed), operand(1).filter(|b| b.signed.0 > 0)?);
                let (least, most) = divisor.bounds(Signed);
                let quotient = (low.min(0) / least, high.max(0) / least);
                any.within(
                    Signed,
                    if opcode == O::SDIV { quotient } else { (low.clamp(1 - most, 0), high.clamp(0, most - 1)) },
                )
            }
            O::SMIN | O::SMAX | O::UMIN | O::UMAX => {
                let sign = if matches!(opcode, O::SMIN | O::SMAX) { Signed } else { Unsigned };
                let pick = if matches!(opcode, O::SMIN | O::UMIN) { i128::min } else { i128::max };
                let (a, b) = (operand(0)?.bounds(sign), operand(1)?.bounds(sign));
                any.within(sign, (pick(a.0, b.0), pick(a.1, b.1)))
            }
            _ => return None,
        })
    }
}

/// The numbers that an `add`, `sub` or `mul` is promised to stay among. It is then exact as a signed operation.
#[inline]
pub(crate) fn promised(f: &MachineFunction, inst: Inst) -> Option<Interval> {
    let bits = Some(f[inst].flags.value_bits).filter(|&bits| bits != 0)?;
    matches!(f.opcode(inst), Opcode::ADD | Opcode::SUB | Opcode::MUL).then_some(())?;
    Some(Range::any(Range::of_type(f, f.type_of(f.defs(inst)[0]))?.width.min(bits)).bounds(Sign::Signed))
}

/// The bits of a `ref` that stay as they are when its object moves.
pub(crate) fn tag_mask(f: &MachineFunction) -> u64 {
    lowest_bits(f.tag_bits.min(3).into())
}

/// The `add`, `sub` or `mul` that an opcode does, and in which reading it reports overflow if it does.
#[inline]
pub(crate) fn arithmetic(opcode: Opcode) -> Option<(Opcode, Option<Sign>)> {
    use Opcode as O;
    Some(match opcode {
        O::ADD | O::SUB | O::MUL => (opcode, None),
        O::SADDO => (O::ADD, Some(Sign::Signed)),
        O::UADDO => (O::ADD, Some(Sign::Unsigned)),
        O::SSUBO => (O::SUB, Some(Sign::Signed)),
        O::USUBO => (O::SUB, Some(Sign::Unsigned)),
        O::SMULO => (O::MUL, Some(Sign::Signed)),
        O::UMULO => (O::MUL, Some(Sign::Unsigned)),
        _ => return None,
    })
}

/// The parts of a comparison of scalars, with a constant second, if it gives the same answer wherever objects are.
#[inline]
pub(crate) fn comparison(f: &MachineFunction, inst: Inst) -> Option<(Operand, Operand, IntCond)> {
    let (Opcode::ICMP, &[a, b, Operand::IntCond(cond)]) = (f.opcode(inst), f.uses(inst)) else { return None };
    Range::of_type(f, f.type_of(a)).filter(|_| f.effects(inst).inputs().is_empty())?;
    Some(if a.vreg().is_none() { (b, a, cond.swapped()) } else { (a, b, cond) })
}

#[cfg(test)]
mod tests {
    use tiedown_mir::eval::fold;
    use tiedown_mir::{Libcall, Signature};

    use super::*;

    /// A range of bytes, made in every way that there is, with some values in it.
    fn sample(random: &mut fastrand::Rng) -> (Range, Vec<u64>) {
        let (first, spread) = (random.u64(..256), 1 << random.u32(..9));
        let values: Vec<_> = (0..3).map(|_| (first + random.u64(..spread)) & 255).collect();
        let hull = values.iter().map(|&bits| Range::any(8).exactly(bits)).reduce(Range::union).unwrap();
        let sign = Sign::BOTH[random.usize(..2)];
        let range = match random.u8(..4) {
            0 => Range::any(8).within(sign, hull.bounds(sign)),
            1 => Range::any(8).with_bits(hull.zeros, hull.ones),
            2 => Range::any(8).without((0..).find(|bits| !values.contains(bits)).unwrap()),
            _ => Range::any(8).intersection(hull),
        };
        (range, values)
    }

    #[test]
    fn a_result_is_in_its_range() {
        use Opcode as O;
        let arithmetic = [O::ADD, O::SUB, O::MUL, O::SADDO, O::AND, O::OR, O::XOR, O::SHL, O::LSHR, O::ASHR];
        let others = [O::UDIV, O::UREM, O::SDIV, O::SREM, O::SMIN, O::SMAX, O::UMIN, O::UMAX];
        let mut f = MachineFunction::new("", Libcall::Memcpy.symbol(), Signature::default(), Type::I64);
        let (block, [x, y]) = (f.new_block(), [(); 2].map(|()| Operand::reg(f.new_vreg(Type::I8))));
        let mut add = |opcode, ty, uses: &[Operand]| {
            let def = Operand::def(f.new_vreg(ty));
            f.append(block, opcode, &[&[def], uses].concat());
        };
        arithmetic.into_iter().chain(others).for_each(|opcode| add(opcode, Type::I8, &[x, y]));
        IntCond::ALL.iter().for_each(|&cond| add(O::ICMP, Type::I1, &[x, y, Operand::IntCond(cond)]));
        for (opcode, ty) in [(O::ZEXT, Type::I64), (O::SEXT, Type::I64), (O::TRUNC, Type::I1)] {
            add(opcode, ty, &[x]);
        }
        let (mut random, mut checked) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..2000 {
            let ((a, xs), (b, ys)) = (sample(&mut random), sample(&mut random));
            for &inst in f.insts(block) {
                let Some(range) = Range::of_result(&f, inst, |value| Some(if value == x { a } else { b })) else {
                    continue;
                };
                for (&first, &second) in xs.iter().zip(&ys) {
                    let constant = |operand: &Operand| match operand.vreg() {
                        Some(_) => f.constant(Type::I8, if *operand == x { first } else { second } as i64),
                        None => *operand,
                    };
                    let uses: Vec<_> = f.uses(inst).iter().map(constant).collect();
                    if let Some((Operand::Const(_, bits), _)) =
                        fold(f.opcode(inst), f.type_of(f.defs(inst)[0]), &uses, f.word)
                    {
                        assert!(range.admits(bits as u64), "{:?} {uses:?} is not in {range:?}", f.opcode(inst));
                        checked += 1;
                    }
                }
            }
        }
        assert!(checked > 50_000);
    }
}
