//! Does in 16-bit lanes the arithmetic that C's promotions made 32 bits wide, which halves the registers that it takes.
//!
//! Instructions that share a value form a web. A web is narrowed if it starts from extensions and constants, ends in
//! truncations and comparisons, and whatever in it looks at high bits has operands that are known to fit.

use tiedown_mir::entities::Table;
use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Opcode as O, Operand, Type, VReg};

/// The least and the greatest value that a lane may have, read as signed.
#[derive(Clone, Copy)]
pub(super) struct Range(i64, i64);

impl Range {
    fn signed(bits: u32) -> Range {
        Range(-1 << (bits - 1), !(-1 << (bits - 1)))
    }

    fn unsigned(bits: u32) -> Range {
        Range(0, !(-1 << bits))
    }

    fn within(self, other: Range) -> bool {
        other.0 <= self.0 && self.1 <= other.1
    }

    pub fn fits_signed(self, bits: u32) -> bool {
        self.within(Range::signed(bits))
    }

    pub fn fits_unsigned(self, bits: u32) -> bool {
        self.within(Range::unsigned(bits))
    }
}

#[derive(Default)]
pub(super) struct Narrowing {
    ranges: Table<VReg, Option<Range>>,
    /// The instructions that may be narrowed, each with a register of its web.
    members: Vec<(Inst, VReg)>,
    /// A step towards the register that stands for each one's web. That of the webs that stay wide is `NONE`.
    links: Table<VReg, VReg>,
    narrow: Table<VReg, VReg>,
}

fn is_wide(ty: Type) -> bool {
    ty.is_vector() && ty.lane() == Type::I32
}

impl Narrowing {
    /// What is known of the lanes of a vector of integers of up to 32 bits.
    pub fn range(&self, f: &MachineFunction, value: Operand) -> Range {
        let known = value.vreg().and_then(|vreg| *self.ranges.get(vreg)?);
        value
            .number()
            .map(|number| Range(number, number))
            .or(known)
            .unwrap_or(Range::signed(f.bits(f.type_of(value)).min(64)))
    }

    /// Narrows what it can in the blocks, whose defs come before their uses.
    pub fn run(&mut self, f: &mut MachineFunction, order: &[Block]) {
        self.ranges.reset(f.vregs.len(), None);
        self.members.clear();
        self.links.fill_with(f.vregs.len(), |vreg| vreg);
        for &inst in order.iter().flat_map(|&block| f.insts(block)) {
            if f.vregs.get(f.result(inst)).is_some_and(|result| result.ty.is_vector()) {
                self.ranges[f.result(inst)] = self.range_of_result(f, inst);
            }
            let mut wide =
                f.operands(inst).iter().filter_map(|value| value.vreg()).filter(|&vreg| is_wide(f.vregs[vreg].ty));
            let Some(first) = wide.next() else { continue };
            wide.for_each(|other| self.join(first, other));
            match self.narrow_opcode(f, inst) {
                Some(_) => self.members.push((inst, first)),
                None => self.join(first, VReg::NONE),
            }
        }
        self.narrow.reset(f.vregs.len(), VReg::NONE);
        for index in 0..self.members.len() {
            let (inst, vreg) = self.members[index];
            if self.web_of(vreg) != VReg::NONE {
                self.rewrite(f, inst);
            }
        }
    }

    fn web_of(&mut self, mut vreg: VReg) -> VReg {
        while let Some(&next) = self.links.get(vreg).filter(|&&next| next != vreg) {
            self.links[vreg] = self.links.get(next).copied().unwrap_or(next);
            vreg = next;
        }
        vreg
    }

    fn join(&mut self, a: VReg, b: VReg) {
        let (a, b) = (self.web_of(a), self.web_of(b));
        if a != b {
            self.links[a.min(b)] = a.max(b);
        }
    }

