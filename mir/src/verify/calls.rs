//! The layout of a call's operands, and the roots of a statepoint.

use super::generic::value_type;
use super::machine::is_place;
use super::{Verifier, fault, outline};
use crate::limits::MAX_CALL_OPERANDS;
use crate::{
    CallEffects, CallParts, CallSite, Extension, FastSet, Handler, Inst, MachineFunction, Opcode, Operand, Passing,
    Result, Safepoint, StackKind, Stage, Type,
};

impl Verifier {
    pub(super) fn call(&mut self, f: &MachineFunction, inst: Inst) -> Result<()> {
        let layout = "a call takes a record, a callee, arguments, and for `invoke` two blocks";
        let parts = f.call_parts(inst).ok_or_else(|| fault(format_args!("{layout}")))?;
        let (opcode, site) = (f.opcode(inst), &f.sites[parts.site]);
        ensure!(parts.relocated.iter().all(|def| def.is_tied()), "a call's tied defs come after its results");
        let mut others = parts.args.iter().chain(parts.deopt).chain([&parts.callee]);
        ensure!(others.all(|operand| !operand.is_tied()), "a call's tied uses are in its `gc` section");
        if f.stage == Stage::Generic {
            outline::within(f[inst].num_operands(), MAX_CALL_OPERANDS, "operands of a call")?;
            generic_values(f, parts)?;
        }
        if opcode == Opcode::TAIL_CALL {
            let bare =
                f.defs(inst).is_empty() && parts.deopt.is_empty() && parts.objects.is_empty() && parts.gc.is_empty();
            ensure!(bare, "a tail call has no results, deopt values or roots");
            ensure!(site.safepoint != Safepoint::Statepoint, "a tail call cannot be a statepoint");
            ensure!(site.patch_bytes == 0, "a tail call cannot have `patch_bytes`");
            ensure!(!site.returns_twice, "a tail call cannot be `returns_twice`: the frame would be gone");
            let extends = matches!(f.result_extension, Some(Extension::Zero | Extension::Sign))
                && f.signature.results.iter().any(|ty| ty.is_narrow());
            ensure!(!extends, "a tail call cannot extend its callee's results: have both functions return an i32");
        }
        ensure!(!site.patchable || site.patch_bytes == 0, "a call is `patchable` or has `patch_bytes`, not both");
        if site.effects != CallEffects::UNKNOWN {
            effects(site, parts)?;
        }
        if site.invalidatable | site.poll {
            super::runtime::call(f, opcode, parts)?;
        }
        if !parts.objects.is_empty() {
            objects(f, parts)?;
        }
        if let Some((normal, pad)) = parts.successors {
            self.has_invoke = true;
            ensure!(normal != pad || f.stage != Stage::Generic, "an invoke's normal successor is also its pad");
        }
        for handler in &site.handlers {
            let types = match handler {
                Handler::Cleanup => &[],
                Handler::Catch(index) => std::slice::from_ref(index),
                Handler::Filter(types) => &types[..],
            };
            let known = types.iter().all(|&index| (index as usize) < f.catch_types.len());
            ensure!(known, "a handler names a type that the function does not list");
        }
        if f.stage == Stage::Allocated {
            return allocated_values(parts);
        }
        let is_value = |&operand: &Operand| value_type(f, operand).is_some();
        let is_state = |operand: &Operand| matches!(operand, Operand::Imm(_)) || is_value(operand);
        ensure!(parts.deopt.iter().all(is_state), "something in the `deopt` section is not a value");
        let is_ref = |&root: &Operand| value_type(f, root).is_some_and(Type::is_ref);
        ensure!(parts.gc.iter().all(is_ref), "the `gc` section holds stack objects, then references, and nothing else");
        if site.safepoint == Safepoint::Statepoint {
            self.statepoints.push(inst);
            return self.roots(f, parts);
        }
        let tied = !parts.relocated.is_empty() || parts.gc.iter().any(|root| root.is_tied());
        ensure!(!tied, "only a statepoint has tied operands");
        Ok(())
    }

