//! Common subexpressions: the values that the dominating blocks have computed, by how they were computed.

use tiedown_mir::analysis::Epoch;
use tiedown_mir::{Opcode, Operand, Type, refill};

use super::Op;
use super::memory::Version;

/// An operation and its operands, packed.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Key([u64; 3]);

/// An operand's kind and payload. `Undef` has none, since it is a new value at each use.
#[inline(always)]
fn pack(operand: Operand) -> Option<(u64, u64)> {
    let pair = |high: usize, low: i32| (high as u64) << 32 | u64::from(low as u32);
    Some(match operand {
        Operand::Reg(reg) => (0, reg.vreg.as_u32().into()),
        Operand::None => (1, 0),
        Operand::Imm(bits) => (1, bits as u64),
        Operand::Symbol(symbol, offset) if symbol.stamp() == 0 => (2, pair(symbol.index(), offset)),
        Operand::Symbol(symbol, 0) => (15, pair(symbol.index(), symbol.stamp() as i32)),
        Operand::Stack(object, offset) => (3, pair(object.as_u32() as usize, offset)),
        Operand::Const(ty, bits) => (4 + ty.scalar() as u64, bits as u64),
        _ => return None,
    })
}

impl Key {
    #[inline(always)]
    pub fn of(op: Op) -> Option<Key> {
        // The third operand is a condition or a register, so it fits beside the opcode. A select's is its first.
        let (a, b, small) = match (op.a, op.b) {
            _ if op.opcode == Opcode::SELECT => (op.b, op.c, op.a),
            (Operand::Reg(a), Operand::Reg(b)) if a.vreg > b.vreg && op.opcode.commutes() => (op.b, op.a, op.c),
            _ => (op.a, op.b, op.c),
        };
        let small = match small {
            Operand::None => 0,
            Operand::Imm(shift @ 0..64) => shift as u32,
            Operand::IntCond(cond) => cond as u32,
            Operand::FloatCond(cond) => cond as u32,
            Operand::Reg(reg) => reg.vreg.as_u32(),
            _ => return None,
        };
        // A shift by a number that is in range promises nothing, and rewrites make theirs without the flag.
        let is_idle = || {
            matches!(op.opcode, Opcode::SHL | Opcode::LSHR | Opcode::ASHR)
                && matches!(b, Operand::Const(ty, amount) if (0..ty.lane_bits(Type::I32).into()).contains(&amount))
        };
        Key::new(op.opcode, op.ty, a, b, u64::from(small) << 1 | u64::from(op.flags.unchecked && !is_idle()))
    }

    #[inline(always)]
    pub fn new(opcode: Opcode, ty: Type, a: Operand, b: Operand, rest: u64) -> Option<Key> {
        let (a, b) = (pack(a)?, pack(b)?);
        Some(Key([opcode.index() as u64 | (ty.scalar() as u64) << 8 | a.0 << 12 | b.0 << 16 | rest << 20, a.1, b.1]))
    }

    #[inline]
    fn hash(self) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let [head, a, b] = self.0;
        (head ^ a.rotate_left(38) ^ b.rotate_left(17)).wrapping_mul(ODD)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    key: Key,
    pub value: Operand,
    /// The state of memory when the entry was made.
    pub version: Version,
    /// Where objects were, if the value depends on that and on no memory.
    pub epoch: Epoch,
    bucket: u32,
    /// What the bucket held before.
    shadowed: u32,
}

/// A hash table whose entries form a stack, so that leaving a block pops what it added.
#[derive(Default)]
pub(super) struct Available {
    buckets: Vec<u32>,
    shift: u32,
    entries: Vec<Entry>,
    /// How many entries there were on entering each block on the way down the dominator tree.
    scopes: Vec<u32>,
}

const EMPTY: u32 = u32::MAX;
/// A search gives up after this many entries, so that no input makes the table quadratic.
const MAX_PROBES: usize = 8;

impl Available {
    pub fn reset(&mut self, insts: usize) {
        let size = insts.next_power_of_two().max(16);
        refill(&mut self.buckets, size, EMPTY);
        self.shift = 64 - size.ilog2();
        self.entries.clear();
        self.scopes.clear();
    }

    /// Starts a block at this depth in the dominator tree.
    pub fn enter(&mut self, depth: u32) {
        if let Some(&kept) = self.scopes.get(depth as usize) {
            for entry in self.entries.drain(kept as usize..).rev() {
                self.buckets[entry.bucket as usize] = entry.shadowed;
            }
            self.scopes.truncate(depth as usize);
        }
        self.scopes.push(self.entries.len() as u32);
    }

    /// The latest entry with this key.
    #[inline]
    pub fn find(&self, key: Key) -> Option<&Entry> {
        let mut next = self.buckets[(key.hash() >> self.shift) as usize];
        for _ in 0..MAX_PROBES {
            let entry = self.entries.get(next as usize)?;
            if entry.key == key {
                return Some(entry);
            }
            next = entry.shadowed;
        }
        None
    }

    #[inline]
    pub fn insert(&mut self, key: Key, value: Operand, version: Version, epoch: Epoch) {
        let bucket = (key.hash() >> self.shift) as u32;
        let shadowed = std::mem::replace(&mut self.buckets[bucket as usize], self.entries.len() as u32);
        self.entries.push(Entry { key, value, version, epoch, bucket, shadowed });
    }
}
