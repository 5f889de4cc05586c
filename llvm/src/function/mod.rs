//! Function bodies: blocks, and the dispatch on each instruction's name.

mod abi;
mod assembly;
mod bulk;
mod calls;
mod casts;
mod control;
mod floats;
mod gc;
mod hooks;
mod integers;
mod intrinsics;
mod lifetimes;
mod locals;
mod memory;
mod operands;
mod tail_calls;
mod variadic;
mod vectors;
mod wide;

pub use abi::Mismatch;
pub use integers::extend;
pub use intrinsics::Intrinsic;
use tiedown_mir::builder::{Value, Variable};
use tiedown_mir::entities::Table;
use tiedown_mir::limits::MAX_INSTRUCTIONS;
use tiedown_mir::{Block, Handler, MachineFunction, Opcode, Signature, SourcePos, StackObject};

use self::locals::{Def, Locals, Made, NOTHING};
use crate::Reader;
use crate::attributes::{FunctionAttributes, Request, ValueAttributes};
use crate::globals::{Header, Role};
use crate::lexer::Kind;
use crate::outline::Item;
use crate::types::Ty;
use tiedown_mir::{Error, Result};

/// One of LLVM's blocks, which may have become several.
#[derive(Clone)]
struct BlockInfo {
    /// The block that its terminator's edges leave from.
    exit: Block,
    /// If it ends in an invoke: the block that holds that, and the pad.
    unwind: Option<(Block, Block)>,
    /// If it is a pad: its clauses, and the explicit statepoint that lands in it.
    handlers: Vec<Handler>,
    statepoint: Option<u32>,
}

impl BlockInfo {
    const NEW: BlockInfo = BlockInfo { exit: Block::NONE, unwind: None, handlers: Vec::new(), statepoint: None };
}

/// What is known about the function that is being read. The buffers last from one to the next.
#[derive(Default)]
pub struct Body<'a> {
    locals: Locals<'a>,
    /// The parts of the operands that are being parsed.
    stack: Vec<Value>,
    blocks: Table<Block, BlockInfo>,
    /// The first of the blocks that LLVM's current block has become.
    block: Option<Block>,
    phis: Vec<control::Incoming>,
    cases: Vec<(i64, Block)>,
    /// The exception and the selector of the last invoke.
    thrown: Option<[Variable; 2]>,
    statepoints: gc::Statepoints,
    lifetimes: lifetimes::Lifetimes,
    arguments: Vec<calls::Argument>,
    signature: Signature,
    /// What the call or return at hand passes.
    pieces: Vec<Value>,
    /// Each `alloca` that became a stack object, with its type and count.
    allocas: Vec<(StackObject, Ty, u64)>,
    /// Where pointers are stored to make them escape.
    exposed: Option<Value>,
    /// The slot of the instruction at hand, if it has a name.
    defining: Option<u32>,
    /// An intrinsic so far is a constant that LLVM would fold branches on.
    folds_branches: bool,
    /// What `llvm.expect` has said that each register usually holds.
    expected: tiedown_mir::FastMap<Value, Value>,
    /// The blocks whose last call may become a tail call.
    tail_calls: Vec<(Block, usize)>,
    result: Option<(Ty, ValueAttributes)>,
    /// The address that the function returns its result at. On x86-64 it also returns that.
    sret: Option<Value>,
    /// It is the reader that puts the result there.
    result_in_memory: bool,
    attributes: FunctionAttributes,
    gc: bool,
}

