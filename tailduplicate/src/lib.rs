//! Subregister-aware tail duplication for Tiedown.
#![forbid(unsafe_code)]
