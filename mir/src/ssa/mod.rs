//! SSA construction and repair: gives variables with several definitions the phis that they need.
//!
//! A client names its variables, says what each holds at the end of the blocks that write it, and asks what it holds
//! elsewhere. [`Ssa::solve`] answers every question at once, so the control flow only has to be final by then.
//!
//! Each variable is followed backwards from its reads to its definitions, over tables that are stamped and never
//! cleared, so it costs at most its live range. Every join on the way gets a candidate phi. Candidates that merge only
//! one value become aliases of it, and only the rest become instructions. Once the ranges have added up to several
//! times the function, it pays to find shortcuts past the joins that cannot matter.

mod shortcuts;

use self::shortcuts::Shortcuts;
use crate::entities::{EntityRef, Table};
use crate::{Block, Flags, Inst, MachineFunction, Opcode, Operand, RegClass, RegOperand, SourcePos, Type, VReg};

const END: u32 = u32::MAX;
/// How many times over the blocks are searched before shortcuts are looked for.
const WALKS_WITHOUT_SHORTCUTS: usize = 8;

/// Something with a definition in several blocks. They are numbered from zero in the order that they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variable(u32);
cranelift_entity::entity_impl!(Variable);

/// A question about a variable, which [`Ssa::value`] answers after solving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Read(u32);

#[derive(Clone, Copy)]
enum Node {
    Value(Operand),
    Alias(u32),
    Phi(u32),
}

#[derive(Clone, Copy)]
struct VariableData {
    ty: Type,
    class: Option<RegClass>,
    /// The newest entries of two lists in `Ssa::events`.
    defs: u32,
    reads: u32,
}

#[derive(Clone, Copy)]
struct Event {
    block: Block,
    node: u32,
    older: u32,
    at_end: bool,
}

#[derive(Clone, Copy)]
struct Candidate {
    node: u32,
    variable: Variable,
    block: Block,
    /// Where its arguments start in `Ssa::args`, one for each predecessor.
    args: u32,
    /// The first `agreed` arguments are known to be `first` or the candidate itself.
    agreed: u32,
    first: u32,
    /// A list in `Ssa::watches` of the candidates to look at again if this one goes.
    watchers: u32,
}

#[derive(Clone, Copy, Default)]
struct BlockState {
    reachable: bool,
    preds_start: u32,
    preds_len: u32,
    /// The last predecessor counted, so that parallel edges count once.
    seen: u32,
    /// Each is a variable's number plus one, and its node.
    on_entry: (u32, u32),
    at_end: (u32, u32),
}

/// The engine. It keeps its buffers between uses, and works on generic and on selected functions.
///
/// Answers are the defined values themselves or new phis of the variable's type and class. So where uses need a class,
/// define the variable only with whole registers of it.
#[derive(Default)]
pub struct Ssa {
    variables: Vec<VariableData>,
    events: Vec<Event>,
    nodes: Vec<Node>,
    /// A variable is defined as a read, so none is finished before all have been followed.
    chained: bool,
    patches: Vec<(Inst, u32, Read)>,
    blocks: Table<Block, BlockState>,
    preds: Vec<Block>,
    path: Vec<Block>,
    candidates: Vec<Candidate>,
    args: Vec<u32>,
    watches: Vec<(u32, u32)>,
    work: Vec<u32>,
    operands: Vec<Operand>,
    insts: Vec<Inst>,
    phis: Vec<(Block, Inst)>,
    /// How many blocks have been searched.
    steps: usize,
    shortcuts: Shortcuts,
    has_shortcuts: bool,
}

impl Ssa {
    /// Forgets every variable and read.
    pub fn clear(&mut self) {
        self.variables.clear();
        self.events.clear();
        self.nodes.clear();
        self.patches.clear();
        self.phis.clear();
        self.chained = false;
    }

    /// A new variable, whose phis will have this type and class.
    #[inline]
    pub fn variable(&mut self, ty: Type, class: Option<RegClass>) -> Variable {
        self.variables.push(VariableData { ty, class, defs: END, reads: END });
        Variable::new(self.variables.len() - 1)
    }

    /// Says that `variable` holds `value` at the end of `block`. The last word for each block counts.
    #[inline]
    pub fn define(&mut self, variable: Variable, block: Block, value: Operand) {
        let node = self.node(Node::Value(value.plain()));
        self.record_def(variable, block, node);
    }

