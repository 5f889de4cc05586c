//! Loads, stores, updates in memory, and their addresses.

use tiedown_mir::{Inst, Opcode, Operand, Type};

use super::{Matcher, imm, signed};
use crate::isa;

/// How many additions are folded into one address.
const MAX_STEPS: usize = 3;

/// An `Address` with its base and index.
type Address = [Operand; 3];

impl Matcher<'_, '_> {
    /// The address `pointer + offset`, for an access of `bytes`. With `may_index` it may have an index.
    fn address(&mut self, pointer: Operand, offset: Operand, bytes: u32, may_index: bool) -> Address {
        let (mut base, mut offset) = (pointer, signed(offset).unwrap_or(0));
        let is_short = |offset: i32| offset % bytes as i32 == 0 && (-1024..1024).contains(&(offset / bytes as i32));
        for _ in 0..MAX_STEPS {
            let Some(&[inner, step]) = self.cx.matching(base, Opcode::PTR_ADD) else { break };
            let sum = signed(step).map(|step| offset.wrapping_add(step));
            // A long offset takes an extender, so a sum that is shared stays in its register.
            match sum.filter(|&sum| is_short(sum) || inner.is_constant() || self.sole(base).is_some()) {
                Some(sum) => (base, offset) = (inner, sum),
                None => break,
            }
        }
        if may_index
            && let Some((Opcode::PTR_ADD, [inner, step, _])) = self.local(base)
            && !step.is_constant()
        {
            let is_absolute = matches!(inner, Operand::Symbol(..) | Operand::Const(..));
            if is_absolute || offset == 0 {
                let (index, scale) = match self.local(step) {
                    Some((Opcode::SHL, [index, Operand::Const(_, shift @ 0..4), _])) => (index, 1 << shift),
                    _ => (step, 1),
                };
                let inner = if is_absolute { inner } else { self.cx.in_register(inner) };
                return [Operand::Address { scale, offset }, inner, index];
            }
        }
        [Operand::Address { scale: 1, offset }, base, Operand::None]
    }

    /// Selects the load `inst` into `d`. A narrow value is zero-extended unless `is_signed`.
    pub(super) fn load(&mut self, d: Operand, inst: Inst, is_signed: bool) {
        let f = &*self.cx.f;
        let (ty, flags, (_, [pointer, offset, _])) = (f.type_of(f.defs(inst)[0]), f[inst].flags, self.parts(inst));
        let bytes = ty.bytes(Type::I32);
        let opcode = match (bytes, is_signed) {
            (1, true) => isa::LOADB,
            (1, false) => isa::LOADUB,
            (2, true) => isa::LOADH,
            (2, false) => isa::LOADUH,
            (4, _) => isa::LOADW,
            _ => isa::LOADD,
        };
        let [address, base, index] = self.address(pointer, offset, bytes, true);
        let loaded = if ty == Type::I1 { self.cx.temp(Type::I32) } else { d };
        self.cx.emit_with(opcode, &[loaded, address, base, index], flags);
        if ty == Type::I1 {
            self.emit(isa::TSTBIT, &[d, loaded, imm(0)]);
        }
    }

    pub(super) fn store(&mut self, inst: Inst) {
        let (flags, (_, [mut value, pointer, offset])) = (self.cx.f[inst].flags, self.parts(inst));
        let bytes = self.ty(value).bytes(Type::I32);
        let size = bytes.trailing_zeros() as usize;
        if !flags.is_pinned() && self.update(value, pointer, offset, size).is_some() {
            return;
        }
        if self.ty(value) == Type::I1 && value.number().is_none() {
            let truth = std::mem::replace(&mut value, self.cx.temp(Type::I32));
            self.truth_as_number(value, truth, 1);
        }
        let [address, base, index] = self.address(pointer, offset, bytes, true);
        let is_near = |offset: i32| offset % bytes as i32 == 0 && (0..64).contains(&(offset / bytes as i32));
        let takes_number = match (address, base, index) {
            (Operand::Address { offset, .. }, Operand::Reg(_), Operand::None) => is_near(offset),
            (_, base, index) => matches!(base, Operand::Stack(..)) && index == Operand::None,
        };
        let (opcode, value) = match signed(value).filter(|_| takes_number && bytes < 8) {
            Some(number) => ([isa::STOREB_IMM, isa::STOREH_IMM, isa::STOREW_IMM][size], imm(number)),
            None => ([isa::STOREB, isa::STOREH, isa::STOREW, isa::STORED][size], value),
        };
        self.cx.emit_with(opcode, &[address, base, index, value], flags);
    }

    /// Selects a store of `value` as an update in memory, if it is an operation on what was there.
    fn update(&mut self, value: Operand, pointer: Operand, offset: Operand, size: usize) -> Option<()> {
        const UPDATES: [[Opcode; 6]; 3] = [
            [isa::MEMB_ADD, isa::MEMB_SUB, isa::MEMB_AND, isa::MEMB_OR, isa::MEMB_ADDI, isa::MEMB_SUBI],
            [isa::MEMH_ADD, isa::MEMH_SUB, isa::MEMH_AND, isa::MEMH_OR, isa::MEMH_ADDI, isa::MEMH_SUBI],
            [isa::MEMW_ADD, isa::MEMW_SUB, isa::MEMW_AND, isa::MEMW_OR, isa::MEMW_ADDI, isa::MEMW_SUBI],
        ];
        let (opcodes, (operation, [a, b, _])) = (UPDATES.get(size)?, self.sole(value)?);
        let which = match operation {
            _ if self.ty(value) == Type::I1 => return None,
            Opcode::ADD | Opcode::PTR_ADD => 0,
            Opcode::SUB => 1,
            Opcode::AND => 2,
            Opcode::OR => 3,
            _ => return None,
        };
        let was_there = |old| self.cx.foldable_load(old).is_some_and(|load| self.cx.f.uses(load) == [pointer, offset]);
        let operand = if was_there(a) { b } else { Some(a).filter(|_| operation != Opcode::SUB && was_there(b))? };
        let (opcode, operand) = match (which, signed(operand)) {
            (0 | 1, Some(step @ 0..32)) => (opcodes[4 + which], imm(step)),
            (0, Some(step @ -31..0)) => (opcodes[5], imm(-step)),
            _ => (opcodes[which], operand),
        };
        let [address, base, index] = self.address(pointer, offset, 1 << size, false);
        self.emit(opcode, &[address, base, index, operand]);
        Some(())
    }
}
