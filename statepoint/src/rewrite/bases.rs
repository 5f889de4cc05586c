//! Base inference: finds the object that each reference moves with.
//!
//! Stripping offsets takes a reference to its *origin*: a base, null, or a merge (a phi, a select or a `derive`).
//! A merge of nothing but bases is a base itself. Any other merge has the base of its inputs if they agree, and
//! otherwise a twin that merges their bases, which is made only when someone asks for it.
//!
//! Constants and whatever is derived from them have the base null, and so never move. A cast to `ref` is always a base.
//! So is a merge of bases and tagged immediates, in a function that says that its references have tags.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;

use cranelift_entity::PrimaryMap;
use tiedown_mir::analysis::{Cfg, Merges, Node};
use tiedown_mir::collections::Groups;
use tiedown_mir::entities::Table;
use tiedown_mir::{Error, FastHasher, FastMap, Flags, Inst, MachineFunction, Opcode, Operand, Result, Type, VReg};

use super::safepoint;

const NULL: Operand = Operand::Const(Type::REF, 0);
/// No address is this close to zero.
const MAX_IMMEDIATE: u64 = 4096;

/// A distance of `index + constant` bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Offset {
    pub(super) index: Option<VReg>,
    pub(super) constant: i64,
}

impl Offset {
    const ZERO: Offset = Offset { index: None, constant: 0 };

    fn plus(self, f: &MachineFunction, bytes: Operand) -> Option<Offset> {
        match bytes {
            Operand::Const(_, bytes) => Some(self.plus_constant(f, bytes)),
            Operand::Reg(reg) if self.index.is_none() => Some(Offset { index: Some(reg.vreg), ..self }),
            _ => None,
        }
    }

    fn plus_constant(self, f: &MachineFunction, bytes: i64) -> Offset {
        Offset { constant: f.word.wrap(self.constant.wrapping_add(bytes), f.word), ..self }
    }
}

/// How a pointer came from its origin.
#[derive(Clone, Copy)]
struct Trace {
    origin: Node,
    offset: Option<Offset>,
}

/// How far an origin is from its base.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Distance {
    Unseen,
    Always(i64),
    Varies,
}

struct Origin {
    vreg: VReg,
    distance: Distance,
    /// A merge's part of [`Bases::edges`].
    edges: Range<u32>,
    /// For a select, how many safepoints come before it.
    epoch: u32,
    /// The origin that stands for its base.
    leader: Node,
    /// A leader's base, once it exists.
    base: VReg,
}

#[derive(Default)]
pub(super) struct Bases {
    traces: Table<VReg, Trace>,
    /// The value that a register is only another name for.
    aliases: Table<VReg, Operand>,
    origins: PrimaryMap<Node, Origin>,
    merges: Vec<Node>,
    /// Each input of each merge.
    edges: Vec<(Node, Trace)>,
    edges_from: Groups<Node, (Node, Trace)>,
    solver: Merges,
    by_inputs: FastMap<u64, Node>,
    any_derived: bool,
    /// The `base_of` instructions.
    questions: Vec<Inst>,
    work: Vec<Node>,
    operands: Vec<Operand>,
    /// The merge of bases that was made for a merge, and is in no block yet.
    twins: Table<VReg, Inst>,
}

fn null_origin() -> Node {
    Node::from_u32(1)
}

/// Whether `value` is a constant that a collector can be shown, as it would be if that were loaded from a field.
fn is_immediate(f: &MachineFunction, value: Operand) -> bool {
    matches!(value, Operand::Const(_, bits) if f.tag_bits != 0 && bits.unsigned_abs() < MAX_IMMEDIATE)
}

/// The values that a merge chooses between, as places among its uses.
fn choices(f: &MachineFunction, merge: Inst) -> std::iter::StepBy<Range<usize>> {
    let uses = f.uses(merge).len();
    if f.opcode(merge) == Opcode::PHI { (0..uses).step_by(2) } else { (1..uses).step_by(1) }
}

impl Bases {
    /// Finds the bases, removes the casts and copies of references, and makes the undefined ones null.
    pub(super) fn infer(&mut self, f: &mut MachineFunction, cfg: &Cfg) -> Result<()> {
        self.traces.reset(f.vregs.len(), Trace { origin: Node::ROOT, offset: None });
        self.aliases.reset(f.vregs.len(), Operand::None);
        self.origins.clear();
        self.merges.clear();
        self.any_derived = false;
        self.questions.clear();
        self.twins.reset(0, Inst::NONE);
        for _root_then_null in 0..2 {
            self.new_origin(VReg::NONE, Distance::Always(0), 0);
        }
        let mut epoch = 0;
        for &inst in cfg.rpo().iter().flat_map(|&block| f.insts(block)) {
            epoch += u32::from(safepoint(f, inst).is_some());
            for vreg in f.defs(inst).iter().filter_map(|def| def.vreg()) {
                if f.vregs[vreg].ty == Type::REF {
                    self.trace_reference(f, inst, vreg, epoch)?;
                } else if f.vregs[vreg].ty == Type::REF32 {
                    self.aliases[vreg] = self.alias_of_compressed(f, inst);
                }
            }
        }
        if self.any_derived {
            self.connect(f);
            self.measure(f);
            self.find_leaders(f);
        }
        self.replace_aliases(f, cfg);
        Ok(())
    }

