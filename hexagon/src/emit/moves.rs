//! Copies after allocation: moves, spills, reloads and constants, in every bank.

use tiedown_mir::{Error, Opcode, Operand, PReg, Result, SpillSlot, Type};

use super::expand::{Expander, STACK, TEMP, number};
use super::listing::piece_of;
use crate::isa::{self, Letter};
use crate::packet::{Op, Order, Referent};
use crate::registers::{PAIRS, PREDICATES};
use crate::select::immediate;

#[derive(Clone, Copy, PartialEq)]
enum Bank {
    Single,
    Pair,
    Predicate,
}

fn bank(reg: PReg) -> Bank {
    match (PAIRS.contains(reg), PREDICATES.contains(reg)) {
        (true, _) => Bank::Pair,
        (_, true) => Bank::Predicate,
        _ => Bank::Single,
    }
}

/// The one instruction that puts two numbers in a pair, if there is one.
pub(super) fn combine_numbers(pair: i32, high: i32, low: i32) -> Option<Op> {
    let is_small = |half| i8::try_from(half).is_ok();
    let opcode = if is_small(low) { isa::COMBINE_II } else { isa::COMBINE_IU };
    (is_small(low) || is_small(high)).then(|| Op::new(opcode, &[pair, high, low]))
}

impl Expander<'_> {
    /// Outside a predicate, a truth value is zero or one.
    pub(super) fn copy(&mut self, to: Operand, from: Operand) -> Result<()> {
        let (d, s) = (number(to), number(from));
        let malformed = || Err(Error::invalid_ir("this copy is between places of different widths"));
        match (to, from) {
            _ if to.plain() == from.plain() => {}
            (_, Operand::Undef(_)) => {}
            (Operand::Phys(to, _), Operand::Phys(from, _)) => match (bank(to), bank(from)) {
                (Bank::Single, Bank::Single) => self.emit(isa::MOVE, &[d, s]),
                (Bank::Pair, Bank::Pair) => self.emit(isa::COMBINE, &[d, s + 1, s]),
                (Bank::Predicate, Bank::Predicate) => self.emit(isa::POR, &[d, s, s]),
                (Bank::Single, Bank::Predicate) => self.emit(isa::MUX_II, &[d, s, 1, 0]),
                (Bank::Predicate, Bank::Single) => self.emit(isa::TSTBIT, &[d, s, 0]),
                _ => return malformed(),
            },
            (Operand::Phys(to, _), Operand::Slot(slot, _)) => match bank(to) {
                Bank::Single => self.reload(d, slot, 0),
                Bank::Pair => self.in_slot(isa::LOADD, Letter::D, d, slot, 0),
                Bank::Predicate => {
                    self.reload(TEMP, slot, 0);
                    self.emit(isa::TSTBIT, &[d, TEMP, 0]);
                }
            },
            (Operand::Slot(slot, _), Operand::Phys(from, _)) => match bank(from) {
                Bank::Single => self.spill(s, slot, 0),
                Bank::Pair => self.in_slot(isa::STORED, Letter::T, s, slot, 0),
                Bank::Predicate => {
                    self.emit(isa::MUX_II, &[TEMP, s, 1, 0]);
                    self.spill(TEMP, slot, 0);
                }
            },
            (Operand::Slot(to, _), Operand::Slot(from, _)) => {
                for within in (0..to.bytes.min(from.bytes).into()).step_by(4) {
                    self.reload(TEMP, from, within);
                    self.spill(TEMP, to, within);
                }
            }
            (Operand::Phys(to, _), _) if from.is_constant() => match (bank(to), halves(from)) {
                (Bank::Single, _) => self.constant(d, from),
                (Bank::Pair, [low, high]) => match combine_numbers(d, high, low) {
                    Some(op) => self.push(op),
                    None => {
                        [(d, low), (d + 1, high)].into_iter().for_each(|(reg, half)| self.emit(isa::SET, &[reg, half]))
                    }
                },
                (Bank::Predicate, _) => self.emit(if s & 1 != 0 { isa::CMPEQ } else { isa::CMPGT }, &[d, STACK, STACK]),
            },
            (Operand::Slot(slot, _), Operand::Const(..)) if slot.bytes >= 4 => {
                for (within, half) in (0..slot.bytes.into()).step_by(4).zip(halves(from)) {
                    self.in_slot(isa::STOREW_IMM, Letter::I, half, slot, within);
                }
            }
            (Operand::Slot(slot, _), _) if from.is_constant() => {
                self.constant(TEMP, from);
                self.spill(TEMP, slot, 0);
            }
            _ => return malformed(),
        }
        Ok(())
    }

    /// Puts a constant in a single register.
    pub(super) fn constant(&mut self, to: i32, value: Operand) {
        let op = match value {
            Operand::Symbol(symbol, offset) => Op::new(isa::SET, &[to, offset]).referring(Referent::Symbol(symbol)),
            Operand::Stack(object, within) => {
                let (base, start) = self.frame.object(object);
                Op::new(isa::ADDI, &[to, base.0.into(), start.wrapping_add(within)])
            }
            Operand::Label(label) => {
                let block = Some(self.f.labels[label]).filter(|&block| self.f.blocks.is_valid(block));
                Op::new(isa::ADD_PC, &[to, 0]).referring(Referent::Piece(piece_of(block.unwrap_or(self.f.entry()))))
            }
            _ => Op::new(isa::SET, &[to, halves(value)[0]]),
        };
        self.push(op);
    }

    fn reload(&mut self, to: i32, slot: SpillSlot, within: i32) {
        self.in_slot(if slot.bytes < 4 { isa::LOADUB } else { isa::LOADW }, Letter::D, to, slot, within);
    }

    fn spill(&mut self, from: i32, slot: SpillSlot, within: i32) {
        self.in_slot(if slot.bytes < 4 { isa::STOREB } else { isa::STOREW }, Letter::T, from, slot, within);
    }

    fn in_slot(&mut self, opcode: Opcode, letter: Letter, value: i32, slot: SpillSlot, within: i32) {
        let (base, offset) = self.frame.slot(slot);
        self.at_offset(Op::blank(opcode).with(letter, value).ordered(Order::Spill), base.0.into(), offset + within);
    }
}

/// The low and high words of a number.
fn halves(value: Operand) -> [i32; 2] {
    match value {
        Operand::Const(Type::I64 | Type::F64, bits) => [bits as i32, (bits >> 32) as i32],
        _ => [immediate(value).unwrap_or(0), 0],
    }
}
