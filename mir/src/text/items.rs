//! Parses the top level of a module: its target, symbols, data and function headers.

use std::collections::HashMap;

use super::body::{self, Local};
use super::implied::type_named;
use super::lexer::{Cursor, Token};
use super::{SourceMap, VERSION};
use crate::inlining::{InlinedCall, Position};
use crate::module::{Alias, Initializer};
use crate::opcode::GENERIC;
use crate::{
    Conv, Data, DataReloc, Label, Linkage, MachineFunction, Module, Opcode, Passing, Reach, Result, Signature, Stage,
    Symbol, SymbolData, SymbolKind, Target, Type,
};

/// What may stand between a symbol's linkage and its kind.
const HEADER_WORDS: [&str; 6] = ["hidden", "protected", "dso_local", "retained", "section", "comdat"];

pub(super) struct Parser<'a> {
    pub cursor: Cursor<'a>,
    pub target: Option<&'a dyn Target>,
    pub module: Module,
    pub opcodes: crate::FastMap<&'static str, Opcode>,
    /// How many unused ids may still be made so that numbered names keep their numbers.
    pub spare_ids: usize,
    pub map: SourceMap,
    /// The local names of each function, by symbol index, and the function's place in the module.
    locals: HashMap<usize, (usize, HashMap<&'a str, Local>)>,
    /// Block addresses in data: the indices of the data, of its relocation and of the token with the name.
    data_labels: Vec<(usize, usize, usize)>,
}

pub(super) fn parse<'a>(text: &'a str, targets: &[&'a dyn Target]) -> Result<(Module, SourceMap)> {
    let mut cursor = Cursor::new(text)?;
    let (target, module) = preamble(&mut cursor, targets)?;
    let rows = target.map_or(&[][..], |target| target.instructions());
    let rows = rows.iter().enumerate().map(|(row, desc)| (desc.name, Opcode::target(row)));
    let opcodes = Opcode::all_generic().map(|op| (GENERIC[op.index()].name, op)).chain(rows).collect();
    let spare_ids = (1 << 20) + 16 * cursor.len();
    let (map, locals, data_labels) = Default::default();
    let mut parser = Parser { cursor, target, module, opcodes, spare_ids, map, locals, data_labels };
    parser.declare_all()?;
    while parser.cursor.peek().0 != Token::End {
        parser.item()?;
        parser.cursor.end_line()?;
    }
    parser.resolve_data_labels()?;
    Ok((parser.module, parser.map))
}

fn preamble<'a>(cursor: &mut Cursor<'a>, targets: &[&'a dyn Target]) -> Result<(Option<&'a dyn Target>, Module)> {
    if cursor.eat("mir") {
        let version: u64 = cursor.integer()?;
        if version != VERSION.into() {
            return Err(cursor.reject(format!("this is version {version} of the text form; only {VERSION} is read")));
        }
        cursor.end_line()?;
    }
    let mut target = targets.first().copied();
    let mut name = target.map_or("x86_64", |target| target.name()).to_owned();
    let mut word = None;
    if cursor.eat("target") {
        name = if cursor.peek().0 == Token::String { cursor.string()? } else { cursor.word("a target")?.to_owned() };
        target = targets.iter().copied().find(|target| target.name() == name);
        if target.is_none() && !targets.is_empty() {
            let known = targets.iter().map(|target| target.name()).collect::<Vec<_>>().join(" or ");
            return Err(cursor.reject(format!("the file is for the target {name}, not for {known}")));
        }
        word = cursor.named(type_named);
        let fits = |word| target.map_or(matches!(word, Type::I32 | Type::I64), |target| target.abi().word == word);
        if let Some(word) = word.filter(|&word| !fits(word)) {
            return Err(cursor.reject(format!("the pointers of {name} are not as wide as {word}")));
        }
        cursor.end_line()?;
    }
    Ok((target, Module::new(name, target.map(|target| target.abi().word).or(word).unwrap_or(Type::I64))))
}

