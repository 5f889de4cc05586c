//! An interpreter for generic MIR, the reference that compiled code is tested against.
//!
//! It takes a verified module, before or after statepoint rewriting and legalising. Objects never move. Memory is its
//! own, so a wild access is a [`Stop`], as is a trap or a broken promise. `undef` is a fixed pattern of bits.
//!
//! ```
//! use tiedown_mir::{interpret::Interpreter, text::parse_module};
//!
//! let module = parse_module("function @twice(%x: i32) -> i32 {\n %y = add %x, %x\n ret %y\n}", &[])?;
//! assert_eq!(Interpreter::new(&module)?.call("twice", &[21.into()])?, [42.into()]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod calls;
mod libcalls;
mod memory;
mod step;
mod value;
mod vectors;

pub use memory::Memory;
pub use value::Value;

use std::collections::HashMap;

use crate::entities::EntityRef;
use crate::{Error, Label, Linkage, MachineFunction, Module, Result, Stage, Symbol, TrapCode};

/// Why a run ended without returning.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    /// A `trap`, a division that traps, or a bad access that has a trap code.
    #[error("trap{}", .0.map_or(String::new(), |code| format!(" with code {code}")))]
    Trap(Option<TrapCode>),
    /// An access outside every object, or a write to a constant one.
    #[error("bad access at {0:#x}")]
    BadAccess(u64),
    /// The program did what it promised not to.
    #[error("broken promise: {0}")]
    Promise(&'static str),
    /// An exception. A host function throws by giving this, and the nearest invoke takes it to its pad.
    #[error("uncaught exception {exception:#x}")]
    Throw {
        /// The pointer that the pad gets.
        exception: u64,
        /// The selector that the pad gets.
        selector: i32,
    },
    /// A call of a function that has neither a definition nor a host function.
    #[error("@{0} is not defined")]
    Undefined(String),
    /// [`Interpreter::fuel`] ran out.
    #[error("out of fuel")]
    OutOfFuel,
    /// The program needs more than 256 MiB, or its calls nest too deeply.
    #[error("out of memory")]
    OutOfMemory,
}

/// A [`Stop`] with its place.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub struct Stopped {
    /// The cause.
    pub stop: Stop,
    /// The cause in words, with the function, block and instruction.
    pub error: Error,
}

type Host<'m> = Box<dyn FnMut(&mut Memory, &[Value]) -> Result<Vec<Value>, Stop> + 'm>;

/// Runs the functions of one module. Its data lasts from call to call.
pub struct Interpreter<'m> {
    /// The module's data, the stack, and whatever the host allocates.
    pub memory: Memory,
    /// How many more instructions may run. At first there is no practical limit.
    pub fuel: u64,
    /// The pinned registers.
    pub pinned: [u64; 256],
    module: &'m Module,
    contrary: bool,
    /// An access that continues has faulted, and its `faulted` is still to come.
    has_faulted: bool,
    /// A symbol that is not data has the address `code + 16 * index`.
    code: u64,
    /// By symbol.
    addresses: Vec<u64>,
    /// By symbol.
    functions: Vec<Option<&'m MachineFunction>>,
    /// By symbol: the address of a function's first label.
    labels: Vec<u64>,
    hosts: HashMap<String, Host<'m>>,
    frames: Vec<calls::Frame<'m>>,
    /// The virtual registers of all frames.
    registers: Vec<Value>,
}

const CODE: u64 = 0x1_0000;
const LABELS: u64 = 0x1000_0000;

impl<'m> Interpreter<'m> {
    /// Verifies `module` and loads its data.
    pub fn new(module: &'m Module) -> Result<Self> {
        Self::with_choices(module, false)
    }

    /// Like [`new`](Self::new), but decides otherwise whatever MIR leaves open: addresses, undefined bits, the bits of
    /// a NaN, which of two zeros is the smaller, and whether `fmuladd` is fused. A program that acts differently under the two depends on those.
    pub fn contrary(module: &'m Module) -> Result<Self> {
        Self::with_choices(module, true)
    }

