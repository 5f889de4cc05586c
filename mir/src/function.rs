//! A function's storage: flat arrays of instructions, operands and virtual registers, and a list for each block.

use cranelift_entity::{EntityRef, PrimaryMap};

use crate::constants::Pool;
use crate::lists::{List, Lists};
use crate::summary::Summary;
use crate::{
    Block, CallSite, Flags, Inst, InstData, JumpTable, Label, Opcode, Operand, RegClass, RegisterFile, Role, Signature,
    Site, SourcePos, StackObject, SubReg, Symbol, Type, VReg,
};

crate::named_enum! {
    /// How far a function has come. There is no way back.
    #[derive(Default)]
    Stage {
        /// Generic instructions over typed virtual registers, in SSA form.
        #[default]
        Generic = "generic",
        /// Target instructions over virtual registers with classes, in SSA form.
        Selected = "selected",
        /// Target instructions over physical registers and spill slots, with no phis.
        Allocated = "allocated",
    }
}

/// A virtual register.
#[derive(Clone, Copy, Debug)]
pub struct VRegData {
    /// Its type. After selection this matters only for references and deopt values.
    pub ty: Type,
    /// Its class, from selection on.
    pub class: Option<RegClass>,
    /// The instruction that was last made with it as a def, or [`Inst::NONE`].
    pub def: Inst,
}

/// A basic block: phis, then other instructions, then exactly one terminator.
#[derive(Clone, Debug, Default)]
pub struct BlockData {
    pub(crate) insts: List,
    /// The block rarely runs, and neither does whatever only it leads to.
    pub cold: bool,
    /// The block starts at a multiple of two to this power.
    pub align_log2: u8,
    /// The frame exists on entry to the block. Set with the prologues and epilogues.
    pub framed: bool,
}

/// Where a stack object lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StackKind {
    /// Anywhere in the frame.
    Local,
    /// At the first of the function's own stack arguments. Made by selection.
    Incoming,
    /// At the first stack argument of the calls that the function makes. Made by selection.
    Outgoing,
}

/// Memory in the frame, whose size is known when compiling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StackObjectData {
    /// In bytes.
    pub size: u32,
    /// In bytes, a power of two.
    pub align: u32,
    /// Where it lies.
    pub kind: StackKind,
}

/// A function at any [`Stage`]. It refers to nothing outside itself but [`Symbol`]s, so it compiles on its own.
#[derive(Clone, Debug)]
pub struct MachineFunction {
    /// The name in messages.
    pub name: String,
    /// The symbol that the function defines.
    pub symbol: Symbol,
    /// What it takes and returns.
    pub signature: Signature,
    /// How its `i8` and `i16` results are extended, if it says. Only native callers rely on that.
    pub result_extension: Option<crate::Extension>,
    /// The integer type as wide as a pointer.
    pub word: Type,
    /// How far it has come.
    pub stage: Stage,
    /// The blocks in order, the entry first. The entry has no predecessor. A block that is not here does not exist.
    pub layout: Vec<Block>,
    /// Every block ever made.
    pub blocks: PrimaryMap<Block, BlockData>,
    /// Every virtual register ever made.
    pub vregs: PrimaryMap<VReg, VRegData>,
    /// The stack objects.
    pub stack: PrimaryMap<StackObject, StackObjectData>,
    /// The jump tables. Before allocation each belongs to one branch.
    pub tables: PrimaryMap<JumpTable, Vec<Block>>,
    /// The blocks whose address is taken. The label of a block that no longer exists is never jumped to.
    pub labels: PrimaryMap<Label, Block>,
    /// The call records.
    pub sites: PrimaryMap<Site, CallSite>,
    /// The routine that the unwinder asks about this function's invokes. With none, a pad catches everything.
    pub personality: Option<Symbol>,
    /// The types that pads catch, where `None` is any type.
    pub catch_types: Vec<Option<Symbol>>,
    /// How many of the target's pinned registers belong to the embedder. They are never allocated.
    pub pinned: u8,
    /// What keeps the stack from growing too far, if anything does.
    pub stack_limit: Option<crate::StackLimit>,
    /// The function keeps a frame pointer. Selection sets this where it needs one.
    pub frame_pointer: bool,
    /// The stack pointer moves within the function. Set by selection.
    pub dynamic_stack: bool,
    /// It holds vectors that are wider than what any convention preserves of their registers. Set by selection.
    pub wide_vectors: bool,
    /// The size of the spill area. Set by allocation.
    pub spill_bytes: u32,
    /// Whether to inline calls of it that have no mark of their own.
    pub inline: crate::Inline,
    /// The calls that have been inlined into it.
    pub inlining: crate::inlining::Inlining,
    /// A bit for each of the first parameters that is like C's `restrict`: while the function runs, memory that is
    /// changed, and that is reached by offsets from that pointer, is reached from no other parameter and no symbol.
    pub noalias: u64,
    /// A promise that no collector changes this many of the low bits of a `ref`, so that a test of a tag outlasts safepoints.
    pub tag_bits: u8,
    pub(crate) insts: PrimaryMap<Inst, InstData>,
    pub(crate) operands: Vec<Operand>,
    pub(crate) lists: Lists,
    pub(crate) pool: Pool,
    pub(crate) summary: Summary,
}

