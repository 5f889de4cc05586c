//! `tiedown run`: loads a program into this process and becomes it.
// Calling the program is the point.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

use tiedown::gc::Compression;
use tiedown::mir::{Conv, Data, Linkage, Module, Reach, Symbol};
use tiedown::{Compiled, Error, Jit, JitOptions, Loaded, Stats};

use crate::args::Run;
use crate::input::{Input, Text};
use crate::job::{Job, stats_json};
use crate::output::write_all;
use crate::{Failure, cache};

/// `main`, and also a constructor: the C library passes those the same arguments.
type Main = unsafe extern "C-unwind" fn(c_int, *mut *mut c_char, *mut *mut c_char) -> c_int;

unsafe extern "C" {
    static environ: *mut *mut c_char;
}

static DESTRUCTORS: OnceLock<Vec<Main>> = OnceLock::new();

pub fn run(args: &Run) -> Result<(), Failure> {
    let (text, began) = (Text::read(&args.source.file)?, Instant::now());
    let entry = args.cache.as_ref().map(|directory| cache::Entry::new(directory, &text.contents, args)).transpose()?;
    // Whatever keeps cached code from loading is reported better with the text at hand.
    if let Some(cached) = entry.as_ref().and_then(cache::Entry::find)
        && let (module, functions) = (cached.outline(), cached.functions())
        && let Ok(program) = load(args, module, functions, |jit| jit.load_compiled_program(&cached))
    {
        module.warnings.iter().for_each(|warning| cache::warn(format!("{}: {warning}", text.name)));
        let stats = Stats {
            functions: functions.len() as _,
            code_bytes: functions.iter().map(|f| f.code.bytes.len()).sum::<usize>() as _,
            stack_map_bytes: functions.iter().map(|f| f.stack_maps.as_bytes().len()).sum::<usize>() as _,
            ..Stats::default()
        };
        write_stats(args, Some(stats_json(&stats, Duration::ZERO, began.elapsed())))?;
        drop((text, cached));
        return start(&program, args);
    }
    let search_time = began.elapsed();
    let mut input = Input::parse(text, &args.source.file, Some(std::env::consts::ARCH))?;
    input.check_time += search_time;
    check_main(&input.module).map_err(|error| input.report(error))?;
    let mut job = Job::standard(input, &args.source, &args.build, args.cpu)?;
    job.inline(true)?;
    let mut functions = job.each(|cx, f, _| cx.compile(f).cloned())?;
    let module = &job.input.module;
    let program = load(args, module, &functions, |jit| jit.load_program(module, &functions));
    let program = program.map_err(|error| job.input.report(error))?;
    if let Some(entry) = entry {
        entry.keep(module, std::mem::take(&mut functions));
    }
    write_stats(args, job.stats())?;
    drop((job, functions));
    start(&program, args)
}

fn write_stats(args: &Run, stats: Option<String>) -> Result<(), Failure> {
    args.build.stats.as_ref().zip(stats).map_or(Ok(()), |(path, stats)| write_all(&[(path, stats.as_bytes())]))
}

struct Program {
    jit: Jit,
    loaded: Loaded,
    /// Whether `main` returns one.
    has_status: bool,
}

/// Loads the libraries, and has `put` load the program into a JIT of its size.
fn load(
    args: &Run,
    module: &Module,
    functions: &[Compiled],
    put: impl FnOnce(&Jit) -> tiedown::Result<Loaded>,
) -> tiedown::Result<Program> {
    // The program expects these as C leaves them, not as Rust's runtime does. Loading may install Tiedown's handler.
    static DEFAULTS: Once = Once::new();
    // SAFETY: it installs no handler.
    DEFAULTS.call_once(|| {
        [libc::SIGSEGV, libc::SIGBUS].into_iter().for_each(|it| _ = unsafe { libc::signal(it, libc::SIG_DFL) })
    });
    let runtime = needs_cpp_runtime(module).then(|| "libstdc++.so.6".into());
    for library in args.load.iter().cloned().map(library_path).chain(runtime) {
        // SAFETY: the user asked to run this code.
        unsafe { tiedown::load_library(library) }?;
    }
    let options = JitOptions { perf_map: args.perf, gdb: args.gdb, ..limits_for(module, functions) };
    let mebibytes = (options.code_bytes + options.constant_bytes + options.data_bytes) >> 20;
    if mebibytes >= 2048 {
        let message = format!("its code and data need {mebibytes} MiB, and only a program under 2 GiB can be run");
        return Err(Error::misuse(message));
    }
    let (jit, main) = (Jit::with_options(options)?, module.symbols.find("main"));
    // The command has no collector, so nothing depends on how the program really compresses.
    jit.set_compression(Compression { base: 0, shift: 0 })?;
    let main = functions.iter().find(|f| Some(f.symbol) == main).and_then(Compiled::interface);
    Ok(Program { loaded: put(&jit)?, jit, has_status: main.is_some_and(|main| !main.signature.results.is_empty()) })
}

/// The loader never looks in the current folder, where a bare file name most likely is.
fn library_path(name: std::ffi::OsString) -> std::ffi::OsString {
    std::fs::canonicalize(&name).ok().filter(|path| path.is_file()).map_or(name, Into::into)
}

/// Checks that the C library could call `main`.
fn check_main(module: &Module) -> tiedown::Result<()> {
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
    Ok(())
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

fn start(Program { jit, loaded, has_status }: &Program, args: &Run) -> Result<(), Failure> {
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
        // Rust's runtime ignores it, and C's does not.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        for constructor in constructors {
            constructor(argc, argv, environ);
        }
        let status = main(argc, argv, environ);
        libc::exit(if *has_status { status } else { 0 })
    }
}
