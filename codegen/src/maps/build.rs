//! Makes a function's table from its allocated calls.

use std::hash::BuildHasher;
use std::ops::Range;

use tiedown_mir::code::CallRecord;
use tiedown_mir::entities::EntityRef;
use tiedown_mir::{
    CallParts, Code, Error, FastHasher, FastMap, MachineFunction, Operand, PReg, RegSet, RegisterFile, Result,
    Safepoint, Symbol, Target, Type,
};

use super::bytes::{put, put_signed};
use super::{
    COMPRESSED_FOLLOW, DERIVED_FOLLOW, GROUP, HAS_OFFSET, Register, StackMaps, UNDEFINED, VERSION,
    VERSION_WITH_CALLERS, VERSION_WITH_COMPRESSED, VERSION_WITH_SLOTS, flag, kind, shape,
};

/// Makes [`StackMaps`], keeping its buffers between functions.
#[derive(Debug, Default)]
pub struct MapBuilder {
    rows: Vec<[u32; 3]>,
    records: Vec<u8>,
    /// Earlier records, by their hash.
    known: FastMap<u64, Range<usize>>,
    symbols: Vec<Symbol>,
    symbol_numbers: FastMap<Symbol, u32>,
    /// For each place number, what the safepoint at hand has there.
    held: Vec<Held>,
    bases: Vec<u32>,
    compressed: Vec<u32>,
    /// Each derived pointer's place, after its base's.
    derived: Vec<(u32, u32)>,
    list: Vec<u8>,
    registers: Vec<u8>,
    offsets: Vec<u8>,
    out: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Held {
    Nothing,
    Base,
    /// A derived pointer, or a base that is listed with its derived pointers.
    Listed,
}

/// What the safepoints of a function have in common.
struct Common<'a> {
    f: &'a MachineFunction,
    code: &'a Code,
    file: &'a RegisterFile,
    word: u32,
    /// The place number of each register that has one.
    numbers: [u8; 64],
    registers: u32,
    usual_id: u64,
    version: u8,
    shape: u8,
}

impl Common<'_> {
    fn dwarf(&self, reg: PReg) -> Register {
        self.file.register(self.file.register(reg).parts.first().copied().unwrap_or(reg)).dwarf
    }

    fn put_address(&self, out: &mut Vec<u8>, (reg, offset): (PReg, i32)) {
        put(out, self.dwarf(reg));
        put_signed(out, offset);
    }

    /// The place number of a root, or `None` for a constant.
    #[inline]
    fn number(&self, root: Operand) -> Option<u32> {
        match root {
            Operand::Phys(reg, _) => Some(self.numbers[usize::from(reg.0)].into()),
            Operand::Slot(slot, _) => Some(self.registers + (slot.offset >> self.word.ilog2())),
            _ => None,
        }
    }
}

/// The parts of a call, if it gets a stack map.
#[inline]
pub(crate) fn mapped_call<'f>(f: &'f MachineFunction, record: &CallRecord) -> Option<CallParts<'f>> {
    let (site, _) = f.callee(record.inst)?;
    (record.pad.is_some() || site.safepoint != Safepoint::Leaf).then(|| f.call_parts(record.inst))?
}

