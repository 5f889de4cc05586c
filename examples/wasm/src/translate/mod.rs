//! Turns validated WebAssembly into machine IR, in one pass over each function.
//!
//! The operand stack exists only here: it holds the builder's values. Locals are the builder's variables, so it makes
//! the phis.

mod calls;
mod control;
mod memory;
mod numeric;
mod stubs;
mod tables;
mod vector;

use std::mem::offset_of;

use tiedown::mir::builder::{Builder, Value, Variable};
use tiedown::mir::module::{Data, DataReloc};
use tiedown::mir::{
    self, Conv, Flags, IntCond, Linkage, MachineFunction, Signature, SourcePos, Symbol, SymbolData, SymbolKind, Target,
    Type, VmField,
};
use wasmparser::{FuncType, FunctionBody, Operator, ValType};

pub use self::stubs::entry_name;
use crate::builtins::Builtin;
use crate::parse::{Code, Info};
use crate::state::{Field, FunctionRecord, STATE, region};
use crate::value::Slot;
use crate::{Result, Trap};

/// The type of a `v128` in a local, in memory or across a call. Casts between vectors cost nothing.
const V128: Type = Type::I32.vector(4);

/// Hands each function to `sink` as soon as it is built, and gives the rest of the module: its symbols and its state.
pub fn module(
    info: &Info,
    code: &Code<'_>,
    target: &dyn Target,
    mut sink: impl FnMut(&MachineFunction) -> tiedown::Result<()>,
) -> Result<mir::Module> {
    let has_tail_calls = code.validate()?;
    let mut module = mir::Module::new(target.name(), Type::I64);
    let mut declare = |name: &str, kind, linkage| module.symbols.declare(SymbolData::new(name, kind, linkage));
    let names: Vec<_> = (0..info.functions.len() as u32).map(|index| info.function_name(index)).collect();
    let entries: Vec<_> = stubs::entry_types(info).map(|ty| (ty, entry_name(ty))).collect();
    let mut t = Translator {
        info,
        state: declare(STATE, SymbolKind::Data, Linkage::Local)?,
        functions: (names.iter().map(|name| declare(name, SymbolKind::Function, Linkage::Local)))
            .collect::<Result<_, _>>()?,
        builtins: (Builtin::ALL.iter().map(|it| declare(it.symbol().0, SymbolKind::Function, Linkage::Import)))
            .collect::<Result<_, _>>()?,
        has_tail_calls,
        b: Builder::new(Type::I64),
        locals: Vec::new(),
        stack: Vec::new(),
        frames: Vec::new(),
        dead_frames: 0,
        bases: Vec::new(),
    };

    for (index, _) in (0..).zip(&info.functions).filter(|(_, function)| function.is_imported) {
        t.import_stub(&names[index as usize], index);
        sink(t.b.finish()?)?;
    }
    for (function, body) in &code.bodies {
        t.function(&names[function.index as usize], function.index, body)?;
        sink(t.b.finish()?)?;
    }
    for (ty, name) in entries {
        t.entry_stub(&name, declare(&name, SymbolKind::Function, Linkage::Local)?, ty);
        sink(t.b.finish()?)?;
    }
    module.data.push(t.state_data());
    Ok(module)
}

fn value_type(ty: ValType) -> Type {
    match ty {
        ValType::I32 => Type::I32,
        ValType::I64 => Type::I64,
        ValType::F32 => Type::F32,
        ValType::F64 => Type::F64,
        ValType::V128 => V128,
        // Nothing here is moved by a collector, so this is no `ref`.
        ValType::Ref(_) => Type::PTR,
    }
}

fn signature(ty: &FuncType, conv: Conv) -> Signature {
    let params = ty.params().iter().map(|&ty| value_type(ty).into()).collect();
    Signature { params, results: ty.results().iter().map(|&ty| value_type(ty)).collect(), conv, variadic: false }
}

struct Translator<'a> {
    info: &'a Info,
    state: Symbol,
    /// For an import, its stub.
    functions: Vec<Symbol>,
    builtins: Vec<Symbol>,
    has_tail_calls: bool,
    /// One builder serves every function, which saves making its buffers again.
    b: Builder,
    locals: Vec<Variable>,
    /// The operand stack. An `i32` that is a comparison's result stays an `i1`, and a `v128` keeps the lanes that made
    /// it, until something needs another type.
    stack: Vec<Value>,
    frames: Vec<control::Frame>,
    /// How many blocks have been opened in code that cannot be reached.
    dead_frames: u32,
    /// The base of each memory that the function has used.
    bases: Vec<Option<Value>>,
}

