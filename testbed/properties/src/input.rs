//! The shape of a property's bytes.
//!
//! Four byte values separate an input into parts, and each part makes the decisions of one thing:
//!
//! ```text
//! input    = function (FUNCTION function)* SECTION setup SECTION module SECTION test SECTION damage
//! function = head (STATEMENT variable)* (BLOCK terminator (STATEMENT statement)*)*
//! ```
//!
//! A part that is missing or runs out makes the simplest decisions. So a changed byte changes only its own statement, a
//! copied range copies statements or blocks, and a short input is a small program.

use crate::choices::Choices;

// None of these is in UTF-8, or is a byte that fuzzers favour.
const SECTION: u8 = 0xf5;
const FUNCTION: u8 = 0xf6;
const BLOCK: u8 = 0xf7;
const STATEMENT: u8 = 0xf8;

const MAX_FUNCTIONS: usize = 5;
const MAX_VARIABLES: usize = 37;
const MAX_BLOCKS: usize = 17;
const MAX_STATEMENTS: usize = 9;

fn is_separator(byte: &u8) -> bool {
    (SECTION..=STATEMENT).contains(byte)
}

/// What comes before the first `separator`, and the parts after it.
fn split(bytes: &[u8], separator: u8) -> (&[u8], impl Iterator<Item = &[u8]>) {
    let mut parts = bytes.split(move |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts)
}

/// The parts of an input.
pub struct Input<'a> {
    pub program: Program<'a>,
    /// The target, the tier and the pipeline.
    pub setup: Choices<'a>,
    /// What is done to the program, where a property damages it.
    pub damage: Choices<'a>,
}

pub struct Program<'a> {
    /// The types, the kinds of statement and the data.
    pub module: Choices<'a>,
    /// At least one.
    pub functions: Vec<Function<'a>>,
    /// The calls that `@test` makes.
    pub test: Choices<'a>,
}

pub struct Function<'a> {
    /// The signature, the frame and the entry block.
    pub head: Choices<'a>,
    /// At least one.
    pub variables: Vec<Choices<'a>>,
    /// At least one.
    pub blocks: Vec<Block<'a>>,
}

#[derive(Default)]
pub struct Block<'a> {
    pub terminator: Choices<'a>,
    pub statements: Vec<Choices<'a>>,
}

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let (functions, mut sections) = split(bytes, SECTION);
        let [setup, module, test, damage] = [(); 4].map(|()| Choices::new(sections.next().unwrap_or_default()));
        let functions = functions.split(|&byte| byte == FUNCTION).take(MAX_FUNCTIONS).map(Function::new).collect();
        Input { program: Program { module, functions, test }, setup, damage }
    }
}

impl<'a> Function<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let (start, blocks) = split(bytes, BLOCK);
        let (head, variables) = split(start, STATEMENT);
        let block = |bytes| {
            let (terminator, statements) = split(bytes, STATEMENT);
            let statements = statements.take(MAX_STATEMENTS).map(Choices::new).collect();
            Block { terminator: Choices::new(terminator), statements }
        };
        Function {
            head: Choices::new(head),
            variables: one_or_more(variables.take(MAX_VARIABLES).map(Choices::new)),
            blocks: one_or_more(blocks.take(MAX_BLOCKS).map(block)),
        }
    }
}

fn one_or_more<T: Default>(mut items: impl Iterator<Item = T>) -> Vec<T> {
    [items.next().unwrap_or_default()].into_iter().chain(items).collect()
}

/// Every part of an input in order, for a property whose case is a list of steps.
pub fn parts(bytes: &[u8]) -> impl Iterator<Item = Choices<'_>> {
    bytes.split(is_separator).map(Choices::new)
}

/// Writes random parts.
struct Writer {
    bytes: Vec<u8>,
    random: fastrand::Rng,
}

impl Writer {
    fn new(seed: u64) -> Writer {
        Writer { bytes: Vec::new(), random: fastrand::Rng::with_seed(seed) }
    }

    fn part(&mut self, separator: Option<u8>, len: usize) {
        self.bytes.extend(separator);
        let start = self.bytes.len();
        self.bytes.resize(start + len, 0);
        self.random.fill(&mut self.bytes[start..]);
        self.bytes[start..].iter_mut().filter(|byte| is_separator(byte)).for_each(|byte| *byte >>= 1);
    }

    /// From one to `usual`, and now and then to `most`.
    fn count(&mut self, usual: usize, most: usize) -> usize {
        let limit = if self.random.u8(..6) == 0 { most } else { usual };
        self.random.usize(1..=limit)
    }
}

/// Bytes for a property, the same for a seed on every run. Their parts seldom run out.
pub fn bytes_from_seed(seed: u64) -> Vec<u8> {
    let mut out = Writer::new(seed);
    for function in 0..out.count(3, MAX_FUNCTIONS) {
        out.part((function > 0).then_some(FUNCTION), 600);
        (0..out.count(7, MAX_VARIABLES)).for_each(|_| out.part(Some(STATEMENT), 40));
        let most_statements = [1, 2, 4, MAX_STATEMENTS][out.random.usize(..4)];
        for _ in 0..out.count(6, MAX_BLOCKS) {
            out.part(Some(BLOCK), 300);
            (0..out.random.usize(..=most_statements)).for_each(|_| out.part(Some(STATEMENT), 300));
        }
    }
    [64, 128, 2000, 64].into_iter().for_each(|len| out.part(Some(SECTION), len));
    out.bytes
}

/// The same for one function of a few statements, for a fuzzer to start from.
pub fn short_bytes_from_seed(seed: u64) -> Vec<u8> {
    let mut out = Writer::new(seed);
    out.part(None, 2);
    (0..out.count(1, 3)).for_each(|_| out.part(Some(STATEMENT), 2));
    for _ in 0..out.count(1, 2) {
        out.part(Some(BLOCK), 3);
        (0..out.count(1, 3)).for_each(|_| out.part(Some(STATEMENT), 10));
    }
    [16, 4, 0, 10].into_iter().for_each(|len| out.part(Some(SECTION), len));
    out.bytes
}
