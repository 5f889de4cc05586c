//! Instruction selection: the patterns that turn legal generic instructions into rows of the table.
//!
//! Integers of up to 32 bits are computed at 32 bits, so that no instruction merges with an old value. Whatever sets
//! the flags comes right before what reads them, with at most copies between.

mod address;
mod compare;
mod float;
mod integer;
mod memory;
mod runtime;
mod shift;
mod vector;

pub(crate) use vector::selects;

use tiedown_codegen::{Rules, Selector, Survey, Zeros};
use tiedown_mir::{
    Error, FastMap, Flags, Inst, IntCond, MachineFunction, Opcode, Operand, PReg, PassContext, Result, Role, StackKind,
    Type, VRegData,
};

use crate::Features;
use crate::abi::ABI;
use crate::registers::{RAX, RBP, RSP, SUB32};
use crate::table::{Op, Width, Width::*};
use address::Source;

/// The rules, and what they remember within a function.
pub(crate) struct Patterns {
    features: Features,
    survey: Survey,
    zeros: Zeros,
    /// For each splat that loops shift by, the register that holds its count.
    counts: FastMap<Operand, Operand>,
    /// The division that was selected last, and what it became.
    division: Option<(Inst, Inst)>,
}

impl Patterns {
    pub fn new(features: Features) -> Self {
        Patterns {
            features,
            survey: Survey::default(),
            zeros: Zeros::new(64),
            counts: FastMap::default(),

            division: None,
        }
    }
}

impl Rules for Patterns {
    fn survey(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) {
        self.survey.walk(f, cx);
    }

    fn begin(&mut self, cx: &mut Selector<'_>) -> Result<()> {
        define_truth_values(cx.f);
        self.zeros.begin(cx.f);
        self.counts.clear();
        self.division = None;
        Ok(())
    }

    fn select(&mut self, cx: &mut Selector<'_>, inst: Inst) -> Result<()> {
        Lower { cx, rules: self, inst }.select(inst)
    }

    fn bulk_access(&self) -> (Type, usize) {
        (Type::I64.vector(2), 8)
    }

    fn float_count_register(&self) -> Option<PReg> {
        Some(RAX)
    }
}

/// Makes every undefined `i1` false. It must be 0 or 1, which a register that nothing wrote need not be.
#[inline]
fn define(f: &mut MachineFunction, inst: Inst) {
    let undefined = |value: &&mut Operand| matches!(value, Operand::Undef(Type::I1));
    f.uses_mut(inst).iter_mut().filter(undefined).for_each(|value| *value = Operand::Const(Type::I1, 0));
}

/// Does that for each instruction that makes an `i1`, since it may be folded into another or outlive selection.
fn define_truth_values(f: &mut MachineFunction) {
    for vreg in f.vregs.keys() {
        match f.vregs[vreg] {
            VRegData { ty: Type::I1, def, .. } if def != Inst::NONE => match f.opcode(def) {
                Opcode::IMPLICIT_DEF => {
                    f.replace(def, Opcode::COPY, &[Operand::def(vreg), Operand::Const(Type::I1, 0)])
                }
                _ => define(f, def),
            },
            _ => {}
        }
    }
}

/// The selection of one instruction.
struct Lower<'a, 'f> {
    cx: &'a mut Selector<'f>,
    rules: &'a mut Patterns,
    inst: Inst,
}

