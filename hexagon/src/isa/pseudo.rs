//! Instructions that have no one encoding. The emitter expands them.

use tiedown_mir::{InstDesc, Opcode, RegClass, RegSet, Role, Spec, Traits};

use crate::registers::{ARGUMENT, LOW_SINGLE, PAIR, PREDICATE, SINGLE};

const fn early(class: RegClass) -> Spec {
    Spec::Reg(class, Role::DEF.union(Role::EARLY), None)
}

const WORD: Spec = Spec::read(SINGLE);
const TIED_WORD: Spec = Spec::Reg(SINGLE, Role::TIED, None);
const RESULT: Spec = Spec::write(SINGLE);
const COUNT: Spec = Spec::Imm(0, u32::MAX as i64);
const RESERVED: Spec = Spec::Imm(24, 30);

macro_rules! pseudos {
    ($($(#[$meta:meta])* $name:ident [$($operand:expr),*] $($trait:ident)*;)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Number { $($name),* }
        $($(#[$meta])* pub(crate) const $name: Opcode = Opcode::target(Number::$name as usize);)*
        pub(super) const DESCS: &[InstDesc] = &[$(InstDesc {
            name: stringify!($name),
            traits: Traits::empty()$(.union(Traits::$trait))*,
            operands: &[$($operand),*],
            clobbers: RegSet::EMPTY,
        }),*];
    };
}

pseudos! {
    /// `JUMP_IF predicate, if_true, if_false`.
    JUMP_IF [Spec::read(PREDICATE), Spec::Block, Spec::Block] TERMINATOR;
    /// `JUMP_TABLE index, table`.
    JUMP_TABLE [WORD, Spec::Table] TERMINATOR;
    /// `JUMP_INDIRECT address, table`.
    JUMP_INDIRECT [WORD, Spec::Table] TERMINATOR INDIRECT;
    /// `START_LOOP count, loop`: the `END_LOOP` with the same number goes round `count - 1` times.
    START_LOOP [WORD, COUNT] WRITES;
    /// `START_LOOP_IMM count, loop`.
    START_LOOP_IMM [Spec::Imm(1, 1023), COUNT] WRITES;
    /// `END_LOOP loop, again, done`.
    END_LOOP [COUNT, Spec::Block, Spec::Block] TERMINATOR READS WRITES UNIQUE;
    /// `old, temporary = COMPARE_SWAP address, expected, new`.
    COMPARE_SWAP [early(SINGLE), early(PREDICATE), WORD, WORD, WORD] READS WRITES;
    /// The same for a pair.
    COMPARE_SWAP64 [early(PAIR), early(PREDICATE), WORD, Spec::read(PAIR), Spec::read(PAIR)] READS WRITES;
    /// `estimate, scale, temporary = RECIPROCAL a, b`: `SFRECIPA`, with the scale in a word. A spilled predicate keeps
/// only one bit.
RECIPROCAL [RESULT, RESULT, Spec::write(PREDICATE), WORD, WORD];
/// `d, temporary = SCALED_FMA sum, a, b, scale`: `SFFMA_SCALE`, with the scale in a word.
SCALED_FMA [Spec::Reg(SINGLE, Role::DEF.union(Role::TIED), None), Spec::write(PREDICATE), TIED_WORD, WORD, WORD, WORD];
/// `d = READ_RESERVED n`: the value of `r<n>`, which is not allocated.
    READ_RESERVED [RESULT, RESERVED] READS;
    /// `WRITE_RESERVED value, n`.
    WRITE_RESERVED [WORD, RESERVED] WRITES SETS_PINNED;
    /// `d = READ_FRAME n`: the stack or frame pointer, once the frame exists.
    READ_FRAME [RESULT, RESERVED] READS FRAME;
    /// `RESET_STACK mark`.
    RESET_STACK [WORD] WRITES FRAME;
    /// `d = GROW_STACK bytes, alignment`.
    GROW_STACK [RESULT, WORD, COUNT] WRITES FRAME;
    /// `d = THREAD_ADDRESS symbol`, in the executable's own thread-local block.
    THREAD_ADDRESS [RESULT, Spec::Constant] READS;
    /// `d = ADD_LOW a, b`: an `ADD` in the registers that a duplex can name.
    ADD_LOW [Spec::write(LOW_SINGLE), Spec::read(LOW_SINGLE), Spec::read(LOW_SINGLE)] COMMUTES;
    /// `d = ADD_ARG a, b`: an `ADD` that reads only argument registers.
    ADD_ARG [RESULT, Spec::read(ARGUMENT), Spec::read(ARGUMENT)] COMMUTES;
}

pub(super) const END: usize = DESCS.len();
