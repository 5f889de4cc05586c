//! Labels, branch relaxation, alignment, constants and jump tables.
//!
//! An emitter appends a draft to [`Code::bytes`], with every branch in its short form, and records offsets into the
//! draft in the other lists of [`Code`]. [`Assembler::finish`] grows the branches that do not reach, adds padding, and
//! corrects all of those offsets.

mod windows;

use tiedown_mir::code::{PatchKind, PatchSite};
use tiedown_mir::constants::ConstantBytes;
use tiedown_mir::entities::{EntityRef, Table};
use tiedown_mir::{Block, Code, FastMap, JumpTable, MachineFunction, Operand, PReg, Role, Type, refill};

pub use windows::Window;

/// Rounds of growing after which every branch is made long, so that a chain of them stays linear.
const MAX_ROUNDS: u32 = 12;
const UNBOUND: u32 = u32::MAX;

/// A register as an operand of an instruction that an emitter makes.
#[inline]
pub const fn reg(reg: PReg) -> Operand {
    Operand::Phys(reg, Role::empty())
}

/// A place in the code: a block, a constant, a jump table, or one that the emitter binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u32);

impl From<Block> for Mark {
    #[inline]
    fn from(block: Block) -> Mark {
        Mark(block.as_u32())
    }
}

/// An instruction with a short form, and a long one that reaches anywhere.
#[derive(Clone, Copy, Debug)]
pub struct Relaxable {
    /// What it refers to.
    pub target: Mark,
    /// The least and greatest distance from its first byte to the target that the short form takes.
    pub reach: (i32, i32),
    /// The size of the long form.
    pub long_bytes: u8,
    /// For the target's own use.
    pub kind: u32,
}

/// A field of fixed size that refers to a mark.
#[derive(Clone, Copy, Debug)]
pub struct Fixup {
    /// Where it is.
    pub offset: u32,
    /// What it refers to.
    pub target: Mark,
    /// For the target's own use.
    pub kind: u32,
}

/// How a target writes what the assembler has placed. All offsets are final.
pub trait Encoding {
    /// Appends `branch`, whose short form was drafted as `draft`, to the finished bytes before it.
    fn branch(&self, out: &mut Vec<u8>, branch: &Relaxable, draft: &[u8], long: bool, target: u32);

    /// Appends `bytes` of padding that may be executed.
    fn pad(&self, out: &mut Vec<u8>, bytes: u32);

    /// Fills in a field.
    fn fix(&self, bytes: &mut [u8], fixup: &Fixup, target: u32);
}

#[derive(Clone, Copy)]
enum Flexible {
    Branch(Relaxable),
    Align { align: u32, ahead: u32, most: u32 },
}

/// A part of the draft whose size may change.
#[derive(Clone, Copy)]
struct Piece {
    what: Flexible,
    start: u32,
    drafted: u32,
    size: u32,
    /// How far this piece and those before it have moved what follows.
    shift: i32,
}

#[derive(Clone, Copy)]
enum Datum {
    Constant(ConstantBytes, u8),
    Table(JumpTable),
    WordTable(JumpTable),
    Patchable(u64, Type),
}

/// The layout of one function's code, in buffers that are kept for the next.
#[derive(Default)]
pub struct Assembler {
    /// Each mark's draft offset and the number of pieces before it; after `finish`, its final offset.
    marks: Vec<(u32, u32)>,
    pieces: Vec<Piece>,
    fixups: Vec<Fixup>,
    data: Vec<(Mark, Datum)>,
    constants: FastMap<(ConstantBytes, u8), Mark>,
    tables: Table<JumpTable, Option<Mark>>,
    /// The size of an entry of each [`Datum::WordTable`].
    entry_bytes: Table<JumpTable, u8>,
    windows: windows::Windows,
    draft: Vec<u8>,
}

impl Assembler {
    /// Starts on `f`. `code.align` is the least alignment, and grows with what is asked for.
    pub fn begin(&mut self, f: &MachineFunction) {
        refill(&mut self.marks, f.blocks.len(), (UNBOUND, 0));
        self.tables.reset(f.tables.len(), None);
        self.pieces.clear();
        self.fixups.clear();
        self.data.clear();
        self.constants.clear();
        self.windows.clear();
    }

    /// A mark that is not bound yet.
    pub fn new_mark(&mut self) -> Mark {
        self.marks.push((UNBOUND, 0));
        Mark(self.marks.len() as u32 - 1)
    }

    /// Puts `mark` at the end of the draft.
    #[inline]
    pub fn bind(&mut self, mark: Mark, code: &Code) {
        self.marks[mark.0 as usize] = (code.bytes.len() as u32, self.pieces.len() as u32);
    }

    /// Appends `draft` as the short form of `branch`.
    #[inline]
    pub fn branch(&mut self, code: &mut Code, branch: Relaxable, draft: &[u8]) {
        self.piece(code, Flexible::Branch(branch), draft);
    }

