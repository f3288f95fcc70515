//! Whole objects, cached as compressed wire bytes.

mod base;
mod diff;

use std::fmt;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

pub(crate) use self::base::Bases;
use self::base::Delta;
use crate::raw::Content;
use crate::{Encoding, Error, Header, protobuf};

/// A whole object in a fraction of the memory, decoded only when it is read.
///
/// Write `Informer<Packed<Pod>>` for `Informer<Pod>`. The object's wire bytes are kept exactly,
/// compressed against a sibling with the same owner. Keys, labels and owners stay in the
/// [`Header`], so selectors, shards and most controllers' bookkeeping never decode anything.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kinformer_watch::{Object, Packed};
///
/// #[derive(serde::Deserialize)]
/// struct Placed { spec: Spec }
/// #[derive(serde::Deserialize)]
/// #[serde(rename_all = "camelCase")]
/// struct Spec { node_name: Option<String> }
///
/// // A slim view costs far less than `pod.decode()`, so use one in an index.
/// fn node_of(pod: &Object<Packed<Pod>>) -> Option<String> {
///     pod.view::<Placed>().ok()?.spec.node_name
/// }
/// ```
pub struct Packed<T> {
    delta: Delta,
    depth: usize,
    decodes_to: PhantomData<fn() -> T>,
}

impl<T> Packed<T> {
    pub(crate) fn new(
        bases: &Bases,
        header: &Header,
        content: &Content<'_>,
    ) -> Result<Self, Error> {
        content.check_depth()?;
        if content.encoding == Encoding::Protobuf {
            // By the time of a read, it is too late to ask for JSON.
            protobuf::check_complete(content)?;
        }
        let owner = header.controller().or_else(|| header.owners().next());
        Ok(Self {
            delta: bases.pack(owner.map(|owner| owner.uid()), content),
            depth: content.depth,
            decodes_to: PhantomData,
        })
    }

    /// Decodes the whole object. It is an error, here and not earlier, if it does not fit `T`.
    pub fn decode(&self) -> Result<T, Error>
    where
        T: DeserializeOwned,
    {
        self.view()
    }

    /// Decodes the object as any other type. Fields that `V` lacks cost almost nothing.
    pub fn view<V: DeserializeOwned>(&self) -> Result<V, Error> {
        let format = self.delta.format();
        let content = Content {
            encoding: format.encoding,
            bytes: self.delta.unpack().into(),
            api_version: &format.api_version,
            kind: &format.kind,
            depth: self.depth,
        };
        content.decode()
    }

    /// The object's bytes in its [`encoding`](Self::encoding): a JSON document, or a protobuf
    /// message without its envelope.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.delta.unpack()
    }

    /// The format in which the server sent this object.
    pub fn encoding(&self) -> Encoding {
        self.delta.format().encoding
    }
}

impl<T> fmt::Debug for Packed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Packed")
            .field("encoding", &self.encoding())
            .finish_non_exhaustive()
    }
}
