//! Whether an instruction can touch the bytes of an access, by their regions, their addresses and where those come from.

use tiedown_mir::analysis::{Cfg, StackFields};
use tiedown_mir::effects::{Place, Regions};
use tiedown_mir::entities::Table;
use tiedown_mir::{Inst, MachineFunction, Opcode, Operand, Ordering, Region, RegionSet, StackObject, Type, VReg};

/// How many offsets are looked through between a phi and its next value, and how many entries the phi may have.
const MAX_STEPS: usize = 4;

/// What a pointer was made from by offsets alone.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Stack(StackObject),
    Symbol,
    Param(usize),
    Unknown,
}

/// The bytes at `place.base + (index << shift) + place.offset`.
#[derive(Clone, Copy)]
pub(crate) struct Location {
    pub place: Place,
    pub index: Option<(VReg, i64)>,
    origin: Origin,
}

impl Location {
    /// Whether the two differ by no more than their offsets.
    pub fn is_beside(&self, other: &Location) -> bool {
        (self.place.base, self.index) == (other.place.base, other.index)
            && !matches!(self.place.base, Operand::Undef(_))
    }

    /// Whether it holds every byte of `other`.
    pub fn covers(&self, other: &Location) -> bool {
        self.is_beside(other) && self.place.offset <= other.place.offset && other.place.end() <= self.place.end()
    }
}

/// What a load, or a call that only computes, depends on.
#[derive(Clone, Copy)]
pub(crate) struct Reader {
    /// That of a load.
    pub location: Option<Location>,
    /// What the program may change it by writing.
    pub regions: RegionSet,
    /// What else it depends on.
    state: Regions,
    /// Which safepoints it outlasts.
    outlasts: Outlasts,
}

