//! Patchpoints, faulting accesses and source positions.

use tiedown::mir::builder::Call;
use tiedown::mir::{SourcePos, TrapCode};

use super::*;

#[test]
fn a_patchpoint_changes_only_its_own_call() {
    extern "C" fn negate(x: i64) -> i64 {
        -x
    }
    in_each_tier(|jit, compiler| {
        let [(plus_one, _), (times_ten, _)] = [compiler.add(|b, x| b.add(x, 1)), compiler.add(|b, x| b.mul(x, 10))];
        let negate = jit.declare_host("negate", negate as *const ()).unwrap();
        let (f, function) = compiler.add(|b, x| {
            (1..=3).fold(x, |x, id| b.call_with(Call::new(plus_one, &unary(), &[x]).id(id).patchable()).value())
        });
        assert_eq!(call(jit, f, 0), 3);
        jit.patch(&function, 2, times_ten).unwrap();
        assert_eq!(call(jit, f, 0), 11);
        jit.patch(&function, 3, negate).unwrap();
        assert_eq!(call(jit, f, 0), -10);
        assert_fails(jit.patch(&function, 4, negate), "has no patchable call with id 4");
        assert_fails(Jit::new().unwrap().patch(&function, 1, negate), "in this JIT");
    });
}

#[test]
fn a_return_address_leads_to_its_source_position() {
    extern "C" fn position(address: i64) -> i64 {
        let call = address as usize - 1;
        Function::at(call).and_then(|f| f.position_at(call)).map_or(-1, |pos| pos.0.into())
    }
    in_each_tier(|jit, compiler| {
        let position = jit.declare_host("position", position as *const ()).unwrap();
        let (here, _) = compiler.add(|b, _| {
            let address = b.return_address();
            let address = b.bitcast(Type::I64, address);
            b.call(position, &unary(), &[address]).value()
        });
        let (f, function) = compiler.add(|b, x| {
            [12, 34].into_iter().fold(x, |sum, line| {
                b.set_position(SourcePos(line));
                let (shifted, found) = (b.mul(sum, 100), b.call(here, &unary(), &[x]).value());
                b.add(shifted, found)
            })
        });
        assert_eq!(call(jit, f, 0), 1234);
        assert_eq!(Function::at(function.start() + function.size()), None);
        assert_eq!(Function::at(libc::labs as *const () as usize), None);
    });
}

#[test]
fn a_null_check_costs_no_instruction() {
    extern "C-unwind" fn raise(address: usize) {
        let function = Function::at(address).unwrap();
        let (code, line) = (function.trap_at(address).unwrap(), function.position_at(address).unwrap().0);
        std::panic::resume_unwind(Box::new(format!("trap {code} on line {line}")));
    }
    let body = || {
        call_on_fault!([libc::SIGSEGV, libc::SIGILL, libc::SIGFPE], raise);
        in_each_tier(|jit, compiler| {
            let code = |code| TrapCode::new(code).unwrap();
            let (same, _) = compiler.add(|_, x| x);
            let (f, _) = compiler.add(|b, x| {
                let address = b.call(same, &unary(), &[x]).value();
                let address = b.bitcast(Type::PTR, address);
                b.set_position(SourcePos(10));
                let value = b.trapping_load(Type::I64, address, 0, code(1));
                b.set_position(SourcePos(20));
                let negative = b.icmp(tiedown::mir::IntCond::Slt, value, 0);
                b.trap_if(negative, code(2));
                b.set_position(SourcePos(30));
                let (flags, hundred) =
                    (tiedown::mir::Flags { trap: Some(code(3)), ..Default::default() }, b.constant(Type::I64, 100));
                let quotient = b.with(flags).udiv(hundred, value);
                b.call(same, &unary(), &[quotient]).value()
            });
            let with = |value: i64| call(jit, f, &raw const value as i64);
            assert_eq!(with(4), 25);
            assert_eq!(panic_of(|| call(jit, f, 0)), "trap 1 on line 10");
            assert_eq!(panic_of(|| with(-1)), "trap 2 on line 20");
            assert_eq!(panic_of(|| with(0)), "trap 3 on line 30");
        });
    };
    alone(|_| {}, body);
}

#[test]
fn code_still_changes_on_pages_where_a_debugger_has_written() {
    use std::os::unix::fs::FileExt;
    let jit = Jit::with_options(tiedown::JitOptions { gdb: true, ..Default::default() }).unwrap();
    let mut compiler = Compiler::new(&jit, &checked(OptLevel::O2));
    let (callee, _) = compiler.add(|b, x| b.add(x, 1));
    let (f, function) = compiler.add(|b, x| b.call_with(Call::new(callee, &unary(), &[x]).patchable()).value());
    // This is how gdb removes a breakpoint.
    let memory = std::fs::File::options().read(true).write(true).open("/proc/self/mem").unwrap();
    for address in [function.start() as u64, jit.address(callee).unwrap() as u64] {
        let mut byte = [0];
        memory.read_exact_at(&mut byte, address).and_then(|()| memory.write_all_at(&byte, address)).unwrap();
    }
    compiler.define(callee, |b, x| b.add(x, 2));
    assert_eq!(call(&jit, f, 0), 2);
    jit.patch(&function, 0, compiler.add(|b, x| b.add(x, 3)).0).unwrap();
    assert_eq!(call(&jit, f, 0), 3);
}
