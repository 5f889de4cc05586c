//! Builds a function with a loop, compiles it, and calls it.

use tiedown::mir::builder::Builder;
use tiedown::mir::{IntCond, Signature, Type};
use tiedown::{Context, Jit, OptLevel, Pipeline};

fn main() -> tiedown::Result<()> {
    let jit = Jit::new()?;
    let gcd = jit.declare_function("gcd")?;

    let mut b = Builder::new(Type::I64);
    b.start("gcd", gcd, &Signature::new(&[Type::I64, Type::I64], &[Type::I64]));
    let (head, body, done) = (b.block(), b.block(), b.block());
    // Variables can be assigned again. The builder makes the phis.
    let (larger, smaller) = (b.variable(Type::I64), b.variable(Type::I64));
    b.set(larger, b.param(0));
    b.set(smaller, b.param(1));
    b.jump(head);

    b.switch_to(head);
    let (x, y) = (b.get(larger), b.get(smaller));
    let finished = b.icmp(IntCond::Eq, y, 0);
    b.branch(finished, done, body);

    b.switch_to(body);
    let rest = b.urem(x, y);
    b.set(larger, y);
    b.set(smaller, rest);
    b.jump(head);

    b.switch_to(done);
    b.ret(&[x]);

    let mut context = Context::new(&Pipeline::host(OptLevel::O2));
    jit.define(&mut context, b.finish()?)?;

    let scope = jit.enter();
    // SAFETY: this is the signature that the function was built with.
    let gcd = unsafe { scope.get::<extern "C" fn(u64, u64) -> u64>(gcd) }?;
    println!("gcd(1071, 462) = {}", gcd(1071, 462));
    assert_eq!(gcd(1071, 462), 21);
    Ok(())
}
