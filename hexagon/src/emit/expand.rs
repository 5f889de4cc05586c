//! Turns an allocated function into a [`Listing`]: pseudos become real instructions, and addresses get their modes.

use tiedown_codegen::to_preserve;
use tiedown_mir::code::Frame;
use tiedown_mir::effects::Regions;
use tiedown_mir::entities::Table;
use tiedown_mir::{Error, FastMap, Inst, JumpTable, MachineFunction, Opcode, Operand, Result, refill};

use super::frame::singles;
use super::listing::{Exit, Listing, Piece, PieceId, piece_of};
use crate::isa::{self, Kind, Letter, Variant};
use crate::packet::{Guard, Op, Order, Referent, Units, predicate_unit};
use crate::registers::{self, SCRATCH, SP};

/// The numbers of registers, as fields hold them.
pub(super) const TEMP: i32 = SCRATCH.0 as i32;
pub(super) const STACK: i32 = SP.0 as i32;

/// The buffers that are kept between functions.
#[derive(Default)]
pub(super) struct Buffers {
    tables: Table<JumpTable, Option<PieceId>>,
    /// The piece that ends each hardware loop.
    pub loop_ends: FastMap<i64, PieceId>,
    /// Where each loop is started, as an index of an instruction.
    pub loop_starts: Vec<(usize, i64)>,
    /// The pads of callees that pop, each with the most bytes that one does.
    pub unsettled_pads: FastMap<PieceId, u32>,
}

pub(super) struct Expander<'a> {
    pub f: &'a MachineFunction,
    pub frame: &'a Frame,
    pub listing: &'a mut Listing,
    pub buffers: &'a mut Buffers,
    /// The piece that is being filled.
    pub current: PieceId,
    /// The instruction that is being expanded.
    pub inst: Inst,
    pub framed: bool,
    pub optimise: bool,
}

/// The number in a field for a register or an immediate.
#[inline]
pub(super) fn number(operand: Operand) -> i32 {
    match operand {
        Operand::Phys(reg, _) => registers::number(reg).into(),
        _ => operand.number().unwrap_or(0) as i32,
    }
}

