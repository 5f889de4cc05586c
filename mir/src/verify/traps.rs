//! Which instructions take a trap code.

use crate::{InstDesc, Opcode, Result, Stage};

/// Checks that the code of an instruction that has one will be reported whenever the instruction faults.
#[cold]
pub(super) fn check(stage: Stage, opcode: Opcode, desc: &InstDesc) -> Result<()> {
    use Opcode as O;
    let instead = match opcode {
        O::LOAD | O::STORE | O::ATOMIC_RMW | O::CMPXCHG | O::UDIV | O::SDIV | O::UREM | O::SREM | O::TRAP => {
            return Ok(());
        }
        _ if opcode.row().is_some() => return Ok(()),
        // What is left of a division whose other result an earlier one gave. That one reports the code.
        O::COPY if stage != Stage::Generic => return Ok(()),
        O::MEMCPY | O::MEMMOVE | O::MEMSET => "it would fault half done, so check its bounds first",
        O::FPTOSI | O::FPTOUI => {
            "it saturates, so compare its operand and branch to a `trap`, as `Builder::trapping_fptosi` does"
        }
        _ => "only an access, a division and `trap` do",
    };
    Err(super::fault(format_args!("`{}` takes no trap code: {instead}", desc.name)))
}
