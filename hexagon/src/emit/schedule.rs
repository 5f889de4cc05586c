//! Fills packets.
//!
//! Instructions are taken in program order, and each goes into the earliest packet of its region that its
//! dependences allow and that has room. That takes one pass and no graph. An instruction passes a branch if it is
//! harmless on the other path, or else under the opposite predicate, but only into room that is spare.
//! One that waits only because allocation reused a register is given an idle one.

use arrayvec::ArrayVec;

use super::line::Line;
use super::listing::{Listing, PieceId};
use super::memory::Accesses;
use super::regions::Regions;
use crate::isa::{self, Kind, Letter, Shape, Variant};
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
    pub(super) fn run(&mut self, listing: &Listing, regions: &Regions, line: &mut Line) {
        self.ops.clear();
        self.bundles.clear();
        self.starts.clear();
        (self.written, self.read) = ([NEVER; UNIT_COUNT], [0; UNIT_COUNT]);
        let mut rest = regions.order.chunk_by(|_, &(_, starts)| !starts).peekable();
        while let Some(pieces) = rest.next() {
            line.fill(listing, regions, pieces, rest.peek().map(|next| next[0].0));
            self.close();
            self.starts.push((pieces[0].0, self.floor));
            for index in 0..=line.ops.len() {
                if line.loop_end == Some(index) {
                    self.end_loop();
                }
                match line.ops.get(index) {
                    Some(op) if op.kind.branches() && op.guarded => self.branch(op, line.live[index]),
                    Some(op) if op.kind.branches() => {
                        // Arguments and results may be made in the packet of their call or return.
                        self.place_last(&Op { extended: op.extended, ..op.becomes(op.opcode) });
                        self.close();
                    }
                    Some(_) => self.place(line, index),
                    None => {}
                }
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

    /// The first packet in which `op` may ignore `write`. One under the opposite predicate does not happen when it does.
    #[inline]
    fn after(&self, write: &Write, op: &Op) -> u32 {
        let excluded = op.guarded && write.guard == op.guard().map(|guard| self.versioned(guard.inverse()));
        write.ready - u32::from(excluded)
    }

    /// The earliest packet that has the operands of `op`, if it takes as `.new` whatever can be.
    #[inline]
    fn ready(&self, op: &Op) -> u32 {
        let mut early: Units = op.guard().map_or(0, |guard| 1 << guard.unit());
        if op.kind == Kind::Store && op.row().variant(Variant::New).is_some() {
            early |= 1 << op.reg(Letter::T);
        }
        each(op.reads).fold(self.floor.max((self.bundles.len() as u32).saturating_sub(OPEN_PACKETS)), |packet, unit| {
            let write = &self.written[unit];
            packet.max(if early >> unit & 1 != 0 { write.ready.saturating_sub(1) } else { self.after(write, op) })
        })
    }

    /// The earliest packet in which `op` may overwrite its results' registers.
    #[inline]
    fn free_to_write(&self, op: &Op) -> u32 {
        each(op.writes).fold(0, |packet, unit| packet.max(self.read[unit]).max(self.after(&self.written[unit], op)))
    }

    #[inline]
    fn earliest(&self, op: &Op) -> u32 {
        self.ready(op).max(self.free_to_write(op))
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
            if self.after(write, op) > packet {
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

    fn place(&mut self, line: &mut Line, index: usize) {
        let mut op = line.ops[index];
        let version = |reg| self.written[usize::from(reg)].version;
        let after_accesses = if op.order == Order::Free { 0 } else { self.accesses.earliest(&op, version) };
        let mut ready = self.ready(&op);
        if ready > self.floor.max(after_accesses)
            && let Some(direct) = self.bypass(&op, ready)
        {
            (op, ready) = (direct, self.ready(&direct));
        }
        ready = ready.max(after_accesses);
        if self.free_to_write(&op).max(Self::after_exits(&self.exits, &op).0) > ready
            && let Some(to) = self.rename(line, index, ready)
        {
            op = op.replacing(op.reg(Letter::D), to, |letter| letter == Letter::D);
        }

        let earliest = ready.max(self.free_to_write(&op));
        let (unguarded, blocking) = Self::after_exits(&self.exits, &op);
        if earliest < unguarded
            && matches!(op.order, Order::Free | Order::Spill | Order::Memory)
            && let Some(index) = blocking
            && let Some((stays, _)) = self.exits[index].stays.filter(|&stays| stays == self.versioned(stays.0))
            && let Some(guarded) = op.under(stays).filter(|guarded| guarded.words() == op.words())
        {
            let start = self.earliest(&guarded).max(after_accesses).max(Self::after_exits(&self.exits[..index], &op).0);
            if let Some((form, packet)) =
                (start..unguarded).find_map(|packet| Some((self.fit(&guarded, packet)?, packet)))
            {
                return self.commit(form, packet);
            }
        }
        if earliest <= unguarded || !self.place_arms(&op, earliest - 1) {
            self.place_from(&op, earliest.max(unguarded));
        }
    }

    /// `op` reading the source of the move that it waits for, if that still holds the value.
    #[inline]
    fn bypass(&self, op: &Op, ready: u32) -> Option<Op> {
        let (unit, by) = each(op.reads).find_map(|unit| {
            let by = self.written[unit].by.filter(|_| self.written[unit].ready == ready)?;
            (self.ops[by as usize].opcode == isa::MOVE).then_some((unit as u8, by))
        })?;
        let (source, is_plain) =
            (self.ops[by as usize].reg(Letter::S), |op: &Op| op.order != Order::Frame && op.order != Order::Strict);
        (is_plain(op) && is_plain(&self.ops[by as usize]) && self.written[usize::from(source)].version <= by)
            .then(|| op.replacing(unit, source, |letter| matches!(letter, Letter::S | Letter::T | Letter::U)))
    }

    /// Gives the value that an instruction defines a register that it can write by the packet `ready`, if the
    /// instruction can then go earlier.
    fn rename(&self, line: &mut Line, index: usize, mut ready: u32) -> Option<u8> {
        /// A duplex can name these.
        const LOW: Units = 0x00ff_00ff;
        let op = &line.ops[index];
        if !op.row().fields().first().is_some_and(|field| field.letter == Letter::D && field.shape == Shape::Single) {
            return None;
        }
        if !op.is_harmless() {
            ready = ready.max(self.exits.last().map_or(0, |exit| exit.packet + u32::from(exit.stays.is_none())));
        }
        let passed = self.exits.iter().filter(|exit| exit.packet >= ready && op.is_harmless());
        let needed = passed.fold(0, |live, exit| live | exit.live);
        let is_free = |unit: usize| self.read[unit].max(self.written[unit].ready) <= ready && needed >> unit & 1 == 0;
        if is_free(op.reg(Letter::D).into()) {
            return None;
        }
        let (last, busy) = line.range_of(index)?;
        let idle = !busy & Units::from(u32::MAX);
        let to = each(idle & LOW).chain(each(idle & !LOW)).find(|&unit| is_free(unit))? as u8;
        line.rename(index, last, to);
        Some(to)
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

    /// Places a conditional jump, given what is live if it is not taken.
    fn branch(&mut self, jump: &Op, live_otherwise: Units) {
        let (live, jump) = (jump.reads, &jump.becomes(jump.opcode));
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
            self.place_last(&Op::new(isa::NO_OP, &[]));
        }
        let last = self.bundles.len() - 1;
        self.bundles[last].ends_loop = true;
        self.close();
    }
}
