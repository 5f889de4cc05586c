//! Signatures, call records, and the layout of a call's operands.

use crate::{Block, Inst, MachineFunction, Opcode, Operand, Reach, Site, Symbol, Type};

crate::named_enum! {
    /// A calling convention.
    #[derive(Default)]
    Conv {
        /// The platform's C convention.
        #[default]
        C = "c",
        /// Like C, but the callee pops its stack arguments, so that any tail call is possible.
        Tail = "tail",
        /// Like C, but the callee preserves every register that holds no result. For cold calls into a runtime.
        PreserveAll = "preserve_all",
        /// The callee preserves no register, takes more arguments in them, and pops like `Tail`. For interpreter
        /// handlers.
        PreserveNone = "preserve_none",
    }
}

impl Conv {
    /// Whether a C compiler's functions can have this convention.
    #[inline]
    pub fn is_native(self) -> bool {
        matches!(self, Conv::C | Conv::PreserveAll)
    }
}

crate::named_enum! {
    /// What fills the bits above an `i8` or `i16` that crosses a call, up to 32. Native code may rely on them, and
    /// Tiedown's own never does. An `i1` always has zeros there.
    Extension {
        /// Zeros, as for C's unsigned types.
        Zero = "zext",
        /// Copies of the sign, as for C's signed types.
        Sign = "sext",
        /// Anything: whoever receives the value is promised not to look.
        Any = "anyext",
    }
}

/// How an argument travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Passing {
    /// As itself. For an `i8` or `i16` that is refused where the callee
    /// [may be native code](CallSite::may_reach_native_code).
    #[default]
    Value,
    /// The argument is an `i8` or `i16`, and is extended in this way.
    Extended(Extension),
    /// The argument is a `ptr`. The bytes there are copied to the stack, and the callee gets the copy's address.
    ByVal {
        /// In bytes.
        size: u32,
        /// In bytes, a power of two.
        align: u32,
    },
    /// The low half of an integer that legalising split; the next argument is the high half. The two travel together.
    Split,
    /// The `ptr` to the memory in which C returns a struct. AArch64 has a register for it; elsewhere it must be the
    /// first argument.
    ResultAddress,
    /// The first of `count` arguments of one type that are the members of a struct, as AArch64 passes a small one.
    /// Either all go in registers, or all lie packed on the stack and no later argument takes a register of their kind.
    Members {
        /// At least one.
        count: u8,
        /// The struct's alignment in bytes, a power of two.
        align: u8,
    },
}

/// A parameter of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Param {
    /// Its type.
    pub ty: Type,
    /// How it travels.
    pub passing: Passing,
}

impl Param {
    /// An `i8` or `i16` that says how it is extended.
    pub fn extended(ty: Type, extension: Extension) -> Self {
        Param { ty, passing: Passing::Extended(extension) }
    }
}

impl From<Type> for Param {
    fn from(ty: Type) -> Self {
        Param { ty, passing: Passing::Value }
    }
}

/// What a function takes and returns.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Signature {
    /// The named parameters.
    pub params: Vec<Param>,
    /// The results.
    pub results: Vec<Type>,
    /// The calling convention.
    pub conv: Conv,
    /// Whether unnamed arguments may follow, as in C.
    pub variadic: bool,
}

impl Signature {
    /// A signature in the C convention.
    pub fn new(params: &[Type], results: &[Type]) -> Self {
        Signature { params: params.iter().map(|&ty| ty.into()).collect(), results: results.to_vec(), ..Self::default() }
    }

    /// The same in another convention.
    pub fn with_conv(self, conv: Conv) -> Self {
        Signature { conv, ..self }
    }
}

crate::named_enum! {
    /// Whether objects may move during a call.
    #[derive(Default)]
    Safepoint {
        /// They may. Statepoint rewriting will relocate whatever is live.
        #[default]
        Implicit = "implicit",
        /// They do not.
        Leaf = "leaf",
        /// They may, and the call relocates every live reference through a tied def.
        Statepoint = "statepoint",
    }
}

/// One clause of a landing pad, for the function's personality routine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub enum Handler {
    /// Lands for any exception, with selector zero.
    Cleanup,
    /// Lands for this entry of [`MachineFunction::catch_types`], with the index plus one as the selector.
    Catch(u32),
    /// Lands for an exception that matches none of these entries, with a negative selector.
    Filter(Vec<u32>),
}

