//! The JIT: latency beside `cranelift-jit`, costs as it fills, the example language, and the time to build the library.

use std::fs;
use std::hint::black_box;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, types};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{Module, default_libcall_names};
use tiedown::mir::builder::Builder;
use tiedown::mir::{IntCond, Signature, Symbol, Type};
use tiedown::{Context, Function, Jit, OptLevel, Options, Pipeline};

use crate::harness::{Bench, repository};
use crate::measure::{least, least_command, output, timed, timed_output};
use crate::report::{Goal, Table};

/// Functions in one timing.
const COUNT: i64 = 2000;

/// Both sides build this, in 20 instructions: a hash of an array, with a constant that differs for each function.
type Hash = extern "C" fn(*const i64, i64) -> i64;

fn hash(items: &[i64], seed: i64) -> i64 {
    let mixed = items.iter().fold(seed, |hash, &item| {
        let sum = (hash ^ item).wrapping_mul(31).wrapping_add(item >> 3);
        if item < 0 { sum.wrapping_sub(item) } else { sum }
    });
    ((mixed ^ (mixed >> 7)) & 0xffff_ffff) + items.len() as i64
}

fn check(pointers: &[Hash]) -> Result<()> {
    let items = [3, -400, 50_000];
    let right = pointers.iter().zip(0..).all(|(f, seed)| f(items.as_ptr(), 3) == hash(&items, seed));
    ensure!(right, "a function gave the wrong answer");
    Ok(())
}

struct Tiedown {
    jit: Jit,
    cx: Context,
    builder: Builder,
    signature: Signature,
}

impl Tiedown {
    fn new(level: OptLevel, verify: bool) -> Result<Tiedown> {
        let target = Pipeline::host(level).target().clone();
        let cx = Context::new(&Pipeline::new(target, Options { level, verify, ..Options::default() }));
        let signature = Signature::new(&[Type::PTR, Type::I64], &[Type::I64]);
        Ok(Tiedown { jit: Jit::new()?, cx, builder: Builder::new(Type::I64), signature })
    }

    fn define(&mut self, seed: i64) -> Result<(Symbol, Hash)> {
        let (symbol, b) = (self.jit.declare_anonymous()?, &mut self.builder);
        b.start("hash", symbol, &self.signature);
        let (head, body, done) = (b.block(), b.block(), b.block());
        let (index, state) = (b.variable(Type::I64), b.variable(Type::I64));
        b.set(index, 0);
        b.set(state, seed);
        b.jump(head);
        b.switch_to(head);
        let (i, hash) = (b.get(index), b.get(state));
        let more = b.icmp(IntCond::Slt, i, b.param(1));
        b.branch(more, body, done);
        b.switch_to(body);
        let offset = b.shl(i, 3);
        let address = b.ptr_add(b.param(0), offset);
        let item = b.load(Type::I64, address, 0);
        let (mixed, high) = (b.xor(hash, item), b.ashr(item, 3));
        let scaled = b.mul(mixed, 31);
        let sum = b.add(scaled, high);
        let (negative, less) = (b.icmp(IntCond::Slt, item, 0), b.sub(sum, item));
        let (next_hash, next) = (b.select(negative, less, sum), b.add(i, 1));
        b.set(state, next_hash);
        b.set(index, next);
        b.jump(head);
        b.switch_to(done);
        let high = b.ashr(hash, 7);
        let folded = b.xor(hash, high);
        let result = b.and(folded, 0xffff_ffff);
        let result = b.add(result, i);
        b.ret(&[result]);
        self.jit.define(&mut self.cx, b.finish()?)?;
        // SAFETY: that is its signature, and callers use the pointer only while it is defined.
        Ok((symbol, unsafe { *self.jit.enter().get::<Hash>(symbol)? }))
    }
}

