//! The programs in `testbed/gc`, against the answers of LLVM's code.

use std::path::{Path, PathBuf};
use std::process::Command;

use tiedown::mir::{Changed, MachineFunction, Module, Operand, Pass, PassContext, Stage};
use tiedown::{Batch, OptLevel, Options, Pipeline};

use crate::collector;
use crate::support::{self, Case, modes, pipeline};

const PROGRAMS: [&str; 8] =
    ["crowd.c", "interior.c", "lists.c", "trees.c", "deopt.ll", "invoke.ll", "lanes.ll", "slots.ll"];

fn testbed(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../testbed/gc").join(name)
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Reads LLVM IR that suits either processor as this one's.
fn for_host(text: &str) -> tiedown::Result<Module> {
    tiedown::llvm::read(&text.replace("x86_64-pc-linux-gnu", &format!("{}-pc-linux-gnu", std::env::consts::ARCH)))
}

fn read(path: &Path) -> Module {
    for_host(&std::fs::read_to_string(path).unwrap()).unwrap_or_else(|error| panic!("{path:?}: {error}"))
}

/// What the program gives at scale 1 when LLVM compiles it.
fn answer(program: &str) -> i64 {
    let answers = std::fs::read_to_string(testbed("answers")).unwrap();
    answers.lines().find_map(|line| line.strip_prefix(program)).unwrap().trim().parse().unwrap()
}

fn run_in_jit(module: &Module, options: Options) -> i64 {
    // The collector throws straight to the pad, so no personality is asked.
    let hosts = [("__gxx_personality_v0", libc::abort as *const ())];
    support::run(module, &pipeline(options), &hosts, "program", 1)
}

/// A program's files in a temporary folder, with the C collector built once.
struct Workshop(tempfile::TempDir);

impl Workshop {
    fn new() -> Workshop {
        Workshop(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The program with implicit safepoints, and with LLVM's statepoints.
    fn forms(&self, program: &str) -> [PathBuf; 2] {
        let (implicit, explicit) = (self.path("implicit.ll"), self.path("explicit.ll"));
        output(Command::new(testbed("to-ir")).arg(testbed("programs").join(program)).arg(&implicit));
        output(
            Command::new("opt-19")
                .args(["-passes=rewrite-statepoints-for-gc", "-S", "-o"])
                .args([&explicit, &implicit]),
        );
        [implicit, explicit]
    }

    /// Writes `own.o`, and gives the size of its compact tables.
    fn compile(&self, module: &Module, pipeline: &Pipeline) -> usize {
        let compiled = pipeline.compile_module(module, Batch::default()).unwrap_or_else(|error| panic!("{error}"));
        std::fs::write(self.path("own.o"), tiedown::elf::write(&**pipeline.target(), module, &compiled).unwrap())
            .unwrap();
        compiled.iter().map(|f| f.stack_maps.as_bytes().len()).sum()
    }

    fn link(&self, object: &str) -> Command {
        let mut link = Command::new(testbed("link"));
        output(link.args([self.path(object), self.path("linked")]).env("GC_RUNTIME", self.path("runtime.o")));
        let mut linked = Command::new(self.path("linked"));
        linked.env("GC_EVERY", "1");
        linked
    }

    fn run(&self, object: &str) -> i64 {
        output(&mut self.link(object)).trim().parse().unwrap()
    }
}

#[test]
fn the_programs_in_llvm_ir_run_in_the_jit() {
    for program in PROGRAMS.into_iter().filter(|program| program.ends_with(".ll")) {
        let module = read(&testbed("programs").join(program));
        modes().for_each(|options| assert_eq!(run_in_jit(&module, options), answer(program), "{program}"));
    }
}

#[test]
#[ignore = "needs clang-19, llvm-19 and libunwind"]
fn every_program_gives_llvms_answer_from_both_forms_in_both_tiers_with_both_collectors() {
    let shop = Workshop::new();
    for program in PROGRAMS {
        let forms = shop.forms(program);
        output(Command::new(testbed("with-llvm")).arg("stack").args([&forms[0], &shop.path("llvm.o")]));
        assert_eq!(shop.run("llvm.o"), answer(program), "LLVM's {program}");
        for (form, options) in forms.iter().flat_map(|form| modes().map(move |options| (form, options))) {
            println!("{program} from {form:?} with {options:?}");
            let module = read(form);
            assert_eq!(run_in_jit(&module, options.clone()), answer(program));
            assert!(collector::counts().collections > 0);
            if !options.few_registers {
                shop.compile(&module, &pipeline(options));
                assert_eq!(shop.run("own.o"), answer(program));
            }
        }
    }
}

#[test]
#[ignore = "needs clang-19 and llvm-19"]
fn llvm_reads_the_section_and_the_compact_table_is_a_tenth_of_its_own() {
    let shop = Workshop::new();
    for program in PROGRAMS {
        let [implicit, _] = shop.forms(program);
        let compact = shop.compile(&read(&implicit), &pipeline(Options::default()));
        output(Command::new(testbed("with-llvm")).arg("stack").args([&implicit, &shop.path("llvm.o")]));
        let counts = |object| {
            let listing = output(Command::new("llvm-readobj-19").arg("--stackmap").arg(shop.path(object)));
            listing
                .lines()
                .filter(|line| line.contains("Version") || line.starts_with("Num Functions"))
                .collect::<String>()
        };
        assert!(counts("own.o").contains("Version: 3") && counts("own.o") == counts("llvm.o"), "{program}");
        let sizes = output(Command::new("llvm-size-19").arg("-A").arg(shop.path("llvm.o")));
        let line = sizes.lines().find(|line| line.starts_with(".llvm_stackmaps")).unwrap();
        let llvm: usize = line.split_whitespace().nth(1).unwrap().parse().unwrap();
        println!("{program}: {compact} bytes against {llvm}");
        assert!(compact * 10 <= llvm || program.ends_with(".ll") && compact * 8 <= llvm, "{program}");
    }
}

/// Sabotage: each allocated call loses its last root that is no other's base.
struct DropRoot;

impl Pass for DropRoot {
    fn name(&self) -> &'static str {
        "drop-root"
    }

    fn stages(&self) -> &'static [Stage] {
        &[Stage::Allocated]
    }

    fn run(&mut self, f: &mut MachineFunction, _: &mut PassContext<'_>) -> tiedown::Result<Changed> {
        for inst in f.layout.iter().flat_map(|&block| f.insts(block)).copied().collect::<Vec<_>>() {
            let Some(call) = f.call_parts(inst) else { continue };
            let is_base = |pointer: Operand| call.roots().any(|root| root.base == Some(pointer.plain()));
            let roots = call.roots().enumerate().filter(|(_, root)| !is_base(root.pointer));
            let Some((number, root)) = roots.last() else { continue };
            let mut operands = f.operands(inst).to_vec();
            let at = operands.iter().position(|&operand| operand == root.pointer).unwrap();
            operands.drain(at..=at + usize::from(root.base.is_some()));
            operands.remove(call.results.len() + number);
            f.replace(inst, f.opcode(inst), &operands);
        }
        Ok(Changed::Instructions)
    }
}

fn sabotaged(level: OptLevel) -> Pipeline {
    let mut pipeline = pipeline(Options { level, ..Options::default() });
    pipeline.insert_after("frame", || DropRoot).unwrap();
    pipeline
}

#[test]
fn a_dropped_root_reads_poison_in_the_jit() {
    let case = Case::new("%a:ref = call @box(%n)\n call @gc_collect()\n %r:i64 = load %a\n ret %r");
    for level in [OptLevel::O0, OptLevel::O2] {
        assert_eq!(support::run(&case.module, &sabotaged(level), &[], "test", 5) as usize, collector::POISON);
    }
}

#[test]
#[ignore = "needs clang-19, llvm-19 and libunwind"]
fn every_program_fails_with_a_dropped_root() {
    let shop = Workshop::new();
    for program in PROGRAMS {
        shop.compile(&read(&shop.forms(program)[0]), &sabotaged(OptLevel::O2));
        let linked = shop.link("own.o");
        let mut limited = Command::new("timeout");
        let printed = limited.arg("5").arg(linked.get_program()).env("GC_EVERY", "1").output().unwrap().stdout;
        assert_ne!(String::from_utf8_lossy(&printed).trim(), answer(program).to_string(), "{program}");
    }
}

/// Relocates that repeat, come before their base's or lack it, of a constant, and in another block; and a deopt
/// reference that no list names.
const EXPLICIT: &str = r#"
target triple = "x86_64-pc-linux-gnu"
declare ptr addrspace(1) @box(i64)
declare void @capture()
declare token @llvm.experimental.gc.statepoint.p0(i64, i32, ptr, i32, i32, ...)
declare ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token, i32, i32)

