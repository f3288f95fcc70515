//! Tests of the public API.

mod exact;
mod fit;
mod json;
mod json_values;
mod protobuf;
mod quantities;
mod vocabulary;
