//! Replaces calls with the bodies of their callees.
//!
//! Needs generic MIR whose safepoints are implicit. It works from the top down, one level of calls in each round, until
//! a budget for the caller's growth is spent. [`survey`] says what may be inlined, [`cost`] what is worth it, and
//! [`splice`] does it.

mod cost;
mod module;
mod splice;
mod survey;

use std::collections::hash_map::{Entry, HashMap};
use std::hash::BuildHasher;

pub use module::{empty_unused_functions, inline_module};
use tiedown_mir::analysis::Analyses;
use tiedown_mir::entities::EntityRef;
use tiedown_mir::inlining::enclosing;
use tiedown_mir::limits::MAX_INSTRUCTIONS;
use tiedown_mir::{FastMap, Inline, Inst, MachineFunction, Result, SharedSort, Symbol};

use self::cost::{Estimator, cost_of_call, known_arguments};
use self::splice::Splicer;
use self::survey::Survey;

/// What a body may cost, in instructions, at an ordinary call, with a hint, in a loop, and in cold code.
const ALLOWANCE: u32 = 30;
const HINTED_ALLOWANCE: u32 = 80;
const LOOP_FACTOR: u32 = 4;
const COLD_ALLOWANCE: u32 = 4;
/// The same where no other copy of the body will be needed.
const ONLY_CALL_ALLOWANCE: u32 = 2000;
/// That is not for a body with more calls inlined, or a chain of such functions would be copied again at every link.
const ONLY_CALL_INLINED: usize = 100;
/// A call that runs this often for each entry to its function is in a loop.
const HOT: f32 = 3.0;
/// A caller may grow by this many instructions, and by [`GROWTH_FACTOR`] times its size.
const GROWTH: usize = 4000;
const GROWTH_FACTOR: usize = 3;
/// The same for what the front end insists on, which is still bounded.
const FORCED_GROWTH: usize = 100_000;
/// The bytes of stack objects that a caller may gain, so that recursion reaches about as deep as before.
const FRAME_GROWTH: u64 = 1024;
const FORCED_FRAME_GROWTH: u64 = 1 << 20;
const MAX_ROUNDS: usize = 24;

/// A call that could be inlined.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Candidate {
    /// The function that it was written in.
    pub caller: Symbol,
    /// What it calls.
    pub callee: Symbol,
    /// The front end's name for it.
    pub id: u64,
    /// How many inlined calls it lies in.
    pub depth: u32,
    /// Its own mark, or else its callee's.
    pub hint: Inline,
}

/// Where the inliner finds bodies.
pub trait Callees {
    /// The generic function that `symbol` stands for. Giving it promises that the caller may keep running it, whatever
    /// becomes of the symbol.
    fn body(&self, symbol: Symbol) -> Option<&MachineFunction>;

    /// Whether to inline a call whose callee has a body.
    fn decide(&self, call: &Candidate) -> Inline {
        call.hint
    }

    /// Whether one call is the only use of `symbol`, so that inlining it makes no more code.
    fn has_one_use(&self, _symbol: Symbol) -> bool {
        false
    }
}

impl<S: BuildHasher> Callees for HashMap<Symbol, MachineFunction, S> {
    fn body(&self, symbol: Symbol) -> Option<&MachineFunction> {
        self.get(&symbol)
    }
}

impl Callees for Vec<MachineFunction> {
    fn body(&self, symbol: Symbol) -> Option<&MachineFunction> {
        self.iter().find(|f| same(f.symbol, symbol))
    }
}

/// Whether two handles name one thing, whatever their reach.
fn same(a: Symbol, b: Symbol) -> bool {
    (a.index(), a.stamp()) == (b.index(), b.stamp())
}

/// The inliner, which keeps its buffers between functions.
#[derive(Default)]
pub struct Inliner {
    /// Of the callees that have been met.
    surveys: FastMap<Symbol, Survey>,
    /// What they cost with no argument known, if that is at most [`ONLY_CALL_ALLOWANCE`].
    plain_costs: FastMap<Symbol, Option<u32>>,
    estimator: Estimator,
    splicer: Splicer,
    analyses: Analyses,
}

/// A call that is worth inlining if it runs often enough.
#[derive(Clone, Copy)]
struct Offer<'a> {
    inst: Inst,
    call: Candidate,
    body: &'a MachineFunction,
    decision: Inline,
    /// No other copy of the body will be needed.
    is_last: bool,
    /// How much more than the call the body costs.
    cost: u32,
}

impl Offer<'_> {
    /// What the body may cost outside cold code.
    fn allowance(&self, is_hot: bool) -> u32 {
        let factor = if is_hot { LOOP_FACTOR } else { 1 };
        match self.decision {
            _ if self.is_last => ONLY_CALL_ALLOWANCE,
            Inline::Hint => HINTED_ALLOWANCE * factor,
            _ => ALLOWANCE * factor,
        }
    }
}

/// How much the caller has grown.
#[derive(Default)]
struct Growth {
    insts: usize,
    frame_bytes: u64,
}

impl Inliner {
    /// Inlines calls in `f`, which is valid, and tells whether there were any. Each body is shown to `verify` first.
    pub fn run(
        &mut self,
        f: &mut MachineFunction,
        callees: &dyn Callees,
        verify: &mut dyn FnMut(&MachineFunction) -> Result<()>,
    ) -> Result<bool> {
        self.surveys.clear();
        self.plain_costs.clear();
        self.run_with_surveys(f, callees, verify)
    }

