//! Symbols, data, and modules of functions.

use std::collections::HashMap;

use crate::{Error, Label, MachineFunction, Result, Type};

crate::named_enum! {
    /// What code may assume about a symbol's address.
    Reach {
        /// It is within a pc-relative displacement of the code.
        Near = "near",
        /// It may be anywhere, so it is reached through a table or a stub.
        Far = "far",
        /// Each thread has its own.
        Thread = "thread",
        /// The module defines it, so a call is near. Its address comes from a table, since in a shared library it may
        /// be that of the program's own definition or copy.
        Preemptible = "preemptible",
    }
}

/// A handle to an entry of [`Symbols`]. It carries its [`Reach`], so compiling a function needs no table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Symbol {
    entry: u32,
    stamp: u32,
}

impl Symbol {
    /// The handle of entry `index`.
    #[inline]
    pub const fn new(index: usize, reach: Reach) -> Self {
        Symbol { entry: (index as u32) << 2 | reach as u32, stamp: 0 }
    }

    /// The same entry of the table that marks its handles with `stamp`.
    #[inline]
    #[doc(hidden)]
    pub const fn stamped(self, stamp: u32) -> Self {
        Symbol { stamp, ..self }
    }

    /// Zero in a module. A JIT stamps its handles, to tell them from another JIT's and from forgotten ones.
    #[inline]
    pub const fn stamp(self) -> u32 {
        self.stamp
    }

    /// The entry's number. Handles that differ only in reach name the same thing.
    #[inline]
    pub const fn index(self) -> usize {
        (self.entry >> 2) as usize
    }

    /// What code may assume about the address.
    #[inline]
    pub const fn reach(self) -> Reach {
        Reach::ALL[(self.entry & 3) as usize]
    }
}

crate::named_enum! {
    /// A routine that compiled code may call without the front end declaring it.
    Libcall {
        Memcpy = "memcpy", Memmove = "memmove", Memset = "memset",
        Fmodf = "fmodf", Fmod = "fmod", Fmaf = "fmaf", Fma = "fma", Sqrtf = "sqrtf", Sqrt = "sqrt",
        Floorf = "floorf", Floor = "floor", Ceilf = "ceilf", Ceil = "ceil", Truncf = "truncf", Trunc = "trunc",
        Nearbyintf = "nearbyintf", Nearbyint = "nearbyint",
        DivI128 = "__divti3", DivU128 = "__udivti3", RemI128 = "__modti3", RemU128 = "__umodti3",
        I128ToF32 = "__floattisf", I128ToF64 = "__floattidf", U128ToF32 = "__floatuntisf", U128ToF64 = "__floatuntidf",
        F32ToI128 = "__fixsfti", F64ToI128 = "__fixdfti", F32ToU128 = "__fixunssfti", F64ToU128 = "__fixunsdfti",
        TlsGetAddr = "__tls_get_addr",
        HexagonDivI32 = "__hexagon_divsi3", HexagonDivU32 = "__hexagon_udivsi3",
        HexagonRemI32 = "__hexagon_modsi3", HexagonRemU32 = "__hexagon_umodsi3",
        HexagonDivI64 = "__hexagon_divdi3", HexagonDivU64 = "__hexagon_udivdi3",
        HexagonRemI64 = "__hexagon_moddi3", HexagonRemU64 = "__hexagon_umoddi3",
        HexagonDivF64 = "__hexagon_divdf3",
    }
}

impl Libcall {
    /// The routine's symbol, which is the same in every table.
    #[inline]
    pub const fn symbol(self) -> Symbol {
        Symbol::new(self as usize, Reach::Far)
    }
}

crate::named_enum! {
    /// What a symbol names.
    SymbolKind { Function = "function", Data = "data", ThreadData = "thread_data", }
}

crate::named_enum! {
    /// Who defines a symbol and who sees it.
    Linkage {
        /// Defined elsewhere.
        Import = "import",
        /// Defined elsewhere, or null.
        WeakImport = "weak_import",
        /// Defined here and seen only here.
        Local = "local",
        /// Defined here and seen everywhere.
        Export = "export",
        /// Defined here unless another object defines it too.
        Weak = "weak",
        /// Writable zeros, which the linker merges with every definition of the name, keeping the largest size.
        Common = "common",
    }
}

impl Linkage {
    /// Whether the definition is elsewhere.
    pub fn is_import(self) -> bool {
        matches!(self, Linkage::Import | Linkage::WeakImport)
    }
}

/// An entry of [`Symbols`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct SymbolData {
    /// The name that a linker sees.
    pub name: String,
    /// What it names.
    pub kind: SymbolKind,
    /// Who defines it and who sees it.
    pub linkage: Linkage,
    /// It is not visible outside the executable or shared library.
    pub hidden: bool,
    /// It is visible outside its shared library, but nothing there may take its place.
    pub protected: bool,
    /// The module is promised to go into a program, where nothing can take an export's place. A linker refuses to
    /// break the promise.
    pub dso_local: bool,
    /// The linker keeps it even if nothing refers to it.
    pub retained: bool,
    /// The section of an object file that a function must be in. Data has [`Data::section`].
    pub section: Option<String>,
    /// The group of definitions that the linker keeps or drops together.
    pub comdat: Option<String>,
}

impl SymbolData {
    /// A visible symbol in no group.
    pub fn new(name: impl Into<String>, kind: SymbolKind, linkage: Linkage) -> Self {
        let (hidden, protected, dso_local, retained, section, comdat) = Default::default();
        SymbolData { name: name.into(), kind, linkage, hidden, protected, dso_local, retained, section, comdat }
    }

