//! Random modules behave alike in every tier and on both processors. The specification's scripts try each instruction
//! alone, and these try them together: the results, the traps, and all that was written before a trap.

use std::cell::Cell;

use arbitrary::Unstructured;
use tiedown::{OptLevel, Options, Pipeline};
use tiedown_wasm::{Engine, Error, Instance, Store, Val, ValType};
use wasmparser::{ExternalKind, Parser, Payload};

fn generate(seed: u64) -> Vec<u8> {
    let config = wasm_smith::Config {
        canonicalize_nans: true,
        disallow_traps: !seed.is_multiple_of(4),
        export_everything: true,
        max_imports: 0,
        min_types: 1,
        max_types: 6,
        min_funcs: 2,
        max_funcs: 6,
        max_instructions: 400,
        max_globals: 8,
        min_memories: 1,
        max_memory32_bytes: 2 << 16,
        memory_max_size_required: true,
        max_table_elements: 20,
        table_max_size_required: true,
        max_data_segments: 2,
        max_element_segments: 2,
        simd_enabled: seed.is_multiple_of(2),
        // Its results may differ between processors.
        relaxed_simd_enabled: false,
        compact_imports_enabled: false,
        exceptions_enabled: false,
        extended_const_enabled: false,
        gc_enabled: false,
        memory64_enabled: false,
        threads_enabled: false,
        wide_arithmetic_enabled: false,
        ..wasm_smith::Config::default()
    };
    let mut choices = vec![0; 20_000];
    fastrand::Rng::with_seed(seed).fill(&mut choices);
    let mut module = wasm_smith::Module::new(config, &mut Unstructured::new(&choices)).unwrap();
    module.ensure_termination(200).unwrap();
    module.to_bytes()
}

fn argument(ty: ValType, random: &mut fastrand::Rng) -> Val {
    let number = random.i64(..) >> random.u32(..64);
    match ty {
        ValType::I32 => Val::I32(number as i32),
        ValType::I64 => Val::I64(number),
        ValType::F32 => Val::F32(number as f32 / 4.0),
        ValType::F64 => Val::F64(number as f64 / 4.0),
        ValType::V128 => Val::V128(random.u128(..)),
        ValType::FUNCREF => Val::FuncRef(None),
        ValType::Ref(_) => Val::ExternRef(Some(number as u32)),
    }
}

/// In a form that can be compared between stores, and that tells NaNs apart.
fn describe(outcome: Result<Vec<Val>, Error>) -> String {
    let value = |value: Val| match value {
        Val::F32(number) => format!("{:#x} ", number.to_bits()),
        Val::F64(number) => format!("{:#x} ", number.to_bits()),
        Val::FuncRef(Some(_)) => "function ".to_owned(),
        other => format!("{other:x?} "),
    };
    match outcome {
        Ok(values) => values.into_iter().map(value).collect(),
        Err(Error::Trap { trap, .. }) => format!("trap: {trap}"),
        Err(error) => panic!("{error}"),
    }
}

fn observe(store: &Store, instance: Instance, export: &wasmparser::Export<'_>, random: &mut fastrand::Rng) -> String {
    match export.kind {
        ExternalKind::Func => {
            let params = store.function_type(instance, export.name).unwrap().params();
            describe(store.call(instance, export.name, &Vec::from_iter(params.iter().map(|&ty| argument(ty, random)))))
        }
        ExternalKind::Global => describe(store.global(instance, export.name).map(|value| vec![value])),
        ExternalKind::Memory => {
            let bytes: Vec<_> = store.memory(instance, export.name).unwrap().iter().map(Cell::get).collect();
            format!("{:x?}", tiedown::cache::digest(&bytes))
        }
        _ => String::new(),
    }
}

/// Calls each function, and then reads the globals and the memory.
fn run(engine: &Engine, bytes: &[u8], seed: u64) -> Vec<String> {
    let (mut store, mut random) = (Store::new(engine), fastrand::Rng::with_seed(seed));
    let instance =
        match store.instantiate(&engine.compile(bytes).unwrap_or_else(|error| panic!("seed {seed}: {error}"))) {
            Ok(instance) => instance,
            Err(error) => return vec![describe(Err(error))],
        };
    let mut exports = Vec::new();
    for payload in Parser::new(0).parse_all(bytes) {
        if let Payload::ExportSection(section) = payload.unwrap() {
            exports.extend(section.into_iter().map(Result::unwrap));
        }
    }
    exports.sort_by_key(|export| export.kind != ExternalKind::Func);
    exports.iter().map(|export| observe(&store, instance, export, &mut random)).collect()
}

/// `WASM_SEEDS=1000..5000` tries other modules.
#[test]
fn every_tier_agrees() {
    let seeds = std::env::var("WASM_SEEDS").unwrap_or_else(|_| "0..200".to_owned());
    let (first, end) = seeds.split_once("..").expect("WASM_SEEDS is a range");
    let host = Pipeline::host(OptLevel::O0).target().clone();
    let baseline = tiedown::target(host.name()).unwrap();
    let setups = [(OptLevel::O0, &baseline), (OptLevel::O2, &host), (OptLevel::O3, &baseline), (OptLevel::O3, &host)];
    let [reference, others @ ..] = setups.map(|(level, target)| {
        Engine::new(Pipeline::new(target.clone(), Options { level, check: true, ..Options::default() })).unwrap()
    });
    let (mut observed, mut trapped) = (0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let bytes = generate(seed);
        let expected = run(&reference, &bytes, seed);
        for (index, engine) in others.iter().enumerate() {
            assert_eq!(run(engine, &bytes, seed), expected, "seed {seed}, setup {}", index + 1);
        }
        observed += expected.len();
        trapped += expected.iter().filter(|line| line.starts_with("trap")).count();
    }
    assert!(trapped < observed / 2, "{trapped} of {observed} observations are only traps");
}
