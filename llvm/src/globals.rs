//! The headers of variables, aliases and functions, and the symbols that they become.

use std::collections::HashMap;

use tiedown_mir::entities::EntityRef;
use tiedown_mir::{Conv, Label, Libcall, Linkage, Operand, Result, Symbol, SymbolData, SymbolKind};

use crate::Reader;
use crate::attributes::{FunctionAttributes, ValueAttributes};
use crate::function::Intrinsic;
use crate::lexer::{Kind, Lexer, unescape};
use crate::outline::Item;
use crate::types::Ty;

#[derive(Clone)]
pub struct Parameter {
    pub ty: Ty,
    pub attributes: ValueAttributes,
    /// Where its name is.
    pub name: Option<usize>,
}

#[derive(Clone)]
pub struct Header {
    pub conv: Conv,
    pub result: Ty,
    pub result_attributes: ValueAttributes,
    pub params: Vec<Parameter>,
    pub variadic: bool,
    pub attributes: FunctionAttributes,
    pub gc: bool,
    pub align: u32,
    /// Where the personality routine is named.
    pub personality: Option<usize>,
}

pub struct Variable {
    pub ty: Ty,
    pub writable: bool,
    pub align: Option<u32>,
    pub section: Option<String>,
}

pub enum Role {
    Variable(Variable),
    Alias,
    Function(Header),
    Intrinsic(Option<Intrinsic>),
}

pub struct Global<'a> {
    pub name: &'a [u8],
    pub role: Role,
    /// The initialiser, aliasee or body.
    pub definition: Option<Item>,
    /// Where data mentions the function's blocks.
    pub labels: Vec<usize>,
    /// Where the name is.
    position: usize,
    data: SymbolData,
    symbol: Option<Symbol>,
}

#[derive(Default)]
pub struct Globals<'a> {
    pub all: Vec<Global<'a>>,
    /// For each function that has been built, the label of each mention.
    pub labels: HashMap<Symbol, Vec<Label>>,
    by_name: HashMap<&'a [u8], usize>,
}

fn string(token: &Lexer<'_>) -> Result<String> {
    String::from_utf8(unescape(token.name).collect()).map_err(|_| token.unsupported("a name that is not UTF-8"))
}

impl<'a> Reader<'a> {
    /// Parses everything of a global but its definition.
    pub(crate) fn declare(&mut self, item: &Item) -> Result<()> {
        item.enter(&mut self.lex);
        let (mut name, keyword) = (self.lex, self.lex.word());
        self.lex.advance();
        if name.kind == Kind::Global {
            self.lex.expect(b'=')?;
        }
        while self.lex.advance_if(self.lex.kind == Kind::Meta) {
            self.skip_metadata()?;
        }
        let mut data = SymbolData::new("", SymbolKind::Data, Linkage::Export);
        let elsewhere = self.linkage(&mut data)?;
        let (role, definition) = if name.kind == Kind::Global {
            self.variable_header(item, &name, &mut data, elsewhere)?
        } else {
            let header = self.function_header(item, &mut name, &mut data, keyword == b"define")?;
            data.kind = SymbolKind::Function;
            let body = Item { start: self.lex.start, line: self.lex.line, end: item.end };
            match name.name.strip_prefix(b"llvm.") {
                Some(rest) => (Role::Intrinsic(Intrinsic::named(rest)), None),
                None => (Role::Function(header), (keyword == b"define").then_some(body)),
            }
        };
        let definition = definition.filter(|_| data.linkage != Linkage::Import);
        if definition.is_none() && data.linkage != Linkage::WeakImport {
            (data.linkage, data.comdat) = (Linkage::Import, None);
        }
        data.name = string(&name)?.trim_start_matches('\u{1}').to_owned();
        if name.numbered().is_some() {
            data.name.insert_str(0, "__unnamed_");
        } else if data.linkage == Linkage::Local && Libcall::from_name(&data.name).is_some() {
            // Compiled code that calls the library's routine must not get this one.
            data.name.push_str(".local");
        }
        if self.globals.by_name.insert(name.name, self.globals.all.len()).is_some() {
            return Err(name.error(format_args!("`{}` is declared twice", name.spelling())));
        }
        let (labels, position) = (Vec::new(), name.start);
        self.globals.all.push(Global { name: name.name, role, definition, labels, position, data, symbol: None });
        Ok(())
    }

