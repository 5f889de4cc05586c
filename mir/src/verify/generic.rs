//! The operands and types of each generic instruction.

use super::Verifier;
use crate::opcode::GENERIC;
use crate::text::Printer;
use crate::{Inst, MachineFunction, Opcode, Operand, Ordering, Result, RmwOp, SharedSort, Type};

/// The type of a value, or `None` for any other operand.
#[inline]
pub(super) fn value_type(f: &MachineFunction, operand: Operand) -> Option<Type> {
    match operand {
        Operand::Reg(reg) => Some(f.vregs[reg.vreg].ty),
        _ => operand.is_constant().then(|| f.type_of(operand)),
    }
}

pub(super) fn is_number(ty: Type) -> bool {
    ty.is_int() && ty.lane() != Type::I1
}

fn is_address(ty: Option<Type>) -> bool {
    matches!(ty, Some(Type::PTR | Type::REF))
}

fn is_atomic(ty: Type) -> bool {
    !ty.is_vector() && !matches!(ty, Type::I1 | Type::I128)
}

const ORDERED: [Opcode; 5] = [Opcode::LOAD, Opcode::STORE, Opcode::ATOMIC_RMW, Opcode::CMPXCHG, Opcode::FENCE];

impl Verifier {
    pub(super) fn generic(&mut self, f: &MachineFunction, inst: Inst) -> Result<()> {
        let (opcode, defs, uses) = (f.opcode(inst), f.defs(inst), f.uses(inst));
        let ordering = f[inst].flags.ordering;
        ensure!(
            ordering == Ordering::Plain || ORDERED.contains(&opcode),
            "`{}` cannot be {ordering}: only a load, a store, an atomic update or a fence has an ordering",
            GENERIC[opcode.index()].name
        );
        let (fits, rule) = match *defs {
            _ if opcode.is_call() => return self.call(f, inst),
            _ if opcode == Opcode::PARAMS => {
                let types = f.signature.params.iter().map(|param| param.ty);
                (
                    uses.is_empty() && defs.iter().map(|&def| f.type_of(def)).eq(types),
                    "gives the signature's parameters",
                )
            }
            [] => self.without_result(f, inst)?,
            [def] => with_result(f, inst, f.type_of(def)),
            [def, flag] if (Opcode::SADDO..=Opcode::UMULO).contains(&opcode) => {
                let ty = f.type_of(def);
                let fits = is_number(ty) && all_are(f, uses, 2, ty) && f.type_of(flag) == ty.with_lane(Type::I1);
                (fits, "takes two integers of one type, and gives that type and an i1")
            }
            _ => (false, "does not have this many results"),
        };
        ensure!(fits, "`{}` {rule}, but here it is {}", GENERIC[opcode.index()].name, shape(f, inst));
        Ok(())
    }

