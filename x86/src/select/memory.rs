//! Loads, stores and atomic operations. x86 orders every access but a store before a load, so only that needs a fence.

use arrayvec::ArrayVec;
use tiedown_mir::effects::Place;
use tiedown_mir::{Error, Flags, Opcode, Operand, Ordering, Result, RmwOp, Role, SharedSort, TrapCode, Type};

use super::address::{Address, Source};
use super::{Lower, immediate};
use crate::registers::RSP;
use crate::table::{Op, Width, Width::*};

/// By the width of the source.
pub(super) const SIGN_EXTENSIONS: [Op; 3] = [Op::MOVSX_8, Op::MOVSX_16, Op::MOVSXD];

/// A loaded byte, shifted left.
#[derive(Clone, Copy, PartialEq)]
struct Byte {
    pointer: Operand,
    offset: i64,
    shift: i64,
}

impl Lower<'_, '_> {
    fn memory(&mut self, pointer: Operand, offset: Operand) -> Source {
        Source::Memory(self.address(pointer, offset))
    }

    pub(super) fn load(&mut self, d: Operand, pointer: Operand, offset: Operand, flags: Flags) {
        let (ty, memory) = (self.type_of(d), self.memory(pointer, offset));
        if ty.is_vector() {
            return self.load_vector(d, memory, flags);
        }
        if let Some(width) = self.loaded_signed(d) {
            let extended = self.cx.temp(width.int());
            self.access(SIGN_EXTENSIONS[Width::of(ty) as usize].at(width), &[extended], memory, &[], flags);
            return self.alias(d, extended);
        }
        let opcode = match Width::of(ty) {
            width if ty.is_float() => Op::MOVS.at(width),
            W8 => Op::MOVZX_8.at(W32),
            W16 => Op::MOVZX_16.at(W32),
            width => Op::MOV.at(width),
        };
        self.access(opcode, &[d], memory, &[], flags);
    }

    /// The width that `value` is sign-extended to as it is loaded, if it is.
    pub(super) fn loaded_signed(&self, value: Operand) -> Option<Width> {
        self.rules.survey.loaded_signed(self.cx.f, value).map(Width::of)
    }

    /// Selects an `or` of shifted bytes from consecutive addresses as one load, if it is that.
    pub(super) fn load_whole(&mut self, d: Operand, a: Operand, b: Operand) -> bool {
        let (mut pending, mut bytes) = (ArrayVec::<_, 8>::from_iter([a, b]), ArrayVec::<_, 8>::new());
        while let Some(value) = pending.pop() {
            let fits = match (self.sole(value, Opcode::OR), self.shifted_byte(value)) {
                (Some((a, b)), _) => pending.try_extend_from_slice(&[a, b]).is_ok(),
                (_, Some(byte)) => bytes.try_push(byte).is_ok(),
                _ => false,
            };
            if !fits {
                return false;
            }
        }
        bytes.order_by_key(|byte| byte.offset);
        let (first, count) = (bytes[0], bytes.len() as i64);
        let in_order = |shift: fn(i64, i64) -> i64| {
            let expected = |n| Byte { offset: first.offset + n, shift: 8 * shift(n, count), ..first };
            (0..).zip(&bytes).all(|(n, &byte)| byte == expected(n))
        };
        let swapped = in_order(|n, count| count - 1 - n);
        let ty = Type::int(8 * count as u32).filter(|_| swapped || in_order(|n, _| n));
        let (Some(ty), Ok(offset)) = (ty, i32::try_from(first.offset)) else { return false };
        if ty.bytes(Type::I64) > self.type_of(d).bytes(Type::I64) {
            return false;
        }
        let mut whole = self.cx.temp(ty);
        self.load(whole, first.pointer, Operand::Imm(offset.into()), Flags::NONE);
        if swapped {
            let loaded = std::mem::replace(&mut whole, self.cx.temp(ty));
            // A 16-bit rotation leaves the zeros above it.
            self.swap_bytes(whole, loaded);
        }
        self.alias(d, whole);
        true
    }

    fn shifted_byte(&self, value: Operand) -> Option<Byte> {
        let (value, shift) = self.sole(value, Opcode::SHL).map_or((value, Some(0)), |(value, by)| (value, by.number()));
        let (byte, _) = self.sole(value, Opcode::ZEXT)?;
        let place = Place::of(self.cx.f, self.cx.foldable_load(byte).filter(|_| self.type_of(byte) == Type::I8)?);
        Some(Byte { pointer: place.base, offset: place.offset, shift: shift? })
    }

