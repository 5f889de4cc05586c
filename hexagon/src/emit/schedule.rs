//! Fills packets.
//!
//! Instructions are taken in program order, and each goes into the earliest packet of its region that its
//! dependences allow and that has room. That takes one pass and no graph. An instruction passes a branch if it is
//! harmless on the other path, or else under the opposite predicate, but only into room that is spare.

use arrayvec::ArrayVec;
use tiedown_mir::Inst;

use super::listing::{Exit, Listing, PieceId};
use super::memory::Accesses;
use super::regions::Regions;
use crate::isa::{self, Kind, Letter, Variant};
use crate::packet::{Guard, MAX_WORDS, Op, Order, Referent, UNIT_COUNT, Units, Usage, each, feeds};

/// How many of the latest packets may still be filled, which keeps scheduling linear.
const OPEN_PACKETS: u32 = 24;
/// How many branches an instruction may pass.
const OPEN_EXITS: usize = 3;

/// A packet that is being filled.
#[derive(Default)]
pub(super) struct Bundle {
    /// Indices into [`Scheduler::ops`], in program order.
    pub ops: ArrayVec<u32, MAX_WORDS>,
    usage: Usage,
    pub ends_loop: bool,
}

/// The latest write of a register.
#[derive(Clone, Copy)]
struct Write {
    /// The first packet that sees it.
    ready: u32,
    /// The instruction, unless it shares the write with another or is gone.
    by: Option<u32>,
    /// Differs from that of every other write.
    version: u32,
    /// Its guard, with the version of the predicate.
    guard: Option<(Guard, u32)>,
}

/// A branch out of the region.
#[derive(Clone, Copy)]
struct SideExit {
    packet: u32,
    /// What holds if control stays, with the version of the predicate.
    stays: Option<(Guard, u32)>,
    live: Units,
}

pub(super) struct Scheduler {
    pub ops: Vec<Op>,
    pub bundles: Vec<Bundle>,
    /// Each region's first piece and first packet.
    pub starts: Vec<(PieceId, u32)>,
    /// No instruction may go before this packet.
    floor: u32,
    written: [Write; UNIT_COUNT],
    /// The latest packet that reads each register.
    read: [u32; UNIT_COUNT],
    exits: ArrayVec<SideExit, OPEN_EXITS>,
    accesses: Accesses,
}

const NEVER: Write = Write { ready: 0, by: None, version: 0, guard: None };

impl Default for Scheduler {
    fn default() -> Self {
        let (ops, bundles, starts, exits, accesses) = Default::default();
        Scheduler {
            ops,
            bundles,
            starts,
            floor: 0,
            written: [NEVER; UNIT_COUNT],
            read: [0; UNIT_COUNT],
            exits,
            accesses,
        }
    }
}

impl Scheduler {
    pub(super) fn run(&mut self, listing: &Listing, regions: &Regions) {
        self.ops.clear();
        self.bundles.clear();
        self.starts.clear();
        (self.written, self.read) = ([NEVER; UNIT_COUNT], [0; UNIT_COUNT]);
        for (index, &(id, starts)) in regions.order.iter().enumerate() {
            if starts {
                self.close();
                self.starts.push((id, self.floor));
            }
            let aimed = |op: Op, to| {
                Op { referent: Referent::Piece(to), ..op }.with(Letter::I, regions.distance(id, to)).becomes(op.opcode)
            };
            for op in &listing.ops[listing[id].range()] {
                match op.referent {
                    Referent::Piece(to) => self.place(&aimed(*op, to)),
                    _ if op.kind.branches() => {
                        self.place_last(op);
                        self.close();
                    }
                    _ => self.place(op),
                }
            }
            let next = regions.order.get(index + 1).map(|&(next, _)| next);
            let rest = match listing[id].exit {
                Exit::Stop | Exit::Table { .. } => None,
                Exit::Goto(to) => Some(to),
                Exit::Loop { done, .. } => {
                    self.end_loop();
                    Some(done)
                }
                Exit::Branch { mut guard, mut taken, mut other, mut chance } => {
                    let is_likelier = chance < 0.5 || chance == 0.5 && regions.distance(id, other) < 0;
                    if next == Some(taken) || next != Some(other) && is_likelier {
                        (guard, taken, other, chance) = (guard.inverse(), other, taken, 1.0 - chance);
                    }
                    let mut jump = aimed(Op::new(isa::GOTO_IF, &[guard.predicate.into(), 0]), taken);
                    (jump.negated, jump.likely) =
                        (guard.negated, chance > 0.5 || chance == 0.5 && jump.get(Letter::I) < 0);
                    self.branch(&jump, listing[taken].live, listing[other].live);
                    Some(other)
                }
            };
            if let Some(to) = rest.filter(|&to| Some(to) != next) {
                self.place_last(&aimed(Op::new(isa::GOTO, &[0]), to));
            }
        }
    }

