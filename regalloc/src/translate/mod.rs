//! Turns a selected function into a [`Problem`].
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
use crate::problem::{End, Node, Problem, Region};
use crate::registers::{Demand, Registers, foreign_class};

const UNNUMBERED: u32 = u32::MAX;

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
    /// Whether the single-pass allocator will solve it.
    pub single_pass: bool,
    pub problem: &'a mut Problem,
    pub state: &'a mut Translate,
}

impl Translator<'_> {
    /// Translates the reachable blocks of `order`. `flow` has frequencies unless the single-pass allocator is used.
    pub fn run(&mut self, order: &[Block], cfg: &tiedown_mir::analysis::Cfg, flow: Option<&Flow>) -> Result<()> {
        self.problem.clear();
        self.problem.nodes.push(Node { steps: 0, operands: 0, clobbers: 0, end: End::No });
        self.state.demand = Demand::default();
        self.state.numbers.reset(self.f.vregs.len(), UNNUMBERED);
        self.state.regions.reset(self.f.blocks.len(), 0);
        self.collect_phi_entries(order);
        if self.aliases.has_roots {
            self.find_read_references(order);
        }
        let cold = |block| flow.is_some_and(|flow| flow.frequencies.is_cold(block));
        for &block in order {
            self.state.regions[block] = self.problem.regions.len() as u32;
            self.begin_region(block, false, cold(block));
            let terminator = self.body(block)?;
            let succs = cfg.succs(block);
            if self.f.opcode(terminator) == Opcode::JUMP {
                self.jump(block, succs[0], 0..self.state.given[block].len(), Some(terminator))?;
                continue;
            }
            self.terminator(terminator, if succs.is_empty() { End::Return } else { End::Branch })?;
            let first_succ = self.problem.succs.len();
            self.problem.succs.extend(succs.iter().map(|succ| regalloc2::Block::new(succ.as_u32() as usize)));
            self.end_region(first_succ, self.problem.lists.len());
            for (index, &succ) in succs.iter().enumerate() {
                let given = &self.state.given[block];
                let place = |entry: &(Inst, Operand)| self.f[entry.0].block();
                let given = given.partition_point(|entry| place(entry) < succ)
                    ..given.partition_point(|entry| place(entry) <= succ);
                if cfg.preds(succ).len() > 1 || !given.is_empty() {
                    // Successors are block ids until every region has its number; this one has it already.
                    self.problem.succs[first_succ + index] =
                        regalloc2::Block::new(self.f.blocks.len() + self.problem.regions.len());
                    self.begin_region(succ, true, cold(block) || cold(succ));
                    self.jump(block, succ, given, None)?;
                }
            }
        }
        let blocks = self.f.blocks.len();
        for succ in &mut self.problem.succs {
            let region = succ
                .index()
                .checked_sub(blocks)
                .unwrap_or_else(|| self.state.regions[Block::from_u32(succ.raw_u32())] as usize);
            *succ = regalloc2::Block::new(region);
        }
        self.problem.link();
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

    fn begin_region(&mut self, block: Block, is_edge: bool, cold: bool) {
        let (node, list) = (self.problem.nodes.len() as u32 - 1, self.problem.lists.len() as u32);
        self.problem.regions.push(Region {
            block,
            is_edge,
            cold,
            nodes: node..node,
            succs: 0..0,
            params: list..list,
            args: 0..0,
        });
        self.state.made.clear();
    }

    fn end_region(&mut self, first_succ: usize, first_arg: usize) {
        let Problem { regions, nodes, succs, lists, .. } = self.problem;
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
                _ if opcode.row().is_some() => self.instruction(inst, End::No)?,
                Opcode::CALL => self.call(inst, End::No)?,
                Opcode::NOP => {}
                _ if self
                    .f
                    .defs(inst)
                    .first()
                    .and_then(|def| def.vreg())
                    .is_some_and(|def| !self.aliases.is_own(def)) => {}
                Opcode::PHI => {
                    let value = self.value(self.f.result(inst));
                    self.problem.lists.push(value);
                }
                Opcode::REG_SEQUENCE | Opcode::INSERT_SUBREG => self.assemble(inst)?,
                _ => self.instruction(inst, End::No)?,
            }
        }
        Ok(self.f.insts(block)[last])
    }

    fn terminator(&mut self, inst: Inst, end: End) -> Result<()> {
        if self.f.opcode(inst).is_call() || self.f.opcode(inst) == Opcode::RET {
            return self.call(inst, end);
        }
        // A branch with no registers joins the comparison before it, which saves regalloc2 a node.
        let nodes = self.problem.nodes.len();
        let in_region = self.problem.regions.last().is_some_and(|region| nodes - 1 > region.nodes.start as usize);
        if in_region
            && self.f.operands(inst).iter().all(|operand| operand.vreg().is_none())
            && lower::clobbers(self.f, self.target, inst).is_empty()
            && self.problem.nodes[nodes - 2].clobbers == 0
            && self.problem.operands_of(nodes - 2).iter().all(|operand| operand.kind() == regalloc2::OperandKind::Use)
        {
            self.problem.nodes.pop();
            self.problem.steps.push(inst);
            self.end_node(RegSet::EMPTY, end);
            return Ok(());
        }
        self.instruction(inst, end)
    }

    /// Ends the region with a jump to `to`, which takes these of the values that `from` gives.
    fn jump(&mut self, from: Block, to: Block, given: std::ops::Range<usize>, inst: Option<Inst>) -> Result<()> {
        let first_arg = self.problem.lists.len();
        for index in given {
            let (phi, value) = self.state.given[from][index];
            let vreg = self.phi_argument(phi, value)?;
            let value = self.value(vreg);
            self.problem.lists.push(value);
        }
        self.problem.steps.extend(inst);
        self.end_node(RegSet::EMPTY, End::Branch);
        self.problem.succs.push(regalloc2::Block::new(to.as_u32() as usize));
        self.end_region(self.problem.succs.len() - 1, first_arg);
        Ok(())
    }

    /// Makes the steps and operands since the last node into one.
    #[inline]
    fn end_node(&mut self, clobbered: RegSet, end: End) {
        let Problem { nodes, steps, operands, clobber_sets, .. } = self.problem;
        let clobbers = clobber_sets.iter().position(|&set| set == clobbered).unwrap_or_else(|| {
            clobber_sets.push(clobbered);
            clobber_sets.len() - 1
        });
        let last = nodes.len() - 1;
        (nodes[last].clobbers, nodes[last].end) = (clobbers as u16, end);
        nodes.push(Node { steps: steps.len() as u32, operands: operands.len() as u32, clobbers: 0, end: End::No });
    }

    /// The dense name of a register that is its own source.
    #[inline]
    fn value(&mut self, vreg: VReg) -> Value {
        let bank = self.registers.bank(self.f, vreg);
        self.state.numbers.grow(self.f.vregs.len(), UNNUMBERED);
        let number = &mut self.state.numbers[vreg];
        if *number == UNNUMBERED {
            *number = self.problem.is_ref.len() as u32;
            self.problem.is_ref.push(self.f.vregs[vreg].ty.is_ref());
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
