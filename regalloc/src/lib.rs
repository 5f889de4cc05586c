//! Register allocation for Tiedown, by regalloc2.
#![forbid(unsafe_code)]
