//! Generated programs, optimised and legalised for the targets that lack the most.

use std::sync::Arc;

use tiedown::{Context, ErrorKind, Options, Pipeline};
use tiedown_mir::{MachineFunction, Module, Result};
use tiedown_properties::run::interpret;
use tiedown_properties::sample_program;

use crate::expansions::assert_legal;
use crate::sparse::targets;

const PROGRAMS: u64 = 100;

#[test]
fn generated_programs_keep_their_meaning() {
    for target in targets() {
        let mut pipeline = Pipeline::new(Arc::new(target), Options { check: true, ..Options::default() });
        pipeline.stop_after("legalise").unwrap();
        let (mut cx, target, mut refused) = (Context::new(&pipeline), &**pipeline.target(), 0);
        for seed in 0..PROGRAMS {
            let before = sample_program(seed, target);
            let functions = before.functions.iter().map(|f| cx.transform(f, &mut |_, _| {}).cloned());
            let after = match functions.collect::<Result<_>>() {
                Ok(functions) => Module { functions, ..before.clone() },
                // x86-64 makes whole some volatile accesses that these targets would tear.
                Err(error) if error.kind() == ErrorKind::Unsupported && error.to_string().contains("volatile") => {
                    refused += 1;
                    continue;
                }
                Err(error) => panic!("seed {seed}: {error}"),
            };
            // A table that the program itself has stays, whatever the target says of making new ones.
            let had_no_table = |(old, _): &(&MachineFunction, _)| old.tables.is_empty();
            before
                .functions
                .iter()
                .zip(&after.functions)
                .filter(had_no_table)
                .for_each(|(_, f)| assert_legal(f, target));
            assert_eq!(interpret(&after), Ok(interpret(&before).unwrap()), "seed {seed}");
        }
        assert!(refused < PROGRAMS / 4, "{refused} programs were refused");
    }
}
