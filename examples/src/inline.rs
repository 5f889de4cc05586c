//! Offers Tiedown the functions that hot code calls directly, and says which are worth inlining.

use std::collections::HashMap;

use tiedown::mir::builder::Builder;
use tiedown::mir::{Inline, MachineFunction, Symbol};
use tiedown::{Callees, Candidate, Context, Result};

use crate::runtime::Vm;
use crate::translate::{self, Entry, Tier, Translation};

/// How many functions are offered, and the most ops that each may have.
const MAX_BODIES: usize = 16;
const MAX_OPS: usize = 256;
/// Down to this depth, a function of this many ops is always inlined.
const SMALL_DEPTH: u32 = 3;
const SMALL_OPS: usize = 48;

/// Each with its number of ops.
struct Bodies(HashMap<Symbol, (Translation, usize)>);

impl Callees for Bodies {
    fn body(&self, symbol: Symbol) -> Option<&MachineFunction> {
        self.0.get(&symbol).map(|(body, _)| &body.function)
    }

    /// Most of a body is checks that will go once it is inlined, so its bytecode is the better measure.
    fn decide(&self, call: &Candidate) -> Inline {
        let is_small = self.0.get(&call.callee).is_some_and(|&(_, ops)| ops <= SMALL_OPS);
        if is_small && call.depth < SMALL_DEPTH { Inline::Always } else { Inline::Hint }
    }
}

/// Inlines into `caller`, which takes on the assumptions of whatever goes in.
pub fn inline(vm: &Vm<'_>, b: &mut Builder, cx: &mut Context, caller: &mut Translation) -> Result<()> {
    let mut bodies = Bodies(HashMap::new());
    while let Some(number) = caller.callees.pop_front().filter(|_| bodies.0.len() < MAX_BODIES) {
        let (symbol, ops) = (vm.tiers.functions[number].symbol, vm.program.functions[number].code.len());
        if !bodies.0.contains_key(&symbol) && ops <= MAX_OPS {
            let body = translate::function(b, vm, symbol, number, Entry::Inlined, Tier::Optimised)?;
            caller.callees.extend(&body.callees);
            bodies.0.insert(symbol, (body, ops));
        }
    }
    caller.function = cx.inline(&caller.function, &bodies)?;
    for symbol in caller.function.inlining.callees() {
        vm.counts.borrow_mut().inlined += 1;
        caller.assumptions.extend(&bodies.0[&symbol].0.assumptions);
    }
    Ok(())
}
