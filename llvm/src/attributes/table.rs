//! What each attribute, convention, target feature and module flag of LLVM 15 to 22 means to a backend.
//!
//! A hint promises something that Tiedown does not rely on, or only steers LLVM's optimiser. A string that is not here
//! is one too: any front end may invent them, and LLVM's backends for these targets take no meaning from the rest.

use tiedown_mir::{Conv, Inline};

use crate::target::Target;

/// What an attribute of a function or a call asks of the reader.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meaning {
    Hint,
    Cold,
    ReturnsTwice,
    GcLeaf,
    DeoptLiveIn,
    FramePointer,
    NoTailCalls,
    NoBuiltin,
    NoMerge,
    Inline(Inline),
    /// What it may do to memory.
    Memory {
        reads: bool,
        writes: bool,
    },
    NoUnwind,
    WillReturn,
    /// LLVM passes vectors in the registers of AVX or HVX.
    WideVectors,
    /// The same, and it fuses `llvm.fmuladd`.
    Fuses,
    Request(Request),
}

/// A rarer meaning, for which the attribute's text is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    /// The function's own code would have to differ.
    RefusedInBody,
    /// So would that of its callers.
    Refused,
    /// Hardening or instrumentation, without which a correct program does the same.
    Unapplied(&'static str),
    /// The same, unless a pass has added the checks already. They call routines with this prefix.
    Sanitizer(&'static str),
    EntryHook,
    ExitHook,
    TrapFunction,
    CallIsError,
    CallIsWarning,
    Align,
    Section(Contents),
    StatepointId,
    PatchBytes,
}

/// The kinds of definition that `#pragma clang section` tells apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Code,
    Zeros,
    Writable,
    Constant,
    Addresses,
}

const BODY: Meaning = Meaning::Request(Request::RefusedInBody);
const REFUSED: Meaning = Meaning::Request(Request::Refused);

const fn unapplied(what: &'static str) -> Meaning {
    Meaning::Request(Request::Unapplied(what))
}

const fn sanitizer(prefix: &'static str) -> Meaning {
    Meaning::Request(Request::Sanitizer(prefix))
}

const RETURN_THUNKS: Meaning = unapplied("return thunks");
const SPECULATION: Meaning = unapplied("hardening against speculation");
const PROBES: Meaning = unapplied("this kind of stack probe");

