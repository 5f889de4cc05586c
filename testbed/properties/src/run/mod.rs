//! Runs a test program on the interpreter, in the JIT or under qemu, and records what it does.
//!
//! A test program is a module with a function `@test()`. It may call these:
//!
//! | Function | What it does |
//! |---|---|
//! | `@observe(i64)` | Records the number. |
//! | `@observe_bytes(ptr, i32)` | Records the hash of that many bytes. |
//! | `@new() -> ref` | Collects, then makes a zeroed object of [`OBJECT_BYTES`], whose first word is a reference. |
//! | `@collect()` | Moves every object and overwrites its old place. |
//! | `@inspect(i64)` | Collects, and checks the number against the call's deopt values: see [`HASH_FACTOR`] and [`types_as_id`]. |
//! | `@throw(i32)` | Throws, with that selector, unless it is zero. |
//! | `@take_signed`, `@take_unsigned` | Take nine integers, and record the first and the last as C would read them at 32 bits. |
//!
//! If it has the data `@polling`, it may be compiled with polls that read that and call `@collect`. Only the JIT and the
//! interpreter have these:
//!
//! | Symbol | What it is |
//! |---|---|
//! | `@heap` | What the [`COMPRESSED_FIELD`] is an offset from. |
//! | `@throw_new(i64)` | Throws a new object that has the number at offset 16. |
//! | `@expect_moved(ref)` | Checks that a collection has seen a [`TOKEN`]. |
//! | `@compression_base` | What a `ref32` is an offset from, by [`COMPRESSION_SHIFT`]. An access there faults. |
//! | `@stack_limit` | Zero. |
//! | `@set_constant(i64, i64)` | Gives the patchable constants with that id these bits, in every function. |
//! | `@invalidate(i64) -> i64` | Gives its argument. The JIT makes the caller return that, once it has done as `@inspect` does. |
//! | `@not_in_the_jit()` | Fails there. |
//! | `@fenced() -> ptr` | [`FENCED_BYTES`] between bytes that fault. After a fault with [`FENCE_TRAP`] their hash is recorded. |

mod heap;
mod jit;
mod qemu;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tiedown::mir::interpret::{Interpreter, Memory, Stop, Value};
use tiedown::mir::text::{parse_module, print_module};
use tiedown::mir::verify::verify_module;
use tiedown::mir::{MachineFunction, Module, Target, TrapCode, Type};
use tiedown::{Compiled, Context, Error, Result};

/// The size of what `@new` makes.
pub const OBJECT_BYTES: usize = 80;
/// Where an object has its own distance from `@heap`, in 32 bits.
pub const COMPRESSED_FIELD: usize = 72;
/// That of every `ref32`.
pub const COMPRESSION_SHIFT: u8 = 3;
/// Where an object has its own address, with the bits of [`BOX_TAG`] flipped.
pub const BOXED_FIELD: usize = 64;
/// Marks a boxed address.
pub const BOX_TAG: u64 = 0xfffc << 48;
/// The low bits that a reference to an object may have.
pub const POINTER_TAG: usize = 4;
/// The low bits of a reference that leads to nothing, but that a collection changes.
pub const TOKEN: usize = 3;
/// The size of what `@fenced` gives.
pub const FENCED_BYTES: usize = 4096;
/// The trap code of the accesses that may leave `@fenced`.
pub const FENCE_TRAP: TrapCode = TrapCode::new(77).unwrap();
/// The id of a call whose first two deopt values are complements, which `@inspect` checks in every frame.
pub const CHECKED_CALL: u64 = 99;
/// How many objects a program may make.
pub const MAX_OBJECTS: usize = 2048;

/// `@inspect` takes the hash `hash * HASH_FACTOR + value` of its deopt values. A pointer counts as the 64 bits at
/// offset 16 from it, and anything else as its low 64 bits.
pub const HASH_FACTOR: u64 = 31;

/// How many types [`types_as_id`] has room for.
pub const MAX_TYPED_VALUES: usize = 21;

/// The id that a call of `@inspect` needs to be checked under qemu, since `.llvm_stackmaps` has no types.
/// Each deopt value has an octal
/// digit, the last one the lowest: 1 to 5 for 1, 8, 16, 32 and 64 bits, and 6 for a pointer.
pub fn types_as_id(types: impl Iterator<Item = Type>) -> u64 {
    let digit = |ty: Type| if ty.is_pointer() { 6 } else { ty.lane_bits(Type::I64).ilog2().max(2) - 1 };
    types.fold(0, |id, ty| id << 3 | u64::from(digit(ty)))
}

