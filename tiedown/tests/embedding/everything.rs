//! A small virtual machine that uses every part of the runtime at once.
//!
//! Four threads run a thousand coroutines, each of which builds a list and sums it after every step. Between steps the
//! world stops: objects move, a constant object is replaced, and a number that the code has built in changes. All the
//! while a jump is patched and a profiler interrupts. None of it may change a result.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, RwLock};

use tiedown::gc::{self, Anchor, Compression, Invalidated, Results, Throw};
use tiedown::mir::builder::Call;
use tiedown::mir::interpret::{self, Interpreter};
use tiedown::mir::{IntCond, Linkage, MachineFunction, SymbolData, SymbolKind};

use super::*;

const THREADS: usize = 4;
const COROUTINES: usize = 1000;
const STEPS: u64 = 6;
const STEPS_BETWEEN_STOPS: usize = 300;
const STACK_BYTES: usize = 512 << 10;
const SPACE_BYTES: usize = 256 << 10;
const SHIFT: u8 = 3;
/// The ids of the object in the code and of the jump.
const OBJECT: u64 = 1;
const JUMP: u64 = 2;
/// By how much that object's value exceeds the bias.
const EXCESS: u64 = 77;

/// The update that the run leaves out, if any.
static OMITTED: LazyLock<String> = LazyLock::new(|| std::env::var("OMITTED").unwrap_or_default());
const UPDATES: [&str; 6] = ["whole roots", "compressed roots", "objects in code", "fields", "patch", "invalidation"];

#[repr(C)]
struct Object {
    value: u64,
    next: u32,
    moved_to: u32,
}

/// `@work(node, list, previous, sum, steps)` puts `node` before `list`, and goes on for that many more steps.
type Work = extern "C-unwind" fn(usize, u32, usize, u64, u64) -> u64;

/// Builds `@work` for the time when the second word of `@state` is `assumed`.
fn work([own, step, heap, state]: [Symbol; 4], assumed: u64) -> MachineFunction {
    let types = [Type::REF, Type::REF32, Type::REF, Type::I64, Type::I64];
    let b = &mut Builder::new(Type::I64);
    b.start("work", own, &Signature::new(&types, &[Type::I64]));
    let (variables, rest) = (types.map(|ty| b.variable(ty)), b.variable(Type::REF32));
    let [top, walk, walked, one_way, other_way, mixed, again, done] = [(); 8].map(|()| b.block());
    (0..5).for_each(|index| b.set(variables[index], b.param(index)));
    b.jump(top);

    b.switch_to(top);
    let [node, list, previous, _, steps] = variables.map(|variable| b.get(variable));
    let add_to_sum = |b: &mut Builder, number| {
        let sum = b.get(variables[3]);
        let scaled = b.mul(sum, 31);
        let sum = b.add(scaled, number);
        b.set(variables[3], sum);
        sum
    };
    b.store(list, node, 8);
    let head = b.compress(node, heap.into(), SHIFT);
    b.set(rest, head);
    b.jump(walk);

    b.switch_to(walk);
    let compressed = b.get(rest);
    let object = b.decompress(compressed, heap.into(), SHIFT);
    let value = b.load(Type::I64, object, 0);
    b.on_fault(walked);
    add_to_sum(b, value);
    let next = b.load(Type::REF32, object, 8);
    b.set(rest, next);
    b.jump(walk);

    b.switch_to(walked);
    b.patchable_jump(JUMP, one_way, other_way);
    for (way, object) in [(one_way, previous), (other_way, previous)] {
        b.switch_to(way);
        let value = b.load(Type::I64, object, 0);
        add_to_sum(b, value);
        b.jump(mixed);
    }
    b.switch_to(mixed);
    let constant = b.patchable_const(Type::REF, OBJECT);
    let [value, bias, actual] =
        [(constant, 0), (state.into(), 0), (state.into(), 8)].map(|(at, offset)| b.load(Type::I64, at, offset));
    let (excess, error) = (b.sub(value, bias), b.xor(actual, assumed as i64));
    add_to_sum(b, excess);
    let (sum, more) = (add_to_sum(b, error), b.icmp(IntCond::Ne, steps, 0));
    b.branch(more, again, done);

    b.switch_to(again);
    let (state, signature) = ([head, node, sum, b.sub(steps, 1)], Signature::new(&[Type::I64], &[Type::REF]));
    let fresh = b.call_with(Call::new(step, &signature, &[sum]).deopt(&state).invalidatable()).value();
    variables.into_iter().zip([fresh].into_iter().chain(state)).for_each(|(variable, value)| b.set(variable, value));
    b.jump(top);

    b.switch_to(done);
    b.ret(&[sum]);
    b.finish().unwrap().clone()
}

