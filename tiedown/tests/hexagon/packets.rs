//! What the scheduler makes of small functions, and the shapes that broke other Hexagon backends. Every packet here
//! also passes the validator, which reads the bytes.

use std::fmt::Write;
use std::sync::Arc;

use tiedown::hexagon::{Hexagon, validate_packets};
use tiedown::mir::code::Unwind;
use tiedown::mir::{OptLevel, Options};
use tiedown::{Context, Pipeline};

use crate::support::{Folder, Program, mir, options};

fn optimised(text: &str) -> Program {
    Program::new(mir(text), options(OptLevel::O2))
}

fn packets(program: &Program) -> Vec<&str> {
    program.assembly[0].lines().filter(|line| line.contains('{')).collect()
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// Whether one packet of the first function has all of `parts`.
#[track_caller]
fn assert_together(text: &str, parts: &[&str]) {
    let program = optimised(text);
    let found = packets(&program).iter().any(|packet| parts.iter().all(|part| packet.contains(part)));
    assert!(found, "no packet has {parts:?}:\n{}", program.assembly[0]);
}

#[test]
fn new_values_share_a_packet_with_their_producers() {
    assert_together(
        "function @f(%p: ptr, %a: i32) {\n%b = mul %a, %a\nstore %b, %p !align(4)\nret\n}",
        &["mpyi", ".new"],
    );
    let test = "function @f(%p: ptr) {\ne:\n%v:i32 = load %p, 0 !align(4)\n%c = icmp %v, 3, eq\nbranch %c, a, b\na:\ncall @g()\nret\nb:\nret\n}";
    assert_together(test, &["memw", ".new,#3)) jump"]);
    let store = "function @f(%p: ptr, %a: i32) {\ne:\n%c = icmp %a, 9, sgt\nbranch %c, a, b\na:\nstore %a, %p !align(4)\njump b\nb:\nret\n}";
    assert_together(store, &["cmp.gt", ".new) memw"]);
}

#[test]
fn an_early_return_is_predicated() {
    let text = "function @f(%a: i32) {\ne:\n%c = icmp %a, 0, eq\nbranch %c, x(1), y(9)\nx:\nret\ny:\ncall @g()\nret\n}";
    assert_together(text, &["cmp.eq", ".new) jumpr"]);
}

/// The first arm's copy needs no predicate, and its value must pass through the second, which starts another region.
#[test]
fn a_value_passes_through_a_predicated_arm_that_is_laid_out_earlier() {
    let text = "function @f(i32, ptr, i32) -> i32 allocated {
        entry:
            $r0, $r1, $r2 = params
            jump head
        second:
            $r0 = LOADW [$r1] !align(4)
            jump end
        end:
            $p1 = CMPEQI $r0, 7
            JUMP_IF $p1, head, out
        out:
            ret $r0
        head:
            $r3 = LOADW [$r1 + 4] !align(4)
            $r0 = ADD $r0, $r3
            $p0 = CMPEQI $r0, 0
            JUMP_IF $p0, first, second
        first:
            $r0 = copy $r2
            jump end
    }";
    let module = mir(text);
    let mut pipeline = Pipeline::new(Arc::new(Hexagon), options(OptLevel::O2));
    pipeline.disable("layout").unwrap();
    let mut cx = Context::new(&pipeline);
    cx.compile(&module.functions[0]).unwrap();
    let assembly = cx.assembly(&module.symbols).unwrap();
    assert!(assembly.contains("if (!p0) r0 = memw") && assembly.contains("r0 = r2"), "{assembly}");
}

#[test]
fn halves_of_pairs_cost_no_move() {
    let text = "function @f(%p: ptr) -> i32 {\n%v:i64 = load %p, 0 !align(8)\n%s = lshr %v, 32\n%h:i32 = trunc %s\n%l:i32 = trunc %v\n%r = xor %h, %l\nret %r\n}";
    let program = optimised(text);
    assert_eq!(program.assembly[0].matches(" = ").count(), 2, "{}", program.assembly[0]);
}

fn counted_loop(guard: &str) -> String {
    format!(
        "function @f(%p: ptr, %n: i32) -> i32 {{
        entry:
            {guard}
        body:
            %i:i32 = phi [0, entry], [%j, body]
            %q:ptr = phi [%p, entry], [%r, body]
            store %n, %q !align(4)
            %r = ptr_add %q, 4
            %j = add %i, 1
            %more = icmp %j, %n, ne
            branch %more, body, done
        done:
            ret 0
        }}"
    )
}

#[test]
fn a_counted_loop_is_one_packet() {
    assert_together(&counted_loop("%any = icmp %n, 0, sgt\nbranch %any, body, done"), &["++#4", ":endloop0"]);
}

#[test]
fn a_count_that_may_be_zero_gets_no_hardware_loop() {
    assert!(!optimised(&counted_loop("jump body")).assembly[0].contains("loop0"));
}