fn cranelift(
    module: &mut JITModule,
    cx: &mut cranelift_codegen::Context,
    scratch: &mut FunctionBuilderContext,
    seed: i64,
) -> Result<Hash> {
    module.clear_context(cx);
    cx.func.signature.params.extend([AbiParam::new(types::I64); 2]);
    cx.func.signature.returns.push(AbiParam::new(types::I64));
    let id = module.declare_anonymous_function(&cx.func.signature)?;
    let mut b = FunctionBuilder::new(&mut cx.func, scratch);
    let [entry, head, body, done] = [(); 4].map(|()| b.create_block());
    let (index, state) = (b.declare_var(types::I64), b.declare_var(types::I64));
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let (items, count) = (b.block_params(entry)[0], b.block_params(entry)[1]);
    let (zero, first) = (b.ins().iconst(types::I64, 0), b.ins().iconst(types::I64, seed));
    b.def_var(index, zero);
    b.def_var(state, first);
    b.ins().jump(head, &[]);
    b.switch_to_block(head);
    let (i, hash) = (b.use_var(index), b.use_var(state));
    let more = b.ins().icmp(IntCC::SignedLessThan, i, count);
    b.ins().brif(more, body, &[], done, &[]);
    b.switch_to_block(body);
    let offset = b.ins().ishl_imm_u(i, 3);
    let address = b.ins().iadd(items, offset);
    let item = b.ins().load(types::I64, MemFlagsData::trusted(), address, 0);
    let (mixed, high) = (b.ins().bxor(hash, item), b.ins().sshr_imm_u(item, 3));
    let scaled = b.ins().imul_imm_s(mixed, 31);
    let sum = b.ins().iadd(scaled, high);
    let (negative, less) = (b.ins().icmp_imm_s(IntCC::SignedLessThan, item, 0), b.ins().isub(sum, item));
    let (next_hash, next) = (b.ins().select(negative, less, sum), b.ins().iadd_imm_s(i, 1));
    b.def_var(state, next_hash);
    b.def_var(index, next);
    b.ins().jump(head, &[]);
    b.switch_to_block(done);
    let high = b.ins().sshr_imm_u(hash, 7);
    let folded = b.ins().bxor(hash, high);
    let result = b.ins().band_imm_u(folded, 0xffff_ffff);
    let result = b.ins().iadd(result, i);
    b.ins().return_(&[result]);
    b.seal_all_blocks();
    b.finalize(module.target_config());
    module.define_function(id, cx)?;
    module.finalize_definitions()?;
    // SAFETY: that is its signature.
    Ok(unsafe { std::mem::transmute::<*const u8, Hash>(module.get_finalized_function(id)) })
}

/// The microseconds for each function, when `define` makes [`COUNT`] of them.
fn each(mut define: impl FnMut(i64) -> Result<Hash>) -> Result<f64> {
    let (pointers, ms) = timed(|| (0..COUNT).map(&mut define).collect::<Result<Vec<_>>>());
    check(&pointers?)?;
    Ok(ms * 1e3 / COUNT as f64)
}

