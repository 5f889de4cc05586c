//! What a VM's runtime pays: checks on the hot path, patching, work on deep stacks, and the code cache.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::ptr;

use anyhow::{Context as _, Result, ensure};
use tiedown::gc::{self, Anchor, Compression, Invalidated, Results, Throw};
use tiedown::mir::text::parse_module;
use tiedown::mir::{Module, TrapCode};
use tiedown::{Batch, Compiled, CompiledModule, Function, Jit, Loaded, OptLevel, cache, traps};

use crate::corpus::{Input, Program};
use crate::harness::Bench;
use crate::measure::{least, timed};
use crate::report::{Goal, Table};

type Binary = extern "C-unwind" fn(usize, usize) -> usize;

/// Calls, constants or frames.
const SIZES: [usize; 3] = [1, 100, 10_000];

pub fn run(bench: &Bench) -> Result<()> {
    hot_paths(bench)?;
    patching(bench)?;
    stacks(bench)?;
    code_cache(bench)
}

/// The nanoseconds for each of the `units` that `work` does.
fn each<T>(bench: &Bench, units: usize, mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    let rounds = 10_000_usize.div_ceil(units);
    let ms = least(bench.args.repeats, || (0..rounds).try_for_each(|_| work().map(|it| drop(black_box(it)))))?;
    Ok(ms * 1e6 / (rounds * units) as f64)
}

fn compile(bench: &Bench, text: &str) -> Result<(Module, Vec<Compiled>)> {
    let pipeline = bench.pipeline(OptLevel::O2)?;
    let module = parse_module(text, &[&**pipeline.target()])?;
    let functions = pipeline.compile_module(&module, Batch::default())?;
    Ok((module, functions))
}

fn load(bench: &Bench, jit: &Jit, text: &str) -> Result<Loaded> {
    let (module, functions) = compile(bench, text)?;
    Ok(jit.load(&module, &functions)?)
}

/// Calls the module's `@test`.
fn call(jit: &Jit, loaded: &Loaded, first: usize, second: usize) -> Result<usize> {
    let test = loaded.find("test").context("there is no @test")?;
    // SAFETY: every program here gives it this type.
    Ok(unsafe { jit.enter().get::<Binary>(test)?(first, second) })
}

/// A loop that sums a field of `%count` objects, with `body` making `%value` of `%slot`.
fn sum(body: &str, callee: &str) -> String {
    format!(
        "function @field(%slot: ptr) -> i64 {callee} {{
             frame = stack 8
             %object:ptr = load %slot
             %value:i64 = load %object
             store %value, frame !volatile
             ret %value
         }}
         function @test(%slots: ptr, %count: i64) -> i64 {{
         entry:
             %heap:ptr = load @heap
             jump loop
         loop:
             %i:i64 = phi [0, entry], [%next, latch]
             %sum:i64 = phi [0, entry], [%more, latch]
             %offset = shl %i, 3
             %slot = ptr_add %slots, %offset
             {body}
             jump latch
         latch:
             %more = add %sum, %value
             %next = add %i, 1
             %again = icmp %next, %count, ult
             branch %again, loop(99), done(1)
         done:
             ret %more
         null: !cold
             ret -1
         }}"
    )
}

fn hot_paths(bench: &Bench) -> Result<()> {
    const COUNTS: [usize; 2] = [1000, 1_000_000];
    let faults = "%value:i64 = load %object !continue\n %failed = faulted\n branch %failed, null(1), ok(9999)\n ok:";
    let tests =
        "%failed = icmp %object, ref null, eq\n branch %failed, null(1), ok(9999)\n ok:\n %value:i64 = load %object";
    let (whole, calls) = ("%object:ref = load %slot\n", "%value:i64 = call @field(%slot) deopt(%i, %sum)");
    let compressed = "%short:ref32 = load %slot\n %object = decompress %short, %heap, 3\n";
    let cases = [
        ("A load", sum(&format!("{whole} %value:i64 = load %object"), "")),
        ("with a test for null", sum(&format!("{whole} {tests}"), "")),
        ("with a null check by fault", sum(&format!("{whole} {faults}"), "")),
        ("and compressed", sum(&format!("{compressed} {faults}"), "")),
        ("A call", sum(calls, "")),
        ("that can be invalidated", sum(&format!("{calls} !invalidatable"), "")),
        ("with a stack limit", sum(calls, "stack_limit(@limit, 1)")),
    ];
    let objects = vec![1_u64; COUNTS[1] + 1];
    let (heap, limit) = (objects.as_ptr() as usize, traps::stack_limit(64 << 10)?);
    let mut table = Table::new(["For each object (ns)", "of 1,000", "of 1,000,000", "that faults"]);
    for (name, text) in cases {
        let jit = Jit::new()?;
        jit.set_compression(Compression { base: heap, shift: 3 })?;
        jit.declare_host("heap", (&raw const heap).cast())?;
        jit.declare_host("limit", (&raw const limit).cast())?;
        let (loaded, is_compressed) = (load(bench, &jit, &text)?, text.contains("ref32"));
        let slots: Vec<_> = (1..=COUNTS[1]).map(|n| if is_compressed { n } else { heap + 8 * n }).collect();
        let scope = jit.enter();
        // SAFETY: that is its type.
        let test = unsafe { scope.get::<Binary>(loaded.functions()[1].symbol()) }?;
        let time = |slots: &[usize], expected| {
            each(bench, slots.len(), || {
                ensure!(test(slots.as_ptr() as usize, slots.len()) == expected, "{name}: a wrong sum");
                Ok(())
            })
        };
        let [small, large] = COUNTS.map(|count| time(&slots[..count], count));
        let fault = (text.contains("faulted") && !is_compressed).then(|| time(&[0], usize::MAX)).transpose()?;
        table.figures(name, [Some(small?), Some(large?), fault]);
    }
    println!("{table}");
    Ok(())
}

