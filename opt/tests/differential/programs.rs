//! Random programs in the shapes that front ends make, through every pass.

use fastrand::Rng;
use tiedown_mir::builder::{Builder, Variable};
use tiedown_mir::interpret::Value;
use tiedown_mir::{Flags, IntCond, Opcode as O, Operand, Type};

use crate::expansions::{BINARY, INTS, OVERFLOWING, assert_legal};
use crate::sparse::targets;
use crate::{assert_same, edge_values, module, optimising, transform};

const VARIABLES: [Type; 7] = [Type::I8, Type::I16, Type::I32, Type::I32, Type::I64, Type::I64, Type::I128];

struct Generator<'a> {
    b: &'a mut Builder,
    random: Rng,
    variables: Vec<Variable>,
    /// Pointers to at least 32 bytes.
    buffers: [Operand; 3],
    /// A stack object of two words, whose address is used only to load and store.
    locals: Operand,
}

impl Generator<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn ty(&mut self) -> Type {
        self.pick(&VARIABLES)
    }

    fn constant(&mut self, ty: Type) -> Operand {
        let small = self.random.i64(-3..9);
        let bits =
            self.pick(&[small, small, 0, 1, 16, 24, 31, 32, 63, 255, 128, -128, 65535, i32::MIN.into(), i64::MIN]);
        self.b.constant(ty, bits)
    }

    fn resize(&mut self, ty: Type, value: Operand) -> Operand {
        match self.b.type_of(value).cmp(&ty) {
            std::cmp::Ordering::Less => {
                let extension = self.pick(&[O::ZEXT, O::SEXT]);
                self.b.operation(extension, ty, &[value])
            }
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.b.trunc(ty, value),
        }
    }

    fn address(&mut self) -> (Operand, i32) {
        let mut address = self.pick(&{ self.buffers });
        for _ in 0..self.random.usize(..3) {
            let step = if self.random.bool() {
                self.b.constant(Type::I64, self.random.i64(..4).rem_euclid(4))
            } else {
                let index = self.value(Type::I64, 0);
                let index = self.b.and(index, 1);
                let index = self.b.add(index, 1);
                self.b.binary(O::SHL, index, self.random.i64(0..2))
            };
            address = self.b.ptr_add(address, step);
        }
        (address, self.pick(&[0, 0, 4, 8]))
    }

    /// A field of the locals. A rare one overlaps another.
    fn local(&mut self) -> (Type, i32) {
        if self.random.u32(..40) == 0 { (Type::I16, 2) } else { (Type::I64, self.pick(&[0, 8])) }
    }

    /// The type of a number's pieces, and the offset and shift of each, in either byte order and now and then amiss.
    fn pieces(&mut self) -> (Type, Vec<(i32, i64)>) {
        let (ty, bytes) = self.pick(&[(Type::I8, 1), (Type::I8, 1), (Type::I16, 2), (Type::I32, 4)]);
        let (count, reversed, low) = (self.random.i32(2..=8 / bytes), self.random.bool(), self.pick(&[0, 0, 8]));
        let place =
            |index| (bytes * index, i64::from(low + 8 * bytes * if reversed { count - 1 - index } else { index }));
        let mut pieces: Vec<_> = (0..count).map(place).collect();
        match self.random.u32(..6) {
            0 => self.random.shuffle(&mut pieces),
            1 => pieces[0].0 += 1,
            2 => pieces.reverse(),
            _ => {}
        }
        (ty, pieces)
    }

    /// Now and then, an access that may overlap its neighbours.
    fn interfere(&mut self) {
        let (address, offset) = (self.pick(&{ self.buffers }), self.random.i32(0..12));
        match self.random.u32(..16) {
            0 => self.b.store(self.b.constant(Type::I8, 0x77), address, offset),
            1 => {
                let byte = self.b.load(Type::I8, address, offset);
                self.b.set(self.variables[0], byte);
            }
            _ => {}
        }
    }

    /// Loads a number piece by piece.
    fn assemble(&mut self) -> Operand {
        let ((piece, pieces), (address, start), ty) = (self.pieces(), self.address(), self.pick(&INTS[2..4]));
        pieces.into_iter().fold(self.b.constant(ty, 0), |number, (offset, shift)| {
            self.interfere();
            let loaded = self.b.with(Flags::NONE).load(piece, address, start + offset);
            let wide = if piece == ty { loaded } else { self.b.zext(ty, loaded) };
            let placed = self.b.binary(O::SHL, wide, shift);
            self.b.or(number, placed)
        })
    }

    /// Stores a number piece by piece.
    fn scatter(&mut self) {
        let ((piece, pieces), (address, start), ty) = (self.pieces(), self.address(), self.pick(&INTS[2..]));
        let (number, opcode) = (self.operand(ty, 1), self.pick(&[O::LSHR, O::ASHR]));
        for (offset, shift) in pieces {
            self.interfere();
            let shifted = self.b.binary(opcode, number, shift);
            let value = self.resize(piece, shifted);
            self.b.with(Flags::NONE).store(value, address, start + offset);
        }
    }

    fn condition(&mut self, depth: u32) -> Operand {
        match self.random.u32(..if depth == 0 { 4 } else { 8 }) {
            4 | 5 => {
                let (x, y, opcode) =
                    (self.condition(depth - 1), self.condition(depth - 1), self.pick(&[O::AND, O::OR, O::XOR]));
                self.b.binary(opcode, x, y)
            }
            6 => {
                let (x, constant) = (self.condition(depth - 1), self.constant(Type::I1));
                let y = self.condition(depth - 1);
                match self.random.u32(..4) {
                    0 => self.b.not(x),
                    3 => {
                        let cond = self.pick(IntCond::ALL);
                        let flag = self.b.icmp(cond, x, y);
                        self.b.select(flag, x, y)
                    }
                    1 => self.b.select(x, y, constant),
                    _ => self.b.select(x, constant, y),
                }
            }
            7 => {
                let (result, second, join) = (self.b.variable(Type::I1), self.b.block(), self.b.block());
                let first = self.condition(depth - 1);
                self.b.set(result, i64::from(self.random.bool()));
                self.b.branch(first, second, join);
                self.b.switch_to(second);
                let value = self.condition(depth - 1);
                self.b.set(result, value);
                if self.random.bool() {
                    self.statements(0);
                }
                self.b.jump(join);
                self.b.switch_to(join);
                self.b.get(result)
            }
            _ => {
                let (ty, cond) = (self.ty(), self.pick(IntCond::ALL));
                let (x, y) = (self.value(ty, depth), self.operand(ty, depth));
                self.b.icmp(cond, x, y)
            }
        }
    }

    fn operand(&mut self, ty: Type, depth: u32) -> Operand {
        if self.random.bool() { self.constant(ty) } else { self.value(ty, depth) }
    }

    fn value(&mut self, ty: Type, depth: u32) -> Operand {
        let deeper = depth.saturating_sub(1);
        let value = match if depth == 0 { 0 } else { self.random.u32(..16) } {
            14 => self.assemble(),
            15 => {
                let (ty, offset) = self.local();
                self.b.load(ty, self.locals, offset)
            }
            0 | 1 => self.b.get(self.variables[self.random.usize(..VARIABLES.len())]),
            2 | 3 => {
                let other = self.ty();
                self.value(other, deeper)
            }
            4 => {
                let ((address, offset), other) = (self.address(), self.pick(&INTS[1..4]));
                self.b.with(Flags::NONE).load(other, address, offset)
            }
            5 => self.condition(deeper),
            6 => {
                let (flag, x, y) = (self.condition(deeper), self.operand(ty, deeper), self.operand(ty, deeper));
                self.b.select(flag, x, y)
            }
            7 => {
                let (x, y, cond) = (self.value(ty, deeper), self.operand(ty, deeper), self.pick(IntCond::ALL));
                let (flag, swap) = (self.b.icmp(cond, x, y), self.random.bool());
                if swap { self.b.select(flag, y, x) } else { self.b.select(flag, x, y) }
            }
            8 => {
                let (x, y, opcode) = (self.operand(ty, deeper), self.operand(ty, deeper), self.pick(&OVERFLOWING));
                let (result, flag) = self.b.overflowing(opcode, x, y);
                let unary = self.pick(&[O::ABS, O::CLZ, O::CTZ, O::POPCNT]);
                if self.random.bool() { flag } else { self.b.operation(unary, ty, &[result]) }
            }
            _ => {
                let common = self.pick(&[O::ADD, O::SUB, O::AND, O::OR, O::SHL, O::LSHR, O::ASHR]);
                let opcode = if self.random.bool() { common } else { self.pick(&BINARY) };
                let x = if self.random.u32(..8) == 0 { self.constant(ty) } else { self.value(ty, deeper) };
                let mut y = self.operand(ty, deeper);
                if matches!(opcode, O::UDIV | O::SDIV | O::UREM | O::SREM) && self.random.u32(..30) != 0 {
                    y = self.b.or(y, 2);
                }
                self.b.binary(opcode, x, y)
            }
        };
        self.resize(ty, value)
    }

    fn statements(&mut self, depth: u32) {
        for _ in 0..self.random.usize(..4) {
            let size = self.random.u32(..4);
            match self.random.u32(..if depth == 0 { 3 } else { 8 }) {
                2 if size == 0 => self.scatter(),
                1 if size < 2 => {
                    let ((ty, offset), deeper) = (self.local(), size + 1);
                    let value = self.operand(ty, deeper);
                    self.b.store(value, self.locals, offset);
                }
                0 | 1 => {
                    let index = self.random.usize(..VARIABLES.len());
                    let value = self.operand(VARIABLES[index], size);
                    self.b.set(self.variables[index], value);
                }
                2 => {
                    let ty = self.ty();
                    let (value, (address, offset)) = (self.operand(ty, size), self.address());
                    self.b.with(Flags::NONE).store(value, address, offset);
                }
                3..6 => self.choice(depth, size),
                6 => self.count(depth),
                _ => self.walk(depth),
            }
        }
    }

    fn choice(&mut self, depth: u32, size: u32) {
        let (arms, join) = ([self.b.block(), self.b.block()], self.b.block());
        let other = self.pick(&[arms[1], join]);
        if self.random.u32(..4) == 0 {
            let value = self.operand(Type::I8, size);
            self.b.switch(value, other, &[(0, arms[0]), (1, arms[1]), (-1, join), (2, arms[0])]);
        } else {
            let flag = self.condition(size);
            self.b.branch(flag, arms[0], other);
        }
        for arm in arms {
            self.b.switch_to(arm);
            self.statements(depth - 1);
            self.b.jump(join);
        }
        self.b.switch_to(join);
    }

    /// A loop that is tested at its top.
    fn count(&mut self, depth: u32) {
        let (head, body, exit) = (self.b.block(), self.b.block(), self.b.block());
        let counter = self.b.variable(Type::I32);
        self.b.set(counter, self.random.i64(0..4));
        self.b.jump(head);
        self.b.switch_to(head);
        let old = self.b.get(counter);
        let more = self.b.icmp(IntCond::Slt, old, 3);
        self.b.branch(more, body, exit);
        self.b.switch_to(body);
        let next = self.b.add(old, 1);
        self.b.set(counter, next);
        self.b.set(self.variables[2], old);
        self.statements(depth - 1);
        self.b.jump(head);
        self.b.switch_to(exit);
    }

    /// A loop that walks a pointer, and may be left early.
    fn walk(&mut self, depth: u32) {
        let (head, body, exit) = (self.b.block(), self.b.block(), self.b.block());
        let (pointer, start) = (self.b.variable(Type::PTR), self.pick(&{ self.buffers }));
        self.b.set(pointer, start);
        let end = self.b.ptr_add(start, 3);
        self.b.jump(head);
        self.b.switch_to(head);
        let old = self.b.get(pointer);
        let next = self.b.ptr_add(old, 1);
        let go_on = self.condition(2);
        let go_on = if self.random.bool() { go_on } else { self.b.constant(Type::I1, 1) };
        self.b.branch(go_on, body, exit);
        self.b.switch_to(body);
        self.statements(depth - 1);
        let byte = self.b.load(Type::I8, next, 0);
        self.b.set(self.variables[0], byte);
        self.b.set(pointer, next);
        let more = self.b.icmp(IntCond::Ult, next, end);
        self.b.branch(more, head, exit);
        self.b.switch_to(exit);
    }
}

