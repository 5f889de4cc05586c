//! Settles the names that a run of `-O0` keeps to itself, in one walk that also writes the code.
//!
//! Nothing is in these registers where a run starts or ends (see [`Homes`]). Within it a value stays from its def or its
//! reload to its last use, unless the registers run out: the one that is wanted last then leaves, as Belady would have it.

use cranelift_entity::EntityRef;
use cranelift_entity::packed_option::PackedOption;
use tiedown_mir::entities::Table;
use tiedown_mir::{Bank, PReg, RegSet, Result};

use crate::input::{Block, Constraint, Demands, Node, NodeData, Operand, OperandData, Program, Role, Value, ValueData};
use crate::place::Place;
use crate::registers::{Supply, only};
use crate::rewrite::{Move, Rewriter, Source};
use crate::spill::{Homes, NextUses};

/// The buffers of the walk.
#[derive(Default)]
pub struct Runs {
    /// The register that each value was last in.
    seats: Table<Value, PReg>,
    places: Vec<Place>,
    /// Those of the last node's defs into their homes.
    stores: Vec<Move>,
    moves: Vec<Move>,
    loads: Vec<Move>,
}

/// One walk under way.
struct Walker<'a, 'f> {
    program: &'a Program,
    homes: &'a mut Homes,
    supply: Supply,
    state: Runs,
    out: &'a mut Rewriter<'f>,
    busy: RegSet,
    /// By register, its value and the next use of that.
    occupants: [(Value, Operand); 64],
}

/// What the operands of the node at hand have made of the registers so far.
#[derive(Clone, Copy, Default)]
struct Claims {
    read: RegSet,
    /// Those whose values the run no longer needs.
    ending: RegSet,
    /// Those that no further def may have.
    barred: RegSet,
}

impl Runs {
    /// Assigns the registers of `supply` to values on their ways between `homes`.
    pub fn assign(
        &mut self,
        program: &Program,
        homes: &mut Homes,
        next_uses: &NextUses,
        supply: Supply,
        out: &mut Rewriter<'_>,
    ) -> Result<()> {
        self.seats.grow(program.values.len(), PReg(0));
        let (state, occupants) = (std::mem::take(self), [(Value::new(0), Operand::new(0)); 64]);
        let mut walker = Walker { program, homes, supply, state, out, busy: RegSet::EMPTY, occupants };
        let result = program.blocks.keys().try_for_each(|block| walker.block(block, next_uses));
        *self = walker.state;
        result
    }
}

impl Walker<'_, '_> {
    #[inline(always)]
    fn block(&mut self, block: Block, next_uses: &NextUses) -> Result<()> {
        let (program, data) = (self.program, &self.program.blocks[block]);
        if !data.continues_run {
            self.busy = RegSet::EMPTY;
        }
        self.out.begin_block(block);
        for (node, data) in program.nodes.each(data.nodes) {
            if !self.state.stores.is_empty() {
                self.state.stores.drain(..).for_each(|store| self.out.copy(store));
            }
            self.node(node, data, data.operands().within(next_uses))?;
        }
        for (edge, data) in program.edges.each(data.succs) {
            if data.args.is_empty() && self.state.stores.is_empty() {
                continue;
            }
            // What a terminator defines is stored on its edges.
            self.out.begin_edge();
            self.state.stores.iter().for_each(|&store| self.out.copy(store));
            for (phi, arg) in program.given(edge) {
                let from = self.register_of(arg).map_or_else(|| self.source(arg), Source::from);
                self.state.moves.push(Move { to: self.home(phi), from, bank: program.values[phi].bank });
            }
            // No run goes on into a block with phis.
            self.out.copy_at_once(&mut self.state.moves, self.supply.all());
            self.out.end_edge(edge);
        }
        self.state.stores.clear();
        self.out.end_block(block);
        Ok(())
    }

    #[inline(always)]
    fn register_of(&self, value: Value) -> Option<PReg> {
        let reg = self.state.seats[value];
        (self.occupant(reg).0 == value && self.busy.contains(reg)).then_some(reg)
    }

    #[inline(always)]
    fn occupant(&self, reg: PReg) -> (Value, Operand) {
        self.occupants[usize::from(reg.0 % 64)]
    }

    #[inline(always)]
    fn occupy(&mut self, reg: PReg, value: Value, next: Operand) {
        (self.state.seats[value], self.occupants[usize::from(reg.0 % 64)]) = (reg, (value, next));
        self.busy = self.busy.with(reg);
    }

