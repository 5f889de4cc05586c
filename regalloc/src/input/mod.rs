//! Reads a selected function into a [`Program`]. No later phase reads MIR until `rewrite`.
//!
//! `aliases` gives one value to the registers that copies and ties relate, and `pairs` lets halves be written in place.
//! Then each remaining instruction becomes a node, and is edited so that its virtual registers are its node's operands.

mod aliases;
mod calls;
mod constants;
mod invariants;
mod operands;
mod pairs;
mod program;

use cranelift_entity::EntityRef;
pub use program::*;
use tiedown_mir::analysis::{Cfg, Estimates, Frequencies, Loops};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    self as mir, Bank, Inst, InstDesc, MachineFunction, Opcode, OptLevel, PassContext, RegSet, Result, Target, VReg,
};

use self::aliases::{Aliases, Source};
use self::constants::Constants;
use self::pairs::Pairs;
use crate::ids::Span;
use crate::registers::{Class, Registers, Usage};

/// Spilling divides by frequencies.
const LEAST_FREQUENCY: f32 = 1e-12;

/// What is known of the control flow. `-O0` has no frequencies, and no loops without a cycle.
#[derive(Clone, Copy)]
struct Shape<'a> {
    cfg: &'a Cfg,
    loops: Option<&'a Loops>,
    frequencies: Option<&'a Frequencies>,
}

/// What a virtual register stands for.
#[derive(Clone, Copy)]
struct Name {
    /// The value that it defines, or that it is an alias of once that is known.
    value: Value,
    bank: Bank,
    /// Its uses need nothing but that value in any register of its bank.
    is_plain: bool,
}

impl Name {
    const UNKNOWN: Name = Name { value: Value::UNKNOWN, bank: Bank(0), is_plain: false };
}

/// The buffers of reading.
#[derive(Default)]
pub struct Input {
    aliases: Aliases,
    pairs: Pairs,
    constants: Constants,
    names: Table<VReg, Name>,
    blocks: Table<mir::Block, Block>,
    /// By predecessor, its edge to the block whose phis are being read.
    edges: Table<mir::Block, Edge>,
    phis: Vec<(Value, Inst)>,
    insts: Vec<Inst>,
    calls: calls::Buffers,
}

/// One reading under way.
struct Reader<'a> {
    target: &'a dyn Target,
    table: &'static [InstDesc],
    registers: &'a Registers,
    available: RegSet,
    program: Program,
    state: Input,
    usage: Usage,
    block: Block,
}

impl Input {
    /// Fills `program`, and tells what it asks of the `available` registers.
    pub fn read(
        &mut self,
        f: &mut MachineFunction,
        cx: &mut PassContext<'_>,
        registers: &Registers,
        available: RegSet,
        program: &mut Program,
    ) -> Result<Usage> {
        if cx.analyses.cfg(f).remove_unreachable(f) {
            cx.analyses.invalidate();
        }
        let order = cx.analyses.cfg(f).rpo();
        self.aliases.compute(f, order, registers);
        self.pairs.compute(f, order, &self.aliases, registers);
        if self.aliases.conform_phis(f, registers) {
            cx.analyses.invalidate();
        }
        let shape = if cx.options.level != OptLevel::O0 {
            let Estimates { cfg, loops, frequencies } = cx.analyses.estimates(f);
            Shape { cfg, loops: Some(loops), frequencies: Some(frequencies) }
        } else if cx.analyses.cfg(f).has_cycles() {
            let (cfg, loops) = cx.analyses.bare_loops(f);
            Shape { cfg, loops: Some(loops), frequencies: None }
        } else {
            Shape { cfg: cx.analyses.cfg(f), loops: None, frequencies: None }
        };
        let (target, usage, block) = (cx.target, Usage::default(), Block::new(0));
        let table = target.instructions();
        // The reader owns its buffers, which spares each access a load.
        let (state, buffers) = (std::mem::take(self), std::mem::take(program));
        let mut reader = Reader { target, table, registers, available, program: buffers, state, usage, block };
        let usage = reader.run(f, shape);
        (*self, *program) = (reader.state, reader.program);
        usage
    }
}

