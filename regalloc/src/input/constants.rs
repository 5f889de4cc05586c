//! Constants. They are values with no def: uses that are close together share one, and others get their own.

use arrayvec::ArrayVec;
use cranelift_entity::EntityRef;
use tiedown_mir::{self as mir, Bank, Inst, MachineFunction, Type, VReg};

use super::{Node, Origin, Reader, Role, Value, ValueData};

/// How many constants are kept for later uses in a block.
pub const MOST_KEPT: usize = 3;
/// Nodes after which a constant is made again, so that it adds little pressure.
const KEPT_FOR: usize = 8;

struct Recent {
    constant: mir::Operand,
    bank: Bank,
    value: Value,
    last_use: Node,
}

#[derive(Default)]
pub struct Constants {
    recent: ArrayVec<Recent, MOST_KEPT>,
}

impl Constants {
    /// Ends the lives of the recent constants, at a call or at the end of a block.
    #[inline]
    pub fn forget(&mut self) {
        self.recent.clear();
    }
}

impl Reader<'_> {
    /// The constant that `maker` puts in `vreg`.
    pub(super) fn constant_of(&self, f: &MachineFunction, maker: Inst, vreg: VReg) -> mir::Operand {
        match f.uses(maker) {
            &[constant] => self.defined(f, constant),
            _ => self.defined(f, mir::Operand::Undef(f.vregs[vreg].ty)),
        }
    }

    /// A collector may see an undefined reference, so that is null.
    fn defined(&self, f: &MachineFunction, constant: mir::Operand) -> mir::Operand {
        match constant {
            mir::Operand::Undef(ty @ (Type::REF | Type::REF32)) => f.constant(ty, 0),
            _ => constant,
        }
    }

    pub(super) fn new_constant(&mut self, f: &MachineFunction, constant: mir::Operand, bank: Bank) -> Value {
        let constant = self.defined(f, constant);
        let origin = Origin::Constant(self.program.constants.push(constant));
        self.program.values.push(ValueData { origin, block: self.block, bank, bytes: 0, is_ref: false })
    }

    /// The value for a use of `constant` by the next node, and the role that the use gains.
    pub(super) fn use_constant(
        &mut self,
        f: &MachineFunction,
        constant: mir::Operand,
        bank: Bank,
        is_fixed: bool,
    ) -> (Value, Role) {
        // It is made straight in a fixed register, where it cannot stay.
        if is_fixed {
            return (self.new_constant(f, constant, bank), Role::FIRST);
        }
        let now = self.program.nodes.next_key();
        let serves = |it: &&mut Recent| {
            (it.constant, it.bank) == (constant, bank) && now.index() - it.last_use.index() <= KEPT_FOR
        };
        if let Some(recent) = self.state.constants.recent.iter_mut().find(serves) {
            recent.last_use = now;
            return (recent.value, Role::empty());
        }
        let value = self.new_constant(f, constant, bank);
        let recent = &mut self.state.constants.recent;
        if recent.is_full() {
            recent.remove(0);
        }
        recent.push(Recent { constant, bank, value, last_use: now });
        (value, Role::FIRST)
    }
}
