//! Selected and allocated instructions: classes, subregisters, ties, and the rows of the target's table.

use super::{Verifier, fault};
use crate::text::Printer;
use crate::{
    Bank, Inst, InstDesc, MachineFunction, Opcode, Operand, PReg, RegClass, RegSet, RegisterFile, Result, Role, Spec,
    Stage, SubReg, Target, Traits,
};

/// Answers about one register file, worked out once.
#[derive(Debug, Default)]
pub(super) struct Classes {
    file: Option<&'static RegisterFile>,
    /// By class, then by subregister: the class of that part, and a bit for each class that it serves as.
    parts: Vec<(Option<RegClass>, u64)>,
    /// The registers that the function may name before allocation.
    reserved: RegSet,
}

impl Classes {
    pub fn prepare(&mut self, f: &MachineFunction, target: &dyn Target) {
        let (file, abi) = (target.registers(), target.abi());
        let special = RegSet::of(&abi.pinned[..f.pinned.into()]).with(abi.frame_pointer).with(abi.base_pointer);
        self.reserved = (RegSet(u64::MAX) - target.allocatable(f)) | special;
        if self.file.replace(file).is_some_and(|known| std::ptr::eq(known, file)) {
            return;
        }
        self.parts.clear();
        for class in file.all_classes() {
            self.parts.extend((0..=file.subregs.len() as u8).map(SubReg).map(|sub| {
                let serves = file.all_classes().filter(|&needed| file.part_fits(class, sub, needed));
                (file.class_of_part(class, sub), serves.map(|needed| 1 << needed.0).sum())
            }));
        }
    }
}

/// Follows whether the condition flags hold what a target instruction put there.
pub(super) fn follow_flags(f: &MachineFunction, opcode: Opcode, desc: &InstDesc, ready: &mut bool) -> Result<()> {
    let reads = desc.traits.contains(Traits::READS_FLAGS);
    ensure!(*ready || !reads, "`{}` reads flags, but more than copies part it from what sets them", desc.name);
    if desc.traits.contains(Traits::SETS_FLAGS) {
        *ready = opcode.row().is_some();
    } else if f.stage == Stage::Selected {
        *ready &= reads || opcode <= Opcode::IMPLICIT_DEF;
    }
    Ok(())
}

/// One instruction being checked.
struct Check<'a> {
    f: &'a MachineFunction,
    file: &'static RegisterFile,
    classes: &'a Classes,
    printer: Printer<'a>,
}

impl Verifier {
    pub(super) fn machine(
        &mut self,
        f: &MachineFunction,
        target: &dyn Target,
        inst: Inst,
        desc: &InstDesc,
    ) -> Result<()> {
        let printer = Printer { symbols: None, target: Some(target) };
        let check = Check { f, file: target.registers(), classes: &self.classes, printer };
        f.operands(inst).iter().try_for_each(|&operand| check.place(operand))?;
        check.ties(inst)?;
        for side in [f.defs(inst), f.uses(inst)] {
            check.apart(side.iter().filter_map(fixed_in))?;
        }
        match f.call_parts(inst) {
            _ if f.opcode(inst).row().is_some() => check.row(inst, desc).and_then(|()| target.verify(f, inst)),
            Some(parts) => {
                let direct = matches!(parts.callee, Operand::Symbol(_, 0));
                ensure!(direct || is_place(parts.callee), "the callee is neither a symbol nor a register");
                check.holds(Bank(0), parts.callee)?;
                check.fixed(parts.results).and_then(|()| check.fixed(parts.args))?;
                self.call(f, inst)
            }
            None => check.pseudo(inst, desc),
        }
    }
}

fn fixed_in(operand: &Operand) -> Option<PReg> {
    if let Operand::Reg(reg) = operand { reg.fixed } else { None }
}

pub(super) fn is_place(operand: Operand) -> bool {
    matches!(operand, Operand::Reg(_) | Operand::Phys(..) | Operand::Slot(..))
}

