//! Builds generic functions.
//!
//! ```
//! use tiedown_mir::builder::Builder;
//! use tiedown_mir::{IntCond, Reach, Signature, Symbol, Type};
//!
//! let mut b = Builder::new(Type::I64);
//! b.start("factorial", Symbol::new(100, Reach::Near), &Signature::new(&[Type::I64], &[Type::I64]));
//! let (head, body, done) = (b.block(), b.block(), b.block());
//! let (n, product) = (b.variable(Type::I64), b.variable(Type::I64));
//! b.set(n, b.param(0));
//! b.set(product, 1);
//! b.jump(head);
//!
//! b.switch_to(head);
//! let (i, so_far) = (b.get(n), b.get(product));
//! let more = b.icmp(IntCond::Sgt, i, 1);
//! b.branch(more, body, done);
//!
//! b.switch_to(body);
//! let (larger, next) = (b.mul(so_far, i), b.sub(i, 1));
//! b.set(product, larger);
//! b.set(n, next);
//! b.jump(head);
//!
//! b.switch_to(done);
//! b.ret(&[so_far]);
//! assert_eq!(b.finish()?.phis(head).len(), 2);
//! # Ok::<(), tiedown_mir::Error>(())
//! ```
//!
//! No method panics or returns an error. The first mistake is kept, and [`Builder::finish`] reports it. The builder
//! checks structure, and types where two things must agree: operands, variables, arguments and results. Dominance and
//! the types that each operation takes are left to the verifier.

mod calls;
mod control;
mod dispatch;
mod finish;
mod funnel;
mod memory;
mod operations;
mod runtime;
#[cfg(test)]
mod tests;
mod trapping;
mod variables;
mod vectors;

pub use calls::{Call, Invoked, Results};
pub use control::Edge;

use crate::entities::{EntityRef, Table};
pub use crate::ssa::Variable;
use crate::{
    Block, BlockData, Error, Flags, Inst, Label, Libcall, MachineFunction, Opcode, Operand, Signature, SourcePos,
    Symbol, Traits, Type, VReg,
};

/// The result of an instruction, or a constant. A constant needs no instruction and may be used anywhere.
pub type Value = Operand;

/// A [`Value`], or a Rust number that becomes a constant of whatever type its place needs.
pub trait IntoValue: Copy {
    /// The value, for a place of type `ty` on a target whose pointers are as wide as `word`.
    fn into_value(self, ty: Type, word: Type) -> Value;
}

impl IntoValue for Value {
    #[inline]
    fn into_value(self, _: Type, _: Type) -> Value {
        self
    }
}

impl IntoValue for i64 {
    #[inline]
    fn into_value(self, ty: Type, word: Type) -> Value {
        if ty.is_float() { (self as f64).into_value(ty, word) } else { Operand::Const(ty, ty.wrap(self, word)) }
    }
}

impl IntoValue for f64 {
    #[inline]
    fn into_value(self, ty: Type, _: Type) -> Value {
        match ty.lane() {
            Type::F32 => Operand::Const(ty, (self as f32).to_bits().into()),
            _ => Operand::Const(ty.with_lane(Type::F64), self.to_bits() as i64),
        }
    }
}