fn interpreted() -> Vec<u64> {
    let mut module = parse("data @state size(16) { }");
    let mut declare =
        |name, linkage| module.symbols.declare(SymbolData::new(name, SymbolKind::Function, linkage)).unwrap();
    let [own, step, heap] =
        [declare("work", Linkage::Export), declare("step", Linkage::Import), declare("heap", Linkage::Import)];
    module.functions.push(work([own, step, heap, module.symbols.find("state").unwrap()], 0));
    let new = |memory: &mut interpret::Memory, value: u64| {
        let object = memory.allocate(16, 8).unwrap();
        memory.write(object, &value.to_le_bytes()).unwrap();
        interpret::Value::new(Type::REF, object.into(), Type::I64)
    };
    let mut interpreter = Interpreter::new(&module).unwrap();
    interpreter.define("step", move |memory, args| Ok(vec![new(memory, args[0].address())]));
    let constant = new(&mut interpreter.memory, EXCESS).address();
    interpreter.memory.patchable.insert(OBJECT, constant);
    let run = |seed| {
        let (first, null) = (new(&mut interpreter.memory, seed), interpret::Value::new(Type::REF32, 0, Type::I64));
        let args = [first.clone(), null, first, 0i64.into(), (STEPS as i64).into()];
        interpreter.call("work", &args).unwrap()[0].address()
    };
    (0..COROUTINES as u64).map(run).collect()
}

/// `bytes` of memory after a page that faults.
fn guarded(bytes: usize) -> usize {
    // SAFETY: the mapping is new.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let start = libc::mmap(0 as _, 4096 + bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        assert_eq!(libc::mprotect(start, 4096, libc::PROT_NONE), 0);
        start as usize + 4096
    }
}

struct Vm {
    jit: Jit,
    symbols: [Symbol; 4],
    form: Compression,
    /// Where the next object goes. Each collection moves on to a new space.
    free: AtomicUsize,
    anchors: Vec<Anchor>,
    /// Read by whoever runs a coroutine, and written to stop the world. It counts the stops.
    stops: RwLock<u64>,
}

/// The bias, and the number that the code assumes.
static STATE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; _];
static RESULTS: [AtomicU64; COROUTINES] = [const { AtomicU64::new(0) }; _];
static DIVERTED: AtomicUsize = AtomicUsize::new(0);
static SAMPLED: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; _];
static SAMPLES: AtomicUsize = AtomicUsize::new(0);

static VM: LazyLock<Vm> = LazyLock::new(|| {
    let (jit, start) = (Jit::new().unwrap(), guarded(64 * SPACE_BYTES));
    let form = Compression { base: start - 4096, shift: SHIFT };
    jit.set_compression(form).unwrap();
    let hosts = [("step", step as *const ()), ("heap", form.base as _), ("state", STATE.as_ptr().cast())];
    let [step, heap, state] = hosts.map(|(name, address)| jit.declare_host(name, address).unwrap());
    let (symbols, anchors) =
        ([jit.declare_function("work").unwrap(), step, heap, state], (0..COROUTINES).map(|_| Anchor::new()).collect());
    Vm { jit, symbols, form, free: start.into(), anchors, stops: RwLock::new(0) }
});

thread_local! {
    /// The coroutine that runs, with its context and the scheduler's.
    static CURRENT: Cell<Option<(usize, [*mut libc::ucontext_t; 2])>> = const { Cell::new(None) };
}

impl Vm {
    fn allocate(&self, value: u64, next: u32) -> usize {
        let object = self.free.fetch_add(size_of::<Object>(), Relaxed);
        // SAFETY: the memory is the heap's, and is new.
        unsafe { (object as *mut Object).write(Object { value, next, moved_to: 0 }) };
        object
    }

