//! Traps and stack overflow as values, and what the signal handler passes on.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tiedown::mir::{SourcePos, TrapCode};
use tiedown::traps::{self, Cause, Trap};

use super::*;

/// What calling `@test` of `text` gives in each tier.
fn outcomes(text: &str, argument: i64) -> [std::result::Result<i64, Trap>; 2] {
    extern "C-unwind" fn through(callee: Unary, x: i64) -> i64 {
        let _owned = std::hint::black_box(Box::new(x));
        callee(x) + 1
    }
    extern "C-unwind" fn shielded(callee: Unary, x: i64) -> i64 {
        traps::catch(|| callee(x)).unwrap_or_else(|trap| -(trap.backtrace.len() as i64))
    }
    extern "C-unwind" fn refuse() {
        traps::raise(TrapCode::new(9).unwrap())
    }
    TIERS.map(|level| {
        let jit = Jit::new().unwrap();
        for (name, address) in [("through", through as *const ()), ("shielded", shielded as _), ("refuse", refuse as _)]
        {
            jit.declare_host(name, address).unwrap();
        }
        let test = load(&jit, level, text).unwrap_or_else(|error| panic!("{error}")).find("test").unwrap();
        traps::catch(|| call(&jit, test, argument))
    })
}

fn inner(body: &str, caller: &str) -> String {
    format!(
        "function @inner(%x: i64) -> i64 {{\n {body}\n}}
         function @test(%x: i64) -> i64 {{\n %r:i64 = call {caller} !pos(2)\n %s = add %r, %x\n ret %s\n}}"
    )
}

#[test]
fn each_kind_of_trap_is_a_value_with_a_backtrace() {
    let kinds = [
        ("trap !trap(3) !pos(1)", TrapCode::new(3), None),
        ("%q = udiv 1, %x !trap(4) !pos(1)\n ret %q", TrapCode::new(4), None),
        ("%q = udiv 1, %x !pos(1)\n ret %q", None, None),
        ("%p:ptr = bitcast %x\n %v:i64 = load %p, 24 !trap(5) !pos(1)\n ret %v", TrapCode::new(5), Some(24)),
        ("call @refuse() !pos(1)\n ret 0", TrapCode::new(9), None),
    ];
    alone(
        |_| {},
        || {
            for (body, code, address) in kinds {
                for caller in ["@inner(%x)", "@through(@inner, %x)"] {
                    for trap in outcomes(&inner(body, caller), 0).map(|outcome| outcome.unwrap_err()) {
                        assert_eq!((trap.cause, trap.address), (Cause::Trap(code), address), "{body}");
                        let places: Vec<_> =
                            trap.backtrace.iter().map(|place| (place.function.name(), place.position())).collect();
                        assert_eq!(places, [("inner", Some(SourcePos(1))), ("test", Some(SourcePos(2)))], "{body}");
                    }
                }
                assert_eq!(outcomes(&inner(body, "@shielded(@inner, %x)"), 0), [Ok(-1), Ok(-1)]);
            }
        },
    );
}

#[test]
fn a_stack_overflow_is_a_value_again_and_again() {
    let body = || {
        for bytes in [0, 8, 1000, 4000, 10_000, 100_000] {
            let text = format!(
                "function @test(%x: i64) -> i64 {{
                     cell = stack {}
                     store %x, cell !volatile
                     %r:i64 = call @test(%x)
                     %s = add %r, %x
                     ret %s
                 }}",
                bytes + 8
            );
            for trap in outcomes(&text, 1).map(|outcome| outcome.unwrap_err()) {
                assert_eq!(trap.to_string(), "stack overflow in @test");
                assert!((2..=traps::MAX_BACKTRACE).contains(&trap.backtrace.len()));
            }
        }
    };
    alone(|_| {}, || std::thread::Builder::new().stack_size(512 << 10).spawn(body).unwrap().join().unwrap());
}

#[test]
fn other_faults_go_to_the_earlier_handler() {
    static PAGE: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn map_on_demand(_: libc::c_int) {
        // SAFETY: the page is the test's own.
        unsafe { libc::mprotect(PAGE.load(Relaxed) as _, 1, libc::PROT_READ) };
    }
    let body = || {
        // SAFETY: this process is the test's own.
        unsafe {
            let page = libc::mmap(0 as _, 1, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0);
            PAGE.store(page as usize, Relaxed);
            libc::signal(libc::SIGSEGV, map_on_demand as *const () as usize);
        }
        let (text, page) = (inner("%p:ptr = bitcast %x\n %v:i64 = load %p\n ret %v", "@inner(%x)"), PAGE.load(Relaxed));
        assert_eq!(outcomes(&text, page as i64), [Ok(page as i64), Ok(page as i64)]);
    };
    alone(|_| {}, body);
}

#[test]
fn a_trap_outside_a_catch_ends_the_process() {
    let body = || {
        let jit = Jit::new().unwrap();
        let test = load(&jit, OptLevel::O2, &inner("trap !trap(1)", "@inner(%x)")).unwrap().find("test").unwrap();
        assert!(traps::catch(|| call(&jit, test, 0)).is_err());
        call(&jit, test, 0);
    };
    assert_eq!(in_own_process(|_| {}, body).status.signal(), Some(libc::SIGILL));
}
