//! What instructions read and write.

use crate::{
    Block, FloatCond, IntCond, JumpTable, Label, PReg, Passing, PoolEntry, RmwOp, Section, Site, StackObject, SubReg,
    Symbol, Type, VReg,
};

bitflags::bitflags! {
    /// How an instruction treats a register. With no flag it reads the register before it writes anything.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Role: u8 {
        /// The instruction writes it. Defs come before every other operand.
        const DEF = 1;
        /// A def that is written before the uses are read, so it shares a register with none of them.
        const EARLY = 2;
        /// A use that is read after the defs are written, so it shares a register with none of them.
        const LATE = 4;
        /// The n-th tied def of an instruction is in the same place as its n-th tied use.
        const TIED = 8;
        /// A spill slot serves as well as a register.
        const SLOT_OK = 16;
    }
}

/// A virtual register as an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegOperand {
    /// The register.
    pub vreg: VReg,
    /// The part of it that is read. A def writes the whole register.
    pub sub: SubReg,
    /// How the instruction treats it.
    pub role: Role,
    /// The physical register that the operand must be in.
    pub fixed: Option<PReg>,
}

/// Bytes in the frame's spill area.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SpillSlot {
    /// From the start of the area. A multiple of `bytes`.
    pub offset: u32,
    /// How many bytes a spill or reload moves.
    pub bytes: u8,
}

/// One operand of an instruction.
///
/// A *value* is a virtual register or a *constant*: `Const`, `Pooled`, `Undef`, `Symbol`, `Stack` or `Label`. Generic
/// instructions take any value wherever they take one. At every stage so do `copy`, `phi`, `reg_sequence`, the callee
/// of a call, and deopt state; a `copy` of a constant is how it gets into a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
// A tag of its own is quicker to match on than one that hides in a field.
#[repr(u8)]
pub enum Operand {
    /// A virtual register.
    Reg(RegOperand),
    /// A physical register. Before allocation only a reserved one, such as the stack pointer.
    Phys(PReg, Role),
    /// A spill slot, where allocation left a value.
    Slot(SpillSlot, Role),
    /// A number, as [`Type::wrap`] writes it: an `i128` is sign-extended, and a vector has it in every lane.
    Const(Type, i64),
    /// A vector whose lanes differ, in the function's pool. See [`constant_of_lanes`](crate::MachineFunction::constant_of_lanes).
    Pooled(Type, PoolEntry),
    /// Some value of the type, chosen anew at each use.
    Undef(Type),
    /// The address of a symbol plus an offset.
    Symbol(Symbol, i32),
    /// The address of a stack object plus an offset.
    Stack(StackObject, i32),
    /// The address of a block.
    Label(Label),
    /// A number that is part of the instruction.
    Imm(i64),
    /// A successor with the relative weight of its edge, zero if unknown. In a `phi`, a predecessor.
    Block(Block, u32),
    /// Successors, in a table.
    Table(JumpTable),
    /// The part of a register that `reg_sequence` or `insert_subreg` fills.
    Sub(SubReg),
    /// The condition of an integer comparison.
    IntCond(IntCond),
    /// The condition of a float comparison.
    FloatCond(FloatCond),
    /// The operation of an atomic update.
    Rmw(RmwOp),
    /// The type of the deopt value that follows, once allocation has replaced its register.
    Type(Type),
    /// The record of a call.
    Site(Site),
    /// How the argument that follows is passed.
    Pass(Passing),
    /// Starts a section of a call's operands.
    Section(Section),
    /// Memory at `base + index * scale + offset` in a target instruction. The base and the index follow; the base may
    /// be a constant, and either may be `None`.
    Address {
        /// Multiplies the index.
        scale: u8,
        /// In bytes.
        offset: i32,
    },
    /// An absent part of an address.
    None,
}

impl Operand {
    /// A plain use of `vreg`.
    #[inline]
    pub const fn reg(vreg: VReg) -> Self {
        Self::Reg(RegOperand { vreg, sub: SubReg::WHOLE, role: Role::empty(), fixed: None })
    }