impl Reader {
    /// The same, for when the program is known to leave it alone.
    pub fn unwritten(self) -> Reader {
        Reader { regions: RegionSet::EMPTY, ..self }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Outlasts {
    None,
    /// Those that say what they write. The others may stand for a collector that clears weak references.
    Marked,
    All,
}

#[derive(Default)]
pub(crate) struct Aliasing {
    origins: Table<VReg, Origin>,
    /// Whether only the function's own accesses reach each stack object.
    private: Table<StackObject, bool>,
    /// The value that each register is known to equal.
    equals: Table<VReg, Option<Operand>>,
    survey: StackFields,
}

impl Aliasing {
    pub fn compute(&mut self, f: &MachineFunction, cfg: &Cfg) {
        self.private.reset(f.stack.len(), false);
        self.survey.compute(f, true);
        self.survey.accesses().iter().for_each(|access| self.private[access.object] = true);
        self.equals.reset(f.vregs.len(), None);
        self.origins.reset(f.vregs.len(), Origin::Unknown);
        for (index, param) in f.defs(f.insts(f.entry())[0]).iter().enumerate() {
            param.vreg().into_iter().for_each(|vreg| self.origins[vreg] = Origin::Param(index));
        }
        for &inst in cfg.rpo().iter().flat_map(|&block| f.insts(block)) {
            self.origins[f.result(inst)] = match f.opcode(inst) {
                Opcode::PTR_ADD | Opcode::COPY => self.origin(f.uses(inst)[0]),
                Opcode::PHI if f.noalias != 0 && f.uses(inst).len() <= 2 * MAX_STEPS => self.merged_origin(f, inst),
                _ => continue,
            };
        }
    }

    fn origin(&self, pointer: Operand) -> Origin {
        match pointer {
            Operand::Stack(object, _) => Origin::Stack(object),
            Operand::Symbol(..) => Origin::Symbol,
            Operand::Reg(reg) => self.origins.get(reg.vreg).copied().unwrap_or(Origin::Unknown),
            _ => Origin::Unknown,
        }
    }

    /// The origin that all of a phi's values have, apart from those that are offsets from itself.
    fn merged_origin(&self, f: &MachineFunction, phi: Inst) -> Origin {
        let before = |value: &Operand| Some(definition(f, *value, Opcode::PTR_ADD)?[0]);
        let steps =
            |value| std::iter::successors(Some(value), before).take(MAX_STEPS).any(|it| it == f.result(phi).into());
        let origins = f.incoming(phi).filter(|entry| !steps(entry.0)).map(|entry| self.origin(entry.0));
        origins.reduce(|a, b| if a == b { a } else { Origin::Unknown }).unwrap_or(Origin::Unknown)
    }

    /// Notes that `vreg` always equals `value`, which is [resolved](Self::resolve).
    pub fn equate(&mut self, vreg: VReg, value: Operand) {
        self.equals[vreg] = Some(value);
    }

    /// The oldest name of a value.
    #[inline]
    pub fn resolve(&self, value: Operand) -> Operand {
        value.vreg().and_then(|vreg| *self.equals.get(vreg)?).unwrap_or(value)
    }

    /// That of a load or store.
    pub fn location(&self, f: &MachineFunction, access: Inst) -> Location {
        let place = Place::of(f, access);
        self.locate(f, place)
    }

    /// That of operand `index` of `memcpy`, `memmove` or `memset`. An unknown length reaches everything above.
    pub fn bulk_location(&self, f: &MachineFunction, inst: Inst, index: usize) -> Location {
        let bytes = f.uses(inst)[2].number().and_then(|bytes| u32::try_from(bytes).ok()).unwrap_or(u32::MAX);
        self.locate(f, Place { region: f[inst].flags.region, ..Place::new(f.uses(inst)[index], 0, bytes) })
    }

    fn locate(&self, f: &MachineFunction, place: Place) -> Location {
        let (mut base, mut offset, mut index) = (self.resolve(place.base), place.offset, None);
        // As far as this goes, the offset is too small to wrap.
        let small = |value: Operand| value.number().filter(|number| number.unsigned_abs() < 1 << 24);
        if let Some(&[pointer, Operand::Reg(reg)]) = definition(f, base, Opcode::PTR_ADD) {
            let (mut value, mut shift) = (self.resolve(reg.vreg.into()), 0);
            if let Some(&[shifted, Operand::Const(_, by @ 0..=6)]) = definition(f, value, Opcode::SHL) {
                (value, shift) = (self.resolve(shifted), by);
            }
            let sum = definition(f, value, Opcode::ADD).and_then(|uses| Some((self.resolve(uses[0]), small(uses[1])?)));
            let (value, added) = sum.unwrap_or((value, 0));
            if let Some(vreg) = value.vreg() {
                (base, offset, index) = (self.resolve(pointer), offset + (added << shift), Some((vreg, shift)));
            }
        }
        // The address as it is written decides, since that is what the survey of the stack saw.
        let origin = self.origin(place.base);
        Location { place: Place { region: place.region, ..Place::new(base, offset, place.bytes) }, index, origin }
    }

    pub fn is_private(&self, location: &Location) -> bool {
        matches!(location.origin, Origin::Stack(object) if self.private[object])
    }

    pub fn is_on_stack(&self, location: &Location) -> bool {
        matches!(location.origin, Origin::Stack(_))
    }

    pub fn may_overlap(&self, f: &MachineFunction, a: &Location, b: &Location) -> bool {
        if a.is_beside(b) {
            return a.place.offset < b.place.end() && b.place.offset < a.place.end();
        }
        let is_apart = |a: &Location, b: &Location| match (a.origin, b.origin) {
            (Origin::Stack(x), Origin::Stack(y)) => x != y,
            _ if self.is_private(a) => true,
            (_, Origin::Unknown) => false,
            (Origin::Param(index), other) => index < 64 && f.noalias >> index & 1 != 0 && other != a.origin,
            // A variable offset from a pointer may be how a front end reaches any address.
            (Origin::Stack(_), _) => {
                b.index.is_none() && b.place.base.vreg().is_none_or(|it| f.opcode(f.vregs[it].def) == Opcode::PARAMS)
            }
            _ => false,
        };
        a.place.region.overlaps(b.place.region) && !is_apart(a, b) && !is_apart(b, a)
    }

    /// What `inst` depends on, if it is a load or a call whose result another may stand for.
    pub fn reader(&self, f: &MachineFunction, inst: Inst) -> Option<Reader> {
        let (effects, result) = (f.effects(inst), f.type_of(*f.defs(inst).first()?));
        if !effects.writes.is_empty() || f[inst].num_defs() != 1 || result.is_vector() {
            return None;
        }
        if f.opcode(inst) == Opcode::CALL {
            let (regions, state) =
                (f.callee(inst)?.0.effects.reads, effects.inputs() - Regions::MEMORY - Regions::COLLECTOR);
            let sees_objects = !regions.is_empty() || f.operands(inst).iter().any(|&value| f.type_of(value).is_ref());
            return Some(Reader {
                location: None,
                regions,
                state,
                outlasts: if sees_objects { Outlasts::None } else { Outlasts::All },
            });
        }
        let location = (f.opcode(inst) == Opcode::LOAD).then(|| self.location(f, inst))?;
        let (region, is_constant) = (location.place.region, !effects.reads.intersects(Regions::MEMORY));
        let outlasts = match result {
            _ if region.is_plain() || self.is_private(&location) => Outlasts::All,
            Type::REF if region.is_invariant() => Outlasts::All,
            Type::REF if !is_constant => Outlasts::Marked,
            // A collector ignores a `ptr`, and with no `ref` about, none is an object's address on its way to a cast.
            Type::PTR if is_constant && !f.has_references() => Outlasts::All,
            _ => Outlasts::None,
        };
        let regions = if is_constant && !effects.exits { RegionSet::EMPTY } else { RegionSet::from_iter([region]) };
        Some(Reader { location: Some(location), regions, state: Regions::empty(), outlasts })
    }

    /// Whether `inst` may change what `reader` gives.
    pub fn may_change(&self, f: &MachineFunction, inst: Inst, reader: &Reader) -> bool {
        let (effects, flags) = (f.effects(inst), f[inst].flags);
        let marks = f.callee(inst).map(|(site, _)| site.effects.writes);
        let is_collected = match reader.outlasts {
            Outlasts::None => true,
            Outlasts::Marked => marks == Some(RegionSet::ALL),
            Outlasts::All => false,
        };
        if effects.writes.intersects(reader.state) || effects.is_safepoint() && is_collected {
            return true;
        }
        let hits = |written: Location| match &reader.location {
            Some(read) => self.may_overlap(f, &written, read),
            None => reader.regions.overlaps(written.place.region) && !self.is_private(&written),
        };
        let is_shared = !reader.location.is_some_and(|location| self.is_private(&location));
        let is_ordered = flags.ordering != Ordering::Plain || flags.volatile && flags.region == Region::ANY;
        let reaches =
            |written: RegionSet| is_shared && reader.regions.as_slice().iter().any(|&it| written.overlaps(it));
        match f.opcode(inst) {
            _ if reader.regions.is_empty() || !effects.writes.intersects(Regions::MEMORY) => false,
            _ if is_ordered && is_shared => true,
            Opcode::LOAD => false,
            Opcode::STORE => hits(self.location(f, inst)),
            Opcode::MEMCPY | Opcode::MEMMOVE | Opcode::MEMSET => hits(self.bulk_location(f, inst, 0)),
            _ => reaches(marks.unwrap_or(RegionSet::ALL)),
        }
    }

    /// Whether `inst` may see what is at `location`. Whoever catches a trap, and a collector, see all that they can reach.
    pub fn may_read(&self, f: &MachineFunction, inst: Inst, location: &Location) -> bool {
        let effects = f.effects(inst);
        let directly = match f.opcode(inst) {
            Opcode::LOAD => self.may_overlap(f, &self.location(f, inst), location),
            Opcode::MEMCPY | Opcode::MEMMOVE => self.may_overlap(f, &self.bulk_location(f, inst, 1), location),
            _ => effects.reads.intersects(Regions::MEMORY) && !self.is_private(location),
        };
        directly || (effects.exits || f[inst].flags.is_pinned()) && !self.is_private(location)
    }
}

/// The operands of the def of `value`, if it has this opcode.
#[inline]
fn definition(f: &MachineFunction, value: Operand, opcode: Opcode) -> Option<&[Operand]> {
    let inst = f.vregs[value.vreg()?].def;
    (f.opcode(inst) == opcode).then(|| f.uses(inst))
}
