//! The emitter: turns an allocated function into bytes, with its relocations, unwind changes, traps and positions.
//!
//! It expands copies and pseudo-instructions, for which it has `x16` and `x17`, and joins neighbouring accesses.

mod access;
mod branch;
mod call;
mod copy;
mod faults;
mod flags;
mod frame;
mod pseudo;

use arrayvec::ArrayVec;
use tiedown_codegen::{Assembler, FrameStyle, Mark, find_unsettled_pads, lay_out_frame, reg};
use tiedown_mir::code::{Reloc, Via};
use tiedown_mir::{
    Block, Code, Emitter, Error, Inst, JumpTable, MachineFunction, Opcode, Operand, OptLevel, PassContext, Result,
    SourcePos, Symbol, Symbols, Target, Traits, TrapCode,
};

use crate::encode::branch::{NOP, UDF};
use crate::encode::encode;
use crate::registers::{LR, SUB32};
use crate::table::{Cond, Kind, Op, ROWS, Row, Size};
use branch::Branches;

/// The buffers that are kept between functions.
#[derive(Default)]
pub(crate) struct AArch64Emitter {
    assembler: Assembler,
    pads: Vec<(Block, Option<u32>)>,
    traps: Vec<Trap>,
    table_loads: Vec<(Mark, JumpTable)>,
}

/// A trap that is reached by a branch, and emitted after the last block.
#[derive(Clone, Copy)]
struct Trap {
    mark: Mark,
    code: Option<TrapCode>,
    pos: SourcePos,
    framed: bool,
}

/// The emission of one function.
struct Emit<'a> {
    f: &'a MachineFunction,
    target: &'a dyn Target,
    code: &'a mut Code,
    asm: &'a mut Assembler,
    traps: &'a mut Vec<Trap>,
    /// The loads from jump tables, whose size is not known until the code has been laid out.
    table_loads: &'a mut Vec<(Mark, JumpTable)>,
    optimises: bool,
    /// Its constants and labels may be more than 1 MiB from an instruction.
    is_huge: bool,
    /// The block after this one in the layout.
    next: Option<Block>,
    /// The instructions of the block that are still to come, and a bit for each that an earlier one has taken over.
    rest: &'a [Inst],
    taken: u32,
    /// The comparison whose answer the flags hold.
    compared: Option<(u32, &'a [Operand])>,
    /// What the block's branch is to ask, if a subtraction has changed that.
    branch_cond: Option<Cond>,
    /// The first few epilogues, each with the block that it jumps to unless it returns.
    epilogues: ArrayVec<(Option<Block>, Mark), 4>,
    /// Whether the unwind information describes the frame. `None` if later code can rely on nothing.
    framed: Option<bool>,
    /// The trap code and position of the instruction at hand.
    trap: Option<TrapCode>,
    pos: SourcePos,
}

impl Emitter for AArch64Emitter {
    fn emit(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>, code: &mut Code) -> Result<()> {
        find_unsettled_pads(f, cx.target, Op::ALLOCA.at(Size::D), &mut self.pads);
        for is_huge in [false, true] {
            lay_out_frame(
                f,
                cx.target,
                FrameStyle { link_register: Some(LR), ..FrameStyle::default() },
                &mut code.frame,
            )?;
            frame::close_gap(f, &mut code.frame);
            code.align = 1 << f.blocks[f.entry()].align_log2.max(2);
            self.assembler.begin(f);
            self.traps.clear();
            self.table_loads.clear();
            let mut emit = Emit {
                f,
                target: cx.target,
                code,
                asm: &mut self.assembler,
                traps: &mut self.traps,
                table_loads: &mut self.table_loads,
                optimises: cx.options.level != OptLevel::O0,
                is_huge,
                next: None,
                rest: &[],
                taken: 0,
                compared: None,
                branch_cond: None,
                epilogues: ArrayVec::new(),
                framed: Some(false),
                trap: None,
                pos: SourcePos::default(),
            };
            emit.function(&self.pads)?;
            let branches = Branches::default();
            self.assembler.finish(f, code, &branches);
            if !branches.fell_short.get() {
                self.table_loads
                    .iter()
                    .for_each(|&(load, table)| branch::size_load(&self.assembler, load, table, code));
                return Ok(());
            }
            code.clear();
        }
        Err(Error::limit("a function on AArch64 may have at most 128 MiB of code").in_function(f))
    }

    fn assembly(&self, f: &MachineFunction, code: &Code, symbols: &Symbols) -> String {
        crate::listing::listing(f, code, symbols, &self.assembler)
    }
}

#[inline]
fn imm(number: impl Into<i64>) -> Operand {
    Operand::Imm(number.into())
}

impl<'a> Emit<'a> {
    fn function(&mut self, pads: &[(Block, Option<u32>)]) -> Result<()> {
        let f = self.f;
        // Invalidating replaces this and the one after each such call, as it could no other instruction while it runs.
        if f.sites.values().any(|site| site.invalidatable) {
            self.word(NOP);
        }
        for (index, &block) in f.layout.iter().enumerate() {
            self.next = f.layout.get(index + 1).copied();
            self.asm.bind(block.into(), self.code);
            self.describe_frame(f.blocks[block].framed);
            if let Ok(found) = pads.binary_search_by_key(&block, |&(pad, _)| pad) {
                self.trap = None;
                self.settle_stack(pads[found].1);
            }
            self.insts(f.insts(block), false)?;
        }
        self.repeat_windows()?;
        for index in 0..self.traps.len() {
            let Trap { mark, code, pos, framed } = self.traps[index];
            self.describe_frame(framed);
            self.asm.bind(mark, self.code);
            self.move_to(pos);
            self.trap = code;
            self.faulting(UDF);
        }
        Ok(())
    }

