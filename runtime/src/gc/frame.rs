//! One JIT frame: its roots and its deopt values.

use tiedown_codegen::maps::{self, DeoptValue, Derived, Location, Place, StackMap};
use tiedown_mir::{Conv, Error, Result, Type};

use super::Compression;
use super::cursor::{Cursor, read, write};
use super::frames::{Site, Stop};

/// A JIT function that is waiting in a call, has faulted, or is waiting to be defined.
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
    derived: Option<Derived<'a>>,
    /// If it is a `ref32`.
    compression: Option<Compression>,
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
    /// The object's address, also if the reference is compressed.
    #[inline]
    pub fn get(&self) -> usize {
        let word = read(self.home);
        self.compression.map_or(word, |form| form.decompress(word as u32))
    }

    /// Makes the place refer to `object`, and moves the derived pointers by as much.
    ///
    /// # Safety
    /// When the frame goes on, `object` must be where the object is. No other thread may be using this root.
    #[inline]
    pub unsafe fn set(&self, object: usize) {
        if let Some(form) = self.compression {
            // SAFETY: as below. The rest of the word stays as it is.
            return unsafe { write(self.home, read(self.home) >> 32 << 32 | form.compress(object) as usize) };
        }
        let moved = object.wrapping_sub(self.get());
        // SAFETY: the stack map names these places as references, and the caller promises the new value.
        unsafe {
            write(self.home, object);
            for home in self.derived_homes() {
                write(home, read(home).wrapping_add(moved));
            }
        }
    }

    /// The pointers that move with this one. They need not point into the object.
    pub fn derived(&self) -> impl Iterator<Item = usize> {
        self.derived_homes().map(read)
    }

    #[inline]
    fn derived_homes(&self) -> impl Iterator<Item = usize> {
        let mut derived = self.derived.clone();
        std::iter::from_fn(move || derived.as_mut()?.next()).filter_map(|place| self.cursor.home(place))
    }

    /// Whether the place holds a `ref32`.
    pub fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    /// Whether the function has the reference in a register.
    pub fn in_register(&self) -> bool {
        self.in_register
    }
}

/// The roots that are in a stack map, or else those that are arguments.
pub(super) struct Roots<'a> {
    cursor: &'a Cursor,
    mapped: Option<maps::Roots<'a>>,
    /// Each with whether it is compressed.
    arguments: Vec<(Place, bool)>,
    site: &'a Site<'a>,
}

impl<'a> Roots<'a> {
    #[inline(always)]
    pub(super) fn new(cursor: &'a Cursor, site: &'a Site<'a>) -> Result<Self> {
        let Some(map) = site.map().filter(|map| map.is_safepoint()) else {
            return Ok(Roots { cursor, mapped: None, arguments: without_map(site)?, site });
        };
        if !cursor.pinned_within.is_empty() || map.conv() == Conv::PreserveAll {
            check_registers(cursor, site, map)?;
        }
        Ok(Roots { cursor, mapped: Some(map.roots()), arguments: Vec::new(), site })
    }
}

impl<'a> Iterator for Roots<'a> {
    type Item = Root<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Root<'a>> {
        loop {
            let ((base, is_compressed), derived) = match &mut self.mapped {
                Some(mapped) => {
                    mapped.next().map(|(base, derived)| ((base, derived.is_base_compressed()), Some(derived)))?
                }
                None => (self.arguments.pop()?, None),
            };
            let Some(home) = self.cursor.home(base) else { continue };
            // A JIT takes no function or signature with a `ref32` until it has been told its form.
            let compression = if is_compressed { self.site.compression() } else { None };
            let root = Root {
                cursor: self.cursor,
                home,
                in_register: matches!(base, Place::Register(_)),
                derived,
                compression,
            };
            if root.get() != 0 {
                return Some(root);
            }
        }
    }
}

/// The roots of a frame that is at no safepoint.
fn without_map(site: &Site<'_>) -> Result<Vec<(Place, bool)>> {
    let address = site.return_address;
    let why = match site.stop {
        Stop::Call { body, .. } if body.has_references => "is a leaf",
        Stop::Fault { body, .. } if body.has_references && body.trap_at(address - 1).is_none() => {
            "is neither in its function nor stands for a fault with a trap code"
        }
        Stop::Call { .. } | Stop::Fault { .. } => return Ok(Vec::new()),
        Stop::Waiting(callee) => return callee.reference_arguments(),
    };
    Err(Error::unsupported(format!("the call that returns to {address:#x} {why}, so its roots are not known")))
}

