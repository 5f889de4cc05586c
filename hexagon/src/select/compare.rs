//! Comparisons, logic on predicates, branches and selects.

use tiedown_mir::{FloatCond, IntCond, Opcode, Operand, Type};

use super::{Matcher, imm, immediate, is_wide, signed};
use crate::isa;

/// How deep a tree of predicate logic is folded.
const MAX_DEPTH: u32 = 3;

/// An instruction that computes a predicate, or its negation.
struct Test {
    opcode: Opcode,
    operands: [Operand; 2],
    negated: bool,
}

fn test(opcode: Opcode, a: Operand, b: Operand, negated: bool) -> Test {
    Test { opcode, operands: [a, b], negated }
}

impl Matcher<'_, '_> {
    pub(super) fn branch(&mut self, condition: Operand, yes: Operand, no: Operand) {
        let (predicate, negated) = self.condition(condition, 0);
        self.emit(isa::JUMP_IF, &if negated { [predicate, no, yes] } else { [predicate, yes, no] });
    }

    /// A predicate that holds `value`, and whether it holds it negated.
    fn condition(&mut self, value: Operand, depth: u32) -> (Operand, bool) {
        let parts = self.cx.def(value).map(|def| self.parts(def)).filter(|_| depth < MAX_DEPTH);
        match parts {
            Some((Opcode::XOR, [inner, Operand::Const(_, 1), _])) => {
                let (predicate, negated) = self.condition(inner, depth + 1);
                (predicate, !negated)
            }
            // There are few predicates and calls destroy them all, so one register is better kept than a predicate.
            Some((opcode @ (Opcode::ICMP | Opcode::FCMP | Opcode::AND | Opcode::OR), operands))
                if self.sole(value).is_some()
                    || opcode == Opcode::ICMP && operands[1].is_constant() && self.local(value).is_none() =>
            {
                let Test { opcode, operands, negated } = self.test(opcode, operands, depth + 1);
                (self.make(Type::I1, opcode, &operands), negated)
            }
            _ => (value, false),
        }
    }

    pub(super) fn define_predicate(&mut self, d: Operand, opcode: Opcode, operands: [Operand; 3]) {
        if opcode == Opcode::XOR && operands[1].number() == Some(1) {
            let (predicate, negated) = self.condition(operands[0], 1);
            return if negated { self.cx.copy(d, predicate) } else { self.emit(isa::PNOT, &[d, predicate]) };
        }
        let Test { opcode, operands: [a, b], negated } = self.test(opcode, operands, 0);
        let opcode = match opcode {
            _ if !negated => opcode,
            isa::CMPEQ => isa::NCMPEQ,
            isa::CMPEQI => isa::NCMPEQI,
            isa::CMPGT => isa::NCMPGT,
            isa::CMPGTI => isa::NCMPGTI,
            isa::CMPGTU => isa::NCMPGTU,
            isa::CMPGTUI => isa::NCMPGTUI,
            _ => {
                let opposite = self.make(Type::I1, opcode, &[a, b]);
                return self.emit(isa::PNOT, &[d, opposite]);
            }
        };
        self.emit(opcode, &[d, a, b]);
    }

    fn test(&mut self, opcode: Opcode, [a, b, cond]: [Operand; 3], depth: u32) -> Test {
        match cond {
            Operand::IntCond(cond) if a.number().is_some() => return self.compare(b, a, cond.swapped()),
            Operand::IntCond(cond) => return self.compare(a, b, cond),
            Operand::FloatCond(cond) => return self.compare_floats(a, b, cond),
            _ => {}
        }
        let ((a, not_a), (b, not_b)) = (self.condition(a, depth), self.condition(b, depth));
        let [same, with_not, dual] = match opcode {
            Opcode::AND => [isa::PAND, isa::PANDN, isa::POR],
            Opcode::OR => [isa::POR, isa::PORN, isa::PAND],
            _ => return test(isa::PXOR, a, b, not_a != not_b),
        };
        match (not_a, not_b) {
            (false, false) => test(same, a, b, false),
            (false, true) => test(with_not, a, b, false),
            (true, false) => test(with_not, b, a, false),
            (true, true) => test(dual, a, b, true),
        }
    }

