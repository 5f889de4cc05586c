//! Frame layout, and the registers that a function must leave alone or save.
//!
//! From the canonical frame address (CFA) downwards a frame holds the return address, the frame pointer if there is
//! one, the saved registers, the stack objects with the largest first, the spill area, and the outgoing arguments. So
//! what is used most is nearest to the stack pointer, where offsets are short.

use std::cmp::Reverse;

use tiedown_mir::code::Frame;
use tiedown_mir::entities::EntityRef;
use tiedown_mir::target::Abi;
use tiedown_mir::{
    Block, CallSite, Conv, Error, Inst, MachineFunction, Opcode, Operand, PReg, Passing, RegSet, Result, Role,
    SharedSort, StackKind, Target, Traits,
};

use crate::arguments::{Assigner, Place, popped_bytes};

/// The largest frame, in bytes.
const MAX_FRAME: u64 = 1 << 30;

/// How a target's prologue differs from the plainest one.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrameStyle {
    /// A register that holds the return address. Every frame then saves it just above the frame pointer.
    pub link_register: Option<PReg>,
    /// Registers are saved in whole pairs, low half at the lower address.
    pub saves_pairs: bool,
    /// Registers that the emitter writes though no operand or row says so.
    pub scratch: RegSet,
}

pub(crate) fn realignment(f: &MachineFunction, abi: &Abi) -> Option<u32> {
    let own = f.stack.values().filter(|object| object.kind != StackKind::Incoming);
    own.map(|object| object.align).max().filter(|&align| align > abi.stack_align)
}

/// The registers besides the stack pointer that address the frame.
pub(crate) fn frame_registers(f: &MachineFunction, abi: &Abi) -> RegSet {
    let based = f.dynamic_stack && realignment(f, abi).is_some();
    f.frame_pointer.then_some(abi.frame_pointer).into_iter().chain(based.then_some(abi.base_pointer)).collect()
}

pub(crate) fn pinned(f: &MachineFunction, abi: &Abi) -> RegSet {
    abi.pinned.iter().copied().take(f.pinned.into()).collect()
}

/// The pinned registers that the prologue of `f` saves. A function that native code calls puts them back itself, but
/// not if it is unwound, so an unwinder does it then. No epilogue does, since the caller is to see what was set.
pub fn pinned_to_save(f: &MachineFunction, target: &dyn Target) -> RegSet {
    let expected = pinned(f, target.abi()) & target.convention(f.signature.conv).preserved;
    let may_change = |&inst: &Inst| match f.opcode(inst) {
        Opcode::CALL | Opcode::INVOKE => f.signature.conv.is_native(),
        opcode => opcode.desc(target.instructions()).traits.contains(Traits::SETS_PINNED),
    };
    let mut insts = f.layout.iter().flat_map(|&block| f.insts(block));
    if !expected.is_empty() && insts.any(may_change) { expected } else { RegSet::EMPTY }
}

/// The registers that `f` keeps from allocation: the stack, frame and base pointers and the pinned ones.
pub fn reserved(f: &MachineFunction, abi: &Abi) -> RegSet {
    (frame_registers(f, abi) | pinned(f, abi)).with(abi.stack_pointer)
}

/// All that decides which registers a call destroys. Most calls of a function are of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallKind {
    opcode: Opcode,
    conv: Conv,
    gc_transition: bool,
}

impl CallKind {
    /// That of a call with this opcode and record.
    #[inline]
    pub fn of(opcode: Opcode, site: &CallSite) -> CallKind {
        CallKind { opcode, conv: site.conv, gc_transition: site.gc_transition }
    }

    /// The registers that such a call in `f` destroys, those of its results included.
    pub fn clobbers(self, f: &MachineFunction, target: &dyn Target) -> RegSet {
        self.destroyed(f, target, if f.wide_vectors { u8::MAX } else { 0 })
    }

    /// The same, for values that fill `bytes` of a float register.
    fn destroyed(self, f: &MachineFunction, target: &dyn Target, bytes: u8) -> RegSet {
        if self.opcode == Opcode::TAIL_CALL {
            return RegSet::EMPTY;
        }
        let all = target.registers().banks.iter().fold(RegSet::EMPTY, |all, bank| all | bank.members);
        let (abi, convention) = (target.abi(), target.convention(self.conv));
        let kept = pinned(f, abi).with(abi.stack_pointer);
        let kept = if f.frame_pointer { kept.with(abi.frame_pointer) } else { kept };
        // Outside managed code the collector cannot reach a register, so the callers' values must be saved too.
        let hidden = if self.gc_transition { target.allocatable(f) } else { RegSet::EMPTY };
        let kept = if hidden.is_empty() { kept } else { kept | frame_registers(f, abi) };
        let (mut preserved, mut whole) = (convention.preserved - hidden, convention.preserved_bytes >= bytes);
        if self.opcode == Opcode::INVOKE {
            // An unwinder restores no more than C preserves.
            preserved = preserved & target.convention(Conv::C).preserved;
            whole &= target.convention(Conv::C).preserved_bytes >= bytes;
        }
        if !whole {
            preserved = preserved & target.registers().banks[0].members;
        }
        all - preserved - kept
    }
}

