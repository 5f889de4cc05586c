//! Splits the text into tokens, one at a time and with no allocation.

use std::fmt;

use tiedown_mir::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword, or `...`.
    Word,
    /// `name:`.
    Label,
    /// `%name`.
    Local,
    /// `@name`.
    Global,
    /// `$name`.
    Comdat,
    /// `!name`, `!"text"`, or `!` alone.
    Meta,
    /// `#name`.
    Hash,
    Number,
    /// `"text"`.
    Text,
    /// Any other character.
    Punct(u8),
    End,
}

/// The current token. A copy is a bookmark.
#[derive(Clone, Copy)]
pub struct Lexer<'a> {
    text: &'a str,
    pub kind: Kind,
    /// The token without its sigil, quotes or colon. Escapes are still in it.
    pub name: &'a [u8],
    pub quoted: bool,
    pub start: usize,
    end: usize,
    /// Counts line ends as they are passed.
    pub line: u32,
    /// What counts as a line end: LF, or CR in a text that has none.
    line_end: u8,
    /// The start of the token before.
    previous: usize,
}

/// What a byte begins.
#[derive(Clone, Copy)]
enum Start {
    Name(Kind),
    Sigil(Kind),
    Punct,
    /// White space or a comment.
    Blank,
}

/// A table of `$value` for every `$byte`.
macro_rules! by_byte {
    ($byte:ident => $value:expr) => {{
        let $byte = 0u8;
        let (mut table, mut index) = ([$value; 256], 0);
        while index < 256 {
            let $byte = index as u8;
            table[index] = $value;
            index += 1;
        }
        table
    }};
}

static IN_NAME: [bool; 256] =
    by_byte!(byte => byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'$' | b'.' | b'_'));
static STARTS: [Start; 256] = by_byte!(byte => match byte {
    b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'.' => Start::Name(Kind::Word),
    b'0'..=b'9' | b'-' | b'+' => Start::Name(Kind::Number),
    b'"' => Start::Name(Kind::Text),
    b'%' => Start::Sigil(Kind::Local),
    b'@' => Start::Sigil(Kind::Global),
    b'$' => Start::Sigil(Kind::Comdat),
    b'!' => Start::Sigil(Kind::Meta),
    b'#' => Start::Sigil(Kind::Hash),
    b' ' | b'\t' | b'\n' | b'\r' | b';' => Start::Blank,
    _ => Start::Punct,
});

/// The first place from `at` where `stop` holds, or the end.
#[inline]
fn find(bytes: &[u8], mut at: usize, stop: impl Fn(u8) -> bool) -> usize {
    while at < bytes.len() && !stop(bytes[at]) {
        at += 1;
    }
    at
}

/// The same for longer runs. With a `stop` of plain comparisons, this tests sixteen bytes in one vector.
#[inline]
fn find_far(bytes: &[u8], mut at: usize, stop: impl Fn(u8) -> bool) -> usize {
    while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk::<16>) {
        let stops = u128::from_le_bytes(chunk.map(|byte| if stop(byte) { 0xFF } else { 0 }));
        if stops != 0 {
            return at + stops.trailing_zeros() as usize / 8;
        }
        at += 16;
    }
    find(bytes, at, stop)
}

#[inline]
fn any<const N: usize>(byte: u8, of: [u8; N]) -> bool {
    of.into_iter().fold(false, |found, other| found | (byte == other))
}

/// Most names are short, and one check of the text's length serves for eight bytes.
#[inline(always)]
fn name_end(bytes: &[u8], from: usize) -> usize {
    let ends = |byte: u8| !IN_NAME[usize::from(byte)];
    match bytes.get(from..).and_then(<[u8]>::first_chunk::<8>) {
        Some(chunk) => {
            chunk.iter().position(|&byte| ends(byte)).map_or_else(|| find(bytes, from + 8, ends), |len| from + len)
        }
        None => find(bytes, from, ends),
    }
}

