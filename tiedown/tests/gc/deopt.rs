//! Deopt state: what is a root, where values may be, and reading them back.

use tiedown::OptLevel;
use tiedown::mir::Type;
use tiedown::statepoint::maps::{Location, Place};

use crate::collector;
use crate::support::{Case, captured};

#[test]
fn a_deopt_value_is_a_root_exactly_when_it_is_a_reference() {
    Case::new(
        "%a:ref = call @box(i64 10)
         %b:ref = call @box(i64 20)
         %field = ptr_add %a, 16
         %raw:ptr = bitcast %b
         %moved:i64 = call @gc_collect_and_read_deopt(i32 1) deopt(%raw, %field)
         %p:ptr = bitcast %moved
         %r:i64 = load %p
         ret %r",
    )
    .roots("0 1 1+1")
    .gives(0, 12);
    assert_eq!(collector::counts().survivors, 1);
}

#[test]
fn values_of_every_type_live_through_the_call() {
    let case = Case::new(
        "%flag:i1 = trunc %n
         %byte:i8 = trunc %n
         %half:i16 = trunc %n
         %word:i32 = trunc %n
         %single:f32 = sitofp %n
         %double:f64 = sitofp %n
         call @capture() deopt(%flag, %byte, %half, %word, %n, %single, %double, %n)
         ret 0",
    );
    for run in case.runs(-3) {
        let expected = [
            (Type::I1, 1),
            (Type::I8, 0xfd),
            (Type::I16, 0xfffd),
            (Type::I32, 0xffff_fffd),
            (Type::I64, -3i64 as u64),
            (Type::F32, (-3f32).to_bits().into()),
            (Type::F64, (-3f64).to_bits()),
            (Type::I64, -3i64 as u64),
        ];
        assert_eq!((run, captured()), (0, expected.map(Ok).to_vec()));
    }
}

#[test]
fn constants_floats_and_addresses_are_described_without_code() {
    let text = |state| {
        format!(
            "buf = stack 16 align(8)
         entry:
             store i64 77, buf+8 !volatile
             call @capture() deopt({state})
             %r:i64 = bitcast buf+8
             ret %r"
        )
    };
    let case = Case::new(&text("i64 0x123456789abcdef, i32 -5, f64 1.5, ref 0, i32 undef, buf+8, @labs+2"));
    for address in case.runs(0) {
        let bits: Vec<_> = captured().into_iter().map(|value| value.unwrap().1).collect();
        let labs = libc::labs as *const () as u64;
        assert_eq!(
            bits,
            [0x123_4567_89ab_cdef, 0xffff_fffb, 1.5f64.to_bits(), 0, 0xfefe_fefe, address as u64, labs + 2]
        );
    }
    for level in [OptLevel::O0, OptLevel::O2] {
        let end = |case: &Case| case.compiled(level).1.table().unwrap().maps().next().unwrap().return_offset;
        assert_eq!(end(&case), end(&Case::new(&text("i32 0"))));
    }
}

#[test]
fn wide_values_keep_their_indices() {
    let case = Case::new(
        "%wide:i128 = concat %n, i64 9
         %lanes:i32x2 = build_vector i32 1, i32 2
         call @capture() deopt(%wide, %lanes, i8 4)
         ret 0",
    );
    for _ in case.runs(7) {
        let expected = [(Type::I64, 7), (Type::I64, 9), (Type::I32, 1), (Type::I32, 2), (Type::I8, 4)];
        assert_eq!(captured(), expected.map(Ok));
    }
}

const LIVE_IN: &str = "
    %a:ref = call @box(i64 10)
    %bits:i64 = load %a, 8
    %double:f64 = sitofp %bits
    call @CALLEE() deopt(%bits, %double, %a) !deopt_live_in
    ret 0";

#[test]
fn live_in_values_may_sit_in_clobbered_registers_but_references_may_not() {
    let case = Case::new(&LIVE_IN.replace("CALLEE", "capture"));
    let (_, maps) = case.compiled(OptLevel::O2);
    let map = maps.table().unwrap().maps().last().unwrap();
    let clobbered = |at| match at {
        Location::Stored(Place::Register(register)) if cfg!(target_arch = "x86_64") => {
            !matches!(register, 3 | 6 | 12..=15)
        }
        Location::Stored(Place::Register(register)) => !matches!(register, 19..=29 | 72..=79),
        at => !matches!(at, Location::Stored(_)),
    };
    assert_eq!(map.deopt_values().map(|value| clobbered(value.location)).collect::<Vec<_>>(), [true, true, false]);
    case.runs(0).for_each(drop);
    let values = captured();
    assert!(values[0].as_ref().unwrap_err().contains("did not save") && values[2].is_ok(), "{values:?}");
}

#[test]
fn a_callee_that_saves_every_register_can_read_live_in_values() {
    let case = Case::new(&LIVE_IN.replace("CALLEE", "saving")).with_thunk("saving", "capture");
    for _ in case.runs(0) {
        assert_eq!(captured()[..2], [Ok((Type::I64, 11)), Ok((Type::F64, 11f64.to_bits()))]);
    }
}
