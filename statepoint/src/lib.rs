//! Base pointers, statepoint rewriting and stack maps for Tiedown.
#![forbid(unsafe_code)]
