//! Translates generic MIR into Cranelift's IR, as a careful front end would have written it.
//!
//! Cranelift is told all that Tiedown knows: which blocks are cold, which symbols are near, and that accesses do not
//! trap. An `i1` is an `i8` that holds 0 or 1. A label is a small number and a computed goto is a `br_table`, as in
//! WebAssembly. An error means that Cranelift has no way to say something.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{self, AbiParam, ArgumentPurpose, InstBuilder, Value, types};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use tiedown::mir::analysis::Flow;
use tiedown::mir::entities::EntityRef;
use tiedown::mir::{
    Block, CallParts, Conv, Inst, Label, MachineFunction, Opcode, Operand, Passing, Reach, Safepoint, Symbol, Type,
    VReg,
};

pub(super) struct Translator<'a> {
    pub f: &'a MachineFunction,
    pub b: FunctionBuilder<'a>,
    pub blocks: HashMap<Block, ir::Block>,
    /// What each edge gives the phis at its end.
    pub arguments: HashMap<(Block, Block), Vec<Operand>>,
    values: Vec<Option<Value>>,
    /// The constants that the current block has made.
    constants: HashMap<Operand, Value>,
    slots: Vec<ir::StackSlot>,
    symbols: HashMap<Symbol, ir::GlobalValue>,
    callees: HashMap<(Symbol, ir::SigRef), ir::FuncRef>,
    signatures: HashMap<ir::Signature, ir::SigRef>,
}

/// The number that stands for a label's address.
pub(super) fn label_number(label: Label) -> i64 {
    label.index() as i64
}

pub(super) fn clif_type(ty: Type) -> Result<ir::Type> {
    Ok(match ty {
        Type::I1 | Type::I8 => types::I8,
        Type::I16 => types::I16,
        Type::I32 => types::I32,
        Type::I64 | Type::PTR | Type::REF => types::I64,
        Type::I128 => types::I128,
        Type::F32 => types::F32,
        Type::F64 => types::F64,
        _ => bail!("the type {ty}"),
    })
}

fn signature(
    conv: Conv,
    params: impl Iterator<Item = (Type, Passing)>,
    results: impl Iterator<Item = Type>,
) -> Result<ir::Signature> {
    let param = |(ty, passing)| match passing {
        Passing::ByVal { size, .. } => {
            Ok(AbiParam::special(types::I64, ArgumentPurpose::StructArgument(size.next_multiple_of(8))))
        }
        _ => clif_type(ty).map(AbiParam::new),
    };
    let returns: Vec<_> = results.map(|ty| clif_type(ty).map(AbiParam::new)).collect::<Result<_>>()?;
    ensure!(conv == Conv::C && returns.len() <= 2, "a convention other than C's");
    Ok(ir::Signature { params: params.map(param).collect::<Result<_>>()?, returns, call_conv: CallConv::SystemV })
}

pub(super) fn check_call(f: &MachineFunction, parts: &CallParts<'_>) -> Result<()> {
    let site = &f.sites[parts.site];
    ensure!(parts.deopt.is_empty() && site.safepoint != Safepoint::Statepoint, "deopt state or a statepoint");
    // Such a call must say in `al` how many floats it passes.
    ensure!(!site.variadic || parts.arguments().all(|(arg, _)| !f.type_of(arg).is_float()), "variadic floats");
    Ok(())
}

pub(super) fn function(
    f: &MachineFunction,
    flow: &Flow,
    out: &mut ir::Function,
    context: &mut FunctionBuilderContext,
    isa: &dyn TargetIsa,
) -> Result<()> {
    let params = f.signature.params.iter().map(|param| (param.ty, param.passing));
    out.signature = signature(f.signature.conv, params, f.signature.results.iter().copied())?;
    let mut b = FunctionBuilder::new(out, context);
    let slots = f.stack.values().map(|object| {
        ensure!(object.align <= 16, "an over-aligned stack object");
        let data = ir::StackSlotData::new(ir::StackSlotKind::ExplicitSlot, object.size, object.align.ilog2() as u8);
        Ok(b.create_sized_stack_slot(data))
    });
    let mut translator = Translator {
        f,
        slots: slots.collect::<Result<_>>()?,
        blocks: flow.cfg.rpo().iter().map(|&block| (block, b.create_block())).collect(),
        b,
        arguments: HashMap::new(),
        values: vec![None; f.vregs.len()],
        constants: HashMap::new(),
        symbols: HashMap::new(),
        callees: HashMap::new(),
        signatures: HashMap::new(),
    };
    translator.body(flow)?;
    translator.b.seal_all_blocks();
    translator.b.finalize(isa.frontend_config());
    Ok(())
}