    fn define(&self, level: OptLevel) {
        let mut cx = Context::new(&checked(level));
        let (compiled, object) = (cx.compile(&work(self.symbols, STATE[1].load(Relaxed))).unwrap(), self.constant());
        self.jit.install_with("work", compiled, &[(OBJECT, object)]).unwrap();
    }

    fn constant(&self) -> u64 {
        self.allocate(STATE[0].load(Relaxed) + EXCESS, 0) as u64
    }

    fn run(&self, (node, list, previous, sum, steps): (usize, u32, usize, u64, u64)) -> u64 {
        let scope = self.jit.enter();
        // SAFETY: that is its type.
        let work = unsafe { scope.get::<Work>(self.symbols[0]) }.unwrap();
        self.anchors[CURRENT.get().unwrap().0].enter(|| work(node, list, previous, sum, steps))
    }

    /// Cheney's algorithm. The old space is left full of a number that no program has.
    fn collect(&self) {
        let heap = self.form.base + 4096;
        let from = heap + (self.free.load(Relaxed) - heap) / SPACE_BYTES * SPACE_BYTES;
        let (mut scanned, makes) = (from + SPACE_BYTES, |update: &str| *OMITTED != update);
        self.free.store(scanned, Relaxed);
        // SAFETY: the world has stopped, and each address is checked to be an object's.
        unsafe {
            let forward = |address: usize| {
                assert!((from..from + SPACE_BYTES).contains(&address), "a reference is stale");
                let object = &mut *(address as *mut Object);
                if object.moved_to == 0 {
                    object.moved_to = self.form.compress(self.allocate(object.value, object.next));
                }
                self.form.decompress(object.moved_to)
            };
            let update = |stack: &gc::Stack<'_>| {
                for frame in stack.frames().map(Result::unwrap) {
                    let is_due = |root: &gc::Root<'_>| makes(UPDATES[usize::from(root.is_compressed())]);
                    frame.roots().unwrap().filter(is_due).for_each(|root| root.set(forward(root.get())));
                }
            };
            self.anchors.iter().for_each(|anchor| anchor.walk(update).unwrap());
            if makes("objects in code") {
                self.jit.relocate_objects(forward).unwrap();
            }
            while scanned < self.free.load(Relaxed) && makes("fields") {
                let next = &raw mut (*(scanned as *mut Object)).next;
                *next = if *next == 0 { 0 } else { self.form.compress(forward(self.form.decompress(*next))) };
                scanned += size_of::<Object>();
            }
            for address in (from..from + SPACE_BYTES).step_by(size_of::<Object>()) {
                (address as *mut Object).write(Object { value: 0xdead, next: 0, moved_to: 0 });
            }
        }
    }

    fn stop_the_world(&self) {
        let stops = &mut *self.stops.write().unwrap();
        *stops += 1;
        let current = self.jit.definition(self.symbols[0]).unwrap();
        if stops.is_multiple_of(3) {
            STATE[1].store(*stops, Relaxed);
            if *OMITTED != "invalidation" {
                // SAFETY: the handler gives what `@work` would.
                unsafe { self.jit.invalidate(&current, finish_work) }.unwrap();
            }
            self.define(TIERS[*stops as usize % 2]);
        } else {
            STATE[0].store(*stops, Relaxed);
            if *OMITTED != "patch" {
                assert!(self.jit.set_constant(&current, OBJECT, self.constant()).unwrap());
            }
        }
        self.collect();
    }
}

/// Lets the other coroutines run, and then makes an object.
extern "C-unwind" fn step(value: u64) -> usize {
    let (index, [own, scheduler]) = CURRENT.get().unwrap();
    // SAFETY: the scheduler waits for this.
    VM.anchors[index].exit(|| unsafe { libc::swapcontext(own, scheduler) });
    VM.allocate(value, 0)
}

