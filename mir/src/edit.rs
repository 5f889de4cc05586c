//! Edits that many passes make: removing instructions, and changing edges with the phis that name them.

use crate::{Block, FastMap, Flags, Inst, MachineFunction, Opcode, Operand, SourcePos};

impl MachineFunction {
    /// Makes an instruction with no flags or position at the end of a block.
    pub fn append(&mut self, block: Block, opcode: Opcode, operands: &[Operand]) -> Inst {
        let inst = self.new_inst(opcode, operands, Flags::NONE, SourcePos::default());
        self.push(block, inst);
        inst
    }

    /// A copy of an instruction, in no block yet. It does not become the def of anything: rename its defs.
    pub fn clone_inst(&mut self, inst: Inst) -> Inst {
        let mut data = self.insts[inst];
        let range = data.start as usize..(data.start + data.len) as usize;
        data.start = self.operands.len() as u32;
        self.operands.extend_from_within(range);
        self.insts.push(data)
    }

    /// Turns an instruction into a `nop`. [`sweep`](Self::sweep) its block before the pass ends.
    #[inline]
    pub fn remove(&mut self, inst: Inst) {
        let data = &mut self.insts[inst];
        (data.opcode, data.len, data.defs) = (Opcode::NOP, 0, 0);
    }

    /// Drops a block's `nop`s.
    pub fn sweep(&mut self, block: Block) {
        let list = &mut self.blocks[block].insts;
        let insts = self.lists.get_mut(*list);
        let mut kept = 0;
        for index in 0..insts.len() {
            insts[kept] = insts[index];
            kept += usize::from(self.insts[insts[index]].opcode != Opcode::NOP);
        }
        list.truncate(kept);
    }

    /// Keeps the first `len` operands of an instruction, which must include its defs.
    #[inline]
    fn truncate_operands(&mut self, inst: Inst, len: usize) {
        let data = &mut self.insts[inst];
        data.len = data.len.min(len as u32);
    }

    /// Calls `map` on every successor that `terminator` names, its table's included, and stores the answers.
    pub fn map_successors(&mut self, terminator: Inst, mut map: impl FnMut(Block) -> Block) {
        let data = self.insts[terminator];
        for operand in &mut self.operands[data.start as usize..][..data.len as usize] {
            match operand {
                Operand::Block(block, _) => *block = map(*block),
                Operand::Table(table) => self.tables[*table].iter_mut().for_each(|block| *block = map(*block)),
                _ => {}
            }
        }
    }

    /// Sends every edge from `from` to `old` to `new` instead. Phis and labels are left alone.
    pub fn retarget(&mut self, from: Block, old: Block, new: Block) {
        self.map_successors(self.terminator(from), |block| if block == old { new } else { block });
    }

    /// Makes the phis of `block` name `new` where they named the predecessor `old`.
    pub fn rename_predecessor(&mut self, block: Block, old: Block, new: Block) {
        for index in 0..self.phis(block).len() {
            let phi = self.insts(block)[index];
            if let Some(entry) = self.uses_mut(phi).iter_mut().find(|operand| operand.as_block() == Some(old)) {
                *entry = Operand::block(new);
            }
        }
    }

    /// Drops the entries of the phis of `block` whose predecessor `keep` refuses.
    pub fn retain_predecessors(&mut self, block: Block, mut keep: impl FnMut(Block) -> bool) {
        for index in 0..self.phis(block).len() {
            let phi = self.insts(block)[index];
            let entries = self.uses_mut(phi);
            let mut kept = 0;
            for at in (0..entries.len()).step_by(2) {
                if entries[at + 1].as_block().is_some_and(&mut keep) {
                    entries.copy_within(at..at + 2, kept);
                    kept += 2;
                }
            }
            self.truncate_operands(phi, 1 + kept);
        }
    }

    /// The one value other than itself that a phi merges, which makes it trivial. Values are the same if `identity`
    /// gives the same for them.
    #[inline]
    pub fn sole_incoming<T: PartialEq>(&self, phi: Inst, identity: impl Fn(Operand) -> T) -> Option<Operand> {
        let own = identity(self.result(phi).into());
        let values = self.incoming(phi).map(|(value, _)| (value, identity(value)));
        let mut others = values.filter(|(_, this)| *this != own);
        let (value, first) = others.next()?;
        others.all(|(_, this)| this == first).then_some(value)
    }

    /// Puts a new block, at the end of the layout, on the edges from `from` to `to`. `from` must not end in an
    /// indirect branch, whose labels would have to move too.
    pub fn split_edge(&mut self, from: Block, to: Block) -> Block {
        let middle = self.new_block();
        self.blocks[middle].cold = self.blocks[from].cold || self.blocks[to].cold;
        self.append(middle, Opcode::JUMP, &[Operand::block(to)]);
        self.retarget(from, to, middle);
        self.rename_predecessor(to, from, middle);
        middle
    }

    /// Gives each invoke two successors of its own, where its results can be unpacked. Says whether there are any.
    #[doc(hidden)]
    pub fn split_invoke_edges(&mut self) -> bool {
        if !self.contains(Opcode::INVOKE) {
            return false;
        }
        let mut invokes = Vec::new();
        invokes.extend(
            self.layout.iter().map(|&block| self.terminator(block)).filter(|&inst| self.opcode(inst) == Opcode::INVOKE),
        );
        if invokes.is_empty() {
            return false;
        }
        // Many invokes may share a pad, so its phis are rewritten in one sweep.
        let mut middles = FastMap::default();
        for invoke in invokes {
            let (from, count) = (self[invoke].block(), self.uses(invoke).len());
            for at in count - 2..count {
                let Operand::Block(to, weight) = self.uses(invoke)[at] else { continue };
                let middle = self.new_block();
                self.append(middle, Opcode::JUMP, &[Operand::block(to)]);
                self.uses_mut(invoke)[at] = Operand::Block(middle, weight);
                middles.entry((from, to)).or_insert_with(Vec::new).push(middle);
            }
        }
        let mut operands = Vec::new();
        for block in self.layout.clone() {
            for index in 0..self.phis(block).len() {
                let phi = self.insts(block)[index];
                self.defs(phi).clone_into(&mut operands);
                for (value, pred) in self.incoming(phi) {
                    let preds = middles.get(&(pred, block)).map_or(std::slice::from_ref(&pred), Vec::as_slice);
                    operands.extend(preds.iter().flat_map(|&pred| [value, Operand::block(pred)]));
                }
                self.replace(phi, Opcode::PHI, &operands);
            }
        }
        true
    }
}
