//! Which calls can be inlined with no change in meaning.

use tiedown_mir::{Conv, Flags, Inline, Inst, MachineFunction, Opcode, Passing, Safepoint, Stage, Symbol};

/// What matters about a function, as a caller or as a callee.
#[derive(Default)]
pub(super) struct Survey {
    /// In instructions.
    pub size: usize,
    pub calls: usize,
    pub frame_bytes: u64,
    /// Other functions can go into it.
    pub takes_bodies: bool,
    /// It can go into other functions.
    is_movable: bool,
    has_references: bool,
    /// It has a leaf call with no other mark. A walk passes those only in a function with no references.
    has_bare_leaves: bool,
    has_tail_calls: bool,
    has_invokes: bool,
    has_trap_codes: bool,
    finishes_callers: bool,
    has_polls: bool,
    has_invalidatable_calls: bool,
    /// The function may be invalidated during a call of its own, and yet go on.
    has_other_safepoints: bool,
    is_over_aligned: bool,
    preserves_nothing: bool,
    personality: Option<Symbol>,
    catch_types: Vec<Option<Symbol>>,
}

impl Survey {
    pub fn of(f: &MachineFunction) -> Survey {
        use Opcode as O;
        let is_plain =
            f.stage == Stage::Generic && !f.has_statepoints() && !f.sites.values().any(|it| it.returns_twice);
        let mut survey = Survey {
            frame_bytes: f.stack.values().map(|object| u64::from(object.size)).sum(),
            takes_bodies: is_plain,
            is_movable: is_plain && f.labels.is_empty() && !f.signature.variadic && !f.contains(O::PATCHABLE_CONST),
            has_references: f.has_references(),
            is_over_aligned: f.stack.values().any(|object| object.align > 8) || f.contains(O::ALLOCA),
            preserves_nothing: f.sites.values().any(|site| site.conv == Conv::PreserveNone),
            personality: f.personality,
            catch_types: f.catch_types.clone(),
            ..Survey::default()
        };
        for insts in f.layout.iter().map(|&block| f.insts(block)) {
            survey.size += insts.len();
            for (index, &inst) in insts.iter().enumerate() {
                let opcode = f.opcode(inst);
                survey.has_trap_codes |= f[inst].flags.trap.is_some_and(|code| code != Flags::CONTINUES);
                survey.has_tail_calls |= opcode == O::TAIL_CALL;
                survey.has_invokes |= opcode == O::INVOKE;
                // These speak of the machine's frame.
                survey.is_movable &= !matches!(
                    opcode,
                    O::ALLOCA
                        | O::STACK_SAVE
                        | O::STACK_RESTORE
                        | O::FRAME_ADDRESS
                        | O::RETURN_ADDRESS
                        | O::INDIRECT_BR
                );
                let Some((site, _)) = f.callee(inst) else { continue };
                survey.calls += 1;
                survey.is_movable &= !site.patchable && site.patch_bytes == 0;
                survey.has_bare_leaves |=
                    site.safepoint == Safepoint::Leaf && opcode != O::TAIL_CALL && site.effects == Default::default();
                survey.has_polls |= site.poll;
                survey.has_invalidatable_calls |= site.invalidatable;
                survey.has_other_safepoints |= !site.invalidatable
                    && !site.finishes_callers
                    && (site.safepoint != Safepoint::Leaf || opcode == O::TAIL_CALL);
                if site.finishes_callers {
                    survey.finishes_callers = true;
                    survey.is_movable &= opcode == O::CALL && f.opcode(insts[index + 1]) == O::RET;
                }
            }
        }
        survey
    }

    /// Becomes the survey of a caller that `callee` has gone into.
    pub fn absorb(&mut self, callee: &Survey) {
        self.has_references |= callee.has_references;
        self.has_bare_leaves |= callee.has_bare_leaves;
        self.is_over_aligned |= callee.is_over_aligned;
        self.preserves_nothing |= callee.preserves_nothing;
        if callee.has_invokes {
            (self.has_invokes, self.personality) = (true, callee.personality);
            let known = self.catch_types.len();
            self.catch_types.extend(callee.catch_types.iter().skip(known));
        }
    }
}

/// Whether `body` can take the place of the call `inst` in `f`.
pub(super) fn may_inline(
    (f, caller): (&MachineFunction, &Survey),
    inst: Inst,
    (body, callee): (&MachineFunction, &Survey),
    decision: Inline,
) -> bool {
    let Some(call) = f.call_parts(inst) else { return false };
    let (opcode, site, signature) = (f.opcode(inst), &f.sites[call.site], &body.signature);
    let is_invoke = opcode == Opcode::INVOKE;

    let copied = |passing| matches!(passing, Passing::ByVal { .. }).then_some(passing);
    let params = signature.params.iter().map(|param| (param.ty, copied(param.passing)));
    let results = call.results[..call.results.len() - if is_invoke { 2 } else { 0 }].iter().map(|&def| f.type_of(def));
    let agrees = (site.conv, site.variadic, f.word) == (signature.conv, false, body.word)
        && call.arguments().map(|(value, passing)| (f.type_of(value), copied(passing))).eq(params)
        && match opcode {
            // The callee's own tail calls suit its signature, and perhaps not this one.
            Opcode::TAIL_CALL => f.signature.results == signature.results && !callee.has_tail_calls,
            _ => results.eq(signature.results.iter().copied()),
        };

    let is_wanted_as_a_call =
        site.patchable || site.patch_bytes != 0 || site.gc_transition || site.finishes_callers || site.poll;
    // A realigned frame needs a register that every callee preserves.
    let clashes = |a: &Survey, b: &Survey| {
        a.has_references && !b.has_references && b.has_bare_leaves || a.is_over_aligned && b.preserves_nothing
    };
    // A selector is an index among the caught types. And an unwinder asks a frame only once whether it catches.
    let unwinds_alike = !callee.has_invokes
        || (callee.personality == caller.personality || !caller.has_invokes)
            && callee.catch_types.iter().zip(&caller.catch_types).all(|(a, b)| a == b)
            && !(is_invoke && callee.personality.is_some());
    // Whoever handles a fault finds the caller waiting in its call, with its pad and its deopt state.
    let hides_caller = callee.has_trap_codes && (is_invoke || !call.deopt.is_empty() && decision != Inline::Always);
    let is_described = site.safepoint != Safepoint::Leaf && opcode != Opcode::TAIL_CALL;
    // The handler of an invalidated frame finishes the outermost function, so each call on the way must allow that.
    let invalidates_alike =
        if site.invalidatable { !callee.has_other_safepoints } else { !callee.has_invalidatable_calls };

    callee.is_movable
        && invalidates_alike
        && (is_described && !is_invoke || !callee.has_polls)
        && body.stack_limit.is_none_or(|limit| f.stack_limit == Some(limit))
        && agrees
        && body.pinned <= f.pinned
        && !is_wanted_as_a_call
        && !clashes(caller, callee)
        && !clashes(callee, caller)
        && unwinds_alike
        && !hides_caller
        && (is_described || !callee.finishes_callers)
}
