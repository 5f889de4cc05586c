//! Instruction selection.
//!
//! Needs legal generic MIR. Leaves rows of the table and pseudos. An `i1` is a predicate with all of its bits alike.
//! The bits above any other narrow integer are undefined, though [`narrow`] knows where they are zero.

mod compare;
mod convert;
mod float;
mod integer;
mod memory;
mod narrow;

use arrayvec::ArrayVec;
use tiedown_codegen::{Rules, Selector};
use tiedown_mir::{Error, Flags, Inst, Opcode, Operand, OptLevel, Result, Role, SubReg, Type};

use crate::abi::ABI;
use crate::isa;
use crate::registers::{FP, HI, LO, SP};

#[derive(Default)]
pub(crate) struct Patterns {
    narrow: narrow::ZeroExtended,
}

/// The selector, with what the patterns know.
struct Matcher<'a, 'b> {
    cx: &'a mut Selector<'b>,
    narrow: &'a narrow::ZeroExtended,
}

/// The word that a constant number is in a register. A narrow one is zero-extended.
#[inline]
pub(crate) fn immediate(value: Operand) -> Option<i32> {
    match value {
        Operand::Const(Type::I8, bits) => Some((bits as u8).into()),
        Operand::Const(Type::I16, bits) => Some((bits as u16).into()),
        _ => value.number().map(|bits| bits as i32),
    }
}

/// The low word of a constant number. A narrow one is sign-extended.
#[inline]
fn signed(value: Operand) -> Option<i32> {
    value.number().map(|bits| bits as i32)
}

#[inline]
fn imm(number: impl Into<i64>) -> Operand {
    Operand::Imm(number.into())
}

fn is_wide(ty: Type) -> bool {
    matches!(ty, Type::I64 | Type::F64)
}

/// One half of a 64-bit value.
fn half(value: Operand, sub: SubReg) -> Operand {
    match value {
        Operand::Reg(reg) => Operand::part(reg.vreg, sub),
        Operand::Const(_, bits) => Operand::Const(Type::I32, (if sub == HI { bits >> 32 } else { bits }) as i32 as i64),
        _ => Operand::Undef(Type::I32),
    }
}

fn halves(value: Operand) -> [Operand; 2] {
    [LO, HI].map(|sub| half(value, sub))
}

impl Rules for Patterns {
    fn begin(&mut self, cx: &mut Selector<'_>) -> Result<()> {
        if cx.f.stack_limit.is_some() {
            return Err(Error::unsupported("Hexagon has no `stack_limit`"));
        }
        self.narrow.find(cx.f, cx.options.level != OptLevel::O0);
        Ok(())
    }

    fn select(&mut self, cx: &mut Selector<'_>, inst: Inst) -> Result<()> {
        match cx.f.opcode(inst) {
            Opcode::MEMCPY | Opcode::MEMMOVE | Opcode::MEMSET => cx.bulk_memory(self, inst),
            _ => Matcher { cx, narrow: &self.narrow }.select(inst),
        }
    }

    fn bulk_access(&self) -> (Type, usize) {
        (Type::I64, 8)
    }
}

impl Matcher<'_, '_> {
    fn select(&mut self, inst: Inst) -> Result<()> {
        use Opcode as O;
        let (f, opcode, flags) = (&*self.cx.f, self.cx.f.opcode(inst), self.cx.f[inst].flags);
        let d = f.defs(inst).first().map_or(Operand::None, |def| def.plain());
        let [a, b, c] = std::array::from_fn(|index| f.uses(inst).get(index).copied().unwrap_or(Operand::None));
        let (ty, from) = (f.type_of(d), f.type_of(a));
        match opcode {
            O::BRANCH => self.branch(a, b, c),
            O::BR_TABLE => self.emit(isa::JUMP_TABLE, &[a, b]),
            O::INDIRECT_BR => self.emit(isa::JUMP_INDIRECT, &[a, b]),
            O::ICMP | O::FCMP => self.define_predicate(d, opcode, [a, b, c]),
            O::AND | O::OR | O::XOR if ty == Type::I1 => self.define_predicate(d, opcode, [a, b, c]),
            O::SELECT => self.mux(d, a, b, c),
            O::LOAD => self.load(d, inst, false),
            O::STORE => self.store(inst),
            O::CMPXCHG => {
                let opcode = if is_wide(ty) { isa::COMPARE_SWAP64 } else { isa::COMPARE_SWAP };
                let same = self.cx.temp(Type::I1);
                self.cx.emit_with(opcode, &[d, same, a, b, c], flags);
            }
            O::FENCE => self.emit(isa::BARRIER, &[]),
            O::ZEXT | O::SEXT => self.extend(d, a, opcode == O::SEXT),
            O::TRUNC => self.truncate(d, a),
            O::CONCAT => self.concat(d, a, b),
            // Allocation would give a copy the reference's own register, where the collector changes it.
            O::BITCAST if ty.is_ref() != from.is_ref() => self.emit(isa::MOVE, &[d, a]),
            O::BITCAST | O::DERIVE => self.cx.copy(d, a),
            O::FPEXT | O::FPTRUNC | O::SITOFP | O::UITOFP | O::FPTOSI | O::FPTOUI => {
                self.convert(opcode, d, a, flags.unchecked);
            }
            O::ALLOCA => {
                self.cx.f.dynamic_stack = true;
                self.emit(isa::GROW_STACK, &[d, a, imm(flags.align())]);
            }
            O::STACK_SAVE => self.emit(isa::READ_FRAME, &[d, imm(SP.0)]),
            O::STACK_RESTORE => {
                self.cx.f.dynamic_stack = true;
                self.emit(isa::RESET_STACK, &[a]);
            }
            O::FRAME_ADDRESS => self.emit(isa::READ_FRAME, &[d, imm(FP.0)]),
            O::RETURN_ADDRESS => {
                let frame = self.word(isa::READ_FRAME, &[imm(FP.0)]);
                self.emit(isa::LOADW, &[d, Operand::Address { scale: 1, offset: 4 }, frame, Operand::None]);
            }
            O::FAULTED | O::PATCHABLE_CONST => return Err(Error::unsupported(format!("Hexagon has no `{opcode:?}`"))),
            O::VA_START => self.va_start(a),
            O::THREAD_ADDRESS => self.emit(isa::THREAD_ADDRESS, &[d, a]),
            O::GET_PINNED => self.emit(isa::READ_RESERVED, &[d, pinned(a)?]),
            O::SET_PINNED => self.emit(isa::WRITE_RESERVED, &[a, pinned(b)?]),
            _ if ty.is_float() && self.float(opcode, d, [a, b, c]) => {}
            _ if !ty.is_float() && self.integer(opcode, d, a, b, flags.unchecked) => {}
            _ => return Err(Error::unsupported(format!("`{}` on {ty} has not been legalised", opcode.desc(&[]).name))),
        }
        Ok(())
    }

