//! Copies code into the JIT's memory, checks its calls and fills in its addresses.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

use tiedown_codegen::{Compiled, Interface, incoming_bytes, unwind};
use tiedown_mir::code::{PatchKind, Reloc, Via};
use tiedown_mir::{Error, Result, SharedSort, Symbol};

use super::contract::Party;
use super::data::{Data, Home};
use super::exits::Handle;
use super::function::{Body, Patchpoint, Rare, in_dwarf};
use super::heap::Slot;
use super::hold::{Hold, Holds, Unit};
use super::invalidate::Invalidation;
use super::scope::Retired;
use super::table::{Declared, Meaning, Record, Table};
use super::{Function, Jit, JitOptions, personality};
use crate::arch::{self, PATCH, stubs};
use crate::{lock, os};

/// What some code or data turns out to depend on.
#[derive(Default)]
pub(super) struct Needs {
    pub(super) holds: Holds,
    /// The data among it that may yet be written.
    pub(super) unsettled: Vec<Symbol>,
    /// The module that it is part of, and so does not hold.
    pub(super) unit: Option<Arc<Unit>>,
}

impl Needs {
    fn is_own(&self, record: &Record) -> bool {
        record.unit.as_ref().zip(self.unit.as_ref()).is_some_and(|(its, own)| Arc::ptr_eq(its, own))
    }
}

/// Whose function is being linked.
pub(super) struct Owner<'a> {
    pub(super) options: &'a JitOptions,
    pub(super) handle: Handle,
    /// Turns the function's symbols into the JIT's.
    pub(super) own: &'a dyn Fn(Symbol) -> Result<Symbol>,
}

/// What a function expects of other code, if it can run in this process.
pub(super) fn runnable(f: &Compiled) -> Result<&Interface> {
    let interface = f.interface().ok_or_else(|| Error::misuse("the JIT takes only code as Tiedown compiled it"))?;
    if f.target != arch::TARGET {
        return Err(Error::unsupported(format!("code for {} cannot run in this process", f.target)));
    }
    match interface.missing_on_host {
        Some(extension) => {
            Err(Error::unsupported(format!("the code is for a processor with {extension}, which this one lacks")))
        }
        None => Ok(interface),
    }
}

impl Table {
    /// Runs `change`, and takes back what it did to contracts if it fails.
    pub(super) fn atomically<T>(&mut self, change: impl FnOnce(&mut Table) -> Result<T>) -> Result<T> {
        self.undo.clear();
        let result = change(self);
        while let Some((symbol, contract)) = self.undo.pop().filter(|_| result.is_err()) {
            if let Ok(record) = self.get_mut(symbol) {
                record.contract = contract;
            }
        }
        result
    }

    /// Binds one more party to the contract of `symbol`.
    pub(super) fn agree(&mut self, symbol: Symbol, party: Party<'_>) -> Result<()> {
        if let Party::Definition(interface) | Party::Declaration(interface) = party {
            self.target.get_or_insert_with(|| interface.target().clone());
            if interface.has_compressed && self.heap.compression.get().is_none() {
                return Err(Error::misuse("the code has compressed references, so call `Jit::set_compression` first"));
            }
        }
        let record = self.get_mut(symbol)?;
        record.check_callable()?;
        // C lets the host's functions be called in several ways.
        let is_open =
            matches!(record.meaning, Meaning::Host(_) | Meaning::Libcall(_)) && !record.contract.is_declared();
        if is_open && matches!(party, Party::Call { .. }) {
            return Ok(());
        }
        let fault = |why| Error::link(format!("@{} {why}", record.name));
        if let Some(narrowed) = record.contract.with(party).map_err(fault)? {
            let old = std::mem::replace(&mut record.contract, narrowed);
            self.undo.push((symbol, old));
        }
        Ok(())
    }

    /// The address that a relocation needs.
    pub(super) fn resolve(&mut self, symbol: Symbol, via: Via, needs: &mut Needs) -> Result<usize> {
        let record = self.get(symbol)?;
        if !needs.is_own(record) {
            needs.holds.0.extend(record.hold());
        }
        if matches!(&record.meaning, Meaning::Data(data) if !data.is_settled()) {
            needs.unsettled.push(symbol);
        }
        match (&record.meaning, via) {
            (Meaning::Data(Data { home: Home::Thread(variable), .. }), Via::Thread) => return Ok(variable.descriptor()),
            (_, Via::Thread) => return Err(Error::invalid_ir(format!("@{} is not a thread-local", record.name))),
            (Meaning::Function(function), Via::Table) => return Ok(function.callee.address() + stubs::ADDRESS),
            _ => {}
        }
        let (address, heap) = (self.address(symbol)?, &self.heap);
        let reaches = |from: usize| from.abs_diff(address) < arch::CALL_REACH - stubs::BYTES;
        if via == Via::Direct || via == Via::Call && reaches(heap.memory.code.start) && reaches(heap.memory.code.end) {
            return Ok(address);
        }
        let stub = match self.get(symbol)?.stub.clone() {
            Some(stub) => stub,
            None => Arc::new(self.heap.fixed_stub(address)?),
        };
        let address = stub.address + if via == Via::Table { stubs::ADDRESS } else { 0 };
        self.get_mut(symbol)?.stub.get_or_insert_with(|| stub.clone());
        needs.holds.0.push(Hold::Stub(stub));
        Ok(address)
    }

