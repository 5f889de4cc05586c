//! Objects, assembly text and relocated bytes, each against LLVM's tools.

use std::fmt::Write;

use tiedown::hexagon::Hexagon;
use tiedown::mir::{OptLevel, Target};

use crate::support::{Folder, Program, llvm, mir, options};

/// Has every kind of relocation in code but the thread-local ones, and every kind of branch.
const SOURCE: &str = r#"
int printf(const char *, ...);
extern int table[64], counter;
extern long long total;
extern short halves[64];
extern char bytes[64];
__attribute__((noinline)) int pick(int n, int m) {
  switch (n) { case 0: return m * 3; case 1: return table[m]; case 2: counter = m; case 3: return bytes[m]; case 5: return m; }
  return (int)(n > 9 ? &counter : table + 3) & 3;
}
int run(int n) {
  static void *const steps[] = {&&even, &&odd};
  for (int i = 0; i < n; i++) table[i & 63] += i, halves[i & 63] = i;
  if (n > 5) counter = n;
again:
  if (--n < 0) return printf("%u %lld\n", counter, total);
  goto *steps[n & 1];
even: total += pick(n & 7, n & 63); goto again;
odd: total = total * 3 / (n + 1) + halves[n & 63]; goto again;
}
"#;

const MAIN: &str = "int table[64], counter, run(int); long long total; short halves[64]; char bytes[64] = {1, 2, 3};
int main(void) { run(100); }";

/// The instructions of each packet of an object, sorted, without those that only the layout decides.
fn disassembly(folder: &Folder, object: &str) -> Vec<Vec<String>> {
    let listing =
        folder.run("llvm-objdump-19", &["--mcpu=hexagonv67", "-d", "--no-show-raw-insn", "--no-leading-addr", object]);
    assert!(!listing.contains("<unknown>"), "{listing}");
    let instruction = |text: &str| {
        let text = text.split("jump").next().unwrap().split("call").next().unwrap().split("loop0").next().unwrap();
        text.split("add(pc").next().unwrap().split_whitespace().collect::<String>()
    };
    let packet = |text: &str| {
        let parts = text.split_once('}').unwrap().0.split(['\n', ';']).map(instruction);
        let mut parts: Vec<_> = parts.filter(|part| !part.is_empty() && !part.starts_with("immext")).collect();
        parts.sort();
        parts
    };
    listing.split('{').skip(1).map(packet).collect()
}

#[test]
#[ignore = "needs clang-19 and llvm-19"]
fn assembly_gives_the_same_code() {
    let folder = Folder::new();
    let module = llvm(&folder.ir_of(SOURCE));
    for level in [OptLevel::O0, OptLevel::O2] {
        let program = Program::new(module.clone(), options(level));
        for (assembly, compiled) in program.assembly.iter().zip(&program.compiled) {
            folder.write("text.s", assembly);
            let assemble = ["-triple=hexagon", "-mcpu=hexagonv67", "-filetype=obj", "text.s", "-o", "text.o"];
            // With its own ordering on, the assembler checks the slots and resources of each packet.
            folder.run("llvm-mc-19", &assemble);
            folder.run(
                "llvm-mc-19",
                &[&assemble[..], &["-mno-pairing", "-mno-compound", "-disable-hexagon-shuffle"]].concat(),
            );
            if level == OptLevel::O0 {
                folder.run("llvm-objcopy-19", &["-O", "binary", "-j", ".text", "text.o", "text.bin"]);
                // The assembler leaves the address of a label to the linker.
                let mut bytes = folder.read("text.bin");
                for line in
                    folder.run("llvm-readelf-19", &["-r", "text.o"]).lines().filter(|line| line.contains(" .text"))
                {
                    let at = usize::from_str_radix(&line[..8], 16).unwrap();
                    bytes[at..at + 4].copy_from_slice(&compiled.code.bytes[at..at + 4]);
                }
                assert!(bytes == compiled.code.bytes, "{assembly}");
            }
            let bytes = compiled.code.bytes.iter().fold(String::new(), |mut text, byte| {
                writeln!(text, ".byte {byte}").unwrap();
                text
            });
            folder.write("bytes.s", bytes);
            folder.run(
                "llvm-mc-19",
                &["-triple=hexagon", "-mcpu=hexagonv67", "-filetype=obj", "bytes.s", "-o", "bytes.o"],
            );
            assert_eq!(disassembly(&folder, "text.o"), disassembly(&folder, "bytes.o"));
        }
    }
}

#[test]
#[ignore = "needs clang-19, llvm-19, lld-19 and qemu-hexagon"]
fn relocating_agrees_with_the_linker_at_any_address() {
    let folder = Folder::new();
    folder.write("main.c", MAIN);
    let program = Program::new(llvm(&folder.ir_of(SOURCE)), options(OptLevel::O2));
    folder.write("program.o", program.object());
    folder.clang(&["-O1", "-c", "main.c", "source.c"]);
    folder.link(&["source.o", "main.o"]);
    let expected = folder.qemu();
    for base in ["0x20000", "0x9abc0000"] {
        folder.link(&["program.o", "main.o", &format!("--image-base={base}")]);
        assert_eq!(folder.qemu(), expected);
        let names = folder.run("llvm-nm-19", &["program"]);
        let address = |name: &str| {
            let line = names.lines().find(|line| line.split(' ').nth(2) == Some(name))?;
            u64::from_str_radix(&line[..8], 16).ok()
        };
        let linked = folder.read("program");
        for compiled in &program.compiled {
            let (symbols, mut bytes) = (&program.module.symbols, compiled.code.bytes.clone());
            let start = address(&symbols[compiled.symbol].name).unwrap();
            for reloc in &compiled.code.relocs {
                Hexagon.relocate(&mut bytes, start, reloc, address(&symbols[reloc.symbol].name).unwrap()).unwrap();
            }
            assert!(linked.windows(bytes.len()).any(|window| window == bytes));
        }
    }
}

#[test]
fn only_a_near_call_has_a_limit() {
    let text = "function @f() {\ncall @near()\ncall @far()\nret\n}\nlocal function @near() {\nret\n}";
    let mut code = Program::new(mir(text), options(OptLevel::O2)).compiled[0].code.clone();
    let mut relocate =
        |index: usize, address| Hexagon.relocate(&mut code.bytes, 0x100_0000, &code.relocs[index], address);
    relocate(0, 0x17f_0000).unwrap();
    assert!(relocate(0, 0x181_0000).unwrap_err().to_string().contains("8 MiB"));
    relocate(1, 0xf000_0000).unwrap();
    relocate(2, 0xf000_0000).unwrap();
    assert!(relocate(1, 1 << 32).unwrap_err().to_string().contains("32-bit"));
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn thread_locals_are_where_clang_finds_them() {
    let folder = Folder::new();
    let ours = "_Thread_local int first = 1, second[4]; void *place(int which) { return which ? &second[2] : &first; }";
    let theirs = r#"extern _Thread_local int first, second[4]; void *place(int); int printf(const char *, ...);
        __attribute__((noinline)) void compare(void) { printf("%d%d", place(0) == &first, place(1) == &second[2]); }
        int main(void) { __asm__ volatile("ugp = %0" : : "r"(0x7000)); compare(); }"#;
    folder.write("main.c", theirs);
    folder.clang(&["-O1", "-ftls-model=local-exec", "-c", "main.c"]);
    assert_eq!(folder.execute(&Program::new(llvm(&folder.ir_of(ours)), options(OptLevel::O2)), &["main.o"]), "11");
}