    /// A `va_list` is the next saved register, the end of those, and the next argument on the stack.
    fn va_start(&mut self, list: Operand) {
        let unnamed = self.cx.unnamed();
        let saved = |count: usize| Operand::Stack(unnamed.registers, 4 * count as i32);
        let count = crate::abi::convention(self.cx.f.signature.conv).int_args.len();
        for (offset, value) in [(0, saved(unnamed.ints_used)), (4, saved(count)), (8, unnamed.stack)] {
            self.emit(isa::STOREW, &[Operand::Address { scale: 1, offset }, list, Operand::None, value]);
        }
    }

    #[inline]
    fn emit(&mut self, opcode: Opcode, operands: &[Operand]) {
        self.cx.emit(opcode, operands);
    }

    /// Emits an instruction into a new register of type `ty`, and gives that.
    fn make(&mut self, ty: Type, opcode: Opcode, uses: &[Operand]) -> Operand {
        let mut operands = ArrayVec::<_, 5>::from_iter([self.cx.temp(ty)]);
        operands.extend(uses.iter().copied());
        self.emit(opcode, &operands);
        operands[0]
    }

    fn word(&mut self, opcode: Opcode, uses: &[Operand]) -> Operand {
        self.make(Type::I32, opcode, uses)
    }

    fn pair(&mut self, opcode: Opcode, uses: &[Operand]) -> Operand {
        self.make(Type::I64, opcode, uses)
    }

    #[inline]
    fn ty(&self, value: Operand) -> Type {
        self.cx.f.type_of(value)
    }

    /// The opcode and first operands of a generic instruction.
    #[inline]
    fn parts(&self, inst: Inst) -> (Opcode, [Operand; 3]) {
        let uses = self.cx.f.uses(inst);
        (self.cx.f.opcode(inst), std::array::from_fn(|index| uses.get(index).copied().unwrap_or(Operand::None)))
    }

    /// The instruction that makes `value`, if folding it into the current one saves it.
    #[inline]
    fn sole(&self, value: Operand) -> Option<(Opcode, [Operand; 3])> {
        self.cx.sole_def(value).map(|def| self.parts(def))
    }

    /// The pure instruction that makes `value`, if it is in this block.
    #[inline]
    fn local(&self, value: Operand) -> Option<(Opcode, [Operand; 3])> {
        self.cx.def(value).filter(|&def| self.cx.f[def].block() == self.cx.block()).map(|def| self.parts(def))
    }

    /// Puts two words in the pair `d`. Allocation has them computed there if it can.
    fn combine(&mut self, d: Operand, high: Operand, low: Operand) {
        let operands = [d.with_role(Role::DEF), low.plain(), Operand::Sub(LO), high.plain(), Operand::Sub(HI)];
        self.cx.push(Opcode::REG_SEQUENCE, &operands, Flags::NONE);
    }
}

const ZERO: Operand = Operand::Const(Type::I32, 0);

fn pinned(index: Operand) -> Result<Operand> {
    let reg = index.number().and_then(|index| ABI.pinned.get(index as usize));
    reg.map(|reg| imm(reg.0))
        .ok_or_else(|| Error::unsupported(format!("Hexagon can pin {} registers", ABI.pinned.len())))
}
