//! What the definitions of a function and its direct callers have to agree on.

use std::ops::RangeInclusive;
use std::sync::Arc;

use tiedown_codegen::maps::{Address, Place};
use tiedown_codegen::{self as codegen, Assigner};
use tiedown_codegen::{DirectCall, Interface};
use tiedown_mir::{Conv, Param, Passing, Signature, Target, Type};

use crate::arch;

/// What has been fixed so far. It only ever narrows, since pointers to the function may be anywhere.
#[derive(Clone, PartialEq)]
pub(super) struct Contract {
    conv: Option<Conv>,
    /// How many registers a definition may pin.
    pinned: RangeInclusive<u8>,
    /// As written and as lowered.
    declared: Option<(Arc<Signature>, Arc<Signature>)>,
    /// Those of the calls, until it is declared. Only variadic ones differ.
    called: Vec<Arc<Signature>>,
}

impl Default for Contract {
    fn default() -> Self {
        Contract { conv: None, pinned: 0..=u8::MAX, declared: None, called: Vec::new() }
    }
}

/// One side of a call.
#[derive(Clone, Copy)]
pub(super) enum Party<'a> {
    Definition(&'a Interface),
    /// Only the signature of this function.
    Declaration(&'a Interface),
    Call {
        call: &'a DirectCall,
        pinned: u8,
        target: &'a dyn Target,
    },
}

fn same(a: &[Param], b: &[Param]) -> bool {
    // Tiedown's code never relies on how an argument was extended.
    let plain = |param: &Param| if matches!(param.passing, Passing::Extended(_)) { param.ty.into() } else { *param };
    a.iter().map(plain).eq(b.iter().map(plain))
}

/// Whether a call with the signature `call` can go to a function with `own`.
fn reaches(call: &Signature, own: &Signature) -> bool {
    if std::ptr::eq(call, own) {
        return true;
    }
    // C calls a function that has no prototype as if it were variadic.
    let named = if own.variadic {
        call.params.get(..own.params.len()).filter(|_| call.variadic)
    } else {
        Some(&call.params[..])
    };
    call.results == own.results && named.is_some_and(|named| same(named, &own.params))
}

fn show(signature: &Signature) -> String {
    let param = |param: &Param| match param.passing {
        Passing::ByVal { size, align } => format!("byval({size}, {align})"),
        Passing::ResultAddress => "sret".into(),
        Passing::Members { count, align } => format!("members({count}, {align}) {}", param.ty),
        _ => param.ty.to_string(),
    };
    let params: Vec<_> = signature.params.iter().map(param).chain(signature.variadic.then(|| "...".into())).collect();
    let results: Vec<_> = signature.results.iter().map(Type::to_string).collect();
    format!("({}) -> ({})", params.join(", "), results.join(", "))
}

impl Contract {
    pub(super) fn is_declared(&self) -> bool {
        self.declared.is_some()
    }

    /// The contract with one more party, if that changes it. An error completes "@f ...".
    pub(super) fn with(&self, party: Party<'_>) -> Result<Option<Contract>, String> {
        let (conv, pinned) = match party {
            Party::Definition(own) => (own.signature.conv, own.pinned..=own.pinned),
            Party::Declaration(own) => (own.signature.conv, self.pinned.clone()),
            // A callee that pins fewer treats the rest as its convention says.
            Party::Call { call, pinned, target } => {
                let preserved = target.convention(call.conv).preserved;
                let kept =
                    target.abi().pinned.iter().take(pinned.into()).rev().take_while(|&&reg| preserved.contains(reg));
                (call.conv, pinned - kept.count() as u8..=pinned)
            }
        };
        if let Some(known) = self.conv.filter(|&known| known != conv) {
            return Err(format!("has the convention `{known}` elsewhere, and `{conv}` here"));
        }
        let both = *pinned.start().max(self.pinned.start())..=*pinned.end().min(self.pinned.end());
        if both.is_empty() {
            let there = if pinned.start() > self.pinned.end() { self.pinned.end() } else { self.pinned.start() };
            return Err(format!("has {there} pinned registers elsewhere, and {} here", pinned.end()));
        }
        let differs =
            |known: &Signature, new| format!("has the signature {} elsewhere, and {} here", show(known), show(new));
        let narrowed = || Contract { conv: Some(conv), pinned: both.clone(), ..self.clone() };
        match (party, &self.declared) {
            (Party::Definition(own) | Party::Declaration(own), None) => {
                if let Some(call) = self.called.iter().find(|call| !reaches(call, &own.signature)) {
                    return Err(differs(call, &own.signature));
                }
                let declared = Some((own.signature.clone(), own.lowered.clone()));
                return Ok(Some(Contract { declared, called: Vec::new(), ..narrowed() }));
            }
            (Party::Definition(own) | Party::Declaration(own), Some((known, _))) => {
                if !reaches(&own.signature, known) || !reaches(known, &own.signature) {
                    return Err(differs(known, &own.signature));
                }
            }
            (Party::Call { call: DirectCall { signature: Some(new), .. }, .. }, Some((known, _))) => {
                if !reaches(new, known) {
                    return Err(differs(known, new));
                }
            }
            (Party::Call { call: DirectCall { signature: Some(new), .. }, .. }, None) if !self.called.contains(new) => {
                let agree = |a: &Signature, b: &Signature| a.variadic && b.variadic || reaches(a, b) || reaches(b, a);
                if let Some(known) = self.called.iter().find(|known| !agree(known, new)) {
                    return Err(differs(known, new));
                }
                let mut contract = narrowed();
                contract.called.push(new.clone());
                return Ok(Some(contract));
            }
            (Party::Call { .. }, _) => {}
        }
        Ok((self.conv.is_none() || both != self.pinned).then(narrowed))
    }

    /// Where a call has references on entry and whether each is compressed, or why that is not known.
    pub(super) fn reference_arguments(&self, target: Option<&dyn Target>) -> Result<Vec<(Place, bool)>, &'static str> {
        const UNKNOWN: &str = "give its signature beforehand, with `declare_signature`";
        let lowered = self.declared.as_ref().map(|(_, lowered)| lowered);
        let (signature, target) = lowered.or(self.called.first()).zip(target).ok_or(UNKNOWN)?;
        if signature.variadic {
            return Err("it is variadic");
        }
        let (mut assigner, mut places) = (Assigner::arguments(target, signature.conv), Vec::new());
        let last = signature.params.iter().rposition(|param| param.ty.is_ref());
        for &Param { ty, passing } in &signature.params[..last.map_or(0, |last| last + 1)] {
            if ty == Type::I128 {
                [Passing::Split, Passing::Value].into_iter().for_each(|half| _ = assigner.next(Type::I64, half));
                continue;
            }
            // Only compiling tells how any other vector travels.
            target.class_for(ty).ok_or(UNKNOWN)?;
            let place = match assigner.next(ty, passing) {
                _ if !ty.is_ref() => continue,
                codegen::Place::Reg(reg) => Place::Register(target.registers().register(reg).dwarf),
                codegen::Place::Stack(offset) => {
                    Place::Memory(Address { register: arch::STACK_POINTER, offset: offset as i32 })
                }
                codegen::Place::Pair(..) => unreachable!("a reference is one word"),
            };
            places.push((place, ty == Type::REF32));
        }
        Ok(places)
    }
}
