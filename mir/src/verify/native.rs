//! The narrow values that may reach native code. A whole module shows more of them than selection sees in one function.

use crate::{CallParts, Error, Linkage, MachineFunction, Module, Operand, Passing, Result, Stage, Symbol, Target};

/// Checks that an `i8` or `i16` says how it is extended if it is an argument or a result that native code may rely on.
/// The module's [outline](super::module_outline) and its functions have been verified.
pub fn native_boundaries(module: &Module, target: &dyn Target) -> Result<()> {
    let generic = || module.functions.iter().filter(|f| f.stage == Stage::Generic);
    generic().try_for_each(|f| arguments(module, f))?;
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
        Err(Error::invalid_ir(message).in_function(f))
    })
}

fn arguments(module: &Module, f: &MachineFunction) -> Result<()> {
    // A handle may claim that an import is near.
    let is_own = |symbol: &Symbol| !matches!(module.symbols[*symbol].linkage, Linkage::Import | Linkage::WeakImport);
    for &inst in f.layout.iter().flat_map(|&block| f.insts(block)) {
        if let Some(call) = f.call_parts(inst)
            && f.sites.get(call.site).is_some_and(|site| site.may_reach_native_code(call.symbol().filter(is_own)))
        {
            narrow_arguments(f, call).map_err(|error| error.at(f, inst))?;
        }
    }
    Ok(())
}

/// Refuses an `i8` or `i16` argument that does not say how it is extended, unless both ways give the same.
#[doc(hidden)]
pub fn narrow_arguments(f: &MachineFunction, call: CallParts<'_>) -> Result<()> {
    let is_unclear = |(value, passing): (Operand, Passing)| {
        f.type_of(value).is_narrow()
            && passing == Passing::Value
            && !matches!(value, Operand::Const(_, 0..) | Operand::Undef(_))
    };
    call.arguments().find(|&argument| is_unclear(argument)).map_or(Ok(()), |(value, _)| {
        Err(Error::invalid_ir(format!(
            "an {} argument may reach native code, which relies on how it is extended: write `zext`, `sext` or `anyext` \
             before it (`Param::extended` or `Call::extend`)",
            f.type_of(value)
        )))
    })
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
