//! Steps over frames by their `.eh_frame`: native ones, and JIT frames that faulted.
//!
//! The system's unwinder tells what a register held but not where it is kept, and a moving collector must write there.
//! So this asks it only for a function's entry, and keeps the decoded rule of each return address.

use std::cell::RefCell;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, NativeEndian, Operation, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};
use tiedown_codegen::maps::{Address, Register};
use tiedown_codegen::unwind;
use tiedown_mir::{Error, FastMap, Result};

use super::cursor::{Cursor, read};
use crate::arch::{self, CALLEE_SAVED, RETURN_ADDRESS};
use crate::os::{loader, unwinder};

/// An address in a frame. Compilers need the last two forms for frames that they realign.
#[derive(Clone, Copy, Debug)]
enum Spot {
    FromCfa(i32),
    At(Address),
    StoredAt(Address),
}

impl Spot {
    fn locate(self, cursor: &Cursor, cfa: usize) -> usize {
        match self {
            Spot::FromCfa(offset) => cfa.wrapping_add_signed(offset as isize),
            Spot::At(address) => cursor.address(address),
            Spot::StoredAt(address) => read(cursor.address(address)),
        }
    }
}

/// How to get from one instruction of a function to its caller.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    cfa: Spot,
    /// Its offset from the CFA, unless it is still in the link register.
    return_address: Option<i32>,
    /// The offset of the caller's link register, if that did not hold the return address.
    link: Option<i32>,
    saved: [Option<Spot>; CALLEE_SAVED.len()],
    /// The function may have something to do when it is unwound.
    pub(super) has_pads: bool,
    /// The entry is as Tiedown writes them.
    like_ours: bool,
}

impl Rule {
    pub(super) fn cfa(&self, cursor: &Cursor) -> usize {
        self.cfa.locate(cursor, 0)
    }

    /// The return address of the frame with this CFA.
    pub(super) fn return_address(&self, cursor: &Cursor, cfa: usize) -> usize {
        let saved = self.return_address.map(|offset| read(cfa.wrapping_add_signed(offset as isize)));
        arch::plain_address(saved.unwrap_or_else(|| cursor.register(RETURN_ADDRESS)))
    }

    /// Moves the cursor to the caller.
    pub(super) fn leave(&self, cursor: &mut Cursor) {
        let (cfa, saved) = self.locate(cursor);
        cursor.step_to(self.return_address(cursor, cfa), cfa, saved);
        if let Some(offset) = self.link {
            cursor.set_link_home(cfa.wrapping_add_signed(offset as isize));
        }
    }

    /// The CFA, and the address of each saved register.
    pub(super) fn locate(&self, cursor: &Cursor) -> (usize, impl Iterator<Item = (Register, usize)> + Clone + use<>) {
        let cfa = self.cfa(cursor);
        let homes = self.saved.map(|spot| spot.map(|spot| spot.locate(cursor, cfa)));
        (cfa, CALLEE_SAVED.into_iter().zip(homes).filter_map(|(register, home)| Some((register, home?))))
    }
}

thread_local! {
    /// The rules by return address, and how many libraries had been unloaded when they were read.
    static CACHE: RefCell<(FastMap<usize, Option<Rule>>, u64)> = RefCell::default();
}

/// One walk's access to the rules of native code.
#[derive(Debug, Default)]
pub(super) struct Rules {
    cache_is_current: bool,
}

impl Rules {
    /// The rule at a cursor, or none in the outermost frame.
    pub(super) fn at(&mut self, cursor: &Cursor) -> Result<Option<Rule>> {
        let pc = cursor.pc();
        let cached = CACHE.try_with(|cache| {
            // A signal handler may walk in the middle of a walk.
            let (rules, unloaded) = &mut *cache.try_borrow_mut().ok()?;
            if !std::mem::replace(&mut self.cache_is_current, true) {
                let now = loader::unloaded();
                if std::mem::replace(unloaded, now) != now {
                    rules.clear();
                }
            }
            rules.get(&pc).copied()
        });
        if let Ok(Some(rule)) = cached {
            return Ok(rule);
        }
        // SAFETY: the code has a frame on the stack.
        let rule = decode(cursor, unsafe { unwinder::entries(pc - 1) })?;
        // Another compiler's code may be replaced with no notice, so only a library's rules are kept.
        if loader::Definition::at(pc).is_some() {
            _ = CACHE.try_with(|cache| cache.try_borrow_mut().map(|mut cache| cache.0.insert(pc, rule)));
        } else if rule.is_some_and(|rule| rule.like_ours) {
            return Err(fault(
                cursor,
                "another copy of Tiedown in this process made it, and only that one knows its roots",
            ));
        }
        Ok(rule)
    }
}

