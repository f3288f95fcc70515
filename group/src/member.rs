//! One replica's membership: the handle that programs use, and the loop that connects the protocol
//! to the server, the clock and the caches.

use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{Fuse, FusedFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kinformer::watch::Header;
use kinformer::{Client, Informer, Metrics};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::caches::{Caches, Role};
use crate::config::ShardGroup;
use crate::error::{Error, ErrorKind};
use crate::fence::{Fence, now};
use crate::health::Health;
use crate::leases::Leases;
use crate::observer::Observer;
use crate::protocol::{Action, Gate, Replica, Timing};

/// This replica's place in a [`ShardGroup`], for a program without a manager. Clones share it.
///
/// [`attach`](Self::attach) your informers, keep [`run_until`](Self::run_until) running, and ask
/// [`owns`](Self::owns) before you act on an object.
#[derive(Clone)]
pub struct Member(Arc<Inner>);

/// Locks are taken in the order `replica`, the fence's gate, `health`.
struct Inner {
    leases: Leases,
    caches: Caches,
    has_run: AtomicBool,
    replica: Mutex<Replica>,
    fence: Arc<Fence>,
    health: Mutex<Health>,
}

impl Member {
    /// Sends nothing until it is run. It fails if the group's name, namespace or timing is invalid.
    pub fn new(client: &Client, group: ShardGroup) -> Result<Self, Error> {
        let (field, timing) = (group.field, group.timing);
        Ok(Self(Arc::new(Inner {
            leases: Leases::new(client, group)?,
            caches: Caches::new(field),
            has_run: AtomicBool::new(false),
            replica: Mutex::new(Replica::new(field, timing, fastrand::u64(..), now())),
            fence: Arc::new(Fence::new(field, timing.margin())),
            health: Mutex::default(),
        })))
    }

    /// Has an informer cache this replica's share, in place of any shard that it has. Attach it
    /// before you run its driver, or its first list holds every object.
    ///
    /// A range becomes ours only after every attached informer has listed it. Around a hand-over the
    /// cache also holds objects that are about to be ours, or just were.
    pub fn attach<T: Send + Sync + 'static>(&self, informer: &Informer<T>) {
        self.0.caches.add(informer, true, Role::Attached);
    }

    /// Whether an object is this replica's now. It is never true on two replicas at once.
    ///
    /// A hand-over does not wait for work that you have started on the strength of it. If that
    /// matters, use a manager, which fences each reconcile and each write.
    pub fn owns(&self, header: &Header) -> bool {
        self.0.fence.is_open(header)
    }

    /// Whether this replica holds a fresh Lease, and its informers have synced, so that it can be
    /// given ranges. Use it for readiness, so that a rolling update stops an old pod only when a new
    /// one can take its share.
    pub fn is_ready(&self) -> bool {
        let is_live = self.0.fence.gate.lock().is_live(now());
        let has_joined = self.0.health.lock().has_joined;
        is_live && has_joined && self.0.caches.have_listed()
    }

    /// Adds the `shard_group_` metrics: this replica's share, its hand-overs, and any gap.
    pub fn export(&self, metrics: &mut Metrics) {
        (self.0.health.lock()).export(&self.0.leases.group.name, metrics, now());
    }

    /// Takes part in the group until `stop` resolves, and then hands the share over, which it gives
    /// up to a lease duration. A member runs once.
    ///
    /// It fails if the group's record cannot be used. It outlasts any failure of the server.
    ///
    /// Cancel safety: not safe. Dropping the future is like a crash: this replica owns nothing from
    /// then on, and the others wait for its Lease to expire.
    pub async fn run_until(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let patience = self.0.leases.group.timing.lease_duration;
        self.run(stop.then(|()| self.hand_over(patience))).await
    }
}

/// Not part of the API: what `kinformer-controller` needs.
#[doc(hidden)]
impl Member {
    pub fn fence(&self) -> &Arc<Fence> {
        &self.0.fence
    }

    /// The group's name, namespace, identity and periods.
    pub fn terms(&self) -> (&str, &str, &str, Timing) {
        let Leases {
            group, namespace, ..
        } = &self.0.leases;
        (&group.name, namespace, &group.identity, group.timing)
    }

