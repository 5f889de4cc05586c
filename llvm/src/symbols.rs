//! The symbols that globals become, and those of the routines that the reader calls itself.

use tiedown_mir::module::Alias;
use tiedown_mir::{Conv, Linkage, Operand, Result, Signature, Symbol, SymbolData, SymbolKind};

use crate::Reader;
use crate::attributes::Convention;
use crate::function::Mismatch;
use crate::globals::{Header, Role};
use crate::lexer::Kind;

/// Empty, and preserves no register.
const CLOBBERING_FUNCTION: &str = "tiedown.clobber";

impl Reader<'_> {
    /// A global's symbol. An import that nothing uses never gets one.
    #[inline]
    pub(crate) fn symbol(&mut self, index: usize) -> Result<Symbol> {
        if let Some(symbol) = self.globals.all[index].symbol { Ok(symbol) } else { self.new_symbol(index) }
    }

    fn new_symbol(&mut self, index: usize) -> Result<Symbol> {
        let global = &self.globals.all[index];
        let (token, mut data) = (self.lex.token_at(global.position), global.data.clone());
        if let Role::Intrinsic(_) = global.role {
            return Err(self.error(format_args!("the intrinsic `{}` has no address", token.spelling())));
        }
        let (conv, mismatch) = self.header_behind(index).map_or((Conv::C, None), |header| {
            let (convention, wide) = (header.convention, header.attributes.wide_vectors);
            let keeps_more = (convention == Convention::PreserveAll && wide).then_some(Mismatch::WideRegisters);
            let mismatch = self.mismatch(convention, header.params.iter().map(|param| param.ty), header.result, wide);
            (convention.conv(), mismatch.or(keeps_more).filter(|_| global.definition.is_some()))
        });
        if let Some(mismatch) = mismatch.filter(|_| data.linkage != Linkage::Local) {
            let (what, name) = (self.describe_mismatch(mismatch), token.spelling());
            // A program's functions are seldom called from elsewhere, and if one is, the linker now says so.
            if self.globals.find(b"main").and_then(|main| self.globals.all[main].definition).is_none() {
                return Err(token.unsupported(format_args!("{what} in a function that is not `internal`")));
            }
            self.warn(
                token.name,
                token.start,
                format_args!("`{name}` is made `internal`: {what} differs from LLVM's ABI"),
            );
            (data.linkage, data.comdat) = (Linkage::Local, None);
        }
        // LLVM's versions of these conventions differ from Tiedown's, so the two must not link.
        let plain = (!conv.is_native() && data.linkage != Linkage::Local).then(|| data.name.clone());
        if plain.is_some() {
            data.name = format!("{}.tiedown_{conv}", data.name);
        }
        let is_defined = !data.linkage.is_import();
        let symbol = self.module.symbols.declare(data).map_err(|error| token.place(error))?;
        if let Some(name) = plain.filter(|_| is_defined) {
            let own = self.module.symbols.declare(SymbolData::new(name, SymbolKind::Function, Linkage::Local));
            self.module.aliases.push(Alias {
                symbol: own.map_err(|error| token.place(error))?,
                target: symbol,
                offset: 0,
            });
        }
        self.globals.note_symbol(index, symbol, mismatch);
        Ok(symbol)
    }

    /// The header of a function, or of the one that an alias names.
    fn header_behind(&self, mut index: usize) -> Option<&Header> {
        if let Role::Alias = self.globals.all[index].role {
            let mut token = self.lex.token_at(self.globals.all[index].definition?.start);
            token.advance();
            index = self.globals.find(token.name).filter(|_| token.kind == Kind::Global)?;
        }
        if let Role::Function(header) = &self.globals.all[index].role { Some(header) } else { None }
    }

    /// Takes the name of a global whose address is used as a value, and so may reach any code.
    pub(crate) fn address_of_global(&mut self) -> Result<Symbol> {
        let index = self.global()?;
        let symbol = self.symbol(index)?;
        let Some(mismatch) = self.globals.all[index].mismatch else { return Ok(symbol) };
        Err(self.unsupported(format_args!("{} in a function whose address is taken", self.describe_mismatch(mismatch))))
    }

    /// The global that an address is the start of.
    pub(crate) fn global_at(&self, address: Operand) -> Option<usize> {
        let Operand::Symbol(symbol, 0) = address else { return None };
        self.globals.with_symbol(symbol)
    }

    /// The symbol of a library routine, which the module may also declare or define.
    pub(crate) fn routine(&mut self, name: &str) -> Result<Symbol> {
        Ok(self.optional_routine(name, false)?.0)
    }

    /// The same, and whether its address may be null, which it is where `may_lack` and nothing supplies it.
    pub(crate) fn optional_routine(&mut self, name: &str, may_lack: bool) -> Result<(Symbol, bool)> {
        if let Some(index) =
            self.globals.find(name.as_bytes()).filter(|&index| self.globals.all[index].data.name == name)
        {
            return Ok((self.symbol(index)?, false));
        }
        let linkage = if may_lack { Linkage::WeakImport } else { Linkage::Import };
        Ok((self.module.symbols.declare(SymbolData::new(name, SymbolKind::Function, linkage))?, may_lack))
    }

    pub(crate) fn clobbering_function(&mut self) -> Result<Symbol> {
        let symbol =
            self.module.symbols.declare(SymbolData::new(CLOBBERING_FUNCTION, SymbolKind::Function, Linkage::Local))?;
        Ok(*self.globals.clobbering_function.insert(symbol))
    }

    pub(crate) fn define_clobbering_function(&mut self) -> Result<()> {
        let Some(symbol) = self.globals.clobbering_function else { return Ok(()) };
        self.b.start(CLOBBERING_FUNCTION, symbol, &Signature::default().with_conv(Conv::PreserveNone));
        self.b.ret(&[]);
        self.module.functions.push(self.b.finish()?.clone());
        Ok(())
    }
}
