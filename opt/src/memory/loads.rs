//! Gives a load the value that earlier loads and stores left, on every path to it, and merges calls that only compute.
//! Where a few rarer paths have no value, such as a loop's entry or a cold call, it loads on those instead.
//!
//! Needs generic MIR, and changes no edge. A load whose address was met before, or stays the same round a loop, is
//! searched back from for a bounded number of steps. A load that may fault merges like any other: had it faulted, so would the earlier access.

use std::hash::BuildHasher;

use tiedown_mir::analysis::Flow;
use tiedown_mir::collections::SparseMap;
use tiedown_mir::entities::Table;
use tiedown_mir::ssa::{Ssa, Variable};
use tiedown_mir::{
    Block, Changed, FastHasher, Flags, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Region, Result, Stage,
};

use super::alias::Location;
use super::{Aliasing, Reader};
use crate::scalar::aliases::Aliases;

/// How many accesses, calls and edges one search may pass, how many on average, and how many a function gets besides.
const FUEL: u32 = 200;
const AVERAGE_FUEL: u32 = 12;
const FIRST_FUEL: u32 = 1500;
/// The average in a loop with at most so many blocks, where a load costs most.
const LOOP_FUEL: u32 = 60;
const SMALL_LOOP: usize = 64;
/// How many loads may take the place of one, and how often they may run, as a share of how often it did.
const MAX_ADDED: usize = 4;
const MAX_SHARE: f32 = 0.7;
/// Values are merged on the way to a load only where at most so many edges meet. A wider join is an interpreter's
/// dispatch, where every handler's load would get a phi of its own and every handler would pay for them all.
const MAX_JOIN: usize = 8;

/// The `forward-loads` pass.
#[derive(Default)]
pub struct ForwardLoads {
    only_in_loops: bool,
    /// The hash of each load's and store's address, once it has been passed.
    hashes: Table<Inst, Option<u32>>,
    /// A bit for each hash that has been met.
    met: Vec<u64>,
    aliases: Aliases,
    aliasing: Aliasing,
    /// The accesses, calls and other writers of each block, as a list from its end.
    last: Table<Block, Inst>,
    previous: Table<Inst, Inst>,
    is_visited: Table<Inst, bool>,
    /// What the search at hand found at the end of each block, and those blocks in order.
    ends: SparseMap<Block, End>,
    searched: Vec<Block>,
    /// The blocks that get a new load, each with whether the old one is sure to follow.
    added: Vec<(Block, bool)>,
    replaced: Vec<(Inst, Replacement)>,
    ssa: Ssa,
    /// What earlier searches have left over.
    fuel: u32,
}

#[derive(Clone, Copy)]
enum Replacement {
    Value(Operand),
    Merge(Variable),
}

/// What searching back through one block finds.
#[derive(Clone, Copy, PartialEq)]
enum Found {
    Value(Operand),
    /// The instruction itself, by way of a cycle.
    Itself,
    Change,
    Nothing,
}

#[derive(Clone, Copy)]
struct End {
    found: Found,
    /// Whether a value arrives on some path, and whether on some path none does.
    some: bool,
    lacks: bool,
    is_covered: bool,
}

impl End {
    fn new(found: Found) -> End {
        let some = matches!(found, Found::Value(_) | Found::Itself);
        End { found, some, lacks: found == Found::Change, is_covered: false }
    }
}

/// The search for one instruction.
struct Search {
    inst: Inst,
    reader: Reader,
    /// The program's writes are passed, so only another invariant load will do.
    is_invariant: bool,
    fuel: u32,
}

