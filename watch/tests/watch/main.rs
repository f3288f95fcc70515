//! Tests of the public API.

mod json;
mod json_values;
mod protobuf;
mod vocabulary;
