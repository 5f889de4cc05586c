//! Completes a function: the dispatch block, the phis, and the values that registers stood for.

use super::variables::Standin;
use super::{Builder, Progress, Value};
use crate::entities::EntityRef;
use crate::{Block, Error, MachineFunction, Opcode, Operand, Result, Type, VReg};

impl Builder {
    /// The finished function, or the first mistake that was made in building it. It lies in the builder's buffers
    /// until the next [`start`](Self::start): compile it from there, or clone it to keep it.
    pub fn finish(&mut self) -> Result<&mut MachineFunction> {
        if !std::mem::take(&mut self.building) {
            return Err(Error::misuse("a function is finished that was not started"));
        }
        self.leave_block();
        self.open = false;
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        self.check_blocks()?;
        let dispatch = self.build_dispatch();
        self.fill_phis(dispatch);
        super::funnel::narrow_joins(&mut self.f, self.variables.count());
        self.variables.ssa.solve(&mut self.f);
        self.replace_standins()?;
        if self.gotos.len() > 1 && !self.goto_targets.is_empty() {
            self.carry_through_dispatch();
        }
        Ok(&mut self.f)
    }

    fn check_blocks(&self) -> Result<()> {
        for (index, state) in self.blocks.values().iter().enumerate() {
            let message = match state.progress {
                Progress::Unplaced if state.used => "the block is branched to but was never built",
                Progress::Open => "the block has no terminator",
                _ if index == 0 && state.used => "the entry block cannot be branched to",
                _ => continue,
            };
            return Err(Error::invalid_ir(message).in_block(&self.f, Block::new(index)));
        }
        Ok(())
    }

    /// Gives the computed gotos their one indirect branch, and returns the block that it is in.
    fn build_dispatch(&mut self) -> Block {
        let Some(&(first, address)) = self.gotos.first() else { return Block::NONE };
        for &block in self.f.labels.values().filter(|_| self.goto_anywhere) {
            self.blocks[block].dispatched = true;
        }
        let targets = self.f.layout.iter().copied().filter(|&block| self.blocks[block].dispatched).collect();
        let table = Operand::Table(self.f.tables.push(targets));
        if self.gotos.len() == 1 {
            self.f.replace(self.f.terminator(first), Opcode::INDIRECT_BR, &[address, table]);
            return first;
        }
        let dispatch = self.block();
        self.f.layout.push(dispatch);
        let variable = self.variable(Type::PTR);
        for &(block, address) in &self.gotos {
            self.f.replace(self.f.terminator(block), Opcode::JUMP, &[Operand::block(dispatch)]);
            self.variables.define(variable, block, address);
        }
        let read = self.variables.ssa.read_on_entry(variable, dispatch);
        let address = self.standin(Type::PTR, Standin::Read(read));
        self.f.append(dispatch, Opcode::INDIRECT_BR, &[address, table]);
        dispatch
    }

    fn fill_phis(&mut self, dispatch: Block) {
        let mut incoming = std::mem::take(&mut self.incoming);
        incoming.sort_by_key(|entry| entry.0);
        for entries in incoming.chunk_by(|a, b| a.0 == b.0) {
            let phi = entries[0].0;
            let result = self.f.result(phi);
            let ty = self.f.vregs[result].ty;
            // What comes by a computed goto passes through the dispatch block, in a variable.
            let carrier = self.blocks[self.f[phi].block()].dispatched.then(|| self.variable(ty));
            self.operands.clear();
            self.operands.push(Operand::def(result));
            for &(_, value, from) in entries {
                let state = &mut self.blocks[from];
                match carrier {
                    _ if std::mem::replace(&mut state.seen_by, phi) == phi => {}
                    Some(carrier) if state.progress == Progress::Dispatches => {
                        self.variables.define(carrier, from, value);
                    }
                    _ => self.operands.extend([value, Operand::block(from)]),
                }
            }
            if let Some(carrier) = carrier {
                let read = self.variables.ssa.read_at_end(carrier, dispatch);
                let value = self.standin(ty, Standin::Read(read));
                self.operands.extend([value, Operand::block(dispatch)]);
            }
            self.f.replace(phi, Opcode::PHI, &self.operands);
        }
        self.incoming = incoming;
    }

    fn replace_standins(&mut self) -> Result<()> {
        let count = self.variables.standins.values().len();
        if count == 0 {
            return Ok(());
        }
        for vreg in (0..count).map(VReg::new) {
            if !matches!(self.variables.standins[vreg], Standin::Nothing) {
                self.settle(vreg)?;
            }
        }
        for operand in &mut self.f.operands {
            if let Some(&Standin::Value(value)) = operand.vreg().and_then(|vreg| self.variables.standins.get(vreg)) {
                *operand = value;
            }
        }
        Ok(())
    }

    /// Follows a chain of stand-ins, and points each at its end.
    fn settle(&mut self, vreg: VReg) -> Result<()> {
        let variables = &mut self.variables;
        let mut value: Value = vreg.into();
        self.operands.clear();
        while let Some(link) = value.vreg() {
            value = match variables.standins.get(link) {
                None | Some(Standin::Nothing) => break,
                Some(&Standin::Read(read)) => variables.ssa.value(read),
                Some(&Standin::Value(next)) => next,
                Some(Standin::Promised) => {
                    return Err(Error::invalid_ir("a promised value was never supplied").in_function(&self.f));
                }
            };
            // A chain that comes back to this link finds no value, which happens only in unreachable code.
            variables.standins[link] = Standin::Value(Operand::Undef(self.f.vregs[link].ty));
            self.operands.push(link.into());
        }
        for link in self.operands.iter().filter_map(|link| link.vreg()) {
            variables.standins[link] = Standin::Value(value);
        }
        Ok(())
    }
}
