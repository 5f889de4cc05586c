//! Prints modules, and the outline of functions.

use std::collections::BTreeSet;
use std::fmt::{self, Display, from_fn};

use super::VERSION;
use crate::entities::EntityRef;
use crate::{
    Block, Conv, Data, Libcall, Linkage, MachineFunction, Module, Operand, Passing, StackKind, Stage, Symbol,
    SymbolData, SymbolKind, Symbols, Target, Type,
};

/// Writes the text form. It also shows most invalid functions, though their text may not read back.
#[derive(Clone, Copy, Default)]
pub struct Printer<'a> {
    /// Without these, symbols are shown by number.
    pub symbols: Option<&'a Symbols>,
    /// Without this, rows, registers and classes are shown by number.
    pub target: Option<&'a dyn Target>,
}

/// The items with commas between them.
pub(super) fn list<I: IntoIterator<Item: Display> + Clone>(items: I) -> impl Display {
    from_fn(move |out| {
        let mut separator = "";
        items.clone().into_iter().try_for_each(|item| write!(out, "{}{item}", std::mem::replace(&mut separator, ", ")))
    })
}

/// `+8`, `-8` or nothing.
pub(super) fn offset(offset: i64) -> impl Display {
    from_fn(move |out| if offset == 0 { Ok(()) } else { write!(out, "{offset:+}") })
}

/// `text` if `shown`.
pub(super) fn when(shown: bool, text: impl Display) -> impl Display {
    from_fn(move |out| if shown { text.fmt(out) } else { Ok(()) })
}

pub(super) fn passing(passing: Passing) -> impl Display {
    from_fn(move |out| match passing {
        Passing::Value => Ok(()),
        Passing::ByVal { size, align } => write!(out, "byval({size}, {align})"),
        Passing::Extended(extension) => extension.fmt(out),
        Passing::Split => out.write_str("split"),
        Passing::ResultAddress => out.write_str("sret"),
        Passing::Members { count, align } => write!(out, "members({count}, {align})"),
    })
}

fn quoted(bytes: &[u8]) -> impl Display {
    from_fn(move |out| {
        out.write_str("\"")?;
        for &byte in bytes {
            match byte {
                b'"' | b'\\' => write!(out, "\\{}", char::from(byte))?,
                b'\n' => out.write_str("\\n")?,
                b' '..=b'~' => write!(out, "{}", char::from(byte))?,
                _ => write!(out, "\\{byte:02x}")?,
            }
        }
        out.write_str("\"")
    })
}

fn symbol_name(name: &str) -> impl Display {
    let plain = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.' | '$'));
    from_fn(move |out| if plain { write!(out, "@{name}") } else { write!(out, "@{}", quoted(name.as_bytes())) })
}

