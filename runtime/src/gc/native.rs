//! Steps over native frames, using their `.eh_frame`.
//!
//! The system's unwinder tells what a register held but not where it is kept, and a moving collector must write there.
//! So this asks it only for a function's entry, and keeps the decoded rule of each return address.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, NativeEndian, Operation, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection,
};
use tiedown_mir::{Error, FastMap, Result};
use tiedown_statepoint::maps::Address;

use super::machine::{CALLEE_SAVED, Cursor, RETURN_ADDRESS, read};

unsafe extern "C" {
    /// The frame description entry that covers `pc`, or null. `bases` gets the text, data and function addresses.
    fn _Unwind_Find_FDE(pc: *const c_void, bases: *mut [usize; 3]) -> *const u8;
}

/// An address in a frame. Compilers need the last two forms for frames that they realign.
#[derive(Clone, Copy)]
enum Spot {
    FromCfa(i32),
    At(Address),
    StoredAt(Address),
}

#[derive(Clone, Copy)]
enum Rule {
    Outermost,
    Called { cfa: Spot, saved: [Option<Spot>; CALLEE_SAVED.len()] },
}

thread_local! {
    /// The rules by return address, and how many libraries had been unloaded when they were read.
    static CACHE: RefCell<(FastMap<usize, Rule>, u64)> = RefCell::default();
}

/// One walk's access to the rules.
#[derive(Debug, Default)]
pub(super) struct Rules {
    cache_is_current: bool,
}

impl Rules {
    /// Moves from a native frame to its caller.
    pub(super) fn leave(&mut self, cursor: &mut Cursor) -> Result<()> {
        let Rule::Called { cfa, saved } = self.rule(cursor.pc())? else {
            cursor.finish();
            return Ok(());
        };
        let locate = |spot, cfa: usize| match spot {
            Spot::FromCfa(offset) => cfa.wrapping_add_signed(offset as isize),
            Spot::At(address) => cursor.address(address),
            Spot::StoredAt(address) => read(cursor.address(address)),
        };
        let cfa = locate(cfa, 0);
        let homes = saved.map(|spot| spot.map(|spot| locate(spot, cfa)));
        cursor.step(cfa, CALLEE_SAVED.into_iter().zip(homes).filter_map(|(register, home)| Some((register, home?))));
        Ok(())
    }

    fn rule(&mut self, pc: usize) -> Result<Rule> {
        let cached = CACHE.try_with(|cache| {
            let (rules, unloaded) = &mut *cache.borrow_mut();
            if !std::mem::replace(&mut self.cache_is_current, true) {
                let now = libraries_unloaded();
                if std::mem::replace(unloaded, now) != now {
                    rules.clear();
                }
            }
            if let Some(&rule) = rules.get(&pc) {
                return Ok(rule);
            }
            let rule = decode(pc)?;
            // Another compiler's code may be replaced with no notice.
            rules.extend(is_in_library(pc).then_some((pc, rule)));
            Ok(rule)
        });
        cached.unwrap_or_else(|_thread_is_ending| decode(pc))
    }
}

fn libraries_unloaded() -> u64 {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _size: usize, count: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `count` is the caller's `u64`.
        unsafe { *count.cast::<u64>() = (*info).dlpi_subs };
        1
    }
    let mut count = 0u64;
    // SAFETY: `first` writes only `count`.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    count
}

fn is_in_library(pc: usize) -> bool {
    // SAFETY: `dladdr` takes any address, and only writes the record.
    unsafe { libc::dladdr(ptr::without_provenance(pc), MaybeUninit::uninit().as_mut_ptr()) != 0 }
}

/// The bytes from the common entry to the end of the entry that covers `pc`, and where in them the latter starts.
fn entries(pc: usize) -> Option<(&'static [u8], usize)> {
    // SAFETY: the look-up takes any address. An entry starts with its length, then the distance from that second field
    // back to its common entry in the same section. The code is running, so the section stays mapped while it is read.
    unsafe {
        let entry = _Unwind_Find_FDE(ptr::without_provenance(pc), &mut [0; 3]);
        let [length, back] = (!entry.is_null()).then(|| entry.cast::<[u32; 2]>().read_unaligned())?;
        let offset = (back as usize).checked_sub(4)?;
        Some((std::slice::from_raw_parts(entry.sub(offset), offset + 4 + length as usize), offset))
    }
}

#[cold]
fn decode(return_address: usize) -> Result<Rule> {
    let fault = |why: &str| Error::new(format!("cannot walk past the native frame at {return_address:#x}: {why}"));
    let unreadable = |error: gimli::Error| fault(&error.to_string());
    let pc = return_address - 1;
    let (bytes, offset) = entries(pc).ok_or_else(|| fault("it has no unwind information"))?;
    let section = EhFrame::new(bytes, NativeEndian);
    let bases = BaseAddresses::default().set_eh_frame(bytes.as_ptr().addr() as u64);
    let entry = section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset).map_err(unreadable)?;
    if entry.is_signal_trampoline() {
        return Err(fault("it is a signal handler's, and the code that it interrupted is at no safepoint"));
    }
    let mut context = UnwindContext::new();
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
    match row.register(gimli::Register(RETURN_ADDRESS)) {
        None | Some(RegisterRule::Undefined) => return Ok(Rule::Outermost),
        Some(RegisterRule::Offset(-8)) => {}
        Some(_) => return Err(unusual()),
    }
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
    Ok(Rule::Called { cfa: cfa.ok_or_else(unusual)?, saved })
}
