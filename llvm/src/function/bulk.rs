//! Copies and fills, also those that may call no library or must keep each element whole.

use tiedown_mir::builder::Value;
use tiedown_mir::{Flags, IntCond, Opcode, Operand, Ordering, Result, Type};

use super::calls::Parsed;
use crate::Reader;
use crate::types::Ty;

/// More elements than this take a loop.
const MAX_UNROLLED: i64 = 16;

/// A `memcpy`, `memmove` or `memset`.
#[derive(Clone, Copy)]
pub struct Bulk {
    opcode: Opcode,
    to: Value,
    /// An address, or the byte to fill with.
    source: Value,
    bytes: Value,
    flags: Flags,
}

impl Reader<'_> {
    /// The operation on the first three arguments of the call that was just parsed.
    pub(super) fn bulk(&mut self, opcode: Opcode, [to, source, bytes]: [Value; 3], volatile: bool) -> Result<Bulk> {
        let pointers = if opcode == Opcode::MEMSET { 1 } else { 2 };
        let align = self.body.arguments[..pointers].iter().map(|argument| argument.attributes.align).min();
        let flags = Flags { volatile, ..Flags::aligned(align.unwrap_or(1).max(1)) };
        let bytes = self.resize(bytes, self.int_bits(self.body.arguments[2].ty)?, self.b.word(), false);
        Ok(Bulk { opcode, to, source, bytes, flags })
    }

    pub(super) fn plain_bulk(&mut self, Bulk { opcode, to, source, bytes, flags }: Bulk) {
        match opcode {
            Opcode::MEMCPY => self.b.with(flags).memcpy(to, source, bytes),
            Opcode::MEMMOVE => self.b.with(flags).memmove(to, source, bytes),
            _ => self.b.with(flags).memset(to, source, bytes),
        }
    }

    /// The `.inline` forms, with which a C library writes `memcpy` itself.
    pub(super) fn inline_bulk(&mut self, bulk: Bulk) {
        let widest = self.target.word_bits() / 8;
        let size = bulk.bytes.number().map_or(1, |bytes| 1 << bytes.trailing_zeros().min(widest.ilog2()));
        self.by_elements(bulk, size);
    }

    /// The `.element.unordered.atomic` forms. LLVM calls a routine that the runtime supplies, and allows a loop.
    pub(super) fn atomic_bulk(&mut self, call: &mut Parsed, bulk: Bulk, size: i64) -> Result<()> {
        if !matches!(size, 1 | 2 | 4 | 8 | 16) || i64::from(bulk.flags.align()) < size {
            return Err(self.error("an atomic element has 1, 2, 4, 8 or 16 bytes, and is aligned to them"));
        }
        let (types, word) = ([0, 1].map(|index| self.body.arguments[index].ty), self.types.word());
        let collects = self.body.gc && !call.attributes.gc_leaf && types == [Ty::REF; 2];
        let kind = if collects { "_safepoint" } else { "" };
        let name = format!("__llvm_{:?}_element_unordered_atomic{kind}_{size}", bulk.opcode);
        let (routine, is_optional) = self.optional_routine(&name, size <= 8)?;
        let mut done = None;
        if is_optional {
            let (present, absent) = (self.b.block(), self.b.block());
            let is_present = self.b.icmp(IntCond::Ne, routine.into(), 0);
            self.b.branch(is_present, present, absent);
            self.b.switch_to(absent);
            self.by_elements(Bulk { flags: Flags { ordering: Ordering::Relaxed, ..bulk.flags }, ..bulk }, size as u32);
            let next = *done.insert(self.b.block());
            self.b.jump(next);
            self.b.switch_to(present);
        }
        let mut arguments = Vec::new();
        for (ty, value) in types.into_iter().zip([bulk.to, bulk.source]) {
            if collects {
                let (base, offset) = self.base_and_offset(value, self.b.word());
                arguments.extend([(ty, base), (word, offset)]);
            } else {
                arguments.push((ty, value));
            }
        }
        arguments.push((word, bulk.bytes));
        call.attributes.gc_leaf = !collects;
        self.call_routine(call, routine, &arguments)?;
        if let Some(done) = done {
            self.b.jump(done);
            self.b.switch_to(done);
        }
        Ok(())
    }

    /// Does the work with accesses of `size` bytes, which divides the length.
    fn by_elements(&mut self, bulk: Bulk, size: u32) {
        let (word, ty, step) = (self.b.word(), Type::int(8 * size).unwrap_or(Type::I8), i64::from(size));
        let flags = Flags { align_log2: bulk.flags.align_log2.min(size.ilog2() as u8), ..bulk.flags };
        let fill = (bulk.opcode == Opcode::MEMSET).then(|| {
            let byte = self.resize(bulk.source, 8, ty, false);
            self.b.mul(byte, i64::from_ne_bytes([1; 8]))
        });
        let element = |this: &mut Self, offset: Value| {
            let value = fill.unwrap_or_else(|| {
                let from = this.b.ptr_add(bulk.source, offset);
                this.load_scalar(ty, from, flags)
            });
            let to = this.b.ptr_add(bulk.to, offset);
            this.store_scalar(value, to, flags);
        };
        let overlaps = bulk.opcode == Opcode::MEMMOVE;
        if let Some(bytes) = bulk.bytes.number().filter(|bytes| !overlaps && (0..=MAX_UNROLLED * step).contains(bytes))
        {
            return (0..bytes).step_by(size as usize).for_each(|offset| element(self, Operand::Const(word, offset)));
        }
        let (mut first, mut last, mut step) = (Operand::Const(word, 0), bulk.bytes, Operand::Const(word, step));
        if overlaps {
            let [to, from] = [bulk.to, bulk.source].map(|pointer| self.bitcast(word, pointer));
            let (down, top) = (self.b.icmp(IntCond::Ugt, to, from), self.b.sub(last, step));
            let back = Operand::Const(word, -i64::from(size));
            (first, last, step) =
                (self.b.select(down, top, first), self.b.select(down, back, last), self.b.select(down, back, step));
        }
        let (before, [head, body, done]) = (self.b.current_block(), [(); 3].map(|()| self.b.block()));
        self.b.jump(head);
        self.b.switch_to(head);
        let offset = self.b.phi(word);
        let ended = self.b.icmp(IntCond::Eq, offset, last);
        self.b.branch(ended, done, body);
        self.b.switch_to(body);
        element(self, offset);
        let next = self.b.add(offset, step);
        self.b.jump(head);
        self.b.add_incoming(offset, first, before);
        self.b.add_incoming(offset, next, body);
        self.b.switch_to(done);
    }
}
