//! Every operation on vectors, and many shuffles, at each size and with each extension, against the interpreter.

use std::fmt::Write;
use std::sync::Arc;

use tiedown::mir::text::parse_module;
use tiedown::mir::{FloatCond, IntCond, Module, Type};
use tiedown::x86::{Features, X86};
use tiedown::{Context, Options, Pipeline};
use tiedown_properties::run::{compile, execute, interpret};

const INTS: [Type; 4] = [Type::I8, Type::I16, Type::I32, Type::I64];
const FLOATS: [Type; 2] = [Type::F32, Type::F64];
const WORD: Type = Type::I64;
/// The bytes of `%a`, `%b` and `%c`.
const SET_BYTES: usize = 3 * 32;

/// Lines, parted by `|`, that make `%r` of type `result` from `%a`, `%b` and `%c` of type `from`.
struct Kernel {
    from: Type,
    result: Type,
    body: String,
}

fn kernel(from: Type, result: Type, body: impl Into<String>) -> Kernel {
    Kernel { from, result, body: body.into() }
}

fn shapes(lane: Type) -> impl Iterator<Item = Type> {
    [8, 16, 32]
        .into_iter()
        .map(move |bytes| lane.vector((bytes / lane.bytes(WORD)).max(2) as u16))
        .skip(usize::from(lane.bytes(WORD) == 8))
}

/// This processor, and it without each extension in turn.
fn levels() -> Vec<Features> {
    let mut features = Features::host();
    let steps: [fn(&mut Features); 5] =
        [|_| {}, |it| it.avx2 = false, |it| it.avx = false, |it| it.sse41 = false, |it| it.ssse3 = false];
    Vec::from(steps.map(|step| {
        step(&mut features);
        features
    }))
}

fn edge_value(lane: Type, random: &mut fastrand::Rng) -> String {
    if lane.is_float() {
        let edges =
            ["0.0", "0.5", "1.5", "2.5", "127.9", "256.0", "65535.5", "2147483648.0", "3e9", "4294967296.0", "inf"];
        let value = format!("{}{}", random.choice(["", "", "-"]).unwrap(), random.choice(edges).unwrap());
        return if random.u8(..8) == 0 { "nan".into() } else { value };
    }
    let width = lane.lane_bits(WORD);
    let power = 1i64 << random.choice([0, 3, width / 2 - 1, width / 2, width - 1, width - 1]).unwrap();
    let choices = [power, power.wrapping_sub(1), power.wrapping_neg(), random.i64(..), random.i64(..)];
    lane.wrap(random.choice(choices).unwrap(), WORD).to_string()
}

fn program(lane: Type, kernels: &[Kernel], sets: usize) -> Module {
    let mut random = fastrand::Rng::with_seed(7);
    let inputs =
        (0..sets * SET_BYTES / lane.bytes(WORD) as usize).map(|_| format!("{lane} {}", edge_value(lane, &mut random)));
    let mut text = format!("data @inputs align(32) {{ {} }}\n", inputs.collect::<Vec<_>>().join(", "));
    text += "data @output size(32) align(32) writable { }\nfunction @test() {\n";
    (0..kernels.len()).for_each(|index| writeln!(text, "call @repeat(@k{index})").unwrap());
    text += &format!(
        "ret\n}}\nfunction @repeat(%kernel: ptr) {{\nentry:\njump loop\nloop:\n%at:i64 = phi [0, entry], [%next, loop]\n\
         %set = ptr_add @inputs, %at\ncall %kernel(%set)\n{}%next = add %at, {SET_BYTES}\n\
         %more = icmp %next, {}, ult\nbranch %more, loop, done\ndone:\nret\n}}\n",
        [0, 8, 16, 24].map(|at| format!("%w{at}:i64 = load @output, {at}\ncall @observe(%w{at})\n")).concat(),
        sets * SET_BYTES
    );
    for (index, Kernel { from, result, body }) in kernels.iter().enumerate() {
        let loads = format!("%a:{from} = load %p|%b:{from} = load %p, 32 !align(32)|%c:{from} = load %p, 64");
        let store =
            if result.is_float() { "%nan = fcmp %r, %r, uno|%s = select %nan, 77, %r|store %s" } else { "store %r" };
        let body = body.replace("%r =", &format!("%r:{result} ="));
        text += &format!("function @k{index}(%p: ptr) {{|{loads}|{body}|{store}, @output|ret|}}|").replace('|', "\n");
    }
    parse_module(&text, &[&X86::baseline()]).unwrap_or_else(|error| panic!("{error}"))
}

