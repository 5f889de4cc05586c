//! Merges narrow accesses to neighbouring bytes into one wide access: loads that are shifted together into a number, and
//! stores of constants or of one number's parts. Either byte order is recognised.
//!
//! Needs generic MIR with its offsets folded, and a target that allows misaligned accesses. It looks within a block, and
//! leaves what it makes unnecessary for selection to drop.

mod loads;
mod stores;

use tiedown_mir::effects::Regions;
use tiedown_mir::{
    Changed, Flags, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, Type, UseCounts,
};

use self::stores::Recent;
use crate::legalise::parts::Output;

/// The `merge-accesses` pass.
#[derive(Default)]
pub struct MergeAccesses {
    out: Output,
    uses: UseCounts,
    /// Whether `uses` is this function's. Most functions never need it.
    counted: bool,
    recent: Recent,
}

impl Pass for MergeAccesses {
    fn name(&self) -> &'static str {
        "merge-accesses"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let mut changed = Changed::Nothing;
        self.counted = false;
        for index in 0..if cx.target.allows_misaligned() { f.layout.len() } else { 0 } {
            let (block, mut merged) = (f.layout[index], false);
            let may_merge = |inst: &&Inst| matches!(f.opcode(**inst), Opcode::OR | Opcode::STORE);
            let mut candidates = f.insts(block).iter().filter(may_merge);
            if !candidates.next().is_some_and(|&first| f.opcode(first) == Opcode::OR || candidates.next().is_some()) {
                continue;
            }
            self.out.insts.clear();
            self.recent.clear();
            for at in 0..f.insts(block).len() {
                let inst = f.insts(block)[at];
                match f.opcode(inst) {
                    Opcode::OR => merged |= self.merge_loads(f, inst).is_some(),
                    Opcode::STORE => merged |= self.merge_stores(f, inst),
                    _ if !self.recent.is_empty() && f.effects(inst).observes(Regions::MEMORY) => self.recent.clear(),
                    _ => {}
                }
                self.out.insts.push(inst);
            }
            if merged {
                f.set_insts(block, &self.out.insts);
                f.sweep(block);
                changed = Changed::Instructions;
            }
        }
        Ok(changed)
    }
}

impl MergeAccesses {
    fn op(&mut self, f: &mut MachineFunction, opcode: Opcode, ty: Type, uses: &[Operand]) -> Operand {
        self.out.value(f, opcode, ty, uses, Flags::NONE)
    }
}

fn def(f: &MachineFunction, value: Operand) -> Option<Inst> {
    value.vreg().map(|vreg| f.vregs[vreg].def)
}

/// The whole bytes that a shift by this amount moves a value of `bytes` bytes.
fn whole_bytes(amount: Operand, bytes: u32) -> Option<u32> {
    let amount = u32::try_from(amount.number()?).ok()?;
    (amount % 8 == 0 && amount / 8 < bytes).then_some(amount / 8)
}

/// The type of an integer of this many bytes, if one register holds it.
fn integer(f: &MachineFunction, bytes: u32) -> Option<Type> {
    Type::int(8 * bytes).filter(|_| bytes <= f.word.bytes(f.word))
}
