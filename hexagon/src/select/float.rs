//! Floating point, which lives in the integer registers.

use tiedown_mir::{Opcode, Operand, Type};

use super::{Matcher, halves, imm, is_wide};
use crate::isa;

impl Matcher<'_, '_> {
    /// Selects `d = opcode a, b, c`, and tells whether it is a float operation that the target has.
    pub(super) fn float(&mut self, opcode: Opcode, d: Operand, [a, b, c]: [Operand; 3]) -> bool {
        let wide = is_wide(self.ty(d));
        let sized = |single, double| if wide { double } else { single };
        match opcode {
            Opcode::FADD => self.emit(sized(isa::SFADD, isa::DFADD), &[d, a, b]),
            Opcode::FSUB => self.emit(sized(isa::SFSUB, isa::DFSUB), &[d, a, b]),
            Opcode::FMIN => self.emit(sized(isa::SFMIN, isa::DFMIN), &[d, a, b]),
            Opcode::FMAX => self.emit(sized(isa::SFMAX, isa::DFMAX), &[d, a, b]),
            Opcode::FMUL if wide => self.multiply_doubles(d, a, b),
            Opcode::FMUL => self.emit(isa::SFMPY, &[d, a, b]),
            Opcode::FMA if !wide => self.emit(isa::SFFMA, &[d, c, a, b]),
            Opcode::FDIV if !wide => self.divide_singles(d, a, b),
            Opcode::COPYSIGN => {
                self.emit(sized(isa::INSERT, isa::INSERT64), &[d, b, a, imm(if wide { 63 } else { 31 }), imm(0)])
            }
            Opcode::FNEG | Opcode::FABS => {
                let opcode = if opcode == Opcode::FNEG { isa::TOGGLEBIT } else { isa::CLRBIT };
                if wide {
                    let [low, high] = halves(a);
                    let high = self.word(opcode, &[high, imm(31)]);
                    self.combine(d, high, low);
                } else {
                    self.emit(opcode, &[d, a, imm(31)]);
                }
            }
            _ => return false,
        }
        true
    }

    /// The product is built from partial products, after moving a subnormal's smallness to the other factor.
    fn multiply_doubles(&mut self, d: Operand, a: Operand, b: Operand) {
        let [a, b] = [a, b].map(|value| self.cx.in_register(value));
        let (a, b) = (self.pair(isa::DFMPYFIX, &[a, b]), self.pair(isa::DFMPYFIX, &[b, a]));
        let mut sum = self.pair(isa::DFMPYLL, &[a, b]);
        sum = self.pair(isa::DFMPYLH, &[sum, a, b]);
        sum = self.pair(isa::DFMPYLH, &[sum, b, a]);
        self.emit(isa::DFMPYHH, &[d, sum, a, b]);
    }

    /// Refines the processor's estimate of the reciprocal twice, and the quotient with it, which rounds correctly.
    fn divide_singles(&mut self, d: Operand, a: Operand, b: Operand) {
        let [a, b] = [a, b].map(|value| self.cx.in_register(value));
        let [mut reciprocal, scale, first, second] =
            [Type::F32, Type::I32, Type::I1, Type::I1].map(|ty| self.cx.temp(ty));
        self.emit(isa::RECIPROCAL, &[reciprocal, scale, first, a, b]);
        let (top, bottom) = (self.word(isa::SFFIXUPN, &[a, b]), self.word(isa::SFFIXUPD, &[a, b]));
        let mut quotient = self.word(isa::ANDI, &[top, imm(i32::MIN)]);
        let mut rest = top;
        for _ in 0..2 {
            let one = Operand::Const(Type::F32, 1f32.to_bits().into());
            let error = self.word(isa::SFFMS_LIB, &[one, bottom, reciprocal]);
            reciprocal = self.word(isa::SFFMA_LIB, &[reciprocal, error, reciprocal]);
            quotient = self.word(isa::SFFMA_LIB, &[quotient, rest, reciprocal]);
            rest = self.word(isa::SFFMS_LIB, &[top, bottom, quotient]);
        }
        self.emit(isa::SCALED_FMA, &[d, second, quotient, rest, reciprocal, scale]);
    }

    pub(super) fn convert(&mut self, opcode: Opcode, d: Operand, value: Operand, unchecked: bool) {
        let (to_wide, from_wide) = (is_wide(self.ty(d)), is_wide(self.ty(value)));
        let by_width = match opcode {
            Opcode::FPEXT => [[isa::SF2DF; 2]; 2],
            Opcode::FPTRUNC => [[isa::DF2SF; 2]; 2],
            Opcode::SITOFP => [[isa::W2SF, isa::W2DF], [isa::D2SF, isa::D2DF]],
            Opcode::UITOFP => [[isa::UW2SF, isa::UW2DF], [isa::UD2SF, isa::UD2DF]],
            Opcode::FPTOSI => [[isa::SF2W, isa::SF2D], [isa::DF2W, isa::DF2D]],
            _ => [[isa::SF2UW, isa::SF2UD], [isa::DF2UW, isa::DF2UD]],
        };
        let conversion = by_width[usize::from(from_wide)][usize::from(to_wide)];
        if unchecked || self.ty(d).is_float() {
            return self.emit(conversion, &[d, value]);
        }
        // The processor saturates, but makes all ones of a NaN.
        let (value, ty) = (self.cx.in_register(value), self.ty(d));
        let converted = self.make(ty, conversion, &[value]);
        let is_nan = self.make(Type::I1, if from_wide { isa::DFCMPUO } else { isa::SFCMPUO }, &[value, value]);
        self.mux(d, is_nan, Operand::Const(ty, 0), converted);
    }
}