    /// Keeps later instructions out of every packet so far.
    fn close(&mut self) {
        self.floor = self.bundles.len() as u32;
        self.exits.clear();
        self.accesses.clear();
    }

    /// The latest packet, or the next if that is closed.
    fn last(&self) -> u32 {
        (self.bundles.len() as u32).saturating_sub(1).max(self.floor)
    }

    fn versioned(&self, guard: Guard) -> (Guard, u32) {
        (guard, self.written[guard.unit()].version)
    }

    /// The earliest packet that the registers of `op` allow, if it takes as `.new` whatever can be.
    #[inline]
    fn earliest(&self, op: &Op) -> u32 {
        let guard = op.guard();
        let opposite = guard.map(|guard| self.versioned(guard.inverse()));
        // A write under the opposite predicate does not happen when `op` does.
        let after = |write: &Write| write.ready - u32::from(opposite.is_some() && write.guard == opposite);
        let mut early: Units = guard.map_or(0, |guard| 1 << guard.unit());
        if op.kind == Kind::Store && op.row().variant(Variant::New).is_some() {
            early |= 1 << op.reg(Letter::T);
        }
        let mut packet = self.floor.max((self.bundles.len() as u32).saturating_sub(OPEN_PACKETS));
        for unit in each(op.reads) {
            let write = &self.written[unit];
            packet = packet.max(if early >> unit & 1 != 0 { write.ready.saturating_sub(1) } else { after(write) });
        }
        each(op.writes).fold(packet, |packet, unit| packet.max(self.read[unit]).max(after(&self.written[unit])))
    }

    /// The form that `op` must have in `packet`, which is no earlier than [`earliest`](Self::earliest), if it fits.
    #[inline]
    fn fit(&self, op: &Op, packet: u32) -> Option<(Op, Usage)> {
        let usage = self.bundles.get(packet as usize).map_or(Usage::default(), |bundle| bundle.usage);
        let (mut form, mut added) = (*op, usage.with(op)?);
        let producer = |unit: usize| self.written[unit].by.map(|by| &self.ops[by as usize]);
        if let Some(guard) = op.guard().filter(|guard| self.written[guard.unit()].ready > packet) {
            form.dot_new = producer(guard.unit()).filter(|producer| producer.gives_new_predicate()).map(|_| true)?;
        }
        if op.kind == Kind::Store
            && let Some(new) = op.row().variant(Variant::New)
        {
            let value = usize::from(op.reg(Letter::T));
            let write = &self.written[value];
            if write.ready > packet
                && (write.guard.is_none() || write.guard != op.guard().map(|guard| self.versioned(guard.inverse())))
            {
                form = form.becomes(new);
                let is_address = |field: &isa::Field| {
                    matches!(field.letter, Letter::S | Letter::U | Letter::X)
                        && op.reg(field.letter) == op.reg(Letter::T)
                };
                if !feeds(producer(value)?, &form) || op.row().fields().iter().any(is_address) {
                    return None;
                }
                added = usage.with(&form)?;
            }
        }
        Some((form, added))
    }

