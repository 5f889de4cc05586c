//! What a function has besides its instructions: its size, signature, stack objects and labels.

use crate::limits::{
    MAX_ALIGN, MAX_ARGUMENTS, MAX_BLOCKS, MAX_CALL_OPERANDS, MAX_FRAME_BYTES, MAX_INSTRUCTIONS, MAX_LANES, MAX_VREGS,
};
use crate::{MachineFunction, Opcode, Operand, Passing, Reach, Result, StackKind, Stage, Target, Type};

pub(super) fn check(f: &MachineFunction, target: Option<&dyn Target>) -> Result<()> {
    ensure!(matches!(f.word, Type::I32 | Type::I64), "pointers are as wide as i32 or i64, not {}", f.word);
    ensure!(target.is_some() || f.stage == Stage::Generic, "verifying a {} function needs its target", f.stage);
    if let Some(target) = target {
        let (name, abi) = (target.name(), target.abi());
        ensure!(f.word == abi.word, "the function's pointers are as wide as {}, but not those of {name}", f.word);
        ensure!(usize::from(f.pinned) <= abi.pinned.len(), "{name} can pin only {} registers", abi.pinned.len());
    }
    if f.stage == Stage::Generic {
        within(f.num_insts(), MAX_INSTRUCTIONS, "instructions")?;
        lanes(f)?;
        within(f.blocks.len(), MAX_BLOCKS, "blocks")?;
        if f.vregs.len() > MAX_VREGS {
            // A relocated reference shares its register with the one that it is tied to.
            let relocated = f.operands.iter().filter(|operand| operand.is_def() && operand.is_tied()).count();
            within(f.vregs.len().saturating_sub(relocated), MAX_VREGS, "virtual registers")?;
        }
    }
    ensure!(!f.layout.is_empty(), "the function has no blocks");
    f.stack_limit.iter().try_for_each(|limit| super::runtime::stack_limit(f, limit.field))?;
    arguments(f.signature.params.iter().map(|param| (param.ty, param.passing)))?;
    arguments(f.signature.results.iter().map(|&ty| (ty, Passing::Value)))?;
    let mut frame = 0;
    for (object, data) in &f.stack {
        alignment(data.align).map_err(|error| error.context(object))?;
        ensure!(data.kind == StackKind::Local || f.stage != Stage::Generic, "{object} is not local before selection");
        frame += u64::from(data.size).next_multiple_of(data.align.into());
    }
    let small = frame <= MAX_FRAME_BYTES || f.stage != Stage::Generic;
    ensure!(limit: small, "{frame} bytes of stack objects are more than the limit of {MAX_FRAME_BYTES}");
    for (label, &block) in &f.labels {
        ensure!(f.blocks.is_valid(block), "{label} names a block that was never made");
    }
    let mut symbols = f.catch_types.iter().chain([&f.personality]).flatten().chain([&f.symbol]);
    ensure!(symbols.all(|symbol| symbol.reach() != Reach::Thread), "a thread-local is used as a function or a type");
    Ok(())
}

/// Vectors may be split into their lanes, so each lane counts as an instruction and as an operand.
fn lanes(f: &MachineFunction) -> Result<()> {
    let lanes_of = |operand: &Operand| match *operand {
        Operand::Reg(reg) => f.vregs.get(reg.vreg).map_or(1, |vreg| vreg.ty.lanes()) as usize,
        Operand::Const(ty, _) | Operand::Pooled(ty, _) | Operand::Undef(ty) => ty.lanes() as usize,
        _ => 1,
    };
    if !f.contains_vectors() {
        return Ok(());
    }
    let mut total = 0;
    for inst in f.insts.values() {
        let operands = f.operands.get(inst.span()).unwrap_or_default();
        let added = || operands.iter().map(|operand| lanes_of(operand).saturating_sub(1)).sum::<usize>();
        total += match (inst.opcode, operands) {
            (Opcode::NOP, _) | (Opcode::EXTRACT_LANE, [.., Operand::Const(..)]) => 1,
            (opcode, _) if opcode.is_call() => {
                within(operands.len() + added(), MAX_CALL_OPERANDS, "operands of a call, counting lanes,")?;
                1 + added()
            }
            (Opcode::PHI | Opcode::PARAMS | Opcode::RET, _) => 1 + added(),
            _ => operands.iter().map(lanes_of).max().unwrap_or(1),
        };
    }
    within(total, MAX_INSTRUCTIONS, "instructions, counting each lane of a vector as one,")
}

pub(super) fn within(count: usize, limit: usize, what: &str) -> Result<()> {
    ensure!(limit: count <= limit, "{count} {what} are more than the limit of {limit}");
    Ok(())
}

pub(super) fn alignment(align: u32) -> Result<()> {
    ensure!(align.is_power_of_two() && align <= MAX_ALIGN, "the alignment is not a power of two up to {MAX_ALIGN}");
    Ok(())
}

#[inline]
pub(super) fn check_type(ty: Type) -> Result<()> {
    ensure!(limit: ty.lanes() <= MAX_LANES, "{ty} has more lanes than the limit of {MAX_LANES}");
    ensure!(!ty.is_vector() || ty.lane() != Type::REF32, "there are no vectors of `ref32`");
    Ok(())
}

/// Checks a list of parameters, arguments or results.
pub(super) fn arguments(list: impl Iterator<Item = (Type, Passing)>) -> Result<()> {
    let (mut count, mut copied, mut low_half) = (0, 0, None);
    let (mut members, mut has_result_address) = ((0, Type::I64), false);
    for (ty, passing) in list {
        count += ty.lanes() as usize;
        check_type(ty)?;
        if let Some(low) = low_half.take() {
            ensure!(ty == low && passing == Passing::Value, "a `split` {low} is followed by its other half");
        }
        if let (left @ 1.., member) = &mut members {
            ensure!(
                ty == *member && passing == Passing::Value,
                "`members` is followed by more plain values of type {member}"
            );
            *left -= 1;
        }
        match passing {
            Passing::Value => {}
            Passing::ResultAddress => {
                ensure!(ty == Type::PTR, "an `sret` argument is a ptr, not {ty}");
                ensure!(!std::mem::replace(&mut has_result_address, true), "only one argument may be `sret`");
            }
            Passing::Members { count, align } => {
                let is_whole = !ty.is_ref() && !ty.is_narrow() && !matches!(ty, Type::I1 | Type::I128);
                ensure!(is_whole, "values of type {ty} cannot be `members`");
                ensure!(count > 0 && align.is_power_of_two(), "`members` takes a count and a power of two");
                members = (count - 1, ty);
            }
            Passing::Extended(extension) => ensure!(ty.is_narrow(), "`{extension}` marks an i8 or an i16, not {ty}"),
            Passing::ByVal { size, align } => {
                ensure!(ty == Type::PTR, "a `byval` argument is a ptr, not {ty}");
                alignment(align)?;
                copied += u64::from(size).next_multiple_of(align.into());
            }
            Passing::Split => {
                ensure!(matches!(ty, Type::I32 | Type::I64), "only halves of type i32 or i64 are `split`, not {ty}");
                low_half = Some(ty);
            }
        }
    }
    ensure!(members.0 == 0, "`members` counts more arguments than follow");
    ensure!(low_half.is_none(), "a `split` argument is followed by its other half");
    ensure!(limit: copied <= MAX_FRAME_BYTES, "{copied} bytes passed by value are more than the limit of {MAX_FRAME_BYTES}");
    within(count, MAX_ARGUMENTS, "arguments or results")
}
