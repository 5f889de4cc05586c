//! Writes the packets, with their relocations, call records, traps, positions and unwind changes.

use arrayvec::ArrayVec;
use tiedown_codegen::{Assembler, Encoding, Fixup, Mark, Relaxable};
use tiedown_mir::code::{CallRecord, Reloc, Unwind, Via};
use tiedown_mir::{Code, Inst, MachineFunction, Opcode, SourcePos};

use super::frame::PATCH_BYTES;
use super::listing::{Exit, Listing, piece_of};
use super::schedule::{Bundle, Scheduler};
use crate::abi::ABI;
use crate::isa::{self, Kind, Letter, Shape};
use crate::packet::{self, DUPLEX, END_OF_LOOP, LAST, MAX_WORDS, MORE, Op, PARSE_BITS, Referent, extender, word_at};
use crate::registers::{FP, LR, SP};
use crate::reloc;

/// The bytes that the processor fetches at once. Jumping to a packet that straddles two fetches stalls.
const FETCH_BYTES: u32 = 16;

type Ops<'a> = ArrayVec<&'a Op, MAX_WORDS>;

pub(super) struct Writer<'a> {
    pub f: &'a MachineFunction,
    pub code: &'a mut Code,
    pub assembler: &'a mut Assembler,
    /// By piece.
    pub marks: &'a [Mark],
    /// Use duplexes and compounds.
    pub compact: bool,
    /// What the unwind changes so far say.
    pub framed: bool,
}