    fn without_result(&mut self, f: &MachineFunction, inst: Inst) -> Result<(bool, &'static str)> {
        let (uses, word) = (f.uses(inst), Some(f.word));
        let ty = |index: usize| value_type(f, *uses.get(index)?);
        Ok(match f.opcode(inst) {
            Opcode::NOP | Opcode::TRAP | Opcode::UNREACHABLE | Opcode::FENCE => (uses.is_empty(), "takes no operands"),
            Opcode::JUMP => (matches!(uses, [Operand::Block(..)]), "takes a block"),
            Opcode::BRANCH => {
                let blocks = matches!(uses, [_, Operand::Block(..), Operand::Block(..)]);
                (blocks && ty(0) == Some(Type::I1), "takes an i1 and two blocks")
            }
            Opcode::RET => {
                let results = f.signature.results.iter().map(|&ty| Some(ty));
                (uses.iter().map(|&value| value_type(f, value)).eq(results), "takes the signature's results")
            }
            Opcode::SWITCH => {
                (self.switch(f, uses)?, "takes an integer, a block, and constants of its type with blocks")
            }
            Opcode::BR_TABLE => {
                let table = matches!(uses, &[_, Operand::Table(table)] if !f.tables[table].is_empty());
                (table && ty(0) == word, "takes a pointer-sized integer and a table that is not empty")
            }
            Opcode::INDIRECT_BR => {
                (matches!(uses, [_, Operand::Table(_)]) && ty(0) == Some(Type::PTR), "takes a ptr and a table")
            }
            Opcode::STORE => {
                let fits = ty(0).is_some_and(|ty| access(f, inst, ty, &uses[1..], Ordering::Release));
                (fits, "takes a value, an address and a 32-bit offset; an atomic one releases a scalar of 8 to 64 bits")
            }
            Opcode::MASKED_STORE => super::vectors::masked_access(f, inst, ty(0), uses.get(1..).unwrap_or_default()),
            Opcode::MEMCPY | Opcode::MEMMOVE => {
                let fits = uses.len() == 3 && is_address(ty(0)) && is_address(ty(1)) && ty(2) == word;
                (fits, "takes two addresses and a pointer-sized integer")
            }
            Opcode::MEMSET => {
                let fits = uses.len() == 3 && is_address(ty(0)) && ty(1) == Some(Type::I8) && ty(2) == word;
                (fits, "takes an address, an i8 and a pointer-sized integer")
            }
            Opcode::STACK_RESTORE => (all_are(f, uses, 1, Type::PTR), "takes a ptr"),
            Opcode::VA_START => {
                (f.signature.variadic && all_are(f, uses, 1, Type::PTR), "takes a ptr, in a variadic function")
            }
            Opcode::SET_PINNED => {
                let fits = ty(0).is_some_and(|ty| pinned(f, ty, &uses[1..]));
                (fits, "takes a ptr or a pointer-sized integer, and the number of a register that the function pins")
            }
            _ => (false, "needs a result"),
        })
    }

    fn switch(&mut self, f: &MachineFunction, uses: &[Operand]) -> Result<bool> {
        let [value, Operand::Block(..), cases @ ..] = uses else { return Ok(false) };
        let ty = value_type(f, *value).filter(|ty| ty.is_int() && !ty.is_vector());
        self.cases.clear();
        for case in cases.chunks(2) {
            match *case {
                [Operand::Const(own, bits), Operand::Block(..)] if Some(own) == ty => self.cases.push(bits),
                _ => return Ok(false),
            }
        }
        self.cases.order();
        for pair in self.cases.windows(2) {
            ensure!(pair[0] != pair[1], "the case {} is there twice", pair[0]);
        }
        Ok(ty.is_some())
    }
}

#[inline]
pub(super) fn all_are(f: &MachineFunction, uses: &[Operand], count: usize, ty: Type) -> bool {
    uses.len() == count && uses.iter().all(|&value| value_type(f, value) == Some(ty))
}

/// Whether `place` is an address and an offset, and the access has an ordering that it can have.
#[inline]
fn access(f: &MachineFunction, inst: Inst, ty: Type, place: &[Operand], direction: Ordering) -> bool {
    let &[address, Operand::Imm(offset)] = place else { return false };
    let ordered = match f[inst].flags.ordering {
        Ordering::Plain => true,
        Ordering::Relaxed | Ordering::SeqCst => is_atomic(ty),
        ordering => ordering == direction && is_atomic(ty),
    };
    ordered && is_address(value_type(f, address)) && i32::try_from(offset).is_ok()
}

fn pinned(f: &MachineFunction, ty: Type, number: &[Operand]) -> bool {
    (ty == f.word || ty == Type::PTR) && matches!(number, [Operand::Imm(n)] if (0..f.pinned.into()).contains(n))
}

