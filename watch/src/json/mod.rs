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
pub use value::from_json;
pub(crate) use value::{decode, is_valid, measure};
pub(crate) use walk::Walker;
