//! How often a warm context asks the heap for memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use anyhow::Result;
use tiedown::Context;

use crate::backend::{Backend, Family};
use crate::corpus::Input;
use crate::cranelift::Cranelift;
use crate::harness::Bench;
use crate::report::Table;

thread_local! {
    static REQUESTS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        REQUESTS.set(REQUESTS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        REQUESTS.set(REQUESTS.get() + 1);
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        REQUESTS.set(REQUESTS.get() + 1);
        unsafe { System.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        unsafe { System.dealloc(old, layout) }
    }
}

pub fn run(bench: &Bench) -> Result<()> {
    let modules = bench.programs()?.into_iter().map(|it| bench.module(&bench.source(&it, Input::Optimised.variant())?));
    let modules = modules.collect::<Result<Vec<_>>>()?;
    let functions = || modules.iter().flat_map(|module| &module.functions);
    let mut table = Table::new(["Requests for each function", "All", "In the pass that runs regalloc2"]);
    for backend in bench.backends(&[Backend::O2, Backend::Speed, Backend::O0, Backend::NoneSinglePass]) {
        let (mut all, mut allocating, mut count) = (0, None, 0);
        if let Family::Tiedown(level) = backend.family() {
            let mut cx = Context::new(&bench.pipeline(level)?);
            functions().try_for_each(|f| cx.compile(f).map(drop))?;
            for f in functions() {
                REQUESTS.take();
                cx.compile_observed(f, &mut |pass, _| {
                    *allocating.get_or_insert(0) += if pass == "allocate" { REQUESTS.get() } else { 0 };
                    all += REQUESTS.take();
                })?;
                (all, count) = (all + REQUESTS.take(), count + 1);
            }
        } else {
            let mut cranelift = Cranelift::new(backend, bench.args.cpu)?;
            for f in functions() {
                if cranelift.translate(f).is_ok() {
                    REQUESTS.take();
                    cranelift.compile()?;
                    (all, count) = (all + REQUESTS.take(), count + 1);
                }
            }
        }
        let each = |total: u64| crate::report::number(total as f64 / f64::from(count));
        table.row([backend.title().to_owned(), each(all), allocating.map_or("-".into(), each)]);
    }
    println!("{table}");
    Ok(())
}
