//! Stubs: the fixed addresses through which code reaches what is far away, replaceable, or not yet compiled.
//!
//! ```text
//!  0  b ...                    to the current definition; one instruction, so that it can change while it runs
//!  8  address                  what code loads as the symbol's address
//! 16  adr x17, .; b resolver   where the branch leads while there is no definition
//! 24  owner                    which the resolver finds through x17
//! ```

use super::PATCH;

/// The bytes of a stub, and its alignment.
pub(crate) const BYTES: usize = 32;
/// The offset of the symbol's address.
pub(crate) const ADDRESS: usize = 8;
/// The offset of the owner.
pub(in crate::arch) const OWNER: usize = 24;
const UNDEFINED: usize = 16;

const ADR_X17: usize = 0x1000_0011;
/// `ldr x16, . + 8`.
const LOAD_X16: usize = 0x5800_0050;
const BR_X16: usize = 0xD61F_0200;

fn assemble(words: [usize; 4]) -> [u8; BYTES] {
    std::array::from_fn(|at| words[at / 8].to_le_bytes()[at % 8])
}

/// A `b` that is placed at `from`.
fn branch(from: usize, to: usize) -> usize {
    debug_assert!(from.abs_diff(to) < super::CALL_REACH);
    0x1400_0000 | to.wrapping_sub(from) >> 2 & 0x03FF_FFFF
}

/// A stub for something at any distance.
pub(crate) fn fixed(address: usize) -> [u8; BYTES] {
    assemble([LOAD_X16 | BR_X16 << 32, address, 0, 0])
}

/// A stub at `at` for a function that has no definition yet. The stub is the function's address.
pub(crate) fn replaceable(at: usize, resolver: usize, owner: usize) -> [u8; BYTES] {
    assemble([branch(at, at + UNDEFINED), at, ADR_X17 | branch(at + UNDEFINED + 4, resolver) << 32, owner])
}

/// The start of a replaceable stub that leads to `code`, or to the resolver.
pub(crate) fn leading_to(at: usize, code: Option<usize>) -> [u8; PATCH] {
    branch(at, code.unwrap_or(at + UNDEFINED)).to_le_bytes()
}

/// The bytes that make a patchable jump taken or not. There are none: code here tests a patchable constant instead.
pub(crate) fn jump(_is_taken: bool) -> [u8; 0] {
    []
}
