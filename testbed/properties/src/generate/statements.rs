//! What blocks do: assignments, effects, and small structured branches and loops.

use tiedown::mir::builder::{Call, Value, Variable};
use tiedown::mir::{Block, Flags, IntCond, Opcode, Signature, SourcePos, TrapCode, Type};

use super::Generator;
use super::expressions::is_number;
use super::memory::Address;
use crate::choices::Choices;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Statement {
    Assign,
    Rotate,
    Observe,
    Store,
    Atomic,
    Bulk,
    DynamicRegion,
    Call,
    Throw,
    Diamond,
    Either,
    Loop,
    While,
    Walk,
    GuardedDivision,
    Trap,
    SetPartial,
    Pinned,
    Frame,
    New,
    Collect,
    Inspect,
    Derive,
    Link,
    Follow,
    Addresses,
    KnownCast,
    NullTest,
    Catch,
    Narrow,
    Fault,
    Continue,
    Compressed,
    Patch,
    Pattern,
    Optimisable,
}

/// Each statement as often as it is to be likely. One that this program lacks leaves a gap, so the others keep their bytes.
pub(super) fn subset(choose: &mut Choices<'_>, references: bool) -> Vec<Option<Statement>> {
    use Statement::*;
    let plain =
        [(Assign, 8), (Rotate, 2), (Observe, 3), (Store, 4), (Atomic, 1), (Bulk, 1), (DynamicRegion, 1), (Call, 3)];
    let control = [
        (Throw, 1),
        (Diamond, 3),
        (Either, 2),
        (Loop, 2),
        (While, 1),
        (Walk, 2),
        (GuardedDivision, 1),
        (SetPartial, 1),
        (Pinned, 1),
        (Frame, 1),
        (Narrow, 1),
        (Patch, 1),
        (Pattern, 4),
        (Optimisable, 5),
    ];
    let objects = [(New, 2), (Collect, 4), (Inspect, 2), (Derive, 5), (Link, 2), (Follow, 1)];
    let objects = objects.into_iter().chain([
        (Addresses, 4),
        (KnownCast, 1),
        (NullTest, 1),
        (Catch, 1),
        (Continue, 2),
        (Compressed, 2),
    ]);
    let mut all =
        vec![Some(Assign), Some(Assign), choose.one_in(16).then_some(Trap), choose.one_in(6).then_some(Fault)];
    for (statement, weight) in plain.into_iter().chain(control).chain(objects.filter(|_| references)) {
        all.extend(std::iter::repeat_n((!choose.one_in(3)).then_some(statement), weight));
    }
    all.extend(references.then_some(Some(Collect)));
    all
}

