//! The [`Change`]s that a reflector emits, and the [`Sink`] trait through which a queue or a store
//! receives them.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::{CacheStatus, Error, Header, Object, ResourceVersion, Source};

/// One step in the history of a resource.
///
/// This enum is exhaustive on purpose, so that the compiler makes every [`Sink`] handle every kind
/// of change.
#[derive(Debug)]
pub enum Change<T> {
    /// An object was added or modified. If its uid differs from that of the cached object with the
    /// same key, the cached object has been deleted.
    #[doc(alias("Add", "Update"))]
    Put(Object<T>),
    /// An object was added or modified, but cannot be decoded as `T`. Keep the cached object with
    /// this key if it has the same uid, and remove it otherwise.
    Undecodable(Undecodable),
    /// An object was deleted, or left the query's selectors. Remove it only if the uid matches.
    Delete(Deletion<T>),
    /// A complete list. Every cached object that is not in it has been deleted.
    #[doc(alias = "ReplacedAll")]
    Replace(Snapshot<T>),
    /// The status of a cache that has applied every change so far. A bookmark gives one, and so
    /// does each gain or loss of trust.
    ///
    /// If it has no version, the versions of later objects say nothing about the cache as a whole,
    /// until a `Progress` or a `Replace` has one again.
    #[doc(alias = "Bookmark")]
    Progress(CacheStatus),
}

impl<T> Change<T> {
    /// The header of the one object that it concerns, unless it is a list or a status.
    pub fn header(&self) -> Option<&Header> {
        match self {
            Self::Put(object) => Some(object.header()),
            Self::Undecodable(undecodable) => Some(undecodable.header()),
            Self::Delete(deletion) => Some(&deletion.header),
            Self::Replace(_) | Self::Progress(_) => None,
        }
    }

    /// The version that a cache is at, once it has applied every change up to this one.
    pub fn resource_version(&self) -> Option<&ResourceVersion> {
        match self {
            Self::Replace(snapshot) => snapshot.status.version.as_ref(),
            Self::Progress(status) => status.version.as_ref(),
            _ => self.header().map(Header::resource_version),
        }
    }
}

/// Receives [`Change`]s in order.
///
/// Waiting is separate from pushing, so that a cancelled producer cannot leave a change half
/// applied.
#[doc(alias = "ReflectorStore")]
pub trait Sink<T> {
    /// Is ready when there is room for one more change. Gives [`Closed`] when the sink wants no
    /// more changes.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>>;

    /// Takes a change without waiting. Call [`poll_ready`](Self::poll_ready) first to keep
    /// memory bounded.
    fn push(&mut self, change: Change<T>);
}

impl<T, S: Sink<T> + ?Sized> Sink<T> for &mut S {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        S::poll_ready(self, cx)
    }

    fn push(&mut self, change: Change<T>) {
        S::push(self, change);
    }
}

impl<T, S: Sink<T> + ?Sized> Sink<T> for Box<S> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        S::poll_ready(self, cx)
    }

    fn push(&mut self, change: Change<T>) {
        S::push(self, change);
    }
}

/// A [`Sink`] wants no more changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the sink is closed")
    }
}

impl std::error::Error for Closed {}

/// The deletion of an object: its header, and its final state if that is known.
#[derive(Debug)]
pub struct Deletion<T> {
    header: Arc<Header>,
    object: Option<Object<T>>,
}

impl<T> Deletion<T> {
    /// Which object was deleted, and at what version.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The object's final state, unless that does not fit `T`.
    pub fn object(&self) -> Option<&Object<T>> {
        self.object.as_ref()
    }
}

impl<T> From<Object<T>> for Deletion<T> {
    fn from(object: Object<T>) -> Self {
        Self {
            header: Arc::new(object.header().clone()),
            object: Some(object),
        }
    }
}

/// The deletion of an object whose final state is unknown.
impl<T> From<Header> for Deletion<T> {
    fn from(header: Header) -> Self {
        Self {
            header: Arc::new(header),
            object: None,
        }
    }
}

impl<T> From<Undecodable> for Deletion<T> {
    fn from(undecodable: Undecodable) -> Self {
        undecodable.header().clone().into()
    }
}

/// An object that exists on the server, but cannot be decoded as the cached type.
///
/// It holds up no other object, where client-go fails the whole list or watch. Besides a field of
/// the wrong type, the cause can be:
///
/// - a value that the type would get changed, which [`from_json`](crate::from_json) describes;
/// - JSON that nests more than 256 levels deep;
/// - more than 262,144 labels, owners or finalizers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undecodable(Arc<(Header, Error)>);

impl Undecodable {
    /// Records why the object with this header could not be decoded.
    pub fn new(header: Header, error: Error) -> Self {
        Self(Arc::new((header, error)))
    }

    /// Which object it is.
    pub fn header(&self) -> &Header {
        &self.0.0
    }

    /// Why the object could not be decoded.
    pub fn error(&self) -> &Error {
        &self.0.1
    }
}

impl std::error::Error for Undecodable {}

impl fmt::Display for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, version) = (self.header().key(), self.header().resource_version());
        write!(
            f,
            "cannot decode {key} at version {version}: {}",
            self.error()
        )
    }
}

/// A complete list: every object that matches a query at one resource version.
///
/// A snapshot is never a stale read, so a version below that of an earlier change means that
/// the cluster was rewound, as by a restore of etcd.
#[derive(Debug)]
#[non_exhaustive]
pub struct Snapshot<T> {
    objects: Vec<Object<T>>,
    undecodable: Vec<Undecodable>,
    /// The status of a cache that holds this list.
    pub status: Box<CacheStatus>,
    /// What such a cache can ask for a catch-up.
    pub source: Option<Arc<dyn Source>>,
    /// Whether objects came in another encoding than before. Their bytes then cannot show that they
    /// are unchanged, so one with the cached uid and version counts as unchanged.
    pub has_new_encoding: bool,
}

impl<T> Snapshot<T> {
    /// Makes a snapshot of objects with distinct keys, which is live at `version`.
    pub fn new(objects: Vec<Object<T>>, version: ResourceVersion) -> Self {
        Self {
            objects,
            undecodable: Vec::new(),
            status: Box::new(version.into()),
            source: None,
            has_new_encoding: false,
        }
    }

    /// Records the objects that exist but cannot be decoded as `T`.
    #[must_use]
    pub fn with_undecodable(mut self, undecodable: Vec<Undecodable>) -> Self {
        self.undecodable = undecodable;
        self
    }

    /// The objects, in the server's order. They include the last good state of each
    /// undecodable object that has one.
    pub fn objects(&self) -> &[Object<T>] {
        &self.objects
    }

    /// The objects that exist but do not fit `T`.
    pub fn undecodable(&self) -> &[Undecodable] {
        &self.undecodable
    }

    /// The resource version of the list. Empty if the server gave none.
    pub fn resource_version(&self) -> &ResourceVersion {
        static NONE: ResourceVersion = ResourceVersion::EMPTY;
        self.status.version.as_ref().unwrap_or(&NONE)
    }
}
