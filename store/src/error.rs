//! The error of a `ConsistencyStore`: a cache is not known to reflect a write.

use std::fmt;

use kinformer_watch::{CacheStatus, Resource, ResourceVersion};

use crate::Write;
use crate::write::Effect;

/// A cache is not known to reflect a write that a [`ConsistencyStore`](crate::ConsistencyStore) was
/// told of.
#[derive(Clone, Debug)]
#[doc(alias = "ConsistencyError")]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    resource: Resource,
    /// `None` if no cache of the resource is tracked.
    status: Option<CacheStatus>,
    write: Write,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The cache has yet to see the write. Waiting will help.
    Stale,
    /// The cache is refused or has stopped, so waiting will not help.
    Unavailable,
    /// No store of the resource is tracked, so nothing will wait for the write.
    Untracked,
}

impl Error {
    pub(crate) fn new(resource: &Resource, status: Option<CacheStatus>, write: &Write) -> Self {
        Self(Box::new(Details {
            resource: resource.clone(),
            status,
            write: write.clone(),
        }))
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        match self.status() {
            None => ErrorKind::Untracked,
            Some(status) if status.state.is_stuck() => ErrorKind::Unavailable,
            Some(_) => ErrorKind::Stale,
        }
    }

    /// The resource that was written.
    pub fn resource(&self) -> &Resource {
        &self.0.resource
    }

    /// The status of the cache, in the namespace of the write.
    pub fn status(&self) -> Option<&CacheStatus> {
        self.0.status.as_ref()
    }

    /// The version that the cache is at, if it has one.
    pub fn read_version(&self) -> Option<&ResourceVersion> {
        self.status()?.version.as_ref()
    }

    /// The version of the write, if it has one.
    pub fn written_version(&self) -> Option<&ResourceVersion> {
        self.0.write.version.as_ref()
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (resource, write) = (self.resource(), &self.0.write);
        let Some(status) = self.status() else {
            let api_version = resource.api_version();
            return write!(f, "no store of {resource} in {api_version} is tracked");
        };
        write!(f, "the cache of {resource} has not seen ")?;
        match (&write.effect, write.key(), &write.version) {
            (Effect::Deleted | Effect::Removed, Some(key), _) => write!(f, "the deletion of {key}"),
            (Effect::Excluded(_), Some(key), _) => write!(f, "{key} leave its selectors"),
            (Effect::Stored, _, Some(version)) => write!(f, "the write at version {version}"),
            _ => write!(f, "the outcome of a write"),
        }?;
        write!(f, ", and is {status}")
    }
}

impl std::error::Error for Error {}
