//! Runs [`kinformer_fuzz::review`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kinformer_fuzz::review(input));