impl MapBuilder {
    /// The maps of the allocated function `f`, which was emitted as `code`.
    pub fn build(&mut self, f: &MachineFunction, code: &Code, target: &dyn Target) -> Result<StackMaps> {
        if code.calls.is_empty() {
            return Ok(StackMaps::default());
        }
        let calls = code.calls.iter().filter_map(|record| Some((record, mapped_call(f, record)?)));
        let (file, word) = (target.registers(), f.word.bytes(f.word));
        let mut common =
            Common { f, code, file, word, numbers: [0; 64], registers: 0, usual_id: 0, version: VERSION, shape: 0 };
        let mut root_registers = RegSet::EMPTY;
        for (index, (_, call)) in calls.clone().enumerate() {
            let site = &f.sites[call.site];
            common.usual_id = if index == 0 { site.id } else { common.usual_id };
            let has_callers = call.callers().next().is_some();
            let is_compressed =
                |it: &Operand| matches!(it, Operand::Type(Type::REF32) | Operand::Const(Type::REF32, _));
            let needed = [
                (call.gc.iter().chain(call.deopt).any(is_compressed), VERSION_WITH_COMPRESSED),
                (has_callers, VERSION_WITH_CALLERS),
                (!call.objects.is_empty(), VERSION_WITH_SLOTS),
            ];
            common.version =
                needed.into_iter().filter(|need| need.0).fold(common.version, |most, need| most.max(need.1));
            if site.safepoint == Safepoint::Statepoint {
                common.shape |= shape::STATEPOINTS;
                root_registers |= call.gc.iter().filter_map(|root| root.preg()).collect();
            }
        }
        self.list_registers(&mut common, root_registers);
        self.rows.clear();
        self.records.clear();
        self.known.clear();
        self.symbols.clear();
        self.symbol_numbers.clear();
        for (record, call) in calls {
            let is_statepoint = f.sites[call.site].safepoint == Safepoint::Statepoint;
            let roots = if is_statepoint && !call.gc.is_empty() { self.roots(&common, &call) } else { 0 };
            let extras = self.extras(&common, record, &call).map_err(|error| error.at(f, record.inst))?;
            self.rows.push([record.end, roots, extras]);
        }
        self.finish(&common, target.abi().stack_pointer);
        Ok(StackMaps(self.out.as_slice().into()))
    }

    /// Numbers the saved registers, a pair as its halves, and then the others that hold roots.
    fn list_registers(&mut self, common: &mut Common<'_>, roots: RegSet) {
        self.registers.clear();
        self.offsets.clear();
        let (file, word, frame) = (common.file, common.word as i32, &common.code.frame);
        let saved = frame.saved.iter().flat_map(|(reg, start)| {
            let parts = Some(file.register(*reg).parts).filter(|parts| !parts.is_empty());
            let parts = parts.unwrap_or(std::slice::from_ref(reg)).iter().enumerate().rev();
            parts.map(move |(index, &part)| (part, start + index as i32 * word))
        });
        let others = roots - saved.clone().map(|(reg, _)| reg).collect();
        let mut previous = -word;
        for (reg, offset) in saved.chain(others.iter().map(|reg| (reg, 0))) {
            let elsewhere = std::mem::replace(&mut previous, offset) - word != offset;
            common.numbers[usize::from(reg.0)] = self.registers.len() as u8;
            self.registers.push(common.dwarf(reg) as u8 | bit(HAS_OFFSET, elsewhere));
            if elsewhere {
                put_signed(&mut self.offsets, offset);
            }
        }
        common.registers = self.registers.len() as u32;
    }

    /// Ends the record that starts at `start`, dropping it if there is an equal one, and gives its cell.
    fn share(&mut self, start: usize) -> u32 {
        let new = start..self.records.len();
        let old = self.known.entry(FastHasher::default().hash_one(&self.records[start..])).or_insert(new.clone());
        if *old != new && self.records[old.clone()] == self.records[new] {
            self.records.truncate(start);
            return 1 + old.start as u32;
        }
        1 + start as u32
    }

    /// Marks a place, and tells whether it was free.
    #[inline]
    fn hold(&mut self, place: u32, what: Held) -> bool {
        if self.held.len() <= place as usize {
            self.held.resize(place as usize + 1, Held::Nothing);
        }
        let free = self.held[place as usize] == Held::Nothing;
        if free {
            self.held[place as usize] = what;
        }
        free
    }