    /// Pads so that the byte `ahead` bytes on is at a multiple of `align`, unless that takes more than `most` bytes.
    /// It takes four bytes of the draft.
    pub fn align(&mut self, code: &mut Code, align: u32, ahead: u32, most: u32) {
        code.align = code.align.max(align);
        self.piece(code, Flexible::Align { align, ahead, most }, &[0; 4]);
    }

    #[inline]
    fn piece(&mut self, code: &mut Code, what: Flexible, draft: &[u8]) {
        let size = draft.len() as u32;
        self.pieces.push(Piece { what, start: code.bytes.len() as u32, drafted: size, size, shift: 0 });
        code.bytes.extend_from_slice(draft);
    }

    /// Records a field, at its offset in the draft.
    #[inline]
    pub fn fixup(&mut self, fixup: Fixup) {
        self.fixups.push(fixup);
    }

    /// The place of the low `bytes` bytes of `bits`, aligned to their size, after the instructions.
    pub fn constant(&mut self, bits: u128, bytes: u8) -> Mark {
        self.wide_constant(std::array::from_fn(|at| bits.unbounded_shr(8 * at as u32) as u8), bytes)
    }

    /// The same for the first `bytes` of `bits`.
    pub fn wide_constant(&mut self, bits: ConstantBytes, bytes: u8) -> Mark {
        let known = self.constants.get(&(bits, bytes)).copied();
        let mark = known.unwrap_or_else(|| self.datum(Datum::Constant(bits, bytes)));
        *self.constants.entry((bits, bytes)).or_insert(mark)
    }

    /// The place of a constant that a runtime may set, after the instructions. It is listed as a [`PatchSite`].
    pub fn patchable(&mut self, id: u64, ty: Type) -> Mark {
        // No other constant has no bytes.
        let mut key = (ConstantBytes::default(), 0);
        key.0[..8].copy_from_slice(&id.to_le_bytes());
        key.0[8] = ty.scalar() as u8;
        let mark = self.constants.get(&key).copied().unwrap_or_else(|| self.datum(Datum::Patchable(id, ty)));
        *self.constants.entry(key).or_insert(mark)
    }

    /// The place of a jump table, after the instructions. Each entry is 32 bits: a block's offset less the table's.
    pub fn table(&mut self, table: JumpTable) -> Mark {
        let mark = self.tables[table].unwrap_or_else(|| self.datum(Datum::Table(table)));
        *self.tables[table].insert(mark)
    }

    /// The same where every instruction has four bytes. Each entry is how many instructions its block lies before the
    /// table, in [as few bytes](Self::entry_bytes) as hold them all.
    pub fn word_table(&mut self, table: JumpTable) -> Mark {
        let mark = self.tables[table].unwrap_or_else(|| self.datum(Datum::WordTable(table)));
        *self.tables[table].insert(mark)
    }

    /// The size of the entries of a [`word_table`](Self::word_table), after [`finish`](Self::finish).
    pub fn entry_bytes(&self, table: JumpTable) -> u32 {
        self.entry_bytes[table].into()
    }

    fn datum(&mut self, datum: Datum) -> Mark {
        let mark = self.new_mark();
        self.data.push((mark, datum));
        mark
    }

    /// A mark's offset after [`finish`](Self::finish), if it was bound.
    pub fn offset(&self, mark: Mark) -> Option<u32> {
        Some(self.marks[mark.0 as usize].0).filter(|&offset| offset != UNBOUND)
    }

    /// Where a draft offset is after [`finish`](Self::finish). One within a piece keeps its distance from the start.
    fn final_offset(&self, draft: u32) -> u32 {
        self.shifted(draft, self.pieces.partition_point(|piece| piece.start + piece.drafted <= draft))
    }

    #[inline]
    fn shifted(&self, draft: u32, pieces_before: usize) -> u32 {
        draft.wrapping_add_signed(pieces_before.checked_sub(1).map_or(0, |last| self.pieces[last].shift))
    }

