//! Every shape that selection fuses or specialises, against the interpreter.

use std::fmt::Write;

use tiedown::mir::OptLevel;

use crate::support::{Program, mir, options};

const INTEGERS: [(&str, u32); 4] = [("i8", 8), ("i16", 16), ("i32", 32), ("i64", 64)];
const INPUTS: [[u64; 3]; 3] = [
    [0x8765_4321_fedc_ba98, 0x1234_5678_9abc_de0f, 0xf0e1_d2c3_b4a5_9687],
    [0x0000_0000_7fff_7f7f, u64::MAX, 5],
    [0x8000_0000_8000_8080, 0x8000_0000_8000_8080, 0],
];

/// Functions that observe many small computations on `%a`, `%b` and `%c`.
#[derive(Default)]
struct Cases {
    text: String,
    cases: Vec<String>,
}

impl Cases {
    /// Adds instructions, separated by `;`, that define the integer `%r`. Each case loads its operands for itself.
    fn add(&mut self, ty: &str, body: String) {
        const PER_FUNCTION: usize = 40;
        let n = self.cases.len();
        if n.is_multiple_of(PER_FUNCTION) {
            let end = if n == 0 { "" } else { "ret\n}\n" };
            writeln!(self.text, "{end}function @cases{}(%_in: ptr) {{\nout = stack 16 align(8)", n / PER_FUNCTION)
                .unwrap();
        }
        let mut lines = String::new();
        for (name, offset) in [("%a", 0), ("%b", 8), ("%c", 16)].into_iter().filter(|(name, _)| body.contains(name)) {
            writeln!(lines, "{name}:{ty} = load %_in, {offset} !align(8) !volatile").unwrap();
        }
        lines += &body.replace("; ", "\n");
        lines += "\nstore i64 0, out !align(8)\nstore %r, out !align(8)\n%o:i64 = load out, 0 !align(8) !volatile\ncall @observe(%o) !leaf\n";
        self.text += &lines.replace('%', &format!("%v{n}")).replace(&format!("%v{n}_in"), "%_in");
        self.cases.push(format!("{ty}: {body}"));
    }

    fn check(mut self, inputs: &[[u64; 3]]) {
        let functions = self.text.matches("function @").count();
        self.text += "ret\n}\nfunction @test() {\ninputs = stack 24 align(8)\n";
        for input in inputs {
            (0..3).for_each(|at| {
                writeln!(self.text, "store i64 {:#x}, inputs, {} !align(8)", input[at], 8 * at).unwrap()
            });
            (0..functions).for_each(|index| writeln!(self.text, "call @cases{index}(inputs)").unwrap());
        }
        let module = mir(&(self.text + "ret\n}\n"));
        let expected = tiedown_properties::run::interpret(&module).unwrap().observed;
        assert_eq!(expected.len(), inputs.len() * self.cases.len());
        for level in [OptLevel::O0, OptLevel::O2] {
            let program = Program::new(module.clone(), options(level));
            let found = tiedown_properties::run::execute(&module, &program.compiled).unwrap().observed;
            assert_eq!(found.len(), expected.len());
            let wrong = (0..found.len()).filter(|&at| found[at] != expected[at]).take(20).map(|at| {
                let (case, input) = (&self.cases[at % self.cases.len()], inputs[at / self.cases.len()]);
                format!("{case} on {input:x?} gives {:#x}, not {:#x}\n", found[at], expected[at])
            });
            let report: String = wrong.collect();
            assert!(report.is_empty(), "at {level:?}:\n{report}");
        }
    }
}

fn numbers(ty: &str, bits: u32, numbers: &[i64]) -> Vec<String> {
    numbers.iter().map(|number| format!("{ty} {}", number << (64 - bits) >> (64 - bits))).collect()
}

