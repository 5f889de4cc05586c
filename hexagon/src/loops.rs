//! Hardware loops.
//!
//! Needs selected SSA. An innermost loop with no call, whose only exit tests a counter, gets a `START_LOOP` before it
//! and an `END_LOOP` for its test and branch; a counter that nothing else reads goes. The processor runs the body once
//! for a count of zero, so a loop is taken only where its count is proved to lie between 1 and 2^32 - 1.

use arrayvec::ArrayVec;
use tiedown_mir::analysis::{Cfg, Dominators, Loop, Loops};
use tiedown_mir::{
    Block, Changed, Flags, Inst, IntCond, MachineFunction, Opcode, Operand, Pass, PassContext, Result, Role, Stage,
    Type, UseCounts,
};

use crate::isa;
use crate::registers::SINGLE;
use crate::select::immediate;

/// A longer loop has spare slots for its counter, and gains nothing.
const MAX_BLOCKS: usize = 4;
/// How many dominators are searched for a test that proves the count.
const MAX_GUARD_DISTANCE: usize = 8;

#[derive(Default)]
pub(crate) struct HardwareLoops {
    found: Vec<Counted>,
    uses: UseCounts,
}

/// A loop that runs `(to - from) >> shift` times.
struct Counted {
    entry: Block,
    header: Block,
    latch: Block,
    phi: Inst,
    step: Inst,
    from: Operand,
    to: Operand,
    shift: u32,
}

/// A relation between two registers or `Imm`s.
#[derive(Clone, Copy)]
struct Fact(Operand, IntCond, Operand);

impl Pass for HardwareLoops {
    fn name(&self) -> &'static str {
        "hardware-loops"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Selected]
    }

    fn run(&mut self, f: &mut MachineFunction, cx: &mut PassContext<'_>) -> Result<Changed> {
        let (cfg, dominators, loops) = cx.analyses.loops(f);
        self.found.clear();
        self.found.extend(loops.iter().filter_map(|this| recognise(f, cfg, dominators, loops, this)));
        if self.found.is_empty() {
            return Ok(Changed::Nothing);
        }
        self.uses.compute(f);
        // One loop's count may come from another's counter.
        self.found.iter().for_each(|counted| self.uses.add(f, &[counted.from, counted.to]));
        for counted in &self.found {
            convert(f, counted, &self.uses);
        }
        Ok(Changed::ControlFlow)
    }
}

/// The instruction that defines a whole register, with its opcode and uses.
fn def(f: &MachineFunction, value: Operand) -> Option<(Inst, Opcode, &[Operand])> {
    let Operand::Reg(reg) = value else { return None };
    let inst = Some(f.vregs[reg.vreg].def).filter(|_| reg.sub.is_whole())?;
    Some((inst, f.opcode(inst), f.uses(inst)))
}

/// `value` as an `Imm` if it is a known word, and otherwise with no constraint.
fn resolved(f: &MachineFunction, value: Operand) -> Operand {
    let source = if let Some((_, Opcode::COPY, &[source])) = def(f, value) { source } else { value };
    immediate(source).map_or(value.plain(), |number| Operand::Imm(number.into()))
}

impl Fact {
    /// What holds on the way from `from` to `to`, in strict form where a number allows that.
    fn on_edge(f: &MachineFunction, from: Block, to: Block) -> Option<Fact> {
        let branch = f.terminator(from);
        let (isa::JUMP_IF, &[predicate, yes, no]) = (f.opcode(branch), f.uses(branch)) else { return None };
        let (_, opcode, &[a, b]) = def(f, predicate).filter(|_| yes.as_block() != no.as_block())? else { return None };
        let cond = match opcode {
            isa::CMPEQ | isa::CMPEQI => IntCond::Eq,
            isa::CMPGT | isa::CMPGTI => IntCond::Sgt,
            isa::CMPGTU | isa::CMPGTUI => IntCond::Ugt,
            _ => return None,
        };
        let (a, cond, b) =
            (resolved(f, a), if yes.as_block() == Some(to) { cond } else { cond.inverse() }, resolved(f, b));
        Some(match (cond, immediate(b)) {
            (IntCond::Sle, Some(most)) if most != i32::MAX => Fact(a, IntCond::Slt, Operand::Imm((most + 1).into())),
            (IntCond::Ule, Some(most)) if most != -1 => {
                Fact(a, IntCond::Ult, Operand::Imm(most.wrapping_add(1).into()))
            }
            _ => Fact(a, cond, b),
        })
    }

