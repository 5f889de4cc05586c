//! A compiler backend for JITs, with precise moving GC and deoptimisation.
#![forbid(unsafe_code)]
