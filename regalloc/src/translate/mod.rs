//! Turns a selected function into a [`Program`].
//!
//! Blocks go in an order that keeps loops together, since regalloc2 reads loop depth from it. Each edge that could
//! not hold a move gets a region of its own, which becomes a block only if it ends up with code. Instructions are
//! changed in place so that their virtual registers are exactly their node's operands.

mod calls;
mod operands;

use tiedown_mir::analysis::{Cfg, Dominators, Frequencies, Loops};
use tiedown_mir::collections::Groups;
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, InstDesc, MachineFunction, Opcode, Operand, RegSet, Result, SubReg, Target, VReg};

use crate::aliases::{Aliases, Source};
use crate::program::{NONE, Node, Program, Region, Step, ValueData, intern};
use crate::registers::{Demand, Registers};

/// Spilling divides by frequencies.
const LEAST_FREQUENCY: f32 = 1e-12;

/// The value in a virtual register.
#[derive(Clone, Copy)]
struct Number {
    value: u32,
    bank: u8,
    /// Any register of the bank may hold it, and a use needs nothing computed.
    is_plain: bool,
    /// One operand reads it, under this name or any other.
    has_sole_use: bool,
}

const UNNUMBERED: Number = Number { value: NONE, bank: 0, is_plain: false, has_sole_use: false };

/// What is known of the control flow. The single-pass allocator has no frequencies, and no loops without a cycle.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub cfg: &'a Cfg,
    pub loops: Option<(&'a Dominators, &'a Loops)>,
    pub frequencies: Option<&'a Frequencies>,
}

impl<'a> Shape<'a> {
    pub fn order(&self) -> &'a [Block] {
        self.loops.map_or(self.cfg.rpo(), |(_, loops)| loops.order())
    }
}

/// The buffers of translation.
#[derive(Default)]
pub struct Translate {
    numbers: Table<VReg, Number>,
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
    insts: Vec<Inst>,
    kept: Vec<Operand>,
    operands: Vec<Operand>,
    pub demand: Demand,
}

/// One translation under way.
pub struct Translator<'a> {
    pub f: &'a mut MachineFunction,
    pub target: &'a dyn Target,
    pub table: &'static [InstDesc],
    pub registers: &'a Registers,
    pub aliases: &'a Aliases,
    pub available: RegSet,
    pub program: &'a mut Program,
    pub state: &'a mut Translate,
}

