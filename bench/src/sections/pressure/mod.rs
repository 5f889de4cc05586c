//! Register pressure: what each allocator does as the live values grow from 4 to 256.

mod chart;
mod count;
mod kernels;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tiedown::{Batch, OptLevel};

use self::count::Counts;
use self::kernels::{Body, Kernel};
use super::compile;
use crate::backend::{self, Backend};
use crate::harness::{Bench, repository};
use crate::measure;
use crate::report::{Goal, Table, number};

const SIZES: [usize; 8] = [4, 8, 12, 16, 32, 64, 128, 256];
/// The calls of each kernel in one timed run.
const CALLS: u32 = 2000;

/// What one backend made of one kernel at one size.
#[derive(Clone, Copy)]
struct Point {
    counts: Counts,
    compile_us: f64,
    /// For one call. An emulator's time would say nothing.
    run_ns: Option<f64>,
}

impl Point {
    fn stack_accesses(&self) -> f64 {
        (self.counts.executed.spills + self.counts.executed.reloads) as f64
    }
}

/// A kernel's points for each backend, by size.
type Sweep = Vec<(Backend, Vec<Point>)>;
type Column = (&'static str, fn(&Point) -> Option<f64>);

const COLUMNS: [Column; 9] = [
    ("Spills", |it| Some(it.counts.written.spills as f64)),
    ("Reloads", |it| Some(it.counts.written.reloads as f64)),
    ("Moves", |it| Some(it.counts.written.moves as f64)),
    ("Executed spills", |it| Some(it.counts.executed.spills as f64)),
    ("Executed reloads", |it| Some(it.counts.executed.reloads as f64)),
    ("Executed moves", |it| Some(it.counts.executed.moves as f64)),
    ("Frame, bytes", |it| Some(it.counts.frame_bytes as f64)),
    ("Compile, us", |it| Some(it.compile_us)),
    ("Run, ns", |it| it.run_ns),
];

pub fn run(bench: &Bench) -> Result<()> {
    let mut sweeps = Vec::new();
    for (index, kernel) in kernels::ALL.iter().enumerate() {
        eprintln!("sweeping {}", kernel.name);
        let folder = bench.folder(&format!("pressure/{index}"))?;
        let Some(sweep) = bench.attempt(kernel.name, sweep(bench, kernel, &folder)) else { continue };
        let titles: Vec<_> = sweep.iter().map(|(backend, _)| backend.title()).collect();
        let mut table = Table::new(["Live"].into_iter().chain(COLUMNS.map(|(title, _)| title)));
        for (row, size) in SIZES.into_iter().enumerate() {
            let cell = |(_, figure): Column| sweep.iter().map(|it| number(figure(&it.1[row]))).collect::<Vec<_>>();
            table.row([size.to_string()].into_iter().chain(COLUMNS.map(|column| cell(column).join(" / "))));
        }
        println!("### {}\n\nEach cell is {}.\n\n{table}", kernel.name, titles.join(" / "));
        sweeps.push((kernel.name, sweep));
    }
    summarise(bench, &sweeps);
    chart::draw_all(&bench.results_folder()?, &sweeps)
}

fn summarise(bench: &Bench, sweeps: &[(&str, Sweep)]) {
    let accesses = |sweep: &Sweep, backend| -> Vec<f64> {
        sweep.iter().filter(|it| it.0 == backend).flat_map(|it| &it.1).map(Point::stack_accesses).collect()
    };
    let header = ["Executed spills and reloads, all sizes", "`-O2`", "CL speed", "llc -O2", "Sizes above Cranelift's"];
    let (mut table, mut totals, mut above, mut worst) = (Table::new(header), [0.0; 2], 0.0, 0.0f64);
    for (name, sweep) in sweeps {
        let [own, cranelift, llvm] = [Backend::O2, Backend::Speed, Backend::LlcO2].map(|it| accesses(sweep, it));
        let worse = own.iter().zip(&cranelift).filter(|(own, rival)| own > rival).count() as f64;
        let [own, cranelift, llvm] = [own, cranelift, llvm].map(|all| all.into_iter().reduce(|a, b| a + b));
        table.figures(name, [own, cranelift, llvm, cranelift.map(|_| worse)]);
        worst = worst.max(own.zip(llvm).map_or(0.0, |(own, llvm)| own / llvm));
        (totals, above) = ([totals[0] + own.unwrap_or(0.0), totals[1] + llvm.unwrap_or(0.0)], above + worse);
    }
    println!("### Summary\n\n{table}");
    let overall = Some(totals[0] / totals[1]);
    bench.goal("Pressure: executed spills and reloads against `llc -O2`", Goal::AtMost(1.10), [overall, None]);
    bench.goal("The same, worst kernel", Goal::None, [Some(worst), None]);
    bench.goal("Pressure: points with more of them than CL speed", Goal::AtMost(0.0), [Some(above), None]);
}

fn sweep(bench: &Bench, kernel: &Kernel, folder: &Path) -> Result<Sweep> {
    let sources = SIZES.map(|size| folder.join(format!("{size}.ll")));
    SIZES.iter().zip(&sources).try_for_each(|(&size, source)| std::fs::write(source, kernel.text(size)))?;
    let (mut sweep, mut executables) = (Sweep::new(), Vec::new());
    for backend in [Backend::O2, Backend::Speed, Backend::LlcO2] {
        if kernel.hexagon && backend == Backend::Speed {
            continue;
        }
        let objects = SIZES.map(|size| folder.join(format!("{backend:?}-{size}.o")));
        let times =
            sources.iter().zip(&objects).map(|(source, object)| compile(bench, kernel, backend, source, object));
        let times = times.collect::<Result<Vec<_>>>()?;
        let executable = folder.join(format!("{backend:?}"));
        link(kernel, &objects, &executable)?;
        let counts = count::functions(&executable, kernel.hexagon)?;
        let points = SIZES.iter().zip(times).map(|(size, time)| {
            let counts = *counts.get(&format!("kernel_{size}")).context("a kernel is not in the listing")?;
            Ok(Point { counts, compile_us: time * 1e3, run_ns: None })
        });
        sweep.push((backend, points.collect::<Result<_>>()?));
        executables.push(executable);
    }

    let mut checksums = vec![None; SIZES.len()];
    for _ in 0..bench.args.repeats {
        for ((backend, points), executable) in sweep.iter_mut().zip(&executables) {
            let output = match kernel.hexagon {
                true => measure::output(Command::new("qemu-hexagon").arg(executable))?,
                false => measure::output(Command::new(executable).arg(CALLS.to_string()))?,
            };
            for ((line, point), expected) in output.lines().zip(points).zip(&mut checksums) {
                let (checksum, time) = line.split_once(' ').context("the driver printed no time")?;
                ensure!(expected.get_or_insert(checksum.to_string()) == checksum, "{backend:?} has another checksum");
                let time = time.parse::<f64>()? / f64::from(CALLS);
                point.run_ns = (!kernel.hexagon).then(|| point.run_ns.unwrap_or(time).min(time));
            }
        }
    }
    Ok(sweep)
}

/// Makes the object, and gives the time that compiling takes.
fn compile(bench: &Bench, kernel: &Kernel, backend: Backend, source: &Path, object: &Path) -> Result<f64> {
    if backend == Backend::LlcO2 {
        return llc(bench, kernel, source, object);
    }
    let module = bench.module(source)?;
    if !kernel.hexagon {
        bench.compile(source, backend, object)?;
        return compile::module_time(bench, backend, &module);
    }
    let pipeline = bench.pipeline_for(tiedown::target("hexagon")?, OptLevel::O2)?;
    backend::write_object(&**pipeline.target(), &module, &pipeline.compile_module(&module, Batch::default())?, object)?;
    let mut cx = tiedown::Context::new(&pipeline);
    measure::least(bench.args.repeats + 1, || Ok(cx.compile(&module.functions[0]).map(drop)?))
}

/// LLVM gets its best lowering of statepoints, which keeps references in registers.
fn llc(bench: &Bench, kernel: &Kernel, source: &Path, object: &Path) -> Result<f64> {
    let mut command = backend::llc(bench.args.cpu, "-O2", source, object);
    if kernel.hexagon {
        command = Command::new(repository().join("testbed/hexagon/with-llvm"));
        command.args([source, object]);
    } else if kernel.body == Body::Safepoints {
        let rewritten = source.with_extension("bc");
        let mut opt = Command::new("opt-19");
        measure::output(opt.arg("-passes=rewrite-statepoints-for-gc").arg(source).arg("-o").arg(&rewritten))?;
        command = backend::llc(bench.args.cpu, "-O2", &rewritten, object);
        command.args(["-max-registers-for-gc-values=256", "-fixup-allow-gcptr-in-csr"]);
    }
    // What is left of a small kernel's time is near the noise in starting LLVM.
    let time = measure::least_command(2 * bench.args.repeats, &mut command)? - compile::llc_overhead(bench, source)?;
    Ok(time.max(0.0))
}

fn link(kernel: &Kernel, objects: &[PathBuf], executable: &Path) -> Result<()> {
    let (hexagon, whole) = (repository().join("testbed/hexagon"), executable.with_extension("o"));
    let mut cc = if kernel.hexagon { Command::new(hexagon.join("cc")) } else { Command::new("gcc") };
    cc.args(["-O1", "-c", &format!("-D{}", kernel.values())]);
    cc.arg(format!("-DKERNELS={}", SIZES.map(|size| format!("X({size})")).join(" ")));
    let driver = executable.with_extension("driver.o");
    measure::output(cc.arg(repository().join("bench/src/sections/pressure/driver.c")).arg("-o").arg(&driver))?;
    measure::output(Command::new("ld.lld-19").arg("-r").arg(driver).args(objects).arg("-o").arg(&whole))?;
    match kernel.hexagon {
        true => measure::output(Command::new(hexagon.join("link")).arg(whole).arg(executable)),
        // Fixed addresses let the profile be matched with the listing.
        false => measure::output(Command::new("gcc").arg("-no-pie").arg(whole).arg("-o").arg(executable)),
    }
    .map(drop)
}
