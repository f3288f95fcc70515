//! The first list of one resource among many, for `top` and `size`.
//!
//! An informer retries for ever. A command that covers a whole cluster must instead give up on one
//! resource, say why, and go on with the next.

use std::fmt;
use std::time::Duration;

use kinformer::reflector::{self, ErrorKind};
use kinformer::watch::Packed;
use kinformer::{Informer, Stats};
use serde::Deserialize;
use tokio::time::Instant;

/// How many first lists run at a time. Each may make the server read a whole resource from etcd.
pub(crate) const AT_ONCE: usize = 4;
/// The failed requests that one attempt may take. A new CRD answers 429 until its cache has started.
const MAX_ERRORS: u64 = 3;
const TICK: Duration = Duration::from_millis(25);

/// An object of any kind, kept as compressed wire bytes and read by path.
pub(crate) type Whole = Packed<AnyStruct>;

/// Never decoded. Being a struct, it lets an informer ask for protobuf where the server has that.
#[derive(Deserialize)]
pub(crate) struct AnyStruct {}

/// Why a resource is not being read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The user lacks the right. Asking again would only fill the audit log.
    Forbidden(String),
    /// The query can never work, as with a field selector that this resource lacks.
    Invalid(String),
    /// It may work later.
    Unavailable(String),
}

impl Failure {
    pub(crate) fn is_final(&self) -> bool {
        !matches!(self, Self::Unavailable(_))
    }
}

impl From<&reflector::Error> for Failure {
    fn from(error: &reflector::Error) -> Self {
        match error.kind() {
            ErrorKind::Forbidden => Self::Forbidden(error.to_string()),
            ErrorKind::InvalidQuery => Self::Invalid(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<kinformer::Error> for Failure {
    fn from(error: kinformer::Error) -> Self {
        (error.reflector_error()).map_or_else(|| Self::Invalid(error.to_string()), Self::from)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Forbidden(cause) | Self::Invalid(cause) | Self::Unavailable(cause)) = self;
        f.write_str(cause)
    }
}

/// Waits for an informer to sync while the caller polls its driver, and reports the objects so far.
///
/// A list may take any time, as long as no pause in it outlasts `stall_timeout`.
pub(crate) async fn wait<T>(
    informer: &Informer<T>,
    stall_timeout: Duration,
    mut progress: impl FnMut(u64),
) -> Result<(), Failure> {
    let (mut received, mut advanced_at) = (0, Instant::now());
    loop {
        match informer.wait_for_sync(TICK).await {
            Ok(()) => return Ok(()),
            Err(error) if error.kind() == kinformer::ErrorKind::Timeout => {}
            Err(error) => return Err(error.into()),
        }
        let stats = informer.stats();
        let now_received = stats.reflectors.iter().map(|r| r.received).sum();
        if now_received != received {
            (received, advanced_at) = (now_received, Instant::now());
            progress(received);
        }
        let has_stalled = advanced_at.elapsed() >= stall_timeout;
        match stats.last_error().map(Failure::from) {
            Some(failure) if failure.is_final() || has_stalled || keeps_failing(&stats) => {
                return Err(failure);
            }
            None if has_stalled => {
                let cause = format!("list {}: nothing came for {stall_timeout:?}", stats.query);
                return Err(Failure::Unavailable(cause));
            }
            _ => {}
        }
    }
}

fn keeps_failing(stats: &Stats) -> bool {
    stats.reflectors.iter().any(|r| r.errors >= MAX_ERRORS)
}
