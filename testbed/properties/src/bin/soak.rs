//! Checks a property on many seeds, on stable Rust, and writes each kind of failure as a reduced file.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use tiedown_properties::{Case, Failure, Property, Setup, bytes_from_seed, exchanges, short_bytes_from_seed};

#[derive(Parser)]
enum Command {
    /// Checks a property, and writes the failures to a folder.
    Run {
        property: Property,
        /// The first seed.
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// How many seeds to try at most.
        #[arg(long, default_value_t = u64::MAX)]
        cases: u64,
        /// How long to go on at most.
        #[arg(long, default_value_t = 60)]
        seconds: u64,
        /// Makes the small cases that a fuzzer starts from.
        #[arg(long)]
        short: bool,
        #[command(flatten)]
        findings: Findings,
    },
    /// Puts every sort of operand in every sort of place. Whatever the verifier accepts must not panic.
    Exchange {
        /// The target, and any more words of a case's first line.
        #[arg(required = true)]
        setup: Vec<String>,
        /// The first seed.
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// How many programs to take the places from.
        #[arg(long, default_value_t = 100)]
        programs: u64,
        #[command(flatten)]
        findings: Findings,
    },
    /// Checks files that a failure wrote.
    Replay { files: Vec<PathBuf> },
    /// Checks a property on each file in a folder of a fuzzer's inputs.
    Corpus { property: Property, folder: PathBuf },
    /// Fills a folder with inputs for a fuzzer to start from.
    Seeds { folder: PathBuf },
    /// Prints a smaller file that fails as this one does.
    Reduce { file: PathBuf },
}

/// How many failures there were of each kind.
type Failures = BTreeMap<String, usize>;

#[derive(clap::Args)]
struct Findings {
    /// How many failures of each kind to reduce and write.
    #[arg(long, default_value_t = 1)]
    keep: usize,
    /// The folder for them.
    #[arg(long, default_value = "target/findings")]
    out: PathBuf,
}

impl Findings {
    fn add(&self, failures: &mut Failures, name: &str, failure: Failure) -> std::io::Result<()> {
        let seen = failures.entry(Case::kind_of(&failure.error)).or_default();
        *seen += 1;
        if *seen <= self.keep {
            let path = self.out.join(format!("{name}.mir").to_lowercase());
            println!("{}: {}", path.display(), failure.error);
            std::fs::create_dir_all(&self.out)?;
            std::fs::write(&path, &failure.text)?;
            if let Some(case) = failure.case {
                std::fs::write(path, reduced_text(case, failure.error))?;
            }
        }
        Ok(())
    }
}

fn summarise(cases: u64, failures: &Failures) {
    println!("{cases} cases, {} failed", failures.values().sum::<usize>());
    failures.iter().for_each(|(kind, count)| println!("{count:6} {kind}"));
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let read = |file: &PathBuf| Ok::<_, Box<dyn Error>>(Case::from_text(&std::fs::read_to_string(file)?)?);
    let mut failures = Failures::new();
    match Command::parse() {
        Command::Replay { files } => {
            for file in files {
                let outcome = read(&file)?.run();
                println!(
                    "{}: {}",
                    file.display(),
                    outcome.as_ref().map_or_else(ToString::to_string, |()| "passes".into())
                );
                failures.extend(outcome.err().map(|error| (Case::kind_of(&error), 1)));
            }
        }
        Command::Corpus { property, folder } => {
            std::panic::set_hook(Box::new(|_| {}));
            for entry in std::fs::read_dir(folder)? {
                let file = entry?.path();
                if let Err(failure) = property.check(&std::fs::read(&file)?) {
                    println!("{}: {}", file.display(), failure.error);
                    failures.insert(Case::kind_of(&failure.error), 1);
                }
            }
        }
        Command::Seeds { folder } => {
            std::fs::create_dir_all(&folder)?;
            (0..200).try_for_each(|seed| {
                std::fs::write(folder.join(format!("seed-{seed}")), short_bytes_from_seed(seed))
            })?;
        }
        Command::Reduce { file } => {
            let case = read(&file)?;
            std::panic::set_hook(Box::new(|_| {}));
            let error = case.run().err().ok_or("the case does not fail")?;
            print!("{}", reduced_text(case, error));
        }
        Command::Run { property, seed, cases, seconds, short, findings } => {
            std::panic::set_hook(Box::new(|_| {}));
            let bytes = if short { short_bytes_from_seed } else { bytes_from_seed };
            let (end, mut count) = (Instant::now() + Duration::from_secs(seconds), 0);
            for seed in (seed..seed.saturating_add(cases)).take_while(|_| Instant::now() < end) {
                count += 1;
                if let Err(failure) = property.check(&bytes(seed)) {
                    findings.add(&mut failures, &format!("{property:?}-{seed}"), *failure)?;
                }
            }
            summarise(count, &failures);
        }
        Command::Exchange { setup, seed, programs, findings } => {
            std::panic::set_hook(Box::new(|_| {}));
            let (setup, mut count) = (Setup(setup), 0);
            exchanges(&setup, seed..seed + programs, 1, |case| {
                count += 1;
                let Err(failure) = case.into_outcome() else { return Ok(()) };
                let name = format!("exchange-{}-{count}", setup.0.join("-"));
                findings.add(&mut failures, &name, *failure).map_err(|error| tiedown::Error::new(error.to_string()))
            })?;
            summarise(count, &failures);
        }
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn reduced_text(case: Case, error: tiedown::Error) -> String {
    let case = case.reduced(&error);
    case.text(&case.run().err().unwrap_or(error))
}