impl Check<'_> {
    fn show(&self, operand: Operand) -> String {
        self.printer.operand(self.f, operand.plain()).to_string()
    }

    /// The class of the part of a virtual register that `operand` names, and the classes that it serves as.
    fn part(&self, operand: Operand) -> Option<(RegClass, u64)> {
        let Operand::Reg(reg) = operand else { return None };
        let (class, subs) = (self.f.vregs[reg.vreg].class?, self.file.subregs.len() + 1);
        let (part, serves) = *self.classes.parts.chunks(subs).nth(class.0.into())?.get(usize::from(reg.sub.0))?;
        Some((part?, serves))
    }

    fn bits(&self, operand: Operand) -> Option<u16> {
        self.part(operand).map(|(class, _)| self.file.class(class).bits)
    }

    fn exists(&self, preg: PReg) -> bool {
        usize::from(preg.0) < self.file.registers.len()
    }

    /// Checks a register or a slot by itself.
    fn place(&self, operand: Operand) -> Result<()> {
        let (role, allocated) = (operand.role(), self.f.stage == Stage::Allocated);
        ensure!(
            !role.contains(if operand.is_def() { Role::LATE } else { Role::EARLY }),
            "defs are early; uses are late"
        );
        match operand {
            Operand::Reg(reg) => {
                ensure!(self.f.vregs[reg.vreg].class.is_some(), "{} has no class", reg.vreg);
                let missing = || fault(format_args!("the class of {} has no such part", self.show(operand)));
                let members = self.file.class(self.part(operand).ok_or_else(missing)?.0).members;

                let bank =
                    |preg| self.file.bank_of(preg) == members.iter().next().and_then(|own| self.file.bank_of(own));
                let fits = reg.fixed.is_none_or(|preg| self.exists(preg) && (members.contains(preg) || bank(preg)));
                ensure!(fits, "{} is fixed in a register of another bank", self.show(operand));
            }
            Operand::Phys(preg, _) => {
                ensure!(self.exists(preg), "the target has no register {}", preg.0);
                let allowed = allocated || self.classes.reserved.contains(preg);
                ensure!(allowed, "{} is not reserved, so before allocation write `%name in {0}`", self.show(operand));
            }
            Operand::Slot(slot, _) => {
                ensure!(allocated, "there are no spill slots before allocation");
                let (offset, bytes) = (u64::from(slot.offset), u64::from(slot.bytes));
                let inside = offset + bytes <= self.f.spill_bytes.into();
                let aligned = bytes.is_power_of_two() && offset.is_multiple_of(bytes);
                ensure!(inside && aligned, "{} is not an aligned part of the spill area", self.show(operand));
            }
            _ => {}
        }
        Ok(())
    }

    fn ties(&self, inst: Inst) -> Result<()> {
        let tied = |operand: &&Operand| operand.is_tied();
        let (mut defs, mut uses) = (self.f.defs(inst).iter().filter(tied), self.f.uses(inst).iter().filter(tied));
        loop {
            let (def, used) = match (defs.next(), uses.next()) {
                (Some(&def), Some(&used)) => (def, used),
                (None, None) => return Ok(()),
                _ => return Err(fault(format_args!("there are not as many tied defs as tied uses"))),
            };
            let is_alike = || used.vreg().is_some() && self.bank(def) == self.bank(used);
            let together = if def.vreg().is_some() { is_alike() } else { def.plain() == used.plain() };
            ensure!(together, "{} is tied to {}, which cannot be the same place", self.show(def), self.show(used));
        }
    }

    /// Checks operands that a convention places: each is in its own given register.
    fn fixed(&self, operands: &[Operand]) -> Result<()> {
        let allocated = self.f.stage == Stage::Allocated;
        for &operand in operands {
            let is_fixed = if allocated { operand.preg() } else { fixed_in(&operand) }.is_some();
            ensure!(is_fixed, "{} is not fixed in a register", self.show(operand));
        }
        self.apart(operands.iter().filter_map(|operand| operand.preg()))
    }

    fn apart(&self, registers: impl Iterator<Item = PReg>) -> Result<()> {
        let mut taken = RegSet::EMPTY;
        for preg in registers {
            let units = self.file.units(preg);
            ensure!((taken & units).is_empty(), "two operands are fixed in {}", self.printer.preg(preg));
            taken |= units;
        }
        Ok(())
    }

    fn bank(&self, operand: Operand) -> Option<Bank> {
        match operand {
            Operand::Phys(preg, _) => Some(self.file.bank_of(preg).unwrap_or(Bank(0))),
            _ => self.part(operand).map(|(class, _)| self.file.class(class).bank),
        }
    }

    /// Checks that `value`, if it is a slot or a number, is no wider than the registers of `bank`.
    fn holds(&self, bank: Bank, value: Operand) -> Result<()> {
        let bytes = match value {
            Operand::Slot(slot, _) => slot.bytes.into(),
            Operand::Const(ty, _) | Operand::Pooled(ty, _) => ty.bytes(self.f.word),
            _ => return Ok(()),
        };
        let mut classes = self.file.all_classes().map(|class| self.file.class(class));
        let fits = bytes <= self.f.word.bytes(self.f.word)
            || classes.any(|class| class.bank == bank && bytes * 8 <= class.bits.into());
        ensure!(fits, "{} is wider than the register that it goes through", self.show(value));
        Ok(())
    }

    /// Checks that `from` can be moved to `to`. Where a subregister could say which bits are meant, one must.
    fn moves(&self, to: Operand, from: Operand) -> Result<()> {
        ensure!(is_place(from) || from.is_constant(), "{} is not a value", self.show(from));
        ensure!(from.role().is_empty() || from.role() == Role::SLOT_OK, "{} has a role", self.show(from));
        match (self.bank(to), self.bank(from), to) {
            (Some(bank), ..) => self.holds(bank, from)?,
            (None, Some(bank), _) => self.holds(bank, to)?,
            (None, None, Operand::Slot(slot, _))
                if from.is_constant() && self.f.type_of(from).bytes(self.f.word) > slot.bytes.into() =>
            {
                self.holds(Bank(0), from)?
            }
            _ => {}
        }
        let (Some((to_class, _)), Some((from_class, _))) = (self.part(to), self.part(from)) else { return Ok(()) };
        let bits = |class| self.file.class(class).bits;
        let (narrow, wide) =
            if bits(to_class) < bits(from_class) { (to_class, from_class) } else { (from_class, to_class) };
        let subs = self.file.subregs.len() + 1;
        let mut parts = self.classes.parts[usize::from(wide.0) * subs..][1..subs].iter().filter_map(|part| part.0);
        let ambiguous =
            parts.any(|part| bits(part) == bits(narrow) && self.file.class(part).bank == self.file.class(narrow).bank);
        ensure!(!ambiguous, "{} and {} differ in width", self.show(to), self.show(from));
        Ok(())
    }

    /// Checks that `value` fills the part `sub` of the register `whole`, and gives that part's bits.
    fn fills(&self, whole: Operand, value: Operand, sub: SubReg) -> Result<u128> {
        let part = whole.vreg().map(|vreg| Operand::part(vreg, sub)).filter(|&part| self.part(part).is_some());
        let (Some(part), Some(desc)) = (part, self.file.subreg(sub)) else {
            return Err(fault(format_args!("{} has no part {}", self.show(whole), self.show(Operand::Sub(sub)))));
        };
        self.moves(part, value)?;
        ensure!(
            self.bits(value).is_none_or(|bits| bits == desc.bits),
            "{} is not as wide as its part",
            self.show(value)
        );
        Ok(u128::MAX >> (128 - desc.bits.min(128)) << (desc.offset % 128))
    }

    fn pseudo(&self, inst: Inst, desc: &InstDesc) -> Result<()> {
        let (defs, uses) = (self.f.defs(inst), self.f.uses(inst));
        match (self.f.opcode(inst), defs, uses) {
            (Opcode::NOP | Opcode::TRAP | Opcode::UNREACHABLE | Opcode::PROLOGUE | Opcode::EPILOGUE, [], [])
            | (Opcode::IMPLICIT_DEF, [Operand::Reg(_)], [])
            | (Opcode::JUMP, [], [Operand::Block(..)]) => Ok(()),
            (Opcode::PARAMS, fixed, []) | (Opcode::RET, [], fixed) => self.fixed(fixed),
            (Opcode::COPY, &[to], &[from]) => self.moves(to, from),
            (Opcode::PHI, &[to @ Operand::Reg(_)], _) => uses.chunks(2).try_for_each(|entry| {
                ensure!(matches!(entry, [_, Operand::Block(..)]), "a phi takes values, each with a predecessor");
                ensure!(entry[0].preg().is_none(), "a phi takes no physical register");
                ensure!(
                    self.bank(entry[0]).is_none_or(|own| Some(own) == self.bank(to)),
                    "{} is in another bank",
                    self.show(entry[0])
                );
                self.moves(to, entry[0])
            }),
            (Opcode::INSERT_SUBREG, [Operand::Phys(to, _)], &[whole, Operand::Phys(..), Operand::Sub(sub)]) => {
                let merges = whole.preg() == Some(*to) && self.file.subreg(sub).is_some();
                ensure!(merges && self.file.part_of(*to, sub) == Some(*to), "a part is not merged in place");
                Ok(())
            }
            (Opcode::INSERT_SUBREG, &[to], &[whole, value, Operand::Sub(sub)]) => {
                self.moves(to, whole).and_then(|()| self.fills(to, value, sub)).map(drop)
            }
            (Opcode::REG_SEQUENCE, &[to], [_, ..]) => {
                let mut filled = 0;
                uses.chunks(2).try_for_each(|entry| {
                    let &[value, Operand::Sub(sub)] = entry else {
                        return Err(fault(format_args!("`reg_sequence` takes values, each with a subregister")));
                    };
                    let bits = self.fills(to, value, sub)?;
                    ensure!(filled & bits == 0, "the parts of a `reg_sequence` overlap");
                    filled |= bits;
                    Ok(())
                })
            }
            _ => Err(fault(format_args!("`{}` does not take these operands", desc.name))),
        }
    }

    /// Whether `operand` is a register that serves as `class`.
    fn serves(&self, operand: Operand, class: RegClass) -> bool {
        match operand {
            Operand::Phys(preg, _) => self.file.class(class).members.contains(preg) || self.is_reserved(preg, class),
            _ => self.part(operand).is_some_and(|(_, serves)| serves >> class.0 & 1 != 0),
        }
    }

    fn is_reserved(&self, preg: PReg, class: RegClass) -> bool {
        let bank = self.file.bank_of(preg);
        self.file.all_classes().all(|any| !self.file.class(any).members.contains(preg))
            && bank.is_none_or(|bank| bank == self.file.class(class).bank)
    }

    fn row(&self, inst: Inst, desc: &InstDesc) -> Result<()> {
        let mut rest = self.f.operands(inst);
        for (index, &spec) in desc.operands.iter().enumerate() {
            let (fits, len) = match (spec, rest) {
                (_, []) => return Err(fault(format_args!("`{}` takes {} operands", desc.name, desc.operands.len()))),
                (Spec::Address(class) | Spec::RegOrAddress(_, class), &[Operand::Address { .. }, base, scaled, ..]) => {
                    let part =
                        |part: Operand| part == Operand::None || part.role().is_empty() && self.serves(part, class);
                    ((part(base) || base.is_constant()) && part(scaled), 3)
                }
                (_, &[operand, ..]) => (self.meets(operand, spec), 1),
            };
            ensure!(
                fits,
                "operand {index} of `{}` must be {}, not {}",
                desc.name,
                self.wanted(spec),
                self.found(rest[0])
            );
            rest = &rest[len..];
        }
        ensure!(rest.is_empty(), "`{}` takes only {} operands", desc.name, desc.operands.len());
        Ok(())
    }

    fn meets(&self, operand: Operand, spec: Spec) -> bool {
        let role = operand.role() - Role::SLOT_OK;
        match (spec, operand) {
            (Spec::Reg(class, wanted, fixed), Operand::Reg(reg)) => {
                let slot_allowed = wanted.contains(reg.role & Role::SLOT_OK);
                let placed = if fixed.is_some() { reg.fixed == fixed } else { self.fixed_within(reg.fixed, class) };
                role == wanted - Role::SLOT_OK && slot_allowed && placed && self.serves(operand, class)
            }
            (Spec::Reg(class, wanted, fixed), Operand::Phys(preg, _)) => {
                let placed = fixed.is_none_or(|fixed| fixed == preg);
                operand.is_def() == wanted.contains(Role::DEF) && placed && self.serves(operand, class)
            }
            (Spec::Reg(_, wanted, _), Operand::Slot(..)) => wanted.contains(role & Role::DEF | Role::SLOT_OK),
            (Spec::RegOrAddress(..), Operand::Slot(..)) => !operand.is_def(),
            (Spec::RegOrAddress(class, _), _) => (role - Role::LATE).is_empty() && self.serves(operand, class),
            (Spec::Imm(low, high), Operand::Imm(value)) => (low..=high).contains(&value),
            (Spec::Constant, _) => operand.is_constant() || matches!(operand, Operand::Imm(_)),
            (Spec::Block, Operand::Block(..)) | (Spec::Table, Operand::Table(_)) => true,
            _ => false,
        }
    }

    fn fixed_within(&self, fixed: Option<PReg>, class: RegClass) -> bool {
        fixed.is_none_or(|preg| self.file.class(class).members.contains(preg))
    }

    fn wanted(&self, spec: Spec) -> String {
        match spec {
            Spec::Reg(class, role, fixed) => {
                let roles = (role - Role::DEF).iter_names().map(|(name, _)| format!(", {}", name.to_lowercase()));
                let fixed = fixed.map(|preg| format!(", in {}", self.printer.preg(preg)));
                let kind = if role.contains(Role::DEF) { "def" } else { "use" };
                format!("a {kind} of class {}{}", self.printer.class(class), roles.chain(fixed).collect::<String>())
            }
            Spec::Address(class) => format!("an address with registers of class {}", self.printer.class(class)),
            Spec::RegOrAddress(class, _) => format!("a use of class {} or an address", self.printer.class(class)),
            Spec::Imm(low, high) => format!("a number from {low} to {high}"),
            Spec::Constant => "a constant".to_owned(),
            Spec::Block => "a block".to_owned(),
            Spec::Table => "a table".to_owned(),
        }
    }

    fn found(&self, operand: Operand) -> String {
        let class = operand.vreg().and_then(|vreg| self.f.vregs[vreg].class).filter(|_| !operand.is_def());
        let class = class.map(|class| format!(" (of class {})", self.printer.class(class))).unwrap_or_default();
        format!("{}{class}", self.printer.operand(self.f, operand))
    }
}
