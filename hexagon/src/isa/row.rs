//! One encoding, and the compile-time parsing of its bits and its assembly text into fields.
//!
//! In the text, `Rd`, `Rdd` and `Pd` are a single, a pair and a predicate in the field `d`; `Nt` is a register written
//! in the same packet; `#s4:2` is a signed number of four bits that counts in fours; `@9` is a jump target. A number
//! in capitals, or a target, is the field `i` and takes a constant extender; `#A` always has one. Other numbers are
//! `j`, then `k`. The bits `n`, `w` and `h` negate the condition (`?`, `Pg`), make it `.new`, and hint `:t` (`:?`).

use tiedown_mir::Opcode;

/// The class of an instruction, which decides the slots that it may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Alu,
    Wide,
    Float,
    Load,
    Store,
    /// A store that shares its packet with no other.
    LoneStore,
    /// Reads and writes memory.
    Update,
    /// Has a packet to itself.
    Solo,
    Jump,
    JumpReg,
    Call,
    CallReg,
    /// Compares a register that its own packet writes, and jumps.
    NewJump,
    Compound,
    Return,
    /// Uses a control register.
    Control,
    // The groups of half-size forms.
    Simple,
    Load1,
    Load2,
    Store1,
    Store2,
}

impl Kind {
    pub(crate) const fn branches(self) -> bool {
        self as u8 >= Kind::Jump as u8 && self as u8 <= Kind::Return as u8
    }

    pub(crate) const fn is_half(self) -> bool {
        self as u8 >= Kind::Simple as u8
    }

    pub(crate) const fn loads(self) -> bool {
        matches!(self, Kind::Load | Kind::Update | Kind::Solo | Kind::Return)
    }

    pub(crate) const fn stores(self) -> bool {
        matches!(self, Kind::Store | Kind::LoneStore | Kind::Update | Kind::Solo)
    }
}

/// The name of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Letter {
    /// Written.
    D,
    /// Written too.
    E,
    /// Read and written.
    X,
    S,
    T,
    U,
    /// The predicate that guards the instruction.
    G,
    I,
    J,
    K,
}

const LETTERS: [(u8, Letter); 10] = {
    use Letter::*;
    [(b'd', D), (b'e', E), (b'x', X), (b's', S), (b't', T), (b'u', U), (b'g', G), (b'i', I), (b'j', J), (b'k', K)]
};

/// What a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    Single,
    Pair,
    Predicate,
    New,
    Signed,
    Unsigned,
    Absolute,
    Target,
}

/// An operand's bits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    pub letter: Letter,
    pub shape: Shape,
    /// A number is stored without this many low bits, which must be zero.
    pub shift: u8,
    pub width: u8,
    pub mask: u32,
}

impl Field {
    const UNUSED: Field = Field { letter: Letter::K, shape: Shape::Unsigned, shift: 0, width: 0, mask: 0 };

    /// The least and greatest numbers that fit with no extender.
    pub(crate) const fn range(self) -> (i32, i32) {
        let signed = matches!(self.shape, Shape::Signed | Shape::Target);
        let count = 1 << (self.width - signed as u8);
        (if signed { -count << self.shift } else { 0 }, (count - 1) << self.shift)
    }

    /// `value` spread over the field's bits, lowest first.
    #[inline]
    pub(crate) fn deposit(self, mut value: u32) -> u32 {
        let (mut mask, mut word) = (self.mask, 0);
        while mask != 0 {
            let start = mask.trailing_zeros();
            let run = mask & !(mask + (1 << start));
            word |= value << start & run;
            value >>= (mask >> start).trailing_ones();
            mask ^= run;
        }
        word
    }

    /// The field's bits in `word`, gathered.
    pub(crate) fn extract(self, word: u32) -> u32 {
        (0..32).rev().filter(|bit| self.mask >> bit & 1 != 0).fold(0, |value, bit| value << 1 | word >> bit & 1)
    }

    /// Whether a number fits with no extender.
    #[inline]
    pub(crate) fn holds(self, number: i32) -> bool {
        let (least, greatest) = self.range();
        self.shape != Shape::Absolute && (least..=greatest).contains(&number) && number & ((1 << self.shift) - 1) == 0
    }
}

/// A piece of a row's text.
pub(crate) enum Token {
    Literal(u8),
    Field(Field),
    Negation,
    Hint,
}

/// Reads a row's text.
pub(crate) struct Tokens {
    text: &'static [u8],
    at: usize,
    next_number: Letter,
}

impl Tokens {
    pub(crate) const fn new(text: &'static str) -> Self {
        Tokens { text: text.as_bytes(), at: 0, next_number: Letter::J }
    }

    const fn peek(&self) -> u8 {
        if self.at < self.text.len() { self.text[self.at] } else { 0 }
    }

    const fn take(&mut self) -> u8 {
        let byte = self.peek();
        self.at += 1;
        byte
    }

