//! Programs with a moving collector: their accesses and run time, the size of their maps, the time to compile many
//! references, and the speed of the runtime's walker.

use std::cell::Cell;
use std::fmt::Write;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection};
use tiedown::gc::{self, Throw};
use tiedown::mir::text;
use tiedown::{Batch, Jit, OptLevel};

use crate::backend::{self, Backend};
use crate::cranelift::Cranelift;
use crate::harness::{Bench, repository};
use crate::measure;
use crate::report::{Goal, Table, geometric_mean};

/// Each with the scale that takes about half a second.
const PROGRAMS: [(&str, f64); 4] =
    [("trees", 200_000.0), ("lists", 30_000.0), ("interior", 800_000.0), ("crowd", 400_000.0)];
const COUNTED_SCALE: &str = "20";
const SPACE_BYTES: &str = "4000000";
const BUILDS: [&str; 5] = ["`-O2`", "LLVM stack", "LLVM registers", "CL speed", "`-O0`"];

fn testbed(name: &str) -> PathBuf {
    repository().join("testbed/gc").join(name)
}

pub fn run(bench: &Bench) -> Result<()> {
    programs(bench)?;
    many_references(bench)?;
    runtime(bench)
}

/// Writes the object of one of the [`BUILDS`], and tells whether that backend can express the program.
fn compile(bench: &Bench, build: &str, source: &Path, object: &Path) -> Result<bool> {
    match build {
        "`-O2`" => drop(bench.compile(source, Backend::O2, object)?),
        "`-O0`" => drop(bench.compile(source, Backend::O0, object)?),
        "CL speed" => {
            let (module, pipeline) = (bench.module(source)?, bench.pipeline(OptLevel::O2)?);
            let compiled = Cranelift::new(Backend::Speed, bench.args.cpu)?.compile_managed(&module, &pipeline)?;
            let Some(functions) = compiled else { return Ok(false) };
            backend::write_object(&**pipeline.target(), &module, &functions, object)?;
        }
        llvm => {
            let lowering = llvm.trim_start_matches("LLVM ");
            measure::output(Command::new(testbed("with-llvm")).arg(lowering).args([source, object]))?;
        }
    }
    Ok(true)
}

fn programs(bench: &Bench) -> Result<()> {
    let folder = bench.folder("gc")?;
    let table = |title| Table::new([title].into_iter().chain(BUILDS).chain(["`-O2` / better LLVM"]));
    let (mut accesses, mut times) = (table("Loads and stores"), table("Run time, ms"));
    let mut sizes = Table::new(["Stack maps, bytes", "Compact", "LLVM", "Ratio"]);
    let mut ratios = [const { Vec::new() }; 3];
    for (name, scale) in PROGRAMS {
        eprintln!("collecting in {name}");
        let source = folder.join(format!("{name}.ll"));
        measure::output(Command::new(testbed("to-ir")).arg(testbed(&format!("programs/{name}.c"))).arg(&source))?;
        let (mut counts, mut least, mut answer) = (Vec::new(), Vec::new(), None);
        for (index, build) in BUILDS.into_iter().enumerate() {
            let linked = folder.join(format!("{name}-{index}"));
            let object = linked.with_extension("o");
            if !compile(bench, build, &source, &object)? {
                counts.push(None);
                least.push(None);
                continue;
            }
            measure::output(Command::new(testbed("link")).args([&object, &linked]))?;
            let printed = measure::output(Command::new(&linked).env("GC_EVERY", "1"))?;
            ensure!(*answer.get_or_insert_with(|| printed.clone()) == printed, "{build} gets {name} wrong");
            let counted =
                measure::output(Command::new(testbed("accesses")).args([&object, &linked]).arg(COUNTED_SCALE))?;
            counts.push(Some(counted.split_whitespace().nth(1).context("cachegrind counted nothing")?.parse()?));
            let scale = (scale * bench.args.work).ceil().to_string();
            least.push(Some(measure::least_command(
                bench.args.repeats,
                Command::new(&linked).arg(scale).env("GC_SPACE", SPACE_BYTES),
            )?));
        }
        for (index, (table, figures)) in [(&mut accesses, counts), (&mut times, least)].into_iter().enumerate() {
            let ratio = figures[0].zip(figures[1].zip(figures[2])).map(|(own, (a, b))| own / a.min(b));
            table.figures(name, figures.into_iter().chain([ratio]));
            ratios[index].push(ratio);
        }
        let compiled = bench.pipeline(OptLevel::O2)?.compile_module(&*bench.module(&source)?, Batch::default())?;
        let compact = compiled.iter().map(|f| f.stack_maps.as_bytes().len()).sum::<usize>() as f64;
        let bytes = std::fs::read(folder.join(format!("{name}-1.o")))?;
        let section = object::File::parse(&*bytes)?.section_by_name(".llvm_stackmaps").map(|section| section.size());
        let llvm = section.context("LLVM wrote no stack maps")? as f64;
        sizes.figures(name, [compact, llvm, compact / llvm]);
        ratios[2].push(Some(compact / llvm));
    }
    println!("{accesses}\n{times}\nCranelift cannot keep a derived pointer across a call.\n\n{sizes}");
    let [accesses, times, sizes] = ratios;
    bench.goal("GC loads and stores against LLVM's better", Goal::AtMost(0.85), [geometric_mean(accesses), None]);
    bench.goal("GC run time against LLVM's better", Goal::AtMost(1.0), [geometric_mean(times), None]);
    let worst = sizes.into_iter().flatten().reduce(f64::max);
    bench.goal("Stack map size against LLVM's, worst C program", Goal::AtMost(0.1), [worst, None]);
    Ok(())
}

