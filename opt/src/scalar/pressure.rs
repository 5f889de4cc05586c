//! How many registers generic values can count on. Bank zero is for integers, and bank one for floats and vectors.

use tiedown_mir::{Conv, MachineFunction, Target, Type, VReg};

/// The registers that code is assumed to need for values that are not counted.
const TEMPORARIES: u32 = 3;

#[inline]
pub(crate) fn bank(f: &MachineFunction, vreg: VReg) -> usize {
    (f.vregs[vreg].ty.is_float() | f.vregs[vreg].ty.is_vector()).into()
}

/// How many integer and float values can stay in registers.
pub(crate) fn registers(f: &MachineFunction, target: &dyn Target, across_calls: bool) -> [u32; 2] {
    [f.word, Type::F32].map(|ty| {
        let usable = target.class_for(ty).map(|class| target.registers().class(class).members & target.allocatable(f));
        let usable = usable.unwrap_or_default();
        if across_calls {
            (usable & target.convention(Conv::C).preserved).len() as u32
        } else {
            (usable.len() as u32).saturating_sub(TEMPORARIES)
        }
    })
}
