//! What a reflector emits, and the trait of whatever receives it.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::{Error, Header, Object, ResourceVersion};

/// One step in the history of a resource.
///
/// This enum is exhaustive on purpose: no [`Sink`] can drop a kind of change unseen.
#[derive(Debug)]
pub enum Change<T> {
    /// An object was added or modified. If its uid is new, its predecessor is gone.
    Put(Object<T>),
    /// An object was added or modified, but does not fit `T`. Keep its last good state if that
    /// has the same uid, and drop that state otherwise.
    Undecodable(Undecodable),
    /// An object was deleted, or left the query's selectors. Remove it only if the uid matches.
    Delete(Deletion<T>),
    /// This is everything there is. Whatever it lacks is gone.
    Replace(Snapshot<T>),
    /// Nothing else has changed up to this version.
    Progress(ResourceVersion),
}

impl<T> Change<T> {
    /// The version that a cache is at, once it has applied every change up to this one.
    pub fn resource_version(&self) -> &ResourceVersion {
        match self {
            Self::Put(object) => object.header().resource_version(),
            Self::Undecodable(undecodable) => undecodable.header.resource_version(),
            Self::Delete(deletion) => deletion.header.resource_version(),
            Self::Replace(snapshot) => &snapshot.version,
            Self::Progress(version) => version,
        }
    }
}

/// Receives [`Change`]s in order.
///
/// Waiting is separate from pushing, so that a cancelled producer cannot leave a change half
/// applied.
pub trait Sink<T> {
    /// Resolves when there is room for one more change, or when none is wanted any more.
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

/// The end of an object.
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

impl<T> From<Undecodable> for Deletion<T> {
    fn from(undecodable: Undecodable) -> Self {
        Self {
            header: undecodable.header,
            object: None,
        }
    }
}

/// An object that exists on the server, but does not fit the cached type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Undecodable {
    header: Arc<Header>,
    error: Error,
}

impl Undecodable {
    /// Records why the object with this header could not be decoded.
    pub fn new(header: Header, error: Error) -> Self {
        Self {
            header: Arc::new(header),
            error,
        }
    }

    /// Which object it is.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// What does not fit.
    pub fn error(&self) -> &Error {
        &self.error
    }
}

impl fmt::Display for Undecodable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, version) = (self.header.key(), self.header.resource_version());
        write!(
            f,
            "cannot decode {key} at version {version}: {}",
            self.error
        )
    }
}

/// The whole content of a query at one version.
///
/// A snapshot is never a stale read, so a version below that of an earlier change means that
/// the cluster was rewound, as by a restore of etcd.
#[derive(Debug)]
pub struct Snapshot<T> {
    objects: Vec<Object<T>>,
    undecodable: Vec<Undecodable>,
    version: ResourceVersion,
}

impl<T> Snapshot<T> {
    /// Makes a snapshot of objects with distinct keys.
    pub fn new(objects: Vec<Object<T>>, version: ResourceVersion) -> Self {
        Self {
            objects,
            undecodable: Vec::new(),
            version,
        }
    }

    /// Names the objects that exist but do not fit `T`.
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

    /// The version at which this was the whole content.
    pub fn resource_version(&self) -> &ResourceVersion {
        &self.version
    }
}
