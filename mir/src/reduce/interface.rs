//! Edits that reach across functions: definitions, parameters and results.

use std::ops::Range;

use crate::{FastSet, Inst, Libcall, MachineFunction, Module, Opcode, Operand, Stage, Symbol, Symbols, VReg};

/// Calls `visit` on each use of a symbol.
fn each_use(module: &mut Module, mut visit: impl FnMut(&mut Symbol)) {
    for f in &mut module.functions {
        for inst in instructions(f) {
            for operand in f.uses_mut(inst) {
                if let Operand::Symbol(symbol, _) = operand {
                    visit(symbol);
                }
            }
        }
        if let Some(crate::StackLimit { field: crate::VmField::Symbol(symbol), .. }) = &mut f.stack_limit {
            visit(symbol);
        }
        f.catch_types.iter_mut().flatten().chain(&mut f.personality).for_each(&mut visit);
    }
    module.data.iter_mut().flat_map(|data| &mut data.relocs).for_each(|reloc| visit(&mut reloc.symbol));
    module.aliases.iter_mut().for_each(|alias| visit(&mut alias.target));
    module.constructors.iter_mut().chain(&mut module.destructors).for_each(|entry| {
        [&mut entry.function].into_iter().chain(&mut entry.key).for_each(&mut visit);
    });
}

fn instructions(f: &MachineFunction) -> Vec<Inst> {
    f.layout.iter().flat_map(|&block| f.insts(block)).copied().collect()
}

/// The places are the symbols that nothing uses, with their definitions, then the initialisers, then the addresses
/// and the bytes in each data.
pub(super) fn drop_definitions(module: &mut Module, range: Range<usize>) -> (usize, bool) {
    let mut used = FastSet::default();
    each_use(module, |symbol| _ = used.insert(symbol.index()));
    let unused = (Libcall::ALL.len()..module.symbols.iter().len()).filter(|index| !used.contains(index));
    let mut place = 0;
    let mut chosen = || {
        place += 1;
        range.contains(&(place - 1))
    };
    let dropped: FastSet<_> = unused.filter(|_| chosen()).collect();
    module.constructors.retain(|_| !chosen());
    module.destructors.retain(|_| !chosen());
    module.data.iter_mut().filter(|data| !data.relocs.is_empty() && chosen()).for_each(|data| data.relocs.clear());
    module.data.iter_mut().filter(|data| !data.bytes.is_empty() && chosen()).for_each(|data| data.bytes.clear());
    if dropped.is_empty() {
        return (place, range.start < place.min(range.end));
    }
    module.functions.retain(|f| !dropped.contains(&f.symbol.index()));
    module.data.retain(|data| !dropped.contains(&data.symbol.index()));
    module.aliases.retain(|alias| !dropped.contains(&alias.symbol.index()));
    let old = std::mem::take(&mut module.symbols);
    let mut symbols = Symbols::default();
    let kept =
        old.iter().map(|(symbol, data)| (!dropped.contains(&symbol.index())).then(|| symbols.declare(data.clone())));
    let indices: Vec<_> = kept.map(|new| new.and_then(Result::ok).map_or(0, Symbol::index)).collect();
    let rename = |symbol: &mut Symbol| *symbol = Symbol::new(indices[symbol.index()], symbol.reach());
    for f in &mut module.functions {
        // Removed instructions leave their operands behind, and the verifier reads those too.
        let live: Vec<_> = instructions(f).into_iter().map(|inst| (inst, f.operands(inst).to_vec())).collect();
        f.operands.fill(Operand::None);
        live.into_iter().for_each(|(inst, operands)| f.operands_mut(inst).copy_from_slice(&operands));
        rename(&mut f.symbol);
    }
    module.data.iter_mut().for_each(|data| rename(&mut data.symbol));
    module.aliases.iter_mut().for_each(|alias| rename(&mut alias.symbol));
    each_use(module, rename);
    module.symbols = symbols;
    (place, true)
}

/// The places are each generic function's parameters and results. What used one gets zero instead.
pub(super) fn drop_parameters_and_results(module: &mut Module, range: Range<usize>) -> (usize, bool) {
    let mut places = Vec::new();
    for (function, f) in module.functions.iter().enumerate().filter(|(_, f)| f.stage == Stage::Generic) {
        places.extend((0..f.signature.params.len()).map(|index| (function, true, index)));
        places.extend((0..f.signature.results.len()).map(|index| (function, false, index)));
    }
    let chosen = places.get(range).unwrap_or_default();
    for &(function, is_parameter, index) in chosen.iter().rev() {
        let f = &mut module.functions[function];
        let symbol = f.symbol;
        if is_parameter {
            f.signature.params.remove(index);
            remove_operands(f, f.insts(f.entry())[0], index..index + 1);
        } else {
            f.signature.results.remove(index);
            let returns: Vec<_> = instructions(f).into_iter().filter(|&inst| f.opcode(inst) == Opcode::RET).collect();
            returns.into_iter().for_each(|ret| remove_operands(f, ret, index..index + 1));
        }
        for caller in module.functions.iter_mut().filter(|f| f.stage == Stage::Generic) {
            instructions(caller).into_iter().for_each(|inst| edit_call(caller, inst, symbol, is_parameter, index));
        }
    }
    (places.len(), !chosen.is_empty())
}

fn edit_call(f: &mut MachineFunction, inst: Inst, callee: Symbol, is_parameter: bool, index: usize) {
    let calls = |symbol: Symbol| symbol.index() == callee.index();
    let Some(parts) = f.call_parts(inst).filter(|parts| parts.symbol().is_some_and(calls)) else { return };
    let (first, results) = (f[inst].num_defs() + 2, parts.results.len());
    let mut arguments = parts.args.chunk_by(|first, _| matches!(first, Operand::Pass(_))).map(<[_]>::len);
    let start = first + arguments.by_ref().take(index).sum::<usize>();
    match arguments.next() {
        Some(len) if is_parameter => remove_operands(f, inst, start..start + len),
        _ if !is_parameter && index < results => remove_operands(f, inst, index..index + 1),
        _ => {}
    }
}

fn remove_operands(f: &mut MachineFunction, inst: Inst, range: Range<usize>) {
    let mut operands = f.operands(inst).to_vec();
    let defs: Vec<VReg> = operands.drain(range).filter(|def| def.is_def()).filter_map(Operand::vreg).collect();
    f.replace(inst, f.opcode(inst), &operands);
    for vreg in defs {
        let zero = Operand::Const(f.vregs[vreg].ty, 0);
        f.operands.iter_mut().filter(|operand| operand.vreg() == Some(vreg)).for_each(|operand| *operand = zero);
    }
}