impl Lower<'_, '_> {
    fn select(&mut self, inst: Inst) -> Result<()> {
        use Opcode as O;
        let (opcode, flags) = (self.cx.f.opcode(inst), self.cx.f[inst].flags);
        let d = self.cx.f.defs(inst).first().map_or(Operand::None, |def| def.plain());
        if matches!(opcode, O::ZEXT | O::SEXT | O::STORE) {
            define(self.cx.f, inst);
        }
        let [a, b, c] = self.uses(inst);
        match opcode {
            O::LOAD => self.load(d, a, b, flags),
            O::STORE => self.store(a, b, c, flags),
            O::BRANCH if self.branch_from_outside(a, b, c) => {}
            O::BRANCH => self.branch(a, b, c),
            _ if self.cx.f.contains_vectors() && [d, a].iter().any(|&value| self.type_of(value).is_vector()) => {
                return self.vector(opcode, d, flags);
            }
            O::ADD | O::PTR_ADD => self.add(d, a, b),
            O::SUB => self.subtract(d, a, b),
            O::MUL => self.multiply(d, a, b),
            O::AND => self.and(d, a, b),
            O::OR if self.load_whole(d, a, b) => {}
            O::OR => self.or_xor(Op::OR, d, a, b),
            O::XOR => self.or_xor(Op::XOR, d, a, b),
            O::SHL | O::LSHR | O::ASHR | O::ROTL | O::ROTR => self.shift(opcode, d, a, b, flags.unchecked),
            O::ICMP | O::FCMP => self.truth_value(d, inst),
            O::SELECT => self.choose(d, a, b, c),
            O::ZEXT => self.zero_extend(d, a),
            O::SEXT => self.sign_extend(d, a),
            O::TRUNC => self.truncate(d, a),
            O::BITCAST => self.bitcast(d, a),
            O::DERIVE => self.cx.copy(d, a),
            O::UMULH | O::SMULH => self.multiply_high(opcode == O::SMULH, d, a, b),
            O::UDIV | O::SDIV | O::UREM | O::SREM => self.divide(inst, d, a, b),
            O::SMIN => self.extreme(IntCond::Slt, d, a, b),
            O::SMAX => self.extreme(IntCond::Sge, d, a, b),
            O::UMIN => self.extreme(IntCond::Ult, d, a, b),
            O::UMAX => self.extreme(IntCond::Uge, d, a, b),
            O::ABS => self.absolute(d, a),
            O::CLZ | O::CTZ | O::POPCNT => self.count_bits(opcode, d, a, flags.unchecked),
            O::BSWAP => self.swap_bytes(d, a),
            O::SADDO | O::UADDO | O::SSUBO | O::USUBO | O::SMULO | O::UMULO => self.with_overflow(inst),
            O::FADD | O::FSUB | O::FMUL | O::FDIV => self.float_arithmetic(opcode, d, a, b),
            O::FMIN | O::FMAX => self.float_extreme(opcode == O::FMAX, d, a, b),
            O::FNEG | O::FABS | O::COPYSIGN => self.float_sign(opcode, d, a, b),
            O::FMA => self.fused_multiply_add(d, a, b, c),
            O::SQRT | O::FLOOR | O::CEIL | O::FTRUNC | O::NEAREST | O::FPEXT | O::FPTRUNC | O::FPTOSI => {
                self.float_unary(opcode, d, a)
            }
            O::SITOFP | O::UITOFP => self.int_to_float(opcode == O::SITOFP, d, a),
            O::ATOMIC_RMW => return self.atomic_update(d, a, b, c, flags),
            O::CMPXCHG => self.compare_exchange(d, a, b, c, flags),
            O::FENCE => self.fence(flags),
            O::MEMCPY | O::MEMMOVE | O::MEMSET => return self.cx.bulk_memory(self.rules, inst),
            O::BR_TABLE => self.op(Op::JMP_TABLE, W64, &[a, b]),
            O::INDIRECT_BR => {
                let target = self.source(a, W64);
                self.op_with(Op::JMP_RM, W64, &[], target, &[b]);
            }
            O::FMINIMUM | O::FMAXIMUM => return self.vector(opcode, d, flags),
            _ => return self.machine_state(opcode, d, a, b, flags),
        }
        Ok(())
    }

