//! Prints instructions and operands.

use std::fmt::{self, Display, from_fn};

use super::Printer;
use super::implied::{self, Bare, type_named};
use super::print::{list, offset, passing, when};
use crate::inlining::Position;
use crate::opcode::GENERIC;
use crate::{
    CallEffects, CallSite, Conv, Handler, Inline, Inst, MachineFunction, Opcode, Operand, Ordering, PReg, RegClass,
    Region, RegionSet, Role, Safepoint, Scalar, Stage, SubReg, Type, VReg,
};

/// The word for each role. A def is known by standing before `=`.
pub(super) const ROLES: [(Role, &str); 4] =
    [(Role::EARLY, "early"), (Role::LATE, "late"), (Role::TIED, "tied"), (Role::SLOT_OK, "any")];

/// The shortest text that reads back as these bits. Only a NaN needs hex.
fn number(ty: Type, bits: i64) -> impl Display {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits as u64));
    from_fn(move |out| match ty.scalar() {
        Scalar::F32 if !single.is_nan() => write!(out, "{single:?}"),
        Scalar::F64 if !double.is_nan() => write!(out, "{double:?}"),
        Scalar::F32 | Scalar::F64 => write!(out, "{bits:#x}"),
        _ if bits.unsigned_abs() >= 1 << 24 => write!(out, "{}{:#x}", when(bits < 0, "-"), bits.unsigned_abs()),
        _ => write!(out, "{bits}"),
    })
}

fn name_or_number(name: Option<&'static str>, prefix: &'static str, number: usize) -> impl Display {
    from_fn(move |out| if let Some(name) = name { out.write_str(name) } else { write!(out, "{prefix}{number}") })
}

