//! Each program prints the same in the JIT and as a linked object.

use super::*;

#[test]
fn every_kind_of_symbol_and_section_works() {
    let desk = Desk::new();
    let expected = "first\nsecond\nfrom a section\nlocal 5 6, host 40 41, alias 2, block 20, absent 0, zero 0\nlast\n";
    desk.ok("cc -shared -fPIC -pthread $FILES/linkage.c -o liblinkage.so");
    for tier in TIERS {
        assert_eq!(desk.ok(&format!("tiedown run $FILES/linkage.mir {tier} --load liblinkage.so")), expected);
        desk.ok(&format!("tiedown compile $FILES/linkage.mir {tier} -o x.o"));
        for link in ["-pie x.o ./liblinkage.so", "-no-pie x.o $FILES/linkage.c", "-static x.o $FILES/linkage.c"] {
            assert_eq!(
                desk.ok(&format!("cc -pthread -Wl,-z,text,--fatal-warnings {link} && ./a.out")),
                expected,
                "{link}"
            );
        }
        let library =
            "cc -shared -Wl,-z,text x.o ./liblinkage.so -o libx.so && cc ./libx.so -Wl,-rpath-link,. && ./a.out";
        assert_eq!(desk.ok(library), expected);
    }
    let headers = desk.ok("readelf -SW x.o; cc x.o ./liblinkage.so && readelf -lW a.out");
    assert_has(&headers, &[".data.rel.ro", ".tdata", ".tbss", ".init_array.00200", ".group", ".eh_frame"]);
    assert!(!headers.contains("RWE"), "{headers}");
    // A megabyte of zeros takes no room.
    assert!(desk.read("x.o").len() < 20_000);
}

#[test]
fn the_linker_keeps_one_copy_of_a_group() {
    let desk = Desk::new();
    let inline = |n| {
        format!(
            "weak comdat(\"pair\") data @value {{ i32 {n} }}\nweak comdat(\"pair\") function @get() -> i32 {{\n %v:i32 = load @value\n ret %v\n}}\n"
        )
    };
    desk.write("a.mir", inline(11) + "function @main() -> i32 {\n %v:i32 = call @other()\n ret %v\n}");
    desk.write("b.mir", inline(22) + "function @other() -> i32 {\n %v:i32 = call @get()\n ret %v\n}");
    desk.ok("tiedown compile a.mir -o a.o && tiedown compile b.mir -o b.o && cc a.o b.o -Wl,-Map=map");
    assert_eq!(desk.run_with("./a.out", "").status, Some(11));
    let discarded = desk.ok("sed -n '/^Discarded/,/^Memory/p' map | grep ' b.o$'");
    assert_has(&discarded, &[".text", ".rodata"]);
}

#[test]
fn a_program_and_a_shared_library_see_one_copy_of_an_export() {
    let desk = Desk::new();
    desk.write(
        "lib.mir",
        "data @counter writable { i32 0 }
         function @bump() -> ptr {\n %old:i32 = load @counter\n %new = add %old, 1\n store %new, @counter\n ret @bump\n}",
    );
    desk.write(
        "main.c",
        "extern int counter; void *bump(void); int main(void) { bump(); return bump() == bump ? counter : 9; }",
    );
    for (tier, link) in TIERS.into_iter().zip(["-fno-pie -no-pie", "-pie"]) {
        desk.ok(&format!(
            "tiedown compile lib.mir {tier} -o x.o && cc -shared x.o -o libx.so && cc {link} main.c ./libx.so"
        ));
        assert_eq!(desk.run_with("./a.out", "").status, Some(2));
    }
}

