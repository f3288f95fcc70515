//! Runs [`kinformer_fuzz::json_watch`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kinformer_fuzz::json_watch(input));
