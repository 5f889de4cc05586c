//! One JIT frame: its roots and its deopt values.

use tiedown_mir::{Conv, Error, Result, Type};
use tiedown_statepoint::UNDEFINED;
use tiedown_statepoint::maps::{DeoptValue, Derived, Location, Place, Register, StackMap};

use super::Site;
use super::machine::{Cursor, read, write};

/// A JIT function that is waiting in a call.
#[derive(Clone, Debug)]
pub struct Frame<'a> {
    cursor: Cursor,
    site: Site<'a>,
}

/// A place that refers to an object, together with the pointers that are derived from it.
#[derive(Debug)]
pub struct Root<'a> {
    cursor: &'a Cursor,
    home: usize,
    in_register: bool,
    derived: Derived<'a>,
}

/// A deopt value, as it was when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    /// Its type.
    pub ty: Type,
    /// Its bits, zero-extended.
    pub bits: u128,
}

impl Root<'_> {
    /// The object's address.
    #[inline]
    pub fn get(&self) -> usize {
        read(self.home)
    }

    /// Makes the place refer to `object`, and moves the derived pointers by as much.
    ///
    /// # Safety
    /// When the frame goes on, `object` must be where the object is. No other thread may be using this root.
    #[inline]
    pub unsafe fn set(&self, object: usize) {
        let moved = object.wrapping_sub(self.get());
        // SAFETY: the stack map names these places as references, and the caller promises the new value.
        unsafe {
            write(self.home, object);
            for home in self.derived.clone().map(|place| self.cursor.home(place)) {
                write(home, read(home).wrapping_add(moved));
            }
        }
    }

    /// The pointers that move with this one. They need not point into the object.
    pub fn derived(&self) -> impl Iterator<Item = usize> {
        self.derived.clone().map(|place| read(self.cursor.home(place)))
    }

    /// Whether the function has the reference in a register.
    pub fn in_register(&self) -> bool {
        self.in_register
    }
}

#[inline]
pub(super) fn roots<'a>(cursor: &'a Cursor, site: &Site<'a>) -> Result<impl Iterator<Item = Root<'a>> + use<'a>> {
    let map = site.map.as_ref().filter(|map| map.is_safepoint());
    if map.is_none() && site.table.has_references() {
        let address = site.return_address;
        return Err(Error::new(format!("the call that returns to {address:#x} is a leaf, so its roots are not known")));
    }
    let roots = map.map(StackMap::roots).into_iter().flatten().map(|(base, derived)| Root {
        cursor,
        home: cursor.home(base),
        in_register: matches!(base, Place::Register(_)),
        derived,
    });
    Ok(roots.filter(|root| root.get() != 0 && root.get() != UNDEFINED as usize))
}

fn preserves(site: &Site<'_>, conv: Conv, register: Register) -> bool {
    // SAFETY: the function has a frame on the stack.
    let Some((.., target)) = (unsafe { crate::jit::stack_maps_at(site.start) }) else { return false };
    target.convention(conv).preserved.iter().any(|reg| target.registers().register(reg).dwarf == register)
}

impl<'a> Frame<'a> {
    pub(super) fn new(cursor: Cursor, site: Site<'a>) -> Self {
        Frame { cursor, site }
    }

    /// The address of the function's first instruction.
    pub fn function(&self) -> usize {
        self.site.start
    }

    /// Where the call returns to.
    pub fn return_address(&self) -> usize {
        self.site.return_address
    }

    /// The canonical frame address, which tells the frames of one function apart. Outer frames have higher ones.
    pub fn cfa(&self) -> usize {
        self.cursor.address(self.site.table.frame.cfa)
    }

    /// The call's stack map, with the id that the front end gave it. A leaf call has none, unless it is an invoke.
    pub fn map(&self) -> Option<&StackMap<'a>> {
        self.site.map.as_ref()
    }

    /// Each place that refers to an object, once. Null and undefined references are left out.
    ///
    /// Fails if the function has references and promised that this call would not collect.
    #[inline]
    pub fn roots(&self) -> Result<impl Iterator<Item = Root<'_>>> {
        roots(&self.cursor, &self.site)
    }

    /// The deopt value at `index`. A reference is read from its root, so it is current after a collection.
    ///
    /// Fails if there is no such value, or if it was only live into the call and the callee did not save it.
    pub fn deopt_value(&self, index: usize) -> Result<Value> {
        let found = self.map().and_then(|map| Some((map, map.deopt_values().nth(index)?)));
        let count = self.map().map_or(0, |map| map.deopt_values().len());
        let (map, value) = found.ok_or_else(|| Error::new(format!("there is no deopt value {index}, of {count}")))?;
        self.read(map, index, value)
    }

    /// Every deopt value, in order, as [`deopt_value`](Self::deopt_value) gives it.
    pub fn deopt_values(&self) -> impl Iterator<Item = Result<Value>> {
        let values =
            move |map| StackMap::deopt_values(map).enumerate().map(move |(index, value)| self.read(map, index, value));
        self.map().into_iter().flat_map(values)
    }

    fn read(&self, map: &StackMap<'_>, index: usize, DeoptValue { ty, location }: DeoptValue) -> Result<Value> {
        let width = (ty.lane_bits(Type::I64) * ty.lanes()).min(u128::BITS);
        let bits = match location {
            Location::Stored(Place::Register(register))
                if map.deopt_live_in()
                    && !self.cursor.is_fresh(register)
                    && !preserves(&self.site, map.conv(), register) =>
            {
                return Err(Error::new(format!("deopt value {index} was in a register that the callee did not save")));
            }
            Location::Stored(place) => {
                let home = std::ptr::with_exposed_provenance::<u8>(self.cursor.home(place));
                // SAFETY: the stack map says that these bytes of a live frame hold the value.
                let byte = |at| unsafe { home.add(at as usize).read_volatile() };
                (0..width.div_ceil(8)).rev().fold(0, |bits, at| bits << 8 | u128::from(byte(at)))
            }
            Location::Address(address) => self.cursor.address(address) as u128,
            Location::Constant(bits) => bits as u128,
            Location::Symbol { address, offset, .. } => address.wrapping_add_signed(offset.into()).into(),
            Location::Code(offset) => (self.site.start + offset as usize) as u128,
        };
        Ok(Value { ty, bits: bits & u128::MAX >> (u128::BITS - width) })
    }
}
