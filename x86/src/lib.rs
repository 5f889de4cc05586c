//! Tiedown's x86-64 target.
#![forbid(unsafe_code)]

mod abi;
mod emit;
mod encode;
mod features;
mod listing;
pub mod registers;
mod select;
mod table;

pub use abi::reloc;
pub use features::Features;

use tiedown_codegen::Select;
use tiedown_mir::code::Reloc;
use tiedown_mir::target::{Abi, Legality, Optional, Phase};
use tiedown_mir::{
    Conv, Convention, Emitter, Error, Inst, InstDesc, MachineFunction, Opcode, OptLevel, Pass, RegClass, RegSet,
    RegisterFile, Result, Scalar, Target, Type,
};

use registers::{FR64, GENERAL, GR32, GR64, RSP, VR128, VR256, XMM};

/// x86-64 with the System V ABI. The default is the [`baseline`](Self::baseline).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct X86 {
    features: Features,
}

impl X86 {
    /// For code that runs on every x86-64 processor.
    pub fn baseline() -> Self {
        Self::default()
    }

    /// For code that runs on this processor.
    pub fn host() -> Self {
        Self::with_features(Features::host())
    }

    /// For code that runs where these extensions are.
    pub const fn with_features(features: Features) -> Self {
        X86 { features }
    }

    /// The extensions that its code may use.
    pub const fn features(&self) -> Features {
        self.features
    }
}

fn class_for(ty: Type, features: Features) -> Option<RegClass> {
    if ty.is_vector() {
        let whole_lanes = !matches!(ty.scalar(), Scalar::I1 | Scalar::I128 | Scalar::Ref);
        let (bytes, lanes) = (ty.bytes(Type::I64), ty.lanes());
        let fits = whole_lanes && lanes > 1 && lanes.is_power_of_two() && bytes <= features.vector_bytes();
        return fits.then_some(if bytes > 16 { VR256 } else { VR128 });
    }
    match ty.scalar() {
        Scalar::I1 | Scalar::I8 | Scalar::I16 | Scalar::I32 | Scalar::Ref32 => Some(GR32),
        Scalar::I64 | Scalar::Ptr | Scalar::Ref => Some(GR64),
        Scalar::F32 | Scalar::F64 => Some(FR64),
        Scalar::I128 => None,
    }
}

impl Target for X86 {
    fn name(&self) -> &'static str {
        "x86_64"
    }

    fn missing_on_host(&self) -> Option<&'static str> {
        self.features.missing_from(Features::host())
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
        class_for(ty, self.features)
    }

    fn vector_bytes(&self) -> u32 {
        self.features.vector_bytes()
    }

    fn passes_whole(&self, vector: Type) -> bool {
        self.class_for(vector).is_some() && vector.bytes(Type::I64) == 16
    }

    fn selects(&self, operation: Optional) -> bool {
        select::selects(self.features, operation)
    }

    fn legality(&self, opcode: Opcode, ty: Type, from: Type) -> Legality {
        use Opcode as O;
        let narrow = |ty| matches!(ty, Type::I1 | Type::I8 | Type::I16);
        let with = |feature| if feature { Legality::Legal } else { Legality::Expand };
        match opcode {
            O::UMULH | O::SMULH | O::SMULO | O::UMULO if narrow(ty) => Legality::Expand,
            O::UDIV | O::SDIV | O::UREM | O::SREM | O::CLZ | O::CTZ | O::POPCNT | O::ABS if narrow(ty) => {
                Legality::Promote
            }
            O::FPTOSI | O::FPTOUI if narrow(ty) => Legality::Promote,
            O::SITOFP | O::UITOFP if narrow(from) => Legality::Promote,
            O::POPCNT => with(self.features.popcnt),
            O::FMA => with(self.features.fma),
            O::FLOOR | O::CEIL | O::FTRUNC | O::NEAREST => with(self.features.sse41),
            O::FREM | O::CONCAT | O::FPTOSI | O::FPTOUI => Legality::Expand,
            O::UITOFP if from == Type::I64 => Legality::Expand,
            _ => Legality::Legal,
        }
    }

    fn allows_misaligned(&self) -> bool {
        true
    }

    fn allocatable(&self, _: &MachineFunction) -> RegSet {
        (GENERAL | XMM) - RegSet::of(&[RSP])
    }

    fn verify(&self, f: &MachineFunction, inst: Inst) -> Result<()> {
        let is_wide = |row: usize| table::ROWS[row].width == table::Width::V256;
        if !f.wide_vectors && f.opcode(inst).row().is_some_and(is_wide) {
            return Err(Error::invalid_ir("an instruction on 256 bits needs the function's attribute `wide_vectors`"));
        }
        Ok(())
    }

    fn passes(&self, phase: Phase, _: OptLevel) -> Vec<Box<dyn Pass>> {
        match phase {
            Phase::Select => vec![Box::new(Select::new(select::Patterns::new(self.features)))],
            Phase::BeforeAllocation | Phase::AfterAllocation => Vec::new(),
        }
    }

    fn emitter(&self) -> Box<dyn Emitter> {
        Box::<emit::X86Emitter>::default()
    }

    fn relocate(&self, bytes: &mut [u8], base: u64, reloc: &Reloc, address: u64) -> Result<()> {
        // Every relocation in code is a 32-bit displacement from its own address.
        let place = base.wrapping_add(u64::from(reloc.offset));
        let distance = address.wrapping_add_signed(reloc.addend).wrapping_sub(place) as i64;
        let distance = i32::try_from(distance)
            .map_err(|_| Error::link(format!("address {address:#x} is more than 2 GiB from the code at {place:#x}")))?;
        let field = bytes.get_mut(reloc.offset as usize..).and_then(|rest| rest.first_chunk_mut());
        *field.ok_or_else(|| Error::misuse("a relocation lies outside its function"))? = distance.to_le_bytes();
        Ok(())
    }
}
