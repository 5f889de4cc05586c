//! What a function expects of its callers and callees, so that a JIT can check them against each other.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use tiedown_mir::{Conv, Signature, Symbol, Target};

/// What a compiled function expects of the processor and of other code.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Interface {
    /// None only while it is being restored.
    #[cfg_attr(feature = "serde", serde(skip))]
    target: Option<Named>,
    /// An instruction set that the code may use and this processor lacks.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub missing_on_host: Option<&'static str>,
    /// As the front end wrote it.
    pub signature: Arc<Signature>,
    /// With each value split as it travels.
    pub lowered: Arc<Signature>,
    /// How many registers it pins.
    pub pinned: u8,
    /// Whether any of its values is a reference.
    pub has_references: bool,
    /// Whether any is a compressed one.
    pub has_compressed: bool,
    /// Whether it may leave the stack before its callee does.
    pub has_tail_calls: bool,
    /// The calls that are patchable or may leave its module.
    pub calls: Vec<DirectCall>,
    /// The stamped symbols among its deopt values, in the order of their numbers. Stack maps keep no stamp.
    pub deopt_symbols: Vec<Symbol>,
}

/// A call of a symbol.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct DirectCall {
    /// The symbol.
    pub callee: Symbol,
    /// The convention.
    pub conv: Conv,
    /// The arguments, named or not, and the results. Unknown if a pass added the call, or if it came in selected.
    pub signature: Option<Arc<Signature>>,
    /// The call's id, if it is patchable.
    pub patch_id: Option<u64>,
}

impl Interface {
    pub(crate) fn new(target: Arc<dyn Target>) -> Interface {
        Interface {
            missing_on_host: target.missing_on_host(),
            target: Some(Named(AssertUnwindSafe(target))),
            signature: Arc::default(),
            lowered: Arc::default(),
            pinned: 0,
            has_references: false,
            has_compressed: false,
            has_tail_calls: false,
            calls: Vec::new(),
            deopt_symbols: Vec::new(),
        }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn for_target(self, target: Arc<dyn Target>) -> Interface {
        Interface { missing_on_host: target.missing_on_host(), target: Some(Named(AssertUnwindSafe(target))), ..self }
    }

    /// The target that it was compiled for.
    pub fn target(&self) -> &Arc<dyn Target> {
        &self.target.as_ref().expect("a `Compiled` has its target").0
    }
}

/// A target that can be shown and compared, by its name. It has no state that a panic could leave broken.
struct Named(AssertUnwindSafe<Arc<dyn Target>>);

impl Clone for Named {
    fn clone(&self) -> Self {
        Named(AssertUnwindSafe(self.0.clone()))
    }
}

impl fmt::Debug for Named {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0.name())
    }
}

impl PartialEq for Named {
    fn eq(&self, other: &Self) -> bool {
        self.0.name() == other.0.name()
    }
}

impl Eq for Named {}
