//! The verifier. It takes any function at any stage, and either accepts it or names the fault and its place.
//!
//! One walk checks each instruction by itself and each use against the defs before it in its block. What needs the
//! control flow graph is queued for afterwards. Allocated code gets no graph, since its branches may share a table.

/// Returns an error with this message unless the condition holds. With `limit:` first it is of that kind.
macro_rules! ensure {
    (limit: $condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::verify::fault(format_args!($($message)*)).with_kind($crate::ErrorKind::Limit));
        }
    };
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err($crate::verify::fault(format_args!($($message)*)));
        }
    };
}

mod calls;
mod flow;
mod generic;
mod machine;
mod module;
mod native;
mod outline;
mod runtime;
mod stale;
mod traps;
mod vectors;

pub use module::module_outline;
pub use native::{narrow_arguments, native_boundaries};
#[doc(hidden)]
pub use stale::StaleAddresses;

use crate::analysis::{Analyses, Epochs};
use crate::collections::SparseSet;
use crate::entities::Table;
use crate::opcode::GENERIC;
use crate::{
    Block, Error, Inst, InstDesc, JumpTable, MachineFunction, Module, Opcode, Operand, Reach, Result, Role, Stage,
    Target, Traits, VReg, limits,
};

#[cold]
#[inline(never)]
fn fault(message: std::fmt::Arguments<'_>) -> Error {
    Error::invalid_ir(message.to_string())
}

/// Checks functions, keeping its buffers between them.
#[derive(Debug, Default)]
pub struct Verifier {
    in_layout: Table<Block, bool>,
    placed: Table<Inst, bool>,
    table_seen: Table<JumpTable, bool>,
    /// The block of each def that the walk has passed.
    homes: Table<VReg, Block>,
    /// Uses with no def before them in their block, apart from those of phis.
    distant: Vec<(VReg, Inst)>,
    phis: Vec<Inst>,
    indirect_branches: Vec<Inst>,
    statepoints: Vec<Inst>,
    has_invoke: bool,
    has_references: bool,
    stale: StaleAddresses,
    analyses: Option<Box<Analyses>>,
    epochs: Epochs,
    /// By block: the last phi or indirect branch that named it.
    marks: Table<Block, Inst>,
    /// By block: the one predecessor that it does not dominate, if there is just one.
    entered_from: Table<Block, Block>,
    set: SparseSet<VReg>,
    bases: SparseSet<VReg>,
    cases: Vec<i64>,
    classes: machine::Classes,
}

/// Verifies one function with a new [`Verifier`].
pub fn verify_function(f: &MachineFunction, target: Option<&dyn Target>) -> Result<()> {
    Verifier::default().function(f, target)
}

/// Verifies a module and its functions with a new [`Verifier`].
pub fn verify_module(module: &Module, target: Option<&dyn Target>) -> Result<()> {
    Verifier::default().module(module, target)
}

impl Verifier {
    /// Checks a module's [outline](module_outline) and each of its functions.
    pub fn module(&mut self, module: &Module, target: Option<&dyn Target>) -> Result<()> {
        module_outline(module)?;
        module.functions.iter().try_for_each(|f| self.function(f, target))
    }

    /// Checks a function. Past the generic stage that needs its target.
    pub fn function(&mut self, f: &MachineFunction, target: Option<&dyn Target>) -> Result<()> {
        let mut analyses = self.analyses.take().unwrap_or_default();
        let outcome = self.function_sharing(f, target, &mut analyses);
        self.analyses = Some(analyses);
        outcome
    }

    /// The same, leaving the graph and the dominators that it computes in `analyses`, for the first pass to use.
    #[doc(hidden)]
    pub fn function_sharing(
        &mut self,
        f: &MachineFunction,
        target: Option<&dyn Target>,
        analyses: &mut Analyses,
    ) -> Result<()> {
        analyses.invalidate();
        outline::check(f, target).and_then(|()| self.reset(f)).map_err(|error| error.in_function(f))?;
        let target = target.filter(|_| f.stage != Stage::Generic);
        if let Some(target) = target {
            self.classes.prepare(f, target);
            f.layout.iter().try_for_each(|&block| self.block::<false>(f, Some(target), block))?;
        } else {
            f.layout.iter().try_for_each(|&block| self.block::<true>(f, None, block))?;
        }
        if f.stage == Stage::Generic && f.contains(Opcode::FAULTED) {
            runtime::faults(f)?;
        }
        if f.stage != Stage::Allocated {
            self.flow(f, analyses)?;
        }
        let collects = self.has_references && f.stage == Stage::Generic && !f.sites.is_empty();
        if collects { self.stale.check(f, analyses.cfg(f)) } else { Ok(()) }
    }