    /// The same, where the value is the answer to a read.
    pub fn define_as(&mut self, variable: Variable, block: Block, read: Read) {
        self.chained = true;
        self.record_def(variable, block, read.0);
    }

    /// Asks what `variable` holds on entry to `block`, before any definition there.
    #[inline]
    pub fn read_on_entry(&mut self, variable: Variable, block: Block) -> Read {
        self.record_read(variable, block, false)
    }

    /// Asks what `variable` holds at the end of `block`.
    #[inline]
    pub fn read_at_end(&mut self, variable: Variable, block: Block) -> Read {
        self.record_read(variable, block, true)
    }

    /// Has solving rewrite `f.operands(inst)[index]` to what `variable` holds on entry to the instruction's block, or
    /// for a phi at the end of that entry's predecessor. A whole register keeps the operand's part and constraints. A
    /// target instruction that no definition reaches is left as it is.
    pub fn rewrite_use(&mut self, f: &MachineFunction, variable: Variable, inst: Inst, index: usize) {
        let read = match f.operands(inst).get(index + 1) {
            Some(&Operand::Block(pred, _)) if f.opcode(inst) == Opcode::PHI => self.read_at_end(variable, pred),
            _ => self.read_on_entry(variable, f[inst].block()),
        };
        self.patches.push((inst, index as u32, read));
    }

    /// The answer to a read, after solving. It is `Undef` where no definition reaches, as in an unreachable block.
    #[inline]
    pub fn value(&self, read: Read) -> Operand {
        match self.nodes[read.0 as usize] {
            Node::Value(value) => value,
            _ => Operand::None,
        }
    }

    /// The phis that solving made, with their blocks.
    pub fn new_phis(&self) -> &[(Block, Inst)] {
        &self.phis
    }

    /// Answers every read, puts the phis that this takes at the front of their blocks, and makes the rewrites. Every
    /// block must have its terminator. Call it once, then [`clear`](Self::clear) before the next batch.
    pub fn solve(&mut self, f: &mut MachineFunction) {
        if self.variables.iter().all(|variable| variable.reads == END) {
            return;
        }
        self.find_predecessors(f);
        let asked = self.nodes.len();
        let mut unfinished = 0;
        (self.steps, self.has_shortcuts) = (0, false);
        for index in 0..self.variables.len() {
            if self.steps > WALKS_WITHOUT_SHORTCUTS * f.layout.len() && !self.has_shortcuts {
                self.shortcuts.compute(f);
                self.has_shortcuts = true;
            }
            self.follow(Variable::new(index));
            if !self.chained || index + 1 == self.variables.len() {
                self.drop_trivial_candidates();
                self.make_phis(f);
                (unfinished..=index).for_each(|index| self.settle_reads(index));
                self.nodes.truncate(asked);
                unfinished = index + 1;
            }
        }
        self.place_phis(f);
        for &(inst, index, read) in &self.patches {
            let generic = f.opcode(inst).row().is_none();
            match (&mut f.operands_mut(inst)[index as usize], self.value(read)) {
                (Operand::Reg(old), Operand::Reg(RegOperand { vreg, sub, .. })) if sub.is_whole() => old.vreg = vreg,
                (_, Operand::Undef(_)) if !generic => {}
                (old, value) => *old = value,
            }
        }
    }

