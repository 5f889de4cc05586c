//! One walk over the generic function, before it is selected at `-O2`. It notes how each value is used, which the
//! patterns cannot see from one instruction, and makes the few rewrites that span several.

use tiedown_mir::effects::Regions;
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Flags, Inst, MachineFunction, Opcode, Operand, OptLevel, PassContext, Role, Type, VReg};

use super::Selector;
use super::stores::Run;

/// How one value is used.
#[derive(Clone, Copy)]
pub struct Usage {
    /// Its last user in reverse postorder.
    pub last: Inst,
    /// Something other than an address needs it.
    pub escapes: bool,
    /// A phi reads it.
    pub feeds_phi: bool,
    /// An address adds a number to it.
    pub is_displaced: bool,
    /// The most bits that it is sign-extended to, or [`ZERO_EXTENDED`].
    extended: u8,
}

/// Some user extends the value with zeros.
const ZERO_EXTENDED: u8 = u8::MAX;

impl Usage {
    const NONE: Usage = Usage { last: Inst::NONE, escapes: false, feeds_phi: false, is_displaced: false, extended: 0 };
    const ANY: Usage = Usage { escapes: true, ..Usage::NONE };

    /// The type that a load of the value sign-extends it to, so that no later instruction has to.
    pub(super) fn loaded_signed(self) -> Option<Type> {
        (1..ZERO_EXTENDED).contains(&self.extended).then_some(if self.extended > 32 { Type::I64 } else { Type::I32 })
    }
}

/// What the walk found. Without it, nothing is known.
#[derive(Default)]
pub struct Survey {
    values: Table<VReg, Usage>,
    depths: Table<Block, u32>,
    carried_floats: Table<Block, u32>,
    /// The block's new instructions, each after the one that it goes before.
    added: Vec<(Inst, Inst)>,
    insts: Vec<Inst>,
    run: Run,
}

impl Survey {
    /// The type that `value` is sign-extended to as it is loaded, if it is.
    pub fn loaded_signed(&self, f: &MachineFunction, value: Operand) -> Option<Type> {
        let is_load = |vreg| f.opcode(f.vregs[vreg].def) == Opcode::LOAD && f.vregs[vreg].ty != Type::I1;
        self.usage(value).loaded_signed().filter(|_| value.vreg().is_some_and(is_load) && !f.type_of(value).is_vector())
    }

    /// Whether `value` is made outside a loop that the current block is in.
    #[inline]
    pub fn is_invariant(&self, cx: &Selector<'_>, value: Operand) -> bool {
        value.vreg().is_some_and(|vreg| self.depth(cx.f[cx.f.vregs[vreg].def].block()) < self.depth(cx.block()))
    }

    /// How `value` is used.
    #[inline]
    pub fn usage(&self, value: Operand) -> Usage {
        value.vreg().and_then(|vreg| self.values.get(vreg)).copied().unwrap_or(Usage::ANY)
    }

    /// How many loops `block` is in.
    #[inline]
    pub fn depth(&self, block: Block) -> u32 {
        self.depths.get(block).copied().unwrap_or(0)
    }

    /// How many floats and vectors the innermost loop of `block` carries from one trip to the next, if it is in one.
    #[inline]
    pub fn carried_floats(&self, block: Block) -> Option<u32> {
        (self.depth(block) > 0).then(|| self.carried_floats[block])
    }

