//! What the text may leave out. The printer and the parser both ask here, so they agree.

use crate::{MachineFunction, Opcode, Operand, RegClass, Scalar, Target, Type};

/// What a number with no type means at some place in an instruction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bare {
    Imm,
    Const(Type),
    Unknown,
}

/// The meaning of a bare number as use `index`. Of the operands it looks only at virtual registers.
pub(super) fn bare_number(f: &MachineFunction, op: Opcode, defs: &[Operand], uses: &[Operand], index: usize) -> Bare {
    let register = |operand: Option<&Operand>| Some(f.vregs.get(operand?.vreg()?)?.ty);
    let result = register(defs.first());
    let ty = match (op, index) {
        _ if op.row().is_some() => return Bare::Imm,
        (Opcode::LOAD | Opcode::MASKED_LOAD | Opcode::SET_PINNED, 1) | (Opcode::STORE | Opcode::MASKED_STORE, 2) => {
            return Bare::Imm;
        }
        (Opcode::COMPRESS | Opcode::DECOMPRESS, 2) => return Bare::Imm,
        (Opcode::GET_PINNED | Opcode::PATCHABLE_CONST, _) | (Opcode::SHUFFLE, 2..) => return Bare::Imm,
        (Opcode::RET, _) => f.signature.results.get(index).copied(),
        (Opcode::BRANCH | Opcode::SELECT, 0) => Some(Type::I1),
        (Opcode::SWITCH, 1..) => register(uses.first()),
        (Opcode::ICMP | Opcode::FCMP | Opcode::CONCAT, 0 | 1) => register(uses.get(1 - index)),
        (Opcode::SDOT | Opcode::UDOT | Opcode::USAD, 0 | 1) => register(uses.get(1 - index)),
        (Opcode::BITSELECT, 0) => result.map(|ty| ty.as_int(f.word)),
        (Opcode::MEMSET, 1) => Some(Type::I8),
        (Opcode::PTR_ADD, 1) => result.map(|ty| ty.with_lane(f.word)),
        (Opcode::BR_TABLE | Opcode::ALLOCA, 0) | (Opcode::MEMCPY | Opcode::MEMMOVE | Opcode::MEMSET, 2) => Some(f.word),
        (Opcode::EXTRACT_LANE, 1) | (Opcode::INSERT_LANE, 2) => Some(Type::I32),
        (Opcode::BUILD_VECTOR | Opcode::SPLAT, _) | (Opcode::INSERT_LANE, 1) => result.map(Type::lane),
        (Opcode::ATOMIC_RMW | Opcode::CMPXCHG, 1..) => result,
        (Opcode::PHI | Opcode::COPY, _) => result,
        _ if keeps_type(op) => result,
        _ => None,
    };
    ty.map_or(Bare::Unknown, Bare::Const)
}

/// Whether the first result has the type of the operands.
fn keeps_type(op: Opcode) -> bool {
    (Opcode::ADD..=Opcode::UMULO).contains(&op)
        || (Opcode::FADD..=Opcode::NEAREST).contains(&op)
        || matches!(op, Opcode::SELECT | Opcode::PTR_ADD | Opcode::DERIVE | Opcode::INSERT_LANE)
        || (Opcode::SADD_SAT..=Opcode::BITSELECT).contains(&op)
        || matches!(op, Opcode::FREEZE | Opcode::BASE_OF | Opcode::SWIZZLE)
}

/// The type of def `index` of a generic instruction, where `known` gives the types of the uses that have one so far.
#[cfg(feature = "tools")]
pub(super) fn result_type(
    f: &MachineFunction,
    op: Opcode,
    index: usize,
    uses: &[Operand],
    known: impl Fn(Operand) -> Option<Type>,
) -> Option<Type> {
    let first = |range: std::ops::Range<usize>| uses.iter().take(range.end).skip(range.start).find_map(|&u| known(u));
    match (op, index) {
        (Opcode::PARAMS, _) => f.signature.params.get(index).map(|param| param.ty),
        (Opcode::ICMP | Opcode::FCMP, _) | (_, 1) if !op.is_call() => Some(first(0..2)?.with_lane(Type::I1)),
        (Opcode::SELECT | Opcode::BITSELECT | Opcode::ATOMIC_RMW | Opcode::CMPXCHG, _) => first(1..3),
        (Opcode::PTR_ADD | Opcode::INSERT_LANE, _) => first(0..1),
        (Opcode::EXTRACT_LANE | Opcode::SUM, _) => first(0..1).map(Type::lane),
        (Opcode::COMPRESS, _) => Some(Type::REF32),
        (Opcode::DECOMPRESS, _) => Some(Type::REF),
        (Opcode::FAULTED, _) => Some(Type::I1),
        (Opcode::PHI | Opcode::COPY, _) => first(0..uses.len()),
        (Opcode::ALLOCA | Opcode::STACK_SAVE | Opcode::THREAD_ADDRESS, _) => Some(Type::PTR),
        (Opcode::FRAME_ADDRESS | Opcode::RETURN_ADDRESS, _) => Some(Type::PTR),
        _ if keeps_type(op) => first(0..3),
        _ => None,
    }
}

/// The type of a register of which only the class is written.
pub(super) fn type_of_class(target: &dyn Target, class: RegClass) -> Type {
    let (file, word) = (target.registers(), target.abi().word);
    let class = file.class(class);
    let in_bank = |ty: &Type| target.class_for(*ty).is_some_and(|own| file.class(own).bank == class.bank);
    let [short, long] = [2, 4].map(|lanes| Type::I64.vector(lanes));
    let types = [Type::I64, Type::I32, Type::I16, Type::I8, Type::F64, Type::F32, short, long, Type::I1];
    let mut candidates = types.into_iter().filter(in_bank);
    let exact = candidates.clone().find(|ty| ty.bytes(word) * 8 == u32::from(class.bits));
    exact.or_else(|| candidates.next()).unwrap_or(word)
}

/// The type with this name.
pub(super) fn type_named(name: &str) -> Option<Type> {
    match name.bytes().position(|byte| byte == b'x').map(|at| (&name[..at], &name[at + 1..])) {
        Some((lane, lanes)) => Some(Type::of(Scalar::from_name(lane)?).vector(lanes.parse().ok().filter(|&n| n > 0)?)),
        None => Scalar::from_name(name).map(Type::of),
    }
}
