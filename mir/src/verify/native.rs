//! The narrow values that reach native code in ways that only a whole module shows. Selection refuses the others.

use crate::lower::check_narrow_arguments;
use crate::{Error, Linkage, MachineFunction, Module, Operand, Reach, Result, Stage, Symbol, Target};

/// Checks that an `i8` or `i16` says how it is extended if it is an argument of an import that is called as `near`, or
/// a result that native code may rely on. The module's [outline](super::module_outline) has been checked.
pub fn native_boundaries(module: &Module, target: &dyn Target) -> Result<()> {
    let generic = || module.functions.iter().filter(|f| f.stage == Stage::Generic);
    generic().try_for_each(|f| near_imports(module, f))?;
    let unmarked = |f: &&MachineFunction| {
        f.result_extension.is_none()
            && f.signature.conv.is_native()
            && f.signature.results.iter().any(|ty| ty.is_narrow())
    };
    if !target.abi().extends_results || !generic().any(|f| unmarked(&f)) {
        return Ok(());
    }
    let escapes = escaping(module);
    generic().filter(unmarked).find(|f| escapes[f.symbol.index()]).map_or(Ok(()), |f| {
        let message = format!(
            "native code may call it, and on {} relies on how an i8 or i16 result is extended: write `zext`, `sext` or \
             `anyext` after the results (`Builder::extend_results`), or make the function `local`",
            target.name()
        );
        Err(Error::new(message).in_function(f))
    })
}

fn near_imports(module: &Module, f: &MachineFunction) -> Result<()> {
    let is_taken_for_own = |symbol: Symbol| {
        symbol.reach() != Reach::Far && matches!(module.symbols[symbol].linkage, Linkage::Import | Linkage::WeakImport)
    };
    for &inst in f.layout.iter().flat_map(|&block| f.insts(block)) {
        if let Some(call) = f.call_parts(inst)
            && call.symbol().is_some_and(is_taken_for_own)
            && f.sites[call.site].conv.is_native()
        {
            check_narrow_arguments(f, call).map_err(|error| error.at(f, inst))?;
        }
    }
    Ok(())
}

/// By symbol, whether code outside the module may come to have its address.
fn escaping(module: &Module) -> Vec<bool> {
    let mut escapes: Vec<_> = module.symbols.iter().map(|(_, data)| data.linkage != Linkage::Local).collect();
    let in_data = module.data.iter().flat_map(|data| &data.relocs).filter(|reloc| reloc.label.is_none());
    for symbol in in_data.map(|reloc| reloc.symbol).chain(module.aliases.iter().map(|alias| alias.target)) {
        escapes[symbol.index()] = true;
    }
    for f in &module.functions {
        for &inst in f.layout.iter().flat_map(|&block| f.insts(block)) {
            let callee = if f.opcode(inst).is_call() { 2 } else { 0 };
            for operand in f.uses(inst).iter().skip(callee) {
                if let Operand::Symbol(symbol, _) = operand {
                    escapes[symbol.index()] = true;
                }
            }
        }
    }
    escapes
}