/// A function that allocates `references` objects and reads them all after its last safepoint.
fn crowded(references: usize, safepoints: usize) -> Result<String> {
    let mut ir = "target triple = \"x86_64-pc-linux-gnu\"\ndeclare ptr addrspace(1) @make()\ndeclare void @collect()\n\
                  define i64 @program(i64 %s0) gc \"statepoint-example\" {\n"
        .to_owned();
    (0..references).try_for_each(|i| writeln!(ir, "%p{i} = call ptr addrspace(1) @make()"))?;
    ir += &"call void @collect()\n".repeat(safepoints - references);
    for i in 0..references {
        writeln!(ir, "%x{i} = load i64, ptr addrspace(1) %p{i}\n%s{} = add i64 %s{i}, %x{i}", i + 1)?;
    }
    Ok(ir + &format!("ret i64 %s{references}\n}}\n"))
}

fn many_references(bench: &Bench) -> Result<()> {
    let folder = bench.folder("gc")?;
    let (source, object) = (folder.join("crowded.ll"), folder.join("crowded.o"));
    let mut table = Table::new(["References, safepoints", "`-O2` ms", "MiB", "`opt` and `llc` ms"]);
    let mut tiedown = Command::new(bench.command_line()?);
    tiedown.arg("compile").arg(&source).arg("-o").arg(&object);
    for (references, safepoints) in [(300, 900), (1000, 2000)] {
        eprintln!("compiling {references} references");
        std::fs::write(&source, crowded(references, safepoints)?)?;
        let (time, memory) =
            (measure::least_command(bench.args.repeats, &mut tiedown)?, measure::peak_memory(&tiedown)?);
        let mut llvm = Command::new(testbed("with-llvm"));
        let llvm = (references == 300).then(|| measure::least_command(1, llvm.arg("stack").args([&source, &object])));
        let llvm = llvm.transpose()?;
        table.figures(format!("{references}, {safepoints}"), [Some(time), Some(memory), llvm]);
        if let Some(llvm) = llvm {
            bench.goal("300 references: times as fast as LLVM", Goal::AtLeast(50.0), [Some(llvm / time), None]);
        } else {
            bench.goal("1,000 references: ms", Goal::AtMost(1000.0), [Some(time), None]);
            bench.goal("1,000 references: MiB", Goal::AtMost(500.0), [Some(memory), None]);
        }
    }
    println!("{table}");
    Ok(())
}