impl From<Symbol> for Value {
    #[inline]
    fn from(symbol: Symbol) -> Value {
        Operand::Symbol(symbol, 0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Unplaced,
    Open,
    Ended,
    /// Ended by a computed goto.
    Dispatches,
}

#[derive(Clone, Copy)]
struct BlockState {
    progress: Progress,
    label: Label,
    /// A branch or a label names it.
    used: bool,
    /// The dispatch block may jump to it.
    dispatched: bool,
    /// The last phi that got an entry for it.
    seen_by: Inst,
}

impl BlockState {
    const NEW: BlockState = BlockState {
        progress: Progress::Unplaced,
        label: Label::NONE,
        used: false,
        dispatched: false,
        seen_by: Inst::NONE,
    };
}

/// Builds one function after another, in the same buffers. See the [module](self) for an example.
pub struct Builder {
    f: MachineFunction,
    blank: MachineFunction,
    current: Block,
    /// Whether `current` takes instructions.
    open: bool,
    /// The block that takes instructions in its place.
    diverted: Option<Block>,
    building: bool,
    blocks: Table<Block, BlockState>,
    pos: SourcePos,
    next_flags: Option<Flags>,
    next_region: Option<crate::Region>,
    error: Option<Error>,
    operands: Vec<Operand>,
    variables: variables::Variables,
    /// The entries of explicit phis.
    incoming: Vec<(Inst, Value, Block)>,
    /// Each computed goto's block and address.
    gotos: Vec<(Block, Value)>,
    /// The block of each computed goto that names its targets, with each of them.
    goto_targets: Vec<(Block, Block)>,
    /// A computed goto may reach any block whose address is taken.
    goto_anywhere: bool,
}

impl Builder {
    /// A builder for a target whose pointers are as wide as `word`.
    pub fn new(word: Type) -> Self {
        let blank = MachineFunction::new("", Libcall::Memcpy.symbol(), Signature::default(), word);
        Builder {
            f: blank.clone(),
            blank,
            current: Block::NONE,
            open: false,
            diverted: None,
            building: false,
            blocks: Table::default(),
            pos: SourcePos::default(),
            next_flags: None,
            next_region: None,
            error: None,
            operands: Vec::new(),
            variables: variables::Variables::default(),
            incoming: Vec::new(),
            gotos: Vec::new(),
            goto_targets: Vec::new(),
            goto_anywhere: false,
        }
    }

    /// Starts the function that defines `symbol`, in its entry block, and drops whatever was built before.
    pub fn start(&mut self, name: &str, symbol: Symbol, signature: &Signature) {
        self.f.copy_from(&self.blank);
        self.f.name.push_str(name);
        self.f.symbol = symbol;
        self.f.signature.params.extend_from_slice(&signature.params);
        self.f.signature.results.extend_from_slice(&signature.results);
        (self.f.signature.conv, self.f.signature.variadic) = (signature.conv, signature.variadic);
        (self.open, self.building, self.goto_anywhere) = (false, true, false);
        (self.pos, self.next_flags, self.diverted, self.error) = (SourcePos::default(), None, None, None);
        self.next_region = None;
        self.blocks.reset(0, BlockState::NEW);
        self.variables.clear();
        self.incoming.clear();
        self.gotos.clear();
        self.goto_targets.clear();
        let entry = self.block();
        self.switch_to(entry);
        self.operands.clear();
        self.operands.extend(signature.params.iter().map(|param| Operand::def(self.f.new_vreg(param.ty))));
        self.emit_operands(Opcode::PARAMS);
    }

    /// The function so far.
    pub fn function(&self) -> &MachineFunction {
        &self.f
    }

    /// The integer type as wide as a pointer.
    #[inline]
    pub fn word(&self) -> Type {
        self.f.word
    }

    /// A parameter of the function. A by-value struct is the address of the function's own copy.
    #[inline]
    pub fn param(&self, index: usize) -> Value {
        if index < self.f.signature.params.len() { VReg::new(index).into() } else { Operand::None }
    }

    /// The type of a value.
    #[inline]
    pub fn type_of(&self, value: Value) -> Type {
        match value {
            Operand::Reg(reg) => self.f.vregs.get(reg.vreg).map_or(Type::PTR, |data| data.ty),
            _ => self.f.type_of(value),
        }
    }

    /// A number as a constant of type `ty`. An integer wraps; a vector has the number in every lane; and zero is the
    /// null `ptr` or `ref`.
    #[inline]
    pub fn constant(&self, ty: Type, number: impl IntoValue) -> Value {
        number.into_value(ty, self.f.word)
    }

    /// The address of a function or of data.
    #[inline]
    pub fn address_of(&self, symbol: Symbol) -> Value {
        symbol.into()
    }

    /// Some value of the type, chosen anew at each use.
    #[inline]
    pub fn undefined(&self, ty: Type) -> Value {
        Operand::Undef(ty)
    }

    /// `value` if that is defined, and otherwise some value that is the same at every use of the result.
    pub fn freeze(&mut self, value: Value) -> Value {
        self.operation(Opcode::FREEZE, self.type_of(value), &[value])
    }

    /// Gives the instructions that follow this source position.
    #[inline]
    pub fn set_position(&mut self, pos: SourcePos) {
        self.pos = pos;
    }

    /// Gives the next instruction these flags in place of its default ones, as in `b.with(Flags::UNCHECKED).shl(x, n)`.
    #[inline]
    pub fn with(&mut self, flags: Flags) -> &mut Self {
        self.next_flags = Some(flags);
        self
    }

    /// Makes the function keep a frame pointer.
    pub fn keep_frame_pointer(&mut self) {
        self.f.frame_pointer = true;
    }

    /// A new block. Blocks are laid out in the order that they are first switched to.
    #[inline]
    pub fn block(&mut self) -> Block {
        let block = self.f.blocks.push(BlockData::default());
        self.blocks.grow(self.f.blocks.len(), BlockState::NEW);
        block
    }

    /// A new block that rarely runs.
    pub fn cold_block(&mut self) -> Block {
        let block = self.block();
        self.set_cold(block);
        block
    }

    /// Says that `block` rarely runs, and neither does whatever only it leads to.
    pub fn set_cold(&mut self, block: Block) {
        if self.check_block(block) {
            self.f.blocks[block].cold = true;
        }
    }

    /// Sends the instructions that follow to the end of `block`. The block that is left may be finished later.
    pub fn switch_to(&mut self, block: Block) {
        if !self.check_block(block) {
            return;
        }
        self.leave_block();
        let progress = &mut self.blocks[block].progress;
        (self.current, self.open) = (block, matches!(progress, Progress::Unplaced | Progress::Open));
        if *progress == Progress::Unplaced {
            *progress = Progress::Open;
            self.f.layout.push(block);
        } else {
            self.variables.resume(block);
        }
    }

    /// Sends instructions to the end of another block, before its terminator if it has one, until this is called with
    /// `None`. It is for a value that turns out to be needed earlier: variables still belong to the current block.
    /// Gives the setting that it replaces.
    pub fn divert(&mut self, block: Option<Block>) -> Option<Block> {
        let block = block.filter(|&block| self.check_block(block));
        std::mem::replace(&mut self.diverted, block)
    }

    /// Whether a mistake has been made, which [`finish`](Self::finish) will report.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// The block that instructions go to. [`guard`](Self::guard) and [`trap_if`](Self::trap_if) change it.
    #[inline]
    pub fn current_block(&self) -> Block {
        self.current
    }

    /// Whether the current block has its terminator.
    #[inline]
    pub fn is_terminated(&self) -> bool {
        !self.open
    }

    /// Any generic operation with one result of type `ty`, for front ends that work from tables of opcodes. `uses` are
    /// the values that [`Opcode`] documents.
    #[inline]
    pub fn operation(&mut self, opcode: Opcode, ty: Type, uses: &[Value]) -> Value {
        if opcode.row().is_some() {
            self.fail(format_args!("the builder takes only generic operations"));
            return Operand::Undef(ty);
        }
        self.define(opcode, ty, uses, &[])
    }

    /// Emits an instruction with one result, some values, and then operands of the builder's own making.
    #[inline]
    fn define(&mut self, opcode: Opcode, ty: Type, values: &[Value], rest: &[Operand]) -> Value {
        let result = self.f.new_vreg(ty);
        self.operands.clear();
        self.operands.push(Operand::def(result));
        self.push_values(values);
        self.operands.extend_from_slice(rest);
        self.emit_operands(opcode);
        result.into()
    }

    /// The same with no result.
    #[inline]
    fn effect(&mut self, opcode: Opcode, values: &[Value], rest: &[Operand]) {
        self.operands.clear();
        self.push_values(values);
        self.operands.extend_from_slice(rest);
        self.emit_operands(opcode);
    }

    #[inline]
    fn push_values(&mut self, values: &[Value]) {
        for &value in values {
            if self.check_value(value) {
                self.operands.push(value);
            }
        }
    }

    #[inline]
    fn emit_operands(&mut self, opcode: Opcode) {
        let flags = self.next_flags.take().unwrap_or(Flags::NONE);
        if let Some(block) = self.diverted {
            return self.emit_diverted(opcode, flags, block);
        }
        if !self.open {
            return self.fail(format_args!("`{opcode:?}` comes after the block's terminator"));
        }
        let inst = self.f.new_inst(opcode, &self.operands, flags, self.pos);
        self.f.push(self.current, inst);
    }

    fn emit_diverted(&mut self, opcode: Opcode, flags: Flags, block: Block) {
        if opcode.desc(&[]).traits.contains(Traits::TERMINATOR) {
            return self.fail(format_args!("a terminator cannot be diverted"));
        }
        let ended = matches!(self.blocks[block].progress, Progress::Ended | Progress::Dispatches);
        let inst = self.f.new_inst(opcode, &self.operands, flags, self.pos);
        self.f.insert(block, self.f.insts(block).len().saturating_sub(ended.into()), inst);
    }

    #[inline]
    fn check_value(&mut self, value: Value) -> bool {
        let known = match value {
            Operand::Reg(reg) => reg.role.is_empty() && self.f.vregs.is_valid(reg.vreg),
            Operand::Stack(object, _) => self.f.stack.is_valid(object),
            Operand::Label(label) => self.f.labels.is_valid(label),
            Operand::Pooled(ty, entry) => self.f.is_pooled(ty, entry),
            _ => value.is_constant(),
        };
        match value {
            _ if known => {}
            Operand::None => self.fail(format_args!("a parameter or result is used that does not exist")),
            _ => self.fail(format_args!("an operand is not a value of this function")),
        }
        known
    }

    #[inline]
    fn check_block(&mut self, block: Block) -> bool {
        let known = self.f.blocks.is_valid(block);
        if !known {
            self.fail(format_args!("{block} is not a block of this function"));
        }
        known
    }

    /// `value` for a place of type `ty`, which `what` names.
    #[inline]
    fn typed(&mut self, value: impl IntoValue, ty: Type, what: impl std::fmt::Display) -> Value {
        let value = value.into_value(ty, self.f.word);
        let found = self.type_of(value);
        if found != ty && self.check_value(value) {
            self.fail(format_args!("{what} must be {ty}, not {found}"));
        }
        value
    }

    #[cold]
    fn fail(&mut self, message: std::fmt::Arguments<'_>) {
        if self.error.is_none() {
            self.error = Some(Error::invalid_ir(message.to_string()).in_block(&self.f, self.current));
        }
    }
}
