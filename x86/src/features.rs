//! The optional instruction sets.

/// The extensions that code may use. The default is none: baseline x86-64, with SSE2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// `roundss` and `roundsd`.
    pub sse41: bool,
    /// `popcnt`.
    pub popcnt: bool,
    /// `lzcnt`.
    pub lzcnt: bool,
    /// `tzcnt`, `andn` and `blsr`.
    pub bmi1: bool,
    /// Shifts by any register, `rorx` and `bzhi`.
    pub bmi2: bool,
    /// Three-operand float arithmetic.
    pub avx: bool,
    /// Fused multiply-add.
    pub fma: bool,
}

impl Features {
    /// All of them, as the x86-64-v3 level has.
    pub const V3: Features =
        Features { sse41: true, popcnt: true, lzcnt: true, bmi1: true, bmi2: true, avx: true, fma: true };

    /// What this processor has. On another architecture, none.
    pub fn host() -> Features {
        #[cfg(target_arch = "x86_64")]
        return Features {
            sse41: is_x86_feature_detected!("sse4.1"),
            popcnt: is_x86_feature_detected!("popcnt"),
            lzcnt: is_x86_feature_detected!("lzcnt"),
            bmi1: is_x86_feature_detected!("bmi1"),
            bmi2: is_x86_feature_detected!("bmi2"),
            avx: is_x86_feature_detected!("avx"),
            fma: is_x86_feature_detected!("fma"),
        };
        #[cfg(not(target_arch = "x86_64"))]
        Features::default()
    }

    /// The name of one of these extensions that `other` lacks.
    pub fn missing_from(self, other: Features) -> Option<&'static str> {
        let flags =
            |Features { sse41, popcnt, lzcnt, bmi1, bmi2, avx, fma }| [sse41, popcnt, lzcnt, bmi1, bmi2, avx, fma];
        let mut all =
            flags(self).into_iter().zip(flags(other)).zip(["sse4.1", "popcnt", "lzcnt", "bmi1", "bmi2", "avx", "fma"]);
        all.find_map(|((used, there), name)| (used && !there).then_some(name))
    }
}
