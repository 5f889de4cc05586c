//! Poll placement: lets a collector stop a thread within a bounded time.
//!
//! It needs a generic function whose safepoints are still implicit. It leaves a poll at the entry and at the target of
//! every back edge, irreducible ones included, so that each cycle and each recursion passes one. A poll reads a flag
//! and, if that is set, calls the handler from a cold block.

use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, CallSite, Changed, Conv, Flags, Inst, IntCond, MachineFunction, Opcode, Operand, Pass, PassContext, Result,
    Site, Stage, Symbol, Type,
};

/// The weight of not polling, against one for polling.
const QUIET_WEIGHT: u32 = 1 << 20;

/// The `i32` that asks threads to poll when it is not zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PollFlag {
    /// A global or a thread-local.
    Symbol(Symbol),
    /// A field of what a pinned register points to.
    Pinned {
        /// Which of the function's pinned registers.
        register: u8,
        /// In bytes.
        offset: i32,
    },
}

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
#[derive(Debug)]
pub struct PlacePolls {
    polls: Polls,
    /// For each block with a poll, the block that now holds its body.
    bodies: Table<Block, Block>,
    layout: Vec<Block>,
    insts: Vec<Inst>,
}

impl PlacePolls {
    /// The pass that places these polls.
    pub fn new(polls: Polls) -> Self {
        PlacePolls { polls, bodies: Table::default(), layout: Vec::new(), insts: Vec::new() }
    }

    /// Moves all of `head` but its phis or parameters to a new block, and gives that.
    fn poll_at(&mut self, f: &mut MachineFunction, head: Block, site: Site) -> Block {
        self.insts.clear();
        self.insts.extend_from_slice(f.insts(head));
        // A vector parameter is taken apart first, since only scalar references can cross a safepoint.
        let leads = |&&inst: &&Inst| matches!(f.opcode(inst), Opcode::PHI | Opcode::PARAMS | Opcode::EXTRACT_LANE);
        let kept = self.insts.iter().take_while(leads).count();
        let (body, slow) = (f.new_block(), f.new_block());
        f.blocks[body].cold = f.blocks[head].cold;
        f.blocks[slow].cold = true;
        f.set_insts(head, &self.insts[..kept]);
        f.set_insts(body, &self.insts[kept..]);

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
        f[load].flags = Flags { volatile: true, ..Flags::aligned(4) };
        let zero = Operand::Const(Type::I32, 0);
        f.append(head, Opcode::ICMP, &[Operand::def(asked), flag.into(), zero, Operand::IntCond(IntCond::Ne)]);
        f.append(head, Opcode::BRANCH, &[asked.into(), Operand::Block(slow, 1), Operand::Block(body, QUIET_WEIGHT)]);
        f.append(slow, Opcode::CALL, &[Operand::Site(site), Operand::Symbol(self.polls.handler, 0)]);
        f.append(slow, Opcode::JUMP, &[Operand::block(body)]);
        self.layout.extend([slow, body]);
        body
    }
}

impl Pass for PlacePolls {
    fn name(&self) -> &'static str {
        "place-polls"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.symbol.index() == self.polls.handler.index() {
            return Ok(Changed::Nothing);
        }
        if let PollFlag::Pinned { register, .. } = self.polls.flag
            && register >= f.pinned
        {
            let message = format!("polls read pinned register {register}, but the function pins {}", f.pinned);
            return Err(tiedown_mir::Error::new(message).in_function(f));
        }
        let cfg = cx.analyses.cfg(f);
        let site = f.sites.push(CallSite { conv: self.polls.conv, ..CallSite::default() });
        self.bodies.reset(f.blocks.len(), Block::NONE);
        self.layout.clear();
        for index in 0..f.layout.len() {
            let block = f.layout[index];
            let goes_back = |&pred: &Block| cfg.is_reachable(pred) && cfg.rpo_index(pred) >= cfg.rpo_index(block);
            self.layout.push(block);
            if index == 0 || cfg.preds(block).iter().any(goes_back) {
                self.bodies[block] = self.poll_at(f, block, site);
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
        Ok(Changed::ControlFlow)
    }
}
