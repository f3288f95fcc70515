//! The error of a `ConsistencyStore`: a cache has not yet caught up with a recorded write.

use std::fmt;

use kinformer_watch::{Key, Resource, ResourceVersion};

/// A cache does not reflect a write that a [`ConsistencyStore`](crate::ConsistencyStore) recorded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(pub(crate) Box<Lag>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Lag {
    pub(crate) kind: ErrorKind,
    pub(crate) resource: Resource,
    pub(crate) read: Option<ResourceVersion>,
    pub(crate) written: Option<ResourceVersion>,
    pub(crate) undeleted: Option<Key>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The cache has yet to see the write.
    Stale,
    /// During a wait, the cluster went back to an earlier version, as after a restore of etcd. The
    /// write may be lost.
    Rewound,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The resource whose cache is behind.
    pub fn resource(&self) -> &Resource {
        &self.0.resource
    }

    /// The version that the cache is at, if it has one yet.
    pub fn read_version(&self) -> Option<&ResourceVersion> {
        self.0.read.as_ref()
    }

    /// The highest version written. `None` if no recorded write had a numeric version, as with
    /// deletes.
    pub fn written_version(&self) -> Option<&ResourceVersion> {
        self.0.written.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lag = &self.0;
        write!(f, "the cache of {} ", lag.resource)?;
        match (lag.kind, &lag.read) {
            (ErrorKind::Rewound, _) => write!(f, "was rewound with the cluster")?,
            (_, Some(read)) => write!(f, "is at version {read}")?,
            (_, None) => write!(f, "is at no known version")?,
        }
        match (&lag.undeleted, &lag.written) {
            (Some(key), _) => write!(f, ", and has not seen the deletion of {key}"),
            (_, Some(written)) => write!(f, ", and has not seen the write at version {written}"),
            (None, None) => Ok(()),
        }
    }
}

impl std::error::Error for Error {}
