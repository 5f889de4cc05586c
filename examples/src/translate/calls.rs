//! Calls and guards: the places where a frame can go back to the interpreter.

use tiedown::mir::builder::{Call, Value};
use tiedown::mir::{IntCond, Region, Signature, Type};

use super::{SHAPES, Tier, Translator, slot};
use crate::bytecode::{MAX_PARAMS, Operator, Reg};
use crate::deopt::{Moment, saved_registers, site_id};
use crate::heap;
use crate::profile::Seen;

impl Translator<'_, '_> {
    pub(super) fn call_interpreter(&mut self) {
        let mut arguments: Vec<_> = (0..=MAX_PARAMS).map(|index| self.b.param(index)).collect();
        arguments.push(self.address(self.vm));
        let result = self.b.call(self.host.interpret, &self.signature(&arguments, &[Type::REF]), &arguments);
        self.b.ret(&[result.value()]);
    }

    /// `values` holds the closure, then the arguments.
    pub(super) fn call_closure(&mut self, values: &[Reg]) -> Value {
        let closure = self.object(values[0], heap::closure_header(values.len() - 1));
        let code = match self.expected_callee(values[0], closure) {
            Some(callee) => {
                self.callees.push_back(callee);
                self.vm.tiers.functions[callee].symbol.into()
            }
            None => self.b.in_region(SHAPES).load(Type::PTR, closure, slot(heap::CODE)),
        };
        let mut arguments = [self.b.undefined(Type::REF); 1 + MAX_PARAMS];
        arguments.iter_mut().zip(values).for_each(|(argument, &reg)| *argument = self.get(reg, Type::REF));
        self.call_with_state(code, &arguments, &[Type::REF], &[Region::ANY])
    }

    /// The function that a closure is of, if the closure is a constant or this call has only ever met one.
    fn expected_callee(&mut self, reg: Reg, closure: Value) -> Option<usize> {
        if let Some(constant) = self.register(reg).constant {
            return constant.function();
        }
        let (Seen::Callee(callee), Tier::Optimised) = (self.seen(), self.tier) else { return None };
        self.assume_op();
        let found = self.b.in_region(SHAPES).load(Type::I64, closure, slot(heap::FUNCTION));
        let is_expected = self.b.icmp(IntCond::Eq, found, heap::Value::int(callee as i64).0);
        self.guard(is_expected);
        Some(callee)
    }

    /// A call during which this code may be invalidated. Its state also serves if the callee is inlined.
    pub(super) fn call_with_state(
        &mut self,
        callee: Value,
        arguments: &[Value],
        results: &[Type],
        writes: &[Region],
    ) -> Value {
        let signature = self.signature(arguments, results);
        let call = Call::new(callee, &signature, arguments).writes(writes);
        if self.tier == Tier::Baseline {
            return self.b.call_with(call).value();
        }
        let (id, state) = (site_id(self.number, self.pc), self.state(Moment::After));
        self.b.call_with(call.id(id).deopt(&state).invalidatable()).value()
    }

    /// Leaves an operator to the runtime. The call is a safepoint, as any call is unless it says otherwise, but it
    /// changes nothing that the code has read.
    pub(super) fn apply(&mut self, operator: Operator, left: Reg, right: Reg) -> Value {
        let [operator, line] =
            [operator as i64, self.function.lines[self.pc].into()].map(|n| self.b.constant(Type::I32, n));
        let arguments = [self.address(self.vm), operator, self.get(left, Type::REF), self.get(right, Type::REF), line];
        self.call_with_state(self.host.apply.into(), &arguments, &[Type::REF], &[])
    }

    /// Goes on only if `holds`. Otherwise the interpreter finishes the function from the current op, and then any that
    /// it is inlined into.
    pub(super) fn guard(&mut self, mut holds: Value) {
        if self.vm.settings.fail_every.is_some() {
            let left = self.bump(&self.vm.tiers.countdown, -1);
            let spared = self.b.icmp(IntCond::Sgt, left, 0);
            holds = self.b.and(holds, spared);
        }
        let (arguments, state) = ([self.address(self.vm)], self.state(Moment::Before));
        let signature = self.signature(&arguments, &[Type::REF]);
        let handler = Call::new(self.host.guard_failed, &signature, &arguments);
        self.b.guard(holds, handler.id(site_id(self.number, self.pc)).deopt(&state).finishes_callers());
    }

    pub(super) fn signature(&self, arguments: &[Value], results: &[Type]) -> Signature {
        Signature::new(&Vec::from_iter(arguments.iter().map(|&argument| self.b.type_of(argument))), results)
    }

    fn state(&mut self, moment: Moment) -> Vec<Value> {
        let (vm, saved) = (self.address(self.vm), saved_registers(self.vm, self.number, self.pc, moment));
        [vm].into_iter().chain(saved.into_iter().map(|reg| self.get(reg, self.register(reg).ty))).collect()
    }
}
