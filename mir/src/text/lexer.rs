//! Tokens, and a cursor over them that reads the literals.

use std::ops::Range;

use logos::Logos;

use super::implied::type_named;
use crate::{Error, Result, Scalar, Type};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\u{feff}]+")]
#[logos(skip(r"(;|//)[^\r\n]*", allow_greedy = true))]
pub(super) enum Token {
    #[regex(r"[A-Za-z_\u{a1}-\u{fefe}\u{ff00}-\u{10ffff}][A-Za-z0-9_.\u{a1}-\u{10ffff}]*")]
    Word,
    #[regex(r"%[A-Za-z0-9_\u{a1}-\u{10ffff}]+")]
    VReg,
    #[regex(r"\$[A-Za-z0-9_]+(:[0-9]+)?")]
    PReg,
    #[regex(r"@[A-Za-z0-9_.$\u{a1}-\u{10ffff}]+")]
    #[regex(r#"@"([^"\\\n]|\\[^\n])*""#)]
    Symbol,
    #[regex(r"\.[A-Za-z0-9_]+")]
    SubReg,
    #[regex(r"![a-z_]+")]
    Attribute,
    #[regex(r"[0-9][0-9_]*|0x[0-9a-fA-F_]+")]
    Integer,
    #[regex(r"[0-9]+(\.[0-9]+([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)")]
    Float,
    #[regex(r#""([^"\\\n]|\\[^\n])*""#)]
    String,
    #[regex(r"[(){}\[\],:=+*&#-]|->|\.\.\.")]
    Mark,
    #[regex(r"\r\n?|\n")]
    Newline,
    End,
}

/// A number whose type may not be known yet.
#[derive(Clone, Copy, Debug)]
pub(super) enum Literal {
    Decimal(i128),
    /// For a float these are its bits.
    Hex(i128),
    /// Rounded once to each width.
    Float(f32, f64),
}

impl Literal {
    /// The bits of the constant of type `ty`, which may be written signed or unsigned.
    pub fn bits(self, ty: Type, word: Type) -> Result<i64> {
        let width = ty.lane_bits(word);
        let value = match (self, ty.scalar()) {
            (Literal::Float(single, _), Scalar::F32) => return Ok(single.to_bits().into()),
            (Literal::Float(_, double), Scalar::F64) => return Ok(double.to_bits() as i64),
            (Literal::Float(..), _) => {
                return Err(Error::syntax(format!("a constant of type {ty} must be an integer")));
            }
            (Literal::Decimal(value), Scalar::F32) => return Ok((value as f32).to_bits().into()),
            (Literal::Decimal(value), Scalar::F64) => return Ok((value as f64).to_bits() as i64),
            (Literal::Decimal(value) | Literal::Hex(value), _) => value,
        };
        if width == 128 {
            let wide = "an i128 constant must fit 64 signed bits; make a wider one with `concat`";
            return i64::try_from(value).map_err(|_| Error::syntax(wide));
        }
        if !(-(1 << (width - 1))..1 << width).contains(&value) {
            return Err(Error::syntax(format!("{value} does not fit in {ty}")));
        }
        Ok(ty.wrap(value as i64, word))
    }
}

#[derive(Clone, Copy)]
struct Lexeme {
    token: Token,
    /// Its first byte, which tells most marks and words apart with no look at the text.
    first: u8,
    start: u32,
    end: u32,
}

pub(super) struct Cursor<'a> {
    pub text: &'a str,
    tokens: Vec<Lexeme>,
    pub at: usize,
}

