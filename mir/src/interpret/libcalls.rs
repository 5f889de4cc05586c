//! The routines that legalising calls, so that a legalised function can be interpreted too.

use super::{Memory, Stop, Value};
use crate::eval::{Operation, eval};
use crate::{Libcall, Opcode, Operand, Type};

/// Calls `routine`. Integers that legalising split arrive in pieces, and go back in the pieces that `results` names.
pub(super) fn call(
    routine: Libcall,
    memory: &mut Memory,
    args: &[Value],
    results: &[Type],
    word: Type,
) -> Result<Vec<Value>, Stop> {
    use Libcall::*;
    let (opcode, from, result) = match routine {
        Memcpy | Memmove | Memset => {
            let [to, source, len] = args else { return Err(Stop::Promise("the call has the wrong arguments")) };
            match routine {
                Memset => memory.fill(to.address(), source.bits() as u8, len.address())?,
                _ => memory.copy(to.address(), source.address(), len.address())?,
            }
            return Ok(results.iter().map(|&ty| Value::new(ty, to.bits(), word)).collect());
        }
        TlsGetAddr => return Err(Stop::Undefined(routine.name().to_owned())),
        I128ToF32 => (Opcode::SITOFP, Type::I128, Type::F32),
        I128ToF64 => (Opcode::SITOFP, Type::I128, Type::F64),
        U128ToF32 => (Opcode::UITOFP, Type::I128, Type::F32),
        U128ToF64 => (Opcode::UITOFP, Type::I128, Type::F64),
        F32ToI128 => (Opcode::FPTOSI, Type::F32, Type::I128),
        F64ToI128 => (Opcode::FPTOSI, Type::F64, Type::I128),
        F32ToU128 => (Opcode::FPTOUI, Type::F32, Type::I128),
        F64ToU128 => (Opcode::FPTOUI, Type::F64, Type::I128),
        _ => {
            let opcode = match routine {
                Fmodf | Fmod => Opcode::FREM,
                Fmaf | Fma => Opcode::FMA,
                Sqrtf | Sqrt => Opcode::SQRT,
                Floorf | Floor => Opcode::FLOOR,
                Ceilf | Ceil => Opcode::CEIL,
                Truncf | Trunc => Opcode::FTRUNC,
                Nearbyintf | Nearbyint => Opcode::NEAREST,
                DivI128 | HexagonDivI32 | HexagonDivI64 => Opcode::SDIV,
                DivU128 | HexagonDivU32 | HexagonDivU64 => Opcode::UDIV,
                RemI128 | HexagonRemI32 | HexagonRemI64 => Opcode::SREM,
                RemU128 | HexagonRemU32 | HexagonRemU64 => Opcode::UREM,
                HexagonDivF64 => Opcode::FDIV,
                _ => return Err(Stop::Undefined(routine.name().to_owned())),
            };
            let wide = matches!(routine, DivI128 | DivU128 | RemI128 | RemU128);
            let ty = args.first().filter(|_| !wide).map_or(Type::I128, Value::ty);
            (opcode, ty, ty)
        }
    };
    let bytes: Vec<u8> = args.iter().flat_map(Value::bytes).collect();
    let mut operands = bytes.chunks(from.bytes(word) as usize).map(|bytes| Value::from_bytes(from, bytes, word).bits());
    let operands = [(); 3].map(|()| operands.next().unwrap_or(0));
    let value = eval(Operation { opcode, result, from, word, condition: Operand::None }, operands);
    let mut bits = value.map_err(|_| Stop::Trap(None))?.bits;
    let piece = |&ty: &Type| {
        let value = Value::new(ty, bits, word);
        bits = bits.unbounded_shr(ty.lane_bits(word));
        value
    };
    Ok(results.iter().map(piece).collect())
}
