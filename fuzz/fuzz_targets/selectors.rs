//! Runs [`kinformer_fuzz::selectors`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kinformer_fuzz::selectors(input));
