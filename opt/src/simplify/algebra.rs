//! Algebraic rules for arithmetic, bit operations, conversions and addresses.

use tiedown_mir::eval::fold;
use tiedown_mir::{Flags, Inst, Opcode, Operand, Type};

use super::memory::displaced;
use super::{Op, Simplifier};
use crate::scalar::identities::identity;

impl Simplifier<'_> {
    #[inline]
    pub(super) fn rewrite(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        match op.opcode {
            O::ICMP => self.compare(op),
            O::SELECT => self.select(op),
            O::PTR_ADD => self.address(op),
            O::ZEXT | O::SEXT => self.extension(op),
            O::TRUNC => self.truncation(op),
            O::BITCAST => self.cast(op),
            O::FREEZE => Some(op.a).filter(|value| value.is_constant() && !matches!(value, Operand::Undef(_))),
            O::FNEG => self.matching(op.a, O::FNEG).map(|uses| uses[0]),
            O::FDIV => self.divide_float(op),
            O::FADD | O::FSUB if self.f.contains(O::FNEG) => self.absorb_negation(op),
            _ if !op.ty.is_int() => None,
            _ => identity(op.opcode, op.ty, op.a, op.b).or_else(|| match (op.opcode, op.b) {
                (O::UDIV | O::SDIV | O::UREM | O::SREM, _) => self.divide(op),
                _ if op.ty == Type::I128 => None,
                (O::SHL | O::LSHR | O::ASHR, _) => self.shift(op),
                (_, Operand::Const(_, constant)) => self.with_a_constant(op, constant),
                _ => self.with_two_variables(op),
            }),
        }
    }

    fn cast(&self, op: Op) -> Option<Operand> {
        if self.f.type_of(op.a) == op.ty {
            return Some(op.a);
        }
        let original = self.matching(op.a, Opcode::BITCAST)?[0];
        (self.f.type_of(original) == op.ty && (!op.ty.is_ref() || self.is_base(original))).then_some(original)
    }

    /// Subtracts in place of adding what is negated, and the reverse. Only the sign of a NaN could tell.
    fn absorb_negation(&mut self, op: Op) -> Option<Operand> {
        let opposite = if op.opcode == Opcode::FADD { Opcode::FSUB } else { Opcode::FADD };
        if let Some(b) = self.without_negation(op.b) {
            return Some(self.binary(opposite, op.a, b));
        }
        let a = (op.opcode == Opcode::FADD).then(|| self.without_negation(op.a))??;
        Some(self.binary(Opcode::FSUB, op.b, a))
    }

    /// The negative of `value`, if that is an operand already or a product that takes no more to make.
    fn without_negation(&mut self, value: Operand) -> Option<Operand> {
        let negated = |value| self.matching(value, Opcode::FNEG).map(|uses| uses[0]);
        let (x, y) = match self.matching(value, Opcode::FMUL) {
            Some(&[x, y]) if self.is_sole_use(value) => negated(x).map(|x| (x, y)).or(negated(y).map(|y| (x, y)))?,
            _ => return negated(value),
        };
        Some(self.binary(Opcode::FMUL, x, y))
    }

    fn with_a_constant(&mut self, op: Op, constant: i64) -> Option<Operand> {
        use Opcode as O;
        let (a, bits) = (op.a, constant as u64 & self.mask(op.ty));
        if matches!(op.opcode, O::ADD | O::MUL | O::AND | O::OR | O::XOR)
            && let Some((x, inner)) = self.with_constant(a, op.opcode)
            && self.is_sole_use(a)
        {
            let (both, _) = fold(op.opcode, op.ty, &[Operand::Const(op.ty, inner), op.b], self.f.word)?;
            return Some(self.binary(op.opcode, x, both));
        }
        Some(match op.opcode {
            O::SUB => self.with(O::ADD, a, constant.wrapping_neg()),
            O::MUL if constant == -1 => self.binary(O::SUB, Operand::Const(op.ty, 0), a),
            O::MUL if bits.is_power_of_two() => self.with(O::SHL, a, bits.ilog2().into()),
            O::AND if self.zeros(a) | bits == u64::MAX => a,
            O::XOR if op.ty == Type::I1 => self.negated(a)?,
            _ => return None,
        })
    }

    fn with_two_variables(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        let (a, b) = (op.a, op.b);
        match (op.opcode, self.def(a), self.def(b)) {
            (O::ADD | O::SUB, _, Some((O::SUB, &[Operand::Const(_, 0), y]))) => {
                Some(self.binary(if op.opcode == O::ADD { O::SUB } else { O::ADD }, a, y))
            }
            (O::SUB, Some((O::ADD, &[x, y])), _) if x == b || y == b => Some(if x == b { y } else { x }),
            (O::OR | O::XOR | O::ADD, Some((O::SHL, &[x, left])), Some((O::LSHR, &[y, right])))
            | (O::OR | O::XOR | O::ADD, Some((O::LSHR, &[y, right])), Some((O::SHL, &[x, left]))) => {
                let (width, amount) = (i64::from(self.f.bits(op.ty)), left.number()?);
                let rotates = x == y && (1..width).contains(&amount) && right.number()? == width - amount;
                (rotates && self.has(O::ROTL, op.ty)).then(|| self.binary(O::ROTL, x, left))
            }
            (O::AND | O::OR | O::XOR, Some((O::ZEXT, &[x])), Some((O::ZEXT, &[y])))
                if [x, y].iter().all(|&flag| self.f.type_of(flag) == Type::I1)
                    && self.is_sole_use(a)
                    && self.is_sole_use(b) =>
            {
                let flag = self.binary(op.opcode, x, y);
                Some(self.build(O::ZEXT, op.ty, &[flag]))
            }
            _ => None,
        }
    }

    fn shift(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        let width = i64::from(self.f.bits(op.ty));
        if op.opcode == O::ASHR && self.is_non_negative(op.a) {
            return Some(self.build_with(O::LSHR, op.ty, &[op.a, op.b], op.flags));
        }
        let Operand::Const(_, amount) = op.b else {
            // A checked shift does the masking itself.
            let (amount, mask) = self.with_constant(op.b, O::AND)?;
            let whole = width >= 32 && mask & (width - 1) == width - 1 && self.is_sole_use(op.b);
            return whole.then(|| self.binary(op.opcode, op.a, amount));
        };
        if !(0..width).contains(&amount) {
            return Some(self.with(op.opcode, op.a, amount & (width - 1)));
        }
        let (inner, &[x, Operand::Const(_, first)]) = self.def(op.a)? else { return None };
        Some(match (inner, op.opcode) {
            _ if !self.is_sole_use(op.a) => return None,
            (O::SHL | O::LSHR | O::ASHR, _) if !(0..width).contains(&first) => return None,
            (O::SHL, O::SHL) | (O::LSHR, O::LSHR) if first + amount < width => self.with(inner, x, first + amount),
            (O::ASHR, O::ASHR) => self.with(inner, x, (first + amount).min(width - 1)),
            (O::SHL, O::ASHR | O::LSHR) if first == amount && matches!(width - amount, 8 | 16 | 32) => {
                let kept = self.build(O::TRUNC, Type::int((width - amount) as u32)?, &[x]);
                self.build(if op.opcode == O::ASHR { O::SEXT } else { O::ZEXT }, op.ty, &[kept])
            }
            (O::LSHR | O::ASHR, O::SHL) if first == amount && amount < 32 => self.with(O::AND, x, -1 << amount),
            _ => return None,
        })
    }

    fn extension(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        if op.opcode == O::SEXT && self.is_non_negative(op.a) {
            return Some(self.build(O::ZEXT, op.ty, &[op.a]));
        }
        match self.def(op.a)? {
            (inner, &[x]) if inner == op.opcode && self.is_sole_use(op.a) => Some(self.build(inner, op.ty, &[x])),
            (O::TRUNC, &[x]) if op.opcode == O::ZEXT && self.f.type_of(x) != Type::I128 => {
                let nothing_lost = self.zeros(x) | self.mask(self.f.type_of(op.a)) == u64::MAX;
                nothing_lost.then(|| self.resize(O::ZEXT, op.ty, x))
            }
            _ => None,
        }
    }

    fn truncation(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        match self.def(op.a)? {
            (inner @ (O::ZEXT | O::SEXT | O::TRUNC), &[x]) => Some(self.resize(inner, op.ty, x)),
            // Arithmetic that C's promotions widened. One operand stays as it is, so an extension goes.
            (inner @ (O::ADD | O::SUB | O::AND | O::OR | O::XOR), &[x, y])
                if op.ty != Type::I1 && self.is_sole_use(op.a) && self.has(inner, op.ty) =>
            {
                let widened = |value| match self.def(value) {
                    Some((O::ZEXT | O::SEXT, &[narrow])) => self.f.type_of(narrow) == op.ty && self.is_sole_use(value),
                    _ => false,
                };
                (widened(x) || widened(y)).then(|| {
                    let uses = [x, y].map(|value| self.build(O::TRUNC, op.ty, &[value]));
                    self.build(inner, op.ty, &uses)
                })
            }
            _ => None,
        }
    }

    /// `value` truncated to `ty`, or widened by `extension`.
    pub(super) fn resize(&mut self, extension: Opcode, ty: Type, value: Operand) -> Operand {
        match self.f.bits(self.f.type_of(value)).cmp(&self.f.bits(ty)) {
            std::cmp::Ordering::Less => self.build(extension, ty, &[value]),
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.build(Opcode::TRUNC, ty, &[value]),
        }
    }

    /// Brings constant offsets outermost, where loads and stores absorb them.
    fn address(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        let (base, word) = (op.a, self.f.word);
        let (base, index, offset) = match op.b {
            Operand::Const(_, 0) => return Some(base),
            Operand::Const(_, offset) => {
                let Some((base, more)) = self.with_constant(base, O::PTR_ADD) else {
                    return displaced(self.f, base, offset);
                };
                return Some(self.binary(O::PTR_ADD, base, self.f.constant(word, offset.wrapping_add(more))));
            }
            index if op.ty.is_ref() => return self.constant_outermost(base, index),
            index => match self.def(index) {
                Some((O::ADD, &[x, Operand::Const(_, offset)])) if self.is_sole_use(index) => (base, x, offset),
                Some((O::SHL, &[sum, Operand::Const(_, scale @ 0..=3)]))
                    if self.is_sole_use(index) && self.is_sole_use(sum) =>
                {
                    let Some((x, offset)) = self.with_constant(sum, O::ADD) else {
                        return self.constant_outermost(base, index);
                    };
                    (base, self.with(O::SHL, x, scale), offset << scale)
                }
                _ => return self.constant_outermost(base, index),
            },
        };
        let indexed = self.binary(O::PTR_ADD, base, index);
        Some(self.binary(O::PTR_ADD, indexed, self.f.constant(word, offset)))
    }

    /// `(p + constant) + index` as `(p + index) + constant`, which frees the register of `p + constant`.
    fn constant_outermost(&mut self, base: Operand, index: Operand) -> Option<Operand> {
        let (pointer, offset) = self.with_constant(base, Opcode::PTR_ADD)?;
        i32::try_from(offset).ok()?;
        let indexed = self.binary(Opcode::PTR_ADD, pointer, index);
        Some(self.binary(Opcode::PTR_ADD, indexed, Operand::Const(self.f.word, offset)))
    }

    /// Folds an operation that reports overflow, or drops the report if nothing reads it.
    pub(super) fn overflowing(&mut self, inst: Inst) -> Option<Operand> {
        use Opcode as O;
        let plain = match self.f.opcode(inst) {
            O::SADDO | O::UADDO => O::ADD,
            O::SSUBO | O::USUBO => O::SUB,
            O::SMULO | O::UMULO => O::MUL,
            _ => return None,
        };
        let &[value, Operand::Reg(flag), a, b] = self.f.operands(inst) else { return None };
        let ty = Some(self.f.type_of(value)).filter(|ty| !ty.is_vector())?;
        let (value, overflowed) = match fold(self.f.opcode(inst), ty, &[a, b], self.f.word) {
            Some(folded) => folded,
            None if b.number() == Some((plain == O::MUL).into()) => (a, false),
            None if self.tables.uses.of(flag.vreg.into()) == 0 => {
                (self.build_with(plain, ty, &[a, b], Flags::NONE), false)
            }
            None => return None,
        };
        self.tables.aliases.set(flag.vreg, Operand::Const(Type::I1, overflowed.into()));
        Some(value)
    }
}
