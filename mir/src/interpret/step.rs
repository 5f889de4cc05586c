//! Runs one instruction that is neither a call nor a return.

use super::vectors::across_lanes;
use super::{Interpreter, Stop, Value};
use crate::entities::EntityRef;
use crate::eval::{self, NoValue, Operation};
use crate::{Inst, Label, MachineFunction, Opcode, Operand, Ordering, Type};

impl Interpreter<'_> {
    pub(super) fn value(&self, operand: Operand) -> Value {
        let frame = self.frame();
        let bits = match operand {
            Operand::Reg(reg) => return self.registers[frame.registers + reg.vreg.index()].clone(),
            Operand::Pooled(ty, _) => {
                return Value::from_bytes(ty, &frame.f.constant_bytes(operand).unwrap_or_default(), frame.f.word);
            }
            Operand::Const(_, bits) | Operand::Imm(bits) => bits as u128,
            Operand::Symbol(symbol, offset) => self.address_of(symbol).wrapping_add_signed(offset.into()).into(),
            Operand::Stack(object, offset) => frame.objects[object.index()].wrapping_add_signed(offset.into()).into(),
            Operand::Label(label) => self.label(frame.f.symbol, label).into(),
            _ => u128::from_le_bytes([self.memory.undefined; 16]),
        };
        let (ty, word) = (frame.f.type_of(operand), frame.f.word);
        let value = Value::new(ty, bits, word);
        if ty.is_ref() { value.based_on(Value::new(ty, 0, word)) } else { value }
    }

    /// A value on which the program's behaviour depends.
    pub(super) fn defined(&mut self, operand: Operand) -> Result<Value, Stop> {
        self.require_defined(self.value(operand))
    }

    pub(super) fn require_defined(&mut self, value: Value) -> Result<Value, Stop> {
        let (Some(cause), Some(frame)) = (value.undefined_by, self.frames.last_mut()) else { return Ok(value) };
        frame.inst = cause;
        Err(Stop::Promise("the operands needed a check, and the result was used"))
    }

    pub(super) fn step(&mut self, f: &MachineFunction, inst: Inst) -> Result<(), Stop> {
        let (defs, uses, flags) = (f.defs(inst), f.uses(inst), f[inst].flags);
        let ty = defs.first().map_or(Type::I1, |&def| f.type_of(def));
        let scalar = |bits: u64| Value::new(ty, bits.into(), f.word);
        let result = match (f.opcode(inst), uses) {
            (Opcode::NOP | Opcode::FENCE, _) => return Ok(()),
            (Opcode::PARAMS, _) => {
                let args = self.frame().args.clone();
                defs.iter().zip(args).for_each(|(&def, value)| self.set(def, value));
                return Ok(());
            }
            (Opcode::TRAP, _) => return Err(Stop::Trap(flags.trap)),
            (Opcode::UNREACHABLE, _) => return Err(Stop::Promise("control reached `unreachable`")),
            (Opcode::JUMP | Opcode::BRANCH | Opcode::SWITCH | Opcode::BR_TABLE | Opcode::INDIRECT_BR, _) => {
                return self.branch(f, inst);
            }
            (Opcode::STORE | Opcode::MEMCPY | Opcode::MEMMOVE | Opcode::MEMSET | Opcode::VA_START, _) => {
                return self.write(f, inst);
            }
            (Opcode::IMPLICIT_DEF, _) => self.value(Operand::Undef(ty)),
            (Opcode::LOAD, &[address, Operand::Imm(offset)]) => {
                let address = self.access(f, inst, address, offset, ty)?;
                self.load(ty, address)?
            }
            (Opcode::MASKED_LOAD, _) => self.masked_load(f, ty, uses)?,
            (Opcode::MASKED_STORE, _) => return self.masked_store(f, uses),
            (Opcode::ATOMIC_RMW | Opcode::CMPXCHG, &[address, operand, last]) => {
                let address = self.access(f, inst, address, 0, ty)?;
                let (old, operand) = (self.load(ty, address)?, self.defined(operand)?.bits());
                let new = match last {
                    Operand::Rmw(op) => Value::new(ty, eval::update(op, old.bits(), operand, f.bits(ty)), f.word),
                    _ if old.bits() == operand => self.defined(last)?,
                    _ => old.clone(),
                };
                self.store(&new, address)?;
                old
            }
            (Opcode::ALLOCA, &[bytes]) => {
                let bytes = self.defined(bytes)?.address();
                scalar(self.memory.push(bytes, flags.align())?)
            }
            (Opcode::STACK_SAVE, _) => scalar(self.memory.stack),
            (Opcode::STACK_RESTORE, &[mark]) => {
                let mark = self.defined(mark)?.address();
                if !(self.frame().stack..=self.memory.stack).contains(&mark) {
                    return Err(Stop::Promise("the mark is not from a live `stack_save` of this call"));
                }
                self.memory.pop_to(mark);
                return Ok(());
            }
            (Opcode::FRAME_ADDRESS, _) => scalar(self.frame().stack),
            (Opcode::RETURN_ADDRESS, _) => scalar(self.code - 1),
            (Opcode::THREAD_ADDRESS, &[symbol]) => self.value(symbol),
            (Opcode::GET_PINNED, &[Operand::Imm(index)]) => scalar(self.pinned[index as usize]),
            (Opcode::SET_PINNED, &[value, Operand::Imm(index)]) => {
                self.pinned[index as usize] = self.defined(value)?.address();
                return Ok(());
            }
            (Opcode::PATCHABLE_CONST, &[Operand::Imm(id)]) => {
                scalar(self.memory.patchable.get(&(id as u64)).copied().unwrap_or(0))
            }
            (Opcode::FAULTED, _) => std::mem::take(&mut self.has_faulted).into(),
            (opcode @ (Opcode::COMPRESS | Opcode::DECOMPRESS), &[value, base, Operand::Imm(shift)]) => {
                let (value, base) = (self.value(value), self.defined(base)?.address());
                let mut result = scalar(match value.address() {
                    0 => 0,
                    address if opcode == Opcode::COMPRESS => address.wrapping_sub(base) >> shift,
                    compressed => base.wrapping_add(compressed << shift),
                });
                result.undefined_by = value.undefined_by.or((flags.unchecked && value.bits() == 0).then_some(inst));
                result
            }
            (Opcode::FREEZE, &[value]) => {
                let mut value = self.value(value);
                value.undefined_by = None;
                value
            }
            (Opcode::BASE_OF, &[pointer]) => self.value(pointer).base(),
            (Opcode::DERIVE, &[pointer, base]) => self.value(pointer).based_on(self.value(base).base()),
            (Opcode::PTR_ADD, &[pointer, _]) if ty.is_ref() => {
                self.compute(f, inst, ty, Self::value)?.based_on(self.value(pointer).base())
            }
            // What is left of the operations that give references only chooses among them, and so among their bases.
            _ if ty.is_ref() => {
                let base = self.compute(f, inst, ty, |this, operand| this.value(operand).base())?;
                self.compute(f, inst, ty, Self::value)?.based_on(base)
            }
            _ => self.compute(f, inst, ty, Self::value)?,
        };
        self.set(defs[0], result);
        Ok(())
    }

    /// The first result of a pure instruction whose operands `read` gives. Sets the second, if there is one.
    fn compute(
        &mut self,
        f: &MachineFunction,
        inst: Inst,
        ty: Type,
        read: fn(&Self, Operand) -> Value,
    ) -> Result<Value, Stop> {
        let (uses, word) = (f.uses(inst), f.word);
        let [a, b, c] = [0, 1, 2].map(|index| read(self, uses.get(index).copied().unwrap_or(Operand::None)));
        let mut undefined_by = a.undefined_by.or(b.undefined_by).or(c.undefined_by);
        let index = |value: &Value| value.bits().min(u128::from(a.ty().lanes() - 1)) as usize;
        let mut result = match f.opcode(inst) {
            Opcode::SELECT if !a.ty().is_vector() && a.undefined_by.is_none() => {
                return Ok(if a.bits() == 1 { b } else { c });
            }
            Opcode::BITCAST => a.bitcast(ty, word),
            Opcode::BUILD_VECTOR => {
                undefined_by = uses.iter().find_map(|&lane| self.value(lane).undefined_by);
                Value::from_lanes(ty, word, |lane| read(self, uses[lane]).bits())
            }
            Opcode::EXTRACT_LANE => Value::new(ty, a.lane(index(&b)), word),
            Opcode::INSERT_LANE => {
                Value::from_lanes(ty, word, |lane| if lane == index(&c) { b.bits() } else { a.lane(lane) })
            }
            Opcode::SHUFFLE => Value::from_lanes(ty, word, |lane| match uses[2 + lane].number().map(usize::try_from) {
                Some(Ok(pick)) => pick.checked_sub(a.lanes().len()).map_or(a.lane(pick), |pick| b.lane(pick)),
                _ => self.value(Operand::Undef(ty.lane())).bits(),
            }),
            opcode if (Opcode::SDOT..=Opcode::SPLAT).contains(&opcode) => across_lanes(opcode, ty, &a, &b, word),
            opcode => {
                let exchanged = self.contrary && matches!(opcode, Opcode::FMIN | Opcode::FMAX);
                let (a, b) = if exchanged { (&b, &a) } else { (&a, &b) };
                let (flags, condition) = (f[inst].flags, uses[uses.len() - 1]);
                let operation = Operation { opcode, result: ty, from: a.ty(), word, condition };
                let apply = |opcode, operands| eval::eval(Operation { opcode, ..operation }, operands);
                let lanes = (0..ty.lanes() as usize).map(|n| match (opcode, [a.lane(n), b.lane(n), c.lane(n)]) {
                    (Opcode::FMULADD, operands) if self.contrary => apply(Opcode::FMA, operands),
                    (Opcode::FMULADD, [a, b, c]) => apply(Opcode::FADD, [apply(Opcode::FMUL, [a, b, 0])?.bits, c, 0]),
                    (_, operands) => apply(opcode, operands),
                });
                let lanes = lanes.collect::<Result<Vec<_>, _>>().map_err(|cause| match cause {
                    NoValue::Traps if flags.unchecked => Stop::Promise("an unchecked division traps"),
                    NoValue::Traps => Stop::Trap(flags.trap),
                    NoValue::NotPure => Stop::Promise("the instruction is not generic"),
                })?;
                let overflows = |lane| eval::exceeds(operation, [a.lane(lane), b.lane(lane)], flags.value_bits);
                if flags.unchecked && lanes.iter().any(|lane| lane.needed_check)
                    || flags.value_bits != 0 && (0..lanes.len()).any(overflows)
                {
                    undefined_by = undefined_by.or(Some(inst));
                }
                if let Some(&flag) = f.defs(inst).get(1) {
                    let mut value = Value::from_lanes(f.type_of(flag), word, |lane| lanes[lane].overflowed.into());
                    value.undefined_by = undefined_by;
                    self.set(flag, value);
                }
                let exact = matches!(opcode, Opcode::COPY | Opcode::SELECT | Opcode::BITSELECT)
                    || matches!(opcode, Opcode::COPYSIGN | Opcode::FNEG | Opcode::FABS);
                let other_nan = |bits| self.contrary && ty.is_float() && !exact && eval::widen(bits, ty).is_nan();
                Value::from_lanes(
                    ty,
                    word,
                    |lane| if other_nan(lanes[lane].bits) { u128::MAX } else { lanes[lane].bits },
                )
            }
        };
        result.undefined_by = undefined_by;
        Ok(result)
    }

    fn branch(&mut self, f: &MachineFunction, inst: Inst) -> Result<(), Stop> {
        let uses = f.uses(inst);
        let value = self.defined(uses[0])?.bits();
        let block = match (f.opcode(inst), uses) {
            (Opcode::JUMP, [to]) => to.as_block(),
            (Opcode::BRANCH, [_, yes, no]) => if value == 1 { yes } else { no }.as_block(),
            (Opcode::SWITCH, [_, default, cases @ ..]) => {
                let case = cases.chunks(2).find(|case| self.value(case[0]).bits() == value);
                case.map_or(default, |case| &case[1]).as_block()
            }
            (Opcode::BR_TABLE, &[_, Operand::Table(table)]) => f.tables[table].get(value as usize).copied(),
            (_, &[_, Operand::Table(table)]) => {
                let index = (value as u64).wrapping_sub(self.label(f.symbol, Label::new(0))) as usize;
                f.labels.as_values_slice().get(index).copied().filter(|block| f.tables[table].contains(block))
            }
            _ => None,
        };
        self.go_to(block.ok_or(Stop::Promise("the destination is not in the branch's table"))?);
        Ok(())
    }

    fn write(&mut self, f: &MachineFunction, inst: Inst) -> Result<(), Stop> {
        match (f.opcode(inst), f.uses(inst)) {
            (Opcode::STORE, &[value, address, Operand::Imm(offset)]) => {
                let value = self.defined(value)?;
                let address = self.access(f, inst, address, offset, value.ty())?;
                self.store(&value, address)
            }
            (opcode, &[to, source, len]) => {
                let (to, len) = (self.access(f, inst, to, 0, Type::I8)?, self.defined(len)?.address());
                if opcode == Opcode::MEMSET {
                    let byte = self.defined(source)?.bits() as u8;
                    return self.memory.fill(to, byte, len);
                }
                let from = self.access(f, inst, source, 0, Type::I8)?;
                if opcode == Opcode::MEMCPY && to != from && to.abs_diff(from) < len {
                    return Err(Stop::Promise("the ranges of a `memcpy` overlap"));
                }
                self.memory.copy(to, from, len)
            }
            (_, uses) => {
                // Each list says that no register is left, so that every argument is read from memory.
                let (list, area) = (self.defined(uses[0])?.address(), self.frame().unnamed);
                let system_v = [48 | 176 << 32, area, 0].map(u64::to_le_bytes);
                let hexagon = [(area as u32).to_le_bytes(); 3];
                let aapcs = [area, 0, 0, 0].map(u64::to_le_bytes);
                let bytes = match &*self.module.target {
                    "aarch64" => aapcs.as_flattened(),
                    _ if f.word == Type::I64 => system_v.as_flattened(),
                    _ => hexagon.as_flattened(),
                };
                self.memory.write(list, bytes)
            }
        }
    }

    /// The address of an access, which is as aligned as it promises.
    fn access(&mut self, f: &MachineFunction, inst: Inst, base: Operand, offset: i64, ty: Type) -> Result<u64, Stop> {
        let address = self.defined(base)?.address().wrapping_add_signed(offset) & eval::mask(f.bits(f.word)) as u64;
        let atomic = f[inst].flags.ordering != Ordering::Plain;
        let align = f[inst].flags.align().max(if atomic { ty.bytes(f.word) } else { 1 });
        if !address.is_multiple_of(align.into()) {
            return Err(Stop::Promise("the address is not aligned"));
        }
        Ok(address)
    }

    pub(super) fn load(&self, ty: Type, address: u64) -> Result<Value, Stop> {
        let word = self.module.word;
        Ok(Value::from_bytes(ty, self.memory.bytes(address, ty.bytes(word).into())?, word))
    }

    pub(super) fn store(&mut self, value: &Value, address: u64) -> Result<(), Stop> {
        let place = self.memory.bytes_mut(address, value.ty().bytes(self.module.word).into())?;
        place.iter_mut().zip(value.bytes()).for_each(|(place, byte)| *place = byte);
        Ok(())
    }
}
