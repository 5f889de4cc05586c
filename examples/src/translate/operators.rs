//! The usual cases of operators. Each checks everything that it needs, every time, and Tiedown removes the repeats.

use tiedown::mir::builder::{Builder, Value};
use tiedown::mir::{Flags, IntCond, Type};

use super::{ITEMS, SHAPES, Translator};
use crate::bytecode::{Operator, Reg};
use crate::heap::{self, ARRAY, ELEMENTS, HEADER, LENGTH};
use crate::runtime::MAX_LENGTH;

/// Whether compiled code does an operator's usual case itself.
pub fn is_inline(operator: Operator) -> bool {
    !matches!(operator, Operator::Array | Operator::Text | Operator::Print | Operator::Closure)
}

impl Translator<'_, '_> {
    /// An operator's usual case. Integers stay shifted, which most arithmetic does not mind.
    pub(super) fn inline(&mut self, operator: Operator, left: Reg, right: Reg) -> Value {
        if operator == Operator::Index {
            let element = self.element(left, right);
            return self.b.in_region(ITEMS).load(Type::REF, element, ELEMENTS);
        } else if operator == Operator::Length {
            self.object(left, ARRAY);
            return self.length(left);
        }
        let (x, y) = (self.integer(left), self.integer(right));
        if matches!(operator, Operator::Div | Operator::Rem) {
            let can_divide = self.b.icmp(IntCond::Ne, y, 0);
            self.guard(can_divide);
        }
        let b = &mut *self.b;
        let compare = |b: &mut Builder, condition| {
            let holds = b.icmp(condition, x, y);
            b.select(holds, b.constant(Type::I64, 2), 0)
        };
        match operator {
            Operator::Add => b.add(x, y),
            Operator::Sub => b.sub(x, y),
            Operator::And => b.and(x, y),
            Operator::Xor => b.xor(x, y),
            Operator::Rem => b.srem(x, y),
            Operator::Mul => {
                let factor = b.ashr(y, 1);
                b.mul(x, factor)
            }
            Operator::Div => {
                let quotient = b.sdiv(x, y);
                b.shl(quotient, 1)
            }
            Operator::Shr => {
                let amount = b.ashr(y, 1);
                let shifted = b.ashr(x, amount);
                b.and(shifted, -2)
            }
            Operator::Less => compare(b, IntCond::Slt),
            Operator::LessOrEqual => compare(b, IntCond::Sle),
            _ => compare(b, IntCond::Eq),
        }
    }

    /// A register that must hold an integer.
    fn integer(&mut self, reg: Reg) -> Value {
        let bits = self.get(reg, Type::I64);
        if self.register(reg).ty == Type::REF {
            self.guard_tag(bits, IntCond::Eq);
        }
        bits
    }

    /// A register that must hold an object with this header.
    pub(super) fn object(&mut self, reg: Reg, header: i64) -> Value {
        let (bits, object) = (self.get(reg, Type::I64), self.get(reg, Type::REF));
        if self.register(reg).constant.is_none_or(|constant| constant.elements(header).is_none()) {
            self.guard_tag(bits, IntCond::Ne);
            let found = self.b.in_region(SHAPES).load(Type::I64, object, HEADER);
            let matches = self.b.icmp(IntCond::Eq, found, header);
            self.guard(matches);
        }
        object
    }

    fn guard_tag(&mut self, bits: Value, against_zero: IntCond) {
        let tag = self.b.and(bits, 1);
        let holds = self.b.icmp(against_zero, tag, 0);
        self.guard(holds);
    }

    /// A pointer derived from an array, [`ELEMENTS`] bytes before one of its elements.
    pub(super) fn element(&mut self, array: Reg, index: Reg) -> Value {
        let (array, index, length) = (self.object(array, ARRAY), self.integer(index), self.length(array));
        let within = self.b.icmp(IntCond::Ult, index, length);
        self.guard(within);
        let offset = self.b.shl(index, 2);
        self.b.ptr_add(array, offset)
    }

    /// The tagged length of an array that has been checked.
    fn length(&mut self, reg: Reg) -> Value {
        if let Some(items) = self.register(reg).constant.and_then(|constant| constant.elements(ARRAY)) {
            return self.b.constant(Type::I64, heap::Value::int(items.len() as i64).0);
        }
        // Knowing that it is small and not negative decides many bounds checks.
        let flags = Flags { value_bits: heap::Value::int(MAX_LENGTH).0.ilog2() as u8, ..Flags::aligned(8) };
        let array = self.get(reg, Type::REF);
        self.b.with(flags).in_region(SHAPES).load(Type::I64, array, LENGTH)
    }
}
