//! Atomic updates as loops on `cmpxchg`, and narrow exchanges within the word that holds them.

use tiedown_mir::{Block, Flags, Inst, IntCond, Opcode, Operand, Ordering, RmwOp, Type};

use super::{Legaliser, Op};

/// The weights of trying again and of going on. Contention is rare.
const RETRY: (u32, u32) = (1, 15);

/// A loop that carries one value.
struct Retry {
    header: Block,
    phi: Inst,
}

impl Legaliser<'_> {
    /// Starts a loop whose value is at first what `address` holds.
    fn begin_retry(&mut self, ty: Type, address: Operand, flags: Flags) -> (Retry, Operand) {
        let flags = Flags { ordering: Ordering::Relaxed, align_log2: ty.bytes(self.f.word).ilog2() as u8, ..flags };
        let first = self.emit(Op { opcode: Opcode::LOAD, ty, uses: &[address, Operand::Imm(0)], flags });
        let (entry, header) = (Operand::block(self.block), self.new_block());
        self.effect(Opcode::JUMP, &[Operand::block(header)]);
        self.start(header);
        let value = self.f.new_vreg(ty);
        let phi = self.effect(Opcode::PHI, &[Operand::def(value), first, entry, first, entry]);
        (Retry { header, phi }, value.into())
    }

    /// Goes round again, with `next`, if `again` holds.
    fn end_retry(&mut self, retry: Retry, again: Operand, next: Operand) {
        self.f.operands_mut(retry.phi)[3..].copy_from_slice(&[next, Operand::block(self.block)]);
        let exit = self.new_block();
        self.effect(Opcode::BRANCH, &[again, Operand::Block(retry.header, RETRY.0), Operand::Block(exit, RETRY.1)]);
        self.start(exit);
    }

    pub(super) fn update_in_loop(&mut self, op: Op<'_>) -> Option<Operand> {
        let &[address, operand, Operand::Rmw(update)] = op.uses else { return None };
        let (retry, old) = self.begin_retry(op.ty, address, op.flags);
        let mut apply = |opcode| self.binary(opcode, old, operand);
        let new = match update {
            RmwOp::Xchg => operand,
            RmwOp::Add => apply(Opcode::ADD),
            RmwOp::Sub => apply(Opcode::SUB),
            RmwOp::And => apply(Opcode::AND),
            RmwOp::Or => apply(Opcode::OR),
            RmwOp::Xor => apply(Opcode::XOR),
            RmwOp::Smin => apply(Opcode::SMIN),
            RmwOp::Smax => apply(Opcode::SMAX),
            RmwOp::Umin => apply(Opcode::UMIN),
            RmwOp::Umax => apply(Opcode::UMAX),
            RmwOp::Nand => {
                let both = apply(Opcode::AND);
                self.with(Opcode::XOR, both, -1)
            }
        };
        let seen = self.emit(Op { opcode: Opcode::CMPXCHG, uses: &[address, old, new], ..op });
        let lost = self.compare(IntCond::Ne, seen, old);
        self.end_retry(retry, lost, seen);
        Some(seen)
    }

    pub(super) fn exchange_in_word(&mut self, op: Op<'_>) -> Option<Operand> {
        use Opcode as O;
        let (&[address, expected, new], width @ (8 | 16)) = (op.uses, self.f.bits(op.ty)) else { return None };
        let bits = self.cast(self.f.word, address);
        let skew = self.with(O::AND, bits, 3);
        let back = self.binary(O::SUB, Operand::Const(self.f.word, 0), skew);
        let aligned = self.binary(O::PTR_ADD, address, back);
        let shift = self.resize(O::ZEXT, Type::I32, skew);
        let shift = self.with(O::SHL, shift, 3);
        let [field, expected, new] = [Operand::Const(Type::I32, (1 << width) - 1), expected, new].map(|value| {
            let wide = self.resize(O::ZEXT, Type::I32, value);
            self.unchecked(O::SHL, Type::I32, &[wide, shift])
        });
        let neighbours = self.with(O::XOR, field, -1);

        let (retry, guess) = self.begin_retry(Type::I32, aligned, op.flags);
        let around = self.binary(O::AND, guess, neighbours);
        let uses = [aligned, self.binary(O::OR, around, expected), self.binary(O::OR, around, new)];
        let seen = self.emit(Op { ty: Type::I32, uses: &uses, flags: Flags { align_log2: 2, ..op.flags }, ..op });
        // With the neighbours as guessed, the field alone decided the outcome.
        let seen_around = self.binary(O::AND, seen, neighbours);
        let misguessed = self.compare(IntCond::Ne, seen_around, around);
        self.end_retry(retry, misguessed, seen);
        let old = self.unchecked(O::LSHR, Type::I32, &[seen, shift]);
        Some(self.resize(O::ZEXT, op.ty, old))
    }
}
