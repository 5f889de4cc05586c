//! Initialisers: constants that are folded into bytes and relocations.

use std::collections::HashMap;

use tiedown_mir::entities::EntityRef;
use tiedown_mir::limits::{MAX_ALIGN, MAX_DATA_BYTES};
use tiedown_mir::module::{Alias, Initializer};
use tiedown_mir::{Data, DataReloc, Error, Label, Reach, Result, Symbol};

use crate::attributes::{Contents, Request};
use crate::function::extend;
use crate::globals::{Role, name_in};
use crate::lexer::{Kind, unescape};
use crate::outline::Item;
use crate::types::{Shape, Ty};
use crate::{MAX_INNER_ZEROS, MAX_NESTING, Reader};

/// `number + plus - minus`, which is all that a linker can work out.
#[derive(Clone, Copy, Default)]
struct Sum {
    number: i128,
    plus: Option<(Symbol, Option<Label>)>,
    minus: Option<Symbol>,
}

impl From<i128> for Sum {
    fn from(number: i128) -> Sum {
        Sum { number, ..Sum::default() }
    }
}

/// A longer run of zeros is not stored while an initialiser is read.
const MAX_GAP: u64 = 4096;

/// An initialiser so far. It is written from its start to its end.
struct Image {
    data: Data,
    /// Stretches of bytes with their offsets. The rest is zero.
    runs: Vec<(u64, Vec<u8>)>,
    /// How many zeros were passed over before a write.
    skipped: u64,
}

impl Image {
    fn end(&self) -> u64 {
        self.runs.last().map_or(0, |(start, bytes)| start + bytes.len() as u64)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) {
        let Some(last) = bytes.iter().rposition(|&byte| byte != 0) else { return };
        let gap = offset - self.end();
        self.skipped += gap;
        match self.runs.last_mut() {
            Some((start, run)) if gap <= MAX_GAP => {
                run.resize((offset - *start) as usize, 0);
                run.extend_from_slice(&bytes[..=last]);
            }
            _ => self.runs.push((offset, bytes[..=last].to_vec())),
        }
    }

    /// The pages between the runs are never touched, so the system need not supply them.
    fn finish(mut self) -> Data {
        if let [(0, only)] = &mut self.runs[..] {
            return Data { bytes: std::mem::take(only), ..self.data };
        }
        let mut bytes = vec![0; self.end() as usize];
        self.runs.iter().for_each(|(start, run)| bytes[*start as usize..][..run.len()].copy_from_slice(run));
        Data { bytes, ..self.data }
    }
}

