//! Groups of instructions that one pass or one pattern looks for, and that chance would seldom make. Each is now and
//! then a little amiss, so that it must be left alone.

use tiedown::mir::{Flags, Opcode, Type};

use super::Generator;
use super::memory::Address;

const INTEGERS: [Type; 4] = [Type::I32, Type::I64, Type::I8, Type::I16];

impl Generator<'_> {
    pub(super) fn pattern(&mut self) {
        match self.choose.within(0..=8) {
            0 => self.load_in_pieces(),
            1 => self.store_in_pieces(),
            2 => self.store_constants(),
            3 => self.quotient_and_remainder(),
            4 | 5 => self.bit_field(),
            6 => self.private_fields(),
            7 if self.references => self.reference_into_the_frame(),
            _ => self.short_circuit(),
        }
    }

    /// The type of a number's pieces, and the offset and shift of each, in either byte order.
    fn pieces(&mut self, whole: Type) -> (Type, Vec<(i32, i64)>) {
        let ty = self.choose.pick(&[Type::I8, Type::I8, Type::I16]);
        let (bytes, reversed) = (ty.bytes(self.word) as usize, self.choose.one_in(2));
        let count = self.choose.within(2..=whole.bytes(self.word) as usize / bytes);
        let place =
            |index| ((bytes * index) as i32, (8 * bytes * if reversed { count - 1 - index } else { index }) as i64);
        let mut pieces: Vec<_> = (0..count).map(place).collect();
        match self.choose.within(0..=5) {
            3 => pieces.reverse(),
            4 => pieces.rotate_left(1),
            5 => pieces[0].0 += 1,
            _ => {}
        }
        (ty, pieces)
    }

    /// Now and then, an access among the pieces.
    fn interfere(&mut self, Address { base, offset, .. }: Address) {
        let offset = offset + self.choose.within(0..=7) as i32;
        match self.choose.within(0..=15) {
            14 => self.b.store(self.b.constant(Type::I8, 0x77), base, offset),
            15 => {
                let byte = self.b.load(Type::I8, base, offset);
                self.keep(byte);
            }
            _ => {}
        }
    }

    fn load_in_pieces(&mut self) {
        let (ty, address) = (self.choose.pick(&INTEGERS[..2]), self.address(8, false, 1));
        let ((piece, pieces), mut number) = (self.pieces(ty), self.b.constant(ty, 0));
        for (offset, shift) in pieces {
            self.interfere(address);
            let loaded = self.b.with(Flags::NONE).load(piece, address.base, address.offset + offset);
            let wide = self.b.zext(ty, loaded);
            let placed = self.b.shl(wide, shift);
            number = self.b.or(number, placed);
        }
        self.observe(number);
    }

    fn store_in_pieces(&mut self) {
        let (ty, address) = (self.choose.pick(&INTEGERS[..2]), self.address(8, false, 1));
        let ((piece, pieces), number) = (self.pieces(ty), self.expression(ty, 1));
        let opcode = self.choose.pick(&[Opcode::LSHR, Opcode::ASHR]);
        for (offset, shift) in pieces {
            self.interfere(address);
            let shifted = self.b.binary(opcode, number, shift);
            let value = self.b.trunc(piece, shifted);
            self.b.with(Flags::NONE).store(value, address.base, address.offset + offset);
        }
    }

    /// Stores side by side, or overlapping by a byte.
    fn store_constants(&mut self) {
        let Address { base, mut offset, .. } = self.address(40, false, 0);
        for _ in 0..self.choose.within(2..=5) {
            let ty = self.choose.pick(&INTEGERS);
            let value = if self.choose.one_in(2) { self.constant(ty) } else { self.b.constant(ty, 0) };
            self.b.with(Flags::NONE).store(value, base, offset);
            offset += ty.bytes(self.word) as i32 - i32::from(self.choose.one_in(6));
        }
    }

    fn quotient_and_remainder(&mut self) {
        use Opcode as O;
        let ty = self.choose.pick(&INTEGERS);
        let (a, any) = (self.expression(ty, 1), self.expression(ty, 1));
        let positive = self.b.and(any, 0x7e);
        let divisor = self.b.or(positive, 1);
        let opcodes =
            self.choose.pick(&[[O::UDIV, O::UREM], [O::SREM, O::SDIV], [O::SDIV, O::SREM], [O::UDIV, O::SREM]]);
        let [first, second] = opcodes.map(|opcode| self.b.binary(opcode, a, divisor));
        let difference = self.b.sub(first, second);
        self.observe(difference);
    }

    /// Some bits of a number, cut out by two shifts or by a mask that is computed.
    fn bit_field(&mut self) {
        let ty = self.choose.pick(&INTEGERS);
        let (value, count, bits) = (self.expression(ty, 1), self.expression(ty, 0), i64::from(self.bits(ty)));
        let (count, up) = (self.b.and(count, bits - 1), self.choose.pick(&[bits / 2, bits - 8, bits * 3 / 4]));
        let field = match self.choose.within(0..=3) {
            0 => {
                let high = self.b.shl(value, up);
                self.b.ashr(high, self.choose.pick(&[up, up, up / 2]))
            }
            1 => {
                let low = self.b.lshr(value, up);
                let masked = self.b.and(low, (1i64 << self.choose.within(1..=16)) - 1);
                self.b.shl(masked, self.choose.within(0..=7) as i64)
            }
            choice => {
                let start = self.b.constant(ty, if choice == 2 { 1 } else { -1 });
                let shifted = self.b.with(Flags::UNCHECKED).shl(start, count);
                let mask = if choice == 2 { self.b.add(shifted, -1) } else { self.b.not(shifted) };
                self.b.and(value, mask)
            }
        };
        self.observe(field);
    }

    /// A stack object whose address is used only to load and store.
    fn private_fields(&mut self) {
        let (object, first) = (self.b.stack_object(16, 8), self.expression(Type::I64, 1));
        self.b.store(first, object, 0);
        self.b.store(self.b.constant(Type::I64, 5), object, 8);
        self.repeat(|this| {
            let (condition, old) = (this.condition_for(Type::I1, 1), this.b.load(Type::I64, object, 0));
            this.only_if(condition, |this| {
                let (ty, offset) = this.choose.pick(&[(Type::I64, 0), (Type::I64, 0), (Type::I64, 8), (Type::I16, 2)]);
                let value = this.expression(ty, 1);
                this.b.store(value, object, offset);
            });
            let other = this.b.load(Type::I64, object, 8);
            let sum = this.b.add(old, other);
            this.b.store(sum, object, 8);
        });
        let sum = self.b.load(Type::I64, object, 8);
        self.observe(sum);
    }

    /// A `ref` that is derived from null, which a collection must leave as it is.
    fn reference_into_the_frame(&mut self) {
        let (object, number) = (self.b.stack_object(8, 8), self.expression(Type::I64, 0));
        self.b.store(number, object, 0);
        let address = self.b.bitcast(self.word, object);
        let pointer = self.b.ptr_add(self.b.constant(Type::REF, 0), address);
        self.collect();
        let again = self.b.load(Type::I64, pointer, 0);
        self.observe(again);
    }

    /// `a && b` or `a || b`, as a phi with a constant that is then tested.
    fn short_circuit(&mut self) {
        let (result, first) = (self.b.variable(Type::I1), self.condition_for(Type::I1, 1));
        self.b.set(result, i64::from(self.choose.one_in(2)));
        self.only_if(first, |this| {
            let second = this.condition_for(Type::I1, 1);
            this.b.set(result, second);
        });
        let both = self.b.get(result);
        self.only_if(both, |this| {
            let value = this.expression(Type::I32, 1);
            this.observe(value);
        });
    }
}
