//! Giving back modules, data, host symbols and stubs.

use std::alloc::Layout;

use tiedown::mir::DataReloc;
use tiedown::mir::builder::Call;
use tiedown::{JitOptions, Storage};

use super::stress::LIVE;
use super::*;

fn small() -> Jit {
    let options =
        JitOptions { code_bytes: 1 << 20, constant_bytes: 64 << 10, data_bytes: 64 << 10, ..JitOptions::default() };
    Jit::with_options(options).unwrap()
}

fn pointer_to(symbol: Symbol) -> [DataReloc; 1] {
    [DataReloc { offset: 0, symbol, label: None, addend: 0, relative: false }]
}

/// Expects `cycle` to leave nothing behind.
#[track_caller]
fn assert_flat(jit: &Jit, cycles: i64, mut cycle: impl FnMut(i64)) {
    let cycles = repeats(cycles).max(3000);
    (0..3000).for_each(&mut cycle);
    let (allocated, code) = (LIVE.get(), jit.code_bytes());
    (0..cycles).for_each(cycle);
    let grown = (LIVE.get() - allocated, jit.code_bytes().saturating_sub(code));
    assert!(grown.0 < 2 * cycles.max(10_000) as isize && grown.1 < 1024, "{grown:?} bytes more");
}

const COUNTER: &str = "data @count size(4000) writable { i64 40 }
    data @pointer { @count }
    thread_data @local writable { i64 1 }
    function @bump(%x: i64) -> i64 {
        %p:ptr = load @pointer
        %old:i64 = load %p
        %rest:i64 = load %p, 3992
        %l = thread_address @local
        %one:i64 = load %l
        %size:i64 = call @labs(%x)
        %a = add %old, %rest
        %b = add %a, %one
        %new = add %b, %size
        store %new, %p
        store %new, %p, 3992
        store %new, %l
        ret %new
    }";

#[test]
fn loading_and_unloading_hold_memory_flat_and_start_afresh() {
    let (jit, module) = (small(), parse(COUNTER));
    let functions = checked(OptLevel::O2).compile_module(&module, Batch::default()).unwrap();
    let broken = parse(&format!("{COUNTER}\ndata @dangling {{ @absent }}"));
    let broken = (&broken, checked(OptLevel::O2).compile_module(&broken, Batch::default()).unwrap());
    assert_flat(&jit, 20_000, |_| {
        let loaded = jit.load(&module, &functions).unwrap();
        let bump = jit.find("bump").unwrap();
        assert_eq!(call(&jit, bump, -1), 42);
        jit.unload(&loaded).unwrap();
        assert!(jit.find("bump").is_none() && jit.address(bump).is_err() && jit.unload(&loaded).is_err());
        assert_fails(jit.load(broken.0, &broken.1), "@absent is used");
    });
}

#[test]
fn a_module_stays_while_anything_refers_to_it() {
    in_each_tier(|jit, compiler| {
        let loaded = load(jit, OptLevel::O0, COUNTER).unwrap();
        let (bump, scope) = (loaded.find("bump").unwrap(), jit.enter());
        assert_fails(jit.forget(bump), "@bump is part of a module");
        assert_fails(Jit::new().unwrap().unload(&loaded), "not loaded in this JIT");

        let client = load(jit, OptLevel::O0, "import function @bump\ndata @table { @bump }").unwrap();
        assert_fails(jit.unload(&loaded), "while the module of @table refers to it");
        jit.unload(&client).unwrap();

        let data = jit.declare_data("data", Layout::new::<usize>(), Storage::Constant).unwrap();
        jit.define_data(data, &[], &pointer_to(bump)).unwrap();
        assert_fails(jit.unload(&loaded), "while @data refers to it");
        let (reader, _) = compiler.add(|b, _| b.load(Type::I64, data.into(), 0));
        jit.forget(data).unwrap();
        assert_fails(jit.unload(&loaded), "forgotten data that is in use");
        jit.forget(reader).unwrap();
        drop(scope);

        let (_, site) = compiler.add(|b, x| b.call_with(Call::new(bump, &unary(), &[x]).patchable()).value());
        assert_fails(jit.unload(&loaded), "while @<anonymous> refers to it");
        jit.patch(&site, 0, jit.declare_import("labs").unwrap()).unwrap();

        let scope = jit.enter();
        // SAFETY: that is its type.
        let pointer = unsafe { scope.get::<Unary>(bump) }.unwrap();
        jit.unload(&loaded).unwrap();
        drop(loaded);
        load(jit, OptLevel::O0, &COUNTER.replace("40 }", "0 }")).unwrap();
        assert_eq!(pointer(1), 42);
    });
}