fn check(lane: Type, kernels: &[Kernel], sets: usize) {
    let module = program(lane, kernels, sets);
    let expected = interpret(&module).unwrap().observed;
    assert_eq!(expected.len(), 4 * sets * kernels.len());
    for features in levels() {
        let options = Options { check: true, ..Options::default() };
        let mut cx = Context::new(&Pipeline::new(Arc::new(X86::with_features(features)), options));
        let compiled = compile(&mut cx, &module).unwrap_or_else(|error| panic!("{features:?}: {error}"));
        let found = execute(&module, &compiled).unwrap().observed;
        if let Some(at) = (0..expected.len()).find(|&at| found.get(at) != Some(&expected[at])) {
            let Kernel { from, body, .. } = &kernels[at / (4 * sets)];
            panic!("`{body}` on {from} with {features:?} gives {:x?}, not {:x}", found.get(at), expected[at]);
        }
    }
}

#[test]
fn integer_arithmetic() {
    let binary = "add sub mul umulh smulh and or xor smin smax umin umax sadd_sat uadd_sat ssub_sat usub_sat uavg qmul";
    for lane in INTS {
        let mut kernels = Vec::new();
        for ty in shapes(lane) {
            let mut add = |body: String| kernels.push(kernel(ty, ty, body));
            binary.split(' ').for_each(|op| add(format!("%r = {op} %a, %b")));
            ["abs", "clz", "ctz", "popcnt", "bswap"].iter().for_each(|op| add(format!("%r = {op} %a")));
            ["udiv", "srem", "mul"].iter().for_each(|op| add(format!("%r = {op} %a, 7")));
            let steps = (0..ty.lanes()).map(|lane| lane.to_string()).collect::<Vec<_>>().join(", ");
            for op in ["shl", "lshr", "ashr", "rotl"] {
                for amount in ["%b", "3", "-1", &format!("{ty} [{steps}]")] {
                    add(format!("%r = {op} %a, {amount}"));
                }
                add(format!("%x = extract_lane %b, 1|%n:{ty} = splat %x|%r = {op} %a, %n"));
            }
            for cond in IntCond::ALL {
                add(format!("%m = icmp %a, %b, {cond}|%r = select %m, %a, %c"));
                add(format!("%m = icmp %a, 8, {cond}|%r = sext %m"));
            }
            add("%r = bitselect %a, %b, %c".into());
            kernels.push(kernel(ty, lane, "%r = sum %a"));
            kernels.push(kernel(ty, Type::I32, "%r = bitmask %a"));
            for wide in INTS.into_iter().filter(|&wide| wide > lane) {
                let result = wide.vector((ty.bytes(WORD) / wide.bytes(WORD)) as u16);
                kernels.extend(["sdot", "udot", "usad"].map(|op| kernel(ty, result, format!("%r = {op} %a, %b"))));
            }
        }
        if lane == Type::I8 {
            kernels.push(kernel(lane.vector(16), lane.vector(16), "%r = swizzle %a, %b"));
        }
        check(lane, &kernels, 6);
    }
}

#[test]
fn float_arithmetic() {
    for lane in FLOATS {
        let mut kernels = Vec::new();
        for ty in shapes(lane) {
            let mut add = |body: String| kernels.push(kernel(ty, ty, body));
            "fadd fsub fmul fdiv fminimum fmaximum copysign".split(' ').for_each(|op| add(format!("%r = {op} %a, %b")));
            "fneg fabs sqrt floor ceil ftrunc nearest".split(' ').for_each(|op| add(format!("%r = {op} %a")));
            ["fmin", "fmax"].iter().for_each(|op| add(format!("%x = {op} %a, %b|%r = fadd %x, 0.0")));
            for uses in ["%a, %b, %c", "%n, %b, %c", "%b, %n, %c", "%b, %c, %n"] {
                add(format!("%n = fneg %a|%r = fma {uses}"));
            }
            FloatCond::ALL.iter().for_each(|cond| add(format!("%m = fcmp %a, %b, {cond}|%r = select %m, %a, %b")));
        }
        check(lane, &kernels, 12);
    }
}