impl Expander<'_> {
    pub(super) fn run(&mut self) -> Result<()> {
        let f = self.f;
        self.listing.ops.clear();
        self.listing.layout.clear();
        refill(&mut self.listing.pieces, f.blocks.len(), Piece::default());
        self.buffers.tables.reset(f.tables.len(), None);
        self.buffers.loop_ends.clear();
        self.buffers.loop_starts.clear();
        let allocates = self.find_unsettled_pads();
        for &block in &f.layout {
            let data = &f.blocks[block];
            self.framed = data.framed;
            let piece = &mut self.listing[piece_of(block)];
            (piece.cold, piece.align) = (data.cold, 1 << data.align_log2.min(12));
            self.begin(piece_of(block));
            if let Some(&popped) = self.buffers.unsettled_pads.get(&piece_of(block)).filter(|_| data.framed) {
                self.inst = Inst::NONE;
                self.settle_stack(allocates.then_some(popped));
            }
            for &inst in f.insts(block) {
                self.inst = inst;
                self.expand(inst).map_err(|error| error.at(f, inst))?;
            }
        }
        self.listing.layout.extend(self.buffers.tables.values().iter().flatten());
        for &block in f.labels.values().chain([&f.entry()]) {
            if let Some(piece) = self.listing.pieces.get_mut(piece_of(block) as usize) {
                piece.pinned = true;
            }
        }
        self.listing.connect();
        for &(at, id) in &self.buffers.loop_starts {
            // A loop whose end has gone is never entered, so any start will do.
            let again = match self.buffers.loop_ends.get(&id).map(|&end| self.listing[end].exit) {
                Some(Exit::Loop { again, .. }) => again,
                _ => piece_of(f.entry()),
            };
            self.listing[again].pinned = true;
            self.listing.ops[at].referent = Referent::Piece(again);
        }
        Ok(())
    }

    pub(super) fn new_piece(&mut self) -> PieceId {
        let cold = self.listing[self.current].cold;
        self.listing.pieces.push(Piece { cold, ..Piece::default() });
        self.listing.pieces.len() as PieceId - 1
    }

    pub(super) fn begin(&mut self, id: PieceId) {
        let at = self.listing.ops.len() as u32;
        (self.listing[id].ops, self.listing[id].framed) = (at..at, self.framed);
        self.listing.layout.push(id);
        self.current = id;
    }

    pub(super) fn piece(&mut self) -> &mut Piece {
        &mut self.listing[self.current]
    }

    /// Records that `units` are read here.
    fn keep(&mut self, units: Units) {
        let piece = self.piece();
        piece.live |= units & !piece.kills;
    }

    #[inline]
    pub(super) fn push(&mut self, mut op: Op) {
        if op.order == Order::Strict && !self.framed {
            // If it faults, an unwinder takes the caller's values from their registers.
            op.reads |= singles(to_preserve(self.f, &crate::Hexagon));
        }
        self.keep(op.reads);
        self.piece().kills |= if op.guarded { 0 } else { op.writes };
        let op = Op { inst: self.inst, ..op };
        let start = self.piece().ops.start as usize;
        if !(self.optimise && super::combine::absorb(&mut self.listing.ops[start..], &op)) {
            self.listing.ops.push(op);
            self.piece().ops.end += 1;
        }
    }

    #[inline]
    pub(super) fn emit(&mut self, opcode: Opcode, values: &[i32]) {
        self.push(Op::new(opcode, values));
    }

    pub(super) fn branch(&mut self, predicate: i32, taken: PieceId, other: PieceId, chance: f32) {
        let guard = Guard { predicate: predicate as u8, negated: false };
        self.keep(predicate_unit(guard.predicate));
        self.piece().exit = Exit::Branch { guard, taken, other, chance };
    }

    fn expand(&mut self, inst: Inst) -> Result<()> {
        let (opcode, operands) = (self.f.opcode(inst), self.f.operands(inst));
        if isa::is_encoded(opcode) {
            return self.encoded(opcode, operands);
        }
        let at = |index: usize| number(operands[index]);
        match (opcode, operands) {
            (Opcode::NOP | Opcode::PARAMS | Opcode::IMPLICIT_DEF, _) => {}
            (Opcode::COPY, &[to, from]) => self.copy(to, from)?,
            (Opcode::JUMP, &[Operand::Block(to, _)]) => self.piece().exit = Exit::Goto(piece_of(to)),
            (Opcode::PROLOGUE, _) => self.prologue(),
            (Opcode::EPILOGUE, _) => self.epilogue(),
            (Opcode::RET, _) => self.ret(),
            (Opcode::CALL | Opcode::INVOKE | Opcode::TAIL_CALL, _) => self.call()?,
            // A misaligned store to the first page, which no system lets pass.
            (Opcode::TRAP | Opcode::UNREACHABLE, _) => {
                self.push(Op::new(isa::STOREW_ABS, &[1, STACK]).ordered(Order::Strict))
            }
            (isa::JUMP_IF, &[_, Operand::Block(yes, for_yes), Operand::Block(no, for_no)]) => {
                let chance = match (self.f.blocks[yes].cold, self.f.blocks[no].cold) {
                    (true, false) => 0.0,
                    (false, true) => 1.0,
                    _ if for_yes == for_no => 0.5,
                    _ => for_yes as f32 / (for_yes as f32 + for_no as f32),
                };
                self.branch(at(0), piece_of(yes), piece_of(no), chance);
            }
            (isa::JUMP_TABLE, &[index, Operand::Table(table)]) => {
                let entries = self.table(table, true);
                self.push(Op::new(isa::ADD_PC, &[TEMP, 0]).referring(Referent::Piece(entries)));
                self.emit(isa::ADDASL, &[TEMP, TEMP, number(index), 2]);
                self.emit(isa::GOTO_REG, &[TEMP]);
            }
            (isa::JUMP_INDIRECT, &[address, Operand::Table(table)]) => {
                self.table(table, false);
                self.emit(isa::GOTO_REG, &[number(address)]);
            }
            (isa::START_LOOP | isa::START_LOOP_IMM, &[count, Operand::Imm(id)]) => {
                self.buffers.loop_starts.push((self.listing.ops.len(), id));
                let opcode = if opcode == isa::START_LOOP { isa::LOOP0 } else { isa::LOOP0_IMM };
                self.push(Op::new(opcode, &[0, number(count)]).ordered(Order::Frame));
            }
            (isa::END_LOOP, &[Operand::Imm(id), Operand::Block(again, _), Operand::Block(done, _)]) => {
                self.buffers.loop_ends.insert(id, self.current);
                self.piece().exit = Exit::Loop { again: piece_of(again), done: piece_of(done) };
            }
            (isa::COMPARE_SWAP | isa::COMPARE_SWAP64, _) => {
                self.compare_swap(opcode == isa::COMPARE_SWAP64, std::array::from_fn(at));
            }
            (isa::RECIPROCAL, _) => {
                self.emit(isa::SFRECIPA, &[at(0), at(2), at(3), at(4)]);
                self.emit(isa::FROM_PREDICATE, &[at(1), at(2)]);
            }
            (isa::SCALED_FMA, _) => {
                self.emit(isa::TO_PREDICATE, &[at(1), at(5)]);
                self.emit(isa::SFFMA_SCALE, &[at(0), at(3), at(4), at(1)]);
            }
            (isa::READ_RESERVED | isa::READ_FRAME, _) => self.emit(isa::MOVE, &[at(0), at(1)]),
            (isa::WRITE_RESERVED, _) => self.push(Op::new(isa::MOVE, &[at(1), at(0)]).ordered(Order::Frame)),
            (isa::RESET_STACK, _) => self.push(Op::new(isa::MOVE, &[STACK, at(0)]).ordered(Order::Strict)),
            (isa::GROW_STACK, _) => self.grow_stack(at(0), at(1), at(2)),
            (isa::THREAD_ADDRESS, &[_, Operand::Symbol(symbol, offset)]) => {
                self.emit(isa::READ_UGP, &[at(0)]);
                self.push(Op::new(isa::ADDI, &[at(0), at(0), offset]).referring(Referent::Thread(symbol)));
            }
            (isa::ADD_LOW | isa::ADD_ARG, _) => self.emit(isa::ADD, &[at(0), at(1), at(2)]),
            _ => {
                return Err(Error::invalid_ir(format!("`{}` cannot be emitted", opcode.desc(&isa::INSTRUCTIONS).name)));
            }
        }
        Ok(())
    }

    /// The piece that stands for `table`, which becomes a side exit of the current one.
    fn table(&mut self, table: JumpTable, indexed: bool) -> PieceId {
        let id = self.buffers.tables[table].unwrap_or_else(|| {
            self.f.tables[table].iter().for_each(|&block| self.listing[piece_of(block)].pinned = true);
            self.new_piece()
        });
        self.buffers.tables[table] = Some(id);
        let indexed = indexed || matches!(self.listing[id].exit, Exit::Table { indexed: true, .. });
        self.listing[id] =
            Piece { exit: Exit::Table { table, indexed }, pinned: true, framed: self.framed, ..Piece::default() };
        self.piece().side_exit = Some(id);
        id
    }

    fn compare_swap(&mut self, wide: bool, [old, same, address, expected, new]: [i32; 5]) {
        let [load, compare, store] = if wide {
            [isa::LOCKED_LOADD, isa::CMPEQ64, isa::LOCKED_STORED]
        } else {
            [isa::LOCKED_LOADW, isa::CMPEQ, isa::LOCKED_STOREW]
        };
        let [retry, attempt, done] = [(); 3].map(|()| self.new_piece());
        self.piece().exit = Exit::Goto(retry);
        self.begin(retry);
        self.push(Op::new(load, &[old, address]).ordered(Order::Strict));
        self.emit(compare, &[same, old, expected]);
        self.branch(same, attempt, done, 0.9);
        self.begin(attempt);
        self.push(Op::new(store, &[address, same, new]).ordered(Order::Strict));
        self.branch(same, done, retry, 0.9);
        self.begin(done);
    }

    fn encoded(&mut self, opcode: Opcode, mut operands: &[Operand]) -> Result<()> {
        let (mut op, mut address) = (Op::blank(opcode), None);
        for &letter in isa::letters(opcode) {
            operands = match *operands {
                [Operand::Address { scale, offset }, base, index, ref rest @ ..] => {
                    address = Some((base, index, scale, offset));
                    rest
                }
                [Operand::Symbol(symbol, offset), ref rest @ ..] => {
                    op = Op { referent: Referent::Symbol(symbol), ..op.with(letter, offset) };
                    rest
                }
                [operand, ref rest @ ..] => {
                    op.set(letter, number(operand));
                    rest
                }
                [] => return Err(Error::invalid_ir("an operand is missing")),
            };
        }
        op.order = match self.f.effects_in(self.inst, &isa::INSTRUCTIONS) {
            _ if op.row().kind == Kind::Solo => Order::Strict,
            effects if effects.exits || effects.writes.contains(Regions::LIFETIMES) => Order::Strict,
            effects if effects.observes(Regions::MEMORY) => Order::Memory,
            _ => Order::Free,
        };
        match address {
            Some((base, index, scale, offset)) => self.access(op, base, index, scale, offset),
            None => {
                let op = op.becomes(opcode);
                self.push(super::combine::conditional_move(&op).filter(|_| self.optimise).unwrap_or(op));
                Ok(())
            }
        }
    }

    /// Emits `op`, a row with a base and an offset, in the mode that suits the address.
    fn access(&mut self, mut op: Op, base: Operand, index: Operand, scale: u8, offset: i32) -> Result<()> {
        let (base, referent, offset) = match base {
            Operand::Phys(..) => (Some(number(base)), Referent::Nothing, offset),
            Operand::Stack(object, within) => {
                let (reg, start) = self.frame.object(object);
                (Some(reg.0.into()), Referent::Nothing, start.wrapping_add(within).wrapping_add(offset))
            }
            Operand::Symbol(symbol, within) => (None, Referent::Symbol(symbol), within.wrapping_add(offset)),
            Operand::Label(_) => {
                self.constant(TEMP, base);
                (Some(TEMP), Referent::Nothing, offset)
            }
            _ => (None, Referent::Nothing, number(base).wrapping_add(offset)),
        };
        let (row, shift, indexed) = (op.row(), scale.trailing_zeros() as i32, index != Operand::None);
        let variant = match (base, indexed) {
            (Some(base), false) => {
                self.at_offset(op, base, offset);
                return Ok(());
            }
            (Some(_), true) if offset == 0 => row.variant(Variant::Indexed),
            (Some(_), true) => None,
            (None, true) => row.variant(Variant::Scaled),
            (None, false) => row.variant(Variant::Absolute),
        };
        if let Some(variant) = variant {
            op = op.with(Letter::S, base.unwrap_or(0)).with(Letter::U, number(index)).with(Letter::J, shift & 3);
            self.push(Op { referent, ..op.with(Letter::I, offset) }.becomes(variant));
            return Ok(());
        }
        match base {
            Some(base) => self.emit(isa::ADDI, &[TEMP, base, offset]),
            None => self.push(Op::new(isa::SET, &[TEMP, offset]).referring(referent)),
        }
        if indexed {
            self.emit(isa::ADDASL, &[TEMP, TEMP, number(index), shift]);
        }
        self.at_offset(op, TEMP, 0);
        Ok(())
    }

    /// Emits `op`, a row with a base and an offset, at any offset.
    pub(super) fn at_offset(&mut self, op: Op, mut base: i32, mut offset: i32) {
        // The offset follows the base in the text. It is not the extendable field if the value to store is.
        let fields = op.row().fields();
        let field = fields[1 + usize::from(fields[0].letter != Letter::S)];
        if field.letter != Letter::I && !field.holds(offset) {
            if base != TEMP {
                self.emit(isa::SET, &[TEMP, op.get(Letter::I)]);
                let store = [isa::STOREB, isa::STOREH, isa::STOREW][usize::from(op.row().bytes / 2)];
                return self.push(Op::new(store, &[base, offset, TEMP]).ordered(op.order));
            }
            self.emit(isa::ADDI, &[TEMP, base, offset]);
            (base, offset) = (TEMP, 0);
        }
        self.push(op.with(Letter::S, base).with(field.letter, offset).becomes(op.opcode));
    }
}
