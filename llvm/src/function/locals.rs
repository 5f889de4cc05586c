//! What each `%name` stands for.

use std::collections::HashMap;

use tiedown_mir::builder::Value;
use tiedown_mir::{Block, Error, Opcode, Operand, Result};

use crate::Reader;
use crate::lexer::Kind;
use crate::types::Ty;

/// Numbers past this are looked up like names, so that one huge number costs no memory.
const DENSE_NUMBERS: u64 = 1 << 22;
/// Each `insertvalue` copies its aggregate's parts, so their total needs a bound.
const MAX_PARTS: usize = 1 << 22;

#[derive(Clone, Copy)]
pub enum Def {
    Nothing,
    Value(Value),
    /// An index into `Locals::sums`.
    Sum(u32),
    /// The start of a range of `Locals::parts`.
    Parts(u32),
    Block(Block),
    /// The token of an explicit statepoint.
    Statepoint(u32),
    /// The token of the landing pad in this block.
    Pad(Block),
}

/// An instruction's result.
pub type Made = (Ty, Def);
pub const NOTHING: Made = (Ty::VOID, Def::Nothing);

/// A pointer plus a constant. Loads and stores take the two as they are; any other use makes the sum.
#[derive(Clone, Copy)]
struct Sum {
    base: Value,
    offset: i32,
    block: Block,
    made: Option<Value>,
}

#[derive(Clone, Copy)]
struct Local {
    def: Def,
    ty: Ty,
    /// If this is not set, `def` is a promise.
    defined: bool,
    /// Where it was first named, and then where it is defined.
    position: usize,
}

#[derive(Default)]
pub struct Locals<'a> {
    all: Vec<Local>,
    /// A slot plus one, or zero.
    by_number: Vec<u32>,
    by_name: HashMap<&'a [u8], u32>,
    next_number: u64,
    parts: Vec<Value>,
    sums: Vec<Sum>,
}

impl<'a> Locals<'a> {
    pub fn clear(&mut self) {
        self.all.clear();
        self.by_number.clear();
        // Clearing takes time by capacity, which one large function would leave to all the rest.
        if self.by_name.capacity() > 8 * self.by_name.len() + 256 {
            self.by_name = HashMap::new();
        }
        self.by_name.clear();
        self.parts.clear();
        self.sums.clear();
        self.next_number = 0;
    }

    pub fn def(&self, slot: u32) -> Def {
        self.all[slot as usize].def
    }

    #[inline]
    fn add(&mut self, position: usize) -> u32 {
        self.all.push(Local { def: Def::Nothing, ty: Ty::VOID, defined: false, position });
        self.all.len() as u32 - 1
    }

    #[inline]
    fn numbered(&mut self, number: usize, position: usize) -> u32 {
        match self.by_number.get(number) {
            Some(&slot @ 1..) => slot - 1,
            _ => self.add_numbered(number, position),
        }
    }

    #[inline(never)]
    fn named(&mut self, name: &'a [u8], position: usize) -> u32 {
        let slot = *self.by_name.entry(name).or_insert(self.all.len() as u32);
        if slot as usize == self.all.len() { self.add(position) } else { slot }
    }

    fn add_numbered(&mut self, number: usize, position: usize) -> u32 {
        if number >= self.by_number.len() {
            self.by_number.resize(number + 64, 0);
        }
        self.by_number[number] = self.add(position) + 1;
        self.by_number[number] - 1
    }
}

