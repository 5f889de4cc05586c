//! Pictures of functions: a page with a column for each pass, and the control flow graph for Graphviz.

mod dot;
mod html;
mod pressure;

pub use dot::dot;
pub use html::Page;