impl Translator<'_> {
    /// Translates the reachable blocks.
    pub fn run(&mut self, shape: Shape<'_>) -> Result<()> {
        let (cfg, order) = (shape.cfg, shape.order());
        self.program.clear();
        self.state.demand = Demand::default();
        self.state.numbers.reset(self.f.vregs.len(), UNNUMBERED);
        self.state.regions.reset(self.f.blocks.len(), 0);
        self.collect_phi_entries();
        if self.aliases.has_roots {
            self.find_read_references(order);
        }
        for &block in order {
            self.state.regions[block] = self.program.regions.len() as u32;
            self.begin_region(shape, block, None);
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
                if cfg.preds(succ).len() == 1 && self.state.given[block].is_empty() {
                    continue;
                }
                let given = &self.state.given[block];
                let place = |entry: &(Inst, Operand)| self.f[entry.0].block();
                let given = given.partition_point(|entry| place(entry) < succ)
                    ..given.partition_point(|entry| place(entry) <= succ);
                // The single-pass allocator has moves on an edge only for what the terminator defines.
                let may_move = shape.frequencies.is_some() || (succs.len() <= 2 && self.f[terminator].num_defs() > 0);
                if (may_move && cfg.preds(succ).len() > 1) || !given.is_empty() {
                    // Successors are block ids until every region has its number; this one has it already.
                    self.program.succs[first_succ + index] =
                        regalloc2::Block::new(self.f.blocks.len() + self.program.regions.len());
                    self.begin_region(shape, succ, Some((block, index)));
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
    fn collect_phi_entries(&mut self) {
        let (f, entries) = (&*self.f, &mut self.state.entries);
        entries.clear();
        for &phi in self.aliases.phis() {
            entries.extend(f.incoming(phi).map(|(value, pred)| (pred, (phi, value))));
        }
        self.state.given.fill(f.blocks.len(), entries.iter().copied());
    }

    /// Begins the region of `block`, or of the edge to it that is the given successor of another block.
    #[inline]
    fn begin_region(&mut self, shape: Shape<'_>, block: Block, edge: Option<(Block, usize)>) {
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
        if let Some((dominators, loops)) = shape.loops {
            let mut within = loops.innermost(block);
            region.depth = loops.depth(block);
            if let Some(headed) = loops.headed_by(block)
                && edge.is_none_or(|(from, _)| !loops.contains(headed, from))
            {
                within = loops.parent(headed);
                region.is_header = edge.is_none();
                region.depth -= u32::from(edge.is_some());
            }
            region.within = within.map_or(NONE, |within| self.state.regions[loops.header(within)]);
            let enters_sideways =
                |&succ: &Block| loops.place(succ) <= loops.place(block) && !dominators.dominates(succ, block);
            self.program.is_irreducible |= edge.is_none() && shape.cfg.succs(block).iter().any(enters_sideways);
        }
        if let Some(frequencies) = shape.frequencies {
            (region.cold, region.frequency) = (frequencies.is_cold(block), frequencies.block(block));
            if let Some((from, index)) = edge {
                region.cold |= frequencies.is_cold(from);
                region.frequency = frequencies.block(from) * frequencies.probabilities(shape.cfg, from)[index];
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
        let mut insts = std::mem::take(&mut self.state.insts);
        self.f.insts(block).clone_into(&mut insts);
        let terminator = insts.pop().unwrap_or(Inst::NONE);
        for &inst in &insts {
            match self.f.opcode(inst) {
                opcode if opcode.row().is_some() => self.instruction(inst)?,
                Opcode::CALL => self.call(inst)?,
                Opcode::NOP => {}
                _ if self.follow_alias(self.f.result(inst)) => {}
                Opcode::PHI => {
                    let value = self.number(self.f.result(inst)).value;
                    self.program.lists.push(value);
                }
                Opcode::REG_SEQUENCE | Opcode::INSERT_SUBREG => self.assemble(inst)?,
                _ => self.demanding_instruction(inst, false)?,
            }
        }
        self.state.insts = insts;
        Ok(terminator)
    }

    /// Tells whether `def` is only another name, and if its source is plain lets its uses go straight there.
    #[inline]
    fn follow_alias(&mut self, def: VReg) -> bool {
        if self.aliases.is_own(def) {
            return false;
        }
        if let Source::Reg(source, SubReg::WHOLE) = self.aliases.of(def)
            && !self.registers.is_narrow(self.f, def)
        {
            let number = self.state.numbers[source];
            let is_sole = |vreg: VReg| self.aliases.has_sole_use(vreg) && self.state.numbers[vreg].has_sole_use;
            let read = self.f.uses(self.f.vregs[def].def)[0].vreg();
            self.state.numbers[def] =
                Number { has_sole_use: self.aliases.has_sole_use(def) && read.is_some_and(is_sole), ..number };
        }
        true
    }

    fn terminator(&mut self, inst: Inst) -> Result<()> {
        let opcode = self.f.opcode(inst);
        if opcode.is_call() || opcode == Opcode::RET {
            return self.call(inst);
        }
        // A branch with no registers joins the comparison before it, which saves regalloc2 a node. It never joins a
        // call, even one that clobbers nothing, since a statepoint must end its node.
        let Program { regions, nodes, steps, .. } = self.program;
        if let [.., last, end] = &mut nodes[regions.last().map_or(0, |region| region.nodes.start as usize)..]
            && (last.is_plain, last.defs) == (true, 0)
            && opcode.desc(self.table).clobbers.is_empty()
            && self.f.operands(inst).iter().all(|operand| operand.vreg().is_none())
        {
            steps.push(inst.into());
            end.steps = steps.len() as u32;
            return Ok(());
        }
        self.demanding_instruction(inst, true)
    }

    /// Ends the region with a jump to `to`, which takes these of the values that `from` gives.
    fn jump(&mut self, from: Block, to: Block, given: std::ops::Range<usize>, inst: Option<Inst>) -> Result<()> {
        let first_arg = self.program.lists.len();
        for index in given {
            let (phi, value) = self.state.given[from][index];
            let vreg = self.phi_argument(phi, value)?;
            let value = self.number(vreg).value;
            self.program.lists.push(value);
        }
        self.program.steps.extend(inst.map(Step::from));
        self.end_plain_node(0);
        self.program.succs.push(regalloc2::Block::new(to.as_u32() as usize));
        self.end_region(self.program.succs.len() - 1, first_arg);
        Ok(())
    }

    /// Makes the steps and operands since the last node into one, and gives that.
    #[inline]
    fn push_node(&mut self, defs: usize, is_plain: bool) -> &mut Node {
        let Program { nodes, steps, operands, .. } = self.program;
        let last = nodes.len() - 1;
        nodes.push(Node { steps: steps.len() as u32, operands: operands.len() as u32, ..Node::default() });
        (nodes[last].defs, nodes[last].is_plain) = (defs as u16, is_plain);
        &mut nodes[last]
    }

    #[inline]
    fn end_plain_node(&mut self, defs: usize) {
        self.push_node(defs, true);
    }

    /// The same for a node that may make demands.
    fn end_node(&mut self, clobbered: RegSet) -> &mut Node {
        let operands = &self.program.operands[self.program.nodes.last().map_or(0, |node| node.operands as usize)..];
        let defs = operands.iter().take_while(|operand| operand.is_def()).count();
        let is_plain = clobbered.is_empty() && defs <= 1 && operands.iter().all(|operand| operand.is_plain());
        let clobbers = intern(&mut self.program.clobbers, clobbered);
        let node = self.push_node(defs, is_plain);
        node.clobbers = clobbers;
        node
    }

    /// The value in a register that is its own source.
    #[inline]
    fn number(&mut self, vreg: VReg) -> Number {
        match self.state.numbers.get(vreg) {
            Some(&number) if number.value != NONE => number,
            _ => self.new_number(vreg),
        }
    }

    #[inline]
    fn new_number(&mut self, vreg: VReg) -> Number {
        let class = self.registers.class(self.f, vreg);
        let (value, bank) = (self.program.values.len() as u32, class.bank.0);
        self.program.values.push(ValueData { bank, is_ref: self.f.vregs[vreg].ty.is_ref() });
        let bytes = &mut self.state.demand.bytes[usize::from(bank)];
        *bytes = class.bytes.max(*bytes);
        let number =
            Number { value, bank, is_plain: class.narrow.is_none(), has_sole_use: self.aliases.has_sole_use(vreg) };
        self.state.numbers.grow(self.f.vregs.len(), UNNUMBERED);
        self.state.numbers[vreg] = number;
        number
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
