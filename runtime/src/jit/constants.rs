//! Constants and jumps that can be patched, and the objects among those constants.
//!
//! A constant is an aligned word after its function's instructions, so one store changes it and no instruction does.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use tiedown_mir::code::{PatchKind, PatchSite};
use tiedown_mir::{Error, Result, Type};

use super::{Body, Function, Jit};
use crate::arch::{self, PatchWord};
use crate::gc::Compression;

impl Body {
    /// Those of its constants and jumps, in the order of their ids.
    fn patch_sites(&self) -> &[PatchSite] {
        self.rare.as_ref().map_or(&[], |rare| &rare.patch_sites)
    }

    /// Sets each constant and jump that has this id, and tells whether there is any.
    ///
    /// # Safety
    /// The caller holds the table's lock.
    pub(super) unsafe fn set_constant(&self, id: u64, bits: u64) -> Result<bool> {
        let sites = self.patch_sites();
        let sites = &sites[sites.partition_point(|site| site.id < id)..sites.partition_point(|site| site.id <= id)];
        // SAFETY: as the caller promises. The compiler made these places to be patched so.
        sites.iter().try_for_each(|site| unsafe {
            match site.kind {
                PatchKind::Jump { .. } if self.traps_for_invalidation(site.offset) => Ok(()),
                PatchKind::Jump { if_set } => {
                    self.slot.patch(site.offset, &arch::stubs::jump(if_set == (bits & 1 == 1)))
                }
                PatchKind::Constant(Type::I1) => self.slot.patch(site.offset, &(bits & 1).to_le_bytes()),
                _ => self.slot.patch(site.offset, &bits.to_le_bytes()),
            }
        })?;
        Ok(!sites.is_empty())
    }

    /// Each constant that refers to an object, with the object and with how it is compressed.
    fn objects(&self) -> impl Iterator<Item = (&PatchSite, usize, Option<Compression>)> {
        self.patch_sites().iter().filter_map(|site| {
            let compression = match site.kind {
                PatchKind::Constant(Type::REF) => None,
                PatchKind::Constant(Type::REF32) => Some(self.compression()?),
                _ => return None,
            };
            // SAFETY: the word is aligned and in the function, and is only written whole.
            let bits = unsafe { &*((self.start() + site.offset as usize) as *const PatchWord) }.load(Ordering::Relaxed);
            let object = compression.map_or(bits as usize, |form| form.decompress(bits as u32));
            (object != 0).then_some((site, object, compression))
        })
    }
}

impl Function {
    /// Each object that is a constant in its code, after that constant's id.
    pub fn objects(&self) -> impl Iterator<Item = (u64, usize)> {
        self.0.objects().map(|(site, object, _)| (site.id, object))
    }
}

/// The functions that can have objects in their code, until nothing holds them.
#[derive(Default)]
pub(super) struct ObjectHolders(Vec<Weak<Body>>);

impl ObjectHolders {
    pub(super) fn note(&mut self, function: &Function) {
        if function.0.patch_sites().iter().any(|site| matches!(site.kind, PatchKind::Constant(ty) if ty.is_ref())) {
            if self.0.len() == self.0.capacity() {
                self.0.retain(|body| body.strong_count() > 0);
                self.0.reserve(self.0.len());
            }
            self.0.push(Arc::downgrade(&function.0));
        }
    }
}

impl Jit {
    /// Sets the [patchable constants](tiedown_mir::builder::Builder::patchable_const) and jumps of `function` that have
    /// this `id`. Other threads may be running it: each use sees either the old bits or the new ones.
    ///
    /// It gives whether the code has any. It has none if nothing used the constant.
    pub fn set_constant(&self, function: &Function, id: u64, bits: u64) -> Result<bool> {
        let table = self.table();
        self.check_own(&table, function)?;
        // SAFETY: the lock is held.
        unsafe { function.0.set_constant(id, bits) }
    }

    /// Every function that can have [objects](Function::objects) in its code. Those that have been freed are included
    /// for as long as they may be running.
    pub fn functions_with_objects(&self) -> Vec<Function> {
        self.table().object_holders.0.iter().filter_map(Weak::upgrade).map(Function).collect()
    }

    /// Calls `forward` with each object in the JIT's code, and stores the answer in its place.
    ///
    /// # Safety
    /// When the code next runs, each answer must be where the object is. No thread sets such a constant meanwhile.
    pub unsafe fn relocate_objects(&self, mut forward: impl FnMut(usize) -> usize) -> Result<()> {
        for function in self.functions_with_objects() {
            for (site, old, compression) in function.0.objects() {
                let new = forward(old);
                if new != old {
                    let (bits, _table) =
                        (compression.map_or(new as u64, |form| form.compress(new).into()), self.table());
                    // SAFETY: the lock is held, and the caller promises the value.
                    unsafe { function.0.slot.patch(site.offset, &bits.to_le_bytes()) }?;
                }
            }
        }
        Ok(())
    }

    /// Says how the JIT's code compresses references, so that a walk can find their objects. It comes before any function
    /// with a `ref32` is defined, and cannot be changed.
    pub fn set_compression(&self, compression: Compression) -> Result<()> {
        if u32::from(compression.shift) > tiedown_mir::limits::MAX_COMPRESSION_SHIFT {
            return Err(Error::limit(format!("references cannot be compressed by a shift of {}", compression.shift)));
        }
        let is_new = *self.table().heap.compression.get_or_init(|| compression) == compression;
        if is_new { Ok(()) } else { Err(Error::misuse("the JIT already compresses references in another way")) }
    }
}
