//! Operands: names, constants, and the instructions that only rearrange aggregates.

use tiedown_mir::builder::Value;
use tiedown_mir::{Operand, Reach, Result, Type};

use super::locals::{Def, Made};
use crate::Reader;
use crate::lexer::Kind;
use crate::types::{Shape, Ty};

/// Of an instruction's flags, those that are put to use.
#[derive(Clone, Copy, Default)]
pub struct Promises {
    pub exact: bool,
    pub disjoint: bool,
    pub non_negative: bool,
    pub no_signed_wrap: bool,
}

impl Reader<'_> {
    #[inline]
    pub(crate) fn skip_flags(&mut self) -> Result<Promises> {
        let mut promises = Promises::default();
        loop {
            match self.lex.word() {
                b"exact" => promises.exact = true,
                b"disjoint" => promises.disjoint = true,
                b"nneg" => promises.non_negative = true,
                b"nsw" => promises.no_signed_wrap = true,
                b"nuw" | b"inbounds" | b"nusw" | b"samesign" | b"nnan" | b"ninf" | b"nsz" | b"arcp" | b"contract"
                | b"afn" | b"fast" | b"reassoc" => {}
                b"inrange" => {
                    self.lex.advance();
                    self.lex.skip()?;
                    continue;
                }
                _ => return Ok(promises),
            }
            self.lex.advance();
        }
    }

    /// The flags, and the bracket that follows them in a constant expression.
    #[inline]
    pub(super) fn open_operation(&mut self) -> Result<Promises> {
        let promises = self.skip_flags()?;
        self.lex.advance_if(self.nesting > 0 && self.lex.at(b'('));
        Ok(promises)
    }

    /// Takes a value of any type.
    #[inline(always)]
    pub(super) fn def(&mut self, ty: Ty) -> Result<Def> {
        if self.lex.kind == Kind::Local { self.local(ty) } else { self.constant(ty) }
    }

    /// Takes a scalar or a vector.
    #[inline]
    pub(super) fn operand(&mut self, ty: Ty) -> Result<Value> {
        self.machine(ty)?;
        let def = self.def(ty)?;
        Ok(self.value_of(def))
    }

    #[inline]
    pub(super) fn typed_operand(&mut self) -> Result<(Ty, Value)> {
        let ty = self.ty()?;
        Ok((ty, self.operand(ty)?))
    }

    /// Takes a comma, a type and a scalar or vector.
    #[inline]
    pub(super) fn next_operand(&mut self) -> Result<(Ty, Value)> {
        self.lex.expect(b',')?;
        self.typed_operand()
    }

    /// Takes a value of any type and pushes its parts.
    #[inline]
    pub(super) fn push_operand(&mut self, ty: Ty) -> Result<()> {
        let def = self.def(ty)?;
        self.push_def(def, ty);
        Ok(())
    }

    /// The value of type `ty` whose parts `make` gives, from their types and offsets.
    #[inline]
    pub(super) fn gather(
        &mut self,
        ty: Ty,
        mut make: impl FnMut(&mut Self, Ty, Type, u64) -> Result<Value>,
    ) -> Result<Made> {
        if let Some(machine) = self.types[ty].machine {
            return Ok((ty, Def::Value(make(self, ty, machine, 0)?)));
        }
        let start = self.body.stack.len();
        self.each_part(ty, |this, part, machine, offset| {
            let value = make(this, part, machine, offset)?;
            this.body.stack.push(value);
            Ok(())
        })?;
        self.pop_result(ty, start)
    }

    /// A constant with the low bits of `number` in each lane.
    #[inline]
    pub(super) fn number(&mut self, ty: Type, number: i128) -> Value {
        if ty.lane() != Type::I128 || i64::try_from(number).is_ok() {
            return self.b.function().constant(ty, number as i64);
        }
        let half = |bits: i128| Operand::Const(ty.with_lane(Type::I64), bits as i64);
        self.b.concat(half(number), half(number >> 64))
    }

    fn constant(&mut self, ty: Ty) -> Result<Def> {
        if let Some(machine) = self.types[ty].machine
            && let Some(number) = self.literal(ty)?
        {
            return Ok(Def::Value(self.number(machine, number)));
        }
        let (keyword, word, start) = (self.lex.start, self.lex.word(), self.body.stack.len());
        match (self.lex.kind, word) {
            (_, b"zeroinitializer" | b"undef" | b"poison" | b"none") => {
                self.lex.advance();
                let fill = |ty| if word == b"zeroinitializer" { Operand::Const(ty, 0) } else { Operand::Undef(ty) };
                Ok(self.gather(ty, |_, _, machine, _| Ok(fill(machine)))?.1)
            }
            (Kind::Global, _) | (_, b"dso_local_equivalent" | b"no_cfi") if ty == Ty::PTR => {
                self.lex.advance_if(self.lex.kind == Kind::Word);
                let symbol = self.address_of_global()?;
                Ok(Def::Value(if symbol.reach() == Reach::Thread {
                    self.b.thread_address(symbol)
                } else {
                    symbol.into()
                }))
            }
            (Kind::Punct(b'[' | b'{' | b'<'), _) if self.types.is_aggregate(ty) || self.types.lane(ty) != ty => {
                self.each_part(ty, |_, _, _, _| Ok(()))?;
                self.members(ty, |this, member, _| this.push_operand(member))?;
                if self.types.is_aggregate(ty) { Ok(self.pop_result(ty, start)?.1) } else { self.pop_vector(ty, start) }
            }
            (Kind::Number, _) if self.types.is_wide(ty) => self.wide_literal(ty),
            (_, b"c") => {
                self.lex.advance();
                let bytes = self.byte_string(ty)?;
                Ok(self.gather(ty, |this, _, byte, at| Ok(this.number(byte, bytes[at as usize].into())))?.1)
            }
            (_, b"splat") => {
                let Shape::Vector(lane, lanes) = self.types[ty].shape else {
                    return Err(self.lex.expected("a scalar"));
                };
                self.lex.advance();
                self.lex.expect(b'(')?;
                self.expect_type(lane)?;
                let value = self.operand(lane)?;
                self.lex.expect(b')').map(|()| Def::Value(self.splat(value, lanes)))
            }
            (_, b"blockaddress") if ty == Ty::PTR => self.block_address(),
            (_, b"getelementptr" | b"ptrtoint" | b"ptrtoaddr" | b"inttoptr" | b"bitcast" | b"addrspacecast")
            | (_, b"trunc" | b"zext" | b"sext" | b"add" | b"sub" | b"mul" | b"shl" | b"xor") => {
                self.lex.advance();
                let (found, def) = self.nested(|this| this.operation(word, keyword))?;
                if found != ty {
                    return Err(self.lex.token_at(keyword).expected(format_args!("a `{}`", self.types.name(ty))));
                }
                self.lex.expect(b')').map(|()| def)
            }
            _ => {
                self.each_part(ty, |_, _, _, _| Ok(()))?;
                Err(self.lex.expected(format_args!("a value of type `{}`", self.types.name(ty))))
            }
        }
    }

    fn block_address(&mut self) -> Result<Def> {
        self.lex.advance();
        self.lex.expect(b'(')?;
        let function = self.global()?;
        if self.symbol(function)? != self.b.function().symbol {
            return Err(self.unsupported("the address of another function's block"));
        }
        self.lex.expect(b',')?;
        let block = self.block_operand()?;
        self.lex.expect(b')').map(|()| Def::Value(self.b.block_address(block)))
    }

    pub(super) fn freeze(&mut self) -> Result<Made> {
        let (ty, start) = (self.ty()?, self.body.stack.len());
        self.push_operand(ty)?;
        for part in &mut self.body.stack[start..] {
            *part = match *part {
                Operand::Undef(machine) => Operand::Const(machine, 0),
                constant if constant.is_constant() => constant,
                value => self.b.freeze(value),
            };
        }
        self.pop_result(ty, start)
    }

    pub(super) fn select(&mut self) -> Result<Made> {
        self.skip_flags()?;
        let (kind, condition) = self.typed_operand()?;
        self.lex.expect(b',')?;
        let (ty, start) = (self.ty()?, self.body.stack.len());
        self.push_operand(ty)?;
        let middle = self.body.stack.len();
        self.lex.expect(b',')?;
        self.expect_type(ty)?;
        self.push_operand(ty)?;
        for at in start..middle {
            let (if_true, if_false) = (self.body.stack[at], self.body.stack[at + middle - start]);
            // This is how LLVM writes `&&` and `||` that must not spread poison, which is not a worry here.
            self.body.stack[at] = match (if_true.number(), if_false.number()) {
                (_, Some(0)) if ty == kind => self.b.and(condition, if_true),
                (Some(1), _) if ty == kind => self.b.or(condition, if_false),
                _ => self.b.select(condition, if_true, if_false),
            };
        }
        self.body.stack.truncate(middle);
        self.pop_result(ty, start)
    }

    pub(super) fn extract_value(&mut self) -> Result<Made> {
        let (ty, start) = (self.ty()?, self.body.stack.len());
        self.push_operand(ty)?;
        let (member, first) = self.member_path(ty)?;
        self.body.stack.drain(start..start + first);
        self.body.stack.truncate(start + self.types[member].parts as usize);
        self.pop_result(member, start)
    }

    pub(super) fn insert_value(&mut self) -> Result<Made> {
        let (ty, start) = (self.ty()?, self.body.stack.len());
        self.push_operand(ty)?;
        self.lex.expect(b',')?;
        let (given, middle) = (self.ty()?, self.body.stack.len());
        self.push_operand(given)?;
        let (member, first) = self.member_path(ty)?;
        if member != given {
            return Err(self.error(format_args!("the member's type is `{}`", self.types.name(member))));
        }
        self.body.stack.copy_within(middle.., start + first);
        self.body.stack.truncate(middle);
        self.pop_result(ty, start)
    }

    /// Takes the indices of a member, and gives its type and the number of parts before it.
    fn member_path(&mut self, mut ty: Ty) -> Result<(Ty, usize)> {
        let mut first = 0;
        while self.another_operand() {
            let index = self.lex.count()?;
            let member = self.types.member(ty, index).filter(|_| self.types.is_aggregate(ty));
            let member = member.ok_or_else(|| self.no_member(ty))?.0;
            let parts = |member: Ty| u64::from(self.types[member].parts);
            first += match self.types[ty].shape {
                Shape::Array(..) => index * parts(member),
                _ => (0..index).filter_map(|earlier| self.types.member(ty, earlier)).map(|field| parts(field.0)).sum(),
            };
            ty = member;
        }
        Ok((ty, first as usize))
    }
}
