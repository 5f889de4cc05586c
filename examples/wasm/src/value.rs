//! Values as the host sees them, and as they lie in the slots that it shares with compiled code.

use std::num::NonZeroUsize;

use wasmparser::ValType;

use crate::store::StoreId;
use crate::{Error, Result};

/// The bits of any value, at the low end.
pub(crate) type Slot = u128;

/// A WebAssembly value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs)]
pub enum Val {
    I32(i32),
    I64(i64),
    F32(f32),
    F64(f64),
    V128(u128),
    FuncRef(Option<FuncRef>),
    /// A number that means something to the host.
    ExternRef(Option<u32>),
}

/// A function of an instance. Only the store that it came from accepts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FuncRef {
    store: StoreId,
    record: NonZeroUsize,
}

impl Val {
    pub(crate) fn from_slot(slot: Slot, ty: ValType, store: StoreId) -> Val {
        match ty {
            ValType::I32 => Val::I32(slot as i32),
            ValType::I64 => Val::I64(slot as i64),
            ValType::F32 => Val::F32(f32::from_bits(slot as u32)),
            ValType::F64 => Val::F64(f64::from_bits(slot as u64)),
            ValType::V128 => Val::V128(slot),
            ValType::FUNCREF => Val::FuncRef(NonZeroUsize::new(slot as usize).map(|record| FuncRef { store, record })),
            ValType::Ref(_) => Val::ExternRef((slot as u64).checked_sub(1).map(|number| number as u32)),
        }
    }

    fn to_slot(self, ty: ValType, store: StoreId) -> Option<Slot> {
        Some(match (self, ty) {
            (Val::I32(number), ValType::I32) => number.cast_unsigned().into(),
            (Val::I64(number), ValType::I64) => number.cast_unsigned().into(),
            (Val::F32(number), ValType::F32) => number.to_bits().into(),
            (Val::F64(number), ValType::F64) => number.to_bits().into(),
            (Val::V128(bits), ValType::V128) => bits,
            (Val::FuncRef(None), ValType::FUNCREF) | (Val::ExternRef(None), ValType::EXTERNREF) => 0,
            (Val::FuncRef(Some(function)), ValType::FUNCREF) if function.store == store => {
                function.record.get() as Slot
            }
            (Val::ExternRef(Some(number)), ValType::EXTERNREF) => Slot::from(number) + 1,
            _ => return None,
        })
    }
}

pub(crate) fn read_slots(slots: &[Slot], types: &[ValType], store: StoreId) -> Vec<Val> {
    slots.iter().zip(types).map(|(&slot, &ty)| Val::from_slot(slot, ty, store)).collect()
}

/// Compiled code trusts what it finds in slots, so every value from the host is checked here.
pub(crate) fn write_slots(slots: &mut [Slot], values: &[Val], types: &[ValType], store: StoreId) -> Result<()> {
    let mismatch = || Error::Usage(format!("{values:?} are not this store's values of the types {types:?}"));
    if values.len() != types.len() {
        return Err(mismatch());
    }
    for ((slot, value), &ty) in slots.iter_mut().zip(values).zip(types) {
        *slot = value.to_slot(ty, store).ok_or_else(mismatch)?;
    }
    Ok(())
}
