//! Large input compiles on a small stack, input past a limit is refused, and output never varies.

use std::fmt::Write;

use tiedown::mir::interpret::Interpreter;
use tiedown::mir::limits::{MAX_ARGUMENTS, MAX_CALL_OPERANDS, MAX_FRAME_BYTES, MAX_LANES};
use tiedown::mir::text::{parse_module, print_module};
use tiedown::{Batch, Context, OptLevel, Options, Pipeline};

fn pipeline(target: &str, level: OptLevel) -> Pipeline {
    Pipeline::new(tiedown::target(target).unwrap(), Options { level, ..Options::default() })
}

#[test]
fn a_chain_of_100_000_blocks_needs_little_stack() {
    const BLOCKS: i32 = 100_000;
    // Each block may leave, so that no pass can merge the chain.
    let mut text = "function @f(%x0: i32) -> i32 {\njump b0\n".to_owned();
    for n in 0..BLOCKS {
        let next = n + 1;
        writeln!(text, "b{n}:\n%x{next} = add %x{n}, 3\n%c{n} = icmp %x{next}, {n}, eq\nbranch %c{n}, out, b{next}")
            .unwrap();
    }
    write!(text, "b{BLOCKS}:\nret %x{BLOCKS}\nout:\nret -1\n}}").unwrap();
    let work = move || {
        for (target, level) in [("x86_64", OptLevel::O2), ("x86_64", OptLevel::O0), ("hexagon", OptLevel::O2)] {
            let pipeline = pipeline(target, level);
            let module = parse_module(&text, &[&**pipeline.target()]).unwrap();
            let mut cx = Context::new(&pipeline);
            assert!(cx.compile(&module.functions[0]).unwrap().code.bytes.len() > BLOCKS as usize);
            if level == OptLevel::O0 {
                assert!(print_module(&module, None).len() > text.len() / 2);
                assert_eq!(
                    Interpreter::new(&module).unwrap().call("f", &[1.into()]).unwrap(),
                    [(3 * BLOCKS + 1).into()]
                );
            }
        }
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(work).unwrap().join().unwrap();
}

/// A function that has this much of one thing.
type Sized = fn(u64) -> String;

#[test]
fn input_at_a_limit_compiles_and_past_it_is_refused() {
    fn list(count: u64) -> String {
        vec!["i32 1"; count as usize].join(", ")
    }
    let limits: [(u64, Sized); 4] = [
        (MAX_LANES.into(), |n| format!("%v:i8x{n} = load %p\n%w = add %v, %v\nstore %w, %p")),
        (MAX_ARGUMENTS as u64, |n| format!("call @g({})", list(n))),
        (MAX_CALL_OPERANDS as u64, |n| format!("call @g() deopt({})", list(n - 3))),
        (MAX_FRAME_BYTES, |n| format!("s = stack {n} align(1)\ncall @g(s)")),
    ];
    for &target in tiedown::TARGETS {
        let pipeline = pipeline(target, OptLevel::O2);
        let mut cx = Context::new(&pipeline);
        let mut compile = |body: String| {
            let module = parse_module(&format!("function @f(%p: ptr) {{\n{body}\nret\n}}"), &[&**pipeline.target()])?;
            cx.compile(&module.functions[0]).map(drop)
        };
        for (limit, body) in limits {
            let refusal = compile(body(limit + 1)).unwrap_err().to_string();
            assert!(refusal.contains(&format!("limit of {limit}")), "{refusal}");
            compile(body(limit)).unwrap_or_else(|error| panic!("{target} at {limit}: {error}"));
        }
    }
}

#[test]
fn objects_are_the_same_for_any_number_of_threads() {
    for &target in tiedown::TARGETS {
        let pipeline = pipeline(target, OptLevel::O2);
        for seed in 0..12 {
            let module = tiedown_properties::sample_program(seed, &**pipeline.target());
            let [one, three] = [1, 3].map(|jobs| {
                let compiled = pipeline.compile_module(&module, Batch { jobs, ..Batch::default() }).unwrap();
                tiedown::elf::write(&**pipeline.target(), &module, &compiled).unwrap()
            });
            assert!(one == three, "{target}, seed {seed}");
        }
    }
}
