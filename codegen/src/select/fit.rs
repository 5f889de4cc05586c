//! Makes the operands that a rule gives into what the instruction's row asks for.

use tiedown_mir::entities::PrimaryMap;
use tiedown_mir::{
    Draft, Flags, Inst, Opcode, Operand, PReg, RegClass, RegOperand, Role, Spec, SubReg, VReg, VRegData,
};

use super::{Selector, State};

/// What a row asks of a register.
#[derive(Clone, Copy)]
struct Need {
    class: RegClass,
    role: Role,
    fixed: Option<PReg>,
}

impl Need {
    #[inline]
    fn plain(class: RegClass, role: Role) -> Need {
        Need { class, role, fixed: None }
    }
}

/// An operand that is not yet a whole register of the class that it needs.
#[derive(Clone, Copy)]
pub(super) struct Misfit {
    at: u8,
    need: Need,
}

/// The fitting of one instruction's operands.
struct Fitter<'a> {
    state: &'a mut State,
    vregs: &'a mut PrimaryMap<VReg, VRegData>,
    inst: Inst,
}

impl Fitter<'_> {
    /// Fits `operands` to `specs`, and counts the defs.
    #[inline(always)]
    fn fit_all(&mut self, specs: &[Spec], operands: &mut [Operand]) -> u32 {
        let (mut operands, mut defs) = (operands.iter_mut().enumerate(), 0);
        for spec in specs {
            let Some((at, operand)) = operands.next() else { unreachable!("a rule gives every operand of its row") };
            match (*spec, &*operand) {
                (Spec::Reg(class, role, fixed), _) => {
                    defs += u32::from(role.contains(Role::DEF));
                    self.fit(at, operand, Need { class, role, fixed });
                }
                (Spec::Address(class) | Spec::RegOrAddress(_, class), Operand::Address { .. }) => {
                    if let Some((at, base)) = operands.next().filter(|(_, base)| !base.is_constant()) {
                        self.fit(at, base, Need::plain(class, Role::empty()));
                    }
                    if let Some((at, index)) = operands.next() {
                        self.fit(at, index, Need::plain(class, Role::empty()));
                    }
                }
                (Spec::RegOrAddress(class, _), _) => self.fit(at, operand, Need::plain(class, Role::SLOT_OK)),
                _ => {}
            }
        }
        debug_assert!(operands.len() == 0, "a rule gives only the operands of its row");
        defs
    }

    #[inline(always)]
    fn fit(&mut self, at: usize, operand: &mut Operand, need: Need) {
        let State { uses, supers, misfits, .. } = self.state;
        let serves = |own: RegClass| own == need.class || supers[usize::from(own.0)] >> need.class.0 & 1 != 0;
        if let Operand::Reg(reg) = operand {
            (reg.role, reg.fixed) = (need.role, need.fixed);
            let (count, data) = (self.vregs.len(), &mut self.vregs[reg.vreg]);
            if reg.sub.is_whole() && data.class.is_some_and(serves) {
                match need.role.contains(Role::DEF) {
                    true => data.def = self.inst,
                    false => uses.adjust_one(count, reg.vreg, 1),
                }
                return;
            }
        }
        match operand {
            Operand::None => {}
            Operand::Phys(_, role) => *role = need.role - Role::SLOT_OK,
            _ => misfits.push(Misfit { at: at as u8, need }),
        }
    }
}

impl Selector<'_> {
    /// [`emit_with`](Self::emit_with) and no flags.
    #[inline(always)]
    pub fn emit(&mut self, opcode: Opcode, operands: &[Operand]) -> Inst {
        self.emit_with(opcode, operands, Flags::NONE)
    }

    /// Emits a target instruction, making its operands what its row asks for. Roles and fixed registers come from the
    /// row. A constant where a register is needed is put in one, a register that is too wide is read through its low
    /// part, and one of another class is copied.
    #[inline(always)]
    pub fn emit_with(&mut self, opcode: Opcode, operands: &[Operand], flags: Flags) -> Inst {
        let draft = self.f.draft(operands);
        self.emit_draft(opcode, draft, flags)
    }

    /// The same, for operands that are in the function already.
    pub fn emit_draft(&mut self, opcode: Opcode, draft: Draft, flags: Flags) -> Inst {
        let specs = self.table[opcode.row().expect("only a target's instruction has a row")].operands;
        let inst = self.f.finish_draft(draft, (opcode, flags, self.pos), |vregs, inst, operands| {
            Fitter { state: self.state, vregs, inst }.fit_all(specs, operands)
        });
        if self.state.misfits.is_empty() {
            self.state.out.push(inst)
        } else {
            self.emit_converted(inst)
        }
        inst
    }

    /// Emits `inst` between the copies that its misfits need.
    #[inline(never)]
    fn emit_converted(&mut self, inst: Inst) {
        let (mut misfits, mut results) = (std::mem::take(&mut self.state.misfits), arrayvec::ArrayVec::<_, 8>::new());
        for Misfit { at, need: Need { class, role, fixed } } in misfits.drain(..) {
            let asked = self.f.operands(inst)[usize::from(at)];
            let (vreg, sub) = self.convert(asked, class, role);
            self.f.operands_mut(inst)[usize::from(at)] = Operand::Reg(RegOperand { vreg, sub, role, fixed });
            if role.contains(Role::DEF) {
                self.f.vregs[vreg].def = inst;
                results.push((asked, vreg));
            } else {
                self.state.uses.adjust_one(self.f.vregs.len(), vreg, 1);
            }
        }
        self.state.out.push(inst);
        results.into_iter().for_each(|(asked, vreg)| self.copy(asked, vreg.into()));
        self.state.misfits = misfits;
    }

    /// A register and part of it that serves as `class`, holding `value` unless it is for a def.
    fn convert(&mut self, mut value: Operand, class: RegClass, role: Role) -> (VReg, SubReg) {
        let needed = self.file.class(class);
        if let Operand::Reg(reg) = &mut value
            && let Some(own) = self.f.vregs[reg.vreg].class.filter(|_| !role.contains(Role::DEF))
        {
            let own_desc = self.file.class(own);
            if own_desc.bank == needed.bank && own_desc.bits > needed.bits {
                reg.sub = self.part(0, needed.bits).unwrap_or(reg.sub);
            }
            if !reg.sub.is_whole() && self.file.part_fits(own, reg.sub, class) {
                return (reg.vreg, reg.sub);
            }
        }
        let ty = self.f.type_of(value);
        let vreg = self.f.new_vreg_in(ty, Some(class));
        if !role.contains(Role::DEF) {
            self.copy(vreg.into(), value);
        }
        (vreg, SubReg::WHOLE)
    }
}
