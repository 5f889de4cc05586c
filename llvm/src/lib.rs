//! Reads textual LLVM IR into Tiedown's machine IR.
#![forbid(unsafe_code)]