/// What a test program did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// The arguments of `@observe`, in order.
    pub observed: Vec<u64>,
    /// It ended in a trap, or in a signal that a trap may raise.
    pub trapped: bool,
}

/// Runs a generic program on the interpreter. A broken promise or a run without end is an error.
pub fn interpret(module: &Module) -> Result<Trace> {
    interpret_with(Interpreter::new(module)?, module)
}

/// Like [`interpret`], but it is also an error if the trace is seen to depend on anything that MIR leaves open.
pub fn interpret_strictly(module: &Module) -> Result<Trace> {
    let trace = interpret(module)?;
    let same = trace == interpret_with(Interpreter::contrary(module)?, module)?;
    if same { Ok(trace) } else { Err(Error::new("the program depends on something that MIR leaves open")) }
}

fn interpret_with(mut interpreter: Interpreter<'_>, module: &Module) -> Result<Trace> {
    const MISUSE: Stop = Stop::Promise("the call has the wrong arguments");
    let observed = Rc::new(RefCell::new(Vec::new()));
    let (word, record) = (module.word, observed.clone());
    interpreter.fuel = 5_000_000;
    interpreter.define("observe", move |_, args| {
        let [value] = args else { return Err(MISUSE) };
        record.borrow_mut().push(value.address());
        if value.ty() == Type::I64 { Ok(Vec::new()) } else { Err(MISUSE) }
    });
    let record = observed.clone();
    interpreter.define("observe_bytes", move |memory, args| {
        let [start, len] = args else { return Err(MISUSE) };
        record.borrow_mut().push(hash_of(memory.bytes(start.address(), len.address())?));
        Ok(Vec::new())
    });
    for (name, signed) in [("take_signed", true), ("take_unsigned", false)] {
        let record = observed.clone();
        interpreter.define(name, move |_, args| {
            let [first, .., last] = args else { return Err(MISUSE) };
            for value in [first, last] {
                let spare = if signed { 64 - value.ty().lane_bits(word) } else { 0 };
                record.borrow_mut().push((((value.address() << spare) as i64 >> spare) as u32).into());
            }
            Ok(Vec::new())
        });
    }
    let heap = module.symbols.find("heap").map_or(0, |heap| interpreter.address_of(heap));
    let room = Rc::new(Cell::new(MAX_OBJECTS));
    let allocate = move |memory: &mut Memory| {
        room.set(room.get().checked_sub(1).ok_or(Stop::OutOfMemory)?);
        let object = memory.allocate(OBJECT_BYTES as u64, 16)?;
        memory.write(object + COMPRESSED_FIELD as u64, &(object.wrapping_sub(heap) as u32).to_le_bytes())?;
        memory.write(object + BOXED_FIELD as u64, &(object ^ BOX_TAG).to_le_bytes())?;
        Ok(object)
    };
    let new = allocate.clone();
    interpreter.define("new", move |memory, _| Ok(vec![Value::new(Type::REF, new(memory)?.into(), word)]));
    interpreter.define("throw_new", move |memory, args| {
        let exception = allocate(memory)?;
        memory.write(exception + 16, &args.first().ok_or(MISUSE)?.address().to_le_bytes())?;
        Err(Stop::Throw { exception, selector: 1 })
    });
    interpreter.define("expect_moved", |_, _| Ok(Vec::new()));
    interpreter.define("not_in_the_jit", |_, _| Ok(Vec::new()));
    interpreter.define("invalidate", |_, args| Ok(vec![args.first().ok_or(MISUSE)?.clone()]));
    interpreter.define("set_constant", |memory, args| {
        let [id, bits] = args else { return Err(MISUSE) };
        memory.patchable.insert(id.address(), bits.address());
        Ok(Vec::new())
    });
    interpreter.define("collect", |_, _| Ok(Vec::new()));
    interpreter.define("inspect", |memory, args| {
        let (expected, values) = args.split_first().ok_or(MISUSE)?;
        let hash = values.iter().try_fold(0u64, |hash, value| {
            let pointee =
                || Ok(Value::from_bytes(Type::I64, memory.bytes(value.address() + 16, 8)?, Type::I64).address());
            let number = if value.ty().is_pointer() { pointee()? } else { value.address() };
            Ok(hash.wrapping_mul(HASH_FACTOR).wrapping_add(number))
        });
        if hash? == expected.address() { Ok(Vec::new()) } else { Err(Stop::Promise("the deopt values are wrong")) }
    });
    interpreter.define("throw", |_, args| match args.first().ok_or(MISUSE)?.bits() as i32 {
        0 => Ok(Vec::new()),
        selector => Err(Stop::Throw { exception: 0, selector }),
    });
    let fenced = interpreter.memory.allocate(FENCED_BYTES as u64, FENCED_BYTES as u32).map_err(stop_error)?;
    interpreter.define("fenced", move |_, _| Ok(vec![Value::new(Type::PTR, fenced.into(), word)]));
    let trapped = match interpreter.call("test", &[]) {
        Ok(_) => false,
        Err(stopped) if stopped.stop == Stop::Trap(Some(FENCE_TRAP)) => {
            let bytes = interpreter.memory.bytes(fenced, FENCED_BYTES as u64).map_err(stop_error)?;
            observed.borrow_mut().push(hash_of(bytes));
            true
        }
        Err(stopped) if matches!(stopped.stop, Stop::Trap(_)) => true,
        Err(stopped) => return Err(stopped.error),
    };
    Ok(Trace { observed: observed.take(), trapped })
}

