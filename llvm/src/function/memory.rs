//! Addresses, loads, stores, atomics and the stack.

use tiedown_mir::builder::Value;
use tiedown_mir::limits::{MAX_ALIGN, MAX_FRAME_BYTES};
use tiedown_mir::{Flags, IntCond, Opcode, Operand, Ordering, Result, RmwOp, Type};

use super::integers::extend;
use super::locals::{Def, Made, NOTHING};
use crate::Reader;
use crate::target::Target;
use crate::types::{Shape, Ty};

/// Where an access goes, and how.
#[derive(Clone, Copy)]
struct Access {
    base: Value,
    offset: i64,
    flags: Flags,
}

impl Access {
    /// The access `bytes` further on.
    #[inline]
    fn after(self, bytes: u64) -> Access {
        let align_log2 = self.flags.align_log2.min(bytes.trailing_zeros() as u8);
        Access { offset: self.offset.wrapping_add(bytes as i64), flags: Flags { align_log2, ..self.flags }, ..self }
    }
}

/// The type and offset of each of the accesses that cover an integer of an odd width.
fn pieces(bits: u32) -> impl Iterator<Item = (Type, u32)> {
    let bytes = bits.div_ceil(8);
    let sizes = [16, 8, 4, 2, 1].into_iter().filter(move |size| bytes & size != 0);
    sizes.filter_map(move |size| Some((Type::int(8 * size)?, bytes & !(2 * size - 1))))
}

