//! Tiedown's target-independent passes.
//!
//! [`Scalarise`] and [`Legalise`] run in both tiers and leave only what a target can select.
#![forbid(unsafe_code)]

mod identities;
mod layout;
mod legalise;
mod parts;
mod scalarise;

pub use layout::Layout;
pub use legalise::Legalise;
pub use scalarise::Scalarise;
