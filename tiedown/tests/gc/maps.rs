//! The compact table: sharing, its serialised form, and its size on large functions.

use std::fmt::Write;

use tiedown::mir::Type;
use tiedown::mir::text::parse_module;
use tiedown::statepoint::maps::{DeoptValue, Location, Place};
use tiedown::statepoint::{LlvmSection, MAX_ROOTS, StackMaps};
use tiedown::{Context, OptLevel, Pipeline};

use crate::support::{Case, error_of, modes};

/// The body of a function with `references` live across `safepoints`. It returns their sum.
fn many(references: usize, safepoints: usize) -> String {
    let mut text = String::new();
    (0..references).for_each(|i| writeln!(text, "%p{i}:ref = call @box(i64 {i})").unwrap());
    text += &"call @gc_collect()\n".repeat(safepoints);
    text += "%s0 = copy i64 0\n";
    (0..references).for_each(|i| writeln!(text, "%x{i}:i64 = load %p{i}\n %s{} = add %s{i}, %x{i}", i + 1).unwrap());
    text + &format!("ret %s{references}")
}

fn varied() -> StackMaps {
    let case = Case::new(
        "buf = stack 8 align(8)
     entry:
         %a:ref = call @box(i64 10) !id(1000)
         %b:ref = call @box(i64 20)
         %scaled = mul %n, 24
         %d = ptr_add %a, %scaled
         %e:ptr, %s:i32 = invoke @f() deopt(%n, %b, buf, @f, f64 1.5) to fine unwind pad !cleanup !gc_transition
     fine:
         %r:i64 = load %d
         ret %r
     pad:
         ret 0",
    );
    case.compiled(OptLevel::O2).1
}

#[test]
fn many_references_cross_many_safepoints() {
    Case::new(&many(150, 20)).gives(0, 149 * 150 / 2);
}

#[test]
fn equal_maps_are_stored_once() {
    let size = |safepoints| Case::new(&many(100, safepoints)).compiled(OptLevel::O2).1.as_bytes().len();
    assert!(size(200) - size(100) <= 4 * 100 + 1);
}

/// Two roots in one stack object, beside a root that is a value.
const SLOTS: &str = "pair = stack 24 align(32)
     entry:
         %a:ref = call @box(i64 10)
         store %a, pair+8
         %b:ref = call @box(i64 20) gc(pair+8)
         store %b, pair+16
         %c:ref = call @box(i64 30) gc(pair+8, pair+16)
         call @gc_collect() deopt(%n) gc(pair+16, pair+8)
         %a2:ref = load pair+8
         %b2:ref = load pair+16
         %x:i64 = load %a2
         %y:i64 = load %b2
         %z:i64 = load %c
         %xy = add %x, %y
         %r = add %xy, %z
         ret %r";

#[test]
fn roots_in_stack_objects_move_and_read_back() {
    Case::new(SLOTS).gives(0, 60);
    let maps = Case::new(SLOTS).compiled(OptLevel::O2).1;
    let last = maps.table().unwrap().maps().last().unwrap();
    assert_eq!((last.roots().count(), last.deopt_values().count()), (3, 1));
    assert_eq!((maps.as_bytes()[0], StackMaps::from_bytes(maps.as_bytes())), (2, Ok(maps.clone())));
}

#[test]
fn a_table_of_the_first_release_reads_as_it_did() {
    // The CFA is rsp+32, and rbx is saved. One call, with the id 7, a root in rbx and the deopt value `i32 -3`.
    let bytes = [1, 0x8b, 0x24, 7, 64, 1, 3, 7, 1, 20, 3, 1, 2, 0x33, 5];
    let maps = StackMaps::from_bytes(&bytes).unwrap();
    let map = maps.find(20).unwrap();
    assert_eq!(maps.table().unwrap().frame.saved().collect::<Vec<_>>(), [(3, -16)]);
    assert_eq!((map.id, map.roots().map(|root| root.0).collect()), (7, vec![Place::Register(3)]));
    let value = DeoptValue { ty: Type::I32, location: Location::Constant(-3) };
    assert_eq!(map.deopt_values().collect::<Vec<_>>(), [value]);
    assert_eq!(varied().as_bytes()[0], 1);
}

#[test]
fn only_return_addresses_have_maps() {
    let maps = varied();
    let offsets: Vec<_> = maps.table().unwrap().maps().map(|map| map.return_offset).collect();
    assert_eq!((0..1000).filter(|&offset| maps.find(offset).is_some()).collect::<Vec<_>>(), offsets);
    assert_eq!(offsets.iter().map(|&offset| maps.find(offset).unwrap().id).collect::<Vec<_>>(), [1000, 0, 0]);
}

#[test]
fn a_function_with_no_call_has_no_table_and_no_section() {
    let (f, maps) = Case::new("ret %n").compiled(OptLevel::O2);
    let mut section = LlvmSection::new(&*tiedown::target("x86_64").unwrap());
    section.add(f.symbol, &maps).unwrap();
    assert_eq!((maps.as_bytes(), section.finish()), (&[][..], None));
}

#[test]
fn the_serialised_form_reads_back_and_refuses_other_versions_and_cuts() {
    let maps = varied();
    let bytes = maps.as_bytes();
    assert_eq!(StackMaps::from_bytes(bytes), Ok(maps.clone()));
    for len in 1..bytes.len() {
        assert!(StackMaps::from_bytes(&bytes[..len]).is_err(), "{len} of {}", bytes.len());
    }
    let error = StackMaps::from_bytes(&[&[9], &bytes[1..]].concat()).unwrap_err();
    assert!(error.to_string().contains("version 9"));
}

#[test]
fn a_damaged_table_is_refused_or_reads_to_its_end() {
    let (bytes, target) = (varied().as_bytes().to_vec(), tiedown::target("x86_64").unwrap());
    let mut refused = 0;
    for (at, byte) in (0..bytes.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
        let mut damaged = bytes.clone();
        damaged[at] = byte;
        let Ok(mut maps) = StackMaps::from_bytes(&damaged).inspect_err(|_| refused += 1) else { continue };
        maps.link(|_| Ok(1)).unwrap();
        LlvmSection::new(&*target).add(tiedown::mir::Libcall::Memcpy.symbol(), &maps).unwrap();
        maps.table().unwrap().frame.saved().for_each(drop);
    }
    assert!(refused > 1000);
}

#[test]
fn too_many_roots_are_refused() {
    let error = error_of(&format!("function @test() -> i64 {{\n{}\n}}", many(2048, MAX_ROOTS / 2048)));
    assert!(error.contains("function @test") && error.contains("live references in all"), "{error}");
}

#[test]
fn a_lone_statepoint_saves_the_link_register_and_has_narrow_roots_on_hexagon() {
    let target = tiedown::target("hexagon").unwrap();
    let text = "function @f(%p: ref, %wide: i64) -> ref {\n call @g() deopt(%wide, ref undef)\n ret %p\n}";
    let f = &parse_module(text, &[&*target]).unwrap().functions[0];
    for options in modes() {
        let maps = Context::new(&Pipeline::new(target.clone(), options)).compile(f).unwrap().stack_maps.clone();
        assert!(maps.table().unwrap().frame.saved().any(|saved| saved == (31, -4)));
        let mut section = LlvmSection::new(&*target);
        section.add(f.symbol, &maps).unwrap();
        let bytes = section.finish().unwrap().bytes;
        let sizes: Vec<_> = bytes[16 + 24 + 16..].chunks_exact(12).take(7).map(|location| location[2]).collect();
        assert_eq!(sizes, [8, 8, 8, 8, 8, 4, 4]);
    }
}