impl MachineFunction {
    /// A function with no blocks, for a target whose pointers are as wide as `word`.
    pub fn new(name: impl Into<String>, symbol: Symbol, signature: Signature, word: Type) -> Self {
        MachineFunction {
            name: name.into(),
            symbol,
            signature,
            result_extension: None,
            word,
            stage: Stage::Generic,
            layout: Vec::new(),
            blocks: PrimaryMap::new(),
            vregs: PrimaryMap::new(),
            stack: PrimaryMap::new(),
            tables: PrimaryMap::new(),
            labels: PrimaryMap::new(),
            sites: PrimaryMap::new(),
            personality: None,
            catch_types: Vec::new(),
            pinned: 0,
            stack_limit: None,
            frame_pointer: false,
            dynamic_stack: false,
            wide_vectors: false,
            spill_bytes: 0,
            inline: crate::Inline::Auto,
            inlining: Default::default(),
            noalias: 0,
            tag_bits: 0,
            insts: PrimaryMap::new(),
            operands: Vec::new(),
            lists: Lists::default(),
            pool: Pool::default(),
            summary: Summary::default(),
        }
    }

    /// Becomes a copy of `other` in the buffers that it already has.
    pub fn copy_from(&mut self, other: &MachineFunction) {
        fn copy<K: EntityRef, V: Clone>(to: &mut PrimaryMap<K, V>, from: &PrimaryMap<K, V>) {
            let mut values = Vec::from(std::mem::take(to));
            from.as_values_slice().clone_into(&mut values);
            *to = values.into();
        }
        self.name.clone_from(&other.name);
        self.symbol = other.symbol;
        self.signature.params.clone_from(&other.signature.params);
        self.signature.results.clone_from(&other.signature.results);
        self.signature.conv = other.signature.conv;
        self.signature.variadic = other.signature.variadic;
        self.result_extension = other.result_extension;
        self.word = other.word;
        self.stage = other.stage;
        self.layout.clone_from(&other.layout);
        copy(&mut self.blocks, &other.blocks);
        copy(&mut self.vregs, &other.vregs);
        copy(&mut self.stack, &other.stack);
        copy(&mut self.tables, &other.tables);
        copy(&mut self.labels, &other.labels);
        copy(&mut self.sites, &other.sites);
        self.personality = other.personality;
        self.catch_types.clone_from(&other.catch_types);
        self.pinned = other.pinned;
        self.stack_limit = other.stack_limit;
        self.frame_pointer = other.frame_pointer;
        self.dynamic_stack = other.dynamic_stack;
        self.wide_vectors = other.wide_vectors;
        self.spill_bytes = other.spill_bytes;
        (self.inline, self.noalias, self.tag_bits) = (other.inline, other.noalias, other.tag_bits);
        self.inlining.clone_from(&other.inlining);
        copy(&mut self.insts, &other.insts);
        self.operands.clone_from(&other.operands);
        self.lists.copy_from(&other.lists);
        self.pool.clone_from(&other.pool);
        self.summary = other.summary;
    }

    /// Gives back spare capacity, for a function that will be kept a while.
    pub fn shrink_to_fit(&mut self) {
        self.insts.shrink_to_fit();
        self.operands.shrink_to_fit();
        self.vregs.shrink_to_fit();
        self.sites.shrink_to_fit();
    }

    /// The first block.
    #[inline]
    pub fn entry(&self) -> Block {
        self.layout[0]
    }