impl Reader<'_> {
    /// Takes a name or a label, and gives its slot.
    #[inline]
    pub(super) fn slot(&mut self) -> u32 {
        self.slot_of(self.lex.numbered())
    }

    #[inline]
    fn slot_of(&mut self, number: Option<u64>) -> u32 {
        let slot = match number {
            Some(number) if number < DENSE_NUMBERS => self.body.locals.numbered(number as usize, self.lex.start),
            _ => self.body.locals.named(self.lex.name, self.lex.start),
        };
        self.lex.advance();
        slot
    }

    /// The same for a name that is about to be defined.
    #[inline]
    pub(super) fn defined_name(&mut self) -> u32 {
        let (number, position) = (self.lex.numbered(), self.lex.start);
        if let Some(number) = number {
            self.body.locals.next_number = number + 1;
        }
        let slot = self.slot_of(number);
        self.body.locals.all[slot as usize].position = position;
        slot
    }

    /// The slot of something that takes the next number.
    pub(super) fn unnamed(&mut self) -> u32 {
        let locals = &mut self.body.locals;
        locals.next_number += 1;
        match locals.next_number - 1 {
            number if number < DENSE_NUMBERS => locals.numbered(number as usize, self.lex.start),
            _ => locals.add(self.lex.start),
        }
    }

    #[inline(always)]
    pub(super) fn define(&mut self, slot: u32, (ty, def): Made) -> Result<()> {
        let local = &mut self.body.locals.all[slot as usize];
        let old = *local;
        (local.def, local.ty, local.defined) = (def, ty, true);
        match old.def {
            _ if old.defined => Err(self.about(slot, "is defined twice")),
            Def::Nothing => Ok(()),
            _ if old.ty != ty || ty == Ty::VOID => Err(self.wrong_type(slot, old.position, old.ty)),
            promised => {
                self.fulfil((ty, promised), def);
                Ok(())
            }
        }
    }

    pub(super) fn fulfil(&mut self, (ty, promised): Made, def: Def) {
        let start = self.body.stack.len();
        self.push_def(promised, ty);
        self.push_def(def, ty);
        let (promises, values) = self.body.stack[start..].split_at(self.types[ty].parts as usize);
        promises.iter().zip(values).for_each(|(&promise, &value)| self.b.fulfil(promise, value));
        self.body.stack.truncate(start);
    }

    pub(super) fn define_block(&mut self, slot: u32) -> Result<Block> {
        let block = self.block_in(slot)?;
        if std::mem::replace(&mut self.body.locals.all[slot as usize].defined, true) {
            return Err(self.about(slot, "is defined twice"));
        }
        Ok(block)
    }

    /// Takes the name of a block.
    #[inline]
    pub(super) fn block_operand(&mut self) -> Result<Block> {
        if self.lex.kind != Kind::Local {
            return Err(self.lex.expected("a block"));
        }
        let slot = self.slot();
        self.block_in(slot)
    }

    #[inline]
    fn block_in(&mut self, slot: u32) -> Result<Block> {
        let local = &mut self.body.locals.all[slot as usize];
        match local.def {
            Def::Block(block) => Ok(block),
            Def::Nothing if !local.defined => {
                let block = self.b.block();
                local.def = Def::Block(block);
                Ok(block)
            }
            _ => Err(self.about(slot, "is used both as a value and as a block")),
        }
    }

    /// Takes the name of a value of type `ty`, which may be defined later.
    #[inline(always)]
    pub(super) fn local(&mut self, ty: Ty) -> Result<Def> {
        let position = self.lex.start;
        let slot = self.slot();
        let local = &self.body.locals.all[slot as usize];
        if local.ty == ty && ty != Ty::VOID { Ok(local.def) } else { self.promise(slot, ty, position) }
    }

    #[inline(never)]
    fn promise(&mut self, slot: u32, ty: Ty, position: usize) -> Result<Def> {
        if !matches!(self.body.locals.all[slot as usize], Local { def: Def::Nothing, defined: false, .. }) {
            return Err(self.wrong_type(slot, position, ty));
        }
        let def = self.gather(ty, |this, _, machine, _| Ok(this.b.promise(machine)))?.1;
        let local = &mut self.body.locals.all[slot as usize];
        (local.def, local.ty) = (def, ty);
        Ok(def)
    }

    pub(super) fn check_all_defined(&self) -> Result<()> {
        match self.body.locals.all.iter().position(|local| !local.defined) {
            Some(slot) => Err(self.about(slot as u32, "is not defined")),
            None => Ok(()),
        }
    }

    #[cold]
    fn about(&self, slot: u32, fault: &str) -> Error {
        let token = self.lex.token_at(self.body.locals.all[slot as usize].position);
        token.error(format_args!("`{}` {fault}", token.spelling().trim_end_matches(':')))
    }

    #[cold]
    fn wrong_type(&self, slot: u32, position: usize, used: Ty) -> Error {
        let name = |ty| if ty == Ty::VOID { "label".into() } else { self.types.name(ty) };
        let (token, actual) = (self.lex.token_at(position), name(self.body.locals.all[slot as usize].ty));
        token.error(format_args!("`{}` has type `{actual}`, but is used as `{}`", token.spelling(), name(used)))
    }

    /// The result whose parts are on the stack from `start`.
    pub(super) fn pop_result(&mut self, ty: Ty, start: usize) -> Result<Made> {
        let body = &mut self.body;
        if self.types[ty].machine.is_some() {
            return Ok((ty, Def::Value(body.stack.pop().unwrap_or(Operand::None))));
        }
        let first = body.locals.parts.len();
        if first > MAX_PARTS {
            return Err(self.past_limit(format_args!("a function's aggregates may have {MAX_PARTS} members in all")));
        }
        body.locals.parts.extend(body.stack.drain(start..));
        Ok((ty, Def::Parts(first as u32)))
    }

    /// Pushes the parts of a value.
    #[inline]
    pub(super) fn push_def(&mut self, def: Def, ty: Ty) {
        if let Def::Parts(start) = def {
            let body = &mut self.body;
            body.stack.extend_from_slice(&body.locals.parts[start as usize..][..self.types[ty].parts as usize]);
        } else if self.types[ty].parts == 1 {
            let value = self.value_of(def);
            self.body.stack.push(value);
        }
    }

    /// A scalar or a vector.
    #[inline]
    pub(super) fn value_of(&mut self, def: Def) -> Value {
        match def {
            Def::Value(value) => value,
            Def::Sum(index) => self.make_sum(index as usize),
            _ => Operand::None,
        }
    }

    /// `base + offset`, with no instruction yet.
    pub(super) fn sum_of(&mut self, base: Value, offset: i64) -> Def {
        match (base, i32::try_from(offset)) {
            (_, Ok(0)) => Def::Value(base),
            (Operand::Reg(_), Ok(offset)) if !self.b.is_terminated() => {
                let sums = &mut self.body.locals.sums;
                sums.push(Sum { base, offset, block: self.b.current_block(), made: None });
                Def::Sum(sums.len() as u32 - 1)
            }
            _ => Def::Value(self.b.ptr_add(base, offset)),
        }
    }

    /// A pointer as a base and an offset.
    #[inline]
    pub(super) fn split_sum(&mut self, def: Def) -> (Value, i32) {
        let Def::Sum(index) = def else { return (self.value_of(def), 0) };
        let Sum { base, offset, made, .. } = self.body.locals.sums[index as usize];
        // A loop's next pointer takes the place of its last one, which should not have to outlive it.
        let f = self.b.function();
        let is_phi = |vreg| f.vregs[vreg].def != tiedown_mir::Inst::NONE && f.opcode(f.vregs[vreg].def) == Opcode::PHI;
        match made {
            Some(made) if base.vreg().is_some_and(is_phi) => (made, 0),
            _ => (base, offset),
        }
    }

    /// The sum goes in the block that defined it, so that it serves every later use too.
    fn make_sum(&mut self, index: usize) -> Value {
        let Sum { base, offset, block, made } = self.body.locals.sums[index];
        if let Some(made) = made {
            return made;
        }
        let before = self.b.divert(Some(block));
        let made = self.b.ptr_add(base, i64::from(offset));
        self.b.divert(before);
        *self.body.locals.sums[index].made.insert(made)
    }
}