impl Reader<'_> {
    pub(super) fn element_pointer(&mut self) -> Result<Made> {
        self.open_operation()?;
        let mut element = self.ty()?;
        self.lex.expect(b',')?;
        let mut ty = self.ty()?;
        if !self.machine(ty)?.is_pointer() {
            return Err(self.lex.expected("a pointer"));
        }
        let pointer = self.def(ty)?;
        let (mut base, known) = self.split_sum(pointer);
        let (mut offset, mut first) = (i64::from(known), true);
        while self.another_operand() {
            let (kind, index) = self.typed_operand()?;
            let bits = self.int_bits(kind)?;
            if let Shape::Vector(_, lanes) = self.types[kind].shape {
                (ty, base) = (self.types.with_lane(kind, self.types.lane(ty)), self.splat(base, lanes));
            }
            let number = index.number().map(|number| extend(number, bits, true) as i64);
            let (fixed, stride) = self.step(&mut element, std::mem::take(&mut first), number)?;
            offset = offset.wrapping_add(fixed).wrapping_add(stride.wrapping_mul(number.unwrap_or(0)));
            if number.is_some() || stride == 0 {
                continue;
            }
            // A constant base takes the offset for nothing, and only x86-64 has an address with an index and an offset.
            if offset != 0 && (base.is_constant() || self.target != Target::X86) {
                base = self.b.ptr_add(base, std::mem::take(&mut offset));
            }
            let scaled = self.scaled(index, bits, stride);
            let scaled =
                if let Shape::Vector(_, lanes) = self.types[ty].shape { self.splat(scaled, lanes) } else { scaled };
            base = self.b.ptr_add(base, scaled);
        }
        let offset = self.b.word().wrap(offset, self.b.word());
        Ok((ty, self.sum_of(base, offset)))
    }

    /// A signed index times `stride`, as wide as a pointer.
    #[inline]
    fn scaled(&mut self, index: Value, bits: u32, stride: i64) -> Value {
        let word = self.b.type_of(index).with_lane(self.b.word());
        let index = self.resize(index, bits, word, true);
        match stride {
            1 => index,
            2..=0x4000_0000 if stride.count_ones() == 1 => {
                self.b.with(Flags::UNCHECKED).shl(index, i64::from(stride.trailing_zeros()))
            }
            _ => self.b.mul(index, stride),
        }
    }

    /// Parses an ordering, with the scope before it.
    pub(super) fn ordering(&mut self) -> Result<Ordering> {
        if self.lex.eat_word("syncscope") {
            self.lex.skip()?;
        }
        let ordering = match self.lex.word() {
            b"unordered" | b"monotonic" => Ordering::Relaxed,
            b"acquire" => Ordering::Acquire,
            b"release" => Ordering::Release,
            b"acq_rel" => Ordering::AcqRel,
            b"seq_cst" => Ordering::SeqCst,
            _ => return Err(self.lex.expected("an ordering")),
        };
        self.lex.advance();
        Ok(ordering)
    }

    /// Parses the address of a load or store of a `ty`, and what follows it.
    #[inline]
    fn access(&mut self, ty: Ty, atomic: bool, volatile: bool) -> Result<Access> {
        self.lex.expect(b',')?;
        let kind = self.ty()?;
        if kind != Ty::PTR && kind != Ty::REF {
            self.machine(kind)?;
            return Err(self.lex.expected("a pointer"));
        }
        let pointer = self.def(kind)?;
        let (base, offset) = self.split_sum(pointer);
        let ordering = if atomic { self.ordering()? } else { Ordering::Plain };
        Ok(Access { base, offset: offset.into(), flags: self.access_flags(ty, ordering, volatile)? })
    }

    #[inline]
    fn access_flags(&mut self, ty: Ty, ordering: Ordering, volatile: bool) -> Result<Flags> {
        let attachments = self.attachments()?;
        let align = attachments.align.unwrap_or(self.types[ty].align).min(MAX_ALIGN);
        let size = self.types[ty].size;
        if ordering != Ordering::Plain && (size > 8 || u64::from(align) < size) {
            return Err(self.unsupported("an atomic access that is misaligned or wider than 64 bits"));
        }
        let mut flags = Flags { ordering, volatile, ..Flags::aligned(align) };
        if !flags.is_pinned() {
            flags.region = attachments.tbaa.map_or(flags.region, |tag| self.region_of(tag));
            flags.region = if attachments.is_invariant { flags.region.invariant() } else { flags.region };
            let is_whole =
                self.types[ty].machine.is_some_and(|it| it.is_int() && !it.is_vector()) && !self.is_packed(ty);
            let range = attachments.range.filter(|_| is_whole);
            flags.value_bits = range.and_then(|range| self.value_bits(range, self.types[ty].bits)).unwrap_or(0);
        }
        Ok(flags)
    }

    #[inline]
    fn address(&mut self, access: Access) -> (Value, i32) {
        match i32::try_from(access.offset) {
            Ok(offset) => (access.base, offset),
            Err(_) => (self.b.ptr_add(access.base, access.offset), 0),
        }
    }

    /// Whether the access is volatile and the target has no one instruction for it. LLVM splits those, as a copy does.
    #[inline]
    fn needs_copy(&self, ty: Type, flags: Flags) -> bool {
        flags.volatile && !self.target.has_access(ty.bytes(self.b.word()), flags.align())
    }

    /// Space for a `ty` on its way to or from `access`, with the address of that and the size.
    #[cold]
    fn stage(&mut self, ty: Type, access: Access) -> (Value, Value, i64) {
        let bytes = ty.bytes(self.b.word());
        let place = self.b.stack_object(bytes, access.flags.align().max(8));
        (place, self.b.ptr_add(access.base, access.offset), bytes.into())
    }

    #[inline(always)]
    fn load_at(&mut self, ty: Type, access: Access) -> Value {
        if self.needs_copy(ty, access.flags) {
            let (place, address, bytes) = self.stage(ty, access);
            self.b.with(access.flags).memcpy(place, address, bytes);
            return self.b.load(ty, place, 0);
        }
        let (base, offset) = self.address(access);
        self.b.with(access.flags).load(ty, base, offset)
    }

    #[inline]
    fn store_at(&mut self, value: Value, access: Access) {
        if access.flags.volatile && self.needs_copy(self.b.type_of(value), access.flags) {
            let (place, address, bytes) = self.stage(self.b.type_of(value), access);
            self.b.store(value, place, 0);
            return self.b.with(access.flags).memcpy(address, place, bytes);
        }
        let (base, offset) = self.address(access);
        self.b.with(access.flags).store(value, base, offset);
    }

    pub(super) fn load_scalar(&mut self, ty: Type, base: Value, flags: Flags) -> Value {
        self.load_at(ty, Access { base, offset: 0, flags })
    }

    pub(super) fn store_scalar(&mut self, value: Value, base: Value, flags: Flags) {
        self.store_at(value, Access { base, offset: 0, flags });
    }

    pub(super) fn load_value(&mut self, ty: Ty, base: Value, flags: Flags) -> Result<Made> {
        self.load_parts(ty, Access { base, offset: 0, flags })
    }

    /// Stores the `ty` that is on the stack at `start`.
    pub(super) fn store_value(&mut self, ty: Ty, start: usize, base: Value, flags: Flags) -> Result<()> {
        self.store_parts(ty, start, Access { base, offset: 0, flags })
    }

    /// How a result or an argument in memory is accessed.
    pub(super) fn natural_flags(&self, ty: Ty) -> Flags {
        Flags::aligned(self.types[ty].align.min(8))
    }

    /// Whether memory holds `ty` otherwise than the machine type would.
    #[inline]
    fn is_packed(&self, ty: Ty) -> bool {
        let bits = self.types[ty].bits;
        bits != 0 && (bits < 8 || !bits.is_power_of_two())
    }

    pub(super) fn load(&mut self) -> Result<Made> {
        let (atomic, volatile) = (self.lex.eat_word("atomic"), self.lex.eat_word("volatile"));
        let ty = self.ty()?;
        let access = self.access(ty, atomic, volatile)?;
        self.load_parts(ty, access)
    }

    #[inline]
    fn load_parts(&mut self, ty: Ty, access: Access) -> Result<Made> {
        self.gather(ty, |this, part, machine, offset| {
            let access = access.after(offset);
            if this.is_packed(part) { this.load_packed(part, access) } else { Ok(this.load_at(machine, access)) }
        })
    }

    /// The integer that memory holds for a packed `ty`, and its width.
    fn packed_integer(&mut self, ty: Ty) -> Result<(Ty, u32)> {
        let bits = self.total_bits(ty);
        if bits > 128 {
            let name = self.types.name(ty);
            return Err(
                self.unsupported(format_args!("a `{name}` in memory, which has odd lanes and more than 128 bits,"))
            );
        }
        Ok((self.types.integer(bits), bits))
    }

    fn load_packed(&mut self, ty: Ty, access: Access) -> Result<Value> {
        let (integer, bits) = self.packed_integer(ty)?;
        let whole = if bits == 1 { Type::I8 } else { self.machine(integer)? };
        let mut value = Operand::None;
        for (piece, at) in pieces(bits) {
            let loaded = self.load_at(piece, access.after(at.into()));
            let loaded = self.resize(loaded, self.machine_bits(loaded), whole, false);
            value = if at == 0 {
                loaded
            } else {
                let shifted = self.b.shl(loaded, i64::from(8 * at));
                self.b.or(value, shifted)
            };
        }
        let value = self.narrow(value, bits);
        self.reinterpret(value, integer, ty)
    }

    pub(super) fn store(&mut self) -> Result<Made> {
        let (atomic, volatile) = (self.lex.eat_word("atomic"), self.lex.eat_word("volatile"));
        let (ty, start) = (self.ty()?, self.body.stack.len());
        self.push_operand(ty)?;
        let access = self.access(ty, atomic, volatile)?;
        self.store_parts(ty, start, access)?;
        self.body.stack.truncate(start);
        Ok(NOTHING)
    }

    #[inline]
    fn store_parts(&mut self, ty: Ty, mut next: usize, access: Access) -> Result<()> {
        self.each_part(ty, |this, part, _, offset| {
            let (value, access) = (this.body.stack[next], access.after(offset));
            next += 1;
            match value {
                Operand::Undef(_) if !access.flags.is_pinned() => {}
                _ if this.is_packed(part) => this.store_packed(value, part, access)?,
                _ => this.store_at(value, access),
            }
            Ok(())
        })
    }

    fn store_packed(&mut self, value: Value, ty: Ty, access: Access) -> Result<()> {
        let (integer, bits) = self.packed_integer(ty)?;
        let value = self.reinterpret(value, ty, integer)?;
        let value = if bits.is_multiple_of(8) { value } else { self.widen(value, bits, false) };
        for (piece, at) in pieces(bits) {
            let rest = if at == 0 { value } else { self.b.lshr(value, i64::from(8 * at)) };
            let rest = self.resize(rest, self.machine_bits(rest), piece, false);
            self.store_at(rest, access.after(at.into()));
        }
        Ok(())
    }

    pub(super) fn alloca(&mut self) -> Result<Made> {
        if let b"inalloca" | b"swifterror" = self.lex.word() {
            return Err(self.unsupported(format_args!("`alloca {}`", self.lex.spelling())));
        }
        let ty = self.ty()?;
        let (kind, count) =
            if self.another_operand() { self.typed_operand()? } else { (Ty::I32, Operand::Const(Type::I32, 1)) };
        let (bits, size) = (self.int_bits(kind)?, self.types[ty].size);
        let align = self.attachments()?.align.unwrap_or(self.types[ty].align);
        let bytes = count.number().map(|count| (extend(count, bits, false) as u128).saturating_mul(size.into()));
        if align > MAX_ALIGN || bytes.is_some_and(|bytes| bytes > MAX_FRAME_BYTES.into()) {
            let limits =
                format_args!("a stack object may have at most {MAX_FRAME_BYTES} bytes, aligned to {MAX_ALIGN}");
            return Err(self.past_limit(limits));
        }
        let pointer = match bytes {
            Some(bytes) if self.this_block() == self.b.function().entry() => {
                let pointer = self.b.stack_object(bytes.max(1) as u32, align);
                if let Operand::Stack(object, _) = pointer {
                    self.body.allocas.push((object, ty, bytes as u64 / size.max(1)));
                }
                pointer
            }
            _ => {
                let count = self.resize(count, bits, self.b.word(), false);
                let bytes = self.scaled(count, self.target.word_bits(), size as i64);
                self.b.alloca(bytes, align)
            }
        };
        Ok((Ty::PTR, Def::Value(pointer)))
    }

    /// The type in which an atomic instruction handles a `ty`.
    fn atomic_type(&self, ty: Ty) -> Result<Type> {
        let machine = self.machine(ty)?;
        let integer = Type::int(self.total_bits(ty)).filter(|_| !self.is_packed(ty));
        let integer = integer.ok_or_else(|| self.unsupported(format_args!("an atomic `{}`", self.types.name(ty))))?;
        Ok(if machine.is_pointer() { machine } else { integer })
    }

    pub(super) fn atomic_update(&mut self) -> Result<Made> {
        let (volatile, token) = (self.lex.eat_word("volatile"), self.lex);
        let word = self.lex.take(crate::lexer::Kind::Word, "an operation")?;
        let (address, (ty, value)) = (self.typed_operand()?.1, self.next_operand()?);
        let ordering = self.ordering()?;
        let flags = self.access_flags(ty, ordering, volatile)?;
        let (machine, held) = (self.machine(ty)?, self.atomic_type(ty)?);
        let op = match word {
            b"max" => Some(RmwOp::Smax),
            b"min" => Some(RmwOp::Smin),
            _ => RmwOp::from_name(token.spelling()),
        };
        if let Some(op) = op {
            let value = self.bitcast(held, value);
            let old = self.b.with(flags).atomic_rmw(op, address, value, ordering);
            return Ok((ty, Def::Value(self.bitcast(machine, old))));
        }
        let (retry, done) = (self.b.block(), self.b.block());
        self.b.jump(retry);
        self.b.switch_to(retry);
        let seen = self.b.atomic_load(held, address, Ordering::Relaxed);
        let old = self.bitcast(machine, seen);
        let new = self.updated(word, old, value, self.types[ty].bits);
        let new = new.ok_or_else(|| token.unsupported(format_args!("`atomicrmw {}`", token.spelling())))?;
        let new = self.bitcast(held, new);
        let found = self.b.with(flags).cmpxchg(address, seen, new, ordering);
        let stored = self.b.icmp(IntCond::Eq, found, seen);
        self.b.branch(stored, done, retry);
        self.b.switch_to(done);
        Ok((ty, Def::Value(old)))
    }

    /// What an `atomicrmw` that the machine IR lacks stores.
    fn updated(&mut self, operation: &[u8], old: Value, value: Value, bits: u32) -> Option<Value> {
        Some(match operation {
            b"fadd" => self.b.fadd(old, value),
            b"fsub" => self.b.fsub(old, value),
            b"fmin" => self.b.binary(Opcode::FMIN, old, value),
            b"fmax" => self.b.binary(Opcode::FMAX, old, value),
            b"fminimum" => self.ordered_extreme(Opcode::FMIN, old, value, true),
            b"fmaximum" => self.ordered_extreme(Opcode::FMAX, old, value, true),
            _ if bits == 0 => return None,
            b"usub_sat" => self.saturating(Opcode::USUBO, old, value, bits),
            b"usub_cond" => {
                let (fits, less) = (self.b.icmp(IntCond::Uge, old, value), self.b.sub(old, value));
                self.b.select(fits, less, old)
            }
            b"uinc_wrap" => {
                let (fits, more) = (self.b.icmp(IntCond::Ult, old, value), self.b.add(old, 1));
                self.b.select(fits, more, 0)
            }
            b"udec_wrap" => {
                // From zero this gives the largest number, which is never below the limit.
                let less = self.b.sub(old, 1);
                self.b.umin(less, value)
            }
            _ => return None,
        })
    }

    pub(super) fn compare_exchange(&mut self) -> Result<Made> {
        self.lex.eat_word("weak");
        let volatile = self.lex.eat_word("volatile");
        let (address, (ty, expected), new) = (self.typed_operand()?.1, self.next_operand()?, self.next_operand()?.1);
        self.atomic_type(ty)?;
        let ordering = match (self.ordering()?, self.ordering()?) {
            (Ordering::Release, Ordering::Acquire) => Ordering::AcqRel,
            (success, failure) => success.max(failure),
        };
        let flags = self.access_flags(ty, ordering, volatile)?;
        let old = self.b.with(flags).cmpxchg(address, expected, new, ordering);
        let stored = self.b.icmp(IntCond::Eq, old, expected);
        self.pair([ty, Ty::I1], [old, stored])
    }

    /// A struct of two scalars or vectors.
    pub(super) fn pair(&mut self, types: [Ty; 2], values: [Value; 2]) -> Result<Made> {
        let (ty, start) = (self.types.structure(&types, false), self.body.stack.len());
        self.body.stack.extend(values);
        self.pop_result(ty, start)
    }

    /// `bcmp` of a few bytes, as loads.
    pub(super) fn compare_bytes(&mut self, a: Value, b: Value, bytes: u32) -> Value {
        let size = 1 << bytes.min(8).ilog2();
        let ty = Type::int(8 * size).unwrap_or(Type::I8);
        let mut difference = Operand::None;
        // The last load may overlap the one before.
        for at in (0..bytes).step_by(size as usize).map(|at| at.min(bytes - size) as i32) {
            let (a, b) = (self.b.with(Flags::NONE).load(ty, a, at), self.b.with(Flags::NONE).load(ty, b, at));
            let differs = self.b.xor(a, b);
            difference = if at == 0 { differs } else { self.b.or(difference, differs) };
        }
        let differs = self.b.icmp(IntCond::Ne, difference, 0);
        self.b.zext(Type::I32, differs)
    }
}