    fn commit(&mut self, (op, usage): (Op, Usage), packet: u32) {
        if packet as usize == self.bundles.len() {
            self.bundles.push(Bundle::default());
        }
        let index = self.ops.len() as u32;
        if op.order != Order::Free {
            self.accesses.record(&op, |reg| self.written[usize::from(reg)].version, packet);
        }
        let guard = op.guard().map(|guard| self.versioned(guard));
        for unit in each(op.reads) {
            self.read[unit] = self.read[unit].max(packet);
        }
        for unit in each(op.writes) {
            let alone = self.written[unit].ready <= packet;
            self.written[unit] = Write {
                ready: packet + 1,
                by: alone.then_some(index),
                version: index + 1,
                guard: guard.filter(|_| alone),
            };
        }
        let bundle = &mut self.bundles[packet as usize];
        bundle.usage = usage;
        bundle.ops.push(index);
        self.ops.push(op);
    }

    /// Puts `op` in the first packet from `start` on that takes it.
    #[inline]
    fn place_from(&mut self, op: &Op, start: u32) -> u32 {
        let mut packet = start;
        loop {
            if let Some(form) = self.fit(op, packet) {
                self.commit(form, packet);
                return packet;
            }
            packet += 1;
        }
    }

    /// Places a branch, which follows everything before it.
    fn place_last(&mut self, op: &Op) -> u32 {
        self.place_from(op, self.earliest(op).max(self.last()))
    }

    /// The first packet after every one of `exits` that `op` may not pass.
    fn after_exits(exits: &[SideExit], op: &Op) -> (u32, Option<usize>) {
        let blocking = exits.iter().rposition(|exit| !op.is_harmless() || op.writes & exit.live != 0);
        (blocking.map_or(0, |index| exits[index].packet + 1), blocking)
    }

    fn place(&mut self, op: &Op) {
        let mut after_accesses = 0;
        if op.order != Order::Free {
            after_accesses = self.accesses.earliest(op, |reg| self.written[usize::from(reg)].version);
        }
        let earliest = self.earliest(op).max(after_accesses);
        let (unguarded, blocking) = Self::after_exits(&self.exits, op);
        if earliest < unguarded
            && matches!(op.order, Order::Free | Order::Spill | Order::Memory)
            && let Some(index) = blocking
            && let Some((stays, _)) = self.exits[index].stays.filter(|&stays| stays == self.versioned(stays.0))
            && let Some(guarded) = op.under(stays).filter(|guarded| guarded.words() == op.words())
        {
            let start = self.earliest(&guarded).max(after_accesses).max(Self::after_exits(&self.exits[..index], op).0);
            if let Some((form, packet)) =
                (start..unguarded).find_map(|packet| Some((self.fit(&guarded, packet)?, packet)))
            {
                return self.commit(form, packet);
            }
        }
        if earliest <= unguarded || !self.place_arms(op, earliest - 1) {
            self.place_from(op, earliest.max(unguarded));
        }
    }

    /// Puts a `mux` in `packet` as two predicated moves, if only its predicate keeps it out.
    #[inline]
    fn place_arms(&mut self, mux: &Op, packet: u32) -> bool {
        let Some([first, second]) = super::combine::arms(mux) else { return false };
        if self.earliest(&first).max(self.earliest(&second)) > packet
            || first.words() + second.words() > mux.words() + 1
        {
            return false;
        }
        let Some((first, usage)) = self.fit(&first, packet) else { return false };
        let Some(both) = usage.with(&second) else { return false };
        self.commit((first, usage), packet);
        self.commit((Op { dot_new: first.dot_new, ..second }, both), packet);
        true
    }

