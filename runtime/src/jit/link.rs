//! Copies code and data into the JIT's memory and fills in their addresses.

use std::sync::{Arc, Mutex};

use tiedown_mir::code::Via;
use tiedown_mir::{DataReloc, Error, Label, Result, Symbol};

use super::function::{Body, Patchpoint};
use super::heap::Slot;
use super::table::{Meaning, Table};
use super::{Function, Shared, TARGET, personality};
use tiedown_codegen::{Compiled, unwind};

impl Table {
    /// Finds room for a function.
    pub(super) fn place(&mut self, f: &Compiled) -> Result<Slot> {
        if f.target != TARGET {
            return Err(Error::new(format!("code for {} cannot run in this process", f.target)));
        }
        let target =
            &**f.interface().ok_or_else(|| Error::new("the JIT takes only code that Tiedown compiled"))?.target();
        self.scratch.clear();
        let reached = unwind::instructions(&mut self.scratch, target, &f.code.unwind);
        // The unwinder stops at an advance past its address, and so never reads the padding.
        unwind::advance(&mut self.scratch, f.code.text_len + 1 - reached);
        self.heap.slot(f.code.bytes.len(), f.code.align as usize, self.scratch.len()).map(|mut slot| {
            slot.set_instructions(&self.scratch);
            slot
        })
    }

    /// Fills the slot that [`place`](Self::place) gave. `own` turns the function's symbols into the JIT's.
    pub(super) fn link(
        &mut self,
        shared: &Shared,
        name: &str,
        f: &Compiled,
        mut slot: Slot,
        own: impl Fn(Symbol) -> Result<Symbol>,
    ) -> Result<Function> {
        let (code, start, mut stubs) = (&f.code, slot.address, Vec::new());
        let target = f.interface().expect("it was placed").target();
        let bytes = slot.bytes(code.bytes.len());
        bytes.copy_from_slice(&code.bytes);
        for reloc in &code.relocs {
            let address = self.resolve(own(reloc.symbol)?, reloc.via, &mut stubs)?;
            target.relocate(bytes, start as u64, reloc, address as u64)?;
        }
        slot.flush(code.bytes.len());
        let mut address = |symbol| self.resolve(own(symbol)?, Via::Direct, &mut stubs);
        let mut stack_maps = f.stack_maps.clone();
        stack_maps.link(|symbol| Ok(address(symbol)? as u64))?;

        let mut table = Vec::new();
        slot.set_exception_table(match f.personality {
            _ if f.handlers.is_empty() => 0,
            None => personality::CATCH_ALL,
            Some(personality) => {
                table.extend(address(personality)?.to_le_bytes());
                for (place, ty) in unwind::exception_table(&mut table, f, unwind::encoding::ABSOLUTE, 8) {
                    table[place..place + 8].copy_from_slice(&address(ty)?.to_le_bytes());
                }
                table.as_ptr() as usize + 8
            }
        });
        stubs.sort_unstable_by_key(|stub| stub.address);
        stubs.dedup_by_key(|stub| stub.address);

        let patchpoint =
            |&(id, index): &(u64, usize)| Patchpoint { id, reloc: code.relocs[index], stub: Mutex::new(None) };
        let body = Arc::new(Body {
            #[cfg(feature = "gdb")]
            _debugger: shared.options.gdb.then(|| super::gdb::register(name, start, code, &**target)).transpose()?,
            slot,
            target: std::panic::AssertUnwindSafe(target.clone()),
            len: code.bytes.len(),
            name: name.into(),
            symbol: own(f.symbol)?,
            stack_maps,
            traps: code.traps[..].into(),
            positions: code.positions[..].into(),
            labels: code.labels[..].into(),
            pads: code.calls.iter().filter_map(|call| Some((call.end, call.pad?))).collect(),
            patchpoints: f.patchpoints.iter().map(patchpoint).collect(),
            _exception_table: table,
            _stubs: stubs,
        });
        body.slot.publish(Arc::downgrade(&body));
        let function = Function(body);
        if let Some(map) = &shared.perf_map {
            map.add(&function)?;
            // The file cannot say that an address has a new owner.
            self.kept_code.push(function.clone());
        }
        Ok(function)
    }

    /// Writes the first value of data. `label` gives the address of a function's block.
    pub(super) fn fill(
        &mut self,
        symbol: Symbol,
        bytes: &[u8],
        relocs: &[DataReloc],
        own: impl Fn(Symbol) -> Result<Symbol>,
        mut label: impl FnMut(&mut Table, Symbol, Label) -> Option<usize>,
    ) -> Result<()> {
        self.heap.memory.check_owner()?;
        let record = self.get(symbol)?;
        let name = record.name.clone();
        let fault = |what: &str| Error::new(format!("@{name} {what}"));
        let memory = match &record.meaning {
            Meaning::Data { memory, defined: false, .. } => memory.clone(),
            Meaning::Data { .. } => return Err(fault("is already defined")),
            _ => return Err(fault("was not declared as data")),
        };
        let width = |reloc: &DataReloc| if reloc.relative { 4 } else { 8 };
        let ends = relocs.iter().map(|reloc| (reloc.offset as usize).saturating_add(width(reloc)));
        if ends.chain([bytes.len()]).any(|end| end > memory.len()) {
            return Err(fault(&format!("has contents past its {} bytes", memory.len())));
        }
        let (mut stubs, mut fields) = (Vec::new(), Vec::with_capacity(relocs.len()));
        for reloc in relocs {
            let target = own(reloc.symbol)?;
            let address = match reloc.label {
                Some(block) => label(self, target, block).ok_or_else(|| fault("names a block that is not defined"))?,
                None => self.resolve(target, Via::Direct, &mut stubs)?,
            };
            let origin = if reloc.relative { memory.start + reloc.offset as usize } else { 0 };
            let value = (address.wrapping_sub(origin) as i64).wrapping_add(reloc.addend);
            if reloc.relative && i32::try_from(value).is_err() {
                return Err(fault("holds a 32-bit distance to something more than 2 GiB away"));
            }
            fields.push((reloc.offset as usize, value.to_le_bytes(), width(reloc)));
        }
        // SAFETY: this is the data's one definition, which must come before code uses it.
        let memory = unsafe { self.heap.memory.bytes(memory.start, memory.len()) };
        memory[..bytes.len()].copy_from_slice(bytes);
        for (offset, value, width) in fields {
            memory[offset..offset + width].copy_from_slice(&value[..width]);
        }
        self.kept_stubs.extend(stubs);
        if let Meaning::Data { defined, .. } = &mut self.get(symbol)?.meaning {
            *defined = true;
        }
        Ok(())
    }
}