    fn new_origin(&mut self, vreg: VReg, distance: Distance, epoch: u32) -> Trace {
        let (leader, base) = (self.origins.next_key(), if distance == Distance::Always(0) { vreg } else { VReg::NONE });
        self.origins.push(Origin { vreg, distance, edges: 0..0, epoch, leader, base });
        Trace { origin: leader, offset: Some(Offset::ZERO) }
    }

    fn resolve(&self, mut value: Operand) -> Operand {
        while let Some(&alias) = value.vreg().and_then(|vreg| self.aliases.get(vreg)).filter(|&&to| to != Operand::None)
        {
            value = alias;
        }
        if let Operand::Undef(ty @ (Type::REF | Type::REF32)) = value { Operand::Const(ty, 0) } else { value }
    }

    /// The value that `inst` only gives another name to, if any. A compressed reference is always a base.
    fn alias_of_compressed(&self, f: &MachineFunction, inst: Inst) -> Operand {
        match (f.opcode(inst), f.uses(inst)) {
            (Opcode::IMPLICIT_DEF, _) | (Opcode::BITCAST, [Operand::Undef(_)]) => Operand::Const(Type::REF32, 0),
            (Opcode::COPY | Opcode::FREEZE | Opcode::BITCAST, &[value]) if f.type_of(value) == Type::REF32 => {
                self.resolve(value)
            }
            _ => Operand::None,
        }
    }

    fn trace(&self, f: &MachineFunction, value: Operand) -> Trace {
        let offset = match value {
            Operand::Reg(reg) if self.aliases[reg.vreg] == Operand::None => return self.traces[reg.vreg],
            Operand::Reg(_) | Operand::Undef(Type::REF) => return self.trace(f, self.resolve(value)),
            _ => Offset::ZERO.plus(f, value),
        };
        Trace { origin: null_origin(), offset }
    }

    fn trace_reference(&mut self, f: &MachineFunction, inst: Inst, vreg: VReg, epoch: u32) -> Result<()> {
        let first = f.uses(inst).first().map_or(Operand::None, |&first| self.resolve(first));
        let same_origin = |base| self.trace(f, first).origin == self.trace(f, base).origin;
        let is_reference = f.type_of(first) == Type::REF;
        let alias = match (f.opcode(inst), first, f.uses(inst)) {
            (Opcode::IMPLICIT_DEF, ..) | (Opcode::BITCAST, Operand::Undef(_) | Operand::Const(_, 0), _) => Some(NULL),
            (Opcode::COPY | Opcode::FREEZE | Opcode::BITCAST, ..) | (Opcode::PTR_ADD, _, [_, Operand::Const(_, 0)])
                if is_reference =>
            {
                Some(first)
            }
            (Opcode::PTR_ADD, Operand::Const(_, bits), &[_, Operand::Const(_, bytes)]) => {
                Some(f.constant(Type::REF, bits.wrapping_add(bytes)))
            }
            (Opcode::DERIVE, _, &[_, base]) if is_reference && same_origin(base) => Some(first),
            _ => None,
        };
        if let Some(alias) = alias {
            self.aliases[vreg] = alias;
            self.any_derived |= alias.is_constant();
            return Ok(());
        }
        self.traces[vreg] = match f.opcode(inst) {
            Opcode::PTR_ADD => {
                let Trace { origin, offset } = self.trace(f, first);
                self.any_derived = true;
                Trace { origin, offset: offset.and_then(|offset| offset.plus(f, f.uses(inst)[1])) }
            }
            opcode @ (Opcode::PHI | Opcode::SELECT | Opcode::DERIVE) => {
                let odd_constant = |at: usize| matches!(f.uses(inst)[at], Operand::Const(_, bits) if bits != 0);
                self.any_derived |= opcode == Opcode::DERIVE || choices(f, inst).any(odd_constant);
                self.merges.push(self.origins.next_key());
                let distance = if opcode == Opcode::DERIVE { Distance::Varies } else { Distance::Unseen };
                self.new_origin(vreg, distance, epoch)
            }
            opcode if yields_bases(f, inst) => {
                self.questions.extend((opcode == Opcode::BASE_OF).then_some(inst));
                self.any_derived |= opcode == Opcode::BASE_OF;
                self.new_origin(vreg, Distance::Always(0), 0)
            }
            opcode => {
                let advice = "compute it with `ptr_add`, and scalarise vectors first";
                return Err(Error::invalid_ir(format!(
                    "the base of {vreg}, made by `{opcode:?}`, cannot be known: {advice}"
                ))
                .at(f, inst));
            }
        };
        Ok(())
    }

