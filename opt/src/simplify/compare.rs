//! Rules for comparisons, selects and branches, and what a branch tells the block that it leads to.

use tiedown_mir::{Block, Flags, Inst, IntCond, Opcode, Operand, Type};

use super::available::Key;
use super::{Op, Simplifier};

fn truth(value: bool) -> Operand {
    Operand::Const(Type::I1, value.into())
}

fn unsigned(cond: IntCond) -> IntCond {
    match cond {
        IntCond::Slt => IntCond::Ult,
        IntCond::Sle => IntCond::Ule,
        IntCond::Sgt => IntCond::Ugt,
        IntCond::Sge => IntCond::Uge,
        other => other,
    }
}

impl Simplifier<'_> {
    fn icmp(&mut self, cond: IntCond, a: Operand, b: Operand) -> Operand {
        self.build(Opcode::ICMP, Type::I1, &[a, b, Operand::IntCond(cond)])
    }

    /// `flag` if `keep`, else its negation.
    fn flag_or_negation(&mut self, flag: Operand, keep: bool) -> Operand {
        if keep { flag } else { self.with(Opcode::XOR, flag, 1) }
    }

    /// The value that is `if_set` when `flag` is, and `if_clear` otherwise.
    fn decided_by(&mut self, flag: Operand, if_set: bool, if_clear: bool) -> Operand {
        if if_set == if_clear { truth(if_set) } else { self.flag_or_negation(flag, if_set) }
    }

    pub(super) fn compare(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        let (a, Operand::IntCond(cond)) = (op.a, op.c) else { return None };
        let ty = self.f.type_of(a);
        let equality = matches!(cond, IntCond::Eq | IntCond::Ne);
        let Operand::Const(_, constant) = op.b else {
            if a.vreg().is_some() && a == op.b {
                return Some(truth(cond.holds(std::cmp::Ordering::Equal)));
            }
            return match (self.def(a)?, self.def(op.b)?) {
                ((extension @ (O::ZEXT | O::SEXT), &[x]), (other, &[y]))
                    if extension == other
                        && self.f.type_of(x) == self.f.type_of(y)
                        && self.f.type_of(x) != Type::I1
                        && self.is_sole_use(a)
                        && self.is_sole_use(op.b) =>
                {
                    Some(self.icmp(if extension == O::ZEXT { unsigned(cond) } else { cond }, x, y))
                }
                _ => None,
            };
        };
        if !ty.is_int() || ty == Type::I128 {
            return (equality && constant == 0 && matches!(a, Operand::Stack(..))).then(|| truth(cond == IntCond::Ne));
        }
        let mask = self.mask(ty);
        let holds_for = |value: i64| {
            let signed = |bits: i64| if ty == Type::I1 { -bits } else { bits };
            let unsigned = || (value as u64 & mask).cmp(&(constant as u64 & mask));
            cond.holds(if cond.is_signed() { signed(value).cmp(&signed(constant)) } else { unsigned() })
        };
        if ty == Type::I1 {
            return Some(self.decided_by(a, holds_for(1), holds_for(0)));
        }
        let zeros = self.zeros(a);
        if equality && constant as u64 & mask & zeros != 0 {
            return Some(truth(cond == IntCond::Ne));
        }
        if !equality && (!cond.is_signed() || self.is_non_negative(a)) && holds_for(0) == holds_for(!zeros as i64) {
            return Some(truth(holds_for(0)));
        }
        if let (IntCond::Ugt | IntCond::Ule, 0) | (IntCond::Uge | IntCond::Ult, 1) = (cond, constant) {
            return Some(self.icmp(if holds_for(0) { IntCond::Eq } else { IntCond::Ne }, a, Operand::Const(ty, 0)));
        }
        Some(match self.def(a)? {
            (extension @ (O::ZEXT | O::SEXT), &[x]) if self.f.type_of(x) == Type::I1 => {
                self.decided_by(x, holds_for(if extension == O::ZEXT { 1 } else { -1 }), holds_for(0))
            }
            (O::SELECT, &[flag, Operand::Const(_, x), Operand::Const(_, y)]) => {
                self.decided_by(flag, holds_for(x), holds_for(y))
            }
            _ if !self.is_sole_use(a) => return None,
            (O::ZEXT, &[x]) if constant as u64 & !self.mask(self.f.type_of(x)) == 0 => {
                self.icmp(unsigned(cond), x, self.f.constant(self.f.type_of(x), constant))
            }
            (O::SEXT, &[x]) if self.f.type_of(x).wrap(constant, self.f.word) == constant => {
                self.icmp(cond, x, Operand::Const(self.f.type_of(x), constant))
            }
            (O::SUB | O::XOR, &[x, y]) if equality && constant == 0 => self.icmp(cond, x, y),
            (O::ADD, &[x, Operand::Const(_, added)]) if equality => {
                self.icmp(cond, x, self.f.constant(ty, constant.wrapping_sub(added)))
            }
            _ => return None,
        })
    }

    /// The opposite of `flag`, if it is a comparison that can be turned round.
    pub(super) fn negated(&mut self, flag: Operand) -> Option<Operand> {
        let (opcode, uses) = match self.def(flag).filter(|_| self.is_sole_use(flag))? {
            (Opcode::ICMP, &[a, b, Operand::IntCond(cond)]) => (Opcode::ICMP, [a, b, Operand::IntCond(cond.inverse())]),
            (Opcode::FCMP, &[a, b, Operand::FloatCond(cond)]) => {
                (Opcode::FCMP, [a, b, Operand::FloatCond(cond.inverse())])
            }
            _ => return None,
        };
        Some(self.build(opcode, Type::I1, &uses))
    }

    pub(super) fn select(&mut self, op: Op) -> Option<Operand> {
        use Opcode as O;
        let (flag, a, b) = (op.a, op.b, op.c);
        if let Some((flag, 1)) = self.with_constant(flag, O::XOR) {
            return Some(self.build(O::SELECT, op.ty, &[flag, b, a]));
        }
        Some(match (flag.number(), a.number(), b.number()) {
            (Some(flag), ..) => [b, a][flag as usize],
            _ if a == b => a,
            _ if !op.ty.is_int() => return None,
            (_, Some(1), Some(0)) => self.resize(O::ZEXT, op.ty, flag),
            (_, Some(0), Some(1)) => {
                let flag = self.flag_or_negation(flag, false);
                self.resize(O::ZEXT, op.ty, flag)
            }
            (_, Some(constant), _) if op.ty == Type::I1 => {
                let flag = self.flag_or_negation(flag, constant == 1);
                self.binary(if constant == 1 { O::OR } else { O::AND }, flag, b)
            }
            (_, _, Some(constant)) if op.ty == Type::I1 => {
                let flag = self.flag_or_negation(flag, constant == 0);
                self.binary(if constant == 1 { O::OR } else { O::AND }, flag, a)
            }
            _ => {
                let &[x, y, Operand::IntCond(cond)] = self.matching(flag, O::ICMP)? else { return None };
                let cond = if (x, y) == (a, b) { cond } else { ((y, x) == (a, b)).then_some(cond.swapped())? };
                let opcode = match cond {
                    IntCond::Eq => return Some(b),
                    IntCond::Ne => return Some(a),
                    IntCond::Slt | IntCond::Sle => O::SMIN,
                    IntCond::Sgt | IntCond::Sge => O::SMAX,
                    IntCond::Ult | IntCond::Ule => O::UMIN,
                    IntCond::Ugt | IntCond::Uge => O::UMAX,
                };
                (op.ty != Type::I1 && self.is_sole_use(flag) && self.has(opcode, op.ty))
                    .then(|| self.binary(opcode, a, b))?
            }
        })
    }

    /// Makes a branch on a negation test the flag itself.
    pub(super) fn branch(&mut self, branch: Inst) -> Option<Operand> {
        let (flag, 1) = self.with_constant(self.f.uses(branch)[0], Opcode::XOR)? else { return None };
        self.tables.uses.add(self.f, &[flag]);
        let uses = self.f.uses_mut(branch);
        uses[0] = flag;
        uses.swap(1, 2);
        self.swapped_edges = true;
        None
    }

    /// Notes the outcome of the comparison that the only way into the block, back edges apart, branched on.
    pub(super) fn learn_from_edge(&mut self, pred: Block) {
        let terminator = self.f.terminator(pred);
        let (Opcode::BRANCH, &[Operand::Reg(flag), Operand::Block(if_true, _), _]) =
            (self.f.opcode(terminator), self.f.uses(terminator))
        else {
            return;
        };
        let compare = self.f.vregs[flag.vreg].def;
        let (Opcode::ICMP, &[a, b, Operand::IntCond(cond)]) = (self.f.opcode(compare), self.f.uses(compare)) else {
            return;
        };
        let epoch = self.epoch_of(compare, self.f.effects(compare));
        let held = if if_true == self.block { cond } else { cond.inverse() };
        for (cond, value) in [(held, true), (held.inverse(), false)] {
            let op = Op { opcode: Opcode::ICMP, ty: Type::I1, a, b, c: Operand::IntCond(cond), flags: Flags::NONE };
            if let Some(key) = Key::of(op) {
                self.tables.available.insert(key, truth(value), 0, epoch);
            }
        }
    }
}
