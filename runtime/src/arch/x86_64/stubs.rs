//! Stubs: the fixed addresses through which code reaches what is far away, replaceable, or not yet compiled.
//!
//! ```text
//!  0  jmp ...        to the current definition; one aligned word, so that it can change while it runs
//!  8  address        what code loads as the symbol's address
//! 16  call resolver  where the jump leads while there is no definition
//! 24  owner          which the resolver finds by its return address
//! ```

use super::PATCH;

/// The bytes of a stub, and its alignment.
pub(crate) const BYTES: usize = 32;
/// The offset of the symbol's address.
pub(crate) const ADDRESS: usize = 8;
/// The offset of the owner.
pub(in crate::arch) const OWNER: usize = 24;
const UNDEFINED: usize = 16;
const BREAKPOINT: u8 = 0xcc;
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;

fn assemble(words: &[[u8; 8]]) -> [u8; BYTES] {
    let mut bytes = [BREAKPOINT; BYTES];
    bytes[..size_of_val(words)].copy_from_slice(words.as_flattened());
    bytes
}

/// A jump or call that is placed at `from`, padded to a word.
fn branch(opcode: u8, from: usize, to: usize) -> [u8; 8] {
    let [a, b, c, d] = (to.wrapping_sub(from + 5) as u32).to_le_bytes();
    [opcode, a, b, c, d, BREAKPOINT, BREAKPOINT, BREAKPOINT]
}

/// A stub for something at any distance.
pub(crate) fn fixed(address: usize) -> [u8; BYTES] {
    // jmp [rip + 2]
    assemble(&[[0xff, 0x25, 2, 0, 0, 0, BREAKPOINT, BREAKPOINT], address.to_le_bytes()])
}

/// A stub at `at` for a function that has no definition yet. The stub is the function's address.
pub(crate) fn replaceable(at: usize, resolver: usize, owner: usize) -> [u8; BYTES] {
    assemble(&[leading_to(at, None), at.to_le_bytes(), branch(CALL, at + UNDEFINED, resolver), owner.to_le_bytes()])
}

/// The start of a replaceable stub that leads to `code`, or to the resolver.
pub(crate) fn leading_to(at: usize, code: Option<usize>) -> [u8; PATCH] {
    branch(JUMP, at, code.unwrap_or(at + UNDEFINED))
}

/// The start of a patchable jump that is taken or not. The other form is `test eax, imm32`.
pub(crate) fn jump(is_taken: bool) -> [u8; 1] {
    [if is_taken { JUMP } else { 0xa9 }]
}
