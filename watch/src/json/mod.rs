//! Reads objects in JSON.
//!
//! [`scan`] finds where an object ends, and [`metadata`] reads its name, labels and so on. Both
//! check only the structure of the JSON that they skip. [`walk`] decodes the object, and fully
//! validates only the values that the target type asks for.

pub(crate) mod cursor;
pub(crate) mod metadata;
mod scan;
pub(crate) mod token;
mod value;
mod walk;

pub(crate) use metadata::{open, peek};
pub(crate) use value::{decode, measure};
