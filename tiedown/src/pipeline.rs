//! The pipeline: which passes run, in which order, and why that order.

use std::sync::Arc;

use tiedown_mir::target::Phase;
use tiedown_mir::{Error, OptLevel, Options, Pass, Result, SharedSort, Stage, Target};
use tiedown_statepoint::{PlacePolls, Polls};

type Factory = Arc<dyn Fn() -> Box<dyn Pass> + Send + Sync>;

/// One row of [`STANDARD`].
enum Row {
    /// A pass of every tier, with what goes wrong without it.
    Required(fn() -> Box<dyn Pass>, &'static str),
    /// A pass of `-O2` and `-O3`.
    Optimising(fn() -> Box<dyn Pass>),
    /// A pass of `-O3` alone.
    Top(fn() -> Box<dyn Pass>),
    /// The same, which is skipped unless the latest run of one of these passes changed something.
    After(&'static [&'static str], fn() -> Box<dyn Pass>),
    /// The target's own passes.
    Target(Phase),
}

impl Row {
    fn runs_at(&self, level: OptLevel) -> bool {
        match self {
            Row::Optimising(_) => level != OptLevel::O0,
            Row::Top(_) | Row::After(..) => level == OptLevel::O3,
            Row::Required(..) | Row::Target(_) => true,
        }
    }
}

fn make<P: Pass + Default + 'static>() -> Box<dyn Pass> {
    Box::new(P::default())
}

const COPYING: &[&str] = &["unroll-loops", "peel-loops"];
/// What makes it worth searching for loads and checks a second time.
const UNCOVERING: &[&str] = &["unroll-loops", "peel-loops", "promote-stack", "unbox-phis"];
/// `simplify` counts as having changed something whenever it ran.
const SIMPLIFYING: &[&str] = &["simplify"];

