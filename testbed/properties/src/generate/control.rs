//! A function's graph of blocks, which may be irreducible, and its terminators.

use tiedown::mir::builder::{Value, Variable};
use tiedown::mir::{Block, IntCond, Symbol, Type};

use super::Generator;
use super::expressions::is_number;
use crate::input;

/// The graph being built.
struct Graph {
    symbol: Symbol,
    blocks: Vec<Block>,
    /// How many more backward edges may be taken.
    fuel: Variable,
    /// The blocks that spend it, each with the earlier block that it goes to and the later one if there is none left.
    latches: Vec<[Block; 3]>,
    /// The index of the block after the current one.
    next: usize,
}

impl<'a> Generator<'a> {
    pub(super) fn any_block(&mut self) -> Block {
        if self.choose.one_in(8) { self.b.cold_block() } else { self.b.block() }
    }

    pub(super) fn branch(&mut self, condition: Value, yes: Block, no: Block) {
        let (condition, yes, no) =
            if self.choose.one_in(6) { (self.b.not(condition), no, yes) } else { (condition, yes, no) };
        if self.choose.one_in(4) {
            let [first, second] = [(); 2].map(|()| self.choose.pick(&[1, 3, 2000, u32::MAX]));
            self.b.branch(condition, (yes, first), (no, second));
        } else {
            self.b.branch(condition, yes, no);
        }
    }

    /// Builds the rest of the function, from the end of its entry block.
    pub(super) fn graph(&mut self, symbol: Symbol, mut parts: Vec<input::Block<'a>>) {
        let blocks = parts.iter_mut().map(|part| self.deciding_by(&mut part.terminator, Self::any_block)).collect();
        let (mut graph, fuel) = (
            Graph { symbol, blocks, fuel: self.b.variable(Type::I32), latches: Vec::new(), next: 0 },
            self.choose.within(0..=6),
        );
        self.b.set(graph.fuel, fuel as i64);
        self.terminator(&mut graph);
        self.scope.repeats = fuel + 1;
        let everywhere = self.scope.recent.len().min(12);
        for (block, part) in graph.blocks.clone().into_iter().zip(parts) {
            graph.next += 1;
            self.scope.recent.truncate(everywhere);
            self.b.switch_to(block);
            for mut statement in part.statements {
                self.deciding_by(&mut statement, Self::any_statement);
            }
            self.choose = part.terminator;
            if graph.next == graph.blocks.len() || self.choose.one_in(12) {
                self.leave()
            } else {
                self.terminator(&mut graph)
            }
        }
        for [latch, back, on] in graph.latches {
            self.b.switch_to(latch);
            self.spend_fuel(graph.fuel, None, back, on);
        }
    }

    fn spend_fuel(&mut self, fuel: Variable, condition: Option<Value>, back: Block, on: Block) {
        let before = self.b.get(fuel);
        let (after, some) = (self.b.sub(before, 1), self.b.icmp(IntCond::Sgt, before, 0));
        self.b.set(fuel, after);
        let again = condition.map_or(some, |condition| self.b.and(some, condition));
        self.branch(again, back, on);
    }

    fn later(&mut self, graph: &Graph) -> Block {
        if self.choose.one_in(2) { self.choose.pick(&graph.blocks[graph.next..]) } else { graph.blocks[graph.next] }
    }

    fn successor(&mut self, graph: &mut Graph) -> Block {
        if graph.next == 0 || !self.choose.one_in(4) {
            return self.later(graph);
        }
        let latch = [self.b.block(), self.choose.pick(&graph.blocks[..graph.next]), self.later(graph)];
        graph.latches.push(latch);
        latch[0]
    }

    /// Successors for a table, whose length is a power of two, and an index into it.
    fn table(&mut self, graph: &mut Graph) -> (Vec<Block>, Value) {
        let len = self.choose.pick(&[2, 4, 1, 8]);
        let index = self.expression(self.word, 1);
        ((0..len).map(|_| self.successor(graph)).collect(), self.b.and(index, len - 1))
    }

    fn terminator(&mut self, graph: &mut Graph) {
        let first = self.successor(graph);
        match self.choose.within(0..=15) {
            0..=2 => self.b.jump(first),
            9 | 10 if graph.next > 0 => {
                let condition = self.choose.one_in(2).then(|| self.condition_for(Type::I1, 1));
                let back = self.choose.pick(&graph.blocks[..graph.next]);
                self.spend_fuel(graph.fuel, condition, back, first);
            }
            11 | 12 => self.switch(graph, first),
            13 => {
                let (mut blocks, index) = self.table(graph);
                blocks.push(first);
                self.b.branch_table(index, &blocks);
            }
            14 => self.computed_goto(graph),
            15 => {
                let pad = self.successor(graph);
                self.invoke(first, pad);
            }
            _ => {
                let (condition, second) = (self.condition_for(Type::I1, 2), self.successor(graph));
                self.branch(condition, first, second);
            }
        }
    }

    fn switch(&mut self, graph: &mut Graph, default: Block) {
        let ty = Some(self.number_type().lane()).filter(|&ty| is_number(ty)).unwrap_or(Type::I32);
        let (lowest, step) = (self.choose.number(), self.choose.pick(&[1, 1, 2, 3, 1000]));
        let value = self.expression(ty, 1);
        // Near the cases, so that each of them is taken at times.
        let value = self.b.and(value, self.choose.pick(&[7, 31, -1]));
        let value = self.b.mul(value, step);
        let value = self.b.add(value, lowest.wrapping_sub(1));
        let targets: Vec<_> = (0..self.choose.within(1..=5)).map(|_| self.successor(graph)).collect();
        let mut cases = Vec::new();
        for index in 0..self.choose.count(8, 40) as i64 {
            let case = if self.choose.one_in(10) { self.choose.number() } else { lowest.wrapping_add(index * step) };
            let case = ty.wrap(case, self.word);
            if !self.choose.one_in(6) && cases.iter().all(|&(other, _)| other != case) {
                cases.push((case, (self.choose.pick(&targets), self.choose.pick(&[1, 1, 500]))));
            }
        }
        self.b.switch(value, default, &cases);
    }

    /// All of a function's gotos share a dispatch block, so no value of this block may be used after one.
    fn computed_goto(&mut self, graph: &mut Graph) {
        let (blocks, index) = self.table(graph);
        let address = if let [first, second] = blocks[..] {
            let (odd, first, second) =
                (self.resize(index, Type::I1), self.b.block_address(first), self.b.block_address(second));
            self.b.select(odd, second, first)
        } else {
            let labels: Vec<_> = blocks.iter().map(|&block| (graph.symbol, Some(self.b.label(block)))).collect();
            let table = self.address_table(labels.into_iter());
            let offset = self.b.mul(index, i64::from(self.word.bytes(self.word)));
            let entry = self.b.ptr_add(table.into(), offset);
            self.b.load(Type::PTR, entry, 0)
        };
        self.b.goto_among(address, &blocks);
    }
}
