//! Tests of the public API.

mod json;
mod protobuf;
mod vocabulary;