impl Writer<'_> {
    pub(super) fn run(&mut self, listing: &Listing, schedule: &Scheduler) {
        let ends = schedule.starts.iter().skip(1).map(|&(_, start)| start).chain([schedule.bundles.len() as u32]);
        for (&(id, start), end) in schedule.starts.iter().zip(ends) {
            let (piece, bundles) = (&listing[id], &schedule.bundles[start as usize..end as usize]);
            if piece.patchable {
                self.assembler.align(self.code, PATCH_BYTES, 0, PATCH_BYTES);
            } else if let Some(first) = bundles.first().filter(|_| piece.align > 4) {
                let bytes = 4 * first.ops.iter().map(|&op| schedule.ops[op as usize].words()).sum::<u32>();
                self.assembler.align(self.code, piece.align.min(FETCH_BYTES), 0, bytes - 4);
            }
            self.assembler.bind(self.marks[id as usize], self.code);
            if piece.framed != self.framed {
                self.set_framed(piece.framed);
            }
            let (replaced, bundles) = bundles.split_at(usize::from(piece.patch_bytes != 0));
            for call in replaced {
                let start = self.here();
                (0..piece.patch_bytes / 4).for_each(|_| Words.pad(&mut self.code.bytes, 4));
                self.annotate(&[&schedule.ops[call.ops[0] as usize]], start);
            }
            for bundle in bundles {
                self.bundle(bundle, &schedule.ops);
            }
            if let Exit::Table { table, indexed: true } = piece.exit {
                for &block in &self.f.tables[table] {
                    self.packet(&[&Op::new(isa::GOTO, &[0]).referring(Referent::Piece(piece_of(block)))], None, false);
                }
            }
        }
        // An object file would fill the gap before the next function with zeros, which are no packet.
        self.assembler.align(self.code, FETCH_BYTES, 0, FETCH_BYTES);
        self.assembler.finish(self.f, self.code, &Words);
        // A branch is relative to its packet, and a relocation to its word. Relaxing may have moved the two apart.
        let Code { relocs, bytes, .. } = self.code;
        for reloc in relocs.iter_mut().filter(|reloc| reloc.via == Via::Call) {
            reloc.addend += i64::from(reloc.offset - packet_start(bytes, reloc.offset));
        }
    }

    fn here(&self) -> u32 {
        self.code.bytes.len() as u32
    }

    fn set_framed(&mut self, framed: bool) {
        let (here, Code { frame, unwind, .. }) = (self.here(), &mut *self.code);
        unwind.extend(frame.unwind_state(&ABI, framed).map(|change| (here, change)));
        self.framed = framed;
    }

    fn bundle(&mut self, bundle: &Bundle, all: &[Op]) {
        let (merged, filler);
        let original: Ops<'_> = bundle.ops.iter().map(|&op| &all[op as usize]).collect();
        let (mut ops, mut duplex, start) = (original.clone(), None, self.here());
        if self.compact && ops.len() > 1 {
            merged = find_compound(&ops);
            if let Some((first, jump, compound)) = &merged {
                ops[*jump] = compound;
                ops.remove(*first);
            }
            // The mark of a loop's end needs a word before the last.
            if !bundle.ends_loop || ops.len() > 2 {
                duplex = take_duplex(&mut ops);
            }
        }
        if bundle.ends_loop && ops.len() == 1 && duplex.is_none() {
            filler = Op::new(isa::NO_OP, &[]);
            ops.push(&filler);
        }
        self.packet(&packet::arrange(&ops, duplex.is_some()), duplex, bundle.ends_loop);
        self.annotate(&original, start);
    }

    fn packet(&mut self, ops: &[&Op], duplex: Option<u32>, ends_loop: bool) {
        let start = self.here();
        for (index, op) in ops.iter().enumerate() {
            let mut distance = 0;
            if matches!(op.kind, Kind::LoneStore | Kind::NewJump) {
                let producer = ops[..index].iter().rev().position(|other| packet::feeds(other, op));
                distance = producer.map_or(0, |back| back as u32 + 1);
            }
            let more = |at| if ends_loop && at == start { END_OF_LOOP } else { MORE };
            let relocs = relocations(op);
            if op.extended && !matches!(op.referent, Referent::Piece(_)) {
                let upper = if op.referent == Referent::Nothing { extender(op.get(Letter::I)) } else { 0 };
                self.word(upper | more(self.here()), op, relocs[0]);
            }
            let is_last = index + 1 == ops.len() && duplex.is_none();
            let word = op.encode(distance) | if is_last { LAST } else { more(self.here()) };
            match (op.referent, op.row().extendable) {
                (Referent::Piece(to), Some(field)) => {
                    // `add(pc,..)` has an extender whatever the distance, as it would from an assembler.
                    let (least, greatest) = if field.shape == Shape::Target { field.range() } else { (1, 0) };
                    let branch = Relaxable {
                        target: self.marks[to as usize],
                        reach: (least, greatest - 4 * (MAX_WORDS as i32 - 1)),
                        long_bytes: 4 * op.words() as u8,
                        kind: op.opcode.row().unwrap_or(0) as u32,
                    };
                    self.assembler.branch(self.code, branch, &word.to_le_bytes());
                }
                _ => self.word(word, op, relocs[1]),
            }
        }
        self.code.bytes.extend(duplex.into_iter().flat_map(|word| (word | DUPLEX).to_le_bytes()));
    }

    /// Appends a word, with a relocation of type `kind` if `op` refers to a symbol.
    #[inline]
    fn word(&mut self, word: u32, op: &Op, kind: u32) {
        if let Referent::Symbol(symbol) | Referent::Thread(symbol) = op.referent {
            let via = if reloc::is_relative(kind) { Via::Call } else { Via::Direct };
            let (offset, addend) = (self.here(), op.get(Letter::I).into());
            self.code.relocs.push(Reloc { offset, kind, via, symbol, addend });
        }
        self.code.bytes.extend_from_slice(&word.to_le_bytes());
    }

    /// Records what the side tables need to know of the packet that has just been written at `start`.
    fn annotate(&mut self, ops: &[&Op], start: u32) {
        let (end, mut pos) = (self.here(), SourcePos::default());
        for op in ops.iter().filter(|op| op.inst != Inst::NONE) {
            let data = &self.f[op.inst];
            let trap = data.flags.trap.filter(|_| op.order == packet::Order::Strict);
            let calls = matches!(op.kind, Kind::Call | Kind::CallReg);
            self.code.traps.extend(trap.map(|code| (start, code)));
            if calls {
                self.code.calls.push(CallRecord { inst: op.inst, start, end, pad: None });
            }
            if calls || trap.is_some() || pos == SourcePos::default() {
                pos = data.pos;
            }
            if op.opcode == isa::DEALLOCFRAME {
                self.set_framed(false);
            } else if data.opcode == Opcode::PROLOGUE {
                // The packet may call too, and an unwinder then asks about the byte before the return address.
                let (within, Code { frame, unwind, .. }) = (end - 1, &mut *self.code);
                let mut stored = if op.kind.stores() { op.reads & !(1 << SP.0 | 1 << FP.0) } else { 0 };
                if op.opcode == isa::ALLOCFRAME {
                    unwind.push((within, Unwind::Cfa(frame.cfa.0, frame.cfa.1)));
                    (stored, self.framed) = (1 << FP.0 | 1 << LR.0, true);
                }
                let saved = frame.all_saved().filter(|(reg, _)| stored >> reg.0 & 1 != 0);
                unwind.extend(saved.map(|(reg, at)| (within, Unwind::Saved(reg, at))));
            }
        }
        if pos != self.code.positions.last().map_or(SourcePos::default(), |&(_, last)| last) {
            self.code.positions.push((start, pos));
        }
    }
}

