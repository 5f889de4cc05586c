//! Conversions between the types of lanes.

use tiedown_mir::{Opcode, Operand};

use super::super::Lower;
use crate::table::{Op, Size, Size::*};

impl Lower<'_, '_> {
    pub(super) fn convert(&mut self, opcode: Opcode, from: Size, to: Size, a: Operand) -> Option<Operand> {
        use Opcode as O;
        Some(match opcode {
            O::ZEXT | O::SEXT => self.widen(opcode == O::SEXT, from, to, a),
            O::TRUNC => self.narrow(Op::VXTN, from, to, a),
            O::SNARROW => self.narrow(Op::VSQXTN, from, to, a),
            O::UNARROW => self.narrow(Op::VSQXTUN, from, to, a),
            O::FPEXT => self.neon(Op::VFCVTL, S, &[a]),
            O::FPTRUNC => self.neon(Op::VFCVTN, S, &[a]),
            O::SITOFP | O::UITOFP => {
                let wide = self.widen(opcode == O::SITOFP, from, to, a);
                self.neon(if opcode == O::SITOFP { Op::VSCVTF } else { Op::VUCVTF }, to, &[wide])
            }
            O::FPTOSI | O::FPTOUI => {
                let (convert, saturate) =
                    if opcode == O::FPTOSI { (Op::VFCVTZS, Op::VSQXTN) } else { (Op::VFCVTZU, Op::VUQXTN) };
                let (a, from) = if from < to { (self.neon(Op::VFCVTL, S, &[a]), to) } else { (a, from) };
                let whole = self.neon(convert, from, &[a]);
                self.narrow(saturate, from, to, whole)
            }
            _ => return None,
        })
    }

    fn widen(&mut self, signed: bool, from: Size, to: Size, value: Operand) -> Operand {
        let op = if signed { Op::VSXTL } else { Op::VUXTL };
        Size::ALL[from as usize..to as usize].iter().fold(value, |value, &lane| self.neon(op, lane, &[value]))
    }

    fn narrow(&mut self, op: Op, from: Size, to: Size, value: Operand) -> Operand {
        Size::ALL[to as usize..from as usize].iter().rfold(value, |value, &lane| self.neon(op, lane, &[value]))
    }
}
