//! Choosing between a module's definition of a name and one that the process has.
//!
//! The system's loader gives every user of a name the same definition. The JIT can do that when the module gives way.
//! It cannot make a library use the module's, and refuses the module where that would show.

use tiedown_mir::{Error, FastSet, Libcall, Linkage, Module, Result, SymbolData, SymbolKind};

use crate::os::loader::{self, Definition};

/// What a module stands for, which decides whose weak definitions win.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It comes after the process's libraries.
    Library,
    /// It comes before them.
    Program,
}

const ALLOCATOR: &[&str] = &["malloc", "calloc", "realloc", "free", "memalign", "aligned_alloc", "posix_memalign"];
const SHARING_MEMORY: &[&str] = &[
    "strdup",
    "strndup",
    "wcsdup",
    "asprintf",
    "vasprintf",
    "__asprintf_chk",
    "__vasprintf_chk",
    "getline",
    "getdelim",
    "__getdelim",
    "realpath",
    "getcwd",
    "scandir",
    "open_memstream",
    "reallocarray",
    "malloc_usable_size",
];

/// Names of the C library that a program may replace, with the routines that would show which definition it used.
/// Any other routine of the same name can stand beside the library's.
const REPLACEABLE: &[(&[&str], &[&[&str]])] = &[
    (ALLOCATOR, &[ALLOCATOR, SHARING_MEMORY]),
    (&["optarg", "optind", "opterr", "optopt"], &[&["getopt", "__posix_getopt", "getopt_long", "getopt_long_only"]]),
    (&["timezone", "daylight", "tzname"], &[&["tzset"]]),
];

/// Whether an import is only C++'s support for exceptions and types, which takes over no memory.
fn is_language_support(name: &str) -> bool {
    ["__cxa_", "__gxx_", "__dynamic_cast", "_ZT", "_ZSt9terminate"].iter().any(|start| name.starts_with(start))
        || name.starts_with("_ZSt") && name.contains("__throw_")
}

pub(super) struct Binder<'a> {
    module: &'a Module,
    role: Role,
    /// The libraries that the module imports from, once that has been needed.
    libraries: Option<FastSet<String>>,
}

impl<'a> Binder<'a> {
    pub(super) fn new(module: &'a Module, role: Role) -> Self {
        Binder { module, role, libraries: None }
    }

    /// Whether the process's definition takes the place of `own`, which has `size` bytes if it is data.
    pub(super) fn gives_way(&mut self, own: &SymbolData, size: u64) -> Result<bool> {
        let is_visible = own.linkage != Linkage::Local && !own.hidden;
        let found = is_visible.then(|| loader::find(&own.name)).flatten().map(Definition::of);
        let Some(other) = found.filter(|other| other.kind == own.kind) else { return Ok(false) };
        match own.linkage {
            // The definitions in a group are all alike, so it matters only that everyone uses the same.
            Linkage::Weak if own.comdat.is_some() || self.role == Role::Library && !own.protected => Ok(true),
            Linkage::Common if own.kind == SymbolKind::Data => check_common(own, size, other.size).map(|()| true),
            _ if self.would_show(own, &other) => Err(Error::link(format!(
                "the module replaces @{}, but {} would go on using its own: compile an object and link that",
                own.name, other.library
            ))),
            _ => Ok(false),
        }
    }

    fn would_show(&mut self, own: &SymbolData, other: &Definition) -> bool {
        let symbols = self.module.symbols.iter().skip(Libcall::ALL.len());
        let mut imports = symbols.filter(|(_, data)| data.linkage.is_import()).map(|(_, data)| &*data.name);
        if other.is_in_c_runtime() {
            let users = REPLACEABLE.iter().find(|(names, _)| names.contains(&&*own.name));
            return users.is_some_and(|(_, users)| imports.any(|name| users.iter().any(|list| list.contains(&name))));
        }
        // A library never displaces an earlier one's functions, and only C++'s allocation functions expect to.
        let allocates = ["_Znw", "_Zna", "_Zdl", "_Zda"].iter().any(|start| own.name.starts_with(start));
        if self.role == Role::Library && own.kind == SymbolKind::Function && !allocates {
            return false;
        }
        let library = |name| Some(Definition::at(loader::find(name)?)?.library);
        let libraries = || imports.filter(|name| !is_language_support(name)).filter_map(library).collect();
        self.libraries.get_or_insert_with(libraries).contains(&other.library)
    }
}

/// Fails unless the earlier definition of a common symbol has room for it.
pub(super) fn check_common(own: &SymbolData, size: u64, earlier: u64) -> Result<()> {
    if size <= earlier {
        return Ok(());
    }
    Err(Error::link(format!("the common @{} has {size} bytes, but it is defined already with {earlier}", own.name)))
}
