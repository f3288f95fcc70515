//! The envelope that Kubernetes puts around a protobuf object to name its kind: the bytes `k8s\0`,
//! then `{1: {1: apiVersion, 2: kind}, 2: object}`.

use std::borrow::Cow;

use super::leaf::text;
use super::unsupported::{Unsupported, needs_json};
use super::wire::{bytes_tag, pick};
use crate::model::content::Content;
use crate::schema::{self, Message};
use crate::{Encoding, Error};

pub(crate) const MAGIC: &[u8; 4] = b"k8s\0";
pub(crate) const TYPE: u32 = bytes_tag(1);
pub(crate) const PAYLOAD: u32 = bytes_tag(2);

pub(crate) struct Envelope<'a> {
    type_meta: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub(crate) fn read(bytes: &'a [u8]) -> Result<Self, Error> {
        let fields = bytes.strip_prefix(MAGIC).ok_or_else(not_protobuf)?;
        let [type_meta, payload] = pick(fields, [TYPE, PAYLOAD]).map_err(broken("an envelope"))?;
        Ok(Self { type_meta, payload })
    }

    pub(crate) fn content(&self) -> Result<Content<'a>, Error> {
        let [api_version, kind] = read_type(self.type_meta)?;
        Ok(content(find_kind(&api_version, &kind)?, self.payload))
    }
}

/// Returns the `apiVersion` and the `kind`.
pub(crate) fn read_type(type_meta: &[u8]) -> Result<[Cow<'_, str>; 2], Error> {
    let names = pick(type_meta, [bytes_tag(1), bytes_tag(2)]).map_err(broken("an envelope"))?;
    Ok(names.map(text))
}

pub(crate) fn find_kind(api_version: &str, kind: &str) -> Result<&'static Message, Error> {
    schema::find(api_version, kind).ok_or_else(|| {
        needs_json(format_args!(
            "this library has no protobuf schema for {api_version} {kind}"
        ))
    })
}

pub(crate) fn content<'a>(kind: &'static Message, bytes: &'a [u8]) -> Content<'a> {
    Content {
        encoding: Encoding::Protobuf,
        bytes,
        api_version: kind.api_version,
        kind: kind.name,
        depth: 0,
    }
}

pub(crate) fn not_protobuf() -> Error {
    Error::malformed("it lacks the prefix of Kubernetes protobuf")
}

/// Reports a failure as `Malformed` and not as `NeedsJson`. It is for the parts whose layout is the
/// same in every release, such as envelopes: there, a failure means damage and not a newer server.
pub(crate) fn broken(what: &'static str) -> impl Fn(Unsupported) -> Error {
    move |_| Error::malformed(format_args!("cannot read {what}"))
}
