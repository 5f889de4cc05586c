//! Terminators.

use super::{Builder, Progress, Value};
use crate::{Block, Flags, Label, Opcode, Operand, TrapCode, Type};

/// A successor: a [`Block`], or `(block, weight)` to say how often the edge is taken relative to the branch's others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    block: Block,
    weight: u32,
}

impl From<Block> for Edge {
    #[inline]
    fn from(block: Block) -> Edge {
        Edge { block, weight: 0 }
    }
}

impl From<(Block, u32)> for Edge {
    #[inline]
    fn from((block, weight): (Block, u32)) -> Edge {
        // Zero would mean that the weight is unknown.
        Edge { block, weight: weight.max(1) }
    }
}

impl Builder {
    /// Continues in `to`.
    #[inline]
    pub fn jump(&mut self, to: Block) {
        let to = self.edge(to.into());
        self.terminate(Opcode::JUMP, &[], &[to]);
    }

    /// Continues in one of two blocks, by an `i1`.
    #[inline]
    pub fn branch(&mut self, condition: Value, if_true: impl Into<Edge>, if_false: impl Into<Edge>) {
        self.typed(condition, Type::I1, "a branch's condition");
        let edges = [self.edge(if_true.into()), self.edge(if_false.into())];
        self.terminate(Opcode::BRANCH, &[condition], &edges);
    }

    /// Continues in the block of the case that equals the integer `value`, or else in `default`. Cases are distinct.
    /// The backend chooses between tables and comparisons.
    pub fn switch<E: Into<Edge> + Copy>(&mut self, value: Value, default: impl Into<Edge>, cases: &[(i64, E)]) {
        let (ty, default) = (self.type_of(value), self.edge(default.into()));
        self.operands.clear();
        self.push_values(&[value]);
        self.operands.push(default);
        for &(case, to) in cases {
            let entry = [self.f.constant(ty, case), self.edge(to.into())];
            self.operands.extend(entry);
        }
        self.emit_operands(Opcode::SWITCH);
        self.end_block();
    }

    /// Continues in `blocks[index]`. The index is pointer-sized, and is promised to be in range.
    pub fn branch_table(&mut self, index: Value, blocks: &[Block]) {
        self.typed(index, self.f.word, "a jump table's index");
        for &block in blocks {
            self.edge(block.into());
        }
        let table = self.f.tables.push(blocks.to_vec());
        self.terminate(Opcode::BR_TABLE, &[index], &[Operand::Table(table)]);
    }

    /// The address of a block, as a `ptr` for [`goto`](Self::goto).
    pub fn block_address(&mut self, block: Block) -> Value {
        Operand::Label(self.label(block))
    }

    /// The same as a label, for a [`DataReloc`](crate::DataReloc) in a table of handlers.
    pub fn label(&mut self, block: Block) -> Label {
        if !self.check_block(block) {
            return Label::NONE;
        }
        let state = &mut self.blocks[block];
        if state.label == Label::NONE {
            (state.label, state.used) = (self.f.labels.push(block), true);
        }
        state.label
    }

    /// A computed goto, to any block whose address is taken.
    ///
    /// All of a function's gotos share one dispatch block, which keeps the control flow graph small; the optimising
    /// tier gives each its own jump again.
    pub fn goto(&mut self, address: Value) {
        self.goto_anywhere = true;
        self.goto_among(address, &[]);
    }

    /// A computed goto that is promised to reach one of `targets`, which may then use what is made before it.
    pub fn goto_among(&mut self, address: Value, targets: &[Block]) {
        self.typed(address, Type::PTR, "a computed goto's address");
        for &target in targets {
            if self.label(target) != Label::NONE {
                self.blocks[target].dispatched = true;
                self.goto_targets.push((self.current, target));
            }
        }
        let open = self.open;
        self.terminate(Opcode::INDIRECT_BR, &[address], &[]);
        if open {
            self.blocks[self.current].progress = Progress::Dispatches;
            self.gotos.push((self.current, address));
        }
    }

    /// Returns the function's results.
    pub fn ret(&mut self, values: &[Value]) {
        let expected = self.f.signature.results.len();
        if values.len() != expected {
            self.fail(format_args!("the function returns {expected} values, not {}", values.len()));
        }
        for (index, &value) in values.iter().enumerate().take(expected) {
            self.typed(value, self.f.signature.results[index], format_args!("result {index}"));
        }
        self.terminate(Opcode::RET, values, &[]);
    }

    /// Stops the program. The trap table gives `code` for the address.
    pub fn trap(&mut self, code: TrapCode) {
        self.with(Flags { trap: Some(code), ..Flags::NONE }).terminate(Opcode::TRAP, &[], &[]);
    }

    /// Traps, out of line, if the `i1` is true. Building continues in a new block.
    pub fn trap_if(&mut self, condition: Value, code: TrapCode) {
        let (exit, next) = (self.cold_block(), self.block());
        self.branch(condition, exit, next);
        self.switch_to(exit);
        self.trap(code);
        self.switch_to(next);
    }

    /// Promises that control never gets here.
    pub fn unreachable(&mut self) {
        self.terminate(Opcode::UNREACHABLE, &[], &[]);
    }

    #[inline]
    pub(super) fn edge(&mut self, edge: Edge) -> Operand {
        if self.check_block(edge.block) {
            self.blocks[edge.block].used = true;
        }
        Operand::Block(edge.block, edge.weight)
    }

    #[inline]
    fn terminate(&mut self, opcode: Opcode, values: &[Value], rest: &[Operand]) {
        self.effect(opcode, values, rest);
        self.end_block();
    }

    #[inline]
    pub(super) fn end_block(&mut self) {
        if std::mem::take(&mut self.open) {
            self.blocks[self.current].progress = Progress::Ended;
        }
    }
}
