//! Shrinks a module that shows a fault, for as long as it still does.
//!
//! Each kind of edit is tried on many places at once and then on fewer, as in delta debugging, until no edit helps.
//! Every edit makes the module smaller or simpler, so that ends.

mod code;
mod interface;

use std::ops::Range;

use crate::verify::Verifier;
use crate::{Module, Target};

/// A kind of edit: it changes the places in the range, and says how many places there are and whether any changed.
type Edit<'a> = &'a dyn Fn(&mut Module, Range<usize>) -> (usize, bool);

/// A smaller module of which `still_fails` is true, as it must be of `module`, which is valid. `still_fails` is only
/// asked about valid modules.
pub fn reduce(module: &Module, target: Option<&dyn Target>, still_fails: &mut dyn FnMut(&Module) -> bool) -> Module {
    let mut verifier = Verifier::default();
    let mut accept = |module: &Module| verifier.module(module, target).is_ok() && still_fails(module);
    let mut best = module.clone();
    loop {
        let mut progress = shrink(&mut best, &mut accept, &interface::drop_definitions);
        for change in code::CHANGES {
            progress |= shrink(&mut best, &mut accept, &|module, range| code::edit(module, target, *change, range));
        }
        progress |= shrink(&mut best, &mut accept, &interface::drop_parameters_and_results);
        if !progress {
            break;
        }
    }
    let uses_labels = best.data.iter().flat_map(|data| &data.relocs).any(|reloc| reloc.label.is_some());
    let tidy =
        Module { functions: best.functions.iter().map(|f| code::renumbered(f, uses_labels)).collect(), ..best.clone() };
    if accept(&tidy) { tidy } else { best }
}

fn shrink(best: &mut Module, accept: &mut dyn FnMut(&Module) -> bool, edit: Edit<'_>) -> bool {
    let mut progress = false;
    let mut chunk = edit(best, 0..0).0;
    while chunk > 0 {
        // From the end, so that an edit which removes places leaves the numbers of those still to try.
        let mut end = edit(best, 0..0).0;
        while end > 0 {
            let (start, mut candidate) = (end.saturating_sub(chunk), best.clone());
            if edit(&mut candidate, start..end).1 && accept(&candidate) {
                (*best, progress) = (candidate, true);
            }
            end = start;
        }
        chunk = if chunk == 1 { 0 } else { chunk.div_ceil(3) };
    }
    progress
}
