//! Reads a table in place, with no allocation.

use std::ops::Range;

use tiedown_mir::{Conv, Reach, Scalar, Symbol, Type};

use super::bytes::{Reader, little_endian};
use super::{
    Address, COMPRESSED_FOLLOW, DERIVED_FOLLOW, DeoptValue, GROUP, HAS_OFFSET, Location, Place, Register, SYMBOL_BYTES,
    VERSION_WITH_CALLERS, flag, kind, shape,
};

/// A function's frame, as it is during every call.
#[derive(Clone, Copy, Debug)]
pub struct FrameLayout<'a> {
    /// The canonical frame address (CFA): the stack pointer just before the call that made this frame.
    pub cfa: Address,
    /// The bytes from the CFA down to the stack pointer, unless they vary.
    pub size: Option<u32>,
    /// The bytes in a pointer.
    pub word: u8,
    registers: &'a [u8],
    offsets: Reader<'a>,
}

impl<'a> FrameLayout<'a> {
    /// The registers whose caller's values are in the frame, each with its offset from the CFA.
    #[inline]
    pub fn saved(&self) -> impl Iterator<Item = (Register, i32)> + use<'a> {
        let (mut offsets, word) = (self.offsets, i32::from(self.word));
        // The first is often just below a return address.
        let mut offset = -word;
        self.registers.iter().filter_map(move |&entry| {
            offset = if entry & HAS_OFFSET == 0 { offset.wrapping_sub(word) } else { offsets.get_signed()? };
            (offset != 0).then_some(((entry & !HAS_OFFSET).into(), offset))
        })
    }
}

/// What turns place numbers into places.
#[derive(Clone, Copy, Debug)]
pub(super) struct Places<'a> {
    registers: &'a [u8],
    spills: Address,
    word: u8,
}

impl Places<'_> {
    #[inline]
    pub(super) fn place(&self, number: u32) -> Option<Place> {
        match self.registers.get(number as usize) {
            Some(&register) => Some(Place::Register((register & !HAS_OFFSET).into())),
            None => self.spill((number - self.registers.len() as u32).checked_mul(self.word.into())?),
        }
    }

    #[inline]
    fn spill(&self, offset: u32) -> Option<Place> {
        Some(Place::Memory(Address { offset: self.spills.offset.checked_add_unsigned(offset)?, ..self.spills }))
    }
}

/// A function's table with its header decoded.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a> {
    /// The frame.
    pub frame: FrameLayout<'a>,
    version: u8,
    shape: u8,
    places: Places<'a>,
    usual_id: u64,
    symbols: &'a [u8],
    symbols_at: usize,
    widths: [usize; 3],
    len: usize,
    rows: &'a [u8],
    records: &'a [u8],
}

pub(super) fn symbol(entry: &[u8]) -> (Symbol, u64) {
    let handle = little_endian(&entry[..4]) as usize;
    (Symbol::new(handle >> 2, Reach::ALL[(handle & 3) % Reach::ALL.len()]), little_endian(&entry[4..]))
}

fn address(input: &mut Reader<'_>) -> Option<Address> {
    Some(Address { register: input.get()?, offset: input.get_signed()? })
}

/// A stack object, and the address of a root in it. A damaged entry is left unread.
fn slot(slots: &mut Reader<'_>) -> Option<(Address, Address)> {
    let mut input = *slots;
    let object = address(&mut input)?;
    let root = Address { offset: object.offset.checked_add(input.get_signed()?)?, ..object };
    *slots = input;
    Some((object, root))
}

