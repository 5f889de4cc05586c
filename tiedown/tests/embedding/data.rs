//! Data, thread-locals and whole modules.

use std::alloc::Layout;

use tiedown::mir::DataReloc;
use tiedown::{JitOptions, Storage};

use super::*;

#[test]
fn data_holds_bytes_and_addresses() {
    in_each_tier(|jit, compiler| {
        let counter = jit.declare_data("counter", Layout::new::<i64>(), Storage::Writable).unwrap();
        let table = jit.declare_data("table", Layout::from_size_align(16, 256).unwrap(), Storage::Constant).unwrap();
        let triple = jit.declare_function("triple").unwrap();
        let pointer = DataReloc { offset: 8, symbol: triple, label: None, addend: 0, relative: false };
        assert_fails(jit.define_data(table, &[0; 17], &[]), "@table has contents past its 16 bytes");
        assert_fails(jit.define_data(table, &[], &[DataReloc { offset: 9, ..pointer }]), "past its 16 bytes");
        jit.define_data(table, &7i64.to_le_bytes(), &[pointer]).unwrap();
        assert_fails(jit.define_data(table, &[], &[]), "@table is already defined");
        compiler.define(triple, |b, x| b.mul(x, 3));
        let (f, _) = compiler.add(|b, _| {
            let (seven, callee) = (b.load(Type::I64, table.into(), 0), b.load(Type::PTR, table.into(), 8));
            let (step, count) = (b.call(callee, &unary(), &[seven]).value(), b.load(Type::I64, counter.into(), 0));
            let sum = b.add(count, step);
            b.store(sum, counter.into(), 0);
            sum
        });
        assert_eq!([call(jit, f, 0), call(jit, f, 0)], [21, 42]);
        // SAFETY: it is an i64 that nothing is writing.
        assert_eq!(unsafe { *jit.address(counter).unwrap().cast::<i64>() }, 42);
        assert_eq!(jit.address(table).unwrap() as usize % 256, 0);
    });
}

#[test]
fn running_out_of_data_memory_is_an_error() {
    let jit = Jit::with_options(JitOptions { data_bytes: 4096, ..JitOptions::default() }).unwrap();
    assert_fails(jit.declare_data("big", Layout::new::<[u8; 4097]>(), Storage::Writable), "@big: out of data memory");
    jit.declare_data("big", Layout::new::<[u8; 4096]>(), Storage::Writable).unwrap();
    assert_fails(Jit::with_options(JitOptions { data_bytes: usize::MAX, ..JitOptions::default() }), "under 2 GiB");
}

#[test]
fn each_thread_has_its_own_thread_locals() {
    in_each_tier(|jit, compiler| {
        let local = jit.declare_data("local", Layout::new::<i64>(), Storage::Thread).unwrap();
        jit.define_data(local, &[100], &[]).unwrap();
        let (bump, _) = compiler.add(|b, x| {
            let address = b.thread_address(local);
            let old = b.load(Type::I64, address, 0);
            let new = b.add(old, x);
            b.store(new, address, 0);
            new
        });
        assert_eq!(call(jit, bump, 1), 101);
        assert_eq!(std::thread::scope(|threads| threads.spawn(|| call(jit, bump, 5)).join().unwrap()), 105);
        assert_eq!(call(jit, bump, 1), 102);
        assert_fails(jit.address(local), "thread-local");
    });
}

const LIBRARY: &str = r#"
weak data @shared { i64 1 }
local data @private { i64 20 }
weak_import function @absent
function @also = @read
function @read(%x: i64) -> i64 {
    %a:i64 = load @shared
    %b:i64 = load @private
    %c:i64 = bitcast @absent
    %d = add %a, %b
    %e = add %d, %c
    ret %e
}
"#;

