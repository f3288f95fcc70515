//! Whether this replica may work at all, given that some keys may be a leader's.
//!
//! That leader is either outside the group, and has only the election that the group is tied to, or
//! it is a member that does alone what we would share. Both arise in rolling updates.

use std::time::Instant;

use super::fitness::Condition;
use super::view::{Peer, View};
use crate::record::ReplicaId;

/// Who holds the Lease of the election that the group is tied to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Election {
    /// This process does, or there is no such election.
    #[default]
    Ours,
    /// Nobody, another member, or a replica that waits for the group to stop.
    Undisputed,
    /// One that does not know of the group, and was last seen to renew then. It may be at work.
    Outsider(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Admitted,
    /// A rival is joining too, and will give way.
    Pending,
    Refused,
}

#[derive(Debug, Default)]
pub(super) struct Admission {
    election: Election,
    /// When a replica of release 0.1 last had a Lease. As the leader, it looks like an outsider.
    first_release_seen: Option<Instant>,
}

impl Admission {
    pub(super) fn update(&mut self, election: Election, view: &View, now: Instant) {
        self.election = election;
        if view.has_first_release() {
            self.first_release_seen = Some(now);
        }
    }

    /// Whether the whole group must stop, since a leader that does not know of it may be at work.
    pub(super) fn has_outsider(&self) -> bool {
        matches!(self.election, Election::Outsider(seen) if Some(seen) > self.first_release_seen)
    }

    /// Act on `Admitted` only once the snapshot has our Lease, so that a rival who looks later sees us.
    pub(super) fn verdict(
        &self,
        me: ReplicaId,
        own: &Condition,
        view: &View,
        now: Instant,
    ) -> Verdict {
        let others = view.living(now).filter(|(id, _)| *id != me);
        let is_member = |peer: &Peer| peer.status().record.is_some();
        // A leader outside the group waits until each member has retired or is evicted.
        let has_group = (others.clone()).any(|(_, peer)| peer.exists && is_member(peer));
        let mut rivals = others.filter(|(_, peer)| {
            let theirs = peer.status();
            !own.duties.is_disjoint(&theirs.leader_duties)
                || (theirs.duties.as_ref()).is_some_and(|all| !all.is_disjoint(&own.leader_duties))
        });
        if self.has_outsider()
            || !has_group && self.election != Election::Ours
            || (rivals.clone()).any(|(id, peer)| id < me || is_member(peer))
        {
            Verdict::Refused
        } else if rivals.next().is_some() {
            Verdict::Pending
        } else {
            Verdict::Admitted
        }
    }
}