impl Reader<'_> {
    pub(crate) fn function(&mut self, index: usize, item: &Item) -> Result<()> {
        let Role::Function(header) = &self.globals.all[index].role else { return Ok(()) };
        let header = header.clone();
        self.check_requests(header.attributes)?;
        self.start_function(index, &header)?;
        self.lex.expect(b'{')?;
        let entry = self.b.current_block();
        let slot = self.block_name()?;
        self.define(slot, (Ty::VOID, Def::Block(entry)))?;
        self.enter_block(entry);
        self.call_hook(Request::EntryHook)?;
        loop {
            while !self.instruction()? {}
            if let Some(block) = self.body.block {
                self.body.blocks[block].exit = self.b.current_block();
            }
            while self.lex.eat_word("uselistorder") {
                self.skip_value(item.end)?;
                self.lex.expect(b',')?;
                self.lex.skip()?;
            }
            if self.lex.at(b'}') {
                break;
            }
            let slot = self.block_name()?;
            let block = self.define_block(slot)?;
            self.enter_block(block);
        }
        let function = self.finish_function(index, &header)?;
        self.module.functions.push(function);
        self.lex.advance();
        item.leave(&self.lex)
    }

    fn start_function(&mut self, index: usize, header: &Header) -> Result<()> {
        let body = &mut self.body;
        body.locals.clear();
        body.blocks.reset(0, BlockInfo::NEW);
        body.statepoints.clear();
        body.lifetimes.clear();
        body.tail_calls.clear();
        body.allocas.clear();
        body.expected.clear();
        (body.exposed, body.folds_branches) = (None, false);
        (body.thrown, body.sret, body.attributes, body.gc) = (None, None, header.attributes, header.gc);
        body.result = Some((header.result, header.result_attributes));

        let sret = header.params.iter().any(|param| param.attributes.sret) && header.result == Ty::VOID;
        let in_memory = self.start_signature(header.convention, (header.result, header.result_attributes), sret)?;
        header.params.iter().try_for_each(|param| self.add_parameter(param.ty, param.attributes))?;
        (self.body.signature.conv, self.body.signature.variadic) = (header.convention.conv(), header.variadic);
        let symbol = self.symbol(index)?;
        self.b.start(&self.globals.all[index].data.name, symbol, &self.body.signature);
        if self.body.signature.results.iter().any(|ty| ty.is_narrow()) {
            self.b.extend_results(tiedown_mir::Extension::Any);
        }
        self.b.set_position(SourcePos(self.lex.line));

        (self.body.result_in_memory, self.body.sret) = (in_memory, in_memory.then(|| self.b.param(0)));
        let mut next = usize::from(in_memory);
        for param in &header.params {
            if param.attributes.sret && sret {
                self.body.sret = Some(self.b.param(next));
            }
            if param.attributes.noalias {
                self.b.set_noalias(next);
            }
            let made = self.receive(param.ty, |this| {
                next += 1;
                this.b.param(next - 1)
            })?;
            let slot = match param.name {
                Some(position) => self.parse_at(position, |this| Ok(this.defined_name()))?,
                None => self.unnamed(),
            };
            self.define(slot, made)?;
        }
        let is_replaceable = self.is_interposable && symbol.reach() == tiedown_mir::Reach::Preemptible;
        self.b.set_inline(if is_replaceable { tiedown_mir::Inline::Never } else { header.attributes.inline });
        if header.attributes.frame_pointer {
            self.b.keep_frame_pointer();
        }
        if let Some(position) = header.personality {
            let routine = self.parse_at(position, Self::global)?;
            let symbol = self.symbol(routine)?;
            self.b.set_personality(symbol);
        }
        Ok(())
    }

    fn finish_function(&mut self, index: usize, header: &Header) -> Result<MachineFunction> {
        let symbol = self.symbol(index)?;
        let mentions = std::mem::take(&mut self.globals.all[index].labels);
        if !mentions.is_empty() {
            let mut labels = Vec::new();
            for position in mentions {
                let block = self.parse_at(position, Self::block_operand)?;
                labels.push(self.b.label(block));
            }
            self.globals.labels.insert(symbol, labels);
        }
        if let Some(position) = header.personality.filter(|_| self.body.thrown.is_none()) {
            self.check_idle_personality(position);
        }
        self.fill_phis()?;
        self.check_all_defined()?;
        self.resolve_projections()?;
        let built = self.b.finish().map_err(|error| self.lex.place(error))?;
        control::add_handlers(built, &self.body.blocks);
        self.body.lifetimes.share(built);
        if !self.body.attributes.no_merge {
            control::unplace_fatal_calls(built);
        }
        tail_calls::convert(built, &self.body.tail_calls);
        if header.align > 4 {
            let entry = built.entry();
            built.blocks[entry].align_log2 = header.align.ilog2() as u8;
        }
        let mut function = MachineFunction::new("", symbol, Signature::default(), built.word);
        function.copy_from(built);
        Ok(function)
    }

    fn block_name(&mut self) -> Result<u32> {
        Ok(if self.lex.kind == Kind::Label { self.defined_name() } else { self.unnamed() })
    }

    fn enter_block(&mut self, block: Block) {
        self.b.switch_to(block);
        self.body.block = Some(block);
        self.body.blocks.grow(self.b.function().blocks.len(), BlockInfo::NEW);
    }

    /// The record of one of LLVM's blocks.
    fn block_info(&mut self, block: Block) -> &mut BlockInfo {
        self.body.blocks.grow(self.b.function().blocks.len(), BlockInfo::NEW);
        &mut self.body.blocks[block]
    }

    /// The start of LLVM's current block.
    fn this_block(&self) -> Block {
        self.body.block.unwrap_or(Block::NONE)
    }

    /// Reads one instruction, and says whether it ended the block.
    fn instruction(&mut self) -> Result<bool> {
        while self.lex.kind == Kind::Hash && self.lex.name.starts_with(b"dbg_") {
            self.lex.advance();
            self.lex.skip()?;
        }
        let start = self.lex.start;
        self.b.set_position(SourcePos(self.lex.line));
        let mut slot = None;
        if self.lex.kind == Kind::Local {
            slot = Some(self.defined_name());
            self.lex.expect(b'=')?;
        }
        self.body.defining = slot;
        let keyword = self.lex.start;
        let word = self.lex.take(Kind::Word, "an instruction")?;
        if self.b.is_terminated() && !matches!(word, b"ret" | b"unreachable") {
            // A trap or a tail call has ended the block early.
            let rest = self.b.block();
            self.b.switch_to(rest);
        }
        let (made, ends) = match word {
            b"br" => (self.branch()?, true),
            b"switch" => (self.switch()?, true),
            b"ret" => (self.ret()?, true),
            b"indirectbr" => (self.indirect_branch()?, true),
            b"invoke" => (self.call(calls::Form::Invoke)?, true),
            b"resume" => (self.resume()?, true),
            b"unreachable" => (self.unreachable(), true),
            _ => (self.operation(word, keyword)?, false),
        };
        if self.lex.at(b',') || self.lex.kind == Kind::Meta {
            self.attachments()?;
        }
        if made.0 != Ty::VOID {
            let slot = slot.unwrap_or_else(|| self.unnamed());
            self.define(slot, made)?;
        } else if slot.is_some() {
            return Err(self.lex.token_at(start).error("this instruction has no result to name"));
        }
        if self.b.has_failed() || self.b.function().num_insts() > MAX_INSTRUCTIONS {
            return Err(self.refusal(keyword));
        }
        Ok(ends)
    }

    #[cold]
    fn refusal(&mut self, position: usize) -> Error {
        let token = self.lex.token_at(position);
        match self.b.has_failed().then(|| self.b.finish().err()).flatten() {
            Some(error) => token.error(&error.details().message).with_kind(error.kind()),
            None => token.past_limit(format_args!("a function may have at most {MAX_INSTRUCTIONS} instructions")),
        }
    }

    /// An instruction that is not a terminator, or a constant expression, after its name at `keyword`.
    fn operation(&mut self, word: &[u8], keyword: usize) -> Result<Made> {
        match word {
            b"load" => self.load(),
            b"store" => self.store(),
            b"getelementptr" => self.element_pointer(),
            b"icmp" => self.icmp(),
            b"phi" => self.phi(),
            b"call" => self.call(calls::Form::Plain),
            b"tail" | b"musttail" | b"notail" => {
                self.lex.expect_word("call")?;
                self.call(match word {
                    b"tail" => calls::Form::Tail,
                    b"musttail" => calls::Form::MustTail,
                    _ => calls::Form::Plain,
                })
            }
            b"add" => self.binary(Opcode::ADD),
            b"sub" => self.binary(Opcode::SUB),
            b"mul" => self.binary(Opcode::MUL),
            b"and" => self.binary(Opcode::AND),
            b"or" => self.binary(Opcode::OR),
            b"xor" => self.binary(Opcode::XOR),
            b"shl" => self.binary(Opcode::SHL),
            b"lshr" => self.binary(Opcode::LSHR),
            b"ashr" => self.binary(Opcode::ASHR),
            b"udiv" => self.binary(Opcode::UDIV),
            b"sdiv" => self.binary(Opcode::SDIV),
            b"urem" => self.binary(Opcode::UREM),
            b"srem" => self.binary(Opcode::SREM),
            b"fadd" => self.binary(Opcode::FADD),
            b"fsub" => self.binary(Opcode::FSUB),
            b"fmul" => self.binary(Opcode::FMUL),
            b"fdiv" => self.binary(Opcode::FDIV),
            b"frem" => self.binary(Opcode::FREM),
            b"fneg" => self.fneg(),
            b"fcmp" => self.fcmp(),
            b"select" => self.select(),
            b"zext" => self.cast(Opcode::ZEXT),
            b"sext" => self.cast(Opcode::SEXT),
            b"trunc" | b"ptrtoint" | b"ptrtoaddr" | b"inttoptr" => self.cast(Opcode::TRUNC),
            b"fpext" => self.cast(Opcode::FPEXT),
            b"fptrunc" => self.cast(Opcode::FPTRUNC),
            b"sitofp" => self.cast(Opcode::SITOFP),
            b"uitofp" => self.cast(Opcode::UITOFP),
            b"fptosi" => self.cast(Opcode::FPTOSI),
            b"fptoui" => self.cast(Opcode::FPTOUI),
            b"bitcast" | b"addrspacecast" => self.cast(Opcode::BITCAST),
            b"freeze" => self.freeze(),
            b"alloca" => self.alloca(),
            b"extractvalue" => self.extract_value(),
            b"insertvalue" => self.insert_value(),
            b"extractelement" => self.extract_element(),
            b"insertelement" => self.insert_element(),
            b"shufflevector" => self.shuffle(),
            b"atomicrmw" => self.atomic_update(),
            b"cmpxchg" => self.compare_exchange(),
            b"fence" => self.ordering().map(|ordering| self.b.fence(ordering)).map(|()| NOTHING),
            b"landingpad" => self.landing_pad(),
            b"va_arg" => self.va_arg(),
            b"callbr" | b"catchswitch" | b"catchret" | b"catchpad" | b"cleanuppad" | b"cleanupret" => {
                let token = self.lex.token_at(keyword);
                Err(token.unsupported(format_args!("the instruction `{}`", token.spelling())))
            }
            _ => Err(self.lex.token_at(keyword).expected("an instruction")),
        }
    }
}
