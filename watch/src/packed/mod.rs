//! Packing: caching an object as its compressed wire bytes, and decoding it only when it is read.
//!
//! Objects of one owner are nearly equal, so each is stored as a [`diff`] against a similar object,
//! its *base*. [`base`] chooses the bases. A codec's [`packer`] makes the objects, and each is read
//! through a [`handle`].

mod base;
mod diff;
mod format;
mod handle;
mod packer;
mod piece;
mod recent;

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, DeserializeOwned};

pub(crate) use self::base::Bases;
use self::base::Compressed;
pub(crate) use self::handle::Handle;
pub use self::handle::Loan;
pub(crate) use self::packer::Packer;
use crate::lender::{Lender, Lending};
use crate::model::content::Content;
use crate::{Encoding, Error, ErrorKind, Header, json, protobuf};

/// A whole object in a fraction of the memory, of which only what is read is ever decoded.
///
/// The object's wire bytes are kept exactly, compressed against another object with the same owner.
/// Its key, labels and owners are in the [`Header`]. Read any other field through a
/// [view](crate::Object::view) or a [`FieldPath`](crate::FieldPath), and all of it with
/// [`decode`](Self::decode).
///
/// [`Codec::packed`](crate::Codec::packed) keeps objects in the same way, but decodes each once as it
/// arrives, so that they can dereference to `T` itself.
///
/// A Secret is kept uncompressed, and no other object is compressed against it. So a rotated key
/// leaves memory with the last object that had it.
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
    compressed: Compressed,
    decodes_to: PhantomData<fn() -> T>,
}

impl<T> Packed<T> {
    pub(crate) fn new(
        bases: &Bases,
        header: &Header,
        content: &Content<'_>,
    ) -> Result<Self, Error> {
        compress(bases, header, content).map(Self::of)
    }

    fn of(compressed: Compressed) -> Self {
        Self {
            compressed,
            decodes_to: PhantomData,
        }
    }

    /// Decodes the whole object. Fails if it does not fit `T`, which was not checked when it
    /// arrived.
    pub fn decode(&self) -> Result<T, Error>
    where
        T: DeserializeOwned,
    {
        let (bytes, lender) = (self.to_bytes(), Lender::default());
        read(
            &self.compressed.format().with_bytes(&bytes),
            Lending::to_owner(&lender),
        )
    }

    /// The object's bytes in its [`encoding`](Self::encoding): a JSON document, or a protobuf
    /// message without its envelope.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.compressed.unpack()
    }

    /// The format in which the server sent this object.
    pub fn encoding(&self) -> Encoding {
        self.compressed.format().encoding
    }
}

impl<T> fmt::Debug for Packed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packed")
            .field("encoding", &self.encoding())
            .finish_non_exhaustive()
    }
}

fn compress(bases: &Bases, header: &Header, content: &Content<'_>) -> Result<Compressed, Error> {
    content.check_depth()?;
    bases.pack(header, content, &|earlier| match content.encoding {
        // Look for unknown fields now. When the bytes are decoded later, it will be too late to
        // fall back to JSON.
        Encoding::Protobuf => protobuf::check_complete(content, earlier),
        Encoding::Json => Ok(()),
    })
}

/// Decodes the bytes of a packed object as any type.
fn read<'de, V: Deserialize<'de>>(
    content: &Content<'de>,
    lending: Lending<'de>,
) -> Result<V, Error> {
    match content.read(lending) {
        // Packing checked that every field is known, so the cause is the type: it has numbers as map
        // keys, or keeps raw JSON text. Converting to JSON first satisfies it.
        Err(error) if error.kind() == ErrorKind::NeedsJson => {
            let json = content.decode::<serde_json::Value>()?.to_string();
            json::measure(lending.lender.copy(&json).as_bytes())?.read(lending)
        }
        result => result,
    }
}

/// The error for a view or a path that is used on an object without readable wire bytes.
pub(crate) fn no_wire_bytes(kind: ErrorKind) -> Error {
    let message = "a view or a path reads only packed objects, and none that a transform may have \
                   changed; cache a Packed<T>, add .packed() to the query, or read the field from the value";
    Error::new(kind, message)
}
