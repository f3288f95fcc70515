//! What each fuzz target checks. Every function takes any bytes, and panics only on a bug.
//!
//! `fuzz/run` drives them with libFuzzer, and `cargo test` with the inputs in `fuzz/seeds`.

mod json;
mod object;
mod packed;
mod protobuf;
mod selectors;
mod stream;

pub use json::{json_list, json_watch};
pub use packed::packed;
pub use protobuf::protobuf;
pub use selectors::selectors;

/// Text from outside must reach a message as one short line that cannot drive a terminal.
fn assert_printable(message: &impl std::fmt::Display) {
    let message = message.to_string();
    assert!(!message.contains(char::is_control), "{message:?}");
    assert!(message.len() < 16 << 10, "{} bytes", message.len());
}
