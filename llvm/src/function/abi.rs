//! How values cross a call, so that either end may be compiled by LLVM.
//!
//! Each part of a value travels as one or more *pieces*, whose types make Tiedown put them where LLVM would. A result
//! with too many pieces comes back in memory that the caller provides, as in LLVM.

use std::fmt::{Display, from_fn};

use tiedown_mir::builder::Value;
use tiedown_mir::limits::MAX_ARGUMENTS;
use tiedown_mir::{Operand, Param, Passing, Result, Type};

use super::locals::Made;
use crate::Reader;
use crate::attributes::{Convention, Extension, ValueAttributes};
use crate::target::{ARGUMENT_VECTORS, Target};
use crate::types::{Shape, Ty};

/// Why LLVM's code could not be the other end of a call.
#[derive(Clone, Copy)]
pub enum Mismatch {
    Vector(Ty),
    /// Versions of LLVM disagree on where it goes when the registers run out.
    WideInteger(Ty),
    /// LLVM returns a third float on the x87 stack.
    ThirdFloat,
    /// With AVX, LLVM's `preserve_allcc` keeps all of each vector register.
    WideRegisters,
}

/// Where LLVM returns a value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Returned {
    Registers,
    X87,
    Memory,
}

/// Whether a piece only fills a register before those of a value of type `machine`.
#[inline]
fn is_padding(piece: Type, machine: Type) -> bool {
    piece == Type::I32 && machine.is_float()
}

