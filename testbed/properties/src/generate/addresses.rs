//! Code that depends on where objects are: comparisons, casts, and tagged, boxed and compressed references.
//!
//! No address may show in a trace. So each computation is checked against the same thing found another way, and the
//! program keeps only whether the two ever differed.

use tiedown::mir::builder::{Call, Value, Variable};
use tiedown::mir::{Flags, IntCond, Operand, Signature, Type};

use super::Generator;
use crate::run::{BOX_TAG, BOXED_FIELD, COMPRESSED_FIELD, POINTER_TAG, TOKEN};

#[derive(Clone, Copy, PartialEq)]
enum Probe {
    Order(IntCond),
    Bits,
    Distance,
    RoundTrip,
    /// One object reached by an offset from the other, and made a base by a cast.
    Neighbour,
    /// The same through a field.
    StoredNeighbour,
    Slot,
    ListedSlot,
    Tagged,
    Compressed(Flags),
    Boxed(Flags),
}

/// What the probes of one statement share.
#[derive(Clone, Copy)]
struct Trial {
    probe: Probe,
    objects: [Value; 2],
    /// Not zero once a check has failed.
    wrong: Variable,
    /// Control depends on addresses, so nothing that shows may happen.
    secret: bool,
}

impl Generator<'_> {
    /// Makes one computation several times, with safepoints about.
    pub(super) fn depend_on_addresses(&mut self) {
        let order = Probe::Order(self.choose.pick(&[IntCond::Ult, IntCond::Uge, IntCond::Sgt]));
        let field = Flags { unchecked: self.choose.one_in(2), dereferenceable: self.choose.one_in(2), ..Flags::NONE };
        // The program never changes these fields, but a collector does.
        let addresses = super::checks::OBJECTS.child(8);
        let field = Flags { region: self.choose.pick(&[field.region, addresses, addresses.invariant()]), ..field };
        let anywhere =
            [order, order, Probe::Bits, Probe::Distance, Probe::RoundTrip, Probe::Neighbour, Probe::StoredNeighbour];
        let probe = match self.choose.within(0..=7) {
            0..=2 if self.has_jit => self.choose.pick(&[Probe::Compressed(field), Probe::Boxed(field), Probe::Tagged]),
            3 if self.has_jit && self.choose.one_in(2) => Probe::ListedSlot,
            3 => Probe::Slot,
            _ => self.choose.pick(&anywhere),
        };
        let is_fresh = self.choose.one_in(2) && self.can_afford(super::references::NEW_COST);
        let objects = [self.object(Type::REF, 1), if is_fresh { self.new_object() } else { self.object(Type::REF, 1) }];
        let trial = Trial { probe, objects, wrong: self.b.variable(Type::I32), secret: probe == order };
        self.b.set(trial.wrong, 0);
        let first = self.probe(trial);
        let rest = |this: &mut Self| {
            this.perhaps_collect(trial);
            this.probe(trial);
        };
        match self.choose.within(0..=2) {
            0 => self.repeat(|this| {
                this.probe(trial);
                this.perhaps_collect(trial);
            }),
            1 if trial.secret => self.only_if(first, rest),
            _ => rest(self),
        }
        let wrong = self.b.get(trial.wrong);
        self.observe(wrong);
    }

    fn perhaps_collect(&mut self, trial: Trial) {
        match self.choose.within(0..=5) {
            0 | 1 => self.collect(),
            2 => {
                let condition = self.condition_for(Type::I1, 0);
                self.only_if(condition, Self::collect);
            }
            3 if !trial.secret && trial.probe != Probe::StoredNeighbour => self.statements(1),
            4 => self.repeat(|_| {}),
            _ => {}
        }
    }

    /// The bits of a reference, by a way that the compiler cannot follow.
    fn true_bits(&mut self, object: Value) -> Value {
        let slot = self.b.stack_object(8, 8);
        self.b.store(object, slot, 0);
        self.b.with(Flags { volatile: true, ..Flags::aligned(4) }).load(self.word, slot, 0)
    }

    /// Makes the computation and checks it, perhaps after a safepoint or behind a branch. Gives its result.
    fn probe(&mut self, trial: Trial) -> Value {
        let (word, [a, b]) = (self.word, trial.objects);
        let (found, expected) = match trial.probe {
            Probe::Order(cond) => {
                let (found, a, b) = (self.b.icmp(cond, a, b), self.true_bits(a), self.true_bits(b));
                (found, self.b.icmp(cond, a, b))
            }
            Probe::Bits => (self.b.bitcast(word, a), self.true_bits(a)),
            Probe::Distance => {
                let (found, a, b) = (self.distance(a, b), self.true_bits(a), self.true_bits(b));
                (found, self.b.sub(b, a))
            }
            Probe::RoundTrip => (self.recast(a, |_, bits| bits), a),
            Probe::Neighbour | Probe::StoredNeighbour => {
                let distance = self.distance(a, b);
                let neighbour = self.b.ptr_add(a, distance);
                if trial.probe == Probe::Neighbour {
                    (self.recast(neighbour, |_, bits| bits), b)
                } else {
                    self.b.store(neighbour, a, 0);
                    (self.b.load(Type::REF, a, 0), b)
                }
            }
            Probe::Slot => (self.through_private_slot(trial), a),
            Probe::ListedSlot => {
                let object = self.b.stack_object(16, 8);
                let place = self.b.ptr_add(object, self.choose.pick(&[0, 8]));
                self.b.store(a, place, 0);
                self.scope.collects = true;
                self.b.call_with(Call::new(self.hosts.collect, &Signature::default(), &[]).keep_alive(&[place]));
                (self.b.load(Type::REF, place, 0), a)
            }
            Probe::Tagged => {
                let tagged = self.recast(a, |this, bits| this.b.or(bits, POINTER_TAG as i64));
                self.perhaps_collect(trial);
                (self.recast(tagged, |this, bits| this.b.and(bits, -8)), a)
            }
            Probe::Compressed(flags) => {
                let offset = self.b.with(flags).load(Type::I32, a, COMPRESSED_FIELD as i32);
                let offset = self.b.sext(word, offset);
                let address = self.b.ptr_add(self.hosts.heap.into(), offset);
                (self.b.bitcast(Type::REF, address), a)
            }
            Probe::Boxed(flags) => {
                let boxed = self.b.with(flags).load(word, a, BOXED_FIELD as i32);
                let address = self.b.xor(boxed, BOX_TAG as i64);
                (self.b.bitcast(Type::REF, address), a)
            }
        };
        self.perhaps_collect(trial);
        let check = |this: &mut Self| {
            let differs = if this.b.type_of(found) == Type::I1 {
                // A select, so that the comparison is one that selection would like to fold.
                let expected = this.b.zext(Type::I32, expected);
                let opposite = this.b.xor(expected, 1);
                this.b.select(found, opposite, expected)
            } else {
                let differs = this.b.icmp(IntCond::Ne, found, expected);
                this.b.zext(Type::I32, differs)
            };
            let wrong = this.b.get(trial.wrong);
            let wrong = this.b.or(wrong, differs);
            this.b.set(trial.wrong, wrong);
        };
        if self.choose.one_in(3) {
            let condition = self.condition_for(Type::I1, 0);
            self.only_if(condition, check);
        } else {
            check(self);
        }
        found
    }

    fn distance(&mut self, from: Value, to: Value) -> Value {
        let [from, to] = [from, to].map(|object| self.b.bitcast(self.word, object));
        self.b.sub(to, from)
    }

    fn recast(&mut self, reference: Value, change: impl FnOnce(&mut Self, Value) -> Value) -> Value {
        let bits = self.b.bitcast(self.word, reference);
        let bits = change(self, bits);
        self.b.bitcast(Type::REF, bits)
    }

    /// The first object, after a stay in a stack object that the collector does not know.
    fn through_private_slot(&mut self, trial: Trial) -> Value {
        let object = self.b.stack_object(24, 8);
        if self.choose.one_in(2) {
            self.b.memset(object, 0, 24);
        }
        // The other field is no candidate for a register.
        self.b.store(self.b.constant(Type::I64, 1), object, 0);
        self.b.store(self.b.constant(Type::I8, 2), object, 1);
        let offset = self.b.constant(self.word, 8);
        let place = self.b.operation(tiedown::mir::Opcode::PTR_ADD, Type::PTR, &[object, offset]);
        self.b.store(trial.objects[0], place, 0);
        self.perhaps_collect(trial);
        self.b.load(Type::REF, object, 8)
    }

    /// Casts to `ref` a number that the compiler can work out, and has the runtime check that it became a root.
    pub(super) fn cast_a_known_number(&mut self) {
        let (token, region) = (TOKEN as i32, self.choose.pick(&self.regions));
        let reference = match self.choose.within(0..=4) {
            0 => self.b.bitcast(Type::REF, Operand::Const(self.word, token.into())),
            1 => self.b.bitcast(Type::REF, Operand::Symbol(region, token)),
            2 => {
                let object = self.b.stack_object(8, 8);
                let address = self.b.ptr_add(object, i64::from(token));
                self.b.bitcast(Type::REF, address)
            }
            3 => {
                let any = self.expression(self.word, 0);
                let zero = self.b.and(any, 0);
                let number = self.b.add(zero, i64::from(token));
                self.b.bitcast(Type::REF, number)
            }
            _ => {
                // The first bytes of a region show in no trace.
                self.b.store(Operand::Const(Type::REF, token.into()), region.into(), 0);
                self.b.load(Type::REF, region.into(), 0)
            }
        };
        self.collect();
        self.b.call_with(Call::new(self.hosts.expect_moved, &Signature::new(&[Type::REF], &[]), &[reference]).leaf());
    }

    /// A loop that reads constant memory through a field, but only if that is not null.
    pub(super) fn read_behind_a_null_test(&mut self) {
        let holder = self.object(Type::REF, 1);
        let (field, count) = (self.b.load(Type::REF, holder, 0), self.b.variable(Type::I32));
        self.b.set(count, 0);
        self.repeat(|this| {
            let present = this.b.icmp(IntCond::Ne, field, 0);
            let (read, next) = (this.b.block(), this.b.block());
            this.b.branch(present, (read, 100), (next, 1));
            this.b.switch_to(read);
            let boxed = this.b.with(Flags::UNCHECKED).load(this.word, field, BOXED_FIELD as i32);
            let (set, before) = (this.b.icmp(IntCond::Ne, boxed, 0), this.b.get(count));
            let set = this.b.zext(Type::I32, set);
            let after = this.b.add(before, set);
            this.b.set(count, after);
            this.b.jump(next);
            this.b.switch_to(next);
        });
        let count = self.b.get(count);
        self.keep(count);
    }

    /// Catches objects in a pad that also covers its own retry, so that it heads a loop.
    pub(super) fn catch_objects(&mut self) {
        self.spend(3 * super::references::NEW_COST);
        self.scope.collects = true;
        let ty = self.choose.pick(&[Type::PTR, Type::PTR, Type::REF]);
        let (thrown, left) = (self.b.variable(ty), self.b.variable(Type::I64));
        let (pad, retry, next) = (self.b.block(), self.b.block(), self.b.block());
        let throw = |this: &mut Self, count: Value| {
            let (signature, args) = (Signature::new(&[Type::I64], &[]), [count]);
            let call = Call::new(this.hosts.throw_new, &signature, &args);
            let invoked = this.b.invoke(if ty == Type::REF { call.throws_reference() } else { call }, next, pad);
            this.b.set(thrown, invoked.exception);
            this.b.set(left, count);
        };
        throw(self, self.b.constant(Type::I64, 2));
        self.b.switch_to(pad);
        let (mut exception, count) = (self.b.get(thrown), self.b.get(left));
        match self.choose.within(0..=3) {
            1 => {
                let (ours, negative) = (self.b.block(), self.b.icmp(IntCond::Slt, count, 0));
                self.b.branch(negative, next, ours);
                self.b.switch_to(ours);
            }
            2 => self.repeat(|_| {}),
            3 if ty == Type::PTR => {
                let bits = self.b.bitcast(self.word, exception);
                exception = self.b.and(bits, -8);
            }
            _ => {}
        }
        let object = self.b.bitcast(Type::REF, exception);
        let recent = self.scope.recent.len();
        self.observe(object);
        self.scope.recent.truncate(recent);
        let (fewer, again) = (self.b.sub(count, 1), self.b.icmp(IntCond::Sgt, count, 0));
        self.b.branch(again, retry, next);
        self.b.switch_to(retry);
        throw(self, fewer);
        self.b.switch_to(next);
    }
}