impl Reader<'_> {
    fn run(&mut self, f: &mut MachineFunction, shape: Shape<'_>) -> Result<Usage> {
        let order = shape.loops.map_or(shape.cfg.rpo(), Loops::order);
        self.program.clear();
        self.program.is_irreducible = shape.loops.is_some_and(Loops::is_irreducible);
        self.state.names.reset(f.vregs.len(), Name::UNKNOWN);
        self.state.phis.clear();
        self.state.calls.reset();
        self.state.blocks.reset(f.blocks.len(), Block::new(0));
        order.iter().enumerate().for_each(|(index, &block)| self.state.blocks[block] = Block::new(index));
        for &block in order {
            self.block(f, shape, block)?;
        }
        let Program { blocks, edges, preds, .. } = &mut self.program;
        preds.fill(blocks.len(), (0..edges.len()).map(Edge::new).map(|edge| (edges[edge].to, edge)));
        self.read_phi_arguments(f);
        if shape.frequencies.is_some() {
            invariants::share_invariants(&mut self.program);
        }
        Ok(self.usage)
    }

    fn block(&mut self, f: &mut MachineFunction, shape: Shape<'_>, original: mir::Block) -> Result<()> {
        self.block = self.program.blocks.next_key();
        self.state.constants.forget();
        let (first_node, first_phi) = (self.program.nodes.next_key(), self.program.values.next_key());
        let mut insts = std::mem::take(&mut self.state.insts);
        f.insts(original).clone_into(&mut insts);
        let (phis, others) = insts.split_at(insts.iter().take_while(|&&inst| f.opcode(inst) == Opcode::PHI).count());
        for &phi in phis {
            if self.state.aliases.is_own(f.result(phi)) {
                let value = self.define(f, f.result(phi), Origin::Phi).value;
                self.state.phis.push((value, phi));
            }
        }
        let phis = Span::new(first_phi, self.program.values.next_key());
        for &inst in others {
            match f.opcode(inst) {
                opcode if let Some(row) = opcode.row() => {
                    self.clobbering_instruction(f, inst, self.table[row].clobbers)?
                }
                Opcode::JUMP => _ = self.push_node(inst, self.program.operands.next_key(), 0),
                opcode if opcode.is_call() || opcode == Opcode::RET => self.call(f, inst)?,
                Opcode::NOP => {}
                Opcode::COPY | Opcode::IMPLICIT_DEF | Opcode::REG_SEQUENCE
                    if !self.state.aliases.is_own(f.result(inst)) => {}
                Opcode::REG_SEQUENCE | Opcode::INSERT_SUBREG => self.assemble(f, inst)?,
                _ => self.instruction(f, inst)?,
            }
        }
        self.state.insts = insts;

        let (first_edge, succs) = (self.program.edges.next_key(), shape.cfg.succs(original));
        let frequency = shape.frequencies.map_or(1.0, |known| known.block(original).max(LEAST_FREQUENCY));
        for (index, &succ) in succs.iter().enumerate() {
            let chance = shape.frequencies.map_or(1.0, |known| known.probabilities(shape.cfg, original)[index]);
            let (to, frequency) = (self.state.blocks[succ], (frequency * chance).max(LEAST_FREQUENCY));
            self.program.edges.push(EdgeData { from: self.block, to, frequency, args: Span::default() });
        }
        let (mut within, mut is_header, mut depth) = (None, false, 0);
        if let Some(loops) = shape.loops {
            let headed = loops.headed_by(original);
            let around = headed.map_or(loops.innermost(original), |headed| loops.parent(headed));
            within = around.map(|around| self.state.blocks[loops.header(around)]);
            (is_header, depth) = (headed.is_some(), loops.depth(original));
        }
        let previous = self.program.blocks.last().map(|(_, data)| data.original);
        self.program.blocks.push(BlockData {
            original,
            nodes: Span::new(first_node, self.program.nodes.next_key()),
            succs: Span::new(first_edge, self.program.edges.next_key()),
            phis,
            frequency,
            is_cold: shape.frequencies.is_some_and(|known| known.is_cold(original)),
            is_header,
            continues_run: phis.is_empty()
                && matches!((shape.cfg.preds(original), previous), (&[pred], Some(it)) if pred == it),
            within: within.into(),
            depth,
        });
        Ok(())
    }

    /// Gives the edges their arguments, once every value is known.
    fn read_phi_arguments(&mut self, f: &MachineFunction) {
        let phis = std::mem::take(&mut self.state.phis);
        self.state.edges.grow(f.blocks.len(), Edge::new(0));
        for &(value, phi) in &phis {
            let ValueData { block, bank, bytes, .. } = self.program.values[value];
            let Program { blocks, edges, preds, args, .. } = &mut self.program;
            let index = blocks[block].phis.position(value).unwrap_or_default();
            for &edge in if index == 0 { &preds[block] } else { &[] } {
                self.state.edges[blocks[edges[edge].from].original] = edge;
                edges[edge].args = args.close_with(blocks[block].phis.iter());
            }
            for at in (0..f.uses(phi).len()).step_by(2) {
                let &[given, mir::Operand::Block(pred, _), ..] = &f.uses(phi)[at..] else { continue };
                let edge = self.program.edges[self.state.edges[pred]];
                debug_assert_eq!((edge.from, edge.to), (self.state.blocks[pred], block));
                self.block = edge.from;
                let arg = match given.vreg().map(|vreg| (vreg, self.state.aliases.of(vreg))) {
                    Some((_, Source::Reg(source, _))) => self.widened(source, bytes),
                    Some((vreg, Source::Constant(maker))) => {
                        self.new_constant(f, self.constant_of(f, maker, vreg), bank)
                    }
                    None => self.new_constant(f, given, bank),
                };
                self.program.args[edge.args][index] = arg;
            }
        }
        self.state.phis = phis;
    }

    /// A new value for `vreg`.
    #[inline(always)]
    fn define(&mut self, f: &MachineFunction, vreg: VReg, origin: Origin) -> Name {
        let (Class { bank, bytes, narrow }, is_ref) = (self.registers.class(f, vreg), f.vregs[vreg].ty.is_ref());
        let value = self.program.values.push(ValueData { origin, block: self.block, bank, bytes, is_ref });
        self.usage.bytes[bank] = self.usage.bytes[bank].max(bytes);
        let name = Name { value, bank, is_plain: narrow.is_none() };
        self.state.names[vreg] = name;
        name
    }

    /// The value of a register that is its own source.
    #[inline]
    fn value_of(&self, vreg: VReg) -> Value {
        let value = self.state.names[vreg].value;
        assert!(value != Value::UNKNOWN, "defs are read before their uses");
        value
    }

    /// The same, where it is read as `bytes`.
    #[inline]
    fn widened(&mut self, vreg: VReg, bytes: u8) -> Value {
        let value = self.value_of(vreg);
        self.program.values[value].bytes = self.program.values[value].bytes.max(bytes);
        value
    }

    /// Makes a node that copies `from` into a new register of the widest class of `bank`, for `user`.
    fn copy_for(
        &mut self,
        f: &mut MachineFunction,
        user: Inst,
        model: VReg,
        bank: Bank,
        from: mir::Operand,
    ) -> Result<VReg> {
        let vreg = f.new_vreg_like(model);
        f.vregs[vreg].class = Some(self.registers.widest_class(bank));
        self.state.names.grow(f.vregs.len(), Name::UNKNOWN);
        let copy = f.new_inst(Opcode::COPY, &[mir::Operand::def(vreg), from], mir::Flags::NONE, f[user].pos);
        self.instruction(f, copy).map(|()| vreg)
    }
}
