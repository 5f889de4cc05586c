//! Stubs: the fixed addresses through which code reaches what is far away, replaceable, or not yet compiled.
//!
//! ```text
//!  0  jmp ...        to the current definition; one aligned word, so that it can change while it runs
//!  8  address        what code loads as the symbol's address
//! 16  call resolver  where the jump leads while there is no definition
//! 21  index          which the resolver finds at its return address
//! ```

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tiedown_mir::Result;

use super::heap::{CELL, Cell, Heap};
use super::{Jit, Shared};

/// The offset of the symbol's address.
pub(super) const ADDRESS: usize = 8;
const UNDEFINED: usize = 16;
const BREAKPOINT: u8 = 0xcc;

fn assemble(parts: &[&[u8]]) -> [u8; CELL] {
    let mut bytes = [BREAKPOINT; CELL];
    bytes.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(to, from)| *to = *from);
    bytes
}

/// `jmp to`, placed at `from` and padded to a word.
fn jump(from: usize, to: usize) -> [u8; 8] {
    let [a, b, c, d] = (to.wrapping_sub(from + 5) as u32).to_le_bytes();
    [0xe9, a, b, c, d, BREAKPOINT, BREAKPOINT, BREAKPOINT]
}

/// A stub for something at any distance.
pub(super) fn fixed(heap: &Arc<Heap>, address: usize) -> Result<Cell> {
    // jmp [rip + 2]
    heap.cell(|_| assemble(&[&[0xff, 0x25, 2, 0, 0, 0, BREAKPOINT, BREAKPOINT], &address.to_le_bytes()]))
}

/// A stub for function number `index`, which has no definition yet. The stub is the function's address.
pub(super) fn replaceable(resolver: &Cell, index: u32) -> Result<Cell> {
    resolver.heap.cell(|at| {
        let distance = &jump(at + UNDEFINED, resolver.address)[1..5];
        assemble(&[&jump(at, at + UNDEFINED), &at.to_le_bytes(), &[0xe8], distance, &index.to_le_bytes()])
    })
}

/// Points a replaceable stub at `code`, or at the resolver.
pub(super) fn redirect(stub: &Cell, code: Option<usize>) {
    let jump = jump(stub.address, code.unwrap_or(stub.address + UNDEFINED));
    // SAFETY: the cell is allocated and aligned, and the caller holds the table's lock.
    unsafe {
        stub.heap.memory.word(stub.address).store(u64::from_le_bytes(jump), Ordering::SeqCst);
        stub.heap.memory.flush(stub.address, jump.len());
    }
}

/// The code that every undefined function of one JIT leads to.
pub(super) fn resolver(heap: &Arc<Heap>, shared: *const Shared) -> Result<Cell> {
    // push [rip + 10]; jmp [rip + 12]
    let code = [0xff, 0x35, 10, 0, 0, 0, 0xff, 0x25, 12, 0, 0, 0, BREAKPOINT, BREAKPOINT, BREAKPOINT, BREAKPOINT];
    let trampoline = trampoline as *const () as usize;
    heap.cell(|_| assemble(&[&code, &(shared as usize).to_le_bytes(), &trampoline.to_le_bytes()]))
}

/// Entered in place of a function, with the JIT and an address in the function's stub pushed. Calls [`resolve`] and jumps to the
/// address that it gives, with every register as it was: the function may have any convention.
#[unsafe(naked)]
unsafe extern "C-unwind" fn trampoline() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        ".cfi_def_cfa_offset 24",
        "push rbp",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset rbp, -32",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
        "push \\register",
        ".endr",
        "sub rsp, 256",
        "and rsp, -16",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps [rsp + 16 * \\n], xmm\\n",
        ".endr",
        "mov rdi, [rbp + 8]",
        "mov rsi, [rbp + 16]",
        "call {resolve}",
        "mov [rbp + 16], rax",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "movaps xmm\\n, [rsp + 16 * \\n]",
        ".endr",
        "lea rsp, [rbp - 72]",
        ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax, rbp",
        "pop \\register",
        ".endr",
        ".cfi_def_cfa rsp, 24",
        ".cfi_restore rbp",
        "add rsp, 16",
        ".cfi_def_cfa_offset 8",
        // The word is in the red zone, which signal handlers leave alone.
        "jmp [rsp - 8]",
        ".cfi_endproc",
        resolve = sym resolve,
    )
}

/// # Safety
/// `shared` is inside the `Arc` of a JIT that is alive, as it is while any of its code may run, and `index` is in its stub.
unsafe extern "C-unwind" fn resolve(shared: *const Shared, index: *const u32) -> usize {
    let stub = index as usize & !(CELL - 1);
    // SAFETY: as the caller promises.
    let (jit, index) = unsafe {
        Arc::increment_strong_count(shared);
        (Jit(Arc::from_raw(shared)), index.read_unaligned())
    };
    // The caller expects the function's results, so there is no other way to tell it.
    jit.define_on_call(index as usize, stub).unwrap_or_else(|error| panic!("{error}"));
    stub
}