    fn compare(&mut self, mut a: Operand, mut b: Operand, cond: IntCond) -> Test {
        use IntCond::*;
        let mut ty = self.ty(a);
        if ty == Type::I1 {
            let truth = if cond.is_signed() { -1 } else { 1 };
            [a, b] = [a, b].map(|value| {
                let word = self.cx.temp(Type::I32);
                self.truth_as_number(word, value, truth);
                word
            });
            ty = Type::I32;
        }
        let (relation, swapped, negated) = match cond {
            Eq | Ne => (0, false, cond == Ne),
            Sgt | Sle | Slt | Sge => (1, matches!(cond, Slt | Sge), matches!(cond, Sle | Sge)),
            Ugt | Ule | Ult | Uge => (2, matches!(cond, Ult | Uge), matches!(cond, Ule | Uge)),
        };
        if relation == 0
            && !is_wide(ty)
            && let Some(test) = self.test_bits(a, b, negated)
        {
            return test;
        }
        let mut is_clear = !cond.is_signed() && self.narrow.holds(a) && self.narrow.holds(b);
        // Only a comparison of words can jump in the packet of its load, which is worth extending the other side for.
        let loaded = [a, b].map(|value| self.narrow.holds(value) && self.is_loaded_here(value));
        if !cond.is_signed() && !is_clear && loaded.contains(&true) && matches!(ty, Type::I8 | Type::I16) {
            let other = if loaded[0] { &mut b } else { &mut a };
            let narrow = std::mem::replace(other, self.cx.temp(Type::I32));
            self.emit(if ty == Type::I8 { isa::ZXTB } else { isa::ZXTH }, &[*other, narrow]);
            is_clear = true;
        }
        let [with_register, with_number] = match ty {
            Type::I64 => [[isa::CMPEQ64, isa::CMPGT64, isa::CMPGTU64]; 2],
            Type::I8 if !is_clear => {
                [[isa::CMPBEQ, isa::CMPBGT, isa::CMPBGTU], [isa::CMPBEQI, isa::CMPBGTI, isa::CMPBGTUI]]
            }
            Type::I16 if !is_clear => {
                [[isa::CMPHEQ, isa::CMPHGT, isa::CMPHGTU], [isa::CMPHEQI, isa::CMPHGTI, isa::CMPHGTUI]]
            }
            _ => [[isa::CMPEQ, isa::CMPGT, isa::CMPGTU], [isa::CMPEQI, isa::CMPGTI, isa::CMPGTUI]],
        }
        .map(|opcodes| opcodes[relation]);
        let number = if cond.is_signed() || with_number == isa::CMPHEQI { signed(b) } else { immediate(b) };
        // `a < n` is `!(a > n - 1)`, unless nothing is below `n`.
        let least = if cond.is_signed() { i32::MIN >> (32 - self.cx.f.bits(ty).min(32)) } else { 0 };
        match number.filter(|_| !is_wide(ty)) {
            Some(number) if !swapped => test(with_number, a, imm(number), negated),
            Some(number) if number != least => test(with_number, a, imm(number.wrapping_sub(1)), !negated),
            _ if swapped => test(with_register, b, a, negated),
            _ => test(with_register, a, b, negated),
        }
    }

    fn is_loaded_here(&self, value: Operand) -> bool {
        let f = &*self.cx.f;
        value
            .vreg()
            .map(|vreg| &f[f.vregs[vreg].def])
            .is_some_and(|def| def.opcode == Opcode::LOAD && def.block() == self.cx.block())
    }

