//! Cuts the accesses to a private stack object into pieces that never partly overlap, each always of one type, so that
//! `promote-stack` can keep every piece in a register. This is the scalar replacement of aggregates.
//!
//! Needs generic MIR, and changes no edge. Copies and fills become loads and stores first. Then an access that spans
//! several pieces becomes one for each, with shifts. Objects that hold references or are indexed are left alone.

use arrayvec::ArrayVec;
use tiedown_mir::analysis::{StackAccess, StackFields, Touch};
use tiedown_mir::entities::Table;
use tiedown_mir::{
    Changed, FastMap, Flags, Inst, MachineFunction, Opcode, Operand, Pass, PassContext, Result, StackObject, Stage,
    Type,
};

use crate::legalise::parts::Output;

/// The largest object that is split, and the most pieces that one copy or fill may become.
const MAX_BYTES: u32 = 256;
const MAX_PIECES: usize = 32;
/// An object that is only ever copied is split if it is this small.
const MAX_OPAQUE_BYTES: u32 = 16;
/// Each round carries the shape of an object across one more copy.
const MAX_ROUNDS: usize = 4;

/// The `split-aggregates` pass.
#[derive(Default)]
pub struct SplitAggregates {
    survey: StackFields,
    shapes: Table<StackObject, Shape>,
    /// The type of each piece that some access has as a whole, by its offset.
    types: FastMap<(StackObject, i64), Type>,
    is_chosen: Table<Inst, bool>,
    out: Output,
}

#[derive(Clone, Copy, Default)]
struct Shape {
    is_excluded: bool,
    /// A bit for each offset at which a load or store starts or ends.
    cuts: [u64; MAX_BYTES as usize / 64 + 1],
}

impl Shape {
    fn cut(&mut self, at: i64) {
        self.cuts[at as usize / 64] |= 1 << (at % 64);
    }

    fn is_cut(&self, at: i64) -> bool {
        self.cuts.get(at as usize / 64).is_some_and(|bits| bits >> (at % 64) & 1 != 0)
    }
}

/// The offset and type of each piece of some bytes.
type Pieces = ArrayVec<(i64, Type), MAX_PIECES>;

impl Pass for SplitAggregates {
    fn name(&self) -> &'static str {
        "split-aggregates"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Generic]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> Result<Changed> {
        let is_small = |size| (1..=MAX_BYTES).contains(&size);
        if !f.stack.values().any(|object| is_small(object.size)) || f.sites.values().any(|site| site.returns_twice) {
            return Ok(Changed::Nothing);
        }
        let mut changed = Changed::Nothing;
        for _ in 0..2 * MAX_ROUNDS {
            self.find_shapes(f);
            if !(self.rewrite(f, |access| !matches!(access.touch, Touch::Plain(_)))
                || self.rewrite(f, |access| matches!(access.touch, Touch::Plain(_))))
            {
                break;
            }
            changed = Changed::Instructions;
        }
        Ok(changed)
    }
}

impl SplitAggregates {
    fn find_shapes(&mut self, f: &MachineFunction) {
        self.survey.compute(f, false);
        self.shapes.reset(f.stack.len(), Shape { is_excluded: true, ..Shape::default() });
        let accesses = self.survey.accesses();
        accesses.iter().for_each(|it| self.shapes[it.object].is_excluded = f.stack[it.object].size > MAX_BYTES);
        for access in accesses {
            let (shape, opcode) = (&mut self.shapes[access.object], f.opcode(access.inst));
            shape.is_excluded |= match access.touch {
                Touch::Plain(ty) => ty.is_ref() || ty.is_vector() || ty == Type::I1,
                _ if f[access.inst].flags.is_pinned() || matches!(opcode, Opcode::LOAD | Opcode::STORE) => true,
                _ => !matches!(f.uses(access.inst)[2], Operand::Const(_, bytes) if bytes == access.end - access.start),
            };
            if !shape.is_excluded && matches!(access.touch, Touch::Plain(_)) {
                [access.start, access.end].into_iter().for_each(|at| shape.cut(at));
            }
        }
        self.types.clear();
        for access in accesses.iter().filter(|access| !self.shapes[access.object].is_excluded) {
            let is_whole = !(access.start + 1..access.end).any(|at| self.shapes[access.object].is_cut(at));
            if let (Touch::Plain(ty), true) = (access.touch, is_whole) {
                let known = self.types.entry((access.object, access.start)).or_insert(ty);
                // An integer is as likely to be how another type is moved about.
                *known = if known.is_int() { ty } else { *known };
            }
        }
    }

    /// Splits the accesses that `accept` takes, where that changes them. Tells whether there were any.
    fn rewrite(&mut self, f: &mut MachineFunction, accept: impl Fn(&StackAccess) -> bool) -> bool {
        self.is_chosen.reset(f.num_insts(), false);
        let mut blocks = Vec::new();
        for access in self.survey.accesses() {
            if accept(access) && self.pieces(f, access.inst).is_some() {
                self.is_chosen[access.inst] = true;
                blocks.push(f[access.inst].block());
            }
        }
        blocks.dedup();
        for &block in &blocks {
            self.out.insts.clear();
            for index in 0..f.insts(block).len() {
                let inst = f.insts(block)[index];
                match self.is_chosen[inst].then(|| self.pieces(f, inst)).flatten() {
                    Some(pieces) => self.split(f, inst, &pieces),
                    None => self.out.insts.push(inst),
                }
            }
            f.set_insts(block, &self.out.insts);
        }
        !blocks.is_empty()
    }