    /// Finds room for a function.
    pub(super) fn place(&mut self, f: &Compiled) -> Result<Slot> {
        self.scratch.clear();
        let reached = unwind::instructions(&mut self.scratch, &**runnable(f)?.target(), &f.code.unwind);
        // The unwinder stops at an advance past its address, and so never reads the padding.
        unwind::advance(&mut self.scratch, f.code.text_len + 1 - reached);
        self.heap.slot(f.code.bytes.len(), f.code.align as usize, &self.scratch)
    }

    /// Fills the slot that [`place`](Self::place) gave. Of `needs`, the function keeps the holds.
    pub(super) fn link(
        &mut self,
        name: &str,
        f: &Compiled,
        mut slot: Slot,
        owner: &Owner<'_>,
        needs: &mut Needs,
    ) -> Result<Function> {
        let (interface, code, start, own) = (runnable(f)?, &f.code, slot.address, owner.own);
        let (target, symbol) = (interface.target(), own(f.symbol)?);
        for call in &interface.calls {
            // An import that only dead code calls need not exist.
            let Ok(callee) = own(call.callee) else { continue };
            if !needs.is_own(self.get(callee)?) {
                self.agree(callee, Party::Call { call, pinned: interface.pinned, target: &**target })?;
            }
        }

        let mut patchpoints = patchpoints(f, interface);
        slot.fill(&code.bytes, |bytes| {
            let mut patchable = f.patchpoints.iter().peekable();
            for (index, reloc) in code.relocs.iter().enumerate() {
                let (callee, held) = (own(reloc.symbol)?, needs.holds.0.len());
                let point = patchable.next_if(|&&(_, at)| at == index).and_then(|(id, _)| patchpoints.get_mut(id));
                let may_skip_stub = reloc.via == Via::Call && point.is_none() && needs.unit.is_none();
                let address = match &self.get(callee)?.meaning {
                    Meaning::Function(Declared { is_final: true, .. }) if may_skip_stub && callee == symbol => start,
                    Meaning::Function(Declared { is_final: true, current: Some(code), gate, .. })
                        if may_skip_stub && gate.is_empty() =>
                    {
                        needs.holds.0.push(Hold::Code(code.clone()));
                        code.start()
                    }
                    _ => self.resolve(callee, reloc.via, needs)?,
                };
                target.relocate(bytes, start as u64, reloc, address as u64)?;
                if let Some(point) = point {
                    let (symbols, holds) = &mut *lock(&point.callees);
                    symbols.push(callee);
                    holds.0.extend(needs.holds.0.drain(held..));
                }
            }
            Ok(())
        })?;

        let mut address = |symbol| self.resolve(own(symbol)?, Via::Direct, needs);
        let (mut stack_maps, stamped) = (f.stack_maps.clone(), &interface.deopt_symbols);
        stamped.iter().try_for_each(|&symbol| address(symbol).map(drop))?;
        stack_maps.link(|bare| {
            let found = stamped.binary_search_by_key(&bare, |symbol| symbol.stamped(0));
            Ok(address(found.map_or(bare, |index| stamped[index]))? as u64)
        })?;
        let mut table = Vec::new();
        slot.set_exception_table(match f.personality {
            _ if f.handlers.is_empty() => 0,
            None => personality::catch_all(),
            Some(personality) => {
                table.extend(address(personality)?.to_le_bytes());
                for (place, ty) in unwind::exception_table(&mut table, f, unwind::encoding::ABSOLUTE, 8) {
                    table[place..place + 8].copy_from_slice(&address(ty)?.to_le_bytes());
                }
                table.as_ptr() as usize + 8
            }
        });

        let dwarf = |&(reg, offset)| (target.registers().register(reg).dwarf, offset);
        let body = Arc::new(Body {
            #[cfg(feature = "gdb")]
            _debugger: owner.options.gdb.then(|| super::gdb::register(name, start, code, &**target)).transpose()?,
            slot,
            len: code.bytes.len(),
            name: name.into(),
            symbol,
            callee: if let Meaning::Function(own) = &self.get(symbol)?.meaning {
                Some(own.callee.clone())
            } else {
                None
            },
            handle: owner.handle,
            target: AssertUnwindSafe(target.clone()),
            stack_maps,
            has_references: interface.has_references,
            pinned: in_dwarf(&**target, code.frame.pinned),
            saved_pinned: code.frame.saved_pinned.iter().map(dwarf).collect(),
            traps: code.traps[..].into(),
            positions: code.positions[..].into(),
            inlined: (!f.inlined.calls.is_empty()).then(|| Box::new(f.inlined.clone())),
            labels: code.labels[..].into(),
            calls: code.calls.iter().map(|call| (call.end, call.pad.and_then(NonZero::new))).collect(),
            patchpoints: patchpoints.into_values().collect(),
            rare: rare_tables(f, interface)?,
            _exception_table: table,
            holds: std::mem::take(&mut needs.holds).deduplicated(),
        });
        body.slot.publish(Arc::downgrade(&body));
        let function = Function(body);
        self.object_holders.note(&function);
        self.has_tail_calls |= interface.has_tail_calls;
        if owner.options.perf_map {
            os::perf::add(start..start + function.size(), name)?;
            self.profiled.push(function.clone());
        }
        Ok(function)
    }
}

