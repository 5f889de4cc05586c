//! A copying collector on Tiedown's public stack walker, with the objects and entry points of `collector.c`.
//!
//! Tests, fuzzers and benchmarks include it with `#[path]`. Each thread has its own heap. Freed space is poisoned, so a
//! missed root reads poison, and a stale one stops the next collection.
#![allow(dead_code)]

use std::cell::RefCell;
use std::sync::atomic::{AtomicI32, Ordering};

use tiedown::gc::{self, Throw};

/// What every word of a freed object holds.
pub const POISON: usize = 0xdbdb_dbdb_dbdb_dbdb;
const WORD: usize = size_of::<usize>();
/// An object starts with its counts of references and of bytes, and where it has moved to.
const HEADER: usize = 2;
/// With two, a pointer that missed two collections would be right again.
const SPACES: usize = 3;

/// What the collections of this thread have done since [`reset`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub collections: usize,
    pub register_roots: usize,
    pub stack_roots: usize,
    pub derived: usize,
    /// The objects that survived the last collection.
    pub survivors: usize,
}

#[derive(Default)]
struct Heap {
    /// The first is in use. None ever grows past its capacity, so their addresses are stable.
    spaces: [Vec<usize>; SPACES],
    every: usize,
    allocations: usize,
    counts: Counts,
}

thread_local! {
    static HEAP: RefCell<Heap> = RefCell::default();
    static POLL_REQUESTED: AtomicI32 = const { AtomicI32::new(0) };
}

/// Gives this thread an empty heap of `bytes`. It collects when that is full and, unless `every` is zero, at each poll
/// and at every `every`-th allocation.
pub fn reset(bytes: usize, every: usize) {
    HEAP.set(Heap { spaces: std::array::from_fn(|_| Vec::with_capacity(bytes / WORD)), every, ..Heap::default() });
    POLL_REQUESTED.with(|flag| flag.store((every != 0).into(), Ordering::Relaxed));
}

pub fn counts() -> Counts {
    HEAP.with_borrow(|heap| heap.counts)
}

/// The names and addresses that programs on this thread import.
pub fn symbols() -> [(&'static str, *const ()); 6] {
    [
        ("gc_alloc", gc_alloc as _),
        ("gc_collect", gc_collect as _),
        ("gc_poll", gc_collect as _),
        ("gc_poll_requested", POLL_REQUESTED.with(|flag| flag.as_ptr()) as _),
        ("gc_collect_and_read_deopt", gc_collect_and_read_deopt as _),
        ("gc_collect_and_throw_if", gc_collect_and_throw_if as _),
    ]
}

fn references(counts: usize) -> usize {
    counts & 0xffff_ffff
}

fn words(counts: usize) -> usize {
    HEADER + references(counts) + (counts >> 32).div_ceil(WORD)
}

fn address(space: &mut Vec<usize>, index: usize) -> usize {
    space.as_mut_ptr().expose_provenance() + index * WORD
}

fn forward(from: &mut Vec<usize>, to: &mut Vec<usize>, object: usize) -> usize {
    if object == 0 {
        return object;
    }
    let header = object.wrapping_sub(address(from, HEADER)) / WORD;
    assert!(header < from.len() && object.is_multiple_of(WORD), "{object:#x} is not in the live space");
    if from[header + 1] == 0 {
        let moved = address(to, to.len() + HEADER);
        to.extend_from_slice(&from[header..header + words(from[header])]);
        from[header + 1] = moved;
    }
    from[header + 1]
}

pub extern "C-unwind" fn gc_collect() {
    HEAP.with_borrow_mut(|Heap { spaces, counts, .. }| {
        let [from, to, _] = spaces;
        to.clear();
        gc::walk(|stack| {
            for frame in stack.frames() {
                for root in frame.unwrap().roots().unwrap() {
                    *if root.in_register() { &mut counts.register_roots } else { &mut counts.stack_roots } += 1;
                    counts.derived += root.derived().count();
                    // SAFETY: the object is copied there.
                    unsafe { root.set(forward(from, to, root.get())) };
                }
            }
        });
        let mut scan = 0;
        counts.survivors = 0;
        while scan < to.len() {
            for field in scan + HEADER..scan + HEADER + references(to[scan]) {
                let object = to[field];
                to[field] = forward(from, to, object);
            }
            scan += words(to[scan]);
            counts.survivors += 1;
        }
        from.fill(POISON);
        spaces.rotate_left(1);
        counts.collections += 1;
    });
}

/// A zeroed object of `refs` references and then `bytes` of plain data.
pub extern "C-unwind" fn gc_alloc(refs: u32, bytes: u32) -> usize {
    let counts = refs as usize | (bytes as usize) << 32;
    let fits = |space: &Vec<usize>| space.len() + words(counts) <= space.capacity();
    let must_collect = HEAP.with_borrow_mut(|heap| {
        heap.allocations += 1;
        !fits(&heap.spaces[0]) || heap.allocations.is_multiple_of(heap.every)
    });
    if must_collect {
        gc_collect();
    }
    HEAP.with_borrow_mut(|Heap { spaces: [space, ..], .. }| {
        assert!(fits(space), "out of memory");
        let header = space.len();
        space.resize(header + words(counts), 0);
        space[header] = counts;
        address(space, header + HEADER)
    })
}

/// Collects, then gives a deopt value of the innermost JIT frame.
pub extern "C-unwind" fn gc_collect_and_read_deopt(index: u32) -> u64 {
    gc_collect();
    gc::walk(|stack| stack.frames().next().unwrap()?.deopt_value(index as usize)).unwrap().bits as u64
}

tiedown::runtime_function! {
    /// Collects, then throws `condition` unless it is zero.
    pub fn gc_collect_and_throw_if(condition: usize) -> Result<(), Throw> {
        gc_collect();
        if condition == 0 { Ok(()) } else { Err(Throw { exception: condition, selector: 1 }) }
    }
}