    /// One more than the highest instruction id, for sizing tables.
    #[inline]
    pub fn num_insts(&self) -> usize {
        self.insts.len()
    }

    /// A block's instructions, in order.
    #[inline]
    pub fn insts(&self, block: Block) -> &[Inst] {
        self.lists.get(self.blocks[block].insts)
    }

    /// A block's phis.
    #[inline]
    pub fn phis(&self, block: Block) -> &[Inst] {
        let insts = self.insts(block);
        &insts[..insts.iter().take_while(|&&inst| self.opcode(inst) == Opcode::PHI).count()]
    }

    /// A finished block's last instruction.
    #[inline]
    pub fn terminator(&self, block: Block) -> Inst {
        let insts = self.insts(block);
        insts[insts.len() - 1]
    }

    /// A finished block's successors, once for each edge.
    #[inline]
    pub fn successors(&self, block: Block) -> impl Iterator<Item = Block> + Clone {
        self.uses(self.terminator(block))
            .iter()
            .flat_map(|operand| match operand {
                Operand::Block(block, _) => std::slice::from_ref(block),
                Operand::Table(table) => &self.tables[*table],
                _ => &[],
            })
            .copied()
    }

    /// An instruction's opcode.
    #[inline]
    pub fn opcode(&self, inst: Inst) -> Opcode {
        self.insts[inst].opcode
    }

    /// An instruction's operands, defs first.
    #[inline]
    pub fn operands(&self, inst: Inst) -> &[Operand] {
        &self.operands[self.insts[inst].span()]
    }

    /// The same, to change in place. Whoever changes a def's register sets its [`VRegData::def`].
    #[inline]
    pub fn operands_mut(&mut self, inst: Inst) -> &mut [Operand] {
        &mut self.operands[self.insts[inst].span()]
    }

    /// An instruction's defs.
    #[inline]
    pub fn defs(&self, inst: Inst) -> &[Operand] {
        let data = &self.insts[inst];
        &self.operands[data.start as usize..data.start as usize + data.num_defs()]
    }

    /// An instruction's operands after its defs.
    #[inline]
    pub fn uses(&self, inst: Inst) -> &[Operand] {
        &self.operands[self.insts[inst].use_span()]
    }

    /// The same, to change in place.
    #[inline]
    pub fn uses_mut(&mut self, inst: Inst) -> &mut [Operand] {
        &mut self.operands[self.insts[inst].use_span()]
    }

    /// The virtual register that an instruction defines first, or [`VReg::NONE`].
    #[inline]
    pub fn result(&self, inst: Inst) -> VReg {
        self.defs(inst).first().and_then(|def| def.vreg()).unwrap_or(VReg::NONE)
    }

    /// A phi's values, each with its predecessor.
    #[inline]
    pub fn incoming(&self, phi: Inst) -> impl Iterator<Item = (Operand, Block)> + Clone {
        self.uses(phi).chunks_exact(2).filter_map(|entry| Some((entry[0], entry[1].as_block()?)))
    }

    /// The type of a value. Any other operand counts as a `ptr`.
    #[inline]
    pub fn type_of(&self, value: Operand) -> Type {
        match value {
            Operand::Reg(reg) => self.vregs[reg.vreg].ty,
            Operand::Const(ty, _) | Operand::Pooled(ty, _) | Operand::Undef(ty) => ty,
            _ => Type::PTR,
        }
    }

    /// The bits in one lane of `ty`.
    #[inline]
    pub fn bits(&self, ty: Type) -> u32 {
        ty.lane_bits(self.word)
    }

    /// The constant of type `ty` with the low bits of `bits`.
    #[inline]
    pub fn constant(&self, ty: Type, bits: i64) -> Operand {
        Operand::Const(ty, ty.wrap(bits, self.word))
    }

    /// A new virtual register with no class.
    #[inline]
    pub fn new_vreg(&mut self, ty: Type) -> VReg {
        self.new_vreg_in(ty, None)
    }

    /// A new virtual register.
    #[inline]
    pub fn new_vreg_in(&mut self, ty: Type, class: Option<RegClass>) -> VReg {
        self.summary.add_type(ty);
        self.vregs.push(VRegData { ty, class, def: Inst::NONE })
    }

