//! Structured control flow as basic blocks.
//!
//! What a branch carries goes through variables, like locals. A block's label gets a basic block only once something
//! branches to it.

use std::collections::BTreeSet;

use tiedown::mir::Block;
use tiedown::mir::builder::{Value, Variable};
use wasmparser::{BlockType, BrTable, FuncType, Operator, ValType};

use super::{Translator, value_type};
use crate::Result;
use crate::parse::Info;

/// An open `block`, `loop` or `if`, or the function itself.
pub struct Frame {
    label: Option<Block>,
    /// Whether the label is at the start.
    is_loop: bool,
    /// The values that the label takes.
    carried: Vec<Variable>,
    /// The height of the operand stack below the parameters.
    height: usize,
    /// For an `if` before its `else`: where that starts, and the parameters that it gets too.
    otherwise: Option<(Block, Vec<Value>)>,
}

impl Translator<'_> {
    pub(super) fn open_function(&mut self, ty: &FuncType) {
        self.stack.clear();
        self.open(0, ty.results());
    }

    pub(super) fn open_block(&mut self, ty: BlockType) {
        let (params, results) = block_type(self.info, &ty);
        self.open(params.len(), results);
    }

    pub(super) fn open_loop(&mut self, ty: BlockType) {
        let (params, _) = block_type(self.info, &ty);
        self.open(params.len(), params).is_loop = true;
        self.br(0);
        self.arrive();
    }

    pub(super) fn open_if(&mut self, ty: BlockType) {
        let (condition, then, otherwise) = (self.pop_condition(), self.b.block(), self.b.block());
        let (params, results) = block_type(self.info, &ty);
        let arguments = self.stack[self.stack.len() - params.len()..].to_vec();
        self.open(params.len(), results).otherwise = Some((otherwise, arguments));
        self.b.branch(condition, then, otherwise);
        self.b.switch_to(then);
    }

    /// It does nothing unless the innermost frame is an `if` in its first arm.
    pub(super) fn start_else(&mut self) {
        let Some((otherwise, arguments)) = self.frame(0).otherwise.take() else { return };
        self.fall_through();
        self.b.switch_to(otherwise);
        let height = self.frame(0).height;
        self.stack.splice(height.., arguments);
    }

    pub(super) fn close(&mut self) {
        self.start_else();
        if let Frame { label: Some(_), is_loop: false, .. } = self.frame(0) {
            self.fall_through();
            self.arrive();
        }
        if self.frames.len() == 1 && !self.b.is_terminated() {
            self.ret();
        }
        self.frames.pop();
    }

    /// Passes over an operator that cannot be reached.
    pub(super) fn skip(&mut self, operator: &Operator<'_>) {
        match (operator, self.dead_frames) {
            (Operator::Block { .. } | Operator::Loop { .. } | Operator::If { .. }, _) => self.dead_frames += 1,
            (Operator::Else, 0) => self.start_else(),
            (Operator::End, 0) => self.close(),
            (Operator::End, _) => self.dead_frames -= 1,
            _ => {}
        }
    }

    pub(super) fn br(&mut self, depth: u32) {
        let label = self.carry_to(depth);
        self.b.jump(label);
    }

    pub(super) fn br_if(&mut self, depth: u32) {
        let (condition, label, next) = (self.pop_condition(), self.carry_to(depth), self.b.block());
        self.b.branch(condition, label, next);
        self.b.switch_to(next);
    }

    /// Tiedown chooses between a jump table and comparisons.
    pub(super) fn br_table(&mut self, table: &BrTable<'_>) -> Result<()> {
        let (index, default) = (self.pop(), self.carry_to(table.default()));
        let (mut cases, mut prepared) = (Vec::new(), BTreeSet::new());
        for (case, depth) in (0..).zip(table.targets()) {
            let depth = depth?;
            if depth != table.default() {
                cases.push((case, if prepared.insert(depth) { self.carry_to(depth) } else { self.label(depth) }));
            }
        }
        self.b.switch(index, default, &cases);
        Ok(())
    }

    pub(super) fn ret(&mut self) {
        let results = self.pop_many(self.frames[0].carried.len());
        self.b.ret(&results);
    }

    fn open(&mut self, params: usize, carried: &[ValType]) -> &mut Frame {
        let carried = carried.iter().map(|&ty| self.b.variable(value_type(ty))).collect();
        let height = self.stack.len() - params;
        self.frames.push(Frame { label: None, is_loop: false, carried, height, otherwise: None });
        self.frame(0)
    }

    fn frame(&mut self, depth: u32) -> &mut Frame {
        self.frames.iter_mut().nth_back(depth as usize).expect("the function is valid")
    }

    fn label(&mut self, depth: u32) -> Block {
        let label = self.frame(depth).label.unwrap_or_else(|| self.b.block());
        *self.frame(depth).label.insert(label)
    }

    /// Puts the top of the stack in a label's variables. That does no harm if the branch is not taken, since only the
    /// label reads them.
    fn carry_to(&mut self, depth: u32) -> Block {
        let count = self.frame(depth).carried.len();
        for index in 0..count {
            let (variable, value) = (self.frame(depth).carried[index], self.peek(count - 1 - index));
            self.b.set(variable, value);
        }
        self.label(depth)
    }

    fn fall_through(&mut self) {
        if !self.b.is_terminated() {
            self.br(0);
        }
    }

    /// Goes on at the innermost label, with what was carried there.
    fn arrive(&mut self) {
        let label = self.label(0);
        self.b.switch_to(label);
        let frame = self.frames.last().expect("the function is valid");
        self.stack.splice(frame.height.., frame.carried.iter().map(|&variable| self.b.get(variable)));
    }
}

/// The parameters and the results.
fn block_type<'a>(info: &'a Info, ty: &'a BlockType) -> (&'a [ValType], &'a [ValType]) {
    match ty {
        BlockType::Empty => (&[], &[]),
        BlockType::Type(result) => (&[], std::slice::from_ref(result)),
        &BlockType::FuncType(index) => (info.types[index as usize].params(), info.types[index as usize].results()),
    }
}