impl<'a> Table<'a> {
    #[inline]
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Reader(bytes);
        let &[version, shape, widths] = input.take(3)? else { return None };
        let has = |bit| shape & bit != 0;
        let word = if has(shape::WIDE) { 8 } else { 4 };
        let cfa = address(&mut input)?;
        let size = if has(shape::SIZE) { input.get()? } else { cfa.offset as u32 };
        let spills = if has(shape::SPILLS) { address(&mut input)? } else { Address { offset: 0, ..cfa } };
        let registers = input.get().and_then(|len| input.take(len))?;
        let offsets = input;
        for _ in registers.iter().filter(|&entry| entry & HAS_OFFSET != 0) {
            input.get_signed::<i32>()?;
        }
        let usual_id = if has(shape::ID) { input.get()? } else { 0 };
        let symbol_count: u32 = if has(shape::SYMBOLS) { input.get()? } else { 0 };
        let symbols_at = bytes.len() - input.0.len();
        let symbols = input.take((symbol_count as usize).checked_mul(SYMBOL_BYTES)?)?;
        let widths = [1 + (widths & 3), widths >> 2 & 7, widths >> 5].map(usize::from);
        let len: usize = input.get()?;
        let rows = input.take(len.checked_mul(widths.iter().sum())?)?;
        let frame = FrameLayout { cfa, size: (!has(shape::DYNAMIC)).then_some(size), word, registers, offsets };
        let places = Places { registers, spills, word };
        Some(Table {
            frame,
            version,
            shape,
            places,
            usual_id,
            symbols,
            symbols_at,
            widths,
            len,
            rows,
            records: input.0,
        })
    }

    pub(super) fn symbol_bytes(&self) -> Range<usize> {
        self.symbols_at..self.symbols_at + self.symbols.len()
    }

    /// Whether the function handles references. If so, objects must not move during one of its leaf calls.
    pub fn has_references(&self) -> bool {
        self.shape & shape::REFERENCES != 0
    }

    /// Whether any call is a statepoint. They all are in a function with references or deopt state.
    pub fn has_statepoints(&self) -> bool {
        self.shape & shape::STATEPOINTS != 0
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn cell(&self, row: usize, column: usize) -> u64 {
        let start = row * self.widths.iter().sum::<usize>() + self.widths[..column].iter().sum::<usize>();
        little_endian(&self.rows[start..start + self.widths[column]])
    }

    /// The map of the call that returns to this offset in the function, by binary search.
    #[inline]
    pub fn find(&self, return_offset: u32) -> Option<StackMap<'a>> {
        let (mut low, mut high) = (0, self.len);
        while low < high {
            let middle = low.midpoint(high);
            match self.cell(middle, 0).cmp(&return_offset.into()) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => return self.row(middle),
            }
        }
        None
    }

    /// Every map, in the order of return offsets.
    pub fn maps(&self) -> impl Iterator<Item = StackMap<'a>> + use<'a> {
        let table = *self;
        (0..self.len).filter_map(move |row| table.row(row))
    }

    #[inline]
    pub(super) fn row(&self, row: usize) -> Option<StackMap<'a>> {
        let record = |cell: u64| match usize::try_from(cell).ok()? {
            0 => Some(Reader(&[0])),
            at => self.records.get(at - 1..).map(Reader),
        };
        let mut extras = record(self.cell(row, 2))?;
        let first: u32 = extras.get()?;
        let (left, flags) = (first >> 1, if first & 1 != 0 { extras.byte()? } else { 0 });
        let id = if flags & flag::ID != 0 { extras.get()? } else { self.usual_id };
        let pad = if flags & flag::PAD != 0 { Some(extras.get()?) } else { None };
        let slots = Reader(if flags & flag::SLOTS != 0 { extras.get().and_then(|len| extras.take(len))? } else { &[] });
        let (places, cell) = (self.places, self.cell(row, 1));
        let roots = match cell & 1 {
            0 => Roots { input: record(cell >> 1)?, slots, places, bits: 0, next_group: 0, part: Part::Bitmap },
            _ => {
                Roots { input: Reader(&[]), slots, places, bits: (cell >> 1) as u8, next_group: GROUP, part: Part::End }
            }
        };
        Some(StackMap {
            return_offset: self.cell(row, 0) as u32,
            id,
            pad,
            flags,
            callers: if self.version >= VERSION_WITH_CALLERS && self.cell(row, 2) != 0 { None } else { Some(0) },
            roots,
            deopt: DeoptValues { input: extras, left, places, symbols: self.symbols },
        })
    }
}

