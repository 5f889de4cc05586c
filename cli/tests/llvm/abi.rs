//! Generated signatures in LLVM IR, with the callers built by one backend and the callees by the other.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;

use crate::{ROOT, TIEDOWN, output};

const FUNCTIONS: usize = 120;
const SCALARS: [&str; 12] = ["i1", "i8", "i16", "i24", "i32", "i64", "i64", "i96", "i128", "float", "double", "i192"];
const CONVENTIONS: [&str; 4] = ["", "", "fastcc", "ccc"];
#[rustfmt::skip]
const X86_VECTORS: &[(usize, &str)] = &[
    (1, "i64"), (1, "float"), (1, "i8"), (2, "float"), (2, "float"), (3, "float"), (4, "float"), (8, "float"), (2, "double"),
    (3, "double"), (4, "double"), (2, "i8"), (4, "i8"), (8, "i8"), (32, "i8"), (2, "i16"), (2, "i32"), (5, "i32"), (6, "float"), (2, "i1"),
    (4, "i1"), (8, "i1"), (16, "i1"),
];
#[rustfmt::skip]
const HEXAGON_VECTORS: &[(usize, &str)] = &[
    (1, "i32"), (1, "double"), (4, "i8"), (8, "i8"), (16, "i8"), (2, "i16"), (4, "i16"), (8, "i16"), (2, "i32"), (4, "i32"),
    (8, "i32"), (2, "i64"), (2, "float"), (4, "float"), (2, "double"),
];
#[rustfmt::skip]
const AARCH64_VECTORS: &[(usize, &str)] = &[
    (1, "double"), (2, "float"), (4, "float"), (8, "float"), (2, "double"), (4, "double"), (8, "i8"), (16, "i8"), (32, "i8"),
    (4, "i16"), (8, "i16"), (2, "i32"), (4, "i32"), (2, "i64"),
];

