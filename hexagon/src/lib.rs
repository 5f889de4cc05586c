//! Tiedown's Hexagon v67 target.
#![forbid(unsafe_code)]

mod abi;
mod isa;
mod legality;
pub mod registers;
mod reloc;

use tiedown_mir::code::Reloc;
use tiedown_mir::target::{Abi, Legality, Phase};
use tiedown_mir::{
    Code, Conv, Convention, Emitter, Error, InstDesc, MachineFunction, Opcode, OptLevel, Pass, PassContext, RegClass,
    RegSet, RegisterFile, Result, Symbols, Target, Type,
};

/// Hexagon v67 with the ABI of `hexagon-unknown-linux-musl`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hexagon;

struct Refuse;

impl Emitter for Refuse {
    fn emit(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>, _: &mut Code) -> Result<()> {
        Err(Error::new("Hexagon has no encoder").in_function(f))
    }

    fn assembly(&self, _: &MachineFunction, _: &Code, _: &Symbols) -> String {
        String::new()
    }
}

impl Target for Hexagon {
    fn name(&self) -> &'static str {
        "hexagon"
    }

    fn abi(&self) -> &'static Abi {
        &abi::ABI
    }

    fn convention(&self, conv: Conv) -> &'static Convention {
        abi::convention(conv)
    }

    fn registers(&self) -> &'static RegisterFile {
        &registers::FILE
    }

    fn instructions(&self) -> &'static [InstDesc] {
        &isa::INSTRUCTIONS
    }

    fn class_for(&self, ty: Type) -> Option<RegClass> {
        legality::class_for(ty)
    }

    fn legality(&self, opcode: Opcode, ty: Type, from: Type) -> Legality {
        legality::legality(opcode, ty, from)
    }

    fn allows_misaligned(&self) -> bool {
        false
    }

    fn allocatable(&self, _: &MachineFunction) -> RegSet {
        abi::ALLOCATABLE
    }

    fn passes(&self, _: Phase, _: OptLevel) -> Vec<Box<dyn Pass>> {
        Vec::new()
    }

    fn emitter(&self) -> Box<dyn Emitter> {
        Box::new(Refuse)
    }

    fn relocate(&self, _: &mut [u8], _: u64, reloc: &Reloc, _: u64) -> Result<()> {
        Err(Error::new(format!("unknown Hexagon relocation type {}", reloc.kind)))
    }
}
