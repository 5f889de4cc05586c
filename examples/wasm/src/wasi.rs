//! Enough of WASI's first preview for a command that computes and prints: arguments, clocks, random bytes, the standard
//! streams and exit. There is no environment or file system, and every other function fails with `ENOSYS`.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{Read, Write};
use std::rc::Rc;
use std::time::{Instant, SystemTime};

use crate::ValType::{I32, I64};
use crate::memory::range;
use crate::{Error, FuncType, Module, Result, Store, Val, ValType};

const MODULE: &str = "wasi_snapshot_preview1";

/// What a command is given.
pub struct Process {
    /// Its name, then its arguments.
    pub arguments: Vec<String>,
    /// Descriptor 0.
    pub input: Box<dyn Read>,
    /// Descriptors 1 and 2.
    pub outputs: [Box<dyn Write>; 2],
}

#[derive(Clone, Copy)]
enum Errno {
    BadDescriptor = 8,
    Fault = 21,
    Invalid = 28,
    Io = 29,
    NotImplemented = 52,
    NotSeekable = 70,
}

/// A call in progress.
struct Call<'a> {
    process: &'a mut Process,
    started: Instant,
    memory: &'a [Cell<u8>],
    arguments: &'a [Val],
}

type Function = fn(&mut Call<'_>) -> Result<(), Errno>;

/// Each gives an `i32`, which is zero or an [`Errno`].
const FUNCTIONS: &[(&str, &[ValType], Function)] = &[
    ("args_get", &[I32, I32], args_get),
    ("args_sizes_get", &[I32, I32], |call| sizes(call, &call.process.arguments)),
    ("environ_get", &[I32, I32], |_| Ok(())),
    ("environ_sizes_get", &[I32, I32], |call| sizes(call, &[])),
    ("clock_time_get", &[I32, I64, I32], clock_time_get),
    ("random_get", &[I32, I32], random_get),
    ("fd_read", &[I32, I32, I32, I32], fd_read),
    ("fd_write", &[I32, I32, I32, I32], fd_write),
    ("fd_fdstat_get", &[I32, I32], fd_fdstat_get),
    ("fd_close", &[I32], |call| call.stream().map(drop)),
    ("fd_seek", &[I32, I64, I32, I32], |call| call.stream().and(Err(Errno::NotSeekable))),
    // This is how a program learns that it was given no directory.
    ("fd_prestat_get", &[I32, I32], |_| Err(Errno::BadDescriptor)),
];

/// Defines the functions that `module` imports from WASI. Its export `_start` then runs it, and ends with
/// [`Error::Exit`] if it gives a status.
pub fn define(store: &mut Store, module: &Module, process: Process) {
    let (process, started) = (Rc::new(RefCell::new(process)), Instant::now());
    let missing: Function = |_| Err(Errno::NotImplemented);
    for (_, name, ty) in module.imported_functions().filter(|&(module, ..)| module == MODULE) {
        let known = FUNCTIONS.iter().find(|(known, ..)| *known == name);
        let (params, function) = known.map_or((ty.params(), missing), |&(_, params, function)| (params, function));
        let process = process.clone();
        store.define(MODULE, name, FuncType::new(params.iter().copied(), [I32]), move |memory, arguments| {
            let outcome = function(&mut Call { process: &mut process.borrow_mut(), started, memory, arguments });
            Ok(vec![Val::I32(outcome.map_or_else(|errno| errno as i32, |()| 0))])
        });
    }
    store.define(MODULE, "proc_exit", FuncType::new([I32], []), |_, status| Err(Error::Exit(number(status[0]) as i32)));
}

fn number(value: Val) -> u32 {
    let Val::I32(number) = value else { unreachable!("linking has checked the type") };
    number.cast_unsigned()
}

impl<'a> Call<'a> {
    fn argument(&self, index: usize) -> u32 {
        number(self.arguments[index])
    }

    fn stream(&self) -> Result<u32, Errno> {
        Some(self.argument(0)).filter(|&descriptor| descriptor <= 2).ok_or(Errno::BadDescriptor)
    }

    fn bytes(&self, address: u32, count: u32) -> Result<&'a [Cell<u8>], Errno> {
        range(self.memory, address, count).ok_or(Errno::Fault)
    }

    fn write(&self, address: u32, bytes: &[u8]) -> Result<(), Errno> {
        self.bytes(address, bytes.len() as u32)?.iter().zip(bytes).for_each(|(to, &byte)| to.set(byte));
        Ok(())
    }

    /// The first buffer of the call's list that is not empty. A read or write may always be short.
    fn buffer(&self) -> Result<&'a [Cell<u8>], Errno> {
        let list = self.bytes(self.argument(1), self.argument(2).checked_mul(8).ok_or(Errno::Fault)?)?;
        let word = |bytes: &[Cell<u8>]| u32::from_le_bytes(std::array::from_fn(|index| bytes[index].get()));
        let entry = list.chunks(8).find(|entry| word(&entry[4..]) != 0);
        entry.map_or(Ok(&[]), |entry| self.bytes(word(entry), word(&entry[4..])))
    }
}