    /// Adds an informer of our own client, which must be fresh before a slot opens. If `is_shared`,
    /// it also holds only our share. While `is_vital` is not set, a slot does not wait long for it,
    /// and its readers wait instead.
    pub fn register<T: Send + Sync + 'static>(
        &self,
        informer: &Informer<T>,
        is_shared: bool,
        is_vital: Arc<AtomicBool>,
    ) {
        (self.0.caches).add(informer, is_shared, Role::Managed { is_vital });
    }

    /// Asks the others to take our slots, and waits until none is open, or for `patience`.
    ///
    /// Cancel safety: the first poll begins the hand-over, and cancelling does not undo that.
    pub async fn hand_over(&self, patience: Duration) {
        self.advance(|replica, _| replica.leave());
        let handed_over = async {
            loop {
                let changed = self.0.fence.changed.notified();
                if self.0.health.lock().has_handed_over {
                    break;
                }
                changed.await;
            }
        };
        if timeout(patience, handed_over).await.is_err() {
            let group = &self.0.leases.group.name;
            tracing::warn!(
                group,
                ?patience,
                "leaving before the others have taken our share"
            );
        }
    }

    /// Runs until `quit` resolves, then cancels all work and retires the Lease.
    ///
    /// Cancel safety: not safe. Dropping the future is like a crash: this replica owns nothing from
    /// then on, and the others wait for its Lease to expire.
    pub async fn run(&self, quit: impl Future<Output = ()>) -> Result<(), Error> {
        let Inner { leases, caches, .. } = &*self.0;
        if self.0.has_run.swap(true, Ordering::Relaxed) {
            return Err(Error::new(
                ErrorKind::Config,
                "a member can be run only once",
            ));
        }
        let _shut = ShutOnDrop(self);
        let (mut observer, timing) = (Observer::new(leases), leases.group.timing);
        let (mut requests, mut quit) = (FuturesUnordered::new(), pin!(quit.fuse()));
        let (mut sync, mut given_up) = (pin!(Fuse::terminated()), pin!(Fuse::terminated()));
        let (mut outcome, mut is_quitting) = (Ok(()), false);
        loop {
            if (outcome.is_err() || quit.is_terminated()) && !is_quitting {
                is_quitting = true;
                self.advance(|replica, gate| replica.quit(gate, now()));
                // If a write without an answer can still land by then, the Lease just expires.
                given_up.set(sleep(timing.margin() + timing.retry_period).fuse());
            }
            let (actions, has_stopped) =
                self.advance(|replica, gate| (replica.step(gate, now()), replica.has_stopped()));
            if has_stopped {
                return outcome;
            }
            for action in actions {
                match action {
                    Action::Send(request) => {
                        requests.push(async move { (leases.send(&request).await, request) });
                    }
                    Action::List => observer.list(),
                    Action::Narrow(share) => caches.set_share(share),
                    Action::Sync { share, goals } => sync.set(caches.sync(share, goals).fuse()),
                }
            }
            caches.prune();

            let input = tokio::select! {
                snapshot = observer.next(), if !is_quitting => {
                    snapshot.map(|snapshot| self.0.replica.lock().observe(&snapshot, now()))
                }
                Some((answer, request)) = requests.next() => answer.map(|answer| {
                    self.advance(|replica, gate| replica.answered(request, answer, gate, now()));
                }),
                () = &mut sync => {
                    self.0.replica.lock().synced();
                    Ok(())
                }
                () = &mut given_up => return outcome,
                () = &mut quit => Ok(()),
                () = sleep(timing.tick()) => Ok(()),
            };
            outcome = outcome.and(input);
        }
    }
}

impl Member {
    /// Changes the protocol's state, and wakes whoever waits for the result.
    fn advance<R>(&self, change: impl FnOnce(&mut Replica, &mut Gate) -> R) -> R {
        let Inner { fence, leases, .. } = &*self.0;
        let (mut replica, mut gate) = (self.0.replica.lock(), fence.gate.lock());
        let result = change(&mut replica, &mut gate);
        let has_changed = (self.0.health.lock()).update(&leases.group.name, &replica, &gate, now());
        drop((gate, replica));
        if has_changed {
            fence.changed.notify_waiters();
        }
        result
    }
}

struct ShutOnDrop<'a>(&'a Member);

impl Drop for ShutOnDrop<'_> {
    fn drop(&mut self) {
        self.0.advance(|replica, gate| replica.quit(gate, now()));
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Member").field(&self.0.leases.group).finish()
    }
}