impl Printer<'_> {
    /// The name of an opcode.
    pub fn opcode(&self, opcode: Opcode) -> impl Display {
        let desc = match opcode.row() {
            Some(row) => self.target.and_then(|target| target.instructions().get(row)),
            None => GENERIC.get(opcode.index()),
        };
        name_or_number(desc.map(|desc| desc.name), "ROW", opcode.row().unwrap_or(0))
    }

    /// The name of a register class.
    pub fn class(&self, class: RegClass) -> impl Display {
        let desc = self.target.and_then(|target| target.registers().classes.get(usize::from(class.0)));
        name_or_number(desc.map(|desc| desc.name), "class", class.0.into())
    }

    /// A physical register, with its `$`.
    pub fn preg(&self, preg: PReg) -> impl Display {
        let desc = self.target.and_then(|target| target.registers().registers.get(usize::from(preg.0)));
        from_fn(move |out| write!(out, "${}", name_or_number(desc.map(|desc| desc.name), "", preg.0.into())))
    }

    fn subreg(&self, sub: SubReg) -> impl Display {
        let desc = self.target.and_then(|target| target.registers().subreg(sub));
        from_fn(move |out| write!(out, ".{}", name_or_number(desc.map(|desc| desc.name), "", sub.0.into())))
    }

    /// One operand, with the type of a constant and of a def.
    pub fn operand(&self, f: &MachineFunction, operand: Operand) -> impl Display {
        from_fn(move |out| {
            for (role, name) in ROLES {
                when(operand.role().contains(role), format_args!("{name} ")).fmt(out)?;
            }
            match operand {
                Operand::Reg(reg) => {
                    write!(out, "{}{}", reg.vreg, when(!reg.sub.is_whole(), self.subreg(reg.sub)))?;
                    if operand.is_def() {
                        self.write_annotation(out, f, reg.vreg)?;
                    }
                    reg.fixed.iter().try_for_each(|&preg| write!(out, " in {}", self.preg(preg)))
                }
                Operand::Phys(preg, _) => self.preg(preg).fmt(out),
                Operand::Slot(slot, _) => write!(out, "slot({}, {})", slot.offset, slot.bytes),
                Operand::Const(ty, bits) => write!(out, "{ty} {}", number(ty, bits)),
                Operand::Pooled(ty, _) => {
                    let lanes = (0..ty.lanes() as usize).map_while(|lane| f.constant_lane(operand, lane));
                    write!(out, "{ty} [{}]", list(lanes.map(|bits| number(ty, bits))))
                }
                Operand::Undef(ty) => write!(out, "{ty} undef"),
                Operand::Symbol(symbol, bytes) => write!(out, "{}{}", self.symbol(symbol), offset(bytes.into())),
                Operand::Stack(object, bytes) => write!(out, "{object}{}", offset(bytes.into())),
                Operand::Label(label) => label.fmt(out),
                Operand::Imm(value) => write!(out, "#{}", number(Type::I64, value)),
                Operand::Block(block, weight) => {
                    write!(out, "{block}{}", when(weight != 0, format_args!("({weight})")))
                }
                Operand::Table(table) => table.fmt(out),
                Operand::Sub(sub) => self.subreg(sub).fmt(out),
                Operand::IntCond(cond) => cond.fmt(out),
                Operand::FloatCond(cond) => cond.fmt(out),
                Operand::Rmw(op) => op.fmt(out),
                Operand::Type(ty) => ty.fmt(out),
                Operand::Site(site) => site.fmt(out),
                Operand::Pass(how) => passing(how).fmt(out),
                Operand::Section(section) => section.fmt(out),
                Operand::Address { scale, offset } => write!(out, "address({scale}, {offset})"),
                Operand::None => out.write_str("_"),
            }
        })
    }

    fn write_annotation(&self, out: &mut fmt::Formatter<'_>, f: &MachineFunction, vreg: VReg) -> fmt::Result {
        let Some(data) = f.vregs.get(vreg) else { return Ok(()) };
        let class = data.class.filter(|_| f.stage != Stage::Generic);
        let implied = self.target.zip(class).is_some_and(|(target, class)| {
            let desc = target.registers().classes.get(usize::from(class.0));
            desc.is_some_and(|desc| type_named(desc.name).is_none()) && implied::type_of_class(target, class) == data.ty
        });
        when(!implied, format_args!(":{}", data.ty)).fmt(out)?;
        class.iter().try_for_each(|&class| write!(out, ":{}", self.class(class)))
    }

    /// One instruction, with no indent or newline.
    pub fn inst(&self, f: &MachineFunction, inst: Inst) -> impl Display {
        from_fn(move |out| {
            let defs = f.defs(inst).iter().map(|&def| self.operand(f, def));
            when(defs.len() > 0, format_args!("{} = ", list(defs.clone()))).fmt(out)?;
            self.opcode(f.opcode(inst)).fmt(out)?;
            match f.call_parts(inst) {
                Some(parts) => {
                    self.write_call(out, f, inst)?;
                    f.sites.get(parts.site).iter().try_for_each(|site| write_site(out, site, f.operands(inst)))?;
                }
                None => self.write_uses(out, f, inst)?,
            }
            let (flags, Position { pos, scope }) = (f[inst].flags, f.inlining.position(f[inst].pos));
            when(flags.align_log2 != 0, format_args!(" !align({})", 1u64 << (flags.align_log2 & 63))).fmt(out)?;
            when(flags.ordering != Ordering::Plain, format_args!(" !{}", flags.ordering)).fmt(out)?;
            write!(out, "{}{}", when(flags.volatile, " !volatile"), when(flags.unchecked, " !unchecked"))?;
            when(flags.dereferenceable, " !dereferenceable").fmt(out)?;
            match flags.trap {
                Some(crate::Flags::CONTINUES) => out.write_str(" !continue")?,
                code => code.iter().try_for_each(|code| write!(out, " !trap({code})"))?,
            }
            when(flags.region != Region::ANY, format_args!(" !region({})", flags.region)).fmt(out)?;
            when(flags.value_bits != 0, format_args!(" !bits({})", flags.value_bits)).fmt(out)?;
            scope.iter().try_for_each(|scope| write!(out, " !in({})", scope.as_u32()))?;
            when(pos.0 != 0, format_args!(" !pos({})", pos.0)).fmt(out)
        })
    }

    fn write_uses(&self, out: &mut fmt::Formatter<'_>, f: &MachineFunction, inst: Inst) -> fmt::Result {
        let (opcode, defs, uses) = (f.opcode(inst), f.defs(inst), f.uses(inst));
        let paired = opcode == Opcode::PHI && uses.len().is_multiple_of(2);
        let mut index = 0;
        while let Some(&operand) = uses.get(index) {
            write!(out, "{}{}", if index == 0 { " " } else { ", " }, when(paired && index % 2 == 0, "["))?;
            let bare = || implied::bare_number(f, opcode, defs, uses, index);
            match (operand, &uses[index + 1..]) {
                (Operand::Const(ty, bits), _) if bare() == Bare::Const(ty) => number(ty, bits).fmt(out)?,
                (Operand::Imm(value), _) if bare() == Bare::Imm => number(Type::I64, value).fmt(out)?,
                // A predecessor's weight means nothing, and has no text.
                (Operand::Block(from, _), _) if paired => from.fmt(out)?,
                (Operand::Address { scale, offset }, &[base, scaled, ..]) => {
                    self.write_address(out, f, [base, scaled], scale, offset)?;
                    index += 2;
                }
                _ => self.operand(f, operand).fmt(out)?,
            }
            when(paired && index % 2 == 1, "]").fmt(out)?;
            index += 1;
        }
        Ok(())
    }

    fn write_address(
        &self,
        out: &mut fmt::Formatter<'_>,
        f: &MachineFunction,
        [base, index]: [Operand; 2],
        scale: u8,
        offset: i32,
    ) -> fmt::Result {
        let (has_base, has_index) = (base != Operand::None, index != Operand::None);
        write!(out, "[{}{}", when(has_base, self.operand(f, base)), when(has_base && has_index, " + "))?;
        when(has_index, self.operand(f, index)).fmt(out)?;
        when(has_index && (scale != 1 || !has_base), format_args!("*{scale}")).fmt(out)?;
        match offset {
            _ if !has_base && !has_index => write!(out, "{offset}]"),
            0 => out.write_str("]"),
            1.. => write!(out, " + {offset}]"),
            _ => write!(out, " - {}]", offset.unsigned_abs()),
        }
    }

    fn write_call(&self, out: &mut fmt::Formatter<'_>, f: &MachineFunction, inst: Inst) -> fmt::Result {
        let uses = f.uses(inst);
        let edges = if f.opcode(inst) == Opcode::INVOKE { 2 } else { 0 };
        let (values, successors) = uses[2..].split_at(uses.len() - 2 - edges);
        write!(out, " {}(", self.operand(f, uses[1]))?;
        let mut separator = "";
        for &operand in values {
            separator = match operand {
                Operand::Section(section) => write!(out, ") {section}(").map(|()| "")?,
                Operand::Pass(crate::Passing::Value) => separator,
                Operand::Pass(_) | Operand::Type(_) => {
                    write!(out, "{separator}{}", self.operand(f, operand)).map(|()| " ")?
                }
                _ => write!(out, "{separator}{}", self.operand(f, operand)).map(|()| ", ")?,
            };
        }
        out.write_str(")")?;
        let mut edges = ["to", "unwind"].into_iter().zip(successors);
        edges.try_for_each(|(word, &block)| write!(out, " {word} {}", self.operand(f, block)))
    }
}

