//! Tiedown's Hexagon v67 target.
#![forbid(unsafe_code)]

mod abi;
mod emit;
mod isa;
mod legality;
mod loops;
mod packet;
pub mod registers;
mod reloc;
mod select;

use tiedown_codegen::Select;
use tiedown_mir::code::Reloc;
use tiedown_mir::target::{Abi, Legality, Phase};
use tiedown_mir::{
    Conv, Convention, Emitter, Error, Inst, InstDesc, MachineFunction, Opcode, Operand, OptLevel, Pass, RegClass,
    RegSet, RegisterFile, Result, Target, Type,
};

pub use packet::validate_packets;

/// Hexagon v67 with the ABI of `hexagon-unknown-linux-musl`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hexagon;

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

    fn verify(&self, f: &MachineFunction, inst: Inst) -> Result<()> {
        let opcode = f.opcode(inst);
        if isa::is_encoded(opcode) && !isa::row(opcode).is_selectable() {
            return Err(Error::invalid_ir(format!(
                "{} is a form that only the emitter chooses",
                isa::row(opcode).name
            )));
        }
        let is_number = |value: &Operand| matches!(value, Operand::Imm(_) | Operand::Const(..) | Operand::Symbol(..));
        match (opcode, f.uses(inst)) {
            (isa::SET | isa::ADDI, [.., last]) if !is_number(last) => {
                Err(Error::invalid_ir("expected a number or a symbol"))
            }
            (_, [Operand::Address { scale, .. }, _, index, ..])
                if *index != Operand::None && !matches!(scale, 1 | 2 | 4 | 8) =>
            {
                Err(Error::invalid_ir("an index is scaled by 1, 2, 4 or 8"))
            }
            _ => Ok(()),
        }
    }

    fn passes(&self, phase: Phase, level: OptLevel) -> Vec<Box<dyn Pass>> {
        let select = || Box::new(Select::new(select::Patterns::default()));
        match (phase, level) {
            (Phase::Select, OptLevel::O0) => vec![select()],
            (Phase::Select, _) => vec![select(), Box::<loops::HardwareLoops>::default()],
            _ => Vec::new(),
        }
    }

    fn emitter(&self) -> Box<dyn Emitter> {
        Box::<emit::Packetiser>::default()
    }

    fn relocate(&self, bytes: &mut [u8], base: u64, reloc: &Reloc, address: u64) -> Result<()> {
        reloc::apply(bytes, base, reloc, address)
    }
}