    fn swapped(self) -> Fact {
        Fact(self.2, self.1.swapped(), self.0)
    }

    /// Whether it is between two numbers, and true.
    fn is_evident(self) -> bool {
        let (Some(a), Some(b)) = (immediate(self.0), immediate(self.2)) else { return false };
        self.1.holds(if self.1.is_signed() { a.cmp(&b) } else { (a as u32).cmp(&(b as u32)) })
    }

    fn implies(self, wanted: Fact) -> bool {
        let is_strict = matches!(self.1, IntCond::Slt | IntCond::Sgt | IntCond::Ult | IntCond::Ugt);
        let as_far = self.0 == wanted.0 || is_strict && Fact(wanted.0, self.1, self.0).is_evident();
        self.2 == wanted.2 && as_far && (self.1 == wanted.1 || is_strict && wanted.1 == IntCond::Ne)
    }
}

/// Whether the low `bits` of `value` are known to be zero.
fn is_multiple(f: &MachineFunction, value: Operand, bits: u32) -> bool {
    let known = match (immediate(value), def(f, value)) {
        (Some(number), _) => number.trailing_zeros(),
        (_, Some((_, isa::ANDI, &[_, Operand::Imm(mask)]))) => mask.trailing_zeros(),
        (_, Some((_, isa::ASLI, &[_, Operand::Imm(amount)]))) => amount as u32,
        _ => 0,
    };
    known >= bits
}

fn recognise(f: &MachineFunction, cfg: &Cfg, dominators: &Dominators, loops: &Loops, this: Loop) -> Option<Counted> {
    let (header, blocks, inside) = (loops.header(this), loops.blocks(this), |block| loops.contains(this, block));
    let &[first, second] = cfg.preds(header) else { return None };
    let (entry, latch) = if inside(first) { (second, first) } else { (first, second) };
    let is_plain = |&block: &Block| {
        loops.innermost(block) == Some(this)
            && !f.blocks[block].cold
            && (block == latch || cfg.succs(block).iter().all(|&next| inside(next)))
            && !f.insts(block).iter().any(|&inst| {
                f.opcode(inst).is_call() || matches!(f.opcode(inst), isa::START_LOOP | isa::START_LOOP_IMM)
            })
    };
    let can_start = !inside(entry) && matches!(f.opcode(f.terminator(entry)), Opcode::JUMP | isa::JUMP_IF);
    if blocks.len() > MAX_BLOCKS
        || !can_start
        || !blocks.iter().all(is_plain)
        || cfg.succs(latch).iter().all(|&next| inside(next))
    {
        return None;
    }

    let again = Fact::on_edge(f, latch, header)?;
    let is_outside = |value: Operand| value.vreg().is_none_or(|vreg| !inside(f[f.vregs[vreg].def].block()));
    let Fact(next, cond, bound) = [again, again.swapped()].into_iter().find(|fact| is_outside(fact.2))?;
    let (step, isa::ADDI, &[counter, Operand::Imm(stride)]) = def(f, next)? else { return None };
    let (phi, Opcode::PHI, _) = def(f, counter).filter(|&(phi, ..)| f[phi].block() == header)? else { return None };
    let incoming = |from| f.incoming(phi).find(|&(_, block)| block == from).map(|(value, _)| resolved(f, value));
    let start = incoming(entry).filter(|start| matches!(start, Operand::Imm(_) | Operand::Reg(_)))?;
    // The bits above a narrow counter are undefined, and the collector may move a reference.
    if incoming(latch) != Some(next)
        || !matches!(f.type_of(counter), Type::I32 | Type::PTR)
        || !stride.unsigned_abs().is_power_of_two()
    {
        return None;
    }

    let shift = stride.trailing_zeros();
    let needed = Fact(start, cond, bound);
    let guards = std::iter::successors(Some(entry), |&block| dominators.idom(block)).take(MAX_GUARD_DISTANCE);
    let edges = guards.filter_map(|block| if let &[only] = cfg.preds(block) { Some((only, block)) } else { None });
    let mut facts = edges.chain([(entry, header)]).filter_map(|(from, to)| Fact::on_edge(f, from, to));
    let proves =
        |fact: Fact| [fact, fact.swapped()].iter().any(|fact| fact.implies(needed) || fact.implies(needed.swapped()));
    let is_sure = match (cond, stride) {
        // Even a counter that wraps all the way round takes fewer than 2^32 of these steps.
        (IntCond::Ne, ..-1 | 2..) => is_multiple(f, start, shift) && is_multiple(f, bound, shift),
        (IntCond::Ne, _) | (IntCond::Slt | IntCond::Ult, 1) | (IntCond::Sgt | IntCond::Ugt, -1) => {
            needed.is_evident() || facts.any(proves)
        }
        _ => false,
    };
    let (from, to) = if stride > 0 { (start, bound) } else { (bound, start) };
    is_sure.then_some(Counted { entry, header, latch, phi, step, from, to, shift })
}

