//! Joins a property to libFuzzer. `docs/testing.md` says how to run the targets.

pub use tiedown_properties::Property;

/// Checks one input. A failure is written to `artifacts/failure.mir` and printed, and ends the run.
pub fn check(property: Property, bytes: &[u8]) {
    static START: std::sync::Once = std::sync::Once::new();
    START.call_once(|| {
        // libFuzzer's hook aborts on any panic, before the property can say which program caused it.
        std::panic::set_hook(Box::new(|_| {}));
        share_counters_with_children();
    });
    if let Err(failure) = property.check(bytes) {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/artifacts/failure.mir");
        eprintln!("{failure:?}");
        std::fs::write(path, &failure.text).unwrap_or_else(|error| eprintln!("cannot write {path}: {error}"));
        std::process::abort();
    }
}

/// Machine code runs in a forked child, and with it the JIT and the stack walker. This lets their coverage steer too.
fn share_counters_with_children() {
    unsafe extern "C" {
        static __start___sancov_cntrs: u8;
        static __stop___sancov_cntrs: u8;
    }
    // SAFETY: the new mapping replaces only pages that hold nothing but counters, which may be zeroed at any time.
    unsafe {
        let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let start = (&raw const __start___sancov_cntrs).addr().next_multiple_of(page);
        let end = (&raw const __stop___sancov_cntrs).addr() / page * page;
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let mapped = libc::mmap(start as _, end - start, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        assert_ne!(mapped, libc::MAP_FAILED);
    }
}
