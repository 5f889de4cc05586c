//! Damage to bytes, to texts and to functions, of the kinds that get furthest before something notices.

use tiedown::mir::entities::EntityRef;
use tiedown::mir::{
    Block, Conv, Inst, MachineFunction, Opcode, Operand, Ordering, Role, Safepoint, Scalar, Site, SubReg, Target,
    TrapCode, Type, VReg,
};

use crate::choices::Choices;
use crate::exchange::strangers;

/// `bytes` with a few of them changed, added or dropped.
pub fn bytes(choose: &mut Choices<'_>, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..choose.count(2, 8) {
        let Some(last) = bytes.len().checked_sub(1) else { break };
        let (at, number) = (choose.within(0..=last), choose.number());
        match choose.within(0..=7) {
            0 | 1 => bytes[at] ^= 1 << (number & 7),
            2 | 3 => bytes[at] = number as u8,
            4 => bytes.insert(at, number as u8),
            5 => _ = bytes.remove(at),
            // In LEB128 this makes the number there huge.
            6 => drop(bytes.splice(at..at, std::iter::repeat_n(0xff, number as usize % 10))),
            _ => bytes.truncate(at),
        }
    }
    bytes
}

/// `text` with a few words and lines dropped, repeated, exchanged or replaced.
pub fn text(choose: &mut Choices<'_>, text: &str) -> String {
    const WORDS: [&str; 14] =
        ["0", "-1", "4294967296", "99999999999999999999", "i1", "i128", "ref", "\"", "{", "}", "(", "é", "\0", "undef"];
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    let is_word = |c: char| c.is_alphanumeric() || "%$@!_.".contains(c);
    for _ in 0..choose.within(1..=3) {
        let [line, other] = [(); 2].map(|()| choose.within(0..=lines.len() - 1));
        match choose.within(0..=9) {
            0 => lines[line].clear(),
            1 => lines.swap(line, other),
            2 => lines.insert(line, lines[other].clone()),
            3 if choose.one_in(4) => lines.truncate(line + 1),
            _ => {
                let words = |line: &str| {
                    line.split(|c| !is_word(c)).filter(|word| !word.is_empty()).map(str::to_owned).collect::<Vec<_>>()
                };
                let Some(old) = choose.pick_any(words(&lines[line])) else { continue };
                // A word of the same sort, from nearby, is the likeliest to give something valid.
                let sort = |word: &str| {
                    word.chars().next().map(|c| {
                        if c.is_ascii_digit() {
                            '0'
                        } else if c.is_alphabetic() {
                            'a'
                        } else {
                            c
                        }
                    })
                };
                let near = lines[line.saturating_sub(12)..].iter().take(24).flat_map(|line| words(line));
                let alike = choose.pick_any(near.filter(|word| sort(word) == sort(&old)));
                let new = alike.filter(|_| !choose.one_in(4)).unwrap_or_else(|| choose.pick(&WORDS).to_owned());
                lines[line] = lines[line].replacen(&old, &new, 1);
            }
        }
    }
    lines.join(choose.pick(&["\n", "\r\n"]))
}

