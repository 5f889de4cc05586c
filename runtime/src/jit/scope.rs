//! Knowing when no thread can still be running code that was freed.
//!
//! JIT code runs only inside a [`Scope`]. What is freed is first unlinked, so that no new call reaches it, and then
//! waits until every scope that was open at that moment has closed. Running code pays nothing for this.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use tiedown_mir::{Result, Symbol};

use super::heap::Cell;
use super::{Function, Jit, lock};

/// Something that running code may still reach.
pub(super) enum Retired {
    Code(Function),
    Stub(#[expect(dead_code, reason = "held to keep its memory")] Arc<Cell>),
}

#[derive(Default)]
pub(super) struct Epochs {
    /// How many things have been retired.
    clock: u64,
    /// How many open scopes began at each time, in order.
    open: Vec<(u64, usize)>,
    /// With the time of retiring, in order.
    retired: VecDeque<(u64, Retired)>,
}

impl Jit {
    /// Opens a scope, within which JIT code may be called. It costs two short locks, so hold one across many calls;
    /// but code that is freed meanwhile keeps its memory until the scope closes.
    pub fn enter(&self) -> Scope<'_> {
        let epochs = &mut *lock(&self.0.epochs);
        match epochs.open.last_mut() {
            Some((began, count)) if *began == epochs.clock => *count += 1,
            _ => epochs.open.push((epochs.clock, 1)),
        }
        Scope { jit: self, began: epochs.clock }
    }

    /// Reuses the memory of freed and replaced functions now, without waiting for open scopes, apart from those for
    /// which `running` is true. This is for a runtime that stays in one scope and can walk its stacks.
    ///
    /// # Safety
    /// No thread is in, will return to, or is about to enter a function for which `running` is false.
    pub unsafe fn reclaim(&self, mut running: impl FnMut(&Function) -> bool) {
        let code = |(_, retired): &(u64, Retired)| if let Retired::Code(f) = retired { Some(f.clone()) } else { None };
        let mut idle: Vec<_> = lock(&self.0.epochs).retired.iter().filter_map(code).collect();
        idle.retain(|f| !running(f));
        idle.sort_unstable_by_key(Function::start);
        let is_idle = |f: &Function| idle.binary_search_by_key(&f.start(), Function::start).is_ok();
        lock(&self.0.epochs).retired.retain(|(_, retired)| !matches!(retired, Retired::Code(f) if is_idle(f)));
    }

    /// Drops `retired`, which no new call can reach, once the scopes that are open now have closed.
    pub(super) fn retire(&self, retired: Retired) {
        let epochs = &mut *lock(&self.0.epochs);
        if !epochs.open.is_empty() {
            epochs.retired.push_back((epochs.clock, retired));
            epochs.clock += 1;
        }
    }
}

/// Permission to run a [`Jit`]'s code. While it lives, nothing that a call can reach loses its memory, whatever other
/// threads free or replace.
pub struct Scope<'jit> {
    jit: &'jit Jit,
    began: u64,
}

impl Scope<'_> {
    /// A function as a pointer of type `F`, such as `extern "C" fn(i64) -> i64`. Use `extern "C-unwind"` if a panic or
    /// an exception may come out of it. Each call reaches the definition that is current then.
    ///
    /// # Safety
    /// `F` is a function pointer that matches the signature of every definition that it will reach, that code is sound
    /// to run, and no copy of the pointer is called after the scope closes.
    pub unsafe fn get<F: Copy>(&self, symbol: Symbol) -> Result<Entry<'_, F>> {
        const { assert!(size_of::<F>() == size_of::<usize>(), "F must be a function pointer") };
        let address = lock(&self.jit.0.table).callable(symbol)?;
        // SAFETY: as the caller promises.
        Ok(Entry { pointer: unsafe { std::mem::transmute_copy(&address) }, scope: PhantomData })
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let epochs = &mut *lock(&self.jit.0.epochs);
        let index = epochs.open.partition_point(|&(began, _)| began < self.began);
        epochs.open[index].1 -= 1;
        if epochs.open[index].1 == 0 {
            epochs.open.remove(index);
        }
        let oldest = epochs.open.first().map_or(u64::MAX, |&(began, _)| began);
        while epochs.retired.pop_front_if(|(time, _)| *time < oldest).is_some() {}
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