/// What is known about one call.
#[derive(Clone, Debug)]
pub struct StackMap<'a> {
    /// The offset in the function that the call returns to.
    pub return_offset: u32,
    /// The front end's name for the call.
    pub id: u64,
    /// The offset of an invoke's pad.
    pub pad: Option<u32>,
    flags: u8,
    /// How many inlined calls follow the deopt values, unless that is written after them.
    callers: Option<u32>,
    roots: Roots<'a>,
    deopt: DeoptValues<'a>,
}

impl<'a> StackMap<'a> {
    /// Whether objects may move during the call.
    pub fn is_safepoint(&self) -> bool {
        self.flags & flag::LEAF == 0
    }

    /// Whether the call leaves managed code, so that no root is in a register.
    pub fn gc_transition(&self) -> bool {
        self.flags & flag::TRANSITION != 0
    }

    /// Whether deopt values that are not references hold only on entry to the callee.
    pub fn deopt_live_in(&self) -> bool {
        self.flags & flag::LIVE_IN != 0
    }

    /// The callee's convention.
    pub fn conv(&self) -> Conv {
        Conv::ALL[usize::from(self.flags >> flag::CONV_SHIFT)]
    }

    /// Each place that holds a base, with the places of the pointers derived from it. No place comes twice.
    #[inline]
    pub fn roots(&self) -> Roots<'a> {
        self.roots.clone()
    }

    /// The roots that are not in stack objects.
    pub(super) fn value_roots(&self) -> Roots<'a> {
        Roots { slots: Reader::default(), ..self.roots() }
    }

    /// For each of the other roots, where its object starts.
    pub(super) fn slot_objects(&self) -> impl Iterator<Item = Address> + use<'a> {
        let mut slots = self.roots.slots;
        std::iter::from_fn(move || slot(&mut slots).map(|(object, _)| object))
    }

    /// If this call lies in an inlined one, that call's map, with its own id and deopt values. It has no roots and no pad:
    /// the innermost map has those of the whole machine frame.
    #[inline]
    pub fn caller(&self) -> Option<StackMap<'a>> {
        if self.callers == Some(0) { None } else { self.read_caller().flatten() }
    }

    /// The same, where the outer `None` is for damage.
    fn read_caller(&self) -> Option<Option<StackMap<'a>>> {
        let mut deopt = self.deopt.clone();
        (deopt.by_ref().count() == self.deopt.len()).then_some(())?;
        let count = self.callers.or_else(|| deopt.input.get())?;
        let Some(callers) = count.checked_sub(1) else { return Some(None) };
        let id = deopt.input.get()?;
        deopt.left = deopt.input.get()?;
        let roots = Roots { slots: Reader::default(), bits: 0, part: Part::End, ..self.roots() };
        Some(Some(StackMap { id, pad: None, callers: Some(callers), roots, deopt, ..*self }))
    }

    /// Whether all of its deopt values can be read, and all of its callers'.
    pub(super) fn has_whole_state(&self) -> bool {
        std::iter::successors(Some(self.read_caller()), |map| Some(map.as_ref()?.as_ref()?.read_caller()))
            .all(|map| map.is_some())
    }

    /// The deopt values that the front end gave the call, in order.
    #[inline]
    pub fn deopt_values(&self) -> DeoptValues<'a> {
        self.deopt.clone()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Bitmap,
    Compressed,
    Derived,
    End,
}

/// See [`StackMap::roots`].
#[derive(Clone, Debug)]
pub struct Roots<'a> {
    input: Reader<'a>,
    slots: Reader<'a>,
    places: Places<'a>,
    /// What is left of the group before `next_group`.
    bits: u8,
    next_group: u32,
    part: Part,
}

