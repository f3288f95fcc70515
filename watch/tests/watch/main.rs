//! Tests of the public API.

mod json;
mod vocabulary;
