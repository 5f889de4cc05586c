//! A JIT's limits and tools.

/// A JIT's limits and tools.
///
/// Together the three limits are less than 2 GiB. Large ones take addresses only as they fill.
#[derive(Clone, Debug)]
pub struct JitOptions {
    /// The most code and stubs. The default is 256 MiB. On AArch64 more than 128 MiB counts as that.
    pub code_bytes: usize,
    /// The most read-only data. The default is 64 MiB.
    pub constant_bytes: usize,
    /// The most writable data. The default is 256 MiB.
    pub data_bytes: usize,
    /// Lists each function in `/tmp/perf-PID.map`, for `perf`. That file gives an address one name for good, so freed
    /// code then keeps its memory.
    pub perf_map: bool,
    /// Tells gdb each function's name and frames. It needs the `gdb` feature. Together with `perf_map`, or under a file
    /// size limit below `code_bytes`, only hardware breakpoints work.
    pub gdb: bool,
}

impl Default for JitOptions {
    fn default() -> Self {
        JitOptions {
            code_bytes: 256 << 20,
            constant_bytes: 64 << 20,
            data_bytes: 256 << 20,
            perf_map: false,
            gdb: false,
        }
    }
}
