//! What a pass may do with a generic instruction: drop it, move it, or run it where it did not run before.

use tiedown_mir::opcode::GENERIC;
use tiedown_mir::{Effects, Inst, MachineFunction, Opcode, Operand, Reach, Safepoint, Type};

#[inline]
pub(crate) fn effects(opcode: Opcode) -> Effects {
    const TABLE: [Effects; GENERIC.len()] = {
        let mut table = [Effects::empty(); GENERIC.len()];
        let mut index = 0;
        while index < table.len() {
            table[index] = GENERIC[index].effects;
            index += 1;
        }
        table
    };
    TABLE[opcode.index()]
}

/// Whether the instruction stays even if nothing reads its results.
#[inline]
pub(crate) fn must_stay(f: &MachineFunction, inst: Inst) -> bool {
    let (data, effects) = (&f[inst], effects(f.opcode(inst)));
    effects.intersects(Effects::WRITES | Effects::TERMINATOR)
        || (effects.contains(Effects::MAY_TRAP) && !data.flags.unchecked)
        || data.flags.is_pinned()
}

/// Whether a load may not move past the instruction, unless it is a store to somewhere else.
#[inline]
pub(crate) fn writes(f: &MachineFunction, inst: Inst) -> bool {
    let data = &f[inst];
    effects(data.opcode).contains(Effects::WRITES)
        || data.flags.volatile
        || data.flags.ordering != tiedown_mir::Ordering::Plain
}

/// Whether the instruction has one result, which depends on its operands alone, and does nothing else. Casts of
/// references do not count, nor do the lane operations that scalarising leaves beside calls.
#[inline]
pub(crate) fn is_pure(f: &MachineFunction, inst: Inst) -> bool {
    let data = &f[inst];
    match data.opcode {
        Opcode::BITCAST => !f.operands(inst).iter().any(|&operand| f.type_of(operand).is_ref()),
        Opcode::PHI | Opcode::IMPLICIT_DEF | Opcode::BUILD_VECTOR | Opcode::EXTRACT_LANE => false,
        opcode => (effects(opcode) - Effects::COMMUTES).is_empty() && data.num_defs() == 1,
    }
}

pub(crate) fn reads_refs(f: &MachineFunction, inst: Inst) -> bool {
    f.uses(inst).iter().any(|operand| operand.vreg().is_some_and(|vreg| f.vregs[vreg].ty.is_ref()))
}

/// Whether the function already has statepoints, after which a reference may be read only through its tied def.
pub(crate) fn has_statepoints(f: &MachineFunction) -> bool {
    f.sites.values().any(|site| site.safepoint == Safepoint::Statepoint)
}

/// The bytes that a load or store touches.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// A register, or a symbol or stack object with no offset.
    pub base: Operand,
    pub offset: i64,
    pub bytes: u32,
}

impl Place {
    #[inline]
    pub fn of(f: &MachineFunction, access: Inst) -> Place {
        let operands = f.operands(access);
        Place::new(operands[1], operands[2].number().unwrap_or(0), f.type_of(operands[0]), f.word)
    }

    #[inline]
    pub fn new(address: Operand, offset: i64, ty: Type, word: Type) -> Place {
        let (base, skip) = match address {
            Operand::Symbol(symbol, skip) => (Operand::Symbol(symbol, 0), skip),
            Operand::Stack(object, skip) => (Operand::Stack(object, 0), skip),
            other => (other, 0),
        };
        Place { base, offset: offset + i64::from(skip), bytes: ty.bytes(word) }
    }

    /// Two symbols may name the same data, so only the stack is known to be apart from them.
    #[inline]
    pub fn may_overlap(self, other: Place) -> bool {
        let apart =
            self.offset + i64::from(self.bytes) <= other.offset || other.offset + i64::from(other.bytes) <= self.offset;
        match (self.base, other.base) {
            (Operand::Reg(a), Operand::Reg(b)) => a.vreg != b.vreg || !apart,
            (Operand::Stack(a, _), Operand::Stack(b, _)) => a == b && !apart,
            (Operand::Symbol(a, _), Operand::Symbol(b, _)) => a != b || !apart,
            (Operand::Stack(..), Operand::Symbol(..)) | (Operand::Symbol(..), Operand::Stack(..)) => false,
            _ => true,
        }
    }

    /// Whether a load from here cannot fault.
    pub fn is_readable(self, f: &MachineFunction) -> bool {
        match self.base {
            Operand::Stack(object, _) => {
                self.offset >= 0 && self.offset + i64::from(self.bytes) <= f.stack[object].size.into()
            }
            _ => false,
        }
    }
}

/// `address` moved by `offset` bytes, if it is a constant that can hold the sum.
pub(crate) fn displaced(f: &MachineFunction, address: Operand, offset: i64) -> Option<Operand> {
    // A larger offset could take a symbol out of a pc-relative displacement's reach.
    let add =
        |skip: i32| i32::try_from(offset.checked_add(skip.into())?).ok().filter(|sum| sum.unsigned_abs() < 1 << 24);
    match address {
        Operand::Symbol(symbol, skip) if symbol.reach() == Reach::Near => Some(Operand::Symbol(symbol, add(skip)?)),
        Operand::Stack(object, skip) => add(skip)
            .filter(|&sum| (0..=i64::from(f.stack[object].size)).contains(&sum.into()))
            .map(|sum| Operand::Stack(object, sum)),
        _ => None,
    }
}