const STANDARD: &[Row] = &[
    Row::Required(make::<tiedown_opt::Scalarise>, "selection takes only the vectors that the target has"),
    Row::Required(make::<tiedown_opt::PromoteReferences>, "a collector would miss references in private stack objects"),
    Row::Optimising(make::<tiedown_opt::PromoteStack>),
    Row::Optimising(make::<tiedown_opt::Simplify>),
    Row::Optimising(make::<tiedown_opt::DeadCode>),
    Row::Optimising(make::<tiedown_opt::FoldBranches>),
    // Values leave memory.
    Row::Top(make::<tiedown_opt::SplitAggregates>),
    Row::Top(make::<tiedown_opt::PromoteStack>),
    Row::After(&["promote-stack"], make::<tiedown_opt::Simplify>),
    Row::Top(make::<tiedown_opt::ThreadJumps>),
    Row::Top(make::<tiedown_opt::ForwardLoads>),
    Row::Top(make::<tiedown_opt::RemoveChecks>),
    Row::After(&["promote-stack", "thread-jumps", "forward-loads", "remove-checks"], make::<tiedown_opt::Simplify>),
    Row::After(SIMPLIFYING, make::<tiedown_opt::DeadCode>),
    Row::After(SIMPLIFYING, make::<tiedown_opt::FoldBranches>),
    // What is copied out of a loop makes what is left in it redundant.
    Row::Top(make::<tiedown_opt::Preheaders>),
    Row::Top(make::<tiedown_opt::UnrollLoops>),
    Row::Top(make::<tiedown_opt::PeelLoops>),
    Row::After(COPYING, make::<tiedown_opt::Simplify>),
    Row::After(COPYING, make::<tiedown_opt::DeadCode>),
    Row::After(COPYING, make::<tiedown_opt::FoldBranches>),
    Row::After(UNCOVERING, make::<tiedown_opt::SplitAggregates>),
    Row::After(
        &["split-aggregates", "unroll-loops", "promote-stack", "forward-loads"],
        make::<tiedown_opt::PromoteStack>,
    ),
    Row::Top(make::<tiedown_opt::UnboxPhis>),
    Row::After(UNCOVERING, make::<tiedown_opt::ForwardLoads>),
    Row::After(&["forward-loads", "promote-stack", "unbox-phis"], make::<tiedown_opt::Simplify>),
    Row::After(UNCOVERING, make::<tiedown_opt::RemoveChecks>),
    Row::After(&["remove-checks"], make::<tiedown_opt::Simplify>),
    Row::After(UNCOVERING, make::<tiedown_opt::DeadCode>),
    Row::After(UNCOVERING, make::<tiedown_opt::FoldBranches>),
    Row::After(UNCOVERING, make::<tiedown_opt::ThreadJumps>),
    // Loops take their final shape.
    Row::Top(make::<tiedown_opt::Preheaders>),
    Row::Top(make::<tiedown_opt::RotateLoops>),
    Row::After(&["thread-jumps", "rotate-loops"], make::<tiedown_opt::Simplify>),
    Row::After(SIMPLIFYING, make::<tiedown_opt::DeadCode>),
    Row::After(SIMPLIFYING, make::<tiedown_opt::FoldBranches>),
    Row::Top(make::<tiedown_opt::Preheaders>),
    Row::Top(make::<tiedown_opt::Hoist>),
    Row::After(&["rotate-loops"], || Box::new(tiedown_opt::ForwardLoads::in_loops())),
    Row::Top(make::<tiedown_opt::DeadStores>),
    Row::Top(make::<tiedown_opt::RewriteCounters>),
    Row::After(&["forward-loop-loads", "rewrite-counters"], make::<tiedown_opt::Simplify>),
    Row::After(&["simplify", "dead-stores"], make::<tiedown_opt::DeadCode>),
    Row::After(&["simplify", "dead-stores", "preheaders"], make::<tiedown_opt::FoldBranches>),
    Row::Optimising(make::<tiedown_opt::IfConvert>),
    Row::Optimising(make::<tiedown_opt::MergeAccesses>),
    Row::Optimising(make::<tiedown_opt::SplitBranches>),
    Row::Optimising(make::<tiedown_opt::Hoist>),
    Row::Optimising(make::<tiedown_opt::Sink>),
    Row::Optimising(make::<tiedown_opt::Schedule>),
    Row::Optimising(make::<tiedown_opt::DelaySteps>),
    Row::Optimising(make::<tiedown_opt::ReuseCompared>),
    Row::Required(make::<tiedown_statepoint::Rewrite>, "a collector would not find or update the references"),
    Row::Required(make::<tiedown_opt::ResolveFreeze>, "no target selects `freeze`"),
    Row::Required(make::<tiedown_opt::Legalise>, "selection takes only the target's types and operations"),
    Row::Target(Phase::Select),
    Row::Optimising(make::<tiedown_tailduplicate::TailDuplicate>),
    Row::Target(Phase::BeforeAllocation),
    Row::Required(make::<tiedown_regalloc::Allocate>, "machine code has no virtual registers"),
    Row::Required(make::<tiedown_regalloc::PlaceFrame>, "the function would have no frame"),
    Row::Target(Phase::AfterAllocation),
    Row::Optimising(make::<tiedown_opt::Layout>),
    Row::Optimising(make::<tiedown_tailduplicate::DuplicateDispatch>),
];

/// The name by which inlining is disabled, or asked for alone.
const INLINE: &str = "inline";

/// What tidies a function before calls are inlined into it, and before it goes into its callers. The
/// lists are those of [`Row::After`].
const TIDYING: [(&str, &[&str]); 7] = [
    ("promote-stack", &[]),
    ("simplify", &[]),
    ("split-aggregates", &[]),
    ("promote-stack", &[]),
    ("simplify", &["promote-stack"]),
    ("dead-code", &[]),
    ("fold-branches", &[]),
];

/// The passes that begin a stage, with the stage that they leave.
const TRANSITIONS: [(&str, Stage); 2] = [("select", Stage::Selected), ("allocate", Stage::Allocated)];

/// Orders that the stages alone do not force: the earlier pass, the later one, and the reason.
const ORDER: &[(&str, &str, &str)] = &[
    ("scalarise", "statepoints", "a vector of references is relocated lane by lane"),
    ("scalarise", "resolve-freeze", "it freezes the index of a lane"),
    ("place-polls", "statepoints", "a poll is a call that must become a statepoint"),
    ("promote-references", "statepoints", "the references that it makes must be relocated"),
    ("resolve-freeze", "legalise", "it takes back promises that legalising relies on"),
    ("statepoints", "legalise", "the calls that legalising adds are not safepoints"),
    ("frame", "layout", "placing prologues adds blocks"),
    ("frame", "duplicate-dispatch", "branches that share a jump table make the control flow graph quadratic"),
    ("layout", "duplicate-dispatch", "branches that share a jump table make the control flow graph quadratic"),
];

