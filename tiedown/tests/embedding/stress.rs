//! Long runs, and many threads at once.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tiedown::JitOptions;
use tiedown::mir::builder::Call;

use super::*;

/// Counts the bytes that each thread has allocated and not freed.
struct Counting;

thread_local! {
    pub static LIVE: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: it passes everything on.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.set(LIVE.get() + layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        LIVE.set(LIVE.get() + layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.set(LIVE.get() - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_million_cycles_hold_memory_flat() {
    let jit = Jit::new().unwrap();
    let mut compilers = TIERS.map(|level| Compiler::new(&jit, &Pipeline::host(level)));
    let (helper, _) = compilers[0].add(|b, x| b.add(x, 1));
    let (mut highest, mut compiled, mut after_warming) = (0, None, (0, 0, 0));
    let cycles = repeats(1_000_000);
    for cycle in 0..cycles {
        if cycle == (cycles / 10).max(20_000) {
            after_warming = (LIVE.get(), jit.code_bytes(), highest);
        }
        let (f, calls) = (jit.declare_function(&format!("f{cycle:07}")).unwrap(), cycle / 200 % 25);
        // Compiling is most of a cycle's time, so one compilation serves a hundred.
        if cycle % 100 == 0 {
            let Compiler { cx, builder: b, .. } = &mut compilers[cycle as usize / 100 % 2];
            b.start("cycle", f, &unary());
            let result = (0..calls).fold(b.param(0), |x, _| b.call(helper, &unary(), &[x]).value());
            b.ret(&[result]);
            compiled = Some(cx.compile(b.finish().unwrap()).unwrap().clone());
        }
        compiled = compiled.map(|compiled: tiedown::Compiled| compiled.with_symbol(f));
        highest = highest.max(jit.install("cycle", compiled.as_ref().unwrap()).unwrap().start());
        assert_eq!(call(&jit, f, cycle), cycle + calls);
        jit.forget(f).unwrap();
    }
    // Slabs come and go, but one byte for each cycle would be 900,000.
    let (allocated, addresses) = (LIVE.get() - after_warming.0, highest - after_warming.2);
    assert!(allocated < 64 << 10 && addresses < 256 << 10, "{allocated} and {addresses} bytes more");
    assert_eq!(jit.code_bytes(), after_warming.1);
}

#[test]
fn threads_compile_call_patch_and_free_together() {
    extern "C-unwind" fn runtime(x: i64) -> i64 {
        if x < 0 { std::panic::resume_unwind(Box::new(String::new())) } else { x }
    }
    // So little memory that slots are reused at once. Every version gives its argument back, by its own arithmetic, so
    // running a mixture of two gives a wrong answer or a crash.
    let jit = &Jit::with_options(JitOptions { code_bytes: 4 << 20, ..JitOptions::default() }).unwrap();
    let runtime = jit.declare_host("runtime", runtime as *const ()).unwrap();
    let version = move |b: &mut Builder, x: Value, seed: i64| {
        let keys = || (0..seed % 13).map(|n| seed * 7919 + n);
        let hidden = keys().fold(x, |x, key| b.add(x, key));
        let passed = b.call(runtime, &unary(), &[x]).value();
        let sum = b.add(hidden, passed);
        let twice = keys().fold(sum, |x, key| b.sub(x, key));
        b.ashr(twice, 1)
    };
    let lazy = move |jit: &Jit, f| {
        Compiler::new(jit, &Pipeline::host(OptLevel::O0)).try_define(f, |b, x| version(b, x, 5)).map(drop)
    };
    let leaves: Vec<_> = (0..6).map(|n| jit.declare_lazy(&format!("leaf{n}"), lazy).unwrap()).collect();
    let root = jit.declare_function("root").unwrap();
    let root_body = |b: &mut Builder, x| {
        (0..3).fold(x, |x, id| b.call_with(Call::new(leaves[id], &unary(), &[x]).id(id as u64).patchable()).value())
    };
    Compiler::new(jit, &Pipeline::host(OptLevel::O2)).define(root, root_body);
    let (writing, leaves) = (&AtomicUsize::new(3), &leaves);
    std::thread::scope(|threads| {
        for writer in 0..3 {
            threads.spawn(move || {
                struct Done<'a>(&'a AtomicUsize);
                impl Drop for Done<'_> {
                    fn drop(&mut self) {
                        self.0.fetch_sub(1, SeqCst);
                    }
                }
                let (_done, mut compiler) = (Done(writing), Compiler::new(jit, &Pipeline::host(TIERS[writer % 2])));
                for step in 0..repeats(3000) {
                    let (seed, leaf) = (step * 3 + writer as i64, leaves[(step as usize * 5 + writer) % 6]);
                    match step % 7 {
                        0 => jit.free(leaf).unwrap(),
                        1 => drop(compiler.define(root, root_body)),
                        2 => jit.patch(&jit.definition(root).unwrap(), seed as u64 % 3, leaf).unwrap(),
                        3 => {
                            let (own, _) = compiler.add(|b, x| version(b, x, seed));
                            assert_eq!(call(jit, own, step), step);
                            jit.forget(own).unwrap();
                        }
                        _ => drop(compiler.define(leaf, |b, x| version(b, x, seed))),
                    }
                }
            });
        }
        for _ in 0..3 {
            threads.spawn(move || {
                while writing.load(SeqCst) > 0 {
                    let scope = jit.enter();
                    // SAFETY: that is its type.
                    let root = unsafe { scope.get::<Unary>(root) }.unwrap();
                    (0..200).for_each(|x| assert_eq!(root(x), x));
                    assert_eq!(panic_of(|| root(-1)), "");
                }
            });
        }
    });
    // Only the current definitions are left.
    assert!(jit.code_bytes() < 8 << 10, "{}", jit.code_bytes());
}
