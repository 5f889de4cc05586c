//! LLVM's intrinsics: what each name means, and the instructions that it becomes.

use tiedown_mir::builder::Value;
use tiedown_mir::{Flags, IntCond, Opcode, Operand, Result, TrapCode, Type};

use super::calls::Parsed;
use super::locals::{Def, Made, NOTHING};
use crate::Reader;
use crate::lexer::Lexer;
use crate::types::Ty;

#[derive(Clone, Copy)]
pub enum Intrinsic {
    /// A hint, whose arguments need not even be parsed.
    Ignored,
    /// Whether it is a start.
    Lifetime(bool),
    /// Its first argument.
    Identity,
    /// The same number, whatever the arguments.
    Always(i64),
    ObjectSize,
    Bulk(Opcode),
    Arithmetic(Opcode),
    Unary(Opcode),
    ReverseBits,
    /// Whether it is to the left.
    Funnel(bool),
    Overflowing(Opcode),
    Saturating(Opcode),
    ThreeWay(IntCond),
    SaturatingCast(Opcode),
    PointerMask,
    /// One operation on all of the arguments.
    Direct(Opcode),
    MultiplyAdd,
    /// With whether a NaN spreads.
    Extreme(Opcode, bool),
    Reduce(Opcode, bool),
    FirstSetLane,
    IsClass,
    Library(&'static str),
    LibraryPair(&'static str),
    IntegerPower,
    /// Whether it loads.
    Masked(bool),
    VaStart,
    VaCopy,
    StackRestore,
    /// An address in this frame, or its return address.
    Frame(Opcode),
    Trap,
    LoadRelative,
    TypeId,
    Statepoint,
    /// Whether it is `gc.relocate` and not `gc.result`.
    Projection(bool),
    Deoptimize,
}

const LIBRARY: [&str; 24] = [
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "pow", "exp", "exp2", "exp10", "log",
    "log2", "log10", "ldexp", "round", "rint", "lround", "llround", "lrint", "llrint",
];

impl Intrinsic {
    /// The intrinsic whose name, after `llvm.`, is `name`.
    pub fn named(name: &[u8]) -> Option<Intrinsic> {
        let mut name = str::from_utf8(name).ok()?;
        // The name ends with the types that it is used at.
        let is_type = |word: &str| {
            matches!(
                word.as_bytes(),
                [b'i' | b'f' | b'p' | b'v' | b'a', b'0'..=b'9', ..] | [b's', b'l', b'_', ..] | b"isVoid" | b"bf16"
            )
        };
        while let Some((stem, last)) = name.rsplit_once('.')
            && is_type(last)
        {
            name = stem;
        }
        match name.strip_prefix("vector.reduce.") {
            Some(operation) => Self::reduction(operation),
            None => Self::scalar(name),
        }
    }

    fn reduction(name: &str) -> Option<Intrinsic> {
        let (name, spreads) = name.strip_suffix("imum").map_or((name, false), |stem| (stem, true));
        let known = ["add", "mul", "and", "or", "xor", "smin", "smax", "umin", "umax", "fadd", "fmul", "fmin", "fmax"];
        let opcode = Opcode::all_generic().find(|opcode| opcode.desc(&[]).name == name && known.contains(&name))?;
        Some(Intrinsic::Reduce(opcode, spreads))
    }

    fn scalar(name: &str) -> Option<Intrinsic> {
        use Intrinsic::*;
        Some(match name {
            "lifetime.start" => Lifetime(true),
            "lifetime.end" => Lifetime(false),
            "dbg.value"
            | "dbg.declare"
            | "dbg.label"
            | "dbg.assign"
            | "assume"
            | "experimental.noalias.scope.decl"
            | "prefetch"
            | "donothing"
            | "sideeffect"
            | "invariant.end"
            | "va_end"
            | "var.annotation"
            | "fake.use"
            | "pseudoprobe"
            | "x86.sse2.pause" => Ignored,
            "expect"
            | "expect.with.probability"
            | "ssa.copy"
            | "launder.invariant.group"
            | "strip.invariant.group"
            | "annotation"
            | "ptr.annotation"
            | "arithmetic.fence"
            | "threadlocal.address" => Identity,
            "is.constant" | "invariant.start" => Always(0),
            "allow.runtime.check" | "allow.ubsan.check" | "experimental.widenable.condition" => Always(1),
            "objectsize" => ObjectSize,
            "memcpy" | "memcpy.inline" => Bulk(Opcode::MEMCPY),
            "memmove" => Bulk(Opcode::MEMMOVE),
            "memset" | "memset.inline" => Bulk(Opcode::MEMSET),
            "smin" => Arithmetic(Opcode::SMIN),
            "smax" => Arithmetic(Opcode::SMAX),
            "umin" => Arithmetic(Opcode::UMIN),
            "umax" => Arithmetic(Opcode::UMAX),
            "abs" => Unary(Opcode::ABS),
            "ctlz" => Unary(Opcode::CLZ),
            "cttz" => Unary(Opcode::CTZ),
            "ctpop" => Unary(Opcode::POPCNT),
            "bswap" => Unary(Opcode::BSWAP),
            "bitreverse" => ReverseBits,
            "fshl" => Funnel(true),
            "fshr" => Funnel(false),
            "sadd.with.overflow" => Overflowing(Opcode::SADDO),
            "uadd.with.overflow" => Overflowing(Opcode::UADDO),
            "ssub.with.overflow" => Overflowing(Opcode::SSUBO),
            "usub.with.overflow" => Overflowing(Opcode::USUBO),
            "smul.with.overflow" => Overflowing(Opcode::SMULO),
            "umul.with.overflow" => Overflowing(Opcode::UMULO),
            "sadd.sat" => Saturating(Opcode::SADDO),
            "uadd.sat" => Saturating(Opcode::UADDO),
            "ssub.sat" => Saturating(Opcode::SSUBO),
            "usub.sat" => Saturating(Opcode::USUBO),
            "sshl.sat" => Saturating(Opcode::ASHR),
            "ushl.sat" => Saturating(Opcode::LSHR),
            "scmp" => ThreeWay(IntCond::Sgt),
            "ucmp" => ThreeWay(IntCond::Ugt),
            "fptosi.sat" => SaturatingCast(Opcode::FPTOSI),
            "fptoui.sat" => SaturatingCast(Opcode::FPTOUI),
            "ptrmask" => PointerMask,
            "fabs" => Direct(Opcode::FABS),
            "sqrt" => Direct(Opcode::SQRT),
            "floor" => Direct(Opcode::FLOOR),
            "ceil" => Direct(Opcode::CEIL),
            "trunc" => Direct(Opcode::FTRUNC),
            "nearbyint" | "roundeven" => Direct(Opcode::NEAREST),
            "copysign" => Direct(Opcode::COPYSIGN),
            "minnum" => Direct(Opcode::FMIN),
            "maxnum" => Direct(Opcode::FMAX),
            "fma" => Direct(Opcode::FMA),
            "stacksave" => Direct(Opcode::STACK_SAVE),
            "fmuladd" => MultiplyAdd,
            "minimum" => Extreme(Opcode::FMIN, true),
            "maximum" => Extreme(Opcode::FMAX, true),
            "minimumnum" => Extreme(Opcode::FMIN, false),
            "maximumnum" => Extreme(Opcode::FMAX, false),
            "experimental.cttz.elts" => FirstSetLane,
            "is.fpclass" => IsClass,
            "frexp" => LibraryPair("frexp"),
            "modf" => LibraryPair("modf"),
            "sincos" => LibraryPair("sincos"),
            "powi" => IntegerPower,
            "masked.load" | "masked.gather" => Masked(true),
            "masked.store" | "masked.scatter" => Masked(false),
            "va_start" => VaStart,
            "va_copy" => VaCopy,
            "stackrestore" => StackRestore,
            "frameaddress" => Frame(Opcode::FRAME_ADDRESS),
            "returnaddress" => Frame(Opcode::RETURN_ADDRESS),
            "trap" | "debugtrap" | "ubsantrap" => Trap,
            "load.relative" => LoadRelative,
            "eh.typeid.for" => TypeId,
            "experimental.gc.statepoint" => Statepoint,
            "experimental.gc.relocate" => Projection(true),
            "experimental.gc.result" => Projection(false),
            "experimental.deoptimize" => Deoptimize,
            _ => Library(LIBRARY.into_iter().find(|&routine| routine == name)?),
        })
    }
}

impl Reader<'_> {
    /// Reads a call of an intrinsic from its opening bracket.
    pub(super) fn intrinsic(&mut self, intrinsic: Intrinsic, call: &mut Parsed, token: &Lexer<'_>) -> Result<Made> {
        match intrinsic {
            Intrinsic::Statepoint => return self.statepoint(call, token),
            Intrinsic::Projection(relocates) => return self.projection(call, relocates, token),
            Intrinsic::Deoptimize => return self.deoptimize(call),
            Intrinsic::Lifetime(starts) => {
                self.lifetime_marker(starts)?;
                return self.after_arguments(call, true).map(|()| NOTHING);
            }
            Intrinsic::Ignored | Intrinsic::Always(_) => {
                self.lex.skip()?;
                self.after_arguments(call, true)?;
                let number = if let Intrinsic::Always(number) = intrinsic { number } else { 0 };
                return self.gather(call.result, |this, _, machine, _| Ok(this.number(machine, number.into())));
            }
            _ => self.rest_of_call(call)?,
        }
        let misuse =
            || token.error(format_args!("`{}` does not have these arguments and this result", token.spelling()));
        let mut args = [Operand::None; 5];
        let count = self.body.arguments.len();
        if count > args.len() || self.body.arguments.iter().any(|argument| self.types[argument.ty].machine.is_none()) {
            return Err(misuse());
        }
        args[..count].copy_from_slice(&self.body.stack[..count]);
        let (args, first) = (&args[..count], self.body.arguments.first().map_or(Ty::VOID, |argument| argument.ty));
        let made = match self.types[call.result].machine {
            Some(machine) => {
                let value = self.intrinsic_value(intrinsic, args, first, call.result, machine)?;
                value.filter(|&value| self.b.type_of(value) == machine).map(|value| (call.result, Def::Value(value)))
            }
            None => self.intrinsic_effect(intrinsic, args, first, call.result)?,
        };
        made.filter(|made| made.0 == call.result).ok_or_else(misuse)
    }

    /// An intrinsic whose result is a scalar or a vector. `first` is the type of its first argument.
    fn intrinsic_value(
        &mut self,
        intrinsic: Intrinsic,
        args: &[Value],
        first: Ty,
        result: Ty,
        machine: Type,
    ) -> Result<Option<Value>> {
        use Intrinsic::*;
        let alike = self.body.arguments.iter().all(|argument| argument.ty == first);
        Ok(Some(match (intrinsic, args) {
            (Identity, &[value, ..]) => value,
            (ObjectSize, &[_, Operand::Const(_, minimum), ..]) => self.number(machine, (minimum - 1).into()),
            (Arithmetic(opcode), &[a, b]) if alike => self.arithmetic(opcode, a, b, self.int_bits(first)?),
            (Unary(opcode), &[a, ref rest @ ..]) => {
                self.unary(opcode, a, self.int_bits(first)?, matches!(rest, [Operand::Const(_, 1)]))
            }
            (ReverseBits, &[a]) => self.reverse_bits(a, self.int_bits(first)?),
            (Funnel(left), &[a, b, c]) if alike => self.funnel_shift(left, [a, b, c], self.int_bits(first)?),
            (Saturating(opcode), &[a, b]) if alike => self.saturating(opcode, a, b, self.int_bits(first)?),
            (ThreeWay(greater), &[a, b]) if alike => self.three_way(greater, a, b, self.int_bits(first)?, machine),
            (SaturatingCast(opcode), &[a]) => self.saturating_cast(opcode, a, result)?,
            (PointerMask, &[pointer, mask]) => {
                // As an offset, so that a reference stays derived from its object.
                let bits = self.bitcast(self.b.type_of(mask), pointer);
                let masked = self.b.and(bits, mask);
                let offset = self.b.sub(masked, bits);
                if machine.is_ref() { self.b.ptr_add(pointer, offset) } else { self.bitcast(machine, masked) }
            }
            (Direct(opcode), _) => self.b.operation(opcode, machine, args),
            (MultiplyAdd, &[a, b, c]) => {
                let product = self.b.fmul(a, b);
                self.b.fadd(product, c)
            }
            (Extreme(opcode, spreads), &[a, b]) => self.ordered_extreme(opcode, a, b, spreads),
            (Reduce(opcode, spreads), [_, ..]) => self.reduce(opcode, spreads, result, args)?,
            (FirstSetLane, &[mask, _]) if machine.is_int() && self.int_bits(first)? == 1 => {
                self.first_set_lane(mask, machine)
            }
            (IsClass, &[value, Operand::Const(_, classes)]) => self.is_class(value, classes),
            (Library(name), [_, ..]) => self.call_library(name, args, Some(machine))?,
            (IntegerPower, &[base, exponent]) => {
                let exponent = self.b.sitofp(machine.lane(), exponent);
                self.call_library("pow", &[base, exponent], Some(machine))?
            }
            (Masked(true), &[place, .., mask, data]) => {
                let loaded = self.masked_access(true, result, [data, place, mask])?;
                self.value_of(loaded.1)
            }
            (Frame(opcode), [Operand::Const(_, 0)]) => self.b.operation(opcode, machine, &[]),
            (Frame(_), _) => return Err(self.unsupported("an address in a caller's frame")),
            (LoadRelative, &[table, offset]) => {
                let word = self.b.word();
                let offset = self.resize(offset, self.machine_bits(offset), word, true);
                let entry = self.b.ptr_add(table, offset);
                let distance = self.b.load(Type::I32, entry, 0);
                let distance = self.resize(distance, 32, word, true);
                self.b.ptr_add(table, distance)
            }
            (TypeId, &[info]) => Operand::Const(Type::I32, i64::from(self.catch_type(info)?) + 1),
            _ => return Ok(None),
        }))
    }

    /// An intrinsic with no result, or with two.
    fn intrinsic_effect(
        &mut self,
        intrinsic: Intrinsic,
        args: &[Value],
        first: Ty,
        result: Ty,
    ) -> Result<Option<Made>> {
        use Intrinsic::*;
        match (intrinsic, args) {
            (Overflowing(opcode), &[a, b]) if self.body.arguments[1].ty == first => {
                let (value, overflowed) = self.overflowing(opcode, a, b, self.int_bits(first)?);
                let flag = self.types.with_lane(first, Ty::I1);
                return self.pair([first, flag], [value, overflowed]).map(Some);
            }
            (LibraryPair(name), &[value]) => {
                let second = if name == "frexp" { self.types.with_lane(first, Ty::I32) } else { first };
                let values = self.call_library_for_pair(name, value, self.machine(second)?)?;
                return self.pair([first, second], values).map(Some);
            }
            _ if result != Ty::VOID => return self.each_part(result, |_, _, _, _| Ok(())).map(|()| None),
            (Bulk(opcode), &[to, source, bytes, Operand::Const(_, volatile)]) => {
                let pointers = if opcode == Opcode::MEMSET { 1 } else { 2 };
                let align = self.body.arguments[..pointers].iter().map(|argument| argument.attributes.align).min();
                let flags = Flags { volatile: volatile != 0, ..Flags::aligned(align.unwrap_or(1).max(1)) };
                let bytes = self.resize(bytes, self.int_bits(self.body.arguments[2].ty)?, self.b.word(), false);
                match opcode {
                    Opcode::MEMCPY => self.b.with(flags).memcpy(to, source, bytes),
                    Opcode::MEMMOVE => self.b.with(flags).memmove(to, source, bytes),
                    _ => self.b.with(flags).memset(to, source, bytes),
                }
            }
            (Masked(false), &[data, place, .., mask]) => _ = self.masked_access(false, first, [data, place, mask])?,
            (VaStart, &[list]) => self.b.va_start(list),
            (VaCopy, &[to, from]) => {
                let flags = Flags::aligned(self.target.word_bits() / 8);
                self.b.with(flags).memcpy(to, from, self.target.va_list_bytes());
            }
            (StackRestore, &[mark]) => self.b.stack_restore(mark),
            (Trap, _) => {
                self.mark_cold();
                self.b.trap(TrapCode::MIN);
            }
            _ => return Ok(None),
        }
        Ok(Some(NOTHING))
    }
}