    fn roots(&mut self, f: &MachineFunction, parts: CallParts<'_>) -> Result<()> {
        self.set.reset(f.vregs.len());
        self.bases.reset(f.vregs.len());
        let mut defs = parts.relocated.iter();
        for root in parts.gc.chunk_by(|_, next| !next.is_tied()) {
            let pointer = root[0].vreg().filter(|_| root[0].is_tied() && root.len() <= 2);
            let pointer = pointer.ok_or_else(|| fault(format_args!("a root is a tied use, and perhaps its base")))?;
            ensure!(self.set.insert(pointer), "{pointer} is relocated twice");
            let ty = defs.next().map(|&def| value_type(f, def));
            ensure!(ty == Some(Some(f.vregs[pointer].ty)), "{pointer} has no tied def of its type");
            if root.len() == 1 {
                self.bases.insert(pointer);
            }
        }
        ensure!(defs.next().is_none(), "the statepoint has more tied defs than tied uses");
        for base in parts.roots().filter_map(|root| root.base?.vreg()) {
            ensure!(self.bases.contains(base), "the base {base} is not itself relocated as a base");
        }
        for value in parts.deopt.iter().filter_map(|value| value.vreg()) {
            let moves = f.vregs[value].ty.is_ref() && !self.is_constant(f, value);
            ensure!(!moves || self.set.contains(value), "the deopt reference {value} is not relocated");
        }
        Ok(())
    }
}

fn allocated_values(parts: CallParts<'_>) -> Result<()> {
    let is_state = |entry: &[Operand]| match *entry {
        [Operand::Type(_), place] => is_place(place),
        [value] => value.is_constant() || matches!(value, Operand::Imm(_)),
        _ => false,
    };
    let mut entries = CallParts::deopt_entries(parts.deopt);
    ensure!(entries.all(is_state), "a deopt value is a constant, or a type and a place");
    ensure!(parts.gc.iter().all(|&root| is_place(root) || root.is_constant()), "a root is a constant or a place");
    Ok(())
}

fn effects(site: &CallSite, parts: CallParts<'_>) -> Result<()> {
    let copies = parts.arguments().any(|(_, passing)| matches!(passing, Passing::ByVal { .. }));
    ensure!(!copies || site.effects.reads == crate::RegionSet::ALL, "a call with a `byval` argument may read anything");
    let is_inert = site.safepoint == Safepoint::Leaf && site.effects.writes.is_empty();
    let is_needed = site.returns_twice || site.patchable || site.patch_bytes != 0;
    let rule = "a pure or read-only call is a leaf that writes nothing, returns once and cannot be patched";
    ensure!(!site.effects.only_computes || is_inert && !is_needed, "{rule}");
    Ok(())
}

fn objects(f: &MachineFunction, parts: CallParts<'_>) -> Result<()> {
    ensure!(f.sites[parts.site].safepoint != Safepoint::Leaf, "a leaf call has no stack map to list stack objects in");
    let (word, mut places) = (f.word.bytes(f.word), FastSet::default());
    for &root in parts.objects {
        let Operand::Stack(object, offset) = root else { continue };
        let data = f.stack[object];
        let inside = |offset: u32| offset.is_multiple_of(word) && offset + word <= data.size;
        let holds = data.kind == StackKind::Local && data.align >= word && u32::try_from(offset).is_ok_and(inside);
        ensure!(holds, "{object}{offset:+} is not an aligned word of a stack object, so it cannot hold a root");
        ensure!(places.insert(root), "{object}{offset:+} is a root twice");
    }
    Ok(())
}

fn generic_values(f: &MachineFunction, parts: CallParts<'_>) -> Result<()> {
    ensure!(value_type(f, parts.callee) == Some(Type::PTR), "the callee is not a ptr");
    for (index, &arg) in parts.args.iter().enumerate() {
        let value = if matches!(arg, Operand::Pass(_)) { parts.args.get(index + 1).copied() } else { Some(arg) };
        ensure!(value.is_some_and(|value| value_type(f, value).is_some()), "an argument is not a value");
    }
    outline::arguments(parts.arguments().map(|(value, passing)| (f.type_of(value), passing)))?;
    outline::arguments(parts.results.iter().map(|&def| (f.type_of(def), Passing::Value)))?;
    if parts.successors.is_some() {
        let thrown = parts.results.last_chunk().map(|defs: &[_; 2]| defs.map(|def| f.type_of(def)));
        let fits = matches!(thrown, Some([Type::PTR | Type::REF, Type::I32]));
        ensure!(fits, "an invoke's results end with a ptr or a ref, and an i32, for its pad");
    }
    Ok(())
}
