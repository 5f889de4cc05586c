//! Finds the top-level items without parsing them, since any may refer to a later one.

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
}

fn starts_item(lex: &Lexer<'_>) -> bool {
    matches!(lex.kind, Kind::Local | Kind::Global | Kind::Comdat | Kind::Meta | Kind::Punct(b'^') | Kind::End)
        || matches!(
            lex.word(),
            b"define"
                | b"declare"
                | b"attributes"
                | b"target"
                | b"source_filename"
                | b"module"
                | b"uselistorder"
                | b"uselistorder_bb"
        )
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
                (Kind::Local, _) => Some(&mut outline.types),
                (Kind::Global, _) | (_, b"define" | b"declare") => Some(&mut outline.globals),
                (_, b"attributes") => Some(&mut outline.groups),
                _ => {
                    outline.note(first)?;
                    None
                }
            };
            lex.skip_line()?;
            // What starts no item continues this one, whose parser will judge it.
            while let Some(_) = &list
                && !starts_item(&lex)
            {
                lex.skip_line()?;
            }
            if let Some(list) = list {
                list.push(Item { start: first.start, line: first.line, end: lex.start });
            }
        }
        outline.metadata.sort_unstable();
        Ok(outline)
    }

    fn note(&mut self, mut lex: Lexer<'a>) -> Result<()> {
        if let (Kind::Meta, Some(number)) = (lex.kind, lex.numbered()) {
            lex.advance();
            lex.expect(b'=')?;
            if lex.kind == Kind::Meta && lex.name.is_empty() {
                self.metadata.push((number, lex.start));
            }
        } else if lex.eat_word("target") {
            let place = if lex.word() == b"triple" { &mut self.triple } else { &mut self.layout };
            lex.advance();
            lex.expect(b'=')?;
            *place = Some(lex);
            lex.take(Kind::Text, "a string")?;
        } else if lex.advance_if(lex.kind == Kind::Comdat) {
            lex.expect(b'=')?;
            lex.expect_word("comdat")?;
            if lex.word() != b"any" {
                return Err(lex.unsupported(format_args!("`comdat {}`", lex.spelling())));
            }
        } else if lex.eat_word("module") {
            lex.expect_word("asm")?;
            // libstdc++ names a symbol this way only to make the linker look for the library.
            if !lex.name.is_empty() && lex.name != b".globl _ZSt21ios_base_library_initv" {
                return Err(lex.unsupported("module-level inline assembly"));
            }
        }
        Ok(())
    }
}
