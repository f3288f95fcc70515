//! One replica's whole state machine, which joins the other parts of the protocol.

use std::time::Instant;

use kinformer::sharding::ShardField;

use super::duties::Duties;
use super::gate::Gate;
use super::heartbeat::Heartbeat;
use super::holding::Holding;
use super::messages::{Action, Answer, Request, Snapshot, Timing};
use super::view::{Peer, View};
use crate::record::ReplicaId;
use crate::report::Status;
use crate::slots::{SLOTS, SlotSet};

/// Call [`step`](Self::step) after each input, and at least once per [`Timing::tick`].
#[derive(Debug)]
pub(crate) struct Replica {
    timing: Timing,
    rng: fastrand::Rng,
    id: ReplicaId,
    stage: Stage,
    is_leaving: bool,
    /// Whether a snapshot has come. Nothing is sent before.
    has_seen: bool,
    /// The uid and highest revision of the record that this id works by. It never takes another.
    follows: Option<(String, u64)>,
    /// When we last asked for a list of the Leases.
    listed: Option<Instant>,
    view: View,
    heartbeat: Heartbeat,
    holding: Holding,
    duties: Duties,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Member,
    /// The gate is shut. The Lease is retired once all work has ended, or else left to expire.
    /// Then a replica that is not leaving joins again.
    Quitting {
        since: Instant,
    },
    Stopped,
}

impl Replica {
    pub(crate) fn new(field: ShardField, timing: Timing, seed: u64, now: Instant) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let id = ReplicaId(rng.u64(..));
        Self {
            timing,
            rng,
            id,
            stage: Stage::Member,
            is_leaving: false,
            has_seen: false,
            follows: None,
            listed: None,
            view: View::new(timing),
            heartbeat: Heartbeat::new(id, timing, now),
            holding: Holding::new(id, timing, SlotSet::default()),
            duties: Duties::new(field, timing),
        }
    }

    pub(crate) fn observe(&mut self, snapshot: &Snapshot, now: Instant) {
        self.has_seen = true;
        self.view.observe(snapshot, now);
        self.duties.view_changed();
    }

    pub(crate) fn answered(
        &mut self,
        request: Request,
        answer: Answer,
        gate: &mut Gate,
        now: Instant,
    ) {
        match request {
            Request::Assign(..) | Request::Evict(..) | Request::Remove(..) => {
                self.duties.answered(&request, &answer, now);
            }
            Request::Join(id, _)
            | Request::Renew(id, ..)
            | Request::Read(id)
            | Request::Retire(id, ..) => {
                if id == self.id
                    && let Some(deadline) = self.heartbeat.answered(request, answer, now)
                    && self.stage == Stage::Member
                {
                    gate.extend(deadline, now);
                }
            }
        }
    }

    /// The latest [`Action::Sync`] has ended.
    pub(crate) fn synced(&mut self) {
        self.holding.synced();
    }

    /// Asks the others to take our slots. We serve each until its receiver is ready.
    pub(crate) fn leave(&mut self) {
        self.is_leaving = true;
    }

    /// Cancels all work, and retires our Lease for good.
    pub(crate) fn quit(&mut self, gate: &mut Gate, now: Instant) {
        self.is_leaving = true;
        self.begin_quitting(gate, now);
    }

    pub(crate) fn step(&mut self, gate: &mut Gate, now: Instant) -> Vec<Action> {
        let mut actions = Vec::new();
        if let Some(own) = self.view.peers.get(&self.id) {
            self.heartbeat.echoed(own.lease.report.beat);
        }
        let is_member = self.stage == Stage::Member;
        if is_member && (self.heartbeat.has_ended() || !self.follow_record()) {
            self.begin_quitting(gate, now);
        }
        match self.stage {
            Stage::Member if self.has_seen => self.serve(gate, now, &mut actions),
            Stage::Member | Stage::Stopped => {}
            Stage::Quitting { since } => {
                self.holding.note_drained(gate, now);
                if (0..SLOTS).all(|slot| gate.is_idle(slot, now)) {
                    let request = self.heartbeat.poll(self.status(now), true, &gate.log, now);
                    actions.extend(request.map(Action::Send));
                }
                if self.heartbeat.has_ended() || now >= since + self.timing.lease_duration {
                    match self.is_leaving {
                        true => self.stage = Stage::Stopped,
                        false => self.rejoin(),
                    }
                }
            }
        }
        actions
    }

    fn serve(&mut self, gate: &mut Gate, now: Instant, actions: &mut Vec<Action>) {
        if let Some(lease) = &self.view.record {
            self.holding.follow(&lease.record, gate, now);
            actions.extend(self.holding.poll(&self.view, self.rng.f64(), now));
        }
        let request = self.heartbeat.poll(self.status(now), false, &gate.log, now);
        actions.extend(request.map(Action::Send));

        let may_list = (self.listed).is_none_or(|at| now >= at + self.timing.watch_patience());
        if may_list && self.heartbeat.is_echo_late(now) {
            self.listed = Some(now);
            actions.push(Action::List);
        }
        if self.heartbeat.is_blind(now) || !gate.is_live(now) {
            self.view.excuse_silence(now);
        } else {
            let requests = self.duties.poll(self.id, &self.view, now);
            actions.extend(requests.into_iter().map(Action::Send));
        }
    }

    /// `false` if the record was deleted, replaced or rewound, so that our revisions mean nothing.
    fn follow_record(&mut self) -> bool {
        match (&mut self.follows, &self.view.record) {
            (None, lease) => {
                self.follows = (lease.as_ref()).map(|l| (l.uid.clone(), l.record.revision));
                true
            }
            (Some((uid, seen)), Some(lease)) if *uid == lease.uid => {
                *seen = lease.record.revision.max(*seen);
                *seen == lease.record.revision
            }
            (Some(_), _) => false,
        }
    }

    fn begin_quitting(&mut self, gate: &mut Gate, now: Instant) {
        gate.shut();
        if self.stage == Stage::Member {
            self.stage = Stage::Quitting { since: now };
        }
    }

    /// Starts again under a new id, with no slots. The caches keep their contents for now.
    fn rejoin(&mut self) {
        self.id = ReplicaId(self.rng.u64(..));
        (self.stage, self.follows) = (Stage::Member, None);
        self.heartbeat = Heartbeat::new(self.id, self.timing, self.heartbeat.earliest());
        self.holding = Holding::new(self.id, self.timing, self.holding.cached());
    }

    fn status(&self, now: Instant) -> Status {
        Status {
            record: self.follows.as_ref().map(|(uid, _)| uid.clone()),
            is_leaving: self.is_leaving,
            is_blind: self.heartbeat.is_blind(now),
            ..self.holding.status.clone()
        }
    }
}