    /// Turns the draft into the final code. It fills in `text_len`, `labels`, and the pad of each invoke. Relaxable
    /// instructions refer only to marks among the instructions.
    pub fn finish(&mut self, f: &MachineFunction, code: &mut Code, encoding: &impl Encoding) {
        self.relax();
        for index in 0..self.marks.len() {
            let (draft, before) = self.marks[index];
            if draft != UNBOUND {
                self.marks[index].0 = self.shifted(draft, before as usize);
            }
        }
        std::mem::swap(&mut code.bytes, &mut self.draft);
        code.bytes.clear();
        let mut copied = 0;
        for piece in &self.pieces {
            let (start, end) = (piece.start as usize, (piece.start + piece.drafted) as usize);
            code.bytes.extend_from_slice(&self.draft[copied..start]);
            match &piece.what {
                Flexible::Branch(branch) => {
                    let (long, target) = (piece.size != piece.drafted, self.marks[branch.target.0 as usize].0);
                    encoding.branch(&mut code.bytes, branch, &self.draft[start..end], long, target);
                }
                Flexible::Align { .. } => encoding.pad(&mut code.bytes, piece.size),
            }
            copied = end;
        }
        code.bytes.extend_from_slice(&self.draft[copied..]);
        code.text_len = code.bytes.len() as u32;
        self.correct(code.patch_sites.iter_mut().map(|site| &mut site.offset));
        self.append_data(f, code);

        for fixup in &self.fixups {
            let fixup = Fixup { offset: self.final_offset(fixup.offset), ..*fixup };
            // The label of a block that is gone still needs some address.
            encoding.fix(&mut code.bytes, &fixup, self.offset(fixup.target).unwrap_or(0));
        }
        self.correct(code.relocs.iter_mut().map(|reloc| &mut reloc.offset));
        self.correct(code.unwind.iter_mut().map(|(offset, _)| offset));
        self.correct(code.traps.iter_mut().map(|(offset, _)| offset));
        if !code.traps.is_empty() {
            self.list_continuations(code);
        }
        self.correct(code.positions.iter_mut().map(|(offset, _)| offset));
        self.correct(code.calls.iter_mut().flat_map(|call| [&mut call.start, &mut call.end]));
        for call in code.calls.iter_mut().filter(|call| f.opcode(call.inst) == tiedown_mir::Opcode::INVOKE) {
            let pad = f.uses(call.inst).last().and_then(|operand| operand.as_block());
            call.pad = pad.and_then(|pad| self.offset(pad.into()));
        }
        code.labels.clear();
        code.labels.extend(f.labels.values().map(|block| self.marks.get(block.index()).map_or(0, |mark| mark.0)));
        code.labels.iter_mut().filter(|offset| **offset == UNBOUND).for_each(|offset| *offset = 0);
    }

    /// Makes draft offsets final, in one sweep where they ascend.
    fn correct<'a>(&self, offsets: impl Iterator<Item = &'a mut u32>) {
        let (mut rest, mut shift, mut last) = (&self.pieces[..], 0, 0);
        for offset in offsets {
            if *offset < last {
                *offset = self.final_offset(*offset);
                continue;
            }
            last = *offset;
            while let [piece, after @ ..] = rest
                && piece.start + piece.drafted <= *offset
            {
                (rest, shift) = (after, piece.shift);
            }
            *offset = offset.wrapping_add_signed(shift);
        }
    }

    fn relax(&mut self) {
        for round in 0.. {
            let mut shift = 0;
            for piece in &mut self.pieces {
                if let Flexible::Align { align, ahead, most } = piece.what {
                    let padding = (piece.start.wrapping_add_signed(shift) + ahead).wrapping_neg() & (align - 1);
                    piece.size = if padding <= most { padding } else { 0 };
                }
                shift += piece.size as i32 - piece.drafted as i32;
                piece.shift = shift;
            }
            let mut grew = false;
            for index in 0..self.pieces.len() {
                let Piece { what: Flexible::Branch(branch), start, drafted, size, .. } = self.pieces[index] else {
                    continue;
                };
                if size == drafted && size != u32::from(branch.long_bytes) {
                    let (target, before) = self.marks[branch.target.0 as usize];
                    let distance =
                        self.shifted(target, before as usize).wrapping_sub(self.shifted(start, index)) as i32;
                    if round >= MAX_ROUNDS || distance < branch.reach.0 || distance > branch.reach.1 {
                        self.pieces[index].size = branch.long_bytes.into();
                        grew = true;
                    }
                }
            }
            if !grew {
                break;
            }
        }
    }

    fn append_data(&mut self, f: &MachineFunction, code: &mut Code) {
        for &(mark, datum) in &self.data {
            let align = match datum {
                Datum::Constant(_, bytes) => u32::from(bytes),
                Datum::Table(_) | Datum::WordTable(_) => 4,
                Datum::Patchable(..) => 8,
            };
            let start = (code.bytes.len() as u32).next_multiple_of(align);
            code.align = code.align.max(align);
            code.bytes.resize(start as usize, 0);
            self.marks[mark.0 as usize].0 = start;
            match datum {
                Datum::Constant(bits, bytes) => code.bytes.extend_from_slice(&bits[..bytes.into()]),
                Datum::Patchable(id, ty) => {
                    code.patch_sites.push(PatchSite { id, offset: start, kind: PatchKind::Constant(ty) });
                    code.bytes.extend_from_slice(&[0; 8]);
                }
                Datum::Table(table) => {
                    let entries = f.tables[table].iter().map(|block| self.marks[block.index()].0.wrapping_sub(start));
                    code.bytes.extend(entries.flat_map(u32::to_le_bytes));
                }
                Datum::WordTable(table) => {
                    let entries =
                        f.tables[table].iter().map(|block| start.wrapping_sub(self.marks[block.index()].0) / 4);
                    let bytes = entries.clone().max().unwrap_or(0).max(1).ilog2() as usize / 8 + 1;
                    let bytes = bytes.next_power_of_two();
                    code.bytes.extend(entries.flat_map(|entry| entry.to_le_bytes().into_iter().take(bytes)));
                    code.bytes.resize(code.bytes.len().next_multiple_of(4), 0);
                    self.entry_bytes.grow(f.tables.len(), 0);
                    self.entry_bytes[table] = bytes as u8;
                }
            }
        }
    }
}