/// Gives what the callee gave.
fn pass_on(invalidated: &Invalidated<'_>) -> Result<Results, Throw> {
    invalidated.outcome()
}

fn patching(bench: &Bench) -> Result<()> {
    let mut table = Table::new([
        "Calls and objects in a function",
        "set a constant (ns)",
        "patch a call (ns)",
        "move an object (ns)",
        "load and unload (us)",
        "and invalidate (us)",
    ]);
    for size in SIZES {
        let site =
            |id| format!("%o{id}:ref = patchable_const {id}\n call @abs(%o{id}) !id({id}) !patchable !invalidatable\n");
        let sites: String = (0..size).map(site).collect();
        let ((module, functions), jit) =
            (compile(bench, &format!("function @test() {{\n{sites} ret\n}}"))?, Jit::new()?);
        let (callee, loaded) = (jit.declare_import("labs")?, jit.load(&module, &functions)?);
        let (function, ids) = (&loaded.functions()[0], 0..size as u64);
        let set =
            each(bench, size, || ids.clone().try_for_each(|id| Ok(jit.set_constant(function, id, 8).map(drop)?)))?;
        let patch = each(bench, size, || ids.clone().try_for_each(|id| Ok(jit.patch(function, id, callee)?)))?;
        ensure!(function.objects().count() == size, "an object is missing");
        // SAFETY: the code never runs.
        let moved = each(bench, size, || Ok(unsafe { jit.relocate_objects(|object| object + 8) }?))?;
        jit.unload(&loaded)?;
        let cycle = |invalidates: bool| {
            let ns = each(bench, size, || {
                let loaded = jit.load(&module, &functions)?;
                // SAFETY: as above.
                invalidates.then(|| unsafe { jit.invalidate(&loaded.functions()[0], pass_on) }).transpose()?;
                Ok(jit.unload(&loaded)?)
            });
            ns.map(|ns| ns * size as f64 / 1e3)
        };
        table.figures(size, [set, patch, moved, cycle(false)?, cycle(true)?]);
    }
    println!("{table}");
    Ok(())
}

/// Calls `%action` from below `%depth` frames, each of which has a root.
const DEEP: &str = "function @test(%depth: i64, %action: ptr) -> i64 {
    %object:ref = bitcast @object
    %is_last = icmp %depth, 1, eq
    %callee = select %is_last, %action, @test
    %less = sub %depth, 1
    %inner:i64 = call %callee(%less, %action) deopt(%object) !invalidatable
    %sum = add %inner, 1
    ret %sum
}";

type Action = Box<dyn Fn()>;

thread_local! {
    static ANCHOR: Anchor = const { Anchor::new() };
    static ACTION: RefCell<Option<Action>> = const { RefCell::new(None) };
    /// What the last action measured, in milliseconds for all of its rounds, and how many frames it found.
    static MEASURED: Cell<(f64, usize)> = const { Cell::new((0.0, 0)) };
}

const ROUNDS: usize = 100;

fn measure(mut count_frames: impl FnMut() -> usize) {
    let (frames, ms) = timed(|| (0..ROUNDS).map(|_| count_frames()).min());
    MEASURED.set((ms, frames.unwrap_or(0)));
}

extern "C-unwind" fn act() -> usize {
    ACTION.with_borrow(|action| action.iter().for_each(|action| action()));
    0
}

fn walk() {
    // SAFETY: the stack is this one, which stays in its exit frame.
    let count = |anchor: &Anchor| unsafe { anchor.walk(|stack| stack.frames().flatten().count()) }.unwrap_or(0);
    ANCHOR.with(|anchor| anchor.exit(|| measure(|| count(anchor))));
}

