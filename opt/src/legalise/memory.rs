//! Loads and stores in pieces, and vectors joined and taken apart in memory.

use tiedown_mir::target::Legality;
use tiedown_mir::{Error, Flags, Inst, Opcode, Operand, Ordering, StackKind, StackObjectData, Type};

use super::parts::{Access, access_at, before_pieces};
use super::{Legaliser, Op};

fn access(op: Op<'_>) -> Access {
    let end = op.uses.len();
    (op.uses[end - 2], op.uses[end - 1].number().unwrap_or(0), op.flags)
}

impl Legaliser<'_> {
    /// An atomic or volatile access stays one instruction whatever its flags say, and faults if it is misaligned.
    pub(super) fn is_misaligned(&self, op: Op<'_>) -> bool {
        op.flags.align() < op.ty.bytes(self.f.word) && op.flags.ordering == Ordering::Plain && !op.flags.volatile
    }

    /// Rewrites a load or store that is volatile or has a trap code, and is not legal. Gives what a load gives.
    pub(super) fn untorn(&mut self, op: Op<'_>) -> Operand {
        const WHOLE: Type = Type::I64.vector(2);
        let (whole, is_load) = (access(op), op.opcode == Opcode::LOAD);
        if op.ty == Type::I128 && self.target.class_for(WHOLE).is_some() {
            let scratch = self.scratch(WHOLE);
            if is_load {
                let vector = self.load_at(WHOLE, whole, 0);
                self.store_at(vector, scratch, 0);
                return self.load_at(Type::I128, scratch, 0);
            }
            self.store_at(op.uses[0], scratch, 0);
            let vector = self.load_at(WHOLE, scratch, 0);
            self.store_at(vector, whole, 0);
            return Operand::None;
        }
        if self.piece(op).is_some() {
            self.error = before_pieces(self.f, &mut self.buffers.out, op.opcode, op.ty, whole).err();
        }
        if is_load {
            return self.load(op);
        }
        self.store(op);
        Operand::None
    }

    /// Where a `vector` is joined or taken apart.
    fn scratch(&mut self, vector: Type) -> Access {
        let (size, empty) = (vector.bytes(self.f.word), StackObjectData { size: 0, align: 1, kind: StackKind::Local });
        let scratch = *self.scratch.get_or_insert_with(|| self.f.stack.push(empty));
        let object = &mut self.f.stack[scratch];
        object.size = object.size.max(size);
        object.align = object.size.next_power_of_two();
        (Operand::Stack(scratch, 0), 0, Flags::aligned(size.next_power_of_two()))
    }

    fn load_at(&mut self, ty: Type, whole: Access, skip: u32) -> Operand {
        let (address, offset, flags) = access_at(self.f, &mut self.buffers.out, whole, skip);
        self.emit(Op { opcode: Opcode::LOAD, ty, uses: &[address, Operand::Imm(offset)], flags })
    }

    fn store_at(&mut self, value: Operand, whole: Access, skip: u32) {
        let (address, offset, flags) = access_at(self.f, &mut self.buffers.out, whole, skip);
        let uses = [value, address, Operand::Imm(offset)];
        self.store(Op { opcode: Opcode::STORE, ty: self.f.type_of(value), uses: &uses, flags });
    }

    /// The type of the pieces of an access that is not legal, unless it cannot be split.
    fn piece(&self, op: Op<'_>) -> Option<Type> {
        let bytes = op.ty.bytes(self.f.word);
        let piece = if bytes >= 8 { bytes / 2 } else { op.flags.align() };
        Type::int(8 * piece).filter(|_| piece < bytes && op.flags.ordering == Ordering::Plain && !op.ty.is_vector())
    }

    pub(super) fn load(&mut self, op: Op<'_>) -> Operand {
        let whole = access(op);
        if op.ty == Type::I1 {
            let byte = self.load_at(Type::I8, whole, 0);
            return self.op(Opcode::TRUNC, Type::I1, &[byte]);
        }
        let Some(piece) = self.piece(op) else { return self.refuse(op) };
        let (bytes, step) = (op.ty.bytes(self.f.word), piece.bytes(self.f.word));
        let bits = if bytes >= 8 {
            let (low, high) = (self.load_at(piece, whole, 0), self.load_at(piece, whole, step));
            self.join(low, high)
        } else {
            let joined = (0..bytes).step_by(step as usize).fold(Operand::Const(Type::I32, 0), |joined, skip| {
                let loaded = self.load_at(piece, whole, skip);
                let wide = self.resize(Opcode::ZEXT, Type::I32, loaded);
                let placed = self.with(Opcode::SHL, wide, (8 * skip).into());
                self.binary(Opcode::OR, joined, placed)
            });
            self.resize(Opcode::ZEXT, self.int_like(op.ty), joined)
        };
        self.cast(op.ty, bits)
    }

    /// Emits an operation that has no result. Only a store has an expansion.
    pub(super) fn store(&mut self, op: Op<'_>) {
        if self.legality(op) == Legality::Legal {
            self.buffers.out.emit(self.f, op.opcode, op.uses, op.flags);
        } else if op.opcode == Opcode::STORE && op.ty == Type::I1 {
            let byte = self.resize(Opcode::ZEXT, Type::I8, op.uses[0]);
            self.store_at(byte, access(op), 0);
        } else if let Some(piece) = self.piece(op).filter(|_| op.opcode == Opcode::STORE) {
            let (bytes, step) = (op.ty.bytes(self.f.word), piece.bytes(self.f.word));
            let bits = self.cast(self.int_like(op.ty), op.uses[0]);
            if bytes >= 8 {
                let (low, high) = self.split(bits);
                self.store_at(low, access(op), 0);
                return self.store_at(high, access(op), step);
            }
            let bits = self.resize(Opcode::ZEXT, Type::I32, bits);
            for skip in (0..bytes).step_by(step as usize) {
                let shifted = self.with(Opcode::LSHR, bits, (8 * skip).into());
                let value = self.resize(Opcode::ZEXT, piece, shifted);
                self.store_at(value, access(op), skip);
            }
        } else {
            self.refuse(op);
        }
    }

    /// Rewrites the `build_vector` or `extract_lane` with which a target that has no vector unit passes a vector.
    pub(super) fn lane_operation(&mut self, inst: Inst) {
        let operands = self.f.operands(inst).to_vec();
        let builds = self.f.opcode(inst) == Opcode::BUILD_VECTOR;
        let vector = self.f.type_of(operands[usize::from(!builds)]);
        let lane = if builds { Some(0) } else { operands[2].number() };
        let Some(lane) = lane.filter(|_| self.target.class_for(vector).is_some()) else {
            self.error = Some(Error::pipeline("vector operations must be scalarised before legalising"));
            return;
        };
        let (whole, stride) = (self.scratch(vector), vector.lane().bytes(self.f.word));

        let first_new = self.f.vregs.len();
        let value = if builds {
            for (lane, &value) in operands[1..].iter().enumerate() {
                self.store_at(value, whole, lane as u32 * stride);
            }
            self.load_at(vector, whole, 0)
        } else {
            if self.stored_vector != Some((operands[1], self.buffers.out.insts.last().copied())) {
                self.store_at(operands[1], whole, 0);
            }
            self.load_at(vector.lane(), whole, (lane as u64).min(u64::from(vector.lanes()) - 1) as u32 * stride)
        };
        self.define(operands[0], value, first_new);
        self.stored_vector = (!builds).then(|| (operands[1], self.buffers.out.insts.last().copied()));
    }
}
