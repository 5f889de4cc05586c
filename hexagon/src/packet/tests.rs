//! The table against `llvm-mc`, and the validator against packets that break each rule.

use std::io::Write;
use std::process::{Command, Stdio};

use super::print::instruction;
use super::*;
use crate::isa::{self, Field, Kind, Letter, Shape};

/// The bytes of each packet of `text`. Without `shrink` the assembler keeps the instructions as they are.
fn assemble(text: &str, shrink: bool) -> Vec<Vec<u8>> {
    let mut command = Command::new("llvm-mc-19");
    command.args(["-triple=hexagon", "-mcpu=hexagonv67", "-show-encoding"]);
    if !shrink {
        command.args(["-mno-pairing", "-mno-compound", "-disable-hexagon-shuffle"]);
    }
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("llvm-mc-19 is installed");
    child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "llvm-mc refuses the text");
    let byte = |text: &str| u8::from_str_radix(&text[2..], 16).unwrap();
    let listing = String::from_utf8(output.stdout).unwrap();
    let lists = listing.split("encoding: [").skip(1).map(|rest| rest.split_once(']').unwrap().0);
    lists.map(|list| list.split(',').map(byte).collect()).collect()
}

/// The ends of a field's range, and one with a mixed pattern of bits.
fn limits(field: Field) -> Vec<i32> {
    let (least, greatest) = if field.letter as u8 >= Letter::I as u8 { field.range() } else { (0, 0) };
    let mut values = match (field.shape, field.width) {
        (Shape::Single, 4) => vec![0, 7, 16, 23],
        (Shape::Pair, 3) => vec![0, 6, 16, 22],
        (Shape::Single, _) => vec![0, 13, 31],
        (Shape::Pair, _) => vec![0, 14, 30],
        (Shape::Predicate, _) => vec![0, 2, 3],
        (Shape::New, _) => vec![],
        _ => vec![least, greatest, greatest & 0x1234_5678 & !((1 << field.shift) - 1)],
    };
    if field.letter == Letter::I {
        values.extend(if field.shape == Shape::Target {
            [0x7fff_fffc, -0x1234_5678]
        } else {
            [i32::MAX, -0x1234_5679]
        });
    }
    values
}

/// The row with each field in turn at each of its limits, and with each flag set.
fn samples(opcode: tiedown_mir::Opcode) -> Vec<Op> {
    let row = isa::row(opcode);
    let usual = |field: &Field| match (field.shape, field.letter) {
        (Shape::Predicate, letter) => i32::from(letter == Letter::G),
        (_, Letter::I | Letter::J | Letter::K) => 2 << field.shift,
        (_, letter) => [2, 2, 20, 4, 18, 20][letter as usize],
    };
    let base = Op::new(opcode, &row.fields().iter().map(usual).collect::<Vec<_>>());
    let varied =
        |&field: &Field| limits(field).into_iter().map(move |value| base.with(field.letter, value).becomes(opcode));
    let mut samples: Vec<Op> = row.fields().iter().flat_map(varied).chain([base]).collect();
    samples.extend((row.negate_bit != 0).then_some(Op { negated: true, ..base }));
    samples.extend((row.new_bit != 0).then_some(Op { dot_new: true, ..base }));
    samples.extend((row.hint_bit != 0).then_some(Op { likely: true, ..base }));
    samples
}

fn words_to_bytes(words: &[u32], last: u32) -> Vec<u8> {
    let parse = |index: usize| if index + 1 == words.len() { last } else { MORE };
    words.iter().enumerate().flat_map(|(index, word)| (word | parse(index)).to_le_bytes()).collect()
}

/// The bytes of `ops` as they stand, with new values coming from the instruction just before.
fn encode(ops: &[Op]) -> Vec<u8> {
    let words = |op: &Op| op.extended.then(|| extender(op.get(Letter::I))).into_iter().chain([op.encode(1)]);
    words_to_bytes(&ops.iter().flat_map(words).collect::<Vec<_>>(), LAST)
}

fn text(ops: &[Op]) -> String {
    format!("{{ {} }}\n", ops.iter().map(|op| instruction(op, None)).collect::<Vec<_>>().join("; "))
}

/// `op` after whatever makes its `.new` operands.
fn with_producers(op: Op) -> Vec<Op> {
    let predicate = op.dot_new.then(|| Op::new(isa::CMPEQ, &[op.get(Letter::G), 8, 9]));
    let takes_value = op.row().fields().iter().any(|field| field.shape == Shape::New);
    predicate.into_iter().chain(takes_value.then(|| Op::new(isa::SET, &[op.get(Letter::T), 1]))).chain([op]).collect()
}