/// What a call needs besides its operands. Records never change, so copies of a call share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallSite {
    /// The callee's convention.
    pub conv: Conv,
    /// Whether the callee takes unnamed arguments.
    pub variadic: bool,
    /// Whether objects may move.
    pub safepoint: Safepoint,
    /// The front end's name for the call, which its stack map repeats.
    pub id: u64,
    /// The call leaves managed code, so no reference may stay in a register.
    pub gc_transition: bool,
    /// The deopt values are read only on entry, so those that are not references may sit in clobbered registers.
    pub deopt_live_in: bool,
    /// The call can be redirected while other threads run it.
    pub patchable: bool,
    /// Once its function is invalidated, the runtime takes over from here, with the deopt values and the results.
    pub invalidatable: bool,
    /// The pass `place-polls` puts it behind the test of the poll flag, in place of a poll of its own.
    pub poll: bool,
    /// Unless it is zero, this many bytes of no-ops stand in place of the call, for a runtime to write its own there.
    /// Everything else is as for a call that returns to their end.
    pub patch_bytes: u16,
    /// The callee may return a second time, as `setjmp` does.
    pub returns_twice: bool,
    /// The callee deoptimises: it finishes the work of this function and of each that this one has been inlined into,
    /// and gives the results of the outermost. A `ret` of them follows the call.
    pub finishes_callers: bool,
    /// What the callee may do to memory.
    pub effects: crate::CallEffects,
    /// Whether to inline the call.
    pub inline: crate::Inline,
    /// The bytes of stack arguments, padded to the stack's alignment. Set by selection.
    pub stack_bytes: u32,
    /// The clauses of an invoke's pad, in the order that they are tried.
    pub handlers: Vec<Handler>,
}

impl CallSite {
    /// Whether code that Tiedown did not compile may read the arguments. `callee` is the symbol of a direct call.
    #[doc(hidden)]
    #[inline]
    pub fn may_reach_native_code(&self, callee: Option<Symbol>) -> bool {
        let is_own = callee.is_some_and(|symbol| symbol.reach() != Reach::Far);
        // Any variadic function may hand its `va_list` to C.
        self.conv.is_native() && (!is_own || self.variadic || self.patchable || self.patch_bytes != 0)
    }
}

crate::named_enum! {
    /// A part of a call's operands, after the arguments.
    Section {
        /// Values that the runtime may read during the call. A reference among them is a root.
        Deopt = "deopt",
        /// References that the collector must know. See [`CallParts::gc`].
        Gc = "gc",
    }
}

/// A reference that a statepoint relocates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Root {
    /// The value before the call.
    pub pointer: Operand,
    /// The object that it moves with, unless it is itself a base.
    pub base: Option<Operand>,
}

/// The operands of a `call`, `invoke` or `tail_call`, at any stage:
///
/// ```text
/// results, tied defs = call site, callee, args [, deopt, values] [, gc, objects, roots] [, normal, pad]
/// ```
#[derive(Clone, Copy, Debug)]
pub struct CallParts<'a> {
    /// The defs that are not tied. Before selection, an invoke's last two are the exception, a `ptr` or a
    /// `ref`, and the selector.
    pub results: &'a [Operand],
    /// The tied defs: the relocated references, one for each tied use in `gc`.
    pub relocated: &'a [Operand],
    /// The record.
    pub site: Site,
    /// A symbol, or a value that holds the address.
    pub callee: Operand,
    /// The arguments, each after a `Pass` operand if it does not travel as itself. After selection, only those in
    /// registers, as fixed uses.
    pub args: &'a [Operand],
    /// The deopt values. After allocation each register or slot comes after its `Type`. Those of the inlined calls around
    /// this one come first, outermost first, each call's closed by an `Imm` that is its id.
    pub deopt: &'a [Operand],
    /// Addresses in stack objects, each of a word that holds a reference for the collector to update there.
    pub objects: &'a [Operand],
    /// In a statepoint, a tied use for each relocated reference; a derived one is followed by its base, untied. Every
    /// base and every deopt reference that is a register is also among the tied uses, and none is there twice. After
    /// allocation there is an entry for each place that holds a copy which may be read, and a null `ref32` follows one
    /// that is compressed.
    ///
    /// In an implicit safepoint, references to keep alive during the call even if nothing uses them later.
    pub gc: &'a [Operand],
    /// An invoke's normal successor and its pad.
    pub successors: Option<(Block, Block)>,
}

