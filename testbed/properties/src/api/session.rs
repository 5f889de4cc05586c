//! Takes each step with a JIT and with the model, and compares them.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tiedown::mir::{Linkage, Module, Symbol, SymbolData, SymbolKind, Target, Type};
use tiedown::{Error, Function, Host, Jit, Loaded, OptLevel, Result, gc};

use super::model::{DefinitionId, Destination, Model, SymbolId};
use super::{Recent, Step, Style, code};

const LAZY_STYLE: Style = Style { level: OptLevel::O0, is_patchable: false, keeps_handle: true };

thread_local! {
    /// It is borrowed only while no JIT code runs.
    static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) };
}

struct Session {
    jit: Jit,
    visit: Symbol,
    model: Model,
    /// These four have the model's indices.
    symbols: Vec<Symbol>,
    handles: Vec<Option<Function>>,
    starts: Vec<usize>,
    modules: Vec<Option<Loaded>>,
    /// In reverse.
    steps: Vec<Step>,
    /// The calls from Rust that are under way.
    calls: Vec<Descent>,
    /// The first disagreement.
    failure: Option<Error>,
}

struct Descent {
    frames: Vec<DefinitionId>,
    /// Where the innermost frame's call goes, unless it makes none.
    next: Option<Destination>,
    /// What `@visit` last gave.
    answer: u64,
}

fn with<T>(work: impl FnOnce(&mut Session) -> T) -> T {
    SESSION.with_borrow_mut(|session| work(session.as_mut().expect("a session is under way")))
}

fn name_of(name: usize) -> String {
    format!("modelled_{name}")
}

fn pick(recent: Recent, count: usize) -> Option<usize> {
    Some(count.checked_sub(1)? - recent % count)
}

/// The JIT's outcome, if the model agrees on whether there is one.
fn agree<T>(outcome: Result<T>, succeeds: bool) -> Result<Option<T>> {
    match (outcome, succeeds) {
        (Ok(_), false) => Err(Error::new("the JIT took a step that it must refuse")),
        (Err(error), true) => Err(error.context("the JIT refused a step")),
        (outcome, _) => Ok(outcome.ok()),
    }
}

pub fn run(steps: &[Step]) -> Result<()> {
    let jit = Jit::new()?;
    let visit = jit.declare_host("visit", visit as *const ())?;
    let (model, symbols, handles, starts, modules, calls, failure) = Default::default();
    let mut session =
        Session { jit, visit, model, symbols, handles, starts, modules, calls, failure, steps: Vec::new() };
    // The first definition makes the stubs that stay.
    session.take(Step::DeclareFunction { name: 0 })?;
    session.define(0, 0, LAZY_STYLE)?;
    session.empty()?;
    let bytes_when_empty = session.jit.code_bytes();

    session.steps.extend(steps.iter().rev());
    SESSION.set(Some(session));
    while proceed().is_some() {}
    let mut session = SESSION.take().expect("a session is under way");
    session.failure.take().map_or(Ok(()), Err)?;
    match session.empty()?.then(|| session.jit.code_bytes()) {
        Some(bytes) if bytes != bytes_when_empty => {
            Err(Error::new(format!("an empty JIT has {bytes} bytes of code, not {bytes_when_empty}")))
        }
        _ => Ok(()),
    }
}

/// Takes steps up to one that leaves `@visit`, and tells whether that descends.
fn proceed() -> Option<bool> {
    loop {
        let step = with(|session| session.steps.pop().filter(|_| session.failure.is_none()))?;
        let outcome = match step {
            Step::Descend => return Some(true),
            Step::Return => return Some(false),
            Step::Call { symbol } => call(symbol),
            _ => with(|session| session.take(step)),
        };
        if let Err(error) = outcome {
            with(|session| session.fail(error.context(format!("at {step:?}"))));
        }
    }
}

