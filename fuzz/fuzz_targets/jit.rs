#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tiedown_fuzz::check(tiedown_fuzz::Property::Jit, bytes));