/// Whether an instruction with one result, of type `result`, is well formed, and the rule for it.
#[inline]
fn with_result(f: &MachineFunction, inst: Inst, result: Type) -> (bool, &'static str) {
    use Opcode as O;
    let (opcode, uses) = (f.opcode(inst), f.uses(inst));
    let ty = |index: usize| value_type(f, *uses.get(index)?);
    let same = |count| all_are(f, uses, count, result);
    match opcode {
        O::PHI => {
            let entry =
                |entry: &[Operand]| matches!(entry, [_, Operand::Block(..)]) && all_are(f, &entry[..1], 1, result);
            (uses.chunks(2).all(entry), "takes values of the result's type, each with a predecessor")
        }
        O::COPY | O::FREEZE => (same(1), "takes a value of the result's type"),
        O::IMPLICIT_DEF => (uses.is_empty(), "takes no operands"),
        O::AND | O::OR | O::XOR => (result.is_int() && same(2), "takes two integers of the result's type"),
        O::ABS | O::CLZ | O::CTZ | O::POPCNT | O::BSWAP => {
            (is_number(result) && same(1), "takes an integer of the result's type, wider than i1")
        }
        _ if (O::ADD..=O::UMAX).contains(&opcode) => {
            (is_number(result) && same(2), "takes two integers of the result's type, wider than i1")
        }
        O::CONCAT => {
            let half = Type::int(f.bits(result) / 2).filter(|_| result.is_int());
            (
                half.is_some_and(|half| all_are(f, uses, 2, result.with_lane(half))),
                "takes two integers of half the width",
            )
        }
        O::FMA => (result.is_float() && same(3), "takes three floats of the result's type"),
        _ if (O::FADD..=O::COPYSIGN).contains(&opcode) => {
            (result.is_float() && same(2), "takes two floats of the result's type")
        }
        _ if (O::FNEG..=O::NEAREST).contains(&opcode) => {
            (result.is_float() && same(1), "takes a float of the result's type")
        }
        O::ICMP | O::FCMP => {
            let gives =
                |from: Type| result == from.with_lane(Type::I1) || from.is_vector() && result == from.as_int(f.word);
            let compared = ty(0).filter(|&from| ty(1) == Some(from) && gives(from));
            let fits = compared.is_some_and(|from| match uses[2..] {
                [Operand::IntCond(_)] => opcode == O::ICMP && !from.is_float(),
                [Operand::FloatCond(_)] => opcode == O::FCMP && from.is_float(),
                _ => false,
            });
            (
                fits,
                "takes two values of one type and a condition for that type, and gives an i1 for each lane or a mask",
            )
        }
        O::SELECT => {
            let condition = ty(0) == Some(Type::I1) || ty(0) == Some(result.with_lane(Type::I1));
            (condition && all_are(f, &uses[1..], 2, result), "takes an i1 and two values of the result's type")
        }
        _ if (O::ZEXT..=O::BITCAST).contains(&opcode) => match ty(0).filter(|_| uses.len() == 1) {
            Some(from) => conversion(f, opcode, from, result),
            None => (false, "takes one value"),
        },
        O::PTR_ADD => {
            let fits = uses.len() == 2 && ty(0) == Some(result) && ty(1) == Some(result.with_lane(f.word));
            (fits && result.is_pointer(), "takes a pointer of the result's type and a pointer-sized integer")
        }
        O::DERIVE => (result.lane() == Type::REF && same(2), "takes two references of the result's type"),
        O::BASE_OF => (result.lane() == Type::REF && same(1), "takes a reference of the result's type"),
        O::COMPRESS | O::DECOMPRESS => {
            let (from, to) = if opcode == O::COMPRESS { (Type::REF, Type::REF32) } else { (Type::REF32, Type::REF) };
            let shifts = 0..=i64::from(crate::limits::MAX_COMPRESSION_SHIFT);
            let fits = matches!(uses, [_, _, Operand::Imm(shift)] if shifts.contains(shift));
            (
                fits && (ty(0), ty(1), result) == (Some(from), Some(Type::PTR), to),
                "takes one form of a reference, a ptr and a shift below 32, and gives the other form",
            )
        }
        O::PATCHABLE_CONST => {
            let fits = matches!(result, Type::I1 | Type::I32 | Type::I64 | Type::PTR | Type::REF | Type::REF32);
            (fits && matches!(uses, [Operand::Imm(_)]), "takes an id, and gives an i1, i32, i64, ptr, ref or ref32")
        }
        O::FAULTED => (result == Type::I1 && uses.is_empty(), "takes no operands and gives an i1"),
        O::LOAD => (
            access(f, inst, result, uses, Ordering::Acquire),
            "takes an address and a 32-bit offset; an atomic one acquires a scalar of 8 to 64 bits",
        ),
        O::ATOMIC_RMW => {
            let operation = |op| result.is_int() || !result.is_float() && op == RmwOp::Xchg;
            let fits = matches!(uses, &[_, _, Operand::Rmw(op)] if operation(op)) && ty(1) == Some(result);
            (
                fits && is_address(ty(0)) && is_atomic(result),
                "takes an address, an integer of 8 to 64 bits, an operation",
            )
        }
        O::CMPXCHG => {
            let fits =
                is_address(ty(0)) && all_are(f, &uses[1..], 2, result) && is_atomic(result) && !result.is_float();
            (fits, "takes an address and two pointers or integers of 8 to 64 bits")
        }
        O::ALLOCA => (result == Type::PTR && all_are(f, uses, 1, f.word), "takes a pointer-sized integer, gives a ptr"),
        O::STACK_SAVE | O::FRAME_ADDRESS | O::RETURN_ADDRESS => {
            (result == Type::PTR && uses.is_empty(), "takes no operands and gives a ptr")
        }
        O::THREAD_ADDRESS => {
            (result == Type::PTR && matches!(uses, [Operand::Symbol(..)]), "takes a symbol and gives a ptr")
        }
        O::GET_PINNED => (
            pinned(f, result, uses),
            "takes the number of a register that the function pins, and gives a ptr or a pointer-sized integer",
        ),
        O::MASKED_LOAD => super::vectors::masked_access(f, inst, Some(result), uses),
        _ if opcode.is_optional() && opcode != O::MASKED_STORE => super::vectors::check(f, opcode, uses, result),
        _ => (false, "does not have one result"),
    }
}