    /// Several names of one value may share a place, which must move only once: as a base if any name is one.
    fn roots(&mut self, common: &Common<'_>, call: &CallParts<'_>) -> u32 {
        for base in call.roots().filter_map(|root| common.number(root.base.unwrap_or(root.pointer))) {
            if self.hold(base, Held::Base) {
                self.bases.push(base);
            }
        }
        for root in call.roots().filter(|root| root.base.is_some()) {
            if root.base == Some(Operand::Const(Type::REF32, 0)) {
                self.compressed.extend(common.number(root.pointer));
            } else if let (Some(base), Some(place)) =
                (root.base.and_then(|base| common.number(base)), common.number(root.pointer))
                && self.hold(place, Held::Listed)
            {
                self.held[base as usize] = Held::Listed;
                self.derived.push((base, place));
            }
        }
        self.bases.retain(|&base| std::mem::replace(&mut self.held[base as usize], Held::Nothing) == Held::Base);
        self.bases.sort_unstable();
        self.derived.sort_unstable();
        if self.derived.is_empty() && self.compressed.is_empty() && self.bases.last().is_none_or(|&last| last < GROUP) {
            return self.bases.drain(..).fold(1, |cell, place| cell | 2 << place);
        }

        let start = self.records.len();
        put_bitmap(&mut self.records, &self.bases);
        if !self.compressed.is_empty() {
            self.compressed.sort_unstable();
            put(&mut self.records, COMPRESSED_FOLLOW);
            put_bitmap(&mut self.records, &self.compressed);
            self.compressed.clear();
        }
        if !self.derived.is_empty() {
            put(&mut self.records, DERIVED_FOLLOW);
        }
        for family in self.derived.chunk_by(|a, b| a.0 == b.0) {
            self.list.clear();
            put(&mut self.list, family[0].0);
            for &(_, place) in family {
                put(&mut self.list, place);
                self.held[place as usize] = Held::Nothing;
            }
            put(&mut self.records, self.list.len() as u64);
            self.records.extend_from_slice(&self.list);
        }
        self.records.push(0);
        self.bases.clear();
        self.derived.clear();
        2 * self.share(start)
    }

    fn extras(&mut self, common: &Common<'_>, record: &CallRecord, call: &CallParts<'_>) -> Result<u32> {
        let site = &common.f.sites[call.site];
        let flags = (site.conv as u8) << flag::CONV_SHIFT
            | bit(flag::TRANSITION, site.gc_transition)
            | bit(flag::LIVE_IN, site.deopt_live_in)
            | bit(flag::ID, site.id != common.usual_id)
            | bit(flag::PAD, record.pad.is_some())
            | bit(flag::SLOTS, !call.objects.is_empty())
            | bit(flag::LEAF, site.safepoint == Safepoint::Leaf);
        if flags == 0 && call.deopt.is_empty() {
            return Ok(0);
        }
        let start = self.records.len();
        put(
            &mut self.records,
            (CallParts::deopt_entries(call.own_deopt()).count() as u64) << 1 | u64::from(flags != 0),
        );
        self.records.extend((flags != 0).then_some(flags));
        let numbers = [(flags & flag::ID != 0).then_some(site.id), record.pad.map(u64::from)];
        numbers.into_iter().flatten().for_each(|number| put(&mut self.records, number));
        if !call.objects.is_empty() {
            self.slots(common, call.objects);
        }
        self.deopt_values(common, call.own_deopt())?;
        if common.version >= VERSION_WITH_CALLERS {
            put(&mut self.records, call.callers().count() as u64);
        }
        for (id, values) in call.callers() {
            put(&mut self.records, id);
            put(&mut self.records, CallParts::deopt_entries(values).count() as u64);
            self.deopt_values(common, values)?;
        }
        Ok(self.share(start))
    }

    fn deopt_values(&mut self, common: &Common<'_>, values: &[Operand]) -> Result<()> {
        for value in CallParts::deopt_entries(values) {
            match *value {
                [Operand::Type(ty), value] => self.deopt_value(common, ty, value)?,
                [value] if value.is_constant() => self.deopt_value(common, common.f.type_of(value), value)?,
                _ => return Err(Error::invalid_ir("a deopt value has no type")),
            }
        }
        Ok(())
    }

    fn slots(&mut self, common: &Common<'_>, addresses: &[Operand]) {
        self.list.clear();
        for &address in addresses {
            if let Operand::Stack(object, offset) = address {
                common.put_address(&mut self.list, common.code.frame.object(object));
                put_signed(&mut self.list, offset);
            }
        }
        put(&mut self.records, self.list.len() as u64);
        self.records.extend_from_slice(&self.list);
    }

