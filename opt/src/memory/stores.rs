//! Removes a store that nothing can see, because every path overwrites it first or ends the frame that it is in.
//!
//! Needs generic MIR, and changes no edge. Each store is searched forward from, for a bounded number of steps, and never
//! round a loop.

use tiedown_mir::analysis::Cfg;
use tiedown_mir::collections::SparseSet;
use tiedown_mir::{Block, Changed, Inst, MachineFunction, Opcode, Pass, PassContext, Result, Stage};

use super::Aliasing;
use super::alias::Location;

/// How many instructions one search may pass.
const FUEL: usize = 60;

/// The `dead-stores` pass.
#[derive(Default)]
pub struct DeadStores {
    aliasing: Aliasing,
    seen: SparseSet<Block>,
    /// Each block to search, with the index to start at.
    work: Vec<(Block, usize)>,
}

impl Pass for DeadStores {
    fn name(&self) -> &'static str {
        "dead-stores"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.sites.values().any(|site| site.returns_twice) {
            return Ok(Changed::Nothing);
        }
        let (cfg, mut changed) = (cx.analyses.cfg(f), Changed::Nothing);
        self.aliasing.compute(f, cfg);
        for &block in cfg.rpo() {
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                let stored = self.written(f, inst).filter(|_| !f[inst].flags.is_pinned());
                if stored.is_some_and(|stored| self.is_dead(f, cfg, &stored, (block, index + 1))) {
                    f.remove(inst);
                    changed = Changed::Instructions;
                }
            }
            f.sweep(block);
        }
        Ok(changed)
    }
}

impl DeadStores {
    /// The bytes that `inst` is sure to write.
    fn written(&self, f: &MachineFunction, inst: Inst) -> Option<Location> {
        match f.opcode(inst) {
            Opcode::STORE => Some(self.aliasing.location(f, inst)),
            Opcode::MEMSET | Opcode::MEMCPY | Opcode::MEMMOVE => {
                Some(self.aliasing.bulk_location(f, inst, 0)).filter(|location| location.place.bytes != u32::MAX)
            }
            _ => None,
        }
    }

    fn is_dead(&mut self, f: &MachineFunction, cfg: &Cfg, stored: &Location, start: (Block, usize)) -> bool {
        let mut fuel = FUEL;
        self.seen.reset(f.blocks.len());
        self.work.clear();
        self.work.push(start);
        'paths: while let Some((block, index)) = self.work.pop() {
            for &inst in &f.insts(block)[index..] {
                match f.opcode(inst) {
                    _ if fuel == 0 => return false,
                    Opcode::JUMP | Opcode::BRANCH | Opcode::SWITCH | Opcode::BR_TABLE => {}
                    Opcode::RET if self.aliasing.is_on_stack(stored) => {}
                    _ if self.aliasing.may_read(f, inst, stored) => return false,
                    _ if self.written(f, inst).is_some_and(|written| written.covers(stored)) => continue 'paths,
                    _ => {}
                }
                fuel -= 1;
            }
            // Round a loop, the same address may be another one.
            let succs = cfg.succs(block);
            if succs.len() > fuel || succs.iter().any(|&to| cfg.rpo_index(to) <= cfg.rpo_index(block)) {
                return false;
            }
            self.work.extend(succs.iter().filter(|&&to| self.seen.insert(to)).map(|&to| (to, 0)));
        }
        true
    }
}