impl Translator<'_> {
    fn body(&mut self, flow: &Flow) -> Result<()> {
        let f = self.f;
        self.b.append_block_params_for_function_params(self.blocks[&f.entry()]);
        for &block in flow.cfg.rpo() {
            if flow.frequencies.is_cold(block) {
                self.b.set_cold_block(self.blocks[&block]);
            }
            for &phi in f.phis(block) {
                let param = self.b.append_block_param(self.blocks[&block], clif_type(f.vregs[f.result(phi)].ty)?);
                self.define(f.result(phi), param);
                f.incoming(phi).for_each(|(value, pred)| self.arguments.entry((pred, block)).or_default().push(value));
            }
        }
        for &block in flow.cfg.rpo() {
            self.switch_to(self.blocks[&block]);
            for &inst in &f.insts(block)[f.phis(block).len()..] {
                let results = match f.opcode(inst) {
                    Opcode::PARAMS => self.b.block_params(self.blocks[&block]).to_vec(),
                    Opcode::CALL => self.call(inst)?,
                    _ if inst == f.terminator(block) => self.terminator(block, inst).map(|()| Vec::new())?,
                    _ => self.operation(inst)?,
                };
                f.defs(inst).iter().filter_map(|def| def.vreg()).zip(results).for_each(|(to, it)| self.define(to, it));
            }
        }
        Ok(())
    }

    pub fn switch_to(&mut self, block: ir::Block) {
        self.b.switch_to_block(block);
        self.constants.clear();
    }

    fn define(&mut self, vreg: VReg, value: Value) {
        self.values[vreg.index()] = Some(value);
        if self.f.vregs[vreg].ty.is_ref() {
            self.b.declare_value_needs_stack_map(value);
        }
    }

    pub fn values(&mut self, operands: &[Operand]) -> Result<Vec<Value>> {
        operands.iter().map(|&operand| self.value(operand)).collect()
    }

    pub fn value(&mut self, operand: Operand) -> Result<Value> {
        if let Some(value) = operand.vreg().map_or(self.constants.get(&operand).copied(), |it| self.values[it.index()])
        {
            return Ok(value);
        }
        let value = match operand {
            Operand::Undef(ty) => self.value(Operand::Const(ty, 0))?,
            Operand::Const(Type::F32, bits) => self.b.ins().f32const(Ieee32::with_bits(bits as u32)),
            Operand::Const(Type::F64, bits) => self.b.ins().f64const(Ieee64::with_bits(bits as u64)),
            Operand::Const(Type::I128, bits) => {
                let low = self.value(Operand::Const(Type::I64, bits))?;
                self.b.ins().sextend(types::I128, low)
            }
            Operand::Const(ty, bits) => {
                let ty = clif_type(ty)?;
                self.b.ins().iconst(ty, (bits as u64 & u64::MAX >> (64 - ty.bits())) as i64)
            }
            Operand::Label(label) => self.b.ins().iconst(types::I64, label_number(label)),
            Operand::Stack(object, 0) => self.b.ins().stack_addr(types::I64, self.slots[object.index()], 0),
            Operand::Symbol(symbol, 0) => {
                let (name, colocated) = (self.name(symbol), symbol.reach() == Reach::Near);
                let data = ir::GlobalValueData::Symbol { name, offset: 0.into(), colocated, tls: false };
                let global = *self.symbols.entry(symbol).or_insert_with(|| self.b.create_global_value(data));
                self.b.ins().symbol_value(types::I64, global)
            }
            Operand::Stack(object, offset) => self.offset(Operand::Stack(object, 0), offset)?,
            Operand::Symbol(symbol, offset) => self.offset(Operand::Symbol(symbol, 0), offset)?,
            other => bail!("the operand {other:?}"),
        };
        self.constants.insert(operand, value);
        Ok(value)
    }

    fn offset(&mut self, base: Operand, offset: i32) -> Result<Value> {
        let base = self.value(base)?;
        Ok(self.b.ins().iadd_imm_s(base, i64::from(offset)))
    }

    fn name(&mut self, symbol: Symbol) -> ir::ExternalName {
        let name = ir::UserExternalName::new(symbol.reach() as u32, symbol.index() as u32);
        ir::ExternalName::user(self.b.func.declare_imported_user_function(name))
    }

    fn call(&mut self, inst: Inst) -> Result<Vec<Value>> {
        let f = self.f;
        let Some(parts) = f.call_parts(inst) else { bail!("a malformed call") };
        check_call(f, &parts)?;
        let results = parts.results.iter().map(|&result| f.type_of(result));
        self.call_with(f.sites[parts.site].conv, parts.callee, &parts.arguments().collect::<Vec<_>>(), results)
    }

    pub fn call_with(
        &mut self,
        conv: Conv,
        callee: Operand,
        args: &[(Operand, Passing)],
        results: impl Iterator<Item = Type>,
    ) -> Result<Vec<Value>> {
        let signature = signature(conv, args.iter().map(|&(arg, passing)| (self.f.type_of(arg), passing)), results)?;
        let signature = *self.signatures.entry(signature).or_insert_with_key(|it| self.b.import_signature(it.clone()));
        let args = args.iter().map(|&(arg, _)| self.value(arg)).collect::<Result<Vec<_>>>()?;
        let call = if let Operand::Symbol(symbol, 0) = callee {
            // The linker adds a stub where it must, so every call can be direct.
            let data = ir::ExtFuncData { name: self.name(symbol), signature, colocated: true, patchable: false };
            let callee = *self.callees.entry((symbol, signature)).or_insert_with(|| self.b.import_function(data));
            self.b.ins().call(callee, &args)
        } else {
            let callee = self.value(callee)?;
            self.b.ins().call_indirect(signature, callee, &args)
        };
        Ok(self.b.inst_results(call).to_vec())
    }
}
