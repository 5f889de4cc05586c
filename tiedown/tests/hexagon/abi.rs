//! Generated signatures, with clang on one side of each call and Tiedown on the other.

use std::fmt::Write;

use fastrand::Rng;
use tiedown::OptLevel;
use tiedown::hexagon::Hexagon;

use crate::support::{Folder, Program, llvm, mir, options, settings};

const FUNCTIONS: usize = 120;
const SCALARS: [&str; 10] = [
    "long long",
    "double",
    "signed char",
    "unsigned char",
    "short",
    "unsigned short",
    "int",
    "float",
    "_Bool",
    "unsigned",
];
/// What an unnamed scalar may be, after C's promotions.
const PROMOTED: [&str; 3] = ["int", "long long", "double"];
/// The first of [`STRUCTS`] that a variadic function takes, named and unnamed. With the others, clang's own callers and
/// callees disagree.
const FIRST_NAMED: usize = 8;
const FIRST_UNNAMED: usize = 6;
/// Each struct is an array: its element and length.
const STRUCTS: [(&str, usize); 10] = [
    ("char", 1),
    ("char", 3),
    ("short", 3),
    ("int", 1),
    ("int", 2),
    ("char", 9),
    ("int", 3),
    ("float", 5),
    ("long long", 2),
    ("int", 40),
];

/// A type, a value of it, and a test that a variable called `$` holds that value.
fn value(random: &mut Rng, scalars: &[&str], first_struct: usize) -> [String; 3] {
    if random.usize(..4) == 0 {
        let index = first_struct + random.usize(..STRUCTS.len() - first_struct);
        let items: Vec<_> = (0..STRUCTS[index].1).map(|_| random.usize(..100).to_string()).collect();
        let tests: Vec<_> = items.iter().enumerate().map(|(at, item)| format!("$.a[{at}] == {item}")).collect();
        return [format!("S{index}"), format!("(S{index}){{{{{}}}}}", items.join(",")), tests.join(" && ")];
    }
    let ty = scalars[random.usize(..scalars.len())];
    let value = format!("({ty})({}LL * {} - 7)", random.usize(..1 << 30), random.usize(..1 << 30) as i64 - (1 << 29));
    [ty.to_owned(), value.clone(), format!("$ == {value}")]
}

/// A file of functions that check their arguments, and one that calls them and checks their results.
fn sources() -> [String; 2] {
    let mut header =
        "#include <stdarg.h>\nvoid check(int holds, int function, int argument);\nvoid touch(void *, unsigned);\n"
            .to_owned();
    for (index, (element, length)) in STRUCTS.iter().enumerate() {
        writeln!(header, "typedef struct {{ {element} a[{length}]; }} S{index};").unwrap();
    }
    let (mut random, mut callees, mut callers, mut calls) =
        (Rng::with_seed(1), String::new(), String::new(), String::new());
    for n in 0..FUNCTIONS {
        let (unnamed, first_struct) = if n % 3 == 0 { (1 + random.usize(..7), FIRST_NAMED) } else { (0, 0) };
        // Clang's callers and callees also disagree when a named pair skips r5.
        let scalars = |at| if unnamed > 0 && at >= 2 { &SCALARS[2..] } else { &SCALARS[..] };
        let named: Vec<_> =
            (0..1 + random.usize(..10)).map(|at| value(&mut random, scalars(at), first_struct)).collect();
        let unnamed: Vec<_> = (0..unnamed).map(|_| value(&mut random, &PROMOTED, FIRST_UNNAMED)).collect();
        let [result, returned, is_returned] = value(&mut random, &SCALARS, 0);
        let params: Vec<_> = named.iter().enumerate().map(|(at, [ty, ..])| format!("{ty} p{at}")).collect();
        let prototype =
            format!("{result} f{n}({}{})", params.join(", "), if unnamed.is_empty() { "" } else { ", ..." });
        let frame = [
            "",
            "char large[20000]; touch(large, 1);",
            "touch(__builtin_alloca(size), 8);",
            "_Alignas(64) char aligned[8]; touch(aligned, 64);",
            "_Alignas(32) char aligned[8]; touch(__builtin_alloca(size), 8); touch(aligned, 32);",
        ];
        let frame = frame[random.usize(..frame.len())];
        writeln!(callees, "{prototype} {{ {frame}").unwrap();
        if !unnamed.is_empty() {
            writeln!(callees, "va_list rest; va_start(rest, p{});", named.len() - 1).unwrap();
        }
        for (at, [ty, _, test]) in named.iter().chain(&unnamed).enumerate() {
            if at >= named.len() {
                write!(callees, "{ty} p{at} = va_arg(rest, {ty}); ").unwrap();
            }
            writeln!(callees, "check({}, {n}, {at});", test.replace('$', &format!("p{at}"))).unwrap();
        }
        writeln!(callees, "return {returned}; }}").unwrap();
        let args: Vec<_> = named.iter().chain(&unnamed).map(|[_, value, _]| value.as_str()).collect();
        let (args, test) = (args.join(", "), is_returned.replace('$', "r"));
        writeln!(callers, "{prototype};\n__attribute__((noinline)) void call{n}(void) {{ {frame}").unwrap();
        writeln!(callers, "int kept = size; {result} r = f{n}({args}); check({test} && kept == size, {n}, 99); }}")
            .unwrap();
        write!(calls, "call{n}();").unwrap();
    }
    header += "extern volatile int size;\n";
    [format!("{header}{callees}"), format!("{header}{callers}void call_all(void) {{ {calls} }}")]
}