    fn deopt_value(&mut self, common: &Common<'_>, ty: Type, value: Operand) -> Result<()> {
        let (tag, out) = (self.records.len(), &mut self.records);
        out.push(ty.scalar() as u8 | bit(kind::VECTOR, ty.is_vector()));
        if ty.is_vector() {
            put(out, ty.lanes());
        }
        let (kind, number, offset) = match value {
            Operand::Phys(reg, _) => (kind::REGISTER, Some(common.dwarf(reg).into()), None),
            Operand::Slot(slot, _) => (kind::SPILL, Some(slot.offset), None),
            Operand::Stack(object, added) => {
                let (reg, offset) = common.code.frame.object(object);
                (kind::ADDRESS, Some(common.dwarf(reg).into()), Some(offset.wrapping_add(added).into()))
            }
            Operand::Const(_, bits) => (kind::CONSTANT, None, Some(bits)),
            Operand::Undef(_) if ty.is_ref() => (kind::CONSTANT, None, Some(0)),
            Operand::Undef(_) => (kind::CONSTANT, None, Some(ty.wrap(UNDEFINED, common.f.word))),
            Operand::Symbol(symbol, offset) => {
                let number = *self.symbol_numbers.entry(symbol).or_insert(self.symbols.len() as u32);
                self.symbols.extend((number as usize == self.symbols.len()).then_some(symbol));
                (kind::SYMBOL, Some(number), Some(offset.into()))
            }
            Operand::Label(label) => (kind::CODE, Some(common.code.labels[label.index()]), None),
            _ => return Err(Error::invalid_ir("a deopt value is neither a constant nor in a place")),
        };
        out[tag] |= kind << 4;
        number.into_iter().for_each(|number| put(out, number));
        offset.into_iter().for_each(|offset: i64| put_signed(out, offset));
        Ok(())
    }

    fn finish(&mut self, common: &Common<'_>, stack_pointer: PReg) {
        let (f, frame) = (common.f, &common.code.frame);
        let width = |column: usize| self.rows.iter().map(|row| row[column]).max().unwrap_or(0);
        let [offsets, roots, extras] =
            [0, 1, 2].map(|column| (32 - width(column).leading_zeros()).div_ceil(8) as usize);
        let widths = [offsets.max(1), roots, extras];
        let dynamic = f.dynamic_stack || frame.realign.is_some();
        let shape = common.shape
            | bit(shape::WIDE, common.word == 8)
            | bit(shape::REFERENCES, f.vregs.values().any(|vreg| vreg.ty.is_ref()))
            | bit(shape::SPILLS, (frame.base, frame.spills) != (frame.cfa.0, 0))
            | bit(shape::ID, common.usual_id != 0)
            | bit(shape::SYMBOLS, !self.symbols.is_empty())
            | bit(shape::SIZE, !dynamic && frame.cfa != (stack_pointer, frame.size as i32))
            | bit(shape::DYNAMIC, dynamic);

        let out = &mut self.out;
        out.clear();
        out.extend([common.version, shape, ((widths[0] - 1) | widths[1] << 2 | widths[2] << 5) as u8]);
        common.put_address(out, frame.cfa);
        if shape & shape::SIZE != 0 {
            put(out, frame.size);
        }
        if shape & shape::SPILLS != 0 {
            common.put_address(out, (frame.base, frame.spills));
        }
        put(out, common.registers);
        out.extend(self.registers.iter().chain(&self.offsets));
        if common.usual_id != 0 {
            put(out, common.usual_id);
        }
        if !self.symbols.is_empty() {
            put(out, self.symbols.len() as u64);
        }
        for symbol in &self.symbols {
            out.extend(handle(*symbol));
            out.extend(0u64.to_le_bytes());
        }
        put(out, self.rows.len() as u64);
        for (cell, width) in self.rows.iter().flat_map(|row| row.iter().zip(widths)) {
            out.extend_from_slice(&cell.to_le_bytes()[..width]);
        }
        out.extend_from_slice(&self.records);
    }
}

/// `places` are in order.
fn put_bitmap(out: &mut Vec<u8>, places: &[u32]) {
    let mut next_group = 0;
    for places in places.chunk_by(|a, b| a / GROUP == b / GROUP) {
        let (group, bits) = (places[0] / GROUP, places.iter().fold(0, |bits, place| bits | 1 << (place % GROUP)));
        put(out, u64::from(group - next_group) << GROUP | bits);
        next_group = group + 1;
    }
}

pub(super) fn handle(symbol: Symbol) -> [u8; 4] {
    ((symbol.index() as u32) << 2 | symbol.reach() as u32).to_le_bytes()
}

fn bit(bit: u8, set: bool) -> u8 {
    if set { bit } else { 0 }
}