fn whole_rows() -> impl Iterator<Item = tiedown_mir::Opcode> {
    isa::all().filter(|&opcode| !isa::row(opcode).kind.is_half())
}

#[test]
fn every_row_decodes_to_itself() {
    for ops in whole_rows().flat_map(samples).map(with_producers) {
        let bytes = encode(&ops);
        validate_packets(&bytes).unwrap_or_else(|error| panic!("{}{error}", text(&ops)));
        let decoded = Packet::decode(&bytes, 0).unwrap();
        assert_eq!(text(&decoded.ops), text(&ops));
    }
}

#[test]
#[ignore = "needs llvm-mc-19"]
fn every_row_matches_llvm_at_its_limits() {
    let (compounds, plain): (Vec<_>, Vec<_>) =
        whole_rows().partition(|&opcode| isa::row(opcode).kind == Kind::Compound);
    // The assembler makes compounds itself, and leaves a far jump as two instructions.
    for (rows, shrink) in [(plain, false), (compounds, true)] {
        let ops = rows.into_iter().flat_map(samples).filter(|op| !(shrink && op.extended));
        let packets: Vec<_> = ops.map(with_producers).collect();
        let expected = assemble(&packets.iter().map(|ops| text(ops)).collect::<String>(), shrink);
        assert_eq!(expected.len(), packets.len());
        let wrong = packets.iter().zip(&expected).filter(|(ops, bytes)| encode(ops) != **bytes);
        let report: String =
            wrong.map(|(ops, bytes)| format!("{:02x?}, not {bytes:02x?}: {}", encode(ops), text(ops))).collect();
        assert!(report.is_empty(), "{report}");
    }
}

#[test]
#[ignore = "needs llvm-mc-19"]
fn every_half_matches_llvm_at_its_limits() {
    // Few instructions come after this one in a duplex's order, and none writes its register.
    let partner = Op::new(isa::HALF_ADDI, &[17, 5]);
    let halves = isa::all().filter(|&opcode| isa::row(opcode).kind.is_half());
    let pairs: Vec<_> =
        halves.flat_map(samples).filter(|op| op.writes & partner.writes == 0).map(|op| [partner, op]).collect();
    let expected = assemble(&pairs.iter().map(|ops| text(ops)).collect::<String>(), true);
    assert_eq!(expected.len(), pairs.len());
    let mut report = String::new();
    for (ops, bytes) in pairs.iter().zip(&expected) {
        let orders = [duplex(&ops[0], &ops[1]), duplex(&ops[1], &ops[0])];
        if !orders.into_iter().flatten().any(|word| word.to_le_bytes() == bytes[..]) {
            report += &format!("{orders:08x?}, not {bytes:02x?}: {}", text(ops));
        }
    }
    assert!(report.is_empty(), "{report}");
}

#[test]
fn the_validator_names_each_broken_rule() {
    let load = |to| Op::new(isa::LOADW, &[to, 9, 0]);
    let (store, set) = (Op::new(isa::STOREW, &[9, 0, 8]), |to| Op::new(isa::SET, &[to, 1]));
    let (jump, jump_if) = (Op::new(isa::GOTO, &[8]), Op::new(isa::GOTO_IF, &[0, 8]));
    let new_store = Op::new(isa::STOREW_NEW, &[9, 0, 8]);
    let guarded = |negated| set(8).under(Guard { predicate: 1, negated }).unwrap();
    let broken: [(&[Op], &str); 13] = [
        (&[load(1), load(2), load(3)], "more instructions of a class"),
        (&[store, set(8), new_store], "more instructions of a class"),
        (&[jump_if, Op::new(isa::GOTO_REG, &[31])], "more instructions of a class"),
        (&[set(1), Op::new(isa::BARRIER, &[])], "more instructions of a class"),
        (&[load(1), Op::new(isa::MPYI, &[2, 3, 4])], "slot order"),
        (&[store, load(1)], "not in slot 0"),
        (&[jump, jump_if], "unconditional"),
        (&[set(1), set(1)], "twice"),
        (&[guarded(false), guarded(false)], "twice"),
        (&[Op { dot_new: true, ..jump_if }], "predicate has no producer"),
        (&[new_store], "value has no producer"),
        (&[guarded(false), new_store], "no fit producer"),
        (&[set(1), set(2), set(3), set(4), set(5)], "four words"),
    ];
    for (ops, rule) in broken {
        let error = validate_packets(&encode(ops)).expect_err(&text(ops)).to_string();
        assert!(error.contains(rule), "{}{error}", text(ops));
    }
    for ops in [&[guarded(false), guarded(true)][..], &[jump_if, jump], &[load(1), store], &[set(8), new_store]] {
        validate_packets(&encode(ops)).unwrap();
    }
}
