//! Why a key is in a controller's queue.
//!
//! A cause is noted whenever a key is added. The worker that takes the key collects its causes in a
//! `Run`, which the logs, `Context::causes` and the loop detector read.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kinformer::watch::{Header, Key, ResourceVersion};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::Instant;

use crate::scheme::Kind;

/// How many causes are kept for one reconcile.
const MAX_CAUSES: usize = 8;

/// One reason for a reconcile. It is for logs and for debugging: act on the state, not on this.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// An object was created, changed or deleted: the reconciled one, or one that it depends on.
    #[non_exhaustive]
    Changed {
        /// Its kind, such as `Deployment`. For an informer from outside, its resource.
        kind: Arc<str>,
        /// Its namespace and name.
        key: Key,
    },
    /// The last reconcile failed.
    Retry,
    /// The time that a reconcile gave in [`Next::After`](crate::Next::After) has come.
    Timer,
    /// The key came from a [stream](crate::Controller::triggers).
    Trigger,
    /// Every object is reconciled: at the start, in a periodic resync, or after a gap in a watch.
    Resync,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed { kind, key } => write!(f, "{kind} {key} changed"),
            Self::Retry => f.write_str("retry"),
            Self::Timer => f.write_str("timer"),
            Self::Trigger => f.write_str("trigger"),
            Self::Resync => f.write_str("resync"),
        }
    }
}

/// The state that a change gave an object. The loop detector compares it with the answers to our
/// writes, to tell their watch events from other writers'.
#[derive(Clone, PartialEq)]
pub(crate) struct Revision {
    pub(crate) version: ResourceVersion,
    pub(crate) generation: i64,
}

impl Revision {
    pub(crate) fn of(header: &Header) -> Self {
        Self {
            version: header.resource_version().clone(),
            generation: header.generation(),
        }
    }
}

pub(crate) type Reason = (Cause, Option<Revision>);

/// One call of a reconcile function.
pub(crate) struct Run {
    pub(crate) id: u64,
    /// Why it runs. An object that changed several times is here once for each revision.
    pub(crate) reasons: SmallVec<[Reason; 1]>,
    /// Whether reasons beyond `MAX_CAUSES` were dropped.
    is_cut: bool,
    /// The generation of the reconciled object.
    pub(crate) generation: i64,
    /// That object's header, and its kind.
    pub(crate) subject: Option<(Header, Arc<Kind>)>,
}

impl Run {
    /// Each cause once, in order of arrival.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &Cause> {
        let all = || self.reasons.iter().map(|reason| &reason.0);
        let is_first = move |(n, cause): &(usize, &Cause)| !all().take(*n).any(|c| c == *cause);
        all().enumerate().filter(is_first).map(|(_, cause)| cause)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (n, cause) in self.causes().enumerate() {
            write!(f, "{}{cause}", if n == 0 { "" } else { ", " })?;
        }
        f.write_str(if self.is_cut { ", and more" } else { "" })
    }
}

/// The causes of every key that is queued, or will be.
#[derive(Default)]
pub(crate) struct Causes {
    keys: Mutex<HashMap<Key, Entry>>,
    runs: AtomicU64,
}

#[derive(Default)]
struct Entry {
    reasons: SmallVec<[Reason; 1]>,
    is_cut: bool,
    /// The earliest delayed add, which is the one that the queue keeps. Few keys have one.
    delayed: Option<Box<(Instant, Cause)>>,
}

impl Causes {
    pub(crate) fn note(&self, key: &Key, reason: Reason) {
        (self.keys.lock().entry(key.clone()).or_default()).push(reason);
    }

    pub(crate) fn note_later(&self, key: &Key, due: Instant, cause: Cause) {
        let mut keys = self.keys.lock();
        let delayed = &mut keys.entry(key.clone()).or_default().delayed;
        if delayed.as_ref().is_none_or(|other| due < other.0) {
            *delayed = Some(Box::new((due, cause)));
        }
    }

    /// Takes a key's causes for a reconcile that begins now. A timer or retry that is not yet due
    /// stays noted, unless `drops_delay`.
    pub(crate) fn take(&self, key: &Key, drops_delay: bool) -> Run {
        let mut keys = self.keys.lock();
        let mut entry = keys.remove(key).unwrap_or_default();
        match entry.delayed.take() {
            Some(delayed) if delayed.0 <= Instant::now() => entry.push((delayed.1, None)),
            Some(delayed) if !drops_delay => {
                keys.entry(key.clone()).or_default().delayed = Some(delayed);
            }
            _ => {}
        }
        if keys.capacity() > 1024.max(16 * keys.len()) {
            keys.shrink_to_fit();
        }
        Run {
            id: self.runs.fetch_add(1, Ordering::Relaxed),
            reasons: entry.reasons,
            is_cut: entry.is_cut,
            generation: 0,
            subject: None,
        }
    }
}

impl Entry {
    fn push(&mut self, reason: Reason) {
        match self.reasons.len() {
            _ if self.reasons.contains(&reason) => {}
            MAX_CAUSES => self.is_cut = true,
            _ => self.reasons.push(reason),
        }
    }
}
