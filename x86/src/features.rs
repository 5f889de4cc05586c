//! The optional instruction sets.

macro_rules! features {
    ($($(#[$meta:meta])* $field:ident $name:tt;)*) => {
        /// The extensions that code may use. The default is none: baseline x86-64, with SSE2.
        ///
        /// Vector code uses each of `ssse3`, `sse41`, `sse42`, `avx` and `avx2` only together with those before it.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Features {
            $($(#[$meta])* pub $field: bool,)*
        }

        impl Features {
            /// All of them, as the x86-64-v3 level has.
            pub const V3: Features = Features { $($field: true),* };

            /// What this processor has. On another architecture, none.
            pub fn host() -> Features {
                #[cfg(target_arch = "x86_64")]
                return Features { $($field: is_x86_feature_detected!($name)),* };
                #[cfg(not(target_arch = "x86_64"))]
                Features::default()
            }

            /// The name of one of these extensions that `other` lacks.
            pub fn missing_from(self, other: Features) -> Option<&'static str> {
                [$((self.$field && !other.$field).then_some($name)),*].into_iter().flatten().next()
            }
        }
    };
}

features! {
    /// `pshufb`, `palignr` and `pabs`.
    ssse3 "ssse3";
    /// Rounding, and the extensions, blends and 32-bit arithmetic of vectors.
    sse41 "sse4.1";
    /// `pcmpgtq`.
    sse42 "sse4.2";
    /// `popcnt`.
    popcnt "popcnt";
    /// `lzcnt`.
    lzcnt "lzcnt";
    /// `tzcnt`, `andn` and `blsr`.
    bmi1 "bmi1";
    /// Shifts by any register, `rorx` and `bzhi`.
    bmi2 "bmi2";
    /// Three-operand float and vector arithmetic.
    avx "avx";
    /// Vectors of 256 bits.
    avx2 "avx2";
    /// Fused multiply-add.
    fma "fma";
}

/// The last of the vector extensions that code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Sse2,
    Ssse3,
    Sse41,
    Sse42,
    Avx,
    Avx2,
}

impl Features {
    /// Those of the x86-64-v2 level.
    pub const V2: Features =
        Features { lzcnt: false, bmi1: false, bmi2: false, avx: false, avx2: false, fma: false, ..Features::V3 };

    pub(crate) fn level(self) -> Level {
        use Level::*;
        let count = [self.ssse3, self.sse41, self.sse42, self.avx, self.avx2].iter().take_while(|&&has| has).count();
        [Sse2, Ssse3, Sse41, Sse42, Avx, Avx2][count]
    }

    /// The size of the widest vector.
    pub(crate) fn vector_bytes(self) -> u32 {
        if self.level() == Level::Avx2 { 32 } else { 16 }
    }
}
