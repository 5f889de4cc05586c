//! The operations on floats that are more than one instruction with its operands in order.

use tiedown_mir::{FloatCond, Opcode, Operand};

use super::{Unit, imm};
use crate::select::float::rounding_mode;
use crate::table::{Op, Op::*, Width, Width::*};

pub(super) fn by_width(lane: Width, [single, double]: [Op; 2]) -> Op {
    if lane == W32 { single } else { double }
}

impl Unit<'_, '_, '_> {
    pub(super) fn float(&self, lane: Width, value: f64) -> Operand {
        self.constant(lane, if lane == W32 { (value as f32).to_bits().into() } else { value.to_bits() as i64 })
    }

    pub(super) fn round(&mut self, opcode: Opcode, lane: Width, a: Operand) -> Operand {
        self.op(by_width(lane, [ROUNDPS, ROUNDPD]), &[a, imm(rounding_mode(opcode))])
    }

    /// What `value` is the `fneg` of, if nothing else reads it.
    fn negation_of(&self, value: Operand) -> Option<Operand> {
        self.lower.sole(value, Opcode::FNEG).map(|uses| uses.0).filter(|inner| inner.vreg().is_some())
    }

    pub(super) fn negate(&mut self, lane: Width, a: Operand) -> Operand {
        self.op(PXOR, &[a, self.float(lane, -0.0)])
    }

    pub(super) fn fused_multiply_add(&mut self, d: Operand, [a, b, c]: [Operand; 3]) -> Operand {
        let lane = self.lower.width(d);
        const NEGATED_PRODUCT: [[Op; 2]; 2] = [[FNMADD231PS, FNMADD231PD], [FNMADD213PS, FNMADD213PD]];
        let (forms, [a, b, c]) = match [a, b, c].map(|value| self.negation_of(value)) {
            [.., Some(c)] => ([[FMSUB231PS, FMSUB231PD], [FMSUB213PS, FMSUB213PD]], [a, b, c]),
            [None, None, _] => ([[FMADD231PS, FMADD231PD], [FMADD213PS, FMADD213PD]], [a, b, c]),
            [Some(a), ..] => (NEGATED_PRODUCT, [a, b, c]),
            [_, Some(b), _] => (NEGATED_PRODUCT, [a, b, c]),
        };
        let [onto_addend, onto_factor] = forms.map(|ops| by_width(lane, ops));
        let [a, b] = self.commuted(onto_addend, d, a, b);
        let fitness = |value: Operand| if value.is_constant() { 0 } else { self.lower.fitness_to_tie(value, d) };
        let keeps_factor = self.load_for(onto_factor, c).is_some() && fitness(a).max(fitness(b)) > 1;
        if keeps_factor || fitness(c) < fitness(a).max(fitness(b)) && fitness(c) <= 1 {
            let (a, b) = if fitness(b) > fitness(a) { (b, a) } else { (a, b) };
            return self.folding(onto_factor, &[a, b, c]);
        }
        self.folding(onto_addend, &[c, a, b])
    }

    /// `fminimum` or `fmaximum`, of vectors or of scalars.
    pub(super) fn ordered_extreme(&mut self, greatest: bool, lane: Width, values: [Operand; 2]) -> Operand {
        let [a, b] = values.map(|value| self.lower.cx.in_register(value));
        let op = by_width(lane, if greatest { [MAXPS, MAXPD] } else { [MINPS, MINPD] });
        // The two orders differ only for NaNs, and for zeros, whose signs are then combined.
        let both = [self.op(op, &[a, b]), self.op(op, &[b, a])];
        let number = self.op(if greatest { PAND } else { POR }, &both);
        let (unordered, _) = self.compare_floats(lane, a, b, FloatCond::Uno);
        let filled = self.op(POR, &[number, unordered]);
        let (shift, above_payload) = if lane == W32 { (PSRLD_RI, 10) } else { (PSRLQ_RI, 13) };
        let payload = self.op(shift, &[unordered, imm(above_payload)]);
        self.op(PANDN, &[payload, filled])
    }
}
