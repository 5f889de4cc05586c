//! Removes the checks that cannot fail: a comparison, a test for overflow, or a division's trap, which the tests above it,
//! the ranges of its operands or a loop's counter decide. It also picks the cheaper of two operations that agree there.
//!
//! Needs generic MIR, and changes no edge: it leaves branches on constants for `simplify`.

mod facts;
mod prove;
mod range;
mod ranges;

use tiedown_mir::{Changed, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, Type, VReg};

use self::facts::{At, Term};
pub(crate) use self::range::{Range, Sign, arithmetic, comparison, promised, tag_mask};
pub(crate) use self::ranges::{Counter, Query, Ranges, offset};
use crate::scalar::aliases::Aliases;

/// The `remove-checks` pass.
#[derive(Default)]
pub struct RemoveChecks {
    ranges: Ranges,
    edits: Vec<(Inst, Edit)>,
    aliases: Aliases,
}

enum Edit {
    /// One of its results is this value.
    Alias(VReg, Operand),
    /// Its first operand is this constant.
    Decide(Operand),
    Opcode(Opcode),
    /// It compares these instead.
    Compare([Operand; 2]),
    /// It is a division that cannot trap.
    Uncheck,
}

impl Pass for RemoveChecks {
    fn name(&self) -> &'static str {
        "remove-checks"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let (cfg, dominators) = cx.analyses.dominators(f);
        let query = self.ranges.compute(f, cfg, dominators);
        for &block in cfg.rpo() {
            for &inst in f.insts(block) {
                query.improve(inst, block.into(), &mut |edit| self.edits.push((inst, edit)));
            }
        }
        let changed = if self.edits.is_empty() { Changed::Nothing } else { Changed::Instructions };
        self.aliases.clear();
        for (inst, edit) in self.edits.drain(..) {
            match edit {
                Edit::Alias(vreg, value) => self.aliases.set(vreg, value),
                Edit::Decide(constant) => f.uses_mut(inst)[0] = constant,
                Edit::Opcode(opcode) => f.set_opcode(inst, opcode),
                Edit::Compare(sides) => f.uses_mut(inst)[..2].copy_from_slice(&sides),
                Edit::Uncheck => (f[inst].flags.unchecked, f[inst].flags.trap) = (true, None),
            }
        }
        if !self.aliases.is_empty() {
            self.aliases.apply_everywhere(f);
        }
        Ok(changed)
    }
}

impl Query<'_> {
    /// The operands of a comparison as they were before a shift took one tag off them, which leaves their order alone.
    fn tagged_sides(&self, uses: &[Operand], at: At) -> Option<[Operand; 2]> {
        let f = self.f;
        let untagged = |value: Operand| {
            let def = f.vregs[value.vreg()?].def;
            let (Opcode::ASHR, &[tagged @ Operand::Reg(_), Operand::Const(_, by @ 1..=3)]) =
                (f.opcode(def), f.uses(def))
            else {
                return None;
            };
            let (range, mask) = (self.at(tagged, at).filter(|range| range.mask() >= u8::MAX.into())?, (1 << by) - 1);
            ((range.zeros | range.ones) & mask == mask).then_some((tagged, (by, range.ones & mask)))
        };
        let (a, tag @ (by, bits)) = untagged(uses[0])?;
        let b = match uses[1] {
            Operand::Const(ty, number) => {
                Some(f.constant(ty, number << by | bits as i64)).filter(|b| b.number().map(|b| b >> by) == Some(number))
            }
            other => untagged(other).filter(|other| other.1 == tag).map(|other| other.0),
        };
        Some([a, b?])
    }

    fn improve(&self, inst: Inst, at: At, edit: &mut impl FnMut(Edit)) -> Option<()> {
        use Opcode as O;
        let (f, opcode, uses) = (self.f, self.f.opcode(inst), self.f.uses(inst));
        let truth = |value: bool| Operand::Const(Type::I1, value.into());
        let of = |index: usize| self.at(uses[index], at);
        match opcode {
            O::ICMP => edit(match self.decide(inst, at) {
                Some(outcome) => Edit::Alias(f.result(inst), truth(outcome)),
                None => Edit::Compare(self.tagged_sides(uses, at)?),
            }),
            // Signed division by a constant has become these.
            O::LSHR | O::ASHR => {
                let result = f.defs(inst)[0].plain();
                edit(Edit::Alias(f.result(inst), self.range(result, at, 0)?.constant(f, f.type_of(result))?));
            }
            O::BRANCH | O::SWITCH | O::SELECT => {
                let def = f.vregs[uses[0].vreg()?].def;
                let is_distant = f[def].block() != at.block;
                let compared = is_distant.then(|| self.decide(def, at)).flatten().map(truth);
                edit(Edit::Decide(compared.or_else(|| self.range(uses[0], at, 0)?.constant(f, f.type_of(uses[0])))?));
            }
            O::SEXT if of(0)?.is_non_negative() => edit(Edit::Opcode(O::ZEXT)),
            O::AND if uses[0].vreg().is_some() => {
                let (value, mask) = (of(0)?, uses[1].number()? as u64);
                if (value.zeros | value.ones | !mask) & value.mask() == value.mask() {
                    edit(Edit::Alias(f.result(inst), f.constant(f.type_of(uses[0]), (value.ones & mask) as i64)));
                } else if (value.zeros | mask) & value.mask() == value.mask() {
                    edit(Edit::Alias(f.result(inst), uses[0]));
                }
            }
            O::UDIV | O::UREM | O::SDIV | O::SREM => {
                let (a, b, is_signed) = (of(0)?, of(1)?, matches!(opcode, O::SDIV | O::SREM));
                let may_overflow = is_signed && b.admits(u64::MAX) && a.admits(!(a.mask() >> 1));
                if !f[inst].flags.unchecked && !b.admits(0) && !may_overflow {
                    edit(Edit::Uncheck);
                }
                if is_signed && a.is_non_negative() && b.is_non_negative() {
                    edit(Edit::Opcode(if opcode == O::SDIV { O::UDIV } else { O::UREM }));
                }
            }
            _ => {
                let (plain, sign) = arithmetic(opcode)?;
                let (sign, a, b) = (sign?, self.range(uses[0], at, ranges::DEPTH)?, of(1)?);
                let [x, y] = [uses[0], uses[1]].map(|value| Term { value, sign });
                let cannot_borrow = || opcode == O::USUBO && self.proves(y, 0, x, at);
                if a.can_hold(sign, a.exact(plain, sign, b)) || cannot_borrow() {
                    edit(Edit::Alias(f.defs(inst)[1].vreg()?, truth(false)));
                }
            }
        }
        Some(())
    }
}