impl Pass for ForwardLoads {
    fn name(&self) -> &'static str {
        if self.only_in_loops { "forward-loop-loads" } else { "forward-loads" }
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if f.has_statepoints() || f.sites.values().any(|site| site.returns_twice) {
            return Ok(Changed::Nothing);
        }
        let flow = cx.analyses.frequencies(f);
        self.aliasing.compute(f, &flow.cfg);
        self.last.reset(f.blocks.len(), Inst::NONE);
        self.previous.reset(f.num_insts(), Inst::NONE);
        self.is_visited.reset(f.num_insts(), false);
        self.ssa.clear();
        self.fuel = FIRST_FUEL;
        self.hashes.reset(f.num_insts(), None);
        tiedown_mir::refill(&mut self.met, (f.num_insts() / 8 + 1).next_power_of_two(), 0);
        for &block in flow.cfg.rpo() {
            for &inst in f.insts(block) {
                if f.opcode(inst) == Opcode::LOAD || f.may_write(inst) {
                    self.previous[inst] = std::mem::replace(&mut self.last[block], inst);
                }
            }
        }
        for &block in flow.loops.order() {
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                if !self.is_visited[inst] && self.is_worth_a_search(f, flow, inst) {
                    self.visit(f, flow, inst);
                }
                self.is_visited[inst] = true;
            }
        }
        if self.replaced.is_empty() {
            return Ok(Changed::Nothing);
        }
        for &(inst, replacement) in &self.replaced {
            let (def, ty) = (f.defs(inst)[0], f.type_of(f.defs(inst)[0]));
            let value = if let Replacement::Value(value) = replacement { value } else { Operand::Undef(ty) };
            f.replace(inst, if f.type_of(value) == ty { Opcode::COPY } else { Opcode::BITCAST }, &[def, value]);
            f[inst].flags = Flags::NONE;
            if let Replacement::Merge(variable) = replacement {
                self.ssa.rewrite_use(f, variable, inst, 1);
            }
        }
        self.ssa.solve(f);
        self.aliases.clear();
        for (inst, _) in self.replaced.drain(..) {
            self.aliases.apply(f, inst);
            if f.opcode(inst) == Opcode::COPY && !matches!(f.uses(inst)[0], Operand::Undef(_)) {
                self.aliases.set(f.result(inst), f.uses(inst)[0]);
            }
        }
        self.aliases.apply_everywhere(f);
        Ok(Changed::Instructions)
    }
}

impl ForwardLoads {
    /// The `forward-loop-loads` pass, for when only loops have changed. It takes only loads that a loop repeats.
    pub fn in_loops() -> ForwardLoads {
        ForwardLoads { only_in_loops: true, ..ForwardLoads::default() }
    }

    /// Notes the address of an access, and tells whether `inst` is a load or call whose result may be known.
    #[inline]
    fn is_worth_a_search(&mut self, f: &MachineFunction, flow: &Flow, inst: Inst) -> bool {
        let (opcode, innermost) = (f.opcode(inst), flow.loops.innermost(f[inst].block()));
        let location = match opcode {
            _ if self.only_in_loops && innermost.is_none() => return false,
            Opcode::LOAD | Opcode::STORE => self.aliasing.location(f, inst),
            Opcode::MEMSET => self.aliasing.bulk_location(f, inst, 0),
            _ => return opcode == Opcode::CALL && !f.is_safepoint(inst),
        };
        let Location { place, index, .. } = location;
        // A fill stands for every offset from its base.
        let hash = |offset: Option<i64>| (FastHasher::default().hash_one((place.base, index, offset)) >> 32) as u32;
        let own = hash((opcode != Opcode::MEMSET).then_some(place.offset));
        let words = self.met.len();
        let bit = |hash: u32| ((hash as usize / 64) & (words - 1), 1u64 << (hash % 64));
        let is_met = |(word, bit): (usize, u64)| self.met[word] & bit != 0;
        let was_met = is_met(bit(own)) || f.contains(Opcode::MEMSET) && is_met(bit(hash(None)));
        self.met[bit(own).0] |= bit(own).1;
        self.hashes[inst] = (opcode != Opcode::MEMSET).then_some(own);
        let is_repeated = innermost.is_some_and(|this| {
            let mut parts = place.base.vreg().into_iter().chain(index.map(|index| index.0));
            parts.all(|vreg| !flow.loops.contains(this, f[f.vregs[vreg].def].block()))
        });
        opcode == Opcode::LOAD && (is_repeated || was_met && !self.only_in_loops)
    }

