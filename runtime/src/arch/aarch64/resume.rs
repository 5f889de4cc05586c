//! Going on in a frame with every register chosen.

use std::arch::naked_asm;
use std::mem::offset_of;

use tiedown_codegen::maps::Register;
use tiedown_mir::limits::MAX_INVALIDATED_RESULTS as RESULTS;

use super::{FIRST_VECTOR, RETURN_ADDRESS};

/// Where every convention has its first integer results.
pub(crate) const INT_RESULTS: [Register; RESULTS] = [0, 1, 2, 3];
/// The same for floats.
pub(crate) const FLOAT_RESULTS: [Register; RESULTS] = [64, 65, 66, 67];

/// The values of the registers.
#[derive(Default)]
#[repr(C, align(16))]
pub(crate) struct Machine {
    vectors: [[usize; 2]; 32],
    general: [usize; 32],
}

impl Machine {
    /// The words of a register, lowest first.
    pub(crate) fn words(&mut self, register: Register) -> &mut [usize] {
        match register.checked_sub(FIRST_VECTOR) {
            Some(vector) => &mut self.vectors[usize::from(vector)],
            None => self.general.get_mut(usize::from(register)).map_or(&mut [], std::slice::from_mut),
        }
    }

    /// Goes to `pc`.
    ///
    /// # Safety
    /// The code there can go on with these registers and `sp`. The frames below that have nothing to drop.
    pub(crate) unsafe fn resume(self, sp: usize, pc: usize) -> ! {
        // SAFETY: as the caller promises.
        unsafe { load(&self, sp, pc) }
    }

    /// Goes on in `routine`, as if that were the callee of the call whose frame has this CFA.
    ///
    /// # Safety
    /// As for [`resume`](Self::resume). The frame is Tiedown's.
    pub(crate) unsafe fn replace_callee(mut self, cfa: usize, routine: usize, arguments: [usize; 2]) -> ! {
        self.general[..2].copy_from_slice(&arguments);
        // SAFETY: as the caller promises.
        unsafe {
            self.general[usize::from(RETURN_ADDRESS)] =
                std::ptr::with_exposed_provenance::<usize>(cfa - 8).read_volatile();
            self.resume(cfa, routine)
        }
    }
}

/// The stack pointer stays below the machine until that has been read, so a signal cannot overwrite it.
#[unsafe(naked)]
unsafe extern "C" fn load(machine: &Machine, sp: usize, pc: usize) -> ! {
    naked_asm!(
        "mov sp, x0",
        "mov x16, x1",
        "mov x17, x2",
        super::each_register!("ldr"),
        "ldr x30, [sp, {general} + 8 * 30]",
        "mov sp, x16",
        "br x17",
        general = const offset_of!(Machine, general),
    )
}
