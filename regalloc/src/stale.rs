//! Proves that allocated code never reads a stale reference, and that the collector is shown only references.
//!
//! regalloc2's checker cannot see this: to it a reference is the same value before and after a statepoint. This check
//! shares nothing with the search for roots but their list. It runs forwards, and knows of each place only the worst
//! that it may hold on any path.

use regalloc2::{Block, Edit, Function, InstOrEdit, OperandKind, Output};
use tiedown_mir::entities::EntityRef;
use tiedown_mir::{Error, MachineFunction, Result};

use crate::problem::Problem;
use crate::roots::{Base, Place, Root};

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holds {
    Reference,
    Other,
    /// A reference that was not reported at some statepoint.
    Stale,
}

/// Checks a solved problem. `roots` gives those of the n-th statepoint.
pub fn check<'a>(
    f: &MachineFunction,
    problem: &Problem,
    output: &Output,
    roots: impl Fn(usize) -> &'a [Root],
) -> Result<()> {
    let mut entries: Vec<Option<Vec<Holds>>> = vec![None; problem.regions.len()];
    entries[0] = Some(vec![Holds::Other; Place::count(output)]);
    let mut work = std::collections::BTreeSet::from([0]);
    while let Some(region) = work.pop_first() {
        let mut state = entries[region].clone().unwrap_or_default();
        for step in output.block_insts_and_edits(problem, Block::new(region)) {
            match step {
                InstOrEdit::Edit(&Edit::Move { from, to }) => {
                    state[Place::of(to).index()] = state[Place::of(from).index()]
                }
                InstOrEdit::Inst(node) => {
                    let statepoint =
                        problem.statepoints.binary_search_by_key(&node.raw_u32(), |statepoint| statepoint.node);
                    run_node(problem, output, node, statepoint.ok().map(&roots), &mut state).map_err(|message| {
                        match problem.steps_of(node.index()).last() {
                            Some(&inst) => Error::new(message).at(f, inst),
                            None => Error::new(message).in_function(f),
                        }
                    })?;
                }
            }
        }
        for succ in problem.block_succs(Block::new(region)) {
            let entry = &mut entries[succ.index()];
            let merged = entry
                .as_ref()
                .map_or_else(|| state.clone(), |old| old.iter().zip(&state).map(|(a, b)| *a.max(b)).collect());
            if entry.as_ref() != Some(&merged) {
                *entry = Some(merged);
                work.insert(succ.index());
            }
        }
    }
    Ok(())
}

fn run_node(
    problem: &Problem,
    output: &Output,
    node: regalloc2::Inst,
    roots: Option<&[Root]>,
    state: &mut [Holds],
) -> Result<(), String> {
    let operands = problem.inst_operands(node).iter().zip(output.inst_allocs(node));
    let check_reads = |state: &[Holds], pos| {
        let mut reads =
            operands.clone().filter(|(operand, _)| operand.kind() == OperandKind::Use && operand.pos() == pos);
        match reads.find(|&(operand, &place)| {
            problem.is_ref[operand.vreg().vreg()] && state[Place::of(place).index()] != Holds::Reference
        }) {
            Some((_, place)) => Err(format!("allocation reads a stale reference from {place}")),
            None => Ok(()),
        }
    };
    check_reads(state, regalloc2::OperandPos::Early)?;
    for clobbered in problem.inst_clobbers(node) {
        state[Place::of(regalloc2::Allocation::reg(clobbered)).index()] = Holds::Other;
    }
    if let Some(roots) = roots {
        let mut reported = vec![false; state.len()];
        roots.iter().for_each(|root| reported[Place::of(root.place).index()] = true);
        for place in
            roots.iter().flat_map(|root| [root.place, if let Base::In(base) = root.base { base } else { root.place }])
        {
            if state[Place::of(place).index()] != Holds::Reference || !reported[Place::of(place).index()] {
                return Err(format!("allocation reports {place}, which does not hold a relocated reference"));
            }
        }
        for (holds, _) in
            state.iter_mut().zip(reported).filter(|(holds, reported)| **holds == Holds::Reference && !reported)
        {
            *holds = Holds::Stale;
        }
    }
    check_reads(state, regalloc2::OperandPos::Late)?;
    for (operand, &place) in operands.filter(|(operand, _)| operand.kind() == OperandKind::Def) {
        state[Place::of(place).index()] =
            if problem.is_ref[operand.vreg().vreg()] { Holds::Reference } else { Holds::Other };
    }
    Ok(())
}