impl Generator<'_> {
    /// Up to `most` statements.
    pub(super) fn statements(&mut self, most: usize) {
        (0..self.choose.within(0..=most)).for_each(|_| self.any_statement());
    }

    pub(super) fn any_statement(&mut self) {
        let statement = loop {
            if let Some(statement) = self.choose.pick(&self.statements) {
                break statement;
            }
        };
        self.spend(1);
        if self.choose.one_in(8) {
            self.b.set_position(SourcePos(self.choose.within(0..=9) as u32));
        }
        self.scope.nesting += 1;
        self.statement(statement);
        self.scope.nesting -= 1;
    }

    fn statement(&mut self, statement: Statement) {
        let nests = self.scope.nesting <= 2;
        match statement {
            Statement::Rotate => self.rotate(),
            Statement::Observe => {
                let ty = self.number_type();
                let value = self.expression(ty, 3);
                self.observe(value);
            }
            Statement::Store => self.store(),
            Statement::Atomic => self.atomic(),
            Statement::Bulk => self.bulk(),
            Statement::DynamicRegion if nests && self.scope.allocates_on_stack => self.dynamic_region(),
            Statement::Call => self.call(),
            Statement::Throw => self.perhaps_throw(None),
            Statement::Diamond if nests => self.diamond(),
            Statement::Either if self.choose.one_in(2) => self.either_again(),
            Statement::Either => self.either(),
            Statement::Loop if nests && self.can_afford(40) => self.counted_loop(),
            Statement::While if nests && self.can_afford(40) => self.while_loop(),
            Statement::Walk if self.choose.one_in(4) => self.read_after_two_ways_in(),
            Statement::Walk if nests && self.can_afford(40) => self.walk(),
            Statement::GuardedDivision => self.guarded_division(),
            Statement::Trap => self.perhaps_trap(),
            Statement::SetPartial => self.set_partial(),
            Statement::Pinned if self.pins => {
                let (old, new) = (self.b.get_pinned(self.word, 0), self.expression(self.word, 1));
                self.b.set_pinned(new, 0);
                self.keep(old);
            }
            Statement::Frame => self.frame_statement(),
            Statement::New if self.can_afford(40) => {
                let object = self.new_object();
                self.keep(object);
            }
            Statement::Collect => self.collect(),
            Statement::Inspect => self.inspect(),
            Statement::Derive => self.assign_derived(),
            Statement::Link => self.link(),
            Statement::Follow if nests => self.follow(),
            Statement::Addresses if nests && self.can_afford(40) => self.depend_on_addresses(),
            Statement::KnownCast if self.has_jit => self.cast_a_known_number(),
            Statement::NullTest if self.has_jit => self.read_behind_a_null_test(),
            Statement::Catch if self.has_jit && self.can_afford(120) => self.catch_objects(),
            Statement::Fault if self.has_jit => self.perhaps_fault(),
            Statement::Continue if nests && self.has_jit => self.check_by_fault(),
            Statement::Compressed if nests && self.has_jit && self.can_afford(40) => self.carry_compressed(),
            Statement::Patch if nests && self.has_jit => self.patch_a_constant(),
            Statement::Pattern if self.can_afford(40) => self.pattern(),
            Statement::Optimisable if nests && self.can_afford(60) => self.optimisable(),
            Statement::Narrow => self.pass_narrow_values(),
            _ => {
                let ((ty, variable), depth) = (self.choose.pick(&self.scope.variables), self.choose.within(0..=3));
                let value = self.expression(ty, depth);
                self.b.set(variable, value);
            }
        }
    }

    /// Puts `value` where it will be seen: in a variable of its type, or else in any integer one.
    pub(super) fn keep(&mut self, value: Value) {
        self.scope.recent.push(value);
        let ty = self.b.type_of(value);
        let variables = self.scope.variables.iter().copied();
        if let Some((_, variable)) = self.choose.pick_any(variables.clone().filter(|(own, _)| *own == ty)) {
            self.b.set(variable, value);
        } else if let Some((ty, variable)) =
            self.choose.pick_any(variables.filter(|(own, _)| own.is_int() && !own.is_vector()))
        {
            let number = self.summary(value, false);
            let number = self.resize(number, ty);
            self.b.set(variable, number);
        }
    }

    /// The low 64 bits of a scalar number.
    pub(super) fn low_bits(&mut self, value: Value) -> Value {
        let ty = self.b.type_of(value);
        let integer = Type::int(self.bits(ty)).unwrap_or(ty);
        let value = if ty.is_float() { self.b.operation(Opcode::BITCAST, integer, &[value]) } else { value };
        match integer {
            Type::I64 => value,
            Type::I128 => self.b.operation(Opcode::TRUNC, Type::I64, &[value]),
            _ => self.b.operation(Opcode::ZEXT, Type::I64, &[value]),
        }
    }

    /// An `i64` that depends on every bit of a number, or on what a pointer leads to: all of that if `thorough`.
    pub(super) fn summary(&mut self, value: Value, thorough: bool) -> Value {
        let ty = self.b.type_of(value);
        let mut parts = Vec::new();
        for index in 0..i64::from(ty.lanes()) {
            let lane = if ty.is_vector() { self.b.extract_lane(value, index) } else { value };
            let lane = self.settled(lane);
            parts.push(match ty.is_pointer() {
                true if thorough => self.digest(lane),
                true => self.b.load(Type::I64, lane, 16),
                false => self.low_bits(lane),
            });
            if ty.lane() == Type::I128 {
                let high = self.b.lshr(lane, 64);
                parts.push(self.low_bits(high));
            }
        }
        let mix = |sum, part| {
            let turned = self.b.rotl(sum, 9);
            self.b.add(turned, part)
        };
        parts.into_iter().reduce(mix).unwrap_or(value)
    }

    pub(super) fn observe(&mut self, value: Value) {
        let (signature, args) = (Signature::new(&[Type::I64], &[]), [self.summary(value, true)]);
        let call = Call::new(self.hosts.observe, &signature, &args);
        self.b.call_with(if self.choose.one_in(3) { call } else { call.leaf() });
    }

    /// Moves the variables of one type round by one, which in a loop makes phis that read each other.
    fn rotate(&mut self) {
        let (ty, _) = self.choose.pick(&self.scope.variables);
        let alike = self.scope.variables.iter().filter(|(own, _)| *own == ty).map(|&(_, variable)| variable);
        let variables: Vec<_> = alike.take(self.choose.within(2..=6)).collect();
        let mut values: Vec<_> = variables.iter().map(|&variable| self.b.get(variable)).collect();
        values.rotate_left(1);
        variables.into_iter().zip(values).for_each(|(variable, value)| self.b.set(variable, value));
    }

    /// Fills a block whose values may not be used after it.
    pub(super) fn arm(&mut self, block: Block, next: Block, body: impl FnOnce(&mut Self)) {
        let recent = self.scope.recent.len();
        self.b.switch_to(block);
        body(self);
        self.b.jump(next);
        self.scope.recent.truncate(recent);
    }

    pub(super) fn only_if(&mut self, condition: Value, body: impl FnOnce(&mut Self)) {
        let (then, next) = (self.any_block(), self.b.block());
        self.branch(condition, then, next);
        self.arm(then, next, body);
        self.b.switch_to(next);
    }

    fn diamond(&mut self) {
        let condition = self.condition_for(Type::I1, 2);
        if self.choose.one_in(2) {
            return self.only_if(condition, |this| this.statements(2));
        }
        let (arms, next) = ([self.any_block(), self.any_block()], self.b.block());
        self.branch(condition, arms[0], arms[1]);
        arms.into_iter().for_each(|arm| self.arm(arm, next, |this| this.statements(2)));
        self.b.switch_to(next);
    }

    /// Two short arms that assign one variable. A load keeps them from becoming a select, but not from predication.
    fn either(&mut self) {
        let ((ty, variable), condition) = (self.choose.pick(&self.scope.variables), self.condition_for(Type::I1, 1));
        let may_load = is_number(ty) && ty.bytes(self.word) <= 8;
        self.assign_either(condition, variable, |this, _, address| match may_load && this.choose.one_in(2) {
            true => this.b.with(Flags::aligned(8)).load(ty, address.base, address.offset),
            false => this.expression(ty, 0),
        });
    }

    /// The same in a loop, where the condition is still reading the variable's register when an arm could write it.
    fn either_again(&mut self) {
        let [variable, count] = [(); 2].map(|()| {
            let (variable, first) = (self.b.variable(Type::I32), self.expression(Type::I32, 0));
            self.b.set(variable, first);
            variable
        });
        self.repeat(|this| {
            let (old, counted, loading) = (this.b.get(variable), this.b.get(count), this.choose.within(0..=1));
            let mixed = this.b.xor(counted, old);
            let scaled = this.b.mul(mixed, 31);
            let hash = this.b.add(scaled, old);
            let bit = this.b.and(hash, 32);
            let condition = this.b.icmp(IntCond::Ne, bit, 0);
            this.assign_either(condition, variable, |this, arm, address| match arm == loading {
                true => this.b.with(Flags::aligned(8)).load(Type::I32, address.base, address.offset),
                false => this.b.add(counted, this.choose.within(1..=99) as i64),
            });
            // The call also keeps this block from being copied into the arms.
            let new = this.b.get(variable);
            this.observe(new);
            let next = this.b.add(counted, 77);
            this.b.set(count, next);
        });
    }

    /// `value` gets the arm's number, and an address that it may load from.
    fn assign_either(
        &mut self,
        condition: Value,
        variable: Variable,
        value: impl Fn(&mut Self, usize, Address) -> Value,
    ) {
        let (arms, next, address) = ([self.b.block(), self.b.block()], self.b.block(), self.address(8, true, 0));
        self.branch(condition, arms[0], arms[1]);
        for (index, arm) in arms.into_iter().enumerate() {
            self.arm(arm, next, |this| {
                let value = value(this, index, address);
                this.b.set(variable, value);
            });
        }
        self.b.switch_to(next);
    }

    /// Runs `body` three times, in a loop that adds nothing else.
    pub(super) fn repeat(&mut self, body: impl FnOnce(&mut Self)) {
        self.repeat_from(|this, top| this.b.jump(top), body);
    }

    /// The same, where `enter` goes to the loop's first block.
    pub(super) fn repeat_from(&mut self, enter: impl FnOnce(&mut Self, Block), body: impl FnOnce(&mut Self)) {
        let (left, top, next) = (self.b.variable(Type::I32), self.b.block(), self.b.block());
        self.b.set(left, 3);
        enter(self, top);
        self.b.switch_to(top);
        self.scope.repeats *= 3;
        body(self);
        self.scope.repeats /= 3;
        let count = self.b.get(left);
        let (fewer, again) = (self.b.sub(count, 1), self.b.icmp(IntCond::Sgt, count, 1));
        self.b.set(left, fewer);
        self.b.branch(again, top, next);
        self.b.switch_to(next);
    }

    fn counted_loop(&mut self) {
        let (ty, trips) = (self.choose.pick(&[Type::I32, self.word, Type::I8]), self.choose.within(1..=4));
        let mut end = self.b.constant(ty, trips as i64);
        if self.choose.one_in(2) {
            let limit = self.expression(ty, 1);
            let limit = self.b.and(limit, 3);
            end = self.b.add(limit, 1);
        }
        let (counter, down) = (self.b.variable(ty), self.choose.one_in(3));
        let (first, step, last) =
            if down { (end, -1, self.b.constant(ty, 0)) } else { (self.b.constant(ty, 0), 1, end) };
        self.b.set(counter, first);
        let (body, next) = (self.b.block(), self.b.block());
        self.b.jump(body);
        self.b.switch_to(body);
        let count = self.b.get(counter);
        let stepped = self.b.add(count, step);
        self.scope.recent.extend([count, stepped]);
        self.scope.repeats *= 4;
        self.statements(4);
        self.scope.repeats /= 4;
        self.b.set(counter, stepped);
        let conditions =
            if down { [IntCond::Ne, IntCond::Sgt, IntCond::Ugt] } else { [IntCond::Ne, IntCond::Slt, IntCond::Ult] };
        let again = self.b.icmp(self.choose.pick(&conditions), stepped, last);
        self.branch(again, body, next);
        self.b.switch_to(next);
    }

    /// A loop with its test at the top, in a short block whose phis read each other: a tail worth duplicating.
    fn while_loop(&mut self) {
        let (left, trips) = (self.b.variable(Type::I32), self.expression(Type::I32, 0));
        let trips = self.b.and(trips, 3);
        self.b.set(left, trips);
        let (top, body, next) = (self.b.block(), self.b.block(), self.b.block());
        self.b.jump(top);
        self.b.switch_to(top);
        let (count, other) = (self.b.get(left), self.expression(Type::I32, 0));
        let (sum, more) = (self.b.add(count, other), self.b.icmp(IntCond::Ne, count, 0));
        self.scope.recent.push(sum);
        self.branch(more, body, next);
        self.arm(body, top, |this| {
            let fewer = this.b.sub(count, 1);
            this.b.set(left, fewer);
            this.rotate();
            this.scope.repeats *= 4;
            this.statements(1);
            this.scope.repeats /= 4;
        });
        self.b.switch_to(next);
        self.observe(sum);
    }

    fn scalar_number_type(&mut self) -> Type {
        Some(self.number_type().lane()).filter(|&ty| is_number(ty) && self.has_routines(ty)).unwrap_or(Type::I32)
    }

    /// A division that would trap if a pass took it out from behind its test.
    fn guarded_division(&mut self) {
        let ty = self.scalar_number_type();
        let (a, b) = (self.expression(ty, 1), self.expression(ty, 1));
        let safe = self.b.icmp(IntCond::Sgt, b, 0);
        self.only_if(safe, |this| {
            let opcode = this.choose.pick(&[Opcode::UDIV, Opcode::SDIV, Opcode::UREM, Opcode::SREM]);
            let result = this.b.with(this.choose.pick(&[Flags::NONE, Flags::UNCHECKED])).binary(opcode, a, b);
            this.keep(result);
        });
    }

    /// Operations whose values are unknown, of which only something that is known anyway can be kept.
    fn frame_statement(&mut self) {
        let opcode = self.choose.pick(&[Opcode::FRAME_ADDRESS, Opcode::RETURN_ADDRESS, Opcode::IMPLICIT_DEF]);
        let value = self.b.operation(opcode, Type::PTR, &[]);
        let null = self.b.icmp(IntCond::Eq, value, 0);
        if opcode != Opcode::IMPLICIT_DEF {
            return self.keep(null);
        }
        let never = self.b.and(null, 0);
        let (dead, next) = (self.any_block(), self.b.block());
        self.branch(never, dead, next);
        self.b.switch_to(dead);
        self.b.unreachable();
        self.b.switch_to(next);
    }

    fn perhaps_trap(&mut self) {
        let ty = self.scalar_number_type();
        let (a, b) = (self.expression(ty, 1), self.expression(ty, 1));
        if self.choose.one_in(2) {
            let equal = self.b.icmp(IntCond::Eq, a, b);
            return self.b.trap_if(equal, TrapCode::MIN);
        }
        self.b.binary(self.choose.pick(&[Opcode::UDIV, Opcode::SDIV, Opcode::UREM, Opcode::SREM]), a, b);
    }

    pub(super) fn make_partial_variables(&mut self) {
        for _ in 0..self.choose.count(1, 3) {
            let (ty, is_set) = (self.any_type(), self.b.variable(Type::I1));
            self.b.set(is_set, 0);
            self.scope.partial.push((ty, self.b.variable(ty), is_set));
        }
    }

    fn set_partial(&mut self) {
        if let Some((ty, variable, is_set)) = self.choose.pick_any(self.scope.partial.iter().copied()) {
            let value = self.expression(ty, 1);
            self.b.set(variable, value);
            self.b.set(is_set, 1);
        }
    }

    /// The value of a variable that may be undefined, or another value where it is.
    pub(super) fn partial_value(&mut self, ty: Type) -> Value {
        let other = self.expression(ty, 0);
        let partial = self.choose.pick_any(self.scope.partial.iter().copied().filter(|(own, ..)| *own == ty));
        let Some((_, variable, is_set)) = partial else { return other };
        let (value, is_set) = (self.b.get(variable), self.b.get(is_set));
        self.b.select(is_set, value, other)
    }
}