    fn visit(&mut self, f: &mut MachineFunction, flow: &Flow, inst: Inst) {
        let Some(reader) = self.aliasing.reader(f, inst) else { return };
        let may_be_invariant = f[inst].flags.region.is_invariant();
        let innermost = flow.loops.innermost(f[inst].block());
        let is_hot = innermost.is_some_and(|this| flow.loops.blocks(this).len() <= SMALL_LOOP);
        let mut attempt = |reader, is_invariant| {
            let available = self.fuel.saturating_add(if is_hot { LOOP_FUEL } else { AVERAGE_FUEL });
            let mut search = Search { inst, reader, is_invariant, fuel: available.min(FUEL) };
            let found = self.search(f, flow, &mut search);
            self.fuel = available.saturating_sub(FUEL) + search.fuel;
            found
        };
        let found =
            may_be_invariant.then(|| attempt(reader.unwritten(), true)).flatten().or_else(|| attempt(reader, false));
        if let Some(Replacement::Value(value)) = found
            && f.type_of(value) == f.type_of(f.defs(inst)[0])
        {
            self.aliasing.equate(f.result(inst), value);
        }
        self.replaced.extend(found.map(|found| (inst, found)));
    }

    fn search(&mut self, f: &mut MachineFunction, flow: &Flow, search: &mut Search) -> Option<Replacement> {
        let (inst, home) = (search.inst, f[search.inst].block());
        match self.scan(f, search, home, self.previous[inst]) {
            Found::Value(value) => return Some(Replacement::Value(value)),
            Found::Nothing => self.explore(f, flow, search)?,
            _ => return None,
        }
        let ty = f.type_of(f.defs(inst)[0]);
        let preds = || flow.cfg.preds(home).iter().filter(|&&pred| flow.cfg.is_reachable(pred));
        let mut values = self.searched.iter().filter_map(|&block| self.value_at(block));
        if preds().all(|&pred| !self.end(pred).lacks) {
            let first = values.clone().next()?;
            if values.clone().all(|value| value == first) {
                return Some(Replacement::Value(first));
            }
        }
        (search.reader.location.is_some() && values.all(|value| f.type_of(value) == ty)).then_some(())?;
        let is_wide = |block| self.end(block).found == Found::Nothing && flow.cfg.preds(block).len() > MAX_JOIN;
        (!self.searched.iter().any(|&block| block != home && is_wide(block))).then_some(())?;

        self.added.clear();
        let is_certain = !has_exit(f, f.insts(home).iter().rev().skip_while(|&&other| other != inst).skip(1));
        preds().try_for_each(|&pred| self.cover(f, flow, pred, is_certain))?;
        let cost: f32 = self.added.iter().map(|&(block, _)| flow.frequencies.block(block)).sum();
        let is_right = |&(block, is_certain): &(Block, bool)| self.may_load_in(f, flow, search, block, is_certain);
        (cost <= MAX_SHARE * flow.frequencies.block(home) && self.added.iter().all(is_right)).then_some(())?;

        let variable = self.ssa.variable(ty, None);
        for &block in &self.searched {
            self.value_at(block).into_iter().for_each(|value| self.ssa.define(variable, block, value));
        }
        for index in 0..self.added.len() {
            let (block, is_certain) = self.added[index];
            let value = self.load_in(f, inst, block, is_certain);
            self.ssa.define(variable, block, value);
        }
        Some(Replacement::Merge(variable))
    }

    fn end(&self, block: Block) -> End {
        self.ends.get(block).copied().unwrap_or(End::new(Found::Change))
    }

    fn value_at(&self, block: Block) -> Option<Operand> {
        if let Found::Value(value) = self.end(block).found { Some(value) } else { None }
    }

