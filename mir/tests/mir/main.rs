//! The text form, the verifier and the interpreter, on generic MIR.

mod gotos;
mod interpret;
mod text;
mod trapping;
mod verify;
