//! The largest input that Tiedown takes.
