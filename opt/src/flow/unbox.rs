//! Turns a phi of casts into a cast of a phi, so that a number which is boxed as a `ref` or as float bits on every edge
//! goes round a loop unboxed, and the tests of its tag can be decided.
//!
//! Needs generic MIR, and changes no edge. No cast to `ref` crosses a safepoint.

use tiedown_mir::analysis::Epochs;
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Changed, Flags, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, Type, VReg,
};

/// The `unbox-phis` pass.
#[derive(Default)]
pub struct UnboxPhis {
    epochs: Epochs,
    /// The type that each phi is cast to, if any.
    opened_as: Table<VReg, Option<Type>>,
    casts: Vec<Inst>,
    insts: Vec<Inst>,
    operands: Vec<Operand>,
}

impl Pass for UnboxPhis {
    fn name(&self) -> &'static str {
        "unbox-phis"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if !f.contains(Opcode::BITCAST) || !f.contains(Opcode::PHI) || f.has_statepoints() {
            return Ok(Changed::Nothing);
        }
        let (cfg, mut changed) = (cx.analyses.cfg(f), Changed::Nothing);
        let mut any = false;
        self.opened_as.reset(f.vregs.len(), None);
        for &inst in cfg.rpo().iter().flat_map(|&block| f.insts(block)) {
            if let (Opcode::BITCAST, &[to, Operand::Reg(from)]) = (f.opcode(inst), f.operands(inst))
                && let def = f.vregs[from.vreg].def
                && f.opcode(def) == Opcode::PHI
            {
                any = any || f.incoming(def).all(|(value, _)| is_boxed(f, value));
                self.opened_as[from.vreg] = Some(f.type_of(to)).filter(|ty| !ty.is_ref() && !ty.is_vector());
            }
        }
        if !any {
            return Ok(changed);
        }
        self.epochs.compute(f, cfg);
        for &block in cfg.rpo() {
            let phis = f.phis(block).len();
            for index in 0..phis {
                let phi = f.insts(block)[index];
                if let Some(unboxed) = self.unbox(f, phi) {
                    let operands = [f.defs(phi)[0], unboxed.into()];
                    f.replace(phi, Opcode::PHI, &self.operands);
                    let cast = f.new_inst(Opcode::BITCAST, &operands, Flags::NONE, f[phi].pos);
                    self.epochs.place(cast, self.epochs.on_entry(block));
                    self.casts.push(cast);
                }
            }
            if !self.casts.is_empty() {
                f.insts(block).clone_into(&mut self.insts);
                self.insts.splice(phis..phis, self.casts.drain(..));
                f.set_insts(block, &self.insts);
                changed = Changed::Instructions;
            }
        }
        Ok(changed)
    }
}

fn is_boxed(f: &MachineFunction, value: Operand) -> bool {
    value.vreg().is_none_or(|vreg| f.opcode(f.vregs[vreg].def) == Opcode::BITCAST)
}

impl UnboxPhis {
    /// Leaves the operands of the unboxed phi in `self.operands`, and gives its result.
    fn unbox(&mut self, f: &mut MachineFunction, phi: Inst) -> Option<VReg> {
        let result = f.result(phi);
        let (boxed, ty) = (f.vregs[result].ty, self.opened_as[result]?);
        (!boxed.is_vector()).then_some(())?;
        tiedown_mir::refill(&mut self.operands, 1, Operand::None);
        for (value, pred) in f.incoming(phi) {
            let unboxed = match value {
                // Any other constant would become a root.
                Operand::Const(_, bits) if bits == 0 || !boxed.is_ref() => f.constant(ty, bits),
                _ => {
                    let cast = f.vregs[value.vreg()?].def;
                    let &[source] = f.uses(cast) else { return None };
                    let is_current = !boxed.is_ref() || self.epochs.before(cast) == self.epochs.on_exit(pred);
                    (f.opcode(cast) == Opcode::BITCAST && f.type_of(source) == ty && is_current).then_some(source)?
                }
            };
            self.operands.extend([unboxed, Operand::block(pred)]);
        }
        let unboxed = f.new_vreg(ty);
        self.operands[0] = Operand::def(unboxed);
        Some(unboxed)
    }
}