/// Goes on in the current definition.
fn finish_work(invalidated: &Invalidated<'_>) -> std::result::Result<Results, Throw> {
    DIVERTED.fetch_add(1, Relaxed);
    let [list, previous, sum, steps] =
        [0, 1, 2, 3].map(|index| invalidated.frame().deopt_value(index).unwrap().bits as u64);
    Ok(Results::of_ints(&[VM.run((
        invalidated.outcome()?.int(0) as usize,
        list as u32,
        previous as usize,
        sum,
        steps,
    ))]))
}

fn schedule(thread: usize) {
    extern "C" fn start() {
        let index = CURRENT.get().unwrap().0;
        let first = VM.allocate(index as u64, 0);
        RESULTS[index].store(VM.run((first, 0, first, 0, STEPS)), Relaxed);
    }
    static STEPS_TAKEN: AtomicUsize = AtomicUsize::new(1);
    // SAFETY: each context has a stack of its own, stays on this thread, and is resumed once more than it pauses.
    unsafe {
        let new = || Box::into_raw(Box::new(std::mem::zeroed::<libc::ucontext_t>()));
        let (scheduler, indices) = (new(), (thread..COROUTINES).step_by(THREADS));
        let coroutines: Vec<_> = indices.map(|index| (index, new())).collect();
        for &(_, context) in &coroutines {
            libc::getcontext(context);
            (*context).uc_stack = libc::stack_t { ss_sp: guarded(STACK_BYTES) as _, ss_flags: 0, ss_size: STACK_BYTES };
            (*context).uc_link = scheduler;
            libc::makecontext(context, start, 0);
        }
        for &(index, context) in (0..=STEPS).flat_map(|_| &coroutines) {
            let running = VM.stops.read().unwrap();
            CURRENT.set(Some((index, [context, scheduler])));
            libc::swapcontext(scheduler, context);
            CURRENT.set(None);
            drop(running);
            if STEPS_TAKEN.fetch_add(1, Relaxed).is_multiple_of(STEPS_BETWEEN_STOPS) {
                VM.stop_the_world();
            }
        }
    }
}

extern "C" fn on_tick(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    let (anchor, mut addresses) = (CURRENT.get().map(|(index, _)| &VM.anchors[index]), [0; 8]);
    // SAFETY: this is the handler, and the anchor is that of the coroutine which runs or has just paused.
    let count = unsafe { gc::sample(context, anchor, &mut addresses) };
    for &address in &addresses[..count] {
        SAMPLED[SAMPLES.fetch_add(1, Relaxed) % SAMPLED.len()].store(address, Relaxed);
    }
}

fn run_everything() {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1)
    }));
    // It keeps every definition, so that the samples can be looked up at the end.
    let _scope = VM.jit.enter();
    VM.define(OptLevel::O2);
    // SAFETY: the handler only samples.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_tick as *const () as usize, libc::SA_SIGINFO | libc::SA_RESTART);
        libc::sigaction(libc::SIGPROF, &action, std::ptr::null_mut());
    }
    let threads: Vec<_> = (0..THREADS).map(|thread| std::thread::spawn(move || schedule(thread))).collect();
    for tick in (0..).take_while(|_| !threads.iter().all(|thread| thread.is_finished())) {
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(threads[tick % THREADS].as_pthread_t(), libc::SIGPROF) };
        VM.jit.definition(VM.symbols[0]).inspect(|work| _ = VM.jit.set_constant(work, JUMP, tick as u64).unwrap());
        std::thread::sleep(std::time::Duration::from_micros(50));
    }
    assert!(RESULTS.iter().map(|result| result.load(Relaxed)).eq(interpreted()), "a result is wrong");
    assert!(DIVERTED.load(Relaxed) >= COROUTINES && SAMPLES.load(Relaxed) > 0);
    for address in SAMPLED.iter().map(|address| address.load(Relaxed)).filter(|&address| address != 0) {
        assert_eq!(Function::at(address).unwrap().name(), "work");
    }
}

#[test]
fn everything_at_once_gives_the_interpreters_results() {
    alone(|_| {}, run_everything);
}

#[test]
fn leaving_out_any_update_is_noticed() {
    for update in UPDATES {
        let output = in_own_process(|command| _ = command.env("OMITTED", update), run_everything);
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(
            ["a reference is stale", "a result is wrong"].iter().any(|it| complaint.contains(it)),
            "{update}: {complaint}"
        );
    }
}
