//! The calls that attributes ask for: to a profiler on entry and exit, and to a function in place of a trap.

use tiedown_mir::builder::Call;
use tiedown_mir::{Operand, Result, Signature, TrapCode, Type};

use super::calls::Parsed;
use crate::Reader;
use crate::attributes::Request;
use crate::globals::name_in;
use crate::types::Ty;

const SIGTRAP: i64 = 5;

impl Reader<'_> {
    #[inline]
    pub(super) fn call_hook(&mut self, hook: Request) -> Result<()> {
        let Some(note) = self.groups.find(self.body.attributes, hook) else { return Ok(()) };
        let name = name_in(note.value);
        let mut args = Vec::new();
        // `mcount` and its kin find these in the frame instead.
        if matches!(&*name, "__cyg_profile_func_enter" | "__cyg_profile_func_exit") {
            args = vec![self.b.function().symbol.into(), self.b.return_address()];
        }
        let (routine, signature) = (self.routine(&name)?, Signature::new(&[Type::PTR; 2][..args.len()], &[]));
        self.b.call_with(Call::new(routine, &signature, &args).leaf());
        Ok(())
    }

    /// `llvm.trap` and its kin. After a breakpoint the program `goes_on`.
    pub(super) fn trap(&mut self, call: &mut Parsed, goes_on: bool) -> Result<()> {
        self.mark_cold();
        call.attributes.gc_leaf = true;
        if let Some(note) = self.groups.find(call.attributes, Request::TrapFunction) {
            let routine = self.routine(&name_in(note.value))?;
            let code = self.body.stack.first().copied().map(|code| (Ty::I32, self.resize(code, 8, Type::I32, false)));
            return self.call_routine(call, routine, code.as_slice());
        }
        if goes_on {
            let raise = self.routine("raise")?;
            return self.call_routine(call, raise, &[(Ty::I32, Operand::Const(Type::I32, SIGTRAP))]);
        }
        self.b.trap(TrapCode::MIN);
        Ok(())
    }
}
