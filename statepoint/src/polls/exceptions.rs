//! Finds where an exception is on its way from a pad to its cast to `ref`. No root leads to it there, so nothing may
//! collect.

use tiedown_mir::analysis::Cfg;
use tiedown_mir::collections::Groups;
use tiedown_mir::effects::Place;
use tiedown_mir::entities::{EntityRef, Table};
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand, Type, VReg};

/// A register, or after the registers a stack object.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Holder(u32);
cranelift_entity::entity_impl!(Holder, "holder");

#[derive(Clone, Copy, Debug, Default)]
struct Marks {
    /// A pad leads to the block's start with no safepoint between.
    after_pad: bool,
    /// The block's start leads to a cast of an exception with no safepoint between.
    before_cast: bool,
    /// The block has such a cast, before any safepoint.
    casts: bool,
}

#[derive(Default)]
pub(super) struct Exceptions {
    holds: Table<Holder, bool>,
    flows: Vec<(Holder, Holder)>,
    flows_from: Groups<Holder, Holder>,
    holders: Vec<Holder>,
    marks: Table<Block, Marks>,
    blocks: Vec<Block>,
}

/// The `ptr` that an invoke gives its pad, and the pad.
fn raw_exception(f: &MachineFunction, block: Block) -> Option<(VReg, Block)> {
    let call = f.call_parts(f.terminator(block))?;
    let (pad, exception) = (call.successors?.1, call.results[call.results.len() - 2].vreg()?);
    (f.vregs[exception].ty == Type::PTR).then_some((exception, pad))
}

fn holder(f: &MachineFunction, value: Operand) -> Option<Holder> {
    match value {
        Operand::Reg(reg) => Some(Holder::new(reg.vreg.index())),
        Operand::Stack(object, _) => Some(Holder::new(f.vregs.len() + object.index())),
        _ => None,
    }
}

fn has_safepoint(f: &MachineFunction, block: Block) -> bool {
    f.insts(block).iter().any(|&inst| f.is_safepoint(inst))
}

impl Exceptions {
    pub fn compute(&mut self, f: &MachineFunction, cfg: &Cfg) {
        self.marks.reset(f.blocks.len(), Marks::default());
        let pads = || cfg.rpo().iter().filter_map(|&block| raw_exception(f, block));
        self.holders.extend(pads().filter_map(|(exception, _)| holder(f, exception.into())));
        if self.holders.is_empty() {
            return;
        }
        self.find_holders(f, cfg);
        self.blocks.extend(pads().map(|(_, pad)| pad));
        while let Some(block) = self.blocks.pop() {
            if !std::mem::replace(&mut self.marks[block].after_pad, true) && !has_safepoint(f, block) {
                self.blocks.extend(cfg.succs(block));
            }
        }
        for &block in cfg.rpo() {
            let mut open = f.insts(block).iter().take_while(|&&inst| !f.is_safepoint(inst));
            self.marks[block].casts = self.marks[block].after_pad && open.any(|&inst| self.is_cast(f, inst));
            self.blocks.extend(self.marks[block].casts.then_some(block));
        }
        let open: Vec<_> =
            f.blocks.keys().map(|block| self.marks[block].after_pad && !has_safepoint(f, block)).collect();
        while let Some(block) = self.blocks.pop() {
            if !std::mem::replace(&mut self.marks[block].before_cast, true) {
                self.blocks.extend(cfg.preds(block).iter().filter(|pred| open[pred.index()]));
            }
        }
    }

    /// Marks whatever may hold an exception's address, or a number made from it.
    fn find_holders(&mut self, f: &MachineFunction, cfg: &Cfg) {
        self.flows.clear();
        for &inst in cfg.rpo().iter().flat_map(|&block| f.insts(block)) {
            let Some(&first) = f.operands(inst).first() else { continue };
            let in_frame = || Some(Place::of(f, inst).base).filter(|base| matches!(base, Operand::Stack(..)));
            let (from, to) = match f.opcode(inst) {
                _ if f.type_of(first).is_ref() || f.type_of(first) == Type::I1 => continue,
                Opcode::STORE => (&f.uses(inst)[..1], in_frame()),
                // What is loaded through an exception may be the object that it wraps.
                Opcode::LOAD | Opcode::PHI => (f.uses(inst), Some(first)),
                _ if f.effects(inst).is_computation() => (f.uses(inst), Some(first)),
                _ => continue,
            };
            let Some(to) = to.and_then(|to| holder(f, to)) else { continue };
            self.flows.extend(from.iter().filter_map(|&from| Some((holder(f, from)?, to))));
        }
        let count = f.vregs.len() + f.stack.len();
        self.flows_from.fill(count, self.flows.iter().copied());
        self.holds.reset(count, false);
        while let Some(holder) = self.holders.pop() {
            if !std::mem::replace(&mut self.holds[holder], true) {
                self.holders.extend(&self.flows_from[holder]);
            }
        }
    }

    /// Whether `inst` makes a reference of an exception.
    fn is_cast(&self, f: &MachineFunction, inst: Inst) -> bool {
        matches!(f.opcode(inst), Opcode::BITCAST | Opcode::LOAD)
            && f.type_of(f.defs(inst)[0]).is_ref()
            && holder(f, f.uses(inst)[0]).is_some_and(|from| self.holds.get(from) == Some(&true))
    }

    /// Whether an exception still waits for its cast at the start of `rest`, which is the end of `block`.
    pub fn waits(&self, f: &MachineFunction, cfg: &Cfg, block: Block, rest: &[Inst]) -> bool {
        let open = rest.iter().position(|&inst| f.is_safepoint(inst));
        self.marks[block].before_cast
            && (rest[..open.unwrap_or(rest.len())].iter().any(|&inst| self.is_cast(f, inst))
                || open.is_none() && cfg.succs(block).iter().any(|&succ| self.marks[succ].before_cast))
    }

    /// Whether an exception may be waiting for its cast on the edge from `from` to a block where one waits.
    pub fn arrives(&self, f: &MachineFunction, from: Block, to: Block) -> bool {
        let Marks { after_pad, casts, .. } = self.marks[from];
        raw_exception(f, from).is_some_and(|(_, pad)| pad == to) || after_pad && !casts && !has_safepoint(f, from)
    }
}
