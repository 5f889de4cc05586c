//! The selection driver.
//!
//! It visits uses before defs, so a rule may fold the instruction that defines an operand into its own. Use counts
//! follow what the rules emit, and an instruction that is left with no user is dropped without being selected.
//! What may be folded or dropped is for [`effects`](tiedown_mir::effects) to say.

mod bulk;
mod calls;
mod faults;
mod fit;
mod idioms;
mod narrow;
mod stores;
mod survey;
mod zeros;

use arrayvec::ArrayVec;
use tiedown_mir::analysis::{Epoch, Epochs};
use tiedown_mir::effects::Regions;
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, Changed, Error, Flags, Inst, InstDesc, MachineFunction, Opcode, Operand, Options, PReg, Pass, PassContext,
    RegClass, RegOperand, RegisterFile, Result, Role, Scalar, SourcePos, Stage, SubReg, Target, Type, UseCounts,
};

use calls::CallState;
pub use calls::Unnamed;
pub use survey::{Survey, Usage};
pub use zeros::{Zeros, unsigned};

/// A target's patterns.
pub trait Rules {
    /// Emits the target's instructions for `inst`, which is legal and does not outlive selection, in their order.
    fn select(&mut self, cx: &mut Selector<'_>, inst: Inst) -> Result<()>;

    /// Studies the function with the analyses at hand, before uses are counted. It may rewrite instructions, but no
    /// edge.
    fn survey(&mut self, _f: &mut MachineFunction, _cx: &mut PassContext<'_>) {}

    /// Looks at the function before anything is selected.
    fn begin(&mut self, _cx: &mut Selector<'_>) -> Result<()> {
        Ok(())
    }

    /// The widest type that one load or store moves, and how many of them are better than a call to `memcpy`.
    fn bulk_access(&self) -> (Type, usize);

    /// The register that tells a variadic callee how many float registers hold arguments, if the ABI has one.
    fn float_count_register(&self) -> Option<PReg> {
        None
    }
}

/// The `select` pass of a target with these rules.
#[derive(Default)]
pub struct Select<R> {
    rules: R,
    state: State,
}

#[derive(Default)]
struct State {
    uses: UseCounts,
    /// Instructions with the same number are in one block with no write or trap between them.
    stretches: Table<Inst, u32>,
    /// Those of the function, if it has references.
    epochs: Epochs,
    order: Vec<Block>,
    /// The block's old instructions.
    generic: Vec<Inst>,
    /// The block's new instructions: finished groups in reverse, then the current instruction's in order.
    out: Vec<Inst>,
    /// By scalar.
    classes: [Option<RegClass>; Scalar::ALL.len()],
    /// For each class, a bit for each class that it is a subclass of.
    supers: Vec<u64>,
    /// The def of the latest branch's condition, if that branch has emitted it.
    fused: Option<Inst>,
    calls: CallState,
    faults: faults::Faults,
    misfits: Vec<fit::Misfit>,
}

/// What [`Rules`] see of the function, and how they emit.
pub struct Selector<'a> {
    /// The function. Instructions that have not been selected yet are still generic.
    pub f: &'a mut MachineFunction,
    /// The target.
    pub target: &'a dyn Target,
    /// The settings.
    pub options: &'a Options,
    file: &'static RegisterFile,
    table: &'static [InstDesc],
    state: &'a mut State,
    block: Block,
    /// Where the current instruction is. Without references there are no epochs.
    stretch: u32,
    epoch: Option<Epoch>,
    pos: SourcePos,
}

impl<R: Rules> Select<R> {
    /// The pass.
    pub fn new(rules: R) -> Self {
        Select { rules, state: State::default() }
    }
}

impl<R: Rules> Pass for Select<R> {
    fn name(&self) -> &'static str {
        "select"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let reshaped = cx.analyses.cfg(f).remove_unreachable(f) | f.split_invoke_edges();
        if reshaped {
            cx.analyses.invalidate();
        }
        self.rules.survey(f, cx);
        let mut order = std::mem::take(&mut self.state.order);
        cx.analyses.cfg(f).rpo().clone_into(&mut order);
        let epoch = f.has_references().then(|| {
            self.state.epochs.compute(f, cx.analyses.cfg(f));
            Epoch::NONE
        });
        let PassContext { target, options, .. } = *cx;
        let (file, table, state, block) = (target.registers(), target.instructions(), &mut self.state, f.entry());
        let mut selector =
            Selector { f, target, options, file, table, state, block, stretch: 0, epoch, pos: SourcePos(0) };
        selector.prepare(&order)?;
        self.rules.begin(&mut selector)?;
        for &block in order.iter().rev() {
            selector.select_block(&mut self.rules, block)?;
        }
        selector.settle_frame()?;
        self.state.order = order;
        f.stage = Stage::Selected;
        Ok(Changed::Instructions)
    }
}