impl<'a> Parser<'a> {
    /// Declares every symbol before any is used, since a use carries the symbol's reach.
    fn declare_all(&mut self) -> Result<()> {
        let start = self.cursor.at;
        while self.cursor.peek().0 != Token::End {
            // A bad header is reported when the items are read, so that errors come in the order of the text.
            let line = self.cursor.at;
            let word = self.cursor.peek().1;
            let starts_header = Linkage::from_name(word).is_some() || SymbolKind::from_name(word).is_some();
            if starts_header || HEADER_WORDS.contains(&word) {
                let Ok(data) = self.symbol_header() else { break };
                self.module.symbols.declare(data).map_err(|error| self.cursor.place(self.cursor.at - 1, error))?;
            }
            self.cursor.at = line;
            self.cursor.skip_item();
        }
        self.cursor.at = start;
        Ok(())
    }

    fn symbol_header(&mut self) -> Result<SymbolData> {
        let cursor = &mut self.cursor;
        let linkage = cursor.named(Linkage::from_name).unwrap_or(Linkage::Export);
        let [hidden, protected, dso_local, retained] =
            ["hidden", "protected", "dso_local", "retained"].map(|word| cursor.eat(word));
        let mut named = |word| cursor.eat(word).then(|| cursor.bracketed(Cursor::string)).transpose();
        let (section, comdat) = (named("section")?, named("comdat")?);
        let kind = cursor.named(SymbolKind::from_name).ok_or_else(|| cursor.expected("`function` or `data`"))?;
        Ok(SymbolData {
            name: cursor.symbol_name()?,
            kind,
            linkage,
            hidden,
            protected,
            dso_local,
            retained,
            section,
            comdat,
        })
    }

    /// Reads a use of a symbol. One that is declared nowhere is an imported function.
    pub fn symbol(&mut self) -> Result<Symbol> {
        let reach = self.cursor.named(Reach::from_name);
        let name = self.cursor.symbol_name()?;
        let symbol = match self.module.symbols.find(&name) {
            Some(symbol) => symbol,
            None => self.module.symbols.declare(SymbolData::new(name, SymbolKind::Function, Linkage::Import))?,
        };
        Ok(Symbol::new(symbol.index(), reach.unwrap_or(symbol.reach())))
    }

    fn bracketed_symbol(&mut self) -> Result<Symbol> {
        self.cursor.expect("(")?;
        let symbol = self.symbol()?;
        self.cursor.expect(")").map(|()| symbol)
    }

    fn item(&mut self) -> Result<()> {
        if let (_, word @ ("constructor" | "destructor")) = self.cursor.peek() {
            self.cursor.at += 1;
            let function = self.symbol()?;
            let priority = self.cursor.eat("priority").then(|| self.cursor.bracketed(Cursor::integer)).transpose()?;
            let key = self.cursor.eat("key").then(|| self.bracketed_symbol()).transpose()?;
            let list = if word == "constructor" { &mut self.module.constructors } else { &mut self.module.destructors };
            list.push(Initializer { function, priority: priority.unwrap_or(65535), key });
            return Ok(());
        }
        let header = self.symbol_header()?;
        self.cursor.at -= 1;
        let symbol = self.symbol()?;
        if self.cursor.eat("=") {
            let target = self.symbol()?;
            self.module.aliases.push(Alias { symbol, target, offset: self.cursor.offset()? });
        } else if self.cursor.at_line_end() && !self.cursor.sees("}") {
        } else if header.linkage.is_import() {
            return Err(self.cursor.expected("the end of the line, since an import has no signature or contents"));
        } else if header.kind == SymbolKind::Function {
            self.function(header.name, symbol)?;
        } else {
            self.data(symbol)?;
        }
        Ok(())
    }

