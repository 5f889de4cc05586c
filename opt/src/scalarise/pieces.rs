//! How a vector is cut, and how a piece is made of lanes of others.

use arrayvec::ArrayVec;
use tiedown_mir::constants::MAX_CONSTANT_BYTES;
use tiedown_mir::{Flags, Opcode, Operand, Scalar, Type};

use super::Splitter;

/// The most lanes in a piece.
pub(super) const MAX_LANES: usize = MAX_CONSTANT_BYTES;
/// How many instructions a lane is followed through.
const MAX_STEPS: usize = 4;

/// A vector as pieces. A scalar is one piece.
#[derive(Clone, Copy)]
pub(super) struct Split {
    /// Of the vector, or of the mask that stands for it.
    pub ty: Type,
    /// The lanes in each piece but the last few. A power of two.
    step: u32,
    start: u32,
}

/// A piece, and one of its lanes.
pub(super) type Pick = (Operand, u32);
pub(super) type Picks = ArrayVec<Option<Pick>, MAX_LANES>;

impl Split {
    /// The first lane of each piece, and how many it has.
    pub fn chunks(self) -> impl Iterator<Item = (u32, u32)> {
        chunks(self.ty.lanes(), self.step)
    }
}

pub(super) fn chunks(lanes: u32, step: u32) -> impl Iterator<Item = (u32, u32)> {
    let from = move |first: u32| (first < lanes).then(|| (first, step.min(1 << (lanes - first).ilog2())));
    std::iter::successors(from(0), move |&(first, count)| from(first + count))
}

pub(super) fn piece_type(ty: Type, lanes: u32) -> Type {
    if lanes == 1 { ty.lane() } else { ty.vector(lanes as u16) }
}

fn sources(picks: &[Option<Pick>]) -> ArrayVec<Operand, MAX_LANES> {
    let mut sources = ArrayVec::new();
    for &(source, _) in picks.iter().flatten() {
        if !sources.contains(&source) {
            sources.push(source);
        }
    }
    sources
}

/// Whether the picks are neighbouring lanes of one source, in order.
fn is_run(picks: &[Option<Pick>]) -> bool {
    let mut starts =
        (0..).zip(picks).filter_map(|(at, pick)| pick.map(|(source, lane)| (source, lane.wrapping_sub(at))));
    starts.next().is_none_or(|first| starts.all(|start| start == first))
}

/// Whether all of the lanes that are defined are the same.
fn is_uniform(lanes: &[Operand]) -> bool {
    let mut defined = lanes.iter().filter(|lane| !matches!(lane, Operand::Undef(_)));
    defined.next().is_none_or(|first| defined.all(|lane| lane == first))
}

