//! Terminators, phis and landing pads.

use tiedown_mir::builder::{Call, Edge, Invoked, Value};
use tiedown_mir::entities::Table;
use tiedown_mir::{Block, CallSite, Handler, IntCond, MachineFunction, Opcode, Operand, Result, Signature, Type};

use super::BlockInfo;
use super::locals::{Def, Made, NOTHING};
use crate::Reader;
use crate::attributes::Request;
use crate::target::Target;
use crate::types::{Shape, Ty};

/// An entry of a phi. Its value is parsed last of all, when it is defined and its predecessor is finished.
#[derive(Clone, Copy)]
pub struct Incoming {
    phi: Made,
    block: Block,
    from: Block,
    position: usize,
}

/// The weight that LLVM gives an edge that is expected, or is not.
fn expected_weight(is_expected: bool) -> u32 {
    if is_expected { 2000 } else { 1 }
}

fn weighted(block: Block, weights: &[u32], index: usize, edges: usize) -> Edge {
    if weights.len() == edges { (block, weights[index]).into() } else { block.into() }
}

impl Reader<'_> {
    #[inline]
    pub(super) fn label(&mut self) -> Result<Block> {
        self.lex.expect_word("label")?;
        self.block_operand()
    }

    #[inline]
    fn next_label(&mut self) -> Result<Block> {
        self.lex.expect(b',')?;
        self.label()
    }

    fn attached_weights(&mut self) -> Result<Vec<u32>> {
        let profile = self.attachments()?.profile;
        self.weights(profile)
    }

    pub(super) fn branch(&mut self) -> Result<Made> {
        if self.lex.word() == b"label" {
            let to = self.label()?;
            self.b.jump(to);
            return Ok(NOTHING);
        }
        self.expect_type(Ty::I1)?;
        let (condition, if_true, if_false) = (self.operand(Ty::I1)?, self.next_label()?, self.next_label()?);
        let mut weights = self.attached_weights()?;
        if weights.is_empty() && !self.body.expected.is_empty() {
            weights.extend(self.usual_value(condition).into_iter().flat_map(|flag| [flag, !flag].map(expected_weight)));
        }
        self.b.branch(condition, weighted(if_true, &weights, 0, 2), weighted(if_false, &weights, 1, 2));
        Ok(NOTHING)
    }

    /// What `llvm.expect` has said of a condition, or of the value that it compares with a constant.
    fn usual_value(&self, condition: Value) -> Option<bool> {
        let (f, expected) = (self.b.function(), &self.body.expected);
        let compared = || {
            let compare = Some(f.vregs[condition.vreg()?].def).filter(|&def| def != tiedown_mir::Inst::NONE)?;
            let (Opcode::ICMP, &[value, constant, cond]) = (f.opcode(compare), f.uses(compare)) else { return None };
            Some(tiedown_mir::eval::fold(Opcode::ICMP, Type::I1, &[*expected.get(&value)?, constant, cond], f.word)?.0)
        };
        Some(expected.get(&condition).copied().or_else(compared)?.number()? != 0)
    }

    pub(super) fn switch(&mut self) -> Result<Made> {
        let (ty, value) = self.typed_operand()?;
        let (bits, default) = (self.int_bits(ty)?, self.next_label()?);
        let wide = self.widen(value, bits, false);
        // A case has 64 bits, so a wider value is first turned into the number of its case.
        let mut value = if bits > 64 { Operand::Const(Type::I32, -1) } else { wide };
        let mut cases = std::mem::take(&mut self.body.cases);
        cases.clear();
        self.lex.expect(b'[')?;
        while !self.lex.eat(b']') {
            self.expect_type(ty)?;
            let number = self.literal(ty)?.ok_or_else(|| self.lex.expected("a number"))?;
            let mut number = number & (u128::MAX >> (128 - bits)) as i128;
            if bits > 64 {
                let case = self.number(self.b.type_of(wide), number);
                let matches = self.b.icmp(IntCond::Eq, wide, case);
                number = cases.len() as i128;
                value = self.b.select(matches, Operand::Const(Type::I32, number as i64), value);
            }
            cases.push((number as i64, self.next_label()?));
        }
        let (weights, edges) = (self.attached_weights()?, cases.len() + 1);
        let edge = |(index, &(case, block))| (case, weighted(block, &weights, index + 1, edges));
        let weighted_cases: Vec<_> = cases.iter().enumerate().map(edge).collect();
        self.b.switch(value, weighted(default, &weights, 0, edges), &weighted_cases);
        self.body.cases = cases;
        Ok(NOTHING)
    }

    pub(super) fn indirect_branch(&mut self) -> Result<Made> {
        let (address, mut targets) = (self.typed_operand()?.1, Vec::new());
        self.lex.expect(b',')?;
        self.lex.expect(b'[')?;
        while self.lex.more(b']', targets.is_empty())? {
            targets.push(self.label()?);
        }
        if targets.is_empty() {
            return Ok(self.unreachable());
        }
        self.b.goto_among(address, &targets);
        Ok(NOTHING)
    }

    pub(super) fn ret(&mut self) -> Result<Made> {
        let ((ty, attributes), start) =
            (self.body.result.unwrap_or((Ty::VOID, Default::default())), self.body.stack.len());
        self.expect_type(ty)?;
        if ty != Ty::VOID {
            self.push_operand(ty)?;
        }
        if !self.b.is_terminated() {
            self.call_hook(Request::ExitHook)?;
            self.body.pieces.clear();
            match self.body.sret.filter(|_| self.body.result_in_memory) {
                Some(address) => self.store_value(ty, start, address, self.natural_flags(ty))?,
                None => self.send((ty, attributes), start, |this, index| this.b.function().signature.results[index])?,
            }
            self.body.pieces.extend(self.body.sret.filter(|_| self.target == Target::X86));
            self.b.ret(&self.body.pieces);
        }
        self.body.stack.truncate(start);
        Ok(NOTHING)
    }

    pub(super) fn unreachable(&mut self) -> Made {
        if !self.b.is_terminated() {
            self.b.unreachable();
        }
        self.mark_cold();
        NOTHING
    }

    pub(super) fn mark_cold(&mut self) {
        if self.b.current_block() != self.b.function().entry() {
            self.b.set_cold(self.b.current_block());
        }
    }

    pub(super) fn phi(&mut self) -> Result<Made> {
        self.skip_flags()?;
        let ty = self.ty()?;
        let (phi, block) = (self.gather(ty, |this, _, machine, _| Ok(this.b.phi(machine)))?, self.this_block());
        while self.lex.eat(b'[') {
            let position = self.lex.start;
            self.skip_value(usize::MAX)?;
            self.lex.expect(b',')?;
            let from = self.block_operand()?;
            self.lex.expect(b']')?;
            self.body.phis.push(Incoming { phi, block, from, position });
            if !self.another_operand() {
                break;
            }
        }
        Ok(phi)
    }

    pub(super) fn fill_phis(&mut self) -> Result<()> {
        let here = self.lex;
        for index in 0..self.body.phis.len() {
            let Incoming { phi: (ty, phi), block, from, position } = self.body.phis[index];
            let info = self.block_info(from);
            let from = info.unwind.filter(|unwind| unwind.1 == block).map_or(info.exit, |unwind| unwind.0);
            self.lex.seek(position);
            self.b.divert(Some(from));
            self.push_operand(ty)?;
            self.push_def(phi, ty);
            let (values, phis) = self.body.stack.split_at(self.types[ty].parts as usize);
            phis.iter().zip(values).for_each(|(&phi, &value)| self.b.add_incoming(phi, value, from));
            self.body.stack.clear();
        }
        self.b.divert(None);
        self.body.phis.clear();
        self.lex = here;
        Ok(())
    }

    /// Parses an invoke's two blocks.
    pub(super) fn destinations(&mut self) -> Result<(Block, Block)> {
        self.lex.expect_word("to")?;
        let normal = self.label()?;
        self.lex.expect_word("unwind")?;
        Ok((normal, self.label()?))
    }

    /// Sends what the invoke that was just built throws to its pad.
    pub(super) fn link_pad(&mut self, invoked: Invoked, pad: Block) {
        let [exception, selector] = self.thrown();
        self.b.set(exception, invoked.exception);
        self.b.set(selector, invoked.selector);
        self.block_info(self.this_block()).unwind = Some((self.b.current_block(), pad));
    }

    fn thrown(&mut self) -> [tiedown_mir::builder::Variable; 2] {
        *self.body.thrown.get_or_insert_with(|| [self.b.variable(Type::PTR), self.b.variable(Type::I32)])
    }

    pub(super) fn landing_pad(&mut self) -> Result<Made> {
        let ty = self.ty()?;
        let (cleanup, mut handlers) = (self.lex.eat_word("cleanup"), Vec::new());
        loop {
            if self.lex.eat_word("catch") {
                let caught = self.typed_operand()?.1;
                handlers.push(Handler::Catch(self.catch_type(caught)?));
            } else if self.lex.eat_word("filter") {
                let list = self.ty()?;
                self.push_operand(list)?;
                let allowed = std::mem::take(&mut self.body.stack).into_iter().map(|allowed| self.catch_type(allowed));
                handlers.push(Handler::Filter(allowed.collect::<Result<_>>()?));
            } else {
                break;
            }
        }
        handlers.extend(cleanup.then_some(Handler::Cleanup));
        let block = self.this_block();
        self.block_info(block).handlers = handlers;
        self.mark_cold();
        if ty == Ty::TOKEN {
            return Ok((ty, Def::Pad(block)));
        }
        let pointer =
            [Ty::PTR, Ty::REF].into_iter().find(|&pointer| ty == self.types.structure(&[pointer, Ty::I32], false));
        let pointer =
            pointer.ok_or_else(|| self.unsupported("a landing pad that is neither `{ ptr, i32 }` nor `token`"))?;
        let [exception, selector] = self.thrown().map(|variable| self.b.get(variable));
        let exception = self.bitcast(self.machine(pointer)?, exception);
        self.pair([pointer, Ty::I32], [exception, selector])
    }

    pub(super) fn catch_type(&mut self, info: Value) -> Result<u32> {
        match info {
            Operand::Symbol(symbol, 0) => Ok(self.b.catch_type(Some(symbol))),
            Operand::Const(_, 0) => Ok(self.b.catch_type(None)),
            _ => Err(self.error("an exception's type must be a global or `null`")),
        }
    }

    pub(super) fn resume(&mut self) -> Result<Made> {
        let ty = self.ty()?;
        if !matches!(self.types[ty].shape, Shape::Struct(..)) {
            return Err(self.unsupported("resuming anything but a `{ ptr, i32 }`"));
        }
        self.push_operand(ty)?;
        self.body.stack.truncate(1);
        if let Some(&exception) = self.body.stack.first().filter(|&&value| self.b.type_of(value) == Type::REF) {
            self.body.stack[0] = self.bitcast(Type::PTR, exception);
        }
        let (routine, signature) = (self.routine("_Unwind_Resume")?, Signature::new(&[Type::PTR], &[]));
        self.b.call_with(Call::new(routine, &signature, &self.body.stack).leaf());
        self.body.stack.clear();
        Ok(self.unreachable())
    }
}

/// Gives each invoke the clauses of its pad, which usually comes later in the text.
pub fn add_handlers(f: &mut MachineFunction, blocks: &Table<Block, BlockInfo>) {
    for (block, pad) in blocks.values().iter().filter_map(|info| info.unwind) {
        let invoke = f.terminator(block);
        if let Operand::Site(site) = f.uses(invoke)[0] {
            let site = CallSite { handlers: blocks[pad].handlers.clone(), ..f.sites[site].clone() };
            f.uses_mut(invoke)[0] = Operand::Site(f.sites.push(site));
        }
    }
}

/// Takes the line off each call that never returns and is told only constants, such as a failed assertion. Inlining
/// makes many equal ones, and layout merges only calls with the same position.
pub(super) fn unplace_fatal_calls(f: &mut MachineFunction) {
    for index in 0..f.layout.len() {
        if let [.., call, last] = *f.insts(f.layout[index])
            && (f.opcode(call), f.opcode(last)) == (Opcode::CALL, Opcode::UNREACHABLE)
            && f.uses(call).iter().all(|operand| operand.vreg().is_none())
        {
            f[call].pos = Default::default();
        }
    }
}
