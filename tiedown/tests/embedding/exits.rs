//! What JIT code leaves with the C library and with threads, when its module or JIT goes first.

use std::sync::{Mutex, mpsc};

use super::*;

static NOTES: Mutex<Vec<i64>> = Mutex::new(Vec::new());

fn notes() -> Vec<i64> {
    std::mem::take(&mut NOTES.lock().unwrap())
}

/// A JIT with a module that has these items, and a function `@test` with this body.
fn noting(items: &str, body: &str) -> (Jit, Loaded, Symbol) {
    extern "C" fn note(number: i64) {
        NOTES.lock().unwrap().push(number);
    }
    let jit = Jit::new().unwrap();
    jit.declare_host("note", note as _).unwrap();
    let text = format!(
        "import data @__dso_handle\n{items}
         function @one() {{\n call @note(i64 1)\n ret\n}}
         function @read(%p: ptr) {{\n %v:i64 = load %p\n call @note(%v)\n ret\n}}
         function @test(%x: i64) -> i64 {{\n {body}\n ret %x\n}}"
    );
    let loaded = load(&jit, OptLevel::O2, &text).unwrap_or_else(|error| panic!("{error}"));
    let test = loaded.find("test").unwrap();
    (jit, loaded, test)
}

type Job = Box<dyn FnOnce() + Send>;

/// A thread that outlives the jobs that it is given.
struct Worker(mpsc::Sender<Job>, std::thread::JoinHandle<()>);

impl Worker {
    fn new() -> Worker {
        let (sender, jobs) = mpsc::channel::<Job>();
        Worker(sender, std::thread::spawn(|| jobs.into_iter().for_each(|job| job())))
    }

    fn call(&self, jit: &Jit, f: Symbol, argument: i64) {
        let (jit, (done, finished)) = (jit.clone(), mpsc::channel());
        let job = move || {
            call(&jit, f, argument);
            drop(jit);
            done.send(()).unwrap();
        };
        self.0.send(Box::new(job)).unwrap();
        finished.recv().unwrap();
    }

    fn end(self) {
        drop(self.0);
        self.1.join().unwrap();
    }
}

#[test]
fn exit_handlers_run_when_their_module_or_jit_goes_and_never_again() {
    let items = "data @two { i64 2 }\ndata @three { i64 3 }\ndata @four { i64 4 }
        function @with_status(%status: i32, %p: ptr) {\n call @read(%p)\n ret\n}";
    let registers = "call @atexit(@one)
        call @__cxa_atexit(@read, @two, @__dso_handle)
        call @__cxa_atexit(@read, @three, ptr null)
        call @on_exit(@with_status, @four)
        call @at_quick_exit(@one)
        call @pthread_atfork(@one, @one, @one)";
    let body = || {
        let (jit, _, test) = noting(items, registers);
        call(&jit, test, 0);
        let clone = jit.clone();
        drop(jit);
        assert_eq!(notes(), []);
        drop(clone);
        assert_eq!(notes(), [4, 3, 2, 1]);

        let (jit, loaded, test) = noting(items, registers);
        let scope = jit.enter();
        call(&jit, test, 0);
        jit.unload(&loaded).unwrap();
        assert_eq!(notes(), []);
        drop(scope);
        assert_eq!(notes(), [4, 3, 2, 1]);

        // A handler that the JIT defines, and only when it is called.
        let (note, atexit) = (jit.find("note").unwrap(), jit.declare_import("atexit").unwrap());
        let lazy = jit.declare_lazy("lazy", move |jit, own| {
            let noted =
                |b: &mut Builder| _ = b.call(note, &Signature::new(&[Type::I64], &[]), &[b.constant(Type::I64, 5)]);
            define_with(jit, own, &Signature::default(), noted).map(drop)
        });
        let register =
            |b: &mut Builder| _ = b.call(atexit, &Signature::new(&[Type::PTR], &[]), &[lazy.unwrap().into()]);
        call(&jit, define_with(&jit, jit.declare_anonymous().unwrap(), &unary(), register).unwrap().symbol(), 0);
        drop((loaded, jit));
        assert_eq!(notes(), [5]);
        // SAFETY: the child does nothing.
        unsafe {
            if libc::fork() == 0 {
                libc::_exit(0);
            }
        }
        assert_eq!(notes(), []);
    };
    alone(|_| {}, body);
}

const LOCAL: &str = "thread_data @local size(1048576) writable { }\ndata @key size(4) align(4) writable { }";
const TOUCH: &str = "%p = thread_address @local\n memset %p, i8 1, i64 1048576\n store %x, %p";

#[test]
fn thread_locals_outlast_the_destructors_of_keys() {
    let sets = format!(
        "{TOUCH}\n call @pthread_key_create(@key, @again)\n %k:i32 = load @key\n call @pthread_setspecific(%k, %p)"
    );
    // It asks for every round that there is.
    let again = "function @again(%p: ptr) {
        %own = thread_address @local
        call @read(%p)
        call @read(%own)
        %k:i32 = load @key
        call @pthread_setspecific(%k, %p)
        ret
    }";
    let body = || {
        let ((jit, _, test), first, second) =
            (noting(&format!("{LOCAL}\n{again}"), &sets), Worker::new(), Worker::new());
        first.call(&jit, test, 42);
        first.end();
        assert_eq!(notes(), [42; 8]);
        second.call(&jit, test, 43);
        drop(jit);
        second.end();
        assert_eq!(notes(), []);
    };
    alone(|_| {}, body);
}

#[test]
fn a_threads_destructors_run_on_that_thread_also_after_the_jit_is_dropped() {
    let registers = format!("{TOUCH}\n call @atexit(@one)\n call @__cxa_thread_atexit(@read, %p, @__dso_handle)");
    let body = || {
        let ((jit, _, test), worker) = (noting(LOCAL, &registers), Worker::new());
        worker.call(&jit, test, 20);
        call(&jit, test, 30);
        drop(jit);
        assert_eq!(notes(), [30]);
        let (jit, _, test) = noting(LOCAL, &registers);
        worker.call(&jit, test, 40);
        assert_eq!(notes(), [20, 1, 1]);
        worker.end();
        drop(jit);
        assert_eq!(notes(), [40, 1]);
    };
    alone(|_| {}, body);
}

#[test]
fn copies_of_thread_locals_go_with_their_jit_or_their_thread() {
    let body = || {
        let (before, worker) = (resident_bytes(), Worker::new());
        for _ in 0..100 {
            let (jit, _, test) = noting(LOCAL, TOUCH);
            worker.call(&jit, test, 0);
        }
        let (jit, _, test) = noting(LOCAL, TOUCH);
        for _ in 0..100 {
            let brief = Worker::new();
            brief.call(&jit, test, 0);
            brief.end();
        }
        assert!(resident_bytes() < before + (30 << 20), "{} bytes more", resident_bytes() - before);
    };
    alone(|_| {}, body);
}