/// A keyword on a function or a call.
#[rustfmt::skip]
pub fn keyword(word: &[u8], target: Target) -> Option<Meaning> {
    Some(match word {
        b"cold" => Meaning::Cold,
        b"returns_twice" => Meaning::ReturnsTwice,
        b"nobuiltin" => Meaning::NoBuiltin,
        b"nomerge" => Meaning::NoMerge,
        b"inlinehint" => Meaning::Inline(Inline::Hint),
        b"alwaysinline" => Meaning::Inline(Inline::Always),
        b"noinline" | b"optnone" | b"noduplicate" => Meaning::Inline(Inline::Never),
        b"readnone" => Meaning::Memory { reads: false, writes: false },
        b"readonly" => Meaning::Memory { reads: true, writes: false },
        b"nounwind" => Meaning::NoUnwind,
        b"willreturn" => Meaning::WillReturn,
        b"align" => Meaning::Request(Request::Align),
        // Copies and fills use vector registers. Hexagon's floats are in the general ones.
        b"noimplicitfloat" if target != Target::Hexagon => BODY,
        b"naked" | b"alignstack" | b"presplitcoroutine" => BODY,
        b"preallocated" => REFUSED,
        b"ssp" | b"sspstrong" | b"sspreq" => unapplied("a stack protector"),
        b"safestack" | b"shadowcallstack" => unapplied("a second stack"),
        b"speculative_load_hardening" => SPECULATION,
        b"fn_ret_thunk_extern" => RETURN_THUNKS,
        b"sanitize_address" => sanitizer("__asan_"),
        b"sanitize_hwaddress" => sanitizer("__hwasan_"),
        b"sanitize_memory" => sanitizer("__msan_"),
        b"sanitize_thread" => sanitizer("__tsan_"),
        b"sanitize_type" => sanitizer("__tysan_"),
        b"sanitize_numerical_stability" => sanitizer("__nsan_"),
        b"sanitize_realtime" | b"sanitize_realtime_blocking" => sanitizer("__rtsan_"),
        b"sanitize_alloc_token" => sanitizer("__alloc_token_"),
        b"sanitize_memtag" => unapplied("memory tags"),
        // These always hold: nothing lives below the stack pointer, null is an address like any other, and every
        // function has unwind information. `strictfp` speaks through intrinsics, which are refused.
        b"noredzone" | b"null_pointer_is_valid" | b"uwtable" | b"strictfp" | b"noimplicitfloat"
        // Promises.
        | b"allockind" | b"allocsize" | b"argmemonly" | b"denormal_fpenv" | b"inaccessiblememonly"
        | b"inaccessiblemem_or_argmemonly" | b"memory" | b"mustprogress" | b"nocallback" | b"nocreateundeforpoison"
        | b"nodivergencesource" | b"nofree" | b"norecurse" | b"noreturn" | b"nosync"
        | b"speculatable" | b"vscale_range" | b"writeonly"
        // For passes that Tiedown lacks, or for other targets.
        | b"builtin" | b"convergent" | b"coro_elide_safe" | b"coro_only_destroy_when_complete"
        | b"disable_sanitizer_instrumentation" | b"hot" | b"hybrid_patchable" | b"jumptable"
        | b"minsize" | b"nocf_check" | b"nonlazybind" | b"nooutline" | b"noprofile"
        | b"nosanitize_bounds" | b"nosanitize_coverage" | b"optdebug" | b"optforfuzzing" | b"optsize"
        | b"skipprofile" | b"unnamed_addr" | b"local_unnamed_addr" => Meaning::Hint,
        _ => return None,
    })
}

/// A string on a function, a call or a variable.
pub fn string(key: &[u8], value: &[u8], target: Target) -> Meaning {
    let request = Meaning::Request;
    match (key, value) {
        (b"gc-leaf-function", _) => Meaning::GcLeaf,
        (b"deopt-lowering", b"live-in") => Meaning::DeoptLiveIn,
        (b"statepoint-id", _) => request(Request::StatepointId),
        (b"statepoint-num-patch-bytes", _) => request(Request::PatchBytes),
        (b"frame-pointer", b"none") => Meaning::Hint,
        // Every frame on AArch64 has a record.
        (b"frame-pointer", b"non-leaf" | b"reserved") if target == Target::AArch64 => Meaning::Hint,
        (b"sign-return-address", b"none") | (b"branch-target-enforcement", b"false") => Meaning::Hint,
        (b"sign-return-address" | b"ptrauth-returns", _) => unapplied("a signed return address"),
        (b"branch-target-enforcement", _) => unapplied("the marks for indirect branch tracking"),
        (b"ptrauth-calls", _) => REFUSED,
        _ if key.starts_with(b"aarch64_") => REFUSED,
        (b"frame-pointer", _) | (b"no-frame-pointer-elim", b"true") => Meaning::FramePointer,
        (b"disable-tail-calls", b"true") => Meaning::NoTailCalls,
        (b"no-builtins" | b"no-builtin-bcmp", _) => Meaning::NoBuiltin,
        (b"target-cpu", _) => processor(value, target),
        (b"instrument-function-entry-inlined", _) => request(Request::EntryHook),
        (b"instrument-function-exit-inlined", _) => request(Request::ExitHook),
        (b"trap-func-name", [_, ..]) => request(Request::TrapFunction),
        (b"dontcall-error", _) => request(Request::CallIsError),
        (b"dontcall-warn", _) => request(Request::CallIsWarning),
        (b"implicit-section-name", _) => request(Request::Section(Contents::Code)),
        (b"bss-section", _) => request(Request::Section(Contents::Zeros)),
        (b"data-section", _) => request(Request::Section(Contents::Writable)),
        (b"rodata-section", _) => request(Request::Section(Contents::Constant)),
        (b"relro-section", _) => request(Request::Section(Contents::Addresses)),

        (b"patchable-function-entry" | b"patchable-function-prefix", b"0") => Meaning::Hint,
        // Something will write over the bytes that these reserve.
        (b"patchable-function" | b"patchable-function-entry" | b"patchable-function-prefix", _) => BODY,
        (b"stackrealign" | b"split-stack", _) => BODY,
        (b"no_caller_saved_registers" | b"no_callee_saved_registers", _) | (b"use-soft-float", b"true") => REFUSED,

        // Frames on x86-64 and AArch64 always have probes, a page apart.
        (b"probe-stack", b"inline-asm" | b"__rust_probestack") if target != Target::Hexagon => Meaning::Hint,
        (b"stack-probe-size", _) if crate::lexer::decimal(value) >= Some(4096) => Meaning::Hint,
        (b"probe-stack" | b"stack-probe-size", _) => PROBES,
        (b"zero-call-used-regs", b"skip") | (b"function-instrument", b"xray-never") => Meaning::Hint,
        (b"zero-call-used-regs", _) => unapplied("the clearing of registers"),
        (b"no-jump-tables", b"true") => unapplied("a way to switch without tables"),
        (b"warn-stack-size", _) => unapplied("a check of the frame's size"),
        (b"function-instrument" | b"xray-instruction-threshold", _) => unapplied("XRay's sleds"),
        (b"instrument-function-entry" | b"instrument-function-exit", _) | (b"fentry-call", b"true") => {
            unapplied("a call to a profiler")
        }
        _ => Meaning::Hint,
    }
}