#[test]
fn conversions() {
    for lane in INTS.into_iter().chain(FLOATS) {
        let mut kernels = Vec::new();
        for to in INTS.into_iter().chain(FLOATS).filter(|&to| to != lane) {
            let (from_bits, to_bits) = (lane.lane_bits(WORD), to.lane_bits(WORD));
            let ops: &[_] = match (lane.is_float(), to.is_float()) {
                (true, true) => &[if to_bits > from_bits { "fpext" } else { "fptrunc" }],
                (true, false) => &["fptosi", "fptoui"],
                (false, true) => &["sitofp", "uitofp"],
                _ if to_bits > from_bits => &["zext", "sext"],
                _ if 2 * to_bits == from_bits => &["trunc", "snarrow", "unarrow"],
                _ => &["trunc"],
            };
            for (shape, op) in
                shapes(if to_bits > from_bits { to } else { lane }).flat_map(|ty| ops.iter().map(move |op| (ty, op)))
            {
                let (from, result) = (shape.with_lane(lane), shape.with_lane(to));
                kernels.push(kernel(from, result, format!("%r = {op} %a")));
                if 2 * to_bits == from_bits {
                    let all = (0..2 * from.lanes()).map(|lane| format!(", {lane}")).collect::<String>();
                    let body = format!("%x:{result} = {op} %a|%y:{result} = {op} %b|%r = shuffle %x, %y{all}");
                    kernels.push(kernel(from, to.vector(2 * from.lanes() as u16), body));
                }
            }
        }
        check(lane, &kernels, 8);
    }
}

#[test]
fn promoted_arithmetic() {
    let (mut random, ty, wide) = (fastrand::Rng::with_seed(2), Type::I8.vector(16), Type::I32.vector(16));
    let mut step = |at: usize| {
        let constant = random.choice(["1", "3", "8", "15", "16", "127", "129", "255", "257", "-2", "-128"]).unwrap();
        let (last, other) = (format!("%v{}", at - 1), format!("%v{}", random.usize(..at)));
        let (any, cond) = (random.choice([&other, constant]).unwrap(), random.choice(IntCond::ALL).unwrap());
        match random.u8(..8) {
            0 | 1 => format!(
                "|%v{at} = {} {last}, {constant}",
                random.choice(["shl", "lshr", "ashr", "udiv", "sdiv"]).unwrap()
            ),
            2 => format!("|%m{at} = icmp {last}, {any}, {cond}|%v{at} = select %m{at}, {last}, {other}"),
            3 => format!("|%v{at} = {} {last}, {any}", random.choice(["smin", "smax", "umin", "umax"]).unwrap()),
            4 if at.is_multiple_of(2) => format!("|%v{at} = abs {last}"),
            _ => format!(
                "|%v{at} = {} {last}, {any}",
                random.choice(["add", "sub", "mul", "mul", "and", "or", "xor"]).unwrap()
            ),
        }
    };
    let kernels = (0..150).map(|index| {
        let [first, second] = [index % 2, index / 2 % 2].map(|signed| ["zext", "sext"][signed]);
        let steps: String = (2..5).map(&mut step).collect();
        let result = ty.with_lane([Type::I8, Type::I16][index / 4 % 2]);
        kernel(ty, result, format!("%v0:{wide} = {first} %a|%v1:{wide} = {second} %b{steps}|%r = trunc %v4"))
    });
    check(Type::I8, &kernels.collect::<Vec<_>>(), 3);
}

