//! Runs [`kinformer_fuzz::protobuf`] under libFuzzer.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| kinformer_fuzz::protobuf(input));