    pub(super) fn store(&mut self, mut value: Operand, pointer: Operand, offset: Operand, flags: Flags) {
        // A scalar may be a vector's bits, but an atomic store is not made as that vector.
        let cast = self.sole(value, Opcode::BITCAST).map(|(from, _)| from);
        value =
            cast.filter(|&from| flags.ordering == Ordering::Plain || !self.type_of(from).is_vector()).unwrap_or(value);
        let ty = self.type_of(value);
        let width = Width::of(ty);
        if ty.is_vector() {
            let memory = self.memory(pointer, offset);
            return self.store_vector(value, memory, flags);
        }
        let is_plain = !Flags { trap: None, ..flags }.is_pinned() && flags.trap != Some(TrapCode::MAX);
        if is_plain && self.update_in_place(value, pointer, offset, flags) {
            return;
        }
        if let Some(bits) = value.number().filter(|_| ty.is_float()) {
            value = self.cx.f.constant(width.int(), bits);
        }
        let (memory, ordered) = (self.memory(pointer, offset), flags.ordering == Ordering::SeqCst);
        let (opcode, value) = match immediate(value) {
            _ if self.type_of(value).is_float() => (Op::MOVS_MR.at(width), value),
            _ if ordered => {
                let old = self.cx.temp(width.int());
                self.access(Op::XCHG.at(width), &[old, value], memory, &[], flags);
                return;
            }
            Some(number) => (Op::MOV_MI.at(width), Operand::Imm(number)),
            None => (Op::MOV_MR.at(width), value),
        };
        self.access(opcode, &[], memory, &[value], flags);
        self.fence(flags);
    }

    /// Selects a store of an operation on a load from the same place as one instruction, if it is that.
    fn update_in_place(&mut self, value: Operand, pointer: Operand, offset: Operand, flags: Flags) -> bool {
        let Some(def) = self.cx.sole_def(value) else { return false };
        let (opcode, width, [a, b, _]) = (self.cx.f.opcode(def), self.width(value), self.uses(def));
        let (with_register, with_immediate) = match opcode {
            Opcode::ADD | Opcode::PTR_ADD => (Op::ADD_MR, Op::ADD_MI),
            Opcode::SUB => (Op::SUB_MR, Op::SUB_MI),
            Opcode::AND => (Op::AND_MR, Op::AND_MI),
            Opcode::OR => (Op::OR_MR, Op::OR_MI),
            Opcode::XOR => (Op::XOR_MR, Op::XOR_MI),
            _ => return false,
        };
        let loaded = |value| self.foldable(value, width).is_some_and(|load| self.cx.f.uses(load) == [pointer, offset]);
        let other = match (loaded(a), opcode != Opcode::SUB && loaded(b)) {
            (true, _) => b,
            (_, true) => a,
            _ => return false,
        };
        let memory = self.memory(pointer, offset);
        let (op, operand) = match (with_immediate, immediate(other)) {
            (Op::ADD_MI, Some(1)) => (Op::INC_M, None),
            (Op::ADD_MI, Some(-1)) | (Op::SUB_MI, Some(1)) => (Op::DEC_M, None),
            (op, Some(number)) => (op, Some(Operand::Imm(number))),
            _ => (with_register, Some(other)),
        };
        self.access(op.at(width), &[], memory, operand.as_slice(), flags);
        true
    }

    pub(super) fn fence(&mut self, flags: Flags) {
        if flags.ordering == Ordering::SeqCst {
            // A locked instruction that changes nothing is quicker than `mfence`.
            let below = Address { offset: -64, ..Address::at(Operand::Phys(RSP, Role::empty())) };
            self.op_with(Op::OR_LOCKED, W32, &[], Source::Memory(below), &[Operand::Imm(0)]);
        }
    }

    pub(super) fn atomic_update(
        &mut self,
        old: Operand,
        pointer: Operand,
        value: Operand,
        operation: Operand,
        flags: Flags,
    ) -> Result<()> {
        let width = self.width(old);
        let (op, value) = match operation {
            Operand::Rmw(RmwOp::Xchg) => (Op::XCHG, value),
            Operand::Rmw(RmwOp::Add) => (Op::XADD, value),
            Operand::Rmw(RmwOp::Sub) => (Op::XADD, self.compute(Op::NEG, width.wide(), &[value])),
            _ => return Err(Error::unsupported("this atomic update has not been legalised for x86-64")),
        };
        let memory = self.memory(pointer, Operand::Imm(0));
        self.access(op.at(width), &[old, value], memory, &[], flags);
        Ok(())
    }

    pub(super) fn compare_exchange(
        &mut self,
        old: Operand,
        pointer: Operand,
        expected: Operand,
        new: Operand,
        flags: Flags,
    ) {
        let memory = self.memory(pointer, Operand::Imm(0));
        self.access(Op::CMPXCHG.at(self.width(old)), &[old, expected], memory, &[new], flags);
    }
}