    /// A plain def of `vreg`.
    #[inline]
    pub const fn def(vreg: VReg) -> Self {
        Self::reg(vreg).with_role(Role::DEF)
    }

    /// A use of one part of `vreg`.
    #[inline]
    pub const fn part(vreg: VReg, sub: SubReg) -> Self {
        Self::Reg(RegOperand { vreg, sub, role: Role::empty(), fixed: None })
    }

    /// A successor of unknown weight, or a `phi`'s predecessor.
    #[inline]
    pub const fn block(block: Block) -> Self {
        Self::Block(block, 0)
    }

    /// The operand with these flags added, if it is a register or slot.
    #[inline]
    pub const fn with_role(mut self, added: Role) -> Self {
        if let Self::Reg(RegOperand { role, .. }) | Self::Phys(_, role) | Self::Slot(_, role) = &mut self {
            *role = role.union(added);
        }
        self
    }

    /// The operand fixed in `preg`, if it is a virtual register.
    #[inline]
    pub const fn fixed(mut self, preg: PReg) -> Self {
        if let Self::Reg(reg) = &mut self {
            reg.fixed = Some(preg);
        }
        self
    }

    /// The same value or place as a use with no constraint.
    #[inline]
    pub const fn plain(self) -> Self {
        match self {
            Self::Reg(reg) => Self::part(reg.vreg, reg.sub),
            Self::Phys(preg, _) => Self::Phys(preg, Role::empty()),
            Self::Slot(slot, _) => Self::Slot(slot, Role::empty()),
            other => other,
        }
    }

    /// The flags of a register or slot, and none for anything else.
    #[inline]
    pub const fn role(self) -> Role {
        match self {
            Self::Reg(RegOperand { role, .. }) | Self::Phys(_, role) | Self::Slot(_, role) => role,
            _ => Role::empty(),
        }
    }

    /// Whether the instruction writes this operand.
    #[inline]
    pub const fn is_def(self) -> bool {
        self.role().contains(Role::DEF)
    }

    /// Whether this operand is one end of a tie.
    #[inline]
    pub const fn is_tied(self) -> bool {
        self.role().contains(Role::TIED)
    }

    /// Whether this is a value that needs no register to exist.
    #[inline]
    pub const fn is_constant(self) -> bool {
        matches!(
            self,
            Self::Const(..) | Self::Pooled(..) | Self::Undef(_) | Self::Symbol(..) | Self::Stack(..) | Self::Label(_)
        )
    }

    /// The virtual register, if this is one.
    #[inline]
    pub const fn vreg(self) -> Option<VReg> {
        if let Self::Reg(reg) = self { Some(reg.vreg) } else { None }
    }

    /// The physical register, if this is one.
    #[inline]
    pub const fn preg(self) -> Option<PReg> {
        if let Self::Phys(preg, _) = self { Some(preg) } else { None }
    }

    /// The number in a `Const` or an `Imm`.
    #[inline]
    pub const fn number(self) -> Option<i64> {
        if let Self::Const(_, bits) | Self::Imm(bits) = self { Some(bits) } else { None }
    }

    /// Whether this is a float constant that is not a NaN.
    #[inline]
    pub fn is_ordered(self) -> bool {
        match self {
            Self::Const(ty, bits) if ty.lane() == Type::F32 => !f32::from_bits(bits as u32).is_nan(),
            Self::Const(ty, bits) if ty.lane() == Type::F64 => !f64::from_bits(bits as u64).is_nan(),
            _ => false,
        }
    }

    /// The block, if this is one.
    #[inline]
    pub const fn as_block(self) -> Option<Block> {
        if let Self::Block(block, _) = self { Some(block) } else { None }
    }
}

impl From<VReg> for Operand {
    #[inline]
    fn from(vreg: VReg) -> Self {
        Self::reg(vreg)
    }
}

const _: () = assert!(size_of::<Operand>() == 16);
