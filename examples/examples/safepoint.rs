//! An object moves during a call, and the compiled code follows it, with a pointer into its middle.

use tiedown::mir::builder::Builder;
use tiedown::mir::{Signature, Type};
use tiedown::{Context, Jit, OptLevel, Pipeline, gc};

type Object = [i64; 4];

/// The whole collector: it moves the one object that the stack refers to, and ruins the old copy.
extern "C-unwind" fn collect(new_home: *mut Object) {
    let mut old_home = std::ptr::null_mut::<Object>();
    // SAFETY: every root refers to the one object, which is in its new home before the code goes on.
    unsafe {
        let forward = |old| {
            old_home = old as *mut Object;
            new_home as usize
        };
        gc::walk(|stack| stack.relocate(forward)).expect("every frame has unwind information");
        *new_home = old_home.replace([-1; 4]);
    }
}

fn main() -> tiedown::Result<()> {
    let jit = Jit::new()?;
    let (read, collect) = (jit.declare_function("read")?, jit.declare_host("collect", collect as *const ())?);

    let mut b = Builder::new(Type::I64);
    b.start("read", read, &Signature::new(&[Type::REF, Type::I64, Type::PTR], &[Type::I64]));
    let field = b.ptr_add(b.param(0), b.param(1));
    let before = b.load(Type::I64, field, 0);
    // Every call is a safepoint. Nothing else needs saying: `field` is a `ref`, and Tiedown finds its base.
    b.call(collect, &Signature::new(&[Type::PTR], &[]), &[b.param(2)]);
    let after = b.load(Type::I64, field, 0);
    let sum = b.add(before, after);
    b.ret(&[sum]);
    jit.define(&mut Context::new(&Pipeline::host(OptLevel::O2)), b.finish()?)?;

    let (mut old, mut new, scope) = ([10, 20, 21, 40], [0; 4], jit.enter());
    // SAFETY: this is the signature that the function was built with.
    let read = unsafe { scope.get::<extern "C-unwind" fn(*mut Object, i64, *mut Object) -> i64>(read) }?;
    let sum = read(&mut old, 16, &mut new);
    println!("the sum is {sum}; the object went from {old:?} to {new:?}");
    assert_eq!((sum, old), (42, [-1; 4]));
    Ok(())
}
