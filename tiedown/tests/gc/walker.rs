//! Walking through frames of every kind, and throwing.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};

use tiedown::OptLevel;
use tiedown::gc::{self, Throw};
use tiedown::statepoint::LlvmSection;

use crate::collector::{self, gc_collect};
use crate::support::Case;

type Function = extern "C-unwind" fn(i64) -> i64;

/// `@test` keeps five objects across `call`, which gives `%got`. It returns that plus 15.
fn holding(call: &str, others: &str) -> Case {
    let make: String = (1..=5).map(|i| format!("%p{i}:ref = call @box(i64 {i})\n")).collect();
    let add: String = (1..=5).map(|i| format!("%x{i}:i64 = load %p{i}\n %s{i} = add %s{}, %x{i}\n", i - 1)).collect();
    Case::module(&format!(
        "{others}\n function @test(%n: i64) -> i64 {{\n entry:\n {make} {call}\n %s0 = copy %got\n {add} ret %s5\n}}"
    ))
}

const INNER: &str = "function @inner(%n: i64) -> i64 {
    %a:ref = call @box(%n)
    call @gc_collect()
    %r:i64 = load %a
    ret %r
}";

#[test]
fn registers_are_followed_through_deep_recursion() {
    let case = Case::new(
        "%a:ref = call @box(%n)
         %c = icmp %n, 0, eq
         branch %c, bottom, deeper
     bottom:
         ret 0
     deeper:
         %m = sub %n, 1
         %below:i64 = call @test(%m)
         %x:i64 = load %a
         %r = add %x, %below
         ret %r",
    );
    case.gives(100, 5050);
    assert_eq!((collector::counts().survivors, collector::counts().stack_roots), (100, 0));
}

#[test]
fn registers_are_followed_through_jit_frames_that_have_no_references() {
    let middle = "function @middle(%n: i64) -> i64 {
        %square = mul %n, %n
        %x:i64 = call @inner(%n) !leaf
        %y = add %x, %square
        %r = add %y, %n
        ret %r
    }";
    holding("%got:i64 = call @middle(%n)", &format!("{INNER}\n{middle}")).gives(3, 15 + 15);
    assert!(collector::counts().register_roots > 0);
}

#[test]
fn registers_are_followed_through_rust_frames_between_jit_frames() {
    extern "C-unwind" fn between(inner: Function, n: i64) -> i64 {
        (0..n).map(|i| inner(i) * std::hint::black_box(i)).sum()
    }
    holding("%got:i64 = call @between(@inner, %n)", INNER).with_host("between", between as _).gives(4, 14 + 15);
}

#[test]
fn registers_are_followed_through_the_c_library() {
    extern "C" fn compare(a: *const c_void, b: *const c_void) -> c_int {
        gc_collect();
        // SAFETY: the program sorts words.
        unsafe { a.cast::<i64>().read().cmp(&b.cast::<i64>().read()) as c_int }
    }
    let call = "%list:ptr = alloca 24 !align(8)
        store i64 30, %list
        store %n, %list, 8
        store i64 20, %list, 16
        call @qsort(%list, i64 3, i64 8, @compare)
        %got:i64 = load %list";
    holding(call, "").with_host("compare", compare as _).gives(7, 7 + 15);
}

#[test]
fn frames_that_are_realigned_dynamic_or_large_are_stepped_over() {
    #[repr(align(128))]
    struct Aligned(i64);
    extern "C-unwind" fn aligned(inner: Function, n: i64) -> i64 {
        let held = Aligned(n);
        inner(std::hint::black_box(&held).0) + std::hint::black_box(&held).0
    }
    for (objects, dynamic) in
        [("64 align(64)", "8"), ("64 align(64)", "%n"), ("64 align(8)", "%n"), ("99000 align(8)", "8")]
    {
        let middle = format!(
            "function @middle(%n: i64) -> i64 {{
                 buf = stack {objects}
             entry:
                 %more:ptr = alloca {dynamic}
                 %a:ref = call @box(i64 100)
                 store %more, buf !volatile
                 %x:i64 = call @aligned(@inner, %n) !gc_transition
                 %y:i64 = load %a
                 %r = add %x, %y
                 ret %r
             }}"
        );
        let case = holding("%got:i64 = call @middle(%n)", &format!("{INNER}\n{middle}"));
        case.with_host("aligned", aligned as _).gives(24, 148 + 15);
    }
}

