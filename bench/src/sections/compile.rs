//! Compile time on one thread, from IR in memory to bytes, with every verifier off and every context reused.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tiedown::mir::{MachineFunction, Module};
use tiedown::{Batch, Context, OptLevel, Stats};

use crate::backend::Backend::{self, *};
use crate::backend::{self, Family};
use crate::corpus::Input;
use crate::cranelift::Cranelift;
use crate::harness::Bench;
use crate::measure;
use crate::report::{Axis, Comparison, Goal, Table};

/// `llc` takes seconds where the others take tenths.
const LLC_REPEATS: u32 = 2;
const EMPTY: &str = "/dev/null";

/// A backend in this process, with the least time that it has taken for each function.
struct Timer {
    compiler: Compiler,
    least: Vec<f64>,
}

enum Compiler {
    Tiedown(Box<Context>),
    Cranelift(Box<Cranelift>),
}

impl Timer {
    fn new(bench: &Bench, backend: Backend, module: &Module) -> Result<Timer> {
        let compiler = match backend.family() {
            Family::Tiedown(level) => Compiler::Tiedown(Context::new(&bench.pipeline(level)?).into()),
            _ => Compiler::Cranelift(Cranelift::new(backend, bench.args.cpu)?.into()),
        };
        Ok(Timer { compiler, least: vec![f64::INFINITY; module.functions.len()] })
    }

    fn repeat(&mut self, module: &Module) -> Result<()> {
        for (f, least) in module.functions.iter().zip(&mut self.least) {
            let (result, time) = match &mut self.compiler {
                Compiler::Tiedown(cx) => measure::timed(|| Ok(cx.compile(f).map(drop)?)),
                Compiler::Cranelift(cranelift) => match cranelift.translate(f) {
                    Ok(()) => measure::timed(|| cranelift.compile()),
                    Err(_) => continue,
                },
            };
            result?;
            *least = least.min(time);
        }
        Ok(())
    }

    fn total(&self, counted: impl Fn(usize) -> bool) -> f64 {
        self.least.iter().enumerate().filter(|&(index, _)| counted(index)).map(|(_, time)| time).sum()
    }
}

/// The least time that a backend in this process takes to compile all of a module.
pub fn module_time(bench: &Bench, backend: Backend, module: &Module) -> Result<f64> {
    let mut timer = Timer::new(bench, backend, module)?;
    (0..=bench.args.repeats).try_for_each(|_| timer.repeat(module))?;
    Ok(timer.total(|_| true))
}

pub fn instructions(f: &MachineFunction) -> usize {
    f.layout.iter().map(|&block| f.insts(block).len()).sum()
}

