//! Runs a program in the JIT, in a child process, with a collector that moves everything every time.

use std::cell::RefCell;
use std::io::{PipeWriter, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use tiedown::gc::{self, Throw};
use tiedown::mir::Module;
use tiedown::{Compiled, Error, Function, Jit, Result};

use super::heap::Heap;
use super::{
    CHECKED_CALL, COMPRESSION_SHIFT, FENCE_TRAP, FENCED_BYTES, HASH_FACTOR, Trace, hash_of, io_error, trace_of,
};

thread_local! {
    static OUTPUT: RefCell<Option<PipeWriter>> = const { RefCell::new(None) };
    static LOADED: RefCell<Option<(Jit, Vec<Function>)>> = const { RefCell::new(None) };
    static FENCED: *mut u8 = map_fenced();
    static HEAP: RefCell<Heap> = RefCell::new(Heap::new());
}

pub fn execute(module: &Module, compiled: &[Compiled]) -> Result<Trace> {
    let (mut reader, writer) = std::io::pipe().map_err(io_error)?;
    // SAFETY: the child uses only the allocator, which the C library keeps usable, and a JIT of its own.
    let child = unsafe { libc::fork() };
    if child == 0 {
        OUTPUT.set(Some(writer));
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run(module, compiled))) {
            Ok(Ok(())) => exit(0),
            Ok(Err(error)) => fail(error),
            Err(_) => fail("the program panicked"),
        }
    }
    drop(writer);
    if child < 0 {
        return Err(io_error(std::io::Error::last_os_error()));
    }
    let (mut output, mut status) = (String::new(), 0);
    let read = reader.read_to_string(&mut output);
    // SAFETY: `status` is a place for the answer, and the child is this thread's.
    unsafe { libc::waitpid(child, &mut status, 0) };
    read.map_err(io_error)?;
    trace_of(&output, ExitStatus::from_raw(status))
}

fn run(module: &Module, compiled: &[Compiled]) -> Result<()> {
    // SAFETY: these calls change only how this child process ends.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::setrlimit(libc::RLIMIT_CPU, &libc::rlimit { rlim_cur: 3, rlim_max: 3 });
        for signal in [libc::SIGILL, libc::SIGFPE, libc::SIGSEGV, libc::SIGBUS, libc::SIGTRAP, libc::SIGABRT] {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_fault as *const () as usize, libc::SA_SIGINFO);
        for signal in [libc::SIGSEGV, libc::SIGILL] {
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
    let (jit, base) = (Jit::new()?, HEAP.with_borrow(Heap::guard));
    jit.set_compression(gc::Compression { base, shift: COMPRESSION_SHIFT })?;
    let hosts = [
        ("observe", observe as *const ()),
        ("observe_bytes", observe_bytes as *const ()),
        ("new", new as *const ()),
        ("collect", collect as *const ()),
        ("inspect", inspect as *const ()),
        ("throw", throw as *const ()),
        ("take_signed", observe_ends as *const ()),
        ("take_unsigned", observe_ends as *const ()),
        ("heap", HEAP.with_borrow(Heap::base) as *const ()),
        ("throw_new", throw_new as *const ()),
        ("expect_moved", expect_moved as *const ()),
        ("fenced", fenced as *const ()),
        ("compression_base", base as *const ()),
        ("stack_limit", (&0usize as *const usize).cast()),
        ("set_constant", set_constant as *const ()),
        ("invalidate", invalidate as *const ()),
        ("not_in_the_jit", not_in_the_jit as *const ()),
    ];
    let defined = |name: &str| module.functions.iter().any(|f| f.name == name);
    for (name, address) in hosts.into_iter().filter(|(name, _)| !defined(name)) {
        jit.declare_host(name, address)?;
    }
    let loaded = jit.load(module, compiled)?;
    LOADED.set(Some((jit.clone(), loaded.functions().to_vec())));
    let test = loaded.find("test").ok_or_else(|| Error::new("there is no function @test"))?;
    let scope = jit.enter();
    // SAFETY: `@test` takes and returns nothing. Whatever else it does harms only this child process.
    let test = unsafe { scope.get::<extern "C-unwind" fn()>(test) }?;
    gc::catch(|| test()).map_err(|_| Error::new("nothing caught the exception"))
}

fn write_line(line: impl std::fmt::Display) {
    let written = OUTPUT.with_borrow_mut(|output| Some(output.as_mut()?.write_all(format!("{line}\n").as_bytes())));
    if !matches!(written, Some(Ok(()))) {
        exit(2);
    }
}

fn fail(cause: impl std::fmt::Display) -> ! {
    write_line(cause);
    exit(1)
}

fn exit(status: i32) -> ! {
    // SAFETY: ends the child without running the parent's exit handlers.
    unsafe { libc::_exit(status) }
}

extern "C-unwind" fn observe(number: u64) {
    write_line(format_args!("{number:x}"));
}

extern "C-unwind" fn observe_bytes(start: *const u8, len: u32) {
    // SAFETY: a program's pointers lead to enough memory, or else only this child process is harmed.
    observe(hash_of(unsafe { std::slice::from_raw_parts(start, len as usize) }));
}

extern "C-unwind" fn observe_ends(first: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, last: u32) {
    observe(first.into());
    observe(last.into());
}

extern "C-unwind" fn new() -> usize {
    collect();
    HEAP.with_borrow_mut(Heap::allocate).unwrap_or_else(|error| fail(error))
}

extern "C-unwind" fn collect() {
    let update_roots = |heap: &Heap| {
        let forward = |reference| heap.forward(reference).unwrap_or_else(|error| fail(error));
        // SAFETY: each object has been copied to the address that `forward` gives.
        with_jit(|jit, _| unsafe {
            gc::walk(|stack| stack.relocate(forward)).and_then(|()| jit.relocate_objects(forward))
        });
    };
    HEAP.with_borrow_mut(|heap| heap.collect(update_roots)).unwrap_or_else(|error| fail(error));
}

fn with_jit(work: impl FnOnce(&Jit, &[Function]) -> Result<()>) {
    let outcome = LOADED.with_borrow(|loaded| loaded.as_ref().map_or(Ok(()), |(jit, functions)| work(jit, functions)));
    outcome.unwrap_or_else(|error| fail(error))
}

extern "C-unwind" fn set_constant(id: u64, bits: u64) {
    with_jit(|jit, functions| functions.iter().try_for_each(|function| jit.set_constant(function, id, bits).map(drop)));
}

extern "C-unwind" fn invalidate(hash: u64) -> u64 {
    let finish = |invalidated: &gc::Invalidated<'_>| invalidated.outcome().inspect(|results| inspect(results.int(0)));
    with_jit(|jit, _| {
        let caller = gc::walk(|stack| Function::at(stack.frames().next()?.ok()?.function()));
        // SAFETY: the caller returns an `i64`, as this does.
        unsafe { jit.invalidate(&caller.ok_or_else(|| Error::new("there is no JIT frame"))?, finish) }
    });
    collect();
    hash
}

extern "C-unwind" fn not_in_the_jit() {
    fail("an invalidated frame went on");
}

fn map_fenced() -> *mut u8 {
    // SAFETY: these calls touch only the new mapping.
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let pages = libc::mmap(std::ptr::null_mut(), 3 * FENCED_BYTES, libc::PROT_NONE, flags, -1, 0);
        let middle = pages.wrapping_byte_add(FENCED_BYTES);
        if pages == libc::MAP_FAILED || libc::mprotect(middle, FENCED_BYTES, libc::PROT_READ | libc::PROT_WRITE) != 0 {
            fail(std::io::Error::last_os_error());
        }
        middle.cast()
    }
}

