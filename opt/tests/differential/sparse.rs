//! Targets that lack whatever legalising can do without, so that every expansion is reached.

use tiedown_mir::code::Reloc;
use tiedown_mir::target::{Abi, Legality, Phase};
use tiedown_mir::{
    Conv, Convention, Emitter, InstDesc, MachineFunction, Opcode, OptLevel, Pass, RegClass, RegSet, RegisterFile,
    Result, Target, Type,
};
use tiedown_x86::X86;

/// x86-64's registers with other legal operations, and no vectors.
pub struct Sparse {
    base: X86,
    legality: fn(Opcode, Type, Type) -> Legality,
    misaligned: bool,
}

fn is_narrow(ty: Type) -> bool {
    matches!(ty, Type::I1 | Type::I8 | Type::I16)
}

/// Keeps only what nothing else can express.
fn expanding(opcode: Opcode, ty: Type, from: Type) -> Legality {
    use Opcode as O;
    let kept = match opcode {
        O::SELECT => ty.is_int() || ty.is_pointer() || ty.is_ref(),
        O::SITOFP => from == Type::I64,
        O::CMPXCHG => !is_narrow(ty),
        O::ZEXT | O::SEXT => from != Type::I1,
        O::LOAD | O::STORE => ty != Type::I1,
        O::ADD | O::SUB | O::MUL | O::UDIV | O::SDIV | O::AND | O::OR | O::XOR | O::SHL | O::LSHR | O::ASHR => true,
        O::ICMP | O::FCMP | O::FADD | O::FSUB | O::FMUL | O::FDIV | O::FPEXT | O::FPTRUNC => true,
        O::ALLOCA | O::STACK_SAVE | O::STACK_RESTORE | O::FRAME_ADDRESS | O::RETURN_ADDRESS | O::VA_START => true,
        O::GET_PINNED | O::SET_PINNED | O::THREAD_ADDRESS | O::FENCE | O::MEMCPY | O::MEMMOVE | O::MEMSET => true,
        O::PATCHABLE_CONST | O::FAULTED => true,
        _ => matches!(opcode, O::TRUNC | O::BITCAST | O::PTR_ADD | O::BR_TABLE),
    };
    if kept { Legality::Legal } else { Legality::Expand }
}

/// A 32-bit machine with no narrow arithmetic and no jump table.
fn promoting(opcode: Opcode, ty: Type, from: Type) -> Legality {
    use Opcode as O;
    match opcode {
        O::LOAD | O::STORE | O::TRUNC | O::BITCAST | O::FCMP | O::ZEXT | O::SEXT => Legality::Legal,
        O::PATCHABLE_CONST | O::FAULTED => Legality::Legal,
        O::SELECT if ty == Type::I64 || ty.is_float() => Legality::Expand,
        O::CONCAT if ty != Type::I64 => Legality::Expand,
        _ if is_narrow(ty) || (is_narrow(from) && opcode != O::SELECT) => Legality::Promote,
        O::ADD | O::SUB | O::MUL | O::ICMP | O::CLZ | O::CTZ | O::POPCNT | O::BSWAP if ty == Type::I64 => {
            Legality::Expand
        }
        O::UMULH | O::SMULH if ty == Type::I64 => Legality::Expand,
        O::ROTL | O::BR_TABLE => Legality::Expand,
        _ => Legality::Legal,
    }
}

/// x86-64 itself and the two sparse targets.
pub fn targets() -> [Sparse; 3] {
    let native: fn(Opcode, Type, Type) -> Legality = |opcode, ty, from| X86::baseline().legality(opcode, ty, from);
    let target = |legality, misaligned| Sparse { base: X86::baseline(), legality, misaligned };
    [target(native, true), target(expanding, false), target(promoting, false)]
}

macro_rules! delegate {
    ($($name:ident($($arg:ident: $ty:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($arg: $ty),*) -> $result {
            self.base.$name($($arg),*)
        }
    )*};
}

impl Target for Sparse {
    delegate! {
        name() -> &'static str;
        abi() -> &'static Abi;
        convention(conv: Conv) -> &'static Convention;
        registers() -> &'static RegisterFile;
        instructions() -> &'static [InstDesc];
        allocatable(f: &MachineFunction) -> RegSet;
        passes(phase: Phase, level: OptLevel) -> Vec<Box<dyn Pass>>;
        emitter() -> Box<dyn Emitter>;
        relocate(bytes: &mut [u8], base: u64, reloc: &Reloc, address: u64) -> Result<()>;
    }

    fn class_for(&self, ty: Type) -> Option<RegClass> {
        self.base.class_for(ty).filter(|_| !ty.is_vector())
    }

    fn legality(&self, opcode: Opcode, ty: Type, from: Type) -> Legality {
        (self.legality)(opcode, ty, from)
    }

    fn allows_misaligned(&self) -> bool {
        self.misaligned
    }
}
