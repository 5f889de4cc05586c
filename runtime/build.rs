//! Refuses a host that the JIT does not run on. `compile_error!` would be followed by an error for each missing name.

fn main() {
    let is = |key: &str, value: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).is_ok_and(|it| it == value);
    if !((is("ARCH", "x86_64") || is("ARCH", "aarch64")) && is("OS", "linux") && is("ENV", "gnu")) {
        let hosts = "x86-64 or AArch64 Linux with glibc";
        println!("cargo::error=Tiedown's `jit` feature needs {hosts}; elsewhere, use `default-features = false`");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
