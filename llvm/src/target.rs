//! What the reader must know about each target: its triples, its data layout and its C ABI.

use tiedown_mir::{Param, Passing, Result, Type};

use crate::lexer::{Lexer, decimal};
use crate::outline::Outline;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    X86,
    Hexagon,
    AArch64,
}

/// How the parts of a triple start for which LLVM leaves ELF, System V calls or pointers of the full width.
#[rustfmt::skip]
const OTHER_SYSTEMS: [&str; 17] = [
    "apple", "coff", "cygwin", "darwin", "gnux32", "ios", "macho", "macos", "mingw", "muslx32", "nacl", "tvos", "uefi",
    "watchos", "win32", "windows", "gnu_ilp32",
];

/// The vector registers that C passes arguments in on x86-64 and AArch64.
pub const ARGUMENT_VECTORS: usize = 8;

impl Target {
    pub fn from_name(name: &str) -> Option<Target> {
        [Target::X86, Target::Hexagon, Target::AArch64].into_iter().find(|target| target.name() == name)
    }

    pub fn choose(outline: &Outline<'_>, wanted: Option<Target>) -> Result<Target> {
        let Some(token) = outline.triple.filter(|triple| !triple.name.is_empty()) else {
            return Ok(wanted.unwrap_or(Target::X86));
        };
        let triple = String::from_utf8_lossy(token.name);
        let other_abi = triple.split('-').any(|part| OTHER_SYSTEMS.iter().any(|system| part.starts_with(system)));
        let processor = triple.split('-').next().map(|name| match name {
            "amd64" => "x86_64",
            "arm64" => "aarch64",
            _ => name,
        });
        match (processor.and_then(Target::from_name).filter(|_| !other_abi), wanted) {
            (None, _) => Err(token.error(format_args!(
                "this IR is for another target, `{triple}`; the targets are x86_64, aarch64 and hexagon, with ELF and System V calls"
            ))),
            (Some(named), Some(wanted)) if named != wanted => {
                Err(token.error(format_args!("this IR is for another target, `{triple}`, not for {}", wanted.name())))
            }
            (Some(named), _) => Ok(named),
        }
    }

    /// Whether unnamed arguments all go on the stack, as on Hexagon without musl.
    pub fn stacks_unnamed(self, outline: &Outline<'_>) -> bool {
        let is_musl = |triple: &[u8]| triple.is_empty() || triple.windows(5).any(|at| at == b"-musl");
        self == Target::Hexagon && outline.triple.is_some_and(|triple| !is_musl(triple.name))
    }

    /// Refuses a data layout that differs from the target's, and gives the alignment of the widest integers in bytes.
    /// That alone has changed between versions of LLVM.
    pub fn check_layout(self, layout: Option<Lexer<'_>>) -> Result<u32> {
        let Some(token) = layout.filter(|layout| !layout.name.is_empty()) else {
            return Ok(if self == Target::Hexagon { 8 } else { 16 });
        };
        let (mut widest, word) = (8, Some(u64::from(self.word_bits())));
        for entry in token.name.split(|&byte| byte == b'-') {
            let Some((&letter, fields)) = entry.split_first() else { continue };
            let mut fields = fields.split(|&byte| byte == b':').map(decimal);
            let [first, second, third, _, index] = std::array::from_fn(|_| fields.next().flatten());
            let agrees = match (letter, first) {
                (b'e' | b'n', _) => true,
                (b'm', _) => entry == b"m:e",
                (b'p', None | Some(0 | 1)) => second == word && third == word && (index.is_none() || index == word),
                // There are no values in these address spaces, but a struct may have room for one.
                (b'p', Some(space)) => second == Some(8 * self.pointer_bytes(space)),
                (b'i', Some(128)) => {
                    widest = if second == Some(128) { 16 } else { 8 };
                    matches!(second, Some(64 | 128))
                }
                (b'i' | b'f' | b'v', Some(bits)) => second == bits.max(8).checked_next_power_of_two(),
                (b'a', _) => second <= Some(8),
                (b'S', Some(bits)) => bits == 0 || bits == u64::from(8 * self.stack_align()),
                (b'A' | b'G' | b'P', space) => space == Some(0),
                (b'F', _) => entry.get(2..).and_then(decimal) <= Some(32),
                _ => false,
            };
            if !agrees {
                let entry = String::from_utf8_lossy(entry);
                return Err(token.unsupported(format_args!("`{entry}` in the data layout for {}", self.name())));
            }
        }
        Ok(widest)
    }

    pub fn name(self) -> &'static str {
        match self {
            Target::X86 => "x86_64",
            Target::Hexagon => "hexagon",
            Target::AArch64 => "aarch64",
        }
    }

    #[inline]
    pub fn word(self) -> Type {
        match self {
            Target::X86 | Target::AArch64 => Type::I64,
            Target::Hexagon => Type::I32,
        }
    }

    #[inline]
    pub fn word_bits(self) -> u32 {
        self.word().lane_bits(self.word())
    }

    /// x86-64 has two address spaces of narrow pointers.
    pub fn pointer_bytes(self, space: u64) -> u64 {
        if self == Target::Hexagon || matches!(space, 270 | 271) { 4 } else { 8 }
    }

    pub fn stack_align(self) -> u32 {
        self.word_bits() / 4
    }

    pub fn va_list_bytes(self) -> u32 {
        match self {
            Target::X86 => 24,
            Target::Hexagon => 12,
            Target::AArch64 => 32,
        }
    }

    /// Whether one instruction can load or store this many bytes.
    pub fn has_access(self, bytes: u32, align: u32) -> bool {
        bytes.is_power_of_two() && bytes <= self.word_bits() / 4 && (self != Target::Hexagon || align >= bytes)
    }

    /// The integer registers that C passes arguments in.
    pub fn argument_words(self) -> u32 {
        if self == Target::AArch64 { 8 } else { 6 }
    }

    /// How the address of a result in memory is passed.
    pub fn result_address(self) -> Passing {
        if self == Target::AArch64 { Passing::ResultAddress } else { Passing::Value }
    }

    /// How many integer registers these would take or skip, if there were no end of them.
    pub fn words_taken(self, params: &[Param]) -> u32 {
        let in_registers =
            params.iter().filter(|param| matches!(param.passing, Passing::Value | Passing::Members { .. }));
        in_registers.fold(0, |words, param| {
            let size = param.ty.bytes(self.word()).div_ceil(self.word_bits() / 8);
            match self {
                Target::X86 | Target::AArch64 if param.ty.is_float() || param.ty.is_vector() => words,
                Target::X86 => words + size,
                Target::Hexagon | Target::AArch64 => words.next_multiple_of(size.min(2)) + size,
            }
        })
    }

    /// Whether C certainly passes all of these in registers.
    pub fn fits_registers(self, params: &[Param]) -> bool {
        params.iter().all(|param| !matches!(param.passing, Passing::ByVal { .. }) && !param.ty.is_vector())
            && self.words_taken(params) <= self.argument_words()
            && params.iter().filter(|param| param.ty.is_float()).count() <= ARGUMENT_VECTORS
    }
}
