//! Tiedown's AArch64 target.
#![forbid(unsafe_code)]

mod abi;
mod emit;
mod encode;
mod legality;
mod listing;
pub mod registers;
pub mod reloc;
mod select;
mod table;

use tiedown_codegen::Select;
use tiedown_mir::code::Reloc;
use tiedown_mir::target::{Abi, Legality, Optional, Phase};
use tiedown_mir::{
    Conv, Convention, Emitter, Inst, InstDesc, MachineFunction, Opcode, OptLevel, Pass, RegClass, RegSet, RegisterFile,
    Result, RmwOp, Target, Type,
};

/// The extensions that code may use. The default is none: Armv8.0 with NEON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// The atomic instructions of Armv8.1.
    pub lse: bool,
}

impl Features {
    /// Those of Armv8.1.
    pub const V8_1: Features = Features { lse: true };

    /// What this processor has. On another architecture, none.
    pub fn host() -> Features {
        #[cfg(target_arch = "aarch64")]
        return Features { lse: std::arch::is_aarch64_feature_detected!("lse") };
        #[cfg(not(target_arch = "aarch64"))]
        Features::default()
    }
}

/// AArch64 with the AAPCS64 ABI, as on Linux. The default is the [`baseline`](Self::baseline).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AArch64 {
    features: Features,
}

impl AArch64 {
    /// For code that runs on every Armv8 processor.
    pub fn baseline() -> Self {
        Self::default()
    }

    /// For code that runs on this processor.
    pub fn host() -> Self {
        Self::with_features(Features::host())
    }

    /// For code that runs where these extensions are.
    pub const fn with_features(features: Features) -> Self {
        AArch64 { features }
    }

    /// The extensions that its code may use.
    pub const fn features(&self) -> Features {
        self.features
    }
}

impl Target for AArch64 {
    fn name(&self) -> &'static str {
        "aarch64"
    }

    fn missing_on_host(&self) -> Option<&'static str> {
        (self.features.lse && !Features::host().lse).then_some("lse")
    }

    fn extensions(&self) -> String {
        format!("{:?}", self.features)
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
        &table::DESCS
    }

    fn class_for(&self, ty: Type) -> Option<RegClass> {
        legality::class_for(ty)
    }

    fn vector_bytes(&self) -> u32 {
        16
    }

    fn passes_whole(&self, vector: Type) -> bool {
        legality::class_for(vector).is_some() && vector.bytes(Type::I64) >= 8
    }

    fn selects(&self, operation: Optional) -> bool {
        legality::selects(operation)
    }

    fn legality(&self, opcode: Opcode, ty: Type, from: Type) -> Legality {
        legality::legality(opcode, ty, from)
    }

    fn updates_atomically(&self, update: RmwOp) -> bool {
        use RmwOp::*;
        matches!(update, Xchg | Add | Sub | And | Or | Xor) || self.features.lse && update != Nand
    }

    fn allows_misaligned(&self) -> bool {
        true
    }

    fn allocatable(&self, _: &MachineFunction) -> RegSet {
        abi::ALLOCATABLE
    }

    fn verify(&self, f: &MachineFunction, inst: Inst) -> Result<()> {
        encode::verify(f.opcode(inst), f.operands(inst))
    }

    fn passes(&self, phase: Phase, _: OptLevel) -> Vec<Box<dyn Pass>> {
        match phase {
            Phase::Select => vec![Box::new(Select::new(select::Patterns::new(self.features)))],
            Phase::BeforeAllocation | Phase::AfterAllocation => Vec::new(),
        }
    }

    fn emitter(&self) -> Box<dyn Emitter> {
        Box::<emit::AArch64Emitter>::default()
    }

    fn relocate(&self, bytes: &mut [u8], base: u64, reloc: &Reloc, address: u64) -> Result<()> {
        reloc::apply(bytes, base, reloc, address)
    }
}