impl<'a> Cursor<'a> {
    /// Splits `text`. A line goes on after a comma and inside round or square brackets.
    pub fn new(text: &'a str) -> Result<Self> {
        let end = u32::try_from(text.len()).map_err(|_| Error::limit("the text is longer than 4 GiB"))?;
        let mut tokens = Vec::with_capacity(text.len() / 4);
        let (mut depth, mut continued) = (0u32, true);
        for (token, span) in Token::lexer(text).spanned() {
            let Ok(token) = token else {
                let found = text.get(span.start..).and_then(|rest| rest.chars().next()).unwrap_or_default();
                let message = match found {
                    '"' => "this string does not end on its line".to_owned(),
                    _ => format!("unexpected character {found:?}"),
                };
                return Err(Error::syntax(message).in_text(text, span.start..span.start + found.len_utf8()));
            };
            let first = if token == Token::Newline { b'\n' } else { text.as_bytes()[span.start] };
            match first {
                b'\n' if continued || depth > 0 => continue,
                b'(' | b'[' => depth += 1,
                b')' | b']' => depth = depth.saturating_sub(1),
                _ => {}
            }
            continued = matches!(first, b',' | b'\n');
            tokens.push(Lexeme { token, first, start: span.start as u32, end: span.end as u32 });
        }
        tokens.push(Lexeme { token: Token::End, first: 0, start: end, end });
        Ok(Cursor { text, tokens, at: 0 })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    #[inline(always)]
    pub fn span_at(&self, index: usize) -> Range<usize> {
        let Lexeme { start, end, .. } = self.tokens[index.min(self.len() - 1)];
        start as usize..end as usize
    }

    #[inline(always)]
    pub fn token_at(&self, index: usize) -> (Token, &'a str) {
        (self.tokens[index.min(self.len() - 1)].token, &self.text[self.span_at(index)])
    }

    #[inline(always)]
    pub fn peek(&self) -> (Token, &'a str) {
        self.token_at(self.at)
    }

    #[inline(always)]
    pub fn kind_at(&self, index: usize) -> Token {
        self.tokens.get(index).map_or(Token::End, |lexeme| lexeme.token)
    }

    /// Whether the token at `index` is this mark or word.
    #[inline(always)]
    pub fn is_at(&self, index: usize, text: &str) -> bool {
        self.tokens.get(index).is_some_and(|&Lexeme { first, start, end, .. }| {
            let rest = || self.text.as_bytes()[start as usize..].starts_with(text.as_bytes());
            text.as_bytes().first() == Some(&first)
                && (end - start) as usize == text.len()
                && (text.len() == 1 || rest())
        })
    }

    /// Passes the rest of the line, and of any braces that open on it.
    pub fn skip_item(&mut self) {
        let mut depth = 0u32;
        let ends = |lexeme: &Lexeme| {
            depth = (depth + u32::from(lexeme.first == b'{')).saturating_sub((lexeme.first == b'}').into());
            lexeme.first == b'\n' && depth == 0
        };
        self.at = self.tokens[self.at..].iter().position(ends).map_or(self.len() - 1, |index| self.at + index + 1);
    }

    /// Whether the next token is this mark or word.
    #[inline(always)]
    pub fn sees(&self, text: &str) -> bool {
        self.is_at(self.at, text)
    }

    #[inline(always)]
    pub fn eat(&mut self, text: &str) -> bool {
        let seen = self.sees(text);
        self.at += usize::from(seen);
        seen
    }

    #[inline(always)]
    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    #[inline(always)]
    pub fn take(&mut self, token: Token) -> Option<&'a str> {
        let text = (self.kind_at(self.at) == token).then(|| self.peek().1)?;
        self.at += 1;
        Some(text)
    }

    /// Takes a word that `lookup` knows.
    pub fn named<T>(&mut self, lookup: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let word = (self.kind_at(self.at) == Token::Word).then(|| self.peek().1)?;
        lookup(word).inspect(|_| self.at += 1)
    }

