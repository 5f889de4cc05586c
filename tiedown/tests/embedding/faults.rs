//! Throws and walks from a faulting instruction, and pinned registers on the way out.

use std::cell::Cell;

use tiedown::gc::{self, Throw};

use super::*;

static MOVED: i64 = 2000;

thread_local! {
    static COLLECTS: Cell<bool> = const { Cell::new(false) };
}

tiedown::runtime_function! {
    /// Throws 77, or 99 if a collection fails.
    fn raise(_address: usize) -> Result<(), Throw> {
        // SAFETY: the programs only read their one object.
        let collect = || gc::walk(|stack| unsafe { stack.relocate(|_| &raw const MOVED as usize) });
        let failed = COLLECTS.get() && collect().is_err();
        Err(Throw { exception: if failed { 99 } else { 77 }, selector: 1 })
    }
}

/// Makes every fault in JIT code appear to have called [`raise`].
fn catch_faults() {
    call_on_fault!([libc::SIGSEGV], raise);
}

fn load_with_hosts(level: OptLevel, text: &str) -> (Jit, Symbol) {
    let jit = Jit::new().unwrap();
    for (name, address) in [("raise", raise as *const ()), ("foreign", throw_foreign as _)] {
        jit.declare_host(name, address).unwrap();
    }
    let test = load(&jit, level, text).unwrap_or_else(|error| panic!("{error}")).find("test").unwrap();
    (jit, test)
}

/// `@faulty` loads through null in the block `place`: before its prologue, within its frame, or after its epilogue.
fn faulting(place: &str, mark: &str, attributes: &str, convention: &str) -> String {
    let access =
        |block| if block == place { format!("%{block}:i64 = load %o {mark}") } else { format!("%{block} = add %n, 1") };
    let [entry, slow, join] = ["entry", "slow", "join"].map(access);
    format!(
        "function @faulty(%o: ref, %n: i64) -> i64 {attributes} {convention} {{
         entry:
             {entry}
             %c = icmp %entry, 1, eq
             branch %c, slow(1), join(1000)
         slow:
             %a:i64 = call @labs(%n)
             {slow}
             %b:i64 = call @labs(%slow)
             %d = add %a, %b
             ret %d
         join:
             {join}
             ret %join
         }}
         function @middle(%keep: ref, %n: i64) -> i64 {{
             %r:i64 = call @faulty(ref null, %n) {}
             %k:i64 = load %keep
             %s = add %r, %k
             ret %s
         }}
         function @test(%keep: ref) -> i64 {{
         entry:
             %r:i64, %e:ptr, %s:i32 = invoke @middle(%keep, i64 {}) to ok unwind pad
         ok:
             ret %r
         pad:
             %x:i64 = bitcast %e
             %k:i64 = load %keep
             %y = add %x, %k
             ret %y
         }}",
        if convention.is_empty() { String::new() } else { format!("!{convention}") },
        i64::from(place == "join"),
    )
}

#[test]
fn a_throw_and_a_walk_are_right_from_any_fault() {
    let body = || {
        catch_faults();
        let run = |level, text: &str, collects| {
            COLLECTS.set(collects);
            let (jit, test) = load_with_hosts(level, text);
            gc::catch(|| call(&jit, test, &1000i64 as *const i64 as i64))
        };
        for (level, place) in TIERS.into_iter().flat_map(|level| ["entry", "slow", "join"].map(|place| (level, place)))
        {
            for (attributes, convention) in
                [("", ""), ("frame_pointer", ""), ("", "conv(preserve_all)"), ("", "conv(tail)")]
            {
                let text = faulting(place, "!trap(1)", attributes, convention);
                assert_eq!(
                    [false, true].map(|collects| run(level, &text, collects)),
                    [Ok(1077), Ok(2077)],
                    "{level:?}\n{text}"
                );
            }
            // Nothing says that a function with no trap code there is being left.
            let text = faulting(place, "!volatile", "", "");
            assert_eq!(
                [false, true].map(|collects| run(level, &text, collects)),
                [Ok(1077), Ok(1099)],
                "{level:?}\n{text}"
            );
        }
    };
    alone(|_| {}, body);
}

/// `@inner` puts 500 in a pinned register, and then fails.
fn pinning(failure: &str, test: &str) -> String {
    format!(
        "function @inner(%x: i64) -> i64 pinned(1) {{
             %old:i64 = get_pinned 0
             set_pinned i64 500, 0
             {failure}
             set_pinned %old, 0
             ret %x
         }}
         {test}"
    )
}

const FAILURES: [&str; 3] = ["call @raise()", "call @foreign()", "%p:ptr = bitcast i64 8\n %v:i64 = load %p !trap(1)"];