/// The types of relocation for the extender and the word of an instruction that refers to a symbol.
#[inline]
fn relocations(op: &Op) -> [u32; 2] {
    match (op.referent, op.row().extendable.map_or(0, |field| field.width)) {
        (Referent::Thread(_), _) => [reloc::R_HEX_TPREL_32_6_X, reloc::R_HEX_TPREL_16_X],
        (_, 22) if op.extended => [reloc::R_HEX_B32_PCREL_X, reloc::R_HEX_B22_PCREL_X],
        (_, 22) => [0, reloc::R_HEX_B22_PCREL],
        (_, 16) => [reloc::R_HEX_32_6_X, reloc::R_HEX_16_X],
        (_, 12) => [reloc::R_HEX_32_6_X, reloc::R_HEX_12_X],
        _ => [reloc::R_HEX_32_6_X, reloc::R_HEX_6_X],
    }
}

/// The places of an instruction and a jump that make a compound, and that compound.
fn find_compound(ops: &[&Op]) -> Option<(usize, usize, Op)> {
    let mut jumps = ops.iter().enumerate().filter(|(_, op)| op.kind == Kind::Jump);
    let crowded = ops.iter().any(|op| op.opcode == isa::GOTO_IF || op.kind == Kind::LoneStore);
    jumps.find_map(|(at, jump)| {
        // A move that joined the second jump might be lost when the first is taken, and is no new value.
        let may_merge = jump.guarded || !crowded;
        (0..ops.len()).filter(|_| may_merge).find_map(|first| Some((first, at, packet::compound(ops[first], jump)?)))
    })
}

/// Takes two instructions out of `ops` and gives their duplex, if the others leave it the two low slots.
fn take_duplex(ops: &mut Ops<'_>) -> Option<u32> {
    let halves: ArrayVec<(usize, Op), MAX_WORDS> =
        ops.iter().enumerate().filter_map(|(at, op)| Some((at, packet::half(op)?))).collect();
    for (index, (second, later)) in halves.iter().enumerate() {
        for (first, earlier) in &halves[..index] {
            let others = || ops.iter().enumerate().filter(|(at, _)| at != first && at != second);
            if others().any(|(_, op)| packet::needs_low_slot(op.kind)) {
                continue;
            }
            let may_swap = !(ops[*first].kind.stores() && ops[*second].kind.stores());
            if let Some(word) =
                packet::duplex(earlier, later).or_else(|| packet::duplex(later, earlier).filter(|_| may_swap))
            {
                ops.remove(*second);
                ops.remove(*first);
                return Some(word);
            }
        }
    }
    None
}

/// The start of the packet that has a word at `offset`.
fn packet_start(bytes: &[u8], offset: u32) -> u32 {
    let continues = |start: u32| {
        let before = start.checked_sub(4).and_then(|at| word_at(bytes, at));
        before.is_some_and(|word| matches!(word & PARSE_BITS, MORE | END_OF_LOOP))
    };
    (0..=offset).rev().step_by(4).find(|&start| !continues(start)).unwrap_or(0)
}

/// Finishes the words that refer to other places in the function.
struct Words;

impl Encoding for Words {
    fn branch(&self, out: &mut Vec<u8>, branch: &Relaxable, draft: &[u8], long: bool, target: u32) {
        let distance = target.wrapping_sub(packet_start(out, out.len() as u32)) as i32;
        let mut word = word_at(draft, 0).unwrap_or(0);
        if long {
            let parse = if word & PARSE_BITS == END_OF_LOOP { END_OF_LOOP } else { MORE };
            word ^= parse ^ MORE;
            out.extend_from_slice(&(extender(distance) | parse).to_le_bytes());
        }
        if let Some(field) = isa::row(Opcode::target(branch.kind as usize)).extendable {
            assert!(long || field.holds(distance), "a branch is farther than its bound");
            word |= field.deposit(packet::stored(field, distance, long));
        }
        out.extend_from_slice(&word.to_le_bytes());
    }

    fn pad(&self, out: &mut Vec<u8>, bytes: u32) {
        // A packet of its own, so that no other changes.
        for left in (0..bytes / 4).rev() {
            out.extend_from_slice(&(isa::row(isa::NO_OP).bits | if left == 0 { LAST } else { MORE }).to_le_bytes());
        }
    }

    fn fix(&self, _: &mut [u8], _: &Fixup, _: u32) {
        unreachable!("every reference to a mark is relaxable")
    }
}
