//! The JSON half of the decoder.
//!
//! Finding where an object ends ([`scan`]) and who it is ([`metadata`]) looks at structure
//! alone. Only the values that a type takes are validated in full ([`walk`]).

mod cursor;
mod framer;
mod metadata;
mod scan;
mod token;
mod value;
mod walk;

pub(crate) use framer::{Framer, standalone};
pub(crate) use metadata::{open, peek};
pub(crate) use value::decode;
