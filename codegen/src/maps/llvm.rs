//! The `.llvm_stackmaps` section, version 3, for runtimes that were written for LLVM.

use tiedown_mir::{Conv, Error, FastMap, FastSet, Result, Symbol, Target};

use super::{Address, Location, Place, StackMap, StackMaps};

const VERSION: u32 = 3;

#[derive(Clone, Copy)]
enum Kind {
    Register = 1,
    Direct,
    Indirect,
    Constant,
    ConstantIndex,
}

/// A pointer in the section, to be relocated with the target's
/// [`pointer_reloc`](tiedown_mir::target::Abi::pointer_reloc).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SectionReloc {
    /// Where it is in the section.
    pub offset: u64,
    /// Whose address it is.
    pub symbol: Symbol,
    /// Added to the address.
    pub addend: i64,
    /// It is an address in the code that the maps describe, even where another definition takes the symbol's place.
    pub own_code: bool,
}

/// What a 64-bit field's number is added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Origin {
    Zero,
    Symbol(Symbol),
    OwnCode(Symbol),
}

/// A finished section, which needs an alignment of 8.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SectionBytes {
    /// The contents.
    pub bytes: Vec<u8>,
    /// The addresses in them.
    pub relocs: Vec<SectionReloc>,
}

/// Collects the stack maps of an object file's functions in LLVM's format.
#[derive(Debug)]
pub struct LlvmSection {
    word: u16,
    return_address_bytes: u32,
    /// Each with its frame size and its number of records.
    functions: Vec<(Symbol, u64, u64)>,
    constants: Vec<(Origin, i64)>,
    constant_numbers: FastMap<(Origin, i64), usize>,
    records: Vec<u8>,
}

/// LLVM's number for a convention.
fn convention_id(conv: Conv) -> i64 {
    match conv {
        Conv::C => 0,
        Conv::PreserveAll => 15,
        Conv::Tail => 18,
        Conv::PreserveNone => 21,
    }
}

impl LlvmSection {
    /// An empty section for this target.
    pub fn new(target: &dyn Target) -> Self {
        let abi = target.abi();
        LlvmSection {
            word: abi.word.bytes(abi.word) as u16,
            return_address_bytes: abi.return_address_bytes,
            functions: Vec::new(),
            constants: Vec::new(),
            constant_numbers: FastMap::default(),
            records: Vec::new(),
        }
    }

    /// Adds a record for each safepoint of a function. Fails if one has more locations than the format can count.
    pub fn add(&mut self, function: Symbol, maps: &StackMaps) -> Result<()> {
        let Some(table) = maps.table() else { return Ok(()) };
        let mut count = 0;
        for map in table.maps().filter(StackMap::is_safepoint) {
            self.record(function, &map)?;
            count += 1;
        }
        if count != 0 {
            let size = table.frame.size.map_or(u64::MAX, |size| size.saturating_sub(self.return_address_bytes).into());
            self.functions.push((function, size, count));
        }
        Ok(())
    }