    #[inline]
    fn home(&self, value: Value) -> Place {
        self.homes.of(value).expect("a value that is in no register has a home")
    }

    /// Where a value is when the run does not hold it.
    #[inline]
    fn source(&self, value: Value) -> Source {
        self.homes.of(value).map_or(Source::Constant(value), Source::Place)
    }

    #[inline(always)]
    fn node(&mut self, node: Node, data: &NodeData, next_uses: &[PackedOption<Operand>]) -> Result<()> {
        let (operands, demands) = (&self.program.operands[data.operands()], self.program.demands_of(data));
        let (defs, mut claims) = (data.defs.len(), Claims::default());
        if self.state.places.len() < operands.len() {
            self.state.places.resize(operands.len(), Place::slot(0));
        }
        if let Some(demands) = demands {
            self.meet(&operands[defs..], &next_uses[defs..], demands);
            claims.barred = demands.taken();
        }
        for index in defs..operands.len() {
            let (operand, next) = (&operands[index], &next_uses[index]);
            let held = self.register_of(operand.value);
            self.state.places[index] = match (held, operand.constraint) {
                (_, Constraint::Fixed(reg)) => {
                    claims.ending |= held.filter(|_| next.is_none()).map_or(RegSet::EMPTY, only);
                    reg.into()
                }
                (Some(reg), _) if !operand.is(Role::SHOWN) => self.read(reg, *operand, *next, &mut claims),
                _ => match self.homes.of(operand.value) {
                    Some(home) if operand.constraint == Constraint::Any || home.as_reg().is_some() => home,
                    _ => {
                        let reg = self.reload(node, *operand, claims.read, demands)?;
                        self.read(reg, *operand, *next, &mut claims)
                    }
                },
            };
        }
        self.busy = match demands {
            Some(demands) if Homes::ends_run(demands) => RegSet::EMPTY,
            Some(demands) => self.busy - claims.ending - demands.destroyed,
            None => self.busy - claims.ending,
        };
        for (index, (def, next)) in operands[..defs].iter().zip(next_uses).enumerate() {
            let home = self.homes.of(def.value);
            let resident = home.and_then(Place::as_reg);
            let reg = match (def.constraint, resident) {
                (Constraint::Fixed(reg), _) => reg,
                (Constraint::Reuse(input), _) => self.reuse(node, input.into(), def.bank, resident, claims)?,
                (_, Some(reg)) => reg,
                _ => self.choose(node, def.bank, *next, claims)?,
            };
            (self.state.places[index], claims.barred) = (reg.into(), claims.barred.with(reg));
            if let Some(to) = home.filter(|&home| home != reg.into()) {
                self.state.stores.push(Move { to, from: reg.into(), bank: def.bank });
            }
            if let (Some(next), None) = (next.expand(), resident) {
                self.occupy(reg, def.value, next);
            }
        }
        self.out.node(node, data.inst, &self.state.places[..operands.len()])
    }

    /// Notes that a use reads `reg`.
    #[inline(always)]
    fn read(&mut self, reg: PReg, operand: OperandData, next: PackedOption<Operand>, claims: &mut Claims) -> Place {
        claims.read = claims.read.with(reg);
        if operand.is(Role::OUTLASTS) {
            claims.barred = claims.barred.with(reg);
        }
        match next.expand() {
            Some(next) => self.occupants[usize::from(reg.0 % 64)].1 = next,
            None => claims.ending = claims.ending.with(reg),
        }
        reg.into()
    }

    /// Brings a use into a register that the node neither reads already nor takes.
    fn reload(&mut self, node: Node, operand: OperandData, read: RegSet, demands: Option<&Demands>) -> Result<PReg> {
        let mut allowed = self.supply.banks[operand.bank] - read;
        if let Some(demands) = demands {
            // A call may destroy them all, though not before it has read them.
            let is_cornered = allowed.is_subset(demands.taken()) && !operand.is(Role::LATE);
            allowed = allowed - if is_cornered { demands.fixed_uses | demands.fixed_defs } else { demands.taken() };
        }
        let reg = match (allowed - self.busy).iter().next() {
            Some(reg) => reg,
            None => self.evict(node, allowed)?,
        };
        self.out.copy(Move { to: reg.into(), from: self.source(operand.value), bank: operand.bank });
        self.occupy(reg, operand.value, Operand::new(0));
        Ok(reg)
    }

