//! Decides whether a store reflects one write, and if it does not, which change to wait for.

use std::cmp::Ordering;
use std::sync::{Arc, atomic};
use std::time::Duration;

use kinformer_watch::{Header, ResourceVersion};
use tokio::time::Instant;

use crate::Write;
use crate::contents::Contents;
use crate::partition::Partition;
use crate::position::Position;
use crate::shared::Shared;
use crate::waiters::Cue;
use crate::write::End;

/// How long a write is waited for in a cache without a comparable version. No bookmark will ever
/// cover the write there, so the usual expiry would block its owner for minutes.
const UNORDERED_EXPIRY: Duration = Duration::from_secs(30);

/// A write that has not been seen yet.
pub(super) struct Pending {
    pub(super) write: Write,
    /// The highest version among this write and the owner's earlier ones. The cache must reach it
    /// before a missing object counts as deleted, since until then the cache may not have seen the
    /// object's creation.
    pub(super) highest: Option<ResourceVersion>,
    pub(super) recorded: Instant,
    pub(super) expires: Instant,
    /// The value of `Shared::rewinds` when the write was recorded. If the partition is rewound
    /// after that, the write may be lost, and is no longer waited for.
    pub(super) rewinds: u64,
}

/// Why a store does not reflect a write yet.
pub(super) struct Lack {
    pub(super) partition: Arc<Partition>,
    pub(super) read: Option<ResourceVersion>,
    /// The change that must happen before it is worth checking again.
    pub(super) cue: Cue,
    pub(super) expires: Instant,
}

/// A store, whatever the type of its objects.
pub(super) trait Cache: Send + Sync {
    /// The namespaces of this store that must reflect a write to `namespace`. A write without a
    /// namespace concerns every partition.
    fn concerned(&self, namespace: Option<&str>) -> Vec<Arc<str>>;

    fn rewinds(&self) -> u64;

    fn was_rewound_since(&self, namespace: &str, rewinds: u64) -> bool;

    /// Checks one write. Returns `None` if the store reflects it, has been rewound since, or no
    /// longer holds the namespace.
    fn lack(&self, namespace: &str, pending: &Pending) -> Option<Lack>;
}

impl<T: Send + Sync> Cache for Shared<T> {
    fn concerned(&self, namespace: Option<&str>) -> Vec<Arc<str>> {
        let layout = self.layout.read();
        match namespace {
            Some(name) => Vec::from_iter(layout.find(name).map(|_| name.into())),
            None => layout
                .iter()
                .map(|p| p.namespace.clone().unwrap_or_default())
                .collect(),
        }
    }

    fn rewinds(&self) -> u64 {
        self.rewinds.load(atomic::Ordering::Acquire)
    }

    fn was_rewound_since(&self, namespace: &str, rewinds: u64) -> bool {
        (self.layout.read().find(namespace)).is_some_and(|p| p.progress.lock().rewound_at > rewinds)
    }

    fn lack(&self, namespace: &str, pending: &Pending) -> Option<Lack> {
        let (contents, write) = (self.contents.read(), &pending.write);
        let partition = Arc::clone(self.layout.read().find(namespace)?);
        let progress = partition.progress.lock();
        let (read, highest) = (progress.position.version(), pending.highest.as_ref());
        let own_change = || (write.object.as_ref()).map_or(Cue::List, |o| Cue::Key(o.0.clone()));
        let (cue, expires) = if progress.rewound_at > pending.rewinds {
            return None;
        } else if progress.position.is_unordered() {
            if has_held(&contents, &progress.position, write) && shows_end(&contents, write) {
                return None;
            }
            (
                own_change(),
                pending.expires.min(pending.recorded + UNORDERED_EXPIRY),
            )
        } else if !read.is_some_and(|read| has_reached(read, highest)) {
            // If the write has no version, wait for the cache to have any version.
            (Cue::version(highest.unwrap_or(&"".into())), pending.expires)
        } else if !shows_end(&contents, write) {
            (own_change(), pending.expires)
        } else {
            return None;
        };
        let read = read.cloned();
        drop(progress);
        Some(Lack {
            partition,
            read,
            cue,
            expires,
        })
    }
}

pub(super) fn has_reached(read: &ResourceVersion, written: Option<&ResourceVersion>) -> bool {
    written.is_none_or(|written| read.compare(written) != Some(Ordering::Less))
}

/// The written object as the cache has it now, if it has that uid.
fn current<'a, T>(contents: &'a Contents<T>, write: &Write) -> Option<&'a Header> {
    let (key, uid) = write.object.as_ref()?;
    contents.header(key).filter(|header| header.uid() == uid)
}

/// Whether the cache shows a deleted object as gone, or as terminating if that is enough. True for
/// a write that is no delete.
fn shows_end<T>(contents: &Contents<T>, write: &Write) -> bool {
    let is_back = |header: &Header| {
        (write.absent_at.as_ref())
            .is_some_and(|at| header.resource_version().compare(at) == Some(Ordering::Greater))
    };
    write.end.is_none_or(|end| {
        current(contents, write)
            .is_none_or(|header| end == End::Begun && header.is_deleting() || is_back(header))
    })
}

/// Whether the cache has, or recently had, the written state of the object or a later one.
fn has_held<T>(contents: &Contents<T>, position: &Position, write: &Write) -> bool {
    let (Some((key, uid)), Some(written)) = (&write.object, &write.version) else {
        return write
            .version
            .as_ref()
            .is_none_or(|v| position.version() == Some(v));
    };
    let shows = |header: &Header| {
        let version = header.resource_version();
        version == written && !version.as_str().is_empty()
            || version.compare(written) == Some(Ordering::Greater)
            || write.end.is_some() && header.is_deleting()
    };
    current(contents, write).is_some_and(shows)
        || (position.former_states())
            .filter(|(header, _)| header.key() == key && header.uid() == uid)
            .any(|(header, is_gone)| *is_gone || shows(header))
}