impl Reader<'_> {
    pub(crate) fn variable(&mut self, index: usize, item: &Item) -> Result<()> {
        let Role::Variable(variable) = &self.globals.all[index].role else { return Ok(()) };
        let (ty, writable, section, attributes) =
            (variable.ty, variable.writable, variable.section.clone(), variable.attributes);
        let size = self.types[ty].size;
        let align = variable.align.unwrap_or(self.types[ty].align.max(if size > 16 { 16 } else { 1 }));
        if size > MAX_DATA_BYTES || align > MAX_ALIGN {
            let limits = format_args!("a global may have at most {MAX_DATA_BYTES} bytes, aligned to {MAX_ALIGN}");
            return Err(self.past_limit(limits));
        }
        self.check_requests(attributes)?;
        let symbol = self.symbol(index)?;
        let data = Data { symbol, size, align, writable, section, bytes: Vec::new(), relocs: Vec::new() };
        let mut image = Image { data, runs: Vec::new(), skipped: 0 };
        self.write_constant(ty, 0, &mut image)?;
        self.inner_zeros += image.skipped;
        if self.inner_zeros > MAX_INNER_ZEROS {
            let limit =
                format_args!("initialisers may have {MAX_INNER_ZEROS} zeros in all before their last other byte");
            return Err(self.lex.token_at(item.start).past_limit(limit));
        }
        let mut data = image.finish();
        let contents = match (writable, data.relocs.is_empty()) {
            (true, true) if data.bytes.is_empty() => Contents::Zeros,
            (true, _) => Contents::Writable,
            (false, true) => Contents::Constant,
            (false, false) => Contents::Addresses,
        };
        let section =
            self.groups.find(attributes, Request::Section(contents)).filter(|_| symbol.reach() != Reach::Thread);
        data.section = data.section.or_else(|| section.map(|note| name_in(note.value)));
        self.module.data.push(data);
        item.leave(&self.lex)
    }

    pub(crate) fn initializers(&mut self) -> Result<Vec<Initializer>> {
        let (mut list, mut first) = (Vec::new(), true);
        if self.lex.eat_word("zeroinitializer") {
            return Ok(list);
        }
        self.lex.expect(b'[')?;
        while self.lex.more(b']', std::mem::take(&mut first))? {
            self.ty()?;
            self.lex.expect(b'{')?;
            let priority = self.typed_sum()?.1.number as u32;
            self.lex.expect(b',')?;
            let (function, mut key) = (self.typed_sum()?.1.plus, None);
            while self.lex.more(b'}', false)? {
                key = self.typed_sum()?.1.plus.map(|(key, _)| key);
            }
            // Whoever defines the key has an entry for it too.
            let wanted = key.is_none_or(|key| !self.module.symbols[key].linkage.is_import());
            list.extend(function.filter(|_| wanted).map(|(function, _)| Initializer { function, priority, key }));
        }
        Ok(list)
    }

    pub(crate) fn alias(&mut self, index: usize, item: &Item) -> Result<()> {
        let sum = if self.lex.word() == b"ptr" { self.typed_sum()?.1 } else { self.sum(Ty::PTR)? };
        let Sum { number, plus: Some((target, None)), minus: None } = sum else {
            return Err(self.lex.token_at(item.start).error("an alias must name a place in a global"));
        };
        let symbol = self.symbol(index)?;
        self.module.aliases.push(Alias { symbol, target, offset: number as i64 });
        if self.lex.eat(b',') && self.lex.word() == b"partition" {
            return Err(self.unsupported("a `partition`"));
        }
        item.leave(&self.lex)
    }

    /// Makes aliases of aliases name what they lead to.
    pub(crate) fn resolve_aliases(&mut self) -> Result<()> {
        let direct: HashMap<_, _> = self.module.aliases.iter().map(|alias| (alias.symbol, *alias)).collect();
        for alias in &mut self.module.aliases {
            for steps in 0.. {
                let Some(next) = direct.get(&alias.target) else { break };
                if steps == MAX_NESTING {
                    let name = &self.module.symbols[alias.symbol].name;
                    return Err(Error::syntax(format!("the alias `@{name}` leads to a cycle of aliases")));
                }
                (alias.target, alias.offset) = (next.target, alias.offset.wrapping_add(next.offset));
            }
        }
        Ok(())
    }

    /// Parses the brackets and types of an aggregate or vector constant, and has `member` parse each value.
    pub(crate) fn members(&mut self, ty: Ty, mut member: impl FnMut(&mut Self, Ty, u64) -> Result<()>) -> Result<()> {
        let (open, close) = match self.types[ty].shape {
            Shape::Array(..) => (b'[', b']'),
            Shape::Vector(..) => (b'<', b'>'),
            _ => (b'{', b'}'),
        };
        let packed = open == b'{' && self.lex.eat(b'<');
        self.lex.expect(open)?;
        let mut index = 0;
        while let Some((expected, offset)) = self.types.member(ty, index) {
            if index > 0 {
                self.lex.expect(b',')?;
            }
            self.expect_type(expected)?;
            self.nested(|this| member(this, expected, offset))?;
            index += 1;
        }
        self.lex.expect(close)?;
        if packed { self.lex.expect(b'>') } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn expect_type(&mut self, expected: Ty) -> Result<()> {
        let start = self.lex.start;
        if self.ty()? == expected {
            return Ok(());
        }
        Err(self.lex.token_at(start).expected(format_args!("the type `{}`", self.types.name(expected))))
    }

    /// Takes a string with as many bytes as the array `ty`.
    pub(crate) fn byte_string(&mut self, ty: Ty) -> Result<Vec<u8>> {
        let bytes: Vec<u8> = unescape(self.lex.name).collect();
        match self.types[ty].shape {
            Shape::Array(of, count) if self.types[of].shape == Shape::Int(8) && count == bytes.len() as u64 => {}
            _ => return Err(self.error(format_args!("this string is not a `{}`", self.types.name(ty)))),
        }
        self.lex.take(Kind::Text, "a string").map(|_| bytes)
    }

    fn write_constant(&mut self, ty: Ty, offset: u64, image: &mut Image) -> Result<()> {
        if self.lex.advance_if(matches!(self.lex.word(), b"zeroinitializer" | b"undef" | b"poison")) {
            return Ok(());
        }
        if self.lex.eat_word("c") {
            let bytes = self.byte_string(ty)?;
            image.write(offset, &bytes);
            return Ok(());
        }
        if let Shape::Other(_) = self.types[ty].shape
            && let Some(bits) = self.lex.other_float()
        {
            image.write(offset, &bits.to_le_bytes()[..self.types[ty].size as usize]);
            return Ok(());
        }
        if self.types.is_wide(ty) {
            let mut limbs = self.lex.long_integer(self.types[ty].parts as usize)?.into_iter().map(i128::from);
            return self.each_part(ty, |this, limb, _, at| {
                this.write_sum(limbs.next().unwrap_or(0).into(), limb, offset + at, image)
            });
        }
        if let Shape::Vector(lane, lanes) = self.types[ty].shape {
            self.check_lanes_are_bytes(ty)?;
            if self.lex.eat_word("splat") {
                self.lex.expect(b'(')?;
                self.expect_type(lane)?;
                let sum = self.sum(lane)?;
                for index in 0..u64::from(lanes) {
                    self.write_sum(sum, lane, offset + index * self.types[lane].size, image)?;
                }
                return self.lex.expect(b')');
            }
        } else if !self.types.is_aggregate(ty) {
            let sum = self.sum(ty)?;
            return self.write_sum(sum, ty, offset, image);
        }
        self.members(ty, |this, member, at| this.write_constant(member, offset + at, image))
    }

    /// LLVM packs the lanes of a vector in memory with no gaps.
    pub(crate) fn check_lanes_are_bytes(&self, ty: Ty) -> Result<()> {
        let lane = self.types[self.types.lane(ty)];
        if lane.bits == 0 || u64::from(lane.bits) == 8 * lane.size {
            return Ok(());
        }
        Err(self.unsupported(format_args!("a `{}` in memory", self.types.name(ty))))
    }

    fn write_sum(&mut self, sum: Sum, ty: Ty, offset: u64, image: &mut Image) -> Result<()> {
        let info = self.types[ty];
        let Some((symbol, label)) = sum.plus else {
            let bits = if info.bits == 0 { 8 * info.size as u32 } else { info.bits };
            let number = sum.number as u128 & u128::MAX >> (128 - bits);
            image.write(offset, &number.to_le_bytes()[..bits.div_ceil(8) as usize]);
            return Ok(());
        };
        let (addend, relative) = match sum.minus {
            None if info.bits == self.target.word_bits() => (sum.number as i64, false),
            Some(origin) if origin == image.data.symbol && info.bits == 32 => {
                ((sum.number as i64).wrapping_add(offset as i64), true)
            }
            _ => return Err(self.unsupported("this arithmetic on addresses in an initialiser")),
        };
        image.data.relocs.push(DataReloc { offset, symbol, label, addend, relative });
        Ok(())
    }

    fn typed_sum(&mut self) -> Result<(Ty, Sum)> {
        let ty = self.ty()?;
        self.nested(|this| this.sum(ty)).map(|sum| (ty, sum))
    }

    /// Takes a number or a keyword that stands for one, if that is next.
    #[inline]
    pub(crate) fn literal(&mut self, ty: Ty) -> Result<Option<i128>> {
        let number = match (self.lex.kind, self.lex.name) {
            (Kind::Number, _) if ty == Ty::FLOAT || ty == Ty::DOUBLE => {
                return Ok(Some(self.lex.float(ty == Ty::FLOAT)?.into()));
            }
            (Kind::Number, _) | (Kind::Word, [b'u' | b's', b'0', b'x', ..]) => return self.lex.integer().map(Some),
            (Kind::Word, b"null" | b"false" | b"zeroinitializer") => 0,
            (Kind::Word, b"true") => 1,
            _ => return Ok(None),
        };
        self.lex.advance();
        Ok(Some(number))
    }

    fn sum(&mut self, ty: Ty) -> Result<Sum> {
        self.machine(ty)?;
        if let Some(number) = self.literal(ty)? {
            return Ok(number.into());
        }
        self.lex.advance_if(matches!(self.lex.word(), b"dso_local_equivalent" | b"no_cfi"));
        if self.lex.kind == Kind::Global {
            return Ok(Sum { plus: Some((self.address_of_global()?, None)), ..Sum::default() });
        }
        let token = self.lex;
        let word = self.lex.take(Kind::Word, "a constant")?;
        if let b"undef" | b"poison" = word {
            return Ok(Sum::default());
        }
        self.skip_flags()?;
        self.lex.expect(b'(')?;
        let sum = match word {
            b"blockaddress" => self.data_label().map(Some)?,
            b"getelementptr" => self.folded_element().map(Some)?,
            b"ptrtoint" | b"ptrtoaddr" | b"inttoptr" | b"bitcast" | b"addrspacecast" | b"trunc" => {
                let (from, sum) = self.typed_sum()?;
                self.lex.expect_word("to")?;
                self.expect_type(ty)?;
                let unused = (128 - self.types[from].bits) % 128;
                // No relocation brings back the bits that an address has lost.
                let is_cut = self.types[from].bits < self.types[ty].bits.min(self.target.word_bits());
                match sum.plus {
                    Some(_) => Some(sum).filter(|_| !is_cut),
                    None => Some((((sum.number as u128) << unused >> unused) as i128).into()),
                }
            }
            b"add" | b"sub" | b"mul" | b"xor" => {
                let a = self.typed_sum()?.1;
                self.lex.expect(b',')?;
                let b = self.typed_sum()?.1;
                match word {
                    b"add" | b"sub" => combine(a, b, word == b"sub"),
                    _ if a.plus.or(b.plus).is_some() => None,
                    b"mul" => Some(a.number.wrapping_mul(b.number).into()),
                    _ => Some((a.number ^ b.number).into()),
                }
            }
            _ => None,
        };
        let sum =
            sum.ok_or_else(|| token.unsupported(format_args!("this `{}` in an initialiser", token.spelling())))?;
        self.lex.expect(b')').map(|()| sum)
    }

    fn data_label(&mut self) -> Result<Sum> {
        let function = self.global()?;
        self.lex.expect(b',')?;
        let global = &mut self.globals.all[function];
        if !matches!(global.role, Role::Function(_)) || global.definition.is_none() {
            return Err(self.error("`blockaddress` needs a function that is defined here"));
        }
        // The function is not built yet: this numbers the mention, and building it puts the label in its place.
        let mention = Label::new(global.labels.len());
        global.labels.push(self.lex.start);
        self.lex.take(Kind::Local, "a block")?;
        Ok(Sum { plus: Some((self.symbol(function)?, Some(mention))), ..Sum::default() })
    }

    fn folded_element(&mut self) -> Result<Sum> {
        let mut ty = self.ty()?;
        self.lex.expect(b',')?;
        let mut sum = self.typed_sum()?.1;
        let mut first = true;
        while self.lex.eat(b',') {
            let (kind, mut index) = self.typed_sum()?;
            index.number = extend(index.number as i64, self.int_bits(kind)?, true);
            if index.plus.is_some() {
                return Err(self.unsupported("an address as an index in an initialiser"));
            }
            let (offset, stride) = self.step(&mut ty, std::mem::take(&mut first), Some(index.number as i64))?;
            sum.number = sum.number.wrapping_add(offset.wrapping_add(stride.wrapping_mul(index.number as i64)).into());
        }
        Ok(sum)
    }

    /// Moves `ty` through one index of a `getelementptr`, and gives a fixed offset and the index's multiplier.
    #[inline]
    pub(crate) fn step(&self, ty: &mut Ty, first: bool, index: Option<i64>) -> Result<(i64, i64)> {
        match self.types[*ty].shape {
            _ if first => {}
            Shape::Array(element, _) | Shape::Vector(element, _) => *ty = element,
            _ => {
                let member = index.and_then(|index| self.types.member(*ty, index as u64));
                let offset;
                (*ty, offset) = member.ok_or_else(|| self.no_member(*ty))?;
                return Ok((offset as i64, 0));
            }
        }
        Ok((0, self.types[*ty].size as i64))
    }

    #[cold]
    pub(crate) fn no_member(&self, ty: Ty) -> Error {
        self.error(format_args!("an index names no member of `{}`", self.types.name(ty)))
    }
}

fn combine(a: Sum, b: Sum, subtract: bool) -> Option<Sum> {
    let number = if subtract { a.number.wrapping_sub(b.number) } else { a.number.wrapping_add(b.number) };
    match (a.plus, b.plus) {
        (_, None) => Some(Sum { number, ..a }),
        (None, _) if !subtract => Some(Sum { number, ..b }),
        _ if !subtract || a.minus.is_some() || b.minus.is_some() => None,
        (plus, minus) if plus == minus => Some(number.into()),
        (plus @ Some(_), Some((minus, None))) => Some(Sum { number, plus, minus: Some(minus) }),
        _ => None,
    }
}
