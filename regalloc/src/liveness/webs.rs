//! Webs: sets of values that phis connect and that never interfere, so that one slot or one register serves them all.
//!
//! They are guessed before liveness is known, which then expels each member that is live at another's def. One
//! expulsion costs a few stores, but two variables that are taken for one lose nearly all of their members. So webs
//! that both have a phi in the same block stay apart.

use cranelift_entity::EntityRef;
use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::FastSet;
use tiedown_mir::entities::Table;

use crate::ids::{find, ids};
use crate::input::{Block, Origin, Program, Value};

/// How many phis of a web are tried for a block that it shares with another, which keeps the guess near linear.
const MOST_TRIED: usize = 64;

ids! {
    /// A web of several values. It has the number of the phi that it grew from, which may have left it since.
    Web;
}

#[derive(Default)]
pub struct Webs {
    /// Empty if there is no phi.
    webs: Table<Value, PackedOption<Web>>,
    /// The member that was last found live.
    claimants: Table<Web, PackedOption<Value>>,
    /// A union-find forest of the phis. Each tree is also a ring, and its root has its size.
    parents: Table<Value, Value>,
    rings: Table<Value, (Value, u32)>,
    /// Each root of a tree of several, with the blocks of its phis.
    blocks: FastSet<(Value, Block)>,
    /// Each phi with each of its values.
    given: Vec<(Value, Value)>,
}

impl Webs {
    #[inline]
    pub fn of(&self, value: Value) -> Option<Web> {
        self.webs.get(value)?.expand()
    }

    #[inline]
    pub fn are_together(&self, a: Value, b: Value) -> bool {
        a == b || self.of(a).is_some_and(|web| self.of(b) == Some(web))
    }

    pub(super) fn guess(&mut self, program: &Program) {
        // A slot that is shared may hold another value when a call returns for the second time.
        let count = if program.args.all().is_empty() || program.returns_twice { 0 } else { program.values.len() };
        self.webs.reset(count, None.into());
        if count == 0 {
            return;
        }
        self.claimants.reset(count, None.into());
        self.parents.fill_with(count, |value| value);
        self.rings.fill_with(count, |value| (value, 1));
        self.blocks.clear();
        // Last edges first, since those are the back edges of loops.
        self.given.clear();
        for (edge, _) in program.edges.iter().rev().filter(|(_, edge)| !edge.args.is_empty()) {
            self.given.extend(program.given(edge));
        }
        for index in 0..self.given.len() {
            let (phi, arg) = self.given[index];
            if program.values[arg].origin == Origin::Phi {
                self.unite(program, phi, arg);
            }
        }
        // Any other value joins the first phi that takes it.
        for &(phi, arg) in &self.given {
            let web = Web::new(find(&mut self.parents, phi).index()).into();
            self.webs[phi] = web;
            if program.values[arg].origin == Origin::Def && self.webs[arg].is_none() {
                self.webs[arg] = web;
            }
        }
    }

    fn unite(&mut self, program: &Program, a: Value, b: Value) {
        let [mut small, mut large] = [a, b].map(|phi| find(&mut self.parents, phi));
        if small == large {
            return;
        }
        if self.rings[small].1 > self.rings[large].1 {
            (small, large) = (large, small);
        }
        let ring = std::iter::successors(Some(small), |&phi| Some(self.rings[phi].0).filter(|&next| next != small));
        let blocks = ring.map(|phi| program.values[phi].block);
        let is_shared = |block| block == program.values[large].block || self.blocks.contains(&(large, block));
        if blocks.clone().take(MOST_TRIED).any(is_shared) {
            return;
        }
        self.blocks.extend(blocks.map(|block| (large, block)));
        let ((after_small, few), (after_large, many)) = (self.rings[small], self.rings[large]);
        (self.rings[small].0, self.rings[large], self.parents[small]) = (after_large, (after_small, few + many), large);
    }

    #[inline]
    pub(super) fn expel(&mut self, value: Value) {
        if self.of(value).is_some() {
            self.webs[value] = None.into();
        }
    }

    /// Notes that `value` is live or written here. If another member of its web `is_live` too, one of them leaves it.
    #[inline]
    pub(super) fn claim(&mut self, program: &Program, value: Value, is_live: impl Fn(Value) -> bool) {
        let Some(web) = self.of(value) else { return };
        let rival = std::mem::replace(&mut self.claimants[web], value.into()).expand();
        if let Some(rival) = rival.filter(|&rival| rival != value && self.of(rival) == Some(web) && is_live(rival)) {
            // The phi of the deepest loop stays.
            let standing = |value: Value| {
                let (data, block) = (program.values[value], &program.blocks[program.values[value].block]);
                (data.origin == Origin::Phi).then_some((block.depth, block.is_header))
            };
            let (stays, leaves) = if standing(value) > standing(rival) { (value, rival) } else { (rival, value) };
            self.claimants[web] = stays.into();
            self.expel(leaves);
        }
    }
}
