//! Runs Tiedown's code in this process: its memory, linking, unwinding and the stack walker.
//!
//! All of Tiedown's `unsafe` is here. Users reach it through the `tiedown` crate.

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("Tiedown's `jit` feature needs x86-64 Linux with glibc; elsewhere, use `default-features = false`");

pub mod gc;
mod jit;

pub use jit::{Entry, Function, Jit, JitOptions, Loaded, Scope, Storage, load_library};
