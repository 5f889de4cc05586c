//! Splits each vector into pieces that the target has registers for, which on a target with no vector unit are its lanes.
//!
//! Needs generic MIR. A vector is cut into the widest pieces that fit, and what is left over into ever smaller ones, down
//! to a scalar. So no piece has lanes that mean nothing, though a short one fills only the low end of its register.
//! Afterwards every vector has a class, lane indices are constants, and comparisons of vectors give masks. Vectors of
//! references and of `i128` are always split into lanes, so no reference hides in a vector at a safepoint.
//!
//! Which operations on the pieces the target has is left to `legalise`, so that the passes between see whole ones.

mod across;
mod boundary;
mod casts;
mod idioms;
mod lanes;
mod masks;
mod memory;
mod narrowing;
mod pieces;
mod survey;

use arrayvec::ArrayVec;
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, Changed, Flags, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Role, StackObject, Stage,
    Target, Type, VReg,
};

use self::narrowing::Narrowing;
use self::pieces::Split;
use self::survey::Survey;
use crate::legalise::parts::Output;

/// The `scalarise` pass.
#[derive(Default)]
pub struct Scalarise {
    order: Vec<Block>,
    old: Vec<Inst>,
    operands: Vec<Operand>,
    tables: Tables,
}

#[derive(Default)]
struct Tables {
    splits: Table<VReg, Option<Split>>,
    /// Other pieces of some loads, for the conversions that read them.
    to_widen: Table<VReg, Option<Split>>,
    /// The pieces of every split.
    pieces: Vec<Operand>,
    /// The phis, whose entries name whole vectors until every block has been visited.
    phis: Vec<Split>,
    narrowing: Narrowing,
    survey: Survey,
    out: Output,
}

impl Pass for Scalarise {
    fn name(&self) -> &'static str {
        "scalarise"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if !f.contains_vectors() && !f.signature.results.iter().any(|ty| ty.is_vector()) {
            return Ok(Changed::Nothing);
        }
        let cfg = cx.analyses.cfg(f);
        let pruned = cfg.remove_unreachable(f);
        cfg.rpo().clone_into(&mut self.order);
        let (blocks, tables) = (f.layout.len(), &mut self.tables);
        if cx.target.vector_bytes() > 0 {
            tables.narrowing.run(f, &self.order);
        }
        tables.splits.reset(f.vregs.len(), None);
        tables.to_widen.reset(f.vregs.len(), None);
        tables.pieces.clear();
        tables.phis.clear();
        tables.survey.compute(f, &self.order);
        let mut splitter = Splitter { f, target: cx.target, widest: cx.target.vector_bytes(), tables, scratch: None };
        for &block in &self.order {
            splitter.f.insts(block).clone_into(&mut self.old);
            splitter.tables.out.insts.clear();
            for &inst in &self.old {
                if !splitter.f.operands(inst).iter().any(|&operand| splitter.f.type_of(operand).is_vector()) {
                    splitter.tables.out.insts.push(inst);
                    continue;
                }
                splitter.f.operands(inst).clone_into(&mut self.operands);
                splitter.split(block, inst, &self.operands).map_err(|error| error.at(splitter.f, inst))?;
            }
            splitter.f.set_insts(block, &splitter.tables.out.insts);
        }
        splitter.finish_phis();
        splitter.flatten_signature();
        Ok(if pruned || f.layout.len() != blocks { Changed::ControlFlow } else { Changed::Instructions })
    }
}

struct Splitter<'a> {
    f: &'a mut MachineFunction,
    target: &'a dyn Target,
    /// The bytes in the widest piece, or zero.
    widest: u32,
    tables: &'a mut Tables,
    /// Where lanes with unknown indices are found, and where those that are masked off go.
    scratch: Option<StackObject>,
}

