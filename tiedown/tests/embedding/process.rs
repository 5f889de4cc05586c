//! The JIT in a process that forks, is restricted or has another unwinder.

use std::alloc::Layout;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tiedown::{JitOptions, Storage};

use super::*;

/// A forked process that waits to be told to start.
struct Child(libc::pid_t, std::io::PipeWriter);

fn fork(body: impl FnOnce()) -> Child {
    let (mut start, signal) = std::io::pipe().unwrap();
    // SAFETY: the child uses only the JIT and the allocator, which both handle a fork.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            std::io::Read::read_exact(&mut start, &mut [0]).unwrap();
            libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into());
        }
        Child(child, signal)
    }
}

impl Child {
    #[track_caller]
    fn succeeds(mut self) {
        let mut status = -1;
        std::io::Write::write_all(&mut self.1, &[0]).unwrap();
        // SAFETY: it only writes the status.
        unsafe { libc::waitpid(self.0, &mut status, 0) };
        assert_eq!(status, 0);
    }
}

fn each_process_has_its_own_jit(options: JitOptions) {
    let jit = Jit::with_options(options).unwrap();
    let mut compiler = Compiler::new(&jit, &Pipeline::host(OptLevel::O0));
    let [seven, late] =
        ["seven", "late"].map(|name| jit.declare_data(name, Layout::new::<i64>(), Storage::Constant).unwrap());
    jit.define_data(seven, &[7], &[]).unwrap();
    let mut read = |data: Symbol| compiler.add(|b, _| b.load(Type::I64, data.into(), 0)).0;
    let (read_seven, read_late) = (read(seven), read(late));
    let all: Vec<_> = (0..600).map(|n| compiler.add(|b, x| b.add(x, n)).0).collect();
    let unchanged = || {
        assert!(all.iter().zip(0..).all(|(&f, n)| call(&jit, f, 1) == n + 1));
        assert_eq!([call(&jit, read_seven, 0), call(&jit, read_late, 0)], [7, 0]);
    };
    fork(|| {
        all.iter().for_each(|&f| _ = compiler.define(f, |b, x| b.mul(x, -1)));
        jit.define_data(late, &[9], &[]).unwrap();
        assert_eq!([call(&jit, all[5], 3), call(&jit, read_seven, 0), call(&jit, read_late, 0)], [-3, 7, 9]);
    })
    .succeeds();
    let (first, second) = (fork(unchanged), fork(unchanged));
    jit.define_data(late, &[8], &[]).unwrap();
    all.iter().chain([&read_seven, &seven]).for_each(|&symbol| jit.forget(symbol).unwrap());
    assert!((0..600).all(|n| call(&jit, compiler.add(|b, x| b.sub(x, n)).0, 0) == -n) && call(&jit, read_late, 0) == 8);
    first.succeeds();
    let third = fork(|| assert_eq!(call(&jit, read_late, 0), 8));
    drop((jit, compiler));
    second.succeeds();
    third.succeeds();
}

#[test]
fn a_fork_gives_each_process_its_own_jit() {
    let body = || {
        for gdb in [false, true] {
            each_process_has_its_own_jit(JitOptions { gdb, ..JitOptions::default() });
        }
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:tiedown"));
    };
    alone(|_| {}, body);
}