/// Disabling the first pass disables the second, which is the same optimisation at a later stage.
const COMPANIONS: [(&str, &str); 2] =
    [("tail-duplicate", "duplicate-dispatch"), ("forward-loads", "forward-loop-loads")];

#[derive(Clone)]
struct Step {
    name: &'static str,
    stages: &'static [Stage],
    required: Option<&'static str>,
    /// It is a standard pass of the optimising tier.
    optimises: bool,
    /// No embedder added it.
    is_standard: bool,
    /// As in [`Row::After`]. If it is empty the pass always runs.
    after: &'static [&'static str],
    make: Factory,
}

impl Step {
    fn new(make: Factory, required: Option<&'static str>) -> Step {
        let pass = make();
        Step {
            name: pass.name(),
            stages: pass.stages(),
            required,
            optimises: false,
            is_standard: true,
            after: &[],
            make,
        }
    }
}

/// A step as one context has it.
pub(crate) struct Instance {
    /// Its index among the context's passes.
    pub pass: usize,
    /// It is Tiedown's own.
    pub is_standard: bool,
    /// The earlier steps of which one must have changed something, if it has such a condition.
    pub after: Option<Box<[usize]>>,
    /// Whether it changed the current function.
    pub changed: bool,
}

/// A target, options, and a list of passes. It is shared between threads; each makes its own
/// [`Context`](crate::Context) from it.
///
/// An edit that would break the pipeline is refused with the reason, and changes nothing.
#[derive(Clone)]
pub struct Pipeline {
    target: Arc<dyn Target>,
    options: Options,
    steps: Vec<Step>,
    /// Whether the steps take a generic function all the way, as opposed to a list made by [`Pipeline::only`].
    complete: bool,
    inlines: bool,
}

impl Pipeline {
    /// The standard pipeline of the tier in `options`.
    pub fn new(target: Arc<dyn Target>, options: Options) -> Pipeline {
        let steps = standard_steps(&target, options.level);
        Pipeline { target, inlines: options.level == OptLevel::O3, options, steps, complete: true }
    }

    /// The standard pipeline of a tier, for the processor that this program runs on.
    #[cfg(any(feature = "x86", target_arch = "aarch64"))]
    pub fn host(level: OptLevel) -> Pipeline {
        Pipeline::new(Arc::new(crate::Host::host()), Options { level, ..Options::default() })
    }

    /// Just the named passes, in the order given, for testing them alone. The order is not checked, but `select` takes
    /// only legal instructions, so it brings `legalise` with it.
    pub fn only<'a>(
        target: Arc<dyn Target>,
        options: Options,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<Pipeline> {
        let mut all = Pipeline::new(target, options);
        all.steps.extend(standard_steps(&all.target, OptLevel::O3));
        let (inlining, mut names): (Vec<_>, Vec<_>) = names.into_iter().partition(|&name| name == INLINE);
        if let Some(select) = names.iter().position(|&name| name == "select")
            && !names[..select].contains(&"legalise")
        {
            names.insert(select, "legalise");
        }
        let step = |name| Ok(Step { after: &[], ..all.steps[all.position(name)?].clone() });
        let steps = names.into_iter().map(step).collect::<Result<_>>()?;
        Ok(Pipeline { steps, complete: false, inlines: !inlining.is_empty(), ..all })
    }

    /// The target.
    pub fn target(&self) -> &Arc<dyn Target> {
        &self.target
    }

