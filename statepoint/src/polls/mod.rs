//! Poll placement: lets a collector stop a thread within a bounded time.
//!
//! It needs a generic function whose safepoints are still implicit. It leaves a poll at the entry and at the target of
//! every back edge, irreducible ones included, so that each cycle and each recursion passes one. A poll reads a flag
//! and, if that is set, calls the handler from a cold block. A call that is marked as a poll goes behind the same test,
//! and spares its block, or the loop whose latches all have one, another.
//!
//! A number that is about to be cast to `ref` is no root yet. So the casts that a block could make at once go before
//! its poll, and no poll runs while an exception waits for its cast: such a block is polled on its other back edges.

mod exceptions;

use tiedown_mir::analysis::Cfg;
use tiedown_mir::entities::Table;
use tiedown_mir::verify::StaleAddresses;
use tiedown_mir::{
    Block, CallSite, Changed, Conv, Flags, Inst, IntCond, MachineFunction, Opcode, Operand, Pass, PassContext, Result,
    SharedSort, Site, SourcePos, Stage, Symbol, Type,
};

use self::exceptions::Exceptions;

/// The weight of not polling, against one for polling.
const QUIET_WEIGHT: u32 = 1 << 20;

/// Where the `i32` is that asks threads to poll when it is not zero.
pub type PollFlag = tiedown_mir::VmField;

/// How to poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Polls {
    /// What a poll reads.
    pub flag: PollFlag,
    /// What it calls, with no arguments or results. This function itself gets no polls.
    pub handler: Symbol,
    /// The handler's convention. With [`Conv::PreserveAll`] a poll costs the code around it no register;
    /// [`thunk`](crate::thunk) makes such a handler from an ordinary one.
    pub conv: Conv,
}

impl Polls {
    /// Polls that read the global `flag` and call `handler` in the C convention.
    pub fn new(flag: Symbol, handler: Symbol) -> Self {
        Polls { flag: PollFlag::Symbol(flag), handler, conv: Conv::C }
    }
}

/// The pass `place-polls`, which puts polls on entries and back edges.
pub struct PlacePolls {
    polls: Polls,
    /// For each block with a poll, how many of its instructions come before that.
    leads: Table<Block, Option<usize>>,
    /// For each block with a poll, the block that now holds its body.
    bodies: Table<Block, Block>,
    /// Back edges that get a block of their own for a poll.
    edges: Vec<(Block, Block)>,
    timing: Table<Inst, Timing>,
    exceptions: Exceptions,
    stale: StaleAddresses,
    layout: Vec<Block>,
    insts: Vec<Inst>,
}

/// When an instruction runs, in a block that has a poll.
#[derive(Clone, Copy, PartialEq)]
enum Timing {
    After,
    /// After the poll, but it could run before.
    Either,
    Before,
}

impl PlacePolls {
    /// The pass that places these polls.
    pub fn new(polls: Polls) -> Self {
        let (leads, bodies, edges, timing, exceptions, stale, layout, insts) = Default::default();
        PlacePolls { polls, leads, bodies, edges, timing, exceptions, stale, layout, insts }
    }

    /// Decides where the polls go.
    fn plan(&mut self, f: &mut MachineFunction, cfg: &Cfg) {
        self.exceptions.compute(f, cfg);
        self.timing.reset(f.num_insts(), Timing::After);
        self.leads.reset(f.blocks.len(), None);
        for &block in cfg.rpo() {
            let goes_back = |&&pred: &&Block| cfg.is_reachable(pred) && cfg.rpo_index(pred) >= cfg.rpo_index(block);
            let latches = cfg.preds(block).iter().filter(goes_back);
            let is_covered = block != f.entry() && latches.clone().all(|&latch| has_own_poll(f, latch));
            if is_covered || has_own_poll(f, block) {
                continue;
            }
            let leads = self.bring_casts_forward(f, block);
            if !self.exceptions.waits(f, cfg, block, &f.insts(block)[leads..]) {
                self.leads[block] = Some(leads);
                continue;
            }
            let quiet = latches.filter(|&&latch| !self.exceptions.arrives(f, latch, block));
            self.edges.extend(quiet.map(|&latch| (latch, block)));
        }
        for (from, to) in self.edges.drain(..) {
            // The edge of an indirect branch cannot be split, but its block holds little else.
            let indirect = f.opcode(f.terminator(from)) == Opcode::INDIRECT_BR;
            let block = if indirect { from } else { f.split_edge(from, to) };
            self.leads.grow(f.blocks.len(), None);
            self.leads[block].get_or_insert(f.phis(block).len());
        }
    }