const HARNESS: &str = r#"
#include <stdio.h>
volatile int size = 24;
static unsigned results;
void call_all(void);
void check(int holds, int function, int argument) {
  results += argument == 99;
  if (!holds) printf("f%d: argument %d is wrong\n", function, argument);
}
void touch(char *memory, unsigned align) { check((unsigned)memory % align == 0, -1, 0); __builtin_memset(memory, 0x55, 8); }
int main(void) { call_all(); printf("%u calls\n", results); }
"#;

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn signatures_pass_both_ways() {
    let (folder, [callees, callers]) = (Folder::new(), sources());
    folder.write("harness.c", HARNESS);
    folder.clang(&["-O1", "-c", "harness.c"]);
    for (ours, theirs) in [(&callees, &callers), (&callers, &callees)] {
        folder.write("theirs.c", theirs);
        folder.clang(&["-O1", "-c", "theirs.c"]);
        let module = llvm(&folder.ir_of(ours));
        for options in settings() {
            let printed = folder.execute(&Program::new(module.clone(), options.clone()), &["theirs.o", "harness.o"]);
            assert_eq!(printed, format!("{FUNCTIONS} calls\n"), "{options:?}");
        }
    }
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn native_code_finds_narrow_values_extended() {
    let folder = Folder::new();
    folder.write("theirs.c", include_str!("../narrow/narrow.c"));
    folder.clang(&["-O1", "-c", "theirs.c"]);
    for options in settings() {
        folder.execute(&Program::new(mir(include_str!("../narrow/narrow.mir")), options), &["theirs.o"]);
    }
}

#[test]
fn a_narrow_result_that_native_code_may_read_says_how_it_is_extended() {
    let object = |header: &str, rest: &str| {
        let text = format!("{header} {{\nret %x\n}}\nfunction @user() {{\n%r:i16 = call @f(i16 -1)\n{rest}\nret\n}}");
        let program = Program::new(mir(&text), options(OptLevel::O2));
        tiedown::elf::write(&Hexagon, &program.module, &program.compiled).map_err(|error| error.to_string())
    };
    let (exported, local) = ("function @f(%x: i16) -> i16", "local function @f(%x: i16) -> i16");
    for (header, rest) in [(exported, ""), (local, "call @g(@f)"), (local, "ret\n}\ndata @d { @f }\nfunction @h() {")] {
        assert!(object(header, rest).unwrap_err().contains("write `zext`, `sext` or `anyext` after the results"));
        object(&format!("{header} anyext"), rest).unwrap();
    }
    object(local, "").unwrap();
    assert!(object(local, "call near @g(i8 -1)").unwrap_err().contains("an i8 argument may reach native code"));
}

/// Takes all access to one of qemu's pages, well below the stack pointer, and calls `leap`.
const GUARDED: &str = r#"
void leap(int bytes);
int main(void) {
  register unsigned page __asm__("r0") = ((unsigned)__builtin_frame_address(0) - 200000) & -65536;
  register unsigned bytes __asm__("r1") = 65536, access __asm__("r2") = 0, mprotect __asm__("r6") = 226;
  __asm__ volatile("trap0(#1)" : "+r"(page) : "r"(bytes), "r"(access), "r"(mprotect) : "memory");
  if (page) return 1;
  leap(500000);
}
"#;

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn no_frame_steps_over_a_guard_page() {
    let folder = Folder::new();
    folder.write("guarded.c", GUARDED);
    folder.clang(&["-O1", "-c", "guarded.c"]);
    for (body, status) in [
        ("bytes = stack 100000\nstore i8 1, bytes !volatile", "0"),
        ("bytes = stack 500000\nstore i8 1, bytes !volatile", "139"),
        ("%bytes = alloca %size\nstore i8 1, %bytes !volatile", "139"),
    ] {
        for options in settings() {
            let program = Program::new(mir(&format!("function @leap(%size: i32) {{\n{body}\nret\n}}")), options);
            folder.write("program.o", program.object());
            folder.link(&["program.o", "guarded.o"]);
            let printed = folder.run("sh", &["-c", "ulimit -c 0; \"${QEMU_HEXAGON:-qemu-hexagon}\" program; echo $?"]);
            assert_eq!(printed.trim(), status, "{}", program.assembly[0]);
        }
    }
}
