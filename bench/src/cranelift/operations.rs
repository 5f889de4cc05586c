//! Translates the instructions that neither call nor branch.

use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, AtomicRmwOp, InstBuilder, MemFlagsData, Value, types};
use tiedown::mir::{Conv, Flags, FloatCond, Inst, IntCond, Libcall, Opcode, Operand, Ordering, Passing, RmwOp, Type};

use super::translate::{Translator, clif_type};

/// Copies and fills of at most this many bytes are made of loads and stores, as `llc` makes them.
const MAX_INLINE_BYTES: i64 = 128;

impl Translator<'_> {
    /// Gives the values of the instruction's defs.
    pub fn operation(&mut self, inst: Inst) -> Result<Vec<Value>> {
        let f = self.f;
        let (opcode, uses, flags) = (f.opcode(inst), f.uses(inst), f[inst].flags);
        let ty = f.defs(inst).first().map_or(Type::I8, |&def| f.type_of(def));
        let libcall = match (opcode, ty) {
            (Opcode::MEMCPY | Opcode::MEMMOVE | Opcode::MEMSET, _) => return self.bulk(opcode, uses).map(|()| vec![]),
            (Opcode::LOAD | Opcode::STORE, _) => return self.access(ty, uses, flags),
            (Opcode::IMPLICIT_DEF, _) => return self.values(&[Operand::Undef(ty)]),
            (Opcode::FREM, Type::F32) => Libcall::Fmodf,
            (Opcode::FREM, _) => Libcall::Fmod,
            (Opcode::UDIV, Type::I128) => Libcall::DivU128,
            (Opcode::SDIV, Type::I128) => Libcall::DivI128,
            (Opcode::UREM, Type::I128) => Libcall::RemU128,
            (Opcode::SREM, Type::I128) => Libcall::RemI128,
            _ => return self.arithmetic(inst, ty),
        };
        self.libcall(libcall, uses, &[ty])
    }

    fn libcall(&mut self, call: Libcall, args: &[Operand], results: &[Type]) -> Result<Vec<Value>> {
        let args: Vec<_> = args.iter().map(|&arg| (arg, Passing::Value)).collect();
        self.call_with(Conv::C, Operand::Symbol(call.symbol(), 0), &args, results.iter().copied())
    }

    fn arithmetic(&mut self, inst: Inst, result: Type) -> Result<Vec<Value>> {
        let (opcode, uses) = (self.f.opcode(inst), self.f.uses(inst));
        let values =
            self.values(&uses[..uses.iter().take_while(|it| it.vreg().is_some() || it.is_constant()).count()])?;
        let (to, from) = (clif_type(result)?, uses.first().map_or(result, |&first| self.f.type_of(first)));
        let (ins, memory) = (self.b.ins(), MemFlagsData::trusted());
        let value = match (opcode, &values[..], uses.last().copied()) {
            (Opcode::COPY | Opcode::DERIVE, &[a, ..], _) => a,
            (Opcode::ADD | Opcode::PTR_ADD, &[a, b], _) => ins.iadd(a, b),
            (Opcode::SUB, &[a, b], _) => ins.isub(a, b),
            (Opcode::MUL, &[a, b], _) => ins.imul(a, b),
            (Opcode::UMULH, &[a, b], _) => ins.umulhi(a, b),
            (Opcode::SMULH, &[a, b], _) => ins.smulhi(a, b),
            (Opcode::UDIV, &[a, b], _) => ins.udiv(a, b),
            (Opcode::SDIV, &[a, b], _) => ins.sdiv(a, b),
            (Opcode::UREM, &[a, b], _) => ins.urem(a, b),
            (Opcode::SREM, &[a, b], _) => ins.srem(a, b),
            (Opcode::AND, &[a, b], _) => ins.band(a, b),
            (Opcode::OR, &[a, b], _) => ins.bor(a, b),
            (Opcode::XOR, &[a, b], _) => ins.bxor(a, b),
            (Opcode::SHL, &[a, b], _) => ins.ishl(a, b),
            (Opcode::LSHR, &[a, b], _) => ins.ushr(a, b),
            (Opcode::ASHR, &[a, b], _) => ins.sshr(a, b),
            (Opcode::ROTL, &[a, b], _) => ins.rotl(a, b),
            (Opcode::ROTR, &[a, b], _) => ins.rotr(a, b),
            (Opcode::SMIN, &[a, b], _) => ins.smin(a, b),
            (Opcode::SMAX, &[a, b], _) => ins.smax(a, b),
            (Opcode::UMIN, &[a, b], _) => ins.umin(a, b),
            (Opcode::UMAX, &[a, b], _) => ins.umax(a, b),
            (Opcode::ABS, &[a], _) => ins.iabs(a),
            (Opcode::CLZ, &[a], _) => ins.clz(a),
            (Opcode::CTZ, &[a], _) => ins.ctz(a),
            (Opcode::POPCNT, &[a], _) => ins.popcnt(a),
            (Opcode::BSWAP, &[a], _) => ins.bswap(a),
            (Opcode::CONCAT, &[low, high], _) if result == Type::I128 => ins.iconcat(low, high),
            (Opcode::SADDO, &[a, b], _) => return Ok(pair(ins.sadd_overflow(a, b))),
            (Opcode::UADDO, &[a, b], _) => return Ok(pair(ins.uadd_overflow(a, b))),
            (Opcode::SSUBO, &[a, b], _) => return Ok(pair(ins.ssub_overflow(a, b))),
            (Opcode::USUBO, &[a, b], _) => return Ok(pair(ins.usub_overflow(a, b))),
            (Opcode::SMULO, &[a, b], _) if result != Type::I128 => return Ok(pair(ins.smul_overflow(a, b))),
            (Opcode::UMULO, &[a, b], _) if result != Type::I128 => return Ok(pair(ins.umul_overflow(a, b))),
            (Opcode::FADD, &[a, b], _) => ins.fadd(a, b),
            (Opcode::FSUB, &[a, b], _) => ins.fsub(a, b),
            (Opcode::FMUL, &[a, b], _) => ins.fmul(a, b),
            (Opcode::FDIV, &[a, b], _) => ins.fdiv(a, b),
            (Opcode::FMA, &[a, b, c], _) => ins.fma(a, b, c),
            (Opcode::COPYSIGN, &[a, b], _) => ins.fcopysign(a, b),
            (Opcode::FNEG, &[a], _) => ins.fneg(a),
            (Opcode::FABS, &[a], _) => ins.fabs(a),
            (Opcode::SQRT, &[a], _) => ins.sqrt(a),
            (Opcode::FLOOR, &[a], _) => ins.floor(a),
            (Opcode::CEIL, &[a], _) => ins.ceil(a),
            (Opcode::FTRUNC, &[a], _) => ins.trunc(a),
            (Opcode::NEAREST, &[a], _) => ins.nearest(a),
            (Opcode::FMIN | Opcode::FMAX, &[a, b], _) => {
                let better =
                    ins.fcmp(if opcode == Opcode::FMIN { FloatCC::LessThan } else { FloatCC::GreaterThan }, a, b);
                let (best, missing) = (self.b.ins().select(better, a, b), self.b.ins().fcmp(FloatCC::Unordered, b, b));
                self.b.ins().select(missing, a, best)
            }
            // A true `i1` is -1 when signed, so the order is the reverse of its byte's.
            (Opcode::ICMP, &[a, b], Some(Operand::IntCond(cond))) if from == Type::I1 && cond.is_signed() => {
                ins.icmp(int_cond(cond), b, a)
            }
            (Opcode::ICMP, &[a, b], Some(Operand::IntCond(cond))) => ins.icmp(int_cond(cond), a, b),
            (Opcode::FCMP, &[a, b], Some(Operand::FloatCond(cond))) => ins.fcmp(float_cond(cond), a, b),
            (Opcode::SELECT, &[condition, a, b], _) => ins.select(condition, a, b),
            (Opcode::ATOMIC_RMW, &[at, a], Some(Operand::Rmw(op))) => ins.atomic_rmw(to, memory, rmw(op), at, a),
            (Opcode::CMPXCHG, &[at, expected, new], _) => ins.atomic_cas(memory, at, expected, new),
            (Opcode::FRAME_ADDRESS, [], _) => ins.get_frame_pointer(to),
            (Opcode::RETURN_ADDRESS, [], _) => ins.get_return_address(to),
            (Opcode::FENCE, [], _) => {
                ins.fence();
                return Ok(Vec::new());
            }
            (_, &[a], _) => self.convert(opcode, a, from, result, self.f[inst].flags)?,
            _ => bail!("{opcode:?}"),
        };
        Ok(vec![value])
    }

    fn convert(&mut self, opcode: Opcode, a: Value, from: Type, result: Type, flags: Flags) -> Result<Value> {
        let (to, source) = (clif_type(result)?, clif_type(from)?);
        let (ins, wide) = (self.b.ins(), from == Type::I128 || result == Type::I128);
        Ok(match opcode {
            Opcode::SEXT if from == Type::I1 => ins.bmask(to, a),
            Opcode::TRUNC if result == Type::I1 => {
                let byte = if source == to { a } else { ins.ireduce(to, a) };
                self.b.ins().band_imm_u(byte, 1)
            }
            Opcode::ZEXT | Opcode::BITCAST if source == to => a,
            Opcode::ZEXT => ins.uextend(to, a),
            Opcode::SEXT => ins.sextend(to, a),
            Opcode::TRUNC => ins.ireduce(to, a),
            Opcode::BITCAST => ins.bitcast(to, MemFlagsData::new(), a),
            Opcode::FPEXT => ins.fpromote(to, a),
            Opcode::FPTRUNC => ins.fdemote(to, a),
            Opcode::SITOFP if !wide && from != Type::I1 => ins.fcvt_from_sint(to, a),
            Opcode::UITOFP if !wide => ins.fcvt_from_uint(to, a),
            Opcode::FPTOSI | Opcode::FPTOUI if to.bits() < 32 => {
                ensure!(flags.unchecked, "a narrow saturating conversion");
                let word = ins.fcvt_to_sint_sat(types::I32, a);
                self.b.ins().ireduce(to, word)
            }
            Opcode::FPTOSI if !wide => ins.fcvt_to_sint_sat(to, a),
            Opcode::FPTOUI if !wide => ins.fcvt_to_uint_sat(to, a),
            _ => bail!("{opcode:?}"),
        })
    }

    /// A pointer, and the part of it that can go in an access's offset.
    fn address(&mut self, pointer: Operand) -> Result<(Value, i32)> {
        Ok(match pointer {
            Operand::Stack(object, offset) => (self.value(Operand::Stack(object, 0))?, offset),
            Operand::Symbol(symbol, offset) => (self.value(Operand::Symbol(symbol, 0))?, offset),
            _ => (self.value(pointer)?, 0),
        })
    }

    fn access(&mut self, ty: Type, uses: &[Operand], flags: Flags) -> Result<Vec<Value>> {
        let &[ref stored @ .., pointer, Operand::Imm(offset)] = uses else { bail!("a malformed access") };
        let ((base, more), stored) = (self.address(pointer)?, self.values(stored)?);
        let offset = more.checked_add(offset as i32).context("a huge offset")?;
        let memory = MemFlagsData::trusted();
        // An atomic load is a plain `mov` that Cranelift never merges with another, which is what volatile asks.
        let ordered = flags.ordering != Ordering::Plain || (flags.volatile && stored.is_empty() && !ty.is_float());
        let mut exact = || self.b.ins().iadd_imm_s(base, i64::from(offset));
        match (stored.first(), ordered.then(&mut exact)) {
            (None, Some(at)) => return Ok(vec![self.b.ins().atomic_load(clif_type(ty)?, memory, at)]),
            (None, None) => return Ok(vec![self.b.ins().load(clif_type(ty)?, memory, base, offset)]),
            (Some(&value), Some(at)) => self.b.ins().atomic_store(memory, value, at),
            (Some(&value), None) => self.b.ins().store(memory, value, base, offset),
        };
        Ok(Vec::new())
    }

    fn bulk(&mut self, opcode: Opcode, uses: &[Operand]) -> Result<()> {
        let &[to, from, bytes] = uses else { bail!("a malformed {opcode:?}") };
        let small = bytes.number().filter(|bytes| (0..=MAX_INLINE_BYTES).contains(bytes));
        let Some(bytes) = small.filter(|_| opcode != Opcode::MEMSET || from.number().is_some()) else {
            let call = match opcode {
                Opcode::MEMCPY => Libcall::Memcpy,
                Opcode::MEMMOVE => Libcall::Memmove,
                _ => Libcall::Memset,
            };
            return self.libcall(call, uses, &[]).map(drop);
        };
        // Pieces of one width, the last of which may overlap the one before.
        let (width, memory) = (1 << bytes.clamp(1, 16).ilog2(), MemFlagsData::new().with_notrap());
        let ty =
            if width == 16 { types::I8X16 } else { ir::Type::int_with_byte_size(width as u16).context("width")? };
        let offsets = (0..bytes as i32).step_by(width).map(|at| at.min(bytes as i32 - width as i32));
        let pieces: Vec<Value> = match from.number().filter(|_| opcode == Opcode::MEMSET) {
            Some(byte) if width == 16 => {
                let constant = self.b.func.dfg.constants.insert(vec![byte as u8; 16].into());
                vec![self.b.ins().vconst(ty, constant)]
            }
            Some(byte) => {
                vec![self.b.ins().iconst(ty, (u64::from_le_bytes([byte as u8; 8]) >> (64 - ty.bits())) as i64)]
            }
            None => {
                let (base, start) = self.address(from)?;
                offsets.clone().map(|at| self.b.ins().load(ty, memory, base, start + at)).collect()
            }
        };
        let (base, start) = self.address(to)?;
        for (at, &piece) in offsets.zip(pieces.iter().cycle()) {
            self.b.ins().store(memory, piece, base, start + at);
        }
        Ok(())
    }
}

fn pair((first, second): (Value, Value)) -> Vec<Value> {
    vec![first, second]
}

fn int_cond(cond: IntCond) -> IntCC {
    cond.name().parse().expect("both name integer conditions as LLVM does")
}

fn float_cond(cond: FloatCond) -> FloatCC {
    let name = match cond {
        FloatCond::Une => "ne",
        FloatCond::One | FloatCond::Ord => cond.name(),
        _ => cond.name().trim_start_matches('o'),
    };
    name.parse().expect("Cranelift's names are LLVM's, with `ordered` understood")
}

fn rmw(op: RmwOp) -> AtomicRmwOp {
    op.name().parse().expect("both name the operations alike")
}