#[test]
fn forgotten_data_goes_with_the_code_that_uses_it_even_in_a_cycle() {
    let jit = small();
    let (mut compiler, f) = (Compiler::new(&jit, &Pipeline::host(OptLevel::O0)), jit.declare_anonymous().unwrap());
    assert_flat(&jit, 10_000, |n| {
        let declare = |name, storage| jit.declare_data(name, Layout::new::<[i64; 500]>(), storage).unwrap();
        let (first, second) = (declare("first", Storage::Constant), declare("second", Storage::Writable));
        let host = jit.declare_host("host", libc::labs as _).unwrap();
        jit.define_data(first, &[], &pointer_to(second)).unwrap();
        jit.define_data(second, [0, n].map(i64::to_le_bytes).as_flattened(), &pointer_to(first)).unwrap();
        compiler.define(f, |b, _| {
            let second = b.load(Type::PTR, first.into(), 0);
            let number = b.load(Type::I64, second, 8);
            b.call(host, &unary(), &[number]).value()
        });
        [first, second, host].into_iter().for_each(|symbol| jit.forget(symbol).unwrap());
        assert_eq!(call(&jit, f, 0), n);
    });
}

#[test]
fn a_runtime_in_one_scope_leaks_nothing_by_patching_or_forgetting() {
    let jit = small();
    let (mut compiler, _scope) = (Compiler::new(&jit, &Pipeline::host(OptLevel::O0)), jit.enter());
    let targets = [1, 2].map(|n| compiler.add(|b, x| b.add(x, n)).0);
    let (f, site) = compiler.add(|b, x| b.call_with(Call::new(targets[0], &unary(), &[x]).patchable()).value());
    assert_flat(&jit, 200_000, |n| jit.patch(&site, 0, targets[n as usize % 2]).unwrap());
    assert_flat(&jit, 10_000, |n| {
        let (target, _) = compiler.add(|b, x| b.add(x, n));
        jit.patch(&site, 0, target).unwrap();
        assert_eq!(call(&jit, f, 1), n + 1);
        jit.forget(target).unwrap();
        // SAFETY: nothing is running.
        unsafe { jit.reclaim(|_| false) };
    });
}

#[test]
fn a_final_function_is_called_directly_and_stays_for_its_callers() {
    in_each_tier(|jit, compiler| {
        let (callee, code) = compiler.add(|b, x| b.add(x, 1));
        jit.make_final(callee).unwrap();
        let (caller, function) = compiler.add(|b, x| b.call(callee, &unary(), &[x]).value());
        // SAFETY: the handle keeps the code.
        let bytes = unsafe { std::slice::from_raw_parts(function.start() as *const u8, function.size()) };
        let call_from = |at: usize| {
            let distance = code.start().wrapping_sub(at) as u32;
            let (call, bl) = (distance.wrapping_sub(5).to_le_bytes(), 0x9400_0000 | distance << 4 >> 6);
            by_processor([&[0xe8], &call[..]].concat(), bl.to_le_bytes().to_vec())
        };
        assert!((0..bytes.len()).any(|at| bytes[at..].starts_with(&call_from(function.start() + at))));
        assert_fails(compiler.try_define(callee, |_, x| x), "is final");
        assert_fails(jit.free(callee), "is final");
        drop(code);
        jit.forget(callee).unwrap();
        assert_eq!(call(jit, caller, 1), 2);
    });
}

#[test]
fn a_long_chain_of_final_functions_is_dropped_on_a_small_stack() {
    let work = || {
        let jit = Jit::new().unwrap();
        let mut compiler = Compiler::new(&jit, &Pipeline::host(OptLevel::O0));
        (0..repeats(20_000).max(5000)).fold(jit.declare_import("labs").unwrap(), |callee, _| {
            let (f, _) = compiler.add(|b, x| b.call(callee, &unary(), &[x]).value());
            jit.make_final(f).map(|()| f).unwrap()
        });
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
}
