//! Checks every row against iced-x86, with every register in every field and the edge cases of addressing.

use iced_x86::{Decoder, DecoderOptions, Instruction, OpKind, Register, RflagsBits};
use tiedown_mir::code::Frame;
use tiedown_mir::{Label, Operand, PReg, Role, Spec, Traits};

use super::encode;
use crate::registers::{RSP, VR256};
use crate::table::{Arg, DESCS, FAMILIES, Field, Kind, Op, ROWS, Row, Sizing, Width};

const CONDITIONS: [&str; 16] = ["o", "no", "b", "ae", "e", "ne", "be", "a", "s", "ns", "p", "np", "l", "ge", "le", "g"];

fn phys(number: u8) -> Operand {
    Operand::Phys(PReg(number), Role::empty())
}

fn addresses() -> Vec<Vec<Operand>> {
    let mut all = vec![vec![Operand::Address { scale: 1, offset: 0 }, Operand::Label(Label::NONE), Operand::None]];
    let registers = || (0..16).map(phys).chain([Operand::None]);
    for (turn, base) in registers().enumerate() {
        for offset in [0, 1, 127, 128, -128, -129, i32::MAX, i32::MIN] {
            all.push(vec![Operand::Address { scale: 1, offset }, base, Operand::None]);
        }
        for (step, index) in registers().filter(|&index| index != phys(RSP.0)).enumerate() {
            let (scale, offset) = (1 << ((turn + step) % 4), [0, -8, 4096][step % 3]);
            all.push(vec![Operand::Address { scale, offset }, base, index]);
        }
    }
    all
}

/// Everything worth trying as one operand.
fn choices(arg: &Arg, spec: Spec) -> Vec<Vec<Operand>> {
    let registers = (0..16).map(|number| vec![phys(number + if arg.is_xmm() { 16 } else { 0 })]);
    match (arg.kind, spec) {
        _ if arg.field == Field::Implied => vec![vec![Operand::None]],
        (Kind::Register, _) => registers.collect(),
        (Kind::Memory | Kind::Sum, _) => addresses(),
        (Kind::Either, _) => registers.chain(addresses()).collect(),
        (_, Spec::Imm(low, high)) => {
            let values = (0..16).chain([low, high, -1, 127, 128, -128, -129]);
            values.filter(|value| (low..=high).contains(value)).map(|value| vec![Operand::Imm(value)]).collect()
        }
        _ => panic!("{spec:?} has no encoding"),
    }
}

fn register(operand: Operand, width: Width) -> Register {
    let Some(PReg(number)) = operand.preg() else { return Register::None };
    match width {
        Width::V256 => Register::YMM0 + u32::from(number - 16),
        _ if number >= 16 => Register::XMM0 + u32::from(number - 16),
        Width::W8 if number < 4 => Register::AL + u32::from(number),
        Width::W8 => Register::SPL + u32::from(number - 4),
        Width::W16 => Register::AX + u32::from(number),
        Width::W32 => Register::EAX + u32::from(number),
        _ => Register::RAX + u32::from(number),
    }
}

fn check_address(decoded: &Instruction, operands: &[Operand]) {
    let &[Operand::Address { scale, offset }, base, index] = operands else { panic!("not an address") };
    if matches!(base, Operand::Label(_)) {
        return assert!(decoded.is_ip_rel_memory_operand());
    }
    let wanted = (register(base, Width::W64), register(index, Width::W64));
    let found = (decoded.memory_base(), decoded.memory_index());
    assert!(found == wanted || (scale == 1 && found == (wanted.1, wanted.0)), "{decoded} for {operands:?}");
    assert!(index == Operand::None || decoded.memory_index_scale() == u32::from(scale));
    assert_eq!(decoded.memory_displacement64() as i64, i64::from(offset));
}

