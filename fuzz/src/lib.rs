//! What each fuzz target checks. Every function takes any bytes, and panics only on a bug.
//!
//! `fuzz/run` drives them with libFuzzer, and `cargo test` with the inputs in `fuzz/seeds`.

mod json;
mod object;
mod packed;
mod paths;
mod protobuf;
mod selectors;
mod stream;
mod webhook;

pub use json::{json_list, json_watch};
pub use packed::packed;
pub use paths::{compare_paths, paths};
pub use protobuf::protobuf;
pub use selectors::selectors;
pub use webhook::{mutation, review};

/// Text from outside must reach a message as one short line that cannot drive a terminal.
fn assert_printable(message: &impl std::fmt::Display) {
    let message = message.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
    assert!(message.len() < 16 << 10, "{} bytes", message.len());
}
