//! What every target needs between generic MIR and bytes.
//!
//! A target writes its patterns as [`Rules`] and gets the `select` pass from [`Select`], with calls, parameters and
//! returns lowered from its [`Convention`](crate::Convention)s. Its emitter gets a frame from [`lay_out_frame`] and
//! writes into an [`Assembler`], which resolves labels and sizes branches.

mod arguments;
mod assembler;
mod bulk;
mod calls;
mod frame;
mod narrow;
mod select;

pub use arguments::{Assigner, Place, incoming_bytes};
pub use assembler::{Assembler, Encoding, Fixup, Mark, Relaxable};
pub use calls::Unnamed;
pub(crate) use calls::split_invoke_edges;
pub use frame::{FrameStyle, clobbers, emitter_makes_epilogue, lay_out_frame, pinned_to_save, reserved, to_preserve};
pub(crate) use narrow::check_narrow_arguments;
pub use select::{Rules, Select, Selector};