    /// Searches back from the start of the instruction's block. Gives `None` if no path has a value.
    fn explore(&mut self, f: &MachineFunction, flow: &Flow, search: &mut Search) -> Option<()> {
        let preds = |block| flow.cfg.preds(block).iter().copied().filter(|&pred| flow.cfg.is_reachable(pred));
        self.ends.clear();
        self.searched.clear();
        let (mut open, mut next) = (Some(f[search.inst].block()), 0);
        while let Some(block) = open {
            search.fuel = search.fuel.saturating_sub(flow.cfg.preds(block).len() as u32);
            if search.fuel == 0 {
                (next > 0).then_some(())?;
                self.ends.insert(block, End::new(Found::Change));
            } else {
                for pred in preds(block) {
                    if self.ends.get(pred).is_none() {
                        let found = self.scan(f, search, pred, self.last[pred]);
                        self.ends.insert(pred, End::new(found));
                        self.searched.push(pred);
                    }
                }
            }
            let skipped = self.searched[next..].iter().position(|&it| self.end(it).found == Found::Nothing);
            next += skipped.map_or(0, |skipped| skipped + 1);
            open = skipped.map(|_| self.searched[next - 1]);
        }
        self.searched.iter().any(|&block| self.end(block).some).then_some(())?;
        let mut is_settled = false;
        while !std::mem::replace(&mut is_settled, true) {
            for &block in self.searched.iter().rev() {
                let old = self.end(block);
                if old.found == Found::Nothing {
                    let any = |test: fn(End) -> bool| preds(block).any(|pred| test(self.end(pred)));
                    let new = End { some: any(|end| end.some), lacks: any(|end| end.lacks), ..old };
                    is_settled &= (new.some, new.lacks) == (old.some, old.lacks);
                    self.ends.insert(block, new);
                }
            }
        }
        Some(())
    }

    /// Searches `block` back from `from`.
    fn scan(&self, f: &MachineFunction, search: &mut Search, block: Block, from: Inst) -> Found {
        // A load that is yet to be visited may itself be replaced, so an older value is better.
        let mut fallback = None;
        let mut inst = from;
        while inst != Inst::NONE {
            if inst == search.inst {
                return Found::Itself;
            }
            search.fuel = search.fuel.saturating_sub(1);
            let is_elsewhere = self.hashes[inst].zip(self.hashes[search.inst]).is_some_and(|(a, b)| a != b);
            match if is_elsewhere { None } else { self.value_from(f, search, inst) } {
                Some(value) if self.is_visited[inst] || f.opcode(inst) != f.opcode(search.inst) => {
                    return Found::Value(value);
                }
                Some(value) => fallback = Some(value),
                None if search.fuel == 0 => break,
                None if f.may_write(inst) && self.aliasing.may_change(f, inst, &search.reader) => break,
                None => {}
            }
            inst = self.previous[inst];
        }
        // Above the def of an operand, the same names mean other values.
        let is_defined_here = |value: Operand| value.vreg().is_some_and(|vreg| f[f.vregs[vreg].def].block() == block);
        let stops = match search.reader.location {
            Some(at) => is_defined_here(at.place.base) || at.index.is_some_and(|index| is_defined_here(index.0.into())),
            None => f.uses(search.inst).iter().any(|&value| is_defined_here(self.aliasing.resolve(value))),
        };
        match inst != Inst::NONE || stops || block == f.entry() {
            true => fallback.map_or(Found::Change, Found::Value),
            false => Found::Nothing,
        }
    }

    /// The result that the instruction would have just after `other`, if that shows it.
    fn value_from(&self, f: &MachineFunction, search: &Search, other: Inst) -> Option<Operand> {
        let (opcode, ty) = (f.opcode(other), f.type_of(f.defs(search.inst)[0]));
        let Some(wanted) = &search.reader.location else {
            let operands = |call| f.uses(call)[1..].iter().map(|&value| self.aliasing.resolve(value));
            let is_same = opcode == Opcode::CALL
                && f.callee(other)?.0 == f.callee(search.inst)?.0
                && f.defs(other).iter().map(|&def| f.type_of(def)).eq([ty])
                && operands(other).eq(operands(search.inst));
            return is_same.then(|| self.aliasing.resolve(f.result(other).into()));
        };
        let flags = f[other].flags;
        // An access that goes on after its fault may not have happened.
        let is_plain = !flags.volatile && flags.ordering == Default::default() && flags.trap != Some(Flags::CONTINUES);
        (is_plain && (!search.is_invariant || opcode == Opcode::LOAD && flags.region.is_invariant())).then_some(())?;
        if opcode == Opcode::MEMSET && f.uses(other)[1].number() == Some(0) && f.uses(other)[2].number() < Some(1 << 31)
        {
            let is_known = f.uses(other)[2].number() >= Some(0);
            return (is_known && self.aliasing.bulk_location(f, other, 0).covers(wanted))
                .then_some(Operand::Const(ty, 0));
        }
        let value = matches!(opcode, Opcode::LOAD | Opcode::STORE).then(|| f.operands(other)[0].plain())?;
        let (found, is_number) = (f.type_of(value), |ty: tiedown_mir::Type| !ty.is_ref() && !ty.is_vector());
        let is_same = f.bits(found) == f.bits(ty) && (found == ty || is_number(found) && is_number(ty));
        (is_same && self.aliasing.location(f, other).covers(wanted)).then_some(())?;
        // A load gives one value, and a base if that is a reference.
        let is_whole = match value {
            Operand::Undef(_) => false,
            Operand::Reg(reg) => !ty.is_ref() || f.opcode(f.vregs[reg.vreg].def).yields_bases(),
            _ => !ty.is_ref() || value.number() == Some(0),
        };
        is_whole.then(|| self.aliasing.resolve(value))
    }

