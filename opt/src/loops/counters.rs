//! Rewrites what a loop computes from its counters as counters of their own: a narrow one that is extended for addresses
//! becomes as wide as a pointer, and a product with an invariant becomes a running sum.
//!
//! Needs generic MIR with preheaders, and changes no edge. A counter is widened only if it is proved never to wrap.

use tiedown_mir::analysis::{Flow, Loop};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Block, Changed, Flags, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, SharedSort, Stage, Type,
    VReg,
};

use super::{has_loops, preheader};
use crate::checks::{Counter, Query, Ranges, Sign, offset, promised};
use crate::legalise::parts::Output;

/// A loop with more phis gets no running sum, which would take another register.
const MAX_PHIS: usize = 4;

/// The `rewrite-counters` pass.
#[derive(Default)]
pub struct RewriteCounters {
    ranges: Ranges,
    /// By phi.
    counters: Table<VReg, Option<Known>>,
    rewrites: Vec<(Inst, Rewrite)>,
    /// New instructions, each with the one that it goes before.
    added: Vec<(Inst, Inst)>,
    out: Output,
}

#[derive(Clone, Copy)]
struct Known {
    phi: Inst,
    counter: Counter,
    this: Loop,
    entry: Block,
    /// The readings in which it never wraps, once that has been asked.
    is_exact: Option<[bool; 2]>,
    /// The wide phi and its next value, and the reading that they have.
    wide: Option<(Operand, Operand, Sign)>,
}

#[derive(Clone, Copy)]
enum Rewrite {
    /// An extension of the counter with this term, which is exact in the readings of the counter that are set.
    Extension(VReg, Term, [bool; 2]),
    Product(VReg, Operand),
}

/// What is done to a counter before it is extended.
#[derive(Clone, Copy)]
enum Term {
    Offset(i64),
    /// An `add` or `sub` of it and an invariant, with the invariant's place among the operands.
    Invariant(Inst, usize),
}

impl Pass for RewriteCounters {
    fn name(&self) -> &'static str {
        "rewrite-counters"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        if !has_loops(f, cx) {
            return Ok(Changed::Nothing);
        }
        let flow = cx.analyses.frequencies(f);
        self.find(f, flow);
        if self.rewrites.is_empty() {
            return Ok(Changed::Nothing);
        }
        // Products read the narrow counters, so they go first.
        self.rewrites.order_by_key(|rewrite| matches!(rewrite.1, Rewrite::Extension(..)));
        for index in 0..self.rewrites.len() {
            match self.rewrites[index] {
                (inst, Rewrite::Product(counter, factor)) => self.reduce(f, inst, counter, factor),
                (inst, Rewrite::Extension(counter, term, readings)) => self.widen(f, inst, counter, term, readings),
            };
        }
        self.place_added(f);
        Ok(Changed::Instructions)
    }
}

impl RewriteCounters {
    fn find(&mut self, f: &MachineFunction, flow: &Flow) {
        self.counters.reset(f.vregs.len(), None);
        self.rewrites.clear();
        for this in flow.loops.iter() {
            let Some(entry) = preheader(f, flow, this) else { continue };
            for &phi in f.phis(flow.loops.header(this)) {
                let counter = Counter::of(f, &flow.dominators, phi).filter(|it| f.opcode(it.next) == Opcode::ADD);
                self.counters[f.result(phi)] =
                    counter.map(|counter| Known { phi, counter, this, entry, is_exact: None, wide: None });
            }
        }
        for &block in flow.loops.order().iter().filter(|&&block| flow.loops.depth(block) > 0) {
            let found = |&inst| Some((inst, rewrite_of(f, flow, &self.counters, inst)?));
            self.rewrites.extend(f.insts(block).iter().filter_map(found));
        }
        if !self.rewrites.iter().any(|rewrite| matches!(rewrite.1, Rewrite::Extension(..))) {
            return;
        }
        let is_header = |block| flow.loops.headed_by(block).is_some();
        let query = self.ranges.of_blocks(f, &flow.cfg, &flow.dominators, is_header);
        for (inst, rewrite) in &mut self.rewrites {
            if let Rewrite::Extension(counter, term, readings) = rewrite
                && let Some(known) = &mut self.counters[*counter]
            {
                known.is_exact.get_or_insert_with(|| Sign::BOTH.map(|sign| query.counted(known.phi, sign).is_some()));
                *readings = exact_readings(f, &query, *inst, *counter, *term);
            }
        }
    }

