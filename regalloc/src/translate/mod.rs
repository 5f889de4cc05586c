//! Turns a selected function into a [`Program`].
//!
//! Blocks go in an order that keeps loops together, since regalloc2 reads loop depth from it. Each edge that could
//! not hold a move gets a region of its own, which becomes a block only if it ends up with code. Instructions are
//! changed in place so that their virtual registers are exactly their node's operands.

mod calls;
mod operands;

use regalloc2::VReg as Value;
use tiedown_mir::analysis::Flow;
use tiedown_mir::collections::Groups;
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand, RegSet, Result, SubReg, Target, VReg, lower};

use crate::aliases::Aliases;
use crate::program::{NONE, Node, Program, Region, ValueData, intern};
use crate::registers::{Demand, Registers, foreign_class};

const UNNUMBERED: u32 = u32::MAX;
/// Spilling divides by frequencies.
const LEAST_FREQUENCY: f32 = 1e-12;

/// The buffers of translation.
#[derive(Default)]
pub struct Translate {
    numbers: Table<VReg, u32>,
    /// The region of each block.
    regions: Table<Block, u32>,
    /// For each predecessor, its successors' phis with the values that it gives them, in order.
    entries: Vec<(Block, (Inst, Operand))>,
    given: Groups<Block, (Inst, Operand)>,
    /// Constants that are in registers since the last call in this block, each with the node that last used it.
    made: Vec<(Operand, VReg, u32)>,
    /// For each reference, whether anything but a statepoint reads it, through any phis and ties.
    read: Table<VReg, bool>,
    /// The use that each tied def relocates.
    tied_to: Table<VReg, VReg>,
    work: Vec<VReg>,
    kept: Vec<Operand>,
    operands: Vec<Operand>,
    pub demand: Demand,
}

/// One translation under way.
pub struct Translator<'a> {
    pub f: &'a mut MachineFunction,
    pub target: &'a dyn Target,
    pub registers: &'a Registers,
    pub aliases: &'a Aliases,
    pub available: RegSet,
    pub program: &'a mut Program,
    pub state: &'a mut Translate,
}