    fn reset(&mut self, f: &MachineFunction) -> Result<()> {
        self.in_layout.reset(f.blocks.len(), false);
        self.placed.reset(f.num_insts(), false);
        self.table_seen.reset(f.tables.len(), false);
        self.homes.reset(f.vregs.len(), Block::NONE);
        self.distant.clear();
        self.phis.clear();
        self.indirect_branches.clear();
        self.statepoints.clear();
        (self.has_invoke, self.has_references) = (false, false);
        for &block in &f.layout {
            ensure!(f.blocks.is_valid(block), "the layout names {block}, which was never made");
            ensure!(!std::mem::replace(&mut self.in_layout[block], true), "{block} is in the layout twice");
        }
        Ok(())
    }

    /// The walk is compiled once for generic functions, which every embedder pays for, and once for the others.
    fn block<const GENERIC_STAGE: bool>(
        &mut self,
        f: &MachineFunction,
        target: Option<&dyn Target>,
        block: Block,
    ) -> Result<()> {
        let (insts, rows) = (f.insts(block), target.map_or(&[][..], |target| target.instructions()));
        if insts.is_empty() {
            return Err(Error::invalid_ir("the block is empty").in_block(f, block));
        }
        if u32::from(f.blocks[block].align_log2) > limits::MAX_ALIGN.ilog2() {
            return Err(Error::limit("the block's alignment is past the limit").in_block(f, block));
        }
        let (mut previous, mut flags_ready) = (Opcode::PHI, false);
        for (index, &inst) in insts.iter().enumerate() {
            let data = f.insts.get(inst).filter(|data| data.block() == block);
            let own = data.is_some_and(|data| data.start as usize + data.num_operands() <= f.operands.len());
            if !own || std::mem::replace(&mut self.placed[inst], true) {
                return Err(Error::invalid_ir("the block holds an instruction that is also placed elsewhere")
                    .in_block(f, block));
            }
            let opcode = f.opcode(inst);
            let mut check = || {
                let (first, last) = (index == 0 && block == f.entry(), index + 1 == insts.len());
                // These generic operations may stand anywhere within a block.
                let ordinary = GENERIC_STAGE && (Opcode::ADD..=Opcode::SHUFFLE).contains(&opcode) && !first && !last;
                let desc = if ordinary { &GENERIC[opcode.index()] } else { description(f, opcode, rows)? };
                if !ordinary {
                    position(f, desc, opcode, previous, first, last)?;
                }
                self.operands::<GENERIC_STAGE>(f, block, inst, desc)?;
                match target.filter(|_| !GENERIC_STAGE) {
                    None => self.generic(f, inst),
                    Some(target) => {
                        machine::follow_flags(f, opcode, desc, &mut flags_ready)?;
                        self.machine(f, target, inst, desc)
                    }
                }
            };
            check().map_err(|error| error.at(f, inst))?;
            if opcode == Opcode::PHI {
                self.phis.push(inst);
            }
            previous = opcode;
        }
        Ok(())
    }

    /// Checks that everything which the operands name exists, and records the defs and uses.
    #[inline]
    fn operands<const GENERIC_STAGE: bool>(
        &mut self,
        f: &MachineFunction,
        block: Block,
        inst: Inst,
        desc: &InstDesc,
    ) -> Result<()> {
        let (opcode, stage) = (f.opcode(inst), if GENERIC_STAGE { Stage::Generic } else { f.stage });
        let (defs, uses) = f.operands(inst).split_at(f[inst].num_defs());
        // Whatever the entry defines reaches everywhere, unless an invoke defines it.
        let everywhere = if self.has_invoke { block } else { f.entry() };
        let branches = desc.traits.contains(Traits::TERMINATOR);
        ensure!(limit: u32::from(f[inst].flags.align_log2) <= limits::MAX_ALIGN.ilog2(), "the alignment is past the limit");
        if f[inst].flags.trap.is_some() {
            traps::check(stage, opcode, desc)?;
            let is_tested = stage != Stage::Generic || f.contains(Opcode::FAULTED);
            ensure!(is_tested || f[inst].flags.trap != Some(crate::Flags::CONTINUES), "{}", runtime::UNTESTED);
        }
        for &operand in uses {
            match operand {
                Operand::Reg(reg) => {
                    ensure!(!reg.role.contains(Role::DEF), "a def comes after a use");
                    self.register(f, stage, opcode, reg)?;
                    let home = self.homes[reg.vreg];
                    if home != block && home != everywhere && opcode != Opcode::PHI {
                        self.distant.push((reg.vreg, inst));
                    }
                }
                Operand::Const(ty, bits) => {
                    outline::check_type(ty)?;
                    ensure!(ty.wrap(bits, f.word) == bits, "{bits:#x} is not how a constant of type {ty} is written");
                }
                Operand::Pooled(ty, entry) => ensure!(f.is_pooled(ty, entry), "{entry} is not a constant of type {ty}"),
                Operand::Undef(ty) | Operand::Type(ty) => outline::check_type(ty)?,
                Operand::Symbol(symbol, _) if GENERIC_STAGE => {
                    let threaded = symbol.reach() == Reach::Thread;
                    let agrees = threaded == (opcode == Opcode::THREAD_ADDRESS);
                    ensure!(agrees, "`thread_address` takes a thread-local, and nothing else does");
                }
                Operand::Phys(..) | Operand::Slot(..) => ensure!(!operand.is_def(), "a def comes after a use"),
                Operand::Stack(object, _) => ensure!(f.stack.is_valid(object), "{object} does not exist"),
                Operand::Label(label) => ensure!(f.labels.is_valid(label), "{label} does not exist"),
                Operand::Site(site) => ensure!(f.sites.is_valid(site), "{site} does not exist"),
                Operand::Block(to, _) if branches => self.successor(f, to)?,
                Operand::Block(from, _) => {
                    ensure!(opcode == Opcode::PHI, "only a terminator or a phi names a block");
                    ensure!(self.in_layout.get(from) == Some(&true), "{from} is not in the layout");
                }
                Operand::Table(table) => {
                    ensure!(branches && f.tables.is_valid(table), "{table} is not a table of a terminator");
                    if std::mem::replace(&mut self.table_seen[table], true) {
                        ensure!(f.stage == Stage::Allocated, "before allocation {table} may serve only one branch");
                    } else {
                        f.tables[table].iter().try_for_each(|&to| self.successor(f, to))?;
                    }
                    if desc.traits.contains(Traits::INDIRECT) {
                        self.indirect_branches.push(inst);
                    }
                }
                _ => {}
            }
        }
        for &def in defs {
            ensure!(def.is_def(), "an operand among the defs is not a def");
            let Operand::Reg(reg) = def else {
                ensure!(!GENERIC_STAGE, "a generic instruction defines only virtual registers");
                continue;
            };
            self.register(f, stage, opcode, reg)?;
            let (vreg, data) = (reg.vreg, &f.vregs[reg.vreg]);
            outline::check_type(data.ty)?;
            self.has_references |= data.ty.is_ref();
            ensure!(reg.sub.is_whole(), "a def writes the whole of {vreg}, not a subregister");
            ensure!(std::mem::replace(&mut self.homes[vreg], block) == Block::NONE, "{vreg} is defined twice");
            ensure!(data.def == inst, "{vreg} is defined here, but records another instruction as its def");
        }
        Ok(())
    }

