//! Going on in a frame with every register chosen.

use std::arch::naked_asm;
use std::mem::offset_of;

use tiedown_codegen::maps::Register;
use tiedown_mir::limits::MAX_INVALIDATED_RESULTS as RESULTS;

use super::{FIRST_VECTOR, STACK_POINTER};

/// Where every convention has its first integer results: `rax`, `rdx`, `rcx` and `rsi`.
pub(crate) const INT_RESULTS: [Register; RESULTS] = [0, 1, 2, 4];
/// The same for floats.
pub(crate) const FLOAT_RESULTS: [Register; RESULTS] = [17, 18, 19, 20];
const ARGUMENTS: [Register; 2] = [5, 4];

/// The values of the registers.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Machine {
    vectors: [[usize; 2]; 16],
    general: [usize; 16],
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
    pub(crate) unsafe fn resume(mut self, sp: usize, pc: usize) -> ! {
        self.general[usize::from(STACK_POINTER)] = sp - 8;
        // SAFETY: as the caller promises. The word is in a frame that is being dropped.
        unsafe {
            std::ptr::with_exposed_provenance_mut::<usize>(sp - 8).write_volatile(pc);
            load(&self)
        }
    }

    /// Goes on in `routine`, as if that were the callee of the call whose frame has this CFA.
    ///
    /// # Safety
    /// As for [`resume`](Self::resume).
    pub(crate) unsafe fn replace_callee(mut self, cfa: usize, routine: usize, arguments: [usize; 2]) -> ! {
        ARGUMENTS.into_iter().zip(arguments).for_each(|(register, value)| self.words(register)[0] = value);
        // SAFETY: as the caller promises.
        unsafe { self.resume(cfa - 8, routine) }
    }
}

/// The stack pointer stays below the machine until that has been read, so a signal cannot overwrite it.
#[unsafe(naked)]
unsafe extern "C" fn load(machine: &Machine) -> ! {
    naked_asm!(
        "mov rsp, rdi",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        r"movups xmm\n, [rsp + 16 * \n]",
        ".endr",
        super::each_register!(r"mov \name, [rsp + {general} + 8 * slot]"),
        "mov rsp, [rsp + {general} + 8 * 7]",
        "ret",
        general = const offset_of!(Machine, general),
    )
}
