//! The properties of what users store: serialised stack maps, and the bytes of the code cache.

use std::sync::{Arc, LazyLock};

use tiedown::mir::{FastSet, Libcall, Module, Target};
use tiedown::statepoint::maps::StackMap;
use tiedown::statepoint::{LlvmSection, StackMaps};
use tiedown::{Batch, Compiled, CompiledModule, Error, OptLevel, Options, Pipeline, Result, cache};

use crate::choices::Choices;
use crate::input::{Input, short_bytes_from_seed};
use crate::{generate, mutate};

const KEY: &[u8] = b"key";
/// Where the cache's bytes have the digest of what follows.
const DIGEST: std::ops::Range<usize> = 13..29;

fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(otherwise)) }
}

/// Small programs with references, for a target.
fn samples(target: &Arc<dyn Target>, count: u64) -> impl Iterator<Item = CompiledModule> {
    let pipeline = Pipeline::new(target.clone(), Options { level: OptLevel::O3, ..Options::default() });
    (0..count).map(move |seed| {
        let bytes = short_bytes_from_seed(seed);
        let module = generate::program(Input::new(&bytes).program, &**pipeline.target(), true, false);
        let functions = pipeline.compile_module(&module, Batch::default()).expect("a generated program compiles");
        CompiledModule::new(&module, functions).expect("they are its functions")
    })
}

/// A real table with damage, or else any bytes.
pub fn stack_maps_from(mut input: Input<'_>, bytes: &[u8]) -> Vec<u8> {
    static TABLES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
        let targets: Vec<_> = tiedown::TARGETS.iter().filter_map(|name| tiedown::target(name).ok()).collect();
        let modules: Vec<_> = targets.iter().flat_map(|target| samples(target, 16)).collect();
        modules.iter().flat_map(CompiledModule::functions).map(|f| f.stack_maps.as_bytes().to_vec()).collect()
    });
    match input.setup.within(0..=7) {
        0 => bytes.to_vec(),
        _ => mutate::bytes(&mut input.damage, input.setup.pick(&TABLES)),
    }
}

/// A table is refused, or else all that it holds can be read.
pub fn check_stack_maps(bytes: &[u8]) -> Result<()> {
    let Ok(mut maps) = StackMaps::from_bytes(bytes) else { return Ok(()) };
    ensure(maps.as_bytes() == bytes && maps.table().is_some() != bytes.is_empty(), "the table is not what was read")?;
    let Some(table) = maps.table() else { return Ok(()) };
    table.frame.saved().for_each(drop);
    for map in table.maps() {
        let found = maps.find(map.return_offset);
        ensure(found.is_some_and(|found| (found.id, found.pad) == (map.id, map.pad)), "a map is not found")?;
        let mut seen = FastSet::default();
        let mut places = map.roots().flat_map(|(base, derived)| derived.chain([base]));
        ensure(places.all(|place| seen.insert(place)), "a place comes twice")?;
        let is_whole = |map: StackMap<'_>| map.deopt_values().count() == map.deopt_values().len();
        ensure(std::iter::successors(Some(map), StackMap::caller).all(is_whole), "deopt values stop short")?;
    }
    maps.link(|symbol| Ok(symbol.index() as u64))?;
    StackMaps::from_bytes(maps.as_bytes()).map_err(|error| error.context("once linked"))?;
    // It may have more locations than that format counts.
    _ = LlvmSection::new(&tiedown::hexagon::Hexagon).add(Libcall::Memcpy.symbol(), &maps);
    Ok(())
}

fn restore(bytes: &[u8], target: &Arc<dyn Target>) -> Result<CompiledModule> {
    // SAFETY: code from forged bytes is never loaded.
    unsafe { cache::restore_module(bytes, KEY, target) }
}

/// The functions of a module, once they have been saved and restored.
pub fn through_the_cache(module: &Module, functions: Vec<Compiled>, target: &Arc<dyn Target>) -> Result<Vec<Compiled>> {
    let saved = cache::save_module(&CompiledModule::new(module, functions)?, KEY)?;
    let restored = restore(&saved, target)?;
    ensure(cache::save_module(&restored, KEY)? == saved, "a restored module is saved as other bytes")?;
    Ok(restored.functions().to_vec())
}

/// A module's bytes, and the same with damage.
pub fn cached_from(choose: &mut Choices<'_>, damage: &mut Choices<'_>) -> [Vec<u8>; 2] {
    static SAVED: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
        let save = |module| cache::save_module(&module, KEY).expect("compiled code can be saved");
        samples(&host(), 16).map(save).collect()
    });
    let saved = choose.pick(&SAVED);
    [saved.clone(), mutate::bytes(damage, saved)]
}

fn host() -> Arc<dyn Target> {
    Arc::new(tiedown::Host::baseline())
}

/// Damage is refused. Where the digest has been made to match, the decoder behind it still does not panic.
pub fn check_cached(saved: &[u8], damaged: &[u8]) -> Result<()> {
    let target = host();
    ensure(restore(damaged, &target).is_ok() == (damaged == saved), "damaged bytes were taken, or whole ones refused")?;
    let Some(rest) = damaged.get(DIGEST.end..) else { return Ok(()) };
    let forged = [&damaged[..DIGEST.start], &cache::digest(rest), rest].concat();
    ensure(damaged != saved || forged == saved, "the digest is not where this check puts it")?;
    restore(&forged, &target).map_or(Ok(()), |module| cache::save_module(&module, KEY).map(drop))
}