    /// The settings that passes read.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The names of the passes, in order. A pass that runs twice is there twice.
    pub fn passes(&self) -> impl ExactSizeIterator<Item = &'static str> {
        self.steps.iter().map(|step| step.name)
    }

    /// Whether it inlines a module's functions into each other before its passes run. `-O3` does, unless `inline` is
    /// [disabled](Self::disable).
    pub fn inlines(&self) -> bool {
        self.inlines
    }

    /// Adds a pass before the first one named `anchor`. `make` is called once here and once for each context.
    pub fn insert_before<P: Pass + 'static>(
        &mut self,
        anchor: &str,
        make: impl Fn() -> P + Send + Sync + 'static,
    ) -> Result<()> {
        self.insert(self.position(anchor)?, make)
    }

    /// Adds a pass after the first one named `anchor`.
    pub fn insert_after<P: Pass + 'static>(
        &mut self,
        anchor: &str,
        make: impl Fn() -> P + Send + Sync + 'static,
    ) -> Result<()> {
        self.insert(self.position(anchor)? + 1, make)
    }

    /// Adds the pass `place-polls`, which lets a collector stop every thread: it polls on entries and back edges.
    /// It runs before anything is optimised, so that every pass knows where objects may move.
    pub fn place_polls(&mut self, polls: Polls) -> Result<()> {
        let first = self.steps.iter().position(|step| step.optimises || step.name == "statepoints");
        self.insert(first.unwrap_or(0), move || PlacePolls::new(polls))
    }

    /// Moves the first pass named `name` to just before the first one named `anchor`.
    pub fn move_before(&mut self, name: &str, anchor: &str) -> Result<()> {
        let (from, to) = (self.position(name)?, self.position(anchor)?);
        self.edit(|steps| {
            let step = steps.remove(from);
            steps.insert(to - usize::from(from < to), step);
        })
    }

    /// Removes every pass named `name`. Naming a standard pass that this tier does not run is no error.
    pub fn disable(&mut self, name: &str) -> Result<()> {
        if name == INLINE {
            self.inlines = false;
        } else if !standard_steps(&self.target, OptLevel::O3).iter().any(|step| step.name == name) {
            self.position(name)?;
        }
        if let Some(reason) = self.steps.iter().filter(|step| step.name == name).find_map(|step| step.required) {
            return Err(Error::pipeline(format!("pass {name} cannot be disabled: {reason}")));
        }
        self.steps.retain(|step| step.name != name && !COMPANIONS.contains(&(name, step.name)));
        Ok(())
    }

    /// Drops every pass after the first one named `name`. Such a pipeline serves
    /// [`Context::transform`](crate::Context::transform), but cannot compile.
    pub fn stop_after(&mut self, name: &str) -> Result<()> {
        let len = self.position(name)? + 1;
        self.complete &= len == self.steps.len();
        self.steps.truncate(len);
        Ok(())
    }

    /// Those of the passes that serve inlining, for valid functions with vectors or without.
    pub(crate) fn tidying(&self, vectors: bool) -> Pipeline {
        // Polls are yet to be placed, and nothing may move across the places where they will be.
        let polls = self.passes().any(|name| name == "place-polls");
        // Only the first pass takes vectors before they are scalarised.
        let rows = &TIDYING[..if polls || vectors { 1 } else { TIDYING.len() }];
        let step = |&(name, after)| Some(Step { after, ..self.steps[self.position(name).ok()?].clone() });
        let steps = rows.iter().filter_map(step).collect();
        let options = Options { verify: false, ..self.options.clone() };
        Pipeline { target: self.target.clone(), options, steps, complete: false, inlines: false }
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.complete
    }

    /// Makes one context's passes, and the steps that run them.
    pub(crate) fn instantiate(&self) -> (Vec<Box<dyn Pass>>, Vec<Instance>) {
        let mut passes: Vec<Box<dyn Pass>> = Vec::new();
        let mut shared = Vec::new();
        let instance = |(index, step): (usize, &Step)| {
            let latest = |&name: &&str| self.steps[..index].iter().rposition(|earlier| earlier.name == name);
            let after = (!step.after.is_empty()).then(|| step.after.iter().filter_map(latest).collect());
            // A pass that runs several times has one set of buffers, which stays in the cache.
            let earlier = shared.iter().find(|&&(name, _)| step.optimises && name == step.name).map(|&(_, pass)| pass);
            let pass = earlier.unwrap_or_else(|| {
                shared.extend(step.optimises.then_some((step.name, passes.len())));
                passes.push((step.make)());
                passes.len() - 1
            });
            Instance { pass, is_standard: step.is_standard, after, changed: false }
        };
        let mut instances: Vec<_> = self.steps.iter().enumerate().map(instance).collect();
        // A pass that was put after `legalise` may make what the target cannot select, so that runs again.
        let [legalise, select] = ["legalise", "select"].map(|wanted| self.passes().position(|name| name == wanted));
        if let Some((legalise, select)) = legalise.zip(select).filter(|&(legalise, select)| legalise + 1 < select) {
            let (pass, after) = (instances[legalise].pass, Some((legalise + 1..select).collect()));
            instances.insert(select, Instance { pass, is_standard: true, after, changed: false });
        }
        (passes, instances)
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.passes().position(|found| found == name).ok_or_else(|| {
            let mut known: Vec<_> = self.passes().collect();
            known.order();
            known.dedup();
            Error::pipeline(format!("this pipeline has no pass named {name:?}; it has {}", known.join(", ")))
        })
    }

    fn insert<P: Pass + 'static>(&mut self, at: usize, make: impl Fn() -> P + Send + Sync + 'static) -> Result<()> {
        let step = Step { is_standard: false, ..Step::new(Arc::new(move || Box::new(make())), None) };
        self.edit(|steps| steps.insert(at, step))
    }

    fn edit(&mut self, change: impl FnOnce(&mut Vec<Step>)) -> Result<()> {
        let mut steps = self.steps.clone();
        change(&mut steps);
        if self.complete {
            check(&steps)?;
        }
        self.steps = steps;
        Ok(())
    }
}