/// Whether an instruction outlives selection with the operands that it has.
#[inline]
fn stays_as_it_is(opcode: Opcode) -> bool {
    opcode.survives_selection() && !opcode.is_call() && !matches!(opcode, Opcode::PARAMS | Opcode::RET)
}

impl Selector<'_> {
    /// Gives every register its class, and counts uses and writes.
    fn prepare(&mut self, order: &[Block]) -> Result<()> {
        let (f, state, file) = (&mut *self.f, &mut *self.state, self.file);
        if state.supers.is_empty() {
            let supers = |inner| file.all_classes().filter(move |&outer| file.is_subclass(inner, outer));
            state
                .supers
                .extend(file.all_classes().map(|inner| supers(inner).map(|outer| 1u64 << outer.0).sum::<u64>()));
            state.classes = std::array::from_fn(|index| self.target.class_for(Type::of(Scalar::ALL[index])));
        }
        let mut all_legal = true;
        for data in f.vregs.values_mut() {
            let ty = data.ty;
            data.class = if ty.is_vector() { self.target.class_for(ty) } else { state.classes[ty.scalar() as usize] };
            all_legal &= data.class.is_some();
        }
        state.uses.clear();
        state.stretches.reset(f.num_insts(), 0);
        state.calls.reset();
        (state.faults, state.fused) = Default::default();
        if !all_legal {
            let insts = order.iter().flat_map(|&block| f.insts(block));
            let mut defs = insts.flat_map(|&inst| f.defs(inst).iter().filter_map(move |def| Some((inst, def.vreg()?))));
            if let Some((inst, vreg)) = defs.find(|&(_, vreg)| f.vregs[vreg].class.is_none()) {
                return Err(Error::unsupported(format!("{} has not been legalised", f.vregs[vreg].ty)).at(f, inst));
            }
        }
        let (mut stretch, uses, stretches) = (0, &mut state.uses, &mut state.stretches);
        // The last stretch with a trapping load. Only such a load minds which fault comes first.
        let mut trapping = 0;
        for &block in order {
            stretch += 1;
            for &inst in f.insts(block) {
                uses.add(f, f.uses(inst));
                if faults::is_barrier(f.opcode(inst), f[inst].flags) {
                    let is_load = f.opcode(inst) == Opcode::LOAD;
                    stretch += u32::from(!is_load || trapping == stretch);
                    trapping = if is_load { stretch } else { trapping };
                }
                stretches[inst] = stretch;
                stretch += u32::from(f.may_write(inst));
            }
        }
        Ok(())
    }

    fn select_block(&mut self, rules: &mut impl Rules, block: Block) -> Result<()> {
        self.block = block;
        self.state.out.clear();
        let mut generic = std::mem::take(&mut self.state.generic);
        self.f.insts(block).clone_into(&mut generic);
        for &inst in generic.iter().rev() {
            if !self.is_dead(inst) && !self.hand_on_fault(inst) {
                if stays_as_it_is(self.f.opcode(inst)) {
                    self.state.out.push(inst);
                    continue;
                }
                let start = self.state.out.len();
                (self.stretch, self.pos) = (self.state.stretches.get(inst).copied().unwrap_or(0), self.f[inst].pos);
                if let Some(epoch) = &mut self.epoch {
                    *epoch = self.state.epochs.before(inst);
                }
                self.dispatch(rules, inst).map_err(|error| error.at(self.f, inst))?;
                self.note_folded_fault(start);
                if self.state.out.len() > start + 1 {
                    self.state.out[start..].reverse();
                }
            }
            self.state.uses.remove(self.f, self.f.uses(inst));
        }
        self.state.generic = generic;
        self.f.fill_block(block, self.state.out.iter().rev().copied());
        Ok(())
    }

    #[inline(always)]
    fn is_dead(&self, inst: Inst) -> bool {
        match self.f.defs(inst) {
            // What has no result is there for its effect.
            [] => self.f.opcode(inst) == Opcode::NOP,
            defs => defs.iter().all(|&def| self.use_count(def) == 0) && !self.f.effects(inst).must_stay(),
        }
    }

    #[inline(always)]
    fn dispatch(&mut self, rules: &mut impl Rules, inst: Inst) -> Result<()> {
        match self.f.opcode(inst) {
            Opcode::PARAMS => self.lower_params(rules, inst),
            Opcode::RET => self.lower_return(rules, inst),
            Opcode::CALL | Opcode::INVOKE | Opcode::TAIL_CALL => self.lower_call(rules, inst),
            _ => rules.select(self, inst),
        }
    }

    /// The block that is being selected.
    #[inline]
    pub fn block(&self) -> Block {
        self.block
    }

    /// How many operands read `value`, in selected instructions and in generic ones that are still to come. The
    /// current instruction's count.
    #[inline]
    pub fn use_count(&self, value: Operand) -> u32 {
        self.state.uses.of(value)
    }

    /// The computation that defines `value`, if the current one may compute it again from the same operands. It
    /// may be in another block.
    #[inline]
    pub fn def(&self, value: Operand) -> Option<Inst> {
        let def = self.whole_def(value)?;
        self.may_recompute(def).then_some(def)
    }

    #[inline(always)]
    fn whole_def(&self, value: Operand) -> Option<Inst> {
        let Operand::Reg(RegOperand { vreg, sub: SubReg::WHOLE, .. }) = value else { return None };
        Some(self.f.vregs[vreg].def).filter(|&def| def != Inst::NONE)
    }

    fn may_recompute(&self, def: Inst) -> bool {
        // What has been selected already is not in the table.
        if self.state.stretches.get(def).is_none() || self.f.opcode(def).survives_selection() {
            return false;
        }
        let effects = self.f.effects(def);
        let nothing_moved = || self.epoch.is_none_or(|here| self.state.epochs.before(def) == here);
        effects.is_computation() && (!effects.reads.intersects(Regions::COLLECTOR) || nothing_moved())
    }

    /// The operands of the [`def`](Self::def) of `value`, if it has this opcode.
    #[inline(always)]
    pub fn matching(&self, value: Operand, opcode: Opcode) -> Option<&[Operand]> {
        let def = self.whole_def(value)?;
        (self.f.opcode(def) == opcode && self.may_recompute(def)).then(|| self.f.uses(def))
    }

    /// The [`def`](Self::def) of `value`, if it is in this block and nothing else reads it, so that folding it saves it.
    #[inline]
    pub fn sole_def(&self, value: Operand) -> Option<Inst> {
        self.def(value).filter(|&def| self.use_count(value) == 1 && self.f[def].block() == self.block)
    }

    /// The plain load that defines `value`, if nothing else reads it and it may happen here instead. Reach `value`
    /// only through [`sole_def`](Self::sole_def)s, or the load may be made twice.
    #[inline]
    pub fn foldable_load(&self, value: Operand) -> Option<Inst> {
        self.nearby_load(value).filter(|&load| self.f.effects(load).is_movable())
    }

    #[inline]
    fn nearby_load(&self, value: Operand) -> Option<Inst> {
        let def = self.f.vregs[value.vreg()?].def;
        let here = self.state.stretches.get(def) == Some(&self.stretch) && self.f.opcode(def) == Opcode::LOAD;
        (here && self.use_count(value) == 1).then_some(def)
    }

    /// A new register in the class of its type, as a plain use.
    #[inline]
    pub fn temp(&mut self, ty: Type) -> Operand {
        let class = if ty.is_vector() { self.target.class_for(ty) } else { self.state.classes[ty.scalar() as usize] };
        self.f.new_vreg_in(ty, class).into()
    }

    /// `value` as a plain use of a register, made here if it is a constant.
    #[inline(always)]
    pub fn in_register(&mut self, value: Operand) -> Operand {
        if value.is_constant() { self.materialise(value) } else { value.plain() }
    }

    fn materialise(&mut self, value: Operand) -> Operand {
        let temp = self.temp(self.f.type_of(value));
        self.copy(temp, value);
        temp
    }

    /// Emits `to = copy from`, which costs nothing within a bank.
    pub fn copy(&mut self, to: Operand, from: Operand) {
        self.push(Opcode::COPY, &[to.plain().with_role(Role::DEF), from.plain()], Flags::NONE);
    }

    /// Emits an instruction exactly as given.
    #[inline(always)]
    pub fn push(&mut self, opcode: Opcode, operands: &[Operand], flags: Flags) -> Inst {
        let (draft, uses) = (self.f.draft(operands), &mut self.state.uses);
        let inst = self.f.finish_draft(draft, (opcode, flags, self.pos), |vregs, inst, operands| {
            let mut defs = 0;
            for operand in operands {
                defs += u32::from(operand.is_def());
                match *operand {
                    Operand::Reg(reg) if operand.is_def() => vregs[reg.vreg].def = inst,
                    Operand::Reg(reg) => uses.adjust_one(vregs.len(), reg.vreg, 1),
                    _ => {}
                }
            }
            defs
        });
        self.state.out.push(inst);
        inst
    }

    /// How many instructions the current block has so far, for [`move_up`](Self::move_up).
    #[inline]
    pub fn emitted(&self) -> usize {
        self.state.out.len()
    }

    /// Moves all but the `first` instructions that were emitted to the end of a block that strictly dominates this one.
    pub fn move_up(&mut self, first: usize, block: Block) {
        for inst in self.state.out.drain(first..) {
            self.f.insert(block, self.f.insts(block).len() - 1, inst);
        }
    }

    /// The subregister index of these bits.
    fn part(&self, offset: u16, bits: u16) -> Option<SubReg> {
        let index = self.file.subregs.iter().position(|sub| sub.offset == offset && sub.bits == bits)?;
        Some(SubReg(index as u8 + 1))
    }

    /// Selects a generic instruction that is not in the function, whose defs have [`Role::DEF`].
    pub fn generic(
        &mut self,
        rules: &mut impl Rules,
        opcode: Opcode,
        operands: &[Operand],
        flags: Flags,
    ) -> Result<()> {
        if stays_as_it_is(opcode) {
            self.push(opcode, operands, flags);
            return Ok(());
        }
        let inst = self.f.new_inst(opcode, operands, flags, self.pos);
        self.dispatch(rules, inst)
    }

    /// Selects a generic operation with one result, and gives that.
    pub fn compute(&mut self, rules: &mut impl Rules, opcode: Opcode, ty: Type, uses: &[Operand]) -> Result<Operand> {
        let result = self.temp(ty);
        let mut operands = ArrayVec::<_, 4>::from_iter([result.with_role(Role::DEF)]);
        operands.extend(uses.iter().copied());
        self.generic(rules, opcode, &operands, Flags::NONE)?;
        Ok(result)
    }
}