#[test]
fn a_large_struct_by_value_leaves_the_frame_size_right() {
    let callee = "function @callee(%big: ptr byval(4000, 8)) -> i64 {
        call @gc_collect()
        %r:i64 = load %big, 3992
        ret %r
    }
    function @middle(%n: i64) -> i64 {
        big = stack 4000 align(8)
    entry:
        %a:ref = call @box(i64 100)
        store %n, big+3992
        %x:i64 = call @callee(byval(4000, 8) big) !gc_transition
        %y:i64 = load %a
        %r = add %x, %y
        ret %r
    }";
    holding("%got:i64 = call @middle(%n)", callee).gives(7, 107 + 15);
}

#[test]
fn a_tail_call_that_grows_its_arguments_hides_no_frame() {
    let params: String = (0..20).map(|i| format!(", %a{i}: i64")).collect();
    for conv in ["tail", "preserve_none"] {
        let others = format!(
            "function @wide(%n: i64{params}) -> i64 conv({conv}) {{
                 call @gc_collect()
                 ret %a19
             }}
             function @narrow(%n: i64) -> i64 conv({conv}) {{
                 tail_call @wide(%n{}) !conv({conv})
             }}",
            ", %n".repeat(20)
        );
        holding(&format!("%got:i64 = call @narrow(%n) !conv({conv}) !gc_transition"), &others).gives(7, 7 + 15);
    }
}

#[test]
fn frames_tell_their_function_and_the_id_of_their_call() {
    thread_local!(static SEEN: RefCell<Vec<(String, u64)>> = RefCell::default());
    extern "C-unwind" fn look() {
        SEEN.set(gc::walk(|stack| {
            let frames: Vec<_> = stack.frames().map(Result::unwrap).collect();
            assert!(frames.is_sorted_by_key(|frame| frame.cfa()));
            assert!(frames[0].deopt_value(0).unwrap_err().to_string().contains("no deopt value 0, of 0"));
            let name = |frame: &gc::Frame<'_>| tiedown::Function::at(frame.function()).unwrap().name().to_owned();
            frames.iter().map(|frame| (name(frame), frame.map().unwrap().id)).collect()
        }));
    }
    let inner = "function @inner() -> i64 {\n call @look() !id(7)\n ret 0\n}";
    holding("%got:i64 = call @inner() !id(9)", inner).with_host("look", look as _).gives(0, 15);
    assert_eq!(SEEN.take(), [("inner".to_owned(), 7), ("test".to_owned(), 9)]);
}

#[test]
fn another_thread_can_update_a_stopped_threads_roots() {
    static MOVED: [i64; 1] = [77];
    extern "C-unwind" fn stop() {
        let moved = MOVED.as_ptr().expose_provenance();
        // SAFETY: the program only reads the first word of its object.
        let relocate = |stack: &gc::Stack<'_>| unsafe { stack.relocate(|_| moved) }.unwrap();
        gc::walk(|stack| std::thread::scope(|scope| _ = scope.spawn(|| relocate(stack))));
    }
    Case::new("%a:ref = call @box(%n)\n call @stop()\n %r:i64 = load %a\n ret %r")
        .with_host("stop", stop as _)
        .gives(1, 77);
}

#[test]
fn collecting_in_a_leaf_call_is_an_error() {
    extern "C-unwind" fn refused() -> i64 {
        // SAFETY: nothing moves.
        let result = gc::walk(|stack| unsafe { stack.relocate(|object| object) });
        result.unwrap_err().to_string().contains("is a leaf").into()
    }
    holding("%got:i64 = call @refused() !leaf", "").with_host("refused", refused as _).gives(0, 1 + 15);
}