    /// Puts first what must come before the poll of `block`, and tells how many instructions that is.
    fn bring_casts_forward(&mut self, f: &mut MachineFunction, block: Block) -> usize {
        let Self { timing, insts, .. } = self;
        let local_defs = |inst| {
            let defs = f.uses(inst).iter().filter_map(|operand| Some(f.vregs[operand.vreg()?].def));
            defs.filter(|&def| f[def].block() == block)
        };
        // A vector parameter is taken apart first, since only scalar references can cross a safepoint.
        let leads = |&&inst: &&Inst| matches!(f.opcode(inst), Opcode::PHI | Opcode::PARAMS | Opcode::EXTRACT_LANE);
        let (head, rest) = f.insts(block).split_at(f.insts(block).iter().take_while(leads).count());
        head.iter().for_each(|&inst| timing[inst] = Timing::Before);
        let open = &rest[..rest.iter().take_while(|&&inst| !f.effects(inst).exits).count()];
        for &inst in open.iter() {
            let (effects, result) =
                (f.effects(inst), f.type_of(f.operands(inst).first().copied().unwrap_or(Operand::None)));
            if effects.is_movable() && local_defs(inst).all(|def| timing[def] != Timing::After) {
                if effects.reads.is_empty() {
                    timing[inst] = Timing::Either;
                } else if f.opcode(inst) == Opcode::BITCAST && result == Type::REF {
                    timing[inst] = Timing::Before;
                }
            }
        }
        for &inst in open.iter().rev() {
            if timing[inst] == Timing::Before {
                local_defs(inst).for_each(|def| timing[def] = Timing::Before);
            }
        }
        f.insts(block).clone_into(insts);
        insts.order_by_key(|&inst| timing[inst] != Timing::Before);
        f.set_insts(block, insts);
        insts.partition_point(|&inst| timing[inst] == Timing::Before)
    }

    /// Makes the polls of `block`, and gives the block that then holds its end.
    fn split_at_polls(&mut self, f: &mut MachineFunction, mut block: Block, site: Site) -> Block {
        let mut insts = std::mem::take(&mut self.insts);
        f.insts(block).clone_into(&mut insts);
        if let Some(leads) = self.leads[block] {
            let (operands, pos) = ([Operand::Site(site), Operand::Symbol(self.polls.handler, 0)], SourcePos::default());
            insts.insert(leads, f.new_inst(Opcode::CALL, &operands, Flags::NONE, pos));
        }
        let mut start = 0;
        for (index, &inst) in insts.iter().enumerate() {
            if is_poll(f, inst) {
                f.set_insts(block, &insts[start..index]);
                (block, start) = (self.poll_at_end(f, block, inst), index + 1);
            }
        }
        f.set_insts(block, &insts[start..]);
        self.insts = insts;
        block
    }

