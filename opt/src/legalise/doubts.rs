//! Tells from a function's summary which of its instructions may be illegal, so that the others are not looked at.

use tiedown_mir::target::Legality;
use tiedown_mir::{MachineFunction, Opcode, Scalar, Target, Type};

/// The instructions that may be illegal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Nothing,
    Switches,
    /// Those whose opcodes are [in doubt](Doubts::has).
    Doubted,
    Everything,
}

/// By generic opcode, whether it may be illegal on scalars narrower than `i128`, once that has been asked. A pass
/// serves one target.
#[derive(Default)]
pub(super) struct Doubts {
    by_opcode: Vec<Option<bool>>,
}

impl Doubts {
    pub fn scope(&mut self, f: &MachineFunction, target: &dyn Target) -> Scope {
        if f.contains_vectors() || f.contains_type(Scalar::I128) {
            return Scope::Everything;
        }
        self.by_opcode.resize(Opcode::all_generic().count(), None);
        let scope_of =
            |opcode: Opcode| match *self.by_opcode[opcode.index()].get_or_insert_with(|| is_doubtful(opcode, target)) {
                true if opcode == Opcode::SWITCH => Scope::Switches,
                true => Scope::Doubted,
                false => Scope::Nothing,
            };
        f.opcodes().map(scope_of).max().unwrap_or(Scope::Nothing)
    }

    #[inline]
    pub fn has(&self, opcode: Opcode) -> bool {
        self.by_opcode[opcode.index()] != Some(false)
    }
}

/// This must hold wherever [`Legaliser::is_legal`](super::Legaliser::is_legal) looks at more than types.
fn is_doubtful(opcode: Opcode, target: &dyn Target) -> bool {
    let types = || Scalar::ALL.iter().filter(|&&scalar| scalar != Scalar::I128).map(|&scalar| Type::of(scalar));
    match opcode {
        Opcode::SWITCH | Opcode::ATOMIC_RMW => true,
        Opcode::LOAD | Opcode::STORE if !target.allows_misaligned() => true,
        _ if opcode.survives_selection() => false,
        _ => {
            opcode.is_optional()
                || types().any(|ty| types().any(|from| target.legality(opcode, ty, from) != Legality::Legal))
        }
    }
}