    /// A register for a def: the one that its next use is fixed in, or else one that a use leaves, or else any.
    #[inline(always)]
    fn choose(&mut self, node: Node, bank: Bank, next: PackedOption<Operand>, claims: Claims) -> Result<PReg> {
        let allowed = self.supply.banks[bank] - claims.barred;
        let free = allowed - self.busy;
        let hint = next.expand().and_then(|next| self.program.operands.get(next)?.fixed());
        let best = if (free & claims.ending).is_empty() { free } else { free & claims.ending };
        match hint.filter(|&reg| free.contains(reg)).or(best.iter().next()) {
            Some(reg) => Ok(reg),
            None => self.evict(node, allowed - claims.read),
        }
    }

    /// The register of a def that is tied to the operand at `input`, which is copied unless it has ended.
    fn reuse(&mut self, node: Node, input: usize, bank: Bank, home: Option<PReg>, claims: Claims) -> Result<PReg> {
        let from = self.state.places[input];
        let ended = from.as_reg().filter(|&reg| (claims.ending - claims.barred).contains(reg));
        let reg = match home.or(ended) {
            Some(reg) => reg,
            None => self.choose(node, bank, None.into(), Claims { barred: claims.barred | claims.read, ..claims })?,
        };
        self.out.copy(Move { to: reg.into(), from: Source::Place(from), bank });
        self.state.places[input] = reg.into();
        Ok(reg)
    }

    /// Frees the one of `allowed` whose value is wanted last.
    #[cold]
    fn evict(&mut self, node: Node, allowed: RegSet) -> Result<PReg> {
        let reg = allowed.iter().max_by_key(|&reg| self.occupant(reg).1);
        let reg = reg.ok_or_else(|| self.out.too_few_registers(node))?;
        self.vacate(reg);
        Ok(reg)
    }

    /// Whether a value can be had again with no store.
    #[inline]
    fn is_clean(&self, value: Value) -> bool {
        self.homes.of(value).is_some() || self.program.constant(value).is_some()
    }

    fn vacate(&mut self, reg: PReg) {
        let (value, _) = self.occupant(reg);
        if !self.is_clean(value) {
            let ValueData { bank, bytes, .. } = self.program.values[value];
            let to = self.out.area.new_slot(bytes);
            self.homes.add(value, to);
            self.out.copy(Move { to, from: reg.into(), bank });
        }
        self.busy = self.busy - only(reg);
    }

    /// Moves all else out of the registers that a node takes, and its fixed uses into theirs.
    #[inline(never)]
    fn meet(&mut self, uses: &[OperandData], next_uses: &[PackedOption<Operand>], demands: &Demands) {
        let (mut wanted, mut passed, mut in_place) = (RegSet::EMPTY, RegSet::EMPTY, RegSet::EMPTY);
        for (&OperandData { value, bank, role, constraint }, next) in uses.iter().zip(next_uses) {
            match (constraint, self.register_of(value)) {
                (Constraint::Fixed(to), Some(from)) => {
                    match from == to {
                        true => in_place = in_place.with(to),
                        false => self.state.moves.push(Move { to: to.into(), from: from.into(), bank }),
                    }
                    passed |= if next.is_none() { only(from) } else { RegSet::EMPTY };
                }
                (Constraint::Fixed(to), None) => {
                    self.state.loads.push(Move { to: to.into(), from: self.source(value), bank });
                }
                (_, Some(reg)) if !role.contains(Role::SHOWN) => wanted = wanted.with(reg),
                _ => {}
            }
        }
        self.busy = wanted | if Homes::ends_run(demands) { RegSet::EMPTY } else { self.busy - passed };
        for reg in (self.busy & (demands.destroyed | (demands.fixed_uses - in_place))).iter() {
            let (value, next) = self.occupant(reg);
            let bank = self.program.values[value].bank;
            match (self.supply.banks[bank] - self.busy - demands.taken()).iter().next() {
                Some(to) if wanted.contains(reg) || !self.is_clean(value) => {
                    self.state.moves.push(Move { to: to.into(), from: reg.into(), bank });
                    self.busy = self.busy - only(reg);
                    self.occupy(to, value, next);
                }
                _ => self.vacate(reg),
            }
        }
        self.out.copy_at_once(&mut self.state.moves, self.supply.all() - self.busy - in_place);
        self.state.loads.drain(..).for_each(|load| self.out.copy(load));
    }
}