    /// Emits instructions that follow each other in a block, perhaps as they run `after_fault`.
    #[inline(always)]
    fn insts(&mut self, insts: &'a [Inst], after_fault: bool) -> Result<()> {
        let f = self.f;
        (self.rest, self.taken, self.compared) = (insts, 0, None);
        while let Some((&inst, rest)) = self.rest.split_first() {
            let is_taken = self.taken & 1 != 0;
            (self.rest, self.taken, self.trap) = (rest, self.taken >> 1, f[inst].flags.trap);
            if after_fault && faults::continues(f, inst) {
                self.skip_access(inst);
            } else if !is_taken {
                self.move_to(f[inst].pos);
                self.inst(inst).map_err(|error| error.at(f, inst))?;
            }
            if let Some((_, compared)) = self.compared
                && f.defs(inst).iter().any(|def| compared.iter().any(|read| read.preg() == def.preg()))
            {
                self.compared = None;
            }
        }
        Ok(())
    }

    #[inline]
    fn move_to(&mut self, pos: SourcePos) {
        if pos != self.pos && pos != SourcePos::default() {
            self.pos = pos;
            self.code.note_position(pos);
        }
    }

    #[inline(always)]
    fn inst(&mut self, inst: Inst) -> Result<()> {
        let (opcode, operands) = (self.f.opcode(inst), self.f.operands(inst));
        if let Some(row) = opcode.row() {
            self.instruction(inst, &ROWS[row], operands);
            return Ok(());
        }
        match (opcode, operands) {
            (Opcode::COPY, &[to, from]) => return self.copy(inst, to, from),
            (Opcode::INSERT_SUBREG, &[d, _, part, Operand::Sub(SUB32)]) => {
                self.put(Op::BFM, Size::D, &[d, d, part, imm(0), imm(31)])
            }
            (Opcode::JUMP, &[Operand::Block(to, _)]) => self.jump(to),
            (Opcode::CALL | Opcode::INVOKE | Opcode::TAIL_CALL, _) => return self.call(inst),
            (Opcode::RET, _) => self.ret(),
            (Opcode::PROLOGUE, _) => self.prologue(),
            (Opcode::EPILOGUE, _) if self.share_epilogue() => {}
            (Opcode::EPILOGUE, _) => self.epilogue(),
            (Opcode::TRAP, _) => self.faulting(UDF),
            // A return address or a label must not lie past the function's end.
            (Opcode::UNREACHABLE, _) if self.next.is_none() => self.word(UDF),
            (Opcode::UNREACHABLE | Opcode::PARAMS | Opcode::NOP | Opcode::IMPLICIT_DEF, _) => {}
            _ => return Err(Error::invalid_ir(format!("`{opcode:?}` cannot be emitted"))),
        }
        Ok(())
    }

    #[inline]
    fn instruction(&mut self, inst: Inst, row: &'static Row, operands: &'a [Operand]) {
        match row.kind {
            Kind::Plain if matches!(row.op, Op::ADD_RI | Op::SUB_RI) && self.step_into_access(inst) => {}
            Kind::Plain if self.set_flags_for_later(row, operands) => {}
            Kind::Plain => self.put_row(row, operands),
            Kind::Comparison => self.compare(row, operands),
            Kind::Access => self.access(inst, row, operands),
            Kind::Branch => self.branch(row, operands),
            Kind::Pseudo => self.pseudo(inst, row, operands),
        }
    }

    #[inline]
    fn offset(&self) -> u32 {
        self.code.bytes.len() as u32
    }

    #[inline]
    fn word(&mut self, word: u32) {
        self.code.bytes.extend_from_slice(&word.to_le_bytes());
    }

    /// Emits a word whose fault has the trap code at hand.
    #[inline]
    fn faulting(&mut self, word: u32) {
        if let Some(code) = self.trap {
            self.code.traps.push((self.offset(), code));
        }
        self.word(word);
    }

    #[inline]
    fn put(&mut self, op: Op, size: Size, operands: &[Operand]) {
        self.put_row(op.row(size), operands);
    }

    fn put_row(&mut self, row: &Row, operands: &[Operand]) {
        if row.traits.contains(Traits::SETS_FLAGS) {
            self.compared = None;
        }
        let word = encoded(row, operands);
        if row.traits.contains(Traits::WRITES) { self.faulting(word) } else { self.word(word) }
    }

    fn relocated(&mut self, word: u32, kind: u32, via: Via, symbol: Symbol, addend: i64) {
        self.code.relocs.push(Reloc { offset: self.offset(), kind, via, symbol, addend });
        self.word(word);
    }
}

#[inline]
fn encoded(row: &Row, operands: &[Operand]) -> u32 {
    encode(row, operands).expect("selection and the verifier check that numbers fit")
}