fn with(register: &str, constants: Vec<String>) -> Vec<String> {
    [vec![register.to_owned()], constants].concat()
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn two_operations_in_a_row() {
    let mut cases = Cases::default();
    for (ty, bits) in [INTEGERS[0], INTEGERS[2], INTEGERS[3]] {
        for outer in ["add", "sub", "and", "or", "xor"] {
            for inner in ["add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr"] {
                for y in with("%c", numbers(ty, bits, &[3, 32, -1, 300][..if bits == 8 { 3 } else { 4 }])) {
                    for a in with("%a", numbers(ty, bits, &[15, -20, 0xfff0][..if bits == 32 { 3 } else { 1 }])) {
                        cases.add(ty, format!("%t = {inner} %b, {y}; %r = {outer} {a}, %t"));
                    }
                }
            }
        }
    }
    cases.check(&INPUTS[..2]);
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn operations_with_constants_and_fields() {
    let mut cases = Cases::default();
    for (ty, bits) in INTEGERS {
        let constants = [
            0,
            1,
            -1,
            16,
            32,
            255,
            0xffff,
            0x3ff,
            0x4000,
            !0x4000,
            -513,
            0x1234_5678_9abc_def0,
            i64::MIN >> (64 - bits),
        ];
        for b in with("%b", numbers(ty, bits, &constants)) {
            for op in [
                "add", "sub", "mul", "and", "or", "xor", "shl", "lshr", "ashr", "rotl", "rotr", "smin", "umax",
                "umulh", "smulh",
            ] {
                cases.add(ty, format!("%r = {op} %a, {b}"));
            }
            ["sub", "shl", "lshr"].iter().for_each(|op| cases.add(ty, format!("%r = {op} {b}, %a")));
            cases.add(ty, format!("%t = and %a, {b}; %z = icmp %t, 0, eq; %r:i32 = zext %z"));
            cases.add(ty, format!("%z = icmp %a, %c, slt; %r = select %z, {b}, %a"));
            cases.add(ty, format!("%z = icmp %a, %c, ne; %r = select %z, {ty} 100, {b}"));
            for op in ["add", "sub", "and", "or"] {
                let update = format!("%l:{ty} = load out, 8 !align(8); %t = {op} %l, {b}; store %t, out, 8 !align(8)");
                cases.add(
                    ty,
                    format!(
                        "store %a, out, 8 !align(8) !volatile; {update}; %r:{ty} = load out, 8 !align(8) !volatile"
                    ),
                );
            }
        }
        ["abs", "clz", "ctz", "popcnt"].iter().for_each(|op| cases.add(ty, format!("%r = {op} %a")));
        for (op, up, down) in [("lshr", 3, 5), ("ashr", 3, 5), ("ashr", 7, 7), ("lshr", 5, 3)] {
            cases.add(ty, format!("%t = shl %a, {up}; %r = {op} %t, {down}"));
        }
    }
    for extend in ["zext", "sext"] {
        for (narrow, shift) in [("i8", 9), ("i8", 28), ("i16", 16), ("i1", 3)] {
            cases.add("i32", format!("%t = ashr %a, {shift}; %n:{narrow} = trunc %t; %r:i64 = {extend} %n"));
        }
        let wide = format!("%x:i64 = {extend} %a; %y:i64 = {extend} %b");
        cases.add("i32", format!("{wide}; %r = mul %x, %y"));
        cases.add("i32", format!("{wide}; %r = mul %x, -5"));
        cases.add("i32", format!("{wide}; %t = shl %y, 32; %r = or %x, %t"));
        cases.add("i32", format!("{wide}; %s:i64 = zext %c; %t = mul %x, %y; %r = add %s, %t"));
    }
    cases.add("i32", "%k = and %a, -4081; %t = shl %b, 4; %f = and %t, 4080; %r = or %k, %f".into());
    cases.add("i32", "%k = and %a, -4081; %t = and %b, 255; %f = shl %t, 4; %r = or %k, %f".into());
    cases.add("i64", "%t = lshr %a, 32; %r:i32 = trunc %t".into());
    INTEGERS[1..].iter().for_each(|(ty, _)| cases.add(ty, "%r = bswap %a".into()));
    INTEGERS[..3]
        .iter()
        .zip(&INTEGERS[1..])
        .for_each(|((ty, _), (wide, _))| cases.add(ty, format!("%r:{wide} = concat %a, %b")));
    cases.check(&INPUTS);
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn comparisons() {
    let mut cases = Cases::default();
    for cond in ["eq", "ne", "slt", "sge", "sgt", "sle", "ult", "uge", "ugt", "ule"] {
        for (ty, bits) in INTEGERS {
            let least = i64::MIN >> (64 - bits);
            for b in with("%b", numbers(ty, bits, &[0, -1, 0x7f7f, -0x7f80, least, !least])) {
                cases.add(ty, format!("%r = icmp %a, {b}, {cond}"));
                // A sum has other bits above it.
                cases.add(ty, format!("%t = add %a, %c; %z = icmp %t, {b}, {cond}; %r:i32 = sext %z"));
            }
        }
        let truths = "%x = icmp %a, %b, ne; %y = icmp %b, %c, slt";
        cases.add("i32", format!("{truths}; %r = icmp %x, %y, {cond}"));
        for op in ["and", "or", "xor", "select %x,"] {
            cases.add("i32", format!("{truths}; %z = icmp %a, %c, {cond}; %r = {op} %y, %z"));
        }
    }
    cases.check(&INPUTS);
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn floats() {
    let edges = [0.0, -1.5, 3.0, 1e-40, 3e9, -1e19, 1e-310, 1e300, 0.1, f64::INFINITY, f64::NAN];
    for ty in ["f32", "f64"] {
        let mut cases = Cases::default();
        let binary = ["fadd", "fsub", "fmul", "fdiv", "frem", "fmin", "fmax"].map(|op| format!("{op} %a, %b"));
        let unary = ["fneg", "fabs", "sqrt", "floor", "ceil", "ftrunc", "nearest"].map(|op| format!("{op} %a"));
        for op in binary.iter().chain(&unary).map(String::as_str).chain(["fma %a, %b, %c", "copysign %b, %c"]) {
            // The bits of a NaN are left open.
            cases.add(ty, format!("%t = {op}; %n = fcmp %t, %t, uno; %r = select %n, {ty} 77.0, %t"));
        }
        for cond in ["oeq", "ogt", "oge", "olt", "ole", "one", "ord", "uno", "ueq", "ugt", "uge", "ult", "ule", "une"] {
            cases.add(ty, format!("%r = fcmp %a, %b, {cond}"));
        }
        for (integer, _) in INTEGERS {
            ["fptosi", "fptoui"].iter().for_each(|op| cases.add(ty, format!("%r:{integer} = {op} %a")));
            ["sitofp", "uitofp"].iter().for_each(|op| cases.add(integer, format!("%r:{ty} = {op} %a")));
        }
        let bits = |value: f64| if ty == "f32" { (value as f32).to_bits().into() } else { value.to_bits() };
        let inputs: Vec<_> = edges.iter().flat_map(|&a| edges.map(|b| [a, b, -0.3].map(bits))).collect();
        cases.check(&inputs);
    }
}