    /// Places a conditional jump, given what is live if it is taken and if it is not.
    fn branch(&mut self, jump: &Op, live: Units, live_otherwise: Units) {
        let guard = Guard { predicate: jump.reg(Letter::G), negated: jump.negated };
        let is_dead = (live | live_otherwise) >> guard.unit() & 1 == 0;
        let exit = match is_dead.then(|| self.new_value_jump(jump, guard)).flatten() {
            Some(packet) => SideExit { packet, stays: None, live },
            None => SideExit { packet: self.place_last(jump), stays: Some(self.versioned(guard.inverse())), live },
        };
        if self.exits.is_full() {
            self.floor = self.floor.max(self.exits.remove(0).packet + 1);
        }
        self.exits.push(exit);
    }

    /// If the last packet holds only the jump's comparison, waiting for the packet before, merges the two into that.
    fn new_value_jump(&mut self, jump: &Op, guard: Guard) -> Option<u32> {
        use Letter::{I, J, S, T};
        let by = self.written[guard.unit()].by?;
        let packet = (self.bundles.len() as u32).checked_sub(2).filter(|&packet| packet >= self.floor)?;
        let compare = self.ops[by as usize];
        if self.bundles[packet as usize + 1].ops[..] != [by]
            || compare.extended
            || compare.referent != Referent::Nothing
        {
            return None;
        }
        let is_new = |letter| self.written[usize::from(compare.reg(letter))].ready == packet + 1;
        let (opcode, new, old) = match (compare.opcode, compare.get(I)) {
            (isa::CMPEQ | isa::CMPGT | isa::CMPGTU, _) if is_new(S) == is_new(T) => return None,
            (isa::CMPEQ, _) if is_new(T) => (isa::JUMP_EQ, T, S),
            (isa::CMPGT, _) if is_new(T) => (isa::JUMP_LT, T, S),
            (isa::CMPGTU, _) if is_new(T) => (isa::JUMP_LTU, T, S),
            (isa::CMPEQ, _) => (isa::JUMP_EQ, S, T),
            (isa::CMPGT, _) => (isa::JUMP_GT, S, T),
            (isa::CMPGTU, _) => (isa::JUMP_GTU, S, T),
            (isa::CMPEQI, -1) => (isa::JUMP_EQ_MINUS1, S, S),
            (isa::CMPGTI, -1) => (isa::JUMP_GT_MINUS1, S, S),
            (isa::CMPEQI, 0..32) => (isa::JUMP_EQI, S, S),
            (isa::CMPGTI, 0..32) => (isa::JUMP_GTI, S, S),
            (isa::CMPGTUI, 0..32) => (isa::JUMP_GTUI, S, S),
            (isa::TSTBIT, _) if compare.get(J) == 0 => (isa::JUMP_ODD, S, S),
            _ => return None,
        };
        let merged = jump.with(T, compare.get(new)).with(S, compare.get(old)).with(J, compare.get(I)).becomes(opcode);
        let producer = &self.ops[self.written[usize::from(compare.reg(new))].by? as usize];
        let usage =
            self.bundles[packet as usize].usage.with(&merged).filter(|_| is_new(new) && feeds(producer, &merged))?;
        self.bundles.pop();
        self.written[guard.unit()] = Write { ready: packet + 1, by: None, ..self.written[guard.unit()] };
        self.commit((merged, usage), packet);
        Some(packet)
    }

    fn end_loop(&mut self) {
        let last = self.bundles.get(self.last() as usize);
        let sets_loop = |bundle: &Bundle| {
            bundle.ops.iter().any(|&op| matches!(self.ops[op as usize].opcode, isa::LOOP0 | isa::LOOP0_IMM))
        };
        if last.is_none_or(|bundle| bundle.usage.ending_loop().is_none() || sets_loop(bundle)) {
            self.close();
            self.place(&Op { inst: Inst::NONE, ..Op::new(isa::NO_OP, &[]) });
        }
        let last = self.bundles.len() - 1;
        self.bundles[last].ends_loop = true;
        self.close();
    }
}