#[test]
fn a_frame_with_no_unwind_information_is_an_error() {
    extern "C" fn refused() -> bool {
        gc::walk(|stack| stack.frames().any(|frame| frame.unwrap_err().to_string().contains("no unwind information")))
    }
    #[unsafe(naked)]
    extern "C" fn bare() -> bool {
        #[cfg(target_arch = "x86_64")]
        std::arch::naked_asm!("push rax", "call {}", "pop rcx", "ret", sym refused);
        #[cfg(target_arch = "aarch64")]
        std::arch::naked_asm!("str x30, [sp, -16]!", "bl {}", "ldr x30, [sp], 16", "ret", sym refused);
    }
    assert!(bare());
    assert_eq!(gc::walk(|stack| stack.frames().count()), 0);
}

const THROWER: &str = "function @thrower(%n: i64) -> i64 {
    %a:ref = call @box(i64 100)
    %b:ref = call @box(i64 200)
    call @gc_collect_and_throw_if(%n)
    %x:i64 = load %a
    %y:i64 = load %b
    %r = add %x, %y
    ret %r
}";

fn catching(call: &str) -> Case {
    let call = format!(
        "%v:i64, %e:ptr, %s:i32 = invoke {call} to join unwind pad !cleanup
     pad:
         %thrown:i64 = bitcast %e
         %selector:i64 = zext %s
         %both = add %thrown, %selector
         jump join
     join:
         %got:i64 = phi [%v, entry], [%both, pad]"
    );
    holding(&call, THROWER)
}

#[test]
fn a_throw_passes_jit_frames_and_restores_their_registers() {
    catching("@thrower(%n)").gives(0, 300 + 15).gives(40, 41 + 15);
}

#[test]
fn a_throw_passes_runtime_functions_and_drops_what_they_own() {
    thread_local!(static DROPS: Cell<u32> = const { Cell::new(0) });
    struct Owned;
    impl Drop for Owned {
        fn drop(&mut self) {
            gc_collect();
            DROPS.set(DROPS.get() + 1);
        }
    }
    tiedown::runtime_function! {
        fn between(inner: Function, n: i64) -> Result<i64, Throw> {
            let _owned = Owned;
            Ok(inner(n) + 1)
        }
    }
    catching("@between(@thrower, %n)").with_host("between", between as _).gives(0, 301 + 15).gives(40, 41 + 15);
    assert_eq!(DROPS.get(), 8);
}

#[test]
fn a_throw_with_no_pad_reaches_the_host() {
    let case = holding("%got:i64 = call @thrower(%n)", THROWER);
    assert_eq!(gc::catch(|| case.runs(40).next()), Err(Throw { exception: 40, selector: 1 }));
}

#[test]
fn the_recorded_frame_size_is_the_distance_between_frames() {
    thread_local!(static SIZE: Cell<usize> = const { Cell::new(0) });
    extern "C-unwind" fn measure() {
        let cfas: Vec<_> = gc::walk(|stack| stack.frames().map(|frame| frame.unwrap().cfa()).collect());
        SIZE.set(cfas[1] - cfas[0]);
    }
    let case = Case::module(
        "function @callee(%big: ptr byval(4000, 8)) {
             call @measure()
             ret
         }
         function @test(%n: i64) -> i64 {
             big = stack 4000 align(8)
         entry:
             %a:ref = call @box(%n)
             call @callee(byval(4000, 8) big)
             %r:i64 = load %a
             ret %r
         }",
    );
    let case = case.with_host("measure", measure as _);
    let (f, maps) = case.gives(1, 1).compiled(OptLevel::O2);
    assert!(SIZE.get() > 8000 && maps.table().unwrap().frame.size == Some(SIZE.get() as u32));
    let mut section = LlvmSection::new(&*tiedown::target(std::env::consts::ARCH).unwrap());
    section.add(f.symbol, &maps).unwrap();
    // LLVM leaves out a return address that the call pushed.
    let pushed = if cfg!(target_arch = "x86_64") { 8 } else { 0 };
    assert_eq!(section.finish().unwrap().bytes[24..32], (SIZE.get() as u64 - pushed).to_le_bytes());
}
