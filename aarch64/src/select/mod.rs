//! Instruction selection: the patterns that turn legal generic instructions into rows of the table.
//!
//! Integers of up to 32 bits are computed at 32 bits. Whatever sets the flags comes right before what reads them, with
//! at most copies between. Each pattern leaves its result as clean as [`Zeros`] promises.

mod address;
mod bits;
mod compare;
mod float;
mod integer;
mod memory;
mod vector;

use arrayvec::ArrayVec;
use tiedown_codegen::{Rules, Selector, Survey, Zeros};
use tiedown_mir::{
    CallSite, Error, Flags, Inst, MachineFunction, Opcode, Operand, OptLevel, PReg, PassContext, Result, Role,
    StackKind, StackObjectData, Type,
};

use crate::Features;
use crate::abi::{ABI, convention};
use crate::registers::{FP, SP, XZR};
use crate::table::{Cond, Op, Size, Size::*};

const ZERO: Operand = Operand::Phys(XZR, Role::empty());

/// The rules, and what they remember within a function.
pub(crate) struct Patterns {
    features: Features,
    survey: Survey,
    zeros: Zeros,
    /// The division that was selected last, and what it became.
    division: Option<(Inst, Inst)>,
}

impl Patterns {
    pub fn new(features: Features) -> Self {
        Patterns { features, survey: Survey::default(), zeros: Zeros::new(1), division: None }
    }
}

impl Rules for Patterns {
    fn survey(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) {
        f.wide_vectors = f.contains_vectors();
        if cx.options.level != OptLevel::O0 && wants_base_pointer(f) {
            // Only an over-aligned frame has one.
            f.stack.push(StackObjectData { size: 0, align: 2 * ABI.stack_align, kind: StackKind::Local });
        }
        self.survey.walk(f, cx);
    }

    fn begin(&mut self, cx: &mut Selector<'_>) -> Result<()> {
        self.zeros.begin(cx.f);
        self.division = None;
        Ok(())
    }

    fn select(&mut self, cx: &mut Selector<'_>, inst: Inst) -> Result<()> {
        Lower { cx, rules: self, inst }.select()
    }

    fn bulk_access(&self) -> (Type, usize) {
        (Type::I64.vector(2), 8)
    }
}

/// Whether a dynamic frame is likely to outgrow the 256 bytes that an access reaches below the frame pointer.
fn wants_base_pointer(f: &MachineFunction) -> bool {
    const MANY_VALUES: usize = 512;
    let keeps_it = |site: &CallSite| convention(site.conv).preserved.contains(ABI.base_pointer);
    f.contains(Opcode::ALLOCA) && f.vregs.len() > MANY_VALUES && f.sites.values().all(keeps_it)
}

/// The selection of one instruction.
struct Lower<'a, 'f> {
    cx: &'a mut Selector<'f>,
    rules: &'a mut Patterns,
    inst: Inst,
}