    /// A new virtual register with the type and class of `model`.
    #[inline]
    pub fn new_vreg_like(&mut self, model: VReg) -> VReg {
        self.vregs.push(VRegData { def: Inst::NONE, ..self.vregs[model] })
    }

    /// Narrows the class of `vreg` so that its `sub` part serves where `needed` is needed, and gives the new class.
    /// If there is no such class it changes nothing.
    pub fn constrain(&mut self, vreg: VReg, sub: SubReg, needed: RegClass, file: &RegisterFile) -> Option<RegClass> {
        let narrowed = file.matching_super_class(self.vregs[vreg].class?, needed, sub)?;
        self.vregs[vreg].class = Some(narrowed);
        Some(narrowed)
    }

    /// A new empty block at the end of the layout.
    pub fn new_block(&mut self) -> Block {
        let block = self.blocks.push(BlockData::default());
        self.layout.push(block);
        block
    }

    /// A new instruction that is in no block yet. It becomes the def of the registers that it writes.
    #[inline]
    pub fn new_inst(&mut self, opcode: Opcode, operands: &[Operand], flags: Flags, pos: SourcePos) -> Inst {
        self.summary.add_constants(self.stage, operands);
        let draft = self.draft(operands);
        self.finish_draft(draft, (opcode, flags, pos), |vregs, inst, operands| claim_defs(vregs, inst, operands))
    }

    /// Gives an instruction another opcode.
    #[inline]
    pub fn set_opcode(&mut self, inst: Inst, opcode: Opcode) {
        self.summary.add_opcode(opcode);
        self.insts[inst].opcode = opcode;
    }

    /// Gives an instruction another opcode and other operands.
    #[inline]
    pub fn replace(&mut self, inst: Inst, opcode: Opcode, operands: &[Operand]) {
        self.summary.add_opcode(opcode);
        self.summary.add_constants(self.stage, operands);
        let defs = claim_defs(&mut self.vregs, inst, operands);
        let data = &mut self.insts[inst];
        if operands.len() > data.num_operands() {
            data.start = self.operands.len() as u32;
            self.operands.extend_from_slice(operands);
        } else {
            self.operands[data.start as usize..][..operands.len()].copy_from_slice(operands);
        }
        (data.opcode, data.len, data.defs) = (opcode, operands.len() as u32, defs);
    }

    /// Puts an instruction at the end of a block.
    #[inline]
    pub fn push(&mut self, block: Block, inst: Inst) {
        self.insts[inst].block = block;
        self.lists.push(&mut self.blocks[block].insts, inst);
    }

    /// Puts an instruction at `index` in a block. For many insertions, build the new list and call
    /// [`set_insts`](Self::set_insts).
    pub fn insert(&mut self, block: Block, index: usize, inst: Inst) {
        self.push(block, inst);
        self.lists.get_mut(self.blocks[block].insts)[index..].rotate_right(1);
    }

    /// Replaces a block's instructions.
    #[inline]
    pub fn set_insts(&mut self, block: Block, insts: &[Inst]) {
        self.fill_block(block, insts.iter().copied());
    }

    /// The same, from an iterator.
    #[inline]
    pub fn fill_block(&mut self, block: Block, insts: impl ExactSizeIterator<Item = Inst>) {
        for (place, inst) in self.lists.resize(&mut self.blocks[block].insts, insts.len()).iter_mut().zip(insts) {
            (*place, self.insts[inst].block) = (inst, block);
        }
    }
}

/// Makes `inst` the def of the registers that `operands` start by writing, and counts those operands.
#[inline(always)]
fn claim_defs(vregs: &mut PrimaryMap<VReg, VRegData>, inst: Inst, operands: &[Operand]) -> u32 {
    let mut defs = 0;
    for operand in operands {
        match *operand {
            Operand::Reg(reg) if reg.role.contains(Role::DEF) => vregs[reg.vreg].def = inst,
            Operand::Phys(_, role) | Operand::Slot(_, role) if role.contains(Role::DEF) => {}
            _ => break,
        }
        defs += 1;
    }
    defs
}

impl std::ops::Index<Inst> for MachineFunction {
    type Output = InstData;
    #[inline]
    fn index(&self, inst: Inst) -> &InstData {
        &self.insts[inst]
    }
}

impl std::ops::IndexMut<Inst> for MachineFunction {
    #[inline]
    fn index_mut(&mut self, inst: Inst) -> &mut InstData {
        &mut self.insts[inst]
    }
}
