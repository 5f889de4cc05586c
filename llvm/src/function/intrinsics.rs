//! LLVM's intrinsics: what each name means, and the instructions that it becomes.

use tiedown_mir::builder::Value;
use tiedown_mir::{IntCond, Opcode, Operand, Ordering, Result, Type};

use super::calls::Parsed;
use super::locals::{Def, Made, NOTHING};
use crate::Reader;
use crate::lexer::{Kind, Lexer};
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
    IsConstant,
    Expect,
    /// Memory may have changed, as in a loop that waits for another thread.
    Pause,
    /// Keeps a reference alive.
    FakeUse,
    SaveRegisters,
    Bulk(Opcode),
    InlineBulk(Opcode),
    AtomicBulk(Opcode),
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
    RoundAway,
    /// With whether a NaN spreads.
    Extreme(Opcode, bool),
    Reduce(Opcode, bool),
    FirstSetLane,
    IsClass,
    Library(&'static str),
    LibraryPair(&'static str),
    IntegerPower,
    Scale,
    /// Whether it loads.
    Masked(bool),
    VaStart,
    VaCopy,
    ClearCache,
    StackRestore,
    /// An address in this frame, or its return address.
    Frame(Opcode),
    /// Whether the program goes on after it.
    Trap(bool),
    LoadRelative,
    TypeId,
    Statepoint,
    /// Whether it is `gc.relocate` and not `gc.result`.
    Projection(bool),
    Deoptimize,
    PointerBase,
    PointerOffset,
}

const LIBRARY: [&str; 21] = [
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "pow", "exp", "exp2", "exp10", "log",
    "log2", "log10", "lround", "llround", "lrint", "llrint",
];

impl Intrinsic {
    /// The intrinsic whose name, after `llvm.`, is `name`.
    pub fn named(name: &[u8]) -> Option<Intrinsic> {
        let name = str::from_utf8(name).ok()?;
        // The name ends with the types that it is used at.
        let is_type = |word: &str| {
            matches!(
                word.as_bytes(),
                [b'i' | b'f' | b'p' | b'v' | b'a', b'0'..=b'9', ..]
                    | [b's', b'l', b'_', ..]
                    | [b's', b'_', ..]
                    | b"isVoid"
                    | b"bf16"
            )
        };
        // A struct's name may itself have dots.
        let length: usize = name.split('.').take_while(|word| !is_type(word)).map(|word| word.len() + 1).sum();
        let name = &name[..length.saturating_sub(1)];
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
            | "codeview.annotation"
            | "pseudoprobe" => Ignored,
            "x86.sse2.pause" => Pause,
            "fake.use" => FakeUse,
            "eh.unwind.init" => SaveRegisters,
            "expect" => Expect,
            "expect.with.probability"
            | "ssa.copy"
            | "launder.invariant.group"
            | "strip.invariant.group"
            | "annotation"
            | "ptr.annotation"
            | "arithmetic.fence"
            | "threadlocal.address" => Identity,
            "is.constant" => IsConstant,
            "invariant.start" => Always(0),
            "allow.runtime.check" | "allow.ubsan.check" | "experimental.widenable.condition" => Always(1),
            "objectsize" => ObjectSize,
            "memcpy" => Bulk(Opcode::MEMCPY),
            "memmove" => Bulk(Opcode::MEMMOVE),
            "memset" => Bulk(Opcode::MEMSET),
            "memcpy.inline" => InlineBulk(Opcode::MEMCPY),
            "memset.inline" => InlineBulk(Opcode::MEMSET),
            "memcpy.element.unordered.atomic" => AtomicBulk(Opcode::MEMCPY),
            "memmove.element.unordered.atomic" => AtomicBulk(Opcode::MEMMOVE),
            "memset.element.unordered.atomic" => AtomicBulk(Opcode::MEMSET),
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
            "nearbyint" | "rint" | "roundeven" => Direct(Opcode::NEAREST),
            "round" => RoundAway,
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
            "ldexp" => Scale,
            "masked.load" | "masked.gather" => Masked(true),
            "masked.store" | "masked.scatter" => Masked(false),
            "va_start" => VaStart,
            "va_copy" => VaCopy,
            "clear_cache" => ClearCache,
            "stackrestore" => StackRestore,
            "frameaddress" => Frame(Opcode::FRAME_ADDRESS),
            "returnaddress" => Frame(Opcode::RETURN_ADDRESS),
            "trap" | "ubsantrap" => Trap(false),
            "debugtrap" => Trap(true),
            "load.relative" => LoadRelative,
            "eh.typeid.for" => TypeId,
            "experimental.gc.statepoint" => Statepoint,
            "experimental.gc.relocate" => Projection(true),
            "experimental.gc.result" => Projection(false),
            "experimental.deoptimize" => Deoptimize,
            "experimental.gc.get.pointer.base" => PointerBase,
            "experimental.gc.get.pointer.offset" => PointerOffset,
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
            Intrinsic::Ignored | Intrinsic::Always(_) | Intrinsic::IsConstant | Intrinsic::FakeUse => {
                let number = match intrinsic {
                    Intrinsic::Always(number) => number,
                    Intrinsic::IsConstant => self.parse_at(self.lex.start, Self::is_constant)?.into(),
                    Intrinsic::FakeUse => self.parse_at(self.lex.start, Self::fake_use).map(|()| 0)?,
                    _ => 0,
                };
                self.lex.skip()?;
                self.after_arguments(call, true)?;
                return self.gather(call.result, |this, _, machine, _| Ok(this.number(machine, number.into())));
            }
            _ => self.rest_of_call(call)?,
        }
        let misuse =
            || token.error(format_args!("`{}` does not have these arguments and this result", token.spelling()));
        let mut types = self.body.arguments.iter().map(|argument| argument.ty).chain([call.result]);
        if let Some(wide) = types.find(|&ty| self.types.is_wide(ty)) {
            let (name, ty) = (token.spelling(), self.types.name(wide));
            return Err(token.unsupported(format_args!("`{name}` on `{ty}`, an integer of more than 128 bits,")));
        }
        let mut args = [Operand::None; 5];
        let count = self.body.arguments.len();
        if count > args.len() || self.body.arguments.iter().any(|argument| self.types[argument.ty].machine.is_none()) {
            return Err(misuse());
        }
        args[..count].copy_from_slice(&self.body.stack[..count]);
        let (args, first) = (&args[..count], self.body.arguments.first().map_or(Ty::VOID, |argument| argument.ty));
        let made = match self.types[call.result].machine {
            Some(machine) => {
                let value = self.intrinsic_value(intrinsic, args, first, call, machine)?;
                value.filter(|&value| self.b.type_of(value) == machine).map(|value| (call.result, Def::Value(value)))
            }
            None => self.intrinsic_effect(intrinsic, args, first, call)?,
        };
        made.filter(|made| made.0 == call.result).ok_or_else(misuse)
    }

    /// Whether the argument of `llvm.is.constant` is written as a number. It may be of a type that has no values here.
    fn is_constant(&mut self) -> Result<bool> {
        self.body.folds_branches = true;
        self.lex.expect(b'(')?;
        self.ty()?;
        self.value_attributes()?;
        Ok(self.lex.kind == Kind::Number
            || matches!(self.lex.word(), b"true" | b"false" | b"null" | b"zeroinitializer"))
    }

    /// Only a debugger can tell whether any other value is still there.
    fn fake_use(&mut self) -> Result<()> {
        self.lex.expect(b'(')?;
        if !self.lex.at(b')') && self.ty()? == Ty::REF {
            self.value_attributes()?;
            let reference = self.operand(Ty::REF)?;
            self.expose(reference);
        }
        Ok(())
    }

    /// An intrinsic whose result is a scalar or a vector. `first` is the type of its first argument.
    fn intrinsic_value(
        &mut self,
        intrinsic: Intrinsic,
        args: &[Value],
        first: Ty,
        &Parsed { result, reassociates, .. }: &Parsed,
        machine: Type,
    ) -> Result<Option<Value>> {
        use Intrinsic::*;
        let alike = self.body.arguments.iter().all(|argument| argument.ty == first);
        Ok(Some(match (intrinsic, args) {
            (Expect, &[value, usual]) => {
                self.body.expected.insert(value, usual);
                value
            }
            (Identity, &[value, ..]) => value,
            (ObjectSize, &[_, Operand::Const(_, minimum), ..]) => {
                self.body.folds_branches = true;
                self.number(machine, i128::from(minimum) - 1)
            }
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
            // Every AArch64 processor can fuse.
            (MultiplyAdd, &[a, b, c])
                if self.body.attributes.fuses || self.target == crate::target::Target::AArch64 =>
            {
                self.b.fmuladd(a, b, c)
            }
            (MultiplyAdd, &[a, b, c]) => {
                let product = self.b.fmul(a, b);
                self.b.fadd(product, c)
            }
            (RoundAway, &[a]) if machine.is_float() && self.b.type_of(a) == machine => self.round_away(a),
            (Extreme(opcode, spreads), &[a, b]) => self.ordered_extreme(opcode, a, b, spreads),
            (Reduce(opcode, spreads), &[start, vector]) if reassociates => {
                let total = self.reduce(opcode, spreads, result, &[vector])?;
                self.b.binary(opcode, start, total)
            }
            (Reduce(opcode, spreads), [_, ..]) => self.reduce(opcode, spreads, result, args)?,
            (FirstSetLane, &[mask, _]) if machine.is_int() && self.int_bits(first)? == 1 => {
                self.first_set_lane(mask, machine)
            }
            (IsClass, &[value, Operand::Const(_, classes)]) => self.is_class(value, classes),
            (Library(name), [_, ..]) => self.call_library(name, args, Some(machine))?,
            (IntegerPower, &[base, exponent]) => {
                self.integer_power(base, exponent, self.int_bits(self.body.arguments[1].ty)?)?
            }
            (Scale, &[value, exponent]) => self.scale(value, exponent, self.int_bits(self.body.arguments[1].ty)?)?,
            (PointerBase, &[pointer]) if first == Ty::REF => self.b.base_of(pointer),
            (PointerOffset, &[pointer]) if first == Ty::REF && machine.is_int() => {
                self.base_and_offset(pointer, machine).1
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
        call: &mut Parsed,
    ) -> Result<Option<Made>> {
        use Intrinsic::*;
        let result = call.result;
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
            (Bulk(opcode) | InlineBulk(opcode) | AtomicBulk(opcode), &[to, source, bytes, Operand::Const(_, last)]) => {
                let bulk = self.bulk(opcode, [to, source, bytes], last != 0 && !matches!(intrinsic, AtomicBulk(_)))?;
                match intrinsic {
                    Bulk(_) => self.plain_bulk(bulk),
                    InlineBulk(_) => self.inline_bulk(bulk),
                    _ => self.atomic_bulk(call, bulk, last)?,
                }
            }
            (Masked(false), &[data, place, .., mask]) => _ = self.masked_access(false, first, [data, place, mask])?,
            (VaStart, &[list]) => self.va_start(list),
            (VaCopy, &[to, from]) => self.va_copy(to, from),
            (ClearCache, &[start, end]) => {
                let routine = self.routine("__clear_cache")?;
                call.attributes.gc_leaf = true;
                self.call_routine(call, routine, &[(Ty::PTR, start), (Ty::PTR, end)])?;
            }
            (StackRestore, &[mark]) => self.b.stack_restore(mark),
            (Trap(goes_on), [] | [Operand::Const(..)]) => self.trap(call, goes_on)?,
            (Pause, []) => self.b.fence(Ordering::AcqRel),
            (SaveRegisters, []) => self.save_registers()?,
            _ => return Ok(None),
        }
        Ok(Some(NOTHING))
    }
}
