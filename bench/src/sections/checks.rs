//! Loops that call a helper for every check, as a bytecode translator writes them: what `-O3` leaves of that.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::harness::{Bench, repository};
use crate::measure;
use crate::report::{Goal, Table, geometric_mean};

pub fn run(bench: &Bench) -> Result<()> {
    let output = measure::output(Command::new(repository().join("testbed/checks/compare")).arg(bench.command_line()?))?;
    let (mut table, mut ratios) = (Table::new(["Executed instructions", "`-O3`", "clang -O2", "ratio"]), Vec::new());
    for line in output.lines() {
        if let [name, ours, theirs, _] = line.split_whitespace().collect::<Vec<_>>()[..]
            && let (Ok(ours), Ok(theirs)) = (ours.parse::<f64>(), theirs.parse::<f64>())
        {
            table.figures(name, [ours, theirs, ours / theirs]);
            ratios.push(ours / theirs);
        }
    }
    ensure!(!ratios.is_empty(), "no loop was counted: {output}");
    println!("{table}");
    let (mean, worst) = (geometric_mean(ratios.iter().copied().map(Some)), ratios.into_iter().reduce(f64::max));
    bench.goal("Checked loops: `-O3` executed instructions against `clang -O2`", Goal::AtMost(1.2), [mean, None]);
    bench.goal("The same, worst loop", Goal::AtMost(1.2), [worst, None]);
    Ok(())
}