    /// Makes an instruction to go before `place`.
    fn add(&mut self, f: &mut MachineFunction, place: Inst, opcode: Opcode, ty: Type, uses: &[Operand]) -> Operand {
        self.out.pos = f[place].pos;
        let value = self.out.value(f, opcode, ty, uses, Flags::NONE);
        self.added.extend(self.out.insts.drain(..).map(|inst| (place, inst)));
        value
    }

    /// A phi that starts as `first` and gains `step` whenever the counter is stepped, and its next value.
    fn add_counter(
        &mut self,
        f: &mut MachineFunction,
        known: Known,
        first: Operand,
        step: Operand,
    ) -> (Operand, Operand) {
        let (ty, header) = (f.type_of(first), f[known.phi].block());
        let result = f.new_vreg(ty);
        let next = self.add(f, known.counter.next, Opcode::ADD, ty, &[result.into(), step]);
        let entry = |(_, pred)| [if pred == known.entry { first } else { next }, Operand::block(pred)];
        let operands: Vec<_> =
            [Operand::def(result)].into_iter().chain(f.incoming(known.phi).flat_map(entry)).collect();
        let phi = f.new_inst(Opcode::PHI, &operands, Flags::NONE, f[known.phi].pos);
        f.insert(header, 0, phi);
        (result.into(), next)
    }

    fn reduce(&mut self, f: &mut MachineFunction, inst: Inst, counter: VReg, factor: Operand) -> Option<()> {
        let known = self.counters[counter].filter(|known| f.phis(f[known.phi].block()).len() <= MAX_PHIS)?;
        let (ty, before) = (f.vregs[counter].ty, f.terminator(known.entry));
        let first = self.add(f, before, Opcode::MUL, ty, &[first_value(f, known)?, factor]);
        let step = self.add(f, before, Opcode::MUL, ty, &[factor, f.constant(ty, known.counter.step)]);
        let (sum, _) = self.add_counter(f, known, first, step);
        f.replace(inst, Opcode::COPY, &[f.defs(inst)[0], sum]);
        f[inst].flags = Flags::NONE;
        Some(())
    }

    fn widen(
        &mut self,
        f: &mut MachineFunction,
        inst: Inst,
        counter: VReg,
        term: Term,
        readings: [bool; 2],
    ) -> Option<()> {
        let (known, word) = (self.counters[counter]?, f.word);
        let (wide, next, sign) = match known.wide {
            Some(wide) => wide,
            None => {
                let is_exact = known.is_exact?;
                let sign = Sign::BOTH.into_iter().rev().find(|&it| is_exact[it as usize] && readings[it as usize])?;
                let extension = if sign == Sign::Signed { Opcode::SEXT } else { Opcode::ZEXT };
                let first = self.add(f, f.terminator(known.entry), extension, word, &[first_value(f, known)?]);
                let (wide, next) = self.add_counter(f, known, first, f.constant(word, known.counter.step));
                f.replace(known.counter.next, Opcode::TRUNC, &[f.defs(known.counter.next)[0], next]);
                f[known.counter.next].flags = Flags::NONE;
                // It is moved below the phis when the new instructions are placed.
                f.replace(known.phi, Opcode::TRUNC, &[f.defs(known.phi)[0], wide]);
                self.counters[counter] = Some(Known { wide: Some((wide, next, sign)), ..known });
                (wide, next, sign)
            }
        };
        readings[sign as usize].then_some(())?;
        let (def, reads_next) = (f.defs(inst)[0], f.uses(inst)[0] == f.result(known.counter.next).into());
        match term {
            _ if reads_next => f.replace(inst, Opcode::COPY, &[def, next]),
            Term::Offset(by) => f.replace(inst, Opcode::ADD, &[def, wide, Operand::Const(word, by)]),
            Term::Invariant(sum, place) => {
                let mut operands = [def, wide, wide];
                operands[1 + place] = self.add(f, f.terminator(known.entry), Opcode::SEXT, word, &[f.uses(sum)[place]]);
                f.replace(inst, f.opcode(sum), &operands);
            }
        }
        Some(())
    }

