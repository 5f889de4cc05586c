//! Addresses and accesses.
//!
//! A `ptr` value leads to a region and a `ref` to an object. Either way the [`DATA`] bytes from it are free for any
//! use, and are aligned to 8.

use std::ops::Range;

use tiedown::mir::builder::{Call, Value};
use tiedown::mir::{Flags, IntCond, Opcode, Operand, Ordering, RmwOp, Signature, TrapCode, Type};

use super::Generator;
use super::expressions::is_number;
use crate::run::{FENCE_TRAP, FENCED_BYTES};

const DATA: Range<u32> = 16..64;
/// Room for a pointer that is a little way in.
pub(super) const REGION_BYTES: u32 = DATA.end + 16;

/// `base + offset`, which is a multiple of `align`.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub base: Value,
    pub offset: i32,
    pub align: u32,
}

impl Generator<'_> {
    pub(super) fn make_stack_regions(&mut self) {
        self.scope.allocates_on_stack = self.choose.one_in(8);
        for _ in 0..self.choose.count(1, 3) {
            // A large one pushes the others out of reach of short offsets, and makes the prologue probe.
            let size = REGION_BYTES + if self.choose.one_in(8) { self.choose.pick(&[200, 4000, 20_000]) } else { 0 };
            let over_aligned = self.choose.one_in(8);
            self.scope.over_aligned |= over_aligned;
            let region = self.b.stack_object(size, if over_aligned { self.choose.pick(&[16, 32, 256]) } else { 8 });
            self.initialise(region);
            self.scope.stack_regions.push(region);
        }
    }

    fn initialise(&mut self, region: Value) {
        if self.choose.one_in(2) {
            self.b.with(Flags::aligned(8)).memcpy(region, self.constants.into(), i64::from(REGION_BYTES));
        } else {
            self.b.with(Flags::aligned(8)).memset(region, self.choose.number(), i64::from(REGION_BYTES));
        }
    }

    /// Reads the ends of a parameter that came by value, and then changes it, which the caller must not see.
    pub(super) fn take_copy(&mut self, copy: Value, size: u32) {
        for offset in [0, size as i32 - 1] {
            let byte = self.b.load(Type::I8, copy, offset);
            self.observe(byte);
            self.b.store(self.b.constant(Type::I8, 99), copy, offset);
        }
    }

    /// A region that outlives the function.
    pub(super) fn lasting_region(&mut self) -> Value {
        Operand::Symbol(self.choose.pick(&self.regions), self.choose.pick(&[0, 8, 16]))
    }

    pub(super) fn region(&mut self, depth: usize) -> Value {
        let found = match self.choose.within(0..=5) {
            1 | 2 => self.existing(Type::PTR),
            3 | 4 => self.choose.pick_any(self.scope.stack_regions.iter().copied()),
            5 if depth > 0 => Some(self.selection(Type::PTR, depth - 1)),
            0 if self.choose.one_in(2) => self.thread_region.map(|symbol| self.b.thread_address(symbol)),
            _ => None,
        };
        found.unwrap_or_else(|| self.lasting_region())
    }

    /// The address of `bytes` bytes. Unless it must be `aligned`, it may have any alignment.
    pub(super) fn address(&mut self, bytes: u32, aligned: bool, depth: usize) -> Address {
        let natural = bytes.next_power_of_two().min(8);
        let align = if aligned || !self.choose.one_in(5) { natural } else { self.choose.pick(&[1, 2, 4]) };
        let mut base =
            if self.has_objects() && self.choose.one_in(2) { self.anchor(depth) } else { self.region(depth) };
        let mut room = DATA.end - DATA.start - bytes;
        if depth > 0 && room >= 3 * align && self.choose.one_in(2) {
            let ty = self.choose.pick(&[self.word, Type::I32, Type::I8]);
            let index = self.expression(ty, depth - 1);
            let index = self.b.and(index, 3);
            let index = self.resize(index, self.word);
            let scaled = match self.choose.one_in(3) {
                true => self.b.mul(index, i64::from(align)),
                false => self.b.shl(index, i64::from(align.trailing_zeros())),
            };
            base = self.b.ptr_add(base, scaled);
            room -= 3 * align;
        }
        let mut offset = (DATA.start + self.choose.within(0..=(room / align) as usize) as u32 * align) as i32;
        if self.choose.one_in(3) {
            let detour = self.choose.pick(&[offset, 8, -128, 129, 4096, -70_000, 1 << 30, -0x7fff_ff00]);
            (base, offset) = (self.b.ptr_add(base, i64::from(detour)), offset - detour);
        }
        Address { base, offset, align }
    }

    fn exact_address(&mut self, bytes: u32, aligned: bool) -> (Value, u32) {
        let Address { base, offset, align } = self.address(bytes, aligned, 1);
        (self.b.ptr_add(base, i64::from(offset)), align)
    }

    fn access_flags(&mut self, ty: Type, base: Value, align: u32, ordering: Ordering) -> Flags {
        let mut flags = Flags::aligned(align);
        let region = if self.b.type_of(base).is_ref() { super::checks::OBJECTS } else { super::checks::OTHER_DATA };
        flags.region = self.choose.pick(&[flags.region, region, region.plain()]);
        let may_be_atomic = !ty.is_vector() && ty != Type::I1 && align == ty.bytes(self.word);
        let bytes = ty.bytes(self.word);
        let is_one_instruction =
            bytes.is_power_of_two() && if self.word == Type::I64 { bytes <= 16 } else { bytes <= align.min(8) };
        match self.choose.within(0..=23) {
            21 if is_one_instruction => flags.volatile = true,
            17..=20 if ordering == Ordering::Acquire => flags.dereferenceable = matches!(base, Operand::Symbol(..)),
            22 => flags.trap = TrapCode::new(3),
            23 if may_be_atomic => flags.ordering = self.choose.pick(&[ordering, Ordering::Relaxed, Ordering::SeqCst]),
            _ => {}
        }
        flags
    }

    pub(super) fn load(&mut self, ty: Type, depth: usize) -> Value {
        if ty.lane() == Type::I1 {
            let byte = self.load(ty.with_lane(Type::I8), depth);
            return self.resize(byte, ty);
        }
        if ty.bytes(self.word) > 32 {
            return self.constant(ty);
        }
        if self.choose.one_in(8) {
            let offset = 8 * self.choose.within(0..=5) as i32;
            return self.b.with(Flags { unchecked: true, ..Flags::aligned(8) }).load(ty, self.constants.into(), offset);
        }
        let Address { base, offset, align } = self.address(ty.bytes(self.word), false, depth);
        let flags = self.access_flags(ty, base, align, Ordering::Acquire);
        self.b.with(flags).load(ty, base, offset)
    }

    /// A store, which may be of what was just loaded from there, and may be followed by a load from there.
    pub(super) fn store(&mut self) {
        let ty = self.number_type();
        let Address { base, offset, align } = self.address(ty.bytes(self.word), false, 1);
        let mut value = if self.choose.one_in(4) { self.constant(ty) } else { self.expression(ty, 2) };
        if is_number(ty) && self.choose.one_in(3) {
            let (old, opcode) = (self.b.with(Flags::aligned(align)).load(ty, base, offset), self.integer_binary());
            value = self.b.binary(opcode, old, value);
            self.scope.recent.extend([old, value].into_iter().filter(|_| self.choose.one_in(4)));
        }
        let (value, flags) = (self.settled(value), self.access_flags(ty, base, align, Ordering::Release));
        self.b.with(flags).store(value, base, offset);
        if self.choose.one_in(3) {
            if ty.lane() != Type::I1 && self.choose.one_in(2) {
                let Address { base, offset, .. } = self.address(1, true, 0);
                self.b.store(self.b.constant(Type::I8, 0x3c), base, offset);
            }
            let again = self.b.with(Flags::aligned(align)).load(ty, base, offset);
            self.keep(again);
        }
    }

    /// A trapping access that may lie partly or wholly past an end of its memory, between stores that could merge.
    pub(super) fn perhaps_fault(&mut self) {
        let page =
            self.b.call_with(Call::new(self.hosts.fenced, &Signature::new(&[], &[Type::PTR]), &[]).leaf()).value();
        let ty = Some(self.number_type()).filter(|ty| ty.lane() != Type::I1).unwrap_or(Type::I64);
        let bytes = ty.bytes(self.word) as i32;
        let outside = self.choose.pick(&[0, 0, 1, bytes / 2, bytes - 1, bytes]);
        let offset = if self.choose.one_in(2) { -outside } else { FENCED_BYTES as i32 - bytes + outside };
        let (value, flags) = (self.expression(ty, 1), Flags { trap: Some(FENCE_TRAP), ..Flags::NONE });
        let value = self.settled(value);
        self.b.store(self.b.constant(Type::I8, 1), page, 100);
        match self.choose.within(0..=4) {
            0 | 1 => self.b.with(flags).store(value, page, offset),
            2 if is_number(ty) => {
                let old = self.b.with(flags).load(ty, page, offset);
                let new = self.b.add(old, value);
                self.b.with(flags).store(new, page, offset);
            }
            3 if is_number(ty) && !ty.is_vector() && bytes <= 8 && outside % bytes == 0 => {
                let (address, op) = (self.b.ptr_add(page, i64::from(offset)), self.choose.pick(RmwOp::ALL));
                let flags = Flags { trap: flags.trap, ..Flags::aligned(bytes as u32) };
                self.b.with(flags).atomic_rmw(op, address, value, Ordering::SeqCst);
            }
            // Nothing reads it, and it must fault all the same.
            _ => _ = self.b.with(flags).load(ty, page, offset),
        }
        self.b.store(self.b.constant(Type::I8, 2), page, 101);
    }

    /// A loop that only reads, and has two ways in, of which one writes.
    pub(super) fn read_after_two_ways_in(&mut self) {
        let (region, condition) = (self.lasting_region(), self.condition_for(Type::I1, 1));
        let (value, sum) = (self.expression(Type::I32, 0), self.b.variable(Type::I32));
        self.b.set(sum, 0);
        let enter = |this: &mut Self, top| {
            let side = this.b.block();
            this.branch(condition, side, top);
            this.b.switch_to(side);
            this.b.store(value, region, DATA.start as i32);
            this.b.jump(top);
        };
        self.repeat_from(enter, |this| {
            let flags = Flags { dereferenceable: true, ..Flags::aligned(4) };
            let (read, before) = (this.b.with(flags).load(Type::I32, region, DATA.start as i32), this.b.get(sum));
            let after = this.b.add(before, read);
            this.b.set(sum, after);
        });
        let sum = self.b.get(sum);
        self.observe(sum);
    }

    /// A loop in which a pointer steps through an array, and ends outside it.
    pub(super) fn walk(&mut self) {
        let ty = self.choose.pick(&[Type::I32, Type::I64, Type::I8, Type::I16]);
        let (bytes, trips) = (ty.bytes(self.word), self.choose.within(1..=4) as i64);
        let Address { base, offset, .. } = self.address(4 * bytes, true, 0);
        let (step, first) = if self.choose.one_in(3) { (-i64::from(bytes), 3 * bytes) } else { (bytes.into(), 0) };
        let start = self.b.ptr_add(base, i64::from(offset) + i64::from(first));
        let (end, by_pointer) = (self.b.ptr_add(start, trips * step), self.choose.one_in(2));
        let (pointer, left) = (self.b.variable(self.b.type_of(start)), self.b.variable(Type::I32));
        self.b.set(pointer, start);
        self.b.set(left, trips);
        let (body, next) = (self.b.block(), self.b.block());
        self.b.jump(body);
        self.b.switch_to(body);
        let (here, count) = (self.b.get(pointer), self.b.get(left));
        let early = self.choose.one_in(2).then(|| self.b.ptr_add(here, step));
        let (element, other, opcode) = (self.b.load(ty, here, 0), self.expression(ty, 0), self.integer_binary());
        let value = self.b.binary(opcode, element, other);
        self.keep(value);
        self.scope.repeats *= 4;
        self.statements(1);
        self.scope.repeats /= 4;
        if self.choose.one_in(2) {
            self.b.store(value, here, 0);
        }
        let (stepped, count) = (early.unwrap_or_else(|| self.b.ptr_add(here, step)), self.b.sub(count, 1));
        self.b.set(pointer, stepped);
        self.b.set(left, count);
        let again =
            if by_pointer { self.b.icmp(IntCond::Ne, stepped, end) } else { self.b.icmp(IntCond::Ne, count, 0) };
        self.branch(again, body, next);
        self.b.switch_to(next);
        let last = self.b.load(ty, stepped, -step as i32);
        self.keep(last);
    }

    pub(super) fn atomic(&mut self) {
        let ty = self.choose.pick(&[Type::I32, Type::I64, Type::I8, Type::I16]);
        let ((address, _), value) = (self.exact_address(ty.bytes(self.word), true), self.expression(ty, 1));
        let ordering = self.choose.pick(&Ordering::ALL[1..]);
        let old = match self.choose.within(0..=4) {
            0..=2 => self.b.atomic_rmw(self.choose.pick(RmwOp::ALL), address, value, ordering),
            3 => {
                let expected = if self.choose.one_in(2) { self.b.load(ty, address, 0) } else { self.expression(ty, 0) };
                let old = self.b.cmpxchg(address, expected, value, ordering);
                let stored = self.b.icmp(IntCond::Eq, old, expected);
                self.keep(stored);
                old
            }
            _ => return self.b.fence(ordering),
        };
        self.keep(old);
    }

    pub(super) fn bulk(&mut self) {
        let most = self.choose.within(0..=(DATA.end - DATA.start) as usize) as u32;
        let mut bytes = self.b.constant(self.word, i64::from(most));
        if self.choose.one_in(4) {
            let wanted = self.expression(self.word, 1);
            bytes = self.b.and(wanted, bytes);
        }
        let ((to, to_align), (from, from_align)) = (self.exact_address(most, false), self.exact_address(most, false));
        let (byte, flags) = (self.expression(Type::I8, 1), Flags::aligned(to_align.min(from_align)));
        match self.choose.pick(&[Opcode::MEMSET, Opcode::MEMMOVE, Opcode::MEMCPY]) {
            Opcode::MEMSET => self.b.with(flags).memset(to, byte, bytes),
            Opcode::MEMMOVE => self.b.with(flags).memmove(to, from, bytes),
            _ => self.b.with(flags).memcpy(to, self.constants.into(), bytes),
        }
    }

    /// Runs statements while a region of dynamic size exists. No variable may keep its address.
    pub(super) fn dynamic_region(&mut self) {
        let mark = self.choose.one_in(2).then(|| self.b.stack_save());
        let extra = self.expression(self.word, 1);
        let extra = self.b.and(extra, if mark.is_some() { self.choose.pick(&[0xff, 0x3fff]) } else { 0xff });
        let bytes = self.b.add(extra, i64::from(REGION_BYTES));
        let region = self.b.alloca(bytes, self.choose.pick(&[8, 16, 64]));
        self.initialise(region);
        self.statements(2);
        let last = self.b.load(Type::I64, region, REGION_BYTES as i32 - 8);
        self.keep(last);
        if let Some(mark) = mark {
            self.b.stack_restore(mark);
        }
    }

    /// A number that depends on all of the data that `pointer` leads to.
    pub(super) fn digest(&mut self, pointer: Value) -> Value {
        DATA.step_by(8).fold(self.b.constant(Type::I64, 0), |sum, offset| {
            let (turned, word) = (self.b.rotl(sum, 7), self.b.load(Type::I64, pointer, offset as i32));
            self.b.add(turned, word)
        })
    }

    pub(super) fn observe_regions(&mut self) {
        let own = self.thread_region.map(|symbol| self.b.thread_address(symbol));
        let signature = Signature::new(&[Type::PTR, Type::I32], &[]);
        for region in self.regions.iter().map(|&region| Value::from(region)).chain(own) {
            let args = [region, self.b.constant(Type::I32, i64::from(REGION_BYTES))];
            self.b.call_with(Call::new(self.hosts.observe_bytes, &signature, &args).leaf());
        }
    }
}
