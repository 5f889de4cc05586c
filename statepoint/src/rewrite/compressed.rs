//! Turns `compress` and `decompress` into arithmetic.
//!
//! It runs once relocation is explicit, when no safepoint lies between a reference's def and its uses. So an access or a
//! null test of a decompressed reference can start from the compressed one, and often leaves the other unused.

use tiedown_mir::{Error, Flags, Inst, IntCond, MachineFunction, Opcode, Operand, Result, Scalar, SourcePos, Type};

/// How many offsets an address may be from its `decompress`.
const MAX_OFFSETS: u32 = 2;

#[derive(Default)]
pub(super) struct Compressed {
    insts: Vec<Inst>,
}

/// Makes instructions before the one at hand.
struct Lower<'a> {
    f: &'a mut MachineFunction,
    out: &'a mut Vec<Inst>,
    pos: SourcePos,
}

impl Compressed {
    /// Tells whether it changed anything.
    pub(super) fn lower(&mut self, f: &mut MachineFunction) -> Result<bool> {
        if !f.contains_type(Scalar::Ref32) && !f.contains(Opcode::DECOMPRESS) {
            return Ok(false);
        }
        if f.word != Type::I64 {
            return Err(Error::unsupported("`ref32` needs a target with 64-bit pointers").in_function(f));
        }
        self.sweep(f, |lower, inst| lower.bypass(inst));
        self.sweep(f, |lower, inst| lower.expand(inst));
        Ok(true)
    }

    fn sweep(&mut self, f: &mut MachineFunction, visit: impl Fn(&mut Lower<'_>, Inst)) {
        for place in 0..f.layout.len() {
            let block = f.layout[place];
            self.insts.clear();
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                visit(&mut Lower { pos: f[inst].pos, f, out: &mut self.insts }, inst);
                self.insts.push(inst);
            }
            f.set_insts(block, &self.insts);
        }
    }
}

impl Lower<'_> {
    fn emit(&mut self, opcode: Opcode, ty: Type, uses: &[Operand]) -> Operand {
        let mut operands = [Operand::def(self.f.new_vreg(ty)); 4];
        operands[1..=uses.len()].copy_from_slice(uses);
        self.out.push(self.f.new_inst(opcode, &operands[..=uses.len()], Flags::NONE, self.pos));
        operands[0].plain()
    }

    fn def(&self, value: Operand) -> Option<(Opcode, &[Operand])> {
        let def = self.f.vregs[value.vreg()?].def;
        Some((self.f.opcode(def), self.f.uses(def)))
    }

    fn is_null(&mut self, value: Operand) -> Operand {
        let null = Operand::Const(self.f.type_of(value), 0);
        self.emit(Opcode::ICMP, Type::I1, &[value, null, Operand::IntCond(IntCond::Eq)])
    }

    fn shifted(&mut self, opcode: Opcode, value: Operand, shift: i64) -> Operand {
        if shift == 0 { value } else { self.emit(opcode, Type::I64, &[value, Operand::Const(Type::I64, shift)]) }
    }

    /// The `ptr` to the object, or the base for null.
    fn decoded(&mut self, compressed: Operand, base: Operand, shift: i64) -> Operand {
        let bits = self.emit(Opcode::BITCAST, Type::I32, &[compressed]);
        let wide = self.emit(Opcode::ZEXT, Type::I64, &[bits]);
        let offset = self.shifted(Opcode::SHL, wide, shift);
        self.emit(Opcode::PTR_ADD, Type::PTR, &[base, offset])
    }

    /// `address` as a `ptr` that only one access uses, if it comes from a `decompress`.
    fn address(&mut self, address: Operand, offsets: u32) -> Option<Operand> {
        match self.def(address)? {
            (Opcode::DECOMPRESS, &[compressed, base, Operand::Imm(shift)]) => {
                Some(self.decoded(compressed, base, shift))
            }
            (Opcode::PTR_ADD, &[pointer, offset]) if offsets > 0 => {
                let pointer = self.address(pointer, offsets - 1)?;
                Some(self.emit(Opcode::PTR_ADD, Type::PTR, &[pointer, offset]))
            }
            _ => None,
        }
    }

    fn bypass(&mut self, inst: Inst) {
        match (self.f.opcode(inst), self.f.uses(inst)) {
            (opcode @ (Opcode::LOAD | Opcode::STORE | Opcode::ATOMIC_RMW | Opcode::CMPXCHG), uses) => {
                let at = usize::from(opcode == Opcode::STORE);
                let address = uses[at];
                self.f.uses_mut(inst)[at] = self.address(address, MAX_OFFSETS).unwrap_or(address);
            }
            (Opcode::ICMP, &[value, Operand::Const(_, 0), Operand::IntCond(IntCond::Eq | IntCond::Ne)]) => {
                if let Some((Opcode::DECOMPRESS, &[compressed, ..])) = self.def(value) {
                    self.f.uses_mut(inst)[..2].copy_from_slice(&[compressed, Operand::Const(Type::REF32, 0)]);
                }
            }
            (Opcode::COMPRESS, &[value, base, shift]) => {
                if let Some((Opcode::DECOMPRESS, &[compressed, its_base, its_shift])) = self.def(value)
                    && (base, shift) == (its_base, its_shift)
                {
                    self.f.replace(inst, Opcode::COPY, &[self.f.defs(inst)[0], compressed]);
                }
            }
            _ => {}
        }
    }

    fn expand(&mut self, inst: Inst) {
        let (value, bits) = match (self.f.opcode(inst), self.f.uses(inst)) {
            (Opcode::DECOMPRESS, &[value, base, Operand::Imm(shift)]) => (value, self.decoded(value, base, shift)),
            (Opcode::COMPRESS, &[value, base, Operand::Imm(shift)]) => {
                let [address, base] = [value, base].map(|pointer| self.emit(Opcode::BITCAST, Type::I64, &[pointer]));
                let distance = self.emit(Opcode::SUB, Type::I64, &[address, base]);
                let scaled = self.shifted(Opcode::LSHR, distance, shift);
                (value, self.emit(Opcode::TRUNC, Type::I32, &[scaled]))
            }
            _ => return,
        };
        let result = self.f.defs(inst)[0];
        if std::mem::take(&mut self.f[inst].flags).unchecked {
            return self.f.replace(inst, Opcode::BITCAST, &[result, bits]);
        }
        let ty = self.f.type_of(result);
        let (object, is_null) = (self.emit(Opcode::BITCAST, ty, &[bits]), self.is_null(value));
        self.f.replace(inst, Opcode::SELECT, &[result, is_null, Operand::Const(ty, 0), object]);
    }
}
