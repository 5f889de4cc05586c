//! Replaces a branch around a few cheap instructions with selects.
//!
//! Needs generic MIR. It takes triangles and diamonds whose arms are safe to run anyway and cost no more than the target's branch,
//! and leaves alone a branch that its weights or a cold arm show to be predictable.

use arrayvec::ArrayVec;
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, Changed, Flags, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Stage, Type,
};

use super::edges::EdgeMoves;
use super::fold_branches::FoldBranches;

/// An edge this many times as likely as the other is predictable.
const PREDICTABLE: u64 = 8;
/// A join with more predecessors is not searched.
const MAX_JOINED: usize = 8;
const MAX_SELECTS: usize = 4;

/// The `if-convert` pass.
#[derive(Default)]
pub struct IfConvert {
    /// How many edges enter each block. A label counts as two.
    entries: Table<Block, u32>,
    insts: Vec<Inst>,
    edges: EdgeMoves,
    folder: FoldBranches,
}

/// One way from a branch to its join: through a block, or directly.
#[derive(Clone, Copy)]
struct Arm {
    through: Option<Block>,
    to: Block,
}

impl Pass for IfConvert {
    fn name(&self) -> &'static str {
        "if-convert"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let (budget, mut counted, mut changed) = (cx.target.branch_cost() as usize, false, false);
        for index in (0..f.layout.len()).rev() {
            let block = f.layout[index];
            let Some(arms) = arms(f, block, budget) else { continue };
            if !std::mem::replace(&mut counted, true) {
                self.entries.reset(f.blocks.len(), 0);
                f.layout.iter().for_each(|&block| f.successors(block).for_each(|succ| self.entries[succ] += 1));
                f.labels.values().for_each(|&block| self.entries[block] += 2);
                self.entries[f.entry()] += 2;
            }
            if self.entries[block] != 0 && arms.iter().filter_map(|arm| arm.through).all(|side| self.entries[side] == 1)
            {
                changed |= self.convert(f, block, arms, budget);
            }
        }
        if !changed {
            return Ok(Changed::Nothing);
        }
        f.layout.retain(|&block| self.entries[block] != REMOVED);
        self.folder.merge(f);
        Ok(Changed::ControlFlow)
    }
}

const REMOVED: u32 = u32::MAX;

fn is_cheap(f: &MachineFunction, inst: Inst) -> bool {
    use Opcode as O;
    let simple = matches!(
        f.opcode(inst),
        O::ADD | O::SUB | O::AND | O::OR | O::XOR | O::SHL | O::LSHR | O::ASHR | O::PTR_ADD | O::ZEXT | O::SEXT
    );
    (simple || matches!(f.opcode(inst), O::TRUNC | O::COPY | O::ICMP | O::SELECT))
        && f.effects(inst).is_speculatable()
        && is_selectable(f.type_of(f.defs(inst)[0]))
}

fn is_selectable(ty: Type) -> bool {
    !ty.is_float() && !ty.is_vector() && ty != Type::I128
}

/// The two ways from `block` to a common successor, if they are cheap enough to take both.
fn arms(f: &MachineFunction, block: Block, budget: usize) -> Option<[Arm; 2]> {
    let branch = f.terminator(block);
    let (Opcode::BRANCH, &[_, Operand::Block(a, a_weight), Operand::Block(b, b_weight)]) =
        (f.opcode(branch), f.uses(branch))
    else {
        return None;
    };
    let through = |side: Block| {
        let (&jump, body) = f.insts(side).split_last()?;
        let (Opcode::JUMP, true) = (f.opcode(jump), body.len() < budget) else { return None };
        let to = f.uses(jump)[0].as_block()?;
        body.iter().all(|&inst| is_cheap(f, inst)).then_some(Arm { through: Some(side), to })
    };
    let direct = |to| Arm { through: None, to };
    let arms = match (through(a), through(b)) {
        _ if a == b => return None,
        (Some(a), Some(b)) if a.to == b.to => [a, b],
        (Some(a), _) if a.to == b => [a, direct(b)],
        (_, Some(b)) if b.to == a => [direct(a), b],
        _ => return None,
    };
    let skewed = u64::from(a_weight.max(b_weight)) > PREDICTABLE * u64::from(a_weight.min(b_weight));
    (!skewed && f.blocks[a].cold == f.blocks[b].cold).then_some(arms)
}

impl IfConvert {
    fn convert(&mut self, f: &mut MachineFunction, block: Block, arms: [Arm; 2], budget: usize) -> bool {
        let join = arms[0].to;
        let preds = arms.map(|arm| arm.through.unwrap_or(block));
        let sides = || arms.iter().filter_map(|arm| arm.through);
        if self.entries[join] as usize > MAX_JOINED {
            return false;
        }
        let mut selects = ArrayVec::<(Inst, [Operand; 2]), MAX_SELECTS>::new();
        for &phi in f.phis(join) {
            let value_from =
                |pred| f.incoming(phi).find(|entry| entry.1 == pred).map_or(Operand::None, |entry| entry.0);
            let values = preds.map(value_from);
            if values[0] != values[1]
                && (!is_selectable(f.type_of(values[0])) || selects.try_push((phi, values)).is_err())
            {
                return false;
            }
        }
        if selects.len() + sides().map(|side| f.insts(side).len() - 1).sum::<usize>() > budget {
            return false;
        }

        let branch = f.terminator(block);
        let (condition, pos) = (f.uses(branch)[0], f[branch].pos);
        f.insts(block).clone_into(&mut self.insts);
        for side in sides() {
            self.insts.pop();
            self.insts.extend_from_slice(f.insts(side));
            self.entries[side] = REMOVED;
        }
        self.insts.pop();
        // With no other way into the join, the selects take the place of its phis.
        let closes = self.entries[join] == 2 && join != block;
        for (phi, [a, b]) in selects {
            let chosen = if closes { f.result(phi) } else { f.new_vreg(f.type_of(a)) };
            self.insts.push(f.new_inst(Opcode::SELECT, &[Operand::def(chosen), condition, a, b], Flags::NONE, pos));
            for entry in f.uses_mut(phi).chunks_exact_mut(2).filter(|entry| entry[1].as_block() == Some(preds[0])) {
                entry[0] = chosen.into();
            }
            if closes {
                f.remove(phi);
            }
        }
        if closes {
            f.sweep(join);
        }
        f.replace(branch, Opcode::JUMP, &[Operand::block(join)]);
        self.insts.push(branch);
        f.set_insts(block, &self.insts);
        self.edges.cut(preds[1], join);
        self.edges.add(preds[0], join, block);
        self.edges.apply(f);
        self.entries[join] -= 1;
        true
    }
}