impl Lower<'_, '_> {
    fn select(&mut self) -> Result<()> {
        use Opcode as O;
        let inst = self.inst;
        let (opcode, flags) = (self.cx.f.opcode(inst), self.cx.f[inst].flags);
        let d = self.cx.f.defs(inst).first().map_or(Operand::None, |def| def.plain());
        let [a, b, c] = self.cx.first_uses(inst);
        match opcode {
            O::LOAD => self.load(d, a, b, flags),
            O::STORE => self.store(a, b, c, flags),
            O::BRANCH => self.branch(a, b, c),
            O::SELECT => self.choose(d, a, b, c),
            _ if self.cx.f.wide_vectors && (self.is_vector(d) || self.is_vector(a)) => return self.vector(opcode, d),
            O::ADD | O::PTR_ADD => self.add(d, a, b),
            O::SUB => self.subtract(d, a, b),
            O::MUL => self.multiply(d, a, b),
            O::AND | O::OR | O::XOR => self.logic(opcode, d, a, b),
            O::SHL | O::LSHR | O::ASHR | O::ROTL | O::ROTR => self.shift(opcode, d, a, b),
            O::ICMP | O::FCMP => {
                let cond = self.compare(inst);
                self.set(d, cond);
            }
            O::ZEXT => self.zero_extend(d, a),
            O::SEXT => self.sign_extend(d, a),
            O::TRUNC if self.type_of(d) == Type::I1 => self.op(Op::AND_RI, S, &[d, a, imm(1)]),
            O::TRUNC => self.cx.alias(d, a),
            O::BITCAST => self.bitcast(d, a),
            O::DERIVE => self.cx.copy(d, a),
            O::UMULH | O::SMULH => self.multiply_high(opcode == O::SMULH, d, a, b),
            O::UDIV | O::SDIV | O::UREM | O::SREM => self.divide(opcode, d, a, b, flags),
            O::SMIN => self.extreme(Cond::LT, d, a, b),
            O::SMAX => self.extreme(Cond::GT, d, a, b),
            O::UMIN => self.extreme(Cond::LO, d, a, b),
            O::UMAX => self.extreme(Cond::HI, d, a, b),
            O::ABS => self.absolute(d, a),
            O::CLZ | O::CTZ | O::POPCNT => self.count_bits(opcode, d, a),
            O::BSWAP => self.op(Op::REV, self.size(d), &[d, a]),
            O::SADDO | O::UADDO | O::SSUBO | O::USUBO | O::SMULO | O::UMULO => self.with_overflow(),
            O::ATOMIC_RMW => return self.atomic_update(d, a, b, c, flags),
            O::CMPXCHG => self.compare_exchange(d, a, b, c, flags),
            O::FENCE => self.fence(flags),
            O::MEMCPY | O::MEMMOVE | O::MEMSET => return self.cx.bulk_memory(self.rules, inst),
            O::BR_TABLE => self.op(Op::JUMP_TABLE, D, &[a, b]),
            O::INDIRECT_BR => self.op(Op::BR, D, &[a, b]),
            _ if self.float(opcode, d, [a, b, c]) => {}
            _ => return self.machine_state(opcode, d, a, b, flags),
        }
        Ok(())
    }

    /// The operations on the stack, the frame, the thread and pinned registers.
    fn machine_state(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand, flags: Flags) -> Result<()> {
        use Opcode as O;
        let number = |reg: PReg| imm(reg.0);
        let pinned = |n: Operand| {
            let reg = n.number().and_then(|n| ABI.pinned.get(n as usize));
            reg.map(|&reg| number(reg)).ok_or_else(|| Error::unsupported("AArch64 has no such pinned register"))
        };
        self.cx.f.dynamic_stack |= matches!(opcode, O::ALLOCA | O::STACK_RESTORE);
        self.cx.f.frame_pointer |= opcode == O::FRAME_ADDRESS;
        match opcode {
            O::ALLOCA => self.op(Op::ALLOCA, D, &[d, a, imm(flags.align_log2)]),
            O::STACK_SAVE => self.op(Op::GET_FRAME, D, &[d, number(SP)]),
            O::STACK_RESTORE => self.op(Op::SET_FRAME, D, &[a, number(SP)]),
            O::FRAME_ADDRESS => self.op(Op::GET_FRAME, D, &[d, number(FP)]),
            O::PATCHABLE_CONST => {
                self.op(Op::LDR_PATCHED, self.size(d).wide(), &[d, a, imm(self.type_of(d).scalar() as u8)])
            }
            O::FAULTED if self.cx.is_fused(self.inst) => {}
            O::FAULTED => self.op(Op::SET_FAULTED, D, &[d]),
            O::GET_PINNED => self.op(Op::GET_PINNED, D, &[d, pinned(a)?]),
            O::SET_PINNED => self.op(Op::SET_PINNED, D, &[a, pinned(b)?]),
            O::RETURN_ADDRESS => {
                let arguments = self.cx.empty_object(StackKind::Incoming);
                self.load(d, arguments, imm(-8), flags);
            }
            O::THREAD_ADDRESS => {
                let Operand::Symbol(symbol, offset) = a else {
                    return Err(Error::invalid_ir("this is not a thread-local"));
                };
                let distance = self.compute(Op::THREAD_OFFSET, D, &[Operand::Symbol(symbol, 0)]);
                let thread = self.compute(Op::MRS_TPIDR, D, &[]);
                let start = self.compute(Op::ADD, D, &[thread, distance]);
                match offset {
                    0 => self.cx.copy(d, start),
                    _ => self.add(d, start, Operand::Const(Type::I64, offset.into())),
                }
            }
            O::VA_START => {
                let unnamed = self.cx.unnamed();
                let convention = self.cx.target.convention(self.cx.f.signature.conv);
                let (ints, floats) = (8 * convention.int_args.len() as i32, 16 * convention.float_args.len() as i32);
                let fields = [
                    (0, unnamed.stack),
                    (8, Operand::Stack(unnamed.registers, ints)),
                    (16, Operand::Stack(unnamed.registers, ints + floats)),
                    (24, Operand::Const(Type::I32, unnamed.ints_used as i64 * 8 - i64::from(ints))),
                    (28, Operand::Const(Type::I32, unnamed.floats_used as i64 * 16 - i64::from(floats))),
                ];
                fields.into_iter().for_each(|(at, value)| self.store(value, a, imm(at), Flags::NONE));
            }
            _ => return Err(Error::unsupported(format!("AArch64 does not support `{opcode:?}`"))),
        }
        Ok(())
    }

