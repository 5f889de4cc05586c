//! The last step of compiling, and the only maker of a [`Compiled`] that a JIT takes.

use std::sync::Arc;

use tiedown_mir::analysis::Analyses;
use tiedown_mir::{
    CallParts, Emitter, Error, FastSet, Libcall, MachineFunction, Opcode, Operand, Options, Param, PassContext, Reach,
    Result, SharedSort, Signature, Stage, Symbol, Symbols, Target,
};

use crate::maps::{MapBuilder, mapped_call};
use crate::{Compiled, DirectCall, Image, Interface};

/// More distinct signatures than this are forgotten, so that a long-lived context does not grow.
const MAX_SIGNATURES: usize = 4096;

/// Emits functions and makes their tables, keeping its buffers between them.
pub struct Finisher {
    target: Arc<dyn Target>,
    emitter: Option<Box<dyn Emitter>>,
    maps: MapBuilder,
    signatures: Signatures,
    /// Its interface is here only while it is whole.
    compiled: Compiled,
    under_way: Option<Interface>,
}

/// One copy of each signature.
#[derive(Default)]
struct Signatures {
    known: FastSet<Arc<Signature>>,
    scratch: Signature,
}

impl Signatures {
    fn share(known: &mut FastSet<Arc<Signature>>, signature: &Signature) -> Arc<Signature> {
        if let Some(shared) = known.get(signature) {
            return shared.clone();
        }
        if known.len() == MAX_SIGNATURES {
            known.clear();
        }
        let shared = Arc::new(signature.clone());
        known.insert(shared.clone());
        shared
    }

    fn of_function(&mut self, f: &MachineFunction) -> Arc<Signature> {
        Self::share(&mut self.known, &f.signature)
    }

    fn of_call(&mut self, f: &MachineFunction, opcode: Opcode, call: &CallParts<'_>) -> Arc<Signature> {
        let (site, signature) = (&f.sites[call.site], &mut self.scratch);
        (signature.conv, signature.variadic) = (site.conv, site.variadic);
        signature.params.clear();
        signature.params.extend(call.arguments().map(|(value, passing)| Param { ty: f.type_of(value), passing }));
        signature.results.clear();
        if opcode == Opcode::TAIL_CALL {
            signature.results.extend(&f.signature.results);
        } else {
            let count = call.results.len().saturating_sub(if opcode == Opcode::INVOKE { 2 } else { 0 });
            signature.results.extend(call.results[..count].iter().map(|&result| f.type_of(result)));
        }
        Self::share(&mut self.known, signature)
    }
}

/// Whether a JIT may bind the symbol to a function from outside the caller's module.
fn is_external(symbol: Symbol) -> bool {
    symbol.stamp() != 0 || symbol.reach() == Reach::Far && symbol.index() >= Libcall::ALL.len()
}

impl Finisher {
    /// For functions of `target`.
    pub fn new(target: Arc<dyn Target>) -> Finisher {
        let compiled = Compiled::foreign(Image { target: target.name(), ..Image::default() });
        let (maps, signatures) = Default::default();
        Finisher { target, emitter: None, maps, signatures, compiled, under_way: None }
    }

    /// Forgets the last function.
    pub fn clear(&mut self) {
        self.compiled.image.code.clear();
        self.under_way = self.compiled.interface.take().or(self.under_way.take());
    }

    /// Notes the signatures in `input`, which passes will not keep.
    pub fn begin(&mut self, input: &MachineFunction) {
        self.clear();
        let interface = self.under_way.get_or_insert_with(|| Interface::new(self.target.clone()));
        if *interface.signature != input.signature {
            interface.signature = self.signatures.of_function(input);
        }
        interface.has_tail_calls = false;
        interface.calls.clear();
        if input.sites.is_empty() {
            return;
        }
        for &block in &input.layout {
            for &inst in input.insts(block) {
                let Some((site, callee)) = input.callee(inst) else { continue };
                let opcode = input.opcode(inst);
                interface.has_tail_calls |= opcode == Opcode::TAIL_CALL;
                if let Operand::Symbol(callee, 0) = callee
                    && (site.patchable || is_external(callee))
                {
                    let call = input.call_parts(inst).filter(|_| input.stage == Stage::Generic);
                    let signature = call.map(|call| self.signatures.of_call(input, opcode, &call));
                    let patch_id = site.patchable.then_some(site.id);
                    interface.calls.push(DirectCall { callee, conv: site.conv, signature, patch_id });
                }
            }
        }
    }

