//! The target-independent opcodes, with their operands and meaning.
//!
//! Integer arithmetic wraps. Float arithmetic is IEEE 754 with rounding to nearest; a NaN result is quiet,
//! of any sign and payload. Arithmetic, comparisons, selects and conversions work lane by lane on vectors.

use std::fmt;

use crate::{InstDesc, RegSet, Traits};

/// A generic opcode, or a row of a target's instruction table.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Opcode(u16);

macro_rules! opcodes {
    ($($(#[$meta:meta])* $name:ident $text:literal $($trait:ident)*;)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Number { $($name),* }

        impl Opcode {
            $($(#[$meta])* pub const $name: Opcode = Opcode(Number::$name as u16);)*
        }

        /// The descriptions of the generic opcodes, by number.
        pub const GENERIC: &[InstDesc] = &[$(InstDesc {
            name: $text,
            traits: Traits::empty()$(.union(Traits::$trait))*,
            operands: &[],
            clobbers: RegSet::EMPTY,
        }),*];
    };
}

opcodes! {
    // These outlive selection.

    /// Nothing. A removed instruction is this until its block is swept.
    NOP "nop";
    /// `d = phi value, pred, ...`: one entry for each distinct predecessor. A block's phis come first and read at once.
    PHI "phi";
    /// `d = copy value`. After allocation it is a move, a spill, a reload or the making of a constant.
    COPY "copy";
    /// `d = reg_sequence value, sub, ...`: a register from its parts. Where a lone part is the low end of the same
    /// physical register, the other bits are as the part's defining instruction left them; otherwise they are undefined.
    REG_SEQUENCE "reg_sequence";
    /// `d = insert_subreg whole, part, sub`: `whole` with one part replaced. After allocation it remains, with `d`
    /// tied to `whole`, only where the part is the low end of the same register.
    INSERT_SUBREG "insert_subreg";
    /// `d = implicit_def`: any one value.
    IMPLICIT_DEF "implicit_def";
    /// `d... = params`: the function's parameters. The first instruction of the entry block.
    PARAMS "params" WRITES UNIQUE;
    /// `results... = call site, callee, args...`. See [`CallParts`](crate::CallParts).
    CALL "call" CALL READS WRITES SETS_FLAGS FRAME;
    /// `results..., exception, selector = invoke site, callee, args..., normal, pad`. The results hold on the normal
    /// edge; the `ptr` exception and the `i32` selector hold on the edge to the pad, which is an ordinary block.
    INVOKE "invoke" CALL READS WRITES SETS_FLAGS FRAME TERMINATOR;
    /// `tail_call site, callee, args...`: a call that replaces this function's frame.
    TAIL_CALL "tail_call" CALL READS WRITES TERMINATOR;
    /// `jump block`.
    JUMP "jump" TERMINATOR;
    /// `ret values...`.
    RET "ret" TERMINATOR;
    /// `trap`: stops the program with the trap code in the flags.
    TRAP "trap" TERMINATOR;
    /// `unreachable`: a promise that control never gets here.
    UNREACHABLE "unreachable" TERMINATOR;
    /// Makes the frame and saves the callee-saved registers. Only after allocation.
    PROLOGUE "prologue" WRITES SETS_FLAGS;
    /// Undoes the prologue. Only after allocation.
    EPILOGUE "epilogue" WRITES SETS_FLAGS;

    // Selection replaces these.

    /// `branch condition, if_true, if_false`.
    BRANCH "branch" TERMINATOR;
    /// `switch value, default, case, block, ...`, with distinct constant cases.
    SWITCH "switch" TERMINATOR;
    /// `br_table index, table`, with a pointer-sized index that is promised to be in the table.
    BR_TABLE "br_table" TERMINATOR;
    /// `indirect_br address, table`: jumps to a label whose block is in the table. Before allocation a block is the
    /// successor of at most one of these, so that its edge can be split.
    INDIRECT_BR "indirect_br" TERMINATOR INDIRECT;

    /// `d = add a, b`.
    ADD "add" COMMUTES;
    /// `d = sub a, b`.
    SUB "sub";
    /// `d = mul a, b`: the low half of the product.
    MUL "mul" COMMUTES;
    /// `d = umulh a, b`: the high half of the unsigned product.
    UMULH "umulh" COMMUTES;
    /// `d = smulh a, b`: the high half of the signed product.
    SMULH "smulh" COMMUTES;
    /// `d = udiv a, b`. Traps if `b` is zero.
    UDIV "udiv" MAY_TRAP;
    /// `d = sdiv a, b`, rounding towards zero. Traps if `b` is zero or the quotient overflows.
    SDIV "sdiv" MAY_TRAP;
    /// `d = urem a, b`. Traps when `udiv` does.
    UREM "urem" MAY_TRAP;
    /// `d = srem a, b`, with the sign of `a`. Traps when `sdiv` does.
    SREM "srem" MAY_TRAP;
    /// `d = and a, b`. Of the arithmetic, only `and`, `or` and `xor` take `i1`.
    AND "and" COMMUTES;
    /// `d = or a, b`.
    OR "or" COMMUTES;
    /// `d = xor a, b`.
    XOR "xor" COMMUTES;
    /// `d = shl a, amount`. In all shifts and rotations the amount has the type of `a` and is taken modulo its width.
    SHL "shl";
    /// `d = lshr a, amount`: shifts in zeros.
    LSHR "lshr";
    /// `d = ashr a, amount`: shifts in the sign.
    ASHR "ashr";
    /// `d = rotl a, amount`.
    ROTL "rotl";
    /// `d = rotr a, amount`.
    ROTR "rotr";
    /// `d = smin a, b`.
    SMIN "smin" COMMUTES;
    /// `d = smax a, b`.
    SMAX "smax" COMMUTES;
    /// `d = umin a, b`.
    UMIN "umin" COMMUTES;
    /// `d = umax a, b`.
    UMAX "umax" COMMUTES;
    /// `d = abs a`. The most negative value gives itself.
    ABS "abs";
    /// `d = clz a`: leading zeros, the width for zero.
    CLZ "clz";
    /// `d = ctz a`: trailing zeros, the width for zero.
    CTZ "ctz";
    /// `d = popcnt a`: the bits that are set.
    POPCNT "popcnt";
    /// `d = bswap a`: the bytes in reverse order.
    BSWAP "bswap";
    /// `sum, overflowed = saddo a, b`.
    SADDO "saddo" COMMUTES;
    /// `sum, carried = uaddo a, b`.
    UADDO "uaddo" COMMUTES;
    /// `difference, overflowed = ssubo a, b`.
    SSUBO "ssubo";
    /// `difference, borrowed = usubo a, b`.
    USUBO "usubo";
    /// `product, overflowed = smulo a, b`.
    SMULO "smulo" COMMUTES;
    /// `product, overflowed = umulo a, b`.
    UMULO "umulo" COMMUTES;
    /// `d = concat low, high`: the integer of twice the width.
    CONCAT "concat";

    /// `d = fadd a, b`.
    FADD "fadd" COMMUTES;
    /// `d = fsub a, b`.
    FSUB "fsub";
    /// `d = fmul a, b`.
    FMUL "fmul" COMMUTES;
    /// `d = fdiv a, b`.
    FDIV "fdiv";
    /// `d = frem a, b`: C's `fmod`.
    FREM "frem";
    /// `d = fma a, b, c`: `a * b + c` with one rounding.
    FMA "fma";
    /// `d = fmin a, b`. A NaN loses to a number; of two zeros either may win.
    FMIN "fmin" COMMUTES;
    /// `d = fmax a, b`. A NaN loses to a number; of two zeros either may win.
    FMAX "fmax" COMMUTES;
    /// `d = copysign magnitude, sign`.
    COPYSIGN "copysign";
    /// `d = fneg a`: flips the sign bit.
    FNEG "fneg";
    /// `d = fabs a`: clears the sign bit.
    FABS "fabs";
    /// `d = sqrt a`.
    SQRT "sqrt";
    /// `d = floor a`.
    FLOOR "floor";
    /// `d = ceil a`.
    CEIL "ceil";
    /// `d = ftrunc a`: rounds towards zero.
    FTRUNC "ftrunc";
    /// `d = nearest a`: rounds to the nearest integer, ties to even.
    NEAREST "nearest";

    /// `d = icmp a, b, condition`, on integers or pointers. Comparing vectors may also give a *mask*: integers as wide
    /// as their lanes, with every bit set where the condition holds.
    ICMP "icmp";
    /// `d = fcmp a, b, condition`.
    FCMP "fcmp";
    /// `d = select condition, if_true, if_false`. Vectors take one condition, or one for each lane.
    SELECT "select";

    /// `d = freeze a`: `a` if that is defined, and otherwise some value that is the same at every use of `d`.
    FREEZE "freeze";

    /// `d = zext a`, to a wider integer.
    ZEXT "zext";
    /// `d = sext a`, to a wider integer.
    SEXT "sext";
    /// `d = trunc a`, to a narrower integer.
    TRUNC "trunc";
    /// `d = fpext a`, from `f32` to `f64`.
    FPEXT "fpext";
    /// `d = fptrunc a`, from `f64` to `f32`.
    FPTRUNC "fptrunc";
    /// `d = sitofp a`.
    SITOFP "sitofp";
    /// `d = uitofp a`.
    UITOFP "uitofp";
    /// `d = fptosi a`, towards zero. It saturates, and NaN gives zero.
    FPTOSI "fptosi";
    /// `d = fptoui a`, towards zero. It saturates, and NaN gives zero.
    FPTOUI "fptoui";
    /// `d = bitcast a`: the same bits in another type. To or from `ref` the result depends on where the object is at
    /// that moment. A `ref` that is made this way is a base and a root, whatever `a` is.
    BITCAST "bitcast";

    /// `d = ptr_add pointer, offset`, with a pointer-sized offset. From a `ref` it makes a derived pointer, which may
    /// lie outside its object.
    PTR_ADD "ptr_add";
    /// `d = derive pointer, base`: `pointer`, declared to move with the object `base`.
    DERIVE "derive";
    /// `d = base_of pointer`: the object that a `ref` moves with. That of a constant is null.
    BASE_OF "base_of";
    /// `d = compress reference, base, shift`: the `ref32` for a base, which is its distance from the `ptr` `base`, shifted
    /// right by an `Imm`. Null gives null, and unchecked it promises not to be null. No object is at `base`.
    COMPRESS "compress";
    /// `d = decompress compressed, base, shift`: the reverse. An access through null may be made from `base` instead, so
    /// where that is meant to fault, it must fault there too.
    DECOMPRESS "decompress";

    /// `d = load address, offset`, with an `Imm` offset of 32 bits. The alignment is that of the sum.
    LOAD "load" READS;
    /// `store value, address, offset`.
    STORE "store" WRITES;
    /// `old = atomic_rmw address, value, operation`, on integers of up to 64 bits.
    ATOMIC_RMW "atomic_rmw" READS WRITES;
    /// `old = cmpxchg address, expected, new`: stores `new` exactly when `old` is `expected`.
    CMPXCHG "cmpxchg" READS WRITES;
    /// `fence`, with the ordering in the flags.
    FENCE "fence" READS WRITES;
    /// `memcpy to, from, bytes`: the ranges are the same or apart. The alignment holds for both.
    MEMCPY "memcpy" READS WRITES;
    /// `memmove to, from, bytes`: the ranges may overlap.
    MEMMOVE "memmove" READS WRITES;
    /// `memset to, byte, bytes`.
    MEMSET "memset" WRITES;

    /// `d = alloca bytes`: stack memory until the function returns, with the alignment in the flags.
    ALLOCA "alloca" WRITES;
    /// `d = stack_save`: a mark for `stack_restore`.
    STACK_SAVE "stack_save" READS WRITES;
    /// `stack_restore mark`: frees what `alloca` made since the mark.
    STACK_RESTORE "stack_restore" WRITES;
    /// `d = frame_address`: this function's frame pointer.
    FRAME_ADDRESS "frame_address" READS;
    /// `d = return_address`: where this function returns to.
    RETURN_ADDRESS "return_address" READS;
    /// `va_start list`: fills the target's `va_list` for this function's unnamed arguments.
    VA_START "va_start" WRITES;
    /// `d = thread_address symbol`: this thread's copy of a thread-local. The only way to use such a symbol.
    THREAD_ADDRESS "thread_address" READS;
    /// `d = get_pinned n`: the pointer-sized value in the function's n-th pinned register, `n` being an `Imm`.
    GET_PINNED "get_pinned" READS;
    /// `set_pinned value, n`.
    SET_PINNED "set_pinned" WRITES;
    /// `d = patchable_const id`: what the runtime has last set for this `Imm` in the function, or zero. It is an `i1`, an
    /// `i32`, an `i64`, a pointer or a reference.
    PATCHABLE_CONST "patchable_const" READS;
    /// `d = faulted`: whether an access that [continues](crate::Flags::CONTINUES) has faulted, since the last `faulted`
    /// in the block. That access and the later such ones did nothing, and gave zero. No call comes between.
    FAULTED "faulted";

    // A target need not select these.

    /// `d = sadd_sat a, b`: the signed sum, or the nearest integer that fits.
    SADD_SAT "sadd_sat" COMMUTES;
    /// `d = uadd_sat a, b`: the same for the unsigned sum.
    UADD_SAT "uadd_sat" COMMUTES;
    /// `d = ssub_sat a, b`: the same for the signed difference.
    SSUB_SAT "ssub_sat";
    /// `d = usub_sat a, b`: the same for the unsigned difference.
    USUB_SAT "usub_sat";
    /// `d = uavg a, b`: the unsigned mean, rounded up.
    UAVG "uavg" COMMUTES;
    /// `d = qmul a, b`: the product of signed fractions of width `w`, `(a * b + 2^(w-2)) >> (w-1)`. It saturates.
    QMUL "qmul" COMMUTES;
    /// `d = fminimum a, b`. Minus zero is below zero. A NaN wins, and has no payload if the operands have none.
    FMINIMUM "fminimum" COMMUTES;
    /// `d = fmaximum a, b`, likewise.
    FMAXIMUM "fmaximum" COMMUTES;
    /// `d = fmuladd a, b, c`: `fma` if the target has it for scalars, and otherwise `fmul` and `fadd`.
    FMULADD "fmuladd";
    /// `d = bitselect mask, if_set, if_clear`: each bit from one of two values, by that bit of an integer. Unchecked, it
    /// promises that in each lane of the mask all bits are the same.
    BITSELECT "bitselect";
    /// `d = snarrow a`: the signed integer of half the width that is nearest to the signed `a`.
    SNARROW "snarrow";
    /// `d = unarrow a`: the unsigned integer of half the width that is nearest to the signed `a`.
    UNARROW "unarrow";
    /// `d = masked_load address, offset, mask`: a `load` of the lanes that the mask or the vector of `i1` picks, with zero
    /// in the others, which cannot fault. The address may be a vector, with one for each lane.
    MASKED_LOAD "masked_load" READS;
    /// `masked_store value, address, offset, mask`: the same for a `store`.
    MASKED_STORE "masked_store" WRITES;

    /// `d = sdot a, b`. `d` has the size of `a` in fewer lanes, each the sum of the signed products of those that it covers.
    SDOT "sdot" COMMUTES;
    /// `d = udot a, b`: the same with unsigned products.
    UDOT "udot" COMMUTES;
    /// `d = usad a, b`: the same with the distances between unsigned lanes.
    USAD "usad" COMMUTES;
    /// `d = sum vector`: the sum of its integers.
    SUM "sum";
    /// `d = bitmask vector`: the integer whose bit `n` is the top bit of lane `n`.
    BITMASK "bitmask";
    /// `d = swizzle table, indices`, on `i8x16`: each index picks a byte, or gives zero if it is 16 or more.
    SWIZZLE "swizzle";
    /// `d = splat lane`: the vector with it in every lane.
    SPLAT "splat";
    /// `d = build_vector lane...`.
    BUILD_VECTOR "build_vector";
    /// `d = extract_lane vector, index`. In both lane operations an index past the end means the last lane.
    EXTRACT_LANE "extract_lane";
    /// `d = insert_lane vector, value, index`.
    INSERT_LANE "insert_lane";
    /// `d = shuffle a, b, index...`: each `Imm` picks a lane of `a` followed by `b`. Unless they are references,
    /// -1 picks any value.
    SHUFFLE "shuffle";
}

impl Opcode {
    /// The opcode of this row of a target's instruction table.
    #[inline]
    pub const fn target(row: usize) -> Opcode {
        Opcode((GENERIC.len() + row) as u16)
    }

    /// The generic opcode with this [`index`](Self::index).
    pub(crate) const fn generic(index: usize) -> Opcode {
        Opcode(index as u16)
    }

    /// The row in the target's instruction table, unless the opcode is generic.
    #[inline]
    pub const fn row(self) -> Option<usize> {
        (self.0 as usize).checked_sub(GENERIC.len())
    }

    /// Every generic opcode.
    pub fn all_generic() -> impl Iterator<Item = Opcode> {
        (0..GENERIC.len() as u16).map(Opcode)
    }

    /// A dense number, generic opcodes first.
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// Whether the opcode may appear after selection.
    #[inline]
    pub const fn survives_selection(self) -> bool {
        self.0 <= Opcode::EPILOGUE.0 || self.row().is_some()
    }

    /// Whether a target selects it only if it [says so](crate::Target::selects), even on scalars.
    #[inline]
    pub const fn is_optional(self) -> bool {
        Opcode::SADD_SAT.0 <= self.0 && self.0 <= Opcode::SHUFFLE.0
    }

    /// Whether this is `call`, `invoke` or `tail_call`.
    #[inline]
    pub const fn is_call(self) -> bool {
        matches!(self, Opcode::CALL | Opcode::INVOKE | Opcode::TAIL_CALL)
    }

    /// Whether each reference that it defines is a base: it comes from outside the function, or is made to be one.
    #[inline]
    pub const fn yields_bases(self) -> bool {
        use Opcode as O;
        matches!(self, O::PARAMS | O::CALL | O::INVOKE | O::LOAD | O::ATOMIC_RMW | O::CMPXCHG | O::BITCAST | O::BASE_OF)
            || matches!(self, O::COMPRESS | O::DECOMPRESS | O::PATCHABLE_CONST)
    }

    /// Whether its first two uses may be exchanged. It must be generic.
    #[inline]
    pub const fn commutes(self) -> bool {
        GENERIC[self.index()].traits.contains(Traits::COMMUTES)
    }

    /// The description, given the target's table. Generic code may pass an empty one.
    #[inline]
    pub fn desc(self, table: &[InstDesc]) -> &InstDesc {
        match self.row() {
            Some(row) => &table[row],
            None => &GENERIC[self.index()],
        }
    }
}

impl fmt::Debug for Opcode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row() {
            Some(row) => write!(out, "row{row}"),
            None => out.write_str(GENERIC[self.index()].name),
        }
    }
}