    /// The operations on the stack, the frame, the thread and pinned registers.
    fn machine_state(&mut self, opcode: Opcode, d: Operand, a: Operand, b: Operand, flags: Flags) -> Result<()> {
        use Opcode as O;
        let number = |reg: PReg| Operand::Imm(reg.0.into());
        let pinned = |n: Operand| {
            let reg = n.number().and_then(|n| ABI.pinned.get(n as usize));
            reg.map(|&reg| number(reg)).ok_or_else(|| Error::unsupported("x86-64 has no such pinned register"))
        };
        self.cx.f.dynamic_stack |= matches!(opcode, O::ALLOCA | O::STACK_RESTORE);
        self.cx.f.frame_pointer |= opcode == O::FRAME_ADDRESS;
        match opcode {
            O::ALLOCA => self.op(Op::ALLOCA, W64, &[d, a, Operand::Imm(flags.align_log2.into())]),
            O::STACK_SAVE => self.op(Op::GET_FRAME, W64, &[d, number(RSP)]),
            O::STACK_RESTORE => self.op(Op::SET_FRAME, W64, &[a, number(RSP)]),
            O::FRAME_ADDRESS => self.op(Op::GET_FRAME, W64, &[d, number(RBP)]),
            O::GET_PINNED => self.op(Op::GET_RESERVED, W64, &[d, pinned(a)?]),
            O::SET_PINNED => self.op(Op::SET_RESERVED, W64, &[a, pinned(b)?]),
            O::FAULTED => self.faulted(d),
            O::PATCHABLE_CONST => self.patchable_const(d, a),
            O::RETURN_ADDRESS => {
                let arguments = self.cx.empty_object(StackKind::Incoming);
                self.load(d, arguments, Operand::Imm(-8), flags);
            }
            O::THREAD_ADDRESS => {
                let Operand::Symbol(symbol, offset) = a else {
                    return Err(Error::invalid_ir("this is not a thread-local"));
                };
                // The sequence holds a call, so the stack must be aligned.
                self.cx.empty_object(StackKind::Local);
                let start = self.compute(Op::THREAD_LOCAL, W64, &[Operand::Symbol(symbol, 0)]);
                self.add(d, start, Operand::Const(Type::I64, offset.into()));
            }
            O::VA_START => {
                let unnamed = self.cx.unnamed();
                let fields = [
                    (0, Operand::Const(Type::I32, unnamed.ints_used as i64 * 8)),
                    (4, Operand::Const(Type::I32, 48 + unnamed.floats_used as i64 * 16)),
                    (8, unnamed.stack),
                    (16, Operand::Stack(unnamed.registers, 0)),
                ];
                fields.into_iter().for_each(|(at, value)| self.store(value, a, Operand::Imm(at), Flags::NONE));
            }
            _ => return Err(Error::unsupported(format!("`{opcode:?}` has not been legalised for x86-64"))),
        }
        Ok(())
    }

    /// The first three uses of `inst`.
    #[inline]
    fn uses(&self, inst: Inst) -> [Operand; 3] {
        self.cx.first_uses(inst)
    }

    #[inline]
    fn inst_of(&self, value: Operand) -> Option<Inst> {
        value.vreg().map(|vreg| self.cx.f.vregs[vreg].def).filter(|&def| def != Inst::NONE)
    }

    #[inline]
    fn type_of(&self, value: Operand) -> Type {
        self.cx.f.type_of(value)
    }

    #[inline]
    fn width(&self, value: Operand) -> Width {
        Width::of(self.type_of(value))
    }

    /// The uses of the def of `value`, if it has this opcode and may be computed again here.
    #[inline(always)]
    fn matching(&self, value: Operand, opcode: Opcode) -> Option<(Operand, Operand)> {
        self.cx.pair(value, opcode)
    }

    /// The same, if folding the def also saves it.
    #[inline]
    fn sole(&self, value: Operand, opcode: Opcode) -> Option<(Operand, Operand)> {
        self.cx.sole(value, opcode)
    }

    #[inline]
    fn is_sole(&self, value: Operand) -> bool {
        self.cx.is_sole(value)
    }

    #[inline(always)]
    fn op(&mut self, op: Op, width: Width, operands: &[Operand]) {
        self.cx.emit(op.at(width), operands);
    }

    /// Emits an instruction that has `source` between other operands.
    #[inline(always)]
    fn op_with(&mut self, op: Op, width: Width, before: &[Operand], source: Source, after: &[Operand]) {
        self.access(op.at(width), before, source, after, Flags::NONE);
    }

