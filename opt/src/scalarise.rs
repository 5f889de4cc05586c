//! Splits vector operations into lanes, so that statepoint rewriting and the targets see only scalars.
//!
//! Needs generic MIR. Afterwards a vector exists only where the ABI passes it whole, which is when the target has a
//! class for its type: a `build_vector` comes directly before the call or return that takes it, and `extract_lane`s
//! directly after the instruction that gives it. No pass moves these, so no reference hides in a vector at a safepoint.
//! Other vectors are passed and returned as their lanes, and a vector in deopt state is recorded as its lanes.
//! An access that is volatile or has a trap code becomes one of an integer, if there is one of its size.

use tiedown_mir::{
    Block, Changed, Extension, Flags, Inst, IntCond, MachineFunction, Opcode, Operand, Param, Pass, PassContext,
    Passing, Result, Role, Stage, Target, Type,
};

use crate::parts::{Access, Output, Parts, access_at, before_pieces};

/// The `scalarise` pass.
#[derive(Default)]
pub struct Scalarise {
    parts: Parts,
    out: Output,
    old: Vec<Inst>,
    operands: Vec<Operand>,
}

impl Pass for Scalarise {
    fn name(&self) -> &'static str {
        "scalarise"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if !f.contains_vectors() && !f.signature.results.iter().any(|ty| ty.is_vector()) {
            return Ok(Changed::Nothing);
        }
        self.parts.clear();
        let blocks = f.layout.len();
        for index in 0..blocks {
            let block = f.layout[index];
            f.insts(block).clone_into(&mut self.old);
            self.out.insts.clear();
            let mut splitter = Splitter { f, target: cx.target, parts: &mut self.parts, out: &mut self.out };
            for &inst in &self.old {
                splitter.f.operands(inst).clone_into(&mut self.operands);
                splitter.split(block, inst, &self.operands).map_err(|error| error.at(splitter.f, inst))?;
            }
            f.set_insts(block, &self.out.insts);
        }
        let flatten = |ty: Type| {
            let whole = !ty.is_vector() || cx.target.class_for(ty).is_some();
            if whole { std::iter::repeat_n(ty, 1) } else { std::iter::repeat_n(ty.lane(), ty.lanes() as usize) }
        };
        let signature = &mut f.signature;
        signature.params =
            signature.params.iter().flat_map(|&param| flatten(param.ty).map(move |ty| Param { ty, ..param })).collect();
        signature.results = signature.results.iter().copied().flat_map(flatten).collect();
        Ok(if f.layout.len() == blocks { Changed::Instructions } else { Changed::ControlFlow })
    }
}

struct Splitter<'a> {
    f: &'a mut MachineFunction,
    target: &'a dyn Target,
    parts: &'a mut Parts,
    out: &'a mut Output,
}