    fn with_choices(module: &'m Module, contrary: bool) -> Result<Self> {
        if let Some(f) = module.functions.iter().find(|f| f.stage != Stage::Generic) {
            return Err(
                Error::unsupported(format!("only generic MIR can be interpreted, not {}", f.stage)).in_function(f)
            );
        }
        crate::verify::Verifier::default().module(module, None)?;
        let (count, shift) = (module.symbols.iter().len(), if contrary { 0x0123_4570 } else { 0 });
        let code = CODE + shift;
        let address = |(symbol, data): (Symbol, &crate::SymbolData)| match data.linkage {
            Linkage::WeakImport => 0,
            _ => code + 16 * symbol.index() as u64,
        };
        let mut interpreter = Interpreter {
            memory: Memory::new(shift, if contrary { 0x5a } else { 0xa5 }),
            contrary,
            has_faulted: false,
            code,
            fuel: u64::MAX,
            pinned: [shift; 256],
            module,
            addresses: module.symbols.iter().map(address).collect(),
            functions: vec![None; count],
            labels: vec![0; count],
            hosts: HashMap::new(),
            frames: Vec::new(),
            registers: Vec::new(),
        };
        let mut label = LABELS + shift;
        for f in &module.functions {
            interpreter.functions[f.symbol.index()] = Some(f);
            interpreter.labels[f.symbol.index()] = label;
            label += f.labels.len() as u64;
        }
        interpreter.load_data().map_err(|stop| Error::stopped(format!("loading the module's data: {stop}")))?;
        Ok(interpreter)
    }

    fn load_data(&mut self) -> Result<(), Stop> {
        let word = self.module.word;
        for data in &self.module.data {
            self.addresses[data.symbol.index()] = self.memory.allocate(data.size, data.align)?;
        }
        for alias in &self.module.aliases {
            self.addresses[alias.symbol.index()] = self.address_of(alias.target).wrapping_add_signed(alias.offset);
        }
        for data in &self.module.data {
            let start = self.address_of(data.symbol);
            self.memory.write(start, &data.bytes)?;
            for reloc in &data.relocs {
                let base = reloc.label.map_or(self.address_of(reloc.symbol), |label| self.label(reloc.symbol, label));
                let (value, at) = (base.wrapping_add_signed(reloc.addend), start + reloc.offset);
                let (value, len) = if reloc.relative { (value.wrapping_sub(at), 4) } else { (value, word.bytes(word)) };
                self.memory.write(at, &value.to_le_bytes()[..len as usize])?;
            }
            if !data.writable {
                self.memory.protect(start);
            }
        }
        Ok(())
    }

    /// Makes calls of the import `name` go to `host`, which gets the memory, and the arguments followed by any deopt
    /// values.
    pub fn define(&mut self, name: &str, host: impl FnMut(&mut Memory, &[Value]) -> Result<Vec<Value>, Stop> + 'm) {
        self.hosts.insert(name.to_owned(), Box::new(host));
    }

    /// The address of one of the module's symbols.
    pub fn address_of(&self, symbol: Symbol) -> u64 {
        self.addresses[symbol.index()]
    }

    fn label(&self, function: Symbol, label: Label) -> u64 {
        self.labels[function.index()] + label.index() as u64
    }

    /// Runs the function `name` and gives its results.
    pub fn call(&mut self, name: &str, args: &[Value]) -> Result<Vec<Value>, Stopped> {
        let stack = self.memory.stack;
        let outcome = self.run(name, args).map_err(|stop| {
            let mut error = Error::stopped(stop.to_string());
            if let Some(frame) = self.frames.last() {
                error = error.at(frame.f, frame.inst);
            }
            Stopped { stop, error }
        });
        self.frames.clear();
        self.registers.clear();
        self.memory.pop_to(stack);
        outcome
    }
}
