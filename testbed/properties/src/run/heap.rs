//! The heap of programs in the JIT. Each collection moves every object, changes their order and distances, and
//! poisons the old places.

use super::{BOX_TAG, BOXED_FIELD, COMPRESSED_FIELD, MAX_OBJECTS, OBJECT_BYTES, POINTER_TAG, TOKEN};

const WORD: usize = size_of::<usize>();
const OBJECT_WORDS: usize = OBJECT_BYTES / WORD;
/// A space is reused only after this many collections, so that a stale pointer finds poison and not its object.
const SPACES: usize = 61;
/// Objects are up to this many of their own sizes apart.
const SPREAD: usize = 3;
const SPACE_WORDS: usize = SPREAD * MAX_OBJECTS * OBJECT_WORDS;
const PAGE: usize = 4096;
/// Before the first space there is room for a page that faults.
const FIRST_WORD: usize = 2 * PAGE / WORD;
const POISON: usize = 0xdead_dead_dead_dead;
/// Follows the new address, in an object that has been copied.
const FORWARDED: usize = 0xf0f0_f0f0_f0f0_f0f0;
const TAG_BITS: usize = 7;
/// What a collection makes of a [`TOKEN`]'s tag.
const MOVED_TOKEN: usize = 7;

pub struct Heap {
    words: Vec<usize>,
    /// The first word of each object.
    objects: Vec<usize>,
    /// The first free word.
    next: usize,
    collections: usize,
    random: fastrand::Rng,
}

impl Heap {
    pub fn new() -> Heap {
        let random = fastrand::Rng::with_seed(0);
        let words = vec![0; FIRST_WORD + SPACES * SPACE_WORDS];
        let heap = Heap { words, objects: Vec::new(), next: FIRST_WORD, collections: 0, random };
        // SAFETY: nothing uses the page, and the process ends before the heap does.
        assert_eq!(unsafe { libc::mprotect(heap.guard() as _, PAGE, libc::PROT_NONE) }, 0);
        heap
    }

    /// A page below every object, which faults.
    pub fn guard(&self) -> usize {
        self.base().next_multiple_of(PAGE)
    }

    /// What compressed references are offsets from.
    pub fn base(&self) -> usize {
        self.words.as_ptr() as usize
    }

    pub fn allocate(&mut self) -> Result<usize, &'static str> {
        if self.objects.len() == MAX_OBJECTS {
            return Err("the heap is full");
        }
        let object = self.place([0; OBJECT_WORDS]);
        self.objects.push(object);
        Ok(self.base() + object * WORD)
    }

    fn place(&mut self, mut contents: [usize; OBJECT_WORDS]) -> usize {
        let object = self.next + self.random.usize(..SPREAD) * OBJECT_WORDS;
        self.next = object + OBJECT_WORDS;
        contents[COMPRESSED_FIELD / WORD] = object * WORD;
        contents[BOXED_FIELD / WORD] = (self.base() + object * WORD) ^ BOX_TAG as usize;
        self.words[object..self.next].copy_from_slice(&contents);
        object
    }

    /// Moves every object. `update_roots` gets the heap while [`forward`](Self::forward) can answer.
    pub fn collect(&mut self, update_roots: impl FnOnce(&Heap)) -> Result<(), &'static str> {
        self.collections += 1;
        self.next = FIRST_WORD + self.collections % SPACES * SPACE_WORDS;
        let mut old = std::mem::take(&mut self.objects);
        self.random.shuffle(&mut old);
        for &from in &old {
            let to = self.place(std::array::from_fn(|word| self.words[from + word]));
            self.objects.push(to);
            (self.words[from], self.words[from + 1]) = (self.base() + to * WORD, FORWARDED);
        }
        for &object in &self.objects {
            self.words[object] = self.forward(self.words[object])?;
        }
        update_roots(self);
        old.iter().for_each(|&from| self.words[from..][..OBJECT_WORDS].fill(POISON));
        Ok(())
    }

    /// What a reference becomes.
    pub fn forward(&self, reference: usize) -> Result<usize, &'static str> {
        let (tag, word) = (reference & TAG_BITS, (reference & !TAG_BITS).wrapping_sub(self.base()) / WORD);
        match (tag, self.words.get(word..word + 2)) {
            _ if reference == 0 => Ok(0),
            (TOKEN | MOVED_TOKEN, _) => Ok(reference | MOVED_TOKEN),
            (0 | POINTER_TAG, Some(&[moved, FORWARDED])) => Ok(moved | tag),
            _ => Err("the collector was given a reference that is not to an object"),
        }
    }

    /// Whether a collection has seen this [`TOKEN`].
    pub fn has_moved(token: usize) -> bool {
        token & TAG_BITS == MOVED_TOKEN
    }
}
