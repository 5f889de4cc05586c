//! Spilling at `-O0`, in one walk with no liveness analysis.
//!
//! A *run* is straight code that is entered only at its top and has no call in it. A value that is used outside its
//! def's run gets a home and is put there at its def; phis always live in theirs. A home is a slot, unless `residents`
//! finds room for it in the registers.

use cranelift_entity::EntityRef;
use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::entities::Table;
use tiedown_mir::{PReg, RegSet};

use super::residents::{Life, LifeData, Residents, weight};
use crate::ids::{Arena, ids};
use crate::input::{Block, Demands, Operand, Program, Role, Value};
use crate::place::{Place, SpillArea};
use crate::registers::Supply;

ids! {
    /// Straight code with no call in it.
    Run;
}

impl Run {
    const NONE: Run = Run(0);
    /// That of a terminator's def, which is stored on the edges.
    const ON_EDGES: Run = Run(1);
}

/// For each operand, the next use of its value in the same run. A use by an edge counts as the operand after its block.
pub type NextUses = Table<Operand, PackedOption<Operand>>;

#[derive(Clone, Copy)]
struct ValueFacts {
    /// Its latest def or use, and the run of that.
    latest: Operand,
    run: Run,
    life: PackedOption<Life>,
    home: PackedOption<Place>,
}

/// The homes of one function.
#[derive(Default)]
pub struct Homes {
    values: Table<Value, ValueFacts>,
    lives: Arena<Life, LifeData>,
    residents: Residents,
}

impl Homes {
    /// Whether a run ends between the uses and the defs of a node.
    #[inline]
    pub fn ends_run(demands: &Demands) -> bool {
        demands.is_call | demands.is_open | demands.is_statepoint
    }

    #[inline]
    pub fn of(&self, value: Value) -> Option<Place> {
        self.values[value].home.expand()
    }

    /// Gives a home to a value that its run has no room for.
    pub fn add(&mut self, value: Value, home: Place) {
        self.values[value].home = home.into();
    }

    /// The lives whose homes are to be registers, in the order of their starts.
    pub fn residents(&self) -> &[LifeData] {
        &self.residents.chosen
    }

    /// Gives each of those its register.
    pub fn seat_residents(&mut self, registers: impl Iterator<Item = PReg>) {
        for (life, reg) in self.residents.chosen.iter().zip(registers) {
            self.values[life.value].home = Place::from(reg).into();
        }
    }

    /// Finds the values that need homes and places the slots. Gives those of the `spare` registers that the rest need.
    pub fn choose(
        &mut self,
        program: &Program,
        spare: Supply,
        area: &mut SpillArea,
        next_uses: &mut NextUses,
    ) -> RegSet {
        let unseen = ValueFacts { latest: Operand::new(0), run: Run::NONE, life: None.into(), home: None.into() };
        self.values.reset(program.values.len(), unseen);
        next_uses.reset(program.operands.len(), None.into());
        self.lives.clear();
        let mut run = Run::ON_EDGES;
        for (block, data) in program.blocks.iter() {
            let (weight, nodes) = (weight(data), &program.nodes[data.nodes]);
            run.0 += u32::from(!data.continues_run);
            for phi in data.phis.iter() {
                self.visit_home(program, phi, block, 0.0);
            }
            for node in nodes {
                for (at, operand) in program.operands.each(node.uses) {
                    if operand.is(Role::SHOWN) {
                        self.visit_home(program, operand.value, block, 0.0);
                        continue;
                    }
                    let facts = &mut self.values[operand.value];
                    let is_near = facts.run == run;
                    if is_near {
                        next_uses[facts.latest] = at.into();
                    }
                    if !is_near || facts.life.is_some() {
                        self.visit_home(program, operand.value, block, weight);
                    }
                    let facts = &mut self.values[operand.value];
                    (facts.latest, facts.run) = (at, run);
                }
                run.0 += u32::from(program.demands_of(node).is_some_and(Homes::ends_run));
                for (at, def) in program.operands.each(node.defs) {
                    let facts = &mut self.values[def.value];
                    (facts.latest, facts.run) = (at, run);
                }
            }
            let Some(terminator) = nodes.last() else { continue };
            program.operands[terminator.defs].iter().for_each(|def| self.values[def.value].run = Run::ON_EDGES);
            for edge in program.edges[data.succs].iter().filter(|edge| !edge.args.is_empty()) {
                for (phi, &arg) in program.blocks[edge.to].phis.iter().zip(&program.args[edge.args]) {
                    self.visit_home(program, phi, block, weight);
                    let facts = self.values[arg];
                    if facts.run == run {
                        next_uses[facts.latest] = terminator.uses.at(terminator.uses.len()).into();
                    }
                    if facts.run != run || facts.life.is_some() {
                        self.visit_home(program, arg, block, weight);
                    }
                }
            }
        }
        let offered = self.residents.choose(program, &mut self.lives, spare);
        for life in self.lives.values().filter(|life| !life.is_resident) {
            self.values[life.value].home = area.new_slot(program.values[life.value].bytes).into();
        }
        offered
    }

    /// Notes that `value` needs a home, which is read or written in `block`. A constant is made afresh instead.
    #[inline]
    fn visit_home(&mut self, program: &Program, value: Value, block: Block, weight: f32) {
        match self.values[value].life.expand() {
            Some(life) => {
                let life = &mut self.lives[life];
                (life.last, life.gain) = (block, life.gain + weight);
            }
            None => self.begin_life(program, value, block, weight),
        }
    }

    fn begin_life(&mut self, program: &Program, value: Value, block: Block, weight: f32) {
        if program.constant(value).is_none() {
            let (facts, data) = (&mut self.values[value], &program.values[value]);
            // What a terminator defines is written to its home on every edge, even where it is dead.
            let gain = if facts.run == Run::ON_EDGES { f32::NEG_INFINITY } else { weight };
            let (bank, first) = (data.bank, data.block.min(block));
            facts.life = self.lives.push(LifeData { value, bank, first, last: block, gain, is_resident: false }).into();
        }
    }
}
