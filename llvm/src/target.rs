//! What the reader must know about each target's C ABI.

use tiedown_mir::{Param, Passing, Result, Type};

use crate::outline::Outline;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    X86,
    Hexagon,
}

impl Target {
    pub fn from_name(name: &str) -> Option<Target> {
        [Target::X86, Target::Hexagon].into_iter().find(|target| target.name() == name)
    }

    pub fn choose(outline: &Outline<'_>, wanted: Option<Target>) -> Result<Target> {
        let Some(token) = outline.triple.filter(|triple| !triple.name.is_empty()) else {
            return Ok(wanted.unwrap_or(Target::X86));
        };
        let triple = String::from_utf8_lossy(token.name);
        let other_abi = ["windows", "mingw", "cygwin", "uefi", "apple", "x32"].iter().any(|os| triple.contains(os));
        let named = triple.split('-').next().and_then(Target::from_name).filter(|_| !other_abi);
        match (named, wanted) {
            (None, _) => Err(token.error(format_args!(
                "this IR is for another target, `{triple}`; the targets are x86_64 and hexagon, with ELF and System V calls"
            ))),
            (Some(named), Some(wanted)) if named != wanted => {
                Err(token.error(format_args!("this IR is for another target, `{triple}`, not for {}", wanted.name())))
            }
            (Some(named), _) => Ok(named),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Target::X86 => "x86_64",
            Target::Hexagon => "hexagon",
        }
    }

    #[inline]
    pub fn word(self) -> Type {
        match self {
            Target::X86 => Type::I64,
            Target::Hexagon => Type::I32,
        }
    }

    #[inline]
    pub fn word_bits(self) -> u32 {
        self.word().lane_bits(self.word())
    }

    pub fn va_list_bytes(self) -> i64 {
        match self {
            Target::X86 => 24,
            Target::Hexagon => 12,
        }
    }

    /// Whether C certainly passes all of these in registers.
    pub fn fits_registers(self, params: &[Param]) -> bool {
        let (mut words, mut floats) = (0u32, 0);
        for param in params {
            let size = param.ty.bytes(self.word()).div_ceil(self.word_bits() / 8);
            match self {
                _ if param.passing != Passing::Value || param.ty.is_vector() => return false,
                Target::X86 if param.ty.is_float() => floats += 1,
                Target::X86 => words += size,
                Target::Hexagon => words = words.next_multiple_of(size) + size,
            }
        }
        words <= 6 && floats <= 8
    }
}