/// The number of strings, and their bytes with a zero after each.
fn sizes(call: &Call<'_>, strings: &[String]) -> Result<(), Errno> {
    let bytes: usize = strings.iter().map(|string| string.len() + 1).sum();
    call.write(call.argument(0), &(strings.len() as u32).to_le_bytes())?;
    call.write(call.argument(1), &(bytes as u32).to_le_bytes())
}

fn args_get(call: &mut Call<'_>) -> Result<(), Errno> {
    let (mut pointers, mut text) = (Vec::new(), Vec::new());
    for argument in &call.process.arguments {
        pointers.extend(call.argument(1).wrapping_add(text.len() as u32).to_le_bytes());
        text.extend(argument.bytes().chain([0]));
    }
    call.write(call.argument(0), &pointers)?;
    call.write(call.argument(1), &text)
}

fn clock_time_get(call: &mut Call<'_>) -> Result<(), Errno> {
    let time = match call.argument(0) {
        0 => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        1 => call.started.elapsed(),
        _ => return Err(Errno::Invalid),
    };
    call.write(call.argument(2), &(time.as_nanos() as u64).to_le_bytes())
}

fn random_get(call: &mut Call<'_>) -> Result<(), Errno> {
    let mut bytes = vec![0; call.bytes(call.argument(0), call.argument(1))?.len()];
    File::open("/dev/urandom").and_then(|mut source| source.read_exact(&mut bytes)).map_err(|_| Errno::Io)?;
    call.write(call.argument(0), &bytes)
}

fn fd_read(call: &mut Call<'_>) -> Result<(), Errno> {
    if call.argument(0) != 0 {
        return Err(Errno::BadDescriptor);
    }
    let buffer = call.buffer()?;
    let mut bytes = vec![0; buffer.len()];
    let count = call.process.input.read(&mut bytes).map_err(|_| Errno::Io)?;
    buffer.iter().zip(&bytes[..count]).for_each(|(to, &byte)| to.set(byte));
    call.write(call.argument(3), &(count as u32).to_le_bytes())
}

fn fd_write(call: &mut Call<'_>) -> Result<(), Errno> {
    let index = call.stream()?.checked_sub(1).ok_or(Errno::BadDescriptor)?;
    let bytes: Vec<_> = call.buffer()?.iter().map(Cell::get).collect();
    let output = &mut call.process.outputs[index as usize];
    output.write_all(&bytes).and_then(|()| output.flush()).map_err(|_| Errno::Io)?;
    call.write(call.argument(3), &(bytes.len() as u32).to_le_bytes())
}

/// A stream is of no known kind, has no flags, and may be either read or written.
fn fd_fdstat_get(call: &mut Call<'_>) -> Result<(), Errno> {
    const READ: u64 = 1 << 1;
    const WRITE: u64 = 1 << 6;
    let rights = if call.stream()? == 0 { READ } else { WRITE };
    call.write(call.argument(1), [0, rights, 0].map(u64::to_le_bytes).as_flattened())
}
