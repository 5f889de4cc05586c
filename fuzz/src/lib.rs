//! Joins a property to libFuzzer. `docs/testing.md` says how to run the targets.

pub use tiedown_properties::Property;

/// Checks one input. A failure is written to `artifacts/failure.mir` and printed, and ends the run.
pub fn check(property: Property, bytes: &[u8]) {
    // libFuzzer's hook aborts on any panic, before the property can say which program caused it.
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| drop(std::panic::take_hook()));
    if let Err(failure) = property.check(bytes) {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/artifacts/failure.mir");
        eprintln!("{failure:?}");
        std::fs::write(path, &failure.text).unwrap_or_else(|error| eprintln!("cannot write {path}: {error}"));
        std::process::abort();
    }
}
