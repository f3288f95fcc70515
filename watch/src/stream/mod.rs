//! Splits a list or watch response into frames as its bytes arrive. [`decoder`] is the public type,
//! and passes the bytes to a *framer* for the encoding: [`json`] or [`protobuf`].

pub(crate) mod decoder;
pub(crate) mod frame;
mod json;
mod limits;
#[cfg(feature = "protobuf")]
mod oversized;
#[cfg(feature = "protobuf")]
mod protobuf;
pub(crate) mod status;

pub(crate) use json::standalone;