    #[inline]
    fn type_of(&self, value: Operand) -> Type {
        self.cx.f.type_of(value)
    }

    fn is_vector(&self, value: Operand) -> bool {
        (value.vreg().is_some() || value.is_constant()) && self.type_of(value).is_vector()
    }

    /// The size of `value`, or of its lanes.
    #[inline]
    fn size(&self, value: Operand) -> Size {
        Size::of(self.type_of(value))
    }

    /// How many low bits of the register that holds `value` may be set.
    fn bits(&mut self, value: Operand) -> u32 {
        self.rules.zeros.bits(self.cx.f, &self.rules.survey, value)
    }

    #[inline]
    fn op(&mut self, op: Op, size: Size, operands: &[Operand]) {
        self.cx.emit(op.at(size), operands);
    }

    /// Emits an instruction whose first operand is a new register of type `ty`, and gives that.
    fn make(&mut self, ty: Type, op: Op, size: Size, uses: &[Operand]) -> Operand {
        let result = self.cx.temp(ty);
        self.op(op, size, &[result].iter().chain(uses).copied().collect::<ArrayVec<_, 6>>());
        result
    }

    /// The same for an integer of the instruction's size.
    fn compute(&mut self, op: Op, size: Size, uses: &[Operand]) -> Operand {
        self.make(size.wide().int(), op, size, uses)
    }

    /// `value` as a 64-bit register, whose top half is undefined if it was narrower.
    fn widened(&mut self, value: Operand) -> Operand {
        if self.size(value) == D {
            return value;
        }
        let whole = self.cx.temp(Type::I64);
        self.cx.alias(whole, value);
        whole
    }

    /// Defines `d` by an instruction of `size`. One of 32 bits clears the bits above.
    #[inline]
    fn define(&mut self, d: Operand, op: Op, size: Size, uses: &[Operand]) {
        if self.size(d).wide() == size {
            return self.op(op, size, &[d].iter().chain(uses).copied().collect::<ArrayVec<_, 6>>());
        }
        let result = self.compute(op, size, uses);
        self.cx.alias(d, result);
    }
}

#[inline]
fn imm(number: impl Into<i64>) -> Operand {
    Operand::Imm(number.into())
}

/// `value`, for a field that can name the zero register.
#[inline]
fn or_zero(value: Operand) -> Operand {
    if value.number() == Some(0) { ZERO } else { value }
}

/// The operands with a number, if there is one, second.
#[inline]
fn number_last(a: Operand, b: Operand) -> (Operand, Operand) {
    if a.number().is_some() { (b, a) } else { (a, b) }
}