fn write_site(out: &mut fmt::Formatter<'_>, site: &CallSite, operands: &[Operand]) -> fmt::Result {
    let shown = site.safepoint != Safepoint::Implicit || operands.iter().any(|operand| operand.is_tied());
    when(shown, format_args!(" !{}", site.safepoint)).fmt(out)?;
    when(site.conv != Conv::C, format_args!(" !conv({})", site.conv)).fmt(out)?;
    when(site.id != 0, format_args!(" !id({})", site.id)).fmt(out)?;
    when(site.stack_bytes != 0, format_args!(" !stack_bytes({})", site.stack_bytes)).fmt(out)?;
    when(site.patch_bytes != 0, format_args!(" !patch_bytes({})", site.patch_bytes)).fmt(out)?;
    when(site.inline != Inline::Auto, format_args!(" !inline({})", site.inline)).fmt(out)?;
    let CallEffects { reads, writes, only_computes } = site.effects;
    let is_pure = site.effects == CallEffects::PURE;
    when(reads != RegionSet::ALL && !is_pure, format_args!(" !reads({})", list(reads.as_slice()))).fmt(out)?;
    when(writes != RegionSet::ALL && !only_computes, format_args!(" !writes({})", list(writes.as_slice()))).fmt(out)?;
    let switches = [
        (site.variadic, " !variadic"),
        (site.gc_transition, " !gc_transition"),
        (site.deopt_live_in, " !deopt_live_in"),
        (site.patchable, " !patchable"),
        (site.invalidatable, " !invalidatable"),
        (site.poll, " !poll"),
        (site.returns_twice, " !returns_twice"),
        (site.finishes_callers, " !finishes_callers"),
        (only_computes, if is_pure { " !pure" } else { " !read_only" }),
    ];
    switches.into_iter().try_for_each(|(set, name)| when(set, name).fmt(out))?;
    site.handlers.iter().try_for_each(|handler| match handler {
        Handler::Cleanup => out.write_str(" !cleanup"),
        Handler::Catch(index) => write!(out, " !catch({index})"),
        Handler::Filter(types) => write!(out, " !filter({})", list(types)),
    })
}