impl Reader<'_> {
    /// The type and number of the pieces in which LLVM passes a vector when it has neither AVX nor HVX.
    fn vector_pieces(&self, ty: Ty) -> Option<(Type, u32)> {
        let (Shape::Vector(_, lanes), Some(machine)) = (self.types[ty].shape, self.types[ty].machine) else {
            return None;
        };
        let (lane, bits) = (machine.lane(), self.lane_bits(ty));
        let register = |lane: Type, bits: u32| lane.vector((128 / bits) as u16);
        match (self.target, bits, lanes * bits) {
            (Target::X86, 1, 2 | 4 | 8 | 16) => Some((register(Type::int(128 / lanes)?, 128 / lanes), 1)),
            _ if !matches!(bits, 8 | 16 | 32 | 64) => None,
            (Target::AArch64, _, 64) if lanes == 1 => Some((Type::F64, 1)).filter(|_| lane.is_float()),
            (Target::AArch64, _, 64) => Some((machine, 1)),
            (Target::AArch64, _, total) => {
                (total >= 128 && lanes.is_power_of_two()).then(|| (register(lane, bits), total / 128))
            }
            _ if lanes == 1 => Some((lane, 1)),
            // LLVM widens some of these and takes others apart, by no rule that holds in every version.
            (Target::X86, 8 | 16, _) if !lanes.is_power_of_two() => None,
            (Target::X86, _, total) if total <= 128 || lanes.is_power_of_two() => {
                Some((register(lane, bits), total.div_ceil(128)))
            }
            (Target::X86, ..) => Some((lane, lanes)),
            (Target::Hexagon, _, total) if !lanes.is_power_of_two() || total < 32 || lane.is_pointer() => None,
            (Target::Hexagon, ..) if lane.is_float() => Some((lane, lanes)),
            (Target::Hexagon, _, total) => Some((Type::int(total.min(64))?, total.div_ceil(64))),
        }
    }

    /// The type and number of a part's pieces. `taken` are the pieces before it.
    #[inline]
    fn pieces(&self, part: Ty, machine: Type, extension: Extension, taken: impl Iterator<Item = Type>) -> (Type, u32) {
        match machine {
            Type::I1 | Type::I8 | Type::I16 if extension != Extension::Any => (Type::I32, 1),
            // Only bit zero is defined in what LLVM's code passes.
            Type::I1 => (Type::I8, 1),
            // LLVM may put one half in registers and the other on the stack.
            Type::I128 if self.target == Target::Hexagon => (Type::I64, 2),
            _ if !machine.is_vector() => (machine, 1),
            _ => {
                let in_register =
                    || taken.filter(|ty| ty.is_float() || ty.is_vector()).nth(ARGUMENT_VECTORS - 1).is_none();
                // clang's form of a struct of two floats. The low half of a register is cheaper to fill than all of it.
                let is_pair = machine == Type::F32.vector(2) && self.target == Target::X86;
                if is_pair && in_register() { (Type::F64, 1) } else { self.vector_pieces(part).unwrap_or((machine, 1)) }
            }
        }
    }

    fn returned(&self, result: Ty) -> Returned {
        let (mut words, mut vectors, mut x87) = (0, 0, 0);
        for (part, _) in self.parts_of(result).unwrap_or_default() {
            let Some(machine) = self.types[part].machine else { continue };
            let pieces = if machine.is_vector() { self.vector_pieces(part) } else { Some((machine, 1)) };
            let Some((piece, count)) = pieces else { return Returned::Registers };
            for _ in 0..count {
                match self.target {
                    Target::X86 if piece.is_vector() || piece.is_float() && vectors < 2 => vectors += 1,
                    Target::X86 if piece.is_float() => x87 += 1,
                    Target::AArch64 if piece.is_vector() || piece.is_float() => vectors += 1,
                    _ => words += self.b.function().bits(piece).div_ceil(self.target.word_bits()),
                }
            }
        }
        match (words, vectors, x87) {
            (..=8, ..=8, _) if self.target == Target::AArch64 => Returned::Registers,
            (4.., ..) | (_, 5.., _) | (.., 3..) => Returned::Memory,
            (3, ..) if self.target == Target::Hexagon => Returned::Memory,
            (.., 0) => Returned::Registers,
            _ => Returned::X87,
        }
    }

    /// Whether the type is `void` or a scalar of up to 64 bits, which needs no closer look.
    #[inline]
    fn is_simple(&self, ty: Ty) -> bool {
        ty == Ty::VOID || self.types[ty].machine.is_some_and(|ty| !ty.is_vector() && ty != Type::I128)
    }

    /// What keeps LLVM's code from being the other end of such a call. The conventions that are Tiedown's own keep it
    /// away by their symbols' names.
    #[inline]
    pub(crate) fn mismatch(
        &self,
        convention: Convention,
        params: impl Iterator<Item = Ty> + Clone,
        result: Ty,
        wide_vectors: bool,
    ) -> Option<Mismatch> {
        if !convention.conv().is_native() {
            return None;
        }
        let differs = |&(part, _): &(Ty, u64)| {
            let is_vector = self.types[part].machine.is_some_and(Type::is_vector);
            is_vector
                && (self.vector_pieces(part).is_none()
                    || wide_vectors && self.total_bits(part) > 2 * self.target.word_bits())
        };
        let mut types = params.clone().chain([result]).filter(|&ty| !self.is_simple(ty));
        let vector = types.find_map(|ty| self.parts_of(ty).ok()?.into_iter().find(differs));
        let x87 = || !self.is_simple(result) && self.returned(result) == Returned::X87;
        let vector = vector.map(|(part, _)| Mismatch::Vector(part));
        vector
            .or_else(|| self.wide_on_stack(params).map(Mismatch::WideInteger))
            .or_else(|| x87().then_some(Mismatch::ThirdFloat))
    }

    /// A parameter that holds an integer of more than 64 bits, other than `i128`, and may not fit in registers.
    fn wide_on_stack(&self, params: impl Iterator<Item = Ty> + Clone) -> Option<Ty> {
        let (last, wide) = params.clone().enumerate().filter(|&(_, ty)| self.types[ty].has_odd_wide).last()?;
        let parts = params.take(last + 1).flat_map(|ty| self.parts_of(ty).unwrap_or_default());
        let machines = parts.filter_map(|(part, _)| self.types[part].machine.map(|machine| (part, machine)));
        let pieces = machines.map(|(part, machine)| self.vector_pieces(part).unwrap_or((machine, 1)));
        let pieces = pieces.flat_map(|(piece, count)| std::iter::repeat_n(piece, count as usize));
        // The first may be the address of the result.
        let pieces: Vec<_> = [Type::PTR].into_iter().chain(pieces).take(MAX_ARGUMENTS).map(Param::from).collect();
        // On AArch64 LLVM also skips registers before one, so there it is always in doubt.
        (self.target == Target::AArch64 || self.target.words_taken(&pieces) > self.target.argument_words())
            .then_some(wide)
    }

    pub(crate) fn describe_mismatch(&self, mismatch: Mismatch) -> impl Display + use<> {
        let name = if let Mismatch::Vector(ty) | Mismatch::WideInteger(ty) = mismatch {
            self.types.name(ty)
        } else {
            String::new()
        };
        let place = if self.target == Target::AArch64 { "on aarch64" } else { "on the stack" };
        from_fn(move |out| match mismatch {
            Mismatch::Vector(_) => write!(out, "passing the vector `{name}`"),
            Mismatch::WideInteger(_) => write!(out, "passing a `{name}` {place}"),
            Mismatch::ThirdFloat => out.write_str("returning more than two floats"),
            Mismatch::WideRegisters => out.write_str("`preserve_allcc` with AVX"),
        })
    }

    /// Starts `Body::signature`, and says whether the result comes back in memory, whose address is then the first
    /// parameter. `sret` says that the IR itself does so.
    pub(super) fn start_signature(
        &mut self,
        convention: Convention,
        (result, attributes): (Ty, ValueAttributes),
        sret: bool,
    ) -> Result<bool> {
        let native = convention.conv().is_native();
        let in_memory = !self.is_simple(result) && native && self.returned(result) == Returned::Memory;
        let signature = &mut self.body.signature;
        signature.params.clear();
        signature.results.clear();
        if in_memory {
            signature.params.push(Param { ty: Type::PTR, passing: self.target.result_address() });
        }
        if self.target == Target::X86 && (in_memory || sret && result == Ty::VOID) {
            signature.results.push(Type::PTR);
        }
        if !in_memory && result != Ty::VOID {
            self.each_part(result, |this, part, machine, _| {
                let taken = this.body.signature.results.iter().copied();
                let (piece, count) = this.pieces(part, machine, attributes.extension, taken);
                this.body.signature.results.extend(std::iter::repeat_n(piece, count as usize));
                Ok(())
            })?;
        }
        Ok(in_memory)
    }

    #[inline]
    pub(super) fn add_parameter(&mut self, ty: Ty, attributes: ValueAttributes) -> Result<()> {
        let (first, plain) = (
            self.body.signature.params.len(),
            if attributes.sret { self.target.result_address() } else { Passing::Value },
        );
        let passing = attributes.byval.map_or(plain, |pointee| Passing::ByVal {
            size: self.types[pointee].size.try_into().unwrap_or(u32::MAX),
            align: if attributes.align == 0 { self.types[pointee].align } else { attributes.align },
        });
        self.each_part(ty, |this, part, machine, _| {
            let taken = this.body.signature.params.iter().map(|param| param.ty);
            let (ty, count) = this.pieces(part, machine, attributes.extension, taken);
            // Hexagon starts a split value in an even register.
            if ty == Type::F32 && count > 1 && this.target == Target::Hexagon {
                let taken = this.target.words_taken(&this.body.signature.params);
                this.body
                    .signature
                    .params
                    .extend((taken % 2 == 1 && taken < this.target.argument_words()).then_some(Param::from(Type::I32)));
            }
            this.body.signature.params.extend(std::iter::repeat_n(Param { ty, passing }, count as usize));
            Ok(())
        })?;
        if self.target == Target::AArch64 && matches!(self.types[ty].shape, Shape::Array(..)) {
            self.keep_together(first, ty, attributes)?;
        }
        if self.body.signature.params.len() > MAX_ARGUMENTS {
            return Err(self.past_limit(format_args!("a function may have at most {MAX_ARGUMENTS} parameters")));
        }
        Ok(())
    }

    /// Marks the parameters from `first` on, which are those of an array, if AArch64 passes them as one.
    fn keep_together(&mut self, first: usize, array: Ty, attributes: ValueAttributes) -> Result<()> {
        let params = &mut self.body.signature.params[first..];
        let Some(&Param { ty, .. }) = params.first() else { return Ok(()) };
        if params.iter().any(|param| param.ty != ty) || ty.is_int() && ty.bytes(Type::I64) < 8 {
            return Ok(());
        }
        match u8::try_from(params.len()) {
            Ok(count) if ty != Type::I128 && !ty.is_ref() => {
                let align = if attributes.stack_align == 0 { self.types[array].align } else { attributes.stack_align };
                params[0].passing = Passing::Members { count, align: align.min(16) as u8 };
                Ok(())
            }
            _ => Err(self.unsupported(format_args!("passing a `{}` on aarch64", self.types.name(array)))),
        }
    }

    /// Fills the registers that are left, so that the arguments which follow go on the stack.
    pub(super) fn use_up_registers(&mut self) {
        for _ in self.target.words_taken(&self.body.signature.params)..self.target.argument_words() {
            self.body.signature.params.push(Type::I32.into());
            self.body.pieces.push(Operand::Undef(Type::I32));
        }
    }

    /// Adds the pieces of the `ty` that is on the stack at `at` to `Body::pieces`. `piece` gives their types by index.
    #[inline]
    pub(super) fn send(
        &mut self,
        (ty, attributes): (Ty, ValueAttributes),
        mut at: usize,
        piece: impl Fn(&Self, usize) -> Type,
    ) -> Result<()> {
        self.each_part(ty, |this, part, machine, _| {
            if is_padding(piece(this, this.body.pieces.len()), machine) {
                this.body.pieces.push(Operand::Undef(Type::I32));
            }
            let (mut value, piece) = (this.body.stack[at], piece(this, this.body.pieces.len()));
            at += 1;
            if machine.is_vector() && piece != machine {
                this.send_vector(value, piece);
                return Ok(());
            }
            if machine == Type::I128 && piece != machine {
                let high = this.b.lshr(value, 64);
                let halves = [value, high].map(|half| this.b.trunc(piece, half));
                this.body.pieces.extend(halves);
                return Ok(());
            }
            if machine.is_int() && (piece != machine || attributes.extension != Extension::Any) {
                value = this.resize(value, this.types[part].bits, piece, attributes.extension == Extension::Sign);
            }
            this.body.pieces.push(value);
            Ok(())
        })
    }

    /// The type whose lanes `piece` holds, when a vector of type `ty` crosses a call.
    fn crossing_type(&self, ty: Type, piece: Type) -> Type {
        if piece.lane() == ty.lane() || piece.is_vector() {
            return ty.with_lane(piece.lane());
        }
        match ty.bytes(self.b.word()) / piece.bytes(self.b.word()) {
            1 => piece,
            count => piece.vector(count as u16),
        }
    }

    fn send_vector(&mut self, vector: Value, piece: Type) {
        let (own, ty) = (self.b.type_of(vector), self.crossing_type(self.b.type_of(vector), piece));
        let vector = if own.lane() == Type::I1 { self.resize(vector, 1, ty, true) } else { self.bitcast(ty, vector) };
        if ty == piece {
            return self.body.pieces.push(vector);
        }
        for first in (0..ty.lanes()).step_by(piece.lanes() as usize) {
            let value = if piece.is_vector() {
                self.lanes_from(vector, first, piece.lanes())
            } else {
                self.lane(vector, first)
            };
            self.body.pieces.push(value);
        }
    }

    /// `count` lanes of `vector` from `first` on. Those past its end are zero.
    fn lanes_from(&mut self, vector: Value, first: u32, count: u32) -> Value {
        let ty = self.b.type_of(vector);
        let picks: Vec<_> = (first..first + count).map(|lane| lane.min(ty.lanes())).collect();
        self.b.shuffle(vector, Operand::Const(ty, 0), &picks)
    }

    /// The `ty` that has crossed a call as the pieces that `next` gives.
    #[inline]
    pub(super) fn receive(&mut self, ty: Ty, mut next: impl FnMut(&mut Self) -> Value) -> Result<Made> {
        self.gather(ty, |this, _, machine, _| {
            let first = next(this);
            let value = if is_padding(this.b.type_of(first), machine) { next(this) } else { first };
            let piece = this.b.type_of(value);
            Ok(match piece {
                _ if piece == machine => value,
                _ if machine == Type::I128 => {
                    let high = next(this);
                    this.b.concat(value, high)
                }
                _ if piece.lanes() == machine.lanes() && piece.lane() != machine.lane() => this.b.trunc(machine, value),
                _ => {
                    let (ty, mut value, mut lanes) = (this.crossing_type(machine, piece), value, Vec::new());
                    for index in 0..ty.lanes() {
                        value = if index > 0 && index % piece.lanes() == 0 { next(this) } else { value };
                        lanes.push(this.lane(value, index % piece.lanes()));
                    }
                    let whole = if ty.is_vector() { this.b.build_vector(&lanes) } else { value };
                    this.bitcast(machine, whole)
                }
            })
        })
    }
}
