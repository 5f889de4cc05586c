use tiedown_mir::eval::{Operation, eval, fold};
use tiedown_mir::interpret::{Interpreter, Stop, Value};
use tiedown_mir::text::parse_module;
use tiedown_mir::{Opcode, Operand, Type};

/// Runs a body, with `|` for newlines, that ends by defining `%v` of type `ty`.
fn run(ty: &str, body: &str) -> Result<String, Stop> {
    let helpers = "data @k { i32 5, i32 6 }\nfunction @up() {\n call @throw()\n ret\n}\n\
        function @bump(%p: ptr byval(4, 4)) -> i32 {\n %x:i32 = atomic_rmw %p, 1, add\n ret %x\n}\n\
        function @second(%n: i32, ...) -> i64 {\n list = stack 24\n va_start list\n %a:ptr = load list, 8\n\
            %v:i64 = load %a, 8\n ret %v\n}\n\
        function @deep() {\n call @deep()\n ret\n}\n";
    let text = format!("{helpers}function @f() -> {ty} {{\ns = stack 16\n{}\nret %v\n}}", body.replace('|', "\n"));
    let module = parse_module(&text, &[]).unwrap_or_else(|error| panic!("{body}: {error}"));
    let mut interpreter = Interpreter::new(&module).unwrap_or_else(|error| panic!("{body}: {error}"));
    interpreter.fuel = if body.contains("deep") { u64::MAX } else { 1000 };
    interpreter.define("throw", |_, _| Err(Stop::Throw { exception: 1, selector: 9 }));
    interpreter.call("f", &[]).map(|results| results[0].to_string()).map_err(|stopped| stopped.stop)
}

#[test]
fn operations_have_their_documented_meaning() {
    for (body, expected) in [
        ("%v:i8 = shl 1, 9", "i8 2"),
        ("%v:i16 = rotr 1, 17", "i16 -32768"),
        ("%v:i32 = srem -7, 2", "i32 -1"),
        ("%v:i16 = clz 0", "i16 16"),
        ("%v:i8 = abs -128", "i8 -128"),
        ("%v:i128 = umulh -1, -1", "i128 -2"),
        ("%v:i128 = smulh -1, 2", "i128 -1"),
        ("%v:i8 = fptosi f32 1e9", "i8 127"),
        ("%v:i32 = fptoui f64 nan", "i32 0"),
        ("%v:f64 = fmin nan, 2", "f64 2.0"),
        ("%v:f32 = nearest 2.5", "f32 2.0"),
        ("%v:f32 = uitofp i64 -1", "f32 1.8446744073709552e19"),
        ("%a:i8x2 = build_vector 1, 2|%v:i16 = bitcast %a", "i16 513"),
        ("%a:i1x8 = bitcast i8 6|%v:i1x3 = shuffle %a, %a, 1, 8, 10", "i1x3 1 0 1"),
        ("%v:i8x2 = insert_lane 0, 7, 99", "i8x2 0 7"),
        ("%a:i32 = call @bump(byval(4, 4) @k+4)|%b:i32 = load @k, 4|%v = add %a, %b", "i32 12"),
        ("%v:i64 = call @second(i32 0, i8 1, i64 -4) !variadic", "i64 -4"),
        ("%e:ptr, %v:i32 = invoke @up() to no unwind yes|no:|trap|yes:", "i32 9"),
        ("%x:i32 = shl 1, 40 !unchecked|%v = select false, %x, 3", "i32 3"),
        (
            "e:|jump l|l:|%v:i8 = phi [1, e], [%w, l]|%w:i8 = phi [2, e], [%v, l]|%c = icmp %v, 1, eq|branch %c, l, x|x:",
            "i8 2",
        ),
    ] {
        assert_eq!(run(expected.split(' ').next().unwrap(), body).as_deref(), Ok(expected), "{body}");
    }
}

#[test]
fn faults_stop_the_run() {
    for (body, expected) in [
        ("%v:i32 = sdiv -0x80000000, -1 !trap(4)", "trap with code 4"),
        ("%v:i32 = load ptr 0 !trap(2)", "trap with code 2"),
        ("%v:i32 = load s, 13", "bad access"),
        ("%v:i32 = atomic_rmw @k, 1, add", "bad access"),
        ("%v:i32 = load s, 2 !align(4)", "not aligned"),
        ("%x:i32 = ctz 0 !unchecked|%v = add %x, 1", "needed a check"),
        ("%m = stack_save|%p = alloca 8|stack_restore %m|%v:i32 = load %p", "bad access"),
        ("%v:i32 = call @missing()", "@missing is not defined"),
        ("%v:i32 = call @bump()", "not those of the callee's signature"),
        ("%v:i32 = copy 0|call @up()", "uncaught exception"),
        ("%v:i32 = copy 0|call @deep()", "out of memory"),
        ("%v:i32 = copy 0|jump l|l:|jump l|x:", "out of fuel"),
    ] {
        let stop = run("i32", body).unwrap_err().to_string();
        assert!(stop.contains(expected), "{body}: {stop}");
    }
}

#[test]
fn every_pair_of_bytes_agrees_with_rust() {
    type Reference = fn(u8, u8) -> (u8, bool);
    fn signed((value, overflowed): (i8, bool)) -> (u8, bool) {
        (value as u8, overflowed)
    }
    let references: [(Opcode, Reference); 10] = [
        (Opcode::UADDO, u8::overflowing_add),
        (Opcode::USUBO, u8::overflowing_sub),
        (Opcode::UMULO, u8::overflowing_mul),
        (Opcode::SADDO, |a, b| signed((a as i8).overflowing_add(b as i8))),
        (Opcode::SSUBO, |a, b| signed((a as i8).overflowing_sub(b as i8))),
        (Opcode::SMULO, |a, b| signed((a as i8).overflowing_mul(b as i8))),
        (Opcode::SMULH, |a, b| (((i16::from(a as i8) * i16::from(b as i8)) >> 8) as u8, false)),
        (Opcode::ASHR, |a, b| ((a as i8).wrapping_shr(b.into()) as u8, false)),
        (Opcode::ROTL, |a, b| (a.rotate_left(b.into()), false)),
        (Opcode::SMAX, |a, b| ((a as i8).max(b as i8) as u8, false)),
    ];
    for (opcode, reference) in references {
        let op = Operation { opcode, result: Type::I8, from: Type::I8, word: Type::I64, condition: Operand::None };
        for [a, b] in (0..=u16::MAX).map(u16::to_le_bytes) {
            let value = eval(op, [a.into(), b.into(), 0]).unwrap();
            assert_eq!((value.bits as u8, value.overflowed), reference(a, b), "{opcode:?} {a} {b}");
        }
    }
}

#[test]
fn folding_refuses_what_no_constant_can_stand_for() {
    let fold = |opcode, ty, bits: [i64; 2]| fold(opcode, ty, &bits.map(|bits| Operand::Const(ty, bits)), Type::I64);
    assert_eq!(fold(Opcode::UADDO, Type::I8, [-1, -1]), Some((Operand::Const(Type::I8, -2), true)));
    assert_eq!(fold(Opcode::UDIV, Type::I8, [1, 0]), None);
    assert_eq!(fold(Opcode::SHL, Type::I128, [1, 63]), None);
    assert!(Value::from(f32::NAN).agrees_with(&(-f32::NAN).into()));
}
