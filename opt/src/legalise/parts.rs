//! What the passes that split values share: the table of each value's parts, and the list of a block being rewritten.

use tiedown_mir::entities::{EntityRef, Table};
use tiedown_mir::{Error, Flags, Inst, MachineFunction, Opcode, Operand, Result, SourcePos, Type, VReg};

/// The new instructions of a block.
#[derive(Default)]
pub(crate) struct Output {
    pub insts: Vec<Inst>,
    /// Of the instruction that is being replaced.
    pub pos: SourcePos,
}

impl Output {
    pub fn emit(&mut self, f: &mut MachineFunction, opcode: Opcode, operands: &[Operand], flags: Flags) -> Inst {
        let inst = f.new_inst(opcode, operands, flags, self.pos);
        self.insts.push(inst);
        inst
    }

    /// Emits an instruction with one result and at most three other operands.
    pub fn value(
        &mut self,
        f: &mut MachineFunction,
        opcode: Opcode,
        ty: Type,
        uses: &[Operand],
        flags: Flags,
    ) -> Operand {
        let result = f.new_vreg(ty);
        let mut operands = [Operand::def(result); 4];
        operands[1..=uses.len()].copy_from_slice(uses);
        self.emit(f, opcode, &operands[..=uses.len()], flags);
        result.into()
    }

    /// Makes `result` hold `value`. If the last instruction made `value`, and `value` is no older than `first_new`, that
    /// instruction defines `result` instead: a copy would hide it from selection's patterns.
    pub fn define(&mut self, f: &mut MachineFunction, result: VReg, value: Operand, first_new: usize) {
        if let (Some(vreg), Some(&last)) = (value.vreg(), self.insts.last())
            && vreg.index() >= first_new
            && f.result(last) == vreg
            && f.opcode(last) != Opcode::PHI
        {
            f.operands_mut(last)[0] = Operand::def(result);
            f.vregs[result].def = last;
        } else {
            self.emit(f, Opcode::COPY, &[Operand::def(result), value], Flags::NONE);
        }
    }
}

/// The parts of split registers. Blocks may come in any order: a use that is met before its def gets new registers,
/// which the def then fills.
#[derive(Default)]
pub(crate) struct Parts {
    starts: Table<VReg, u32>,
    pool: Vec<Operand>,
}

const UNSPLIT: u32 = u32::MAX;

impl Parts {
    pub fn clear(&mut self) {
        self.starts.reset(0, UNSPLIT);
        self.pool.clear();
    }

    /// The `count` parts, each of type `ty`, of `whole`.
    pub fn of(&mut self, f: &mut MachineFunction, whole: VReg, count: usize, ty: Type) -> &[Operand] {
        self.starts.grow(f.vregs.len(), UNSPLIT);
        if self.starts[whole] == UNSPLIT {
            self.starts[whole] = self.pool.len() as u32;
            self.pool.extend((0..count).map(|_| Operand::reg(f.new_vreg(ty))));
        }
        &self.pool[self.starts[whole] as usize..][..count]
    }

    /// Says what the parts of `whole` are, at its def.
    pub fn bind(&mut self, f: &mut MachineFunction, out: &mut Output, whole: VReg, values: &[Operand]) {
        self.starts.grow(f.vregs.len(), UNSPLIT);
        if self.starts[whole] == UNSPLIT {
            self.starts[whole] = self.pool.len() as u32;
            self.pool.extend_from_slice(values);
            return;
        }
        for (part, &value) in self.pool[self.starts[whole] as usize..].iter().zip(values) {
            out.emit(f, Opcode::COPY, &[part.with_role(tiedown_mir::Role::DEF), value], Flags::NONE);
        }
    }
}

/// An address, an offset and what is promised of their sum.
pub(crate) type Access = (Operand, i64, Flags);

/// The access that starts `skip` bytes into the one given.
pub(crate) fn access_at(
    f: &mut MachineFunction,
    out: &mut Output,
    (address, offset, flags): Access,
    skip: u32,
) -> Access {
    let flags = Flags { align_log2: flags.align_log2.min(skip.trailing_zeros() as u8), ..flags };
    if i32::try_from(offset + i64::from(skip)).is_ok() {
        return (address, offset + i64::from(skip), flags);
    }
    let uses = [address, Operand::Const(f.word, skip.into())];
    (out.value(f, Opcode::PTR_ADD, f.type_of(address), &uses, Flags::NONE), offset, flags)
}

/// Comes before an access of a `ty` is made in pieces, lowest first. It refuses a volatile one, and sees to it that a
/// store with a trap code faults before it writes anything or not at all.
pub(crate) fn before_pieces(
    f: &mut MachineFunction,
    out: &mut Output,
    opcode: Opcode,
    ty: Type,
    whole @ (.., flags): Access,
) -> Result<()> {
    /// Memory is protected in units of at least this many bytes.
    const PAGE: usize = 4096;
    let bytes = ty.bytes(f.word);
    if flags.volatile {
        return Err(Error::unsupported(format!(
            "no one instruction moves {bytes} bytes, so this volatile access would be torn"
        )));
    }
    if opcode == Opcode::STORE && flags.trap.is_some() {
        // Writing back what is there tries each page but the first, which the first piece tries.
        for skip in (1..bytes).rev().step_by(PAGE) {
            let (address, offset, flags) = access_at(f, out, whole, skip);
            let byte = out.value(f, Opcode::LOAD, Type::I8, &[address, Operand::Imm(offset)], flags);
            out.emit(f, Opcode::STORE, &[byte, address, Operand::Imm(offset)], flags);
        }
    }
    Ok(())
}
