//! Gives kinformer and client-go the same seeded random steps, and compares their answers.
//!
//! `cmd/oracle` and `peers/cmd/consistency` play client-go's side. Where the two are meant to
//! differ, as each type's rustdoc lists under "Differences from client-go", a test says so in one of
//! two ways: it rewrites the answers by the documented rule, or it gives a step to kinformer alone,
//! which must ignore it.

mod atomic;
mod consistency;
mod delta;
mod history;
mod indexer;
mod oracle;
mod quantity;
mod selector;
mod version;
mod workqueue;