define i64 @test(i64 %n) gc "statepoint-example" {
entry:
  %local = alloca i64
  %a = call ptr addrspace(1) @box(i64 10)
  %b = call ptr addrspace(1) @box(i64 20)
  %unlisted = call ptr addrspace(1) @box(i64 30)
  %a3 = getelementptr i64, ptr addrspace(1) %a, i64 3
  %b5 = getelementptr i64, ptr addrspace(1) %b, i64 5
  %token = call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(i64 77, i32 0,
      ptr elementtype(void ()) @capture, i32 0, i32 3, i32 0, i32 0)
      [ "deopt"(ptr addrspace(1) %unlisted, i64 4294967296, ptr %local),
        "gc-live"(ptr addrspace(1) %a, ptr addrspace(1) %a3, ptr addrspace(1) %b, ptr addrspace(1) %b5,
                  ptr addrspace(1) null) ]
  %a3.new = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %token, i32 0, i32 1)
  %a.new = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %token, i32 0, i32 0)
  %null.new = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %token, i32 4, i32 4)
  br label %next
next:
  %a.again = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %token, i32 0, i32 0)
  %b5.new = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %token, i32 2, i32 3)
  %v = load i64, ptr addrspace(1) %a3.new
  %w = load i64, ptr addrspace(1) %a.new
  %x = load i64, ptr addrspace(1) %a.again
  %y = load i64, ptr addrspace(1) %b5.new
  %z = ptrtoint ptr addrspace(1) %null.new to i64
  %vw = add i64 %v, %w
  %xy = add i64 %x, %y
  %sum = add i64 %vw, %xy
  %r = add i64 %sum, %z
  ret i64 %r
}
"#;

