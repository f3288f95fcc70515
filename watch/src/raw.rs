//! An object that has been identified but not decoded.

use std::borrow::Cow;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use serde::de::DeserializeOwned;

use crate::header::{Details, Identity};
use crate::{
    Cacheable, Decoder, Encoding, Error, ErrorKind, Header, KeyRef, Object, ResourceVersion, json,
    protobuf,
};

/// An object's wire bytes and identity: enough to decide whether it is worth decoding.
pub struct RawObject<'a> {
    identity: Identity<'a>,
    content: Content<'a>,
    /// Where the bytes that a list item and a watch event have in common begin.
    common_at: usize,
    keep_managed_fields: bool,
    like: Option<&'a Header>,
}

/// An encoded object with all that is needed to decode it.
#[derive(Clone)]
pub(crate) struct Content<'a> {
    pub(crate) encoding: Encoding,
    pub(crate) bytes: Cow<'a, [u8]>,
    /// The type that the surrounding list or envelope gave, or empty.
    pub(crate) api_version: &'a str,
    pub(crate) kind: &'a str,
    /// The depth of nesting if it is unusually great, or else 0.
    pub(crate) depth: usize,
}

impl<'a> RawObject<'a> {
    pub(crate) fn new(content: Content<'a>, bytes: &'a [u8]) -> Result<Self, Error> {
        let (identity, common_at) = match content.encoding {
            Encoding::Json => json::peek(bytes)?,
            Encoding::Protobuf => (protobuf::peek(bytes)?, 0),
        };
        if identity.name.is_empty() {
            return Err(Error::malformed("an object has no metadata.name"));
        }
        Ok(Self {
            identity,
            content,
            common_at,
            keep_managed_fields: true,
            like: None,
        })
    }

    pub(crate) fn from_json(bytes: &'a [u8]) -> Result<Self, Error> {
        json::standalone(bytes)
    }

    /// The namespace and name.
    pub fn key(&self) -> KeyRef<'_> {
        (&*self.identity.namespace, &*self.identity.name).into()
    }

    /// The uid. Empty if there is none.
    pub fn uid(&self) -> &str {
        &self.identity.uid
    }

    /// The object's version.
    pub fn resource_version(&self) -> ResourceVersion {
        (&*self.identity.version).into()
    }

    /// A hash of the bytes, which is the same in a list as in a watch event.
    ///
    /// It is seeded at random, so it means nothing to another process.
    pub fn digest(&self) -> u64 {
        static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);
        SEED.hash_one(&self.content.bytes[self.common_at..])
    }

    /// Cuts `metadata.managedFields`, often a third of the bytes, before any decoding.
    #[must_use]
    pub fn without_managed_fields(mut self) -> Self {
        self.keep_managed_fields = false;
        self
    }

    /// Saves memory, by sharing the key, labels and owners with `other` wherever they are equal.
    /// Give it the object's previous state, or else its neighbour in a list.
    #[must_use]
    pub fn sharing_with(mut self, other: Option<&'a Header>) -> Self {
        self.like = other;
        self
    }

    /// Decodes the object. A list item gets the `kind` and `apiVersion` that the server left out.
    pub fn decode<T: Cacheable>(&self) -> Result<Object<T>, Error> {
        T::decode_alone(self)
    }

    /// Reads the header, and gives the content as it is to be decoded.
    pub(crate) fn open(&self) -> Result<(Header, Content<'_>), Error> {
        let (details, bytes) = match self.content.encoding {
            Encoding::Json => json::open(&self.content, self.keep_managed_fields)?,
            Encoding::Protobuf => protobuf::open(&self.content.bytes, self.keep_managed_fields)?,
        };
        let header = Header::new(&self.identity, details, self.like);
        Ok((
            header,
            Content {
                bytes,
                ..self.content
            },
        ))
    }

    /// The header, or the identity alone if the rest of the metadata is unreadable.
    pub(crate) fn header_or_identity(&self) -> Header {
        self.open().map_or_else(
            |_| Header::new(&self.identity, Details::default(), None),
            |(header, _)| header,
        )
    }
}

impl Content<'_> {
    pub(crate) fn check_depth(&self) -> Result<(), Error> {
        let (depth, max) = (self.depth, Decoder::MAX_DEPTH);
        if depth > max {
            let message = format_args!("it nests {depth} levels deep, and the limit is {max}");
            return Err(Error::new(ErrorKind::TooDeep, message));
        }
        Ok(())
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        /// Generous for one level of an unoptimised visitor with dozens of fields.
        const STACK_PER_LEVEL: usize = 64 << 10;

        self.check_depth()?;
        let stack = self.depth * STACK_PER_LEVEL;
        let decode = || match self.encoding {
            Encoding::Json => json::decode(&self.bytes, self.depth > 0),
            Encoding::Protobuf => protobuf::decode(self),
        };
        match stack {
            0 => decode(),
            _ => stacker::maybe_grow(stack, stack, decode),
        }
    }
}

impl fmt::Debug for RawObject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawObject")
            .field("key", &self.key())
            .field("uid", &self.uid())
            .field("resource_version", &self.identity.version)
            .finish_non_exhaustive()
    }
}
