//! Runs [`kinformer_fuzz::packed`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kinformer_fuzz::packed(input));
