//! The operations that compiled code leaves to the runtime. Each takes the instance, then the instruction's indices,
//! then its operands.

use tiedown::traps;

use crate::Trap;
use crate::instance::InstanceData;
use crate::table::Reference;
use crate::value::Slot;

macro_rules! builtins {
    ($($variant:ident => $function:ident,)*) => {
        #[derive(Clone, Copy)]
        pub enum Builtin { $($variant,)* }

        impl Builtin {
            pub const ALL: &[Builtin] = &[$(Builtin::$variant,)*];

            /// Code imports it by this name, so cached code holds no address.
            pub fn symbol(self) -> (&'static str, *const ()) {
                match self { $(Builtin::$variant => (stringify!($function), $function as *const ()),)* }
            }
        }
    };
}

builtins! {
    CallHost => call_host,
    MemoryGrow => memory_grow,
    MemoryInit => memory_init,
    DataDrop => data_drop,
    TableGrow => table_grow,
    TableFill => table_fill,
    TableCopy => table_copy,
    TableInit => table_init,
    ElemDrop => elem_drop,
}

/// Unwinds to the `catch` around the call into the store, as a trap in compiled code does.
fn or_raise(done: Option<()>, trap: Trap) {
    done.unwrap_or_else(|| traps::raise(trap.code()));
}

unsafe extern "C-unwind" fn call_host(instance: &InstanceData, function: u32, slots: *mut Slot, count: u32) {
    // SAFETY: the import's stub passes this many slots of its own frame.
    let slots = unsafe { std::slice::from_raw_parts_mut(slots, count as usize) };
    if let Err(error) = instance.call_host(function, slots) {
        instance.failure.set(Some(error));
        traps::raise(Trap::HOST_FAILED);
    }
}

extern "C-unwind" fn memory_grow(instance: &InstanceData, memory: u32, more: u32) -> i32 {
    instance.memories[memory as usize].grow(more.into()).map_or(-1, |before| before as i32)
}

extern "C-unwind" fn memory_init(instance: &InstanceData, memory: u32, segment: u32, to: u32, from: u32, count: u32) {
    or_raise(instance.init_memory(memory, segment, to, from, count), Trap::MemoryBounds);
}

extern "C-unwind" fn data_drop(instance: &InstanceData, segment: u32) {
    instance.dropped_data[segment as usize].set(true);
}

extern "C-unwind" fn table_grow(instance: &InstanceData, table: u32, fill: Reference, more: u32) -> i32 {
    instance.tables[table as usize].grow(more.into(), fill).map_or(-1, u32::cast_signed)
}

extern "C-unwind" fn table_fill(instance: &InstanceData, table: u32, to: u32, fill: Reference, count: u32) {
    or_raise(instance.tables[table as usize].write(to, std::iter::repeat_n(fill, count as usize)), Trap::TableBounds);
}

extern "C-unwind" fn table_copy(instance: &InstanceData, target: u32, source: u32, to: u32, from: u32, count: u32) {
    let references = instance.tables[source as usize].read(from, count);
    or_raise(references.and_then(|all| instance.tables[target as usize].write(to, all.into_iter())), Trap::TableBounds);
}

extern "C-unwind" fn table_init(instance: &InstanceData, table: u32, segment: u32, to: u32, from: u32, count: u32) {
    or_raise(instance.init_table(table, segment, to, from, count), Trap::TableBounds);
}

extern "C-unwind" fn elem_drop(instance: &InstanceData, segment: u32) {
    instance.dropped_elements[segment as usize].set(true);
}