/// Also installs the signal handler, if the function cannot run without it.
fn rare_tables(f: &Compiled, interface: &Interface) -> Result<Option<Box<Rare>>> {
    let (code, target) = (&f.code, &**interface.target());
    if code.continuations.is_empty() && code.patch_sites.is_empty() && f.invalidation_points.is_empty() {
        return Ok(None);
    }
    if !code.continuations.is_empty() {
        crate::traps::install()?;
    }
    let mut patch_sites: Box<[_]> =
        code.patch_sites.iter().copied().filter(|site| site.kind != PatchKind::TailCall).collect();
    patch_sites.order_by_key(|site| site.id);
    let pops = target.convention(interface.lowered.conv).callee_pops;
    let invalidation =
        Invalidation::new(&f.invalidation_points, if pops { incoming_bytes(target, &interface.lowered) } else { 0 });
    Ok(Some(Box::new(Rare { continuations: code.continuations[..].into(), invalidation, patch_sites })))
}

fn patchpoints(f: &Compiled, interface: &Interface) -> BTreeMap<u64, Patchpoint> {
    let mut points = BTreeMap::new();
    for &(id, index) in &f.patchpoints {
        let new = || Patchpoint {
            id,
            relocs: Vec::new(),
            calls: Vec::new(),
            pinned: interface.pinned,
            callees: Mutex::default(),
        };
        points.entry(id).or_insert_with(new).relocs.push(f.code.relocs[index]);
    }
    for call in &interface.calls {
        if let Some(point) = call.patch_id.and_then(|id| points.get_mut(&id)) {
            point.calls.push(call.clone());
        }
    }
    points
}

impl Jit {
    /// Points every patchable call and tail call in `function` that has this `id` at `callee`. Other threads may be running it: each
    /// makes either the old call or the new one. It fails where a call that named `callee` from the start would.
    pub fn patch(&self, function: &Function, id: u64, callee: Symbol) -> Result<()> {
        let (table, Body { slot, patchpoints, target, .. }) = (&mut *self.table(), &*function.0);
        let found = patchpoints
            .binary_search_by_key(&id, |point| point.id)
            .ok()
            .filter(|_| Arc::ptr_eq(&slot.heap, &table.heap));
        let missing = || Error::misuse(format!("@{} has no patchable call with id {id} in this JIT", function.name()));
        let point = &patchpoints[found.ok_or_else(missing)?];
        let mut needs =
            Needs { unit: table.get(function.symbol()).ok().and_then(|own| own.unit.clone()), ..Needs::default() };
        let address = table.atomically(|table| {
            for call in &point.calls {
                table.agree(callee, Party::Call { call, pinned: point.pinned, target: &***target })?;
            }
            if table.address(callee)? == 0 {
                return Err(Error::link(format!("@{} is not defined", table.get(callee)?.name)));
            }
            table.resolve(callee, Via::Call, &mut needs)
        })?;
        // After a failure the calls may lead to either.
        let (symbols, holds) = &mut *lock(&point.callees);
        let earlier = (symbols.len(), holds.0.len());
        symbols.push(callee);
        holds.0.append(&mut needs.holds.0);
        for reloc in &point.relocs {
            let field = function.start() + reloc.offset as usize;
            let (start, reloc) = (field - field % PATCH, Reloc { offset: (field % PATCH) as u32, ..*reloc });
            assert!(function.contains(field));
            // SAFETY: the table's lock is held, and the handle keeps the slot, which is whole words.
            unsafe { slot.heap.patch(start, |word| target.relocate(word, start as u64, &reloc, address as u64)) }?;
        }
        // What is still declared is kept by its declaration, and retired when that goes.
        let all_declared = symbols.drain(..earlier.0).all(|symbol| table.get(symbol).is_ok());
        for hold in holds.0.drain(..earlier.1).filter(|_| !all_declared) {
            self.shared().retire(Retired::Memory(hold));
        }
        Ok(())
    }
}