    /// Parses linkage, visibility and the like, and says whether they rule out an initialiser.
    fn linkage(&mut self, data: &mut SymbolData) -> Result<bool> {
        let mut elsewhere = false;
        loop {
            match self.lex.word() {
                b"private" | b"internal" => data.linkage = Linkage::Local,
                b"linkonce" | b"linkonce_odr" | b"weak" | b"weak_odr" | b"common" => data.linkage = Linkage::Weak,
                b"available_externally" => data.linkage = Linkage::Import,
                b"extern_weak" => (data.linkage, elsewhere) = (Linkage::WeakImport, true),
                b"external" => elsewhere = true,
                b"hidden" => data.hidden = true,
                b"thread_local" => data.kind = SymbolKind::ThreadData,
                b"addrspace" => return Err(self.unsupported("a global in another address space")),
                b"appending"
                | b"default"
                | b"protected"
                | b"dso_local"
                | b"dso_preemptable"
                | b"unnamed_addr"
                | b"local_unnamed_addr"
                | b"externally_initialized" => {}
                _ => return Ok(elsewhere),
            }
            self.lex.advance();
            if self.lex.at(b'(') {
                self.lex.skip()?;
            }
        }
    }

    fn variable_header(
        &mut self,
        item: &Item,
        name: &Lexer<'_>,
        data: &mut SymbolData,
        elsewhere: bool,
    ) -> Result<(Role, Option<Item>)> {
        let keyword = self.lex.word();
        match keyword {
            b"global" | b"constant" | b"alias" => self.lex.advance(),
            b"ifunc" => return Err(self.unsupported("`ifunc`")),
            _ => return Err(self.lex.expected("`global`, `constant` or `alias`")),
        }
        let ty = self.ty()?;
        if keyword == b"alias" {
            if self.lex.at(b'(') {
                data.kind = SymbolKind::Function;
                self.lex.skip()?;
            }
            self.lex.expect(b',')?;
            return Ok((Role::Alias, Some(Item { start: self.lex.start, ..*item })));
        }
        let start = self.lex.start;
        if !elsewhere {
            self.skip_value(item.end)?;
        }
        let definition = (!elsewhere).then_some(Item { start, end: self.lex.start, ..*item });
        let mut variable = Variable { ty, writable: keyword == b"global", align: None, section: None };
        while self.lex.eat(b',') {
            if self.lex.eat_word("align") {
                variable.align = Some(self.alignment()?);
            } else if self.lex.eat_word("section") {
                variable.section = Some(string(&self.lex)?);
                self.lex.take(Kind::Text, "a section's name")?;
            } else if self.lex.eat_word("comdat") {
                self.comdat(name, data)?;
            } else {
                self.skip_value(item.end)?;
            }
        }
        while self.lex.advance_if(self.lex.kind == Kind::Hash) {}
        item.leave(&self.lex).map(|()| (Role::Variable(variable), definition))
    }

    /// Passes everything up to the next comma outside brackets, or up to `end`.
    pub(crate) fn skip_value(&mut self, end: usize) -> Result<()> {
        let mut angles = 0usize;
        while self.lex.start < end && !matches!(self.lex.kind, Kind::End | Kind::Hash) {
            match self.lex.kind {
                Kind::Punct(b',') if angles == 0 => break,
                Kind::Punct(b'<') => angles += 1,
                Kind::Punct(b'>') => angles = angles.saturating_sub(1),
                _ => {}
            }
            self.lex.skip()?;
        }
        Ok(())
    }

    fn comdat(&mut self, name: &Lexer<'_>, data: &mut SymbolData) -> Result<()> {
        if !self.lex.eat(b'(') {
            data.comdat = Some(string(name)?);
            return Ok(());
        }
        data.comdat = Some(string(&self.lex)?);
        self.lex.take(Kind::Comdat, "a comdat")?;
        self.lex.expect(b')')
    }

    fn function_header(
        &mut self,
        item: &Item,
        name: &mut Lexer<'a>,
        data: &mut SymbolData,
        has_body: bool,
    ) -> Result<Header> {
        let (conv, result_attributes) = self.result_attributes()?;
        let result = self.ty()?;
        *name = self.lex;
        self.lex.take(Kind::Global, "the function's name")?;
        self.lex.expect(b'(')?;
        let mut header = Header {
            conv,
            result,
            result_attributes,
            params: Vec::new(),
            variadic: false,
            attributes: FunctionAttributes::default(),
            gc: false,
            align: 1,
            personality: None,
        };
        while self.lex.more(b')', header.params.is_empty() && !header.variadic)? {
            header.variadic = self.lex.eat_word("...");
            if !header.variadic {
                let (ty, attributes, position) = (self.ty()?, self.value_attributes()?, self.lex.start);
                let name = self.lex.advance_if(self.lex.kind == Kind::Local).then_some(position);
                header.params.push(Parameter { ty, attributes, name });
            }
        }
        while self.lex.start < item.end && !(has_body && self.lex.at(b'{')) {
            self.function_option(&mut header, name, data)?;
        }
        if let Some(attribute) = header.attributes.refused.filter(|_| has_body) {
            return Err(name.unsupported(format_args!("the attribute `{attribute}`")));
        }
        Ok(header)
    }