    #[inline(always)]
    fn access(&mut self, opcode: Opcode, before: &[Operand], source: Source, after: &[Operand], flags: Flags) -> Inst {
        let draft = self.cx.f.draft(before);
        match source {
            Source::Value(value) => self.cx.f.extend_draft(&draft, &[value]),
            Source::Memory(address) => self.cx.f.extend_draft(&draft, &address.operands()),
        }
        if !after.is_empty() {
            self.cx.f.extend_draft(&draft, after);
        }
        self.cx.emit_draft(opcode, draft, flags)
    }

    /// Emits an instruction whose first operand is a new integer of its width, and gives that.
    fn compute(&mut self, op: Op, width: Width, uses: &[Operand]) -> Operand {
        let result = self.cx.temp(width.wide().int());
        self.op_with(op, width, &[], Source::Value(result), uses);
        result
    }

    /// Defines `d` as the register that holds `value`, whatever their classes' widths.
    fn alias(&mut self, d: Operand, value: Operand) {
        let (to, from) = (self.width(d) == W64, self.width(value) == W64);
        match value {
            _ if to == from => self.cx.copy(d, value),
            Operand::Reg(reg) if from => self.cx.copy(d, Operand::part(reg.vreg, SUB32)),
            Operand::Reg(_) => {
                let operands = [d.with_role(Role::DEF), value, Operand::Sub(SUB32)];
                self.cx.push(Opcode::REG_SEQUENCE, &operands, Flags::NONE);
            }
            _ => {
                let value = self.cx.in_register(value);
                self.alias(d, value);
            }
        }
    }

    /// Defines `d` by a 32-bit instruction, which clears the bits above.
    #[inline]
    fn define_low(&mut self, d: Operand, define: impl FnOnce(&mut Self, Operand)) {
        if self.width(d) != W64 {
            return define(self, d);
        }
        let low = self.cx.temp(Type::I32);
        define(self, low);
        self.alias(d, low);
    }

    /// Whether `value` is made outside a loop that the current block is in.
    #[inline]
    fn is_invariant(&self, value: Operand) -> bool {
        self.rules.survey.is_invariant(self.cx, value)
    }

    /// Whether `next` is the next value of the loop variable `old`.
    fn steps(&self, old: Operand, next: Operand) -> bool {
        self.cx.steps(old, next)
    }

    /// How likely it is that tying `value` to `d` costs no move, because it dies here or goes round a loop as `d`.
    fn fitness_to_tie(&self, value: Operand, d: Operand) -> u32 {
        let usage = self.rules.survey.usage(value);
        match value.vreg() {
            None => 2,
            Some(_) if self.steps(value, d) => 5,
            Some(_) if self.is_invariant(value) => 0,
            Some(vreg) if self.cx.use_count(value) <= 1 || (usage.last == self.inst && !usage.feeds_phi) => {
                3 + u32::from(self.cx.f.opcode(self.cx.f.vregs[vreg].def) == Opcode::PHI)
            }
            Some(_) => 1,
        }
    }

    /// The operands of a commutative operation: the one to tie to `d`, and the other, which may be in memory.
    fn commute(&mut self, d: Operand, a: Operand, b: Operand, width: Width) -> (Operand, Source) {
        let folds = |value| self.foldable(value, width).is_some();
        let swap = !folds(b) && (folds(a) || self.fitness_to_tie(b, d) > self.fitness_to_tie(a, d));
        let (a, b) = if swap { (b, a) } else { (a, b) };
        (a, self.source(b, width))
    }
}

/// The value, if it is a number that fits an immediate.
#[inline]
fn immediate(value: Operand) -> Option<i64> {
    value.number().filter(|&number| i32::try_from(number).is_ok())
}

/// The operands with a number, if there is one, second.
#[inline]
fn number_last(a: Operand, b: Operand) -> (Operand, Operand) {
    if a.number().is_some() { (b, a) } else { (a, b) }
}
