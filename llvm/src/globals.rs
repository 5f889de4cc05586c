//! The headers of variables, aliases and functions.

use std::collections::{HashMap, HashSet};

use tiedown_mir::entities::EntityRef;
use tiedown_mir::{Inline, Label, Libcall, Linkage, Result, Symbol, SymbolData, SymbolKind};

use crate::Reader;
use crate::attributes::{Contents, Convention, FunctionAttributes, Request, ValueAttributes, table};
use crate::function::{Intrinsic, Mismatch};
use crate::lexer::{Kind, Lexer, decimal, unescape};
use crate::outline::Item;
use crate::target::Target;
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
    pub convention: Convention,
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
    pub attributes: FunctionAttributes,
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
    pub position: usize,
    pub data: SymbolData,
    pub symbol: Option<Symbol>,
    /// Why only this module may call the function.
    pub mismatch: Option<Mismatch>,
}

#[derive(Default)]
pub struct Globals<'a> {
    pub all: Vec<Global<'a>>,
    /// For each function that has been built, the label of each mention.
    pub labels: HashMap<Symbol, Vec<Label>>,
    pub clobbering_function: Option<Symbol>,
    by_name: HashMap<&'a [u8], usize>,
    /// By [`Symbol::index`].
    by_symbol: Vec<Option<usize>>,
    undeduplicated: HashSet<&'a [u8]>,
}

impl<'a> Globals<'a> {
    pub fn new(undeduplicated: HashSet<&'a [u8]>) -> Self {
        Globals { undeduplicated, ..Globals::default() }
    }

    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn with_symbol(&self, symbol: Symbol) -> Option<usize> {
        *self.by_symbol.get(symbol.index())?
    }

    pub fn note_symbol(&mut self, index: usize, symbol: Symbol, mismatch: Option<Mismatch>) {
        (self.all[index].symbol, self.all[index].mismatch) = (Some(symbol), mismatch);
        self.by_symbol.resize(self.by_symbol.len().max(symbol.index() + 1), None);
        self.by_symbol[symbol.index()] = Some(index);
    }

    fn add(&mut self, name: &Lexer<'a>, role: Role, definition: Option<Item>, data: SymbolData) -> Result<usize> {
        if self.by_name.insert(name.name, self.all.len()).is_some() {
            return Err(name.error(format_args!("`{}` is declared twice", name.spelling())));
        }
        let (labels, symbol, mismatch) = Default::default();
        self.all.push(Global {
            name: name.name,
            role,
            definition,
            labels,
            position: name.start,
            data,
            symbol,
            mismatch,
        });
        Ok(self.all.len() - 1)
    }
}

impl Global<'_> {
    /// Whether it is one of the variables that speak to LLVM, and that are in no object.
    fn is_special(&self) -> bool {
        let Role::Variable(variable) = &self.role else { return false };
        variable.section.as_deref() == Some("llvm.metadata") && self.name.starts_with(b"llvm.")
            || matches!(self.name, b"llvm.global_ctors" | b"llvm.global_dtors" | b"llvm.used" | b"llvm.compiler.used")
    }
}

fn string(token: &Lexer<'_>) -> Result<String> {
    String::from_utf8(unescape(token.name).collect()).map_err(|_| token.unsupported("a name that is not UTF-8"))
}