impl<'a> CallParts<'a> {
    /// Splits a call's operands, or gives `None` if they do not have the layout.
    #[inline(always)]
    pub fn parse(opcode: Opcode, defs: &'a [Operand], uses: &'a [Operand]) -> Option<Self> {
        let &[Operand::Site(site), callee, ref rest @ ..] = uses else { return None };
        let (rest, successors) = match (opcode, rest) {
            (Opcode::INVOKE, [rest @ .., Operand::Block(normal, _), Operand::Block(pad, _)]) => {
                (rest, Some((*normal, *pad)))
            }
            (Opcode::CALL | Opcode::TAIL_CALL, _) => (rest, None),
            _ => return None,
        };
        let mut call = CallParts {
            results: defs,
            relocated: &[],
            site,
            callee,
            args: rest,
            deopt: &[],
            objects: &[],
            gc: &[],
            successors,
        };
        if defs.iter().any(|def| def.is_tied()) {
            (call.results, call.relocated) = defs.split_at(defs.iter().take_while(|def| !def.is_tied()).count());
        }
        if let Some(at) = rest.iter().position(|operand| matches!(operand, Operand::Section(_))) {
            call.args = &rest[..at];
            [call.deopt, call.objects, call.gc] = split_sections(&rest[at..]);
        }
        Some(call)
    }

    /// Each argument with how it travels.
    #[inline]
    pub fn arguments(&self) -> impl Iterator<Item = (Operand, Passing)> + Clone + use<'a> {
        let mut passing = Passing::Value;
        self.args.iter().filter_map(move |&operand| match operand {
            Operand::Pass(next) => {
                passing = next;
                None
            }
            _ => Some((operand, std::mem::take(&mut passing))),
        })
    }

    /// Each of some deopt values, with its `Type` if it has one.
    #[doc(hidden)]
    #[inline]
    pub fn deopt_entries(values: &[Operand]) -> impl Iterator<Item = &[Operand]> {
        values.chunk_by(|before, _| matches!(before, Operand::Type(_)))
    }

    /// A statepoint's roots, in the order of its tied defs.
    pub fn roots(&self) -> impl Iterator<Item = Root> + Clone + use<'a> {
        self.gc.chunk_by(|_, next| !next.is_tied()).map(|root| Root { pointer: root[0], base: root.get(1).copied() })
    }

    /// The callee, if the call is direct.
    #[inline]
    pub fn symbol(&self) -> Option<Symbol> {
        if let Operand::Symbol(symbol, 0) = self.callee { Some(symbol) } else { None }
    }
}

/// The deopt values, the stack objects and the roots among `sections`.
fn split_sections(sections: &[Operand]) -> [&[Operand]; 3] {
    let (deopt, gc) = match sections.iter().position(|&operand| operand == Operand::Section(Section::Gc)) {
        Some(at) => (&sections[..at], &sections[at + 1..]),
        None => (sections, &[][..]),
    };
    let (objects, gc) = gc.split_at(gc.iter().take_while(|root| matches!(root, Operand::Stack(..))).count());
    [deopt.get(1..).unwrap_or_default(), objects, gc]
}

impl MachineFunction {
    /// The parts of `inst`, if it is a call.
    #[inline]
    pub fn call_parts(&self, inst: Inst) -> Option<CallParts<'_>> {
        let data = &self[inst];
        if !data.opcode.is_call() {
            return None;
        }
        let (defs, uses) = self.operands(inst).split_at(data.num_defs());
        CallParts::parse(data.opcode, defs, uses)
    }

    /// The record and the callee of `inst`, if it is a call.
    #[inline]
    pub fn callee(&self, inst: Inst) -> Option<(&CallSite, Operand)> {
        match self.opcode(inst).is_call().then(|| self.uses(inst))? {
            &[Operand::Site(site), callee, ..] => Some((&self.sites[site], callee)),
            _ => None,
        }
    }
}
