//! Moving collection from end to end: rewriting, allocation, stack maps and the walker.

#[path = "../../../testbed/gc/collector.rs"]
mod collector;
mod support;

mod bases;
mod deopt;
mod inlining;
mod maps;
mod offsets;
mod polls;
mod programs;
mod ties;
mod walker;