impl Translator<'_> {
    /// The loader fills in the code of the functions' records, and the instance everything else.
    fn state_data(&self) -> Data {
        let escaping = (0..).zip(&self.info.functions).filter(|(_, function)| function.escapes);
        let relocs = escaping.map(|(index, _)| DataReloc {
            offset: (Field::Function(index).offset(self.info) + offset_of!(FunctionRecord, code)) as u64,
            symbol: self.functions[index as usize],
            label: None,
            addend: 0,
            relative: false,
        });
        let (size, align) = (Field::End.offset(self.info) as u64, align_of::<Slot>() as u32);
        Data {
            symbol: self.state,
            size,
            align,
            writable: true,
            section: None,
            bytes: Vec::new(),
            relocs: relocs.collect(),
        }
    }

    fn function(&mut self, name: &str, index: u32, body: &FunctionBody<'_>) -> Result<()> {
        let ty = self.info.function_type(index);
        self.b.start(name, self.functions[index as usize], &signature(ty, self.convention(index)));
        self.b.limit_stack(VmField::Symbol(self.state), Trap::StackExhausted.code());
        self.b.set_position(SourcePos(body.range().start as u32));
        self.bases.clear();
        self.bases.resize(self.info.memories.len(), None);
        self.locals.clear();
        for index in 0..ty.params().len() {
            self.add_local(self.b.param(index));
        }
        for group in body.get_locals_reader()? {
            let (count, ty) = group?;
            (0..count).for_each(|_| self.add_local(self.b.constant(value_type(ty), 0)));
        }

        self.open_function(ty);
        let mut operators = body.get_operators_reader()?;
        while !operators.eof() {
            // A trap's backtrace gives these offsets back.
            self.b.set_position(SourcePos(operators.original_position() as u32));
            let operator = operators.read()?;
            if self.b.is_terminated() { self.skip(&operator) } else { self.operator(&operator)? }
        }
        Ok(())
    }

    fn add_local(&mut self, value: Value) {
        let variable = self.b.variable(self.b.type_of(value));
        self.b.set(variable, value);
        self.locals.push(variable);
    }

    fn operator(&mut self, operator: &Operator<'_>) -> Result<()> {
        use Operator::*;
        match *operator {
            Nop => {}
            Unreachable => self.b.trap(Trap::Unreachable.code()),
            Block { blockty } => self.open_block(blockty),
            Loop { blockty } => self.open_loop(blockty),
            If { blockty } => self.open_if(blockty),
            Else => self.start_else(),
            End => self.close(),
            Br { relative_depth } => self.br(relative_depth),
            BrIf { relative_depth } => self.br_if(relative_depth),
            BrTable { ref targets } => self.br_table(targets)?,
            Return => self.ret(),

            Call { function_index } => {
                let callee = self.function_callee(function_index);
                self.call(callee);
            }
            ReturnCall { function_index } => {
                let callee = self.function_callee(function_index);
                self.tail_call(callee);
            }
            CallIndirect { type_index, table_index } => {
                let callee = self.table_callee(table_index, type_index);
                self.call(callee);
            }
            ReturnCallIndirect { type_index, table_index } => {
                let callee = self.table_callee(table_index, type_index);
                self.tail_call(callee);
            }

            Drop => _ = self.pop_any(),
            LocalSet { local_index } => {
                let value = self.pop();
                self.b.set(self.locals[local_index as usize], value);
            }
            LocalTee { local_index } => {
                let value = self.peek(0);
                self.b.set(self.locals[local_index as usize], value);
            }
            GlobalSet { global_index } => self.global_set(global_index),

            I32Store { memarg } | I64Store { memarg } | F32Store { memarg } | F64Store { memarg } => {
                self.store(memarg, |_, value| value)
            }
            V128Store { memarg } => self.store(memarg, |_, value| value),
            I32Store8 { memarg } | I64Store8 { memarg } => self.store(memarg, |b, value| b.trunc(Type::I8, value)),
            I32Store16 { memarg } | I64Store16 { memarg } => self.store(memarg, |b, value| b.trunc(Type::I16, value)),
            I64Store32 { memarg } => self.store(memarg, |b, value| b.trunc(Type::I32, value)),
            V128Store8Lane { memarg, lane } => self.store_lane(memarg, Type::I8, lane),
            V128Store16Lane { memarg, lane } => self.store_lane(memarg, Type::I16, lane),
            V128Store32Lane { memarg, lane } => self.store_lane(memarg, Type::I32, lane),
            V128Store64Lane { memarg, lane } => self.store_lane(memarg, Type::I64, lane),
            MemoryCopy { dst_mem, src_mem } => self.memory_copy(dst_mem, src_mem),
            MemoryFill { mem } => self.memory_fill(mem),
            TableSet { table } => self.table_set(table),

            MemoryGrow { mem } => self.builtin(Builtin::MemoryGrow, &[mem], 1, &[Type::I32]),
            MemoryInit { data_index, mem } => self.builtin(Builtin::MemoryInit, &[mem, data_index], 3, &[]),
            DataDrop { data_index } => self.builtin(Builtin::DataDrop, &[data_index], 0, &[]),
            TableGrow { table } => self.builtin(Builtin::TableGrow, &[table], 2, &[Type::I32]),
            TableFill { table } => self.builtin(Builtin::TableFill, &[table], 3, &[]),
            TableCopy { dst_table, src_table } => self.builtin(Builtin::TableCopy, &[dst_table, src_table], 3, &[]),
            TableInit { elem_index, table } => self.builtin(Builtin::TableInit, &[table, elem_index], 3, &[]),
            ElemDrop { elem_index } => self.builtin(Builtin::ElemDrop, &[elem_index], 0, &[]),

            _ => {
                let value = self.expression(operator);
                self.stack.push(value);
            }
        }
        Ok(())
    }

    /// An operator that gives one value.
    fn expression(&mut self, operator: &Operator<'_>) -> Value {
        use Operator::*;
        match *operator {
            LocalGet { local_index } => self.b.get(self.locals[local_index as usize]),
            GlobalGet { global_index } => self.global_get(global_index),
            Select | TypedSelect { .. } => {
                let (condition, [if_true, if_false]) = (self.pop_condition(), self.pop_each());
                self.b.select(condition, if_true, if_false)
            }
            MemorySize { mem } => self.memory_size(mem),
            TableGet { table } => self.table_get(table),
            TableSize { table } => self.table_len(table),
            RefNull { .. } => self.b.constant(Type::PTR, 0),
            RefIsNull => self.unary(|b, reference| b.icmp(IntCond::Eq, reference, 0)),
            RefFunc { function_index } => self.field(Field::Function(function_index)),
            _ => self.numeric(operator),
        }
    }

    /// The address of a slot of the state, which is a constant.
    fn field(&mut self, field: Field) -> Value {
        self.b.ptr_add(self.state.into(), field.offset(self.info) as i64)
    }

    /// Reads a part of the state that never changes. Such a load may be merged across calls, and may leave any loop.
    fn fixed(&mut self, ty: Type, field: Field, offset: usize) -> Value {
        let address = self.field(field);
        let flags = Flags { unchecked: true, dereferenceable: true, ..Flags::aligned(ty.bytes(Type::I64)) };
        self.b.with(flags).in_region(region::FIXED).load(ty, address, offset as i32)
    }

    /// The value that is `depth` below the top of the stack, in the type that locals and calls give it.
    fn peek(&mut self, depth: usize) -> Value {
        self.normalise(self.stack[self.stack.len() - 1 - depth])
    }

    fn pop(&mut self) -> Value {
        let value = self.pop_any();
        self.normalise(value)
    }

    /// The top values, deepest first.
    fn pop_each<const N: usize>(&mut self) -> [Value; N] {
        let mut values = std::array::from_fn(|_| self.pop());
        values.reverse();
        values
    }

    fn pop_many(&mut self, count: usize) -> Vec<Value> {
        let values = (0..count).rev().map(|depth| self.peek(depth)).collect();
        self.stack.truncate(self.stack.len() - count);
        values
    }

    /// An `i32` as an `i1`.
    fn pop_condition(&mut self) -> Value {
        let value = self.pop_any();
        if self.b.type_of(value) == Type::I1 { value } else { self.b.icmp(IntCond::Ne, value, 0) }
    }

    fn pop_any(&mut self) -> Value {
        self.stack.pop().expect("the function is valid")
    }

    fn normalise(&mut self, value: Value) -> Value {
        match self.b.type_of(value) {
            Type::I1 => self.b.zext(Type::I32, value),
            ty if ty.is_vector() => self.cast(V128, value),
            _ => value,
        }
    }

    fn cast(&mut self, ty: Type, value: Value) -> Value {
        if self.b.type_of(value) == ty { value } else { self.b.bitcast(ty, value) }
    }

    fn unary(&mut self, build: impl FnOnce(&mut Builder, Value) -> Value) -> Value {
        let x = self.pop();
        build(&mut self.b, x)
    }

    fn binary(&mut self, build: impl FnOnce(&mut Builder, Value, Value) -> Value) -> Value {
        let [x, y] = self.pop_each();
        build(&mut self.b, x, y)
    }
}
