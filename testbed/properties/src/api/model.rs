//! What the manual says of a JIT, with no code and no memory. Each method tells whether the JIT must succeed.

use tiedown::mir::FastSet;

use super::NAMES;

/// An index into [`Model::symbols`].
pub type SymbolId = usize;
/// An index into [`Model::definitions`].
pub type DefinitionId = usize;
/// An index into [`Model::modules`].
pub type ModuleId = usize;

#[derive(Clone, Copy, Default)]
pub struct Declared {
    current: Option<DefinitionId>,
    is_lazy: bool,
    is_final: bool,
    pub was_defined: bool,
}

#[derive(Clone, Copy)]
pub enum Meaning {
    Function(Declared),
    Host,
    Routine(ModuleId),
}

pub struct Symbol {
    pub meaning: Meaning,
    /// It has been neither forgotten nor unloaded.
    pub is_declared: bool,
}

pub struct Definition {
    symbol: SymbolId,
    callee: SymbolId,
    /// The callee's final definition, if it is called with no stub.
    direct: Option<DefinitionId>,
    is_patchable: bool,
    pub constant: u64,
    pub is_invalid: bool,
}

/// Where a call goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Destination {
    Code(DefinitionId),
    Host,
    Nowhere,
}

#[derive(Default)]
pub struct Model {
    pub symbols: Vec<Symbol>,
    pub definitions: Vec<Definition>,
    /// The one function of each.
    pub modules: Vec<DefinitionId>,
    names: [Option<SymbolId>; NAMES],
}

impl Model {
    fn add(&mut self, name: usize, meaning: Meaning) -> SymbolId {
        self.symbols.push(Symbol { meaning, is_declared: true });
        *self.names[name].insert(self.symbols.len() - 1)
    }

    fn withdraw(&mut self, symbol: SymbolId) {
        self.symbols[symbol].is_declared = false;
        self.names.iter_mut().for_each(|named| *named = named.filter(|&other| other != symbol));
    }

    pub fn function(&mut self, symbol: SymbolId) -> Option<&mut Declared> {
        match &mut self.symbols[symbol] {
            Symbol { meaning: Meaning::Function(function), is_declared: true } => Some(function),
            _ => None,
        }
    }

    fn replaceable(&mut self, symbol: SymbolId) -> Option<&mut Declared> {
        self.function(symbol).filter(|function| !function.is_final || function.current.is_none())
    }

    pub fn declare_function(&mut self, name: usize, is_lazy: bool) -> Option<SymbolId> {
        let symbol = self.names[name].unwrap_or_else(|| self.add(name, Meaning::Function(Declared::default())));
        self.function(symbol)?.is_lazy |= is_lazy;
        Some(symbol)
    }

    pub fn declare_host(&mut self, name: usize) -> Option<SymbolId> {
        self.names[name].is_none().then(|| self.add(name, Meaning::Host))
    }

    pub fn make_final(&mut self, symbol: SymbolId) -> bool {
        self.function(symbol).map(|function| function.is_final = true).is_some()
    }

    pub fn define(&mut self, symbol: SymbolId, callee: SymbolId, is_patchable: bool) -> bool {
        let (id, has_callee) = (self.definitions.len(), self.symbols[callee].is_declared);
        let Some(function) = self.replaceable(symbol).filter(|_| has_callee) else { return false };
        (function.current, function.was_defined) = (Some(id), true);
        let direct = self.function(callee).filter(|callee| callee.is_final && !is_patchable).and_then(|it| it.current);
        self.definitions.push(Definition { symbol, callee, direct, is_patchable, constant: 0, is_invalid: false });
        true
    }

    pub fn free(&mut self, symbol: SymbolId) -> bool {
        self.replaceable(symbol).map(|function| function.current = None).is_some()
    }

    pub fn forget(&mut self, symbol: SymbolId) -> bool {
        let may =
            matches!(self.symbols[symbol], Symbol { meaning: Meaning::Function(_) | Meaning::Host, is_declared: true });
        may.then(|| self.withdraw(symbol)).is_some()
    }

    pub fn patch(&mut self, definition: DefinitionId, callee: SymbolId) -> bool {
        let may = self.definitions[definition].is_patchable && self.symbols[callee].is_declared;
        may.then(|| self.definitions[definition].callee = callee).is_some()
    }

    pub fn invalidate(&mut self, definition: DefinitionId) {
        self.definitions[definition].is_invalid = true;
        let symbol = self.definitions[definition].symbol;
        if let Some(function) = self.function(symbol).filter(|function| function.current == Some(definition)) {
            (function.current, function.is_final) = (None, false);
        }
    }

    pub fn load(&mut self, name: usize, callee_name: usize, is_patchable: bool) -> Option<SymbolId> {
        if self.names[name].is_some() || callee_name != name && self.names[callee_name].is_none() {
            return None;
        }
        let symbol = self.add(name, Meaning::Routine(self.modules.len()));
        self.modules.push(self.definitions.len());
        let callee = self.names[callee_name]?;
        self.definitions.push(Definition {
            symbol,
            callee,
            direct: None,
            is_patchable,
            constant: 0,
            is_invalid: false,
        });
        Some(symbol)
    }

    pub fn unload(&mut self, module: ModuleId) -> bool {
        let own = self.modules[module];
        let code = |symbol: &Symbol| match symbol.meaning {
            Meaning::Function(function) => function.current,
            Meaning::Routine(module) => Some(self.modules[module]),
            Meaning::Host => None,
        };
        let declared = self.symbols.iter().filter(|symbol| symbol.is_declared).filter_map(code);
        let (mut work, mut seen): (Vec<_>, _) = (declared.filter(|&it| it != own).collect(), FastSet::default());
        while let Some(definition) = work.pop() {
            if seen.insert(definition) {
                let Definition { callee, direct, .. } = self.definitions[definition];
                let is_routine = matches!(self.symbols[callee].meaning, Meaning::Routine(_));
                work.extend(if is_routine { code(&self.symbols[callee]) } else { direct });
            }
        }
        let symbol = self.definitions[own].symbol;
        (self.symbols[symbol].is_declared && !seen.contains(&own)).then(|| self.withdraw(symbol)).is_some()
    }

    /// Where a call of `symbol` goes. That of a lazy function goes to the definition that it is about to make.
    pub fn destination(&self, symbol: SymbolId) -> Destination {
        match self.symbols[symbol] {
            Symbol { meaning: Meaning::Host, .. } => Destination::Host,
            Symbol { meaning: Meaning::Routine(module), .. } => Destination::Code(self.modules[module]),
            Symbol { is_declared: false, .. } => Destination::Nowhere,
            Symbol { meaning: Meaning::Function(Declared { current, is_lazy, .. }), .. } => {
                current.or(is_lazy.then_some(self.definitions.len())).map_or(Destination::Nowhere, Destination::Code)
            }
        }
    }

    /// Where the call in `definition` goes.
    pub fn callee_of(&self, definition: DefinitionId) -> Destination {
        let Definition { callee, direct, .. } = self.definitions[definition];
        let valid = direct.filter(|&direct| !self.definitions[direct].is_invalid);
        valid.map_or_else(|| self.destination(callee), Destination::Code)
    }
}
