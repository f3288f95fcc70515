//! Reads objects in protobuf.
//!
//! Protobuf carries no field names, so a generated [`table`] supplies them, and [`deserializer`]
//! presents the bytes to serde as if they were the server's JSON. Where the result could differ
//! from JSON's, above all when the server is newer than the table, decoding fails with a
//! [`gap::Gap`]. Callers see that as `NeedsJson`, and ask the server for JSON instead.

mod complete;
mod deserializer;
#[cfg(feature = "encode")]
pub(crate) mod encode;
pub(crate) mod envelope;
mod gap;
mod key;
pub(crate) mod leaf;
mod members;
pub(crate) mod metadata;
pub(crate) mod node;
pub(crate) mod table;
mod value;
pub(crate) mod wire;

use serde::de::DeserializeOwned;

pub(crate) use metadata::{open, peek};

use crate::Error;
use crate::model::content::Content;
use crate::model::resource::split_api_version;
use envelope::{Envelope, find_kind};

/// Whether the table describes this API version reliably enough to ask the server for protobuf.
///
/// That is never so for an alpha version. It may give a field number another name from one release
/// to the next, and nothing in the bytes would show it.
pub(crate) fn knows(api_version: &str) -> bool {
    let (_, version) = split_api_version(api_version);
    !version.contains("alpha") && table::has_api_version(api_version)
}

pub(crate) fn decode<T: DeserializeOwned>(content: &Content<'_>) -> Result<T, Error> {
    deserializer::decode(
        find_kind(content.api_version, content.kind)?,
        &content.bytes,
    )
}

/// Fails with `NeedsJson` unless the table describes every field of the object. Packed bytes that
/// pass can later be decoded into any type.
///
/// `checked` is an object of the same kind that has already passed, or is empty. The parts that the
/// two have in common are not checked again.
pub(crate) fn check_complete(content: &Content<'_>, checked: &[u8]) -> Result<(), Error> {
    let kind = find_kind(content.api_version, content.kind)?;
    complete::check(kind, &content.bytes, checked, 0).map_err(gap::needs_json)
}

/// Decodes a body that is a single object of any kind, with or without a name.
pub fn decode_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    decode(&Envelope::read(body)?.content()?)
}

/// Checks that a body holds no field unknown to the table.
pub fn check_body(body: &[u8]) -> Result<(), Error> {
    check_complete(&Envelope::read(body)?.content()?, &[])
}
