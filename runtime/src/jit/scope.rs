//! Knowing when no thread can still be running code that was freed.
//!
//! JIT code runs only inside a [`Scope`]. What is freed is first unlinked, so that no new call reaches it, and then
//! waits until every scope that was open at that moment has closed. Running code pays nothing for this.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use tiedown_mir::{Error, FastSet, Result, Symbol};

use super::hold::Hold;
use super::load::Resident;
use super::table::{Declared, Meaning};
use super::{Function, Jit, Shared};
use crate::lock;

/// Something that running code may still reach.
pub(super) enum Retired {
    Memory(Hold),
    /// Dropping it runs JIT code, so no lock may be held.
    Module(Box<Resident>),
}

impl Retired {
    fn functions(&self) -> &[Function] {
        match self {
            Retired::Memory(Hold::Code(function)) => std::slice::from_ref(function),
            Retired::Memory(_) => &[],
            Retired::Module(module) => &module.functions,
        }
    }
}

#[derive(Default)]
pub(super) struct Epochs {
    /// How many things have been retired.
    clock: u64,
    /// How many open scopes began at each time, in order.
    open: Vec<(u64, usize)>,
    /// With the time of retiring, in order.
    pub(super) retired: VecDeque<(u64, Retired)>,
}

impl Epochs {
    pub(super) fn any_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Gives back the room that a burst has left.
    fn shrink(&mut self) {
        if self.retired.capacity() > 4 * self.retired.len().max(256) {
            self.retired.shrink_to(2 * self.retired.len());
        }
    }
}

impl Shared {
    pub(super) fn enter(&self) -> Scope<'_> {
        let epochs = &mut *lock(&self.epochs);
        match epochs.open.last_mut() {
            Some((began, count)) if *began == epochs.clock => *count += 1,
            _ => epochs.open.push((epochs.clock, 1)),
        }
        Scope { jit: self, began: epochs.clock, token: OnceLock::new() }
    }

    /// Drops `retired`, which no new call can reach, once the scopes that are open now have closed.
    pub(super) fn retire(&self, retired: Retired) {
        let mut epochs = lock(&self.epochs);
        if !epochs.any_open() {
            return drop((epochs, retired));
        }
        let time = epochs.clock;
        epochs.retired.push_back((time, retired));
        epochs.clock += 1;
    }
}

impl Jit {
    /// Opens a scope, within which JIT code may be called. It costs two short locks, so hold one across many calls;
    /// but code that is freed meanwhile keeps its memory until the scope closes.
    pub fn enter(&self) -> Scope<'_> {
        self.shared().enter()
    }

    /// Reuses the memory of what has been freed, replaced, forgotten or unloaded now, without waiting for open scopes,
    /// apart from functions for which `running` is true and what they refer to. This is for a runtime that stays in one
    /// scope and can walk its stacks.
    ///
    /// # Safety
    /// No thread is in, will return to, or is about to enter a function for which `running` is false. No pointer to what
    /// was forgotten or unloaded is used again, unless running code got it by naming the symbol.
    pub unsafe fn reclaim(&self, mut running: impl FnMut(&Function) -> bool) {
        let epochs = &self.shared().epochs;
        let functions = |(time, retired): &(u64, Retired)| {
            retired.functions().iter().map(|f| (*time, f.clone())).collect::<Vec<_>>()
        };
        let (now, candidates): (_, Vec<_>) = {
            let epochs = lock(epochs);
            (epochs.clock, epochs.retired.iter().flat_map(functions).collect())
        };
        let busy: FastSet<_> = candidates.into_iter().filter(|(_, f)| running(f)).map(|(time, _)| time).collect();
        let idle: VecDeque<_> = {
            let epochs = &mut *lock(epochs);
            let (kept, idle) = epochs.retired.drain(..).partition(|(time, _)| *time >= now || busy.contains(time));
            epochs.retired = kept;
            idle
        };
        drop(idle);
        self.table().orphans.note_change();
    }
}

/// Permission to run a [`Jit`]'s code. While it lives, nothing that a call can reach loses its memory, whatever other
/// threads free or replace.
pub struct Scope<'jit> {
    jit: &'jit Shared,
    began: u64,
    /// Made when it first gives out a pointer through which nothing may unwind.
    token: OnceLock<Arc<()>>,
}

/// Whether `F` is a function pointer in an ABI through which nothing may unwind. Only its name tells: no trait covers
/// every function pointer.
fn is_plain<F>() -> bool {
    let before_parameters =
        std::any::type_name::<F>().as_bytes().split(|&byte| byte == b'(').next().unwrap_or_default();
    before_parameters.ends_with(b"\" fn") && !before_parameters.ends_with(b"-unwind\" fn")
}

impl Scope<'_> {
    /// A function as a pointer of type `F`, such as `extern "C" fn(i64) -> i64`. Each call reaches the definition that
    /// is current then. If it, or a function that it calls, has none, the call panics where `F` is `extern "C-unwind"`,
    /// and aborts the process where `F` cannot unwind.
    ///
    /// # Safety
    /// `F` is a function pointer that matches the function's signature, and can unwind if the runtime's own panics or
    /// exceptions may come out of it. Every definition that it reaches is sound to run, and no pointer to JIT code is
    /// called after the scope closes.
    pub unsafe fn get<F: Copy>(&self, symbol: Symbol) -> Result<Entry<'_, F>> {
        const { assert!(size_of::<F>() == size_of::<usize>(), "F must be a function pointer") };
        let address = self.callable(symbol, is_plain::<F>())?;
        // SAFETY: as the caller promises.
        Ok(Entry { pointer: unsafe { std::mem::transmute_copy(&address) }, scope: PhantomData })
    }

    fn callable(&self, symbol: Symbol, is_plain: bool) -> Result<usize> {
        let table = &mut *lock(&self.jit.table);
        let record = table.get(symbol)?;
        record.check_callable()?;
        if let Meaning::Function(Declared { current: None, lazy: None, .. }) | Meaning::Host(0) = record.meaning {
            return Err(Error::link(format!("@{} is not defined", record.name)));
        }
        if is_plain {
            let token = self.token.get_or_init(Arc::default);
            table.plain.add(token);
            if let Meaning::Function(function) = &record.meaning {
                function.callee.plain.add(token);
            }
        }
        table.address(symbol)
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let mut epochs = lock(&self.jit.epochs);
        let index = epochs.open.partition_point(|&(began, _)| began < self.began);
        epochs.open[index].1 -= 1;
        if epochs.open[index].1 == 0 {
            epochs.open.remove(index);
        }
        let oldest = epochs.open.first().map_or(u64::MAX, |&(began, _)| began);
        let expired: Vec<_> = std::iter::from_fn(|| epochs.retired.pop_front_if(|(time, _)| *time < oldest)).collect();
        epochs.shrink();
        drop((epochs, expired));
    }
}

/// A function pointer that cannot outlive its [`Scope`]. Call it like the pointer.
///
/// ```compile_fail,E0505
/// # fn main() -> tiedown::Result<()> {
/// # let jit = tiedown::Jit::new()?;
/// # let symbol = jit.declare_function("f")?;
/// let scope = jit.enter();
/// let f = unsafe { scope.get::<extern "C" fn()>(symbol) }?;
/// drop(scope);
/// f();
/// # Ok(()) }
/// ```
#[derive(Clone, Copy)]
pub struct Entry<'scope, F> {
    pointer: F,
    scope: PhantomData<&'scope ()>,
}

impl<F> Deref for Entry<'_, F> {
    type Target = F;
    fn deref(&self) -> &F {
        &self.pointer
    }
}
