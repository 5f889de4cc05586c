//! Leads from an address to its function, in any JIT, with no lock: a signal handler may ask at any moment.
//!
//! It is a radix tree by page, like a page table. Its nodes are never freed, and its leaves point to the slabs.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use super::function::Body;

/// No system has smaller pages.
const PAGE_BITS: u32 = 12;
const NODE_BITS: u32 = 9;
const FAN_OUT: usize = 1 << NODE_BITS;

type Leaf = [AtomicPtr<Slots>; FAN_OUT];
type Node<T> = [OnceLock<Box<T>>; FAN_OUT];

static ROOT: Node<Node<Node<Leaf>>> = [const { OnceLock::new() }; _];

/// The index of `address` in the root, and so on down to the leaf.
#[inline]
fn path(address: usize) -> [usize; 4] {
    let page = address >> PAGE_BITS;
    [page >> (3 * NODE_BITS), (page >> (2 * NODE_BITS)) % FAN_OUT, (page >> NODE_BITS) % FAN_OUT, page % FAN_OUT]
}

fn make_entry(address: usize) -> &'static AtomicPtr<Slots> {
    fn child<T: Default>(link: &OnceLock<Box<[T; FAN_OUT]>>) -> &[T; FAN_OUT] {
        link.get_or_init(|| Box::new(std::array::from_fn(|_| T::default())))
    }
    let [a, b, c, d] = path(address);
    &child(&child(&child(&ROOT[a])[b])[c])[d]
}

struct Slots {
    start: usize,
    size: usize,
    /// Each is null, or from [`Weak::into_raw`].
    owners: Box<[AtomicPtr<Body>]>,
}

/// A slab's pages, which the directory knows until this is dropped.
pub(super) struct Listing {
    pages: Range<usize>,
    _slots: Arc<Slots>,
}

impl Listing {
    /// Lists `pages` as slots of `size` bytes with no owners.
    pub(super) fn new(pages: Range<usize>, size: usize) -> Listing {
        let owners = (0..pages.len() / size).map(|_| AtomicPtr::default()).collect();
        let slots = Arc::new(Slots { start: pages.start, size, owners });
        point(pages.clone(), Arc::as_ptr(&slots));
        Listing { pages, _slots: slots }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        point(self.pages.clone(), ptr::null());
    }
}

fn point(pages: Range<usize>, slots: *const Slots) {
    pages.step_by(1 << PAGE_BITS).for_each(|page| make_entry(page).store(slots.cast_mut(), Ordering::Release));
}

/// # Safety
/// If `address` is in a slab, that stays for `'a`.
#[inline]
unsafe fn cell<'a>(address: usize) -> Option<&'a AtomicPtr<Body>> {
    let [a, b, c, d] = path(address);
    // SAFETY: as the caller promises.
    let slots = unsafe { ROOT.get(a)?.get()?[b].get()?[c].get()?[d].load(Ordering::Acquire).as_ref() }?;
    slots.owners.get((address - slots.start) / slots.size)
}

/// The owner of the slot that holds `address`, which may have been dropped.
///
/// # Safety
/// If `address` is in a slab, that and the slot's owner stay listed while the result is used.
#[inline]
pub(super) unsafe fn owner(address: usize) -> Option<ManuallyDrop<Weak<Body>>> {
    // SAFETY: as the caller promises.
    unsafe {
        let owner = cell(address)?.load(Ordering::Acquire);
        (!owner.is_null()).then(|| ManuallyDrop::new(Weak::from_raw(owner)))
    }
}

/// # Safety
/// The caller has the slot at `address`, and nothing is using what [`owner`] gave for it.
pub(super) unsafe fn set_owner(address: usize, body: Option<Weak<Body>>) {
    // SAFETY: as the caller promises.
    unsafe {
        let cell = cell(address).expect("a slot is in a slab");
        let earlier = cell.load(Ordering::Relaxed);
        cell.store(body.map_or(ptr::null(), Weak::into_raw).cast_mut(), Ordering::Release);
        drop((!earlier.is_null()).then(|| Weak::from_raw(earlier)));
    }
}
