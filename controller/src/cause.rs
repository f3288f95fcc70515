//! Why a key is in a controller's queue.
//!
//! A cause is noted whenever a key is added. The logs, `Context::causes` and the loop detector read
//! those of the running reconcile.

use std::fmt;
use std::sync::Arc;

use kinformer::watch::{Header, Key, ResourceVersion};
use smallvec::SmallVec;

use crate::scheduler::Echo;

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

/// A cause, with what tells whether our own write is behind it.
#[derive(Clone, PartialEq)]
pub(crate) struct Reason {
    pub(crate) cause: Cause,
    /// For a change, the object's new state.
    pub(crate) revision: Option<Revision>,
    /// Whether that change began or ended the object's deletion.
    pub(crate) is_deletion: bool,
}

impl Reason {
    /// What a write of ours would have to match, to have caused it. `None` unless it is a change.
    pub(crate) fn echo(&self) -> Option<Echo> {
        let (Cause::Changed { kind, key }, Some(revision)) = (&self.cause, &self.revision) else {
            return None;
        };
        Some(Echo {
            kind: Arc::clone(kind),
            key: key.clone(),
            version: (!self.is_deletion).then(|| revision.version.clone()),
        })
    }
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        Self {
            cause,
            revision: None,
            is_deletion: false,
        }
    }
}

/// The first reasons for one reconcile. An object that changed several times is here once for each
/// revision.
#[derive(Default)]
pub(crate) struct Reasons {
    first: SmallVec<[Reason; 1]>,
    /// Whether some beyond `MAX_CAUSES` were dropped.
    is_cut: bool,
}

impl Reasons {
    pub(crate) fn push(&mut self, reason: Reason) {
        match self.first.len() {
            _ if self.first.contains(&reason) => {}
            MAX_CAUSES => self.is_cut = true,
            _ => self.first.push(reason),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Reason> {
        self.first.iter()
    }

    /// Each cause once, in order of arrival.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &Cause> {
        let all = || self.iter().map(|reason| &reason.cause);
        let is_first = move |(n, cause): &(usize, &Cause)| !all().take(*n).any(|c| c == *cause);
        all().enumerate().filter(is_first).map(|(_, cause)| cause)
    }
}

impl fmt::Display for Reasons {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (n, cause) in self.causes().enumerate() {
            write!(f, "{}{cause}", if n == 0 { "" } else { ", " })?;
        }
        f.write_str(if self.is_cut { ", and more" } else { "" })
    }
}