#[test]
fn a_fork_may_come_while_other_threads_run_and_define() {
    let body = || {
        let (jit, done) = (&Jit::new().unwrap(), &AtomicBool::new(false));
        let (started, start) = std::sync::mpsc::channel();
        let stuck = move |_: &Jit, _| {
            started.send(()).unwrap();
            loop {
                std::thread::park()
            }
        };
        let lazy = jit.declare_lazy("lazy", stuck).unwrap();
        let own = jit.clone();
        std::thread::spawn(move || call(&own, lazy, 0));
        start.recv().unwrap();
        std::thread::scope(|threads| {
            let churn = move |until: &dyn Fn(i64) -> bool| {
                let (mut compiler, f) =
                    (Compiler::new(jit, &Pipeline::host(OptLevel::O0)), jit.declare_anonymous().unwrap());
                for n in (0..).take_while(|&n| !until(n)) {
                    compiler.define(f, |b, x| b.add(x, n));
                    assert_eq!(call(jit, f, 1), n + 1);
                }
            };
            (0..2).for_each(|_| _ = threads.spawn(move || churn(&|_| done.load(SeqCst))));
            let forks = threads.spawn(move || (0..30).for_each(|_| fork(|| churn(&|n| n == 20)).succeeds())).join();
            done.store(true, SeqCst);
            forks.unwrap();
        });
        fork(|| assert!(panic_of(|| call(jit, lazy, 0)).contains("when the process forked"))).succeeds();
    };
    alone(|_| {}, body);
}

fn limit(resource: libc::__rlimit_resource_t, bytes: u64) {
    // SAFETY: it only reads the record.
    assert_eq!(unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) }, 0);
}

/// Filters this thread's system calls: one with this number fails if its third argument has all the bits of `mask`.
fn deny(number: libc::c_long, mask: libc::c_int) {
    let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let (load, equals) = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ);
    let mut steps = [
        step(load, 0, 0),
        step(equals, number as u32, 4),
        step(load, 32, 0),
        step(libc::BPF_ALU | libc::BPF_AND, mask as u32, 0),
        step(equals, mask as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the program is whole, and only this test's process is restricted.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program), 0);
    }
}

#[test]
fn it_works_where_no_page_may_become_executable_and_files_are_small() {
    let body = || {
        // These are systemd's rules for MemoryDenyWriteExecute.
        deny(libc::SYS_mprotect, libc::PROT_EXEC);
        deny(libc::SYS_mmap, libc::PROT_EXEC | libc::PROT_WRITE);
        each_process_has_its_own_jit(JitOptions::default());
        limit(libc::RLIMIT_FSIZE, 0);
        each_process_has_its_own_jit(JitOptions::default());
        let jit = Jit::with_options(JitOptions { perf_map: true, ..JitOptions::default() }).unwrap();
        assert_fails(define_with(&jit, jit.declare_anonymous().unwrap(), &unary(), |_| {}), "file too large");
        std::fs::remove_file(format!("/tmp/perf-{}.map", std::process::id())).unwrap();
    };
    alone(|_| {}, body);
}

#[test]
fn code_memory_is_reused_only_once_threads_have_been_serialised() {
    let body = || {
        let jit = Jit::with_options(JitOptions { code_bytes: 64 << 10, ..JitOptions::default() }).unwrap();
        let (mut compiler, f) = (Compiler::new(&jit, &Pipeline::host(OptLevel::O0)), jit.declare_anonymous().unwrap());
        let mut churn = || (0..2000).try_for_each(|n| compiler.try_define(f, |b, x| b.add(x, n)).map(drop));
        churn().unwrap();
        deny(libc::SYS_membarrier, 0);
        // On x86-64, taking a page away is the other means.
        if cfg!(target_arch = "x86_64") {
            churn().unwrap();
            deny(libc::SYS_mprotect, 0);
        }
        assert_fails(churn(), "out of code memory");
    };
    alone(|command| _ = command.env("MALLOC_ARENA_MAX", "1"), body);
}