#[test]
fn a_constructor_goes_with_its_group() {
    let desk = Desk::new();
    let shared = "weak comdat(\"v\") data @v writable { i32 0 }
        local comdat(\"v\") function @own() {\n call @count()\n ret\n}
        local function @count() {\n %old:i32 = load @v\n %new = add %old, 1\n store %new, @v\n ret\n}
        constructor @own
        constructor @count key(@v)\n";
    desk.write("a.mir", shared.to_owned() + "function @main() -> i32 {\n %v:i32 = load @v\n ret %v\n}");
    desk.write("b.mir", shared);
    desk.ok("tiedown compile a.mir --emit mir -o - | tiedown compile - -o a.o && tiedown compile b.mir -o b.o && cc a.o b.o");
    assert_eq!(desk.run_with("./a.out", "").status, Some(2));
}

#[test]
fn symbols_keep_their_linkage_visibility_and_section() {
    let desk = Desk::new();
    desk.write(
        "a.mir",
        "common data @table size(4) writable {}\nprotected data @own { i8 1 }
         local retained data @kept section(\"list\") { i8 1 }\nlocal data @dropped section(\"other\") { i8 1 }
         data @zeros size(8) writable section(\".bss.mine\") {}\nsection(\"boot\") function @main() {\n ret\n}",
    );
    desk.write("b.mir", "common data @table size(4000) align(64) writable {}");
    desk.ok("tiedown compile a.mir --emit mir -o - | tiedown compile - -o a.o && tiedown compile b.mir -o b.o");
    let words = |line| desk.ok(line).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&words("readelf -SsW a.o"), &["PROTECTED", ".bss.mine NOBITS", "boot PROGBITS"]);
    let linked = words("cc -Wl,--gc-sections,-u,table a.o b.o && nm -S a.out");
    assert!(linked.contains("0fa0 B table") && linked.contains("kept") && !linked.contains("dropped"), "{linked}");
    desk.write("bad.mir", "data @one section(\".bss\") { i8 1 }");
    desk.fails("tiedown compile bad.mir -o x.o", 1, "@one cannot be in the section .bss");
}

#[test]
fn zeros_take_neither_memory_nor_disk() {
    let desk = Desk::new();
    let kinds = ["{}", "writable { i8 1 }", "section(\"own\") { at(1999999000) @d0 }"];
    let data = kinds.iter().enumerate().map(|(n, kind)| format!("data @d{n} size(2000000000) {kind}\n"));
    desk.write("zeros.mir", data.collect::<String>());
    let kilobytes = desk.ok("ulimit -v 1000000; tiedown compile zeros.mir -o x.o && du -k x.o | cut -f1");
    assert!(kilobytes.trim().parse::<u32>().unwrap() < 1000, "{kilobytes}");
    assert_has(&desk.ok("readelf -SrW x.o"), &["77359400", "77359018"]);
    desk.write("small.mir", "data @a size(100000) { i8 1 }\ndata @b { i8 2 }");
    desk.ok("tiedown compile small.mir -o x.o && tiedown compile small.mir -o - | cmp - x.o");
}

#[test]
#[ignore = "needs g++"]
fn pads_catch_filter_and_clean_up() {
    let desk = Desk::new();
    desk.ok("g++ -shared -fPIC $FILES/exceptions.cpp -o libthrow.so");
    let expected = "cleanup\ncatch: selector 1\ncleanup\ncatch: selector 2\ncleanup\ncatch: selector 3\n\
                    filter: selector -1\ncatch: selector 1\nplain: selector 1\nC++ caught 7\n";
    for tier in TIERS {
        assert_eq!(desk.ok(&format!("tiedown run $FILES/exceptions.mir {tier} --load libthrow.so")), expected);
        let line = format!("tiedown compile $FILES/exceptions.mir {tier} -o x.o && g++ x.o ./libthrow.so && ./a.out");
        assert_eq!(desk.ok(&line), expected);
    }
}

#[test]
#[ignore = "needs clang-19, g++ and lld-19"]
fn two_cpp_files_that_share_templates_link_with_each_linker() {
    let desk = Desk::new();
    let expected = desk.ok("g++ -pthread -DMAIN -DPART $FILES/shared.cpp && ./a.out");
    assert_has(&expected, &["caught"]);
    desk.ok(
        "for part in MAIN PART; do clang++-19 -O1 -D$part -S -emit-llvm $FILES/shared.cpp -o $part.ll || exit; done",
    );
    desk.ok("llvm-link-19 -S MAIN.ll PART.ll -o both.ll");
    for tier in TIERS {
        desk.ok(&format!("tiedown compile MAIN.ll {tier} -o a.o && tiedown compile PART.ll {tier} -o b.o"));
        for linker in ["g++", "g++ -Wl,--gc-sections", "clang++-19 -fuse-ld=lld-19"] {
            assert_eq!(desk.ok(&format!("{linker} -pthread a.o b.o && ./a.out")), expected, "{linker}");
        }
        assert_eq!(desk.ok(&format!("tiedown run both.ll {tier}")), expected);
    }
}

#[test]
#[ignore = "needs llvm-19"]
fn hexagon_objects_have_the_right_header_and_frames() {
    let desk = Desk::new();
    desk.write("f.mir", "function @f(%x: i32) -> i32 {\n call @g()\n ret %x\n}");
    let dump = desk.ok(
        "tiedown compile f.mir --target hexagon -o f.o && llvm-readelf-19 -hr f.o && llvm-dwarfdump-19 --eh-frame f.o 2>&1",
    );
    assert_has(&dump, &["ELF32", "Hexagon", "0x67", "R_HEX_B22_PCREL", "R_HEX_32_PCREL", "CFA=R30+8", "R31=[CFA-4]"]);
}