    /// `a == b` as one instruction, if it asks whether some bits are clear.
    fn test_bits(&mut self, a: Operand, b: Operand, negated: bool) -> Option<Test> {
        let (Opcode::AND, [value, mask, _]) = self.sole(a).filter(|_| b.number() == Some(0))? else { return None };
        Some(match immediate(mask) {
            Some(bit) if bit.count_ones() == 1 => test(isa::TSTBIT, value, imm(bit.trailing_zeros()), !negated),
            Some(bits @ 0..64) => test(isa::BITSCLRI, value, imm(bits), negated),
            None if self.ty(a) == Type::I32 => test(isa::BITSCLR, value, mask, negated),
            _ => return None,
        })
    }

    fn compare_floats(&mut self, a: Operand, b: Operand, cond: FloatCond) -> Test {
        use FloatCond::*;
        let [equal, greater, at_least, unordered] = if is_wide(self.ty(a)) {
            [isa::DFCMPEQ, isa::DFCMPGT, isa::DFCMPGE, isa::DFCMPUO]
        } else {
            [isa::SFCMPEQ, isa::SFCMPGT, isa::SFCMPGE, isa::SFCMPUO]
        };
        match cond {
            Oeq | Une => test(equal, a, b, cond == Une),
            Ogt | Ule => test(greater, a, b, cond == Ule),
            Oge | Ult => test(at_least, a, b, cond == Ult),
            Olt | Uge => test(greater, b, a, cond == Uge),
            Ole | Ugt => test(at_least, b, a, cond == Ugt),
            Uno | Ord => test(unordered, a, b, cond == Ord),
            One | Ueq => {
                let (above, below) = (self.make(Type::I1, greater, &[a, b]), self.make(Type::I1, greater, &[b, a]));
                test(isa::POR, above, below, cond == Ueq)
            }
        }
    }

    /// Makes the word `d` be `truth` where `condition` holds, and zero where not.
    pub(super) fn truth_as_number(&mut self, d: Operand, condition: Operand, truth: i64) {
        if truth == 1
            && let Some((Opcode::ICMP, [a, b, Operand::IntCond(cond @ (IntCond::Eq | IntCond::Ne))])) =
                self.sole(condition)
            && matches!(self.ty(a), Type::I32 | Type::PTR)
        {
            let [with_register, with_number] =
                if cond == IntCond::Eq { [isa::SETEQ, isa::SETEQI] } else { [isa::SETNE, isa::SETNEI] };
            return match signed(b) {
                Some(number) => self.emit(with_number, &[d, a, imm(number)]),
                None => self.emit(with_register, &[d, a, b]),
            };
        }
        self.mux(d, condition, Operand::Const(Type::I32, truth), Operand::Const(Type::I32, 0));
    }

    pub(super) fn mux(&mut self, d: Operand, condition: Operand, yes: Operand, no: Operand) {
        let (predicate, negated) = self.condition(condition, 0);
        let (yes, no) = if negated { (no, yes) } else { (yes, no) };
        let is_small = |number| i8::try_from(number).is_ok();
        match (self.ty(d), immediate(yes), immediate(no)) {
            (Type::I1, ..) => {
                let predicate = self.cx.in_register(predicate);
                let taken = self.make(Type::I1, isa::PAND, &[yes, predicate]);
                let other = self.make(Type::I1, isa::PANDN, &[no, predicate]);
                self.emit(isa::POR, &[d, taken, other]);
            }
            (Type::I64 | Type::F64, ..) => self.emit(isa::MUX64, &[d, predicate, yes, no]),
            (_, Some(yes), Some(no)) if is_small(no) => self.emit(isa::MUX_II, &[d, predicate, imm(yes), imm(no)]),
            (_, _, Some(no)) => self.emit(isa::MUX_RI, &[d, predicate, yes, imm(no)]),
            (_, Some(yes), _) => self.emit(isa::MUX_IR, &[d, predicate, imm(yes), no]),
            _ => self.emit(isa::MUX, &[d, predicate, yes, no]),
        }
    }
}
