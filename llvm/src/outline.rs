//! Finds the top-level items without parsing them, since any may refer to a later one.

use std::collections::HashSet;

use tiedown_mir::Result;

use crate::lexer::{Kind, Lexer};

/// The text of a top-level item.
#[derive(Clone, Copy)]
pub struct Item {
    pub start: usize,
    pub line: u32,
    /// Where the next item starts.
    pub end: usize,
}

impl Item {
    pub fn enter(&self, lex: &mut Lexer<'_>) {
        lex.line = self.line;
        lex.seek(self.start);
    }

    /// Checks that nothing is left of the item.
    pub fn leave(&self, lex: &Lexer<'_>) -> Result<()> {
        if lex.start >= self.end { Ok(()) } else { Err(lex.expected("the end of the definition")) }
    }
}

#[derive(Default)]
pub struct Outline<'a> {
    pub triple: Option<Lexer<'a>>,
    pub layout: Option<Lexer<'a>>,
    pub types: Vec<Item>,
    pub groups: Vec<Item>,
    /// Variables, aliases and functions.
    pub globals: Vec<Item>,
    /// The number and position of each metadata node that is a plain tuple, in order of number.
    pub metadata: Vec<(u64, usize)>,
    /// Where the module flags and the requests to the linker are.
    pub named_metadata: Vec<usize>,
    /// The comdats of which a linker keeps every copy.
    pub undeduplicated: HashSet<&'a [u8]>,
}

/// Line ends mean nothing, so this goes by the tokens alone.
#[inline]
fn starts_item(lex: &Lexer<'_>) -> bool {
    match lex.kind {
        Kind::Local | Kind::Global | Kind::Comdat | Kind::Meta => lex.is_followed_by(b'='),
        // A type of this name has a bracket after it.
        Kind::Word if lex.name == b"target" => !lex.is_followed_by(b'('),
        Kind::Word => matches!(
            lex.name,
            b"define"
                | b"declare"
                | b"attributes"
                | b"source_filename"
                | b"module"
                | b"uselistorder"
                | b"uselistorder_bb"
        ),
        kind => matches!(kind, Kind::Punct(b'^') | Kind::End),
    }
}

/// Passes the item that starts here. Its parser will judge it.
fn skip_item(lex: &mut Lexer<'_>) -> Result<()> {
    lex.advance();
    while !starts_item(lex) {
        lex.skip()?;
    }
    Ok(())
}

impl<'a> Outline<'a> {
    pub fn scan(text: &'a str) -> Result<Self> {
        let mut outline = Outline::default();
        let mut lex = Lexer::new(text);
        while lex.kind != Kind::End {
            if !starts_item(&lex) {
                return Err(lex.expected("LLVM IR, such as `define` or `declare`"));
            }
            let first = lex;
            let list = match (first.kind, first.word()) {
                (Kind::Local, _) => &mut outline.types,
                (Kind::Global, _) | (_, b"define" | b"declare") => &mut outline.globals,
                (_, b"attributes") => &mut outline.groups,
                _ => {
                    outline.note(&mut lex)?;
                    continue;
                }
            };
            skip_item(&mut lex)?;
            list.push(Item { start: first.start, line: first.line, end: lex.start });
        }
        outline.metadata.sort_unstable();
        Ok(outline)
    }

    /// Passes exactly one of the small items, so that nothing after it on its line is lost.
    fn note(&mut self, lex: &mut Lexer<'a>) -> Result<()> {
        let first = *lex;
        if lex.advance_if(lex.kind == Kind::Meta) {
            lex.expect(b'=')?;
            match (first.numbered(), first.name) {
                (Some(number), _) if lex.kind == Kind::Meta && lex.name.is_empty() => {
                    self.metadata.push((number, lex.start))
                }
                (_, b"llvm.module.flags" | b"llvm.linker.options" | b"llvm.dependent-libraries") => {
                    self.named_metadata.push(first.start);
                }
                _ => {}
            }
            lex.eat_word("distinct");
            lex.take(Kind::Meta, "metadata")?;
            lex.skip()
        } else if lex.eat_word("source_filename") {
            lex.expect(b'=')?;
            lex.take(Kind::Text, "a string").map(drop)
        } else if lex.eat_word("target") {
            let place = if lex.word() == b"triple" { &mut self.triple } else { &mut self.layout };
            lex.advance();
            lex.expect(b'=')?;
            *place = Some(*lex);
            lex.take(Kind::Text, "a string").map(drop)
        } else if lex.advance_if(lex.kind == Kind::Comdat) {
            lex.expect(b'=')?;
            lex.expect_word("comdat")?;
            match lex.word() {
                b"any" => {}
                b"nodeduplicate" => _ = self.undeduplicated.insert(first.name),
                _ => return Err(lex.unsupported(format_args!("`comdat {}`", lex.spelling()))),
            }
            lex.skip()
        } else if lex.eat_word("module") {
            lex.expect_word("asm")?;
            // libstdc++ names a symbol this way only to make the linker look for the library.
            if !lex.name.is_empty() && lex.name != b".globl _ZSt21ios_base_library_initv" {
                return Err(lex.unsupported("module-level inline assembly"));
            }
            lex.take(Kind::Text, "a string").map(drop)
        } else {
            // Summaries and the order of uses are for LLVM's own tools.
            skip_item(lex)
        }
    }
}