fn check(row: &Row, chosen: &[&Vec<Operand>]) {
    let (_, name, family) = &FAMILIES[row.op as usize];
    let operands: Vec<Operand> = chosen.iter().copied().flatten().copied().collect();
    let mut bytes = Vec::new();
    let displacement_at = encode(row, &operands, &Frame::default(), &mut bytes);
    let mut decoder = Decoder::new(64, &bytes, DecoderOptions::NONE);
    let decoded = decoder.decode();
    assert_eq!(decoded.len(), bytes.len(), "{name} {operands:?}");
    assert_eq!(displacement_at.is_some(), decoded.is_ip_rel_memory_operand());
    if let Some(at) = displacement_at {
        assert_eq!(decoder.get_constant_offsets(&decoded).displacement_offset(), at as usize);
    }

    let mut mnemonic = name.split('_').next().unwrap().to_string();
    if row.vex && !family.vex {
        mnemonic.insert(0, 'v');
    }
    if !matches!(family.sizing, Sizing::Int | Sizing::Fixed | Sizing::Vector) {
        mnemonic.push(if row.width == Width::W64 { 'd' } else { 's' });
    }
    let mut explicit = Vec::new();
    for (index, &operands) in chosen.iter().enumerate() {
        let arg = family.arg(index, row.width);
        match arg.field {
            Field::Cond => mnemonic += CONDITIONS[operands[0].number().unwrap() as usize],
            Field::Implied => {}
            _ => explicit.push((arg, operands)),
        }
    }
    if row.vex && !ROWS[row.op.at(row.width).row().unwrap()].vex && row.vvvv == 0 {
        explicit.insert(0, explicit[0]);
    }
    if matches!(row.op, Op::XCHG | Op::XADD | Op::PMASKMOVD_MR) {
        explicit.rotate_right(1);
    }
    assert!(mnemonic.eq_ignore_ascii_case(&format!("{:?}", decoded.mnemonic())), "{name} gave {decoded}");
    assert_eq!(decoded.has_lock_prefix(), family.prefix == 0xF0);
    let counts_in_cl = decoded.op_count() == 2 && explicit.len() == 1 && decoded.op1_register() == Register::CL;
    assert_eq!(decoded.op_count() as usize, explicit.len() + usize::from(counts_in_cl), "{name} gave {decoded}");

    for (index, (arg, operands)) in (0..).zip(explicit) {
        let width = match arg.width_in(row.width) {
            Width::V256 if row.width == Width::V256 && arg.class == Some(VR256) => Width::V256,
            Width::Sse | Width::V128 | Width::V256 => Width::W64,
            width => width,
        };
        match operands[0] {
            Operand::Imm(value) => {
                let found = decoded.immediate(index) as i64;
                assert_eq!(width.int().wrap(found, width.int()), value, "{name} gave {decoded}");
            }
            Operand::Address { .. } => {
                assert_eq!(decoded.op_kind(index), OpKind::Memory);
                check_address(&decoded, operands);
                let bytes = match row.op {
                    _ if family.sizing == Sizing::Vector => {
                        family.memory_bytes[usize::from(row.width == Width::V256)].into()
                    }
                    Op::LEA => 0,
                    Op::MOVUPS | Op::MOVUPS_MR => 16,
                    Op::CVTTSS2SI => 4,
                    Op::CVTTSD2SI => 8,
                    _ => width.bits() as usize / 8,
                };
                assert_eq!(decoded.memory_size().size(), bytes, "{name} gave {decoded}");
            }
            operand => assert_eq!(decoded.op_register(index), register(operand, width), "{name} gave {decoded}"),
        }
    }

    // A shift by zero is the one form that leaves the flags alone.
    if !operands.contains(&Operand::Imm(0)) && row.op != Op::CALL_RM {
        assert_eq!(decoded.rflags_modified() != 0, row.traits.contains(Traits::SETS_FLAGS), "{name}");
        assert_eq!(decoded.rflags_read() != 0, row.traits.contains(Traits::READS_FLAGS), "{name}");
        let zero_and_sign = RflagsBits::ZF | RflagsBits::SF;
        assert!(!row.tests_result || decoded.rflags_undefined() & zero_and_sign == 0, "{name}");
    }
}

#[test]
fn every_row_decodes_to_itself() {
    for (row, desc) in ROWS.iter().zip(&DESCS).filter(|(row, _)| FAMILIES[row.op as usize].2.sizing != Sizing::Pseudo) {
        let family = &FAMILIES[row.op as usize].2;
        let choices: Vec<_> =
            (0..).zip(desc.operands).map(|(at, &spec)| choices(&family.arg(at, row.width), spec)).collect();
        // Every choice of each operand meets a sliding choice of the others, and all pairs of registers meet.
        let longest = choices.iter().map(Vec::len).max().unwrap_or(1);
        let steps = (0..longest).map(|step| [step; 3]).chain((0..16 * 23).map(|step| [step % 16, step / 16, step / 7]));
        for step in steps {
            for turn in 0..3 {
                let encoded = choices.iter().scan(turn, |next, choice| {
                    *next += usize::from(choice.len() > 1);
                    Some(&choice[step[*next % 3] % choice.len()])
                });
                let chosen: Vec<_> = encoded.collect();
                [*row].iter().chain(&row.with_vex()).for_each(|row| check(row, &chosen));
            }
        }
    }
}

#[test]
fn the_shortest_form_is_chosen() {
    let bytes = |op: Op, width, operands: &[Operand]| {
        let mut bytes = Vec::new();
        encode(op.row(width), operands, &Frame::default(), &mut bytes);
        bytes.len()
    };
    let (rax, rcx, rbp) = (phys(0), phys(1), phys(5));
    assert_eq!(bytes(Op::ADD_RI, Width::W32, &[rcx, rcx, Operand::Imm(127)]), 3);
    assert_eq!(bytes(Op::ADD_RI, Width::W32, &[rax, rax, Operand::Imm(128)]), 5);
    assert_eq!(bytes(Op::CMP_RI, Width::W8, &[rax, Operand::Imm(1)]), 2);
    assert_eq!(bytes(Op::SHL_RI, Width::W32, &[rcx, rcx, Operand::Imm(1)]), 2);
    assert_eq!(bytes(Op::LEA, Width::W32, &[rax, Operand::Address { scale: 1, offset: 0 }, rbp, rcx]), 3);
    assert_eq!(bytes(Op::VADDS, Width::W64, &[phys(31), phys(31), phys(16)]), 4);
}

#[test]
fn row_names_are_distinct() {
    let names: std::collections::HashSet<_> = DESCS.iter().map(|desc| desc.name).collect();
    assert_eq!(names.len(), DESCS.len());
}