/// Compiles every function of `module` in one context.
pub fn compile(cx: &mut Context, module: &Module) -> Result<Vec<Compiled>> {
    module.functions.iter().map(|f| cx.compile(f).cloned()).collect()
}

/// Runs a compiled program in a process of its own, so that wrong code cannot take the caller down. For another processor
/// this needs clang-19, lld-19 and qemu, and for AArch64 its C library.
pub fn execute(module: &Module, compiled: &[Compiled]) -> Result<Trace> {
    if module.target == std::env::consts::ARCH {
        jit::execute(module, compiled)
    } else {
        qemu::execute(module, compiled)
    }
}

/// The module as it is after each pass of the context. Its functions must all be at one stage.
pub fn snapshots(cx: &mut Context, module: &Module) -> Result<Vec<(&'static str, Module)>> {
    let mut snapshots: Vec<(_, Module)> = Vec::new();
    for f in &module.functions {
        let mut index = 0;
        cx.transform(f, &mut |pass, f: &MachineFunction| {
            if index == snapshots.len() {
                snapshots.push((pass, Module { functions: Vec::new(), ..module.clone() }));
            }
            snapshots[index].1.functions.push(f.clone());
            index += 1;
        })?;
    }
    Ok(snapshots)
}

/// Checks that the text of `module` reads back as a valid module with the same text, and gives that module.
pub fn round_trip(module: &Module, target: &Arc<dyn Target>) -> Result<Module> {
    let text = print_module(module, Some(&**target));
    let quote = |error: Error| {
        let line = error.details().line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
        Error::new(format!("the printed text does not read back: {error}\n{line}"))
    };
    let read = parse_module(&text, &[&**target]).map_err(quote)?;
    verify_module(&read, Some(&**target)).map_err(quote)?;
    let again = print_module(&read, Some(&**target));
    match first_difference(&text, &again) {
        Some(difference) => Err(Error::new(format!("the printed text reads back as other text: {difference}"))),
        None => Ok(read),
    }
}

/// Describes the first line at which two texts differ.
pub fn first_difference(expected: &str, found: &str) -> Option<String> {
    let (mut expected, mut found) = (expected.lines(), found.lines());
    let pairs = std::iter::from_fn(|| Some((expected.next(), found.next())).filter(|&pair| pair != (None, None)));
    let (index, (expected, found)) = pairs.enumerate().find(|(_, (a, b))| a != b)?;
    let [expected, found] = [expected, found].map(|line| line.unwrap_or("(the end)"));
    Some(format!("line {}\n  expected: {expected}\n  found:    {found}", index + 1))
}

/// The trace of a process that wrote each number as a line of hex.
fn trace_of(output: &str, status: std::process::ExitStatus) -> Result<Trace> {
    use std::os::unix::process::ExitStatusExt;
    let trapped = matches!(status.signal(), Some(libc::SIGILL | libc::SIGFPE | libc::SIGSEGV | libc::SIGTRAP));
    let observed = output.lines().map(|line| u64::from_str_radix(line, 16).map_err(|_| Error::new(line)));
    let observed = observed.collect::<Result<_>>()?;
    if trapped || status.success() {
        Ok(Trace { observed, trapped })
    } else {
        Err(Error::new(format!("the program ended with {status}")))
    }
}

fn hash_of(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |hash, &byte| hash.wrapping_mul(HASH_FACTOR).wrapping_add(byte.into()))
}

fn stop_error(stop: Stop) -> Error {
    Error::new(stop.to_string())
}

fn io_error(error: std::io::Error) -> Error {
    Error::new(error.to_string())
}
