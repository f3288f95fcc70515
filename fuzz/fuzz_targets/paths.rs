//! Runs [`kinformer_fuzz::paths`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kinformer_fuzz::paths(input));