fn conversion(f: &MachineFunction, opcode: Opcode, from: Type, to: Type) -> (bool, &'static str) {
    let (same_shape, integers) = (to == from.with_lane(to), from.is_int() && to.is_int());
    let (fits, rule) = match opcode {
        Opcode::ZEXT | Opcode::SEXT => (integers && f.bits(from) < f.bits(to), "makes an integer wider"),
        Opcode::TRUNC => (integers && f.bits(from) > f.bits(to), "makes an integer narrower"),
        Opcode::FPEXT => (from.lane() == Type::F32 && to.lane() == Type::F64, "makes an f64 of an f32"),
        Opcode::FPTRUNC => (from.lane() == Type::F64 && to.lane() == Type::F32, "makes an f32 of an f64"),
        Opcode::SITOFP | Opcode::UITOFP => {
            (is_number(from) && to.is_float(), "makes a float of an integer wider than i1")
        }
        Opcode::FPTOSI | Opcode::FPTOUI => {
            (from.is_float() && is_number(to), "makes an integer wider than i1 of a float")
        }
        _ => {
            let same_size = f.bits(from) * from.lanes() == f.bits(to) * to.lanes();
            let fits = same_size && (same_shape || !from.is_ref() && !to.is_ref());
            return (fits, "keeps the number of bits, and the lanes of references");
        }
    };
    (fits && same_shape, rule)
}

/// An instruction with types in place of its values.
#[cold]
fn shape(f: &MachineFunction, inst: Inst) -> String {
    let describe = |&operand: &Operand| match value_type(f, operand) {
        Some(ty) => ty.to_string(),
        None => Printer::default().operand(f, operand).to_string(),
    };
    let list = |operands: &[Operand]| operands.iter().take(8).map(describe).collect::<Vec<_>>().join(", ");
    format!("({}) -> ({})", list(f.uses(inst)), list(f.defs(inst)))
}