extern "C-unwind" fn fenced() -> *mut u8 {
    FENCED.with(|&page| page)
}

/// Records what a fault at the fence left in memory. Unless it continues, it then faults again, and ends the process.
extern "C" fn on_fault(signal: libc::c_int, info: *mut libc::siginfo_t, context: *mut libc::ucontext_t) {
    // SAFETY: these are the handler's arguments. Tiedown's own may have been installed before the fork, and so be gone.
    unsafe {
        if tiedown::traps::handle(signal, info.cast(), context.cast()) {
            return;
        }
        libc::signal(signal, libc::SIG_DFL);
    }
    // SAFETY: the kernel passes the interrupted thread's registers.
    #[cfg(target_arch = "x86_64")]
    let pc = unsafe { (*context).uc_mcontext.gregs[libc::REG_RIP as usize] } as usize;
    #[cfg(target_arch = "aarch64")]
    let pc = unsafe { (*context).uc_mcontext.pc } as usize;
    if Function::at(pc).and_then(|function| function.trap_at(pc)) == Some(FENCE_TRAP) {
        observe_bytes(fenced(), FENCED_BYTES as u32);
    }
}

extern "C-unwind" fn expect_moved(token: usize) {
    if !Heap::has_moved(token) {
        fail("a cast to `ref` made no root");
    }
}

extern "C-unwind" fn inspect(expected: u64) {
    collect();
    let hash = gc::walk(|stack| {
        for frame in stack.frames() {
            let frame = frame?;
            let is_checked = frame.map().is_some_and(|map| map.id == CHECKED_CALL);
            if is_checked && frame.deopt_value(0)?.bits ^ frame.deopt_value(1)?.bits != u32::MAX.into() {
                fail("a caller's deopt values are wrong");
            }
        }
        let frame = stack.frames().next().ok_or_else(|| Error::new("there is no JIT frame"))??;
        frame.deopt_values().try_fold(0u64, |hash, value| {
            let gc::Value { ty, bits } = value?;
            // SAFETY: a program's pointers lead to enough memory, or else only this child process is harmed.
            let number = if ty.is_pointer() { unsafe { (bits as *const u64).add(2).read() } } else { bits as u64 };
            Ok::<_, Error>(hash.wrapping_mul(HASH_FACTOR).wrapping_add(number))
        })
    });
    if hash.unwrap_or_else(|error| fail(error)) != expected {
        fail("the deopt values are wrong");
    }
}

tiedown::runtime_function! {
    fn throw(selector: i32) -> Result<(), Throw> {
        collect();
        if selector == 0 { Ok(()) } else { Err(Throw { exception: 0, selector }) }
    }

    fn throw_new(number: u64) -> Result<(), Throw> {
        let exception = new();
        // SAFETY: the object is larger than that, and nothing has collected since it was made.
        unsafe { (exception as *mut u64).add(2).write(number) };
        Err(Throw { exception, selector: 1 })
    }
}