#[test]
#[ignore = "needs libunwind"]
fn a_comdat_keeps_the_maps_of_the_copy_that_the_linker_takes() {
    let shared = r#"$keep = comdat any
        declare void @gc_collect()
        declare ptr addrspace(1) @gc_alloc(i32, i32)
        define linkonce_odr i64 @keep(i64 %n) comdat gc "statepoint-example" {
          %box = call ptr addrspace(1) @gc_alloc(i32 0, i32 8)
          store i64 %n, ptr addrspace(1) %box
          call void @gc_collect()
          %r = load i64, ptr addrspace(1) %box
          ret i64 %r
        }
        define i64 @NAME(i64 %n) gc "statepoint-example" {
          %r = call i64 @keep(i64 42)
          ret i64 %r
        }"#;
    let shop = Workshop::new();
    for (name, level) in [("other", OptLevel::O0), ("program", OptLevel::O2)] {
        shop.compile(
            &tiedown::llvm::read(&shared.replace("NAME", name)).unwrap(),
            &pipeline(Options { level, ..Options::default() }),
        );
        std::fs::rename(shop.path("own.o"), shop.path(name)).unwrap();
    }
    output(
        Command::new("ld")
            .args(["-r", "--force-group-allocation", "other", "program", "-o", "both.o"])
            .current_dir(&shop.0),
    );
    assert_eq!(shop.run("both.o"), 42);
    // Each function that is left has one address in the maps.
    let dump = output(Command::new("readelf").arg("-rW").arg(shop.path("both.o")));
    assert_eq!(dump.matches("R_X86_64_64 ").count(), 3, "{dump}");
}

/// LLVM 19 itself miscompiles this.
#[test]
fn a_safepoint_may_return_a_struct_in_memory() {
    let text = std::fs::read_to_string(testbed("programs/slots.ll")).unwrap();
    let module = for_host(&text.replace("ptr addrspace(1) }", "ptr addrspace(1), [9 x i64] }")).unwrap();
    assert_eq!(module.functions[0].signature.params.len(), 2);
    modes().for_each(|options| assert_eq!(run_in_jit(&module, options), answer("slots.ll")));
}

#[test]
fn a_statepoint_with_no_root_has_a_record() {
    let text = "declare void @g()\ndefine void @f() gc \"statepoint-example\" {\ncall void @g()\nret void\n}";
    let (module, pipeline) =
        (for_host(&format!("target triple = \"x86_64-pc-linux-gnu\"\n{text}")).unwrap(), pipeline(Options::default()));
    let f = &pipeline.compile_module(&module, Batch::default()).unwrap()[0];
    let mut section = tiedown::statepoint::LlvmSection::new(&**pipeline.target());
    section.add(f.symbol, &f.stack_maps).unwrap();
    assert_eq!(section.finish().unwrap().bytes[..16], [3, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0]);
}

#[test]
fn explicit_statepoints_get_the_same_treatment() {
    Case::of(for_host(EXPLICIT).unwrap()).roots("0 1 2 3").gives(0, 13 + 10 + 10 + 25);
    assert_eq!(collector::counts().survivors, 3);
}

#[test]
#[ignore = "needs llvm-19"]
fn llvm_reads_the_id_flags_and_every_kind_of_location() {
    let shop = Workshop::new();
    shop.compile(&tiedown::llvm::read(EXPLICIT).unwrap(), &pipeline(Options::default()));
    let listing = output(Command::new("llvm-readobj-19").arg("--stackmap").arg(shop.path("own.o")));
    let record = listing.split("Record ID: 77,").nth(1).unwrap_or_else(|| panic!("{listing}"));
    let expected = [
        "12 locations",
        "#1: Constant 0,",
        "#2: Constant 3,",
        "#3: Constant 3,",
        "#4: Indirect [R#7",
        "#5: ConstantIndex #0 (4294967296)",
        "#6: Direct R#7",
        "#12: Indirect [R#7",
    ];
    expected.iter().for_each(|line| assert!(record.contains(line), "{line} is not in {record}"));
}