    fn connect(&mut self, f: &MachineFunction) {
        self.edges.clear();
        for &merge in &self.merges {
            let (inst, start) = (f.vregs[self.origins[merge].vreg].def, self.edges.len() as u32);
            for at in choices(f, inst) {
                let value = f.uses(inst)[at];
                let input = self.trace(f, if is_immediate(f, value) { NULL } else { value });
                self.edges.push((merge, input));
            }
            self.origins[merge].edges = start..self.edges.len() as u32;
        }
    }

    /// Propagates constant distances, optimistically around loops. A merge at distance zero is a base.
    fn measure(&mut self, f: &MachineFunction) {
        self.edges_from.fill(self.origins.len(), self.edges.iter().map(|&edge| (edge.1.origin, edge)));
        self.work.extend(self.origins.keys().filter(|&node| self.origins[node].distance != Distance::Unseen));
        while let Some(node) = self.work.pop() {
            for &(merge, input) in &self.edges_from[node] {
                let arriving = match self.offset_from_base(f, input) {
                    Some(Offset { index: None, constant }) => Distance::Always(constant),
                    _ => Distance::Varies,
                };
                let distance = &mut self.origins[merge].distance;
                if *distance != arriving && *distance != Distance::Varies {
                    *distance = if *distance == Distance::Unseen { arriving } else { Distance::Varies };
                    self.work.push(merge);
                }
            }
        }
    }

    fn offset_from_base(&self, f: &MachineFunction, trace: Trace) -> Option<Offset> {
        let Distance::Always(distance) = self.origins[trace.origin].distance else { return None };
        Some(trace.offset?.plus_constant(f, distance))
    }

    fn find_leaders(&mut self, f: &MachineFunction) {
        let derived = self.edges.iter().filter(|&&(merge, _)| self.origins[merge].distance != Distance::Always(0));
        self.solver.solve(self.origins.len(), derived.map(|&(merge, input)| (merge, input.origin)));
        let mut conflicts = false;
        for &merge in &self.merges {
            let origin = &mut self.origins[merge];
            origin.leader = self.solver.leader(merge);
            if origin.distance == Distance::Always(0) {
                origin.base = origin.vreg;
            }
            conflicts |= origin.leader == merge && origin.base == VReg::NONE;
        }
        if conflicts {
            self.share_twins(f);
        }
        for &merge in &self.merges {
            let vreg = self.origins[merge].vreg;
            if let (Opcode::DERIVE, &[pointer, _]) = (f.opcode(f.vregs[vreg].def), f.uses(f.vregs[vreg].def))
                && f.type_of(pointer) == Type::REF
                && self.leader(self.trace(f, pointer).origin) == self.leader(merge)
            {
                self.aliases[vreg] = self.resolve(pointer);
            }
        }
        self.twins.reset(f.vregs.len(), Inst::NONE);
    }

    fn leader(&self, node: Node) -> Node {
        self.origins[self.origins[node].leader].leader
    }

    /// What a merge's twin would be: its place, and its uses with the leaders of the choices.
    fn twin_key(&self, f: &MachineFunction, merge: Node) -> impl Iterator<Item = (Operand, Node)> {
        let origin = &self.origins[merge];
        let inst = f.vregs[origin.vreg].def;
        let (uses, is_phi) = (f.uses(inst), f.opcode(inst) == Opcode::PHI);
        let edges = &self.edges[origin.edges.start as usize..origin.edges.end as usize];
        let inputs = edges.iter().enumerate().map(move |(at, (_, input))| {
            let leader = self.leader(input.origin);
            (uses[if is_phi { 2 * at + 1 } else { 0 }], if leader == merge { Node::ROOT } else { leader })
        });
        std::iter::once((Operand::Block(f[inst].block(), origin.epoch), Node::ROOT)).chain(inputs)
    }

