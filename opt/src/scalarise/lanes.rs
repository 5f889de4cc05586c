//! The operations that only move lanes.

use tiedown_mir::target::Optional;
use tiedown_mir::{Flags, IntCond, Opcode, Operand, StackKind, StackObjectData, Type};

use super::Splitter;
use super::pieces::{Picks, Split};

impl Splitter<'_> {
    pub(super) fn build_vector(&mut self, ty: Type, lane: impl Fn(u32) -> Operand) -> Split {
        self.collect(ty, 1, |_, at, _| lane(at))
    }

    /// The vector of `lanes` lanes, each of which `pick` finds among those of both sources, or leaves undefined.
    pub(super) fn shuffle(&mut self, sources: [Operand; 2], lanes: u32, pick: impl Fn(u32) -> Option<u32>) -> Split {
        let [a, b] = self.alike(sources);
        // Each lane of a mask is all zeros or all ones, even if it does not matter which.
        let spare = (a.ty != self.f.type_of(sources[0])).then_some(0);
        self.shuffle_splits([a, b], lanes, |lane| pick(lane).or(spare))
    }

    /// `value` followed by zeros, up to `lanes` lanes.
    pub(super) fn padded(&mut self, value: Split, lanes: u32) -> Split {
        let zeros = self.split_of(Operand::Const(value.ty, 0));
        self.shuffle_splits([value, zeros], lanes, |lane| Some(lane.min(value.ty.lanes())))
    }

    fn shuffle_splits(&mut self, [a, b]: [Split; 2], lanes: u32, pick: impl Fn(u32) -> Option<u32>) -> Split {
        let (ty, width) = (a.ty.vector(lanes as u16), a.ty.lanes());
        self.collect(ty, self.step(ty), |this, first, piece| {
            let find = |lane: u32| this.pick(if lane < width { a } else { b }, lane % width);
            let picks: Picks = (first..first + piece.lanes()).map(|lane| pick(lane).map(find)).collect();
            this.gather(ty, &picks)
        })
    }

    pub(super) fn extract_lane(&mut self, whole: Operand, index: Operand) -> Split {
        let vector = self.split_of(whole);
        let (last, ty) = (vector.ty.lanes() - 1, vector.ty.lane());
        let lane = match self.known_index(index, last) {
            Some(lane) => self.slice(vector, lane, 1),
            None if self.step(ty) > 1 => {
                let start = self.spill(vector);
                let address = self.lane_address(start, ty, index, last);
                self.load_lane(ty, address)
            }
            None => (0..last).fold(self.slice(vector, last, 1), |other, lane| {
                let value = self.slice(vector, lane, 1);
                self.choose(index, IntCond::Eq, lane, value, other)
            }),
        };
        let lane = self.single(lane);
        self.held_as(lane, self.f.type_of(whole).lane())
    }

    pub(super) fn insert_lane(&mut self, vector: Operand, value: Operand, index: Operand) -> Split {
        let (vector, value) = (self.split_of(vector), self.single(value));
        let (last, ty) = (vector.ty.lanes() - 1, vector.ty);
        let value = self.held_as(value, ty.lane());
        let value = self.slice(value, 0, 1);
        match self.known_index(index, last) {
            Some(lane) => self.collect(ty, self.step(ty), |this, first, piece| {
                let (old, within) = (this.slice(vector, first, piece.lanes()), lane.wrapping_sub(first));
                if within < piece.lanes() { this.insert(old, value, within) } else { old }
            }),
            None if self.step(ty) > 1 => {
                let start = self.spill(vector);
                let address = self.lane_address(start, ty.lane(), index, last);
                self.tables.out.emit(self.f, Opcode::STORE, &[value, address, Operand::Imm(0)], self.aligned(ty));
                self.load_pieces(ty, self.step(ty), (start, 0, self.aligned(ty)))
            }
            None => self.collect(ty, 1, |this, lane, _| {
                let old = this.slice(vector, lane, 1);
                this.choose(index, if lane == last { IntCond::Uge } else { IntCond::Eq }, lane, value, old)
            }),
        }
    }

    pub(super) fn swizzle(&mut self, table: Operand, indices: Operand) -> Split {
        let ty = self.f.type_of(table);
        let (zero, lanes) = (Operand::Const(ty, 0), ty.lanes());
        if let Some(bytes) = self.f.constant_bytes(indices) {
            return self.shuffle([table, zero], lanes, |lane| Some(lanes.min(bytes[lane as usize].into())));
        }
        if self.step(ty) >= lanes && self.target.selects(Optional::new(Opcode::SWIZZLE, ty, ty)) {
            let uses = [table, indices].map(|value| self.split_of(value));
            return self.lanewise(Opcode::SWIZZLE, ty, &uses);
        }
        let (table, indices) = (self.split_of(table), self.split_of(indices));
        let padded = self.padded(table, lanes + 1);
        let start = self.spill(padded);
        self.collect(ty, 1, |this, lane, byte| {
            let index = this.slice(indices, lane, 1);
            let address = this.lane_address(start, byte, index, lanes);
            this.load_lane(byte, address)
        })
    }

    /// The largest value of an index's type.
    fn largest(&self, index: Operand) -> u64 {
        u64::MAX >> 64u32.saturating_sub(self.f.bits(self.f.type_of(index)))
    }

    fn known_index(&self, index: Operand, last: u32) -> Option<u32> {
        let number = index.number().or((last == 0 || matches!(index, Operand::Undef(_))).then_some(0))?;
        Some((number as u64 & self.largest(index)).min(last.into()) as u32)
    }

    /// `hit` if `index` stands in the relation to `lane`, else `miss`.
    fn choose(&mut self, index: Operand, cond: IntCond, lane: u32, hit: Operand, miss: Operand) -> Operand {
        if u64::from(lane) > self.largest(index) {
            return miss;
        }
        let lane = self.f.constant(self.f.type_of(index), lane.into());
        let test = self.op(Opcode::ICMP, Type::I1, &[index, lane, Operand::IntCond(cond)]);
        self.op(Opcode::SELECT, self.f.type_of(hit), &[test, hit, miss])
    }

    fn aligned(&self, ty: Type) -> Flags {
        Flags::aligned(ty.lane().bytes(self.f.word).min(self.target.abi().stack_align))
    }

    /// Puts a vector in the frame, and gives its address.
    fn spill(&mut self, vector: Split) -> Operand {
        let scratch = self.scratch_for(vector.ty);
        self.store_pieces(vector, (scratch, 0, self.aligned(vector.ty)));
        scratch
    }

    pub(super) fn scratch_for(&mut self, ty: Type) -> Operand {
        let empty = StackObjectData { size: 0, align: self.target.abi().stack_align, kind: StackKind::Local };
        let scratch = *self.scratch.get_or_insert_with(|| self.f.stack.push(empty));
        self.f.stack[scratch].size = self.f.stack[scratch].size.max(ty.bytes(self.f.word));
        Operand::Stack(scratch, 0)
    }

    /// The address of a lane of type `ty`. It is within the vector even if the index is undefined.
    fn lane_address(&mut self, start: Operand, ty: Type, index: Operand, last: u32) -> Operand {
        let (own, word) = (self.f.type_of(index), self.f.word);
        let bound = self.f.constant(own, self.largest(index).min(last.into()) as i64);
        let index = self.op(Opcode::FREEZE, own, &[index]);
        let index = self.op(Opcode::UMIN, own, &[index, bound]);
        let index = self.resize(word, index);
        let offset = self.op(Opcode::SHL, word, &[index, Operand::Const(word, ty.bytes(word).ilog2().into())]);
        self.op(Opcode::PTR_ADD, Type::PTR, &[start, offset])
    }

    fn load_lane(&mut self, ty: Type, address: Operand) -> Operand {
        let flags = self.aligned(ty);
        self.tables.out.value(self.f, Opcode::LOAD, ty, &[address, Operand::Imm(0)], flags)
    }
}
