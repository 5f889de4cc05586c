//! One machine instruction with its operands, and its bits.

use tiedown_mir::{Inst, Opcode, PReg, Symbol};

use crate::isa::{self, Field, Kind, Letter, Row, Shape, Variant};
use crate::registers::{self, FP, LR, PAIRS, PREDICATES, SP};

/// A set of indivisible registers: a bit for each single, then one for each predicate.
pub(crate) type Units = u64;

pub(crate) const FIRST_PREDICATE_UNIT: usize = 32;
pub(crate) const UNIT_COUNT: usize = 36;

/// The units that `reg` covers.
#[inline]
pub(crate) const fn units(reg: PReg) -> Units {
    let number = registers::number(reg);
    match (PAIRS.contains(reg), PREDICATES.contains(reg)) {
        (true, _) => 3 << number,
        (_, true) => predicate_unit(number),
        _ => 1 << number,
    }
}

#[inline]
pub(crate) const fn predicate_unit(number: u8) -> Units {
    1 << FIRST_PREDICATE_UNIT << number
}

/// The index of each unit in a set.
#[inline]
pub(crate) fn each(mut set: Units) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let unit = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(unit)
    })
}

/// Whether a four-bit field can name the register.
#[inline]
pub(crate) const fn is_low(number: u8) -> bool {
    number & 8 == 0
}

/// What the field `i` is relative to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Referent {
    Nothing,
    /// The field holds the addend.
    Symbol(Symbol),
    /// The symbol's offset from the thread pointer.
    Thread(Symbol),
    /// A piece of this function. The field holds a bound on the distance.
    Piece(u32),
}

/// What an instruction's order depends on, besides its registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// Nothing: it computes, or loads what is always there.
    Free,
    /// Other accesses to spill slots and saved registers, to which nothing points.
    Spill,
    /// Other accesses to memory that may be the same.
    Memory,
    /// It follows every earlier access and comes before every later one, in a packet apart from them.
    Strict,
    /// It changes the frame or other state, so it stays on its path and after every earlier access.
    Frame,
}

/// The condition of a predicated instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Guard {
    pub predicate: u8,
    pub negated: bool,
}

impl Guard {
    pub(crate) fn inverse(self) -> Guard {
        Guard { negated: !self.negated, ..self }
    }

    pub(crate) fn unit(self) -> usize {
        FIRST_PREDICATE_UNIT + usize::from(self.predicate)
    }
}

/// An instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Op {
    pub opcode: Opcode,
    pub kind: Kind,
    pub regs: [u8; Letter::I as usize],
    pub numbers: [i32; 3],
    pub guarded: bool,
    pub negated: bool,
    /// The guard is written in the same packet.
    pub dot_new: bool,
    pub likely: bool,
    /// A constant extender comes before it. For a [`Referent::Piece`], there is room for one.
    pub extended: bool,
    pub referent: Referent,
    pub order: Order,
    pub reads: Units,
    pub writes: Units,
    /// What it was made from.
    pub inst: Inst,
}

impl Op {
    /// The instruction whose fields, in the order of the row's text, hold `values`.
    #[inline]
    pub(crate) fn new(opcode: Opcode, values: &[i32]) -> Op {
        let mut op = Op::blank(opcode);
        let fields = op.row().fields();
        debug_assert_eq!(fields.len(), values.len(), "{}", op.row().name);
        fields.iter().zip(values).for_each(|(field, &value)| op.set(field.letter, value));
        op.becomes(opcode)
    }

    /// An instruction to [`set`](Self::set) the fields of, which then [`becomes`](Self::becomes) itself.
    #[inline]
    pub(crate) fn blank(opcode: Opcode) -> Op {
        Op {
            opcode,
            kind: Kind::Alu,
            regs: [0; Letter::I as usize],
            numbers: [0; 3],
            guarded: false,
            negated: false,
            dot_new: false,
            likely: false,
            extended: false,
            referent: Referent::Nothing,
            order: Order::Free,
            reads: 0,
            writes: 0,
            inst: Inst::NONE,
        }
    }

