//! The harness does what the other tests rely on it to do.

mod cluster;
mod proxy;
