//! Every row, addressing mode and distance, at its limits, against LLVM's assembler.

use std::io::Write;
use std::process::{Command, Stdio};

use tiedown_mir::{Operand, PReg, Role, Spec};

use super::access::{Access, Mode};
use super::{branch, encode, immediates};
use crate::registers::{FILE, GPR32, GPR64, LR, SP, XZR, number, v, x};
use crate::table::{DESCS, Extend, Field, Kind, Op, ROWS, Row, Size, View};

const LETTERS: [&str; 5] = ["b", "h", "s", "d", "q"];
const CONDITIONS: [&str; 14] = ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"];
const EXTENSIONS: [&str; 8] = ["uxtb", "uxth", "uxtw", "lsl", "sxtb", "sxth", "sxtw", "sxtx"];

/// Checks that each line assembles to its word.
fn assert_assembles(cases: Vec<(String, u32)>) {
    let mut assembler = Command::new("llvm-mc-19");
    assembler.args(["-triple=aarch64", "-mattr=+lse", "--show-encoding"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = assembler.spawn().unwrap();
    let (mut input, text) =
        (child.stdin.take().unwrap(), cases.iter().flat_map(|case| [&*case.0, "\n"]).collect::<String>());
    let writer = std::thread::spawn(move || input.write_all(text.as_bytes()));
    let output = child.wait_with_output().unwrap();
    writer.join().unwrap().unwrap();
    assert!(output.status.success());
    let output = String::from_utf8(output.stdout).unwrap();
    let word =
        |bytes: &str| bytes.rsplit(',').fold(0, |word, byte| word << 8 | u32::from_str_radix(&byte[2..4], 16).unwrap());
    let words: Vec<_> = output.lines().filter_map(|line| Some(word(line.split_once("encoding: [")?.1))).collect();
    assert_eq!(words.len(), cases.len());
    let wrong = cases.iter().zip(words).filter(|((_, ours), theirs)| ours != theirs);
    let wrong: Vec<_> = wrong.map(|((line, ours), theirs)| format!("{line}: {ours:08x}, not {theirs:08x}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn register(view: View, size: Size, reg: PReg) -> String {
    let (n, letter) = (number(reg), |size: Size| LETTERS[size as usize]);
    let lanes = |bytes: u32, size: Size| format!("v{n}.{}{}", bytes / size.bytes(), letter(size));
    match view {
        View::Base => format!("[{}]", FILE.register(reg).name),
        _ if view.class(size) == GPR64 => FILE.register(reg).name.into(),
        View::Int | View::W | View::X => format!("w{}", FILE.register(reg).name.trim_start_matches('x')),
        View::Float | View::Low => format!("{}{n}", letter(size)),
        View::Single => format!("s{n}"),
        View::Double => format!("d{n}"),
        View::LowBytes => lanes(8, Size::B),
        View::Lanes => lanes(16, size),
        View::Wide => lanes(16, size.doubled()),
        View::Half => lanes(8, size),
        View::Bytes => lanes(16, Size::B),
        View::Element => format!("v{n}.{}", letter(size)),
        View::Table => format!("{{v{n}.16b}}"),
    }
}

/// The values to try for one operand. The first differs from that of every other operand.
fn samples(row: &Row, at: usize) -> Vec<Operand> {
    let regs = |regs: &[PReg]| regs.iter().map(|&reg| Operand::Phys(reg, Role::empty())).collect();
    let numbers = |numbers: &[u64]| numbers.iter().map(|&number| Operand::Imm(number as i64)).collect();
    let (own, top, is_wide) = (1 + at as u8, row.size.bits() - 8, row.size == Size::D);
    match (row.args[at].field, row.args[at].spec(row.size)) {
        (Field::Implied(_), _) => vec![Operand::None],
        (Field::RegOrSp(..), _) if matches!(row.op, Op::ADD_SP | Op::CMP_SP) && at == 0 => regs(&[SP]),
        (Field::RegOrSp(..), _) => regs(&[x(own), x(0), LR, SP]),
        (_, Spec::Reg(GPR32 | GPR64, ..)) => regs(&[x(own), x(0), LR, XZR]),
        (_, Spec::Reg(..)) => regs(&[v(own), v(0), v(31)]),
        (Field::Arithmetic, _) => numbers(&[1, 0, 0xFFF, 0x1000, 0xFF_F000]),
        (Field::Logical, _) => numbers(&[1, 0x80 << top, 0x5555_5555_5555_5555 >> (56 - top), 0xFF << top | 1]),
        (Field::Piece, _) => numbers(&[1, 0, 0xFFFF, 0x1_0000, 0xFFFF << (top - 8)]),
        (Field::FloatBits, _) => {
            let bits = |value: f64| if is_wide { value.to_bits() } else { (value as f32).to_bits().into() };
            numbers(&[1.0, 0.125, 31.0, -2.0, -1.9375].map(bits))
        }
        (Field::ByteMask, _) => numbers(&[0xFF, u64::MAX, 0xFF00_00FF_0000_FF00]),
        (Field::Extend, _) => numbers(&[0, 1, 2, 4, 5, 6]),
        (_, Spec::Imm(low, high @ ..16)) => (low..=high).map(Operand::Imm).collect(),
        (_, Spec::Imm(low, high)) => [low, high / 2, high].map(Operand::Imm).into(),
        _ => vec![Operand::None],
    }
}

fn assembly(row: &Row, operands: &[Operand]) -> String {
    let name = format!("{:?}", row.op).to_lowercase();
    let (stem, form) = name.split_once('_').unwrap_or((&name, ""));
    let (mut mnemonic, mut parts) = (stem.trim_start_matches('v').to_owned(), Vec::<String>::new());
    for (arg, operand) in row.args.iter().zip(operands) {
        let value = operand.number().unwrap_or(0);
        let mut extend_last = |text: String| parts.last_mut().unwrap().push_str(&text);
        match arg.field {
            Field::Reg(view, _) | Field::RegOrSp(view, _) => {
                parts.push(register(view, row.size, operand.preg().unwrap()))
            }
            Field::Cond(0) => mnemonic += &format!(".{}", CONDITIONS[value as usize]),
            Field::Cond(_) => parts.push(CONDITIONS[value as usize].into()),
            Field::Shift(_) => parts.push(["lsl", "lsr", "asr", "ror"][value as usize].into()),
            Field::Extend => parts.push(EXTENSIONS[value as usize].into()),
            Field::Position(_) | Field::Scale if !form.is_empty() => extend_last(format!(" #{value}")),
            Field::Lane | Field::SourceLane => extend_last(format!("[{value}]")),
            Field::Order(..) => mnemonic += ["", "a", "l", "al"][value as usize],
            Field::Piece => {
                let shift = value.trailing_zeros() & 0x30;
                parts.push(format!("#{}, lsl #{shift}", value as u64 >> shift));
            }
            Field::FloatBits if row.size == Size::D => parts.push(format!("#{:?}", f64::from_bits(value as u64))),
            Field::FloatBits => parts.push(format!("#{:?}", f32::from_bits(value as u32))),
            Field::Implied(_) | Field::Other(_) => {}
            _ => parts.push(format!("#{value:#x}")),
        }
    }
    match row.op {
        Op::B_COND | Op::CBZ | Op::TBZ => parts.push("#0".into()),
        Op::FCMP_ZERO => parts.push("#0.0".into()),
        Op::DMB_ISH | Op::DMB_ISHLD => parts.push(form.into()),
        Op::MRS_TPIDR => parts.push("tpidr_el0".into()),
        _ if row.args.iter().any(|arg| arg.field == Field::Order(23, 22)) => parts.swap(0, 1),
        _ => {}
    }
    if row.args.iter().any(|arg| arg.field == Field::RegOrSp(View::Base, 5)) && row.size < Size::S {
        mnemonic += LETTERS[row.size as usize];
    }
    format!("{mnemonic} {}", parts.join(", "))
}

#[test]
#[ignore = "needs llvm-19"]
fn every_row_matches_llvm_at_its_limits() {
    let mut cases = Vec::new();
    for row in ROWS.iter().filter(|row| !matches!(row.kind, Kind::Access | Kind::Pseudo)) {
        let samples: Vec<_> = (0..row.args.len()).map(|at| samples(row, at)).collect();
        let usual: Vec<_> = samples.iter().map(|values| values[0]).collect();
        cases.push((assembly(row, &usual), encode(row, &usual).unwrap()));
        for (at, values) in samples.iter().enumerate() {
            for &value in values {
                let mut operands = usual.clone();
                operands[at] = value;
                cases.push((assembly(row, &operands), encode(row, &operands).unwrap()));
            }
        }
    }
    assert_assembles(cases);
}

#[test]
#[ignore = "needs llvm-19"]
fn every_addressing_mode_matches_llvm_at_its_limits() {
    let mut cases = Vec::new();
    for row in ROWS.iter().filter(|row| row.kind == Kind::Access && row.args.len() == 2) {
        let Field::Reg(view, _) = row.args[0].field else { unreachable!() };
        let is_float = view == View::Float;
        let (access, second) =
            if is_float { (Access { row, reg: v(30) }, v(31)) } else { (Access { row, reg: LR }, XZR) };
        let (stem, bytes) = (if access.loads() { "ld" } else { "st" }, access.bytes());
        let suffix = match row.op {
            Op::LDRS_W | Op::LDRS_X => ["sb", "sh", "sw"][row.size as usize],
            _ if is_float || row.size >= Size::S => "",
            _ => LETTERS[row.size as usize],
        };
        let [first, other] = [access.reg, second].map(|reg| register(view, row.size, reg));
        let address = |offset: i32, mode| match mode {
            Mode::Offset => format!("[sp, #{offset}]"),
            Mode::Pre => format!("[sp, #{offset}]!"),
            Mode::Post => format!("[sp], #{offset}"),
        };
        for mode in [Mode::Offset, Mode::Pre, Mode::Post] {
            let greatest = if mode == Mode::Offset { 4095 * bytes } else { 255 };
            for offset in [-256, -1, 0, 255, greatest] {
                cases.push((
                    format!("{stem}r{suffix} {first}, {}", address(offset, mode)),
                    access.at(SP, offset, mode).unwrap(),
                ));
            }
            assert!([-257, greatest + 1].iter().all(|&offset| access.at(SP, offset, mode).is_none()));
            for offset in [-64 * bytes, 0, 63 * bytes].into_iter().filter(|_| row.size >= Size::S) {
                let word = access.paired(second, SP, offset, mode).unwrap();
                cases.push((format!("{stem}p{suffix} {first}, {other}, {}", address(offset, mode)), word));
            }
            assert!(
                [-65 * bytes, 1, 64 * bytes].iter().all(|&offset| access.paired(second, SP, offset, mode).is_none())
            );
        }
        for extend in [Extend::NONE, Extend { from: Size::S, signed: false }, Extend { from: Size::S, signed: true }] {
            let (index, how) = (register(View::Int, extend.from, x(29)), EXTENSIONS[extend.bits() as usize]);
            let line = format!("{stem}r{suffix} {first}, [x1, {index}, {how} #{}]", row.size as u32);
            cases.push((line, access.indexed(x(1), x(29), extend, true)));
        }
        cases.push((format!("{stem}r{suffix} {first}, [x1, x2]"), access.indexed(x(1), x(2), Extend::NONE, false)));
    }
    assert_assembles(cases);
}

#[test]
#[ignore = "needs llvm-19"]
fn every_distance_matches_llvm_at_its_limits() {
    let [single, double, quad] = branch::LDR_FP_LITERAL;
    let [cond, zero, bit] = [Op::B_COND, Op::CBZ, Op::TBZ].map(|op| op.row(Size::D).bits);
    #[rustfmt::skip]
    let words = [
        ("b", branch::B), ("bl", branch::BL), ("adr x0,", branch::ADR), ("adrp x0,", branch::ADRP),
        ("ldr x0,", branch::LDR_LITERAL[1]), ("ldr w0,", branch::LDR_LITERAL[0]), ("ldr s0,", single), ("ldr d0,", double), ("ldr q0,", quad),
        ("b.eq", cond), ("cbz x0,", zero), ("tbz w0, #0,", bit),
        ("b.ne", branch::inverse(cond)), ("cbnz x0,", branch::inverse(zero)), ("tbnz w0, #0,", branch::inverse(bit)),
    ];
    let fixed = [("blr x0", branch::BLR), ("ret", branch::RET), ("nop", branch::NOP), ("udf #0", branch::UDF)];
    let mut cases: Vec<_> = fixed.map(|(line, word)| (line.to_owned(), word)).into();
    for (start, word) in words {
        let (least, greatest) = branch::reach(word);
        let (unit, step) = (if word == branch::ADRP { 4096 } else { 1 }, if start.starts_with("adr") { 1 } else { 4 });
        let [least, greatest] = [least, greatest & -step].map(i64::from);
        for distance in [least, step.into(), greatest] {
            cases.push((format!("{start} #{}", distance * unit), branch::with_distance(word, distance).unwrap()));
        }
        assert!([least - 4, greatest + 4].iter().all(|&distance| branch::with_distance(word, distance).is_none()));
    }
    assert_assembles(cases);
}

#[test]
#[ignore = "needs llvm-19"]
fn every_logical_immediate_matches_llvm() {
    let mut cases = Vec::new();
    for period in [2, 4, 8, 16, 32, 64] {
        for (run, turn) in (1..period).flat_map(|run| (0..period).map(move |turn| (run, turn))) {
            let value = (immediates::ones(run) * (u64::MAX / immediates::ones(period))).rotate_left(turn);
            let operands = [Operand::Phys(x(0), Role::empty()), Operand::Imm(value as i64)];
            cases.push((format!("tst x0, #{value:#x}"), encode(Op::TST_RI.row(Size::D), &operands).unwrap()));
        }
    }
    assert!([0, u64::MAX, 5, 0x1_0000_0003].iter().all(|&value| immediates::logical(value, Size::D).is_none()));
    assert_assembles(cases);
}

#[test]
fn rows_have_distinct_names() {
    let names: std::collections::BTreeSet<_> = DESCS.iter().map(|desc| desc.name).collect();
    assert_eq!(names.len(), DESCS.len());
}