/// Fails if a root is in a register that cannot be updated.
fn check_registers(cursor: &Cursor, site: &Site<'_>, map: &StackMap<'_>) -> Result<()> {
    for place in map.roots().flat_map(|(base, derived)| derived.chain([base])) {
        let why = match place {
            Place::Register(register) if cursor.pinned_within.contains(register) => {
                "an inner function pins: pin it in both"
            }
            _ if cursor.home(place).is_none() && !cursor.faulted => "its callee did not save: their conventions differ",
            _ => continue,
        };
        let address = site.return_address;
        return Err(Error::unsupported(format!(
            "the call that returns to {address:#x} has a reference in a register that {why}"
        )));
    }
    Ok(())
}

impl<'a> Frame<'a> {
    pub(super) fn new(cursor: Cursor, site: Site<'a>) -> Self {
        Frame { cursor, site }
    }

    /// The address of the function's first instruction, or of its stub while it has none.
    pub fn function(&self) -> usize {
        self.site.start
    }

    /// Where the call returns to.
    pub fn return_address(&self) -> usize {
        self.site.return_address
    }

    /// The canonical frame address, which tells the frames of one function apart. Outer frames have higher ones.
    pub fn cfa(&self) -> usize {
        match &self.site.stop {
            Stop::Call { table, .. } => self.cursor.address(table.frame.cfa),
            Stop::Fault { rule, .. } => rule.cfa(&self.cursor),
            Stop::Waiting(_) => self.cursor.sp(),
        }
    }

    /// Whether the function was inlined into that of the next frame. The two then have one machine frame, whose roots
    /// come with the innermost, but each has its own [map](Self::map) and deopt values.
    pub fn is_inlined(&self) -> bool {
        self.map().is_some_and(|map| map.caller().is_some())
    }

    /// The call's stack map, with the id that the front end gave it. A leaf call has none, unless it is an invoke.
    pub fn map(&self) -> Option<&StackMap<'a>> {
        self.site.map()
    }

    /// Each place that refers to an object, once. Null is left out. A function that faulted has none, since it
    /// cannot go on.
    ///
    /// Fails if the function has references and promised that this call would not collect.
    #[inline]
    pub fn roots(&self) -> Result<impl Iterator<Item = Root<'_>>> {
        Roots::new(&self.cursor, &self.site)
    }

    /// The deopt value at `index`. A reference is read from its root, so it is current after a collection.
    ///
    /// Fails if there is no such value, or if it was only live into the call and the callee did not save it.
    pub fn deopt_value(&self, index: usize) -> Result<Value> {
        let found = self.map().and_then(|map| Some((map, map.deopt_values().nth(index)?)));
        let count = self.map().map_or(0, |map| map.deopt_values().len());
        let (map, value) =
            found.ok_or_else(|| Error::misuse(format!("there is no deopt value {index}, of {count}")))?;
        self.read(map, index, value)
    }

    /// Every deopt value, in order, as [`deopt_value`](Self::deopt_value) gives it.
    pub fn deopt_values(&self) -> impl Iterator<Item = Result<Value>> {
        let values =
            move |map| StackMap::deopt_values(map).enumerate().map(move |(index, value)| self.read(map, index, value));
        self.map().into_iter().flat_map(values)
    }

    fn survives(&self, map: &StackMap<'_>, place: Place) -> bool {
        let (Place::Register(register), Stop::Call { body, .. }) = (place, &self.site.stop) else { return true };
        !map.deopt_live_in() || self.cursor.is_fresh(register) || body.preserved_by(map.conv()).contains(register)
    }

    fn read(&self, map: &StackMap<'_>, index: usize, DeoptValue { ty, location }: DeoptValue) -> Result<Value> {
        let width = (ty.lane_bits(Type::I64) * ty.lanes()).min(u128::BITS);
        let bits = match location {
            Location::Stored(place) => {
                let lost = || {
                    Error::unsupported(format!("deopt value {index} was in a register that the callee did not save"))
                };
                let home = self.cursor.home(place).filter(|_| self.survives(map, place)).ok_or_else(lost)?;
                let home = std::ptr::with_exposed_provenance::<u8>(home);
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