/// Changes one thing in `f` through the public API. The result is often valid, though it may not be fit to run.
pub fn function(choose: &mut Choices<'_>, f: &mut MachineFunction, target: &dyn Target) {
    let insts: Vec<Inst> = f.layout.iter().flat_map(|&block| f.insts(block)).copied().collect();
    let at = choose.within(0..=insts.len() - 1);
    let (inst, near) = (insts[at], insts[at.saturating_sub(choose.within(0..=12))]);
    let index = choose.within(0..=f.operands(inst).len().max(1) - 1);
    let (old, other) = (f.operands(inst).get(index).copied(), choose.pick_any(f.operands(near).iter().copied()));
    let vreg = old.and_then(Operand::vreg).filter(|&vreg| f.vregs.is_valid(vreg));
    let new = match (choose.within(0..=15), old) {
        (0, Some(old)) => Some(choose.pick(&strangers(f, target)).with_role(old.role())),
        (1 | 2, Some(old)) if !old.is_def() => other.map(|other| other.plain().with_role(old.role())),
        (3 | 4, Some(old)) if vreg.is_some() || old.is_constant() => {
            let ty = f.type_of(old);
            Some(choose.pick(&[Operand::Undef(ty), f.constant(ty, 0), f.constant(ty, -1), f.constant(ty, i64::MIN)]))
        }
        (5, Some(Operand::Imm(_))) => Some(Operand::Imm(choose.number())),
        (5, Some(Operand::Symbol(symbol, _))) => Some(Operand::Symbol(symbol, choose.number() as i32)),
        (5, Some(Operand::Stack(object, _))) => Some(Operand::Stack(object, choose.number() as i32)),
        (5 | 6, Some(Operand::Block(..))) => Some(Operand::block(Block::new(choose.within(0..=f.blocks.len())))),
        (6, Some(Operand::Reg(mut reg))) => {
            match choose.within(0..=2) {
                0 => reg.vreg = VReg::new(choose.within(0..=f.vregs.len())),
                1 => reg.sub = SubReg(choose.within(0..=4) as u8),
                _ => reg.role ^= Role::from_bits_truncate(1 << choose.within(0..=4)),
            }
            Some(Operand::Reg(reg))
        }
        (choice, _) => {
            change_instruction(choose, f, target, inst, choice, vreg);
            None
        }
    };
    if let Some(new) = new {
        f.operands_mut(inst)[index] = new;
    }
}

fn change_instruction(
    choose: &mut Choices<'_>,
    f: &mut MachineFunction,
    target: &dyn Target,
    inst: Inst,
    choice: usize,
    vreg: Option<VReg>,
) {
    let block = f[inst].block();
    match (choice, vreg) {
        (7 | 8, _) => {
            let all = Opcode::all_generic().chain((0..target.instructions().len()).map(Opcode::target));
            let own = f.opcode(inst).index();
            f[inst].opcode =
                choose.pick_any(all.filter(|opcode| opcode.index().abs_diff(own) <= 8)).unwrap_or(Opcode::NOP);
        }
        (9, Some(vreg)) => {
            let lane = Type::of(choose.pick(Scalar::ALL));
            f.vregs[vreg].ty = lane.vector(choose.pick(&[0, 0, 1, 2]));
        }
        (10, Some(vreg)) => f.vregs[vreg].class = choose.pick_any(target.registers().all_classes()),
        (11, _) => {
            let flags = &mut f[inst].flags;
            match choose.within(0..=3) {
                0 => flags.unchecked ^= true,
                1 => flags.align_log2 = choose.within(0..=17) as u8,
                2 => flags.ordering = choose.pick(Ordering::ALL),
                _ => flags.trap = TrapCode::new(1),
            }
        }
        (12, _) if !f.sites.is_empty() => {
            let site = Site::new(choose.within(0..=f.sites.len() - 1));
            let site = &mut f.sites[site];
            site.conv = choose.pick(Conv::ALL);
            site.safepoint = choose.pick(Safepoint::ALL);
            [site.variadic, site.patchable, site.returns_twice, site.gc_transition] =
                [(); 4].map(|()| choose.one_in(3));
        }
        (13, _) => {
            let mut insts = f.insts(block).to_vec();
            let at = choose.within(0..=insts.len() - 1);
            insts.swap(at, at.saturating_sub(1));
            f.set_insts(block, &insts);
        }
        (14, _) => f.replace(f.terminator(block), choose.pick(&[Opcode::UNREACHABLE, Opcode::TRAP]), &[]),
        _ if f.opcode(inst) != Opcode::PHI && f[inst].num_defs() == 1 && f.result(inst) != VReg::NONE => {
            f.replace(inst, Opcode::IMPLICIT_DEF, &[Operand::def(f.result(inst))]);
        }
        _ => f.signature.conv = choose.pick(Conv::ALL),
    }
}