#[derive(Clone)]
enum Ty {
    Scalar(&'static str),
    Vector(usize, &'static str),
    Struct(Vec<Ty>),
}

impl Ty {
    fn random(random: &mut Rng, vectors: &[(usize, &'static str)], nests: bool) -> Ty {
        match random.usize(..if nests { 4 } else { 3 }) {
            0 | 1 => Ty::Scalar(SCALARS[random.usize(..SCALARS.len())]),
            2 => {
                let (lanes, lane) = vectors[random.usize(..vectors.len())];
                Ty::Vector(lanes, lane)
            }
            _ => Ty::Struct((0..1 + random.usize(..5)).map(|_| Ty::random(random, vectors, false)).collect()),
        }
    }

    fn members(&self) -> Vec<Ty> {
        match self {
            Ty::Scalar(_) => Vec::new(),
            Ty::Vector(lanes, lane) => vec![Ty::Scalar(lane); *lanes],
            Ty::Struct(fields) => fields.clone(),
        }
    }

    fn name(&self) -> String {
        match self {
            Ty::Scalar(name) => name.to_string(),
            Ty::Vector(lanes, lane) => format!("<{lanes} x {lane}>"),
            Ty::Struct(fields) => format!("{{ {} }}", fields.iter().map(Ty::name).collect::<Vec<_>>().join(", ")),
        }
    }

    /// A constant with its type. `checks` gets the code that reports `function` if `value` is anything else.
    fn sample(&self, value: &str, function: usize, random: &mut Rng, checks: &mut String) -> String {
        let name = self.name();
        let Ty::Scalar(scalar) = self else {
            let member = |(index, ty): (usize, &Ty)| {
                let (operation, kind) =
                    if let Ty::Struct(_) = self { ("extractvalue", "") } else { ("extractelement", "i32") };
                writeln!(checks, "{value}.{index} = {operation} {name} {value}, {kind} {index}").unwrap();
                ty.sample(&format!("{value}.{index}"), function, random, checks)
            };
            let members = self.members().iter().enumerate().map(member).collect::<Vec<_>>().join(", ");
            return if let Ty::Struct(_) = self {
                format!("{name} {{ {members} }}")
            } else {
                format!("{name} <{members}>")
            };
        };
        let (number, bits) = (random.usize(..250) as i128 - 125, scalar[1..].parse::<u32>().ok());
        let (compare, constant) = match bits {
            None => ("fcmp oeq", format!("{number}.5")),
            Some(1) => ("icmp eq", (number & 1 != 0).to_string()),
            Some(bits) => ("icmp eq", (number << (bits.min(128) - 8) | 5).to_string()),
        };
        writeln!(checks, "{value}.ok = {compare} {name} {value}, {constant}").unwrap();
        writeln!(checks, "call void @check(i1 {value}.ok, i32 {function})").unwrap();
        format!("{name} {constant}")
    }
}

/// The callers' file and the callees'. The program exits with the number of a function that went wrong.
fn generate(triple: &str, vectors: &[(usize, &'static str)]) -> [String; 2] {
    let random = &mut Rng::with_seed(7);
    let header = format!("target triple = \"{triple}\"\n");
    let mut callees = format!("{header}declare void @check(i1, i32)\n");
    let mut callers = format!(
        "{header}@failed = global i32 0
         define void @check(i1 %ok, i32 %n) {{
           %old = load i32, ptr @failed\n %new = select i1 %ok, i32 %old, i32 %n\n store i32 %new, ptr @failed\n ret void
         }}\n"
    );
    let (mut main, mut made) = (String::new(), 0);
    while made < FUNCTIONS {
        let (number, conv) = (made + 1, CONVENTIONS[random.usize(..CONVENTIONS.len())]);
        let params: Vec<_> = (0..random.usize(..12)).map(|_| Ty::random(random, vectors, true)).collect();
        let may_straddle =
            |(index, ty): (usize, &Ty)| ty.name().contains("i128") && (index, &*ty.name()) != (0, "i128");
        // LLVM before 21 wastes the last register when an `i128` does not fit, against the ABI.
        if triple.starts_with("x86") && params.iter().enumerate().any(may_straddle) {
            continue;
        }
        let (result, mut checks, mut after) = (Ty::random(random, vectors, true), String::new(), String::new());
        let sample = |(index, ty): (usize, &Ty)| ty.sample(&format!("%a{index}"), number, random, &mut checks);
        let args = params.iter().enumerate().map(sample).collect::<Vec<_>>().join(", ");
        let returned = result.sample("%r", number, random, &mut after);
        let params =
            params.iter().enumerate().map(|(index, ty)| format!("{} %a{index}", ty.name())).collect::<Vec<_>>();
        let callee = format!("{conv} {} @f{number}", result.name());
        let definition = format!("define {callee}({}) {{\n{checks}ret {returned}\n}}\n", params.join(", "));
        if let Err(error) = tiedown::llvm::read(&format!("{header}declare void @check(i1, i32)\n{definition}")) {
            assert!(
                ["more than two floats", "on the stack", "on aarch64"]
                    .iter()
                    .any(|why| error.to_string().contains(why)),
                "{error}\n{definition}"
            );
            continue;
        }
        callees += &definition;
        writeln!(callers, "declare {callee}({})", params.join(", ")).unwrap();
        writeln!(callers, "define void @call{number}() {{\n%r = call {callee}({args})\n{after}ret void\n}}").unwrap();
        writeln!(main, "call void @call{number}()").unwrap();
        made += 1;
    }
    [format!("{callers}define i32 @main() {{\n{main}%n = load i32, ptr @failed\nret i32 %n\n}}"), callees]
}

/// Runs the program with each file compiled by Tiedown in turn, and the other by LLVM.
pub fn cross(texts: [&str; 2], status: i32) {
    let folder = tempfile::tempdir().unwrap();
    let (path, is_hexagon) = (|name: &str| folder.path().join(name), texts[0].contains("triple = \"hexagon"));
    for (side, text) in texts.iter().enumerate() {
        std::fs::write(path(&format!("{side}.ll")), text).unwrap();
        let options: &[_] = if is_hexagon {
            &["-mcpu=hexagonv67", "-mno-pairing", "-hexagon-small-data-threshold=0"]
        } else {
            &["-relocation-model=pic"]
        };
        let mut llc = Command::new("llc-19");
        output(llc.args(["-O0", "-filetype=obj"]).args(options).arg(path(&format!("{side}.ll"))));
    }
    for (ours, tier) in [(0, "-O0"), (0, "-O2"), (1, "-O0"), (1, "-O2")] {
        output(
            Command::new(TIEDOWN).args(["compile", tier]).arg(path(&format!("{ours}.ll"))).arg("-o").arg(path("own.o")),
        );
        let theirs = path(&format!("{}.o", 1 - ours));
        let mut run = Command::new(path("program"));
        if is_hexagon {
            let mut link = Command::new(Path::new(ROOT).join("testbed/hexagon/link"));
            output(link.env("HEXAGON_RUNTIME", path("runtime.o")).args([path("own.o"), path("program"), theirs]));
            run = Command::new(std::env::var("QEMU_HEXAGON").unwrap_or("qemu-hexagon".into()));
            run.arg(path("program"));
        } else if texts[0].contains("triple = \"aarch64") {
            let tool = |name| Command::new(Path::new(ROOT).join("testbed/aarch64").join(name));
            output(tool("cc").args([theirs, path("own.o")]).arg("-o").arg(path("program")));
            run = tool("run");
            run.arg(path("program"));
        } else {
            output(Command::new("cc").args([theirs, path("own.o")]).arg("-o").arg(path("program")));
        }
        let found = run.output().unwrap().status;
        let culprit = texts[1].lines().find(|line| line.contains(&format!(" @f{}(", found.code().unwrap_or(0))));
        assert_eq!(found.code(), Some(status), "file {ours} at {tier}: {found}: {culprit:?}");
    }
}

#[test]
#[ignore = "needs llvm-19"]
fn vectors_wide_integers_and_structs_cross_calls_as_in_llvm() {
    cross(generate("x86_64-pc-linux-gnu", X86_VECTORS).each_ref().map(String::as_str), 0);
}

#[test]
#[ignore = "needs clang-19, llvm-19, lld-19 and qemu-hexagon"]
fn so_they_do_on_hexagon() {
    cross(generate("hexagon-unknown-linux-musl", HEXAGON_VECTORS).each_ref().map(String::as_str), 0);
}

#[test]
#[ignore = "needs clang-19, llvm-19, lld-19, g++-aarch64-linux-gnu and qemu-aarch64"]
fn so_they_do_on_aarch64() {
    cross(generate("aarch64-unknown-linux-gnu", AARCH64_VECTORS).each_ref().map(String::as_str), 0);
}

#[test]
#[ignore = "needs clang-19, llvm-19, lld-19 and qemu-hexagon"]
fn bare_hexagon_passes_unnamed_arguments_on_the_stack() {
    let ir = |source: &str| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.c"), source).unwrap();
        let flags =
            ["--target=hexagon-unknown-elf", "-mcpu=hexagonv67", "-G0", "-O1", "-S", "-emit-llvm", "a.c", "-o", "-"];
        output(Command::new("clang-19").args(flags).current_dir(&folder))
    };
    let callers = ir("int few(int, ...), many(int, long long, int, int, int, ...);
        int main(void) { return few(1, 2, 3LL, 4) + many(10, 1, 1, 1, 1, 5, 6LL, 7); }");
    let callees = ir("#include <stdarg.h>
        static int rest(va_list l) { int a = va_arg(l, int), b = va_arg(l, long long); return a + 2 * b + 3 * va_arg(l, int); }
        int few(int n, ...) { struct { va_list l; int guard; } s = { .guard = n }; va_list l; va_start(l, n); va_copy(s.l, l);
            return rest(s.l) + *(volatile int *)&s.guard; }
        int many(int n, long long a, int b, int c, int d, ...) { va_list l; va_start(l, d); return n + a + b + c + d + rest(l); }");
    cross([&callers, &callees], 21 + 52);
}

#[test]
#[ignore = "needs llvm-19"]
fn va_arg_reads_registers_and_then_the_stack() {
    let args: String = (1..=10).map(|n| format!(", i32 {n}, double {n}.0")).collect();
    let caller = format!(
        "declare i32 @sum(i32, ...)\ndefine i32 @main() {{\n%r = call i32 (i32, ...) @sum(i32 0{args})\nret i32 %r\n}}"
    );
    let step = |n| {
        format!(
            "%i{n} = va_arg ptr %list, i32\n%d{n} = va_arg ptr %list, double\n%e{n} = fptosi double %d{n} to i32
             %s{n} = add i32 %i{n}, %e{n}\n%t{} = add i32 %t{n}, %s{n}\n",
            n + 1
        )
    };
    let steps: String = (0..10).map(step).collect();
    let callee = format!(
        "define i32 @sum(i32 %t0, ...) {{\n%list = alloca [3 x ptr]\ncall void @llvm.va_start.p0(ptr %list)\n{steps}ret i32 %t10\n}}"
    );
    cross([&caller, &callee], 110);
}

#[test]
#[ignore = "needs llvm-19"]
fn a_callee_preserves_what_its_convention_promises_and_a_caller_trusts_no_more() {
    for conv in ["coldcc", "preserve_mostcc", "preserve_allcc", "cc 9"] {
        let callee = format!(
            "declare double @strtod(ptr, ptr)
             @text = private constant [6 x i8] c\"1e-99\\00\"
             define weak {conv} void @rare() {{\n call double @strtod(ptr @text, ptr null)\n ret void\n}}\n"
        );
        let caller = format!(
            "{callee}define i32 @keep(i32 %a, i32 %b, i32 %c, i32 %d, double %x) noinline {{
               call {conv} void @rare()
               %n = fptosi double %x to i32\n %m = add i32 %n, %d\n %r = add i32 %m, %b\n ret i32 %r
             }}
             define i32 @main() {{\n %r = call i32 @keep(i32 0, i32 1, i32 0, i32 20, double 21.0)\n ret i32 %r\n}}"
        );
        cross([&caller, &callee.replace("define weak", "define")], 42);
    }
}
