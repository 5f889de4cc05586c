//! Calls to library routines, and `i128` values where they cross a call, a return or an edge.

use arrayvec::ArrayVec;
use tiedown_mir::{
    CallSite, Flags, Inst, IntCond, Libcall, Opcode, Operand, Param, Passing, Safepoint, Signature, Type,
};

use super::{Legaliser, Op};

pub(super) fn split_signature(signature: &mut Signature) {
    if signature.params.iter().any(|param| param.ty == Type::I128) {
        let halves = [Param { ty: Type::I64, passing: Passing::Split }, Type::I64.into()];
        let split = |param| {
            if matches!(param, &Param { ty: Type::I128, .. }) { &halves[..] } else { std::slice::from_ref(param) }
        };
        signature.params = signature.params.iter().flat_map(split).copied().collect();
    }
    if signature.results.contains(&Type::I128) {
        let split =
            |&ty: &Type| if ty == Type::I128 { std::iter::repeat_n(Type::I64, 2) } else { std::iter::repeat_n(ty, 1) };
        signature.results = signature.results.iter().flat_map(split).collect();
    }
}

impl Legaliser<'_> {
    /// Emits `inst` once for the low halves of its `i128` operands and once for the high halves.
    pub(super) fn for_each_half(&mut self, inst: Inst) {
        let mut operands = std::mem::take(&mut self.buffers.operands);
        for high in [false, true] {
            self.f.operands(inst).clone_into(&mut operands);
            for operand in &mut operands {
                if self.f.type_of(*operand) == Type::I128 {
                    let halves = self.split(*operand);
                    *operand = if high { halves.1 } else { halves.0 };
                }
            }
            self.effect(self.f.opcode(inst), &operands);
        }
        self.buffers.operands = operands;
    }

    /// Emits `inst` with two operands, the low half first, in place of each `i128`.
    pub(super) fn split_operands(&mut self, inst: Inst) {
        let mut operands = std::mem::take(&mut self.buffers.operands);
        operands.clear();
        let mut in_arguments = false;
        for index in 0..self.f[inst].num_operands() {
            let operand = self.f.operands(inst)[index];
            match operand {
                Operand::Site(_) => in_arguments = true,
                Operand::Section(_) => in_arguments = false,
                _ if self.f.type_of(operand) == Type::I128 => {
                    operands.extend(in_arguments.then_some(Operand::Pass(Passing::Split)));
                    operands.extend(<[Operand; 2]>::from(self.split(operand)));
                    continue;
                }
                _ => {}
            }
            operands.push(operand);
        }
        self.f.replace(inst, self.f.opcode(inst), &operands);
        self.buffers.out.insts.push(inst);
        self.buffers.operands = operands;
    }

    /// The value of `op`, from a routine that takes its operands.
    pub(super) fn call_for(&mut self, op: Op<'_>, routine: Libcall) -> Operand {
        use Opcode as O;
        match (op.opcode, op.uses) {
            (O::UDIV | O::UREM | O::SDIV | O::SREM, &[a, b]) if !op.flags.unchecked => {
                if b.number().is_none_or(|divisor| divisor == 0) {
                    let by_zero = self.compare_with(IntCond::Eq, b, 0);
                    self.trap_if(by_zero, op.flags);
                }
                if matches!(op.opcode, O::SDIV | O::SREM)
                    && let Some(overflows) = self.quotient_overflows(a, b)
                {
                    self.trap_if(overflows, op.flags);
                }
            }
            (O::FPTOSI | O::FPTOUI, _) if !op.flags.unchecked => {
                return self.expand_float(op).unwrap_or_else(|| self.refuse(op));
            }
            _ => {}
        }
        let leaf = || CallSite { safepoint: Safepoint::Leaf, ..CallSite::default() };
        let site = *self.leaf_site.get_or_insert_with(|| self.f.sites.push(leaf()));
        let result = self.f.new_vreg(op.ty);
        let head = [Operand::def(result), Operand::Site(site), Operand::Symbol(routine.symbol(), 0)];
        let operands: ArrayVec<Operand, 6> = head.iter().chain(op.uses).copied().collect();
        let call = self.f.new_inst(O::CALL, &operands, Flags::NONE, self.buffers.out.pos);
        self.split_operands(call);
        result.into()
    }

    fn trap_if(&mut self, condition: Operand, flags: Flags) {
        let (trap, rest) = (self.new_block(), self.new_block());
        self.f.blocks[trap].cold = true;
        self.effect(Opcode::BRANCH, &[condition, Operand::block(trap), Operand::block(rest)]);
        self.start(trap);
        self.buffers.out.emit(self.f, Opcode::TRAP, &[], Flags { trap: flags.trap, ..Flags::NONE });
        self.start(rest);
    }
}