#[test]
fn a_jit_takes_addresses_as_it_fills() {
    let body = || {
        limit(libc::RLIMIT_AS, 600 << 20);
        let jits: Vec<_> = (0..50).map(|_| Jit::new().unwrap()).collect();
        let data = |jit: &Jit, name, bytes| {
            jit.declare_data(name, std::alloc::Layout::array::<u8>(bytes).unwrap(), tiedown::Storage::Writable)
        };
        let large = |jit| data(jit, "a", 200 << 20).err();
        assert_eq!(jits.iter().find_map(large).unwrap().kind(), tiedown::ErrorKind::OutOfMemory);
        data(&jits[49], "b", 1 << 20).unwrap();

        // What perf is to see cannot grow.
        let profiled = || Jit::with_options(JitOptions { perf_map: true, ..JitOptions::default() });
        assert_fails(profiled(), &format!("the JIT's {} MiB of addresses", by_processor(896, 640)));
        assert_fails(profiled(), "lower `code_bytes` (256 MiB), `constant_bytes` (64 MiB) or `data_bytes` (256 MiB)");
    };
    alone(|_| {}, body);
}

#[test]
fn zero_data_takes_no_memory() {
    let text = "data @a size(200000000) writable { i8 1 }\ndata @b size(60000000) { }\nthread_data @c size(200000000) writable { }
        function @f(%x: i64) -> i64 {\n %p = thread_address @c\n %v:i64 = load %p\n ret %v\n}";
    let body = || {
        let (before, jit) = (resident_bytes(), Jit::new().unwrap());
        let f = load(&jit, OptLevel::O0, text).unwrap().find("f").unwrap();
        fork(|| {}).succeeds();
        define_with(&jit, jit.declare_anonymous().unwrap(), &unary(), |_| {}).unwrap();
        assert!(call(&jit, f, 0) == 0 && resident_bytes() < before + (20 << 20));
    };
    alone(|_| {}, body);
}

#[test]
fn the_perf_map_has_only_this_processs_functions() {
    let body = || {
        let path = format!("/tmp/perf-{}.map", std::process::id());
        std::fs::write(&path, "1000 10 stale\n").unwrap();
        let line = |_| {
            let jit = Jit::with_options(JitOptions { perf_map: true, ..JitOptions::default() }).unwrap();
            let f = define_with(&jit, jit.declare_anonymous().unwrap(), &unary(), |_| {}).unwrap();
            format!("{:x} {:x} test\n", f.start(), f.size())
        };
        let (expected, found) = ((0..2).map(line).collect::<String>(), std::fs::read_to_string(&path));
        std::fs::remove_file(path).unwrap();
        assert_eq!(found.unwrap(), expected);
    };
    alone(|_| {}, body);
}

/// Has the process unwind with this library.
fn preload(path: &'static str) -> impl FnOnce(&mut Command) {
    assert!(std::path::Path::new(path).exists(), "{path} is not installed");
    move |command| _ = command.env("LD_PRELOAD", path)
}

#[test]
#[ignore = "needs libunwind-19"]
fn llvms_unwinder_crosses_jit_frames() {
    let body = || {
        super::unwinding::a_panic_crosses_frames_of_every_size_also_in_reused_slots();
        super::unwinding::unwinding_restores_the_registers_of_a_jit_caller();
        super::faults::pads_that_pin_see_the_latest_value();
        super::lazy::a_collection_in_a_callback_updates_every_waiting_thread();
        let jit = Jit::new().unwrap();
        let text = "function @f() conv(preserve_all) {\n call @missing()\n ret\n}
            function @g(%x: i64) -> i64 {\n call @f() !conv(preserve_all)\n ret %x\n}";
        let g =
            jit.declare_function("missing").and_then(|_| load(&jit, OptLevel::O2, text)).unwrap().find("g").unwrap();
        assert!(panic_of(|| call(&jit, g, 0)).contains("not defined"));
    };
    alone(preload("/usr/lib/llvm-19/lib/libunwind.so.1"), body);
}

#[test]
#[ignore = "needs libunwind8"]
fn an_unwinder_that_cannot_learn_of_jit_frames_is_refused() {
    let body = || assert_fails(Jit::new(), "unwinds with /usr/lib/x86_64-linux-gnu/libunwind.so.8");
    alone(preload("/usr/lib/x86_64-linux-gnu/libunwind.so.8"), body);
}
