//! Parses a function's body: its names, declarations, blocks and instructions.

use std::collections::HashMap;

use super::implied::{self, Bare};
use super::items::Parser;
use super::lexer::{Cursor, Literal, Token};
use super::marks;
use super::source_map::FunctionMap;
use crate::entities::EntityRef;
use crate::inlining::Position;
use crate::{
    Block, CallEffects, CallSite, Flags, Handler, Inst, JumpTable, Label, MachineFunction, Opcode, Operand, Ordering,
    Result, Safepoint, SourcePos, Spec, StackKind, StackObject, StackObjectData, Stage, Type, VReg,
};

/// What a bare name in a function stands for.
#[derive(Clone, Copy)]
pub(super) enum Local {
    /// A block, with the label that `&name` has made for it.
    Block(Block, Option<Label>),
    Stack(StackObject),
    Table(JumpTable),
    Label(Label),
}

impl Local {
    pub fn label(&mut self, f: &mut MachineFunction) -> Option<Label> {
        match self {
            Local::Block(block, label) => Some(*label.get_or_insert_with(|| f.labels.push(*block))),
            Local::Label(label) => Some(*label),
            _ => None,
        }
    }
}

pub(super) struct Body<'p, 'a> {
    pub p: &'p mut Parser<'a>,
    pub f: &'p mut MachineFunction,
    pub vregs: HashMap<&'a str, VReg>,
    pub locals: HashMap<&'a str, Local>,
    /// By register: whether its type is known.
    pub typed: Vec<bool>,
    /// The operands of the instruction being read.
    pub operands: Vec<Operand>,
    /// Numbers that wait for their type: the instruction, the operand's index, and the token.
    pub bare: Vec<(usize, usize, Literal, usize)>,
    /// The first token of each instruction.
    starts: Vec<usize>,
    positions: HashMap<Position, SourcePos>,
    map: FunctionMap,
}

/// Reads from after `{` to after `}`. `params` are the tokens of the parameters that the header names.
pub(super) fn parse<'a>(
    p: &mut Parser<'a>,
    f: &mut MachineFunction,
    header: usize,
    params: &[usize],
) -> Result<HashMap<&'a str, Local>> {
    let map = FunctionMap { header: p.cursor.span_at(header), ..FunctionMap::default() };
    let (vregs, locals, typed, operands, bare, starts) = Default::default();
    let mut body = Body { p, f, vregs, locals, typed, operands, bare, starts, positions: HashMap::new(), map };
    body.collect_names(params)?;
    body.p.cursor.take(Token::Newline);
    while !body.p.cursor.eat("}") {
        match (body.p.cursor.peek().0, body.p.cursor.token_at(body.p.cursor.at + 1).1) {
            (Token::Word, "=") => body.declaration()?,
            (Token::Word, ":") => body.block_header()?,
            (Token::End, _) => return Err(body.p.cursor.expected("`}`")),
            _ => body.instruction(header, params)?,
        }
        body.p.cursor.end_line()?;
    }
    body.infer_types()?;
    body.resolve_numbers()?;
    body.f.summarise();
    body.p.map.functions.insert(body.f.name.clone(), body.map);
    Ok(body.locals)
}