impl Splitter<'_> {
    /// How many lanes of this type the widest piece has.
    pub(super) fn step(&self, ty: Type) -> u32 {
        match ty.scalar() {
            Scalar::I1 | Scalar::I128 | Scalar::Ref => 1,
            _ => (self.widest / ty.lane().bytes(self.f.word)).max(1),
        }
    }

    /// The vector whose pieces `make` gives, from the first lane and the type of each.
    pub(super) fn collect(
        &mut self,
        ty: Type,
        step: u32,
        mut make: impl FnMut(&mut Self, u32, Type) -> Operand,
    ) -> Split {
        let start = self.tables.pieces.len();
        let split = Split { ty, step, start: start as u32 };
        self.tables.pieces.extend(split.chunks().map(|_| Operand::None));
        for (index, (first, lanes)) in split.chunks().enumerate() {
            self.tables.pieces[start + index] = make(self, first, piece_type(ty, lanes));
        }
        split
    }

    /// A scalar, as its one piece.
    pub(super) fn single(&mut self, value: Operand) -> Split {
        self.collect(self.f.type_of(value), 1, |_, _, _| value)
    }

    pub(super) fn split_of(&mut self, value: Operand) -> Split {
        let ty = self.f.type_of(value);
        match value {
            _ if !ty.is_vector() => self.single(value),
            Operand::Reg(reg) if let Some(&Some(split)) = self.tables.splits.get(reg.vreg) => split,
            Operand::Const(_, bits) => self.collect(ty, self.step(ty), |_, _, piece| Operand::Const(piece, bits)),
            Operand::Pooled(..) => self.collect(ty, self.step(ty), |this, first, piece| {
                this.gather(ty, &(first..first + piece.lanes()).map(|lane| Some((value, lane))).collect::<Picks>())
            }),
            _ => self.collect(ty, self.step(ty), |_, _, piece| Operand::Undef(piece)),
        }
    }

    /// The same vector in its widest pieces.
    pub(super) fn regroup(&mut self, value: Split) -> Split {
        let step = self.step(value.ty);
        if value.step == step {
            return value;
        }
        self.collect(value.ty, step, |this, first, piece| this.slice(value, first, piece.lanes()))
    }

    /// Says what the pieces of a def are.
    pub(super) fn bind(&mut self, def: Operand, value: Split) {
        if let Some(vreg) = def.vreg() {
            self.tables.splits[vreg] = Some(self.regroup(value));
        }
    }

    /// Where a lane is.
    pub(super) fn pick(&self, value: Split, lane: u32) -> Pick {
        let (lanes, step) = (value.ty.lanes(), value.step);
        // A piece that is left over is as long as the highest bit in which its lanes' numbers differ from the count.
        let size = step.min(1 << (lanes ^ lane).ilog2());
        let first = lane & !(size - 1);
        let index = first / step + (first % step).count_ones();
        (self.tables.pieces[(value.start + index) as usize], lane - first)
    }

    /// The piece with `lanes` lanes of `value` from `first` on.
    pub(super) fn slice(&mut self, value: Split, first: u32, lanes: u32) -> Operand {
        match self.pick(value, first) {
            (piece, 0) if self.f.type_of(piece).lanes() == lanes => piece,
            _ => self.gather(value.ty, &(first..first + lanes).map(|at| Some(self.pick(value, at))).collect::<Picks>()),
        }
    }

    /// Where the instruction that made a piece took a lane from, if it only moves lanes.
    fn origin(&self, (piece, lane): Pick) -> Option<Pick> {
        let ty = Some(self.f.type_of(piece)).filter(|ty| ty.is_vector())?;
        let Some((opcode, uses)) = self.def(piece) else {
            let number = self.f.constant_lane(piece, lane as usize);
            return Some((number.map_or(Operand::Undef(ty.lane()), |bits| Operand::Const(ty.lane(), bits)), 0));
        };
        Some(match (opcode, uses) {
            (Opcode::SPLAT, &[value]) => (value, 0),
            (Opcode::BUILD_VECTOR, _) => (uses[lane as usize], 0),
            (Opcode::INSERT_LANE, &[_, value, index]) if index.number() == Some(lane.into()) => (value, 0),
            (Opcode::INSERT_LANE, &[vector, ..]) => (vector, lane),
            (Opcode::SHUFFLE, &[a, b, ref picks @ ..]) => {
                let width = self.f.type_of(a).lanes();
                let pick = u32::try_from(picks[lane as usize].number()?);
                pick.map_or((Operand::Undef(ty.lane()), 0), |pick| (if pick < width { a } else { b }, pick % width))
            }
            _ => return None,
        })
    }

    /// The earliest place of a lane, which may be a scalar.
    fn trace(&self, pick: Pick) -> Pick {
        std::iter::successors(Some(pick), |&pick| self.origin(pick)).take(MAX_STEPS).last().unwrap_or(pick)
    }

    fn is_scalar(&self, pick: Pick) -> bool {
        !self.f.type_of(pick.0).is_vector()
    }

    /// The piece with these lanes, whose type is that of the lanes of `ty`. An absent one may be anything.
    pub(super) fn gather(&mut self, ty: Type, picks: &[Option<Pick>]) -> Operand {
        let ty = piece_type(ty, picks.len() as u32);
        let defined = |pick: Option<Pick>| pick.filter(|pick| !matches!(pick.0, Operand::Undef(_)));
        let mut picks: Picks = picks.iter().copied().map(defined).collect();
        let known = picks.iter().map(|pick| match pick.map(|pick| self.trace(pick)) {
            Some(pick) => self.is_scalar(pick).then_some(pick.0),
            None => Some(Operand::Undef(ty.lane())),
        });
        let are_loose = picks.iter().flatten().all(|&pick| self.is_scalar(pick) || pick.0.is_constant());
        if let Some(lanes) = known.collect::<Option<ArrayVec<_, MAX_LANES>>>()
            && (are_loose || is_uniform(&lanes))
        {
            return self.build(ty, &lanes);
        }
        if let [Some(pick)] = picks[..] {
            let (vector, lane) = self.trace(pick);
            return self.op(Opcode::EXTRACT_LANE, ty, &[vector, Operand::Const(Type::I32, lane.into())]);
        }
        if let Some(at) = picks.iter().position(|pick| pick.is_some_and(|pick| self.is_scalar(pick)))
            && let Some((value, _)) = picks[at].take()
        {
            let others = self.gather(ty, &picks);
            return self.insert(others, value, at as u32);
        }
        // One shuffle of one source is never dearer than two shuffles.
        let is_shuffled = |pick: Pick| matches!(self.def(pick.0), Some((Opcode::SHUFFLE, _)));
        let back = |pick: Pick| if is_shuffled(pick) { defined(self.origin(pick)) } else { Some(pick) };
        let earlier: Picks = picks.iter().map(|pick| pick.and_then(back)).collect();
        // But a run of lanes is cheap to take, and the other runs of that shuffle will be taken too.
        let is_simpler = sources(&earlier).len() == 1 && (is_run(&earlier) || !is_run(&picks));
        self.combine(ty, if is_simpler { &earlier } else { &picks })
    }

    /// The same, of lanes of one or more vectors.
    fn combine(&mut self, ty: Type, picks: &[Option<Pick>]) -> Operand {
        let all = sources(picks);
        let is_early = |pick: Pick| all[..all.len() / 2].contains(&pick.0);
        let group = |early: bool| picks.iter().flatten().copied().filter(move |&pick| is_early(pick) == early);
        let numbered = || (0..).zip(picks).filter_map(|(at, pick)| Some((at, (*pick)?)));
        let only = |keep: &dyn Fn(Operand) -> bool| -> Picks {
            picks.iter().map(|pick| pick.filter(|pick| keep(pick.0))).collect()
        };
        let same_types = all.iter().all(|&source| self.f.type_of(source) == self.f.type_of(all[0]));
        let is_blend = same_types && numbered().all(|(at, (source, lane))| at == lane && self.f.type_of(source) == ty);
        match all[..] {
            [] => Operand::Undef(ty),
            [a] if is_blend => a,
            [_] | [_, _] if same_types => self.shuffle_of(ty, picks),
            // Blends are cheap, so lanes that all have different numbers are brought together before they are moved.
            _ if same_types
                && self.f.type_of(all[0]) == ty
                && !is_blend
                && numbered().all(|(_, a)| numbered().all(|(_, b)| a.1 != b.1 || a.0 == b.0)) =>
            {
                let in_place = (0..ty.lanes()).map(|lane| picks.iter().flatten().copied().find(|pick| pick.1 == lane));
                let blended = self.combine(ty, &in_place.collect::<Picks>());
                self.shuffle_of(ty, &picks.iter().map(|pick| pick.map(|pick| (blended, pick.1))).collect::<Picks>())
            }
            // Each half of the sources is shuffled into half as many lanes, and those are merged.
            _ if picks.len() > 2
                && !is_blend
                && [true, false].iter().all(|&early| group(early).count() == picks.len() / 2) =>
            {
                let half = piece_type(ty, ty.lanes() / 2);
                let halves = [false, true].map(|early| self.combine(half, &group(early).map(Some).collect::<Picks>()));
                let mut next = [0; 2];
                let mut place = |pick: Pick| {
                    let early = usize::from(is_early(pick));
                    next[early] += 1;
                    (halves[early], next[early] - 1)
                };
                self.shuffle_of(ty, &picks.iter().map(|pick| pick.map(&mut place)).collect::<Picks>())
            }
            [.., last] => {
                let others = self.combine(ty, &only(&|source| source != last));
                let placed = (self.f.type_of(last) != ty).then(|| self.combine(ty, &only(&|source| source == last)));
                let place = |at, pick: Pick| match placed {
                    _ if pick.0 != last => (others, at),
                    Some(placed) => (placed, at),
                    None => pick,
                };
                let picks = (0..).zip(picks).map(|(at, pick)| pick.map(|pick| place(at, pick)));
                self.shuffle_of(ty, &picks.collect::<Picks>())
            }
        }
    }

    /// One `shuffle`, of one or two vectors of one type.
    fn shuffle_of(&mut self, ty: Type, picks: &[Option<Pick>]) -> Operand {
        let sources = sources(picks);
        let (a, from) = (sources[0], self.f.type_of(sources[0]));
        let number = |(source, lane): Pick| i64::from(if source == a { lane } else { from.lanes() + lane });
        let picks = picks.iter().map(|pick| Operand::Imm(pick.map_or(-1, number)));
        let uses = [a, sources.get(1).copied().unwrap_or(Operand::Undef(from))];
        self.long_op(Opcode::SHUFFLE, ty, uses.into_iter().chain(picks))
    }

    /// The piece with these scalars as its lanes.
    fn build(&mut self, ty: Type, lanes: &[Operand]) -> Operand {
        let mut defined = lanes.iter().filter(|lane| !matches!(lane, Operand::Undef(_)));
        let are_numbers = defined.clone().all(|lane| lane.number().is_some());
        match (defined.next(), defined.next()) {
            (None, _) => Operand::Undef(ty),
            (Some(&lane), _) if !ty.is_vector() => lane,
            (Some(&Operand::Const(_, bits)), _) if is_uniform(lanes) => Operand::Const(ty, bits),
            (Some(&lane), Some(_)) if is_uniform(lanes) => self.op(Opcode::SPLAT, ty, &[lane]),
            _ if are_numbers
                && let Some(constant) = self.f.constant_of_lanes(ty, |lane| lanes[lane].number().unwrap_or(0)) =>
            {
                constant
            }
            _ => self.long_op(Opcode::BUILD_VECTOR, ty, lanes.iter().copied()),
        }
    }

    /// `piece` with one lane replaced. Filling the lanes one by one makes a `build_vector`.
    pub(super) fn insert(&mut self, piece: Operand, value: Operand, lane: u32) -> Operand {
        let ty = self.f.type_of(piece);
        let mut lanes: ArrayVec<_, MAX_LANES> = match (piece, self.def(piece)) {
            _ if !ty.is_vector() => return value,
            (Operand::Undef(_), _) => (0..ty.lanes()).map(|_| Operand::Undef(ty.lane())).collect(),
            (_, Some((Opcode::BUILD_VECTOR, lanes))) if matches!(lanes[lane as usize], Operand::Undef(_)) => {
                lanes.iter().copied().collect()
            }
            _ if piece.is_constant() && value.number().is_some() => {
                (0..ty.lanes()).map(|lane| self.trace((piece, lane)).0).collect()
            }
            _ => return self.op(Opcode::INSERT_LANE, ty, &[piece, value, Operand::Const(Type::I32, lane.into())]),
        };
        lanes[lane as usize] = value;
        self.build(ty, &lanes)
    }

    pub(super) fn long_op(&mut self, opcode: Opcode, ty: Type, uses: impl Iterator<Item = Operand>) -> Operand {
        let result = self.f.new_vreg(ty);
        let operands: Vec<_> = [Operand::def(result)].into_iter().chain(uses).collect();
        self.tables.out.emit(self.f, opcode, &operands, Flags::NONE);
        result.into()
    }
}