#[inline]
fn comment_end(bytes: &[u8], at: usize) -> usize {
    find_far(bytes, at, |byte| any(byte, *b"\n\r"))
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let line_end = if text.contains('\n') { b'\n' } else { b'\r' };
        let mut lexer =
            Lexer { text, kind: Kind::End, name: &[], quoted: false, start: 0, end: 0, line: 1, line_end, previous: 0 };
        lexer.seek(text.len() - text.trim_start_matches('\u{feff}').len());
        lexer
    }

    pub fn seek(&mut self, position: usize) {
        self.end = position;
        self.advance();
    }

    /// Whatever is rare ends in a call of its own, so that this saves no registers.
    pub fn advance(&mut self) {
        self.previous = self.start;
        // Most tokens follow one space or none.
        self.token(self.end + usize::from(self.text.as_bytes().get(self.end) == Some(&b' ')));
    }

    #[inline(always)]
    fn token(&mut self, at: usize) {
        let bytes = self.text.as_bytes();
        let Some(&first) = bytes.get(at) else {
            (self.kind, self.name, self.start, self.end) = (Kind::End, &[], at, at);
            return;
        };
        self.start = at;
        let (kind, from) = match STARTS[usize::from(first)] {
            Start::Name(kind) => (kind, at),
            Start::Sigil(kind) => (kind, at + 1),
            Start::Punct => {
                (self.kind, self.end) = (Kind::Punct(first), at + 1);
                return;
            }
            Start::Blank => return self.token_after_blanks(at),
        };
        let end = name_end(bytes, from);
        (self.kind, self.name, self.quoted) = (kind, bytes.get(from..end).unwrap_or_default(), false);
        match bytes.get(end) {
            Some(b'"') if end == from => self.quoted_name(from),
            _ => self.end_name(from, end),
        }
    }

    #[inline(never)]
    fn token_after_blanks(&mut self, mut at: usize) {
        let bytes = self.text.as_bytes();
        loop {
            at = match bytes.get(at) {
                Some(&end @ (b'\n' | b'\r')) => {
                    self.line = self.line.wrapping_add((end == self.line_end).into());
                    find(bytes, at + 1, |byte| byte != b' ')
                }
                Some(b' ' | b'\t') => find_far(bytes, at + 1, |byte| byte != b' '),
                Some(b';') => comment_end(bytes, at),
                _ => return self.token(at),
            };
        }
    }

    #[inline(never)]
    fn quoted_name(&mut self, from: usize) {
        let bytes = self.text.as_bytes();
        let close = find_far(bytes, from + 1, |byte| byte == b'"');
        (self.name, self.quoted) = (&bytes[from + 1..close], true);
        self.end_name(from, bytes.len().min(close + 1));
    }

    /// A colon makes a label of a name that has no sigil, or whose `$` is part of it.
    #[inline(always)]
    fn end_name(&mut self, from: usize, end: usize) {
        self.end = end;
        if self.text.as_bytes().get(end) != Some(&b':') {
            return;
        }
        if self.kind == Kind::Comdat {
            self.name = self.text.as_bytes().get(self.start..end).unwrap_or_default();
        }
        if from == self.start || self.kind == Kind::Comdat {
            (self.kind, self.end) = (Kind::Label, end + 1);
        }
    }

    /// This token, or the one before if this starts a line.
    #[cold]
    pub fn on_same_line(&self) -> Self {
        let between = self.text.as_bytes().get(self.previous..self.start).unwrap_or_default();
        if between.contains(&self.line_end) { self.token_at(self.previous) } else { *self }
    }

    /// The keyword, or nothing if the token is not one.
    #[inline]
    pub fn word(&self) -> &'a [u8] {
        if self.kind == Kind::Word { self.name } else { &[] }
    }

    #[inline]
    pub fn at(&self, punct: u8) -> bool {
        self.kind == Kind::Punct(punct)
    }

    #[inline]
    pub fn eat(&mut self, punct: u8) -> bool {
        self.advance_if(self.at(punct))
    }

    #[inline]
    pub fn eat_word(&mut self, word: &str) -> bool {
        self.advance_if(self.word() == word.as_bytes())
    }

    #[inline]
    pub fn advance_if(&mut self, condition: bool) -> bool {
        if condition {
            self.advance();
        }
        condition
    }

    #[inline]
    pub fn expect(&mut self, punct: u8) -> Result<()> {
        if self.eat(punct) { Ok(()) } else { Err(self.expected(format_args!("`{}`", char::from(punct)))) }
    }

    #[inline]
    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) { Ok(()) } else { Err(self.expected(format_args!("`{word}`"))) }
    }

    /// Takes a token of this kind, which `what` describes.
    #[inline]
    pub fn take(&mut self, kind: Kind, what: &str) -> Result<&'a [u8]> {
        let name = self.name;
        if self.advance_if(self.kind == kind) { Ok(name) } else { Err(self.expected(what)) }
    }

    /// Whether another item follows in a list that ends with `close`. Takes the comma, or the `close`.
    #[inline]
    pub fn more(&mut self, close: u8, first: bool) -> Result<bool> {
        if self.eat(close) {
            return Ok(false);
        }
        if first || self.eat(b',') {
            Ok(true)
        } else {
            Err(self.expected(format_args!("`,` or `{}`", char::from(close))))
        }
    }

    /// The number that the name is, as in `%12`.
    #[inline]
    pub fn numbered(&self) -> Option<u64> {
        if self.quoted { None } else { decimal(self.name) }
    }

    /// Takes a count, size or index.
    #[inline]
    pub fn count(&mut self) -> Result<u64> {
        let count = self.numbered().filter(|_| self.kind == Kind::Number).ok_or_else(|| self.expected("a count"))?;
        self.advance();
        Ok(count)
    }

    /// Takes an integer, modulo two to the 128.
    #[inline]
    pub fn integer(&mut self) -> Result<i128> {
        let (negative, digits) = self.name.strip_prefix(b"-").map_or((false, self.name), |digits| (true, digits));
        let magnitude = match self.kind {
            Kind::Number => decimal(digits).map(u128::from).or_else(|| str::from_utf8(digits).ok()?.parse().ok()),
            _ => match self.word() {
                [b'u', b'0', b'x', digits @ ..] => hexadecimal(digits),
                // The highest bit that is set is the sign.
                [b's', b'0', b'x', digits @ ..] => {
                    hexadecimal(digits).map(|bits| bits | bits.checked_ilog2().map_or(0, |top| u128::MAX << top))
                }
                _ => None,
            },
        };
        let magnitude = magnitude.ok_or_else(|| self.expected("an integer"))? as i128;
        self.advance();
        Ok(if negative { magnitude.wrapping_neg() } else { magnitude })
    }

    /// Takes an integer as `count` limbs, lowest first.
    pub fn long_integer(&mut self, count: usize) -> Result<Vec<u64>> {
        let (sign, digits) = self.name.strip_prefix(b"-").map_or((1, self.name), |digits| (-1, digits));
        if self.kind != Kind::Number || !digits.iter().all(u8::is_ascii_digit) {
            return Err(self.expected("an integer"));
        }
        let mut limbs = vec![0; count];
        for digit in digits {
            let mut carry = sign * i128::from(digit - b'0');
            for limb in &mut limbs {
                carry += 10 * i128::from(*limb);
                (*limb, carry) = (carry as u64, carry >> 64);
            }
        }
        self.advance();
        Ok(limbs)
    }

    /// Takes a float, and gives its bits as an `f32` or an `f64`.
    pub fn float(&mut self, single: bool) -> Result<i64> {
        let double = match self.name.strip_prefix(b"0x") {
            Some(digits) => hexadecimal(digits).and_then(|bits| bits.try_into().ok()).map(f64::from_bits),
            None => str::from_utf8(self.name).ok().and_then(|digits| digits.parse().ok()),
        };
        let double = double.ok_or_else(|| self.expected("a floating-point number"))?;
        self.advance();
        let bits = double.to_bits();
        Ok(match (single, double.is_nan()) {
            (false, _) => bits as i64,
            (true, false) => (double as f32).to_bits().into(),
            // A conversion would make a signalling NaN quiet.
            (true, true) => (bits >> 63 << 31 | 0xFF << 23 | bits >> 29 & 0x7F_FFFF) as i64,
        })
    }

    /// Takes the bits of a float that has no values here, if they are next, as in `0xK3FFF8000000000000000`.
    pub fn other_float(&mut self) -> Option<u128> {
        let bits = match self.name {
            [b'0', b'x', b'K' | b'H' | b'R', digits @ ..] => hexadecimal(digits),
            // The low half is written first.
            [b'0', b'x', b'L' | b'M', digits @ ..] if digits.len() == 32 => {
                hexadecimal(digits).map(|bits| bits.rotate_left(64))
            }
            _ => None,
        };
        bits.filter(|_| self.advance_if(self.kind == Kind::Number))
    }

    /// Passes one token, or a whole group if it is an opening bracket.
    #[inline]
    pub fn skip(&mut self) -> Result<()> {
        match self.kind {
            Kind::Punct(b'(' | b'[' | b'{') => self.end = self.group_end(self.start)?,
            Kind::Text if self.end == self.text.len() => self.end = self.string_end(self.start)?,
            _ => {}
        }
        self.advance();
        Ok(())
    }

    /// Whether the next token is this mark.
    #[inline]
    pub fn is_followed_by(&self, punct: u8) -> bool {
        self.token_at(self.end).at(punct)
    }

    /// The place after the bracket that closes the one at `start`. Every function's body is passed here once.
    #[inline(never)]
    fn group_end(&mut self, start: usize) -> Result<usize> {
        let bytes = self.text.as_bytes();
        let (open, mut at, mut depth) = (bytes[start], start + 1, 1usize);
        let close = if open == b'(' { b')' } else { open + 2 };
        while depth > 0 {
            at = find_far(bytes, at, |byte| any(byte, [open, close, b'"', b';']));
            at = match bytes.get(at) {
                None => return Err(self.error("a bracket here is never closed: is the file cut short?")),
                Some(b';') => comment_end(bytes, at),
                Some(b'"') => self.string_end(at)?,
                Some(&bracket) => {
                    depth = if bracket == open { depth + 1 } else { depth - 1 };
                    at + 1
                }
            };
        }
        let line_ends = |chunk: &[u8]| u32::from(chunk.iter().map(|&byte| u8::from(byte == self.line_end)).sum::<u8>());
        self.line = bytes[start..at].chunks(192).map(line_ends).fold(self.line, u32::wrapping_add);
        Ok(at)
    }

    fn string_end(&self, start: usize) -> Result<usize> {
        let close = find_far(self.text.as_bytes(), start + 1, |byte| byte == b'"');
        if close < self.text.len() {
            Ok(close + 1)
        } else {
            Err(self.token_at(start).error("this string is never closed"))
        }
    }

    /// The token as it is written.
    pub fn spelling(&self) -> &'a str {
        &self.text[self.text.floor_char_boundary(self.start)..self.text.ceil_char_boundary(self.end)]
    }

    /// A bookmark for the token at `position`.
    pub fn token_at(&self, position: usize) -> Self {
        let mut token = *self;
        token.seek(position);
        token
    }

    #[cold]
    pub fn place(&self, error: Error) -> Error {
        let start = self.text.floor_char_boundary(self.start);
        error.in_text(self.text, start..start + self.spelling().len())
    }

    #[cold]
    pub fn error(&self, message: impl fmt::Display) -> Error {
        self.place(Error::syntax(message.to_string()))
    }

    #[cold]
    pub fn past_limit(&self, message: impl fmt::Display) -> Error {
        self.error(message).with_kind(ErrorKind::Limit)
    }

    #[cold]
    pub fn unsupported(&self, what: impl fmt::Display) -> Error {
        self.error(format_args!("{what} is not supported")).with_kind(ErrorKind::Unsupported)
    }

    #[cold]
    pub fn expected(&self, what: impl fmt::Display) -> Error {
        match self.kind {
            Kind::Punct(b'*') => {
                self.place(Error::unsupported("typed pointers are not supported: use `ptr`, as LLVM 15 and later do"))
            }
            Kind::End => self.error(format_args!("expected {what}, found the end of the file")),
            _ => self.error(format_args!("expected {what}, found `{:.60}`", self.spelling())),
        }
    }
}

#[inline]
pub fn decimal(digits: &[u8]) -> Option<u64> {
    if digits.is_empty() || digits.len() > 19 {
        return None;
    }
    digits.iter().try_fold(0, |number, digit| digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0')))
}

fn hexadecimal(digits: &[u8]) -> Option<u128> {
    u128::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

/// The bytes that a quoted name or string stands for.
pub fn unescape(mut text: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let digit = |byte: u8| char::from(byte).to_digit(16);
        let (byte, length) = match *text {
            [] => return None,
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high, low, ..] => digit(high).zip(digit(low)).map_or((b'\\', 1), |(h, l)| ((h * 16 + l) as u8, 3)),
            [byte, ..] => (byte, 1),
        };
        text = &text[length..];
        Some(byte)
    })
}
