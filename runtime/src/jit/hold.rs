//! What code and data keep alive by referring to it.
//!
//! Nothing that is held leads back to its holder: a stub does not hold its definition, and the table keeps what data
//! points to. So counting references is enough.

use std::sync::{Arc, OnceLock};

use tiedown_mir::SharedSort;

use super::heap::{Block, Stub};
use super::threads::Variable;
use super::{Callee, Function};

#[derive(Clone)]
pub(super) enum Hold {
    Callee(Arc<Callee>),
    Stub(Arc<Stub>),
    Block(Arc<Block>),
    Variable(Arc<Variable>),
    Code(Function),
    Module(Arc<Unit>),
}

/// The memory of a module, which goes as a whole. Its parts do not hold it.
pub(super) type Unit = OnceLock<Holds>;

impl Hold {
    /// What tells it from others, and how many hold it.
    pub(super) fn identity(&self) -> (usize, usize) {
        fn of<T>(held: &Arc<T>) -> (usize, usize) {
            (Arc::as_ptr(held).addr(), Arc::strong_count(held))
        }
        match self {
            Hold::Callee(held) => of(held),
            Hold::Stub(held) => of(held),
            Hold::Block(held) => of(held),
            Hold::Variable(held) => of(held),
            Hold::Code(held) => of(&held.0),
            Hold::Module(held) => of(held),
        }
    }

    pub(super) fn key(&self) -> usize {
        self.identity().0
    }
}

/// A list that is dropped without recursion, however long the chain of what it holds.
#[derive(Default)]
pub(super) struct Holds(pub(super) Vec<Hold>);

impl Holds {
    /// Lists each thing once.
    pub(super) fn deduplicated(mut self) -> Holds {
        self.0.order_by_key(Hold::key);
        self.0.dedup_by_key(|hold| hold.key());
        // Reallocating costs more than a few spare entries do.
        if self.0.capacity() > 2 * self.0.len().max(4) {
            self.0.shrink_to_fit();
        }
        self
    }
}

impl Drop for Holds {
    fn drop(&mut self) {
        while let Some(hold) = self.0.pop() {
            match hold {
                Hold::Code(code) => {
                    self.0.extend(Arc::into_inner(code.0).into_iter().flat_map(|mut body| body.take_holds()))
                }
                Hold::Module(unit) => {
                    if let Some(mut parts) = Arc::into_inner(unit).and_then(Unit::into_inner) {
                        self.0.append(&mut parts.0);
                    }
                }
                _ => {}
            }
        }
    }
}