    #[inline]
    pub(crate) fn row(&self) -> &'static Row {
        isa::row(self.opcode)
    }

    #[inline]
    pub(crate) fn reg(&self, letter: Letter) -> u8 {
        self.regs[letter as usize]
    }

    #[inline]
    pub(crate) fn get(&self, letter: Letter) -> i32 {
        match (letter as usize).checked_sub(Letter::I as usize) {
            Some(index) => self.numbers[index],
            None => self.reg(letter).into(),
        }
    }

    #[inline]
    pub(crate) fn set(&mut self, letter: Letter, value: i32) {
        match (letter as usize).checked_sub(Letter::I as usize) {
            Some(index) => self.numbers[index] = value,
            None => self.regs[letter as usize] = value as u8,
        }
    }

    #[inline]
    pub(crate) fn with(mut self, letter: Letter, value: i32) -> Op {
        self.set(letter, value);
        self
    }

    #[inline]
    pub(crate) fn ordered(self, order: Order) -> Op {
        Op { order, ..self }
    }

    pub(crate) fn referring(self, referent: Referent) -> Op {
        Op { referent, ..self }.becomes(self.opcode)
    }

    /// The same fields under `opcode`, with all that follows from them.
    pub(crate) fn becomes(mut self, opcode: Opcode) -> Op {
        let row = isa::row(opcode);
        (self.opcode, self.kind, self.guarded) = (opcode, row.kind, row.new_bit != 0);
        (self.reads, self.writes) = implicit(opcode);
        for field in row.fields() {
            let covered = match field.shape {
                Shape::Single | Shape::New => 1 << self.reg(field.letter),
                Shape::Pair => 3 << self.reg(field.letter),
                Shape::Predicate => predicate_unit(self.reg(field.letter)),
                _ => continue,
            };
            self.writes |= if matches!(field.letter, Letter::D | Letter::E | Letter::X) { covered } else { 0 };
            self.reads |= if matches!(field.letter, Letter::D | Letter::E) { 0 } else { covered };
        }
        self.extended = row.extendable.is_some_and(|field| match self.referent {
            Referent::Nothing => !field.holds(self.get(Letter::I)),
            Referent::Piece(_) => field.shape != Shape::Target || !field.holds(self.get(Letter::I)),
            Referent::Symbol(symbol) => field.shape != Shape::Target || symbol.reach() == tiedown_mir::Reach::Far,
            Referent::Thread(_) => true,
        });
        self
    }

    /// The same with the single register `to` for `from`, in the fields that `chosen` accepts.
    pub(crate) fn replacing(&self, from: u8, to: u8, chosen: impl Fn(Letter) -> bool) -> Op {
        let singles = self.row().fields().iter().filter(|field| field.shape == Shape::Single);
        let named = singles.filter(|field| self.reg(field.letter) == from && chosen(field.letter));
        let mut op = named.fold(*self, |op, field| op.with(field.letter, to.into())).becomes(self.opcode);
        op.reads |= self.reads & units(SP);
        op
    }

    #[inline]
    pub(crate) fn guard(&self) -> Option<Guard> {
        self.guarded.then(|| Guard { predicate: self.reg(Letter::G), negated: self.negated })
    }

    /// The same under `guard`, if there is such a form. It may need an extender that this does not.
    #[inline]
    pub(crate) fn under(&self, guard: Guard) -> Option<Op> {
        let opcode = self.row().variant(Variant::If)?;
        // No relocation suits the narrower field of a predicated addition.
        if self.referent != Referent::Nothing && self.opcode == isa::ADDI {
            return None;
        }
        Some(Op { negated: guard.negated, ..*self }.with(Letter::G, guard.predicate.into()).becomes(opcode))
    }

    /// Whether running it on a path that does not need it is harmless, if what it writes is dead there.
    #[inline]
    pub(crate) fn is_harmless(&self) -> bool {
        // Floating point sets sticky exception flags.
        self.kind != Kind::Float && (self.order == Order::Free || self.order == Order::Spill && self.kind == Kind::Load)
    }

    /// The register that a new-value store or jump in the same packet may take from it.
    #[inline]
    pub(crate) fn new_value(&self) -> Option<u8> {
        let result = self.row().fields().get(usize::from(self.guarded)).filter(|field| field.shape == Shape::Single)?;
        let is_result = result.letter == Letter::D || result.letter == Letter::X && !self.kind.stores();
        is_result.then(|| self.reg(result.letter))
    }

    /// Whether the predicate that it writes may guard an instruction in the same packet.
    #[inline]
    pub(crate) fn gives_new_predicate(&self) -> bool {
        !self.guarded && self.kind != Kind::Solo && self.opcode != isa::SFRECIPA
    }

    /// How many words it takes.
    #[inline]
    pub(crate) fn words(&self) -> u32 {
        1 + u32::from(self.extended)
    }

    /// Its word without the parse bits. A new value comes from the instruction `distance` before it.
    #[inline]
    pub(crate) fn encode(&self, distance: u32) -> u32 {
        let row = self.row();
        let flag = |set: bool, bit| if set { bit } else { 0 };
        let flags =
            flag(self.negated, row.negate_bit) | flag(self.dot_new, row.new_bit) | flag(self.likely, row.hint_bit);
        row.fields().iter().fold(row.bits | flags, |word, &field| {
            let value = self.get(field.letter);
            word | field.deposit(match field.shape {
                Shape::Single if field.width == 4 => (value & 7 | value >> 1 & 8) as u32,
                Shape::Pair if field.width == 3 => (value >> 1 & 3 | value >> 2 & 4) as u32,
                Shape::New => distance << 1,
                _ if field.letter == Letter::I && self.referent != Referent::Nothing => 0,
                _ => stored(field, value, self.extended && field.letter == Letter::I),
            })
        })
    }
}

/// What a field holds of `value`: with an extender, only the low six bits, unscaled.
#[inline]
pub(crate) fn stored(field: Field, value: i32, extended: bool) -> u32 {
    (if extended { value & 63 } else { value >> field.shift }) as u32
}

/// The extender that holds all but the low six bits of `value`, without its parse bits.
#[inline]
pub(crate) fn extender(value: i32) -> u32 {
    let value = value as u32;
    value >> 6 & 0x3fff | value >> 20 << 16
}

/// The registers that a row reads and writes with no field for them.
#[inline]
fn implicit(opcode: Opcode) -> (Units, Units) {
    const FRAME: Units = units(SP) | units(FP) | units(LR);
    match opcode {
        isa::ALLOCFRAME | isa::HALF_ALLOCFRAME => (FRAME, units(SP) | units(FP)),
        isa::DEALLOCFRAME | isa::DEALLOC_RETURN | isa::HALF_DEALLOCFRAME | isa::HALF_DEALLOC_RETURN => {
            (units(FP), FRAME)
        }
        isa::CALL_DIRECT | isa::CALL_REG => (0, units(LR)),
        isa::HALF_CMPEQI => (0, predicate_unit(0)),
        _ => match isa::row(opcode).text.as_bytes() {
            &[b'p', digit, b' ', ..] => (0, predicate_unit(digit - b'0')),
            _ => (0, 0),
        },
    }
}
