//! Spilling at `-O0`, in one walk with no liveness analysis.
//!
//! A *run* is straight code that is entered only at its top and has no call in it. A value that is used outside its
//! def's run gets a home and is put there at its def; phis always live in theirs. A home is a slot, unless `residents`
//! finds it a register.

use cranelift_entity::EntityRef;
use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::RegSet;
use tiedown_mir::entities::Table;

use super::residents::{Life, LifeData, Residents, weight};
use crate::ids::Arena;
use crate::input::{Block, Demands, Node, NodeData, Origin, Program, Role, Value};
use crate::place::{Place, SpillArea};
use crate::registers::Supply;

/// How many registers a terminator may hold, for its own operands and for values that it keeps for its edges. Others go
/// through their homes. regalloc2 serves the kept values first, and would leave the operands no register in a small bank.
const MOST_HELD: usize = 4;

#[derive(Clone, Copy)]
struct ValueFacts {
    /// The node after its def, unless that ends the block.
    born: Node,
    life: PackedOption<Life>,
    home: PackedOption<Place>,
    /// A use in its def's run wants it in a register.
    is_used_nearby: bool,
}

/// The homes of one function.
#[derive(Default)]
pub struct Homes {
    values: Table<Value, ValueFacts>,
    lives: Arena<Life, LifeData>,
    residents: Residents,
}

impl Homes {
    /// Whether the run that ends the block before `block` goes on in it.
    #[inline]
    pub fn continues_run(program: &Program, block: Block) -> bool {
        matches!(program.preds[block], [edge] if program.edges[edge].from.index() + 1 == block.index())
            && program.blocks[block].phis.is_empty()
    }

    /// Whether a run ends between the uses and the defs of a node.
    #[inline]
    pub fn ends_run(demands: &Demands) -> bool {
        demands.is_call | demands.is_open | demands.is_statepoint
    }

    #[inline]
    pub fn of(&self, value: Value) -> Option<Place> {
        self.values[value].home.expand()
    }

    /// Whether a use in its def's run wants `value` in a register.
    #[inline]
    pub fn is_used_nearby(&self, value: Value) -> bool {
        self.values[value].is_used_nearby
    }

    /// Finds the homes, and gives those of the `spare` registers that have become some.
    pub fn choose(&mut self, program: &Program, spare: Supply, area: &mut SpillArea) -> RegSet {
        let mut run = Node::new(0);
        self.values.reset(
            program.values.len(),
            ValueFacts { born: run, life: None.into(), home: None.into(), is_used_nearby: false },
        );
        self.lives.clear();
        for (block, data) in program.blocks.iter() {
            let (weight, last) = (weight(data), data.nodes.last());
            if !Homes::continues_run(program, block) {
                run = data.nodes.first();
            }
            data.phis.iter().for_each(|phi| self.visit_home(program, phi, block, 0.0));
            for (node, data @ &NodeData { defs, uses, .. }) in program.nodes.each(data.nodes) {
                for operand in &program.operands[uses] {
                    match operand.is(Role::SHOWN) {
                        true => self.visit_home(program, operand.value, block, 0.0),
                        false => _ = self.read(program, operand.value, run, block, weight),
                    }
                }
                if program.demands_of(data).is_some_and(Homes::ends_run) {
                    run = node;
                }
                for def in &program.operands[defs] {
                    self.values[def.value].born = if node == last { Node::new(0) } else { Node::new(node.index() + 1) };
                }
            }
            let mut held = program.nodes[last].operands().len();
            for (phi, arg) in data.succs.iter().flat_map(|edge| program.given(edge)) {
                self.visit_home(program, phi, block, weight);
                let run = if held < MOST_HELD { run } else { last };
                held += usize::from(self.read(program, arg, run, block, weight));
            }
        }
        let taken = self.residents.choose(program, &mut self.lives, spare);
        for life in self.lives.values() {
            let home = life.register.map_or_else(|| area.new_slot(program.values[life.value].bank), Place::from);
            self.values[life.value].home = home.into();
        }
        taken
    }

    /// Notes a use in the run that began at `run`, and tells whether it finds the value in its def's register.
    #[inline]
    fn read(&mut self, program: &Program, value: Value, run: Node, block: Block, weight: f32) -> bool {
        let facts = &mut self.values[value];
        let is_near = facts.born > run && facts.life.is_none();
        if is_near {
            facts.is_used_nearby = true;
        } else if program.constant(value).is_none() {
            self.visit_home(program, value, block, weight);
        }
        is_near
    }

    /// Notes that `value` needs a home, which is read or written in `block`.
    #[inline]
    fn visit_home(&mut self, program: &Program, value: Value, block: Block, weight: f32) {
        let facts = &mut self.values[value];
        let life = facts.life.expand().unwrap_or_else(|| {
            let (def, origin) = (program.values[value].block, program.values[value].origin);
            // What a terminator defines is written to its home on every edge, even where it is dead.
            let gain = if origin == Origin::Def && facts.born.index() == 0 { f32::NEG_INFINITY } else { 0.0 };
            self.lives.push(LifeData { value, first: def.min(block), last: block, gain, register: None })
        });
        facts.life = life.into();
        (self.lives[life].last, self.lives[life].gain) = (block, self.lives[life].gain + weight);
    }
}