/// The registers that `inst` destroys without naming them.
pub fn clobbers(f: &MachineFunction, target: &dyn Target, inst: Inst) -> RegSet {
    match f.callee(inst) {
        Some((site, _)) => CallKind::of(f.opcode(inst), site).clobbers(f, target),
        None => f.opcode(inst).desc(target.instructions()).clobbers,
    }
}

/// The registers that an allocated function writes, and whether it calls. Pairs and their halves are not expanded into
/// each other. The search stops once it has met a call and all of `sought`, as it soon does in a large function.
fn written(f: &MachineFunction, target: &dyn Target, sought: RegSet) -> (RegSet, bool) {
    let (table, mut changed, mut last_call) = (target.instructions(), RegSet::EMPTY, None);
    for &block in &f.layout {
        for &inst in f.insts(block) {
            let (opcode, mut kept) = (f.opcode(inst), Role::empty());
            if let Some(row) = opcode.row() {
                changed |= table[row].clobbers;
            } else if let Some((site, _)) = f.callee(inst) {
                let kind = CallKind::of(opcode, site);
                if last_call.replace(kind) != Some(kind) {
                    changed |= kind.destroyed(f, target, target.convention(f.signature.conv).preserved_bytes);
                }
                kept = Role::TIED;
            }
            for def in f.defs(inst) {
                if let Operand::Phys(preg, role) = *def
                    && !role.intersects(kept)
                {
                    changed = changed.with(preg);
                }
            }
        }
        if sought.is_subset(changed) && last_call.is_some() {
            break;
        }
    }
    (changed, last_call.is_some())
}

/// The registers whose values the caller of `f` expects back.
pub fn to_preserve(f: &MachineFunction, target: &dyn Target) -> RegSet {
    let abi = target.abi();
    let mut changed = pinned(f, abi).with(abi.stack_pointer);
    let mut results = Assigner::results(target, f.signature.conv, 0);
    for &ty in &f.signature.results {
        match results.next(ty, Passing::Value) {
            Place::Reg(reg) => changed = changed.with(reg),
            Place::Pair(low, high) => changed = changed.with(low).with(high),
            Place::Stack(_) => {}
        }
    }
    target.convention(f.signature.conv).preserved - changed
}

/// Whether `inst` is a tail call that moves stack arguments or the return address. No `epilogue` comes before such a
/// call, since its arguments wait in the outgoing area: the emitter undoes the frame as part of it. They go to the
/// CFA, or, where callees pop, to where they end with the function's own arguments.
pub fn emitter_makes_epilogue(f: &MachineFunction, target: &dyn Target, inst: Inst) -> bool {
    let (Opcode::TAIL_CALL, [Operand::Site(site), ..]) = (f.opcode(inst), f.uses(inst)) else { return false };
    f.sites[*site].stack_bytes > 0 || popped_bytes(target, &f.signature) > 0
}

/// Lists the pads of invokes whose callees pop, in order, each with the most that is popped if the stack
/// pointer cannot be computed afresh, because of the target's `alloca`.
pub fn find_unsettled_pads(
    f: &MachineFunction,
    target: &dyn Target,
    alloca: Opcode,
    pads: &mut Vec<(Block, Option<u32>)>,
) {
    pads.clear();
    let pops = |site: &CallSite| target.convention(site.conv).callee_pops;
    if f.frame_pointer && f.sites.values().any(pops) {
        let mut insts = f.layout.iter().flat_map(|&block| f.insts(block));
        let allocates = insts.any(|&inst| f.opcode(inst) == alloca);
        for call in f.layout.iter().filter_map(|&block| f.call_parts(f.terminator(block))) {
            let site = &f.sites[call.site];
            pads.extend(
                call.successors.filter(|_| pops(site)).map(|(_, pad)| (pad, allocates.then_some(site.stack_bytes))),
            );
        }
        pads.order_by_key(|&(pad, popped)| (pad, Reverse(popped)));
        pads.dedup_by_key(|(pad, _)| *pad);
    }
}