pub(super) fn fault(cursor: &Cursor, why: &str) -> Error {
    Error::unsupported(format!("cannot walk past the frame at {:#x}: {why}", cursor.pc()))
}

/// Room for decoding, so that a signal handler may do it.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(gimli::Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// Reads the rule at a cursor from its function's [entries](unwinder::entries). It is none in the outermost frame.
#[cold]
pub(super) fn decode(cursor: &Cursor, entries: Option<(&[u8], usize)>) -> Result<Option<Rule>> {
    let fault = |why: &str| fault(cursor, why);
    let unreadable = |error: gimli::Error| fault(&error.to_string());
    let pc = cursor.pc() - 1;
    let (bytes, offset) = entries.ok_or_else(|| fault("it has no unwind information"))?;
    let mut section = EhFrame::new(bytes, NativeEndian);
    section.set_vendor(arch::VENDOR);
    let bases = BaseAddresses::default().set_eh_frame(bytes.as_ptr().addr() as u64);
    let entry = section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset).map_err(unreadable)?;
    if entry.is_signal_trampoline() {
        return Err(fault("it is a signal handler's, and the code that it interrupted is at no safepoint"));
    }
    let mut context = UnwindContext::<_, OnStack>::new_in();
    let row = entry.unwind_info_for_address(&section, &bases, &mut context, pc as u64).map_err(unreadable)?;

    let address = |register: gimli::Register, offset: i64| {
        Some(Address { register: register.0, offset: offset.try_into().ok()? })
            .filter(|_| Cursor::always_knows(register.0))
    };
    let expression = |expression: &UnwindExpression<usize>| {
        let mut operations = expression.get(&section).ok()?.operations(entry.cie().encoding());
        let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else { return None };
        match (operations.next().ok()?, operations.next().ok()?) {
            (None, _) => address(register, offset).map(Spot::At),
            (Some(Operation::Deref { size: 8, .. }), None) => address(register, offset).map(Spot::StoredAt),
            _ => None,
        }
    };
    let unusual = || fault("its unwind information has a form that compilers do not write");
    let is_pushed = arch::ON_ENTRY.return_address_bytes != 0;
    let column = entry.cie().return_address_register();
    let link = match row.register(gimli::Register(RETURN_ADDRESS)).filter(|_| column.0 != RETURN_ADDRESS) {
        Some(RegisterRule::Offset(offset)) => offset.try_into().ok(),
        _ => None,
    };
    let return_address = match row.register(column) {
        None | Some(RegisterRule::SameValue) if !is_pushed => None,
        None | Some(RegisterRule::Undefined) => return Ok(None),
        Some(RegisterRule::Offset(offset)) => Some(offset.try_into().map_err(|_| unusual())?),
        Some(_) => return Err(unusual()),
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => address(*register, *offset).map(Spot::At),
        CfaRule::Expression(cfa) => expression(cfa),
    };
    let mut saved = [None; CALLEE_SAVED.len()];
    for (spot, register) in saved.iter_mut().zip(CALLEE_SAVED) {
        *spot = match row.register(gimli::Register(register)) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => continue,
            Some(RegisterRule::Offset(offset)) => offset.try_into().ok().map(Spot::FromCfa),
            Some(RegisterRule::Expression(home)) => expression(&home),
            Some(_) => None,
        };
        spot.ok_or_else(unusual)?;
    }
    // Other compilers use the size of a pointer for the factor.
    let like_ours = entry.cie().data_alignment_factor() == unwind::DATA_FACTOR.into() && entry.personality().is_some();
    Ok(Some(Rule {
        cfa: cfa.ok_or_else(unusual)?,
        return_address,
        link,
        saved,
        has_pads: entry.lsda().is_some(),
        like_ours,
    }))
}
