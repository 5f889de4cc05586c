//! The operations that work across lanes.

use super::{Interpreter, Stop, Value};
use crate::eval::{mask, signed};
use crate::{MachineFunction, Opcode, Operand, Type};

impl Interpreter<'_> {
    /// The address of each lane of a masked access of a `ty`, if it is on.
    fn lanes_accessed(&mut self, f: &MachineFunction, ty: Type, place: &[Operand]) -> Result<Vec<Option<u64>>, Stop> {
        let (addresses, picks) = (self.defined(place[0])?, self.defined(place[2])?);
        let stride = if addresses.ty().is_vector() { 0 } else { ty.lane().bytes(f.word).into() };
        let address = |lane: usize| {
            let offset = place[1].number().unwrap_or(0) as u128;
            (addresses.lane(lane).wrapping_add(offset).wrapping_add(stride * lane as u128) & mask(f.bits(f.word)))
                as u64
        };
        let lanes = picks.lanes().iter().enumerate().map(|(lane, &pick)| match pick {
            0 => Ok(None),
            _ if pick == mask(f.bits(picks.ty())) => Ok(Some(address(lane))),
            _ => Err(Stop::Promise("a lane of the mask has only some bits set")),
        });
        lanes.collect()
    }

    pub(super) fn masked_load(&mut self, f: &MachineFunction, ty: Type, uses: &[Operand]) -> Result<Value, Stop> {
        let lanes = self.lanes_accessed(f, ty, uses)?.into_iter();
        let lanes = lanes.map(|address| address.map_or(Ok(0), |address| Ok(self.load(ty.lane(), address)?.bits())));
        let lanes = lanes.collect::<Result<Vec<_>, Stop>>()?;
        Ok(Value::from_lanes(ty, f.word, |lane| lanes[lane]))
    }

    pub(super) fn masked_store(&mut self, f: &MachineFunction, uses: &[Operand]) -> Result<(), Stop> {
        let value = self.defined(uses[0])?;
        let mut lanes = self.lanes_accessed(f, value.ty(), &uses[1..])?.into_iter().zip(value.lanes());
        lanes.try_for_each(|(address, &bits)| {
            address.map_or(Ok(()), |address| self.store(&Value::new(value.ty().lane(), bits, f.word), address))
        })
    }
}

/// The result, of type `ty`, of an operation from `sdot` to `splat`.
pub(super) fn across_lanes(opcode: Opcode, ty: Type, a: &Value, b: &Value, word: Type) -> Value {
    let (width, group) = (a.ty().lane_bits(word), (a.ty().lanes() / ty.lanes()) as usize);
    let term = |lane: usize| match (opcode, a.lane(lane), b.lane(lane)) {
        (Opcode::SDOT, a, b) => signed(a, width).wrapping_mul(signed(b, width)) as u128,
        (Opcode::UDOT, a, b) => a * b,
        (Opcode::USAD, a, b) => a.abs_diff(b),
        (Opcode::BITMASK, a, _) => a >> (width - 1) << lane,
        (_, a, _) => a,
    };
    Value::from_lanes(ty, word, |lane| match opcode {
        Opcode::SPLAT => a.bits(),
        Opcode::SWIZZLE => a.lanes().get(b.lane(lane) as usize).copied().unwrap_or(0),
        _ => (lane * group..(lane + 1) * group).map(term).fold(0, u128::wrapping_add),
    })
}