/// Lays out the frame of an allocated function. The saved registers are listed from the highest address down, with
/// no gap between those of bank zero.
pub fn lay_out_frame(f: &MachineFunction, target: &dyn Target, style: FrameStyle, frame: &mut Frame) -> Result<()> {
    if f.stage != tiedown_mir::Stage::Allocated {
        return Err(
            Error::pipeline(format!("only allocated code can be emitted, and this is {}", f.stage)).in_function(f)
        );
    }
    let (abi, file) = (target.abi(), target.registers());
    let word = u64::from(abi.word.bytes(abi.word));
    let (preserved, own) = (to_preserve(f, target), frame_registers(f, abi) | style.scratch);
    let (written, calls) = written(f, target, preserved - own);
    let changed = written | own;
    let halves = (changed & file.pairs()).iter().map(|pair| file.units(pair));
    let mut saved = halves.fold(changed - file.pairs(), RegSet::union) & preserved;

    frame.saved.clear();
    let mut top = u64::from(abi.return_address_bytes);
    let has_record = f.frame_pointer || style.link_register.is_some();
    frame.saved_pinned.clear();
    frame.pinned = pinned(f, abi);
    let mut save = |top: &mut u64, reg, bytes: u64| {
        *top = (*top + bytes).next_multiple_of(bytes);
        let list = if frame.pinned.contains(reg) { &mut frame.saved_pinned } else { &mut frame.saved };
        list.push((reg, -(*top as i32)));
    };
    for reg in style.link_register.into_iter().chain(has_record.then_some(abi.frame_pointer)) {
        save(&mut top, reg, word);
        saved = saved - RegSet::of(&[reg]);
    }
    let frame_pointer = top as i32;
    if style.saves_pairs {
        for pair in file.registers.iter().rev().map(|reg| RegSet::of(reg.parts)) {
            if !(pair & saved).is_empty() && pair.is_subset(preserved) {
                top = top.next_multiple_of(2 * word);
                (0..pair.len())
                    .rev()
                    .filter_map(|half| pair.iter().nth(half))
                    .for_each(|half| save(&mut top, half, word));
                saved = saved - pair;
            }
        }
    }
    let saved_pinned = pinned_to_save(f, target);
    for (index, bank) in file.banks.iter().enumerate() {
        let regs = (saved & bank.members).iter().chain((saved_pinned & bank.members).iter());
        let bytes =
            if index == 0 { word } else { word.max(target.convention(f.signature.conv).preserved_bytes.into()) };
        regs.for_each(|reg| save(&mut top, reg, bytes));
    }

    let stack_align = u64::from(abi.stack_align);
    let of_kind = |kind| f.stack.iter().filter(move |(_, object)| object.kind == kind);
    let outgoing = of_kind(StackKind::Outgoing).map(|(_, object)| u64::from(object.size)).max().unwrap_or(0);
    let outgoing = outgoing.next_multiple_of(stack_align);
    let mut bottom = outgoing + u64::from(f.spill_bytes);
    let mut aligned = calls || f.dynamic_stack || style.link_register.is_some() || u64::from(f.spill_bytes) > word;
    let mut locals: Vec<_> = of_kind(StackKind::Local).collect();
    locals.order_by_key(|&(id, object)| (object.size, Reverse(object.align), id));
    tiedown_mir::refill(&mut frame.objects, f.stack.len(), (abi.stack_pointer, 0));
    for (id, object) in locals {
        bottom = bottom.next_multiple_of(object.align.into());
        frame.objects[id.index()].1 = bottom as i32;
        bottom += u64::from(object.size);
        aligned |= u64::from(object.align) > word;
    }
    let size = (top + bottom).next_multiple_of(if aligned { stack_align } else { word });
    frame.realign = realignment(f, abi);
    let incoming = of_kind(StackKind::Incoming).map(|(_, object)| u64::from(object.size)).max().unwrap_or(0);
    if size + incoming + u64::from(frame.realign.unwrap_or(0)) >= MAX_FRAME {
        return Err(Error::limit(format!("the frame is larger than the limit of {MAX_FRAME} bytes")).in_function(f));
    }

    (frame.size, frame.outgoing) = (size as u32, outgoing as u32);
    frame.cfa = if has_record { (abi.frame_pointer, frame_pointer) } else { (abi.stack_pointer, size as i32) };
    let (base, shift) = match (f.dynamic_stack, frame.realign) {
        (false, _) => (abi.stack_pointer, 0),
        (true, None) => (abi.frame_pointer, frame_pointer - size as i32),
        (true, Some(_)) => (abi.base_pointer, 0),
    };
    (frame.base, frame.spills) = (base, outgoing as i32 + shift);
    for (place, object) in frame.objects.iter_mut().zip(f.stack.values()) {
        match object.kind {
            StackKind::Local => *place = (base, place.1 + shift),
            StackKind::Incoming => *place = frame.cfa,
            StackKind::Outgoing => {}
        }
    }
    Ok(())
}
