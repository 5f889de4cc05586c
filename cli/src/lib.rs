//! The tiedown command.
#![forbid(unsafe_code)]