/// The instructions are the pipeline's to choose, so a processor matters only for its ABI, or if it is too old.
fn processor(name: &[u8], target: Target) -> Meaning {
    match (target, name) {
        (Target::X86, b"" | b"generic" | b"x86-64" | b"x86-64-v2") => Meaning::Hint,
        (Target::X86, _) => Meaning::WideVectors,
        (Target::AArch64, _) => Meaning::Hint,
        (Target::Hexagon, _) => {
            // A tiny core, whose name ends in `t`, has fewer slots in a packet.
            let version = name.strip_prefix(b"hexagonv").and_then(crate::lexer::decimal);
            if version >= Some(67) || name.is_empty() { Meaning::Hint } else { BODY }
        }
    }
}

/// One entry of `"target-features"`. Any other allows or forbids instructions that only the pipeline can turn on.
pub fn feature(name: &[u8]) -> Meaning {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    match name {
        b"-sse" | b"-sse2" | b"+soft-float" | b"-64bit" | b"-64bit-mode" | b"+32bit-mode" | b"+16bit-mode" => BODY,
        b"+reserve-x18" => Meaning::Hint,
        b"-neon" | b"-fp-armv8" | b"+strict-align" | b"+execute-only" => BODY,
        b"+tagged-globals" | b"+tinycore" | b"-v67" => BODY,
        b"+fma" => Meaning::Fuses,
        _ if starts(&["+reserve-", "+reserved-"]) => BODY,
        _ if starts(&["+retpoline", "+lvi-", "+seses", "+harden-sls-"]) => SPECULATION,
        _ if starts(&["+avx", "+fma", "+f16c", "+xop", "+vaes", "+vpclmulqdq", "+hvx"]) => Meaning::WideVectors,
        _ => Meaning::Hint,
    }
}

/// A module flag whose value is a number. The rest are for LLVM's linker and optimiser, for debug information, or for
/// the functions that LLVM makes itself. A code model is a hint, since a linker reports what is out of reach.
pub fn module_flag(name: &[u8], value: i128, target: Target) -> Meaning {
    match name {
        _ if value == 0 => Meaning::Hint,
        b"override-stack-alignment" if value != target.stack_align().into() => REFUSED,
        b"cf-protection-branch" => unapplied("the marks for indirect branch tracking"),
        b"cf-protection-return" => unapplied("the mark for shadow stacks"),
        b"function_return_thunk_extern" => RETURN_THUNKS,
        _ => Meaning::Hint,
    }
}