#[test]
fn volatile_loads_keep_packets_of_their_own_around_a_branch() {
    let load = |name, offset| format!("%{name}:i32 = load %p, {offset} !align(4) !volatile\n");
    let [a, b, c] = [load("a", 4), load("b", 8), load("c", 12)];
    let text = format!(
        "function @f(%p: ptr) -> i32 {{\ne:\n{a}{b}%z = icmp %a, %b, eq\nbranch %z, x, y\nx:\n{c}ret %c\ny:\nret %a\n}}"
    );
    let program = optimised(&text);
    let places =
        ["+#4)", "+#8)", "+#12)"].map(|load| packets(&program).iter().position(|packet| packet.contains(load)));
    assert!(places[0].is_some() && places[0] < places[1] && places[1] < places[2], "{}", program.assembly[0]);
    let ends = words(&program.compiled[0].code.bytes).into_iter().filter(|word| matches!(word >> 14 & 3, 0 | 3));
    assert_eq!(ends.count(), packets(&program).len());
}

/// A loop that starts after `before` stores, whose first packet has a relocation.
fn padded_loop(before: usize) -> Program {
    let stores: String =
        (0..before).map(|index| format!("store %p, %p, {} !align(4) !volatile\n", 400 + 4 * index)).collect();
    optimised(&format!(
        "local data @flag {{ i32 0 }}\nfunction @f(%p: ptr) {{\ne:\n{stores}jump l\nl:\n%v:i32 = load @flag, 0 !align(4) !volatile
        %z = icmp %v, 0, eq\nbranch %z, l, x\nx:\nret\n}}"
    ))
}

#[test]
fn padding_moves_a_packet_with_its_relocations() {
    let programs = [0, 1, 2, 3].map(padded_loop);
    assert!(programs.iter().any(|program| program.assembly[0].contains("nop }\n.L")));
    for program in &programs {
        let code = &program.compiled[0].code;
        let [extender, load] = [0, 1].map(|index| code.relocs[index].offset as usize / 4);
        assert_eq!((words(&code.bytes)[extender] >> 28, load), (0, extender + 1));
        assert!(program.assembly[0].contains("memw(##\"flag\")"), "{}", program.assembly[0]);
        assert!(extender % 4 <= 1, "the loop's three words straddle a fetch:\n{}", program.assembly[0]);
    }
}

/// Functions with a branch, forwards and backwards, over each of `lengths` words, and a `main` that runs them.
fn long_branches(lengths: &[usize]) -> String {
    let (mut text, mut calls) = (String::new(), String::new());
    for length in lengths {
        let filler = "store %p, %p, 400 !align(4) !volatile\n".repeat(*length);
        writeln!(
            text,
            "function @f{length}(%p: ptr) {{
            entry:
                jump top
            top:
                %n:i32 = load %p, 0 !align(4) !volatile
                %skip = icmp %n, 1, eq
                branch %skip, bottom(1), middle(9)
            middle:
                {filler}
                jump bottom
            bottom:
                %m:i32 = load %p, 0 !align(4) !volatile
                %k = add %m, 1
                store %k, %p !align(4) !volatile
                %more = icmp %k, 3, slt
                branch %more, top, done
            done:
                ret
            }}"
        )
        .unwrap();
        writeln!(calls, "store i32 0, cell !align(4)\ncall @f{length}(cell)\n%r{length}:i32 = load cell, 0 !align(4)")
            .unwrap();
        writeln!(calls, "call @printf(@format, %r{length}) !variadic").unwrap();
    }
    format!(
        "{text}local data @format {{ \"%u\\00\" }}\nfunction @main() -> i32 {{\ncell = stack 512 align(8)\n{calls}ret 0\n}}"
    )
}

#[test]
fn branch_ranges_count_bytes() {
    // A range taken for words would leave the second short, and one taken for four times less would extend the first.
    let program = optimised(&long_branches(&[200, 16_500]));
    let extended: Vec<_> = program.assembly.iter().map(|text| text.matches("##.L").count()).collect();
    assert_eq!(extended[..2], [0, 2]);
}

#[test]
#[ignore = "needs clang-19, lld-19 and qemu-hexagon"]
fn branches_arrive_from_either_side_of_each_range() {
    let lengths: Vec<_> = (244..260).chain([16_376, 16_380, 16_384]).collect();
    assert_eq!(Folder::new().execute(&optimised(&long_branches(&lengths)), &[]), "3".repeat(lengths.len()));
}

#[test]
fn nothing_uses_the_frame_in_the_packet_that_makes_it() {
    let text = "function @f(%a: i32, %b: i32) -> i32 {\nslot = stack 4 align(4)\nstore %a, slot !align(4)\ncall @g(slot)\n%r = add %a, %b\nret %r\n}";
    for options in
        [options(OptLevel::O0), options(OptLevel::O2), Options { few_registers: true, ..options(OptLevel::O2) }]
    {
        let program = Program::new(mir(text), options);
        let at = packets(&program).iter().position(|packet| packet.contains("allocframe")).unwrap();
        let before = packets(&program)[..=at].concat();
        assert_eq!((before.matches("r29").count(), before.matches("r30").count()), (1, 0), "{}", program.assembly[0]);
    }
}