    /// Surveys `f`. At `-O0` it only forgets the last function.
    pub fn walk(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) {
        if cx.options.level == OptLevel::O0 {
            self.values.reset(0, Usage::NONE);
            return self.depths.reset(0, 0);
        }
        let (cfg, loops) = cx.analyses.bare_loops(f);
        self.values.reset(f.vregs.len(), Usage::NONE);
        self.depths.reset(f.blocks.len(), 0);
        self.carried_floats.reset(f.blocks.len(), 0);
        for this in loops.iter() {
            let types = f.phis(loops.header(this)).iter().map(|&phi| f.vregs[f.result(phi)].ty);
            self.carried_floats[loops.header(this)] = types.filter(|ty| ty.is_float() || ty.is_vector()).count() as u32;
        }
        for &block in cfg.rpo() {
            self.depths[block] = loops.depth(block);
            if let Some(innermost) = loops.innermost(block) {
                self.carried_floats[block] = self.carried_floats[loops.header(innermost)];
            }
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                match f.opcode(inst) {
                    Opcode::STORE => self.run.add(f, inst),
                    Opcode::MUL => self.expose_scale(f, inst),
                    _ if !self.run.is_empty() && f.effects(inst).observes(Regions::MEMORY) => self.run.merge(f),
                    _ => {}
                }
                self.note(f, inst);
            }
            if !self.added.is_empty() {
                let mut added = self.added.drain(..).peekable();
                let with_added =
                    |&inst| added.next_if(|added| added.0 == inst).map(|added| added.1).into_iter().chain([inst]);
                self.insts.clear();
                self.insts.extend(f.insts(block).iter().flat_map(with_added));
                f.set_insts(block, &self.insts);
            }
        }
    }

    #[inline(always)]
    fn note(&mut self, f: &MachineFunction, inst: Inst) {
        let mut note = |operand: Operand, escapes: bool, feeds_phi: bool| {
            if let Some(vreg) = operand.vreg() {
                let usage = &mut self.values[vreg];
                (usage.last, usage.escapes, usage.feeds_phi) =
                    (inst, usage.escapes | escapes, usage.feeds_phi | feeds_phi);
            }
        };
        match (f.opcode(inst), f.uses(inst)) {
            (Opcode::LOAD, &[pointer, offset]) | (Opcode::PTR_ADD, &[pointer, offset @ Operand::Const(..)]) => {
                self.note_address(inst, pointer, offset)
            }
            (Opcode::STORE, &[value, pointer, offset]) => {
                note(value, true, false);
                self.note_address(inst, pointer, offset);
            }
            (opcode @ (Opcode::ZEXT | Opcode::SEXT), &[value @ Operand::Reg(reg)]) => {
                note(value, true, false);
                let (usage, bits) = (&mut self.values[reg.vreg], f.bits(f.vregs[f.result(inst)].ty.lane()));
                usage.extended = usage.extended.max(if opcode == Opcode::ZEXT { ZERO_EXTENDED } else { bits as u8 });
            }
            (opcode, uses) => uses.iter().for_each(|&value| note(value, true, opcode == Opcode::PHI)),
        }
    }

    #[inline(always)]
    fn note_address(&mut self, inst: Inst, pointer: Operand, offset: Operand) {
        if let Some(vreg) = pointer.vreg() {
            let usage = &mut self.values[vreg];
            (usage.last, usage.is_displaced) = (inst, usage.is_displaced | !matches!(offset, Operand::Imm(0)));
        }
    }

    /// Turns a product by 3, 5 or 9 times a power of two into one shifted addition and a shift, which an address may take over.
    fn expose_scale(&mut self, f: &mut MachineFunction, inst: Inst) {
        let &[d, a @ Operand::Reg(_), Operand::Const(ty, factor @ 1..)] = f.operands(inst) else { return };
        let shift = i64::from(factor.trailing_zeros());
        if shift > 0 && !ty.is_vector() && matches!(factor >> shift, 3 | 5 | 9) {
            let odd = Operand::reg(f.new_vreg(ty));
            let operands = [odd.with_role(Role::DEF), a, Operand::Const(ty, factor >> shift)];
            let product = f.new_inst(Opcode::MUL, &operands, Flags::NONE, f[inst].pos);
            f.replace(inst, Opcode::SHL, &[d, odd, Operand::Const(ty, shift)]);
            self.values.grow(f.vregs.len(), Usage::NONE);
            self.note(f, product);
            self.added.push((inst, product));
        }
    }
}