fn standard_steps(target: &Arc<dyn Target>, level: OptLevel) -> Vec<Step> {
    let mut steps = Vec::new();
    for row in STANDARD {
        match *row {
            Row::Required(make, reason) => steps.push(Step::new(Arc::new(make), Some(reason))),
            Row::Optimising(make) | Row::Top(make) if row.runs_at(level) => {
                steps.push(Step { optimises: true, ..Step::new(Arc::new(make), None) });
            }
            Row::After(after, make) if row.runs_at(level) => {
                steps.push(Step { optimises: true, after, ..Step::new(Arc::new(make), None) });
            }
            Row::Optimising(_) | Row::Top(_) | Row::After(..) => {}
            Row::Target(phase) => {
                // What a target runs even when it does not optimise, it cannot do without.
                let needed = target.passes(phase, OptLevel::O0);
                for (index, pass) in target.passes(phase, level).iter().enumerate() {
                    let required = needed.iter().any(|other| other.name() == pass.name());
                    let target = target.clone();
                    let make = Arc::new(move || target.passes(phase, level).swap_remove(index));
                    steps.push(Step::new(make, required.then_some("the target's code needs it")));
                }
            }
        }
    }
    steps
}

/// Checks that each pass gets a stage that it takes, and that [`ORDER`] holds.
fn check(steps: &[Step]) -> Result<()> {
    let mut stage = Stage::Generic;
    for (index, step) in steps.iter().enumerate() {
        let name = step.name;
        if !step.stages.contains(&stage) {
            return Err(Error::pipeline(format!("pass {name} would get {stage} functions, which it does not take")));
        }
        for (_, later, reason) in ORDER.iter().filter(|(earlier, ..)| *earlier == name) {
            if steps[..index].iter().any(|step| step.name == *later) {
                return Err(Error::pipeline(format!("pass {name} must run before {later}: {reason}")));
            }
        }
        let moves_code = |step: &&Step| step.optimises && step.name != "promote-stack";
        if let Some(earlier) = steps[..index].iter().find(moves_code).filter(|_| name == "place-polls") {
            let reason = "it would move instructions across places where polls will be";
            return Err(Error::pipeline(format!("pass {name} must run before {}: {reason}", earlier.name)));
        }
        stage = TRANSITIONS.iter().find(|(pass, _)| *pass == name).map_or(stage, |&(_, next)| next);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_pipelines_keep_their_own_rules() {
        for name in crate::TARGETS {
            for level in [OptLevel::O0, OptLevel::O2, OptLevel::O3] {
                check(&standard_steps(&crate::target(name).unwrap(), level)).unwrap();
            }
        }
    }
}