    fn place_added(&mut self, f: &mut MachineFunction) {
        self.added.order_by_key(|added| added.0);
        for index in 0..f.layout.len() {
            let (block, insts) = (f.layout[index], &mut self.out.insts);
            for &inst in f.insts(block) {
                let from = self.added.partition_point(|added| added.0 < inst);
                insts.extend(self.added[from..].iter().take_while(|added| added.0 == inst).map(|added| added.1));
                insts.push(inst);
            }
            insts.order_by_key(|&inst| f.opcode(inst) != Opcode::PHI);
            f.set_insts(block, insts);
            insts.clear();
        }
        self.added.clear();
    }
}

fn first_value(f: &MachineFunction, known: Known) -> Option<Operand> {
    f.incoming(known.phi).find(|entry| entry.1 == known.entry).map(|entry| entry.0)
}

/// The readings of a counter in which the extension `inst` is the sum of that number and `term`.
fn exact_readings(f: &MachineFunction, query: &Query<'_>, inst: Inst, counter: VReg, term: Term) -> [bool; 2] {
    let (value, at, is_signed) = (f.uses(inst)[0], f[inst].block().into(), f.opcode(inst) == Opcode::SEXT);
    let is_non_negative = |value| query.at(value, at).is_some_and(|range| range.is_non_negative());
    let is_either = is_non_negative(value);
    let sum = value.vreg().filter(|&vreg| vreg != counter).map(|vreg| f.vregs[vreg].def);
    Sign::BOTH.map(|sign| match term {
        Term::Offset(_) => {
            (is_either || (sign == Sign::Signed) == is_signed) && sum.is_none_or(|sum| query.is_exact(sum, sign, at))
        }
        Term::Invariant(..) => (is_either || is_signed) && (sign == Sign::Signed || is_non_negative(counter.into())),
    })
}

/// What may be done for an instruction in a loop.
fn rewrite_of(f: &MachineFunction, flow: &Flow, counters: &Table<VReg, Option<Known>>, inst: Inst) -> Option<Rewrite> {
    let block = f[inst].block();
    let counter_of = |value: Operand| {
        counters[value.vreg()?]
            .filter(|known| flow.loops.contains(known.this, block))
            .map(|known| (f.result(known.phi), known))
    };
    let is_above = |vreg: VReg, known: Known| flow.dominators.dominates(f[f.vregs[vreg].def].block(), known.entry);
    match (f.opcode(inst), f.uses(inst)) {
        (Opcode::ZEXT | Opcode::SEXT, &[value]) if f.type_of(f.defs(inst)[0]) == f.word => {
            let (from, by) = offset(f, value).unwrap_or((value, 0));
            if let Some((counter, _)) = counter_of(from) {
                return Some(Rewrite::Extension(counter, Term::Offset(by), [false; 2]));
            }
            let sum = f.vregs[value.vreg()?].def;
            promised(f, sum).filter(|_| f.opcode(sum) != Opcode::MUL)?;
            [0, 1].into_iter().find_map(|place| {
                let (counter, known) = counter_of(f.uses(sum)[1 - place])?;
                let is_invariant = f.uses(sum)[place].vreg().is_none_or(|vreg| is_above(vreg, known));
                is_invariant.then_some(Rewrite::Extension(counter, Term::Invariant(sum, place), [false; 2]))
            })
        }
        (Opcode::MUL, &[a, b]) => [(a, b), (b, a)].into_iter().find_map(|(value, factor)| {
            let (counter, known) = counter_of(value)?;
            let is_invariant = match factor {
                Operand::Reg(reg) => is_above(reg.vreg, known),
                // A smaller factor is a shift and an addition or two.
                _ => factor.number().is_some_and(|factor| factor.unsigned_abs() > 128 && factor.count_ones() > 1),
            };
            let runs_always = flow.loops.innermost(block) == Some(known.this)
                && flow.dominators.dominates(block, f[known.counter.next].block());
            (is_invariant && runs_always).then_some(Rewrite::Product(counter, factor))
        }),
        _ => None,
    }
}
