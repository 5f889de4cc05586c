//! Generated C signatures, with the callers built by one compiler and the callees by the other.

use std::fmt::Write;
use std::process::Command;

use fastrand::Rng;

use crate::{Program, output};

const FUNCTIONS: usize = 150;
const SCALARS: [&str; 11] = [
    "_Bool",
    "signed char",
    "unsigned char",
    "short",
    "unsigned short",
    "int",
    "unsigned",
    "long",
    "char *",
    "float",
    "double",
];
/// What C does not promote when it is passed with no name.
const UNPROMOTED: [&str; 4] = ["int", "long", "char *", "double"];

/// A C type, with the suffix that names each scalar in it, and that scalar's type.
#[derive(Clone)]
struct CType {
    name: String,
    scalars: Vec<(String, &'static str)>,
}

impl CType {
    fn scalar(name: &'static str) -> CType {
        CType { name: name.into(), scalars: vec![(String::new(), name)] }
    }

    /// A declaration of `variable` with random contents, and statements that check for them.
    fn sample(&self, variable: &str, random: &mut Rng) -> (String, String) {
        let (mut make, mut check) = (format!("{} {variable};", self.name), String::new());
        for (suffix, ty) in &self.scalars {
            let value = format!("({ty})({}L * 1000003)", random.usize(..2000) as i64 - 1000);
            write!(make, " {variable}{suffix} = {value};").unwrap();
            write!(check, " CHECK({variable}{suffix} == {value});").unwrap();
        }
        (make, check)
    }
}

fn types(random: &mut Rng, header: &mut String) -> Vec<CType> {
    let mut types: Vec<_> = SCALARS.into_iter().chain(["double"; 5]).map(CType::scalar).collect();
    header.push_str("typedef float F4 __attribute__((vector_size(16)));\n");
    types.push(CType { name: "F4".into(), scalars: (0..4).map(|lane| (format!("[{lane}]"), "float")).collect() });
    for index in 0..20 {
        let (mut fields, mut scalars) = (String::new(), Vec::new());
        for field in 0..1 + random.usize(..3) {
            let (ty, count) = (&types[random.usize(..types.len())], [1, 1, 1, 3][random.usize(..4)]);
            write!(fields, " {} f{field}[{count}];", ty.name).unwrap();
            for at in 0..count {
                scalars.extend(ty.scalars.iter().map(|(suffix, ty)| (format!(".f{field}[{at}]{suffix}"), *ty)));
            }
        }
        writeln!(header, "struct S{index} {{{fields} }};").unwrap();
        types.push(CType { name: format!("struct S{index}"), scalars });
    }
    types
}

/// The callers' file and the callees'.
fn generate(random: &mut Rng) -> [String; 2] {
    let mut header = String::from("#include <stdarg.h>\n#include <stdio.h>\nextern int checks;\n");
    header.push_str("#define CHECK(holds) if (holds) checks++; else printf(\"%s: %s\\n\", __func__, #holds)\n");
    let types = types(random, &mut header);
    let (mut callers, mut callees, mut main) = (String::new(), String::new(), String::new());
    for index in 0..FUNCTIONS {
        let (named, unnamed) = (1 + random.usize(..12), [0, 0, 0, 3, 11][random.usize(..5)]);
        let (mut params, mut args, mut makes, mut checks) = (Vec::new(), Vec::new(), String::new(), String::new());
        for at in 0..named + unnamed {
            let mut ty = types[random.usize(..types.len())].clone();
            if unnamed > 0 && at + 1 >= named && !ty.name.starts_with("struct") {
                ty = CType::scalar(UNPROMOTED[random.usize(..UNPROMOTED.len())]);
            }
            let (make, check) = ty.sample(&format!("a{at}"), random);
            if at < named {
                params.push(format!("{} a{at}", ty.name));
            } else {
                write!(checks, " {0} a{at} = va_arg(list, {0});", ty.name).unwrap();
            }
            args.push(format!("a{at}"));
            makes += &make;
            checks += &check;
        }
        if unnamed > 0 {
            params.push("...".into());
            checks = format!("va_list list; va_start(list, a{}); {checks} va_end(list);", named - 1);
        }
        let result = &types[random.usize(..types.len())];
        let (make, check) = result.sample("r", random);
        let prototype = format!("{} f{index}({})", result.name, params.join(", "));
        writeln!(callees, "{prototype} {{ {checks} {make} return r; }}").unwrap();
        let call = format!("{} r = f{index}({});", result.name, args.join(", "));
        writeln!(callers, "{prototype};\nvoid call{index}(void) {{ {makes} {call} {check} }}").unwrap();
        write!(main, " call{index}();").unwrap();
    }
    let main = format!("int checks;\nint main(void) {{{main} printf(\"%d checks passed\\n\", checks); }}\n");
    [header.clone() + &callers + &main, header + &callees]
}

#[test]
#[ignore = "needs clang-19 and gcc"]
fn calls_agree_with_gcc_both_ways() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["callers", "callees"].map(|name| folder.path().join(name));
    let texts = generate(&mut Rng::with_seed(1));
    let checks: usize = texts.iter().map(|text| text.matches(" CHECK(").count() - 1).sum();
    for (path, text) in paths.iter().zip(&texts) {
        std::fs::write(path.with_extension("c"), text).unwrap();
        output(Command::new("gcc").args(["-w", "-c"]).arg(path.with_extension("c")).arg("-o").arg(path));
    }
    for (ours, theirs) in [(0, 1), (1, 0)] {
        let mut clang = Command::new("clang-19");
        let mut program =
            Program::from(clang.args(["-w", "-O1", "-S", "-emit-llvm"]).arg(paths[ours].with_extension("c")));
        program.libraries.push(paths[theirs].display().to_string());
        for tier in ["-O0", "-O2"] {
            assert_eq!(program.as_object(&[tier]), format!("{checks} checks passed\n"), "{tier}, side {ours}");
        }
    }
}

#[test]
#[ignore = "needs clang-19, lld-19, g++-aarch64-linux-gnu and qemu-aarch64"]
fn calls_agree_with_gcc_both_ways_on_aarch64() {
    let folder = tempfile::tempdir().unwrap();
    let run = |program: &str, args: &[&str]| output(Command::new(program).args(args).current_dir(&folder));
    let [cc, qemu] = ["cc", "run"].map(|name| format!("{}/testbed/aarch64/{name}", crate::ROOT));
    let texts = generate(&mut Rng::with_seed(2));
    let checks: usize = texts.iter().map(|text| text.matches(" CHECK(").count() - 1).sum();
    for (ours, theirs) in [(0, 1), (1, 0)] {
        std::fs::write(folder.path().join("ours.c"), &texts[ours]).unwrap();
        std::fs::write(folder.path().join("theirs.c"), &texts[theirs]).unwrap();
        run("aarch64-linux-gnu-gcc", &["-w", "-fsigned-char", "-c", "theirs.c"]);
        run(&cc, &["-O1", "-fsigned-char", "-S", "-emit-llvm", "ours.c"]);
        for tier in ["-O0", "-O2"] {
            run(crate::TIEDOWN, &["compile", tier, "ours.ll", "-o", "ours.o"]);
            run(&cc, &["ours.o", "theirs.o", "-o", "program"]);
            assert_eq!(run(&qemu, &["./program"]), format!("{checks} checks passed\n"), "{tier}, side {ours}");
        }
    }
}