pub fn latency(bench: &Bench) -> Result<()> {
    let mut table =
        Table::new(["From the first builder call to a pointer", "Tiedown (us)", "cranelift-jit (us)", "ratio"]);
    for (level, tier) in [(OptLevel::O2, "speed"), (OptLevel::O0, "none")] {
        for verify in [false, true] {
            let (mut ours, mut theirs) = (f64::INFINITY, f64::INFINITY);
            for _ in 0..bench.args.repeats {
                let mut tiedown = Tiedown::new(level, verify)?;
                ours = ours.min(each(|seed| Ok(tiedown.define(seed)?.1))?);
                let allocator = if level == OptLevel::O0 { "single_pass" } else { "backtracking" };
                let flags =
                    [("opt_level", tier), ("regalloc_algorithm", allocator), ("enable_verifier", &verify.to_string())];
                let mut module = JITModule::new(JITBuilder::with_flags(&flags, default_libcall_names())?);
                let (mut cx, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
                theirs = theirs.min(each(|seed| cranelift(&mut module, &mut cx, &mut scratch, seed))?);
                // SAFETY: the pointers are gone.
                unsafe { module.free_memory() };
            }
            let name = format!("-{level:?} and {tier}, verifiers {}", if verify { "on" } else { "off" });
            table.figures(&name, [ours, theirs, ours / theirs]);
            bench.goal(
                &format!("JIT latency against cranelift-jit: {name}"),
                Goal::AtMost(0.5),
                [Some(ours / theirs), None],
            );
        }
    }
    println!("{table}");
    upkeep(bench)
}

/// What the JIT's own operations cost, as it holds more functions.
fn upkeep(bench: &Bench) -> Result<()> {
    extern "C-unwind" fn throw() {
        std::panic::resume_unwind(Box::new(()))
    }
    let mut table = Table::new([
        "Functions held",
        "install and free (ns)",
        "find by address (ns)",
        "unwind a frame (ns)",
        "bytes each",
    ]);
    for held in [100, 10_000, 100_000] {
        let Tiedown { jit, mut cx, mut builder, .. } = Tiedown::new(OptLevel::O0, false)?;
        let (throw, signature) = (jit.declare_host("throw", throw as *const ())?, Signature::default());
        let mut symbol = jit.declare_anonymous()?;
        builder.start("caller", symbol, &signature);
        builder.call(throw, &signature, &[]);
        builder.ret(&[]);
        let mut compiled = cx.compile(builder.finish()?)?.clone();
        let first = jit.install("caller", &compiled)?;
        for _ in 0..held {
            symbol = jit.declare_anonymous()?;
            compiled = compiled.with_symbol(symbol);
            jit.install("caller", &compiled)?;
        }
        let time = |work: &mut dyn FnMut() -> Result<()>| {
            least(bench.args.repeats, || (0..COUNT).try_for_each(|_| work())).map(|ms| ms * 1e6 / COUNT as f64)
        };
        let cycle = time(&mut || Ok(jit.install("caller", &compiled).and_then(|_| jit.free(symbol))?))?;
        let find = time(&mut || {
            black_box(Function::at(black_box(first.start())));
            Ok(())
        })?;
        let scope = jit.enter();
        // SAFETY: that is its signature.
        let caller = *unsafe { scope.get::<extern "C-unwind" fn()>(first.symbol()) }?;
        let unwind = time(&mut || {
            _ = std::panic::catch_unwind(|| caller());
            Ok(())
        })?;
        table.figures(held, [cycle, find, unwind, jit.code_bytes() as f64 / f64::from(held)]);
    }
    println!("{table}");
    Ok(())
}

pub fn pebble(bench: &Bench) -> Result<()> {
    for name in ["numbers", "calls", "fields", "tagged"] {
        let program = repository().join(format!("examples/programs/benchmarks/{name}.pebble"));
        let mut command = Command::new("cargo");
        command.args("run --release --quiet --example pebble -- --benchmark".split(' ')).current_dir(repository());
        let report = output(command.arg(&program))?;
        println!("{name}:\n\n```\n{report}```\n");
        if name == "numbers" {
            continue;
        }
        let time = |mode: &str| {
            report.lines().find_map(|line| line.strip_prefix(mode)?.split_whitespace().next()?.parse::<f64>().ok())
        };
        let (top, middle) = time("Tiered ").zip(time("TieredO2 ")).context("Pebble timed no tiered modes")?;
        bench.goal(&format!("Pebble's `{name}`: `-O3` speed against `-O2`"), Goal::None, [Some(middle / top), None]);
        if let Some(first) = &bench.args.first_pebble {
            // Its tiered mode cannot replace a running loop.
            let mut command = Command::new(first);
            let then = least_command(bench.args.repeats, command.args(["--mode", "optimised"]).arg(&program))?;
            let measure = format!("Pebble's `{name}`: `-O3` speed against the first release's `-O2`");
            bench.goal(&measure, Goal::AtLeast(1.5), [Some(then / top), None]);
        }
    }
    Ok(())
}

/// Clean release builds of a new crate with one dependency or the other.
pub fn build_times(bench: &Bench) -> Result<()> {
    let ours = format!("tiedown = {{ path = {:?} }}", repository().join("tiedown"));
    let theirs = ["jit", "frontend", "module"].map(|name| format!("cranelift-{name} = \"0.135\"\n")).concat();
    let mut libraries = [("tiedown", ours, f64::INFINITY), ("cranelift-jit", theirs, f64::INFINITY)];
    // They take turns, because the machine's speed drifts from one minute to the next.
    for _ in 0..bench.args.repeats {
        for (name, dependencies, least) in &mut libraries {
            *least = least.min(clean_build(bench, name, dependencies)?);
        }
    }
    let mut table = Table::new(["Library", "clean build (s)"]);
    libraries.iter().for_each(|(name, _, time)| table.figures(*name, [time / 1e3]));
    println!("{table}");
    bench.goal("Build time against cranelift-jit", Goal::AtMost(0.6), [Some(libraries[0].2 / libraries[1].2), None]);
    Ok(())
}

fn clean_build(bench: &Bench, name: &str, dependencies: &str) -> Result<f64> {
    let folder = bench.folder(&format!("build-{name}"))?;
    let package =
        "[package]\nname = \"client\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n[workspace]\n[dependencies]\n";
    fs::write(folder.join("Cargo.toml"), format!("{package}{dependencies}"))?;
    fs::write(folder.join("lib.rs"), "")?;
    let cargo = |arguments: &[&str]| {
        timed_output(Command::new("cargo").args(arguments).current_dir(&folder).env("CARGO_TARGET_DIR", "target"))
    };
    cargo(&["fetch", "--quiet"])?;
    cargo(&["clean", "--quiet"])?;
    Ok(cargo(&["build", "--release", "--quiet"])?.1)
}
