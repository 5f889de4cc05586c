//! Makes the operands that a rule gives into what the instruction's row asks for.

use tiedown_mir::{Flags, Inst, Opcode, Operand, PReg, RegClass, RegOperand, Role, Spec, SubReg, VReg};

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

impl Selector<'_> {
    /// [`emit_with`](Self::emit_with) and no flags.
    #[inline]
    pub fn emit(&mut self, opcode: Opcode, operands: &[Operand]) -> Inst {
        self.emit_with(opcode, operands, Flags::NONE)
    }

    /// Emits a target instruction, making its operands what its row asks for. Roles and fixed registers come from the
    /// row. A constant where a register is needed is put in one, a register that is too wide is read through its low
    /// part, and one of another class is copied.
    pub fn emit_with(&mut self, opcode: Opcode, operands: &[Operand], flags: Flags) -> Inst {
        let State { uses, supers, misfits, .. } = self.state;
        let specs = opcode.desc(self.table).operands;
        let inst = self.f.new_inst_with(opcode, operands, flags, self.pos, |vregs, operands| {
            // Operands are edited in place, since one that is chosen as a value is moved a byte at a time.
            let mut fit = |at: usize, operand: &mut Operand, need: Need| {
                let serves = |own: RegClass| own == need.class || supers[usize::from(own.0)] >> need.class.0 & 1 != 0;
                match operand {
                    Operand::Reg(reg) => {
                        (reg.role, reg.fixed) = (need.role, need.fixed);
                        if !(reg.sub.is_whole() && vregs[reg.vreg].class.is_some_and(serves)) {
                            misfits.push(Misfit { at: at as u8, need });
                        } else if !need.role.contains(Role::DEF) {
                            uses.adjust_one(vregs.len(), reg.vreg, 1);
                        }
                    }
                    Operand::None => {}
                    Operand::Phys(_, role) => *role = need.role - Role::SLOT_OK,
                    _ => misfits.push(Misfit { at: at as u8, need }),
                }
            };
            let mut specs = specs.iter();
            let (mut need, mut address_parts) = (Need::plain(RegClass(0), Role::empty()), 0);
            for (at, operand) in operands.iter_mut().enumerate() {
                if address_parts > 0 {
                    address_parts -= 1;
                    if address_parts == 1 && operand.is_constant() {
                        continue;
                    }
                } else {
                    match (specs.next(), &*operand) {
                        (Some(&Spec::Reg(class, role, fixed)), _) => need = Need { class, role, fixed },
                        (Some(&(Spec::Address(class) | Spec::RegOrAddress(_, class))), Operand::Address { .. }) => {
                            (need, address_parts) = (Need::plain(class, Role::empty()), 2);
                            continue;
                        }
                        (Some(&Spec::RegOrAddress(class, _)), _) => need = Need::plain(class, Role::SLOT_OK),
                        _ => continue,
                    }
                }
                fit(at, operand, need);
            }
            debug_assert!(specs.len() == 0 && address_parts == 0, "operands of {opcode:?}");
        });
        if self.state.misfits.is_empty() {
            self.state.out.push(inst)
        } else {
            self.emit_converted(inst, operands)
        }
        inst
    }

    /// Emits `inst` between the copies that its misfits need. `asked` are the operands that the rule gave.
    #[inline(never)]
    fn emit_converted(&mut self, inst: Inst, asked: &[Operand]) {
        let mut misfits = std::mem::take(&mut self.state.misfits);
        for &Misfit { at, need: Need { class, role, fixed } } in &misfits {
            let (vreg, sub) = self.convert(asked[usize::from(at)], class, role);
            self.f.operands_mut(inst)[usize::from(at)] = Operand::Reg(RegOperand { vreg, sub, role, fixed });
            match role.contains(Role::DEF) {
                true => self.f.vregs[vreg].def = inst,
                false => self.state.uses.adjust_one(self.f.vregs.len(), vreg, 1),
            }
        }
        self.state.out.push(inst);
        for Misfit { at, .. } in misfits.drain(..).filter(|misfit| misfit.need.role.contains(Role::DEF)) {
            self.copy(asked[usize::from(at)], self.f.operands(inst)[usize::from(at)]);
        }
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