    fn function_option(&mut self, header: &mut Header, name: &Lexer<'_>, data: &mut SymbolData) -> Result<()> {
        if self.lex.eat_word("comdat") {
            self.comdat(name, data)?;
        } else if self.lex.eat_word("align") {
            header.align = self.alignment()?;
        } else if self.lex.eat_word("gc") {
            if !matches!(self.lex.name, b"statepoint-example" | b"coreclr") {
                return Err(self.unsupported(format_args!("the GC strategy {}", self.lex.spelling())));
            }
            header.gc = true;
            self.lex.advance();
        } else if self.lex.eat_word("section") {
            // Linkers merge these into `.text`.
            if self.lex.name != b".text" && !self.lex.name.starts_with(b".text.") {
                return Err(self.unsupported(format_args!("a function in the section {}", self.lex.spelling())));
            }
            self.lex.advance();
        } else if self.lex.eat_word("personality") {
            self.ty()?;
            header.personality = Some(self.lex.start);
            self.lex.take(Kind::Global, "a function")?;
        } else if let b"prefix" | b"prologue" | b"addrspace" = self.lex.word() {
            return Err(self.unsupported(format_args!("`{}` on a function", self.lex.spelling())));
        } else if self.lex.advance_if(self.lex.kind == Kind::Meta) {
            self.skip_metadata()?;
        } else {
            self.function_attribute(&mut header.attributes)?;
        }
        Ok(())
    }

    /// Takes the name of a global.
    pub(crate) fn global(&mut self) -> Result<usize> {
        let token = self.lex;
        let name = self.lex.take(Kind::Global, "a global's name")?;
        if let Some(&index) = self.globals.by_name.get(name) {
            return Ok(index);
        }
        // Intrinsics need no declaration.
        let rest = name.strip_prefix(b"llvm.");
        let rest = rest.ok_or_else(|| token.error(format_args!("`{}` is not declared", token.spelling())))?;
        self.globals.by_name.insert(name, self.globals.all.len());
        self.globals.all.push(Global {
            name,
            role: Role::Intrinsic(Intrinsic::named(rest)),
            definition: None,
            labels: Vec::new(),
            position: token.start,
            data: SymbolData::new("", SymbolKind::Function, Linkage::Import),
            symbol: None,
        });
        Ok(self.globals.all.len() - 1)
    }

    /// A global's symbol. An import that nothing uses never gets one.
    pub(crate) fn symbol(&mut self, index: usize) -> Result<Symbol> {
        let global = &mut self.globals.all[index];
        if let Some(symbol) = global.symbol {
            return Ok(symbol);
        }
        let token = self.lex.token_at(global.position);
        if let Role::Intrinsic(_) = global.role {
            return Err(self.error(format_args!("the intrinsic `{}` has no address", token.spelling())));
        }
        let symbol = self.module.symbols.declare(global.data.clone()).map_err(|error| token.place(error))?;
        Ok(*global.symbol.insert(symbol))
    }

    /// The global that an address is the start of.
    pub(crate) fn global_at(&self, address: Operand) -> Option<usize> {
        let Operand::Symbol(symbol, 0) = address else { return None };
        self.globals.by_name.get(self.module.symbols[symbol].name.as_bytes()).copied()
    }

    /// The symbol of a library routine, which the module may also declare or define.
    pub(crate) fn routine(&mut self, name: &str) -> Result<Symbol> {
        match self.globals.by_name.get(name.as_bytes()) {
            Some(&index) => self.symbol(index),
            None => self.module.symbols.declare(SymbolData::new(name, SymbolKind::Function, Linkage::Import)),
        }
    }

    /// Reads every definition: data first, since it says which blocks have their address taken.
    pub(crate) fn define_all(&mut self) -> Result<()> {
        let defined = |(index, global): (usize, &Global<'_>)| Some((index, global.definition?));
        let mut items: Vec<_> = self.globals.all.iter().enumerate().filter_map(defined).collect();
        for &(index, _) in &items {
            if !self.globals.all[index].name.starts_with(b"llvm.") {
                self.symbol(index)?;
            }
        }
        items.sort_by_key(|&(index, _)| matches!(self.globals.all[index].role, Role::Function(_)));
        for (index, item) in items {
            item.enter(&mut self.lex);
            match self.globals.all[index].role {
                Role::Variable(_) => self.variable(index, &item)?,
                Role::Alias => self.alias(index, &item)?,
                _ => self.function(index, &item)?,
            }
        }
        for reloc in self.module.data.iter_mut().flat_map(|data| &mut data.relocs) {
            reloc.label = reloc.label.map(|mention| self.globals.labels[&reloc.symbol][mention.index()]);
        }
        self.resolve_aliases()
    }
}
