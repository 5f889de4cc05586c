//! Loads, stores and atomic operations.

use tiedown_mir::{Error, Flags, Opcode, Operand, Ordering, Result, RmwOp, Type};

use super::address::Address;
use super::{Lower, ZERO, imm, or_zero};
use crate::table::{Op, Size, Size::*};

/// One for acquiring plus two for releasing.
fn order(flags: Flags) -> u8 {
    match flags.ordering {
        Ordering::Acquire => 1,
        Ordering::Release => 2,
        Ordering::AcqRel | Ordering::SeqCst => 3,
        _ => 0,
    }
}

fn in_vector_register(ty: Type) -> bool {
    ty.is_float() || ty.is_vector()
}

impl Lower<'_, '_> {
    fn access(&mut self, [plain, extending]: [Op; 2], size: Size, value: Operand, address: Address, flags: Flags) {
        let [at, base, index] = address.parts;
        match address.extended {
            None => self.cx.emit_with(plain.at(size), &[value, at, base, index], flags),
            Some(signed) => self.cx.emit_with(extending.at(size), &[value, at, base, index, imm(signed)], flags),
        };
    }

    pub(super) fn load(&mut self, d: Operand, pointer: Operand, offset: Operand, flags: Flags) {
        let ty = self.type_of(d);
        let (size, signed) = (Size::of_bytes(ty.bytes(Type::I64)), self.rules.survey.loaded_signed(self.cx.f, d));
        if order(flags) != 0 {
            let (address, is_whole) =
                (self.whole_address(pointer, offset), signed.is_none() && !in_vector_register(ty));
            let loaded = if is_whole { d } else { self.cx.temp(size.int()) };
            self.cx.emit_with(Op::LDAR.at(size), &[loaded, address], flags);
            if let Some(wide) = signed.map(Size::of) {
                let loaded = if wide == D { self.widened(loaded) } else { loaded };
                self.define(d, Op::SBFM, wide, &[loaded, imm(0), imm(size.bits() - 1)]);
            } else if !is_whole {
                self.op(Op::FMOV_IN, size.wide(), &[d, loaded]);
            }
            return;
        }
        let address = self.address(pointer, offset, size);
        let ops = match signed {
            _ if in_vector_register(ty) => [Op::LDR_FP, Op::LDR_FP_EXTENDED],
            Some(Type::I64) => [Op::LDRS_X, Op::LDRS_X_EXTENDED],
            Some(_) => [Op::LDRS_W, Op::LDRS_W_EXTENDED],
            None => [Op::LDR, Op::LDR_EXTENDED],
        };
        // A short vector is loaded as a float is, and then copied.
        let loaded = signed.map_or(d, |wide| self.cx.temp(wide));
        self.access(ops, size, loaded, address, flags);
        if loaded != d {
            self.cx.alias(d, loaded);
        }
    }

    pub(super) fn store(&mut self, mut value: Operand, pointer: Operand, offset: Operand, flags: Flags) {
        let mut ty = self.type_of(value);
        let size = Size::of_bytes(ty.bytes(Type::I64));
        if let Some((from, _)) = self.cx.sole(value, Opcode::BITCAST).filter(|_| ty != Type::I1) {
            (value, ty) = (from, self.type_of(from));
        }
        match value.number() {
            Some(bits) if size < Q && (bits == 0 || !ty.is_vector()) => {
                (value, ty) = (or_zero(self.cx.f.constant(size.int(), bits)), size.int());
            }
            _ if ty == Type::I1 && self.bits(value) > 1 => value = self.compute(Op::AND_RI, S, &[value, imm(1)]),
            _ => {}
        }
        if order(flags) != 0 {
            let address = self.whole_address(pointer, offset);
            if in_vector_register(ty) {
                value = self.compute(Op::FMOV_OUT, size.wide(), &[value]);
            }
            self.cx.emit_with(Op::STLR.at(size), &[value, address], flags);
            return;
        }
        let address = self.address(pointer, offset, size);
        // A pair of zero registers needs no vector.
        if size == Q
            && value.number() == Some(0)
            && !flags.is_pinned()
            && let [Operand::Address { offset: offset @ -512..504, .. }, base, Operand::None] = address.parts
            && offset % 8 == 0
        {
            let halves = [offset, offset + 8].map(|offset| Address::at(base, offset.into()));
            return halves.into_iter().for_each(|half| self.access([Op::STR; 2], D, ZERO, half, Flags::NONE));
        }
        // A store that crosses into an unmapped page may write its first bytes before it faults.
        if flags.trap.is_some() && !flags.volatile && flags.align_log2 < size as u8 {
            let (ty, ops) = match size {
                Q => (Type::I64.vector(2), [Op::LDR_FP, Op::LDR_FP_EXTENDED]),
                _ => (size.int(), [Op::LDR, Op::LDR_EXTENDED]),
            };
            let ignored = self.cx.temp(ty);
            self.access(ops, size, ignored, address, flags);
        }
        let ops = if in_vector_register(ty) { [Op::STR_FP, Op::STR_FP_EXTENDED] } else { [Op::STR, Op::STR_EXTENDED] };
        self.access(ops, size, value, address, flags);
    }

    pub(super) fn fence(&mut self, flags: Flags) {
        self.op(if order(flags) == 1 { Op::DMB_ISHLD } else { Op::DMB_ISH }, D, &[]);
    }

    pub(super) fn atomic_update(
        &mut self,
        old: Operand,
        pointer: Operand,
        value: Operand,
        update: Operand,
        flags: Flags,
    ) -> Result<()> {
        let (size, order) = (self.size(old), imm(order(flags)));
        let (op, value) = match update {
            Operand::Rmw(update) if !self.rules.features.lse && self.cx.target.updates_atomically(update) => {
                self.cx.emit_with(Op::RMW_LOOP.at(size), &[old, pointer, value, imm(update as u8), order], flags);
                return Ok(());
            }
            Operand::Rmw(update) if self.cx.target.updates_atomically(update) => match update {
                RmwOp::Xchg => (Op::SWP, value),
                RmwOp::Add => (Op::LDADD, value),
                RmwOp::Sub => (Op::LDADD, self.compute(Op::SUB, size.wide(), &[ZERO, value])),
                RmwOp::And => (Op::LDCLR, self.compute(Op::ORN, size.wide(), &[ZERO, value])),
                RmwOp::Or => (Op::LDSET, value),
                RmwOp::Xor => (Op::LDEOR, value),
                RmwOp::Smin => (Op::LDSMIN, value),
                RmwOp::Smax => (Op::LDSMAX, value),
                RmwOp::Umin => (Op::LDUMIN, value),
                RmwOp::Umax => (Op::LDUMAX, value),
                RmwOp::Nand => unreachable!("no instruction does it"),
            },
            _ => return Err(Error::unsupported("this atomic update has not been legalised for AArch64")),
        };
        self.cx.emit_with(op.at(size), &[old, value, pointer, order], flags);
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
        let (size, order) = (self.size(old), imm(order(flags)));
        match self.rules.features.lse {
            true => self.cx.emit_with(Op::CAS.at(size), &[old, expected, new, pointer, order], flags),
            false => self.cx.emit_with(Op::CAS_LOOP.at(size), &[old, pointer, expected, new, order], flags),
        };
    }
}