    /// What code may assume about the address.
    pub fn reach(&self) -> Reach {
        match (self.kind, self.linkage) {
            (SymbolKind::ThreadData, _) => Reach::Thread,
            (_, Linkage::Export) if !(self.hidden || self.protected || self.dso_local) => Reach::Preemptible,
            (_, Linkage::Local | Linkage::Export) => Reach::Near,
            _ => Reach::Far,
        }
    }
}

/// Symbols by handle and by name. Every [`Libcall`] is there from the start, as an import.
#[derive(Clone, Debug)]
pub struct Symbols {
    entries: Vec<SymbolData>,
    by_name: HashMap<String, usize>,
}

impl Default for Symbols {
    fn default() -> Self {
        let import = |call: &Libcall| SymbolData::new(call.name(), SymbolKind::Function, Linkage::Import);
        let entries: Vec<_> = Libcall::ALL.iter().map(import).collect();
        let by_name = entries.iter().enumerate().map(|(index, entry)| (entry.name.clone(), index)).collect();
        Symbols { entries, by_name }
    }
}

impl Symbols {
    /// Adds a symbol. Importing a known name gives the known symbol, and a definition may replace an import.
    pub fn declare(&mut self, data: SymbolData) -> Result<Symbol> {
        let imports = |data: &SymbolData| data.linkage.is_import();
        let index = *self.by_name.entry(data.name.clone()).or_insert(self.entries.len());
        match self.entries.get_mut(index) {
            None => self.entries.push(data),
            Some(known) if imports(known) => *known = data,
            Some(known) if imports(&data) || *known == data => {}
            Some(_) => return Err(Error::link(format!("@{} is declared twice, differently", data.name))),
        }
        Ok(self.handle(index))
    }

    /// The symbol with this name.
    pub fn find(&self, name: &str) -> Option<Symbol> {
        self.by_name.get(name).map(|&index| self.handle(index))
    }

    /// The entry, unless the handle is from another table.
    pub fn get(&self, symbol: Symbol) -> Option<&SymbolData> {
        self.entries.get(symbol.index()).filter(|_| symbol.stamp == 0)
    }

    /// Every symbol, in the order of [`Symbol::index`].
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Symbol, &SymbolData)> {
        self.entries.iter().enumerate().map(|(index, entry)| (self.handle(index), entry))
    }

    fn handle(&self, index: usize) -> Symbol {
        Symbol::new(index, self.entries[index].reach())
    }
}

impl std::ops::Index<Symbol> for Symbols {
    type Output = SymbolData;
    fn index(&self, symbol: Symbol) -> &SymbolData {
        &self.entries[symbol.index()]
    }
}

/// An address within [`Data`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct DataReloc {
    /// Where it is stored.
    pub offset: u64,
    /// Whose address it is.
    pub symbol: Symbol,
    /// With a label, the address is that of a block of the function `symbol`.
    pub label: Option<Label>,
    /// Added to the address.
    pub addend: i64,
    /// It is stored as 32 bits, less its own address. Otherwise it is a whole pointer.
    pub relative: bool,
}

/// The definition of a data symbol.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Data {
    /// The symbol that it defines.
    pub symbol: Symbol,
    /// In bytes. Those past `bytes` are zero.
    pub size: u64,
    /// In bytes, a power of two.
    pub align: u32,
    /// Whether the program may write it.
    pub writable: bool,
    /// The section of an object file that it must be in.
    pub section: Option<String>,
    /// The first bytes.
    pub bytes: Vec<u8>,
    /// The addresses in it.
    pub relocs: Vec<DataReloc>,
}

impl Data {
    /// Whether it holds nothing but zeros.
    pub fn is_zero(&self) -> bool {
        self.relocs.is_empty() && self.bytes.iter().all(|&byte| byte == 0)
    }
}

/// A second name for a place in something that the module defines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Alias {
    /// The second name.
    pub symbol: Symbol,
    /// A function or data, not another alias.
    pub target: Symbol,
    /// In bytes from the start of `target`.
    pub offset: i64,
}

/// A function that runs before `main` or after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Initializer {
    /// The function.
    pub function: Symbol,
    /// Constructors run lowest first and destructors lowest last. The default is 65535.
    pub priority: u32,
    /// A definition that it serves. Where that is dropped for another module's, the function does not run.
    pub key: Option<Symbol>,
}

/// Functions and data that are compiled into one object or loaded together.
#[derive(Clone, Debug)]
pub struct Module {
    /// The [`name`](crate::Target::name) of the target that the module is for.
    pub target: String,
    /// The integer type as wide as a pointer.
    pub word: Type,
    /// Everything that it defines or refers to.
    pub symbols: Symbols,
    /// Function definitions.
    pub functions: Vec<MachineFunction>,
    /// Data definitions.
    pub data: Vec<Data>,
    /// Second names.
    pub aliases: Vec<Alias>,
    /// Functions to run before `main`.
    pub constructors: Vec<Initializer>,
    /// Functions to run at exit.
    pub destructors: Vec<Initializer>,
    /// What its source asked for and it lacks, such as a stack protector. None of it changes a correct program's result.
    pub warnings: Vec<Error>,
}

impl Module {
    /// An empty module for the named target, whose pointers are as wide as `word`.
    pub fn new(target: impl Into<String>, word: Type) -> Self {
        Module {
            target: target.into(),
            word,
            symbols: Symbols::default(),
            functions: Vec::new(),
            data: Vec::new(),
            aliases: Vec::new(),
            constructors: Vec::new(),
            destructors: Vec::new(),
            warnings: Vec::new(),
        }
    }
}