/// The name in an attribute's value. A leading 1 only keeps LLVM from adding a prefix.
pub fn name_in(value: &[u8]) -> String {
    String::from_utf8_lossy(&unescape(value).collect::<Vec<_>>()).trim_start_matches('\u{1}').to_owned()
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
        let is_one_definition = self.lex.word().ends_with(b"_odr");
        let elsewhere = self.linkage(&name, &mut data)?;
        let (role, definition) = if name.kind == Kind::Global {
            self.variable_header(item, &name, &mut data, elsewhere)?
        } else {
            let mut header = self.function_header(item, &mut name, &mut data, keyword == b"define")?;
            // A weak function is inlined only with a hint, which is right only if every definition does the same.
            header.attributes.inline = match header.attributes.inline {
                Inline::Auto if is_one_definition => Inline::Hint,
                Inline::Hint if data.linkage == Linkage::Weak && !is_one_definition => Inline::Auto,
                inline => inline,
            };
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
        if definition.is_none() {
            (data.section, data.retained) = (None, false);
        } else if data.linkage == Linkage::Common && data.kind != SymbolKind::Data {
            // ELF has no common thread-locals, so LLVM makes them weak.
            data.linkage = Linkage::Weak;
        }
        // Hexagon's objects go only into programs.
        data.dso_local = data.linkage == Linkage::Export && (data.dso_local || self.target == Target::Hexagon);
        data.name = string(&name)?.trim_start_matches('\u{1}').to_owned();
        if name.numbered().is_some() {
            data.name.insert_str(0, "__unnamed_");
        } else if data.linkage == Linkage::Local && (Libcall::from_name(&data.name).is_some() || data.name == "raise") {
            // Compiled code that calls the library's routine must not get this one.
            data.name.push_str(".local");
        }
        self.globals.add(&name, role, definition, data).map(drop)
    }

    /// Parses linkage, visibility and the like, and says whether they rule out an initialiser.
    fn linkage(&mut self, name: &Lexer<'_>, data: &mut SymbolData) -> Result<bool> {
        let mut elsewhere = false;
        loop {
            match self.lex.word() {
                b"private" | b"internal" => data.linkage = Linkage::Local,
                b"linkonce" | b"linkonce_odr" | b"weak" | b"weak_odr" => data.linkage = Linkage::Weak,
                b"common" => data.linkage = Linkage::Common,
                b"available_externally" => data.linkage = Linkage::Import,
                b"extern_weak" => (data.linkage, elsewhere) = (Linkage::WeakImport, true),
                b"external" => elsewhere = true,
                b"hidden" => data.hidden = true,
                b"protected" => data.protected = true,
                b"dso_local" => data.dso_local = true,
                // LLVM lets a backend choose another model.
                b"thread_local" => data.kind = SymbolKind::ThreadData,
                b"addrspace" => {
                    self.default_address_space("a global")?;
                    continue;
                }
                b"appending" if !name.name.starts_with(b"llvm.") => return Err(self.unsupported("`appending` linkage")),
                // Tiedown merges no globals and folds no load from one. ELF has no DLLs.
                b"appending"
                | b"default"
                | b"dso_preemptable"
                | b"unnamed_addr"
                | b"local_unnamed_addr"
                | b"externally_initialized"
                | b"dllimport"
                | b"dllexport" => {}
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
        let (align, section, attributes) = Default::default();
        let mut variable = Variable { ty, writable: keyword == b"global", align, section, attributes };
        while self.lex.eat(b',') {
            if self.lex.eat_word("align") {
                variable.align = Some(self.alignment()?);
            } else if self.lex.eat_word("code_model") {
                // A linker reports what is out of reach.
                self.lex.take(Kind::Text, "a code model")?;
            } else if self.lex.word().starts_with(b"no_sanitize_") || self.lex.word().starts_with(b"sanitize_") {
                self.lex.advance();
            } else if !self.global_option(name, data, &mut variable.attributes)? {
                return Err(self.lex.expected("a variable's section, comdat, alignment or metadata"));
            }
        }
        while self.lex.start < item.end && matches!(self.lex.kind, Kind::Hash | Kind::Text) {
            self.function_attribute(&mut variable.attributes)?;
        }
        variable.section = data.section.take();
        item.leave(&self.lex).map(|()| (Role::Variable(variable), definition))
    }

    /// Parses something that functions and variables may both have, if that is next.
    fn global_option(
        &mut self,
        name: &Lexer<'_>,
        data: &mut SymbolData,
        attributes: &mut FunctionAttributes,
    ) -> Result<bool> {
        let token = self.lex;
        if self.lex.eat_word("comdat") {
            self.comdat(name, data)?;
        } else if self.lex.eat_word("section") {
            data.section = Some(string(&self.lex)?).filter(|name| !name.is_empty());
            self.lex.take(Kind::Text, "a section's name")?;
        } else if self.lex.word() == b"partition" {
            return Err(self.unsupported("a `partition`"));
        } else if self.lex.advance_if(token.kind == Kind::Meta) {
            // The linker must keep it as long as it keeps another global.
            data.retained |= token.name == b"associated";
            self.groups.add(attributes, table::attachment(token.name), [token.name, b""], token.start);
            self.skip_metadata()?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Passes everything up to the next comma outside brackets, the next attribute, or `end`.
    pub(crate) fn skip_value(&mut self, end: usize) -> Result<()> {
        let mut angles = 0usize;
        while self.lex.start < end && !matches!(self.lex.kind, Kind::End | Kind::Hash | Kind::Text) {
            match self.lex.kind {
                Kind::Punct(b',') if angles == 0 => break,
                Kind::Word if self.lex.name == b"c" => self.lex.advance(),
                Kind::Punct(b'<') => angles += 1,
                Kind::Punct(b'>') => angles = angles.saturating_sub(1),
                _ => {}
            }
            self.lex.skip()?;
        }
        Ok(())
    }

    fn comdat(&mut self, name: &Lexer<'_>, data: &mut SymbolData) -> Result<()> {
        let mut group = *name;
        if self.lex.eat(b'(') {
            group = self.lex;
            self.lex.take(Kind::Comdat, "a comdat")?;
            self.lex.expect(b')')?;
        }
        // Such a group only keeps the linker from dropping some of its members.
        if self.globals.undeduplicated.contains(group.name) {
            data.retained = true;
        } else {
            data.comdat = Some(string(&group)?);
        }
        Ok(())
    }

    fn function_header(
        &mut self,
        item: &Item,
        name: &mut Lexer<'a>,
        data: &mut SymbolData,
        has_body: bool,
    ) -> Result<Header> {
        let (convention, result_attributes) = self.result_attributes()?;
        let result = self.ty()?;
        *name = self.lex;
        self.lex.take(Kind::Global, "the function's name")?;
        self.lex.expect(b'(')?;
        let mut header = Header {
            convention,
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
            self.function_option(&mut header, name, data, has_body)?;
        }
        if let Some(note) = self.groups.find(header.attributes, Request::Align) {
            let align = decimal(note.value).and_then(|align| u32::try_from(align).ok());
            let fault = || self.lex.token_at(note.position).error("an alignment must be a power of two");
            header.align = align.filter(|align| align.is_power_of_two()).ok_or_else(fault)?;
        }
        if let Some(note) = self.groups.find(header.attributes, Request::Section(Contents::Code)) {
            data.section.get_or_insert_with(|| name_in(note.value));
        }
        Ok(header)
    }

    fn function_option(
        &mut self,
        header: &mut Header,
        name: &Lexer<'_>,
        data: &mut SymbolData,
        has_body: bool,
    ) -> Result<()> {
        if self.lex.eat_word("align") {
            header.align = self.alignment()?;
        } else if self.lex.eat_word("gc") {
            if has_body && !matches!(self.lex.name, b"statepoint-example" | b"coreclr") {
                return Err(self.unsupported(format_args!("the GC strategy {}", self.lex.spelling())));
            }
            header.gc = true;
            self.lex.advance();
        } else if self.lex.eat_word("personality") {
            self.ty()?;
            if !self.lex.eat_word("null") {
                header.personality = Some(self.lex.start);
                self.lex.take(Kind::Global, "a function")?;
            }
        } else if let b"prefix" | b"prologue" = self.lex.word() {
            return Err(self.unsupported(format_args!("`{}` on a function", self.lex.spelling())));
        } else if self.lex.word() == b"addrspace" {
            self.default_address_space("a function")?;
        } else if !self.global_option(name, data, &mut header.attributes)? {
            self.function_attribute(&mut header.attributes)?;
        }
        Ok(())
    }

    /// Takes the name of a global.
    pub(crate) fn global(&mut self) -> Result<usize> {
        let token = self.lex;
        let name = self.lex.take(Kind::Global, "a global's name")?;
        if let Some(index) = self.globals.find(name) {
            return Ok(index);
        }
        // Intrinsics need no declaration.
        let rest = name.strip_prefix(b"llvm.");
        let rest = rest.ok_or_else(|| token.error(format_args!("`{}` is not declared", token.spelling())))?;
        let data = SymbolData::new("", SymbolKind::Function, Linkage::Import);
        self.globals.add(&token, Role::Intrinsic(Intrinsic::named(rest)), None, data)
    }

    /// Marks what `llvm.used` lists. Tiedown drops no definition itself, so `llvm.compiler.used` needs nothing.
    fn retain_used(&mut self) -> Result<()> {
        let list = self.globals.find(b"llvm.used").and_then(|index| self.globals.all[index].definition);
        let Some(item) = list else { return Ok(()) };
        item.enter(&mut self.lex);
        while self.lex.start < item.end {
            if !self.lex.advance_if(self.lex.kind != Kind::Global) {
                let index = self.global()?;
                self.globals.all[index].data.retained = self.globals.all[index].definition.is_some();
            }
        }
        Ok(())
    }

    /// Reads every definition: data first, since it says which blocks have their address taken.
    pub(crate) fn define_all(&mut self) -> Result<()> {
        self.retain_used()?;
        let defined = |(index, global): (usize, &Global<'_>)| Some((index, global.definition?));
        let mut items: Vec<_> = self.globals.all.iter().enumerate().filter_map(defined).collect();
        for &(index, _) in &items {
            if !self.globals.all[index].is_special() {
                self.symbol(index)?;
            }
        }
        items.sort_by_key(|&(index, _)| matches!(self.globals.all[index].role, Role::Function(_)));
        for (index, item) in items {
            item.enter(&mut self.lex);
            let global = &self.globals.all[index];
            match (&global.role, global.name) {
                (Role::Variable(_), b"llvm.global_ctors") => self.module.constructors = self.initializers()?,
                (Role::Variable(_), b"llvm.global_dtors") => self.module.destructors = self.initializers()?,
                _ if global.is_special() => {}
                (Role::Variable(_), _) => self.variable(index, &item)?,
                (Role::Alias, _) => self.alias(index, &item)?,
                _ => self.function(index, &item)?,
            }
        }
        self.define_clobbering_function()?;
        for reloc in self.module.data.iter_mut().flat_map(|data| &mut data.relocs) {
            reloc.label = reloc.label.map(|mention| self.globals.labels[&reloc.symbol][mention.index()]);
        }
        self.resolve_aliases()
    }
}
