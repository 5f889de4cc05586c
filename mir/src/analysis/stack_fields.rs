//! Finds the stack objects that only their function can see, and the fields of those that could be values instead.

use crate::effects::Place;
use crate::entities::Table;
use crate::{Inst, MachineFunction, Opcode, Operand, SharedSort, StackObject, Type, VReg};

/// Zeroing a larger object counts as any other write, so that it cannot multiply the work by the number of fields.
const MAX_CLEARED_BYTES: u32 = 1024;

/// Bytes of a private object that are only loaded and stored whole, as one type. A reference may instead be
/// stored as a number or loaded as one, but not both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Field {
    /// The object.
    pub object: StackObject,
    /// Where the field starts in it.
    pub offset: i64,
    /// What it holds.
    pub ty: Type,
}

/// What an instruction does to a stack object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Touch {
    /// A plain load or store.
    Plain(Type),
    /// It sets the whole object to zero.
    Clear,
    /// Any other access.
    Other,
}

/// An access to a stack object.
#[derive(Clone, Copy, Debug)]
pub struct StackAccess {
    /// The instruction.
    pub inst: Inst,
    /// The object.
    pub object: StackObject,
    /// The first offset that it may touch.
    pub start: i64,
    /// The offset after the last.
    pub end: i64,
    /// What it does.
    pub touch: Touch,
    /// Whether it may change the object.
    pub writes: bool,
}

/// The survey, which keeps its buffers between functions.
#[derive(Debug, Default)]
pub struct StackFields {
    escapes: Table<StackObject, bool>,
    /// The object that each register points into, with the offset if that is known.
    pointers: Table<VReg, Option<(StackObject, Option<i64>)>>,
    accesses: Vec<StackAccess>,
    by_place: Vec<StackAccess>,
    fields: Vec<Field>,
}

impl StackFields {
    /// Surveys a generic function. Unless it is `thorough`, an address that gets into a register escapes, which saves
    /// a walk.
    pub fn compute(&mut self, f: &MachineFunction, thorough: bool) {
        // An object that has been promoted has no size, and is of no more interest.
        self.escapes.fill_with(f.stack.len(), |object| f.stack[object].size == 0);
        let mut private = f.stack.values().filter(|object| object.size > 0).count();
        self.pointers.reset(if thorough { f.vregs.len() } else { 0 }, None);
        self.accesses.clear();
        self.fields.clear();
        if private == 0 {
            return;
        }
        let insts = || f.layout.iter().flat_map(|&block| f.insts(block)).copied();
        if thorough {
            insts().for_each(|inst| self.follow(f, inst));
        }
        for inst in insts() {
            for (index, &operand) in f.uses(inst).iter().enumerate() {
                let Some((object, offset)) = self.pointee(operand) else { continue };
                if let Some(access) = access(f, inst, index, object, offset) {
                    self.accesses.push(access);
                } else if index > 0 || self.pointee(f.result(inst).into()).is_none() {
                    private -= usize::from(!std::mem::replace(&mut self.escapes[object], true));
                    if private == 0 {
                        return self.accesses.clear();
                    }
                }
            }
        }
        self.accesses.retain(|access| !self.escapes[access.object]);
        // A second return sees memory as it was left, and a statepoint that is already there would miss new references.
        if !self.accesses.is_empty() && !f.has_statepoints() && !f.sites.values().any(|site| site.returns_twice) {
            self.find_fields();
        }
    }

    /// Every access to an object whose address goes nowhere else, in layout order.
    pub fn accesses(&self) -> &[StackAccess] {
        &self.accesses
    }

    /// The fields, in order.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    #[inline]
    fn pointee(&self, value: Operand) -> Option<(StackObject, Option<i64>)> {
        match value {
            Operand::Stack(object, offset) => Some((object, Some(offset.into()))),
            Operand::Reg(reg) => *self.pointers.get(reg.vreg)?,
            _ => None,
        }
    }