/// What the caller can ask.
impl Replica {
    pub(crate) fn id(&self) -> ReplicaId {
        self.id
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.stage == Stage::Stopped
    }

    /// Whether the others can count on us: they have seen us follow the record, and we see them.
    pub(crate) fn has_joined(&self, now: Instant) -> bool {
        let own = self.view.peers.get(&self.id).map(|peer| peer.status());
        self.stage == Stage::Member
            && !self.heartbeat.is_blind(now)
            && own.is_some_and(|status| status.record.is_some() && self.view.is_current(status))
    }

    /// After [`leave`](Self::leave), whether waiting longer is of no use: the others know, and our
    /// slots are all draining or gone; or nobody is there to take them.
    pub(crate) fn has_handed_over(&self, now: Instant) -> bool {
        let could_take = |(&id, peer): (&ReplicaId, &Peer)| {
            id != self.id && peer.exists && !peer.is_dead(now) && !peer.status().is_leaving
        };
        let is_known = (self.view.peers.get(&self.id)).is_some_and(|own| own.status().is_leaving);
        self.stage != Stage::Member
            || !self.view.peers.iter().any(could_take)
            || is_known && !self.holding.has_work()
    }

    /// How many replicas hold a Lease, ourselves included.
    pub(crate) fn members(&self) -> usize {
        let peers = self.view.peers.values();
        peers.filter(|p| p.exists && !p.lease.is_retired).count()
    }

    /// The slots on which, as far as we can tell, no replica works.
    pub(crate) fn unserved(&self, gate: &Gate, now: Instant) -> SlotSet {
        let mut unserved = self.view.unserved(now);
        if let Some(lease) = self.view.record.as_ref().filter(|_| !gate.is_live(now)) {
            let own = lease.record.select(|slot| slot.owner == Some(self.id));
            own.iter().for_each(|slot| unserved.insert(slot));
        }
        unserved
    }
}
