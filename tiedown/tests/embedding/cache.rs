//! Compiled code as bytes.

use tiedown::mir::Target;
use tiedown::mir::builder::Call;
use tiedown::{CompiledModule, cache, gc};

use super::*;

fn saved_module(level: OptLevel) -> Vec<u8> {
    let mut module = parse(
        "local data @table { @twice }
         data @count writable { i64 5 }
         local function @twice(%x: i64) -> i64 {\n %y = add %x, %x\n ret %y\n}
         function @test(%x: i64) -> i64 {
             %callee:ptr = load @table
             %size:i64 = call @labs(%x)
             %twice:i64 = call %callee(%size)
             %count:i64 = load @count
             %sum = add %twice, %count
             ret %sum
         }",
    );
    let functions = checked(level).compile_module(&module, Batch::default()).unwrap();
    // One tier keeps no IR.
    module.functions.retain(|_| level == OptLevel::O2);
    cache::save_module(&CompiledModule::new(&module, functions).unwrap(), b"key").unwrap()
}

fn restore(bytes: &[u8], key: &[u8], target: impl Target + 'static) -> Result<CompiledModule> {
    // SAFETY: the tests damage bytes, but forge none that would pass.
    unsafe { cache::restore_module(bytes, key, &(Arc::new(target) as _)) }
}

#[test]
fn a_module_loads_from_bytes_again_and_again() {
    for level in TIERS {
        let (bytes, jit) = (saved_module(level), Jit::new().unwrap());
        let module = restore(&bytes, b"key", Host::host()).unwrap();
        assert_eq!(cache::save_module(&module, b"key").unwrap(), bytes);
        for _ in 0..2 {
            let loaded = jit.load_compiled(&module).unwrap();
            assert_eq!(call(&jit, loaded.find("test").unwrap(), -20), 45);
            jit.unload(&loaded).unwrap();
        }
    }
}

#[test]
fn other_bytes_are_an_error() {
    let bytes = saved_module(OptLevel::O2);
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(
            restore(&changed, b"key", Host::host()).is_err() && restore(&bytes[..at], b"key", Host::host()).is_err()
        );
    }
    assert_fails(restore(&[&bytes[..], &[0]].concat(), b"key", Host::host()), "damaged");
    assert_fails(restore(&bytes, b"other", Host::host()), "another key");
    assert_fails(restore(&bytes, b"key", Host::baseline()), "another processor");
    assert_fails(restore(&bytes, b"key", tiedown::hexagon::Hexagon), &format!("is for {}", std::env::consts::ARCH));

    // The digest follows 13 bytes of name and version, and the build follows that.
    let mut other_build = bytes;
    other_build[29] ^= 1;
    let sum = cache::digest(&other_build[29..]);
    other_build[13..29].copy_from_slice(&sum);
    assert_fails(restore(&other_build, b"key", Host::host()), "another build");
}

#[test]
fn a_function_binds_its_symbols_by_name() {
    static NUMBERS: [i64; 2] = [100, 2000];
    extern "C-unwind" fn read_state(x: i64) -> i64 {
        let address = gc::walk(|stack| stack.frames().next().unwrap().unwrap().deopt_value(0).unwrap().bits);
        // SAFETY: it is one of the numbers.
        x + unsafe { *(address as *const i64) }
    }
    in_each_tier(|jit, compiler| {
        let state = jit.declare_host("state", NUMBERS.as_ptr().cast()).unwrap();
        let (read, f) = (jit.declare_host("read", read_state as _).unwrap(), jit.declare_function("f").unwrap());
        let b = &mut compiler.builder;
        b.start("f", f, &unary());
        let result = b.call_with(Call::new(read, &unary(), &[b.param(0)]).deopt(&[state.into()])).value();
        b.ret(&[result]);
        let (target, compiled) = (compiler.cx.target().clone(), compiler.cx.compile(b.finish().unwrap()).unwrap());
        let bytes = cache::save_function(jit, compiled, b"").unwrap();
        let unnamed = compiled.clone().with_symbol(jit.declare_anonymous().unwrap());
        assert_fails(cache::save_function(jit, &unnamed, b""), "no name leads to");
        assert_fails(restore(&bytes, b"", Host::host()), "is of a function");

        let other = Jit::new().unwrap();
        let f = other.declare_host("read", read_state as _).and(other.declare_function("f")).unwrap();
        // SAFETY: the bytes were just made.
        let restored = || unsafe { cache::restore_function(&other, &bytes, b"", &target) };
        assert_fails(restored(), "needs @state");
        other.declare_host("state", NUMBERS[1..].as_ptr().cast()).unwrap();
        other.install("f", &restored().unwrap()).unwrap();
        assert_eq!(call(&other, f, 1), 2001);
    });
}

fn memory_stays_flat(cycles: i64) {
    let body = || {
        let (module, jit, mut before) =
            (restore(&saved_module(OptLevel::O2), b"key", Host::host()).unwrap(), Jit::new().unwrap(), 0);
        for cycle in 0..cycles {
            let loaded = jit.load_compiled(&module).unwrap();
            assert_eq!(call(&jit, loaded.find("test").unwrap(), cycle), 2 * cycle + 5);
            jit.unload(&loaded).unwrap();
            before = if cycle == cycles / 10 { held_bytes() } else { before };
        }
        let after = held_bytes();
        assert!(after < before + (256 << 10), "from {before} to {after} bytes");
    };
    alone(|_| {}, body);
}

#[test]
fn loading_and_unloading_hold_memory_flat() {
    memory_stays_flat(repeats(20_000).max(3000));
}

#[test]
#[ignore = "slow"]
fn a_million_cycles_of_loading_and_unloading_hold_memory_flat() {
    memory_stays_flat(1_000_000);
}
