//! [`CacheStatus`], which says whether a cache can be trusted, and up to which version. A reflector
//! sends it to its sink among the changes, so it always describes what the sink has been given.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::ResourceVersion;

/// Why a cache is not [live](CacheState::Live). A failed request downcasts to
/// `kinformer_reflector::Error`.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// How far one watch's part of a cache can be trusted.
#[derive(Clone, Debug)]
#[doc(alias = "HasSynced")]
pub struct CacheStatus {
    /// Whether it may be read.
    pub state: CacheState,
    /// The version up to which it holds every change. There is none before the first list, while
    /// a change may be missing, and on a server whose versions are absent or out of order.
    pub version: Option<ResourceVersion>,
    /// Rises when the cluster turns out to have lost writes, as after a restore of etcd. Versions of
    /// different histories cannot be compared.
    pub history: u64,
    /// When it was last proven current: it shows all that the server had at that moment. Lists and
    /// catch-ups prove that. Events do not, since a watch may be late.
    pub current_at: Option<Instant>,
    /// The latest failure, or else the reason for a doubt.
    pub cause: Option<Cause>,
    /// Orders this among the answers to catch-ups. A clone keeps it.
    pub(crate) serial: u64,
}

/// The state of a cache. Of several watches, the state that comes last here stands for the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum CacheState {
    /// It follows a watch, and nothing speaks against it.
    Live,
    /// It has no working watch, so it falls behind. What it shows, the server once had.
    Reconnecting,
    /// It follows a watch, but may have missed a change. An audit is due.
    Unverified,
    /// The server has shown that it is wrong. Nothing should act on it until it is repaired.
    Contradicted,
    /// Its list gets 401, 403 or 404, also if it had synced before. It keeps trying, but that lasts
    /// until someone mends it. A store that is fed out of order, and so has no list, is refused
    /// too.
    Refused,
    /// It waits for a complete list, or for a catch-up that someone has made its readers wait for.
    /// A missing object may well exist.
    Listing,
    /// Nothing feeds it any more.
    Stopped,
}

impl CacheStatus {
    /// A status without a version or a cause.
    pub fn new(state: CacheState) -> Self {
        Self {
            state,
            version: None,
            history: 0,
            current_at: None,
            cause: None,
            // Serial 0 meets no catch-up, since a cache without a list has reached no goal.
            serial: match state {
                CacheState::Listing => 0,
                _ => next_serial(),
            },
        }
    }

    /// This status with another state and cause. It keeps its version and its history.
    #[must_use]
    pub fn turned(self, state: CacheState, cause: Option<Cause>) -> Self {
        Self {
            state,
            cause,
            ..self
        }
    }
}

impl CacheState {
    /// Whether a program may act on what the cache shows: it is live, reconnecting or unverified.
    pub fn is_readable(self) -> bool {
        self <= Self::Unverified
    }

    /// Whether waiting is futile, because the cache is refused or has stopped.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Refused | Self::Stopped)
    }
}

/// Live at a version, as a bookmark says. An empty version is none.
impl From<ResourceVersion> for CacheStatus {
    fn from(version: ResourceVersion) -> Self {
        Self {
            version: (!version.as_str().is_empty()).then_some(version),
            ..Self::new(CacheState::Live)
        }
    }
}

impl From<&str> for CacheStatus {
    fn from(version: &str) -> Self {
        ResourceVersion::from(version).into()
    }
}

/// Equal if they say the same. Causes are compared by their text.
impl PartialEq for CacheStatus {
    fn eq(&self, other: &Self) -> bool {
        (self.history, self.current_at) == (other.history, other.current_at)
            && self.to_string() == other.to_string()
    }
}

impl Eq for CacheStatus {}

/// Such as `live at version 12`, or `refused: list pods: forbidden`.
impl fmt::Display for CacheStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.state)?;
        if let Some(version) = &self.version {
            write!(f, " at version {version}")?;
        }
        (self.cause.iter()).try_for_each(|cause| write!(f, ": {cause}"))
    }
}

/// A name for logs and metric labels.
impl fmt::Display for CacheState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A number that is higher than any given before, in any thread.
pub(crate) fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
