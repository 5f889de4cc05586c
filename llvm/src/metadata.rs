//! Metadata: what follows an instruction's operands, branch weights, and module flags.

use tiedown_mir::Result;

use crate::Reader;
use crate::attributes::{FunctionAttributes, table};
use crate::lexer::Kind;
use crate::types::Ty;

/// What follows an instruction's operands.
#[derive(Clone, Copy, Default)]
pub struct Attachments {
    pub align: Option<u32>,
    /// The number of the `!prof` node.
    pub profile: Option<u64>,
    /// Those of the `!tbaa` and `!range` nodes.
    pub tbaa: Option<u64>,
    pub range: Option<u64>,
    pub is_invariant: bool,
}

impl Reader<'_> {
    pub(crate) fn alignment(&mut self) -> Result<u32> {
        let token = self.lex.start;
        match self.lex.count()? {
            align if align.is_power_of_two() => Ok(align.min(1 << 31) as u32),
            _ => Err(self.lex.token_at(token).error("an alignment must be a power of two")),
        }
    }

    /// Whether a comma and another operand follow. It takes the comma, even before an attachment.
    #[inline]
    pub(crate) fn another_operand(&mut self) -> bool {
        self.lex.eat(b',') && self.lex.kind != Kind::Meta && !matches!(self.lex.word(), b"align" | b"addrspace")
    }

    #[inline]
    pub(crate) fn attachments(&mut self) -> Result<Attachments> {
        let mut attachments = Attachments::default();
        loop {
            let comma = self.lex.eat(b',');
            if self.lex.kind == Kind::Meta {
                let kind = self.lex.name;
                self.lex.advance();
                match kind {
                    b"prof" => attachments.profile = self.lex.numbered(),
                    b"tbaa" => attachments.tbaa = self.lex.numbered(),
                    b"range" => attachments.range = self.lex.numbered(),
                    _ => attachments.is_invariant |= kind == b"invariant.load",
                }
                self.skip_metadata()?;
            } else if self.lex.eat_word("align") {
                attachments.align = Some(self.alignment()?);
            } else if self.lex.word() == b"addrspace" {
                self.default_address_space("a stack")?;
            } else if comma {
                return Err(self.lex.expected("`align` or metadata"));
            } else {
                return Ok(attachments);
            }
        }
    }

    #[inline]
    pub(crate) fn skip_metadata(&mut self) -> Result<()> {
        let name = self.lex.take(Kind::Meta, "metadata")?;
        if name.first().is_none_or(|first| !first.is_ascii_digit()) { self.lex.skip() } else { Ok(()) }
    }

    /// The branch weights in a metadata node, or none if it holds something else.
    pub(crate) fn weights(&mut self, node: Option<u64>) -> Result<Vec<u32>> {
        let Some(position) = self.tuple(node) else { return Ok(Vec::new()) };
        self.parse_at(position, |this| {
            let mut weights = Vec::new();
            this.lex.advance();
            if this.lex.eat(b'{') && this.lex.advance_if(this.lex.name == b"branch_weights") {
                while this.lex.more(b'}', false)? {
                    if !this.lex.advance_if(this.lex.kind == Kind::Meta) {
                        this.ty()?;
                        weights.push(this.lex.integer()? as u32);
                    }
                }
            }
            Ok(weights)
        })
    }

    /// Where the tuple with this number is.
    pub(crate) fn tuple(&self, node: Option<u64>) -> Option<usize> {
        let index = self.metadata.binary_search_by_key(&node?, |entry| entry.0).ok()?;
        Some(self.metadata[index].1)
    }

    /// Parses metadata with a name that LLVM's backends know, such as `!llvm.module.flags = !{!0}`.
    pub(crate) fn named_metadata(&mut self, position: usize) -> Result<()> {
        self.lex.seek(position);
        let (token, mut first, mut flags) = (self.lex, true, FunctionAttributes::default());
        self.lex.advance();
        self.lex.expect(b'=')?;
        self.lex.advance();
        self.lex.expect(b'{')?;
        while self.lex.more(b'}', std::mem::take(&mut first))? {
            if token.name != b"llvm.module.flags" {
                let message = format_args!("`{}` does not reach the linker: give it these yourself", token.spelling());
                self.warn(token.name, position, message);
            } else if let Some(flag) = self.tuple(self.lex.numbered()) {
                self.parse_at(flag, |this| this.module_flag(&mut flags))?;
            }
            self.skip_metadata()?;
        }
        self.check_requests(flags)
    }

    fn module_flag(&mut self, flags: &mut FunctionAttributes) -> Result<()> {
        self.lex.advance();
        self.lex.expect(b'{')?;
        self.expect_type(Ty::I32)?;
        self.lex.count()?;
        self.lex.expect(b',')?;
        let (position, name) = (self.lex.start, self.lex.take(Kind::Meta, "a flag's name")?);
        self.lex.expect(b',')?;
        if let [b'i', b'0'..=b'9', ..] = self.lex.word() {
            let ty = self.ty()?;
            let value = self.literal(ty)?.unwrap_or(0);
            self.is_interposable |= name == b"SemanticInterposition" && value != 0;
            let meaning = table::module_flag(name, value, self.target);
            self.groups.add(flags, meaning, [name, b""], position);
        }
        Ok(())
    }
}
