//! One replica's whole state machine, which joins the other parts of the protocol.

use std::sync::Arc;
use std::time::Instant;

use kinformer::sharding::ShardField;

use super::admission::{Admission, Election, Verdict};
use super::fitness::{Condition, Fitness};
use super::gate::Gate;
use super::heartbeat::Heartbeat;
use super::holding::Holding;
use super::messages::{Action, Answer, Request, Snapshot, Timing};
use super::safeguard::{Safeguard, keeps};
use super::upkeep::Upkeep;
use super::view::{Peer, View};
use crate::record::{ReplicaId, VERSION};
use crate::report::{Report, Status};
use crate::slots::{SLOTS, SlotSet};

/// Call [`step`](Self::step) after each input, and at least once per [`Timing::tick`].
#[derive(Debug)]
pub(crate) struct Replica {
    timing: Timing,
    rng: fastrand::Rng,
    id: ReplicaId,
    stage: Stage,
    is_leaving: bool,
    /// When the first snapshot came. Nothing is sent before.
    started: Option<Instant>,
    /// The uid and highest revision of the record that this id works by. It never takes another.
    follows: Option<(String, u64)>,
    /// When we last asked for a list of the Leases.
    listed: Option<Instant>,
    /// When the watch was last late to show one of our renewals.
    watch_was_late: Option<Instant>,
    view: View,
    admission: Admission,
    heartbeat: Heartbeat,
    holding: Holding,
    fitness: Fitness,
    upkeep: Upkeep,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// It has yet to see its own Lease, and with that the right to work.
    Joining,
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
            stage: Stage::Joining,
            is_leaving: false,
            started: None,
            follows: None,
            listed: None,
            watch_was_late: None,
            view: View::new(timing),
            admission: Admission::default(),
            heartbeat: Heartbeat::new(id, timing, now),
            holding: Holding::new(id, timing),
            fitness: Fitness::new(timing),
            upkeep: Upkeep::new(field, timing),
        }
    }

    pub(crate) fn observe(&mut self, snapshot: &Snapshot, now: Instant) {
        self.started.get_or_insert(now);
        self.view.observe(snapshot, now);
        self.upkeep.view_changed();
    }

    pub(crate) fn answered(&mut self, request: Request, answer: Answer, now: Instant) {
        match request {
            Request::Assign(..)
            | Request::Discard(_)
            | Request::Evict(..)
            | Request::Remove(..) => self.upkeep.answered(&request, &answer, now),
            Request::Join(id, _)
            | Request::Renew(id, ..)
            | Request::Read(id)
            | Request::Retire(id, ..) => {
                if let Answer::Failed(_) = answer {
                    self.fitness.excuse_caches();
                }
                if id == self.id {
                    self.heartbeat.answered(request, answer, now);
                }
            }
        }
    }

    /// The latest [`Action::Sync`] has ended.
    pub(crate) fn synced(&mut self, now: Instant) {
        self.holding.synced(now);
    }

    pub(crate) fn set_condition(&mut self, condition: Condition, now: Instant) {
        self.fitness.update(condition, now);
    }

    pub(crate) fn set_election(&mut self, election: Election, now: Instant) {
        self.admission.update(election, &self.view, now);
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
        if self.stage == Stage::Joining && self.heartbeat.deadline().is_some() {
            match self.verdict(now) {
                Verdict::Admitted => self.stage = Stage::Member,
                Verdict::Pending => {}
                Verdict::Refused => self.begin_quitting(gate, now),
            }
        }
        let is_member = self.stage == Stage::Member;
        if self.heartbeat.is_lost()
            || is_member && (self.admission.has_outsider() || !self.follow_record(now))
        {
            self.begin_quitting(gate, now);
        }
        match self.stage {
            Stage::Joining if self.started.is_none() || self.is_standing_by(now) => {}
            Stage::Joining => self.renew(gate, now, &mut actions),
            Stage::Member => self.serve(gate, now, &mut actions),
            Stage::Stopped => {}
            Stage::Quitting { since } => {
                self.holding.note_drained(gate, now);
                let is_idle = (0..SLOTS).all(|slot| gate.is_idle(slot, now));
                if is_idle {
                    actions.extend(self.beat(true, gate, now));
                }
                // With our Lease and the record both deleted, only we know of our last writes. So we
                // join again at once, to say so.
                let is_unknown = !is_idle && !self.is_leaving && self.view.is_missing(self.id);
                let has_expired = now >= since + self.timing.lease_duration;
                if self.heartbeat.has_ended() || has_expired || is_unknown {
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
        self.fitness.compare(&self.view, now);
        if self.follows.is_some() {
            let can_work = self.fitness.can_work();
            self.holding.follow(&self.view, can_work, gate, now);
            actions.extend(self.holding.poll(&self.view, self.rng.f64(), now));
        }
        if let Some(deadline) = self.heartbeat.deadline() {
            gate.extend(deadline, now);
        }
        self.renew(gate, now, actions);
        if self.heartbeat.is_blind(now) || !gate.is_live(now) {
            self.view.excuse_silence(now);
        } else {
            let requests = self.upkeep.poll(self.id, &self.view, now);
            actions.extend(requests.into_iter().map(Action::Send));
        }
    }

    fn renew(&mut self, gate: &Gate, now: Instant, actions: &mut Vec<Action>) {
        actions.extend(self.beat(false, gate, now));
        if self.heartbeat.is_echo_late(now) {
            self.watch_was_late = Some(now);
        }
        // Without a watch, each step of a hand-over waits for a list, so a gap gets more of them.
        let lacks_watch =
            (self.watch_was_late).is_some_and(|at| now < at + self.timing.renew_deadline);
        let may_list = (self.listed).is_none_or(|at| now >= at + self.timing.watch_patience());
        if may_list
            && (self.heartbeat.is_echo_late(now)
                || lacks_watch && !self.view.unserved(now).is_empty())
        {
            self.listed = Some(now);
            actions.push(Action::List);
        }
    }

    fn beat(&mut self, retires: bool, gate: &Gate, now: Instant) -> Option<Action> {
        let status = self.status(gate, now);
        let report = |status| Report {
            version: VERSION,
            status,
            marks: gate.log.marks(&SlotSet::ALL, now),
            marks_for: self.holding.marks_for(&gate.log, now),
            lease_seconds: Some(self.timing.lease_seconds()),
            is_new: (self.started).is_none_or(|at| now < at + self.timing.renew_deadline),
            ..Report::default()
        };
        (self.heartbeat.poll(status, retires, report, now)).map(Action::Send)
    }

    fn verdict(&self, now: Instant) -> Verdict {
        (self.admission).verdict(self.id, &self.fitness.condition, &self.view, now)
    }

    /// `false` if the record was deleted, replaced or forged, so that our revisions mean nothing.
    fn follow_record(&mut self, now: Instant) -> bool {
        let lease = (self.view.record.as_ref()).filter(|_| !self.view.is_forged(now));
        match (&mut self.follows, lease) {
            (None, lease) => {
                self.follows = lease.map(|l| (l.uid.clone(), l.record.revision));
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
        if matches!(self.stage, Stage::Joining | Stage::Member) {
            gate.shut();
            self.stage = Stage::Quitting { since: now };
        }
    }

    /// Starts again under a new id, with no slots. The caches keep their contents for now.
    fn rejoin(&mut self) {
        self.id = ReplicaId(self.rng.u64(..));
        self.stage = Stage::Joining;
        self.follows = None;
        self.heartbeat = Heartbeat::new(self.id, self.timing, self.heartbeat.earliest());
        self.holding = self.holding.successor(self.id);
    }

    fn status(&self, gate: &Gate, now: Instant) -> Status {
        let is_blind = self.heartbeat.is_blind(now);
        Status {
            record: self.follows.as_ref().map(|(uid, _)| uid.clone()),
            is_leaving: self.is_leaving,
            is_blind,
            // Slots that wait for a snapshot to open will not.
            open: match is_blind {
                true => Some(gate.served_slots(now)),
                false => self.holding.status.open,
            },
            is_unfit: self.unfit_reason().is_some(),
            is_wary: !is_blind
                && (self.view.living(now)).any(|(id, _)| self.view.is_missing(id))
                && keeps(Safeguard::SpeakForTheMissing),
            duties: Some(Arc::clone(&self.fitness.condition.duties)),
            leader_duties: Arc::clone(&self.fitness.condition.leader_duties),
            ..self.holding.status.clone()
        }
    }
}

/// What the caller can ask.
impl Replica {
    pub(crate) fn id(&self) -> ReplicaId {
        self.id
    }

    pub(crate) fn is_admitted(&self) -> bool {
        self.stage == Stage::Member
    }

    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    /// Why we cannot do all the work in our slots, if we cannot.
    pub(crate) fn unfit_reason(&self) -> Option<&'static str> {
        self.fitness.unfit_reason()
    }

    /// Whether we wait, without a Lease, for a leader to give way.
    pub(crate) fn is_standing_by(&self, now: Instant) -> bool {
        self.stage == Stage::Joining
            && self.started.is_some()
            && !self.heartbeat.has_begun()
            && self.verdict(now) == Verdict::Refused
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
    /// slots are all gone; or nobody is there to take them.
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
        peers.filter(|p| p.exists && !p.lease.is_retired()).count()
    }

    /// The slots on which, as far as we can tell, no replica works.
    pub(crate) fn unserved(&self, gate: &Gate, now: Instant) -> SlotSet {
        if self.is_standing_by(now) {
            return SlotSet::default();
        }
        let mut unserved = self.view.unserved(now);
        if let Some(lease) = self.view.record.as_ref().filter(|_| !gate.is_live(now)) {
            let own = lease.record.select(|slot| slot.owner == Some(self.id));
            own.iter().for_each(|slot| unserved.insert(slot));
        }
        unserved
    }
}