#[test]
fn the_text_shows_exactly_the_extenders_that_the_bytes_have() {
    for (number, extenders) in [(32767, 0), (32768, 1), (-32768, 0), (-32769, 1)] {
        let program = optimised(&format!("function @f(%a: i32) -> i32 {{\n%r = add %a, {number}\nret %r\n}}"));
        let is_extender = |word: &u32| word >> 28 == 0 && word >> 14 & 3 != 0;
        assert_eq!(words(&program.compiled[0].code.bytes).into_iter().filter(is_extender).count(), extenders);
        assert_eq!(program.assembly[0].matches(&format!("##{number}")).count(), extenders);
    }
}

#[test]
fn a_statepoint_alone_saves_the_link_register() {
    let program = optimised("function @f(%r: ref) -> ref {\ncall @g()\nret %r\n}");
    let (code, link) = (&program.compiled[0].code, tiedown::hexagon::registers::LR);
    assert!(code.unwind.iter().any(|&(at, change)| at < code.calls[0].end && change == Unwind::Saved(link, -4)));
}

#[test]
fn a_faulting_load_follows_earlier_stores_and_is_listed() {
    let text = "function @f(%p: ptr, %q: ptr) -> i32 {\nstore i32 1, %p !align(4)\n%v:i32 = load %q, 0 !align(4) !trap(7)\nret %v\n}";
    let program = optimised(text);
    let &[(offset, code)] = &program.compiled[0].code.traps[..] else { panic!("expected one trap") };
    assert_eq!((offset, code.get()), (4, 7), "{}", program.assembly[0]);
}

#[test]
fn a_patchable_call_is_one_aligned_double_word() {
    let program = optimised("function @f(%a: i32) {\n%b = add %a, 1\ncall @g(%b) !patchable !id(3)\nret\n}");
    let call = program.compiled[0].code.calls[0];
    assert_eq!((call.start % 8, call.end - call.start), (0, 8), "{}", program.assembly[0]);
}

#[test]
fn patch_bytes_are_packets_of_no_ops() {
    let program = optimised("function @f(%a: i32) {\n%b = add %a, 1\ncall @g(%b) !patch_bytes(24)\nret\n}");
    let (code, text) = (&program.compiled[0].code, &program.assembly[0]);
    let nops = code.bytes[code.calls[0].start as usize..code.calls[0].end as usize].chunks(4);
    assert!(nops.eq([[0x00, 0xc0, 0x00, 0x7f]; 6]) && code.relocs.is_empty() && text.contains("#1)"), "{text}");
}

#[test]
fn a_volatile_access_is_one_instruction_and_a_trapping_store_tries_its_end_first() {
    let accesses = |access: &str| {
        let program = optimised(&format!("function @f(%p: ptr, %v: i32) {{\n{access}\nret\n}}"));
        let lines = program.assembly[0].lines().filter(|line| line.contains("mem"));
        (lines.map(str::to_owned).collect::<Vec<_>>(), program.compiled[0].code.traps.len())
    };
    assert_eq!(accesses("store %v, %p !volatile").0.len(), 1);
    assert_eq!(accesses("%w:i16x4 = load %p !volatile").0.len(), 1);
    let (packets, traps) = accesses("store %v, %p !trap(1)");
    assert_eq!((packets.len(), traps), (6, 6), "{packets:?}");
    assert!(packets[0].contains("= memub(r0+#3)") && packets[1].contains("memb(r0+#3) ="), "{packets:?}");
}

#[test]
fn an_unwinder_restores_pinned_registers() {
    let text = "function @f(%a: i32, %p: ptr) pinned(2) {\nset_pinned %a, 1\nstore %a, %p !align(4) !trap(1)\nret\n}";
    let program = optimised(text);
    let (code, abi) = (&program.compiled[0].code, tiedown::mir::Target::abi(&tiedown::hexagon::Hexagon));
    let saved = code.unwind_at(code.traps[0].0, abi).saved;
    assert!(abi.pinned[..2].iter().all(|reg| saved.iter().any(|(saved, _)| saved == reg)), "{saved:?}");
    assert!(!program.assembly[0].contains("r26 = mem"), "{}", program.assembly[0]);
}

#[test]
fn the_validator_refuses_a_cut_packet() {
    let bytes = &optimised("function @f(%a: i32) -> i32 {\n%r = add %a, 99999\nret %r\n}").compiled[0].code.bytes;
    assert!(validate_packets(&bytes[..8]).unwrap_err().to_string().contains("past the end"));
}

#[test]
fn a_call_counts_from_its_packet_when_a_neighbour_grows() {
    let text = "function @f() {\ne:\n%to:ptr = call @g(&next)\nindirect_br %to, {next}\nnext:\nret\n}\nlocal function @g(%p: ptr) -> ptr {\nret %p\n}";
    assert_together(text, &["add(pc,##", "call"]);
    let code = optimised(text).compiled[0].code.clone();
    assert!(code.relocs.iter().all(|reloc| reloc.addend == i64::from(reloc.offset - code.calls[0].start)));
}