impl Roots<'_> {
    /// Whether the iterator stopped at the proper end of its record.
    pub(super) fn is_finished(&self) -> bool {
        self.part == Part::End && self.bits == 0 && self.slots.0.is_empty()
    }
}

impl<'a> Iterator for Roots<'a> {
    type Item = (Place, Derived<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let places = self.places;
        while self.bits == 0 {
            if self.part == Part::End {
                let root = if self.slots.0.is_empty() { return None } else { slot(&mut self.slots)?.1 };
                return Some((Place::Memory(root), Derived { input: Reader::default(), places, is_compressed: false }));
            }
            match (self.part, self.input.get::<u32>()?) {
                (Part::Bitmap, COMPRESSED_FOLLOW) => (self.part, self.next_group) = (Part::Compressed, 0),
                (Part::Bitmap | Part::Compressed, DERIVED_FOLLOW) => self.part = Part::Derived,
                (_, 0) => self.part = Part::End,
                (Part::Derived, len) => {
                    let mut input = Reader(self.input.take(len as usize)?);
                    return Some((places.place(input.get()?)?, Derived { input, places, is_compressed: false }));
                }
                (_, entry) => {
                    self.bits = entry as u8 & 0x7f;
                    self.next_group = self.next_group.checked_add((1 + (entry >> GROUP)) * GROUP)?;
                }
            }
        }
        let number = self.next_group - GROUP + self.bits.trailing_zeros();
        self.bits &= self.bits - 1;
        let is_compressed = self.part == Part::Compressed;
        Some((places.place(number)?, Derived { input: Reader::default(), places, is_compressed }))
    }
}

/// The places of the pointers that move with one base.
#[derive(Clone, Debug)]
pub struct Derived<'a> {
    input: Reader<'a>,
    places: Places<'a>,
    is_compressed: bool,
}

impl Derived<'_> {
    /// Whether the base is a `ref32`, in the low 32 bits of its place. No pointer moves with such a one.
    #[inline]
    pub fn is_base_compressed(&self) -> bool {
        self.is_compressed
    }

    pub(super) fn bytes_left(&self) -> usize {
        self.input.0.len()
    }
}

impl Iterator for Derived<'_> {
    type Item = Place;

    #[inline]
    fn next(&mut self) -> Option<Place> {
        self.places.place(self.input.get()?)
    }
}

/// See [`StackMap::deopt_values`].
#[derive(Clone, Debug)]
pub struct DeoptValues<'a> {
    input: Reader<'a>,
    left: u32,
    places: Places<'a>,
    symbols: &'a [u8],
}

impl Iterator for DeoptValues<'_> {
    type Item = DeoptValue;

    fn next(&mut self) -> Option<DeoptValue> {
        self.left = self.left.checked_sub(1)?;
        let input = &mut self.input;
        let tag = input.byte()?;
        let scalar = Type::of(*Scalar::ALL.get(usize::from(tag & 15))?);
        let ty = if tag & kind::VECTOR != 0 { scalar.vector(input.get()?) } else { scalar };
        let location = match tag >> 4 & 7 {
            kind::REGISTER => Location::Stored(Place::Register(input.get()?)),
            kind::SPILL => Location::Stored(self.places.spill(input.get()?)?),
            kind::ADDRESS => Location::Address(address(input)?),
            kind::CONSTANT => Location::Constant(input.get_signed()?),
            kind::SYMBOL => {
                let (symbol, address) = symbol(self.symbols.chunks_exact(SYMBOL_BYTES).nth(input.get()?)?);
                Location::Symbol { symbol, address, offset: input.get_signed()? }
            }
            kind::CODE => Location::Code(input.get()?),
            _ => return None,
        };
        Some(DeoptValue { ty, location })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left as usize, Some(self.left as usize))
    }
}

impl ExactSizeIterator for DeoptValues<'_> {}
