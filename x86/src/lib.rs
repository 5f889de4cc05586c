//! Tiedown's x86-64 target.
#![forbid(unsafe_code)]
