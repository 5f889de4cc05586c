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
        let library = "cc -shared -Wl,-Bsymbolic,-z,text x.o ./liblinkage.so -o libx.so && cc ./libx.so -Wl,-rpath-link,. && ./a.out";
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
