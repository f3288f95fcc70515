//! The JSON half of the decoder.
//!
//! Finding where an object ends ([`scan`]) and who it is ([`metadata`]) looks at structure
//! alone. Full validation is left to serde_json, and only for objects that are decoded.

mod cursor;
mod framer;
mod metadata;
mod scan;
mod token;
mod value;

pub(crate) use framer::{Framer, standalone};
pub(crate) use metadata::{open, peek};
pub(crate) use value::decode;
