//! Gives a home to each web that leaves the registers, and chooses where it is stored: at every def, or at every
//! eviction.

use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::entities::Table;

use super::{Home, HomeData, Occasion, Plan};
use crate::input::{Origin, Program, Value};
use crate::liveness::{Liveness, Web};
use crate::place::Place;

/// What one more store in the code costs, against one that runs once for each call of the function.
const SIZE_COST: f32 = 0.01;

#[derive(Default)]
pub struct Stores {
    home_of_web: Table<Web, PackedOption<Home>>,
    /// How much more its stores cost at evictions than at defs.
    balances: Table<Home, f32>,
}

impl Stores {
    pub fn choose(&mut self, program: &Program, liveness: &Liveness, plan: &mut Plan) {
        plan.homes.clear();
        plan.home_of.reset(0, None.into());
        let needs_home = |occasion| occasion != Occasion::Def;
        let on_edges = plan.edge_stores.all().iter().filter(|store| needs_home(store.occasion)).map(|store| store.to);
        let evicted = plan.stores.iter().map(|&(_, interval)| plan.intervals[interval].value);
        for value in evicted.chain(on_edges).chain(liveness.demoted.iter().copied()) {
            if plan.homes.is_empty() {
                plan.home_of.reset(program.values.len(), None.into());
                self.home_of_web.reset(program.values.len(), None.into());
            }
            let home = liveness.webs.of(value).map_or(&mut plan.home_of[value], |web| &mut self.home_of_web[web]);
            if home.is_none() {
                *home = plan.homes.push(HomeData { slot: Place::slot(0), bytes: 0, is_stored_at_defs: false }).into();
            }
        }
        if plan.homes.is_empty() {
            return;
        }

        self.balances.reset(plan.homes.len(), 0.0);
        for (value, data) in program.values.iter() {
            if let Some(web) = liveness.webs.of(value) {
                plan.home_of[value] = self.home_of_web[web];
            }
            if let Some(home) = plan.home_of[value].expand() {
                plan.homes[home].bytes = plan.homes[home].bytes.max(data.bytes);
            }
            if data.origin == Origin::Def {
                self.charge(plan, value, Occasion::Def, program.blocks[data.block].frequency);
            }
        }
        let mut blocks = program.blocks.values().peekable();
        for &(node, interval) in &plan.stores {
            while blocks.next_if(|block| !block.nodes.contains(node)).is_some() {}
            let frequency = blocks.peek().map_or(0.0, |block| block.frequency);
            self.charge(plan, plan.intervals[interval].value, Occasion::Eviction, frequency);
        }
        for (edge, data) in program.edges.iter() {
            for store in &plan.edge_stores[plan.couplings[edge].stores] {
                self.charge(plan, store.to, store.occasion, data.frequency);
            }
        }
        plan.homes.iter_mut().for_each(|(home, data)| data.is_stored_at_defs = self.balances[home] >= 0.0);
        for home in liveness.demoted.iter().filter_map(|&value| plan.home_of[value].expand()) {
            plan.homes[home].is_stored_at_defs = true;
        }
        let mut stores = std::mem::take(&mut plan.stores);
        stores.retain(|&(_, interval)| plan.stores_on(Occasion::Eviction, plan.intervals[interval].value));
        plan.stores = stores;
    }

    #[inline]
    fn charge(&mut self, plan: &Plan, value: Value, occasion: Occasion, frequency: f32) {
        let Some(home) = plan.home_of[value].expand() else { return };
        match occasion {
            Occasion::Eviction => self.balances[home] += frequency + SIZE_COST,
            Occasion::Def => self.balances[home] -= frequency + SIZE_COST,
            Occasion::Always => {}
        }
    }
}
