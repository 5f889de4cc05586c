//! Inlines a module's own functions. Callees go first, so that each is judged as small as it will really be.

use tiedown_mir::{Inline, Linkage, MachineFunction, Module, Opcode, Operand, Result, Stage, Symbol};

use super::{Callees, Candidate, Inliner};

/// Tidying may make an indirect call direct, so a function that changed is searched once more.
const MAX_ROUNDS: usize = 2;
/// A function with more instructions, and with several uses, is unlikely to be inlined. The pipeline will tidy it.
const MAX_TIDIED: usize = 600;

/// By symbol: the index of the function that defines it.
fn definitions(module: &Module) -> Vec<Option<usize>> {
    let mut indices = vec![None; module.symbols.iter().len()];
    for (index, f) in module.functions.iter().enumerate() {
        indices.get_mut(f.symbol.index()).into_iter().for_each(|entry| *entry = Some(index));
    }
    indices
}

/// The symbols that `f` names.
fn mentions(f: &MachineFunction) -> impl Iterator<Item = Symbol> {
    let operands = f.layout.iter().flat_map(|&block| f.insts(block)).flat_map(|&inst| f.uses(inst));
    let named =
        operands.filter_map(|operand| if let Operand::Symbol(symbol, _) = *operand { Some(symbol) } else { None });
    named.chain(f.personality).chain(f.catch_types.iter().flatten().copied())
}

/// The symbols that are needed whatever the functions do.
fn roots(module: &Module) -> impl Iterator<Item = Symbol> {
    let visible = module
        .symbols
        .iter()
        .filter(|(_, data)| data.linkage != Linkage::Local || data.retained || data.section.is_some());
    let initialisers = module.constructors.iter().chain(&module.destructors);
    (visible.map(|(symbol, _)| symbol))
        .chain(module.data.iter().flat_map(|data| &data.relocs).map(|reloc| reloc.symbol))
        .chain(module.aliases.iter().map(|alias| alias.target))
        .chain(initialisers.map(|initialiser| initialiser.function))
}

/// The functions that `starts` lead to, each after those that it names unless they lie on a cycle with it.
fn postorder(module: &Module, definitions: &[Option<usize>], starts: impl Iterator<Item = Symbol>) -> Vec<usize> {
    let defined = |symbol: Symbol| definitions.get(symbol.index()).copied().flatten();
    let mut work: Vec<_> = starts.filter_map(defined).map(|index| (index, false)).collect();
    let (mut seen, mut order) = (vec![false; module.functions.len()], Vec::new());
    while let Some((index, is_expanded)) = work.pop() {
        if is_expanded {
            order.push(index);
        } else if !std::mem::replace(&mut seen[index], true) {
            work.push((index, true));
            work.extend(mentions(&module.functions[index]).filter_map(defined).map(|callee| (callee, false)));
        }
    }
    order
}

/// The functions that are finished.
struct Finished<'a> {
    module: &'a Module,
    definitions: Vec<Option<usize>>,
    functions: Vec<Option<MachineFunction>>,
    /// By symbol.
    uses: Vec<u32>,
}

impl Callees for Finished<'_> {
    fn body(&self, symbol: Symbol) -> Option<&MachineFunction> {
        self.functions[(*self.definitions.get(symbol.index())?).filter(|_| symbol.stamp() == 0)?].as_ref()
    }

    fn decide(&self, call: &Candidate) -> Inline {
        let is_replaceable = self.module.symbols[call.callee].linkage == Linkage::Weak;
        if is_replaceable && call.hint == Inline::Auto { Inline::Never } else { call.hint }
    }

    fn has_one_use(&self, symbol: Symbol) -> bool {
        self.uses[symbol.index()] == 1
    }
}

/// The functions of `module`, which are valid, with calls among them inlined. `tidy` makes a generic function smaller.
pub fn inline_module(
    module: &Module,
    tidy: &mut dyn FnMut(&MachineFunction) -> Result<MachineFunction>,
) -> Result<Vec<MachineFunction>> {
    let definitions = definitions(module);
    let mut uses = vec![0; definitions.len()];
    let named = module.functions.iter().flat_map(mentions).map(|symbol| (symbol, 1));
    for (symbol, count) in named.chain(roots(module).map(|symbol| (symbol, 2))) {
        uses.get_mut(symbol.index()).into_iter().for_each(|uses| *uses += count);
    }
    let order = postorder(module, &definitions, module.functions.iter().rev().map(|f| f.symbol));
    let mut finished = Finished { module, definitions, functions: vec![None; module.functions.len()], uses };
    let mut inliner = Inliner::default();
    for index in order.into_iter().filter(|&index| module.functions[index].stage == Stage::Generic) {
        let mut f = tidy(&module.functions[index])?;
        let size: usize = f.layout.iter().map(|&block| f.insts(block).len()).sum();
        let stays = size > MAX_TIDIED && !finished.has_one_use(f.symbol);
        for _ in 0..MAX_ROUNDS {
            if !inliner.run_with_surveys(&mut f, &finished, &mut |_| Ok(()))? || stays {
                break;
            }
            f = tidy(&f)?;
        }
        finished.functions[index] = Some(f);
    }
    Ok(finished
        .functions
        .into_iter()
        .zip(&module.functions)
        .map(|(new, old)| new.unwrap_or_else(|| old.clone()))
        .collect())
}

/// Leaves only a `trap` in each local function that nothing can reach, such as one whose every call was inlined. It is
/// for a valid module whose local functions will not be looked up by name.
pub fn empty_unused_functions(module: &mut Module) {
    let mut is_used = vec![false; module.functions.len()];
    postorder(module, &definitions(module), roots(module)).into_iter().for_each(|index| is_used[index] = true);
    for (f, _) in module.functions.iter_mut().zip(is_used).filter(|(f, used)| !used && f.stage == Stage::Generic) {
        let mut empty = MachineFunction::new(std::mem::take(&mut f.name), f.symbol, f.signature.clone(), f.word);
        let params: Vec<_> = f.signature.params.iter().map(|param| Operand::def(empty.new_vreg(param.ty))).collect();
        let entry = empty.new_block();
        empty.append(entry, Opcode::PARAMS, &params);
        empty.append(entry, Opcode::TRAP, &[]);
        *f = empty;
    }
}
