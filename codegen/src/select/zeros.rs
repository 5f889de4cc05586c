//! Which high bits of a value's whole 64-bit register are known to be zero, so that extending it costs nothing.
//!
//! The answers are promises that the patterns keep: whichever rule selects an instruction must leave its result's
//! register as clean as this file says. Allocation moves and spills whole registers, so it keeps them too.

use tiedown_mir::analysis::{KnownBits, lowest_bits};
use tiedown_mir::entities::Table;
use tiedown_mir::{Inst, MachineFunction, Opcode, Operand, Type, VReg};

use super::survey::Survey;

/// How many defs deep a question goes.
const MAX_DEPTH: u32 = 4;
/// How many values may flow into one web of phis before the answer is "unknown".
const MAX_WEB: usize = 96;
const UNKNOWN: u8 = 64;
const UNASKED: u8 = u8::MAX;

/// The answers for one function.
pub struct Zeros {
    /// How many bits a comparison may set.
    truth_bits: u8,
    /// Each register's generic def, which outlives its selection.
    origins: Vec<Inst>,
    /// The answers for phis.
    phis: Table<VReg, u8>,
    web: Vec<VReg>,
}

/// The bits of a constant in a register, where it is zero-extended.
pub fn unsigned(ty: Type, number: i64) -> u64 {
    number as u64 & u64::MAX >> (64 - lane_bits(ty))
}

/// The bits of one lane in memory.
fn lane_bits(ty: Type) -> u8 {
    8 * ty.lane().bytes(Type::I64) as u8
}

fn length(number: u64) -> u8 {
    (64 - number.leading_zeros()) as u8
}

/// How many low bits an operation may set in a whole register, given the same of its operands.
#[inline(always)]
fn length_of(opcode: Opcode, a: u8, b: u8, amount: Option<i64>) -> u8 {
    let known = |length: u8| KnownBits::clear(!lowest_bits(length.into()));
    length(KnownBits::of_result(opcode, 64, [known(a), known(b)], amount).max())
}

impl Zeros {
    /// For a target whose comparisons leave at most `truth_bits` bits of their register set.
    pub fn new(truth_bits: u8) -> Self {
        Zeros { truth_bits, origins: Vec::new(), phis: Table::default(), web: Vec::new() }
    }

    /// Starts on `f`, before anything is selected.
    pub fn begin(&mut self, f: &MachineFunction) {
        self.origins.clear();
        self.origins.extend(f.vregs.values().map(|data| data.def));
        self.phis.reset(f.vregs.len(), UNASKED);
    }

    /// How many low bits of the register that holds `value` may be set.
    pub fn bits(&mut self, f: &MachineFunction, survey: &Survey, value: Operand) -> u32 {
        self.within(f, survey, value, MAX_DEPTH).into()
    }

    fn origin(&self, value: Operand) -> Option<(VReg, Inst)> {
        let vreg = value.vreg()?;
        self.origins.get(vreg.as_u32() as usize).filter(|&&def| def != Inst::NONE).map(|&def| (vreg, def))
    }

    fn within(&mut self, f: &MachineFunction, survey: &Survey, value: Operand, depth: u32) -> u8 {
        use Opcode as O;
        if let Operand::Const(ty, number) = value {
            return length(unsigned(ty, number));
        }
        let Some((vreg, def)) = self.origin(value) else { return UNKNOWN };
        let (ty, uses) = (f.vregs[vreg].ty, f.uses(def));
        let (own, computed) = (lane_bits(ty), lane_bits(ty).max(32));
        let mut of = |index: usize| match uses[index] {
            // As an immediate it is sign-extended.
            Operand::Const(_, number) => length(number as u64),
            _ if depth == 0 => UNKNOWN,
            operand => self.within(f, survey, operand, depth - 1),
        };
        let amount = || uses[1].number().map(|amount| amount & i64::from(own - 1));
        match f.opcode(def) {
            O::LOAD => survey.usage(value).loaded_signed().map_or(own, lane_bits),
            O::ICMP | O::FCMP => self.truth_bits,
            O::ZEXT => of(0).min(f.bits(f.type_of(uses[0])) as u8),
            O::BITCAST if ty.is_ref() || f.type_of(uses[0]).is_ref() => own,
            O::TRUNC if ty == Type::I1 => 1,
            O::TRUNC if uses[0].vreg().is_some() => of(0),
            O::AND => length_of(O::AND, of(0), of(1), None).min(computed),
            O::UMIN if ty == Type::I32 => length_of(O::UMIN, of(0), of(1), None).min(computed),
            opcode @ (O::OR | O::XOR) => length_of(opcode, of(0), of(1), None).min(computed),
            O::LSHR => length_of(O::LSHR, of(0).min(own), 0, amount()),
            O::SHL if amount().is_some() => length_of(O::SHL, of(0), 0, amount()).min(computed),
            O::ADD if ty != Type::I64 => length_of(O::ADD, of(0), of(1), None).min(computed),
            O::SEXT if survey.usage(uses[0]).loaded_signed() == Some(Type::I64) => UNKNOWN,
            O::SUB | O::MUL | O::SHL | O::ASHR | O::SEXT | O::SELECT | O::ABS | O::UMULH | O::SMULH => computed,
            O::UDIV | O::SDIV | O::UREM | O::SREM | O::SMIN | O::SMAX | O::UMIN | O::UMAX | O::FPTOSI => computed,
            O::CLZ | O::CTZ | O::POPCNT => computed,
            O::ROTL | O::ROTR | O::BSWAP | O::SADDO | O::UADDO | O::SSUBO | O::USUBO if ty == Type::I32 => computed,
            O::PHI if self.phis[vreg] != UNASKED => self.phis[vreg],
            O::PHI if self.web.is_empty() && ty != Type::I64 => self.through_phis(f, survey, vreg),
            _ => UNKNOWN,
        }
    }

    /// The most that any value that reaches `root` through phis has.
    fn through_phis(&mut self, f: &MachineFunction, survey: &Survey, root: VReg) -> u8 {
        self.web.push(root);
        let (mut most, mut next, mut seen) = (0, 0, 0);
        while most < UNKNOWN && next < self.web.len() {
            for (value, _) in f.incoming(self.origins[self.web[next].as_u32() as usize]) {
                seen += 1;
                match self.origin(value) {
                    _ if seen > MAX_WEB => {
                        most = UNKNOWN;
                        break;
                    }
                    Some((vreg, def)) if f.opcode(def) == Opcode::PHI && self.phis[vreg] == UNASKED => {
                        if !self.web.contains(&vreg) {
                            self.web.push(vreg);
                        }
                    }
                    _ => most = most.max(self.within(f, survey, value, 1)),
                }
            }
            next += 1;
        }
        self.web.clear();
        self.phis[root] = most;
        most
    }
}
