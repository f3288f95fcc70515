//! Whether this replica can do all the work in its slots. If it cannot, it says so in its report, and
//! they move to replicas that can.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use super::messages::Timing;
use super::view::{Peer, View};
use crate::record::ReplicaId;

/// For how many lease durations the same replicas must have run before one that lacks a duty gives
/// up its share. During a rollout that would put every slot on the first new pod.
const SETTLING: u32 = 4;
/// The most that it waits in all, since replicas that crash or are scaled may never settle.
const LONGEST_LACK: u32 = 20;

/// What the program around the protocol says of itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct Condition {
    /// The names of the kinds of work that it does for each of its slots.
    pub(crate) duties: Arc<BTreeSet<String>>,
    /// Those that it does for every object, as the leader.
    pub(crate) leader_duties: Arc<BTreeSet<String>>,
    /// Whether one of its duties makes no progress.
    pub(crate) is_blocked: bool,
    pub(crate) caches: Caches,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caches {
    #[default]
    Working,
    /// A cache does not follow the server, and waits for its next attempt or for an answer.
    Waiting,
    /// One has failed just now.
    Failed,
}

#[derive(Debug)]
pub(super) struct Fitness {
    timing: Timing,
    pub(super) condition: Condition,
    caches: Symptom<()>,
    /// With the replicas that there are, and since when.
    lack: Symptom<(Vec<ReplicaId>, Instant)>,
}

#[derive(Debug, PartialEq)]
enum Symptom<T> {
    Absent,
    Since(Instant, T),
    Confirmed,
}

impl Fitness {
    pub(super) fn new(timing: Timing) -> Self {
        Self {
            timing,
            condition: Condition::default(),
            caches: Symptom::Absent,
            lack: Symptom::Absent,
        }
    }

    /// Whether its own duties make progress. It may still lack a duty of another replica.
    pub(super) fn can_work(&self) -> bool {
        self.caches != Symptom::Confirmed && !self.condition.is_blocked
    }

    pub(super) fn unfit_reason(&self) -> Option<&'static str> {
        if self.caches == Symptom::Confirmed {
            Some("a cache cannot follow the server")
        } else if self.condition.is_blocked {
            Some("its work is stuck")
        } else if self.lack == Symptom::Confirmed {
            Some("it lacks a controller that another replica has")
        } else {
            None
        }
    }

    /// It takes two failures some time apart, with the server answering renewals in between. So a
    /// cache that waits out its backoff after an outage moves no slots.
    pub(super) fn update(&mut self, condition: Condition, now: Instant) {
        let patience = 2 * self.timing.retry_period;
        match (condition.caches, &self.caches) {
            (Caches::Working, _) => self.caches = Symptom::Absent,
            (Caches::Failed, Symptom::Absent) => self.caches = Symptom::Since(now, ()),
            (Caches::Failed, Symptom::Since(since, ())) if now >= *since + patience => {
                self.caches = Symptom::Confirmed;
            }
            _ => {}
        }
        self.condition = condition;
    }

    /// A request about our own Lease has failed, so the trouble may be the server's.
    pub(super) fn excuse_caches(&mut self) {
        if self.caches != Symptom::Confirmed {
            self.caches = Symptom::Absent;
        }
    }

    /// Looks for a replica that has all our duties and more.
    pub(super) fn compare(&mut self, view: &View, now: Instant) {
        let ours = &self.condition.duties;
        let does_more = |(_, peer): (ReplicaId, &Peer)| {
            let theirs = peer.status().duties.as_ref();
            theirs.is_some_and(|theirs| theirs.len() > ours.len() && theirs.is_superset(ours))
        };
        if !view.living(now).any(does_more) {
            self.lack = Symptom::Absent;
            return;
        }
        let replicas = Vec::from_iter(view.living(now).map(|(id, _)| id));
        match &mut self.lack {
            Symptom::Absent => self.lack = Symptom::Since(now, (replicas, now)),
            Symptom::Since(began, (same, settled)) => {
                if *same != replicas {
                    *same = replicas;
                    *settled = now;
                }
                let lease = self.timing.lease_duration;
                if now >= (*settled + SETTLING * lease).min(*began + LONGEST_LACK * lease) {
                    self.lack = Symptom::Confirmed;
                }
            }
            Symptom::Confirmed => {}
        }
    }
}