pub fn pads_that_pin_see_the_latest_value() {
    let test = "function @middle(%x: i64) -> i64 pinned(1) {
        set_pinned i64 300, 0
        %r:i64 = call @inner(%x)
        ret %r
    }
    function @test(%x: i64) -> i64 pinned(1) {
    entry:
        %old:i64 = get_pinned 0
        set_pinned %x, 0
        %r:i64, %e:ptr, %s:i32 = invoke @middle(%x) to ok unwind done
    ok:
        jump done
    done:
        %latest:i64 = get_pinned 0
        set_pinned %old, 0
        ret %latest
    }";
    catch_faults();
    for (level, failure) in TIERS.into_iter().flat_map(|level| FAILURES.map(|failure| (level, failure))) {
        let (jit, test) = load_with_hosts(level, &pinning(failure, test));
        assert_eq!(call(&jit, test, 1), 500, "{level:?} {failure}");
    }
}

#[test]
fn a_pad_that_pins_a_register_sees_its_latest_value() {
    alone(|_| {}, pads_that_pin_see_the_latest_value);
}

/// How many general registers a C call preserves.
const KEPT: i64 = if cfg!(target_arch = "x86_64") { 6 } else { 10 };

/// Keeps that many values of this type across its call of `@inner`, and then has `read` make a number of each.
fn crowded(ty: &str, read: &str) -> String {
    let lines = |line: &str| {
        (1..=KEPT).map(|n| line.replace('N', &n.to_string()).replace('M', &(n - 1).to_string())).collect::<String>()
    };
    format!(
        "function @test(%x: i64) -> i64 {{
         entry:
             %base:ptr = bitcast %x
             {}
             %r:i64, %e:ptr, %s:i32 = invoke @inner(%x) to ok unwind pad
         ok:
             ret %r
         pad:
             %s0:i64 = bitcast %e
             {}
             ret %s{KEPT}
         }}",
        lines(&format!("%vN:{ty} = load %base !volatile\n")),
        lines(&format!("{read}\n %sN = add %sM, %wN\n")),
    )
}

#[test]
fn a_pad_that_does_not_pin_a_register_gets_its_own_value_back() {
    let body = || {
        catch_faults();
        for (level, failure) in
            TIERS.into_iter().flat_map(|level| [FAILURES[0], FAILURES[2]].map(|failure| (level, failure)))
        {
            let (jit, test) = load_with_hosts(level, &pinning(failure, &crowded("i64", "%wN = copy %vN")));
            assert_eq!(call(&jit, test, &1000i64 as *const i64 as i64), 1000 * KEPT + 77, "{level:?} {failure}");
        }
    };
    alone(|_| {}, body);
}

#[test]
fn a_root_in_a_register_that_an_inner_function_pins_is_an_error() {
    COLLECTS.set(true);
    let (jit, test) = load_with_hosts(
        OptLevel::O2,
        &pinning(FAILURES[0], &crowded("ref", "%wN = copy i64 0\n call @labs(%vN) !leaf")),
    );
    assert_eq!(call(&jit, test, &&MOVED as *const &i64 as i64), 99);
}

#[test]
fn a_throw_after_a_tail_call_passes_no_native_frame_unseen() {
    extern "C-unwind" fn shield(callee: Unary, x: i64) -> i64 {
        gc::catch(|| callee(x)).unwrap_or_else(|throw| throw.exception as i64)
    }
    let text = "function @leaves(%x: i64) -> i64 {
        tail_call @raise()
    }
    function @test(%x: i64) -> i64 {
    entry:
        %r:i64, %e:ptr, %s:i32 = invoke @shield(@leaves, %x) to ok unwind pad
    ok:
        ret %r
    pad:
        ret -1
    }";
    for level in TIERS {
        let jit = Jit::new().unwrap();
        jit.declare_host("raise", raise as _).and(jit.declare_host("shield", shield as _)).unwrap();
        assert_eq!(call(&jit, load(&jit, level, text).unwrap().find("test").unwrap(), 0), 77);
    }
}

#[test]
fn any_address_but_null_is_a_root() {
    extern "C-unwind" fn count() -> usize {
        gc::walk(|stack| stack.frames().map(|frame| frame.unwrap().roots().unwrap().count()).sum())
    }
    let text = "function @test(%o: ref) -> i64 {\n %n:i64 = call @count() gc(%o)\n ret %n\n}";
    for level in TIERS {
        let jit = &Jit::new().unwrap();
        jit.declare_host("count", count as _).unwrap();
        let test = load(jit, level, text).unwrap().find("test").unwrap();
        assert_eq!([0, 1, 0xfefe_fefe].map(|bits| call(jit, test, bits)), [0, 1, 1]);
    }
}
