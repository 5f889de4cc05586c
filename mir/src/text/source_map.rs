//! Where each part of a parsed module stands in its text.

use std::collections::HashMap;
use std::ops::Range;

use crate::{Block, Error};

/// Places errors about a module, as it was parsed, in its text.
#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    pub(super) functions: HashMap<String, FunctionMap>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct FunctionMap {
    pub header: Range<usize>,
    /// Each block's label, then its instructions.
    pub lines: Vec<(Block, Range<usize>)>,
    /// The names that were not kept as numbers: what the printer would write, and where the text has the name.
    pub names: Vec<(String, Range<usize>)>,
}

impl SourceMap {
    /// `error` with the line and span of the place that it names, and with the text's names for registers and blocks.
    pub fn locate(&self, text: &str, error: Error) -> Error {
        let details = error.details();
        let Some(map) = details.function.as_ref().and_then(|name| self.functions.get(name)) else { return error };
        let mut lines = map.lines.iter().filter(|(block, _)| Some(*block) == details.block);
        let span = lines.nth(details.index.map_or(0, |index| index + 1)).map_or(&map.header, |(_, span)| span);
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '%';
        let rename = |piece: &str| {
            let name = piece.trim_end_matches(|c| !is_name(c));
            let written = map.names.iter().find(|(printed, _)| printed == name);
            written.and_then(|(_, span)| text.get(span.clone())).unwrap_or(name).to_owned() + &piece[name.len()..]
        };
        let message: String = details.message.split_inclusive(|c| !is_name(c)).map(rename).collect();
        let mut place = format!("function @{}", details.function.as_deref().unwrap_or_default());
        if let Some(block) = details.block {
            place += &format!(", block {}", rename(&block.to_string()));
        }
        Error::of(error.kind(), message).context(place).in_text(text, span.clone())
    }
}