impl Splitter<'_> {
    fn split(&mut self, block: Block, inst: Inst, operands: &[Operand]) -> Result<()> {
        use Opcode as O;
        let (data, ty, first_new) = (self.f[inst], self.f.type_of(operands[0]), self.f.vregs.len());
        self.tables.out.pos = data.pos;
        let value = match (data.opcode, operands) {
            (O::PARAMS | O::RET | O::CALL | O::INVOKE | O::TAIL_CALL, _) => {
                self.boundary(block, inst, operands);
                return Ok(());
            }
            (O::STORE, &[value, address, Operand::Imm(offset)]) => {
                return self.store(value, (address, offset, data.flags));
            }
            (O::LOAD, &[_, address, Operand::Imm(offset)]) => {
                self.load_for_widening(inst, (address, offset, data.flags));
                self.load(ty, (address, offset, data.flags))?
            }
            (O::MASKED_LOAD, &[_, address, Operand::Imm(offset), mask]) => {
                self.masked_access(ty, None, (address, offset, data.flags), mask)
            }
            (O::MASKED_STORE, &[value, address, Operand::Imm(offset), mask]) => {
                self.masked_access(ty, Some(value), (address, offset, data.flags), mask);
                return Ok(());
            }
            (O::PHI, _) => self.phi(ty, operands),
            (opcode, &[_, flag, a, b]) if flag.is_def() => self.overflowing(opcode, flag, a, b),
            (opcode, _) => match self.idiom(inst) {
                Some(value) => value,
                None => self.operation(opcode, ty, &operands[1..], data.flags),
            },
        };
        if ty.is_vector() {
            self.bind(operands[0], value);
        } else {
            let (result, value) = (self.f.result(inst), self.slice(value, 0, 1));
            self.tables.out.define(self.f, result, value, first_new);
        }
        Ok(())
    }

    fn operation(&mut self, opcode: Opcode, ty: Type, uses: &[Operand], flags: Flags) -> Split {
        use Opcode as O;
        match (opcode, uses) {
            (O::COPY, &[value]) if !ty.is_ref() && !matches!(value, Operand::Undef(_)) => self.split_of(value),
            (O::SPLAT, &[lane]) => self.build_vector(ty, |_| lane),
            (O::BUILD_VECTOR, _) => self.build_vector(ty, |lane| uses[lane as usize]),
            (O::EXTRACT_LANE, &[vector, index]) => self.extract_lane(vector, index),
            (O::INSERT_LANE, &[vector, value, index]) => self.insert_lane(vector, value, index),
            (O::SHUFFLE, &[a, b, ref picks @ ..]) => {
                self.shuffle([a, b], ty.lanes(), |lane| picks[lane as usize].number()?.try_into().ok())
            }
            (O::SWIZZLE, &[table, indices]) => self.swizzle(table, indices),
            (O::SDOT | O::UDOT | O::USAD, &[a, b]) => {
                let uses = [a, b].map(|value| self.split_of(value));
                self.by_groups(opcode, ty, uses)
            }
            (O::SUM, &[vector]) => self.sum(vector),
            (O::BITMASK, &[vector]) => self.bitmask(ty, vector),
            (O::BITCAST, &[value]) => self.bitcast(ty, value),
            (O::ICMP | O::FCMP, &[a, b, condition]) => self.compare(opcode, ty, [a, b], condition),
            (O::SELECT, &[condition, a, b]) => self.select(condition, [a, b]),
            (O::ZEXT | O::SEXT, &[value]) if self.f.type_of(value).lane() == Type::I1 => {
                self.extend_truths(opcode, ty, value)
            }
            (O::TRUNC, &[value]) if ty.lane() == Type::I1 => {
                let value = self.split_of(value);
                self.low_bits(value)
            }
            _ if ty.lane() == Type::I1 => self.logic(opcode, ty, uses),
            _ => {
                let split = |&value: &Operand| {
                    let cut = value.vreg().and_then(|vreg| *self.tables.to_widen.get(vreg)?);
                    cut.unwrap_or_else(|| self.split_of(value))
                };
                let uses: ArrayVec<_, 3> = uses.iter().map(split).collect();
                self.lanewise_with(opcode, ty, &uses, Operand::None, flags)
            }
        }
    }

    fn lanewise(&mut self, opcode: Opcode, ty: Type, uses: &[Split]) -> Split {
        self.lanewise_with(opcode, ty, uses, Operand::None, Flags::NONE)
    }

    /// Applies an operation to the widest pieces that all of its types have. A comparison has a `condition`.
    fn lanewise_with(&mut self, opcode: Opcode, ty: Type, uses: &[Split], condition: Operand, flags: Flags) -> Split {
        let step = uses.iter().map(|value| self.step(value.ty)).fold(self.step(ty), u32::min);
        self.collect(ty, step, |this, first, piece| {
            let mut uses: ArrayVec<_, 3> = uses.iter().map(|&value| this.slice(value, first, piece.lanes())).collect();
            uses.extend(Some(condition).filter(|&condition| condition != Operand::None));
            if condition != Operand::None && !piece.is_vector() && piece != Type::I1 {
                let truth = this.op(opcode, Type::I1, &uses);
                return this.op(Opcode::SEXT, piece, &[truth]);
            }
            this.tables.out.value(this.f, opcode, piece, &uses, flags)
        })
    }

    /// `opcode a, constant`.
    fn with(&mut self, opcode: Opcode, a: Split, constant: i64) -> Split {
        let constant = self.split_of(self.f.constant(a.ty, constant));
        self.lanewise(opcode, a.ty, &[a, constant])
    }

    /// Defines `flag`, and gives the other result.
    fn overflowing(&mut self, opcode: Opcode, flag: Operand, a: Operand, b: Operand) -> Split {
        let (a, b, flag_type) = (self.split_of(a), self.split_of(b), self.f.type_of(flag));
        let flags = self.collect(flag_type, 1, |this, _, ty| this.f.new_vreg(ty).into());
        let values = self.collect(a.ty, 1, |this, lane, ty| {
            let (value, [flag, a, b]) = (this.f.new_vreg(ty), [flags, a, b].map(|split| this.slice(split, lane, 1)));
            this.tables.out.emit(this.f, opcode, &[Operand::def(value), flag.with_role(Role::DEF), a, b], Flags::NONE);
            value.into()
        });
        self.bind(flag, flags);
        values
    }

    fn phi(&mut self, ty: Type, operands: &[Operand]) -> Split {
        let held = if ty.lane() == Type::I1 { self.mask_type(operands[0]) } else { ty };
        let split = self.collect(held, self.step(held), |this, _, piece| {
            let result = this.f.new_vreg(piece);
            let operands = [&[Operand::def(result)], &operands[1..]].concat();
            this.tables.out.emit(this.f, Opcode::PHI, &operands, Flags::NONE);
            result.into()
        });
        self.tables.phis.push(split);
        split
    }

    fn finish_phis(&mut self) {
        while let Some(split) = self.tables.phis.pop() {
            let phi_of = |this: &Self, lane| this.def_of(this.pick(split, lane).0).unwrap_or(Inst::NONE);
            let model = phi_of(self, 0);
            self.tables.out.pos = self.f[model].pos;
            for at in (0..self.f.uses(model).len()).step_by(2) {
                let &[whole, Operand::Block(pred, _), ..] = &self.f.uses(model)[at..] else { continue };
                self.tables.out.insts.clear();
                let value = self.split_of(whole);
                let value = self.held_as(value, split.ty);
                for (first, lanes) in split.chunks() {
                    let (piece, phi) = (self.slice(value, first, lanes), phi_of(self, first));
                    self.f.uses_mut(phi)[at] = piece;
                }
                for &inst in &self.tables.out.insts {
                    self.f.insert(pred, self.f.insts(pred).len() - 1, inst);
                }
            }
        }
    }

    fn op(&mut self, opcode: Opcode, ty: Type, uses: &[Operand]) -> Operand {
        self.tables.out.value(self.f, opcode, ty, uses, Flags::NONE)
    }

    fn def_of(&self, value: Operand) -> Option<Inst> {
        value.vreg().map(|vreg| self.f.vregs[vreg].def).filter(|&def| def != Inst::NONE)
    }

    /// The opcode and operands of the instruction that defines `value`. The old instructions are still there to see.
    fn def(&self, value: Operand) -> Option<(Opcode, &[Operand])> {
        self.def_of(value).map(|def| (self.f.opcode(def), self.f.uses(def)))
    }
}
