//! Every period and deadline of a reflector, each with its reason, and the one [`Backoff`].

use std::ops::Range;
use std::time::Duration;

use crate::fault::Fault;

const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

// Requests.

/// The `timeoutSeconds` of a watch. It is random, so that clients which started together do not
/// reconnect together.
pub(crate) const LONG_WATCH: Range<u64> = 300..600;
/// The same behind a proxy that holds a response back until it ends.
pub(crate) const SHORT_WATCH: Range<u64> = 10..20;
/// The longest silence in a list: the server's own limit of a minute, and a margin.
pub(crate) const LIST_SILENCE: Duration = seconds(90);
/// The longest that a watch-list may go without getting nearer to its end. A list can replace it.
pub(crate) const WATCH_LIST_STALL: Duration = seconds(15);
/// How late a watch may begin, or end. Priority and Fairness queues a request for up to 15 s.
pub(crate) const GRACE: Duration = seconds(20);
/// A watch that is past its timeout but still brings events is cut only once it pauses this long.
pub(crate) const OVERDUE_PAUSE: Duration = seconds(5);
/// How long events may be held up while a plain watch is opened in place of a compressed one.
pub(crate) const SWITCH: Duration = Duration::from_millis(500);
/// The pause after that has failed. Each is four times the last, so one watch makes at most six attempts.
pub(crate) const BETWEEN_SWITCHES: Duration = seconds(1);

// Judging a watch by how it ended.

/// A watch that lasts this long resets the backoff.
pub(crate) const LASTING: Duration = seconds(60);
/// A watch that ends sooner than this, having brought nothing, has failed.
pub(crate) const BRIEF: Duration = seconds(10);
/// A watch that fails after this long without a byte may have sat in a proxy's buffer.
pub(crate) const SUSPICIOUS: Duration = seconds(15);
/// After this much healthy watching, requests that were given up get another chance.
pub(crate) const FALLBACK_LIFETIME: Duration = seconds(3600);

// The server's history.

/// A gap too short for a restore of etcd. So a watch needs no probe if it starts this soon after a
/// list, or after a watch that ended this near to its timeout.
pub(crate) const MOMENT: Duration = seconds(2);
/// After this long out of contact, a probe's samples are not enough. The server's watch cache aims
/// to hold 75 s, so client-go mostly lists again by then too.
pub(crate) const LONG_ABSENCE: Duration = seconds(150);
/// A replay that expects an event stops as soon as one comes. One that expects none has to wait for
/// its timeout, which is therefore shorter.
pub(crate) const REPLAY: Duration = seconds(5);
pub(crate) const EMPTY_REPLAY: Duration = seconds(1);
/// The pause before a list that seems to have gone back in time is repeated. On k3s with several
/// servers, a consistent list can lag for a moment.
pub(crate) const LAG_ALLOWANCE: Duration = seconds(1);

// When a check starts.

/// How long a watch may be silent before a second watch. Bookmarks, where there are any, come each
/// minute.
pub(crate) const SILENCE: Duration = seconds(75);
/// The same for a server whose watches ignore the version. It may send every object to each
/// second watch.
pub(crate) const UNORDERED_SILENCE: Duration = seconds(300);
/// The `timeoutSeconds` of a second watch. A proxy that buffers releases its events when it ends.
pub(crate) const SECOND_WATCH: Duration = seconds(2);
/// A watch that has not failed in this time is taken to be open, even if its headers are held back.
pub(crate) const ACCEPTANCE: Duration = seconds(1);
/// The delay from a doubt to its audit. A burst of doubts then shares one audit, and a watch that is
/// about to get 410 relists first, which makes the audit needless.
pub(crate) const GATHERING: Duration = seconds(1);
/// The least time between two audits for doubts doubles over this range, so that a server which
/// contradicts itself all the time gets few lists.
pub(crate) const BETWEEN_AUDITS: Range<Duration> = seconds(2)..seconds(600);
/// The seconds by which a probe's 429 puts its audit off, so that an overloaded server does not get
/// every client's list at once.
pub(crate) const AFTER_OVERLOAD: Range<u64> = 60..300;
/// The default period of audits. It is that of controller-runtime's resync, which cannot find a
/// lost event, since it asks only the cache.
pub(crate) const AUDIT_PERIOD: Duration = seconds(10 * 3600);
/// How long the server must have been well before a periodic audit.
pub(crate) const HEALTHY_BEFORE_AUDIT: Duration = seconds(300);
/// The least time between two lists for patient catch-ups, so that those of a burst share one.
pub(crate) const BETWEEN_CATCH_UPS: Duration = seconds(5);

// How long a watch that makes no progress is given to bring what a check has seen.

/// For a version alone. A watch without an event at that version would take until its next bookmark.
pub(crate) const REACHING: Duration = Duration::from_millis(500);
/// For a change, while someone waits.
pub(crate) const SETTLING: Duration = seconds(5);
/// For a change, where nobody hurries. That is past the next bookmark, which proves a loss.
pub(crate) const LONG_SETTLING: Duration = SILENCE;

/// The delays between attempts: 500 ms doubling to 30 s, less up to half as jitter.
#[derive(Default)]
pub(crate) struct Backoff {
    pub(crate) failures: u32,
}

impl Backoff {
    /// Counts a failure, and returns the delay before the next attempt.
    pub(crate) fn after(&mut self, fault: &Fault) -> Duration {
        let ceiling = Duration::from_millis(500).saturating_mul(1 << self.failures.min(16));
        self.failures = self.failures.saturating_add(1);
        let own = (ceiling.min(seconds(30))).mul_f64(0.5 + fastrand::f64() / 2.0);
        // One wrong header must not stop a cache for a day.
        own + fault.retry_after().unwrap_or_default().min(seconds(300))
    }
}

/// Up to a quarter more or less, so that clients that started together drift apart.
pub(crate) fn jittered(duration: Duration) -> Duration {
    duration.mul_f64(0.75 + fastrand::f64() / 2.0)
}