    pub fn word(&mut self, what: &str) -> Result<&'a str> {
        self.take(Token::Word).ok_or_else(|| self.expected(what))
    }

    pub fn ty(&mut self) -> Result<Type> {
        self.named(type_named).ok_or_else(|| self.expected("a type"))
    }

    #[inline(always)]
    pub fn at_line_end(&self) -> bool {
        matches!(self.kind_at(self.at), Token::Newline | Token::End) || self.sees("}")
    }

    pub fn end_line(&mut self) -> Result<()> {
        if !self.at_line_end() {
            return Err(self.expected("the end of the line"));
        }
        self.take(Token::Newline);
        Ok(())
    }

    /// Whether a list that ends with `close` has another item. Takes the comma or the closing mark.
    pub fn more(&mut self, close: &str, first: &mut bool) -> Result<bool> {
        let separated = self.take(Token::Newline).is_some() | std::mem::take(first) || self.eat(",");
        if self.eat(close) {
            return Ok(false);
        }
        if separated { Ok(true) } else { Err(self.expected(&format!("`,` or `{close}`"))) }
    }

    /// Reads `(item)`.
    pub fn bracketed<T>(&mut self, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let value = item(self)?;
        self.expect(")")?;
        Ok(value)
    }

    pub fn error_at(&self, index: usize, message: impl Into<String>) -> Error {
        self.place(index, Error::syntax(message))
    }

    pub fn place(&self, index: usize, error: Error) -> Error {
        error.in_text(self.text, self.span_at(index))
    }

    /// An error about the token that was taken last.
    pub fn reject(&self, message: impl Into<String>) -> Error {
        self.error_at(self.at.saturating_sub(1), message)
    }

    pub fn expected(&self, what: &str) -> Error {
        let found = match self.peek() {
            (Token::Newline, _) => "the end of the line".to_owned(),
            (Token::End, _) => "the end of the file".to_owned(),
            (_, text) => format!("`{}`", text.chars().take(40).collect::<String>()),
        };
        self.error_at(self.at, format!("expected {what}, found {found}"))
    }

    #[inline(always)]
    pub fn sees_literal(&self) -> bool {
        matches!(self.peek(), (Token::Integer | Token::Float, _) | (_, "-" | "inf" | "nan" | "true" | "false" | "null"))
    }

    pub fn literal(&mut self) -> Result<Literal> {
        let negative = self.eat("-");
        let sign = if negative { -1 } else { 1 };
        let integer = |digits: &str, radix| {
            let short = u64::from_str_radix(digits, radix).map(i128::from);
            short.or_else(|_| i128::from_str_radix(&digits.replace('_', ""), radix)).ok()
        };
        let literal = match self.peek() {
            (Token::Integer, text) => match text.strip_prefix("0x") {
                Some(digits) => integer(digits, 16).map(|value| Literal::Hex(sign * value)),
                None => integer(text, 10).map(|value| Literal::Decimal(sign * value)),
            },
            (Token::Float, text) | (_, text @ ("inf" | "nan")) => {
                let both = text.parse::<f32>().ok().zip(text.parse::<f64>().ok());
                both.map(|(a, b)| if negative { Literal::Float(-a, -b) } else { Literal::Float(a, b) })
            }
            (_, "true") => Some(Literal::Decimal(1)),
            (_, "false" | "null") => Some(Literal::Decimal(0)),
            _ => return Err(self.expected("a number")),
        };
        self.at += 1;
        literal.ok_or_else(|| self.reject("this number is out of range"))
    }

    pub fn integer<T: TryFrom<i128>>(&mut self) -> Result<T> {
        match self.literal()? {
            Literal::Decimal(value) | Literal::Hex(value) => {
                T::try_from(value).map_err(|_| self.reject(format!("{value} is out of range here")))
            }
            Literal::Float(..) => Err(self.reject("expected an integer")),
        }
    }

    pub fn power_of_two(&mut self) -> Result<u32> {
        let bytes: u32 = self.integer()?;
        if bytes.is_power_of_two() { Ok(bytes) } else { Err(self.reject("an alignment must be a power of two")) }
    }

    /// Reads `+8` or `-8` if it follows the last token with no space.
    pub fn offset<T: TryFrom<i128> + Default>(&mut self) -> Result<T> {
        let adjacent = self.span_at(self.at - 1).end == self.span_at(self.at).start;
        let number = self.token_at(self.at + 1).0 == Token::Integer;
        if adjacent && number && (self.eat("+") || self.sees("-")) { self.integer() } else { Ok(T::default()) }
    }

    pub fn trap_code(&mut self) -> Result<crate::TrapCode> {
        self.integer::<u16>()?.try_into().map_err(|_| self.error_at(self.at - 1, "a trap code is not zero"))
    }

    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        let quoted = self.take(Token::String).ok_or_else(|| self.expected("a string"))?;
        self.unescape(quoted)
    }

    pub fn string(&mut self) -> Result<String> {
        let bytes = self.bytes()?;
        self.utf8(bytes)
    }

    pub fn symbol_name(&mut self) -> Result<String> {
        let name = &self.take(Token::Symbol).ok_or_else(|| self.expected("a symbol, such as `@main`"))?[1..];
        if name.starts_with('"') { self.utf8(self.unescape(name)?) } else { Ok(name.to_owned()) }
    }

    fn utf8(&self, bytes: Vec<u8>) -> Result<String> {
        String::from_utf8(bytes).map_err(|_| self.reject("a name must be UTF-8"))
    }

    fn unescape(&self, quoted: &str) -> Result<Vec<u8>> {
        let mut rest = quoted[1..quoted.len() - 1].bytes();
        let digit = |byte: Option<u8>| Some(char::from(byte?).to_digit(16)? as u8);
        let mut bytes = Vec::new();
        while let Some(byte) = rest.next() {
            bytes.push(match (byte == b'\\').then(|| rest.next()) {
                None => byte,
                Some(Some(b'n')) => b'\n',
                Some(Some(b't')) => b'\t',
                Some(Some(plain @ (b'"' | b'\\'))) => plain,
                Some(high) => match digit(high).zip(digit(rest.next())) {
                    Some((high, low)) => high << 4 | low,
                    None => return Err(self.reject(r#"the escapes are \n, \t, \", \\ and two hex digits, as in \00"#)),
                },
            });
        }
        Ok(bytes)
    }
}

/// Where a printed line names a register, a spill slot, a stack object or a block.
pub(crate) fn names_in(line: &str) -> impl Iterator<Item = Range<usize>> {
    Token::lexer(line).spanned().filter_map(move |(token, span)| {
        let numbered =
            |prefix| line[span.clone()].strip_prefix(prefix).is_some_and(|id: &str| id.parse::<u32>().is_ok());
        match token.ok()? {
            Token::VReg | Token::PReg => Some(span),
            Token::Word if numbered("bb") || numbered("stack") => Some(span),
            Token::Word if line[span.start..].starts_with("slot(") => {
                Some(span.start..span.end + line[span.end..].find(')')? + 1)
            }
            _ => None,
        }
    })
}