    #[inline]
    fn node(&mut self, node: Node) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }

    #[inline]
    fn record_def(&mut self, variable: Variable, block: Block, node: u32) {
        let older = std::mem::replace(&mut self.variables[variable.index()].defs, self.events.len() as u32);
        self.events.push(Event { block, node, older, at_end: true });
    }

    #[inline]
    fn record_read(&mut self, variable: Variable, block: Block, at_end: bool) -> Read {
        let node = self.node(Node::Value(Operand::Undef(self.variables[variable.index()].ty)));
        let older = std::mem::replace(&mut self.variables[variable.index()].reads, self.events.len() as u32);
        self.events.push(Event { block, node, older, at_end });
        Read(node)
    }

    /// Clients are in the middle of changing the control flow, so the cached analysis would not do.
    fn find_predecessors(&mut self, f: &MachineFunction) {
        self.blocks.reset(f.blocks.len(), BlockState { seen: END, ..BlockState::default() });
        self.blocks[f.entry()].reachable = true;
        self.path.push(f.entry());
        while let Some(block) = self.path.pop() {
            for successor in f.successors(block) {
                if !std::mem::replace(&mut self.blocks[successor].reachable, true) {
                    self.path.push(successor);
                }
            }
        }
        for &block in &f.layout {
            f.successors(block).for_each(|successor| self.blocks[successor].preds_len += 1);
        }
        let mut edges = 0;
        for &block in &f.layout {
            let state = &mut self.blocks[block];
            state.preds_start = edges;
            edges += std::mem::take(&mut state.preds_len);
        }
        crate::refill(&mut self.preds, edges as usize, Block::NONE);
        for &block in &f.layout {
            for successor in f.successors(block) {
                let state = &mut self.blocks[successor];
                if std::mem::replace(&mut state.seen, block.as_u32()) != block.as_u32() {
                    self.preds[(state.preds_start + state.preds_len) as usize] = block;
                    state.preds_len += 1;
                }
            }
        }
    }

    /// Links each read of `variable` to a definition or a candidate, and fills in the candidates' arguments.
    fn follow(&mut self, variable: Variable) {
        let VariableData { mut defs, mut reads, .. } = self.variables[variable.index()];
        if reads == END {
            return;
        }
        let stamp = variable.0 + 1;
        if self.has_shortcuts {
            let event = |index: u32| self.events.get(index as usize);
            self.shortcuts.define(std::iter::successors(event(defs), |def| event(def.older)).map(|def| def.block));
        }
        while let Some(&Event { block, node, older, .. }) = self.events.get(defs as usize) {
            if self.blocks[block].at_end.0 != stamp {
                self.blocks[block].at_end = (stamp, node);
            }
            defs = older;
        }
        let mut next = self.candidates.len();
        while let Some(&Event { block, node, older, at_end }) = self.events.get(reads as usize) {
            if self.blocks[block].reachable {
                self.nodes[node as usize] = Node::Alias(self.reach_back(variable, block, at_end));
            }
            reads = older;
        }
        while let Some(&Candidate { block, .. }) = self.candidates.get(next) {
            self.candidates[next].args = self.args.len() as u32;
            let BlockState { preds_start, preds_len, .. } = self.blocks[block];
            for at in preds_start..preds_start + preds_len {
                let pred = self.preds[at as usize];
                let arg = if self.blocks[pred].reachable { self.reach_back(variable, pred, true) } else { END };
                self.args.push(arg);
            }
            next += 1;
        }
    }

    /// The node for `variable` in a reachable block, found by walking up to a definition or a join.
    #[inline]
    fn reach_back(&mut self, variable: Variable, mut block: Block, mut at_end: bool) -> u32 {
        let stamp = variable.0 + 1;
        let node = loop {
            let state = &self.blocks[block];
            if at_end && state.at_end.0 == stamp {
                break state.at_end.1;
            }
            if state.on_entry.0 == stamp {
                break state.on_entry.1;
            }
            self.path.push(block);
            match state.preds_len {
                _ if let Some(above) = self.has_shortcuts.then(|| self.shortcuts.above(block)).flatten() => {
                    (block, at_end) = (above, true);
                }
                0 => break self.node(Node::Value(Operand::Undef(self.variables[variable.index()].ty))),
                1 => (block, at_end) = (self.preds[state.preds_start as usize], true),
                _ => {
                    let node = self.node(Node::Phi(self.candidates.len() as u32));
                    let candidate = Candidate { node, variable, block, args: 0, agreed: 0, first: END, watchers: END };
                    self.candidates.push(candidate);
                    break node;
                }
            }
        };
        self.steps += self.path.len();
        for block in self.path.drain(..) {
            self.blocks[block].on_entry = (stamp, node);
        }
        node
    }

    #[inline]
    fn root(&mut self, mut node: u32) -> u32 {
        let mut root = node;
        while let Node::Alias(next) = self.nodes[root as usize] {
            root = next;
        }
        while let Node::Alias(next) = &mut self.nodes[node as usize] {
            node = std::mem::replace(next, root);
        }
        root
    }

    /// A candidate stays while two of its arguments differ, so it watches just those two.
    fn drop_trivial_candidates(&mut self) {
        self.work.extend(0..self.candidates.len() as u32);
        while let Some(index) = self.work.pop() {
            let Candidate { node, variable, watchers, .. } = self.candidates[index as usize];
            if !matches!(self.nodes[node as usize], Node::Phi(_)) {
                continue;
            }
            let [first, second] = self.distinct_args(index as usize);
            if second != END {
                for witness in [first, second] {
                    if let Node::Phi(watched) = self.nodes[witness as usize] {
                        let head = &mut self.candidates[watched as usize].watchers;
                        let older = std::mem::replace(head, self.watches.len() as u32);
                        self.watches.push((index, older));
                    }
                }
                continue;
            }
            let undefined = Node::Value(Operand::Undef(self.variables[variable.index()].ty));
            self.nodes[node as usize] = if first == END { undefined } else { Node::Alias(first) };
            let mut watch = watchers;
            while let Some(&(watcher, older)) = self.watches.get(watch as usize) {
                self.work.push(watcher);
                watch = older;
            }
        }
        self.watches.clear();
    }

    /// Up to two different arguments of a candidate, other than itself. Arguments that agree never disagree again, so
    /// each is passed over only once.
    fn distinct_args(&mut self, index: usize) -> [u32; 2] {
        let Candidate { node, block, args, mut agreed, first, .. } = self.candidates[index];
        let mut first = if first == END || self.root(first) == node { END } else { self.root(first) };
        let mut second = END;
        while agreed < self.blocks[block].preds_len {
            let arg = self.args[(args + agreed) as usize];
            let arg = if arg == END { node } else { self.root(arg) };
            if arg != node && first == END {
                first = arg;
            } else if arg != node && arg != first {
                let pair = (self.nodes[arg as usize], self.nodes[first as usize]);
                if !matches!(pair, (Node::Value(a), Node::Value(b)) if a == b) {
                    second = arg;
                    break;
                }
            }
            agreed += 1;
        }
        (self.candidates[index].agreed, self.candidates[index].first) = (agreed, first);
        [first, second]
    }

    fn make_phis(&mut self, f: &mut MachineFunction) {
        self.candidates.retain(|candidate| matches!(self.nodes[candidate.node as usize], Node::Phi(_)));
        let first = f.vregs.len();
        for candidate in &self.candidates {
            let VariableData { ty, class, .. } = self.variables[candidate.variable.index()];
            let vreg = f.new_vreg(ty);
            f.vregs[vreg].class = class;
            self.nodes[candidate.node as usize] = Node::Value(vreg.into());
        }
        for index in 0..self.candidates.len() {
            let Candidate { block, args, .. } = self.candidates[index];
            let BlockState { preds_start, preds_len, .. } = self.blocks[block];
            let vreg = VReg::new(first + index);
            self.operands.clear();
            self.operands.push(Operand::def(vreg));
            for at in 0..preds_len {
                let value = match self.args[(args + at) as usize] {
                    END => Operand::Undef(f.vregs[vreg].ty),
                    arg => self.settled(arg),
                };
                self.operands.extend([value, Operand::block(self.preds[(preds_start + at) as usize])]);
            }
            self.phis.push((block, f.new_inst(Opcode::PHI, &self.operands, Flags::NONE, SourcePos::default())));
        }
        self.candidates.clear();
        self.args.clear();
    }

    #[inline]
    fn settled(&mut self, node: u32) -> Operand {
        let root = self.root(node);
        self.value(Read(root))
    }

    fn settle_reads(&mut self, variable: usize) {
        let mut reads = self.variables[variable].reads;
        while let Some(&Event { node, older, .. }) = self.events.get(reads as usize) {
            self.nodes[node as usize] = Node::Value(self.settled(node));
            reads = older;
        }
    }

    fn place_phis(&mut self, f: &mut MachineFunction) {
        self.phis.sort_unstable();
        for phis in self.phis.chunk_by(|a, b| a.0 == b.0) {
            let block = phis[0].0;
            self.insts.clear();
            self.insts.extend(phis.iter().map(|&(_, phi)| phi));
            self.insts.extend_from_slice(f.insts(block));
            f.set_insts(block, &self.insts);
        }
    }
}
