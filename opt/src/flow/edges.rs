//! Keeps phis in step with edges that passes move, copy or cut.
//!
//! Changes are noted and applied together, because applying each alone is quadratic in a block's predecessors.

use tiedown_mir::{Block, Inst, MachineFunction, Opcode, Operand, SharedSort};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Move {
    to: Block,
    old: Block,
    new: Option<Block>,
}

#[derive(Default)]
pub(crate) struct EdgeMoves {
    moves: Vec<Move>,
    operands: Vec<Operand>,
}

impl EdgeMoves {
    pub fn clear(&mut self) {
        self.moves.clear();
    }

    /// The edge from `old` to `to` is gone, unless [`add`](Self::add) names `old` as a source of it.
    pub fn cut(&mut self, old: Block, to: Block) {
        self.moves.push(Move { to, old, new: None });
    }

    /// The values that `old` gave the phis of `to` now come from `new`, and from any other block named this way.
    pub fn add(&mut self, old: Block, to: Block, new: Block) {
        self.moves.push(Move { to, old, new: Some(new) });
    }

    /// Rewrites the phis, and tells whether anything was noted.
    pub fn apply(&mut self, f: &mut MachineFunction) -> bool {
        let EdgeMoves { moves, operands } = self;
        let any = !moves.is_empty();
        moves.retain(|edge| f.insts(edge.to).first().is_some_and(|&first| f.opcode(first) == Opcode::PHI));
        moves.order();
        moves.dedup();
        for moved in moves.chunk_by(|a, b| a.to == b.to) {
            for index in 0..f.phis(moved[0].to).len() {
                let phi = f.insts(moved[0].to)[index];
                f.defs(phi).clone_into(operands);
                for (value, pred) in f.incoming(phi) {
                    let sources = &moved[moved.partition_point(|edge| edge.old < pred)..];
                    let sources = &sources[..sources.partition_point(|edge| edge.old == pred)];
                    let preds = sources.iter().filter_map(|edge| edge.new).chain(sources.is_empty().then_some(pred));
                    operands.extend(preds.flat_map(|pred| [value, Operand::block(pred)]));
                }
                f.replace(phi, Opcode::PHI, operands);
            }
        }
        moves.clear();
        any
    }

    /// Turns the branch or switch that ends `block` into a jump, if it can go only one way.
    #[inline]
    pub fn fold_terminator(&mut self, f: &mut MachineFunction, block: Block) -> bool {
        let terminator = f.terminator(block);
        let tested = f.uses(terminator).first().copied().unwrap_or(Operand::None);
        taken_successor(f, terminator, tested).map(|to| self.keep_only(f, block, to)).is_some()
    }

    #[inline(never)]
    fn keep_only(&mut self, f: &mut MachineFunction, block: Block, to: Block) {
        f.successors(block).for_each(|succ| self.cut(block, succ));
        self.add(block, to, block);
        f.replace(f.terminator(block), Opcode::JUMP, &[Operand::block(to)]);
    }
}

/// The only way that a branch or switch can go when it tests `tested`.
#[inline(always)]
pub(crate) fn taken_successor(f: &MachineFunction, terminator: Inst, tested: Operand) -> Option<Block> {
    match (f.opcode(terminator), tested, f.uses(terminator)) {
        (Opcode::BRANCH, Operand::Const(_, flag), &[_, yes, no]) => if flag == 1 { yes } else { no }.as_block(),
        (Opcode::BRANCH, _, &[_, Operand::Block(yes, _), Operand::Block(no, _)]) => (yes == no).then_some(yes),
        (Opcode::SWITCH, Operand::Const(_, value), &[_, default, ref cases @ ..]) => cases
            .chunks_exact(2)
            .find(|case| case[0].number() == Some(value))
            .map_or(default, |case| case[1])
            .as_block(),
        _ => None,
    }
}