    /// The same, where no body has changed since the last run.
    fn run_with_surveys(
        &mut self,
        f: &mut MachineFunction,
        callees: &dyn Callees,
        verify: &mut dyn FnMut(&MachineFunction) -> Result<()>,
    ) -> Result<bool> {
        let mut caller = Survey::of(f);
        if !caller.takes_bodies {
            return Ok(false);
        }
        let (budget, mut growth) = (GROWTH + GROWTH_FACTOR * caller.size, Growth::default());
        let mut first_new = 0;
        for _ in 0..MAX_ROUNDS {
            let insts = f.layout.iter().flat_map(|&block| f.insts(block)).filter(|inst| inst.index() >= first_new);
            let mut offers = Vec::new();
            for (inst, call, body) in insts.filter_map(|&inst| candidate(f, inst, callees)) {
                let callee = match self.surveys.entry(call.callee) {
                    Entry::Occupied(known) => &*known.into_mut(),
                    Entry::Vacant(new) => new.insert(verify(body).map(|()| Survey::of(body))?),
                };
                let decision = callees.decide(&call);
                if decision != Inline::Never
                    && may_recur(f, inst, &call, decision)
                    && survey::may_inline((f, &caller), inst, (body, callee), decision)
                {
                    let is_last = call.depth == 0
                        && callees.has_one_use(call.callee)
                        && body.inlining.calls().len() <= ONLY_CALL_INLINED;
                    offers.extend(self.priced(f, Offer { inst, call, body, decision, is_last, cost: 0 }));
                }
            }
            if offers.is_empty() {
                break;
            }
            self.analyses.invalidate();
            let frequencies = self.analyses.estimates(f).frequencies;
            let heat = |call: Inst| frequencies.block(f[call].block());
            // The budget goes to the hottest calls first.
            offers.order_by(|a, b| heat(b.inst).total_cmp(&heat(a.inst)));
            let mut chosen = FastMap::default();
            for offer @ Offer { inst, body, decision, .. } in offers {
                let callee = &self.surveys[&offer.call.callee];
                let (most, most_bytes) = match decision {
                    Inline::Always => (budget + FORCED_GROWTH, FORCED_FRAME_GROWTH),
                    _ => (budget, FRAME_GROWTH),
                };
                let added = callee.size + callee.calls * f[inst].num_operands() / 4;
                let is_cold = frequencies.is_cold(f[inst].block());
                if heat(inst) > 0.0
                    && offer.cost <= if is_cold { COLD_ALLOWANCE } else { offer.allowance(heat(inst) > HOT) }
                    && growth.insts + added <= most
                    && f.num_insts() + growth.insts + added <= MAX_INSTRUCTIONS / 4
                    && growth.frame_bytes + callee.frame_bytes <= most_bytes
                    // The bodies that were chosen first have changed the caller.
                    && survey::may_inline((f, &caller), inst, (body, callee), decision)
                {
                    growth =
                        Growth { insts: growth.insts + added, frame_bytes: growth.frame_bytes + callee.frame_bytes };
                    caller.absorb(callee);
                    chosen.insert(inst, body);
                }
            }
            first_new = f.num_insts();
            if chosen.is_empty() {
                break;
            }
            self.splicer.run(f, &chosen);
        }
        Ok(growth.insts > 0)
    }

    /// The offer with its cost, unless that is too much even in a loop.
    fn priced<'a>(&mut self, f: &MachineFunction, offer: Offer<'a>) -> Option<Offer<'a>> {
        if offer.decision == Inline::Always {
            return Some(offer);
        }
        let call = f.call_parts(offer.inst)?;
        let (saved, estimator) = (cost_of_call(&call), &mut self.estimator);
        let cost = if known_arguments(&call).any(|value| value.is_some()) {
            estimator.run(offer.body, known_arguments(&call), saved + offer.allowance(true))?
        } else {
            let plain = || estimator.run(offer.body, std::iter::empty(), ONLY_CALL_ALLOWANCE);
            (*self.plain_costs.entry(offer.call.callee).or_insert_with(plain))?
        };
        Some(Offer { cost: cost.saturating_sub(saved), ..offer }).filter(|offer| offer.cost <= offer.allowance(true))
    }
}

/// What is known of `inst`, if it is a direct call of something that has a body.
fn candidate<'a>(
    f: &MachineFunction,
    inst: Inst,
    callees: &'a dyn Callees,
) -> Option<(Inst, Candidate, &'a MachineFunction)> {
    let call = f.call_parts(inst)?;
    let (site, callee) = (&f.sites[call.site], call.symbol()?);
    let body = callees.body(callee)?;
    let mut outer = enclosing(f.inlining.calls(), f.inlining.position(f[inst].pos).scope);
    let (depth, caller) = (outer.clone().count() as u32, outer.next().map_or(f.symbol, |call| call.callee));
    let hint = if site.inline == Inline::Auto { body.inline } else { site.inline };
    Some((inst, Candidate { caller, callee, id: site.id, depth, hint }, body))
}

/// A function goes into itself only if that is asked for, and then once.
fn may_recur(f: &MachineFunction, inst: Inst, call: &Candidate, decision: Inline) -> bool {
    let outer = enclosing(f.inlining.calls(), f.inlining.position(f[inst].pos).scope).map(|call| call.callee);
    outer.chain([f.symbol]).filter(|&active| same(active, call.callee)).count() <= usize::from(decision != Inline::Auto)
}
