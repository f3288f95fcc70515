//! Packing: caching an object as its compressed wire bytes, and decoding it only when it is read.
//!
//! Objects of one owner are nearly equal, so each is stored as a [`diff`] against a similar object,
//! its *base*. [`base`] chooses the bases. Users see packing in two forms, which both hold a
//! [`Compressed`]: the type [`Packed`], and the ordinary `Object<T>` of a packed codec ([`lazy`]).

mod base;
mod diff;
mod format;
pub(crate) mod lazy;
mod piece;

use std::fmt;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

pub(crate) use self::base::Bases;
use self::base::Delta;
use crate::model::content::Content;
use crate::{Encoding, Error, ErrorKind, Header, json, protobuf};

/// A whole object in a fraction of the memory, decoded only when it is read.
///
/// The object's wire bytes are kept exactly, compressed against another object with the same owner.
/// [`Codec::packed`](crate::Codec::packed) stores objects in the same way and needs no change of
/// type, but it decodes every object once as it arrives. A `Packed` decodes nothing until it is
/// asked to. Keys, labels and owners are in the [`Header`], and a [`FieldPath`](crate::FieldPath)
/// reads any other field.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kinformer_watch::{Object, Packed};
///
/// let json = br#"{"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app"}]}}"#;
/// let pod = Object::<Packed<Pod>>::from_json(json)?;
/// assert_eq!(pod.decode()?.spec.unwrap().containers[0].name, "app");
/// # Ok::<(), kinformer_watch::Error>(())
/// ```
pub struct Packed<T> {
    bytes: Compressed,
    decodes_to: PhantomData<fn() -> T>,
}

/// An object's compressed wire bytes. Both a [`Packed`] and the object of a packed codec hold one.
#[expect(
    missing_debug_implementations,
    reason = "only the sealed trait names it"
)]
pub struct Compressed {
    delta: Delta,
}

impl Compressed {
    fn new(bases: &Bases, header: &Header, content: &Content<'_>) -> Result<Self, Error> {
        content.check_depth()?;
        let check = |earlier: &[u8]| match content.encoding {
            // Look for unknown fields now. When the bytes are decoded later, it will be too late to
            // fall back to JSON.
            Encoding::Protobuf => protobuf::check_complete(content, earlier),
            Encoding::Json => Ok(()),
        };
        let owner = header.controller().or_else(|| header.owners().next());
        Ok(Self {
            delta: bases.pack(owner.map(|owner| owner.uid()), content, check)?,
        })
    }

    pub(crate) fn unpack(&self) -> Content<'static> {
        self.delta.format().with_bytes(self.delta.unpack())
    }
}

impl<T> Packed<T> {
    pub(crate) fn new(
        bases: &Bases,
        header: &Header,
        content: &Content<'_>,
    ) -> Result<Self, Error> {
        Ok(Self {
            bytes: Compressed::new(bases, header, content)?,
            decodes_to: PhantomData,
        })
    }

    pub(crate) fn compressed(&self) -> &Compressed {
        &self.bytes
    }

    /// Decodes the whole object. Fails if it does not fit `T`, which was not checked when it
    /// arrived.
    pub fn decode(&self) -> Result<T, Error>
    where
        T: DeserializeOwned,
    {
        self.view()
    }

    /// Decodes the object as any other type. Fields that `V` lacks cost almost nothing.
    pub fn view<V: DeserializeOwned>(&self) -> Result<V, Error> {
        let content = self.bytes.unpack();
        match content.decode() {
            // Packing checked that every field is known, so the cause is the type: it has numbers
            // as map keys, or keeps raw JSON text. Converting to JSON first satisfies it.
            Err(error) if error.kind() == ErrorKind::NeedsJson => {
                let json = content.decode::<serde_json::Value>()?.to_string();
                json::from_json(json.as_bytes())
            }
            result => result,
        }
    }

    /// The object's bytes in its [`encoding`](Self::encoding): a JSON document, or a protobuf
    /// message without its envelope.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.bytes.delta.unpack()
    }

    /// The format in which the server sent this object.
    pub fn encoding(&self) -> Encoding {
        self.bytes.delta.format().encoding()
    }
}

impl<T> fmt::Debug for Packed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packed")
            .field("encoding", &self.encoding())
            .finish_non_exhaustive()
    }
}
