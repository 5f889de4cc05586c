//! Collections, formatting, trait objects, threads and a caught panic, with the standard library.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::hint::black_box;
use std::sync::{Arc, Mutex};

thread_local!(static CALLS: Cell<u32> = const { Cell::new(0) });

#[derive(Debug, Clone, PartialEq)]
enum Tree {
    Leaf(f32),
    Pair(Box<Tree>, Option<Box<Tree>>, [u8; 3]),
}

struct Noisy(&'static str);

impl Drop for Noisy {
    fn drop(&mut self) {
        println!("dropped {}", self.0);
    }
}

fn grow(depth: u8) -> Tree {
    CALLS.set(CALLS.get() + 1);
    match depth {
        0 => Tree::Leaf(CALLS.get() as f32 / 3.0),
        _ => Tree::Pair(Box::new(grow(depth - 1)), (depth % 2 == 0).then(|| Box::new(grow(depth - 1))), [depth; 3]),
    }
}

fn main() {
    let mut counts = HashMap::new();
    for word in black_box("the quick brown fox jumps over the lazy dog and the naïve cat").split(' ') {
        *counts.entry(word.to_uppercase()).or_insert(0u64) += word.len() as u64;
    }
    let sorted: BTreeMap<_, _> = counts.into_iter().collect();
    let mut numbers: Vec<i64> = (0..500).map(|n: i64| n.wrapping_mul(black_box(0x2545_F491_4F6C_DD1D)) >> 40).collect();
    numbers.sort();
    let wide = numbers.iter().fold(1u128, |total, &n| total.wrapping_mul(n as u128 | 1).rotate_left(7));
    let shown: [Box<dyn Debug>; 5] = [
        Box::new(sorted),
        Box::new(grow(3)),
        Box::new((wide, wide / 1_000_003, wide.leading_zeros(), (wide as i128).checked_mul(3))),
        Box::new(("12x".parse::<i32>(), "2.5e3".parse::<f64>(), black_box(1e30f64) as i32, black_box(200u8).saturating_add(99))),
        Box::new((numbers.iter().sum::<i64>(), numbers.binary_search(&0), black_box(2.5f64).round(), black_box(6u32).reverse_bits())),
    ];
    println!("{shown:#?}");

    let total = Arc::new(Mutex::new(0));
    let spawn = |n| {
        let total = Arc::clone(&total);
        std::thread::spawn(move || (grow(n), *total.lock().unwrap() += CALLS.get()))
    };
    for thread in [4, 5, 6].map(spawn) {
        thread.join().unwrap();
    }
    std::panic::set_hook(Box::new(|_| println!("panicked")));
    let caught = std::panic::catch_unwind(|| {
        let _guard = Noisy("the guard");
        numbers[black_box(500)]
    });
    println!("{} {} {}", total.lock().unwrap(), CALLS.get(), caught.is_err());
}
