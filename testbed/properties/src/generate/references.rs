//! Objects, derived pointers and deopt state.

use tiedown::mir::builder::{Call, Value, Variable};
use tiedown::mir::{IntCond, Opcode, Signature, Type};

use super::Generator;
use crate::run::{HASH_FACTOR, MAX_TYPED_VALUES, types_as_id};

/// A variable for a derived pointer, and one for its distance from its object.
#[derive(Clone, Copy)]
pub(super) struct Derived {
    ty: Type,
    pointer: Variable,
    distance: Variable,
}

/// What `@new` counts for, so that the heap does not fill.
pub(super) const NEW_COST: usize = 40;

impl Generator<'_> {
    pub(super) fn has_objects(&self) -> bool {
        self.scope.variables.iter().any(|(ty, _)| *ty == Type::REF)
    }

    pub(super) fn need_an_object(&mut self) {
        if self.references && !self.has_objects() {
            let object = self.new_object();
            self.add_variable(object);
        }
    }

    pub(super) fn new_object(&mut self) -> Value {
        self.spend(NEW_COST);
        self.scope.collects = true;
        let object = self.b.call(self.hosts.new, &Signature::new(&[], &[Type::REF]), &[]).value();
        self.b.store(self.b.constant(Type::I64, self.choose.number() ^ self.scope.cost as i64), object, 16);
        object
    }

    /// A reference to an object, or a vector of them.
    pub(super) fn object(&mut self, ty: Type, depth: usize) -> Value {
        match self.choose.within(0..=7) {
            3 if depth > 0 => self.selection(ty, depth - 1),
            4 | 5 if ty.is_vector() => self.of_lanes(ty, depth),
            4 if depth > 0 => {
                let (holder, other) = (self.object(ty, depth - 1), self.object(ty, 0));
                let field = self.b.load(Type::REF, holder, 0);
                let null = self.b.icmp(IntCond::Eq, field, 0);
                self.b.select(null, other, field)
            }
            5 if depth > 0 && self.types.iter().any(|ty| ty.is_vector()) => {
                let (vector, index) = (self.object(ty.vector(2), depth - 1), self.lane_index(0));
                self.b.extract_lane(vector, index)
            }
            6 if depth > 0 && !ty.is_vector() => self.partial_value(ty),
            7 if depth > 0 => {
                let (pointer, _) = self.derived(ty, depth - 1);
                self.b.base_of(pointer)
            }
            _ => self.existing(ty).unwrap_or_else(|| {
                let lanes: Vec<_> = (0..ty.lanes()).map(|_| self.object(Type::REF, 0)).collect();
                self.b.build_vector(&lanes)
            }),
        }
    }

    /// A derived pointer with its distance from its object, which may be far outside.
    fn derived(&mut self, ty: Type, depth: usize) -> (Value, Value) {
        let offsets = ty.with_lane(self.word);
        let known = self.choose.pick_any(self.scope.derived.iter().copied().filter(|derived| derived.ty == ty));
        match (self.choose.within(0..=7), known) {
            (1..=3, Some(derived)) => (self.b.get(derived.pointer), self.b.get(derived.distance)),
            (4 | 5, _) if depth > 0 => {
                let (pointer, distance) = self.derived(ty, depth - 1);
                let step = if self.choose.one_in(2) { self.expression(offsets, 0) } else { self.constant(offsets) };
                (self.b.ptr_add(pointer, step), self.b.add(distance, step))
            }
            (6, _) if depth > 0 => {
                let (a, b) = (self.derived(ty, depth - 1), self.derived(ty, depth - 1));
                let condition = self.condition_for(ty, 0);
                (self.b.select(condition, a.0, b.0), self.b.select(condition, a.1, b.1))
            }
            (7, _) if depth > 0 && ty.is_vector() => {
                let (vector, lane) = (self.derived(ty, depth - 1), self.derived(Type::REF, depth - 1));
                let index = self.lane_index(0);
                (self.b.insert_lane(vector.0, lane.0, index), self.b.insert_lane(vector.1, lane.1, index))
            }
            (7, _) if depth > 0 && self.scope.derived.iter().any(|derived| derived.ty.is_vector()) => {
                let (vector, index) = (self.derived(ty.vector(2), depth - 1), self.lane_index(0));
                (self.b.extract_lane(vector.0, index), self.b.extract_lane(vector.1, index))
            }
            (7, _) if depth > 0 => {
                let (object, step) = (self.object(ty, 0), self.constant(offsets));
                let number = self.b.operation(Opcode::BITCAST, offsets, &[object]);
                let moved = self.b.add(number, step);
                let pointer = self.b.operation(Opcode::BITCAST, ty, &[moved]);
                (self.b.derive(pointer, object), step)
            }
            _ => (self.object(ty, 0), self.b.constant(offsets, 0)),
        }
    }

    /// A pointer to the start of an object, to reach its data with. It may be derived, so it goes nowhere else.
    pub(super) fn anchor(&mut self, depth: usize) -> Value {
        let (pointer, distance) = self.derived(Type::REF, depth);
        if distance.number() == Some(0) {
            return pointer;
        }
        let back = self.b.neg(distance);
        self.b.ptr_add(pointer, back)
    }

    /// The distance between two pointers into one object, taken as integers.
    pub(super) fn derived_distance(&mut self, depth: usize) -> Value {
        let ((from, _), step) = (self.derived(Type::REF, depth.min(1)), self.expression(self.word, 0));
        let to = self.b.ptr_add(from, step);
        let [from, to] = [from, to].map(|pointer| self.b.operation(Opcode::BITCAST, self.word, &[pointer]));
        self.b.sub(to, from)
    }

    pub(super) fn make_derived_variables(&mut self) {
        for _ in 0..if self.references { self.choose.count(2, 10) } else { 0 } {
            let vector = self.types.iter().any(|ty| ty.is_vector()) && self.choose.one_in(3);
            let ty = if vector { Type::REF.vector(2) } else { Type::REF };
            let derived =
                Derived { ty, pointer: self.b.variable(ty), distance: self.b.variable(ty.with_lane(self.word)) };
            self.set_derived(derived);
            self.scope.derived.push(derived);
        }
    }

    fn set_derived(&mut self, variables: Derived) {
        let (pointer, distance) = self.derived(variables.ty, 2);
        self.b.set(variables.pointer, pointer);
        self.b.set(variables.distance, distance);
    }

    pub(super) fn assign_derived(&mut self) {
        if let Some(derived) = self.choose.pick_any(self.scope.derived.iter().copied()) {
            self.set_derived(derived);
        }
    }

    /// The data that each derived variable leads to.
    pub(super) fn derived_contents(&mut self) -> Vec<Value> {
        let contents = |derived: Derived| {
            let (pointer, distance) = (self.b.get(derived.pointer), self.b.get(derived.distance));
            let back = self.b.neg(distance);
            self.b.ptr_add(pointer, back)
        };
        self.scope.derived.clone().into_iter().map(contents).collect()
    }

    pub(super) fn link(&mut self) {
        let holder = self.anchor(1);
        let field = if self.choose.one_in(5) { self.b.constant(Type::REF, 0) } else { self.object(Type::REF, 1) };
        self.b.store(field, holder, 0);
    }

    /// Reads through a field only if it is not null, which no pass may do sooner.
    pub(super) fn follow(&mut self) {
        let holder = self.object(Type::REF, 1);
        let field = self.b.load(Type::REF, holder, 0);
        let present = self.b.icmp(IntCond::Ne, field, 0);
        self.only_if(present, |this| {
            this.statements(1);
            let data = this.b.load(Type::I32, field, 16);
            this.keep(data);
        });
    }

    pub(super) fn collect(&mut self) {
        self.call_host(self.hosts.collect, &[]);
    }

    /// Some values with their hash, for a call that collects.
    pub(super) fn deopt_state(&mut self) -> (Vec<Value>, Value) {
        let (mut values, mut hash) = (Vec::new(), self.b.constant(Type::I64, 0));
        for _ in 0..self.choose.count(4, if self.has_jit { 24 } else { MAX_TYPED_VALUES }) {
            // An `i128` is recorded as two values.
            let ty = Some(self.any_type().lane()).filter(|&ty| ty != Type::I128).unwrap_or(Type::I64);
            let value = self.expression(ty, 1);
            let value = self.settled(value);
            let number = if ty.is_pointer() { self.b.load(Type::I64, value, 16) } else { self.low_bits(value) };
            let scaled = self.b.mul(hash, HASH_FACTOR as i64);
            hash = self.b.add(scaled, number);
            values.push(value);
        }
        self.scope.collects = true;
        (values, hash)
    }

    /// Has the runtime read deopt values, and compare them with a hash that the code makes.
    pub(super) fn inspect(&mut self) {
        let (values, hash) = self.deopt_state();
        let (signature, args) = (Signature::new(&[Type::I64], &[]), [hash]);
        let id = if self.has_jit { 0 } else { types_as_id(values.iter().map(|&value| self.b.type_of(value))) };
        let call = Call::new(self.hosts.inspect, &signature, &args).deopt(&values).id(id);
        self.b.call_with(if self.choose.one_in(6) { call.gc_transition() } else { call });
    }
}