/// `@descend` recurses through two calls with three references live, and `@catch` catches as often as it is told.
const RUNTIME: &str = "
function @descend(%depth: i64, %a: ref, %b: ref, %c: ref) {
entry:
    %less = sub %depth, 1
    %bottom = icmp %depth, 1, eq
    branch %bottom, walk, deeper
walk:
    call @walk() gc(%a, %b, %c)
    ret
deeper:
    %odd:i1 = trunc %depth
    branch %odd, left, right
left:
    call @descend(%less, %a, %b, %c) gc(%a, %b, %c)
    ret
right:
    call @descend(%less, %c, %b, %a) gc(%a, %b, %c)
    ret
}
function @catch(%count: i64) {
entry:
    jump loop
loop:
    %left:i64 = phi [%count, entry], [%less, pad]
    %less = sub %left, 1
    %exception:ptr, %selector:i32 = invoke @fail(%less) to done unwind pad !cleanup
pad:
    jump loop
done:
    ret
}";
const TIMES: u32 = 10_000;

thread_local!(static WALKING: Cell<f64> = const { Cell::new(0.0) });

extern "C-unwind" fn walk() {
    // SAFETY: nothing moves.
    let once = |_| gc::walk(|stack| unsafe { stack.relocate(black_box) }).expect("the stack can be walked");
    WALKING.set(measure::timed(|| (0..TIMES).for_each(once)).1);
}

tiedown::runtime_function! {
    fn fail(left: usize) -> Result<(), Throw> {
        if left == 0 { Ok(()) } else { Err(Throw { exception: left, selector: 1 }) }
    }
}

fn runtime(bench: &Bench) -> Result<()> {
    let (pipeline, jit, repeats) = (bench.pipeline(OptLevel::O2)?, Jit::new()?, bench.args.repeats);
    jit.declare_host("walk", walk as *const ())?;
    jit.declare_host("fail", fail as *const ())?;
    let module = text::parse_module(RUNTIME, &[&**pipeline.target()])?;
    let loaded = jit.load(&module, &pipeline.compile_module(&module, Batch::default())?)?;
    let (scope, find) = (jit.enter(), |name| loaded.find(name).context("a function is missing"));
    // SAFETY: these are the signatures, and the references are never read.
    let descend = unsafe { scope.get::<extern "C-unwind" fn(u64, usize, usize, usize)>(find("descend")?) }?;
    // SAFETY: as above.
    let catch = unsafe { scope.get::<extern "C-unwind" fn(u64)>(find("catch")?) }?;
    let walking =
        |depth| (0..repeats).map(|_| (descend(depth, 8, 16, 24), WALKING.get()).1).fold(f64::INFINITY, f64::min);
    let (shallow, deep) = (walking(1), walking(1001));
    let throwing = measure::least(repeats, || {
        catch(u64::from(TIMES) + 1);
        Ok(())
    })?;

    let large = pipeline.compile_module(&tiedown::llvm::read(&crowded(20, 1000)?)?, Batch::default())?;
    let maps = &large[0].stack_maps;
    let offsets: Vec<_> = maps.table().iter().flat_map(|table| table.maps()).map(|map| map.return_offset).collect();
    let finding = measure::least(repeats, || {
        let mut scattered = (0..TIMES as usize).map(|turn| offsets[turn * 617 % offsets.len()]);
        ensure!(scattered.all(|offset| black_box(maps.find(offset)).is_some()), "a map is missing");
        Ok(())
    })?;

    let mut table = Table::new(["Runtime", "ns"]);
    for (what, time) in [
        ("Finding a map among 1,000", finding),
        ("A walk of one JIT frame and this program's native frames", shallow),
        ("Each further JIT frame, with three roots", (deep - shallow) / 1000.0),
        ("A throw to the caller's pad", throwing),
    ] {
        table.figures(what, [time * 1e6 / f64::from(TIMES)]);
    }
    println!("{table}");
    Ok(())
}