    const fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.at += found as usize;
        found
    }

    const fn digits(&mut self) -> u8 {
        let mut number = 0;
        while self.peek().is_ascii_digit() {
            number = number * 10 + (self.take() - b'0');
        }
        number
    }

    /// The next token. A field has no mask yet.
    pub(crate) const fn next(&mut self) -> Option<Token> {
        let mut field = Field::UNUSED;
        match self.take() {
            0 => return None,
            b'?' => return Some(Token::Negation),
            b':' if self.eat(b'?') => return Some(Token::Hint),
            prefix @ (b'R' | b'P' | b'N') => {
                let (name, mut index) = (self.take(), 0);
                while LETTERS[index].0 != name {
                    index += 1;
                }
                field.letter = LETTERS[index].1;
                field.shape = match prefix {
                    b'P' => Shape::Predicate,
                    b'N' => Shape::New,
                    _ if self.eat(name) => Shape::Pair,
                    _ => Shape::Single,
                };
            }
            b'@' => {
                (field.letter, field.shape, field.shift, field.width) = (Letter::I, Shape::Target, 2, self.digits())
            }
            b'#' if self.peek().is_ascii_alphabetic() => {
                let sort = self.take();
                field.shape = match sort.to_ascii_lowercase() {
                    b's' => Shape::Signed,
                    b'u' => Shape::Unsigned,
                    _ => Shape::Absolute,
                };
                field.letter = Letter::I;
                if sort.is_ascii_lowercase() {
                    field.letter = std::mem::replace(&mut self.next_number, Letter::K);
                }
                field.width = self.digits();
                field.shift = if self.eat(b':') { self.digits() } else { 0 };
            }
            literal => return Some(Token::Literal(literal)),
        }
        Some(Token::Field(field))
    }
}

/// Another row that does the same work, named by a suffix to this row's name.
#[derive(Clone, Copy)]
pub(crate) enum Variant {
    /// Under a predicate.
    If,
    /// Storing a value that the same packet makes.
    New,
    /// At a register plus a shifted register.
    Indexed,
    /// At a constant address.
    Absolute,
    /// At a constant address plus a shifted register.
    Scaled,
    /// At a register, which it then advances.
    Post,
}

pub(super) const SUFFIXES: [&str; 6] = ["_IF", "_NEW", "_INDEXED", "_ABS", "_SCALED", "_POST"];

/// One encoding.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Row {
    pub name: &'static str,
    pub text: &'static str,
    pub kind: Kind,
    /// The word with every field zero.
    pub bits: u32,
    /// The bits that tell this row from every other.
    pub fixed: u32,
    pub negate_bit: u32,
    pub new_bit: u32,
    pub hint_bit: u32,
    /// The field `i`.
    pub extendable: Option<Field>,
    /// How many bytes a `mem` operation moves; zero for any other.
    pub bytes: u8,
    field_count: u8,
    fields: [Field; 5],
    pub(super) variants: [Option<Opcode>; SUFFIXES.len()],
}

const fn mask(pattern: &str, name: u8) -> u32 {
    let (mut rest, mut mask) = (pattern.as_bytes(), 0);
    while let [first, others @ ..] = rest {
        (rest, mask) = (others, mask << 1 | (*first == name) as u32);
    }
    mask
}

const fn access_bytes(mut text: &[u8]) -> u8 {
    while let [_, rest @ ..] = text {
        if let [b'm', b'e', b'm', b'u', size, ..] | [b'm', b'e', b'm', size, ..] = text {
            return match size {
                b'b' => 1,
                b'h' => 2,
                b'w' => 4,
                _ => 8,
            };
        }
        text = rest;
    }
    0
}

impl Row {
    pub(super) const fn new(name: &'static str, kind: Kind, pattern: &'static str, text: &'static str) -> Row {
        assert!(pattern.len() == if kind.is_half() { 13 } else { 32 });
        let mut row = Row {
            name,
            text,
            kind,
            bits: mask(pattern, b'1'),
            fixed: mask(pattern, b'0') | mask(pattern, b'1'),
            negate_bit: mask(pattern, b'n'),
            new_bit: mask(pattern, b'w'),
            hint_bit: mask(pattern, b'h'),
            extendable: None,
            bytes: access_bytes(text.as_bytes()),
            field_count: 0,
            fields: [Field::UNUSED; 5],
            variants: [None; SUFFIXES.len()],
        };
        let mut tokens = Tokens::new(text);
        while let Some(token) = tokens.next() {
            let Token::Field(mut field) = token else { continue };
            field.mask = mask(pattern, LETTERS[field.letter as usize].0);
            let width = field.mask.count_ones() as u8;
            assert!(width != 0 && (field.width == 0 || field.width == width), "the text and the bits disagree");
            field.width = width;
            if matches!(field.letter, Letter::I) {
                row.extendable = Some(field);
            }
            if row.field(field.letter).is_none() {
                row.fields[row.field_count as usize] = field;
                row.field_count += 1;
            }
        }
        row
    }

    /// The fields, in the order of the text.
    #[inline]
    pub(crate) const fn fields(&self) -> &[Field] {
        self.fields.split_at(self.field_count as usize).0
    }

    pub(crate) const fn field(&self, letter: Letter) -> Option<Field> {
        let mut rest = self.fields();
        while let [first, others @ ..] = rest {
            if first.letter as u8 == letter as u8 {
                return Some(*first);
            }
            rest = others;
        }
        None
    }

    #[inline]
    pub(crate) const fn variant(&self, variant: Variant) -> Option<Opcode> {
        self.variants[variant as usize]
    }
}
