//! Lets stack objects share memory where LLVM's lifetime markers keep them apart.
//!
//! An object may be alive wherever a path from one of its starts arrives without passing an end. Two objects conflict
//! if either starts while the other may be alive.

use tiedown_mir::entities::{EntityRef, Table};
use tiedown_mir::{Block, MachineFunction, Opcode, Operand, Result, StackObject};

use super::locals::Def;
use crate::Reader;

/// A bit for each of the first objects. Any more keep their own memory.
type Set = u128;

/// The optimiser keeps no larger object in registers.
const MAX_SPLIT_BYTES: u32 = 256;

#[derive(Default)]
pub struct Lifetimes {
    /// Each marker's block, its object, and whether it is a start. Those of a block are together and in order.
    markers: Vec<(Block, usize, bool)>,
    /// Something makes the markers unreliable.
    pub unknown: bool,
    on_entry: Table<Block, Option<Set>>,
    first_marker: Table<Block, usize>,
    work: Vec<Block>,
}

impl Reader<'_> {
    /// Parses the arguments of `llvm.lifetime.start` or `llvm.lifetime.end`. Older versions put a size first.
    pub(super) fn lifetime_marker(&mut self, starts: bool) -> Result<()> {
        let (mut pointer, mut first) = (Def::Nothing, true);
        self.lex.expect(b'(')?;
        while self.lex.more(b')', std::mem::take(&mut first))? {
            let ty = self.ty()?;
            self.value_attributes()?;
            pointer = self.def(ty)?;
        }
        let lifetimes = &mut self.body.lifetimes;
        match pointer {
            Def::Value(Operand::Stack(object, 0)) if object.index() < Set::BITS as usize => {
                lifetimes.markers.push((self.b.current_block(), object.index(), starts));
            }
            Def::Value(Operand::Stack(_, 0)) => {}
            _ => lifetimes.unknown = true,
        }
        Ok(())
    }
}

/// The objects that are loaded or stored, and whose address has no other use.
fn private_objects(f: &MachineFunction) -> Set {
    let (mut accessed, mut escaping): (Set, Set) = (0, 0);
    for inst in (0..f.num_insts()).map(EntityRef::new) {
        for (index, operand) in f.uses(inst).iter().enumerate() {
            if let Operand::Stack(object, _) = operand
                && object.index() < Set::BITS as usize
            {
                let is_address = matches!((f.opcode(inst), index), (Opcode::LOAD, 0) | (Opcode::STORE, 1));
                *if is_address { &mut accessed } else { &mut escaping } |= 1 << object.index();
            }
        }
    }
    accessed & !escaping
}

impl Lifetimes {
    pub fn clear(&mut self) {
        self.markers.clear();
        self.unknown = false;
    }

    pub fn share(&mut self, f: &mut MachineFunction) {
        let started = self.markers.iter().fold(0, |set, &(_, object, starts)| set | Set::from(starts) << object);
        if self.unknown || started.count_ones() < 2 {
            return;
        }
        let conflicts = self.conflicts(f);
        let mut objects: Vec<_> =
            f.stack.keys().take(Set::BITS as usize).filter(|object| started >> object.index() & 1 != 0).collect();
        // Where locals are yet to leave memory, a small object will too, unless it has the accesses of another.
        if started & private_objects(f) != 0 {
            objects.retain(|&object| f.stack[object].size > MAX_SPLIT_BYTES);
        }
        objects.sort_by_key(|&object| std::cmp::Reverse(f.stack[object].size));
        // Each host is the largest of its group, and has the conflicts of them all.
        let mut hosts: Vec<(StackObject, Set)> = Vec::new();
        let mut renamed: Vec<_> = f.stack.keys().collect();
        for &object in &objects {
            let own =
                objects.iter().map(|other| other.index()).filter(|&other| conflicts[other] >> object.index() & 1 != 0);
            let own = own.fold(conflicts[object.index()], |set, other| set | 1 << other);
            let Some((host, shared)) = hosts.iter_mut().find(|host| host.1 >> object.index() & 1 == 0) else {
                hosts.push((object, own));
                continue;
            };
            *shared |= own;
            renamed[object.index()] = *host;
            f.stack[*host].align = f.stack[*host].align.max(f.stack[object].align);
            (f.stack[object].size, f.stack[object].align) = (0, 1);
        }
        if hosts.len() == objects.len() {
            return;
        }
        for inst in (0..f.num_insts()).map(EntityRef::new) {
            for operand in f.uses_mut(inst) {
                if let Operand::Stack(object, _) = operand {
                    *object = renamed[object.index()];
                }
            }
        }
    }

    /// For each object, those that may be alive where it starts.
    fn conflicts(&mut self, f: &MachineFunction) -> [Set; Set::BITS as usize] {
        self.first_marker.reset(f.blocks.len(), self.markers.len());
        for (index, marker) in self.markers.iter().enumerate().rev() {
            self.first_marker[marker.0] = index;
        }
        let mut conflicts = [0; Set::BITS as usize];
        self.on_entry.reset(f.blocks.len(), None);
        self.work.push(f.entry());
        while let Some(block) = self.work.pop() {
            let mut alive = self.on_entry[block].unwrap_or(0);
            for &(_, object, starts) in self.markers[self.first_marker[block]..].iter().take_while(|at| at.0 == block) {
                if starts {
                    conflicts[object] |= alive;
                }
                alive = alive & !(1 << object) | Set::from(starts) << object;
            }
            for successor in f.successors(block) {
                let grown = Some(self.on_entry[successor].unwrap_or(0) | alive);
                if std::mem::replace(&mut self.on_entry[successor], grown) != grown {
                    self.work.push(successor);
                }
            }
        }
        conflicts
    }
}
