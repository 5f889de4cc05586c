//! The text form, the verifier and the interpreter, on generic MIR.

mod interpret;
mod text;
mod verify;