    /// Emits `f`, which is what the passes made of the last input.
    pub fn emit<'f>(
        &mut self,
        f: &'f mut MachineFunction,
        options: &Options,
        analyses: &mut Analyses,
    ) -> Result<Emitted<'_, 'f>> {
        if f.stage != Stage::Allocated {
            return Err(Error::pipeline(format!("the passes left it {}, not allocated", f.stage)));
        }
        self.clear();
        let (target, code) = (&*self.target, &mut self.compiled.image.code);
        let emitter = self.emitter.get_or_insert_with(|| target.emitter());
        emitter.emit(f, &mut PassContext { target, options, analyses }, code)?;
        Ok(Emitted(self, f))
    }

    /// The last function, which is [foreign](Compiled::foreign) unless it was finished.
    pub fn compiled(&self) -> &Compiled {
        &self.compiled
    }

    /// Assembly text for `f`, if it is the last function and was finished.
    pub fn assembly(&self, f: &MachineFunction, symbols: &Symbols) -> Option<String> {
        let emitter = self.emitter.as_ref().filter(|_| self.compiled.interface.is_some())?;
        Some(emitter.assembly(f, &self.compiled.code, symbols))
    }
}

/// Code that has no tables yet.
pub struct Emitted<'a, 'f>(&'a mut Finisher, &'f MachineFunction);

impl<'a> Emitted<'a, '_> {
    /// Makes the tables.
    pub fn finish(self) -> Result<&'a Compiled> {
        let Emitted(Finisher { target, maps, signatures, compiled, under_way, .. }, f) = self;
        let image = &mut compiled.image;
        image.stack_maps = maps.build(f, &image.code, &**target)?;
        let mut interface = under_way.take().ok_or_else(|| Error::misuse("no function was begun"))?;
        if *interface.lowered != f.signature {
            interface.lowered = signatures.of_function(f);
        }
        interface.pinned = f.pinned;
        interface.has_references = image.stack_maps.table().map_or(f.has_references(), |table| table.has_references());
        interface.has_compressed = f.contains_type(tiedown_mir::Scalar::Ref32) || image.stack_maps.has_compressed();
        (image.symbol, image.personality) = (f.symbol, f.personality);
        image.inlined = f.inlining.resolve(&mut image.code.positions);
        image.catch_types.clone_from(&f.catch_types);
        describe_calls(f, image, &mut interface);
        compiled.interface = Some(interface);
        Ok(compiled)
    }
}

fn describe_calls(f: &MachineFunction, image: &mut Image, interface: &mut Interface) {
    let (Image { code, handlers, patchpoints, invalidation_points, .. }, Interface { calls, deopt_symbols, .. }) =
        (image, interface);
    handlers.clear();
    patchpoints.clear();
    invalidation_points.clear();
    deopt_symbols.clear();
    let key = |call: &DirectCall| (call.callee, call.conv, call.patch_id);
    calls.order_by_key(key);
    let written = calls.len();
    for record in &code.calls {
        let call = f.callee(record.inst);
        if record.pad.is_some() {
            handlers.push(call.map(|(site, _)| site.handlers.clone()).unwrap_or_default());
        }
        let Some((site, callee)) = call else { continue };
        invalidation_points.extend(site.invalidatable.then_some(record.end));
        if site.patchable {
            let last = code.relocs.partition_point(|reloc| reloc.offset < record.end).checked_sub(1);
            let within = last.filter(|&index| code.relocs[index].offset >= record.start);
            patchpoints.extend(within.map(|index| (site.id, index)));
        }
        if let Operand::Symbol(callee, 0) = callee
            && (site.patchable || is_external(callee))
        {
            let added =
                DirectCall { callee, conv: site.conv, signature: None, patch_id: site.patchable.then_some(site.id) };
            if calls[..written].binary_search_by_key(&key(&added), key).is_err() {
                calls.push(added);
            }
        }
        let Some(call) = mapped_call(f, record) else { continue };
        deopt_symbols.extend(call.deopt.iter().filter_map(|value| match *value {
            Operand::Symbol(symbol, _) if symbol.stamp() != 0 => Some(symbol),
            _ => None,
        }));
    }
    for site in code.patch_sites.iter().filter(|site| site.kind == tiedown_mir::code::PatchKind::TailCall) {
        let index = code.relocs.partition_point(|reloc| reloc.offset < site.offset);
        patchpoints.insert(patchpoints.partition_point(|point| point.1 < index), (site.id, index));
    }
    calls.dedup();
    deopt_symbols.order();
    deopt_symbols.dedup();
}
