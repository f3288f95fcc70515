//! Single objects in Kubernetes' protobuf, for any built-in kind. A [`Decoder`](crate::Decoder) reads
//! lists and watches.
//!
//! Protobuf carries no field names, so a generated table supplies them, and the bytes are presented
//! to serde as if they were the server's JSON. Where the result could differ from JSON's, above all
//! when the server is newer than the table, the error is [`NeedsJson`](crate::ErrorKind::NeedsJson).
//!
//! The feature `encode` adds the functions that write it.

mod complete;
mod deserializer;
#[cfg(feature = "encode")]
mod encode;
pub(crate) mod envelope;
mod key;
pub(crate) mod leaf;
mod members;
pub(crate) mod metadata;
#[cfg(feature = "packed")]
pub(crate) mod node;
mod unsupported;
mod value;
pub(crate) mod wire;

use serde::de::{Deserialize, DeserializeOwned};

#[cfg(feature = "encode")]
pub use encode::{encode_body, encode_event, has_kind};
pub(crate) use metadata::{open, peek};

use crate::Error;
use crate::lender::Lending;
use crate::model::content::Content;
use envelope::{Envelope, find_kind};

pub(crate) fn decode<'de, T: Deserialize<'de>>(
    content: &Content<'de>,
    lending: Lending<'de>,
) -> Result<T, Error> {
    let kind = find_kind(content.api_version, content.kind)?;
    deserializer::decode(kind, content.bytes, lending)
}

/// Fails with `NeedsJson` unless the table describes every field of the object. Packed bytes that
/// pass can later be decoded into any type.
///
/// `checked` is an object of the same kind that has already passed, or is empty. The parts that the
/// two have in common are not checked again.
pub(crate) fn check_complete(content: &Content<'_>, checked: &[u8]) -> Result<(), Error> {
    let kind = find_kind(content.api_version, content.kind)?;
    complete::check(kind, content.bytes, checked, 0).map_err(unsupported::needs_json)
}

/// Decodes the body of a request or an answer that is a single object, with or without a name.
pub fn decode_body<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    Envelope::read(body)?.content()?.decode()
}

/// Fails if a body has any field that this library does not know, and so cannot be decoded whole.
pub fn check_body(body: &[u8]) -> Result<(), Error> {
    check_complete(&Envelope::read(body)?.content()?, &[])
}
