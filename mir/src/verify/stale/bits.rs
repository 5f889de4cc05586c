//! Finds accesses through the bits of a reference that a safepoint has made stale.
//!
//! It follows each address back to a cast from `ref`, through the operations that keep an address an address: copies,
//! merges, offsets, and the setting and clearing of tags. A shift, a small mask or a difference makes a plain number of
//! it, which may be kept for as long as the front end likes, as a tagged integer is.

use crate::analysis::{Cfg, Epoch, Epochs};
use crate::entities::Table;
use crate::{Error, Inst, MachineFunction, Opcode, Operand, Result, Type, VReg};

/// A tag in the high bits is cleared by shifting at most this far, up and down again.
const MAX_TAG_BITS: i64 = 16;
/// How many operations are looked through to see whether a number is an address.
const MAX_DEPTH: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct StaleBits {
    epochs: Epochs,
    /// Whether each register has been followed with no safepoint since, and with one.
    followed: Table<VReg, [bool; 2]>,
    /// A value, the epoch in which it is read, and whether a safepoint lies between there and the access.
    work: Vec<(Operand, Epoch, bool)>,
    /// Statepoint rewriting takes pointers that have no object across safepoints as bits, and casts them back.
    follows_references: bool,
}

impl StaleBits {
    pub fn check(&mut self, f: &MachineFunction, cfg: &Cfg) -> Result<()> {
        let takes_bits = |inst| f.opcode(inst) == Opcode::BITCAST && f.type_of(f.uses(inst)[0]).is_ref();
        if !cfg.rpo().iter().flat_map(|&block| f.insts(block)).any(|&inst| takes_bits(inst)) {
            return Ok(());
        }
        self.epochs.compute(f, cfg);
        self.followed.reset(f.vregs.len(), [false; 2]);
        self.follows_references = !f.has_statepoints();
        self.work.clear();
        for &inst in cfg.rpo().iter().flat_map(|&block| f.insts(block)) {
            let addresses = match f.opcode(inst) {
                Opcode::LOAD | Opcode::ATOMIC_RMW | Opcode::CMPXCHG | Opcode::MEMSET => &f.uses(inst)[..1],
                Opcode::STORE => &f.uses(inst)[1..2],
                Opcode::MEMCPY | Opcode::MEMMOVE => &f.uses(inst)[..2],
                _ => continue,
            };
            self.work.extend(addresses.iter().map(|&address| (address, self.epochs.before(inst), false)));
            if let Some(bits) = self.stale_cast(f) {
                let message = format!(
                    "the address comes from {bits}, the bits of a reference before a safepoint that may have moved its \
                     object: keep the `ref`, and cast it again after the safepoint"
                );
                return Err(Error::invalid_ir(message).at(f, inst));
            }
        }
        Ok(())
    }

    /// The result of a cast from `ref` that reaches the work list across a safepoint.
    fn stale_cast(&mut self, f: &MachineFunction) -> Option<VReg> {
        while let Some((value, read_in, crossed)) = self.work.pop() {
            let Some(vreg) = value.vreg().filter(|_| read_in != Epoch::NONE) else { continue };
            let (def, is_ref) = (f.vregs[vreg].def, f.vregs[vreg].ty.is_ref());
            let made_in = self.epochs.before(def);
            // A reference is relocated, so for one it only matters what it was made from.
            let crossed = !is_ref && (crossed || made_in != read_in);
            if std::mem::replace(&mut self.followed[vreg][usize::from(crossed)], true) {
                continue;
            }
            match (f.opcode(def), f.uses(def)) {
                (Opcode::BITCAST, &[from @ Operand::Reg(_)]) if crossed && f.type_of(from).is_ref() => {
                    return Some(vreg);
                }
                (Opcode::BITCAST | Opcode::COPY | Opcode::PTR_ADD, &[from, ..]) if is_ref => {
                    self.work.extend(self.follows_references.then_some((from, made_in, false)));
                }
                // A merge of references may be an object on one path and a tagged integer on another.
                _ if is_ref => {}
                (Opcode::PHI, _) => {
                    self.work.extend(f.incoming(def).map(|(value, pred)| (value, self.epochs.on_exit(pred), crossed)));
                }
                _ => self.work.extend(sources(f, def).into_iter().flatten().map(|value| (value, made_in, crossed))),
            }
        }
        None
    }
}

/// The operands of which the result of `inst` is the same address, or one near it.
fn sources(f: &MachineFunction, inst: Inst) -> [Option<Operand>; 2] {
    use Opcode as O;
    match (f.opcode(inst), f.uses(inst)) {
        (O::COPY | O::FREEZE | O::BITCAST | O::ZEXT, &[value]) => [Some(value), None],
        (O::TRUNC, &[value]) => [Some(value).filter(|_| f.type_of(f.defs(inst)[0]) == Type::I32), None],
        (O::SELECT, &[_, a, b]) => [Some(a), Some(b)],
        // An offset from a number is how some front ends write a cast from an integer.
        (O::PTR_ADD, &[Operand::Const(_, -0xffff..=0xffff), number]) => [Some(number), None],
        (O::PTR_ADD, &[pointer, _]) => [Some(pointer), None],
        (O::AND, &[value, Operand::Const(ty, mask)] | &[Operand::Const(ty, mask), value]) => {
            let high_bit = f.bits(ty).min(40) - 1;
            [Some(value).filter(|_| mask >> high_bit & 1 == 1), None]
        }
        (O::AND | O::OR, &[a, b]) => [Some(a), Some(b)],
        (O::SUB | O::XOR, &[a, b]) => [Some(a).filter(|_| !is_address(f, b, MAX_DEPTH)), None],
        (O::ADD, &[a, b]) => [(a, b), (b, a)].map(|(value, other)| {
            let is_index = other.vreg().is_some() && matches!(def_of(f, value), Some((O::ZEXT, _)));
            Some(value).filter(|_| !is_index && !is_address(f, other, MAX_DEPTH))
        }),
        (O::LSHR | O::ASHR, &[shifted, amount @ Operand::Const(_, ..=MAX_TAG_BITS)]) => match def_of(f, shifted) {
            Some((O::SHL, &[value, up])) if up == amount => [Some(value), None],
            _ => [None; 2],
        },
        _ => [None; 2],
    }
}

fn def_of(f: &MachineFunction, value: Operand) -> Option<(Opcode, &[Operand])> {
    let def = f.vregs[value.vreg()?].def;
    Some((f.opcode(def), f.uses(def)))
}

/// Whether an integer is plainly a pointer's bits.
fn is_address(f: &MachineFunction, value: Operand, depth: u32) -> bool {
    match def_of(f, value) {
        Some((Opcode::BITCAST, &[from])) => f.type_of(from).is_pointer(),
        Some((Opcode::COPY | Opcode::ADD | Opcode::AND | Opcode::OR, &[first, ..])) => {
            depth > 0 && is_address(f, first, depth - 1)
        }
        _ => false,
    }
}
