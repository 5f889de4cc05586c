//! Times each step that an embedder can take, on a tiny function, on a huge one and on a module of many.

use std::process::Command;

use anyhow::Result;
use tiedown::mir::builder::Builder;
use tiedown::mir::verify::Verifier;
use tiedown::mir::{IntCond, Module, Reach, Signature, Symbol, Type, text};
use tiedown::{Batch, Context, OptLevel, Pipeline};

use super::{compile, scaling, shapes};
use crate::harness::Bench;
use crate::measure;
use crate::report::Table;

const HUGE: usize = 10_000;
/// A tiny input is timed this many times as often, so that every buffer is warm.
const TINY_REPEATS: u32 = 50;

pub fn run(bench: &Bench) -> Result<()> {
    let target = bench.args.cpu.target();
    let mut columns = Vec::new();
    for (functions, diamonds) in [(1, 1), (1, HUGE), (HUGE, 1)] {
        let source = if functions == 1 { shapes::diamonds(diamonds) } else { shapes::functions(functions) };
        let module = text::parse_module(&source, &[&*target])?;
        let instructions: usize = module.functions.iter().map(compile::instructions).sum();
        let tiny = functions * diamonds == 1;
        let repeats = bench.args.repeats * if tiny { TINY_REPEATS } else { 1 };
        let mut builder = Builder::new(Type::I64);
        let built = measure::least(repeats, || (0..functions).try_for_each(|_| build(&mut builder, diamonds)))?;
        let times = [("Build", built)].into_iter().chain(steps(bench, &source, &module, repeats)?);
        let unit = if tiny { 1e3 } else { 1e6 / instructions as f64 };
        columns.push(times.map(|(step, time)| (step, time * unit)).collect::<Vec<_>>());
    }
    let many = format!("{HUGE} tiny ones, ns an instruction");
    let mut table = Table::new(["Step", "One tiny function, us", "One huge one, ns an instruction", &many]);
    for (row, (step, _)) in columns[0].iter().enumerate() {
        table.figures(step, columns.iter().map(|column| column[row].1));
    }
    println!("{table}");
    Ok(())
}

fn steps(bench: &Bench, source: &str, module: &Module, repeats: u32) -> Result<Vec<(&'static str, f64)>> {
    let (target, mut verifier) = (bench.args.cpu.target(), Verifier::default());
    let compile = |pipeline: &Pipeline, module: &Module| {
        let mut cx = Context::new(pipeline);
        measure::least(repeats, || module.functions.iter().try_for_each(|f| Ok(cx.compile(f).map(drop)?)))
    };
    let hexagon = bench.pipeline_for(tiedown::target("hexagon")?, OptLevel::O2)?;
    let compiled = bench.pipeline(OptLevel::O2)?.compile_module(module, Batch::default())?;
    let file = bench.folder("breadth")?.join("input.mir");
    std::fs::write(&file, format!("{source}\nfunction @main() -> i32 {{\nret 0\n}}\n"))?;
    let command = |mut command: Command| measure::least_command(bench.args.repeats, &mut command);
    let mut run = Command::new(bench.command_line()?);
    run.arg("run").arg(&file);
    Ok(vec![
        ("Verify", measure::least(repeats, || Ok(verifier.module(module, Some(&*target))?))?),
        ("Print", measure::least(repeats, || Ok(text::print_module(module, Some(&*target))))?),
        ("Parse", measure::least(repeats, || Ok(text::parse_module(source, &[&*target])?))?),
        ("Compile at `-O0`", compile(&bench.pipeline(OptLevel::O0)?, module)?),
        ("Compile at `-O2`", compile(&bench.pipeline(OptLevel::O2)?, module)?),
        ("Compile for Hexagon", compile(&hexagon, &text::parse_module(source, &[&**hexagon.target()])?)?),
        ("Write an object", measure::least(repeats, || Ok(tiedown::elf::write(&*target, module, &compiled)?))?),
        ("`tiedown compile`", command(scaling::tiedown_command(bench, OptLevel::O2, &file)?)?),
        ("`tiedown run`", command(run)?),
    ])
}

/// Builds the function of [`shapes::diamonds`], leaving the phis to the builder.
fn build(b: &mut Builder, diamonds: usize) -> Result<()> {
    b.start("f", Symbol::new(0, Reach::Near), &Signature::new(&[Type::I32, Type::PTR], &[Type::I32]));
    let (x, pointer) = (b.variable(Type::I32), b.param(1));
    b.set(x, b.param(0));
    for index in 0..diamonds {
        let (left, right, join, old) = (b.block(), b.block(), b.block(), b.get(x));
        let less = b.icmp(IntCond::Slt, old, index as i64);
        b.branch(less, left, right);
        b.switch_to(left);
        let product = b.mul(old, 7);
        b.store(product, pointer, 0);
        b.set(x, product);
        b.jump(join);
        b.switch_to(right);
        let loaded = b.load(Type::I32, pointer, 4);
        b.set(x, loaded);
        b.jump(join);
        b.switch_to(join);
    }
    let result = b.get(x);
    b.ret(&[result]);
    Ok(b.finish().map(drop)?)
}