impl<'a> Body<'_, 'a> {
    /// Gives an id to every register and local name, so that uses may come before definitions.
    fn collect_names(&mut self, params: &[usize]) -> Result<()> {
        let cursor = &self.p.cursor;
        let (mut vregs, mut blocks, mut tables) = (params.to_vec(), Vec::new(), Vec::new());
        let (mut depth, mut line, mut others) = (1, cursor.at, Vec::new());
        for at in (cursor.at..cursor.len()).filter(|&at| matches!(cursor.kind_at(at), Token::Newline | Token::Mark)) {
            match cursor.token_at(at) {
                (Token::Newline, _) => line = at + 1,
                (_, "{") => depth += 1,
                (_, "}") if depth == 1 => break,
                (_, "}") => depth -= 1,
                (_, ":") if at == line + 1 && cursor.token_at(line).0 == Token::Word => blocks.push(line),
                (_, "=") if at == line + 1 && cursor.token_at(line).0 == Token::Word => {
                    if cursor.token_at(at + 1).1 == "table" { &mut tables } else { &mut others }.push(line);
                }
                (_, "=") => {
                    vregs.extend((line..at).filter(|&def| cursor.kind_at(def) == Token::VReg));
                    line = at;
                }
                _ => {}
            }
        }
        let (ids, count) = self.number(&vregs, "%");
        (0..count).for_each(|_| _ = self.f.new_vreg(self.f.word));
        self.typed.resize(count, false);
        for (token, id) in vregs.into_iter().zip(ids) {
            let name = self.p.cursor.token_at(token).1;
            if self.vregs.insert(name, VReg::new(id)).is_some() {
                return Err(self.p.cursor.error_at(token, format!("{name} is defined twice")));
            }
        }
        let (ids, count) = self.number(&blocks, "bb");
        (0..count).for_each(|_| _ = self.f.blocks.push(Default::default()));
        blocks.into_iter().zip(ids).try_for_each(|(token, id)| self.bind(token, Local::Block(Block::new(id), None)))?;
        let (ids, count) = self.number(&tables, "table");
        (0..count).for_each(|_| _ = self.f.tables.push(Vec::new()));
        tables.into_iter().zip(ids).try_for_each(|(token, id)| self.bind(token, Local::Table(JumpTable::new(id))))?;
        for token in others {
            let local = match self.p.cursor.token_at(token + 2).1 {
                "label" => Local::Label(self.f.labels.push(Block::NONE)),
                _ => Local::Stack(self.f.stack.push(StackObjectData { size: 0, align: 1, kind: StackKind::Local })),
            };
            self.bind(token, local)?;
        }
        Ok(())
    }

    /// The ids of the names at `tokens`, and how many ids there are. A name such as `%7` keeps its number, so that a
    /// printed function compiles as the original did, unless the gaps would waste memory.
    fn number(&mut self, tokens: &[usize], prefix: &str) -> (Vec<usize>, usize) {
        let cursor = &self.p.cursor;
        let own = |token: usize| {
            let digits = cursor.token_at(token).1.strip_prefix(prefix)?;
            digits.parse::<u32>().ok().filter(|_| digits == "0" || !digits.starts_with('0')).map(|id| id as usize)
        };
        let mut next = tokens.iter().filter_map(|&token| own(token)).max().map_or(0, |id| id + 1);
        let keep = next <= self.p.spare_ids;
        next = if keep { next } else { 0 };
        self.p.spare_ids -= next;
        let ids = tokens.iter().map(|&token| {
            own(token).filter(|_| keep).unwrap_or_else(|| {
                self.map.names.push((format!("{prefix}{next}"), cursor.span_at(token)));
                next += 1;
                next - 1
            })
        });
        (ids.collect(), next)
    }

    fn bind(&mut self, token: usize, local: Local) -> Result<()> {
        let name = self.p.cursor.token_at(token).1;
        match self.locals.insert(name, local) {
            Some(_) => Err(self.p.cursor.error_at(token, format!("`{name}` is defined twice"))),
            None => Ok(()),
        }
    }

    pub fn block(&mut self) -> Result<Block> {
        let name = self.p.cursor.word("a block")?;
        match self.locals.get(name) {
            Some(Local::Block(block, _)) => Ok(*block),
            _ => Err(self.p.cursor.reject(format!("there is no block `{name}`"))),
        }
    }

    /// Reads `{block, ...}`.
    pub fn blocks(&mut self) -> Result<Vec<Block>> {
        self.p.cursor.expect("{")?;
        let (mut first, mut blocks) = (true, Vec::new());
        while self.p.cursor.more("}", &mut first)? {
            blocks.push(self.block()?);
        }
        Ok(blocks)
    }

    fn declaration(&mut self) -> Result<()> {
        let name = self.p.cursor.word("a name")?;
        self.p.cursor.expect("=")?;
        match (self.p.cursor.word("`stack`, `table` or `label`")?, self.locals.get(name).copied()) {
            ("table", Some(Local::Table(table))) => self.f.tables[table] = self.blocks()?,
            ("label", Some(Local::Label(label))) if self.p.cursor.at_line_end() => {
                self.f.labels[label] = self.f.blocks.push(Default::default());
            }
            ("label", Some(Local::Label(label))) => self.f.labels[label] = self.block()?,
            ("stack", Some(Local::Stack(object))) => {
                let cursor = &mut self.p.cursor;
                let size: u32 = cursor.integer()?;
                let natural = 1 << size.trailing_zeros().min(3);
                let align = cursor.eat("align").then(|| cursor.bracketed(Cursor::power_of_two)).transpose()?;
                let kind = cursor.named(|word| match word {
                    "incoming" => Some(StackKind::Incoming),
                    "outgoing" => Some(StackKind::Outgoing),
                    _ => None,
                });
                let (align, kind) = (align.unwrap_or(natural), kind.unwrap_or(StackKind::Local));
                self.f.stack[object] = StackObjectData { size, align, kind };
            }
            _ => return Err(self.p.cursor.reject("expected `stack`, `table` or `label`; a register starts with `%`")),
        }
        Ok(())
    }

    fn block_header(&mut self) -> Result<()> {
        let block = self.block()?;
        self.f.layout.push(block);
        self.map.lines.push((block, self.p.cursor.span_at(self.p.cursor.at - 1)));
        let (cursor, data) = (&mut self.p.cursor, &mut self.f.blocks[block]);
        cursor.expect(":")?;
        while let Some(attribute) = cursor.take(Token::Attribute) {
            match attribute {
                "!cold" => data.cold = true,
                "!framed" => data.framed = true,
                "!align" => data.align_log2 = cursor.bracketed(Cursor::power_of_two)?.trailing_zeros() as u8,
                _ => return Err(cursor.reject(format!("`{attribute}` is not an attribute of a block"))),
            }
        }
        Ok(())
    }

    fn instruction(&mut self, header: usize, params: &[usize]) -> Result<()> {
        let start = self.p.cursor.at;
        if self.f.layout.is_empty() {
            let entry = self.f.new_block();
            self.map.lines.push((entry, self.p.cursor.span_at(header)));
        }
        let mut line = (start..).map(|at| self.p.cursor.token_at(at));
        let first = self.f.num_insts() == 0;
        if first && (self.f.stage == Stage::Generic || !params.is_empty()) {
            let stop = line.find(|&(token, text)| text == "params" || matches!(token, Token::Newline | Token::End));
            if stop.is_none_or(|(token, _)| token != Token::Word) {
                self.implicit_params(header, params);
            } else if !params.is_empty() {
                return Err(self.p.cursor.error_at(start, "the header has already named the parameters"));
            }
        }
        self.operands.clear();
        let opcode = self.operation()?;
        let (flags, pos) = self.attributes(opcode)?;
        self.finish(opcode, flags, pos, start..self.p.cursor.at);
        Ok(())
    }

    fn implicit_params(&mut self, header: usize, params: &[usize]) {
        for index in 0..self.f.signature.params.len() {
            let named = params.get(index).map(|&token| self.vregs[self.p.cursor.token_at(token).1]);
            let vreg = named.unwrap_or_else(|| self.f.new_vreg(self.f.word));
            self.f.vregs[vreg].ty = self.f.signature.params[index].ty;
            self.typed.resize(self.f.vregs.len(), false);
            self.typed[vreg.index()] = true;
            self.operands.push(Operand::def(vreg));
        }
        self.finish(Opcode::PARAMS, Flags::NONE, SourcePos::default(), header..header + 1);
    }

    fn finish(&mut self, opcode: Opcode, flags: Flags, pos: SourcePos, tokens: std::ops::Range<usize>) {
        self.apply_row(opcode);
        let inst = self.f.new_inst(opcode, &self.operands, flags, pos);
        let block = self.f.layout[self.f.layout.len() - 1];
        self.f.push(block, inst);
        self.starts.push(tokens.start);
        let span = self.p.cursor.span_at(tokens.start).start..self.p.cursor.span_at(tokens.end - 1).end;
        self.map.lines.push((block, span));
    }

    /// Adds the roles, fixed registers and classes of defs that a target instruction's row implies.
    fn apply_row(&mut self, opcode: Opcode) {
        let Some(target) = self.p.target else { return };
        let mut operands = self.operands.iter_mut();
        for spec in opcode.desc(target.instructions()).operands {
            match (operands.next(), *spec) {
                (Some(Operand::Reg(reg)), Spec::Reg(class, role, fixed)) => {
                    if reg.role.contains(crate::Role::DEF) {
                        self.f.vregs[reg.vreg].class.get_or_insert(class);
                    }
                    reg.role |= role - crate::Role::DEF;
                    reg.fixed = reg.fixed.or(fixed);
                }
                (Some(Operand::Address { .. }), _) => _ = operands.nth(1),
                _ => {}
            }
        }
    }

    fn attributes(&mut self, opcode: Opcode) -> Result<(Flags, SourcePos)> {
        let (mut flags, mut pos, mut site) = (Flags::NONE, Position::default(), CallSite::default());
        if self.operands.iter().any(|operand| operand.is_tied()) {
            site.safepoint = Safepoint::Statepoint;
        }
        while let Some(attribute) = self.p.cursor.take(Token::Attribute) {
            let (cursor, name) = (&mut self.p.cursor, &attribute[1..]);
            match (name, Ordering::from_name(name)) {
                (_, Some(ordering)) => flags.ordering = ordering,
                ("volatile", _) => flags.volatile = true,
                ("unchecked", _) => flags.unchecked = true,
                ("dereferenceable", _) => flags.dereferenceable = true,
                ("align", _) => flags.align_log2 = cursor.bracketed(Cursor::power_of_two)?.trailing_zeros() as u8,
                ("pos", _) => pos.pos.0 = cursor.bracketed(Cursor::integer)?,
                ("in", _) => pos.scope = Some(cursor.bracketed(|cursor| marks::scope(cursor, &self.f.inlining))?),
                ("region", _) => flags.region = cursor.bracketed(marks::region)?,
                ("bits", _) => flags.value_bits = cursor.bracketed(Cursor::integer)?,
                ("trap", _) => flags.trap = Some(cursor.bracketed(Cursor::trap_code)?),
                ("continue", _) => flags.trap = Some(Flags::CONTINUES),
                _ if opcode.is_call() => self.site_attribute(name, &mut site)?,
                _ => return Err(cursor.reject(format!("`{attribute}` is not an attribute of this instruction"))),
            }
        }
        if opcode.is_call() {
            self.f.sites.push(site);
        }
        if self.f.inlining.is_empty() {
            return Ok((flags, pos.pos));
        }
        Ok((flags, *self.positions.entry(pos).or_insert_with(|| self.f.inlining.number(pos))))
    }

    fn site_attribute(&mut self, name: &str, site: &mut CallSite) -> Result<()> {
        let cursor = &mut self.p.cursor;
        match name {
            "conv" => site.conv = self.p.conv()?,
            "id" => site.id = cursor.bracketed(Cursor::integer)?,
            "stack_bytes" => site.stack_bytes = cursor.bracketed(Cursor::integer)?,
            "patch_bytes" => site.patch_bytes = cursor.bracketed(Cursor::integer)?,
            "variadic" => site.variadic = true,
            "gc_transition" => site.gc_transition = true,
            "deopt_live_in" => site.deopt_live_in = true,
            "patchable" => site.patchable = true,
            "invalidatable" => site.invalidatable = true,
            "poll" => site.poll = true,
            "returns_twice" => site.returns_twice = true,
            "finishes_callers" => site.finishes_callers = true,
            "inline" => site.inline = cursor.bracketed(marks::inline)?,
            "reads" => site.effects.reads = marks::regions(cursor)?,
            "writes" => site.effects.writes = marks::regions(cursor)?,
            "read_only" | "pure" => {
                let reads = if name == "pure" { CallEffects::PURE.reads } else { site.effects.reads };
                (site.effects, site.safepoint) = (CallEffects { reads, ..CallEffects::READ_ONLY }, Safepoint::Leaf);
            }
            "cleanup" => site.handlers.push(Handler::Cleanup),
            "catch" => site.handlers.push(Handler::Catch(cursor.bracketed(Cursor::integer)?)),
            "filter" => {
                cursor.expect("(")?;
                let (mut first, mut types) = (true, Vec::new());
                while cursor.more(")", &mut first)? {
                    types.push(cursor.integer()?);
                }
                site.handlers.push(Handler::Filter(types));
            }
            _ => {
                let unknown = || cursor.reject(format!("`!{name}` is not an attribute of a call"));
                site.safepoint = Safepoint::from_name(name).ok_or_else(unknown)?;
            }
        }
        Ok(())
    }

    /// Fills in the types and classes that defs leave out, in the order of the text.
    fn infer_types(&mut self) -> Result<()> {
        let target = self.p.target.filter(|_| self.f.stage != Stage::Generic);
        for inst in (0..self.f.num_insts()).map(Inst::new) {
            let opcode = self.f.opcode(inst);
            for index in 0..self.f[inst].num_defs() {
                let Some(vreg) = self.f.defs(inst)[index].vreg() else { continue };
                let known = |value: Operand| match value {
                    Operand::Reg(reg) if !self.typed[reg.vreg.index()] || !reg.sub.is_whole() => None,
                    _ => (value.vreg().is_some() || value.is_constant()).then(|| self.f.type_of(value)),
                };
                let data = self.f.vregs[vreg];
                let ty = match (self.typed[vreg.index()], target.zip(data.class)) {
                    (true, _) => Some(data.ty),
                    (_, Some((target, class))) => Some(implied::type_of_class(target, class)),
                    _ if opcode.is_call() && self.f.defs(inst)[index].is_tied() => Some(Type::REF),
                    _ => implied::result_type(self.f, opcode, index, self.f.uses(inst), known),
                };
                let Some(ty) = ty else {
                    let mut defs = (self.starts[inst.index()]..self.p.cursor.len())
                        .filter(|&at| self.vregs.get(self.p.cursor.token_at(at).1) == Some(&vreg));
                    let token = defs.next().unwrap_or_default();
                    let name = self.p.cursor.token_at(token).1;
                    return Err(self.p.cursor.error_at(token, format!("{name} needs a type, as in `{name}:i32`")));
                };
                self.typed[vreg.index()] = true;
                self.f.vregs[vreg].ty = ty;
                self.f.vregs[vreg].class = data.class.or_else(|| target?.class_for(ty));
            }
        }
        Ok(())
    }

    fn resolve_numbers(&mut self) -> Result<()> {
        for &(inst, index, literal, token) in &self.bare {
            let (f, inst) = (&mut *self.f, Inst::new(inst));
            let (defs, uses) = (f.defs(inst), f.uses(inst));
            let operand = match implied::bare_number(f, f.opcode(inst), defs, uses, index - defs.len()) {
                Bare::Imm => literal.bits(Type::I64, f.word).map(Operand::Imm),
                Bare::Const(ty) => literal.bits(ty, f.word).map(|bits| Operand::Const(ty, bits)),
                Bare::Unknown => Err(crate::Error::syntax("this number needs a type, as in `i32 7`")),
            };
            f.operands_mut(inst)[index] = operand.map_err(|error| self.p.cursor.place(token, error))?;
        }
        Ok(())
    }
}
