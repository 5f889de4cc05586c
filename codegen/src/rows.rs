//! Building an instruction table while the compiler itself is compiled.

use tiedown_mir::{InstDesc, RegSet, Spec, Traits};

const MAX_NAME: usize = 24;
const MAX_OPERANDS: usize = 6;

/// The storage that a row's [`InstDesc`] borrows.
#[derive(Clone, Copy, Debug)]
pub struct RowText {
    name: [u8; MAX_NAME],
    name_len: usize,
    specs: [Spec; MAX_OPERANDS],
    specs_len: usize,
}

impl RowText {
    /// A row with no operands yet, whose name has `size` before the first underscore of `family`.
    pub const fn new(prefix: &str, family: &str, size: &str, suffix: &str) -> RowText {
        let mut text = RowText { name: [0; _], name_len: 0, specs: [Spec::Block; _], specs_len: 0 };
        let (family, mut stem) = (family.as_bytes(), 0);
        while stem < family.len() && family[stem] != b'_' {
            stem += 1;
        }
        text.append(prefix.as_bytes());
        text.append(family.split_at(stem).0);
        text.append(size.as_bytes());
        text.append(family.split_at(stem).1);
        text.append(suffix.as_bytes());
        text
    }

    const fn append(&mut self, bytes: &[u8]) {
        self.name.split_at_mut(self.name_len).1.split_at_mut(bytes.len()).0.copy_from_slice(bytes);
        self.name_len += bytes.len();
    }

    /// Adds an operand.
    pub const fn push(&mut self, spec: Spec) {
        self.specs[self.specs_len] = spec;
        self.specs_len += 1;
    }

    /// The row's description.
    pub const fn desc(&'static self, traits: Traits, clobbers: RegSet) -> InstDesc {
        let Ok(name) = str::from_utf8(self.name.split_at(self.name_len).0) else { panic!("row names are ASCII") };
        InstDesc { name, traits, operands: self.specs.split_at(self.specs_len).0, clobbers }
    }
}