impl Translator<'_> {
    /// Translates the reachable blocks of `order`. `flow` has frequencies unless the single-pass allocator is used.
    pub fn run(&mut self, order: &[Block], cfg: &tiedown_mir::analysis::Cfg, flow: Option<&Flow>) -> Result<()> {
        self.program.clear();
        self.state.demand = Demand::default();
        self.state.numbers.reset(self.f.vregs.len(), UNNUMBERED);
        self.state.regions.reset(self.f.blocks.len(), 0);
        self.collect_phi_entries(order);
        if self.aliases.has_roots {
            self.find_read_references(order);
        }
        for &block in order {
            self.state.regions[block] = self.program.regions.len() as u32;
            self.begin_region(flow, block, None);
            let terminator = self.body(block)?;
            let succs = cfg.succs(block);
            if self.f.opcode(terminator) == Opcode::JUMP {
                self.jump(block, succs[0], 0..self.state.given[block].len(), Some(terminator))?;
                continue;
            }
            self.terminator(terminator)?;
            let first_succ = self.program.succs.len();
            self.program.succs.extend(succs.iter().map(|succ| regalloc2::Block::new(succ.as_u32() as usize)));
            self.end_region(first_succ, self.program.lists.len());
            for (index, &succ) in succs.iter().enumerate() {
                let given = &self.state.given[block];
                let place = |entry: &(Inst, Operand)| self.f[entry.0].block();
                let given = given.partition_point(|entry| place(entry) < succ)
                    ..given.partition_point(|entry| place(entry) <= succ);
                // The single-pass allocator has moves on an edge only for what the terminator defines.
                let may_move = flow.is_some() || (succs.len() <= 2 && self.f[terminator].num_defs() > 0);
                if (may_move && cfg.preds(succ).len() > 1) || !given.is_empty() {
                    // Successors are block ids until every region has its number; this one has it already.
                    self.program.succs[first_succ + index] =
                        regalloc2::Block::new(self.f.blocks.len() + self.program.regions.len());
                    self.begin_region(flow, succ, Some((block, index)));
                    self.jump(block, succ, given, None)?;
                }
            }
        }
        let blocks = self.f.blocks.len();
        for succ in &mut self.program.succs {
            let region = succ
                .index()
                .checked_sub(blocks)
                .unwrap_or_else(|| self.state.regions[Block::from_u32(succ.raw_u32())] as usize);
            *succ = regalloc2::Block::new(region);
        }
        self.program.link();
        Ok(())
    }

    /// Groups what the phis take by predecessor, and within that by the id of the phi's block.
    fn collect_phi_entries(&mut self, order: &[Block]) {
        let (f, entries) = (&*self.f, &mut self.state.entries);
        entries.clear();
        order.iter().for_each(|&block| self.state.regions[block] = 1);
        for block in f.blocks.keys().filter(|&block| self.state.regions[block] != 0) {
            for &phi in f.phis(block).iter().filter(|&&phi| self.aliases.is_own(f.result(phi))) {
                entries.extend(f.incoming(phi).map(|(value, pred)| (pred, (phi, value))));
            }
        }
        self.state.given.fill(f.blocks.len(), entries.iter().copied());
    }

    /// Begins the region of `block`, or of the edge to it that is the given successor of another block.
    fn begin_region(&mut self, flow: Option<&Flow>, block: Block, edge: Option<(Block, usize)>) {
        let (node, list) = (self.program.nodes.len() as u32 - 1, self.program.lists.len() as u32);
        let mut region = Region {
            block,
            is_edge: edge.is_some(),
            cold: false,
            is_header: false,
            within: NONE,
            depth: 0,
            frequency: 1.0,
            nodes: node..node,
            succs: 0..0,
            params: list..list,
            args: 0..0,
        };
        if let Some(Flow { cfg, loops, frequencies, dominators }) = flow {
            let (headed, mut within) = (loops.headed_by(block), loops.innermost(block));
            (region.cold, region.frequency, region.depth) =
                (frequencies.is_cold(block), frequencies.block(block), loops.depth(block));
            if let Some(headed) = headed.filter(|&headed| edge.is_none_or(|(from, _)| !loops.contains(headed, from))) {
                within = loops.parent(headed);
                region.is_header = edge.is_none();
                region.depth -= u32::from(edge.is_some());
            }
            region.within = within.map_or(NONE, |within| self.state.regions[loops.header(within)]);
            if let Some((from, index)) = edge {
                region.cold |= frequencies.is_cold(from);
                region.frequency = frequencies.block(from) * frequencies.probabilities(cfg, from)[index];
            } else {
                let enters_sideways =
                    |&succ: &Block| loops.place(succ) <= loops.place(block) && !dominators.dominates(succ, block);
                self.program.is_irreducible |= cfg.succs(block).iter().any(enters_sideways);
            }
            region.frequency = region.frequency.max(LEAST_FREQUENCY);
        }
        self.program.regions.push(region);
        self.state.made.clear();
    }

    fn end_region(&mut self, first_succ: usize, first_arg: usize) {
        let Program { regions, nodes, succs, lists, .. } = self.program;
        if let Some(region) = regions.last_mut() {
            region.nodes.end = nodes.len() as u32 - 1;
            region.succs = first_succ as u32..succs.len() as u32;
            region.params.end = first_arg as u32;
            region.args = first_arg as u32..lists.len() as u32;
        }
    }

    /// Translates all of a block but its terminator, and gives that.
    fn body(&mut self, block: Block) -> Result<Inst> {
        let last = self.f.insts(block).len() - 1;
        for index in 0..last {
            let inst = self.f.insts(block)[index];
            let opcode = self.f.opcode(inst);
            match opcode {
                _ if opcode.row().is_some() => self.instruction(inst, false)?,
                Opcode::CALL => self.call(inst)?,
                Opcode::NOP => {}
                _ if self
                    .f
                    .defs(inst)
                    .first()
                    .and_then(|def| def.vreg())
                    .is_some_and(|def| !self.aliases.is_own(def)) => {}
                Opcode::PHI => {
                    let value = self.value(self.f.result(inst));
                    self.program.lists.push(value);
                }
                Opcode::REG_SEQUENCE | Opcode::INSERT_SUBREG => self.assemble(inst)?,
                _ => self.instruction(inst, false)?,
            }
        }
        Ok(self.f.insts(block)[last])
    }

    fn terminator(&mut self, inst: Inst) -> Result<()> {
        if self.f.opcode(inst).is_call() || self.f.opcode(inst) == Opcode::RET {
            return self.call(inst);
        }
        // A branch with no registers joins the comparison before it, which saves regalloc2 a node.
        let nodes = self.program.nodes.len();
        let in_region = self.program.regions.last().is_some_and(|region| nodes - 1 > region.nodes.start as usize);
        if in_region
            && self.f.operands(inst).iter().all(|operand| operand.vreg().is_none())
            && lower::clobbers(self.f, self.target, inst).is_empty()
            && self.program.nodes[nodes - 2].clobbers == 0
            && self.program.operands_of(nodes - 2).iter().all(|operand| operand.kind() == regalloc2::OperandKind::Use)
        {
            self.program.nodes.pop();
            self.program.steps.push(inst);
            self.end_node(RegSet::EMPTY);
            return Ok(());
        }
        self.instruction(inst, true)
    }

    /// Ends the region with a jump to `to`, which takes these of the values that `from` gives.
    fn jump(&mut self, from: Block, to: Block, given: std::ops::Range<usize>, inst: Option<Inst>) -> Result<()> {
        let first_arg = self.program.lists.len();
        for index in given {
            let (phi, value) = self.state.given[from][index];
            let vreg = self.phi_argument(phi, value)?;
            let value = self.value(vreg);
            self.program.lists.push(value);
        }
        self.program.steps.extend(inst);
        self.end_node(RegSet::EMPTY);
        self.program.succs.push(regalloc2::Block::new(to.as_u32() as usize));
        self.end_region(self.program.succs.len() - 1, first_arg);
        Ok(())
    }

    /// Makes the steps and operands since the last node into one.
    #[inline]
    fn end_node(&mut self, clobbered: RegSet) {
        let Program { nodes, steps, operands, clobbers, .. } = self.program;
        let last = nodes.len() - 1;
        nodes[last].clobbers = intern(clobbers, clobbered);
        nodes.push(Node { steps: steps.len() as u32, operands: operands.len() as u32, ..Node::default() });
    }

    /// The dense name of a register that is its own source.
    #[inline]
    fn value(&mut self, vreg: VReg) -> Value {
        let bank = self.registers.bank(self.f, vreg);
        self.state.numbers.grow(self.f.vregs.len(), UNNUMBERED);
        let number = &mut self.state.numbers[vreg];
        if *number == UNNUMBERED {
            *number = self.program.values.len() as u32;
            self.program.values.push(ValueData { bank: bank.0, is_ref: self.f.vregs[vreg].ty.is_ref() });
            let bytes = &mut self.state.demand.bytes[usize::from(bank.0)];
            *bytes = self.registers.bytes(self.f, vreg).max(*bytes);
        }
        Value::new(*number as usize, foreign_class(bank))
    }

    /// A new register of the widest class in the bank that holds this part of `model`, with its type.
    fn temporary(&mut self, model: VReg, sub: SubReg) -> VReg {
        let temporary = self.f.new_vreg_like(model);
        if self.registers.is_half(sub) || self.registers.is_narrow(self.f, model) {
            self.f.vregs[temporary].class =
                Some(self.registers.widest_class(self.registers.bank_of_part(self.f, model, sub)));
        }
        temporary
    }
}