const CLIENT: &str = r#"
weak data @shared { i64 2 }
local data @private { i64 300 }
local data @steps { @client&double, @client&negate }
constructor @client
constructor @early priority(1)
destructor @early priority(1)
destructor @client
function @early() {
    ret
}
function @client(%x: i64) -> i64 {
    %a:i64 = call @also(%x)
    %b:i64 = load @shared
    %c:i64 = load @private
    %d = add %a, %b
    %sum = add %d, %c
    %offset = mul %x, 8
    %entry = ptr_add @steps, %offset
    %step:ptr = load %entry
    indirect_br %step, {double, negate}
double:
    %wide:i128 = sext %sum
    %half:i128 = sdiv %wide, %wide
    %one:i64 = trunc %half
    %doubled = shl %sum, %one
    ret %doubled
negate:
    %negated = sub i64 0, %sum
    ret %negated
}
"#;

#[test]
fn modules_link_as_shared_libraries_do() {
    for level in TIERS {
        let jit = Jit::new().unwrap();
        assert_fails(load(&jit, level, CLIENT), "@also is used, but neither the module nor the process has it");
        assert_eq!(jit.find("client"), None);
        load(&jit, level, LIBRARY).unwrap();
        let loaded = load(&jit, level, CLIENT).unwrap();
        let [client, early] = ["client", "early"].map(|name| jit.find(name).unwrap());
        assert_eq!([call(&jit, client, 0), call(&jit, client, 1)], [644, -322]);
        assert_eq!((loaded.constructors(), loaded.destructors()), (&[early, client][..], &[client, early][..]));
        assert!(loaded.find("private").is_some() && jit.find("private").is_none());
        assert_fails(load(&jit, level, LIBRARY), "is already declared");
    }
}

#[test]
fn code_for_another_target_or_module_is_refused() {
    let text = "function @f() {\n ret\n}";
    let hexagon = tiedown::target("hexagon").unwrap();
    let module = parse_module(text, &[&*hexagon]).unwrap();
    assert_fails(
        checked(OptLevel::O2).compile_module(&module, Batch::default()),
        &format!("is for hexagon, not for {}", std::env::consts::ARCH),
    );
    assert_fails(Context::new(&checked(OptLevel::O2)).compile(&module.functions[0]), std::env::consts::ARCH);
    assert_fails(Jit::new().unwrap().load(&parse(text), &[]), "not that of the module's functions");
}

#[test]
fn data_is_never_written_under_code_that_may_be_using_it() {
    in_each_tier(|jit, compiler| {
        let declare = |name, storage| jit.declare_data(name, Layout::new::<i64>(), storage).unwrap();
        let [idle, read, outer, inner, known] =
            ["idle", "read", "outer", "inner", "known"].map(|name| declare(name, Storage::Constant));
        let (scope, in_use) = (jit.enter(), "code may be using it");
        let mut reader = |data: Symbol| compiler.add(|b, _| b.load(Type::I64, data.into(), 0)).0;
        let [of_idle, of_read, of_outer] = [idle, read, outer].map(&mut reader);
        let (caller, _) = compiler.add(|b, x| b.call(of_read, &unary(), &[x]).value());

        assert_eq!(call(jit, caller, 0), 0);
        assert_fails(jit.define_data(read, &[1], &[]), in_use);
        jit.address(of_idle).and(jit.define_data(idle, &[2], &[])).unwrap();
        assert_eq!(call(jit, of_idle, 0), 2);
        jit.define_data(outer, &[], &[DataReloc { offset: 0, symbol: inner, label: None, addend: 0, relative: false }])
            .unwrap();
        call(jit, of_outer, 0);
        assert_fails(jit.define_data(inner, &[3], &[]), in_use);
        assert_fails(jit.address(known).and(jit.define_data(known, &[4], &[])), in_use);
        drop(scope);
        jit.define_data(read, &[5], &[]).unwrap();
        assert_eq!(call(jit, caller, 0), 5);

        let local = declare("local", Storage::Thread);
        let (touch, _) = compiler.add(|b, _| {
            let address = b.thread_address(local);
            b.load(Type::I64, address, 0)
        });
        call(jit, touch, 0);
        assert_fails(jit.define_data(local, &[6], &[]), in_use);
    });
}
