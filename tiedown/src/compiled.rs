//! What compiling yields: one function's code with its tables, and totals over many.

use std::time::Duration;

use tiedown_mir::{Code, Handler, Libcall, MachineFunction, Symbol};
use tiedown_statepoint::StackMaps;

/// A function's machine code with all that loading it takes. It no longer refers to the function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compiled {
    /// The symbol that it defines.
    pub symbol: Symbol,
    /// The [name](tiedown_mir::Target::name) of its target.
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
}

impl Default for Compiled {
    fn default() -> Self {
        Compiled {
            symbol: Libcall::Memcpy.symbol(),
            target: "",
            code: Code::default(),
            stack_maps: StackMaps::default(),
            personality: None,
            catch_types: Vec::new(),
            handlers: Vec::new(),
            patchpoints: Vec::new(),
        }
    }
}

impl Compiled {
    /// Copies what the tables need from `f`, whose code has just been emitted.
    pub(crate) fn describe(&mut self, f: &MachineFunction) {
        (self.symbol, self.personality) = (f.symbol, f.personality);
        self.catch_types.clone_from(&f.catch_types);
        self.handlers.clear();
        self.patchpoints.clear();
        if !f.sites.values().any(|site| site.patchable) && self.code.calls.iter().all(|call| call.pad.is_none()) {
            return;
        }
        for call in &self.code.calls {
            let site = f.call_parts(call.inst).map(|parts| &f.sites[parts.site]);
            if call.pad.is_some() {
                self.handlers.push(site.map(|site| site.handlers.clone()).unwrap_or_default());
            }
            if let Some(site) = site.filter(|site| site.patchable) {
                let last = self.code.relocs.partition_point(|reloc| reloc.offset < call.end).checked_sub(1);
                let within = last.filter(|&index| self.code.relocs[index].offset >= call.start);
                self.patchpoints.extend(within.map(|index| (site.id, index)));
            }
        }
    }
}

/// Checks that `module` holds together, and that `functions` are its functions compiled for `target`.
#[cfg(any(feature = "jit", feature = "object"))]
pub(crate) fn check_module(
    module: &tiedown_mir::Module,
    functions: &[Compiled],
    target: &dyn tiedown_mir::Target,
) -> tiedown_mir::Result<()> {
    tiedown_mir::verify::module_outline(module)?;
    let expected = module.functions.iter().map(|f| (f.symbol, target.name()));
    if !functions.iter().map(|f| (f.symbol, f.target)).eq(expected) {
        let message = format!("the code is not that of the module's functions, compiled for {}", target.name());
        return Err(tiedown_mir::Error::new(message));
    }
    Ok(())
}

/// Totals over the functions that a [`Context`](crate::Context) has compiled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// The time in each pass, in the order that they first ran. The steps around the passes are here too: `copy`,
    /// `verify`, `emit` and `stack-maps`.
    pub passes: Vec<(&'static str, Duration)>,
    /// How many functions were compiled.
    pub functions: u64,
    /// Their instructions, constants and jump tables.
    pub code_bytes: u64,
    /// Their stack maps, in the compact form.
    pub stack_map_bytes: u64,
    /// Stores to spill slots.
    pub spills: u64,
    /// Loads from spill slots.
    pub reloads: u64,
    /// Copies between registers.
    pub moves: u64,
}

impl Stats {
    /// Adds another context's totals.
    pub fn merge(&mut self, other: &Stats) {
        for &(name, time) in &other.passes {
            self.charge(name, time);
        }
        self.functions += other.functions;
        self.code_bytes += other.code_bytes;
        self.stack_map_bytes += other.stack_map_bytes;
        self.spills += other.spills;
        self.reloads += other.reloads;
        self.moves += other.moves;
    }

    pub(crate) fn charge(&mut self, name: &'static str, time: Duration) {
        match self.passes.iter_mut().find(|(known, _)| *known == name) {
            Some((_, total)) => *total += time,
            None => self.passes.push((name, time)),
        }
    }

    pub(crate) fn count(&mut self, f: &MachineFunction, compiled: &Compiled) {
        let counts = tiedown_regalloc::count_spills(f);
        self.spills += u64::from(counts.spills);
        self.reloads += u64::from(counts.reloads);
        self.moves += u64::from(counts.moves);
        self.functions += 1;
        self.code_bytes += compiled.code.bytes.len() as u64;
        self.stack_map_bytes += compiled.stack_maps.as_bytes().len() as u64;
    }
}