fn call(symbol: Recent) -> Result<()> {
    let Some(id) = with(|session| pick(symbol, session.symbols.len())) else { return Ok(()) };
    let (jit, symbol, first) =
        with(|session| (session.jit.clone(), session.symbols[id], session.model.destination(id)));
    let is_callable = first != Destination::Nowhere && with(|session| session.model.symbols[id].is_declared);
    let scope = jit.enter();
    // SAFETY: every function here has this signature.
    let entry = unsafe { scope.get::<extern "C-unwind" fn() -> u64>(symbol) };
    let Some(entry) = agree(entry, is_callable)? else { return Ok(()) };
    with(|session| session.calls.push(Descent { frames: Vec::new(), next: Some(first), answer: 0 }));
    let found = catch_unwind(AssertUnwindSafe(|| entry())).ok();
    with(|session| {
        let Descent { frames, next, answer } = session.calls.pop().expect("it was pushed");
        let innermost = match next {
            Some(Destination::Code(missed)) => return Err(Error::new(format!("a call did not reach {missed}"))),
            Some(Destination::Nowhere) => None,
            Some(Destination::Host) => Some(code::HOST_RESULT),
            None => Some(answer),
        };
        let unwind = |inner, &id: &DefinitionId| code::result(id, &session.model.definitions[id], inner);
        match innermost.map(|inner| frames.iter().rfold(inner, unwind)) {
            expected if expected == found => Ok(()),
            expected => Err(Error::new(format!("wrong result: {found:?} through {frames:?}, not {expected:?}"))),
        }
    })
}

extern "C-unwind" fn visit(id: DefinitionId) -> u64 {
    with(|session| {
        let descent = session.calls.last_mut().expect("a call is under way");
        let expected = descent.next.take();
        descent.frames.push(id);
        if expected != Some(Destination::Code(id)) {
            session.fail(Error::new(format!("a call reached {id}, not {expected:?}")));
        }
    });
    let descends = proceed() == Some(true);
    // Freed code goes on working for a while, so running it would not tell.
    with(|session| {
        let mut running = session.calls.iter().flat_map(|descent| &descent.frames);
        if let Some(lost) = running.find(|&&id| Function::at(session.starts[id]).is_none()).copied() {
            session.fail(Error::new(format!("{lost} is running, and has lost its memory")));
        }
    });
    with(|Session { calls, model, .. }| {
        let descent = calls.last_mut().expect("a call is under way");
        descent.next = (descends && !model.definitions[id].is_invalid).then(|| model.callee_of(id));
        descent.answer = descends.into();
        descent.answer
    })
}