    fn record(&mut self, function: Symbol, map: &StackMap<'_>) -> Result<()> {
        let start = self.records.len();
        self.records.extend(map.id.to_le_bytes());
        self.records.extend(map.return_offset.to_le_bytes());
        self.records.extend([0; 4]);
        let flags = i64::from(map.gc_transition()) | i64::from(map.deopt_live_in()) << 1;
        // LLVM lists the values of the outermost inlined call first.
        let callers: Vec<_> = std::iter::successors(map.caller(), StackMap::caller).collect();
        let values = || callers.iter().rev().chain([map]).map(StackMap::deopt_values);
        for number in [convention_id(map.conv()), flags, values().map(|values| values.len() as i64).sum()] {
            self.constant(Origin::Zero, number);
        }
        let word_type = tiedown_mir::Type::int(8 * u32::from(self.word)).unwrap_or(tiedown_mir::Type::I64);
        for value in values().flatten() {
            match value.location {
                Location::Stored(place) => self.place(place, value.ty.bytes(word_type) as u16),
                Location::Address(Address { register, offset }) => {
                    self.location(Kind::Direct, self.word, register, offset)
                }
                Location::Constant(bits) => self.constant(Origin::Zero, bits),
                Location::Symbol { symbol, offset, .. } => self.constant(Origin::Symbol(symbol), offset.into()),
                Location::Code(offset) => self.constant(Origin::OwnCode(function), offset.into()),
            }
        }
        for (base, derived) in map.value_roots() {
            let size = if derived.is_base_compressed() { 4 } else { self.word };
            for pointer in std::iter::once(base).chain(derived) {
                self.place(base, size);
                self.place(pointer, size);
            }
        }
        // LLVM names a whole stack object, and leaves its layout to the runtime.
        let mut objects = FastSet::default();
        for Address { register, offset } in map.slot_objects().filter(|&object| objects.insert(object)) {
            self.location(Kind::Direct, self.word, register, offset);
        }
        let count = (self.records.len() - start - 16) / 12;
        let Ok(count) = u16::try_from(count) else {
            self.records.truncate(start);
            return Err(Error::limit(format!("a safepoint has {count} locations, but .llvm_stackmaps holds 65535")));
        };
        self.records[start + 14..start + 16].copy_from_slice(&count.to_le_bytes());
        // Padding, no live-out registers, and padding again.
        self.records.resize(self.records.len().next_multiple_of(8) + 8, 0);
        Ok(())
    }

    #[inline]
    fn location(&mut self, kind: Kind, size: u16, register: u16, offset: i32) {
        let mut bytes = [0; 12];
        bytes[0] = kind as u8;
        bytes[2..4].copy_from_slice(&size.to_le_bytes());
        bytes[4..6].copy_from_slice(&register.to_le_bytes());
        bytes[8..].copy_from_slice(&offset.to_le_bytes());
        self.records.extend_from_slice(&bytes);
    }

    #[inline]
    fn place(&mut self, place: Place, size: u16) {
        match place {
            Place::Register(register) => self.location(Kind::Register, size, register, 0),
            Place::Memory(Address { register, offset }) => self.location(Kind::Indirect, size, register, offset),
        }
    }

    fn constant(&mut self, origin: Origin, bits: i64) {
        if let (Origin::Zero, Ok(small)) = (origin, i32::try_from(bits)) {
            return self.location(Kind::Constant, 8, 0, small);
        }
        let number = *self.constant_numbers.entry((origin, bits)).or_insert(self.constants.len());
        self.constants.extend((number == self.constants.len()).then_some((origin, bits)));
        self.location(Kind::ConstantIndex, 8, 0, number as i32);
    }

    /// The section, unless no function had a safepoint.
    pub fn finish(mut self) -> Option<SectionBytes> {
        if self.functions.is_empty() {
            return None;
        }
        let (mut bytes, mut relocs) = (Vec::new(), Vec::new());
        let records: u64 = self.functions.iter().map(|&(_, _, count)| count).sum();
        let header = [VERSION, self.functions.len() as u32, self.constants.len() as u32, records as u32];
        bytes.extend(header.into_iter().flat_map(u32::to_le_bytes));
        let functions = self.functions.iter();
        let fields = functions.flat_map(|&(symbol, size, count)| {
            [(Origin::OwnCode(symbol), 0), (Origin::Zero, size as i64), (Origin::Zero, count as i64)]
        });
        for (origin, number) in fields.chain(self.constants) {
            if let Origin::Symbol(symbol) | Origin::OwnCode(symbol) = origin {
                let own_code = matches!(origin, Origin::OwnCode(_));
                relocs.push(SectionReloc { offset: bytes.len() as u64, symbol, addend: number, own_code });
            }
            bytes.extend(if origin == Origin::Zero { number } else { 0 }.to_le_bytes());
        }
        // The records may be many megabytes, so they stay in their buffer.
        self.records.splice(..0, bytes);
        Some(SectionBytes { bytes: self.records, relocs })
    }
}