    #[inline]
    fn register(&self, f: &MachineFunction, stage: Stage, opcode: Opcode, reg: crate::RegOperand) -> Result<()> {
        let vreg = reg.vreg;
        ensure!(f.vregs.is_valid(vreg), "{vreg} was never made");
        match stage {
            Stage::Generic => {
                let role = reg.role - Role::DEF;
                let plain = role.is_empty() || role == Role::TIED && opcode.is_call();
                ensure!(plain && reg.sub.is_whole() && reg.fixed.is_none(), "{vreg} has a constraint before selection");
            }
            Stage::Selected => {}
            Stage::Allocated => ensure!(false, "{vreg} is still virtual after allocation"),
        }
        Ok(())
    }

    fn successor(&self, f: &MachineFunction, to: Block) -> Result<()> {
        ensure!(self.in_layout.get(to) == Some(&true), "the successor {to} is not in the layout");
        ensure!(to != f.entry(), "the entry block cannot be branched to");
        Ok(())
    }
}

#[inline]
fn description<'a>(f: &MachineFunction, opcode: Opcode, rows: &'a [InstDesc]) -> Result<&'a InstDesc> {
    let Some(row) = opcode.row() else {
        let desc = &GENERIC[opcode.index()];
        let allowed = match opcode {
            Opcode::PROLOGUE | Opcode::EPILOGUE => f.stage == Stage::Allocated,
            Opcode::REG_SEQUENCE => f.stage == Stage::Selected,
            Opcode::INSERT_SUBREG => f.stage != Stage::Generic,
            Opcode::PHI | Opcode::IMPLICIT_DEF => f.stage != Stage::Allocated,
            _ => f.stage == Stage::Generic || opcode.survives_selection(),
        };
        ensure!(allowed, "`{}` does not exist at the {} stage", desc.name, f.stage);
        return Ok(desc);
    };
    ensure!(f.stage != Stage::Generic, "a target instruction does not exist at the generic stage");
    ensure!(row < rows.len(), "the target has no instruction {row}");
    Ok(&rows[row])
}

#[inline]
fn position(f: &MachineFunction, desc: &InstDesc, op: Opcode, previous: Opcode, first: bool, last: bool) -> Result<()> {
    let ends = desc.traits.contains(Traits::TERMINATOR);
    ensure!(ends || !last, "the block does not end with a terminator");
    ensure!(last || !ends, "`{}` is a terminator, but more follows it", desc.name);
    ensure!(op != Opcode::PHI || previous == Opcode::PHI && !first, "phis come first in a block, and not in the entry");
    let misplaced =
        (op == Opcode::PARAMS) != first && (f.stage == Stage::Generic || f.stage == Stage::Selected && !first);
    ensure!(!misplaced, "`params` is the first instruction of the entry block, and no other");
    Ok(())
}
