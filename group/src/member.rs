//! One replica's membership: the handle that programs use, and the loop that connects the protocol
//! to the server, the clock and the caches.

use std::fmt;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::{Fuse, FusedFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use kinformer::watch::{Goal, Header};
use kinformer::{AnyInformer, Client, Factory, Informer, Metrics, Need};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::config::ShardGroup;
use crate::duty::{Duty, SelfCheck};
use crate::election::{Elector, note_of};
use crate::error::{Error, ErrorKind};
use crate::fence::{Fence, now};
use crate::health::Health;
use crate::leases::Leases;
use crate::marks::{Goals, resource_name};
use crate::observer::Observer;
use crate::protocol::{Action, Gate, Replica};
use crate::slots::SlotSet;

/// This replica's place in a [`ShardGroup`]. Clones share it.
///
/// [`attach`](Self::attach) your informers, keep [`run_until`](Self::run_until) running, and ask
/// [`owns`](Self::owns) before you report on an object. To change it, go through the [`fence`](Self::fence).
#[derive(Clone)]
pub struct Member(Arc<Inner>);

/// Locks are taken in the order `replica`, the fence's gate, `health`.
struct Inner {
    leases: Leases,
    informers: Factory,
    has_run: AtomicBool,
    replica: Mutex<Replica>,
    fence: Fence,
    health: Mutex<Health>,
    self_check: Mutex<SelfCheck>,
    /// Set if the group is tied to an election.
    elector: OnceLock<Elector>,
}

impl Member {
    /// Sends nothing until it is run. It fails if the group's name, namespace or timing is invalid.
    pub fn new(client: &Client, group: ShardGroup) -> Result<Self, Error> {
        Self::with_factory(&Factory::new(client), group)
    }

    /// Like [`new`](Self::new), for a program whose informers come from a factory.
    ///
    /// Those that ask for [a share](kinformer::CacheSpec::share) follow this replica's, so call
    /// this before the factory starts. For children that follow their owner, also give the query
    /// [`shard_by_controller`](kinformer::Query::shard_by_controller).
    ///
    /// A slot becomes ours only when all the factory's informers have [caught
    /// up](Factory::catch_up) with the last owner's writes, and those that are not optional can be
    /// read.
    pub fn with_factory(informers: &Factory, group: ShardGroup) -> Result<Self, Error> {
        let (field, timing) = (group.field, group.timing);
        let leases = Leases::new(informers.client(), group)?;
        informers.set_share(SlotSet::default().selector(field));
        Ok(Self(Arc::new(Inner {
            leases,
            informers: informers.clone(),
            has_run: AtomicBool::new(false),
            replica: Mutex::new(Replica::new(field, timing, fastrand::u64(..), now())),
            fence: Fence::new(Some(field), timing.margin()),
            health: Mutex::default(),
            self_check: Mutex::default(),
            elector: OnceLock::new(),
        })))
    }

    /// Has an informer cache this replica's share, in place of any shard that it has. Attach it
    /// before you run its driver, or its first list holds every object.
    ///
    /// A slot becomes ours only after every attached informer has listed it. Around a hand-over the
    /// cache also holds objects that are about to be ours, or just were.
    pub fn attach<T: Send + Sync + 'static>(&self, informer: &Informer<T>) {
        self.0.informers.adopt(informer, true);
    }

    /// Keeps the group from working beside replicas that only take part in `elector`'s election, as in
    /// a rolling update from a leader to a group or back. Call it once, before either is run.
    ///
    /// The group then starts only when one of its replicas has won that election. A replica outside
    /// the group leads only when all of the group's have stopped.
    pub fn tie_to(&self, elector: &Elector) {
        if self.0.elector.set(elector.clone()).is_ok() {
            elector.speaks_for(note_of(&self.0.leases));
        }
    }

    /// Tells the other replicas that this one does the work called `name`, for its share.
    pub fn duty(&self, name: &str) -> Duty {
        self.0.self_check.lock().add_duty(name, true)
    }

    /// Tells them that it does that work for every object, if it is the leader. Call it before the
    /// member is run, and start the work once that is [admitted](Self::admitted).
    ///
    /// A replica that would share the same work stands by until those that leave it to a leader have
    /// stopped, and the other way round.
    pub fn leader_duty(&self, name: &str) -> Duty {
        self.0.self_check.lock().add_duty(name, false)
    }

    /// Waits until this replica is in the group, and so no other shares one of its
    /// [leader's duties](Self::leader_duty).
    pub async fn admitted(&self) {
        (self.0.fence)
            .until(|| self.0.health.lock().is_admitted)
            .await;
    }

    /// Whether an object is this replica's now. It is never true on two replicas at once.
    ///
    /// A hand-over does not wait for work that you have started on the strength of it. If that
    /// matters, [enter](Fence::enter) the fence.
    pub fn owns(&self, header: &Header) -> bool {
        self.0.fence.is_open(header)
    }

    /// Whether this replica holds a fresh Lease, and its informers have synced, so that it can be
    /// given slots. Use it for readiness, so that a rolling update stops an old pod only when a new
    /// one can take its share. One that waits to win [an election](Self::tie_to) needs no Lease.
    pub fn is_ready(&self) -> bool {
        let is_live = self.0.fence.gate().is_live(now());
        let is_set = {
            let health = self.0.health.lock();
            is_live && health.has_joined || health.is_standing_by
        };
        let has_listed =
            |any: &AnyInformer| any.need() < Need::Required || any.monitor().is_partly_readable();
        is_set && self.0.informers.informers().iter().all(has_listed)
    }

    /// Adds the `shard_group_` metrics: this replica's share, its hand-overs, and any gap.
    ///
    /// `shard_group_unowned_fraction` counts the slots that no replica serves, or only one that is
    /// unfit or lacks another's [duty](Self::duty). A crashed replica's share counts once it has
    /// been silent for the renew deadline.
    pub fn export(&self, metrics: &mut Metrics) {
        (self.0.health.lock()).export(&self.0.leases.group.name, metrics, now());
    }

    /// Takes part in the group until `stop` resolves, and then spends up to a lease duration on
    /// handing the share over. A member runs once.
    ///
    /// It outlasts any failure of the server. It fails with [`ErrorKind::Record`] if the group's
    /// record is damaged, of a newer version or made for another field.
    ///
    /// Cancel safety: not safe. Dropping the future is like a crash: this replica owns nothing from
    /// then on, and the others wait for its Lease to expire.
    pub async fn run_until(&self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let patience = self.0.leases.group.timing.lease_duration;
        self.run(stop.then(|()| self.hand_over(patience))).await
    }

    /// What this replica's work and writes go through.
    pub fn fence(&self) -> &Fence {
        &self.0.fence
    }

    /// Asks the others to take our slots, and waits until they have, or for `patience`.
    ///
    /// Cancel safety: the first poll begins the hand-over, and cancelling does not undo that.
    pub async fn hand_over(&self, patience: Duration) {
        self.advance(|replica, _| replica.leave());
        let handed_over = (self.0.fence).until(|| self.0.health.lock().has_handed_over);
        if timeout(patience, handed_over).await.is_err() {
            let group = &self.0.leases.group.name;
            tracing::warn!(
                group,
                ?patience,
                "leaving before the others have taken our share"
            );
        }
    }

    /// Like [`run_until`](Self::run_until), but at `quit` it cancels all work and retires the Lease at
    /// once. Call [`hand_over`](Self::hand_over) first, and let your work end.
    ///
    /// Cancel safety: not safe. Dropping the future is like a crash: this replica owns nothing from
    /// then on, and the others wait for its Lease to expire.
    pub async fn run(&self, quit: impl Future<Output = ()>) -> Result<(), Error> {
        let Inner {
            leases, informers, ..
        } = &*self.0;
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
            // Asking for the informers also lets go of attached ones that have stopped.
            let all = informers.informers();
            let condition = self.0.self_check.lock().condition(&all);
            drop(all);
            let election = self.0.elector.get().map(Elector::election);
            let (actions, has_stopped) = self.advance(|replica, gate| {
                replica.set_condition(condition, now());
                replica.set_election(election.unwrap_or_default(), now());
                (replica.step(gate, now()), replica.has_stopped())
            });
            if has_stopped {
                return outcome;
            }
            for action in actions {
                match action {
                    Action::Send(request) => {
                        requests.push(async move { (leases.send(&request).await, request) });
                    }
                    Action::List => observer.list(),
                    Action::Narrow(share) => {
                        informers.set_share(share.selector(leases.group.field))
                    }
                    Action::Sync { share, goals } => sync.set(self.sync(share, goals).fuse()),
                }
            }

            let input = tokio::select! {
                snapshot = observer.next(), if !is_quitting => {
                    snapshot.map(|snapshot| self.0.replica.lock().observe(&snapshot, now()))
                }
                Some((answer, request)) = requests.next() => {
                    answer.map(|answer| self.0.replica.lock().answered(request, answer, now()))
                }
                () = &mut sync => {
                    self.0.replica.lock().synced(now());
                    Ok(())
                }
                () = &mut given_up => return outcome,
                () = &mut quit => Ok(()),
                () = sleep(timing.tick()) => Ok(()),
            };
            outcome = outcome.and(input);
        }
    }

    /// Takes a new share, if there is one, and waits until every cache has reached its goal.
    async fn sync(&self, share: Option<SlotSet>, goals: Goals) {
        let (informers, field) = (&self.0.informers, self.0.leases.group.field);
        share.inspect(|slots| informers.set_share(slots.selector(field)));
        let goal_of = |informer: &AnyInformer| {
            let goal = goals.of(&resource_name(informer.query().resource()));
            // A new share has just started a consistent list.
            let is_listing = informer.is_share() && share.is_some();
            goal.filter(|_| !is_listing)
                .cloned()
                .unwrap_or(Goal::Listed)
        };
        informers.catch_up(goal_of).await;
        // A leader goes on beside a cache that cannot be read, since nobody else would act. Here
        // another replica may be able to serve the slots, so we wait.
        let needed = (informers.informers().into_iter()).filter(|any| any.need() > Need::Optional);
        for monitor in Vec::from_iter(needed.map(|informer| informer.monitor().clone())) {
            monitor.partly_readable().await;
        }
    }

    /// Changes the protocol's state, and wakes whoever waits for the result.
    fn advance<R>(&self, change: impl FnOnce(&mut Replica, &mut Gate) -> R) -> R {
        let Inner { fence, leases, .. } = &*self.0;
        let (mut replica, mut gate) = (self.0.replica.lock(), fence.gate());
        let result = change(&mut replica, &mut gate);
        let has_changed = (self.0.health.lock()).update(&leases.group.name, &replica, &gate, now());
        drop((gate, replica));
        if has_changed {
            fence.notify();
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
