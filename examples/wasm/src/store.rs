//! Links instances to each other and to the host.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use tiedown::{Jit, traps};
use wasmparser::{ExternalKind, FuncType, TypeRef};

use crate::instance::{Extern, InstanceData};
use crate::parse::{Import, Info};
use crate::state::TypeId;
use crate::{Engine, Error, Module, Result, Trap, Val};

/// It gets the first memory of the instance that imports it, and the arguments.
pub type HostFunction = dyn Fn(&[Cell<u8>], &[Val]) -> Result<Vec<Val>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreId(u64);

/// Instances that may refer to each other. They belong to one thread, and are unloaded together.
pub struct Store {
    id: StoreId,
    jit: Jit,
    instances: Vec<Rc<InstanceData>>,
    names: HashMap<(String, String), Extern>,
    type_ids: HashMap<FuncType, TypeId>,
    failure: Rc<Cell<Option<Error>>>,
}

/// A handle to an instance in a [`Store`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    store: StoreId,
    index: usize,
}

impl Store {
    /// An empty store.
    pub fn new(engine: &Engine) -> Store {
        static STORES: AtomicU64 = AtomicU64::new(0);
        let (instances, names, type_ids, failure) = Default::default();
        let id = StoreId(STORES.fetch_add(1, Ordering::Relaxed));
        Store { id, jit: engine.jit.clone(), instances, names, type_ids, failure }
    }

    /// Lets later instances import a function of the host. It gets the importer's first memory and the arguments, and
    /// its error is that of the whole [`call`](Self::call).
    pub fn define(
        &mut self,
        module: &str,
        name: &str,
        ty: FuncType,
        function: impl Fn(&[Cell<u8>], &[Val]) -> Result<Vec<Val>> + 'static,
    ) {
        self.names.insert((module.to_owned(), name.to_owned()), Extern::Host(ty, Rc::new(function)));
    }

    /// Lets later instances import the exports of `instance`, from the module with this name.
    pub fn register(&mut self, module: &str, instance: Instance) -> Result<()> {
        let instance = self.get(instance)?.clone();
        for (name, &(kind, index)) in &instance.info().exports {
            self.names.insert((module.to_owned(), name.clone()), instance.export(kind, index));
        }
        Ok(())
    }

    /// Makes an instance, and runs its start function.
    pub fn instantiate(&mut self, module: &Module) -> Result<Instance> {
        let info = &*module.info;
        let imports = info.imports.iter().map(|import| self.resolve(info, import)).collect::<Result<_>>()?;
        let type_ids: Vec<_> = info.types.iter().map(|ty| self.type_id(ty)).collect();
        let instance = InstanceData::new((&self.jit, self.id, &self.failure), module, imports, &type_ids)?;
        // It stays even if it now traps, since its functions may be in other instances' tables by then.
        self.instances.push(instance.clone());
        instance.initialise()?;
        if let Some(start) = info.start {
            instance.call(start, &[], |trap| self.explain(&trap))?;
        }
        Ok(Instance { store: self.id, index: self.instances.len() - 1 })
    }

    /// Calls an exported function.
    pub fn call(&self, instance: Instance, name: &str, arguments: &[Val]) -> Result<Vec<Val>> {
        let (instance, function) = self.export(instance, name, ExternalKind::Func)?;
        instance.call(function, arguments, |trap| self.explain(&trap))
    }

    /// The type of an exported function.
    pub fn function_type(&self, instance: Instance, name: &str) -> Result<&FuncType> {
        self.export(instance, name, ExternalKind::Func).map(|(instance, index)| instance.info().function_type(index))
    }

    /// The value of an exported global.
    pub fn global(&self, instance: Instance, name: &str) -> Result<Val> {
        self.export(instance, name, ExternalKind::Global).map(|(instance, index)| instance.global(index))
    }

    /// The bytes of an exported memory.
    pub fn memory(&self, instance: Instance, name: &str) -> Result<&[Cell<u8>]> {
        let (instance, index) = self.export(instance, name, ExternalKind::Memory)?;
        Ok(instance.memories[index as usize].contents())
    }

    fn explain(&self, trap: &traps::Trap) -> Error {
        self.failure.take().unwrap_or_else(|| {
            let frames = |at| self.instances.iter().find_map(|instance| instance.frames_at(at));
            Error::Trap {
                trap: Trap::of(trap.cause),
                backtrace: trap.backtrace.iter().filter_map(frames).flatten().collect(),
            }
        })
    }

    fn get(&self, Instance { store, index }: Instance) -> Result<&Rc<InstanceData>> {
        let instance = self.instances.get(index).filter(|_| store == self.id);
        instance.ok_or_else(|| Error::Usage("the instance belongs to another store".to_owned()))
    }

    fn export(&self, instance: Instance, name: &str, kind: ExternalKind) -> Result<(&InstanceData, u32)> {
        let instance = self.get(instance)?;
        match instance.info().exports.get(name) {
            Some(&(found, index)) if found == kind => Ok((instance, index)),
            Some((found, _)) => Err(Error::Usage(format!("the export {name:?} is a {found:?}, not a {kind:?}"))),
            None => Err(Error::Usage(format!("there is no export named {name:?}"))),
        }
    }

    fn type_id(&mut self, ty: &FuncType) -> TypeId {
        let next = TypeId(self.type_ids.len() as u32);
        *self.type_ids.entry(ty.clone()).or_insert(next)
    }

    fn resolve(&self, info: &Info, Import { module, name, ty }: &Import) -> Result<Extern> {
        let refuse = |cause| Error::Link(format!("{cause}: {name:?} from {module:?}"));
        let found = self.names.get(&(module.clone(), name.clone())).ok_or_else(|| refuse("unknown import"))?;
        let within = |size: u64, maximum: Option<u64>, least: u64, most: Option<u64>| {
            size >= least && most.is_none_or(|most| maximum.is_some_and(|maximum| maximum <= most))
        };
        let suits = match (found, ty) {
            (Extern::Host(ty, _) | Extern::Function(ty, _), &TypeRef::Func(wanted)) => {
                *ty == info.types[wanted as usize]
            }
            (Extern::Table(table), TypeRef::Table(wanted)) => {
                table.ty.element_type == wanted.element_type
                    && within(table.len.get().into(), table.ty.maximum, wanted.initial, wanted.maximum)
            }
            (Extern::Memory(memory), TypeRef::Memory(wanted)) => {
                within(memory.pages(), memory.maximum, wanted.initial, wanted.maximum)
            }
            (Extern::Global(ty, _), TypeRef::Global(wanted)) => ty == wanted,
            _ => false,
        };
        suits.then(|| found.clone()).ok_or_else(|| refuse("incompatible import type"))
    }
}