/// `SEEDS` in the environment runs more programs.
#[test]
fn random_programs() {
    let seeds = std::env::var("SEEDS").map_or(1500, |count| count.parse().unwrap());
    let (targets, mut passes) = (targets(), optimising());
    let edges = VARIABLES.map(edge_values);
    for seed in 0..seeds {
        let before = module(&VARIABLES, &VARIABLES, |b, buffer, params| {
            let variables = VARIABLES.map(|ty| b.variable(ty)).to_vec();
            variables.iter().zip(params).for_each(|(&variable, &param)| b.set(variable, param));
            let stack = b.stack_object(32, 8);
            (0..4).for_each(|word| b.store(params[4], stack, 8 * word));
            let locals = b.stack_object(16, 8);
            (0..2).for_each(|word| b.store(params[5], locals, 8 * word));
            let buffers = [buffer, b.ptr_add(buffer, 8), stack];
            let mut generator = Generator { b, random: Rng::with_seed(seed), variables, buffers, locals };
            (0..2).for_each(|_| generator.statements(seed as u32 % 4));
            let results: Vec<_> = generator.variables.iter().map(|&variable| generator.b.get(variable)).collect();
            b.ret(&results);
        });
        let target = &targets[seed as usize % 3];
        let after = transform(&before, &mut passes, target);
        assert_legal(&after.functions[0], target);
        let mut random = Rng::with_seed(seed);
        let mut args = || edges.iter().map(|values| random.choice(values).unwrap().clone()).collect::<Vec<Value>>();
        assert_same(&before, &after, &[(); 6].map(|()| args()));
    }
}
