//! The emitter: turns an allocated function into bytes, with its relocations, unwind changes, traps and positions.
//!
//! It expands copies and pseudo-instructions, and makes the choices that depend on registers or on the layout.

mod branch;
mod call;
mod copy;
mod flags;
mod frame;
mod pseudo;
mod runtime;
mod uppers;

use std::ops::Range;

use tiedown_codegen::{Assembler, Fixup, FrameStyle, Mark, find_unsettled_pads, lay_out_frame, reg};
use tiedown_mir::code::{Reloc, Via};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, Code, Conv, Emitter, Error, Inst, MachineFunction, Opcode, Operand, OptLevel, PassContext, RegSet, Result,
    SourcePos, Symbol, Symbols, Target, TrapCode,
};

use crate::abi::reloc;
use crate::encode::encode;
use crate::registers::XMM15;
use crate::table::{Op, ROWS, Row, Width};
use flags::{Entry, Known};
use frame::Unwinding;

/// The offsets that may be added to a symbol or a stack object within one 32-bit displacement.
pub(crate) const NEAR_OFFSETS: Range<i64> = -(1 << 24)..1 << 24;

/// One no-op.
const MAX_EXECUTED_PADDING: u32 = 10;

/// The buffers that are kept between functions.
#[derive(Default)]
pub(crate) struct X86Emitter {
    assembler: Assembler,
    pads: Vec<(Block, Option<u32>)>,
    entries: Table<Block, Entry>,
    uppers_in_use: Table<Block, bool>,
    pending: runtime::Pending,
}

/// The emission of one function.
struct Emit<'a> {
    f: &'a MachineFunction,
    target: &'a dyn Target,
    code: &'a mut Code,
    asm: &'a mut Assembler,
    /// The block after this one in the layout.
    next: Option<Block>,
    /// The instructions of the block that are still to come.
    rest: &'a [Inst],
    known: Known,
    /// Empty at `-O0`.
    entries: &'a mut Table<Block, Entry>,
    /// The `SET_WIDE` whose register has been cleared.
    cleared_for: Inst,
    unwinding: Unwinding,
    /// The trap code of the instruction at hand.
    trap: Option<TrapCode>,
    /// The upper half of an AVX register may hold something.
    uses_uppers: bool,
    pending: &'a mut runtime::Pending,
}

impl Emitter for X86Emitter {
    fn emit(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>, code: &mut Code) -> Result<()> {
        let mut style = FrameStyle::default();
        if f.signature.conv == Conv::PreserveAll && f.sites.values().any(|site| site.stack_bytes > 0) {
            style.scratch = RegSet::of(&[XMM15]);
        }
        lay_out_frame(f, cx.target, style, &mut code.frame)?;
        find_unsettled_pads(f, cx.target, Op::ALLOCA.at(Width::W64), &mut self.pads);
        match cx.options.level {
            OptLevel::O0 => self.entries = Table::default(),
            OptLevel::O2 | OptLevel::O3 => flags::count_edges(f, &mut self.entries),
        }
        if f.wide_vectors {
            uppers::find_uses(f, &mut self.uppers_in_use);
        }
        code.align = 1 << f.blocks[f.entry()].align_log2.max(4);
        self.assembler.begin(f);
        self.pending.clear();
        let mut emit = Emit {
            f,
            target: cx.target,
            code,
            asm: &mut self.assembler,
            next: None,
            rest: &[],
            known: Known::Nothing,
            entries: &mut self.entries,
            cleared_for: Inst::NONE,
            unwinding: Unwinding::Bare,
            trap: None,
            uses_uppers: false,
            pending: &mut self.pending,
        };
        emit.function(&self.pads, &self.uppers_in_use)?;
        self.assembler.finish(f, code, &branch::Branches);
        Ok(())
    }

    fn assembly(&self, f: &MachineFunction, code: &Code, symbols: &Symbols) -> String {
        crate::listing::listing(f, code, symbols, &self.assembler)
    }
}