impl Printer<'_> {
    /// The text of a module.
    pub fn module(&self, module: &Module) -> String {
        from_fn(|out| self.write_module(out, module)).to_string()
    }

    /// The text of a function.
    pub fn function(&self, f: &MachineFunction) -> String {
        from_fn(|out| self.write_function(out, f)).to_string()
    }

    /// A use of a symbol.
    pub fn symbol(&self, symbol: Symbol) -> impl Display {
        from_fn(move |out| match self.symbols.and_then(|symbols| symbols.get(symbol)) {
            Some(data) if data.reach() == symbol.reach() => symbol_name(&data.name).fmt(out),
            Some(data) => write!(out, "{} {}", symbol.reach(), symbol_name(&data.name)),
            None => match Libcall::ALL.get(symbol.index()) {
                Some(libcall) => write!(out, "@{libcall}"),
                None => write!(out, "@{}", symbol.index()),
            },
        })
    }

    /// A block's label with its attributes.
    pub fn block_header(&self, f: &MachineFunction, block: Block) -> impl Display {
        from_fn(move |out| {
            let data = &f.blocks[block];
            write!(out, "{block}:{}{}", when(data.cold, " !cold"), when(data.framed, " !framed"))?;
            when(data.align_log2 != 0, format_args!(" !align({})", 1u64 << (data.align_log2 & 63))).fmt(out)
        })
    }

    fn header(&self, symbol: Symbol, name: &str) -> impl Display {
        from_fn(move |out| {
            let Some(data) = self.symbols.and_then(|symbols| symbols.get(symbol)) else {
                return write!(out, "function {}", symbol_name(name));
            };
            when(data.linkage != Linkage::Export, format_args!("{} ", data.linkage)).fmt(out)?;
            write!(out, "{}{}", when(data.hidden, "hidden "), when(data.protected, "protected "))?;
            write!(out, "{}{}", when(data.dso_local, "dso_local "), when(data.retained, "retained "))?;
            for (word, name) in [("section", &data.section), ("comdat", &data.comdat)] {
                name.iter().try_for_each(|name| write!(out, "{word}({}) ", quoted(name.as_bytes())))?;
            }
            write!(out, "{} {}", data.kind, symbol_name(&data.name))
        })
    }

    fn write_module(&self, out: &mut fmt::Formatter<'_>, module: &Module) -> fmt::Result {
        let name = &module.target;
        let plain = name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        let name = if plain { name.clone() } else { quoted(name.as_bytes()).to_string() };
        let word = module.word;
        writeln!(out, "mir {VERSION}\ntarget {name}{}", when(word != Type::I64, format_args!(" {word}")))?;
        let functions = module.functions.iter().map(|f| f.symbol);
        let others = module.data.iter().map(|data| data.symbol).chain(module.aliases.iter().map(|alias| alias.symbol));
        let defined: BTreeSet<_> = functions.chain(others).map(Symbol::index).collect();
        let mut gap = "\n";
        for (symbol, data) in module.symbols.iter() {
            let libcall = symbol.index() < Libcall::ALL.len();
            let known = libcall && *data == SymbolData::new(&data.name, SymbolKind::Function, Linkage::Import);
            if !known && !defined.contains(&symbol.index()) {
                writeln!(out, "{}{}", std::mem::take(&mut gap), self.header(symbol, ""))?;
            }
        }
        for alias in &module.aliases {
            writeln!(out, "{} = {}{}", self.header(alias.symbol, ""), self.symbol(alias.target), offset(alias.offset))?;
        }
        for (word, entries) in [("constructor", &module.constructors), ("destructor", &module.destructors)] {
            for entry in entries {
                write!(out, "{word} {} priority({})", self.symbol(entry.function), entry.priority)?;
                entry.key.iter().try_for_each(|&key| write!(out, " key({})", self.symbol(key)))?;
                out.write_str("\n")?;
            }
        }
        module.data.iter().try_for_each(|data| self.write_data(out, data))?;
        module.functions.iter().try_for_each(|f| out.write_str("\n").and_then(|()| self.write_function(out, f)))
    }

    fn write_data(&self, out: &mut fmt::Formatter<'_>, data: &Data) -> fmt::Result {
        write!(out, "\n{} size({}) align({})", self.header(data.symbol, ""), data.size, data.align)?;
        when(data.writable, " writable").fmt(out)?;
        if let Some(section) = &data.section {
            write!(out, " section({})", quoted(section.as_bytes()))?;
        }
        if data.bytes.is_empty() && data.relocs.is_empty() {
            return out.write_str(" {}\n");
        }
        out.write_str(" {\n")?;
        data.bytes.chunks(32).try_for_each(|line| writeln!(out, "    {}", quoted(line)))?;
        for reloc in &data.relocs {
            write!(out, "    at({}) {}{}", reloc.offset, when(reloc.relative, "relative "), self.symbol(reloc.symbol))?;
            reloc.label.iter().try_for_each(|label| write!(out, "&{label}"))?;
            writeln!(out, "{}", offset(reloc.addend))?;
        }
        out.write_str("}\n")
    }

    fn write_signature(&self, out: &mut fmt::Formatter<'_>, f: &MachineFunction) -> fmt::Result {
        let signature = &f.signature;
        let params = signature.params.iter().map(|param| match param.passing {
            Passing::Value => param.ty.to_string(),
            other => format!("{} {}", param.ty, passing(other)),
        });
        let params = params.chain(signature.variadic.then(|| "...".to_owned()));
        write!(out, "{}({})", self.header(f.symbol, &f.name), list(params))?;
        when(!signature.results.is_empty(), format_args!(" -> {}", list(&signature.results))).fmt(out)?;
        f.result_extension.iter().try_for_each(|extension| write!(out, " {extension}"))?;
        when(f.stage != Stage::Generic, format_args!(" {}", f.stage)).fmt(out)?;
        when(signature.conv != Conv::C, format_args!(" conv({})", signature.conv)).fmt(out)?;
        let renamed = self.symbols.and_then(|symbols| symbols.get(f.symbol)).is_some_and(|data| data.name != f.name);
        when(renamed, format_args!(" name({})", quoted(f.name.as_bytes()))).fmt(out)?;
        f.personality.iter().try_for_each(|&routine| write!(out, " personality({})", self.symbol(routine)))?;
        let catches = f.catch_types.iter().map(|ty| ty.map_or("any".to_owned(), |ty| self.symbol(ty).to_string()));
        when(!f.catch_types.is_empty(), format_args!(" catches({})", list(catches))).fmt(out)?;
        when(f.pinned != 0, format_args!(" pinned({})", f.pinned)).fmt(out)?;
        f.stack_limit.iter().try_for_each(|&crate::StackLimit { field, code }| match field {
            crate::VmField::Symbol(symbol) => write!(out, " stack_limit({}, {code})", self.symbol(symbol)),
            crate::VmField::Pinned { register, offset: bytes } => {
                write!(out, " stack_limit(pinned({register}){}, {code})", offset(bytes.into()))
            }
        })?;
        write!(out, "{}{}", when(f.frame_pointer, " frame_pointer"), when(f.dynamic_stack, " dynamic_stack"))?;
        when(f.wide_vectors, " wide_vectors").fmt(out)?;
        when(f.inline != crate::Inline::Auto, format_args!(" inline({})", f.inline)).fmt(out)?;
        when(f.noalias != 0, format_args!(" noalias({:#x})", f.noalias)).fmt(out)?;
        when(f.tag_bits != 0, format_args!(" tag_bits({})", f.tag_bits)).fmt(out)?;
        for call in f.inlining.calls() {
            write!(out, "\n    inlined({}, {}", self.symbol(call.callee), call.at.pos.0)?;
            call.at.scope.iter().try_for_each(|scope| write!(out, ", {}", scope.index()))?;
            out.write_str(")")?;
        }
        when(f.spill_bytes != 0, format_args!(" spill({})", f.spill_bytes)).fmt(out)
    }

    fn write_function(&self, out: &mut fmt::Formatter<'_>, f: &MachineFunction) -> fmt::Result {
        self.write_signature(out, f)?;
        out.write_str(" {\n")?;
        for (object, data) in &f.stack {
            let kind = match data.kind {
                StackKind::Local => "",
                StackKind::Incoming => " incoming",
                StackKind::Outgoing => " outgoing",
            };
            writeln!(out, "    {object} = stack {} align({}){kind}", data.size, data.align)?;
        }
        let blocks = || f.layout.iter().copied().filter(|&block| f.blocks.is_valid(block));
        let mut exists = vec![false; f.blocks.len()];
        blocks().for_each(|block| exists[block.index()] = true);
        for (label, block) in &f.labels {
            let live = exists.get(block.index()) == Some(&true);
            writeln!(out, "    {label} = label{}", when(live, format_args!(" {block}")))?;
        }
        let operands = blocks().flat_map(|block| f.insts(block)).flat_map(|&inst| f.uses(inst));
        let table = |operand: &Operand| if let Operand::Table(table) = *operand { Some(table) } else { None };
        for table in operands.filter_map(table).filter(|&table| f.tables.is_valid(table)).collect::<BTreeSet<_>>() {
            writeln!(out, "    {table} = table {{{}}}", list(&f.tables[table]))?;
        }
        for block in blocks() {
            writeln!(out, "{}", self.block_header(f, block))?;
            f.insts(block).iter().try_for_each(|&inst| writeln!(out, "    {}", self.inst(f, inst)))?;
        }
        out.write_str("}\n")
    }
}