fn sample() {
    extern "C" fn handler(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        let mut addresses = vec![0; SIZES[2]];
        // SAFETY: this is the handler, and the anchor is its thread's.
        ANCHOR.with(|anchor| measure(|| unsafe { gc::sample(context, Some(anchor), &mut addresses) }));
    }
    // SAFETY: the signal comes only from `raise`, so its handler may do anything.
    ANCHOR.with(|anchor| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGUSR1, &action, ptr::null_mut());
        anchor.exit(|| libc::raise(libc::SIGUSR1));
    });
}

fn stacks(bench: &Bench) -> Result<()> {
    let mut table = Table::new([
        "For each frame of so many (ns)",
        "walk from an anchor",
        "sample",
        "call, and catch a trap",
        "call, invalidate and divert",
    ]);
    let (module, functions) = compile(bench, DEEP)?;
    for depth in SIZES {
        let jit = Jit::new()?;
        jit.declare_host("object", ptr::dangling())?;
        let descend = |loaded: &Loaded, action: Action| {
            ACTION.set(Some(action));
            ANCHOR.with(|anchor| anchor.enter(|| call(&jit, loaded, depth, act as *const () as usize)))
        };
        let loaded = jit.load(&module, &functions)?;
        let from_below = |action: fn()| {
            (0..bench.args.repeats).try_fold(f64::INFINITY, |least, _| -> Result<_> {
                descend(&loaded, Box::new(action))?;
                let (ms, frames) = MEASURED.take();
                ensure!(frames == depth, "{frames} frames were found, of {depth}");
                Ok(least.min(ms * 1e6 / (ROUNDS * depth) as f64))
            })
        };
        let (walked, sampled) = (from_below(walk)?, from_below(sample)?);
        let caught = each(bench, depth, || {
            traps::catch(|| descend(&loaded, Box::new(|| traps::raise(TrapCode::MIN)))).err().context("no trap came")
        })?;
        jit.unload(&loaded)?;
        let diverted = each(bench, depth, || {
            let loaded = jit.load(&module, &functions)?;
            let (owner, function): (Jit, Function) = (jit.clone(), loaded.functions()[0].clone());
            // SAFETY: the callee's result is an integer too.
            let invalidate = move || drop(unsafe { owner.invalidate(&function, pass_on) });
            ensure!(descend(&loaded, Box::new(invalidate))? == 0, "a frame went on");
            Ok(jit.unload(&loaded)?)
        })?;
        ACTION.set(None);
        table.figures(depth, [walked, sampled, caught, diverted]);
    }
    println!("{table}");
    Ok(())
}

fn code_cache(bench: &Bench) -> Result<()> {
    let mut table = Table::new([
        "Program",
        "compile at -O2 (ms)",
        "save",
        "read, restore and load",
        "unload",
        "compile / start",
        "file (KiB)",
    ]);
    // SAFETY: these are the system's.
    ["libm.so.6", "libstdc++.so.6"].into_iter().try_for_each(|name| unsafe { tiedown::load_library(name) })?;
    for program in bench.programs()? {
        eprintln!("caching {}", program.name);
        let Some(figures) = bench.attempt(&format!("caching {}", program.name), cached(bench, &program)) else {
            continue;
        };
        table.figures(&program.name, figures);
        if program.name == "sqlite" {
            bench.goal("SQLite from the cache against compiling it", Goal::AtLeast(20.0), [Some(figures[4]), None]);
        }
    }
    println!("{table}");
    Ok(())
}

fn cached(bench: &Bench, program: &Program) -> Result<[f64; 6]> {
    let (pipeline, key, repeats) = (bench.pipeline(OptLevel::O2)?, program.name.as_bytes(), bench.args.repeats);
    let module = bench.module(&bench.source(program, Input::Optimised.variant())?)?;
    let mut functions = Vec::new();
    let compile = least(repeats, || {
        functions = pipeline.compile_module(&module, Batch::default())?;
        Ok(())
    })?;
    let (compiled, directory) =
        (CompiledModule::new(&module, functions)?, cache::Directory::new(bench.folder("cache")?));
    let save = least(repeats, || Ok(directory.write(key, &cache::save_module(&compiled, key)?)?))?;
    let (mut start, mut unload, mut size) = (f64::INFINITY, f64::INFINITY, 0);
    for _ in 0..repeats {
        let (started, ms) = timed(|| -> Result<_> {
            let (jit, bytes) = (Jit::new()?, directory.read(key).context("the file has gone")?);
            // SAFETY: this process wrote them.
            let restored = unsafe { cache::restore_module(&bytes, key, pipeline.target()) }?;
            size = bytes.len();
            Ok((jit.load_compiled(&restored)?, jit))
        });
        let (loaded, jit) = started?;
        let (unloaded, unload_ms) = timed(|| jit.unload(&loaded).map(|()| drop(loaded)));
        unloaded?;
        (start, unload) = (start.min(ms), unload.min(unload_ms));
    }
    Ok([compile, save, start, unload, compile / start, size as f64 / 1024.0])
}
