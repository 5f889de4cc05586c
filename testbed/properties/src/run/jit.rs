//! Runs a program in the JIT, in a child process, with a collector that moves everything every time.

use std::cell::RefCell;
use std::io::{PipeWriter, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use tiedown::Jit;
use tiedown::gc::{self, Throw};
use tiedown::mir::Module;
use tiedown::{Compiled, Error, Result};

use super::{HASH_FACTOR, MAX_OBJECTS, OBJECT_BYTES, Trace, io_error, trace_of};

type Object = [usize; OBJECT_BYTES / size_of::<usize>()];

/// A space is reused only after this many collections, so that a stale pointer finds poison and not its object.
const SPACES: usize = 61;
const POISON: usize = 0xdead_dead_dead_dead;

thread_local! {
    static OUTPUT: RefCell<Option<PipeWriter>> = const { RefCell::new(None) };
    /// The space in use comes first.
    static HEAP: RefCell<Vec<Vec<Object>>> = RefCell::new((0..SPACES).map(|_| Vec::with_capacity(MAX_OBJECTS)).collect());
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
    }
    let jit = Jit::new()?;
    let hosts = [
        ("observe", observe as *const ()),
        ("new", new as *const ()),
        ("collect", collect as *const ()),
        ("inspect", inspect as *const ()),
        ("throw", throw as *const ()),
    ];
    let defined = |name: &str| module.functions.iter().any(|f| f.name == name);
    for (name, address) in hosts.into_iter().filter(|(name, _)| !defined(name)) {
        jit.declare_host(name, address)?;
    }
    let test = jit.load(module, compiled)?.find("test").ok_or_else(|| Error::new("there is no function @test"))?;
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

extern "C-unwind" fn new() -> usize {
    collect();
    HEAP.with_borrow_mut(|spaces| {
        if spaces[0].len() == MAX_OBJECTS {
            fail("the heap is full");
        }
        spaces[0].push(Object::default());
        spaces[0].as_mut_ptr_range().end as usize - OBJECT_BYTES
    })
}

extern "C-unwind" fn collect() {
    HEAP.with_borrow_mut(|spaces| {
        spaces.rotate_left(1);
        let [to, .., from] = &mut spaces[..] else { return };
        to.clone_from(from);
        let (old, new, len) = (from.as_ptr() as usize, to.as_mut_ptr() as usize, from.len() * OBJECT_BYTES);
        let forward = |reference: usize| match reference.wrapping_sub(old) {
            offset if offset < len && offset.is_multiple_of(OBJECT_BYTES) => new + offset,
            _ if reference == 0 || reference == tiedown::statepoint::UNDEFINED as usize => reference,
            _ => fail("the collector was given a reference that is not to an object"),
        };
        to.iter_mut().for_each(|object| object[0] = forward(object[0]));
        // SAFETY: each object has been copied to the address that `forward` gives.
        gc::walk(|stack| unsafe { stack.relocate(forward) }).unwrap_or_else(|error| fail(error));
        from.fill([POISON; _]);
    });
}

extern "C-unwind" fn inspect(expected: u64) {
    collect();
    let hash = gc::walk(|stack| {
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
}
