//! Tells accesses to memory apart by their addresses and regions.

use crate::{Inst, MachineFunction, Operand, Region};

/// The bytes that an access touches.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// A register, or a symbol or stack object with no offset.
    pub base: Operand,
    /// From the base.
    pub offset: i64,
    /// How many.
    pub bytes: u32,
    /// What the front end says that they lie in.
    pub region: Region,
}

impl Place {
    /// That of a load or store.
    #[inline(always)]
    pub fn of(f: &MachineFunction, access: Inst) -> Place {
        let operands = f.operands(access);
        let place = Place::new(operands[1], operands[2].number().unwrap_or(0), f.type_of(operands[0]).bytes(f.word));
        Place { region: f[access].flags.region, ..place }
    }

    /// The `bytes` bytes at `address + offset`.
    #[inline]
    pub fn new(address: Operand, offset: i64, bytes: u32) -> Place {
        let (base, skip) = match address {
            Operand::Symbol(symbol, skip) => (Operand::Symbol(symbol, 0), skip),
            Operand::Stack(object, skip) => (Operand::Stack(object, 0), skip),
            other => (other, 0),
        };
        Place { base, offset: offset + i64::from(skip), bytes, region: Region::ANY }
    }

    /// The offset of the byte after it.
    #[inline]
    pub fn end(self) -> i64 {
        self.offset + i64::from(self.bytes)
    }

    /// Two symbols may name the same data, so only the stack is known to be apart from them.
    #[inline]
    pub fn may_overlap(self, other: Place) -> bool {
        let apart = self.end() <= other.offset || other.end() <= self.offset;
        match (self.base, other.base) {
            (Operand::Reg(a), Operand::Reg(b)) if a.vreg == b.vreg => !apart,
            (Operand::Stack(a, _), Operand::Stack(b, _)) => a == b && !apart,
            (Operand::Symbol(a, _), Operand::Symbol(b, _)) if a == b => !apart,
            (Operand::Stack(..), Operand::Symbol(..)) | (Operand::Symbol(..), Operand::Stack(..)) => false,
            _ => self.region.overlaps(other.region),
        }
    }

    /// Whether it lies within a stack object, where no access can fault.
    #[inline]
    pub fn is_within_object(self, f: &MachineFunction) -> bool {
        matches!(self.base, Operand::Stack(object, _) if self.offset >= 0 && self.end() <= f.stack[object].size.into())
    }

    #[inline]
    pub(super) fn is_in_frame(f: &MachineFunction, access: Inst) -> bool {
        matches!(f.operands(access)[1], Operand::Stack(..)) && Place::of(f, access).is_within_object(f)
    }
}
