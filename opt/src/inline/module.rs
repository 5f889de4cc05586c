//! Inlines a module's own functions. Callees go first, so that each is judged as small as it will really be.

use tiedown_mir::{Inline, Linkage, MachineFunction, Module, Opcode, Operand, Result, Stage, Symbol};

use super::{Callees, Candidate, Inliner};

/// A function with more instructions, and with several uses, is unlikely to be inlined. The pipeline will tidy it.
const MAX_TIDIED: usize = 1200;

/// By symbol: the index of the function that defines it.
fn definitions(module: &Module, functions: &[MachineFunction]) -> Vec<Option<usize>> {
    let mut indices = vec![None; module.symbols.iter().len()];
    for (index, f) in functions.iter().enumerate() {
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
fn postorder(
    functions: &[MachineFunction],
    definitions: &[Option<usize>],
    starts: impl Iterator<Item = Symbol>,
) -> Vec<usize> {
    let defined = |symbol: Symbol| definitions.get(symbol.index()).copied().flatten();
    let mut work: Vec<_> = starts.filter_map(defined).map(|index| (index, false)).collect();
    let (mut seen, mut order) = (vec![false; functions.len()], Vec::new());
    while let Some((index, is_expanded)) = work.pop() {
        if is_expanded {
            order.push(index);
        } else if !std::mem::replace(&mut seen[index], true) {
            work.push((index, true));
            work.extend(mentions(&functions[index]).filter_map(defined).map(|callee| (callee, false)));
        }
    }
    order
}

/// The functions that are finished.
struct Finished<'a> {
    module: &'a Module,
    definitions: Vec<Option<usize>>,
    functions: &'a mut [MachineFunction],
    is_finished: Vec<bool>,
    /// By symbol.
    uses: Vec<u32>,
}

impl Callees for Finished<'_> {
    fn body(&self, symbol: Symbol) -> Option<&MachineFunction> {
        let index = (*self.definitions.get(symbol.index())?).filter(|_| symbol.stamp() == 0)?;
        self.is_finished[index].then(|| &self.functions[index])
    }

    fn decide(&self, call: &Candidate) -> Inline {
        let is_replaceable = self.module.symbols[call.callee].linkage == Linkage::Weak;
        if is_replaceable && call.hint == Inline::Auto { Inline::Never } else { call.hint }
    }

    fn has_one_use(&self, symbol: Symbol) -> bool {
        self.uses[symbol.index()] == 1
    }
}

/// Makes a generic function smaller.
type Tidy<'a> = &'a mut dyn FnMut(&mut MachineFunction) -> Result<()>;

impl Finished<'_> {
    /// Inlines into `f`, and tidies it if it may go into other functions.
    fn finish(&self, f: &mut MachineFunction, is_named: bool, inliner: &mut Inliner, tidy: Tidy<'_>) -> Result<()> {
        let is_offered = is_named && f.inline != Inline::Never;
        // What goes into this one would be tidied again in each link of a chain of such functions.
        let moves_whole = is_offered && self.has_one_use(f.symbol);
        if moves_whole {
            tidy(f)?;
        }
        inliner.run_with_surveys(f, self, &mut |_| Ok(()))?;
        if is_offered && !moves_whole && (f.inline == Inline::Always || f.num_insts() <= MAX_TIDIED) {
            tidy(f)?;
        }
        Ok(())
    }
}

/// Inlines calls among `functions`, which are valid and stand for those of `module`.
pub fn inline_module(module: &Module, functions: &mut [MachineFunction], tidy: Tidy<'_>) -> Result<()> {
    let definitions = definitions(module, functions);
    let (mut uses, mut is_named) = (vec![0; definitions.len()], vec![false; definitions.len()]);
    for symbol in functions.iter().flat_map(mentions).filter(|symbol| symbol.index() < definitions.len()) {
        uses[symbol.index()] += 1;
        is_named[symbol.index()] = true;
    }
    roots(module).for_each(|symbol| uses.get_mut(symbol.index()).into_iter().for_each(|uses| *uses += 2));
    let order = postorder(functions, &definitions, functions.iter().rev().map(|f| f.symbol));
    let mut finished = Finished { module, definitions, is_finished: vec![false; functions.len()], functions, uses };
    let mut inliner = Inliner::default();
    for index in order {
        let place = &mut finished.functions[index];
        if place.stage == Stage::Generic {
            let stand_in = MachineFunction::new("", place.symbol, Default::default(), place.word);
            let mut f = std::mem::replace(place, stand_in);
            let is_named = is_named[f.symbol.index()];
            let outcome = finished.finish(&mut f, is_named, &mut inliner, tidy);
            (finished.functions[index], finished.is_finished[index]) = (f, true);
            outcome?;
        }
    }
    Ok(())
}

/// Leaves only a `trap` in each local function that nothing can reach, such as one whose every call was inlined. It is
/// for a valid module whose local functions will not be looked up by name.
pub fn empty_unused_functions(module: &mut Module) {
    let mut is_used = vec![false; module.functions.len()];
    let definitions = definitions(module, &module.functions);
    postorder(&module.functions, &definitions, roots(module)).into_iter().for_each(|index| is_used[index] = true);
    for (f, _) in module.functions.iter_mut().zip(is_used).filter(|(f, used)| !used && f.stage == Stage::Generic) {
        let mut empty = MachineFunction::new(std::mem::take(&mut f.name), f.symbol, f.signature.clone(), f.word);
        let params: Vec<_> = f.signature.params.iter().map(|param| Operand::def(empty.new_vreg(param.ty))).collect();
        let entry = empty.new_block();
        empty.append(entry, Opcode::PARAMS, &params);
        empty.append(entry, Opcode::TRAP, &[]);
        *f = empty;
    }
}
