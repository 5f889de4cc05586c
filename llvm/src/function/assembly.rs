//! Inline assembly with no instructions, which programs use to hide values and memory from an optimiser.

use tiedown_mir::builder::{Call, Value};
use tiedown_mir::{Conv, Flags, Operand, Ordering, Result, Signature};

use super::calls::Parsed;
use super::locals::Made;
use crate::Reader;
use crate::lexer::{Kind, Lexer, decimal, unescape};
use crate::types::Ty;

/// Whether a template has only blank lines and comments.
fn is_blank(template: &[u8]) -> bool {
    let text = String::from_utf8_lossy(&unescape(template).collect::<Vec<_>>()).into_owned();
    text.lines().map(str::trim).all(|line| {
        let enclosed =
            line.strip_prefix("/*").and_then(|rest| rest.split_once("*/")).is_some_and(|(_, rest)| rest.is_empty());
        line.is_empty() || line.starts_with('#') || line.starts_with("//") || enclosed
    })
}

/// An output of the assembly.
struct Output<'a> {
    /// What follows its `=`, `&` and `*`.
    code: &'a [u8],
    /// The argument that points to it, if it is in memory.
    pointer: Option<usize>,
    /// The argument that is in the same place on entry.
    input: Option<usize>,
}

impl<'a> Reader<'a> {
    pub(super) fn empty_assembly(&mut self, call: &mut Parsed, token: &Lexer<'a>) -> Result<Made> {
        while self.lex.advance_if(self.lex.kind == Kind::Word) {}
        let template = self.lex.take(Kind::Text, "assembly")?;
        self.lex.expect(b',')?;
        let constraints = self.lex.take(Kind::Text, "constraints")?;
        if !is_blank(template) {
            return Err(token.unsupported("inline assembly"));
        }
        self.rest_of_call(call)?;
        let malformed = || token.error("the constraints of this assembly do not match its operands");
        let (mut outputs, mut arguments) = (Vec::<Output<'_>>::new(), 0);
        let (mut touches_memory, mut clobbers_registers) = (false, false);
        for constraint in constraints.split(|&byte| byte == b',').filter(|constraint| !constraint.is_empty()) {
            let (marks, code) =
                constraint.split_at(constraint.iter().take_while(|byte| b"=&*%".contains(byte)).count());
            let is_indirect = marks.contains(&b'*');
            touches_memory |= is_indirect;
            match code {
                b"~{memory}" => touches_memory = true,
                b"~{cc}" | b"~{flags}" | b"~{dirflag}" | b"~{fpsr}" => {}
                [b'~', ..] => clobbers_registers = true,
                _ if marks.contains(&b'=') => {
                    outputs.push(Output { code, pointer: is_indirect.then_some(arguments), input: None });
                    arguments += usize::from(is_indirect);
                }
                _ => {
                    // Every alternative leaves an output as it was, so the first will do.
                    let tied = code.split(|&byte| byte == b'|').find_map(decimal).map(|number| number as usize);
                    let same = || outputs.iter().position(|output| code.starts_with(b"{") && output.code == code);
                    if let Some(index) = tied.or_else(same) {
                        outputs.get_mut(index).ok_or_else(malformed)?.input = Some(arguments);
                    }
                    arguments += 1;
                }
            }
            if outputs.len() > self.body.arguments.len() + self.types[call.result].parts.min(1024) as usize {
                return Err(malformed());
            }
        }
        if arguments != self.body.arguments.len() {
            return Err(malformed());
        }
        if let Some(output) = outputs.iter().find(|output| output.input.is_none() && output.code.contains(&b'{')) {
            let code = String::from_utf8_lossy(output.code);
            return Err(token.unsupported(format_args!("inline assembly that reads the register `{code}`")));
        }
        if clobbers_registers {
            self.save_registers()?;
        }
        if touches_memory {
            (0..self.body.stack.len()).for_each(|at| self.expose(self.body.stack[at]));
            self.b.fence(Ordering::AcqRel);
        }
        self.assembly_outputs(&outputs, call.result)?.ok_or_else(malformed)
    }

    /// Each output is its input, or else any value.
    fn assembly_outputs(&mut self, outputs: &[Output<'_>], result: Ty) -> Result<Option<Made>> {
        for output in outputs {
            if let Some((pointer, input)) = output.pointer.zip(output.input) {
                let (pointer, input) = (self.body.arguments[pointer], self.body.arguments[input]);
                let Some(&address) = self.body.stack.get(pointer.start) else { return Ok(None) };
                self.store_value(input.ty, input.start, address, Flags::NONE)?;
            }
        }
        let (start, mut direct) = (self.body.stack.len(), outputs.iter().filter(|output| output.pointer.is_none()));
        let (mut count, several) = (0, direct.clone().count() > 1);
        let mut fits = true;
        for output in &mut direct {
            let ty = if several { self.types.member(result, count).map(|member| member.0) } else { Some(result) };
            let (Some(ty), input) = (ty, output.input.map(|index| self.body.arguments[index])) else { return Ok(None) };
            count += 1;
            let mut next = input.map(|input| input.start);
            fits &= input.is_none_or(|input| input.ty == ty);
            self.each_part(ty, |this, _, machine, _| {
                let given = next.filter(|_| fits).map(|at| this.body.stack[at]);
                this.body.stack.push(given.unwrap_or(Operand::Const(machine, 0)));
                next = next.map(|at| at + 1);
                Ok(())
            })?;
        }
        let complete = fits && self.body.stack.len() - start == self.types[result].parts as usize;
        complete.then(|| self.pop_result(result, start)).transpose()
    }

    /// Makes a pointer escape, so that its memory is really written before a fence and read again after it.
    pub(super) fn expose(&mut self, value: Value) {
        let ty = self.b.type_of(value);
        if ty.is_pointer() && !ty.is_vector() && matches!(value, Operand::Reg(_) | Operand::Stack(..)) {
            let bytes = self.target.word_bits() / 8;
            let place = *self.body.exposed.get_or_insert_with(|| self.b.stack_object(bytes, bytes));
            self.b.with(Flags { volatile: true, ..Flags::aligned(bytes) }).store(value, place, 0);
        }
    }

    /// Puts every callee-saved register in the frame, where a conservative collector looks for it.
    pub(super) fn save_registers(&mut self) -> Result<()> {
        let (callee, signature) = (self.clobbering_function()?, Signature::default().with_conv(Conv::PreserveNone));
        self.b.keep_frame_pointer();
        self.b.call_with(Call::new(callee, &signature, &[]).leaf());
        Ok(())
    }
}
