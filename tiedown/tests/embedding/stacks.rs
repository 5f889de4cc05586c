//! Walks along entry and exit frames, and from signals.

use std::sync::Mutex;

use tiedown::gc::{self, Anchor};

use super::*;

/// Calls `callee`, and has no unwind information.
#[unsafe(naked)]
extern "C" fn opaque(x: i64, callee: extern "C" fn(i64) -> i64) -> i64 {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("push rbx", "mov rbx, -1", "call rsi", "pop rbx", "ret");
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("stp x19, x30, [sp, -16]!", "mov x19, -1", "blr x1", "ldp x19, x30, [sp], 16", "ret");
}

/// `@test` calls `@native` through `@inner`, and each reads the object afterwards.
const NESTED: &str = "function @inner(%o: ref, %x: i64) -> i64 {
    %r:i64 = call @native(%x)
    %v:i64 = load %o
    %s = add %r, %v
    ret %s
}
function @test(%x: i64) -> i64 {
    %o:ref = bitcast @object
    %r:i64 = call @inner(%o, %x)
    %v:i64 = load %o
    %s = add %r, %v
    ret %s
}";

#[test]
fn another_thread_walks_past_native_code_that_has_no_unwind_information() {
    static ANCHOR: Anchor = Anchor::new();
    static TEST: Mutex<Option<(Jit, Symbol)>> = Mutex::new(None);
    static OBJECTS: [i64; 2] = [1, 100];
    extern "C" fn enter(depth: i64) -> i64 {
        let (jit, test) = TEST.lock().unwrap().clone().unwrap();
        ANCHOR.enter(|| call(&jit, test, depth))
    }
    extern "C-unwind" fn native(depth: i64) -> i64 {
        // SAFETY: the stack waits for the other thread, and the objects stay.
        let collect = || unsafe { ANCHOR.walk(|stack| stack.relocate(|object| object + 8).unwrap()) };
        let collect_elsewhere = || std::thread::spawn(collect).join().unwrap();
        assert_fails(collect_elsewhere(), "no exit frame");
        match depth {
            0 => {
                assert!(gc::walk(|stack| stack.frames().any(|frame| frame.is_err())));
                ANCHOR.exit(|| ANCHOR.exit(collect_elsewhere)).map(|()| 0).unwrap()
            }
            1 => enter(0),
            _ => ANCHOR.exit(|| opaque(depth - 1, enter)),
        }
    }
    for level in TIERS {
        let jit = Jit::new().unwrap();
        jit.declare_host("native", native as _).and(jit.declare_host("object", OBJECTS.as_ptr().cast())).unwrap();
        let test = load(&jit, level, NESTED).unwrap().find("test").unwrap();
        *TEST.lock().unwrap() = Some((jit, test));
        assert_eq!(enter(3), 800);
    }
}

/// Only x86-64 lets a program step through itself.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_sample_is_right_at_every_instruction() {
    use std::ffi::{c_int, c_void};
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    static SAMPLES: Mutex<Vec<Vec<String>>> = Mutex::new(Vec::new());
    static STEPS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn on_step(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        let mut addresses = [0; 8];
        // SAFETY: this is the handler.
        let count = unsafe { gc::sample(context, None, &mut addresses) };
        STEPS.fetch_add(1, Relaxed);
        // Only JIT code has any, and that holds no lock.
        if count > 0 {
            let name = |&address: &usize| Function::at(address).unwrap().name().to_owned();
            SAMPLES.lock().unwrap().push(addresses[..count].iter().map(name).collect());
        }
    }
    /// Calls `callee` with the trap flag set.
    #[unsafe(naked)]
    extern "C" fn single_step(x: i64, callee: Unary) -> i64 {
        std::arch::naked_asm!(
            "push rbx",
            "pushfq",
            "or qword ptr [rsp], 256",
            "popfq",
            "call rsi",
            "pushfq",
            "and qword ptr [rsp], -257",
            "popfq",
            "pop rbx",
            "ret"
        )
    }
    let text = "function @leaf(%x: i64) -> i64 {\n %y = add %x, 1\n ret %y\n}
    function @middle(%x: i64) -> i64 ATTRIBUTES {
        room = stack BYTES
        store %x, room !volatile
        %a:i64 = call @leaf(%x)
        %b:i64 = call @leaf(%a)
        %c = add %a, %b
        ret %c
    }
    function @test(%x: i64) -> i64 frame_pointer {\n %r:i64 = call @middle(%x)\n %s = add %r, %x\n ret %s\n}";
    let body = || {
        // SAFETY: this process is the test's own.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (on_step as *const () as usize, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut());
        }
        for (level, attributes) in TIERS.into_iter().flat_map(|level| ["", "frame_pointer"].map(|it| (level, it))) {
            for bytes in ["8", "30000", "64 align(64)"] {
                let jit = Jit::new().unwrap();
                let loaded =
                    load(&jit, level, &text.replace("ATTRIBUTES", attributes).replace("BYTES", bytes)).unwrap();
                let (scope, steps) = (jit.enter(), STEPS.load(Relaxed));
                // SAFETY: that is its type.
                assert_eq!(single_step(1, *unsafe { scope.get(loaded.find("test").unwrap()) }.unwrap()), 6);
                let samples = std::mem::take(&mut *SAMPLES.lock().unwrap());
                assert_eq!(
                    samples.len(),
                    STEPS.load(Relaxed) - steps - 4,
                    "all but the caller's steps are in JIT code"
                );
                let mut shapes: Vec<_> = samples.iter().map(|names| names.join(" ")).collect();
                shapes.dedup();
                let (middle, leaf) = ("middle test", "leaf middle test");
                assert_eq!(
                    shapes,
                    ["test", middle, leaf, middle, leaf, middle, "test"],
                    "{level:?} {attributes} {bytes}"
                );
            }
        }
    };
    alone(|_| {}, body);
}