#[test]
fn lanes() {
    for lane in INTS.into_iter().chain(FLOATS) {
        let mut kernels = Vec::new();
        for ty in shapes(lane) {
            for index in [0, 1, ty.lanes() / 2, ty.lanes() - 1] {
                kernels.push(kernel(ty, lane, format!("%r = extract_lane %a, {index}")));
                kernels.push(kernel(ty, ty, format!("%x:{lane} = load %p, 40|%r = insert_lane %a, %x, {index}")));
            }
            kernels.push(kernel(ty, ty, format!("%x:{lane} = load %p, 40|%r = splat %x")));
            let mask = if lane.is_float() { "%m = fcmp %a, %b, olt" } else { "%m = icmp %a, %b, slt" };
            kernels.push(kernel(ty, ty, format!("{mask}|%r = masked_load %p, 64, %m")));
            kernels.push(kernel(ty, ty, format!("{mask}|masked_store %c, @output, 0, %m|%r = load @output")));
            let parts =
                (0..ty.lanes() as usize).map(|lane| ["%x", "%y", "%y", "5"][lane % 4]).collect::<Vec<_>>().join(", ");
            kernels.push(kernel(
                ty,
                ty,
                format!("%x = extract_lane %a, 1|%y:{lane} = load %p|%r = build_vector {parts}"),
            ));
        }
        check(lane, &kernels, 2);
    }
}

#[test]
fn shuffles() {
    let mut random = fastrand::Rng::with_seed(1);
    let kernels: Vec<_> = (0..600)
        .map(|_| {
            let [from, lanes] = [(); 2].map(|()| random.choice([8, 16, 16, 32, 32]).unwrap());
            let (group, reach) = (1 << random.u32(..5), from * random.choice([1, 2, 2]).unwrap());
            let (start, pattern) = (random.u32(..reach) / group * group * random.u32(..2), random.u32(..8));
            let order = [(); 32].map(|()| random.u32(..64));
            let pick = |at: u32| {
                let (unit, half) = (at % 16 / group, at / 16 * 16);
                let first = match pattern {
                    0 => start + at / group * group,
                    1 => start,
                    2 => start + at / group * group * 2,
                    3 => start + at / group / 2 * group + at / group % 2 * from,
                    4 => half + start % 16 / 8 * 8 + unit / 2 * group + unit % 2 * from,
                    5 => at / group * group + order[(at / group) as usize] % 2 * from,
                    6 => half + order[unit as usize] * group % 16 + order[unit as usize] / 32 * from,
                    _ => order[(at / group) as usize] * group,
                };
                format!(", {}", (first + at % group) % reach)
            };
            let (ty, picks) = (Type::I8.vector(from as u16), (0..lanes).map(pick).collect::<String>());
            let second = if random.u8(..4) == 0 { format!("{ty} 0") } else { "%b".into() };
            kernel(ty, Type::I8.vector(lanes as u16), format!("%r = shuffle %a, {second}{picks}"))
        })
        .collect();
    check(Type::I8, &kernels, 2);
}

#[test]
fn no_convention_is_trusted_with_an_upper_half() {
    let text = "data @cell { i64 1, i64 2, i64 3, i64 4 }\ndata @out size(32) writable { }\n\
        function @doubles() conv(preserve_all) {\n%v:i64x4 = load @cell\n%w = add %v, %v\nstore %w, @out\nret\n}\n\
        function @test() {\n%v:i64x4 = load @cell\ncall @doubles() !conv(preserve_all)\n%w:i64x4 = load @out\n\
        %both = add %v, %w\n%total = sum %both\ncall @observe(%total)\nret\n}";
    let module = parse_module(text, &[&X86::baseline()]).unwrap();
    for (name, pipeline) in crate::pipelines() {
        let compiled = compile(&mut Context::new(&pipeline), &module).unwrap();
        assert_eq!(execute(&module, &compiled).unwrap().observed, [30], "{name}");
    }
    let mut cx = Context::new(&Pipeline::new(Arc::new(X86::with_features(Features::V3)), Options::default()));
    for (f, count) in module.functions.iter().zip([1, 2]) {
        cx.compile(f).unwrap();
        let listing = cx.assembly(&module.symbols).unwrap();
        assert_eq!(listing.matches("vzeroupper").count(), count, "{listing}");
        assert!(listing.lines().all(|line| !line.contains("mm") || line.trim().starts_with('v')), "{listing}");
    }
}