    /// The pieces of an access, unless it stays as it is.
    fn pieces(&self, f: &MachineFunction, inst: Inst) -> Option<Pieces> {
        let (opcode, operands) = (f.opcode(inst), f.operands(inst));
        let (addresses, skip, bytes) = match opcode {
            Opcode::LOAD | Opcode::STORE => {
                (&operands[1..2], operands[2].number()?, f.type_of(operands[0]).bytes(f.word).into())
            }
            Opcode::MEMSET => (&operands[..1], 0, operands[1].number().and(operands[2].number())?),
            _ => (&operands[..2], 0, operands[2].number()?),
        };
        let side = |address: &Operand| match *address {
            Operand::Stack(object, at) if !self.shapes[object].is_excluded => Some((object, i64::from(at) + skip)),
            _ => None,
        };
        let sides: ArrayVec<_, 2> = addresses.iter().filter_map(side).collect();
        let has_shape = |&(object, _): &(StackObject, i64)| {
            f.stack[object].size <= MAX_OPAQUE_BYTES || self.shapes[object].cuts.iter().any(|&bits| bits != 0)
        };
        sides.iter().any(has_shape).then_some(())?;

        let (mut pieces, mut at) = (Pieces::new(), 0);
        while at < bytes {
            let is_cut = |&end: &i64| sides.iter().any(|&(object, start)| self.shapes[object].is_cut(start + end));
            let room = (at + 1..bytes).find(is_cut).unwrap_or(bytes) - at;
            let mut known = sides.iter().filter_map(|&(object, start)| self.types.get(&(object, start + at)));
            let natural = (room.ilog2()).min((sides[0].1 + at).trailing_zeros()).min(f.word.bytes(f.word).ilog2());
            let ty = known.find(|ty| i64::from(ty.bytes(f.word)) == room).copied().or(Type::int(8 << natural))?;
            pieces.try_push((at, ty)).ok()?;
            at += i64::from(ty.bytes(f.word));
        }
        let is_access = matches!(opcode, Opcode::LOAD | Opcode::STORE);
        (!is_access || pieces[..] != [(0, f.type_of(operands[0]))]).then_some(pieces)
    }

    fn split(&mut self, f: &mut MachineFunction, inst: Inst, pieces: &Pieces) {
        let (opcode, flags, out) = (f.opcode(inst), f[inst].flags, &mut self.out);
        let &[first, second, third] = f.operands(inst) else { return };
        let flags_at = |at: i64| Flags { align_log2: flags.align_log2.min(at.trailing_zeros() as u8), ..Flags::NONE };
        let load = |f: &mut MachineFunction, out: &mut Output, address, skip: i64, (at, ty): (i64, Type)| {
            out.value(f, Opcode::LOAD, ty, &[address, Operand::Imm(skip + at)], flags_at(at))
        };
        let store = |f: &mut MachineFunction, out: &mut Output, value, address, skip: i64, at: i64| {
            out.emit(f, Opcode::STORE, &[value, address, Operand::Imm(skip + at)], flags_at(at));
        };
        out.pos = f[inst].pos;
        let (skip, ty, first_new) = (third.number().unwrap_or(0), f.type_of(first), f.vregs.len());
        let wide = integer(f, ty);
        match opcode {
            Opcode::LOAD => {
                let mut whole = Operand::Const(wide, 0);
                for &(at, ty) in pieces {
                    let piece = load(f, out, second, skip, (at, ty));
                    let piece = convert(f, out, Opcode::BITCAST, integer(f, ty), piece);
                    let piece = convert(f, out, Opcode::ZEXT, wide, piece);
                    let piece = out.value(f, Opcode::SHL, wide, &[piece, Operand::Const(wide, 8 * at)], Flags::NONE);
                    whole = out.value(f, Opcode::OR, wide, &[whole, piece], Flags::NONE);
                }
                let (result, value) = (f.result(inst), convert(f, out, Opcode::BITCAST, ty, whole));
                out.define(f, result, value, first_new);
            }
            Opcode::STORE => {
                let whole = convert(f, out, Opcode::BITCAST, wide, first);
                for &(at, ty) in pieces {
                    let piece = out.value(f, Opcode::LSHR, wide, &[whole, Operand::Const(wide, 8 * at)], Flags::NONE);
                    let piece = convert(f, out, Opcode::TRUNC, integer(f, ty), piece);
                    let piece = convert(f, out, Opcode::BITCAST, ty, piece);
                    store(f, out, piece, second, skip, at);
                }
            }
            Opcode::MEMSET => {
                let bits = i64::from_ne_bytes([second.number().unwrap_or(0) as u8; 8]);
                for &(at, ty) in pieces {
                    let half = Operand::Const(Type::I64, bits);
                    let value = match ty {
                        Type::I128 => out.value(f, Opcode::CONCAT, ty, &[half, half], Flags::NONE),
                        _ => f.constant(ty, bits),
                    };
                    store(f, out, value, first, 0, at);
                }
            }
            _ => {
                let values: ArrayVec<_, MAX_PIECES> =
                    pieces.iter().map(|&piece| load(f, out, second, 0, piece)).collect();
                values.into_iter().zip(pieces).for_each(|(value, &(at, _))| store(f, out, value, first, 0, at));
            }
        }
        f.remove(inst);
    }
}

/// The integer type as wide as a scalar.
fn integer(f: &MachineFunction, ty: Type) -> Type {
    Type::int(f.bits(ty)).unwrap_or(ty)
}

fn convert(f: &mut MachineFunction, out: &mut Output, opcode: Opcode, ty: Type, value: Operand) -> Operand {
    if f.type_of(value) == ty { value } else { out.value(f, opcode, ty, &[value], Flags::NONE) }
}