    /// Reads `byval(size, align)`, `members(count, align)`, `sret`, `split` or an extension, if it is there.
    pub fn passing(&mut self) -> Result<Option<Passing>> {
        if let Some(extension) = self.cursor.named(crate::Extension::from_name) {
            return Ok(Some(Passing::Extended(extension)));
        }
        if self.cursor.eat("sret") {
            return Ok(Some(Passing::ResultAddress));
        }
        if self.cursor.eat("members") {
            return self.cursor.bracketed(|cursor| {
                let count = cursor.integer()?;
                cursor.expect(",")?;
                Ok(Some(Passing::Members { count, align: cursor.integer()? }))
            });
        }
        if !self.cursor.eat("byval") {
            return Ok(self.cursor.eat("split").then_some(Passing::Split));
        }
        self.cursor.bracketed(|cursor| {
            let size = cursor.integer()?;
            cursor.expect(",")?;
            Ok(Some(Passing::ByVal { size, align: cursor.power_of_two()? }))
        })
    }

    pub fn conv(&mut self) -> Result<Conv> {
        self.cursor.bracketed(|cursor| cursor.named(Conv::from_name).ok_or_else(|| cursor.expected("a convention")))
    }

    fn function(&mut self, name: String, symbol: Symbol) -> Result<()> {
        let header = self.cursor.at - 1;
        let mut f = MachineFunction::new(name, symbol, Signature::default(), self.module.word);
        let mut named_params = Vec::new();
        self.cursor.expect("(")?;
        let mut first = true;
        while self.cursor.more(")", &mut first)? {
            if self.cursor.eat("...") {
                f.signature.variadic = true;
                self.cursor.expect(")")?;
                break;
            }
            if self.cursor.take(Token::VReg).is_some() {
                named_params.push(self.cursor.at - 1);
                self.cursor.expect(":")?;
            }
            let ty = self.cursor.ty()?;
            f.signature.params.push(crate::Param { ty, passing: self.passing()?.unwrap_or_default() });
        }
        if !named_params.is_empty() && named_params.len() != f.signature.params.len() {
            return Err(self.cursor.error_at(header, "name all of the parameters or none"));
        }
        let mut more = self.cursor.eat("->");
        while more {
            f.signature.results.push(self.cursor.ty()?);
            more = self.cursor.eat(",");
        }
        self.cursor.take(Token::Newline);
        while !self.cursor.eat("{") {
            self.function_attribute(&mut f)?;
            self.cursor.take(Token::Newline);
        }
        let locals = body::parse(self, &mut f, header, &named_params)?;
        if self.locals.insert(symbol.index(), (self.module.functions.len(), locals)).is_some() {
            return Err(self.cursor.error_at(header, "this function is defined twice"));
        }
        self.module.functions.push(f);
        Ok(())
    }

    fn function_attribute(&mut self, f: &mut MachineFunction) -> Result<()> {
        match self.cursor.word("`{`")? {
            "conv" => f.signature.conv = self.conv()?,
            "name" => f.name = self.cursor.bracketed(Cursor::string)?,
            "pinned" => f.pinned = self.cursor.bracketed(Cursor::integer)?,
            "spill" => f.spill_bytes = self.cursor.bracketed(Cursor::integer)?,
            "inline" => f.inline = self.cursor.bracketed(super::marks::inline)?,
            "noalias" => f.noalias = self.cursor.bracketed(Cursor::integer)?,
            "tag_bits" => f.tag_bits = self.cursor.bracketed(Cursor::integer)?,
            "inlined" => {
                self.cursor.expect("(")?;
                let callee = self.symbol()?;
                self.cursor.expect(",")?;
                let pos = crate::SourcePos(self.cursor.integer()?);
                let scope =
                    self.cursor.eat(",").then(|| super::marks::scope(&mut self.cursor, &f.inlining)).transpose()?;
                self.cursor.expect(")")?;
                f.inlining.add(InlinedCall { callee, at: Position { pos, scope } });
            }
            "stack_limit" => f.stack_limit = Some(self.stack_limit()?),
            "frame_pointer" => f.frame_pointer = true,
            "wide_vectors" => f.wide_vectors = true,
            "dynamic_stack" => f.dynamic_stack = true,
            "personality" => f.personality = Some(self.bracketed_symbol()?),
            "catches" => {
                self.cursor.expect("(")?;
                let mut first = true;
                while self.cursor.more(")", &mut first)? {
                    f.catch_types.push(if self.cursor.eat("any") { None } else { Some(self.symbol()?) });
                }
            }
            word if let Some(extension) = crate::Extension::from_name(word) => f.result_extension = Some(extension),
            word => {
                let unknown = || self.cursor.reject(format!("`{word}` is not an attribute of a function"));
                f.stage = Stage::from_name(word).ok_or_else(unknown)?;
                if f.stage != Stage::Generic && self.target.is_none() {
                    return Err(self.cursor.reject(format!("reading a {word} function needs its target")));
                }
            }
        }
        Ok(())
    }

