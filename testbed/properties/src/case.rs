//! A module, a way to compile it, and what must hold when that is done.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use clap::ValueEnum;
use tiedown::mir::text::{parse_module, print_module};
use tiedown::mir::verify::verify_module;
use tiedown::mir::{Module, Stage, Symbol};
use tiedown::{Compiled, Context, Error, Pipeline, Result};

use crate::changes::after_each_change;
use crate::run::{Trace, compile, execute, interpret, interpret_strictly, round_trip};
use crate::stored::through_the_cache;
use crate::{Failure, Setup};

/// What must hold of a [`Case`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Check {
    /// It compiles, with every checker on, and to the same bytes in that used context as in a new one without them.
    Compile,
    /// It compiles, and after each generic pass the interpreter gives the same trace.
    Passes,
    /// After each pass its text reads back, and the first text compiles to the same bytes.
    RoundTrip,
    /// Its machine code gives the interpreter's trace.
    Run,
    /// Nothing panics, though it may be refused.
    Survive,
}

/// One input to one check.
#[derive(Clone, Debug)]
pub struct Case {
    /// What must hold.
    pub check: Check,
    /// How the module is compiled.
    pub setup: Setup,
    /// What is compiled.
    pub module: Module,
}

/// A setup with the symbols that its polls name.
type Key = (Setup, [Option<Symbol>; 2]);

/// More would make every `fork` slow.
const MAX_CONTEXTS: usize = 64;

thread_local! {
    /// Contexts last from case to case, so that what one function leaves in a pass's buffers meets the next.
    static CONTEXTS: RefCell<HashMap<Key, (Pipeline, Context)>> = RefCell::default();
}

/// Turns a panic into an error.
pub(crate) fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::new(format!("panic: {}", message.unwrap_or_default())))
    })
}

fn compare(expected: &Trace, found: &Trace) -> Result<()> {
    let (old, new) = (&expected.observed, &found.observed);
    match old.iter().zip(new).position(|(old, new)| old != new) {
        Some(at) => Err(Error::new(format!("wrong result: observation {at} is {:#x}, not {:#x}", new[at], old[at]))),
        None if expected == found => Ok(()),
        None if found.trapped && new.len() <= old.len() => {
            Err(Error::new(format!("wrong result: a trap or crash after {} observations", new.len())))
        }
        None => Err(Error::new(format!("wrong result: {} observations, not {}, or no trap", new.len(), old.len()))),
    }
}

fn same_bytes(expected: &[Compiled], found: &[Compiled], cause: &str) -> Result<()> {
    let same = expected.iter().zip(found).all(|(a, b)| a.code.bytes == b.code.bytes);
    if same { Ok(()) } else { Err(Error::new(format!("the code differs {cause}"))) }
}

impl Case {
    /// Makes the check.
    pub fn run(&self) -> Result<()> {
        without_panic(|| {
            let polled = |name| self.module.symbols.find(name).filter(|_| self.setup.has("polls"));
            let key = (self.setup.clone(), ["polling", "collect"].map(polled));
            let (pipeline, mut cx) = match CONTEXTS.with_borrow_mut(|contexts| contexts.remove(&key)) {
                Some(used) => used,
                None => self.setup.pipeline_for(&self.module).map(|it| (it.clone(), Context::new(&it)))?,
            };
            let outcome = self.run_in(&pipeline, &mut cx);
            CONTEXTS.with_borrow_mut(|contexts| {
                if contexts.len() == MAX_CONTEXTS {
                    contexts.clear();
                }
                contexts.insert(key, (pipeline, cx));
            });
            outcome
        })
    }

