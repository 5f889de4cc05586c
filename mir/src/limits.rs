//! The largest input that Tiedown takes. The verifier refuses what is past these before it does any other work.

/// Instructions in one function, as it is handed in. One on a vector counts once for each lane.
pub const MAX_INSTRUCTIONS: usize = 1 << 21;
/// Blocks in one function.
pub const MAX_BLOCKS: usize = 1 << 20;
/// Virtual registers in one function. The register allocator numbers them in 21 bits.
pub const MAX_VREGS: usize = (1 << 21) - 2;
/// Parameters or results of one function, and arguments or results of one call. A vector counts as its lanes.
pub const MAX_ARGUMENTS: usize = 4096;
/// Operands of one call, with its deopt values and roots. A vector counts as its lanes.
pub const MAX_CALL_OPERANDS: usize = 60_000;
/// Lanes in a vector.
pub const MAX_LANES: u32 = 1024;
/// Bytes of stack objects in one function, and of by-value arguments in one call.
pub const MAX_FRAME_BYTES: u64 = 1 << 29;
/// The alignment of a stack object, an access or a block, in bytes.
pub const MAX_ALIGN: u32 = 1 << 16;
/// Bytes in one data object.
pub const MAX_DATA_BYTES: u64 = 1 << 31;
/// Results of a call that can be invalidated, and of its function.
pub const MAX_INVALIDATED_RESULTS: usize = 4;
/// The shift of a compressed reference.
pub const MAX_COMPRESSION_SHIFT: u32 = 31;