    fn range_of_result(&self, f: &MachineFunction, inst: Inst) -> Option<Range> {
        let (ty, uses) = (f.vregs[f.result(inst)].ty, f.uses(inst));
        let bits = Some(f.bits(ty)).filter(|bits| ty.is_int() && (8..=32).contains(bits))?;
        let from = f.bits(f.type_of(*uses.first()?));
        let [a, b, c] = [0, 1, 2].map(|at| self.range(f, *uses.get(at).unwrap_or(&uses[0])));
        let constant = uses.get(1).and_then(|second| second.number());
        let (amount, are_positive) = (constant.map(|amount| amount & i64::from(bits - 1)), a.0 >= 0 && b.0 >= 0);
        let range = match (f.opcode(inst), amount) {
            (O::ZEXT, _) => {
                if a.0 >= 0 {
                    a
                } else {
                    Range::unsigned(from)
                }
            }
            (O::SEXT, _) if from > 1 => a,
            (O::ADD, _) => Range(a.0 + b.0, a.1 + b.1),
            (O::SUB, _) => Range(a.0 - b.1, a.1 - b.0),
            (O::MUL, _) => {
                let corners = [a.0 * b.0, a.0 * b.1, a.1 * b.0, a.1 * b.1];
                Range(corners.into_iter().min()?, corners.into_iter().max()?)
            }
            (O::SHL, Some(amount)) => Range(a.0 << amount, a.1 << amount),
            (O::LSHR, Some(amount)) if a.0 < 0 => Range::unsigned(bits - amount as u32),
            (O::LSHR | O::ASHR, Some(amount)) => Range(a.0 >> amount, a.1 >> amount),
            (O::UDIV | O::SDIV, _) if a.0 >= 0 || f.opcode(inst) == O::SDIV => {
                constant.filter(|&divisor| divisor > 0).map(|divisor| Range(a.0 / divisor, a.1 / divisor))?
            }
            (O::AND | O::UMIN, _) => Range(0, [a, b].iter().filter(|range| range.0 >= 0).map(|range| range.1).min()?),
            (O::OR | O::XOR | O::UMAX, _) if are_positive => Range::unsigned(64 - (a.1 | b.1).leading_zeros()),
            (O::SMIN, _) => Range(a.0.min(b.0), a.1.min(b.1)),
            (O::SMAX, _) => Range(a.0.max(b.0), a.1.max(b.1)),
            (O::ABS, _) => Range(0, a.1.max(-a.0)),
            (O::SELECT, _) => Range(b.0.min(c.0), b.1.max(c.1)),
            _ => return None,
        };
        Some(range).filter(|range| range.fits_signed(bits))
    }

    /// What gives the low 16 bits of the result from those of the operands.
    fn narrow_opcode(&self, f: &MachineFunction, inst: Inst) -> Option<Opcode> {
        let (opcode, uses) = (f.opcode(inst), f.uses(inst));
        let ty = f.type_of(*f.defs(inst).first()?);
        let wide = || uses.iter().copied().filter(|&value| is_wide(f.type_of(value)));
        if wide().any(|value| value.vreg().is_none() && value.number().is_none()) {
            return None;
        }
        let all = |fits: fn(Range, u32) -> bool| wide().all(|value| fits(self.range(f, value), 16));
        let (signed, unsigned) = (all(Range::fits_signed), all(Range::fits_unsigned));
        let other = if opcode == O::TRUNC { ty } else { f.type_of(*uses.first()?) };
        match (opcode, uses) {
            (O::ZEXT | O::SEXT | O::TRUNC, _) if f.bits(other) == 16 => Some(O::COPY),
            (O::ZEXT | O::SEXT | O::TRUNC, _) => (f.bits(other) < 16).then_some(opcode),
            (O::ADD | O::SUB | O::MUL | O::AND | O::OR | O::XOR | O::SELECT, _) => Some(opcode),
            (O::SHL, [_, Operand::Const(_, 0..16)]) => Some(opcode),
            (O::LSHR | O::ASHR, [_, Operand::Const(_, 0..16)]) if unsigned => Some(O::LSHR),
            (O::UDIV | O::SDIV, [_, Operand::Const(_, 1..)]) if unsigned => Some(O::UDIV),
            (O::ASHR, [_, Operand::Const(_, 0..16)]) | (O::SDIV, [_, Operand::Const(_, 1..)]) => {
                signed.then_some(opcode)
            }
            (O::SMIN | O::SMAX | O::ABS, _) if signed => Some(opcode),
            (O::SMIN | O::UMIN, _) => unsigned.then_some(O::UMIN),
            (O::SMAX | O::UMAX, _) => unsigned.then_some(O::UMAX),
            // Extending the sign keeps the unsigned order too.
            (O::ICMP, [.., Operand::IntCond(cond)]) => {
                (ty.lane() == Type::I1 && (signed || unsigned && !cond.is_signed())).then_some(opcode)
            }
            _ => None,
        }
    }

    fn rewrite(&mut self, f: &mut MachineFunction, inst: Inst) {
        let Some(opcode) = self.narrow_opcode(f, inst) else { return };
        let mut operands = arrayvec::ArrayVec::<_, 4>::from_iter(f.operands(inst).iter().copied());
        for operand in &mut operands {
            let Some(ty) = Some(f.type_of(*operand)).filter(|&ty| is_wide(ty)).map(|ty| ty.with_lane(Type::I16)) else {
                continue;
            };
            *operand = match operand.vreg() {
                Some(wide) if operand.is_def() => {
                    self.narrow[wide] = f.new_vreg(ty);
                    self.ranges.grow(f.vregs.len(), None);
                    self.ranges[self.narrow[wide]] = self.ranges[wide].filter(|range| range.fits_signed(16));
                    Operand::def(self.narrow[wide])
                }
                Some(wide) => self.narrow[wide].into(),
                None => f.constant(ty, operand.number().unwrap_or(0)),
            };
        }
        f.replace(inst, opcode, &operands);
    }
}
