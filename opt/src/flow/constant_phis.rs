//! Jump threading: an edge that gives a phi a constant skips the block that would only test it.

use tiedown_mir::entities::Table;
use tiedown_mir::eval::fold;
use tiedown_mir::ssa::{Ssa, Variable};
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand, Type, VReg};

use super::edges::EdgeMoves;

/// Each round takes an edge past one more block.
const MAX_ROUNDS: usize = 4;
/// A block with more phis is not skipped, since each may need new phis further on.
const MAX_PHIS: usize = 8;
/// How many predecessors of a test are searched for the block that leads to it.
const MAX_SEARCHED: usize = 16;

/// A block of phis that only branches on one of them, or on its comparison with a constant.
#[derive(Clone, Copy)]
struct Test {
    phi: Inst,
    compare: Option<Inst>,
    branch: Inst,
}

impl Test {
    fn of(f: &MachineFunction, block: Block) -> Option<Test> {
        let def = |reader: Inst| f.uses(reader)[0].vreg().map(|vreg| f.vregs[vreg].def);
        let (compare, branch) = match *body(f, block)? {
            [branch] => (None, branch),
            [compare, branch] if f.opcode(compare) == Opcode::ICMP => (Some(compare), branch),
            _ => return None,
        };
        if f.opcode(branch) != Opcode::BRANCH || compare.is_some_and(|compare| def(branch) != Some(compare)) {
            return None;
        }
        let phi = def(compare.unwrap_or(branch))?;
        (f.opcode(phi) == Opcode::PHI && f[phi].block() == block).then_some(Test { phi, compare, branch })
    }

    /// The value of the block's condition when its phi is `value`.
    fn outcome(self, f: &MachineFunction, value: Operand) -> Option<bool> {
        let flag = match self.compare.map(|compare| f.uses(compare)) {
            Some(uses) => fold(Opcode::ICMP, Type::I1, &[value, uses[1], uses[2]], f.word)?.0,
            None => value,
        };
        Some(flag.number()? == 1)
    }
}

/// What follows the phis of a short block that has some.
#[inline]
fn body(f: &MachineFunction, block: Block) -> Option<&[Inst]> {
    let insts = f.insts(block);
    (insts.len() <= MAX_PHIS + 2 && f.opcode(insts[0]) == Opcode::PHI).then(|| &insts[f.phis(block).len()..])
}

/// The phi of `block` that decides a test, that test, and the block that it is in if that is the next one.
fn decided(f: &MachineFunction, block: Block) -> Option<(Inst, Test, Option<Block>)> {
    if let &[jump] = body(f, block)?
        && let (Opcode::JUMP, &[Operand::Block(next, _)]) = (f.opcode(jump), f.uses(jump))
    {
        let test = Test::of(f, next)?;
        let (value, _) = f.incoming(test.phi).take(MAX_SEARCHED).find(|entry| entry.1 == block)?;
        let phi = f.vregs[value.vreg()?].def;
        return (f[phi].block() == block).then_some((phi, test, Some(next)));
    }
    Test::of(f, block).map(|test| (test.phi, test, None))
}

#[derive(Default)]
pub(crate) struct Threader {
    ssa: Ssa,
    edges: EdgeMoves,
    /// The blocks whose edges have moved in this round. Phis are repaired at its end, so no edge may move twice.
    touched: Table<Block, bool>,
    /// For each result of a skipped block, the variable that stands for it and its copies on the new edges.
    variables: Table<VReg, Option<Variable>>,
    /// What a variable holds on a new edge, with the edge's block.
    copies: Vec<(Variable, Block, Operand)>,
    /// The new block on the edge from each predecessor of the block being skipped.
    bypasses: Table<Block, Block>,
    /// The predecessors that skip it, each with its condition's value.
    preds: Vec<(Block, bool)>,
    /// Each block's place in the layout, which a bypass shares with its predecessor.
    places: Table<Block, u32>,
}

impl Threader {
    /// Tells whether it threaded any edge.
    pub fn run(&mut self, f: &mut MachineFunction) -> bool {
        self.places.reset(0, 0);
        (0..MAX_ROUNDS).take_while(|_| self.round(f)).count() > 0
    }

    /// Keeps in `self.preds` only edges whose threading gives no loop a second entry. Skipping a loop's header from its
    /// only entry rotates the loop. The layout stands in for a loop analysis, since a wrong guess costs only speed.
    fn spare_loops(&mut self, f: &MachineFunction, block: Block, phi: Inst) {
        if self.places.values().is_empty() {
            self.places.reset(f.blocks.len(), 0);
            (0..).zip(&f.layout).for_each(|(place, &block)| self.places[block] = place);
        }
        let enters = |pred: Block| self.places[pred] < self.places[block];
        let entries = f.incoming(phi).filter(|entry| enters(entry.1)).count();
        if entries != f.incoming(phi).count() {
            self.preds.retain(|&(pred, _)| entries == 1 && enters(pred));
        }
    }