    fn stack_limit(&mut self) -> Result<crate::StackLimit> {
        self.cursor.expect("(")?;
        let field = if self.cursor.eat("pinned") {
            crate::VmField::Pinned { register: self.cursor.bracketed(Cursor::integer)?, offset: self.cursor.offset()? }
        } else {
            crate::VmField::Symbol(self.symbol()?)
        };
        self.cursor.expect(",")?;
        let code = self.cursor.trap_code()?;
        self.cursor.expect(")").map(|()| crate::StackLimit { field, code })
    }

    fn data(&mut self, symbol: Symbol) -> Result<()> {
        let (section, bytes, relocs) = Default::default();
        let word = self.module.word;
        let mut data = Data { symbol, size: 0, align: word.bytes(word), writable: false, section, bytes, relocs };
        let mut size = None;
        while !self.cursor.eat("{") {
            match self.cursor.word("`{`")? {
                "size" => size = Some(self.cursor.bracketed(Cursor::integer)?),
                "align" => data.align = self.cursor.bracketed(Cursor::power_of_two)?,
                "section" => data.section = Some(self.cursor.bracketed(Cursor::string)?),
                "writable" => data.writable = true,
                word => return Err(self.cursor.reject(format!("`{word}` is not an attribute of data"))),
            }
        }
        let mut first = true;
        while self.cursor.more("}", &mut first)? {
            self.data_item(&mut data)?;
        }
        data.size = size.unwrap_or(data.bytes.len() as u64);
        self.module.data.push(data);
        Ok(())
    }

    fn data_item(&mut self, data: &mut Data) -> Result<()> {
        let word = self.module.word;
        if self.cursor.peek().0 == Token::String {
            data.bytes.extend(self.cursor.bytes()?);
        } else if let Some(ty) = self.cursor.named(type_named) {
            if ty.is_vector() {
                return Err(self.cursor.reject("data holds scalars: write each lane"));
            }
            let bits = self.cursor.literal()?.bits(ty, word);
            let bits = i128::from(bits.map_err(|error| self.cursor.place(self.cursor.at - 1, error))?);
            data.bytes.extend(&bits.to_le_bytes()[..ty.bytes(word) as usize]);
        } else {
            let at = self.cursor.eat("at").then(|| self.cursor.bracketed(Cursor::integer)).transpose()?;
            let offset = at.unwrap_or(data.bytes.len() as u64);
            let relative = self.cursor.eat("relative");
            let symbol = self.symbol()?;
            if self.cursor.eat("&") {
                self.data_labels.push((self.module.data.len(), data.relocs.len(), self.cursor.at));
                self.cursor.word("a label or a block")?;
            }
            data.relocs.push(DataReloc { offset, symbol, label: None, addend: self.cursor.offset()?, relative });
            if at.is_none() {
                data.bytes.resize(data.bytes.len() + if relative { 4 } else { word.bytes(word) as usize }, 0);
            }
        }
        Ok(())
    }

    fn resolve_data_labels(&mut self) -> Result<()> {
        for &(data, reloc, token) in &self.data_labels {
            let reloc = &mut self.module.data[data].relocs[reloc];
            let name = self.cursor.token_at(token).1;
            let label = self.locals.get_mut(&reloc.symbol.index()).and_then(|(function, locals)| -> Option<Label> {
                locals.get_mut(name)?.label(&mut self.module.functions[*function])
            });
            let unknown = || self.cursor.error_at(token, format!("the function has no label or block `{name}`"));
            reloc.label = Some(label.ok_or_else(unknown)?);
        }
        Ok(())
    }
}
