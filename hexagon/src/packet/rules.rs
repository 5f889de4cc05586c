//! Which instructions may share a packet, and in what order. The scheduler and the validator both ask here.

use arrayvec::ArrayVec;

use super::{MAX_WORDS, Op, Packet, predicate_unit};
use crate::isa::{self, Kind, Letter, Shape};

/// What the instructions of a packet use up: a four-bit count for each resource.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage(u32);

const WORD: u32 = 1;
/// Slots 2 and 3.
const HIGH: u32 = 1 << 4;
/// Slots 0 and 1.
const LOW: u32 = 1 << 8;
const SLOT_2: u32 = 1 << 12;
/// Slot 3's control unit, which the late jumps of slot 0 also need.
const CONTROL: u32 = 1 << 16;
/// Two stores pair up, but no store joins another instruction that must have slot 0.
const STORE: u32 = 1 << 20;
/// Two direct jumps pair up, but no other branch joins one.
const BRANCH: u32 = 1 << 24;

const CAPACITY: u32 = MAX_WORDS as u32 * WORD + 2 * HIGH + 2 * LOW + SLOT_2 + CONTROL + 2 * STORE + 2 * BRANCH;

/// The slots that a class may take, a bit for each, and what it uses besides its words.
const fn needs(kind: Kind) -> (u8, u32) {
    match kind {
        Kind::Alu => (0b1111, 0),
        Kind::Wide | Kind::Float => (0b1100, HIGH),
        Kind::Load | Kind::Simple | Kind::Load1 | Kind::Load2 => (0b0011, LOW),
        Kind::Store | Kind::Store1 | Kind::Store2 => (0b0011, LOW + STORE),
        Kind::LoneStore | Kind::Update => (0b0001, LOW + 2 * STORE),
        Kind::Solo => (0b0001, CAPACITY - WORD),
        Kind::Jump | Kind::Compound => (0b1100, HIGH + BRANCH),
        Kind::Call => (0b1100, HIGH + 2 * BRANCH),
        Kind::JumpReg | Kind::CallReg => (0b0100, HIGH + SLOT_2 + 2 * BRANCH),
        Kind::NewJump | Kind::Return => (0b0001, LOW + 2 * STORE + 2 * BRANCH + CONTROL),
        Kind::Control => (0b1000, HIGH + CONTROL),
    }
}

impl Usage {
    /// The usage with `op` added, if the packet has room for it.
    #[inline]
    pub(crate) fn with(self, op: &Op) -> Option<Usage> {
        self.adding(op.words() * WORD + needs(op.kind).1)
    }

    /// The usage once the packet ends a hardware loop, which counts as its only branch.
    pub(crate) fn ending_loop(self) -> Option<Usage> {
        self.adding(2 * BRANCH)
    }

    #[inline]
    fn adding(self, more: u32) -> Option<Usage> {
        // The bias carries into a count's top bit exactly when the count passes its capacity.
        let sum = self.0 + more;
        ((sum + (0x0777_7777 - CAPACITY)) & 0x0888_8888 == 0).then_some(Usage(sum))
    }
}

/// Whether a class needs slot 0 or 1, both of which a duplex takes.
pub(crate) fn needs_low_slot(kind: Kind) -> bool {
    needs(kind).0 & 0b1100 == 0
}

/// Puts instructions that fit one packet, given in program order, in the order of their slots, highest first. Two
/// jumps, or two stores, keep their order, which is the one that they take effect in.
pub(crate) fn arrange<'a>(ops: &[&'a Op], before_duplex: bool) -> ArrayVec<&'a Op, MAX_WORDS> {
    if let [only] = ops {
        return ArrayVec::from_iter([*only]);
    }
    let mut slots = [None; MAX_WORDS];
    // The choosiest go first. A lone store must have slot 0.
    let rank = |op: &Op| match needs(op.kind).0 {
        0b1111 => 3,
        0b1100 => 2,
        0b0011 if op.kind == Kind::Store => 1,
        0b0011 => 2,
        _ => 0,
    };
    for round in 0..4 {
        for &op in ops.iter().rev().filter(|op| rank(op) == round) {
            let allowed = needs(op.kind).0;
            let free = (if before_duplex { 2 } else { 0 }..MAX_WORDS)
                .find(|&slot| allowed >> slot & 1 != 0 && slots[slot].is_none());
            slots[free.expect("the usage of a packet leaves each instruction a slot")] = Some(op);
        }
    }
    slots.into_iter().rev().flatten().collect()
}

/// The rule that a decoded packet breaks, if any.
pub(crate) fn validate(packet: &Packet) -> Result<(), &'static str> {
    let ops = &packet.ops[..];
    let require = |holds: bool, rule| if holds { Ok(()) } else { Err(rule) };
    let start = if packet.ends_loop { Usage::default().ending_loop() } else { Some(Usage::default()) };
    let usage = ops.iter().fold(start, |usage, op| usage?.with(op));
    require(usage.is_some(), "it has more instructions of a class than there are slots for")?;

    let mut free = 0b1111;
    for op in ops {
        let slot = (needs(op.kind).0 & free).checked_ilog2().ok_or("its words are not in slot order")?;
        free &= (1 << slot) - 1;
    }
    let store = |op: &Op| matches!(op.kind, Kind::Store | Kind::Store1 | Kind::Store2);
    require(!ops.iter().any(store) || ops.last().is_some_and(store), "a lone store is not in slot 0")?;

    let returns = |op: &&Op| matches!(op.opcode, isa::HALF_RETURN | isa::HALF_DEALLOC_RETURN);
    let mut branches = ops.iter().filter(|op| op.kind.branches() || returns(op));
    if let Some(first) = branches.next() {
        require(!packet.ends_loop, "it both branches and ends a loop")?;
        let second = branches.next();
        require(second.is_none() || first.row().negate_bit != 0, "the first of two jumps is unconditional")?;
        require(!second.as_ref().is_some_and(returns), "a return shares it with a jump")?;
    }
    let sets_loop = |op: &Op| matches!(op.opcode, isa::LOOP0 | isa::LOOP0_IMM);
    require(!packet.ends_loop || !ops.iter().any(sets_loop), "it both starts and ends a loop")?;

    for (index, op) in ops.iter().enumerate() {
        for other in ops[..index].iter().filter(|other| other.writes & op.writes != 0) {
            let exclusive = op.guarded && other.guard() == op.guard().map(|guard| guard.inverse());
            require(exclusive && other.dot_new == op.dot_new, "it writes a register twice")?;
        }
        if op.dot_new {
            let gives =
                |other: &Op| other.writes & predicate_unit(op.reg(Letter::G)) != 0 && other.gives_new_predicate();
            require(ops.iter().any(gives), "a .new predicate has no producer")?;
        }
        if op.row().fields().iter().any(|field| field.shape == Shape::New) {
            require(ops[..index].iter().any(|producer| feeds(producer, op)), "a .new value has no fit producer")?;
        }
    }
    Ok(())
}

/// Whether `consumer`, a new-value store or jump, may take its field `t` from `producer` in the same packet.
#[inline]
pub(crate) fn feeds(producer: &Op, consumer: &Op) -> bool {
    let same_guard = producer.guard() == consumer.guard() && producer.dot_new == consumer.dot_new;
    producer.new_value() == Some(consumer.reg(Letter::T))
        && (!producer.guarded || same_guard)
        && !(producer.kind == Kind::Float && consumer.kind == Kind::NewJump)
}
