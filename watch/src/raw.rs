//! [`RawObject`]: an object whose name, uid and version have been read, but which is not decoded
//! yet. The decoder produces it, and a codec consumes it.

use std::borrow::Cow;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::quality::RandomState;

use crate::model::content::Content;
use crate::model::header::{Details, Identity};
#[cfg(feature = "protobuf")]
use crate::protobuf;
use crate::{Encoding, Error, Frame, Header, KeyRef, ResourceVersion, json};

/// An object's wire bytes and identity: enough to decide whether it is worth decoding.
pub struct RawObject<'a> {
    identity: Identity<'a>,
    content: Content<'a>,
    /// The offset just past any leading `kind` and `apiVersion`. A watch event has those and a list
    /// item may not, so `digest` hashes only the bytes from here on.
    common_at: usize,
    keep_managed_fields: bool,
    like: Option<&'a Header>,
}

impl<'a> RawObject<'a> {
    /// Reads the identity, in which the name may be empty.
    pub(crate) fn new(content: Content<'a>) -> Result<Self, Error> {
        let (identity, common_at) = match content.encoding {
            Encoding::Json => json::peek(content.bytes)?,
            #[cfg(feature = "protobuf")]
            Encoding::Protobuf => (protobuf::peek(content.bytes)?, 0),
        };
        Ok(Self {
            identity,
            content,
            common_at,
            keep_managed_fields: true,
            like: None,
        })
    }

    /// Fails if the object has no name, with whatever else identifies it.
    pub(crate) fn check_name(&self) -> Result<(), Error> {
        if !self.identity.name.is_empty() {
            return Ok(());
        }
        let fields = [
            ("namespace", &self.identity.namespace),
            ("uid", &self.identity.uid),
            ("resourceVersion", &self.identity.version),
        ];
        let known: Vec<_> = (fields.iter().filter(|(_, value)| !value.is_empty()))
            .map(|(field, value)| format!("{field} {value:?}"))
            .collect();
        Err(Error::malformed(match known.is_empty() {
            true => "an object has no metadata.name".into(),
            false => format!("an object has no metadata.name ({})", known.join(", ")),
        }))
    }

    /// Wraps the object in `frame`, or gives [`Frame::Nameless`] if it has no name.
    pub(crate) fn into_frame(self, frame: fn(Self) -> Frame<'a>) -> Result<Frame<'a>, Error> {
        match self.check_name() {
            Ok(()) => Ok(frame(self)),
            Err(error) if self.is_of_a_resource()? => Ok(Frame::Nameless(error)),
            Err(error) => Err(error),
        }
    }

    /// False for a `Status`, a `Table`, and JSON with neither a kind nor metadata. Those have no
    /// name either, but mean that the whole response is something else than was asked for. To skip
    /// each one would empty the cache.
    fn is_of_a_resource(&self) -> Result<bool, Error> {
        let (own_kind, has_metadata) = match self.content.encoding {
            Encoding::Json => json::outline(self.content.bytes)?,
            #[cfg(feature = "protobuf")]
            Encoding::Protobuf => (None, true),
        };
        Ok(match own_kind.as_deref().unwrap_or(self.content.kind) {
            "Status" | "Table" => false,
            "" => has_metadata,
            _ => true,
        })
    }

    /// The namespace and name.
    pub fn key(&self) -> KeyRef<'_> {
        (&*self.identity.namespace, &*self.identity.name).into()
    }

    /// The uid. Empty if there is none.
    pub fn uid(&self) -> &str {
        &self.identity.uid
    }

    /// The uid of the object's controller, if it has one and its metadata is readable. This takes a
    /// walk through the metadata, but costs less than the whole [`header`](Self::header).
    pub fn controller_uid(&self) -> Option<Cow<'_, str>> {
        let (details, _) = self.details(true).ok()?;
        let mut owners = details.owners.into_iter();
        Some(owners.find(|owner| owner.controller)?.uid)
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

    /// Saves memory, by making the decoded header share its key, labels and owners with `other`
    /// wherever they are equal. Pass the object's previous header, or else that of its neighbour in
    /// a list.
    #[must_use]
    pub fn sharing_with(mut self, other: Option<&'a Header>) -> Self {
        self.like = other;
        self
    }

    /// Reads the header. Unlike the identity, this takes a walk through the metadata.
    pub fn header(&self) -> Result<Header, Error> {
        self.open(|header, _| Ok(header))
    }

    /// Reads the header, and gives it to `make` with the bytes to decode. Those lack `managedFields`
    /// unless they are to be kept.
    pub(crate) fn open<R>(
        &self,
        make: impl FnOnce(Header, &Content<'_>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let (details, bytes) = self.details(self.keep_managed_fields)?;
        let content = Content {
            bytes: &bytes,
            api_version: details.api_version.unwrap_or(self.content.api_version),
            kind: details.kind.unwrap_or(self.content.kind),
            ..self.content
        };
        make(
            Header::new(&self.identity, details, bytes.len(), self.like),
            &content,
        )
    }

    fn details(&self, keep_managed_fields: bool) -> Result<(Details<'_>, Cow<'_, [u8]>), Error> {
        match self.content.encoding {
            Encoding::Json => json::open(&self.content, keep_managed_fields),
            #[cfg(feature = "protobuf")]
            Encoding::Protobuf => protobuf::open(self.content.bytes, keep_managed_fields),
        }
    }

    /// The header, or the identity alone if the rest of the metadata is unreadable.
    pub(crate) fn header_or_identity(&self) -> Header {
        let size = self.content.bytes.len();
        (self.header())
            .unwrap_or_else(|_| Header::new(&self.identity, Details::default(), size, None))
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
