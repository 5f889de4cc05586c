//! Faults that continue, and the stack limit.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tiedown::gc;
use tiedown::mir::builder::Call;
use tiedown::mir::{TrapCode, VmField};
use tiedown::traps::{self, Cause};

use super::*;

/// The instructions of `@f` up to its first return.
pub fn hot_path(level: OptLevel, text: &str) -> Vec<String> {
    let (module, mut cx) = (parse(text), Context::new(&checked(level)));
    cx.compile(&module.functions[0]).unwrap_or_else(|error| panic!("{error}"));
    let listing = cx.assembly(&module.symbols).unwrap();
    let lines = listing
        .lines()
        .filter(|line| line.starts_with(' '))
        .map(|line| line.split(by_processor("#", "//")).next().unwrap());
    lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).take_while(|line| line != "ret").collect()
}

#[test]
fn a_null_check_by_fault_adds_no_instruction() {
    let checked = "function @f(%o: ref) -> i64 {
        %v:i64 = load %o, 8 !continue
        %f = faulted
        branch %f, null(1), ok(1000)
    ok:
        ret %v
    null: !cold
        %r:i64 = call @handler() deopt(%o)
        ret %r
    }";
    let lines = hot_path(OptLevel::O2, checked);
    // On AArch64 the result is due where the handler needs the object, so it is moved there.
    let (load, most) = by_processor(("mov rax, [rdi+8]", 1), ("[x0, #0x8]", 2));
    assert!(
        lines[0].ends_with(load) && lines.len() <= most && lines[1..].iter().all(|it| it.starts_with("mov")),
        "{lines:?}"
    );
    assert!(
        hot_path(OptLevel::O0, checked)
            .iter()
            .all(|line| !["test", "cmp", "tst", "cb", "tb"].iter().any(|it| line.starts_with(it)))
    );
}

#[test]
fn a_fault_deoptimises_with_its_state_and_may_collect() {
    static MOVED: i64 = 2000;
    extern "C-unwind" fn handler() -> i64 {
        gc::walk(|stack| {
            // SAFETY: the program only reads its one object.
            unsafe { stack.relocate(|_| &raw const MOVED as usize) }.unwrap();
            let frame = stack.frames().next().unwrap().unwrap();
            let [object, number] = [0, 1].map(|index| frame.deopt_value(index).unwrap().bits);
            // SAFETY: it is the object.
            unsafe { *(object as *const i64) + number as i64 }
        })
    }
    in_each_tier(|jit, compiler| {
        let handler = jit.declare_host("handler", handler as _).unwrap();
        let (f, _) = compiler.add(|b, x| {
            let object = b.bitcast(Type::REF, x);
            let (field, number) = (b.load(Type::REF, object, 0), b.load(Type::I64, object, 8));
            let value = b.load(Type::I64, field, 8);
            b.deoptimize_on_fault(Call::new(handler, &Signature::new(&[], &[Type::I64]), &[]).deopt(&[object, number]));
            b.add(value, number)
        });
        let last = [0, 30];
        let first = [last.as_ptr() as i64, 4];
        assert_eq!([&first, &last].map(|object| call(jit, f, object.as_ptr() as i64)), [34, 2030]);
    });
}

#[test]
fn a_store_that_faults_is_not_forwarded_to_a_load() {
    let text = "data @fixed { i64 5 }
    function @test(%x: i64) -> i64 {
        store %x, @fixed !continue
        %f = faulted
        %v:i64 = load @fixed
        %bit:i64 = zext %f
        %r = add %v, %bit
        ret %r
    }";
    for level in TIERS {
        let jit = Jit::new().unwrap();
        assert_eq!(call(&jit, load(&jit, level, text).unwrap().find("test").unwrap(), 100), 6);
    }
}

#[test]
fn the_stack_limit_stops_a_frame_before_it_is_made() {
    static LIMIT: AtomicUsize = AtomicUsize::new(0);
    static LOWEST: AtomicUsize = AtomicUsize::new(0);
    let code = TrapCode::new(6).unwrap();
    let sizes = [(8, false), (200, false), (3000, false), (40_000, false), (3000, true), (1 << 50, true)];
    in_each_tier(|jit, compiler| {
        let layout = std::alloc::Layout::new::<usize>();
        let near = jit.declare_data("near", layout, tiedown::Storage::Writable).unwrap();
        let [far, lowest] = [("far", &LIMIT), ("lowest", &LOWEST)]
            .map(|(name, at)| jit.declare_host(name, at.as_ptr().cast()).unwrap());
        let fields = [VmField::Symbol(near), VmField::Symbol(far), VmField::Pinned { register: 0, offset: -16 }];
        for (field, (bytes, is_dynamic)) in fields.into_iter().flat_map(|field| sizes.map(|size| (field, size))) {
            let f = jit.declare_anonymous().unwrap();
            compiler.define(f, |b, x| {
                b.pin_registers(1);
                b.limit_stack(field, code);
                let room = if is_dynamic { b.alloca(bytes, 8) } else { b.stack_object(bytes as u32, 8) };
                b.store(room, lowest.into(), 0);
                let inner = b.call(f, &unary(), &[x]).value();
                b.add(inner, x)
            });
            let (entry, _) = compiler.add(|b, x| {
                let (old, state) = (b.get_pinned(Type::PTR, 0), b.ptr_add(far.into(), 16));
                b.set_pinned(state, 0);
                let result = b.call(f, &unary(), &[x]).value();
                b.set_pinned(old, 0);
                result
            });
            let limit = traps::stack_limit(1 << 20).unwrap();
            LIMIT.store(limit, Relaxed);
            LOWEST.store(limit, Relaxed);
            // SAFETY: it is a word of data that no code is using.
            unsafe { jit.address(near).unwrap().cast::<usize>().cast_mut().write(limit) };
            assert_eq!(traps::catch(|| call(jit, entry, 1)).unwrap_err().cause, Cause::Trap(Some(code)));
            let left = LOWEST.load(Relaxed) as i64 - limit as i64;
            assert!((-256..bytes + 256).contains(&left), "{field:?}: {left} bytes are left for frames of {bytes}");
        }
    });
}