impl Session {
    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    fn take(&mut self, step: Step) -> Result<()> {
        let (jit, model) = (&self.jit, &mut self.model);
        let symbol_at = |recent| pick(recent, self.symbols.len()).map(|id| (id, self.symbols[id]));
        let handle_at = |recent| pick(recent, self.handles.len()).and_then(|id| Some((id, self.handles[id].clone()?)));
        let check = |outcome: Result<()>, succeeds| agree(outcome, succeeds).map(drop);
        match step {
            Step::DeclareFunction { name } => {
                let (outcome, id) = (jit.declare_function(&name_of(name)), model.declare_function(name, false));
                self.declared(outcome, id)
            }
            Step::DeclareLazy { name } => {
                let id = model.declare_function(name, true);
                let define = move |_: &Jit, _| id.map_or(Ok(()), |id| with(|it| it.define(id, id, LAZY_STYLE)));
                self.declared(self.jit.declare_lazy(&name_of(name), define), id)
            }
            Step::DeclareHost { name } => {
                let (outcome, id) =
                    (jit.declare_host(&name_of(name), code::host as *const ()), model.declare_host(name));
                self.declared(outcome, id)
            }
            Step::MakeFinal { symbol } if let Some((id, symbol)) = symbol_at(symbol) => {
                check(jit.make_final(symbol), model.make_final(id))
            }
            Step::Define { symbol, callee, style }
                if let Some((own, callee)) = symbol_at(symbol).zip(symbol_at(callee)) =>
            {
                self.define(own.0, callee.0, style)
            }
            Step::DefineWithAnotherSignature { symbol }
                if let Some((id, symbol)) = symbol_at(symbol)
                    && model.function(id).is_none_or(|function| function.was_defined) =>
            {
                let compiled = code::compile(&code::stranger(symbol)?, OptLevel::O0)?;
                check(jit.install("stranger", &compiled).map(drop), false)
            }
            Step::Free { symbol } if let Some((id, symbol)) = symbol_at(symbol) => {
                check(jit.free(symbol), model.free(id))
            }
            Step::Forget { symbol } if let Some((id, symbol)) = symbol_at(symbol) => {
                check(jit.forget(symbol), model.forget(id))
            }
            Step::Patch { definition, callee }
                if let Some(((id, f), callee)) = handle_at(definition).zip(symbol_at(callee)) =>
            {
                check(jit.patch(&f, code::CALL_ID, callee.1), model.patch(id, callee.0))
            }
            Step::SetConstant { definition, bits } if let Some((id, f)) = handle_at(definition) => {
                model.definitions[id].constant = bits;
                jit.set_constant(&f, code::CONSTANT_ID, bits).map(drop)
            }
            // A call of a module's invalidated function would end the process.
            Step::Invalidate { definition }
                if let Some((id, f)) = handle_at(definition)
                    && !model.modules.contains(&id) =>
            {
                model.invalidate(id);
                // SAFETY: the handler gives an `i64`.
                unsafe { jit.invalidate(&f, code::finish_invalidated) }
            }
            Step::DropHandle { definition } if let Some((id, _)) = handle_at(definition) => {
                self.handles[id] = None;
                Ok(())
            }
            Step::Load { name, callee_name, style } => self.load(name, callee_name, style),
            Step::Unload { module } if let Some(id) = pick(module, self.modules.len()) => self.unload(id),
            Step::Reclaim => {
                let start = |frame: Result<gc::Frame<'_>>| frame.map(|frame| frame.function());
                let running = gc::walk(|stack| stack.frames().map(start).collect::<Result<Vec<_>>>())?;
                // SAFETY: only this thread runs the JIT's code, and the pointer of each call is used once.
                unsafe { jit.reclaim(|f| running.contains(&f.start())) };
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn declared(&mut self, outcome: Result<Symbol>, id: Option<SymbolId>) -> Result<()> {
        let Some((symbol, id)) = agree(outcome, id.is_some())?.zip(id) else { return Ok(()) };
        let known = self.symbols.iter().position(|&known| known == symbol);
        self.symbols.extend(known.is_none().then_some(symbol));
        let is_right = known.unwrap_or(self.symbols.len() - 1) == id;
        if is_right { Ok(()) } else { Err(Error::new("a declaration gave the wrong symbol")) }
    }

    fn define(&mut self, own: SymbolId, callee: SymbolId, style: Style) -> Result<()> {
        let f = code::function(self.handles.len(), [self.symbols[own], self.visit, self.symbols[callee]], style)?;
        let outcome = self.jit.install(&f.name, &code::compile(&f, style.level)?);
        let function = agree(outcome, self.model.define(own, callee, style.is_patchable))?;
        self.starts.extend(function.as_ref().map(Function::start));
        self.handles.extend(function.map(|function| style.keeps_handle.then_some(function)));
        Ok(())
    }

    fn load(&mut self, name: usize, callee_name: usize, style: Style) -> Result<()> {
        let mut module = Module::new(Host::baseline().name(), Type::I64);
        let mut declare =
            |name: &str, linkage| module.symbols.declare(SymbolData::new(name, SymbolKind::Function, linkage));
        let (own, visit) = (declare(&name_of(name), Linkage::Export)?, declare("visit", Linkage::Import)?);
        let callee = if callee_name == name { own } else { declare(&name_of(callee_name), Linkage::Import)? };
        let mut f = code::function(self.handles.len(), [own, visit, callee], style)?;
        f.name = name_of(name);
        let compiled = code::compile(&f, style.level)?;
        module.functions.push(f);

        let id = self.model.load(name, callee_name, style.is_patchable);
        let Some(loaded) = agree(self.jit.load(&module, &[compiled]), id.is_some())? else { return Ok(()) };
        self.declared(loaded.find(&name_of(name)).ok_or_else(|| Error::new("the module lacks its export")), id)?;
        self.handles.push(style.keeps_handle.then(|| loaded.functions()[0].clone()));
        self.starts.push(loaded.functions()[0].start());
        self.modules.push(Some(loaded));
        Ok(())
    }

    fn unload(&mut self, id: usize) -> Result<()> {
        let Some(loaded) = &self.modules[id] else { return Ok(()) };
        if agree(self.jit.unload(loaded), self.model.unload(id))?.is_some() {
            self.modules[id] = None;
        }
        Ok(())
    }

    /// Takes everything out, and tells whether that worked: modules that are patched to call each other stay.
    fn empty(&mut self) -> Result<bool> {
        self.handles.fill(None);
        (0..self.symbols.len()).try_for_each(|symbol| self.take(Step::Forget { symbol }))?;
        for _ in 0..self.modules.len() {
            (0..self.modules.len()).try_for_each(|module| self.unload(module))?;
        }
        Ok(self.modules.iter().all(Option::is_none))
    }
}
