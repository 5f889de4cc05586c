//! Functions that give a runtime's routine another calling convention.

use tiedown_mir::{CallSite, MachineFunction, Opcode, Operand, Passing, Signature, Symbol, Type};

/// The function `symbol`, which has `signature` and hands its arguments to `callee` in the C convention.
///
/// With [`Conv::PreserveAll`](tiedown_mir::Conv::PreserveAll) this makes a slow path that costs its callers no register.
/// Its frame records where it saved each one, so a stack walker finds the references that were in them.
pub fn thunk(name: &str, symbol: Symbol, signature: Signature, callee: Symbol, word: Type) -> MachineFunction {
    let mut f = MachineFunction::new(name, symbol, signature.clone(), word);
    let block = f.new_block();
    let params: Vec<_> = signature.params.iter().map(|param| Operand::def(f.new_vreg(param.ty))).collect();
    let mut call: Vec<_> = signature.results.iter().map(|&ty| Operand::def(f.new_vreg(ty))).collect();
    let results: Vec<_> = call.iter().map(|result| result.plain()).collect();
    call.extend([Operand::Site(f.sites.push(CallSite::default())), Operand::Symbol(callee, 0)]);
    for (param, value) in signature.params.iter().zip(&params) {
        call.extend((param.passing != Passing::Value).then_some(Operand::Pass(param.passing)));
        call.push(value.plain());
    }
    f.append(block, Opcode::PARAMS, &params);
    f.append(block, Opcode::CALL, &call);
    f.append(block, Opcode::RET, &results);
    f
}