fn convert(f: &mut MachineFunction, counted: &Counted, uses: &UseCounts) {
    let &Counted { mut entry, header, latch, phi, step, .. } = counted;
    if f.opcode(f.terminator(entry)) != Opcode::JUMP {
        entry = f.split_edge(entry, header);
    }
    let (branch, id) = (f.terminator(latch), Operand::Imm(latch.as_u32().into()));
    start(f, entry, counted, id);

    let [predicate, yes, no] = std::array::from_fn(|index| f.uses(branch)[index]);
    f.replace(branch, isa::END_LOOP, &if yes.as_block() == Some(header) { [id, yes, no] } else { [id, no, yes] });
    let count = |inst| uses.of(f.result(inst).into());
    let Some((compare, ..)) = def(f, predicate).filter(|&(compare, ..)| count(compare) == 1) else { return };
    let dead = if count(step) == 2 && count(phi) == 1 { &[compare, step, phi][..] } else { &[compare] };
    for &inst in dead {
        f.remove(inst);
        f.sweep(f[inst].block());
    }
}

/// Computes the count at the end of `block`, and starts the loop.
fn start(f: &mut MachineFunction, block: Block, &Counted { from, to, shift, .. }: &Counted, id: Operand) {
    let mut emit = |opcode, uses: &[Operand]| {
        let mut operands = ArrayVec::<_, 4>::new();
        if !matches!(opcode, isa::START_LOOP | isa::START_LOOP_IMM) {
            let result = f.new_vreg(Type::I32);
            f.vregs[result].class = Some(SINGLE);
            let tie = uses.iter().fold(Role::empty(), |tie, operand| tie | operand.role());
            operands.push(Operand::def(result).with_role(tie));
        }
        operands.extend(uses.iter().copied());
        let inst = f.new_inst(opcode, &operands, Flags::NONE, f[f.terminator(block)].pos);
        f.insert(block, f.insts(block).len() - 1, inst);
        operands[0].plain()
    };
    let number = |word: i32| Operand::Imm(word.into());
    // A longer step counts `(distance - 1 >> shift) + 1`, which is right for a distance that wraps to zero too.
    let less = i32::from(shift != 0);
    let mut count = match (immediate(from), immediate(to)) {
        (Some(from), Some(to)) => {
            let count = ((to.wrapping_sub(from).wrapping_sub(1) as u32) >> shift) + 1;
            let (opcode, count) = match count {
                ..1024 => (isa::START_LOOP_IMM, number(count as i32)),
                _ => (isa::START_LOOP, emit(Opcode::COPY, &[Operand::Const(Type::I32, (count as i32).into())])),
            };
            emit(opcode, &[count, id]);
            return;
        }
        (Some(0), _) if less == 0 => to,
        (Some(from), _) => emit(isa::ADDI, &[to, number(from.wrapping_add(less).wrapping_neg())]),
        (_, Some(to)) => emit(isa::SUBI, &[number(to.wrapping_sub(less)), from]),
        _ if less == 0 => emit(isa::SUB, &[to, from]),
        _ => emit(isa::ADD_SUBI, &[to, number(-1), from]),
    };
    if shift != 0 {
        count = emit(isa::ADDI_LSRI, &[count.with_role(Role::TIED), number(1), number(shift as i32)]);
    }
    emit(isa::START_LOOP, &[count, id]);
}
