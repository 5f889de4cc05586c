//! Constant vectors, and the pool of those whose lanes differ.

use cranelift_entity::PrimaryMap;

use crate::{FastMap, MachineFunction, Operand, PoolEntry, Scalar, Type};

/// The size of the largest vector that is one constant. A larger one is made with `build_vector`.
pub const MAX_CONSTANT_BYTES: usize = 32;

/// A constant as it lies in memory, followed by zeros.
pub type ConstantBytes = [u8; MAX_CONSTANT_BYTES];

/// Equal bytes have one entry, so equal constants are equal operands.
#[derive(Clone, Debug, Default)]
pub(crate) struct Pool(Option<Box<Entries>>);

#[derive(Clone, Debug, Default)]
struct Entries {
    bytes: PrimaryMap<PoolEntry, ConstantBytes>,
    index: FastMap<ConstantBytes, PoolEntry>,
}

impl Pool {
    pub fn get(&self, entry: PoolEntry) -> Option<&ConstantBytes> {
        self.0.as_ref()?.bytes.get(entry)
    }

    fn intern(&mut self, constant: ConstantBytes) -> PoolEntry {
        let Entries { bytes, index } = &mut **self.0.get_or_insert_default();
        *index.entry(constant).or_insert_with(|| bytes.push(constant))
    }
}

impl Type {
    /// Whether every value of the type can be one constant: it has at most [`MAX_CONSTANT_BYTES`], in integers or floats
    /// of 8 to 64 bits.
    pub const fn is_poolable(self) -> bool {
        !matches!(self.scalar(), Scalar::I1 | Scalar::I128 | Scalar::Ptr | Scalar::Ref | Scalar::Ref32)
            && self.bytes(Type::I64) as usize <= MAX_CONSTANT_BYTES
    }
}

impl MachineFunction {
    /// The constant whose lane `n` has the low bits of `lane(n)`, unless the type is not [poolable](Type::is_poolable).
    pub fn constant_of_lanes(&mut self, ty: Type, mut lane: impl FnMut(usize) -> i64) -> Option<Operand> {
        let (mut bytes, size) = ([0; MAX_CONSTANT_BYTES], ty.lane().bytes(self.word) as usize);
        let used = ty.is_poolable().then(|| &mut bytes[..size * ty.lanes() as usize])?;
        used.chunks_mut(size).enumerate().for_each(|(n, place)| place.copy_from_slice(&lane(n).to_le_bytes()[..size]));
        Some(if used.chunks(size).all(|place| *place == used[..size]) {
            self.constant(ty, number(&used[..size]))
        } else {
            Operand::Pooled(ty, self.pool.intern(bytes))
        })
    }

    /// The constant that memory with these bytes holds, if it has enough of them and the type is poolable.
    pub fn constant_of_bytes(&mut self, ty: Type, bytes: &[u8]) -> Option<Operand> {
        let (bytes, size) = (bytes.get(..ty.bytes(self.word) as usize)?, ty.lane().bytes(self.word) as usize);
        self.constant_of_lanes(ty, |lane| number(&bytes[lane * size..][..size]))
    }

    /// One lane of a `Const` or a `Pooled`, as [`Type::wrap`] writes it.
    pub fn constant_lane(&self, constant: Operand, lane: usize) -> Option<i64> {
        let Operand::Pooled(ty, entry) = constant else { return constant.number() };
        let bytes = self.pool.get(entry)?.chunks(ty.lane().bytes(self.word).min(8) as usize).nth(lane)?;
        Some(ty.wrap(number(bytes), self.word))
    }

    /// The bytes of a `Const` or a `Pooled`, if they are few enough.
    pub fn constant_bytes(&self, constant: Operand) -> Option<ConstantBytes> {
        match constant {
            Operand::Pooled(_, entry) => self.pool.get(entry).copied(),
            Operand::Const(ty, bits) => {
                let (mut bytes, size) = ([0; MAX_CONSTANT_BYTES], ty.lane().bytes(self.word) as usize);
                let lanes = bytes.get_mut(..ty.bytes(self.word) as usize)?.chunks_mut(size);
                lanes.for_each(|lane| lane.copy_from_slice(&i128::from(bits).to_le_bytes()[..size]));
                Some(bytes)
            }
            _ => None,
        }
    }

    /// The constant that a `bitcast` of `value` gives, if `value` is one and both types are poolable.
    pub fn cast_constant(&mut self, ty: Type, value: Operand) -> Option<Operand> {
        let bytes = self.constant_bytes(value).filter(|_| self.type_of(value).is_poolable())?;
        self.constant_of_bytes(ty, &bytes)
    }

    /// An operand of `other` as one of this function, as far as the pool goes: any but a `Pooled` is left as it is.
    pub fn adopt_constant(&mut self, other: &MachineFunction, operand: Operand) -> Operand {
        match operand {
            Operand::Pooled(ty, entry) if let Some(&bytes) = other.pool.get(entry) => {
                Operand::Pooled(ty, self.pool.intern(bytes))
            }
            _ => operand,
        }
    }

    /// Whether `Pooled(ty, entry)` is what [`constant_of_lanes`](Self::constant_of_lanes) would give.
    pub(crate) fn is_pooled(&self, ty: Type, entry: PoolEntry) -> bool {
        self.pool.get(entry).filter(|_| ty.is_poolable()).is_some_and(|bytes| {
            let ((used, rest), size) = (bytes.split_at(ty.bytes(self.word) as usize), ty.lane().bytes(self.word));
            rest.iter().all(|&byte| byte == 0) && used.chunks(size as usize).any(|lane| !used.starts_with(lane))
        })
    }
}

fn number(bytes: &[u8]) -> i64 {
    bytes.iter().rev().fold(0, |high, &byte| high << 8 | i64::from(byte))
}
