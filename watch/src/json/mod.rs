//! Reads objects in JSON.
//!
//! [`scan`] finds where an object ends, and [`metadata`] reads its name, labels and so on. Both
//! check only the structure of the JSON that they skip. [`walk`] decodes the object, and fully
//! validates only the values that the target type asks for.

pub(crate) mod cursor;
mod key;
pub(crate) mod metadata;
mod nulls;
mod number;
mod scan;
mod string;
pub(crate) mod token;
mod value;
mod walk;

pub(crate) use metadata::{open, outline, peek};
pub(crate) use value::decode;
pub use value::from_json;
#[cfg(feature = "protobuf")]
pub(crate) use {value::is_valid, value::measure, walk::Walker};
