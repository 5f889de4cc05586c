//! What the top tier looks for: checks that may imply each other, counters near the ends of their types, fields with
//! true marks, and aggregates on the stack.

use tiedown::mir::builder::{Call, Value};
use tiedown::mir::{Flags, IntCond, Opcode, Region, Signature, Type};

use super::Generator;

/// The data of objects, and that of everything that a `ptr` leads to.
pub(super) const OBJECTS: Region = Region::ANY.child(0);
pub(super) const OTHER_DATA: Region = Region::ANY.child(1);

/// The most iterations of a loop.
const TRIPS: usize = 5;

impl Generator<'_> {
    pub(super) fn optimisable(&mut self) {
        match self.choose.within(0..=7) {
            0 => self.aggregate(),
            1 => {
                let mut numbers = self.related_numbers();
                self.checks(&mut numbers, 3);
            }
            2 => {
                let holders = self.holders();
                (0..self.choose.within(2..=8)).for_each(|_| self.field_statement(holders));
            }
            _ => self.checked_loop(),
        }
    }

    /// Integers of one type that are close to each other, and often to where it wraps.
    fn related_numbers(&mut self) -> Vec<Value> {
        let ty = self.choose.pick(&[Type::I32, Type::I8, Type::I64, Type::I32]);
        let centre = self.choose.pick(&[0, 0, 0, i64::MIN >> (64 - self.bits(ty))]);
        let mut number = || {
            let near = centre.wrapping_add(self.choose.within(0..=10) as i64 - 5);
            if self.choose.one_in(3) {
                return self.b.constant(ty, near);
            }
            let any = self.expression(ty, 1);
            let small = self.b.and(any, 7);
            let value = self.b.add(small, near);
            // Nothing is known of a frozen value.
            if self.choose.one_in(2) { value } else { self.b.freeze(value) }
        };
        vec![number(), number(), number()]
    }

    /// Adds a number that is made from the others.
    fn derive_number(&mut self, numbers: &mut Vec<Value>) {
        use Opcode as O;
        let (a, b, small) =
            (self.choose.pick(numbers), self.choose.pick(numbers), self.choose.within(0..=6) as i64 - 3);
        let value = match self.choose.within(0..=9) {
            8 | 9 => return self.promised_number(numbers),
            0..=2 => self.b.add(a, small),
            3 => self.b.binary(self.choose.pick(&[O::SHL, O::LSHR, O::ASHR, O::AND, O::OR, O::MUL]), a, small.abs()),
            4 => self.b.binary(self.choose.pick(&[O::SUB, O::ADD, O::MUL, O::AND, O::UMIN, O::SMIN, O::SMAX]), a, b),
            5 => self.b.binary(self.choose.pick(&[O::SDIV, O::SREM, O::UDIV, O::UREM]), a, 1 + small.abs()),
            _ => {
                let opcode = self.choose.pick(&[O::SADDO, O::UADDO, O::SSUBO, O::USUBO, O::SMULO, O::UMULO]);
                let b = if self.choose.one_in(2) { b } else { self.b.constant(self.b.type_of(a), small) };
                let (value, overflowed) = self.b.overflowing(opcode, a, b);
                self.record(overflowed);
                value
            }
        };
        numbers.push(value);
    }

    /// Arithmetic that is promised not to overflow. It is computed anyway, and used where a test shows that to be so.
    fn promised_number(&mut self, numbers: &mut Vec<Value>) {
        use Opcode as O;
        let (a, small) = (self.choose.pick(numbers), self.choose.within(0..=6) as i64 - 3);
        let b =
            if self.choose.one_in(2) { self.choose.pick(numbers) } else { self.b.constant(self.b.type_of(a), small) };
        let opcodes =
            self.choose.pick(&[(O::ADD, O::SADDO), (O::ADD, O::SADDO), (O::SUB, O::SSUBO), (O::MUL, O::SMULO)]);
        let (value, fits) = self.with_promise(opcodes, a, b);
        let known = numbers.len();
        self.only_if(fits, |this| {
            this.record_extended(value);
            numbers.extend([value, value]);
            this.checks(numbers, 0);
        });
        numbers.truncate(known);
        if self.choose.one_in(2) {
            let wrapped = self.b.binary(opcodes.0, a, b);
            self.record_extended(wrapped);
        }
    }

    /// The result of the first opcode with the promise that it does not overflow, and whether the second finds that true.
    fn with_promise(&mut self, (plain, checked): (Opcode, Opcode), a: Value, b: Value) -> (Value, Value) {
        let value_bits = self.bits(self.b.type_of(a)) as u8;
        let value = self.b.with(Flags { value_bits, ..Flags::NONE }).binary(plain, a, b);
        let (_, overflowed) = self.b.overflowing(checked, a, b);
        (value, self.b.not(overflowed))
    }

    /// Records a number as an index would be used.
    fn record_extended(&mut self, value: Value) {
        let extension = self.choose.pick(&[Opcode::SEXT, Opcode::SEXT, Opcode::ZEXT]);
        let is_narrow = self.b.type_of(value) != Type::I64;
        let wide = if is_narrow { self.b.operation(extension, Type::I64, &[value]) } else { value };
        self.record(wide);
    }

    /// Adds `value` to a sum in memory, so that nothing later hides it.
    fn record(&mut self, value: Value) {
        let (number, region) = (self.low_bits(value), self.regions[0].into());
        let old = self.b.in_region(OTHER_DATA).load(Type::I64, region, 48);
        let turned = self.b.rotl(old, 3);
        let new = self.b.add(turned, number);
        self.b.in_region(OTHER_DATA).store(new, region, 48);
    }

    fn relation(&mut self, numbers: &[Value]) -> Value {
        let mut sides = [self.choose.pick(numbers), self.choose.pick(numbers)];
        if self.b.type_of(sides[0]) != Type::I64 && self.choose.one_in(3) {
            sides =
                sides.map(|side| self.b.operation(self.choose.pick(&[Opcode::SEXT, Opcode::ZEXT]), Type::I64, &[side]));
            self.record(sides[0]);
        } else if self.choose.one_in(6) {
            let (by, shift) = (self.choose.within(1..=3) as i64, self.choose.pick(&[Opcode::ASHR, Opcode::LSHR]));
            sides = sides.map(|side| {
                let cleared = self.b.and(side, -1 << by);
                let tagged = self.b.or(cleared, self.choose.pick(&[1, 1, 1, 0]));
                // A sum hides the tag from all but the ranges.
                let moved = self.b.add(tagged, 1 << by);
                self.b.binary(shift, moved, by)
            });
        } else if self.choose.one_in(6) {
            sides = [self.b.and(sides[0], self.choose.pick(&[1, 3, 2])), self.b.constant(self.b.type_of(sides[0]), 0)];
        }
        self.b.icmp(self.choose.pick(IntCond::ALL), sides[0], sides[1])
    }

    /// Comparisons, some of them behind others.
    fn checks(&mut self, numbers: &mut Vec<Value>, depth: usize) {
        for _ in 0..self.choose.within(1..=3) {
            if self.choose.one_in(2) {
                self.derive_number(numbers);
            }
            let (holds, known) = (self.relation(numbers), numbers.len());
            if depth == 0 || self.choose.one_in(2) {
                self.record(holds);
            } else {
                self.only_if(holds, |this| this.checks(numbers, depth - 1));
                numbers.truncate(known);
            }
        }
    }

    /// A loop with a counter and a test at either end, in which other tests may leave it.
    fn checked_loop(&mut self) {
        let (mut numbers, holders) = (self.related_numbers(), self.holders());
        let (ty, step) = (self.b.type_of(numbers[0]), self.choose.pick(&[1, 1, 1, -1, -1, 2, -3]));
        let (counter, fuel, recent) = (self.b.variable(ty), self.b.variable(Type::I32), self.scope.recent.len());
        let [top, failed, done] = [self.b.block(), self.b.cold_block(), self.b.block()];
        let (limit, cond) = (numbers[1], self.choose.pick(IntCond::ALL));
        let stay_if = |this: &mut Self, holds, exit| {
            let next = this.b.block();
            this.b.branch(holds, next, exit);
            this.b.switch_to(next);
        };
        self.b.set(counter, numbers[0]);
        self.b.set(fuel, TRIPS as i64);
        let tests_first = self.choose.one_in(2);
        if !tests_first && self.choose.one_in(2) {
            let enters = self.b.icmp(cond, numbers[0], limit);
            stay_if(self, enters, done);
        }
        self.b.jump(top);
        self.b.switch_to(top);
        let count = self.b.get(counter);
        numbers.extend([count, count]);
        if tests_first {
            let goes_on = self.b.icmp(cond, count, limit);
            stay_if(self, goes_on, done);
        }
        self.scope.repeats *= TRIPS;
        for _ in 0..self.choose.within(1..=5) {
            match self.choose.within(0..=5) {
                0 => {
                    let holds = self.relation(&numbers);
                    stay_if(self, holds, failed);
                }
                1 | 2 => self.checks(&mut numbers, 1),
                3 | 4 => self.field_statement(holders),
                _ => self.statements(1),
            }
        }
        self.scope.repeats /= TRIPS;
        let stepped = if self.choose.one_in(4) {
            let (opcode, step) = (self.choose.pick(&[Opcode::SADDO, Opcode::UADDO]), self.b.constant(ty, step));
            let (stepped, overflowed) = self.b.overflowing(opcode, count, step);
            let fits = self.b.not(overflowed);
            stay_if(self, fits, failed);
            stepped
        } else if self.choose.one_in(3) {
            self.record_extended(count);
            let (stepped, fits) = self.with_promise((Opcode::ADD, Opcode::SADDO), count, self.b.constant(ty, step));
            stay_if(self, fits, failed);
            stepped
        } else {
            self.b.add(count, step)
        };
        self.b.set(counter, stepped);
        let left = self.b.get(fuel);
        let (less, some) = (self.b.sub(left, 1), self.b.icmp(IntCond::Sgt, left, 1));
        self.b.set(fuel, less);
        stay_if(self, some, done);
        let again = if tests_first { self.b.constant(Type::I1, 1) } else { self.b.icmp(cond, stepped, limit) };
        self.b.branch(again, top, done);
        self.scope.recent.truncate(recent);
        self.b.switch_to(failed);
        self.record(self.b.constant(Type::I8, 1));
        self.b.jump(done);
        self.b.switch_to(done);
        let last = self.b.get(counter);
        self.record(last);
    }

    /// Two objects or regions, which may be the same.
    fn holders(&mut self) -> [Value; 2] {
        [(); 2].map(|()| if self.has_objects() { self.object(Type::REF, 1) } else { self.region(1) })
    }

    /// A load or store of one of a few fields, or a call between those.
    fn field_statement(&mut self, holders: [Value; 2]) {
        let (holder, field) = (self.choose.pick(&holders), self.choose.within(2..=4) as u32);
        // A region's pointers may lead a little way into it, so its fields cannot be told apart.
        let region = if self.b.type_of(holder).is_ref() { OBJECTS.child(field) } else { OTHER_DATA };
        let region = self.choose.pick(&[region.plain(), region, Region::ANY]);
        let (ty, offset) =
            (self.choose.pick(&[Type::I64, Type::I64, Type::I64, Type::I32, Type::F64]), 8 * field as i32);
        match self.choose.within(0..=9) {
            0..=3 => {
                let value = self.b.in_region(region).load(ty, holder, offset);
                let value = self.settled(value);
                self.record(value);
            }
            4 | 5 => {
                let value = self.expression(ty, 1);
                let value = self.settled(value);
                self.b.in_region(region).store(value, holder, offset);
            }
            6 => {
                let condition = self.condition_for(Type::I1, 1);
                self.only_if(condition, |this| {
                    if this.choose.one_in(2) { this.call() } else { this.field_statement(holders) }
                });
            }
            7 if self.references => {
                self.scope.collects = true;
                self.b.call_with(Call::new(self.hosts.collect, &Signature::default(), &[]).writes(&[]));
            }
            8 if self.b.type_of(holder).is_ref() => self.tag_check(holder),
            _ => self.call_reader(holder, offset, region),
        }
    }

    /// Tests the low bits of a pointer into an object, which moves by multiples of eight.
    fn tag_check(&mut self, object: Value) {
        self.b.set_tag_bits(3);
        let any = self.expression(self.word, 1);
        let offset = self.b.and(any, 7);
        let tagged = self.b.ptr_add(object, offset);
        let test = |this: &mut Self| {
            let bits = this.b.bitcast(this.word, tagged);
            let tag = this.b.and(bits, this.choose.pick(&[1, 3, 7, 2]));
            this.b.icmp(this.choose.pick(&[IntCond::Eq, IntCond::Ne]), tag, this.choose.pick(&[0, 1, 2]))
        };
        let holds = test(self);
        self.only_if(holds, |this| {
            this.call();
            let holds = test(this);
            this.record(holds);
        });
    }

    /// Calls a new function that only reads a field, perhaps twice around a store.
    fn call_reader(&mut self, holder: Value, offset: i32, region: Region) {
        let signature = Signature::new(&[self.b.type_of(holder)], &[Type::I64]);
        let name = format!("reader{}", self.module.symbols.iter().len());
        let symbol = super::declare(&mut self.module, &name, super::SymbolKind::Function, super::Linkage::Local);
        let mut b = tiedown::mir::builder::Builder::new(self.word);
        b.start(&name, symbol, &signature);
        b.set_inline(self.choose.pick(tiedown::mir::Inline::ALL));
        b.pin_registers(self.pins.into());
        let param = b.param(0);
        let value = b.with(Flags::UNCHECKED).in_region(region).load(Type::I64, param, offset);
        b.ret(&[value]);
        self.module.functions.push(b.finish().expect("the reader is valid").clone());
        for _ in 0..self.choose.within(1..=3) {
            let args = [holder];
            let call = Call::new(symbol, &signature, &args).reads(&[region]);
            // With polls, any function may collect.
            let value = self.b.call_with(if self.polls { call.writes(&[]) } else { call.read_only() }).value();
            self.record(value);
            if self.choose.one_in(2) {
                let changed = self.b.add(value, 1);
                self.b.in_region(region).store(changed, holder, offset);
            }
        }
    }

    /// Copies, fills and accesses of every width in two small stack objects.
    fn aggregate(&mut self) {
        const BYTES: usize = 24;
        let objects = [(); 2].map(|()| self.b.stack_object(BYTES as u32, 8));
        self.b.memcpy(objects[0], self.constants.into(), BYTES as i64);
        self.b.memset(objects[1], self.choose.number(), BYTES as i64);
        for _ in 0..self.choose.within(2..=7) {
            let ty = self.choose.pick(&[Type::I32, Type::I64, Type::I8, Type::I16, Type::F32, Type::F64]);
            let bytes =
                if self.choose.one_in(4) { self.choose.within(0..=BYTES) } else { ty.bytes(self.word) as usize };
            let [to, from] = [(); 2].map(|()| {
                let offset = self.choose.within(0..=BYTES - bytes) & self.choose.pick(&[!3, !3, !0]);
                self.b.ptr_add(self.choose.pick(&objects), offset as i64)
            });
            if bytes != ty.bytes(self.word) as usize {
                self.b.memmove(to, from, bytes as i64);
            } else if self.choose.one_in(2) {
                let value = self.expression(ty, 1);
                let value = self.settled(value);
                self.b.with(Flags::NONE).store(value, to, 0);
            } else {
                let value = self.b.with(Flags::NONE).load(ty, from, 0);
                let value = self.settled(value);
                self.record(value);
            }
        }
        let region = self.lasting_region();
        let to = self.b.ptr_add(region, 16);
        self.b.memcpy(to, self.choose.pick(&objects), BYTES as i64);
    }
}