    /// Lets a conflict use a merge of the same bases that exists already, or that another conflict gets.
    fn share_twins(&mut self, f: &MachineFunction) {
        self.by_inputs.clear();
        for want_bases in [true, false] {
            for &merge in &self.merges {
                let origin = &self.origins[merge];
                if origin.leader != merge || (origin.base != VReg::NONE) != want_bases {
                    continue;
                }
                let mut hasher = FastHasher::default().build_hasher();
                self.twin_key(f, merge).for_each(|part| part.hash(&mut hasher));
                let found = *self.by_inputs.entry(hasher.finish()).or_insert(merge);
                let in_time = found < merge || f.opcode(f.vregs[origin.vreg].def) == Opcode::PHI;
                if !want_bases && in_time && self.twin_key(f, merge).eq(self.twin_key(f, found)) {
                    self.origins[merge].leader = found;
                }
            }
        }
    }

    fn replace_aliases(&self, f: &mut MachineFunction, cfg: &Cfg) {
        for &block in cfg.rpo() {
            let mut removed = false;
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                if self.aliases.get(f.result(inst)).is_some_and(|&alias| alias != Operand::None) {
                    f.remove(inst);
                    removed = true;
                }
                f.uses_mut(inst).iter_mut().for_each(|operand| *operand = self.resolve(*operand));
            }
            if removed {
                f.sweep(block);
            }
        }
    }

    /// Turns each `base_of` into a copy of its answer, and tells whether there were any. The bases must then be found
    /// again.
    pub(super) fn answer_questions(&mut self, f: &mut MachineFunction, cfg: &Cfg) -> bool {
        for index in 0..self.questions.len() {
            let question = self.questions[index];
            let base = match f.uses(question)[0].vreg() {
                Some(pointer) if self.is_derived(f, pointer) => self.base(f, pointer),
                pointer => pointer.map_or(NULL, Operand::reg),
            };
            f.replace(question, Opcode::COPY, &[f.defs(question)[0], base]);
        }
        for &block in cfg.rpo().iter().filter(|_| !self.questions.is_empty()) {
            let with_twin = |&inst: &Inst| self.twin(f.result(inst)).into_iter().chain([inst]);
            let insts: Vec<_> = f.insts(block).iter().flat_map(with_twin).collect();
            f.set_insts(block, &insts);
        }
        !self.questions.is_empty()
    }

    /// Whether any reference may be something other than a base.
    pub(super) fn any_derived(&self) -> bool {
        self.any_derived
    }

    /// Whether `vreg` is a reference that is not its own base.
    pub(super) fn is_derived(&self, f: &MachineFunction, vreg: VReg) -> bool {
        let origin = self.traces[vreg].origin;
        f.vregs[vreg].ty == Type::REF
            && origin != Node::ROOT
            && self.aliases[vreg] == Operand::None
            && self.origins[origin].base != vreg
    }

    /// A derived reference's distance from its base, if that is simple.
    pub(super) fn offset(&self, f: &MachineFunction, vreg: VReg) -> Option<Offset> {
        self.offset_from_base(f, self.traces[vreg])
    }

    /// The base of a derived reference. This makes the twins that it needs, which [`twin`](Self::twin) then gives.
    pub(super) fn base(&mut self, f: &mut MachineFunction, vreg: VReg) -> Operand {
        let base = self.name_base(f, self.traces[vreg].origin);
        while let Some(merge) = self.work.pop() {
            let Origin { vreg, base, ref edges, .. } = self.origins[merge];
            let (inst, first_edge) = (f.vregs[vreg].def, edges.start as usize);
            self.operands.clear();
            self.operands.push(Operand::def(base));
            self.operands.extend_from_slice(f.uses(inst));
            for (edge, at) in choices(f, inst).enumerate() {
                self.operands[1 + at] = self.name_base(f, self.edges[first_edge + edge].1.origin);
            }
            self.twins[vreg] = f.new_inst(f.opcode(inst), &self.operands, Flags::NONE, f[inst].pos);
        }
        base
    }

    fn name_base(&mut self, f: &mut MachineFunction, origin: Node) -> Operand {
        let leader = self.leader(origin);
        if leader == null_origin() {
            return NULL;
        }
        if self.origins[leader].base == VReg::NONE {
            self.origins[leader].base = f.new_vreg(Type::REF);
            self.work.push(leader);
        }
        self.origins[leader].base.into()
    }

    /// The merge of bases that belongs just before the def of `vreg`.
    pub(super) fn twin(&self, vreg: VReg) -> Option<Inst> {
        self.twins.get(vreg).copied().filter(|&twin| twin != Inst::NONE)
    }
}

/// Whether the references that `inst` defines are bases, also as the lanes of a vector that came from outside.
fn yields_bases(f: &MachineFunction, inst: Inst) -> bool {
    match (f.opcode(inst), f.uses(inst)) {
        (Opcode::EXTRACT_LANE, [Operand::Reg(vector), _]) => f.opcode(f.vregs[vector.vreg].def).yields_bases(),
        (opcode, _) => opcode.yields_bases(),
    }
}