    /// Threads each edge past one block.
    fn round(&mut self, f: &mut MachineFunction) -> bool {
        self.copies.clear();
        let mut relocates = None;
        for index in 0..f.layout.len() {
            let block = f.layout[index];
            let Some((phi, test, next)) = decided(f, block) else { continue };
            let movable = |pred| matches!(f.opcode(f.terminator(pred)), Opcode::JUMP | Opcode::BRANCH);
            let known = f.incoming(phi).filter_map(|(value, pred)| Some((pred, test.outcome(f, value)?)));
            self.preds.clear();
            self.preds.extend(known.filter(|&(pred, _)| movable(pred)));

            if !self.preds.is_empty() {
                self.spare_loops(f, block, phi);
            }
            if self.preds.is_empty() || f.successors(block).any(|succ| succ == block) {
                continue;
            }
            // A statepoint's operands say which reference is whose base, and new phis would not keep that true.
            if *relocates.get_or_insert_with(|| f.has_statepoints()) {
                return false;
            }
            if self.copies.is_empty() {
                self.ssa.clear();
                self.touched.reset(f.blocks.len(), false);
                self.bypasses.reset(f.blocks.len(), Block::NONE);
                self.variables.reset(f.vregs.len(), None);
            }
            if !self.touched[block] {
                self.skip(f, block, test, next);
            }
        }
        if self.copies.is_empty() {
            return false;
        }
        self.edges.apply(f);
        self.repair(f);
        true
    }

    fn variable(&mut self, f: &MachineFunction, block: Block, inst: Inst) -> Variable {
        let result = f.result(inst);
        let variable = self.ssa.variable(f.vregs[result].ty, None);
        self.ssa.define(variable, block, result.into());
        self.variables[result] = Some(variable);
        variable
    }

    /// Sends `self.preds` past `block`, each through a new block that `next` or the outcome follows.
    fn skip(&mut self, f: &mut MachineFunction, block: Block, test: Test, next: Option<Block>) {
        let flag = test.compare.filter(|_| next.is_none()).map(|compare| self.variable(f, block, compare));
        for &(pred, outcome) in &self.preds {
            let Some(to) = next.or(f.uses(test.branch)[2 - usize::from(outcome)].as_block()) else { continue };
            let bypass = f.new_block();
            self.places.grow(f.blocks.len(), self.places[pred]);
            f.blocks[bypass].cold = f.blocks[block].cold;
            f.append(bypass, Opcode::JUMP, &[Operand::block(to)]);
            f.retarget(pred, block, bypass);
            self.edges.cut(pred, block);
            self.edges.add(block, to, bypass);
            self.edges.add(block, to, block);
            self.copies.extend(flag.map(|flag| (flag, bypass, Operand::Const(Type::I1, outcome.into()))));
            self.bypasses[pred] = bypass;
            (self.touched[pred], self.touched[to], self.touched[block]) = (true, true, true);
        }
        for &phi in f.phis(block) {
            let variable = self.variable(f, block, phi);
            let bypassed = f.incoming(phi).filter(|&(_, pred)| self.bypasses[pred] != Block::NONE);
            self.copies.extend(bypassed.map(|(value, pred)| (variable, self.bypasses[pred], value)));
        }
        self.preds.iter().for_each(|&(pred, _)| self.bypasses[pred] = Block::NONE);
    }

    /// Makes each reader of a skipped block's results see the value of whichever way was taken.
    fn repair(&mut self, f: &mut MachineFunction) {
        let Threader { ssa, variables, .. } = self;
        let variable_of = |value: Operand| variables[value.vreg()?];
        for &(variable, bypass, value) in &self.copies {
            match variable_of(value) {
                Some(source) => {
                    let read = ssa.read_on_entry(source, bypass);
                    ssa.define_as(variable, bypass, read);
                }
                None => ssa.define(variable, bypass, value),
            }
        }
        for &block in &f.layout {
            for &inst in f.insts(block) {
                for (index, &operand) in f.operands(inst).iter().enumerate().skip(f[inst].num_defs()) {
                    let is_local = |vreg: VReg| f[f.vregs[vreg].def].block() == block && f.opcode(inst) != Opcode::PHI;
                    if let Some(variable) = variable_of(operand).filter(|_| !operand.vreg().is_some_and(is_local)) {
                        ssa.rewrite_use(f, variable, inst, index);
                    }
                }
            }
        }
        ssa.solve(f);
    }
}