    fn run_in(&self, pipeline: &Pipeline, cx: &mut Context) -> Result<()> {
        let (mut inlined, target) = (Cow::Borrowed(&self.module), pipeline.target());
        if pipeline.inlines() {
            match pipeline.inline_module(inlined.to_mut()) {
                Err(_) if self.check == Check::Survive => return Ok(()),
                outcome => outcome?,
            }
        }
        let module = &*inlined;
        let expected = || interpret_strictly(&self.module).map_err(|error| error.context("the program is at fault"));
        match self.check {
            Check::Compile => {
                let plain = Setup([&self.setup.0[..], &["unchecked".into()]].concat()).pipeline_for(module)?;
                let (used, new) = (compile(cx, module)?, compile(&mut Context::new(&plain), module)?);
                same_bytes(&used, &new, "in a used context with checks")
            }
            Check::Passes => {
                let expected = expected()?;
                let check = |module: &Module| compare(&expected, &interpret(module)?);
                if pipeline.inlines() {
                    check(module).map_err(|error| error.context("after inline"))?;
                }
                after_each_change(cx, module, Stage::Generic, check)
            }
            Check::RoundTrip => {
                let once = round_trip(module, target)?;
                after_each_change(cx, module, Stage::Allocated, |module| round_trip(module, target).map(drop))?;
                same_bytes(&compile(cx, &once)?, &compile(cx, &round_trip(&once, target)?)?, "once read back")
            }
            Check::Run => {
                let (expected, mut compiled) = (expected()?, compile(cx, module)?);
                if self.setup.has("cached") {
                    compiled = through_the_cache(module, compiled, target)?;
                }
                compare(&expected, &execute(module, &compiled)?)
            }
            Check::Survive => {
                if verify_module(module, Some(&**target)).is_ok() {
                    round_trip(module, target)?;
                    if let Ok(compiled) = compile(cx, module) {
                        _ = tiedown::elf::write(&**target, module, &compiled);
                    }
                }
                Ok(())
            }
        }
    }

    /// Makes the check, and gives a failure with its file.
    pub fn into_outcome(self) -> Result<(), Box<Failure>> {
        self.run().map_err(|error| Box::new(Failure { text: self.text(&error), error, case: Some(self) }))
    }

    /// The case as a `.mir` file, with `error` in comments.
    pub fn text(&self, error: &Error) -> String {
        let check = self.check.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let error: String = error.to_string().lines().map(|line| format!("; {line}\n")).collect();
        let target = self.setup.target().ok();
        format!("; Case {check} {}\n{error}{}", self.setup.0.join(" "), print_module(&self.module, target.as_deref()))
    }

    /// Reads what [`text`](Self::text) wrote.
    pub fn from_text(text: &str) -> Result<Case> {
        let header = text.lines().next().and_then(|line| line.strip_prefix("; Case "));
        let mut words =
            header.ok_or_else(|| Error::new("the first line is not `; Case CHECK TARGET ...`"))?.split_whitespace();
        let check = Check::from_str(words.next().unwrap_or_default(), false).map_err(Error::new)?;
        let setup = Setup(words.map(str::to_owned).collect());
        Ok(Case { check, module: parse_module(text, &[&*setup.target()?])?, setup })
    }

    /// What errors with one cause have in common: the start of the message, without its numbers.
    pub fn kind_of(error: &Error) -> String {
        let message = error.details().message.lines().next().unwrap_or_default();
        let end =
            ["wrong result", "allocation is wrong"].iter().find_map(|cause| Some(message.find(cause)? + cause.len()));
        let end = end.unwrap_or(message.len());
        message[..end].chars().filter(|c| !c.is_ascii_digit()).take(70).collect()
    }

    /// A smaller case, with a simpler setup, that fails in the same way.
    pub fn reduced(mut self, error: &Error) -> Case {
        let kind = Case::kind_of(error);
        let fails = |case: &Case| case.run().is_err_and(|error| Case::kind_of(&error) == kind);
        let target = self.setup.target().ok();
        if verify_module(&self.module, target.as_deref()).is_err() {
            return self;
        }
        for index in (1..self.setup.0.len()).rev() {
            let mut simpler = self.clone();
            simpler.setup.0.remove(index);
            if fails(&simpler) {
                self = simpler;
            }
        }
        let (check, setup) = (self.check, self.setup);
        let mut still_fails = |module: &Module| fails(&Case { check, setup: setup.clone(), module: module.clone() });
        let module = tiedown::mir::reduce::reduce(&self.module, target.as_deref(), &mut still_fails);
        Case { check, setup, module }
    }
}