    fn follow(&mut self, f: &MachineFunction, inst: Inst) {
        let (pointer, bytes) = match (f.opcode(inst), f.uses(inst)) {
            (Opcode::COPY, &[pointer]) => (pointer, Some(0)),
            (Opcode::PTR_ADD, &[pointer, bytes]) => (pointer, bytes.number()),
            _ => return,
        };
        let moved = |offset: Option<i64>| offset?.checked_add(bytes?).filter(|&sum| i32::try_from(sum).is_ok());
        self.pointers[f.result(inst)] = self.pointee(pointer).map(|(object, offset)| (object, moved(offset)));
    }

    fn find_fields(&mut self) {
        self.by_place.clear();
        self.by_place.extend(self.accesses.iter().filter(|access| access.touch != Touch::Clear));
        self.by_place.order_by_key(|access| (access.object, access.start));
        let mut rest = &self.by_place[..];
        while let Some(first) = rest.first() {
            let mut end = first.end;
            let overlaps = |next: &&StackAccess| {
                let overlaps = next.object == first.object && next.start < end;
                end = end.max(next.end);
                overlaps
            };
            let (overlapping, later) = rest.split_at(1 + rest[1..].iter().take_while(overlaps).count());
            if overlapping.iter().all(|other| (other.start, other.end) == (first.start, first.end)) {
                let field = |ty| Field { object: first.object, offset: first.start, ty };
                self.fields.extend(common_type(overlapping).map(field));
            }
            rest = later;
        }
    }
}

/// The type of the field that these accesses of one place make, if they make one.
fn common_type(accesses: &[StackAccess]) -> Option<Type> {
    let Touch::Plain(ty) = accesses[0].touch else { return None };
    if accesses.iter().all(|access| access.touch == accesses[0].touch) {
        return Some(ty);
    }
    let is_scalar = |access: &StackAccess| matches!(access.touch, Touch::Plain(ty) if !ty.is_vector());
    let all_references = |writes: bool| {
        let mut side = accesses.iter().filter(|access| access.writes == writes).peekable();
        side.peek().is_some() && side.all(|access| access.touch == Touch::Plain(Type::REF))
    };
    (accesses.iter().all(is_scalar) && (all_references(true) || all_references(false))).then_some(Type::REF)
}

impl StackAccess {
    /// Which of `fields`, which are in order, it loads or stores.
    pub fn field_among(&self, fields: &[Field]) -> Option<usize> {
        let found = fields.binary_search_by_key(&(self.object, self.start), |field| (field.object, field.offset));
        found.ok().filter(|_| matches!(self.touch, Touch::Plain(_)))
    }
}

/// What `inst` does through its use `index`, which points into `object`, unless that lets the address escape.
fn access(f: &MachineFunction, inst: Inst, index: usize, object: StackObject, at: Option<i64>) -> Option<StackAccess> {
    let (opcode, uses, size) = (f.opcode(inst), f.uses(inst), f.stack[object].size);
    let plain = !f[inst].flags.is_pinned();
    let (skip, bytes, touch) = match (opcode, index) {
        (Opcode::LOAD, 0) | (Opcode::STORE, 1) => {
            let ty = f.type_of(f.operands(inst)[0]);
            (uses[index + 1].number()?, Some(ty.bytes(f.word)), if plain { Touch::Plain(ty) } else { Touch::Other })
        }
        (Opcode::MEMSET, 0) | (Opcode::MEMCPY | Opcode::MEMMOVE, 0 | 1) => {
            let bytes = uses[2].number().and_then(|bytes| u32::try_from(bytes).ok());
            let zeroes = opcode == Opcode::MEMSET && uses[1].number() == Some(0);
            let clears = plain && zeroes && bytes == Some(size) && size <= MAX_CLEARED_BYTES;
            (0, bytes, if clears { Touch::Clear } else { Touch::Other })
        }
        _ => return None,
    };
    let writes = opcode == Opcode::STORE || index == 0 && opcode != Opcode::LOAD;
    let Some((at, bytes)) = at.zip(bytes) else {
        return Some(StackAccess { inst, object, start: 0, end: size.into(), touch: Touch::Other, writes });
    };
    let place = Place::new(Operand::Stack(object, 0), at + skip, bytes);
    place.is_within_object(f).then_some(StackAccess {
        inst,
        object,
        start: place.offset,
        end: place.end(),
        touch,
        writes,
    })
}
