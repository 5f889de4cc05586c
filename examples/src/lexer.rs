//! Splits a program into tokens.

use crate::Error;

/// Longer ones first.
const PUNCTUATION: &str = "== != <= >= >> && || + - * / % & ^ < > ! = ( ) [ ] { } , ;";

/// Each token's text and line. The last token is empty.
pub fn tokens(source: &str) -> Result<Vec<(&str, u32)>, Error> {
    let (mut tokens, mut last_line) = (Vec::new(), 1);
    for (text, line) in source.trim_start_matches('\u{feff}').lines().zip(1..) {
        let mut rest = text.trim_start();
        while !rest.is_empty() && !rest.starts_with('#') {
            let len = match rest.find(|c: char| !c.is_alphanumeric() && c != '_') {
                _ if rest.starts_with('"') => rest[1..].find('"').map(|end| end + 2),
                Some(0) => PUNCTUATION.split(' ').find(|mark| rest.starts_with(mark)).map(str::len),
                end => end.or(Some(rest.len())),
            };
            let len = len.ok_or_else(|| Error { line, message: format!("cannot read `{rest}`") })?;
            tokens.push((&rest[..len], line));
            rest = rest[len..].trim_start();
        }
        last_line = line;
    }
    tokens.push(("", last_line));
    Ok(tokens)
}
