//! Translates terminators.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{self, BlockArg, InstBuilder, TrapCode, Value, types};
use tiedown::mir::{Block, Inst, Opcode, Operand};

use super::translate::{Translator, check_call, label_number};

/// Cases become one table if at least one in this many of its entries is a case. Cranelift's own `Switch` makes tables
/// only of unbroken runs, which would be unfair to it.
const TABLE_SPARSENESS: i128 = 8;
const MIN_TABLE_CASES: usize = 4;

impl Translator<'_> {
    pub fn terminator(&mut self, block: Block, inst: Inst) -> Result<()> {
        let f = self.f;
        match (f.opcode(inst), f.uses(inst)) {
            (Opcode::JUMP, &[Operand::Block(to, _)]) => self.jump(block, to)?,
            (Opcode::BRANCH, &[condition, Operand::Block(yes, _), Operand::Block(no, _)]) => {
                let (condition, yes_args, no_args) =
                    (self.value(condition)?, self.edge(block, yes)?, self.edge(block, no)?);
                self.b.ins().brif(condition, self.blocks[&yes], &yes_args, self.blocks[&no], &no_args);
            }
            (Opcode::RET, values) => {
                let values = self.values(values)?;
                self.b.ins().return_(&values);
            }
            (Opcode::TAIL_CALL, _) => {
                // Cranelift has tail calls only in a convention of its own.
                let parts = f.call_parts(inst).context("a malformed call")?;
                check_call(f, &parts)?;
                let (args, results) = (parts.arguments().collect::<Vec<_>>(), f.signature.results.iter().copied());
                let values = self.call_with(f.sites[parts.site].conv, parts.callee, &args, results)?;
                self.b.ins().return_(&values);
            }
            (Opcode::TRAP | Opcode::UNREACHABLE, _) => drop(self.b.ins().trap(TrapCode::unwrap_user(1))),
            (Opcode::SWITCH, &[value, Operand::Block(default, _), ref cases @ ..]) => {
                let cases = cases.chunks_exact(2).filter_map(|case| case[0].number().zip(case[1].as_block()));
                self.switch(block, value, default, cases.collect())?;
            }
            (Opcode::BR_TABLE, &[index, Operand::Table(table)]) => {
                self.unchecked_table(block, index, &f.tables[table])?
            }
            (Opcode::INDIRECT_BR, &[address, Operand::Table(table)]) => {
                let allowed = &f.tables[table];
                let mut targets = vec![*allowed.first().context("a goto with no target")?; f.labels.len()];
                for (label, to) in f.labels.iter().filter(|(_, to)| allowed.contains(to)) {
                    targets[label_number(label) as usize] = *to;
                }
                self.unchecked_table(block, address, &targets)?;
            }
            (opcode, _) => bail!("{opcode:?}"),
        }
        Ok(())
    }

    /// The block arguments of an edge.
    fn edge(&mut self, from: Block, to: Block) -> Result<Vec<BlockArg>> {
        let operands = self.arguments.get(&(from, to)).cloned().unwrap_or_default();
        Ok(self.values(&operands)?.into_iter().map(BlockArg::Value).collect())
    }

    fn jump(&mut self, from: Block, to: Block) -> Result<()> {
        let args = self.edge(from, to)?;
        self.b.ins().jump(self.blocks[&to], &args);
        Ok(())
    }

    /// Runs `branch` with a block of no parameters for each target, and then links those to the targets.
    fn multiway(
        &mut self,
        from: Block,
        targets: impl Iterator<Item = Block>,
        branch: impl FnOnce(&mut Self, &BTreeMap<Block, ir::Block>),
    ) -> Result<()> {
        let mut entries = BTreeMap::new();
        for to in targets {
            let direct = self.f.phis(to).is_empty();
            entries.entry(to).or_insert_with(|| if direct { self.blocks[&to] } else { self.b.create_block() });
        }
        branch(self, &entries);
        for (to, entry) in entries.into_iter().filter(|&(to, _)| !self.f.phis(to).is_empty()) {
            self.switch_to(entry);
            self.jump(from, to)?;
        }
        Ok(())
    }

    fn br_table(&mut self, index: Value, default: ir::Block, targets: impl Iterator<Item = ir::Block>) {
        let index = match self.b.func.dfg.value_type(index).bits() {
            ..32 => self.b.ins().uextend(types::I32, index),
            32 => index,
            _ => self.b.ins().ireduce(types::I32, index),
        };
        let default = self.b.func.dfg.block_call(default, &[]);
        let targets: Vec<_> = targets.map(|target| self.b.func.dfg.block_call(target, &[])).collect();
        let table = self.b.create_jump_table(ir::JumpTableData::new(default, &targets));
        self.b.ins().br_table(index, table);
    }

    fn unchecked_table(&mut self, from: Block, index: Operand, targets: &[Block]) -> Result<()> {
        let index = self.value(index)?;
        self.multiway(from, targets.iter().copied(), |this, entries| {
            this.br_table(index, entries[&targets[0]], targets.iter().map(|to| entries[to]));
        })
    }

    fn switch(&mut self, from: Block, value: Operand, default: Block, cases: BTreeMap<i64, Block>) -> Result<()> {
        let value = self.value(value)?;
        let bits = self.b.func.dfg.value_type(value).bits();
        ensure!(bits <= 64, "a switch on 128 bits");
        let (first, last) = (*cases.keys().next().unwrap_or(&0), *cases.keys().next_back().unwrap_or(&0));
        let span = i128::from(last) - i128::from(first);
        self.multiway(from, cases.values().copied().chain([default]), |this, entries| {
            if cases.len() < MIN_TABLE_CASES || span >= TABLE_SPARSENESS * cases.len() as i128 {
                let mut switch = cranelift_frontend::Switch::new();
                let unsigned = |case: i64| u128::from(case as u64 & u64::MAX >> (64 - bits));
                cases.iter().for_each(|(&case, to)| switch.set_entry(unsigned(case), entries[to]));
                return switch.emit(&mut this.b, value, entries[&default]);
            }
            let index = if first == 0 { value } else { this.b.ins().iadd_imm_s(value, first.wrapping_neg()) };
            if bits == 64 {
                let inside = this.b.create_block();
                let outside = this.b.ins().icmp_imm_u(IntCC::UnsignedGreaterThan, index, span as i64);
                this.b.ins().brif(outside, entries[&default], &[], inside, &[]);
                this.switch_to(inside);
            }
            let targets = (first..=last).map(|case| entries[cases.get(&case).unwrap_or(&default)]);
            this.br_table(index, entries[&default], targets);
        })
    }
}