/// Metadata on a global. On an instruction, LLVM allows any to be dropped.
pub fn attachment(kind: &[u8]) -> Meaning {
    match kind {
        // Callers elsewhere would trap without the hash before the function.
        b"kcfi_type" => BODY,
        b"func_sanitize" => unapplied("a signature before the function"),
        b"pcsections" => unapplied("a table of addresses"),
        _ => Meaning::Hint,
    }
}

/// Whether a personality routine is one of those that do nothing for a function with no invoke.
pub fn is_known_personality(name: &[u8]) -> bool {
    matches!(
        name,
        b"__gxx_personality_v0" | b"__gcc_personality_v0" | b"__objc_personality_v0" | b"__gnat_eh_personality"
    ) || name.ends_with(b"rust_eh_personality")
}

/// Whether a keyword on a parameter, an argument or a result is a hint. A call's fast-math flags stand there too.
#[rustfmt::skip]
#[inline]
pub fn is_value_hint(word: &[u8]) -> bool {
    matches!(
        word,
        b"allocalign" | b"allocptr" | b"byref" | b"captures" | b"dead_on_return" | b"dead_on_unwind"
        | b"dereferenceable" | b"dereferenceable_or_null" | b"immarg" | b"initializes" | b"noalias" | b"nocapture"
        | b"noext" | b"nofpclass" | b"nofree" | b"nonnull" | b"noundef" | b"range" | b"readnone" | b"readonly"
        | b"returned" | b"writable" | b"writeonly"
        | b"afn" | b"arcp" | b"contract" | b"fast" | b"ninf" | b"nnan" | b"nsz" | b"reassoc"
    )
}

/// Whether such a keyword puts the value where Tiedown cannot.
#[rustfmt::skip]
pub fn is_refused_on_value(word: &[u8]) -> bool {
    matches!(
        word,
        b"alignstack" | b"inalloca" | b"inreg" | b"nest" | b"preallocated" | b"swiftasync" | b"swifterror" | b"swiftself"
    )
}

/// One of LLVM's calling conventions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Convention {
    /// On these targets `fastcc` is the same.
    C,
    /// `preserve_mostcc` and `coldcc`, whose callees keep less than Tiedown's `preserve_all` does.
    PreserveMost,
    PreserveAll,
    Tail,
    PreserveNone,
}

impl Convention {
    /// Whether a keyword before a result type is a convention, supported or not.
    #[inline]
    pub fn is_keyword(word: &[u8]) -> bool {
        let of_other_targets = ["aarch64_", "amdgpu_", "ptx_", "riscv_", "spir_"];
        matches!(word, [.., b'c', b'c'] | [b'c', b'c', b'0'..=b'9', ..])
            || of_other_targets.iter().any(|prefix| word.starts_with(prefix.as_bytes()))
    }

    /// The convention with this keyword or number.
    pub fn named(name: &[u8]) -> Option<Convention> {
        Some(match name {
            b"ccc" | b"0" | b"fastcc" | b"8" | b"x86_64_sysvcc" | b"78" => Convention::C,
            b"coldcc" | b"9" | b"preserve_mostcc" | b"14" => Convention::PreserveMost,
            b"preserve_allcc" | b"15" => Convention::PreserveAll,
            b"tailcc" | b"18" => Convention::Tail,
            b"preserve_nonecc" | b"21" => Convention::PreserveNone,
            _ => return None,
        })
    }

    /// What a definition gets.
    pub fn conv(self) -> Conv {
        match self {
            Convention::C => Conv::C,
            Convention::PreserveMost | Convention::PreserveAll => Conv::PreserveAll,
            Convention::Tail => Conv::Tail,
            Convention::PreserveNone => Conv::PreserveNone,
        }
    }
}