    /// Ends `head` with a test of the flag, behind which is `call`. Gives the new block that follows.
    fn poll_at_end(&mut self, f: &mut MachineFunction, head: Block, call: Inst) -> Block {
        let (body, slow) = (f.new_block(), f.new_block());
        f.blocks[body].cold = f.blocks[head].cold;
        f.blocks[slow].cold = true;

        let mut address_from = |opcode, operand| {
            let address = f.new_vreg(Type::PTR);
            f.append(head, opcode, &[Operand::def(address), operand]);
            Operand::reg(address)
        };
        let (address, offset) = match self.polls.flag {
            PollFlag::Symbol(flag) if flag.reach() == tiedown_mir::Reach::Thread => {
                (address_from(Opcode::THREAD_ADDRESS, Operand::Symbol(flag, 0)), 0)
            }
            PollFlag::Symbol(flag) => (Operand::Symbol(flag, 0), 0),
            PollFlag::Pinned { register, offset } => {
                (address_from(Opcode::GET_PINNED, Operand::Imm(register.into())), offset)
            }
        };
        let (flag, asked) = (f.new_vreg(Type::I32), f.new_vreg(Type::I1));
        let load = f.append(head, Opcode::LOAD, &[Operand::def(flag), address, Operand::Imm(offset.into())]);
        // Only the call stands for what a collector does, so the load is marked as ordering no other access.
        f[load].flags = Flags { volatile: true, region: tiedown_mir::Region::ANY.plain(), ..Flags::aligned(4) };
        let zero = Operand::Const(Type::I32, 0);
        f.append(head, Opcode::ICMP, &[Operand::def(asked), flag.into(), zero, Operand::IntCond(IntCond::Ne)]);
        f.append(head, Opcode::BRANCH, &[asked.into(), Operand::Block(slow, 1), Operand::Block(body, QUIET_WEIGHT)]);
        if let Operand::Site(site) = f.uses(call)[0] {
            let made = CallSite { poll: false, ..f.sites[site].clone() };
            let known = f.sites.last().filter(|(_, last)| **last == made).map(|(last, _)| last);
            f.uses_mut(call)[0] = Operand::Site(known.unwrap_or_else(|| f.sites.push(made)));
        }
        f.push(slow, call);
        f.append(slow, Opcode::JUMP, &[Operand::block(body)]);
        self.layout.extend([slow, body]);
        body
    }
}

fn is_poll(f: &MachineFunction, inst: Inst) -> bool {
    f.opcode(inst) == Opcode::CALL && matches!(f.uses(inst), &[Operand::Site(site), ..] if f.sites[site].poll)
}

fn has_own_poll(f: &MachineFunction, block: Block) -> bool {
    f.insts(block).iter().any(|&inst| is_poll(f, inst))
}

impl Pass for PlacePolls {
    fn name(&self) -> &'static str {
        "place-polls"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if (f.symbol.index(), f.symbol.stamp()) == (self.polls.handler.index(), self.polls.handler.stamp()) {
            return Ok(Changed::Nothing);
        }
        if let PollFlag::Pinned { register, .. } = self.polls.flag
            && register >= f.pinned
        {
            let message = format!("polls read pinned register {register}, but the function pins {}", f.pinned);
            return Err(tiedown_mir::Error::misuse(message).in_function(f));
        }
        self.plan(f, cx.analyses.cfg(f));
        let site = f.sites.push(CallSite { conv: self.polls.conv, poll: true, ..CallSite::default() });
        self.bodies.reset(f.blocks.len(), Block::NONE);
        self.layout.clear();
        for index in 0..f.layout.len() {
            let block = f.layout[index];
            self.layout.push(block);
            if self.leads[block].is_some() || has_own_poll(f, block) {
                self.bodies[block] = self.split_at_polls(f, block, site);
            }
        }
        f.layout.clone_from(&self.layout);
        for &block in &self.layout {
            for index in 0..f.phis(block).len() {
                for operand in f.uses_mut(f.insts(block)[index]) {
                    if let Some(body) = operand.as_block().map(|pred| self.bodies[pred]).filter(|&to| to != Block::NONE)
                    {
                        *operand = Operand::block(body);
                    }
                }
            }
        }
        cx.analyses.invalidate();
        if f.has_references() {
            self.stale.check(f, cx.analyses.cfg(f)).map_err(|error| error.context("with polls placed"))?;
        }
        // Whatever is cached now is current.
        Ok(Changed::Instructions)
    }
}
