//! A *partition* is the part of a store that one reflector fills: one namespace, or all of them.
//! Each has its own resource version, because separate watches advance separately.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::position::Position;
use crate::waiters::Waiters;

/// Holds only the partition's progress. Its objects are in the
/// [`Contents`](crate::contents::Contents) that all partitions share.
pub(crate) struct Partition {
    pub(crate) namespace: Option<Arc<str>>,
    /// When objects change, this is updated under the write lock of the contents, so that readers
    /// see the objects and the version change together.
    pub(crate) progress: Mutex<Progress>,
}

#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) position: Position,
    pub(crate) is_synced: bool,
    /// The value of `Shared::rewinds` just after this partition was last rewound, or 0.
    pub(crate) rewound_at: u64,
    pub(crate) waiters: Waiters,
}

impl Partition {
    pub(crate) fn new(namespace: Option<Arc<str>>) -> Self {
        Self {
            namespace,
            progress: Mutex::default(),
        }
    }
}
