//! Gives Cranelift's code the stack maps and unwind information with which a moving collector can run it.

use anyhow::{Context as _, Result};
use tiedown::mir::code::{CallRecord, Frame, Unwind};
use tiedown::mir::{
    CallSite, Code, MachineFunction, Module, Opcode, Operand, Role, Safepoint, Section, SpillSlot, Target,
};
use tiedown::statepoint::MapBuilder;
use tiedown::{Compiled, Image, Options, Pipeline};

use super::Cranelift;

impl Cranelift {
    /// Compiles a module with references, unless it needs a derived pointer to cross a safepoint.
    ///
    /// A front end for Cranelift must recompute each field's address after a call. Tiedown's rewriting does that here.
    pub fn compile_managed(&mut self, module: &Module, pipeline: &Pipeline) -> Result<Option<Vec<Compiled>>> {
        let target = pipeline.target();
        let rewriting = Pipeline::only(target.clone(), Options::default(), ["statepoints"])?;
        let (mut rewriter, mut functions) = (tiedown::Context::new(&rewriting), Vec::new());
        for f in &module.functions {
            let Some(f) = without_ties(rewriter.transform(f, &mut |_, _| {})?.clone()) else { return Ok(None) };
            self.translate(&f)?;
            self.compile()?;
            let mut code = self.code()?;
            let calls = self.describe_calls(&f, &**target, &mut code)?;
            let stack_maps = MapBuilder::default().build(&calls, &code, &**target)?;
            functions.push(Compiled::foreign(Image {
                symbol: f.symbol,
                target: target.name(),
                code,
                stack_maps,
                ..Image::default()
            }));
        }
        Ok(Some(functions))
    }

    /// Describes the frame and the safepoints in `code`, and gives a function that holds one call for each of them.
    fn describe_calls(&self, f: &MachineFunction, target: &dyn Target, code: &mut Code) -> Result<MachineFunction> {
        // Every frame starts with `push rbp; mov rbp, rsp`, and no root is in a register.
        let (sp, fp) = (target.abi().stack_pointer, target.abi().frame_pointer);
        code.unwind = vec![(1, Unwind::Cfa(sp, 16)), (1, Unwind::Saved(fp, -16)), (4, Unwind::Cfa(fp, 16))];
        code.frame = Frame { base: sp, cfa: (fp, 16), saved: vec![(fp, -16)], ..Frame::default() };
        let mut calls = MachineFunction::new(&f.name, f.symbol, f.signature.clone(), f.word);
        let site = calls.sites.push(CallSite { safepoint: Safepoint::Statepoint, ..CallSite::default() });
        let block = calls.new_block();
        for (end, _, map) in self.context.compiled_code().context("nothing was compiled")?.buffer.user_stack_maps() {
            let mut operands = vec![Operand::Site(site), Operand::Symbol(f.symbol, 0), Operand::Section(Section::Gc)];
            operands.extend(map.entries().map(|(_, offset)| Operand::Slot(SpillSlot { offset, bytes: 8 }, Role::TIED)));
            let inst = calls.append(block, Opcode::CALL, &operands);
            code.calls.push(CallRecord { inst, start: end - 1, end: *end, pad: None });
        }
        Ok(calls)
    }
}

/// Makes the safepoints implicit again, and gives each relocated value its first name back.
fn without_ties(mut f: MachineFunction) -> Option<MachineFunction> {
    let mut names: Vec<_> = f.vregs.keys().map(Operand::reg).collect();
    let insts: Vec<_> = f.layout.iter().flat_map(|&block| f.insts(block)).copied().collect();
    for &inst in &insts {
        let Some(call) = f.call_parts(inst).filter(|call| !call.gc.is_empty()) else { continue };
        if call.successors.is_some() || call.roots().any(|root| root.base.is_some()) {
            return None;
        }
        for (def, root) in call.relocated.iter().zip(call.roots()) {
            names[def.vreg()?.as_u32() as usize] = root.pointer.plain();
        }
        let operands = [call.results, &f.uses(inst)[..f.uses(inst).len() - call.gc.len() - 1]].concat();
        f.replace(inst, Opcode::CALL, &operands);
    }
    f.sites.values_mut().for_each(|site| site.safepoint = Safepoint::Implicit);
    let first_name = |names: &[Operand], mut value: Operand| {
        while let Some(earlier) = value.vreg().map(|vreg| names[vreg.as_u32() as usize]).filter(|&it| it != value) {
            value = earlier;
        }
        value
    };
    // The phis that merged relocated values now merge one value.
    while let Some((phi, value)) = insts.iter().filter(|&&inst| f.opcode(inst) == Opcode::PHI).find_map(|&phi| {
        let inputs = f.incoming(phi).map(|(value, _)| first_name(&names, value));
        let mut inputs = inputs.filter(|&value| value != f.result(phi).into());
        inputs.next().filter(|&first| inputs.all(|other| other == first)).map(|value| (phi, value))
    }) {
        names[f.result(phi).as_u32() as usize] = value;
        f.remove(phi);
    }
    for inst in insts {
        f.uses_mut(inst).iter_mut().for_each(|operand| *operand = first_name(&names, *operand));
    }
    f.layout.clone().into_iter().for_each(|block| f.sweep(block));
    Some(f)
}
