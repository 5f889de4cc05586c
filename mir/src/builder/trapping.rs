//! Divisions and conversions that trap as WebAssembly's do. Each is a few instructions, so that the optimiser sees
//! its tests.

use super::{Builder, IntoValue, Value};
use crate::{Flags, FloatCond, IntCond, Opcode, TrapCode, Type};

impl Builder {
    /// [`sdiv`](Self::sdiv) of scalars, with one code for a `zero` divisor and another for `overflow`. Building may
    /// continue in a new block.
    pub fn trapping_sdiv(&mut self, a: Value, b: impl IntoValue, zero: TrapCode, overflow: TrapCode) -> Value {
        let b = self.typed(b, self.type_of(a), "the divisor");
        if b.number().is_none_or(|divisor| divisor == 0) {
            let is_zero = self.icmp(IntCond::Eq, b, 0);
            self.trap_if(is_zero, zero);
        }
        self.with(Flags { trap: Some(overflow), ..Flags::NONE }).sdiv(a, b)
    }

    /// [`srem`](Self::srem) that traps only if `b` is zero: the most negative integer modulo -1 is zero. A trap code is
    /// given by [`with`](Self::with).
    pub fn wrapping_srem(&mut self, a: Value, b: impl IntoValue) -> Value {
        let (ty, flags) = (self.type_of(a), self.next_flags.take().unwrap_or(Flags::NONE));
        let mut divisor = self.typed(b, ty, "the divisor");
        if divisor.number().is_none_or(|divisor| divisor == -1) {
            let negates = self.icmp(IntCond::Eq, divisor, -1);
            divisor = self.select(negates, self.constant(ty, 1), divisor);
        }
        self.with(flags).srem(a, divisor)
    }

    /// A scalar float rounded towards zero to a signed integer. It traps with `nan` if it is no number, and with
    /// `overflow` if it does not fit. Building continues in a new block.
    pub fn trapping_fptosi(&mut self, to: Type, a: Value, nan: TrapCode, overflow: TrapCode) -> Value {
        let limit = (1u128 << (self.f.bits(to) - 1)) as f64;
        // Where `-limit - 1` is rounded to `-limit`, no float lies between them.
        let [least, below] = [-limit, -limit - 1.0].map(|bound| self.constant(self.type_of(a), bound));
        let too_low = (if least == below { FloatCond::Ult } else { FloatCond::Ule }, below);
        self.check_range(a, too_low, limit, [nan, overflow]);
        self.with(Flags::UNCHECKED).operation(Opcode::FPTOSI, to, &[a])
    }

    /// The same to an unsigned integer.
    pub fn trapping_fptoui(&mut self, to: Type, a: Value, nan: TrapCode, overflow: TrapCode) -> Value {
        let too_low = (FloatCond::Ule, self.constant(self.type_of(a), -1.0));
        self.check_range(a, too_low, (1u128 << (self.f.bits(to) - 1)) as f64 * 2.0, [nan, overflow]);
        self.with(Flags::UNCHECKED).operation(Opcode::FPTOUI, to, &[a])
    }

    fn check_range(&mut self, a: Value, too_low: (FloatCond, Value), limit: f64, [nan, overflow]: [TrapCode; 2]) {
        let (outside, mut inside) = (self.cold_block(), self.current);
        for (condition, bound) in [too_low, (FloatCond::Uge, self.constant(self.type_of(a), limit))] {
            let fails = self.fcmp(condition, a, bound);
            inside = self.block();
            self.branch(fails, outside, inside);
            self.switch_to(inside);
        }
        self.switch_to(outside);
        let is_nan = self.fcmp(FloatCond::Uno, a, a);
        self.trap_if(is_nan, nan);
        self.trap(overflow);
        self.switch_to(inside);
    }
}
