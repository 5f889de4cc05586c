//! How many registers are live after each instruction, at any stage.

use crate::analysis::{Analyses, Pressure};
use crate::collections::SparseSet;
use crate::entities::Table;
use crate::{Block, Inst, JumpTable, MachineFunction, Operand, RegSet, RegisterFile, Stage};

pub(super) fn after_each(f: &MachineFunction, file: &RegisterFile) -> Table<Inst, Pressure> {
    let mut table = Table::default();
    table.reset(f.num_insts(), Pressure::default());
    if f.stage == Stage::Allocated {
        physical(f, file, &mut table);
    } else {
        let (mut analyses, mut live) = (Analyses::default(), SparseSet::default());
        let (cfg, liveness) = analyses.liveness(f);
        for &block in cfg.rpo() {
            liveness.pressure(f, file, block, &mut live, |inst, pressure| table[inst] = pressure);
        }
    }
    table
}

/// Solves liveness of physical registers with no graph, since branches may share a table.
fn physical(f: &MachineFunction, file: &RegisterFile, pressures: &mut Table<Inst, Pressure>) {
    let (mut live_in, mut tables) = (Table::<Block, RegSet>::default(), Table::<JumpTable, RegSet>::default());
    live_in.reset(f.blocks.len(), RegSet::EMPTY);
    tables.reset(f.tables.len(), RegSet::EMPTY);
    let units = |operands: &[Operand]| {
        operands.iter().filter_map(|operand| operand.preg()).fold(RegSet::EMPTY, |set, preg| set | file.units(preg))
    };
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (table, blocks) in &f.tables {
            tables[table] = blocks.iter().filter_map(|&block| live_in.get(block)).fold(RegSet::EMPTY, |a, &b| a | b);
        }
        for &block in f.layout.iter().rev() {
            let mut live = f.uses(f.terminator(block)).iter().fold(RegSet::EMPTY, |live, operand| match *operand {
                Operand::Block(to, _) => live | live_in[to],
                Operand::Table(table) => live | tables[table],
                _ => live,
            });
            for &inst in f.insts(block).iter().rev() {
                for (count, bank) in pressures[inst].iter_mut().zip(file.banks) {
                    *count = (live & bank.members).len() as u32;
                }
                live = (live - units(f.defs(inst))) | units(f.uses(inst));
            }
            changed |= std::mem::replace(&mut live_in[block], live) != live;
        }
    }
}
