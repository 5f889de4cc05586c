//! Tiedown's Hexagon v67 target.
#![forbid(unsafe_code)]
