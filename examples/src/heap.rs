//! Values, objects, and a copying collector.
//!
//! A value is one word. An integer is shifted left by one; an object is its address plus one. Every object is a header,
//! a length, and then that many values, so a string is an array of characters with another header.
//!
//! An object moves at any allocation. A `Value` that is not in a root is stale afterwards, and must not be used.

use std::cell::{Cell, RefCell};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Value(pub i64);

pub const STRING: i64 = 0;
pub const ARRAY: i64 = 2;

/// The header of a closure says how many arguments it takes, so one comparison checks a call.
pub const fn closure_header(params: usize) -> i64 {
    4 + 2 * params as i64
}

/// A closure's first values. The address of its code is even, so the collector takes it for an integer.
pub const CODE: usize = 0;
pub const FUNCTION: usize = 1;
pub const CAPTURES: usize = 2;

/// Offsets from an object's value, in bytes.
pub const HEADER: i32 = -1;
pub const LENGTH: i32 = 7;
pub const ELEMENTS: i32 = 15;

impl Value {
    pub const fn int(number: i64) -> Value {
        Value(number << 1)
    }

    pub fn as_int(self) -> Option<i64> {
        (self.0 & 1 == 0).then_some(self.0 >> 1)
    }

    /// An object's header and values.
    pub fn object<'a>(self) -> Option<(i64, &'a [Cell<Value>])> {
        // SAFETY: an odd value that is not stale is an object.
        (self.0 & 1 == 1).then(|| unsafe {
            let words = (self.0 - 1) as *const Cell<Value>;
            ((*words).get().0, std::slice::from_raw_parts(words.add(2), (*words.add(1)).get().0 as usize / 2))
        })
    }

    /// The number of a closure's function.
    pub fn function(self) -> Option<usize> {
        let (_, values) = self.object().filter(|&(header, _)| header >= closure_header(0))?;
        Some(values[FUNCTION].get().as_int()? as usize)
    }

    /// The values of an object with this header.
    pub fn elements<'a>(self, header: i64) -> Option<&'a [Cell<Value>]> {
        self.object().filter(|&(found, _)| found == header).map(|(_, elements)| elements)
    }
}

/// Objects are placed one after another in a space, until it is full.
#[derive(Default)]
pub struct Heap {
    space: RefCell<Vec<Cell<Value>>>,
    /// How many words of the space may be used before the next collection.
    limit: Cell<usize>,
}

impl Heap {
    pub fn has_room(&self, length: usize) -> bool {
        self.space.borrow().len() + 2 + length <= self.limit.get()
    }

    /// A new object. There must be room, so that the space stays where it is.
    pub fn place(&self, header: i64, elements: impl ExactSizeIterator<Item = Value>) -> Value {
        assert!(self.has_room(elements.len()));
        let mut space = self.space.borrow_mut();
        let object = Value(space.as_ptr_range().end as i64 + 1);
        space.extend([Value(header), Value::int(elements.len() as i64)].into_iter().chain(elements).map(Cell::new));
        object
    }

    /// Copies what is reachable into a new space, with room for `length` more values. `roots` must pass every root to
    /// the function that it is given, and store the answer in the root's place.
    pub fn collect(&self, length: usize, roots: impl FnOnce(&dyn Fn(Value) -> Value)) {
        let limit_for = |live: usize| 3 * live + length + (1 << 12);
        self.limit.set(limit_for(self.space.borrow().len()));
        let old = self.space.replace(Vec::with_capacity(self.limit.get()));
        let forward = |value: Value| match value.object() {
            None => value,
            // The header of an object that has moved is its new value, which is odd.
            Some((moved, _)) if moved & 1 == 1 => Value(moved),
            Some((header, elements)) => {
                let moved = self.place(header, elements.iter().map(Cell::get));
                old[(value.0 as usize - old.as_ptr() as usize) / 8].set(moved);
                moved
            }
        };
        roots(&forward);
        // Headers and lengths look like integers, so the copies can be scanned word by word.
        for index in 0.. {
            let Some(value) = self.space.borrow().get(index).map(Cell::get) else { break };
            let moved = forward(value);
            self.space.borrow()[index].set(moved);
        }
        self.limit.set(limit_for(self.space.borrow().len()));
        // A reference that was missed then fails at once.
        old.iter().for_each(|word| word.set(Value(-1)));
        std::hint::black_box(old);
    }
}
