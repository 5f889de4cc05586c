//! Lowering of calls, parameters and returns: values in registers become fixed operands, and those on the stack
//! become generic loads and stores, which the target's rules then select.

use tiedown_mir::{
    Block, CallParts, CallSite, Conv, Error, Flags, Inst, Libcall, Opcode, Operand, OptLevel, PReg, Passing, RegSet,
    Result, Role, Safepoint, StackKind, StackObject, StackObjectData, SubReg, Type, verify,
};

use super::{Rules, Selector};
use crate::arguments::{Assigner, Place, incoming_bytes};
use crate::frame;

/// Where a variadic function's unnamed arguments are, for `va_start`.
#[derive(Clone, Copy, Debug)]
pub struct Unnamed {
    /// A word for each integer argument register, then 16 bytes for each float one.
    pub registers: StackObject,
    /// The integer registers that named parameters took.
    pub ints_used: usize,
    /// The float registers that named parameters took.
    pub floats_used: usize,
    /// The address of the first unnamed argument on the stack.
    pub stack: Operand,
}

#[derive(Default)]
pub(super) struct CallState {
    incoming: Option<StackObject>,
    outgoing: Option<StackObject>,
    unnamed: Option<Unnamed>,
    /// A stack, since lowering one call may lower a `memcpy` for it.
    #[allow(clippy::vec_box, reason = "a box is quicker to take and to give back")]
    spare: Vec<Box<Scratch>>,
}

impl CallState {
    pub(super) fn reset(&mut self) {
        (self.incoming, self.outgoing, self.unnamed) = (None, None, None);
    }
}

#[derive(Default)]
struct Scratch {
    /// The generic instruction's operands.
    source: Vec<Operand>,
    /// The lowered instruction's.
    operands: Vec<Operand>,
    received: Vec<Received>,
    in_registers: Vec<(Operand, Place)>,
}

/// A value that arrives in a place, and the defs that take it from there.
#[derive(Clone, Copy)]
struct Received {
    value: Operand,
    place: Place,
    parts: [Operand; 2],
    by_value: bool,
}

const FLOAT_SAVE_BYTES: u32 = 16;
/// Results on the stack lie above the arguments, and a variadic function does not know where those end.
const VARIADIC_RESULTS: &str = "a variadic function's results must all fit in registers";

