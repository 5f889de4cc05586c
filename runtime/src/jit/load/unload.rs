//! Taking a module out again.

use std::sync::Arc;

use tiedown_mir::{Error, FastSet, Result};

use super::{Loaded, Resident};
use crate::Jit;
use crate::jit::hold::Hold;
use crate::jit::scope::Retired;
use crate::jit::table::{Meaning, Table};

impl Jit {
    /// Withdraws a module's symbols. Once the scopes that are open now have closed, the exit handlers that its code has
    /// registered run, and its memory goes. It fails while a definition, data or another module refers to it.
    pub fn unload(&self, module: &Loaded) -> Result<()> {
        let mut table = self.table();
        let index = table.modules.iter().rposition(|resident| Arc::as_ptr(&resident.id) == module.id.as_ptr());
        let index = index.ok_or_else(|| Error::misuse("the module is not loaded in this JIT"))?;
        table.check_unneeded(index)?;
        let resident = table.modules.remove(index);
        resident.symbols.iter().for_each(|&symbol| _ = table.remove(symbol));
        drop(table);
        self.shared().retire(Retired::Module(Box::new(resident)));
        Ok(())
    }
}

impl Table {
    /// Fails if anything that new calls can reach refers to the module at `index`.
    fn check_unneeded(&mut self, index: usize) -> Result<()> {
        self.orphans.collect();
        let Resident { unit, symbols, .. } = &self.modules[index];
        // The resident, its tenant and its records hold it.
        if Arc::strong_count(unit) == 2 + symbols.len() {
            return Ok(());
        }
        let (mut seen, wanted) = (FastSet::default(), Arc::as_ptr(unit).addr());
        let mut leads_there = |mut work: Vec<Hold>| {
            while let Some(hold) = work.pop() {
                match &hold {
                    _ if hold.key() == wanted => return true,
                    _ if !seen.insert(hold.key()) => {}
                    Hold::Code(function) => work.extend(function.0.all_holds()),
                    Hold::Module(unit) => work.extend(unit.get().into_iter().flat_map(|parts| parts.0.clone())),
                    _ => {}
                }
            }
            false
        };
        for record in self.records().filter(|record| !record.unit.as_ref().is_some_and(|its| Arc::ptr_eq(its, unit))) {
            let holds = match (&record.meaning, &record.unit) {
                (Meaning::Host(_), _) => continue,
                (_, Some(unit)) => vec![Hold::Module(unit.clone())],
                (Meaning::Function(function), _) => function.current.iter().cloned().map(Hold::Code).collect(),
                (Meaning::Data(data), _) => data.holds.0.clone(),
                _ => continue,
            };
            if leads_there(holds) {
                let user = if record.unit.is_some() { "the module of @" } else { "@" };
                return Err(Error::misuse(format!(
                    "the module cannot be unloaded while {user}{} refers to it",
                    record.name
                )));
            }
        }
        if leads_there(self.orphans.holds().cloned().collect()) {
            return Err(Error::misuse(
                "the module cannot be unloaded while forgotten data that is in use refers to it",
            ));
        }
        Ok(())
    }
}