    /// Sees to it that the end of `block` has a value, by choosing where to load. `is_certain` says that the instruction
    /// is sure to run once the successor that leads to it is entered.
    fn cover(&mut self, f: &MachineFunction, flow: &Flow, block: Block, is_certain: bool) -> Option<()> {
        let (end, is_certain) = (self.end(block), is_certain && flow.cfg.succs(block).len() == 1);
        if !end.lacks || end.is_covered {
            return Some(());
        }
        self.ends.insert(block, End { is_covered: true, ..end });
        if end.found != Found::Nothing || !end.some {
            self.added.push((block, is_certain));
            return (self.added.len() <= MAX_ADDED).then_some(());
        }
        let is_certain = is_certain && !has_exit(f, f.insts(block).iter().rev().skip(1));
        let mut preds = flow.cfg.preds(block).iter().filter(|&&pred| flow.cfg.is_reachable(pred));
        preds.try_for_each(|&pred| self.cover(f, flow, pred, is_certain))
    }

    /// Whether the load can be repeated at the end of `block`.
    fn may_load_in(&self, f: &MachineFunction, flow: &Flow, search: &Search, block: Block, is_certain: bool) -> bool {
        let (inst, address) = (search.inst, self.aliasing.resolve(f.uses(search.inst)[0]));
        let is_above = |other: Block| flow.dominators.dominates(other, block);
        // An object that is held stays, and so does a field that has been read. But its kind may change unless it is marked.
        let is_a_field = f.type_of(address).is_ref()
            && search.reader.location.is_some_and(|location| location.index.is_none())
            && (!f.type_of(f.defs(inst)[0]).is_ref() || f[inst].flags.region.bare() != Region::ANY)
            && is_above(f[inst].block());
        !search.is_invariant
            && !f.effects(inst).exits
            && matches!(f.opcode(f.terminator(block)), Opcode::JUMP | Opcode::BRANCH)
            && address.vreg().is_none_or(|vreg| is_above(f[f.vregs[vreg].def].block()))
            && (is_certain || is_a_field || !f.effects(inst).control_dependent)
    }

    fn load_in(&mut self, f: &mut MachineFunction, inst: Inst, block: Block, is_certain: bool) -> Operand {
        let (result, mut flags) = (f.new_vreg_like(f.result(inst)), f[inst].flags);
        if !is_certain {
            flags = Flags { region: flags.region.bare(), value_bits: 0, unchecked: false, ..flags };
        }
        let operands = [Operand::def(result), self.aliasing.resolve(f.uses(inst)[0]), f.uses(inst)[1]];
        let load = f.new_inst(Opcode::LOAD, &operands, flags, f[inst].pos);
        f.insert(block, f.insts(block).len() - 1, load);
        self.previous.grow(f.num_insts(), Inst::NONE);
        self.previous[load] = std::mem::replace(&mut self.last[block], load);
        self.is_visited.grow(f.num_insts(), true);
        self.hashes.grow(f.num_insts(), self.hashes[inst]);
        result.into()
    }
}

/// Whether control may leave among these instructions. A long run of them counts as if it did.
fn has_exit<'a>(f: &MachineFunction, insts: impl Iterator<Item = &'a Inst>) -> bool {
    insts.enumerate().any(|(index, &inst)| index > FUEL as usize || f.effects(inst).exits)
}
