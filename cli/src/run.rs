//! `tiedown run`: loads a program into this process and becomes it.
// Calling the program is the point.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use tiedown::mir::{Conv, Data, Linkage, Module, Reach, Symbol};
use tiedown::{Compiled, Error, Jit, JitOptions, Loaded};

use crate::Failure;
use crate::args::Run;
use crate::input::Input;
use crate::job::Job;
use crate::output::write_all;

/// `main`, and also a constructor: the C library passes those the same arguments.
type Main = unsafe extern "C-unwind" fn(c_int, *mut *mut c_char, *mut *mut c_char) -> c_int;

unsafe extern "C" {
    static environ: *mut *mut c_char;
}

static DESTRUCTORS: OnceLock<Vec<Main>> = OnceLock::new();

pub fn run(args: &Run) -> Result<(), Failure> {
    let input = Input::read(&args.source.file, Some("x86_64"))?;
    let has_status = check_main(&input.module).map_err(|error| input.report(error))?;
    let mut job = Job::standard(input, &args.source, &args.build, args.cpu)?;
    job.inline(true)?;
    let functions = job.each(|cx, f, _| cx.compile(f).cloned())?;
    let module = &job.input.module;
    let runtime = needs_cpp_runtime(module).then(|| "libstdc++.so.6".into());
    for library in args.load.iter().cloned().map(library_path).chain(runtime) {
        // SAFETY: the user asked to run this code.
        unsafe { tiedown::load_library(library) }?;
    }
    let options = JitOptions { perf_map: args.perf, gdb: args.gdb, ..limits_for(module, &functions) };
    let mebibytes = (options.code_bytes + options.constant_bytes + options.data_bytes) >> 20;
    if mebibytes >= 2048 {
        let message = format!("its code and data need {mebibytes} MiB, and only a program under 2 GiB can be run");
        return Err(job.input.report(Error::misuse(message)));
    }
    let jit = Jit::with_options(options).map_err(|error| job.input.report(error))?;
    let loaded = jit.load_program(module, &functions).map_err(|error| job.input.report(error))?;
    if let Some((path, stats)) = args.build.stats.as_ref().zip(job.stats()) {
        write_all(&[(path, stats.as_bytes())])?;
    }
    drop((job, functions));
    start(&jit, &loaded, args, has_status)
}

/// The loader never looks in the current folder, where a bare file name most likely is.
fn library_path(name: std::ffi::OsString) -> std::ffi::OsString {
    std::fs::canonicalize(&name).ok().filter(|path| path.is_file()).map_or(name, Into::into)
}

/// Checks that the C library could call `main`, and gives whether it returns a status.
fn check_main(module: &Module) -> tiedown::Result<bool> {
    let symbol = module.symbols.find("main");
    let main = module.functions.iter().find(|f| Some(f.symbol) == symbol);
    let main = main.ok_or_else(|| Error::link("there is no function @main to run"))?;
    let signature = &main.signature;
    let mut types = signature.params.iter().map(|param| param.ty).chain(signature.results.iter().copied());
    let counts_fit = signature.params.len() <= 3 && signature.results.len() <= 1;
    if signature.conv != Conv::C || !counts_fit || types.any(|ty| ty.is_float() || ty.is_vector()) {
        let message = "it must be a C function that takes at most argc, argv and envp, and gives an integer or nothing";
        return Err(Error::misuse(message).in_function(main));
    }
    Ok(!signature.results.is_empty())
}

/// Whether the program imports something of C++. Rust mangles names alike, but ends them with a hash.
fn needs_cpp_runtime(module: &Module) -> bool {
    let is_rust = |name: &str| name.len().checked_sub(20).and_then(|at| name.get(at..at + 3)) == Some("17h");
    let is_cpp = |name: &str| ["_Z", "__gxx_", "__cxa_"].iter().any(|start| name.starts_with(start)) && !is_rust(name);
    module.symbols.iter().any(|(_, data)| data.linkage == Linkage::Import && is_cpp(&data.name))
}

/// Limits that just hold the program, so that it also runs where address space is capped.
fn limits_for(module: &Module, functions: &[Compiled]) -> JitOptions {
    let slack = 4 << 20;
    // A thread-local has only two words there, and a named section is writable if any part of it is.
    let data = |writable| {
        let bytes = |data: &Data| match data.symbol.reach() {
            Reach::Thread => 16,
            _ if data.writable == writable || writable && data.section.is_some() => {
                data.size as usize + data.align as usize
            }
            _ => 0,
        };
        module.data.iter().map(bytes).sum::<usize>() + slack
    };
    // Slabs may be half empty, and a function's unwind information may call for a larger slot than its code.
    let code =
        functions.iter().map(|f| 3 * (f.code.bytes.len() + 32 * f.code.unwind.len() + 64 + f.code.align as usize));
    let code_bytes = (code.sum::<usize>() + 64 * module.symbols.iter().len() + slack).min(1 << 30);
    JitOptions { code_bytes, constant_bytes: data(false), data_bytes: data(true), ..JitOptions::default() }
}

fn start(jit: &Jit, loaded: &Loaded, args: &Run, has_status: bool) -> Result<(), Failure> {
    extern "C" fn run_destructors() {
        for destructor in DESTRUCTORS.get().into_iter().flatten() {
            // SAFETY: as below. They take no arguments, and C ignores spare ones.
            unsafe { destructor(0, std::ptr::null_mut(), std::ptr::null_mut()) };
        }
    }
    let words = [args.source.file.as_os_str()].into_iter().chain(args.args.iter().map(|arg| arg.as_os_str()));
    let word = |word: &std::ffi::OsStr| CString::new(word.as_bytes()).unwrap_or_default().into_raw();
    let argv = Vec::leak(words.map(word).chain([std::ptr::null_mut()]).collect());
    let (argc, argv, scope) = (argv.len() as c_int - 1, argv.as_mut_ptr(), jit.enter());
    // SAFETY: the user asked to run this code. The scope never closes, since the process ends within it.
    unsafe {
        let get = |symbol: &Symbol| scope.get::<Main>(*symbol).map(|entry| *entry);
        let all = |symbols: &[Symbol]| symbols.iter().map(get).collect::<tiedown::Result<Vec<_>>>();
        let (constructors, destructors) = (all(loaded.constructors())?, all(loaded.destructors())?);
        let main = get(&loaded.find("main").expect("it was checked"))?;
        DESTRUCTORS.get_or_init(|| destructors);
        // Registered first, they run after every handler that the program registers.
        libc::atexit(run_destructors);
        // The program expects signals as C leaves them, not as Rust's runtime does.
        for signal in [libc::SIGPIPE, libc::SIGSEGV, libc::SIGBUS] {
            libc::signal(signal, libc::SIG_DFL);
        }
        for constructor in constructors {
            constructor(argc, argv, environ);
        }
        let status = main(argc, argv, environ);
        libc::exit(if has_status { status } else { 0 })
    }
}
