//! The protobuf half of the decoder.
//!
//! Protobuf carries no field names, so a generated [`table`] supplies them, and [`value`] presents
//! the bytes to serde as if they were the server's JSON. Where the result could differ from JSON's,
//! above all when the server is newer than the table, decoding fails with a [`gap::Gap`] instead.

mod complete;
mod envelope;
mod framer;
mod gap;
mod key;
mod leaf;
mod members;
mod metadata;
mod table;
mod value;
mod wire;

use serde::de::DeserializeOwned;

pub(crate) use framer::Framer;
pub(crate) use metadata::{open, peek};

use crate::Error;
use crate::raw::Content;
use envelope::{Envelope, find_kind};

/// Whether protobuf is worth asking for.
///
/// An alpha version is not: it may give a field number another name from one release to the next,
/// and nothing in the bytes would show it.
pub(crate) fn knows(api_version: &str) -> bool {
    let version = api_version.rsplit('/').next().unwrap_or_default();
    !version.contains("alpha") && table::has_api_version(api_version)
}

pub(crate) fn decode<T: DeserializeOwned>(content: &Content<'_>) -> Result<T, Error> {
    value::decode(
        find_kind(content.api_version, content.kind)?,
        &content.bytes,
    )
}

/// Fails with `NeedsJson` unless the table describes every field of the object, so that bytes
/// which are kept can later be decoded into any type.
pub(crate) fn check_complete(content: &Content<'_>) -> Result<(), Error> {
    let kind = find_kind(content.api_version, content.kind)?;
    complete::check(kind, &content.bytes, 0).map_err(gap::needs_json)
}

/// Decodes a body that is a single object of any kind, with or without a name.
pub fn decode_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    decode(&Envelope::read(body)?.content()?)
}

/// Checks that a body holds no field unknown to the table.
pub fn check_body(body: &[u8]) -> Result<(), Error> {
    check_complete(&Envelope::read(body)?.content()?)
}