impl Splitter<'_> {
    fn split(&mut self, block: Block, inst: Inst, operands: &[Operand]) -> Result<()> {
        let Some(ty) = operands.iter().map(|&operand| self.f.type_of(operand)).find(|ty| ty.is_vector()) else {
            self.out.insts.push(inst);
            return Ok(());
        };
        let data = self.f[inst];
        self.out.pos = data.pos;
        let lanes = 0..ty.lanes() as usize;
        let values: Vec<Operand> = match (data.opcode, operands) {
            (Opcode::PARAMS | Opcode::RET | Opcode::CALL | Opcode::INVOKE | Opcode::TAIL_CALL, _) => {
                self.boundary(block, inst, operands);
                return Ok(());
            }
            (Opcode::STORE, &[value, address, Operand::Imm(offset)]) => {
                return self.store(value, (address, offset, data.flags));
            }
            (Opcode::LOAD, &[_, address, Operand::Imm(offset)]) => self.load(ty, (address, offset, data.flags))?,
            (Opcode::BUILD_VECTOR, [_, values @ ..]) => values.to_vec(),
            (Opcode::EXTRACT_LANE, &[_, vector, index]) => {
                let last = self.lane(vector, lanes.end - 1);
                vec![(0..lanes.end - 1).fold(last, |other, lane| {
                    let value = self.lane(vector, lane);
                    self.choose(index, IntCond::Eq, lane, value, other)
                })]
            }
            (Opcode::INSERT_LANE, &[_, vector, value, index]) => lanes
                .clone()
                .map(|lane| {
                    let old = self.lane(vector, lane);
                    self.choose(index, if lane + 1 == lanes.end { IntCond::Uge } else { IntCond::Eq }, lane, value, old)
                })
                .collect(),
            (Opcode::SHUFFLE, &[_, a, b, ref picks @ ..]) => {
                let width = self.f.type_of(a).lanes() as usize;
                let picks = picks.iter().filter_map(|pick| pick.number()).map(|pick| pick as usize);
                picks.map(|pick| if pick < width { self.lane(a, pick) } else { self.lane(b, pick - width) }).collect()
            }
            (Opcode::BITCAST, &[result, value]) => self.bitcast(self.f.type_of(result), value),
            _ => {
                for lane in lanes {
                    let scalar: Vec<_> = operands.iter().map(|&operand| self.lane(operand, lane)).collect();
                    self.out.emit(self.f, data.opcode, &scalar, data.flags);
                }
                return Ok(());
            }
        };
        let result = self.f.result(inst);
        if self.f.vregs[result].ty.is_vector() {
            self.parts.bind(self.f, self.out, result, &values);
        } else {
            self.out.emit(self.f, Opcode::COPY, &[operands[0], values[0]], Flags::NONE);
        }
        Ok(())
    }

    /// The integer as which to make an access that must stay whole.
    fn whole_integer(&self, ty: Type, flags: Flags) -> Option<Type> {
        Type::int(8 * ty.bytes(self.f.word)).filter(|_| flags.is_pinned() && ty.lanes() > 1)
    }

    /// The address, offset and flags of each lane of an access.
    fn lane_accesses(&mut self, opcode: Opcode, ty: Type, whole: Access) -> Result<Vec<Access>> {
        if ty.lanes() > 1 {
            before_pieces(self.f, self.out, opcode, ty, whole)?;
        }
        let stride = ty.lane().bytes(self.f.word);
        Ok((0..ty.lanes()).map(|lane| access_at(self.f, self.out, whole, lane * stride)).collect())
    }

    fn load(&mut self, ty: Type, whole @ (address, offset, flags): Access) -> Result<Vec<Operand>> {
        let Some(int) = self.whole_integer(ty, flags) else {
            let accesses = self.lane_accesses(Opcode::LOAD, ty, whole)?;
            let load = |(at, offset, flags)| {
                self.out.value(self.f, Opcode::LOAD, ty.lane(), &[at, Operand::Imm(offset)], flags)
            };
            return Ok(accesses.into_iter().map(load).collect());
        };
        let bits = self.out.value(self.f, Opcode::LOAD, int, &[address, Operand::Imm(offset)], flags);
        if ty.lane() != Type::I1 {
            return Ok(self.bitcast(ty, bits));
        }
        let bytes = self.bitcast(ty.with_lane(Type::I8), bits);
        Ok(bytes.into_iter().map(|byte| self.op(Opcode::TRUNC, Type::I1, &[byte])).collect())
    }

    fn store(&mut self, mut value: Operand, whole @ (address, offset, flags): Access) -> Result<()> {
        let ty = self.f.type_of(value);
        let Some(int) = self.whole_integer(ty, flags) else {
            for (lane, (at, offset, flags)) in self.lane_accesses(Opcode::STORE, ty, whole)?.into_iter().enumerate() {
                let operands = [self.lane(value, lane), at, Operand::Imm(offset)];
                self.out.emit(self.f, Opcode::STORE, &operands, flags);
            }
            return Ok(());
        };
        if ty.lane() == Type::I1 {
            let truths: Vec<_> = (0..ty.lanes() as usize).map(|lane| self.lane(value, lane)).collect();
            let bytes: Vec<_> = truths.into_iter().map(|truth| self.op(Opcode::ZEXT, Type::I8, &[truth])).collect();
            let vector = self.f.new_vreg(ty.with_lane(Type::I8));
            self.parts.bind(self.f, self.out, vector, &bytes);
            value = vector.into();
        }
        let operands = [self.bitcast(int, value)[0], address, Operand::Imm(offset)];
        self.out.emit(self.f, Opcode::STORE, &operands, flags);
        Ok(())
    }

    /// One lane of a vector, as a def if the vector is one. Any other operand is the same in every lane.
    fn lane(&mut self, operand: Operand, lane: usize) -> Operand {
        let ty = self.f.type_of(operand);
        match operand {
            Operand::Const(_, bits) => Operand::Const(ty.lane(), bits),
            Operand::Undef(_) => Operand::Undef(ty.lane()),
            Operand::Reg(reg) if ty.is_vector() => {
                self.parts.of(self.f, reg.vreg, ty.lanes() as usize, ty.lane())[lane].with_role(reg.role)
            }
            _ => operand,
        }
    }

    fn op(&mut self, opcode: Opcode, ty: Type, uses: &[Operand]) -> Operand {
        self.out.value(self.f, opcode, ty, uses, Flags::NONE)
    }

    /// `hit` if `index` stands in the relation to `lane`, else `miss`.
    fn choose(&mut self, index: Operand, cond: IntCond, lane: usize, hit: Operand, miss: Operand) -> Operand {
        let ty = self.f.type_of(index);
        let largest = u64::MAX >> 64u32.saturating_sub(self.f.bits(ty));
        if let Some(known) = index.number().or(matches!(index, Operand::Undef(_)).then_some(0)) {
            return if cond.holds((known as u64 & largest).cmp(&(lane as u64))) { hit } else { miss };
        }
        if lane as u64 > largest {
            return miss;
        }
        let test = self.op(Opcode::ICMP, Type::I1, &[index, self.f.constant(ty, lane as i64), Operand::IntCond(cond)]);
        self.op(Opcode::SELECT, self.f.type_of(hit), &[test, hit, miss])
    }

    /// The lanes of `value` read as a `to`. The first lane holds the lowest bits.
    fn bitcast(&mut self, to: Type, value: Operand) -> Vec<Operand> {
        let from = self.f.type_of(value);
        let (to_bits, from_bits) = (self.f.bits(to) as usize, self.f.bits(from) as usize);
        let int = |bits: usize| Type::int(bits as u32).unwrap_or(Type::I128);
        let (to_int, from_int) = (int(to_bits), int(from_bits));
        let lanes = 0..to.lanes() as usize;
        let lanes = lanes.map(|lane| {
            let bits = if to_bits == from_bits {
                self.lane(value, lane)
            } else if to_bits < from_bits {
                let source = self.lane(value, lane * to_bits / from_bits);
                let source = self.cast(from_int, source);
                let shift = Operand::Const(from_int, (lane * to_bits % from_bits) as i64);
                let shifted = self.op(Opcode::LSHR, from_int, &[source, shift]);
                self.op(Opcode::TRUNC, to_int, &[shifted])
            } else {
                let count = to_bits / from_bits;
                (0..count).fold(Operand::Const(to_int, 0), |joined, piece| {
                    let source = self.lane(value, lane * count + piece);
                    let source = self.cast(from_int, source);
                    let wide = self.op(Opcode::ZEXT, to_int, &[source]);
                    let placed =
                        self.op(Opcode::SHL, to_int, &[wide, Operand::Const(to_int, (piece * from_bits) as i64)]);
                    self.op(Opcode::OR, to_int, &[placed, joined])
                })
            };
            self.cast(to.lane(), bits)
        });
        lanes.collect()
    }

    fn cast(&mut self, to: Type, value: Operand) -> Operand {
        if self.f.type_of(value) == to { value } else { self.op(Opcode::BITCAST, to, &[value]) }
    }

    /// Rewrites an instruction through which vectors enter or leave the function.
    fn boundary(&mut self, block: Block, inst: Inst, operands: &[Operand]) {
        let (mut flat, mut received) = (Vec::new(), Vec::new());
        let (mut in_arguments, mut in_section) = (false, false);
        for &operand in operands {
            let ty = self.f.type_of(operand);
            in_arguments |= matches!(operand, Operand::Site(_));
            in_section |= matches!(operand, Operand::Section(_));
            if !ty.is_vector() {
                flat.push(operand);
                continue;
            }
            let lanes: Vec<_> = (0..ty.lanes() as usize).map(|lane| self.lane(operand, lane)).collect();
            if in_section || self.target.class_for(ty).is_none() {
                // No C compiler passes a vector as its lanes, so the callee is Tiedown's.
                let is_marked = in_arguments && !in_section && ty.lane().is_narrow();
                let mark = is_marked.then_some(Operand::Pass(Passing::Extended(Extension::Any)));
                flat.extend(lanes.into_iter().flat_map(|lane| mark.into_iter().chain([lane])));
                continue;
            }
            let whole = Operand::reg(self.f.new_vreg(ty));
            flat.push(whole.with_role(operand.role()));
            if operand.is_def() {
                let index = |lane: usize| Operand::Const(Type::I32, lane as i64);
                received.extend(lanes.into_iter().enumerate().map(|(lane, def)| [def, whole, index(lane)]));
            } else {
                let operands = [&[whole.with_role(Role::DEF)], &lanes[..]].concat();
                self.out.emit(self.f, Opcode::BUILD_VECTOR, &operands, Flags::NONE);
            }
        }
        self.f.replace(inst, self.f.opcode(inst), &flat);
        self.out.insts.push(inst);
        let start = self.out.insts.len();
        for operands in &received {
            self.out.emit(self.f, Opcode::EXTRACT_LANE, operands, Flags::NONE);
        }
        if let Some((normal, _)) = self.f.call_parts(inst).and_then(|call| call.successors)
            && !received.is_empty()
        {
            let edge = self.f.split_edge(block, normal);
            let mut insts = self.out.insts.split_off(start);
            insts.push(self.f.terminator(edge));
            self.f.set_insts(edge, &insts);
        }
    }
}