#[inline]
const fn at(offset: i32) -> Operand {
    Operand::Address { scale: 1, offset }
}

fn may_fault(row: &Row, operands: &[Operand]) -> bool {
    matches!(row.op, Op::UD2 | Op::DIV | Op::IDIV)
        || (row.op != Op::LEA && operands.iter().any(|operand| matches!(operand, Operand::Address { .. })))
}

impl Emit<'_> {
    /// A short vectorised loop is bound by fetching, which takes a cycle more if it crosses a cache line.
    #[inline(never)]
    fn keep_in_one_line(&mut self, block: Block) {
        const LINE: u32 = 64;
        let likely_bytes = self.f.insts(block).len() as u32 * 9 / 2;
        let repeats = self.f.uses(self.f.terminator(block)).iter().any(|to| to.as_block() == Some(block));
        let mut rows = self.f.insts(block).iter().filter_map(|&inst| self.f.opcode(inst).row());
        if repeats && likely_bytes <= LINE && rows.any(|row| ROWS[row].is_vector()) {
            self.asm.align(self.code, LINE, 0, likely_bytes);
        }
    }

    fn function(&mut self, pads: &[(Block, Option<u32>)], uppers_in_use: &Table<Block, bool>) -> Result<()> {
        let (f, mut pos) = (self.f, SourcePos::default());
        for (index, &block) in f.layout.iter().enumerate() {
            self.next = f.layout.get(index + 1).copied();
            if self.offset() == self.pending.patched && index > 0 {
                self.keep_apart_from_patch(index);
            }
            if f.blocks[block].align_log2 > 0 && index > 0 {
                let align = 1 << f.blocks[block].align_log2.min(6);
                // Padding that runs is worth less.
                let falls_in = f.uses(f.terminator(f.layout[index - 1])).iter().any(|to| to.as_block() == Some(block));
                self.asm.align(self.code, align, 0, if falls_in { MAX_EXECUTED_PADDING } else { align });
                if f.contains_vectors() {
                    self.keep_in_one_line(block);
                }
            }
            self.asm.bind(block.into(), self.code);
            self.describe_frame(f.blocks[block].framed);
            self.enter_with_flags(block);
            self.uses_uppers = f.wide_vectors && uppers_in_use[block];
            if let Ok(found) = pads.binary_search_by_key(&block, |&(pad, _)| pad) {
                self.settle_stack(pads[found].1);
            }
            self.rest = f.insts(block);
            while let Some((&inst, rest)) = self.rest.split_first() {
                self.rest = rest;
                if f[inst].pos != pos && f[inst].pos != SourcePos::default() {
                    pos = f[inst].pos;
                    self.code.note_position(pos);
                }
                self.trap = f[inst].flags.trap;
                self.inst(inst).map_err(|error| error.at(f, inst))?;
            }
            self.trap = None;
        }
        self.out_of_line()
    }

    #[inline(always)]
    fn inst(&mut self, inst: Inst) -> Result<()> {
        let (opcode, operands) = (self.f.opcode(inst), self.f.operands(inst));
        if let Some(row) = opcode.row() {
            self.instruction(inst, &ROWS[row], operands);
            return Ok(());
        }
        match (opcode, operands) {
            (Opcode::COPY, _) if let Some(operands) = operands.first_chunk() => return self.copy(operands),
            (Opcode::INSERT_SUBREG, &[d, _, part, Operand::Sub(sub)]) => self.insert_part(d, part, sub),
            (Opcode::JUMP, &[Operand::Block(to, _)]) => self.jump(to),
            (Opcode::CALL | Opcode::INVOKE | Opcode::TAIL_CALL, _) => return self.call(inst),
            (Opcode::RET, _) => self.ret(),
            (Opcode::PROLOGUE, _) => self.prologue(),
            (Opcode::EPILOGUE, _) => self.epilogue(),
            (Opcode::TRAP, _) => self.put(Op::UD2, Width::W32, &[]),
            // A return address or a label must not lie past the function's end.
            (Opcode::UNREACHABLE, _) if self.next.is_none() => self.put(Op::UD2, Width::W32, &[]),
            (Opcode::UNREACHABLE | Opcode::PARAMS | Opcode::NOP | Opcode::IMPLICIT_DEF, _) => {}
            _ => return Err(Error::invalid_ir(format!("`{opcode:?}` cannot be emitted"))),
        }
        Ok(())
    }

    #[inline]
    fn offset(&self) -> u32 {
        self.code.bytes.len() as u32
    }

    #[inline]
    fn put(&mut self, op: Op, width: Width, operands: &[Operand]) {
        self.put_row(op.row(width), operands);
    }

    #[inline(never)]
    fn note_trap(&mut self, code: TrapCode, row: &Row, operands: &[Operand]) {
        if may_fault(row, operands) {
            self.code.traps.push((self.offset(), code));
        }
    }

    fn put_row(&mut self, row: &Row, operands: &[Operand]) {
        if let Some(code) = self.trap {
            self.note_trap(code, row, operands);
        }
        let row = if self.f.wide_vectors { &self.among_wide_vectors(row) } else { row };
        self.put_exactly(row, operands);
    }

    /// Emits a row that cannot trap and has no other encoding. For a constant row most of the encoder folds away.
    #[inline(always)]
    fn put_exactly(&mut self, row: &Row, operands: &[Operand]) {
        if let Some(field) = encode(row, operands, &self.code.frame, &mut self.code.bytes) {
            self.refer(field, operands[usize::from(row.rm)], operands[usize::from(row.rm) + 1]);
        }
        self.track_flags(row, operands);
    }

    /// Makes the displacement at `field`, in the instruction that was just emitted, lead to `base`.
    #[inline(never)]
    fn refer(&mut self, field: u32, address: Operand, base: Operand) {
        let offset = if let Operand::Address { offset, .. } = address { i64::from(offset) } else { 0 };
        let addend = offset - i64::from(self.offset() - field);
        let mark = match base {
            Operand::Symbol(symbol, within) => {
                let (kind, via, addend) = (reloc::PC32, Via::Direct, addend + i64::from(within));
                return self.code.relocs.push(Reloc { offset: field, kind, via, symbol, addend });
            }
            Operand::Label(label) => self.f.labels[label].into(),
            Operand::Table(table) => self.asm.table(table),
            _ => {
                // An instruction reads a whole register's worth of a short vector.
                let ty = self.f.type_of(base);
                let len = ty.bytes(self.f.word).max(if ty.is_vector() { 16 } else { 0 });
                self.asm.wide_constant(self.f.constant_bytes(base).unwrap_or_default(), len.min(32) as u8)
            }
        };
        self.fixup(field, mark, addend as i32);
    }

    fn fixup(&mut self, offset: u32, target: Mark, addend: i32) {
        self.asm.fixup(Fixup { offset, target, kind: addend as u32 });
    }

    /// Emits `opcode` and a 32-bit displacement that leads to `symbol` in the way that `kind` says.
    fn relocated(&mut self, opcode: &[u8], kind: u32, via: Via, symbol: Symbol) {
        self.code.bytes.extend_from_slice(opcode);
        self.code.relocs.push(Reloc { offset: self.offset(), kind, via, symbol, addend: -4 });
        self.code.bytes.extend_from_slice(&[0; 4]);
    }

    /// Emits `op` on a register and the table entry that holds the address of `symbol`.
    fn through_table(&mut self, op: Op, before: &[Operand], kind: u32, symbol: Symbol) {
        let mut operands = arrayvec::ArrayVec::<_, 5>::from_iter(before.iter().copied());
        operands.extend([at(0), Operand::Symbol(symbol, 0), Operand::None]);
        self.put(op, Width::W64, &operands);
        if let Some(reloc) = self.code.relocs.last_mut() {
            (reloc.kind, reloc.via) = (kind, Via::Table);
        }
    }
}
