//! Makes one value of each constant that an innermost loop often needs in a register, whose life begins at the header.
//! Spilling holds it there if a register is free, and otherwise rematerialises it at its uses like any other.

use arrayvec::ArrayVec;
use cranelift_entity::EntityRef;
use tiedown_mir as mir;

use super::constants::MOST_KEPT;
use super::{Block, Constraint, Program, Role, Value};
use crate::ids::Span;

const MOST_IN_A_LOOP: usize = 12;
/// A constant must be needed in this share of the iterations.
const LEAST_SHARE: f32 = 0.2;

pub fn share_invariants(program: &mut Program) {
    for header in program.blocks.keys() {
        if program.blocks[header].is_header
            && let Some(body) = innermost_without_calls(program, header)
        {
            share_in(program, body);
        }
    }
}

fn innermost_without_calls(program: &Program, header: Block) -> Option<Span<Block>> {
    let after = Span::new(header, program.blocks.next_key()).split_at(1).1;
    let members = program.blocks[after].iter().take_while(|block| block.within == header.into()).count();
    let body = Span::new(header, after.at(members));
    let calls = |(_, block): (Block, &super::BlockData)| {
        !block.is_cold
            && program.nodes[block.nodes].iter().any(|node| program.demands_of(node).is_some_and(|it| it.is_call))
    };
    (!program.blocks[body][1..].iter().any(|block| block.is_header) && !program.blocks.each(body).any(calls))
        .then_some(body)
}

fn share_in(program: &mut Program, body: Span<Block>) {
    let (header, mut shared) = (body.first(), ArrayVec::<Value, MOST_IN_A_LOOP>::new());
    let made = |program: &Program, value| {
        (program.constant(value).map(|it| program.constants[it]), program.values[value].bank)
    };
    // The constants that may yet have more uses, each with the value that replaces it.
    let mut recent = ArrayVec::<(Value, Value), MOST_KEPT>::new();
    for block in body.iter() {
        if program.blocks[block].frequency < LEAST_SHARE * program.blocks[header].frequency {
            continue;
        }
        for node in program.blocks[block].nodes.iter() {
            let data = program.nodes[node];
            for at in data.uses.iter() {
                let operand = program.operands[at];
                // A tied use would be copied, which is no cheaper.
                let reuse = Constraint::Reuse((at.index() - data.defs.first().index()) as u8);
                if operand.is(Role::FIRST)
                    && operand.constraint == Constraint::Reg
                    && program.operands[data.defs].iter().all(|def| def.constraint != reuse)
                    && !matches!(made(program, operand.value).0, Some(mir::Operand::Undef(_)))
                {
                    let known = shared.iter().copied().find(|&it| made(program, it) == made(program, operand.value));
                    let Some(value) = known.or_else(|| shared.try_push(operand.value).ok().map(|()| operand.value))
                    else {
                        continue;
                    };
                    program.values[value].block = header;
                    if recent.is_full() {
                        recent.remove(0);
                    }
                    recent.push((operand.value, value));
                }
                if let Some(&(_, value)) = recent.iter().find(|it| it.0 == operand.value) {
                    let operand = &mut program.operands[at];
                    (operand.value, operand.role) = (value, (operand.role - Role::FIRST) | Role::INVARIANT);
                }
            }
        }
    }
}
