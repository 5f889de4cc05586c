//! The Hexagon target from end to end. `QEMU_HEXAGON` names another qemu: version 10 also checks the order of slots.

mod abi;
mod gc;
mod output;
mod packets;
mod patterns;
mod support;