pub fn times(bench: &Bench) -> Result<()> {
    let local = bench.backends(&[O2, Speed, NoneBacktracking, O0, NoneSinglePass]);
    let mut shared = Comparison { backends: local.clone(), rows: Vec::new() };
    let mut sizes = Table::new(["Program", "Functions", "Instructions", "Functions left out", "Instructions left out"]);
    let whole =
        Comparison::new(bench.programs()?, bench.backends(&[O2, LlcO2, O0, LlcO0, O3]), |program, backends| {
            eprintln!("compiling {}", program.name);
            let source = bench.source(program, Input::Optimised.variant())?;
            let module = bench.module(&source)?;
            let mut timers =
                local.iter().map(|&backend| Timer::new(bench, backend, &module)).collect::<Result<Vec<_>>>()?;
            for _ in 0..bench.args.repeats {
                timers.iter_mut().try_for_each(|timer| timer.repeat(&module))?;
            }

            let mut cranelift = Cranelift::new(Speed, bench.args.cpu)?;
            let expressible: Vec<bool> = module.functions.iter().map(|f| cranelift.translate(f).is_ok()).collect();
            let all = module.functions.iter().map(instructions);
            let left_out = all.clone().zip(&expressible).filter(|(_, kept)| !**kept).map(|(size, _)| size);
            let counts = [all.len(), all.sum(), left_out.clone().count(), left_out.sum()];
            sizes.figures(&program.name, counts.map(|count| count as f64));
            shared.rows.push((program.clone(), timers.iter().map(|it| Some(it.total(|at| expressible[at]))).collect()));

            let time = |&backend: &Backend| match local.iter().position(|&other| other == backend) {
                Some(index) => Ok(Some(timers[index].total(|_| true))),
                // It inlines, so it takes the module as a whole.
                None if backend == O3 => {
                    let pipeline = bench.pipeline(OptLevel::O3)?;
                    measure::least(bench.args.repeats, || Ok(pipeline.compile_module(&module, Batch::default())?))
                        .map(Some)
                }
                None => {
                    let Family::Llvm(level) = backend.family() else { unreachable!("the other backends have timers") };
                    let llc = |input: &Path, output: &Path| backend::llc(bench.args.cpu, level, input, output);
                    llc_time(bench, &source, &bench.path(program, Input::Optimised, backend)?, llc).map(Some)
                }
            };
            backends.iter().map(time).collect()
        })?;

    println!("Against Cranelift, without the functions that it cannot express:\n");
    shared.print("ms", &[(Speed, O2), (NoneBacktracking, O2), (NoneSinglePass, O0)]);
    println!("{sizes}\nAgainst `llc`, without its time to start and to read:\n");
    whole.print("ms", &[(LlcO2, O2), (LlcO0, O0), (O3, O2)]);
    bench.goal("`-O2` compile speed against CL speed", Goal::AtLeast(2.5), shared.mean(Speed, O2));
    bench.goal("`-O2` compile speed against CL none", Goal::None, shared.mean(NoneBacktracking, O2));
    bench.goal("`-O0` compile speed against CL single-pass", Goal::AtLeast(4.0), shared.mean(NoneSinglePass, O0));
    bench.goal("`-O2` compile speed against `llc -O2`", Goal::AtLeast(28.0), whole.mean(LlcO2, O2));
    bench.goal("`-O0` compile speed against `llc -O0`", Goal::AtLeast(16.0), whole.mean(LlcO0, O0));
    bench.goal("`-O3` compile speed against `llc -O2`", Goal::None, whole.mean(LlcO2, O3));
    bench.plot(Axis::Compile, &shared, &[Speed, NoneBacktracking, NoneSinglePass]);
    bench.plot(Axis::Compile, &whole, &whole.backends);
    Ok(())
}

/// The time for LLVM to read a file, without the time to start.
pub fn llvm_read_time(bench: &Bench, source: &Path) -> Result<f64> {
    let read = |source: &Path| {
        let mut command = Command::new("opt-19");
        measure::least_command(bench.args.repeats, command.args(["-disable-verify", "-disable-output"]).arg(source))
    };
    Ok((read(source)? - read(Path::new(EMPTY))?).max(0.0))
}

/// The time that `llc` takes to start and to read a file, which is no part of compiling it.
pub fn llc_overhead(bench: &Bench, source: &Path) -> Result<f64> {
    let mut idle = backend::llc(bench.args.cpu, "-O0", Path::new(EMPTY), &bench.args.out.join("empty.o"));
    Ok(measure::least_command(bench.args.repeats, &mut idle)? + llvm_read_time(bench, source)?)
}

/// The time that the command `llc(input, output)` takes to compile the functions of `source`. Its files go beside `object`.
///
/// The data is left out. The other backends' times have none, and the noise in reading a large table can exceed all the rest.
pub fn llc_time(bench: &Bench, source: &Path, object: &Path, llc: impl Fn(&Path, &Path) -> Command) -> Result<f64> {
    let [input, output, record] = ["bc", "o", "ms"].map(|kind| object.with_extension(format!("functions.{kind}")));
    if bench.args.cached && record.exists() {
        return Ok(std::fs::read_to_string(record)?.parse()?);
    }
    measure::output(Command::new("llvm-extract-19").arg("--rfunc=.*").arg(source).arg("-o").arg(&input))?;
    let total = measure::least_command(bench.args.repeats.min(LLC_REPEATS), &mut llc(&input, &output))?;
    let time = total - llc_overhead(bench, &input)?;
    std::fs::write(record, time.to_string())?;
    Ok(time)
}

