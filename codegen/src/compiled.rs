//! One function's code with its tables.

use std::ops::{Deref, DerefMut};

use tiedown_mir::{Block, Code, Error, Handler, Libcall, MachineFunction, Module, Result, Symbol, Target};

use crate::Interface;
use crate::maps::StackMaps;

/// A function's machine code with its tables, as plain data.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Image {
    /// The symbol that it defines.
    pub symbol: Symbol,
    /// The [name](Target::name) of its target.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub target: &'static str,
    /// The bytes, relocations, unwind information, traps and source positions.
    pub code: Code,
    /// Its safepoints and frame layout.
    pub stack_maps: StackMaps,
    /// The routine that the unwinder asks about its invokes.
    pub personality: Option<Symbol>,
    /// The types that its pads catch, where `None` is any type.
    pub catch_types: Vec<Option<Symbol>>,
    /// The clauses of each call in `code.calls` that has a pad, in that order.
    pub handlers: Vec<Vec<Handler>>,
    /// The patchable calls: each one's id, and the index of its relocation in `code.relocs`.
    pub patchpoints: Vec<(u64, usize)>,
    /// Which of the code came from inlined calls.
    pub inlined: tiedown_mir::inlining::InlinedCode,
    /// The offsets that the calls which can be invalidated return to, in order. No branch leads to those.
    pub invalidation_points: Vec<u32>,
}

impl Default for Image {
    fn default() -> Self {
        Image {
            symbol: Libcall::Memcpy.symbol(),
            target: "",
            code: Code::default(),
            stack_maps: StackMaps::default(),
            personality: None,
            catch_types: Vec::new(),
            handlers: Vec::new(),
            patchpoints: Vec::new(),
            inlined: Default::default(),
            invalidation_points: Vec::new(),
        }
    }
}

/// An [`Image`] as the compiler made it, with all that loading it takes. It no longer refers to the function.
///
/// Its fields can be read but not changed, so a JIT can trust them:
///
/// ```compile_fail,E0596
/// fn forge(compiled: &mut tiedown_codegen::Compiled) {
///     compiled.code.bytes.push(0);
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compiled {
    pub(crate) image: Image,
    pub(crate) interface: Option<Interface>,
}

impl Compiled {
    /// Code that was made or changed elsewhere. It can go into an object file, but no JIT takes it.
    pub fn foreign(image: Image) -> Compiled {
        Compiled { image, interface: None }
    }

    /// The same code as the definition of another symbol. Calls in it keep their callees.
    pub fn with_symbol(mut self, symbol: Symbol) -> Compiled {
        self.image.symbol = symbol;
        self
    }

    /// What it expects of its callers and callees, unless it is [foreign](Self::foreign).
    pub fn interface(&self) -> Option<&Interface> {
        self.interface.as_ref()
    }
}

impl Deref for Compiled {
    type Target = Image;
    fn deref(&self) -> &Image {
        &self.image
    }
}

/// A module's code and data with no IR: all that a JIT needs to load it.
#[derive(Clone, Debug)]
pub struct CompiledModule {
    pub(crate) outline: Module,
    pub(crate) functions: Vec<Compiled>,
}

impl CompiledModule {
    /// `module`, whose functions were compiled into `functions`. It need not have kept any of their IR.
    pub fn new(module: &Module, functions: Vec<Compiled>) -> Result<CompiledModule> {
        let Module { target, word, symbols, functions: _, data, aliases, constructors, destructors, warnings } = module;
        let mut outline = Module {
            symbols: symbols.clone(),
            data: data.clone(),
            aliases: aliases.clone(),
            constructors: constructors.clone(),
            destructors: destructors.clone(),
            warnings: warnings.clone(),
            ..Module::new(target, *word)
        };
        if module.functions.is_empty() {
            let empty = |f: &Compiled| {
                let signature = f.interface().map(|interface| (*interface.signature).clone()).unwrap_or_default();
                let name = symbols.get(f.symbol).map_or("", |data| &data.name);
                let mut empty = MachineFunction::new(name, f.symbol, signature, *word);
                empty.labels.extend(f.code.labels.iter().map(|_| Block::NONE));
                empty
            };
            outline.functions = functions.iter().map(empty).collect();
        }
        Self::check(if module.functions.is_empty() { &outline } else { module }, &functions)?;
        outline.functions = Vec::new();
        Ok(CompiledModule { outline, functions })
    }

    /// Fails where [`new`](Self::new) would.
    #[doc(hidden)]
    pub fn check(module: &Module, functions: &[Compiled]) -> Result<()> {
        let foreign = || Error::misuse("the JIT takes only code as Tiedown compiled it");
        match functions.first() {
            Some(first) => check_module(module, functions, &**first.interface().ok_or_else(foreign)?.target()),
            None if module.functions.is_empty() => tiedown_mir::verify::module_outline(module),
            None => Err(Error::misuse("the code is not that of the module's functions")),
        }
    }

    /// The module without its functions.
    pub fn outline(&self) -> &Module {
        &self.outline
    }

    /// The functions, in the module's order.
    pub fn functions(&self) -> &[Compiled] {
        &self.functions
    }
}

/// What a JIT compiles with: a `Context`, or a pointer to one.
pub trait Compiler {
    /// Compiles a copy of `f`.
    fn compile_function(&mut self, f: &MachineFunction) -> Result<&Compiled>;
}

impl<P: DerefMut<Target: Compiler>> Compiler for P {
    fn compile_function(&mut self, f: &MachineFunction) -> Result<&Compiled> {
        (**self).compile_function(f)
    }
}

/// Checks that `module` holds together, and that `functions` are its functions compiled for `target`.
pub fn check_module(module: &Module, functions: &[Compiled], target: &dyn Target) -> Result<()> {
    tiedown_mir::verify::module_outline(module)?;
    tiedown_mir::verify::native_boundaries(module, target)?;
    let name = target.name();
    let expected = module.functions.iter().map(|f| (f.symbol, name));
    if !functions.iter().map(|f| (f.symbol, f.target)).eq(expected) {
        return Err(Error::misuse(format!("the code is not that of the module's functions, compiled for {name}")));
    }
    Ok(())
}
