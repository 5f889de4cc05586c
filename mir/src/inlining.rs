//! What a function remembers of the calls that were inlined into it: source positions, and frames of deopt state.

use cranelift_entity::{PrimaryMap, entity_impl};

use crate::{CallParts, Operand, SourcePos, Symbol};

crate::named_enum! {
    /// Whether a call, or every call of a function, is to be inlined.
    #[derive(Default)]
    Inline {
        /// If the cost model says so.
        #[default]
        Auto = "auto",
        /// The same with a larger allowance, and even if the definition is weak or the call recursive.
        Hint = "hint",
        /// Whatever its size, wherever that keeps the meaning.
        Always = "always",
        /// Nowhere.
        Never = "never",
    }
}

/// The body of one inlined call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Scope(u32);
entity_impl!(Scope, "scope");

/// A source position, with the body that it is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Position {
    /// What the front end gave.
    pub pos: SourcePos,
    /// `None` in the function's own code.
    pub scope: Option<Scope>,
}

/// A call that was inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct InlinedCall {
    /// Whose body took its place.
    pub callee: Symbol,
    /// Where it was. That scope is older than the call's own.
    pub at: Position,
}

/// The calls that were inlined into a function. While there is none, an instruction's [`SourcePos`] is the front
/// end's. Afterwards it is a number that [`position`](Self::position) looks up, so passes carry scopes for nothing.
#[derive(Clone, Debug, Default)]
pub struct Inlining(Option<Box<Tables>>);

#[derive(Clone, Debug, Default)]
struct Tables {
    calls: PrimaryMap<Scope, InlinedCall>,
    /// By number, less one.
    positions: Vec<Position>,
}

impl Inlining {
    /// Whether nothing was inlined.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The calls, in the order of their scopes.
    pub fn calls(&self) -> &[InlinedCall] {
        self.0.as_ref().map_or(&[], |tables| tables.calls.as_values_slice())
    }

    /// The callee of each.
    pub fn callees(&self) -> impl Iterator<Item = Symbol> {
        self.calls().iter().map(|call| call.callee)
    }

    /// What an instruction's `pos` stands for.
    pub fn position(&self, pos: SourcePos) -> Position {
        let Some(tables) = &self.0 else { return Position { pos, scope: None } };
        tables.positions.get((pos.0 as usize).wrapping_sub(1)).copied().unwrap_or_default()
    }

    /// A new `pos` that stands for `position`. Instructions share a position only if they share its number.
    #[inline]
    pub fn number(&mut self, position: Position) -> SourcePos {
        let Some(tables) = &mut self.0 else { return position.pos };
        tables.positions.push(position);
        SourcePos(tables.positions.len() as u32)
    }

    /// Records a call. After the first, every instruction's `pos` must be replaced by its [`number`](Self::number).
    pub fn add(&mut self, call: InlinedCall) -> Scope {
        self.0.get_or_insert_default().calls.push(call)
    }

    /// Turns the numbers in [`Code::positions`](crate::Code::positions) into the front end's, and gives their scopes.
    pub fn resolve(&self, positions: &mut [(u32, SourcePos)]) -> InlinedCode {
        let mut code = InlinedCode { calls: self.calls().into(), scopes: Vec::new() };
        for (offset, number) in if self.is_empty() { &mut [] } else { positions } {
            let Position { pos, scope } = self.position(*number);
            *number = pos;
            if code.scopes.last().and_then(|last| last.1) != scope {
                code.scopes.push((*offset, scope));
            }
        }
        code
    }
}

/// The calls that `scope` lies in, innermost first.
pub fn enclosing(calls: &[InlinedCall], scope: Option<Scope>) -> impl Iterator<Item = &InlinedCall> + Clone {
    let call = |scope: Option<Scope>| calls.get(scope?.0 as usize);
    std::iter::successors(call(scope), move |inner| call(inner.at.scope)).take(calls.len())
}

/// Which parts of a function's machine code came from inlined calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct InlinedCode {
    /// By scope.
    pub calls: Vec<InlinedCall>,
    /// Each scope with the offset from which it holds, in order.
    pub scopes: Vec<(u32, Option<Scope>)>,
}

impl InlinedCode {
    /// The calls that the instruction at `offset` lies in, innermost first.
    pub fn at(&self, offset: u32) -> impl Iterator<Item = &InlinedCall> {
        let before = &self.scopes[..self.scopes.partition_point(|&(start, _)| start <= offset)];
        enclosing(&self.calls, before.last().and_then(|last| last.1))
    }
}

impl<'a> CallParts<'a> {
    /// The deopt values of the function that the call was written in.
    #[inline]
    pub fn own_deopt(&self) -> &'a [Operand] {
        self.deopt.rsplit(|operand| matches!(operand, Operand::Imm(_))).next().unwrap_or_default()
    }

    /// The id and the deopt values of each inlined call around this one, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = (u64, &'a [Operand])> + use<'a> {
        let outer = &self.deopt[..self.deopt.len() - self.own_deopt().len()];
        let frames = outer.split_inclusive(|operand| matches!(operand, Operand::Imm(_))).rev();
        frames.filter_map(|frame| frame.split_last().and_then(|(id, values)| Some((id.number()? as u64, values))))
    }
}