/// Each pass's time over all programs, and the time inside regalloc2 for Tiedown and for Cranelift.
pub fn passes(bench: &Bench) -> Result<()> {
    let modules = bench.programs()?.into_iter().map(|it| bench.module(&bench.source(&it, Input::Optimised.variant())?));
    let modules = modules.collect::<Result<Vec<_>>>()?;
    let count: usize = modules.iter().flat_map(|module| &module.functions).map(instructions).sum();
    let mut shares = Table::new(["Backend", "ns an instruction", "in regalloc2", "share, %"]);
    let mut share = |backend: Backend, total: f64, inside: f64| {
        shares.figures(backend.title(), [total, inside, 100.0 * inside / total]);
    };
    for backend in bench.backends(&[O2, O0, Speed, NoneBacktracking, NoneSinglePass]) {
        match backend.family() {
            Family::Tiedown(level) => {
                let (times, inside) = pass_times(bench, level, &modules, count)?;
                let total: f64 = times.iter().map(|(_, time)| time).sum();
                let mut table = Table::new([backend.title(), "ns an instruction", "share, %"]);
                times.iter().for_each(|&(name, time)| table.figures(name, [time, 100.0 * time / total]));
                println!("{table}");
                let allocating: f64 = times.iter().filter(|(name, _)| *name == "allocate").map(|(_, time)| time).sum();
                let budgets: &[_] = match level {
                    OptLevel::O0 => &[("in all", 300.0, total)],
                    _ => &[
                        ("in regalloc2", 450.0, inside),
                        ("in the rest of allocation", 350.0, allocating - inside),
                        ("in all else", 530.0, total - allocating),
                    ],
                };
                for &(part, budget, time) in budgets {
                    bench.goal(
                        &format!("{} ns an instruction {part}", backend.title()),
                        Goal::AtMost(budget),
                        [Some(time), None],
                    );
                }
                share(backend, total, inside);
            }
            _ => {
                let mut cranelift = Cranelift::new(backend, bench.args.cpu)?;
                let (total, inside) = cranelift.profile(modules.iter().flat_map(|module| &module.functions))?;
                share(backend, total.as_nanos() as f64 / count as f64, inside.as_nanos() as f64 / count as f64);
            }
        }
    }
    println!("{shares}");
    Ok(())
}

/// The least nanoseconds of wall time that each pass takes for one of the `count` instructions of `modules`, and
/// those inside regalloc2.
fn pass_times(
    bench: &Bench,
    level: OptLevel,
    modules: &[std::rc::Rc<Module>],
    count: usize,
) -> Result<(Vec<(&'static str, f64)>, f64)> {
    let (pipeline, mut least, mut inside) = (bench.pipeline(level)?, Vec::new(), f64::INFINITY);
    for _ in 0..bench.args.repeats {
        let mut stats = Stats::default();
        tiedown_regalloc::take_core_time();
        for module in modules {
            let batch = Batch { stats: Some(&mut stats), ..Batch::default() };
            super::scaling::compile(&pipeline, module, batch)?;
        }
        inside = inside.min(tiedown_regalloc::take_core_time().as_nanos() as f64 / count as f64);
        least.resize(stats.passes.len(), ("", f64::INFINITY));
        for (least, (name, time)) in least.iter_mut().zip(stats.passes) {
            *least = (name, least.1.min(time.as_nanos() as f64 / count as f64));
        }
    }
    Ok((least, inside))
}