impl Selector<'_> {
    /// Emits a call to a routine that is not a safepoint.
    pub fn libcall(
        &mut self,
        rules: &mut impl Rules,
        routine: Libcall,
        result: Option<Operand>,
        args: &[Operand],
    ) -> Result<()> {
        let site = self.f.sites.push(CallSite { safepoint: Safepoint::Leaf, ..CallSite::default() });
        let mut operands: arrayvec::ArrayVec<_, 8> =
            result.map(|def| def.plain().with_role(Role::DEF)).into_iter().collect();
        operands.extend(
            [Operand::Site(site), Operand::Symbol(routine.symbol(), 0)].into_iter().chain(args.iter().copied()),
        );
        self.generic(rules, Opcode::CALL, &operands, Flags::NONE)
    }

    /// Where this function's unnamed arguments are. Asking makes it save their registers on entry.
    pub fn unnamed(&mut self) -> Unnamed {
        if let Some(unnamed) = self.state.calls.unnamed {
            return unnamed;
        }
        let convention = self.target.convention(self.f.signature.conv);
        let size = convention.int_args.len() as u32 * self.word_bytes()
            + convention.float_args.len() as u32 * FLOAT_SAVE_BYTES;
        let align = self.target.abi().stack_align;
        let registers = self.f.stack.push(StackObjectData { size, align, kind: StackKind::Local });
        let Assigner { ints_used, floats_used, stack_end, .. } =
            Assigner::after_parameters(self.target, &self.f.signature);
        let stack = self.argument_area(StackKind::Incoming, stack_end.next_multiple_of(self.word_bytes()), 0);
        *self.state.calls.unnamed.insert(Unnamed { registers, ints_used, floats_used, stack })
    }

    #[inline(never)]
    pub(super) fn lower_params(&mut self, rules: &mut impl Rules, inst: Inst) -> Result<()> {
        let mut scratch = self.scratch_for(inst);
        let mut assigner = Assigner::arguments(self.target, self.f.signature.conv);
        for index in 0..scratch.source.len() {
            let (value, param) = (scratch.source[index], self.f.signature.params[index]);
            let place = assigner.next(param.ty, param.passing);
            if self.use_count(value) > 0 {
                self.receive(&mut scratch, value, place, matches!(param.passing, Passing::ByVal { .. }));
            }
        }
        let named = scratch.operands.len();
        let convention = self.target.convention(self.f.signature.conv);
        let mut saves = Vec::new();
        if let Some(unnamed) = self.state.calls.unnamed {
            let word = self.word_bytes();
            let floats_at = convention.int_args.len() as u32 * word;
            let ints = (0..).zip(convention.int_args).map(|(n, &reg)| (reg, self.f.word, n * word));
            let vector = Type::I64.vector(2);
            let floats =
                (0..).zip(convention.float_args).map(|(n, &reg)| (reg, vector, floats_at + n * FLOAT_SAVE_BYTES));
            saves.extend(ints.skip(unnamed.ints_used).chain(floats.skip(unnamed.floats_used)));
            for &(reg, ty, _) in &saves {
                scratch.operands.push(self.temp(ty).with_role(Role::DEF).fixed(reg));
            }
        }
        self.push(Opcode::PARAMS, &scratch.operands, Flags::NONE);
        if let Some(unnamed) = self.state.calls.unnamed {
            for (def, (.., offset)) in scratch.operands[named..].iter().zip(saves) {
                self.store(rules, def.plain(), Operand::Stack(unnamed.registers, offset as i32))?;
            }
        }
        self.unpack(rules, &scratch.received, StackKind::Incoming)?;
        self.state.calls.spare.push(scratch);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn lower_return(&mut self, rules: &mut impl Rules, inst: Inst) -> Result<()> {
        let mut scratch = self.scratch_for(inst);
        let signature = &self.f.signature;
        let mut assigner = Assigner::results(self.target, signature.conv, incoming_bytes(self.target, signature));
        for &value in &scratch.source {
            let place = assigner.next(self.f.type_of(value), Passing::Value);
            if self.f.signature.variadic && matches!(place, Place::Stack(_)) {
                return Err(Error::unsupported(VARIADIC_RESULTS));
            }
            let value = self.extended(rules, value, self.f.result_extension)?;
            self.send(rules, &mut scratch.operands, value, place, StackKind::Incoming)?;
        }
        self.push(Opcode::RET, &scratch.operands, Flags::NONE);
        self.state.calls.spare.push(scratch);
        Ok(())
    }

    #[inline(never)]
    pub(super) fn lower_call(&mut self, rules: &mut impl Rules, inst: Inst) -> Result<()> {
        let mut scratch = self.scratch_for(inst);
        let source = std::mem::take(&mut scratch.source);
        let (opcode, (defs, uses)) = (self.f.opcode(inst), source.split_at(self.f[inst].num_defs()));
        let call = CallParts::parse(opcode, defs, uses)
            .ok_or_else(|| Error::invalid_ir("the call's operands are malformed"))?;
        let CallSite { conv, variadic, .. } = self.f.sites[call.site];
        if self.f.sites[call.site].may_reach_native_code(call.symbol()) {
            verify::narrow_arguments(self.f, call)?;
        }

        // Memory first: it may take calls of its own, and the argument registers are then held no longer than need be.
        let mut arguments = Assigner::arguments(self.target, conv);
        for (value, passing) in call.arguments() {
            let extension = if let Passing::Extended(extension) = passing { Some(extension) } else { None };
            let value = self.extended(rules, value, extension)?;
            let value = if self.options.level == OptLevel::O0 { value } else { self.recomputed(rules, value)? };
            match (arguments.next(self.f.type_of(value), passing), passing) {
                (Place::Stack(offset), Passing::ByVal { size, align }) => {
                    let to = self.argument_area(StackKind::Outgoing, offset, size);
                    self.align_outgoing(align);
                    let operands = [to, value, Operand::Const(self.f.word, size.into())];
                    self.generic(rules, Opcode::MEMCPY, &operands, Flags::aligned(align))?;
                }
                (place @ Place::Stack(_), _) => {
                    self.send(rules, &mut scratch.operands, value, place, StackKind::Outgoing)?
                }
                (place, _) => scratch.in_registers.push((value, place)),
            }
        }
        let stack_bytes = arguments.stack_bytes();
        let mut site = call.site;
        if stack_bytes > 0 {
            self.argument_area(StackKind::Outgoing, 0, stack_bytes);
            site = self.f.sites.push(CallSite { stack_bytes, ..self.f.sites[site].clone() });
        }

        let (results, thrown) =
            call.results.split_at(call.results.len() - if opcode == Opcode::INVOKE { 2 } else { 0 });
        let mut assigner = Assigner::results(self.target, conv, stack_bytes);
        for &value in results {
            // Even an unused result has a def, since a callee that preserves everything else still writes it.
            self.receive(&mut scratch, value, assigner.next(self.f.type_of(value), Passing::Value), false);
        }
        if variadic && assigner.stack_end > stack_bytes {
            return Err(Error::unsupported(VARIADIC_RESULTS));
        }
        let mut caught = [Operand::None; 2];
        for (caught, reg) in caught.iter_mut().zip(self.target.abi().exception).take(thrown.len()) {
            let shared = scratch.operands.iter().find(|def| matches!(def, Operand::Reg(def) if def.fixed == Some(reg)));
            *caught = shared.copied().unwrap_or_else(|| {
                scratch.operands.push(self.temp(Type::PTR).with_role(Role::DEF).fixed(reg));
                scratch.operands[scratch.operands.len() - 1]
            });
        }
        call.relocated.iter().for_each(|&def| scratch.operands.push(def));

        let count_register = rules.float_count_register().filter(|_| variadic);
        let mut callee = if call.symbol().is_some() { call.callee } else { self.in_register(call.callee) };
        if opcode == Opcode::TAIL_CALL {
            self.check_tail_call(conv, stack_bytes)?;
            if call.symbol().is_none() {
                callee = callee.fixed(self.tail_call_register(conv, count_register)?);
            }
        } else {
            // Such a callee's tail calls move its frame, so an unwinder cannot find this one from the stack pointer.
            self.f.dynamic_stack |= self.target.convention(conv).callee_pops;
        }
        scratch.operands.extend([Operand::Site(site), callee]);
        for &(value, place) in &scratch.in_registers {
            self.send(rules, &mut scratch.operands, value, place, StackKind::Outgoing)?;
        }
        if let Some(reg) = count_register {
            scratch.operands.push(self.in_register(Operand::Const(Type::I32, arguments.floats_used as i64)).fixed(reg));
        }
        // The sections and the successors stay as they are.
        uses[2 + call.args.len()..].iter().for_each(|&operand| scratch.operands.push(operand));
        self.push(opcode, &scratch.operands, self.f[inst].flags);

        let start = self.state.out.len();
        if !scratch.received.is_empty() {
            self.unpack(rules, &scratch.received, StackKind::Outgoing)?;
        }
        if let Some((normal, pad)) = call.successors {
            self.move_to_front_of(normal, start);
            for (&value, caught) in thrown.iter().zip(caught) {
                if self.use_count(value) > 0 {
                    self.take_thrown(rules, value, caught.plain())?;
                }
            }
            self.move_to_front_of(pad, start);
        }
        scratch.source = source;
        self.state.calls.spare.push(scratch);
        Ok(())
    }

    /// An argument that is a pointer plus a constant, made afresh if it is from further up. That costs no more than the
    /// move into its register, and accesses through it keep only the pointer alive, so the sum needs no place to wait.
    #[inline]
    fn recomputed(&mut self, rules: &mut impl Rules, value: Operand) -> Result<Operand> {
        let Some(&[base @ Operand::Reg(reg), offset @ Operand::Const(..)]) = self.matching(value, Opcode::PTR_ADD)
        else {
            return Ok(value);
        };
        let (def, ty) = (self.def(value).map(|def| self.state.stretches[def]), self.f.type_of(value));
        // A loop's variable would live on beside its next value.
        let may_be_stepped = self.f.opcode(self.f.vregs[reg.vreg].def) == Opcode::PHI;
        if def == Some(self.stretch)
            || may_be_stepped
            || ty.is_vector()
            || offset.number().is_some_and(|it| it.unsigned_abs() >= 1 << 12)
        {
            return Ok(value);
        }
        self.compute(rules, Opcode::PTR_ADD, ty, &[base, offset])
    }

    /// Defines `to` from the register in which a pad finds it, which on the other edge may hold a result.
    fn take_thrown(&mut self, rules: &mut impl Rules, to: Operand, mut from: Operand) -> Result<()> {
        // A copy would let a reference share its register with a value that the collector must leave alone.
        if self.f.type_of(from).is_ref() {
            from = self.compute(rules, Opcode::BITCAST, Type::PTR, &[from])?;
        }
        if !self.f.type_of(to).is_ref() {
            self.alias(to, from);
            return Ok(());
        }
        let address = self.temp(Type::PTR);
        self.alias(address.with_role(Role::DEF), from);
        self.generic(rules, Opcode::BITCAST, &[to, address], Flags::NONE)
    }

    /// Defines `to` as the register that holds `from`, whatever their widths.
    pub fn alias(&mut self, to: Operand, from: Operand) {
        let is_resized = self.f.type_of(to) != self.f.type_of(from);
        let from = if is_resized { self.in_register(from) } else { from };
        let bits = |value: Operand| {
            value.vreg().and_then(|vreg| self.f.vregs[vreg].class).map_or(0, |class| self.file.class(class).bits)
        };
        let (to_bits, from_bits) = (bits(to), bits(from));
        match (self.part(0, to_bits.min(from_bits)), from.vreg()) {
            (Some(sub), Some(vreg)) if to_bits < from_bits => self.copy(to, Operand::part(vreg, sub)),
            (Some(sub), Some(_)) if to_bits > from_bits => {
                self.push(
                    Opcode::REG_SEQUENCE,
                    &[to.plain().with_role(Role::DEF), from, Operand::Sub(sub)],
                    Flags::NONE,
                );
            }
            _ => self.copy(to, from),
        }
    }

    /// Moves what was emitted from `start` on into an invoke's successor, which is selected already.
    fn move_to_front_of(&mut self, block: Block, start: usize) {
        self.state.out.extend_from_slice(self.f.insts(block));
        self.f.set_insts(block, &self.state.out[start..]);
        self.state.out.truncate(start);
    }

    fn check_tail_call(&self, conv: Conv, stack_bytes: u32) -> Result<()> {
        let own_conv = self.f.signature.conv;
        let (own, callee) = (self.target.convention(own_conv), self.target.convention(conv));
        let own_bytes = incoming_bytes(self.target, &self.f.signature);
        let mut results = Assigner::results(self.target, own_conv, 0);
        let mut theirs = Assigner::results(self.target, conv, 0);
        let types = &self.f.signature.results;
        let same_results = types.iter().all(|&ty| results.next(ty, Passing::Value) == theirs.next(ty, Passing::Value));
        let stack_agrees = match (own.callee_pops, callee.callee_pops) {
            (true, true) => true,
            (false, false) => stack_bytes == own_bytes || (stack_bytes < own_bytes && results.stack_end == 0),
            _ => stack_bytes == 0 && own_bytes == 0,
        };
        // The epilogue would put the caller's values back over the arguments.
        let restores_arguments = !(own.preserved & RegSet::of(callee.int_args)).is_empty();
        if !same_results || !own.preserved.is_subset(callee.preserved) || restores_arguments {
            Err(Error::unsupported(format!("a `{own_conv}` function cannot tail call a `{conv}` one")))
        } else if !stack_agrees {
            Err(Error::unsupported(format!(
                "a tail call with {stack_bytes} bytes of stack arguments, from a function with {own_bytes}, needs the `tail` convention on both"
            )))
        } else {
            Ok(())
        }
    }

    /// A register for the callee's address that neither the epilogue nor an argument overwrites.
    fn tail_call_register(&self, conv: Conv, taken: Option<PReg>) -> Result<PReg> {
        let own = self.target.convention(self.f.signature.conv);
        let busy = own.preserved | RegSet::of(self.target.convention(conv).int_args) | taken.into_iter().collect();
        let abi = self.target.abi();
        let special = RegSet::of(abi.pinned).with(abi.frame_pointer).with(abi.base_pointer);
        let free = (self.target.allocatable(self.f) & self.file.banks[0].members) - busy - special;
        // Narrow classes of pairs are allocated among the registers that C preserves.
        let scratch = free - self.target.convention(Conv::C).preserved;
        scratch
            .iter()
            .last()
            .or(free.iter().last())
            .ok_or_else(|| Error::unsupported("no register is free for the address of this tail call"))
    }

    /// Adds the defs that take `value` from `place`. `unpack` finishes the job after the instruction.
    #[inline(always)]
    fn receive(&mut self, scratch: &mut Scratch, value: Operand, place: Place, by_value: bool) {
        let mut parts = [Operand::None; 2];
        match place {
            Place::Reg(reg) if self.travels_as_itself(value, reg) => {
                return scratch.operands.push(value.plain().with_role(Role::DEF).fixed(reg));
            }
            Place::Reg(reg) => {
                parts[0] = self.temp(Type::I32);
                scratch.operands.push(parts[0].with_role(Role::DEF).fixed(reg));
            }
            Place::Pair(low, high) => {
                parts = [self.temp(self.f.word), self.temp(self.f.word)];
                scratch
                    .operands
                    .extend([parts[0].with_role(Role::DEF).fixed(low), parts[1].with_role(Role::DEF).fixed(high)]);
            }
            Place::Stack(_) => {}
        }
        scratch.received.push(Received { value, place, parts, by_value });
    }

    fn unpack(&mut self, rules: &mut impl Rules, received: &[Received], area: StackKind) -> Result<()> {
        for &Received { value, place, parts: [mut low, high], by_value } in received {
            let ty = self.f.type_of(value);
            match place {
                Place::Reg(_) => {}
                Place::Pair(..) => {
                    let [low_part, high_part] = self.halves()?.map(Operand::Sub);
                    self.push(Opcode::REG_SEQUENCE, &[value, low, low_part, high, high_part], Flags::NONE);
                    continue;
                }
                Place::Stack(offset) => {
                    let from = self.argument_area(area, offset, ty.bytes(self.f.word));
                    if by_value {
                        self.copy(value, from);
                        continue;
                    }
                    low = if ty == Type::I1 { self.temp(Type::I32) } else { value.plain() };
                    let flags = Flags::aligned(self.f.type_of(low).bytes(self.f.word));
                    self.generic(rules, Opcode::LOAD, &[low.with_role(Role::DEF), from, Operand::Imm(0)], flags)?;
                }
            }
            if low != value.plain() {
                self.generic(rules, Opcode::TRUNC, &[value, low], Flags::NONE)?;
            }
        }
        Ok(())
    }

    /// Puts `value` in `place`: by a store now, or by adding fixed uses.
    #[inline(always)]
    fn send(
        &mut self,
        rules: &mut impl Rules,
        uses: &mut Vec<Operand>,
        value: Operand,
        place: Place,
        area: StackKind,
    ) -> Result<()> {
        match place {
            Place::Reg(reg) => uses.push(self.in_register(value).fixed(reg)),
            Place::Pair(low, high) => self.send_halves(uses, value, [low, high])?,
            Place::Stack(offset) => {
                let to = self.argument_area(area, offset, self.f.type_of(value).bytes(self.f.word));
                self.store(rules, value, to)?;
            }
        }
        Ok(())
    }

    fn send_halves(&mut self, uses: &mut Vec<Operand>, value: Operand, [low, high]: [PReg; 2]) -> Result<()> {
        let parts = match value.vreg() {
            Some(vreg) => self.halves()?.map(|half| Operand::part(vreg, half)),
            None => [0, self.f.bits(self.f.word)]
                .map(|shift| self.f.constant(self.f.word, value.number().unwrap_or(0) >> shift)),
        };
        uses.extend([self.in_register(parts[0]).fixed(low), self.in_register(parts[1]).fixed(high)]);
        Ok(())
    }

    /// Whether `value` lives in the bank of `reg`. Only a truth value may not.
    fn travels_as_itself(&self, value: Operand, reg: PReg) -> bool {
        self.f.type_of(value) != Type::I1
            || self.target.class_for(Type::I1).is_some_and(|class| self.file.class(class).members.contains(reg))
    }

    fn halves(&self) -> Result<[SubReg; 2]> {
        let bits = self.f.bits(self.f.word) as u16;
        let halves = self.part(0, bits).zip(self.part(bits, bits));
        halves.map(Into::into).ok_or_else(|| Error::unsupported("the target has no register pairs"))
    }

    fn store(&mut self, rules: &mut impl Rules, value: Operand, address: Operand) -> Result<()> {
        let flags = Flags::aligned(self.f.type_of(value).bytes(self.f.word));
        self.generic(rules, Opcode::STORE, &[value, address, Operand::Imm(0)], flags)
    }

    /// The address of `bytes` at `offset` among the incoming or outgoing arguments, growing that area to hold them.
    fn argument_area(&mut self, kind: StackKind, offset: u32, bytes: u32) -> Operand {
        let calls = &mut self.state.calls;
        let known = if kind == StackKind::Incoming { &mut calls.incoming } else { &mut calls.outgoing };
        let align = self.target.abi().stack_align;
        let object = *known.get_or_insert_with(|| self.f.stack.push(StackObjectData { size: 0, align, kind }));
        let size = &mut self.f.stack[object].size;
        *size = offset.saturating_add(bytes).max(*size);
        Operand::Stack(object, offset as i32)
    }

    fn align_outgoing(&mut self, align: u32) {
        if let Some(object) = self.state.calls.outgoing {
            self.f.stack[object].align = self.f.stack[object].align.max(align);
        }
    }

    /// Decides whether the function keeps a frame pointer, now that its stack objects are known.
    pub(super) fn settle_frame(&mut self) -> Result<()> {
        let (f, abi) = (&mut *self.f, self.target.abi());
        f.frame_pointer |= f.dynamic_stack || frame::realignment(f, abi).is_some();
        let needed = frame::frame_registers(f, abi);
        let pinned = frame::pinned(f, abi);
        let destroys =
            |site: &&CallSite| !needed.is_subset(self.target.convention(site.conv).preserved.with(abi.frame_pointer));
        if let Some(site) = f.sites.values().find(destroys) {
            let message = format!("an over-aligned frame cannot make a `{}` call on this target", site.conv);
            return Err(Error::unsupported(message).in_function(f));
        }
        if !(needed & pinned).is_empty() || usize::from(f.pinned) > abi.pinned.len() {
            return Err(Error::unsupported(format!("the target cannot pin {} registers here", f.pinned)).in_function(f));
        }
        Ok(())
    }

    #[inline(always)]
    fn scratch_for(&mut self, inst: Inst) -> Box<Scratch> {
        let mut scratch = self.state.calls.spare.pop().unwrap_or_default();
        self.f.operands(inst).clone_into(&mut scratch.source);
        scratch.operands.clear();
        scratch.received.clear();
        scratch.in_registers.clear();
        scratch
    }

    fn word_bytes(&self) -> u32 {
        self.f.word.bytes(self.f.word)
    }
}
