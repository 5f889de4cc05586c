//! Tiedown's target-independent passes.
#![forbid(unsafe_code)]
