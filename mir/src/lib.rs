//! Tiedown's machine IR.
//!
//! There is one IR, in three [`Stage`]s. A [`MachineFunction`] starts with generic instructions over typed virtual
//! registers. Selection rewrites them into target instructions over register classes. Allocation replaces the virtual
//! registers with physical ones and spill slots.
//!
//! Constants, symbol addresses and stack addresses are [`Operand`]s, not instructions, so they have no live range
//! until a target needs them in a register.
#![forbid(unsafe_code)]

mod call;
pub mod code;
#[doc(hidden)]
pub mod collections;
pub mod cond;
pub mod constants;
mod desc;
mod draft;
pub mod edit;
pub mod effects;
pub mod entities;
mod error;
pub mod function;
mod hash;
pub mod inlining;
mod inst;
mod lists;
pub mod module;
mod opcode;
mod operand;
mod pass;
pub mod registers;
mod sort;
mod summary;
pub mod target;
pub mod types;
mod uses;
mod vm;

pub mod analysis;
pub mod builder;
pub mod eval;
#[cfg(feature = "tools")]
pub mod interpret;
pub mod limits;
#[cfg(feature = "tools")]
pub mod reduce;
pub mod ssa;
pub mod text;
pub mod verify;
#[cfg(feature = "tools")]
pub mod view;

pub use call::{CallParts, CallSite, Conv, Extension, Handler, Param, Passing, Root, Safepoint, Section, Signature};
pub use code::Code;
pub use cond::{FloatCond, IntCond, RmwOp};
pub use desc::{InstDesc, Spec, Traits};
pub use draft::Draft;
pub use effects::{CallEffects, Effects, Region, RegionSet};
pub use entities::{Block, Inst, JumpTable, Label, PoolEntry, Site, SourcePos, StackObject, VReg};
pub use error::{Details, Error, ErrorKind, Result};
pub use function::{BlockData, MachineFunction, StackKind, StackObjectData, Stage, VRegData};
#[doc(hidden)]
pub use hash::{FastHasher, FastMap, FastSet};
pub use inlining::Inline;
pub use inst::{Flags, InstData, Ordering, TrapCode};
pub use module::{Data, DataReloc, Libcall, Linkage, Module, Reach, Symbol, SymbolData, SymbolKind, Symbols};
pub use opcode::Opcode;
pub use operand::{Operand, RegOperand, Role, SpillSlot};
pub use pass::{Changed, OptLevel, Options, Pass, PassContext};
pub use registers::{Bank, PReg, RegClass, RegSet, RegisterFile, SubReg};
#[doc(hidden)]
pub use sort::SharedSort;
pub use target::{Convention, Emitter, Target};
pub use types::{Scalar, Type};
pub use uses::UseCounts;
pub use vm::{StackLimit, VmField};

/// Makes `table` hold `len` copies of `value`, keeping its allocation.
#[doc(hidden)]
pub fn refill<T: Clone>(table: &mut Vec<T>, len: usize, value: T) {
    table.clear();
    table.resize(len, value);
}

/// Declares a fieldless enum whose variants each have one name in the text form.
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[repr(u8)]
        pub enum $name { $($(#[$variant_meta])* #[doc = concat!("\n\nWritten `", $text, "`.")] $variant,)* }

        impl $name {
            /// Every variant, in order.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The name in the text form.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)* }
            }

            /// The variant with this name.
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($text => Some(Self::$variant),)* _ => None }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str(self.name())
            }
        }
    };
}
pub(crate) use named_enum;
