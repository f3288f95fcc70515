//! Runs [`kinformer_fuzz::mutation`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kinformer_fuzz::mutation(input));
