//! Compiling many functions, on one thread or several, with the same results.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tiedown_mir::{Error, MachineFunction, Module, Result, SharedSort};

use crate::{Compiled, Context, Pipeline, Stats};

/// How to work through a module's functions. The default is one thread and no statistics.
#[derive(Default)]
pub struct Batch<'a> {
    /// How many threads share the work. More than one needs the `parallel` feature, and is otherwise ignored.
    pub jobs: usize,
    /// Totals to add to.
    pub stats: Option<&'a mut Stats>,
    /// Is called with each function once it is done, on the thread that did it.
    pub progress: Option<&'a (dyn Fn(&MachineFunction) + Sync)>,
}

impl Pipeline {
    /// Compiles every function of `module`, and gives them in its order.
    pub fn compile_module(&self, module: &Module, batch: Batch<'_>) -> Result<Vec<Compiled>> {
        self.map_functions(module, batch, |cx, f| cx.compile(f).cloned())
    }

    /// Calls `work` with a context and each function of `module`. The results are in the module's order, and an error
    /// is that of the first function in that order to fail, however many threads there are. If the pipeline
    /// [inlines](Self::inlines), the functions are what that makes of the module's.
    pub fn map_functions<T: Send>(
        &self,
        module: &Module,
        batch: Batch<'_>,
        work: impl Fn(&mut Context, &MachineFunction) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let target = self.target().name();
        if module.target != target {
            return Err(Error::misuse(format!("the module is for {}, not for {target}", module.target)));
        }
        let inlined = self.inlined_functions(module)?;
        let functions = inlined.as_ref().unwrap_or(&module.functions);
        let Batch { jobs, mut stats, progress } = batch;
        let (next, recording, count) = (AtomicUsize::new(0), stats.is_some(), functions.len());
        let (first_failure, mut order) = (AtomicUsize::new(count), Vec::from_iter(0..count));
        if jobs > 1 {
            // Large functions go first, so that no thread is left with one when the others are done.
            order.order_by_key(|&index| std::cmp::Reverse(functions[index].num_insts()));
        }
        let shares = on_threads(jobs.min(count), || {
            let (mut cx, mut results) = (Context::new(self), Vec::new());
            if recording {
                cx.record_stats();
            }
            let claimed = std::iter::from_fn(|| order.get(next.fetch_add(1, Relaxed)).copied());
            for index in claimed.filter(|&index| index < first_failure.load(Relaxed)) {
                let f = &functions[index];
                let result = work(&mut cx, f);
                if result.is_err() {
                    first_failure.fetch_min(index, Relaxed);
                }
                results.push((index, result));
                progress.inspect(|progress| progress(f));
            }
            (results, cx.stats().cloned())
        })?;
        let mut all = Vec::with_capacity(count);
        for (results, share) in shares {
            all.extend(results);
            if let (Some(stats), Some(share)) = (&mut stats, share) {
                stats.merge(&share);
            }
        }
        all.order_by_key(|&(index, _)| index);
        all.into_iter().map(|(_, result)| result).collect()
    }
}

/// Runs `worker` once on each of `jobs` threads.
#[cfg_attr(not(feature = "parallel"), expect(unused_variables))]
fn on_threads<T: Send>(jobs: usize, worker: impl Fn() -> T + Sync) -> Result<Vec<T>> {
    #[cfg(feature = "parallel")]
    if jobs > 1 {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs).build();
        let pool = pool.map_err(|error| Error::system(format!("cannot start {jobs} threads: {error}")))?;
        return Ok(pool.broadcast(|_| worker()));
    }
    Ok(vec![worker()])
}
