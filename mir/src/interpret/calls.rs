//! Frames, and the flow of control within and between them.

use super::{Interpreter, Stop, Value, libcalls};
use crate::entities::EntityRef;
use crate::eval::signed;
use crate::{
    Block, CallParts, Extension, Inst, Libcall, MachineFunction, Opcode, Operand, Passing, Reach, Symbol, Type,
};

/// The most virtual registers and frames, together, that calls in progress may have.
const MAX_REGISTERS: usize = 1 << 22;

pub(super) struct Frame<'m> {
    pub f: &'m MachineFunction,
    block: Block,
    /// The index in `block` of the instruction that runs next.
    next: usize,
    /// The instruction that is running.
    pub inst: Inst,
    /// Where its virtual registers start.
    pub registers: usize,
    /// The top of the stack before the call.
    pub stack: u64,
    pub objects: Vec<u64>,
    pub args: Vec<Value>,
    /// The unnamed arguments, laid out as they would be on the stack.
    pub unnamed: u64,
}

/// An argument, with the bytes that it points at if it is passed by value, and their alignment.
type Argument = (Value, Option<(Vec<u8>, u32)>);

impl<'m> Interpreter<'m> {
    pub(super) fn frame(&self) -> &Frame<'m> {
        &self.frames[self.frames.len() - 1]
    }

    fn frame_mut(&mut self) -> &mut Frame<'m> {
        let top = self.frames.len() - 1;
        &mut self.frames[top]
    }

    pub(super) fn run(&mut self, name: &str, args: &[Value]) -> Result<Vec<Value>, Stop> {
        let f = self.module.symbols.find(name).and_then(|symbol| self.functions[symbol.index()]);
        let f = f.ok_or_else(|| Stop::Undefined(name.to_owned()))?;
        let passings = f.signature.params.iter().map(|param| param.passing).chain(std::iter::repeat(Passing::Value));
        let args = args.iter().zip(passings).map(|(value, passing)| self.argument(value.clone(), passing));
        self.enter(f, args.collect::<Result<_, _>>()?)?;
        loop {
            self.fuel = self.fuel.checked_sub(1).ok_or(Stop::OutOfFuel)?;
            let frame = self.frame_mut();
            let (f, inst) = (frame.f, frame.f.insts(frame.block)[frame.next]);
            (frame.inst, frame.next) = (inst, frame.next + 1);
            let returned = match (f.opcode(inst), f.call_parts(inst)) {
                (Opcode::RET, _) => {
                    let results = f.uses(inst).iter().map(|&value| self.value(value)).collect();
                    self.leave(results).map(Some)
                }
                (_, Some(parts)) => self.start_call(f, inst, parts),
                _ if f[inst].flags.trap == Some(crate::Flags::CONTINUES) && f.contains(Opcode::FAULTED) => {
                    self.try_access(f, inst).map(|()| None)
                }
                _ => self.step(f, inst).map(|()| None),
            };
            match returned {
                Ok(None) => {}
                Ok(Some(results)) if self.frames.is_empty() => return Ok(results),
                Ok(Some(results)) => self.finish_call(results)?,
                Err(Stop::Throw { exception, selector }) => self.unwind(exception, selector)?,
                Err(Stop::BadAccess(_)) if f[inst].flags.trap.is_some() => return Err(Stop::Trap(f[inst].flags.trap)),
                Err(stop) => return Err(stop),
            }
        }
    }

    /// Makes an access that continues if it faults.
    fn try_access(&mut self, f: &MachineFunction, inst: Inst) -> Result<(), Stop> {
        if !self.has_faulted {
            match self.step(f, inst) {
                Err(Stop::BadAccess(_)) => self.has_faulted = true,
                done => return done,
            }
        }
        f.defs(inst).iter().for_each(|&def| self.set(def, Value::new(f.type_of(def), 0, f.word)));
        Ok(())
    }

    fn argument(&self, value: Value, passing: Passing) -> Result<Argument, Stop> {
        let Passing::ByVal { size, align } = passing else { return Ok((value, None)) };
        let bytes = self.memory.bytes(value.address(), size.into())?.to_vec();
        Ok((value, Some((bytes, align))))
    }

    /// Enters the callee, or gives its results if it is not in the module.
    fn start_call(
        &mut self,
        f: &MachineFunction,
        inst: Inst,
        parts: CallParts<'_>,
    ) -> Result<Option<Vec<Value>>, Stop> {
        let offset = self.defined(parts.callee)?.address().wrapping_sub(self.code);
        if !offset.is_multiple_of(16) || offset / 16 >= self.functions.len() as u64 {
            return Err(Stop::Promise("the callee is not a function"));
        }
        let symbol = Symbol::new(offset as usize / 16, Reach::Far);
        let data = &self.module.symbols[symbol];
        let named = self.functions[symbol.index()].map_or(usize::MAX, |callee| callee.signature.params.len());
        let args = parts.arguments().enumerate().map(|(index, (value, passing))| {
            let value = self.defined(value)?;
            self.argument(if index < named { value } else { extended(value, passing, f.word) }, passing)
        });
        let args = args.collect::<Result<Vec<_>, _>>()?;
        let tail = f.opcode(inst) == Opcode::TAIL_CALL;
        if let Some(callee) = self.functions[symbol.index()] {
            if f.sites[parts.site].conv != callee.signature.conv {
                return Err(Stop::Promise("the callee has another convention"));
            }
            if tail {
                self.leave(Vec::new())?;
            }
            return self.enter(callee, args).map(|()| None);
        }
        let deopt = parts.own_deopt().iter().map(|&value| self.value(value));
        let args: Vec<_> = args.into_iter().map(|(value, _)| value).chain(deopt).collect();
        let results = match (self.hosts.get_mut(&data.name), Libcall::ALL.get(symbol.index())) {
            (Some(host), _) => host(&mut self.memory, &args)?,
            (_, Some(&routine)) => {
                let types: Vec<_> = results_of(parts).iter().map(|&def| f.type_of(def)).collect();
                let types = if tail { &f.signature.results } else { &types };
                libcalls::call(routine, &mut self.memory, &args, types, f.word)?
            }
            _ => return Err(Stop::Undefined(data.name.clone())),
        };
        if tail { self.leave(results).map(Some) } else { Ok(Some(results)) }
    }

    fn enter(&mut self, f: &'m MachineFunction, mut args: Vec<Argument>) -> Result<(), Stop> {
        let params = &f.signature.params;
        let counted = args.len() == params.len() || args.len() > params.len() && f.signature.variadic;
        if !counted || args.iter().zip(params).any(|((value, _), param)| value.ty() != param.ty) {
            return Err(Stop::Promise("the arguments are not those of the callee's signature"));
        }
        let (stack, registers) = (self.memory.stack, self.registers.len());
        if registers + f.vregs.len() + self.frames.len() > MAX_REGISTERS {
            return Err(Stop::OutOfMemory);
        }
        let unnamed = args.split_off(params.len());
        let unnamed = if f.signature.variadic { self.lay_out(unnamed, f.word)? } else { 0 };
        let copied = |(value, copy): Argument| {
            let Some((bytes, align)) = copy else { return Ok(value) };
            Ok(Value::new(Type::PTR, self.push_bytes(&bytes, align)?.into(), f.word))
        };
        let args = args.into_iter().map(copied).collect::<Result<_, _>>()?;
        let objects = f.stack.values().map(|object| self.memory.push(object.size.into(), object.align));
        let objects = objects.collect::<Result<_, _>>()?;
        self.registers.resize(registers + f.vregs.len(), false.into());
        let (block, inst) = (f.entry(), f.insts(f.entry())[0]);
        self.frames.push(Frame { f, block, next: 0, inst, registers, stack, objects, args, unnamed });
        Ok(())
    }

    fn push_bytes(&mut self, bytes: &[u8], align: u32) -> Result<u64, Stop> {
        let address = self.memory.push(bytes.len() as u64, align)?;
        self.memory.write(address, bytes).map(|()| address)
    }

    fn lay_out(&mut self, args: Vec<Argument>, word: Type) -> Result<u64, Stop> {
        let (slot, mut area) = (word.bytes(word), Vec::new());
        for (value, copy) in args {
            let natural = value.ty().bytes(word).next_power_of_two().min(2 * slot);
            let (bytes, align) = copy.unwrap_or_else(|| (value.bytes().collect(), natural));
            area.resize(area.len().next_multiple_of(align as usize), 0);
            area.extend(bytes);
            area.resize(area.len().next_multiple_of(slot as usize), 0);
        }
        self.push_bytes(&area, 64)
    }

    fn leave(&mut self, results: Vec<Value>) -> Result<Vec<Value>, Stop> {
        let results = results.into_iter().map(|value| self.require_defined(value)).collect::<Result<_, _>>()?;
        if let Some(frame) = self.frames.pop() {
            self.memory.pop_to(frame.stack);
            self.registers.truncate(frame.registers);
        }
        Ok(results)
    }

    /// Gives the running call its results. It may ignore the last of them.
    fn finish_call(&mut self, results: Vec<Value>) -> Result<(), Stop> {
        let &Frame { f, inst, .. } = self.frame();
        let Some(parts) = f.call_parts(inst) else { return Ok(()) };
        let defs = results_of(parts);
        if defs.len() > results.len() || defs.iter().zip(&results).any(|(&def, value)| f.type_of(def) != value.ty()) {
            return Err(Stop::Promise("the results are not those that the call expects"));
        }
        self.relocate(parts);
        defs.iter().zip(results).for_each(|(&def, value)| self.set(def, value));
        if let Some((normal, _)) = parts.successors {
            self.go_to(normal);
        }
        Ok(())
    }

    fn relocate(&mut self, parts: CallParts<'_>) {
        let moved: Vec<_> = parts.roots().map(|root| self.value(root.pointer)).collect();
        parts.relocated.iter().zip(moved).for_each(|(&def, value)| self.set(def, value));
    }

    fn unwind(&mut self, exception: u64, selector: i32) -> Result<(), Stop> {
        let invoke = self.frames.iter().rposition(|frame| frame.f.opcode(frame.inst) == Opcode::INVOKE);
        let depth = invoke.ok_or(Stop::Throw { exception, selector })? + 1;
        while self.frames.len() > depth {
            self.leave(Vec::new())?;
        }
        let &Frame { f, inst, .. } = self.frame();
        if let Some(parts @ CallParts { results: &[.., pointer, number], successors: Some((_, pad)), .. }) =
            f.call_parts(inst)
        {
            self.relocate(parts);
            self.set(pointer, Value::new(f.type_of(pointer), exception.into(), f.word));
            self.set(number, selector.into());
            self.go_to(pad);
        }
        Ok(())
    }

    /// Takes the edge to `block`, whose phis all read before any writes.
    pub(super) fn go_to(&mut self, block: Block) {
        let &Frame { f, block: from, .. } = self.frame();
        let incoming =
            |&phi: &Inst| f.incoming(phi).find(|&(_, pred)| pred == from).map(|(value, _)| self.value(value));
        let values: Vec<_> = f.phis(block).iter().filter_map(incoming).collect();
        let frame = self.frame_mut();
        (frame.block, frame.next) = (block, values.len());
        f.phis(block).iter().zip(values).for_each(|(&phi, value)| self.set(f.defs(phi)[0], value));
    }

    pub(super) fn set(&mut self, def: Operand, value: Value) {
        if let Some(vreg) = def.vreg() {
            let index = self.frame().registers + vreg.index();
            self.registers[index] = value;
        }
    }
}

/// An unnamed argument as `va_arg` finds it.
fn extended(value: Value, passing: Passing, word: Type) -> Value {
    let bits = match passing {
        Passing::Extended(Extension::Sign) => signed(value.bits(), value.ty().lane_bits(word)) as u128,
        Passing::Extended(Extension::Zero) => value.bits(),
        _ => return value,
    };
    Value::new(Type::I32, bits, word)
}

/// The defs that take the callee's results.
fn results_of(parts: CallParts<'_>) -> &[Operand] {
    &parts.results[..parts.results.len() - if parts.successors.is_some() { 2 } else { 0 }]
}
