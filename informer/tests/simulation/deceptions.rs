//! Faults that no error tells of. Each starts from a healthy cache, and is one that a particular
//! check must find.

use std::time::Duration;

use kinformer::watch::Key;
use kinformer_testkit::{Fault, Quirk, Verb};
use tokio::time::sleep;

use crate::faults::PASSING_QUIRKS;
use crate::world::{NAMESPACES, any_key};
use crate::{RECOVERY, Run};

/// Long enough for an event to arrive, and too short for a watch to time out more than once.
const MOMENT: Duration = Duration::from_millis(10);

impl Run {
    pub(crate) async fn deceive(&mut self) -> String {
        if self.kind == Some(Quirk::NoVersions) {
            self.everything_is_deleted_between_two_watches().await;
        }
        if self.kind.is_some() {
            return self.recover().await;
        }
        self.make_healthy().await;
        let what = match self.rng.u8(..12) {
            0 => self.restore_that_loses_our_newest_object().await,
            1 => self.restore_that_loses_a_deleted_object().await,
            2 => self.restore_that_writes_below_our_version().await,
            3 => self.restore_during_a_long_absence().await,
            4 => self.new_content_under_old_versions().await,
            5 => self.lost_event_and_a_contradiction().await,
            6 => self.lost_event_and_an_audit().await,
            7 => self.restore_while_the_sink_is_busy().await,
            8 => self.lost_event_and_time().await,
            9 => self.lost_event_of_an_owner().await,
            10 => self.new_scope_that_cannot_be_listed().await,
            _ => self.proxy_starts_to_buffer().await,
        };
        self.recover().await;
        self.set_deceived(false);
        what.into()
    }

    /// Afterwards the scope is the first one, no open watch has a fault waiting in it, and none is short.
    async fn make_healthy(&mut self) {
        let (scope, query) = (self.informer.scope(), &self.world.query);
        drop(scope.set_shard(query.selected_shard().cloned()));
        match query.selected_namespaces() {
            Some(namespaces) => drop(scope.set_namespaces(namespaces)),
            None => drop(scope.set_all_namespaces()),
        }
        self.readers[0].scope_changed();
        PASSING_QUIRKS
            .iter()
            .for_each(|&quirk| self.server.set_quirk(quirk, false));
        self.recover().await;
        self.server.disrupt_watches(Fault::error_event(410));
        sleep(RECOVERY).await;
        self.put_everywhere();
        self.recover().await;
    }

    /// Writes an object that each reflector caches, and returns the keys.
    pub(crate) fn put_everywhere(&self) -> [String; 2] {
        NAMESPACES.map(|namespace| {
            // Each new uid has an even chance of being in the shard.
            while !self.world.put(namespace, "m0") {
                self.world.delete(&format!("{namespace}/m0"));
            }
            format!("{namespace}/m0")
        })
    }

    /// Writes until the revision has passed `revision`.
    fn overtake(&self, revision: u64) {
        while self.world.revision() <= revision {
            self.world.write_elsewhere();
        }
    }

    async fn restore_that_loses_our_newest_object(&mut self) -> &'static str {
        self.world.back_up();
        self.put_everywhere();
        // After a list there is no event to replay.
        self.server.disrupt_watches(Fault::error_event(410));
        sleep(RECOVERY).await;
        let revision = self.world.revision();
        self.world.restore();
        self.overtake(revision);
        "an overtaken restore loses the newest object"
    }

    async fn restore_that_loses_a_deleted_object(&mut self) -> &'static str {
        self.world.back_up();
        NAMESPACES
            .iter()
            .for_each(|namespace| self.world.delete(&format!("{namespace}/m0")));
        let deleted = self.world.revision();
        self.overtake(deleted + 5);
        self.server.bookmark();
        sleep(MOMENT).await;
        let revision = self.world.revision();
        self.world.restore();
        if self.rng.bool() {
            // The server's history then starts after the delete, so there is nothing to replay.
            self.overtake(deleted);
            self.server.restart();
        }
        self.overtake(revision);
        "an overtaken restore brings a deleted object back"
    }

    /// The consumer of deltas is slow, so no watch is open for the restore to break.
    async fn restore_while_the_sink_is_busy(&mut self) -> &'static str {
        self.world.back_up();
        self.set_deceived(true);
        self.server.disrupt_watches(Fault::lose_events(usize::MAX));
        for name in ["m1", "m2", "m3"] {
            (NAMESPACES.iter()).for_each(|namespace| _ = self.world.put(namespace, name));
        }
        self.put_everywhere();
        self.server.disrupt_watches(Fault::error_event(410));
        sleep(Duration::from_secs(1)).await;
        let revision = self.world.revision();
        self.shut_down().await;
        self.world.restore();
        self.overtake(revision);
        "an overtaken restore comes between a list and its watch"
    }

    /// No object is left whose replay could contradict the cache.
    async fn everything_is_deleted_between_two_watches(&mut self) {
        (PASSING_QUIRKS.iter()).for_each(|&quirk| self.server.set_quirk(quirk, false));
        self.server.disrupt_watches(Fault::reset_after(0));
        self.recover().await;
        let late = Fault::delay(Duration::from_secs(10)).times(usize::MAX);
        self.server.inject(Verb::Watch, late);
        let in_doubt = || self.reflectors().any(|stats| stats.in_doubt);
        let checks = || -> u64 { self.reflectors().map(|s| s.audits + s.lists).sum() };
        // A second watch lasts 2 s, and its end must not pass for that of a watch.
        sleep(Duration::from_secs(3)).await;
        // Wait for a watch to end on time, since no probe follows that.
        let open = self.server.open_watches();
        for _ in 0..120 {
            sleep(Duration::from_secs(5)).await;
            if self.server.open_watches() < open && !in_doubt() {
                let before = checks();
                (self.world.keys().iter()).for_each(|key| self.world.delete(key));
                sleep(Duration::from_secs(60)).await;
                return assert!(in_doubt() || checks() > before, "a gap raised no doubt");
            }
        }
    }

    async fn restore_that_writes_below_our_version(&mut self) -> &'static str {
        self.world.write_elsewhere();
        self.world.back_up();
        self.overtake(self.world.revision() + 20);
        self.server.bookmark();
        sleep(MOMENT).await;
        let revision = self.world.revision();
        self.world.restore();
        NAMESPACES
            .iter()
            .for_each(|namespace| _ = self.world.put(namespace, "m1"));
        self.overtake(revision);
        "an overtaken restore is followed by writes below our version"
    }

    async fn restore_during_a_long_absence(&mut self) -> &'static str {
        self.world.back_up();
        (0..self.rng.usize(..5)).for_each(|_| drop(self.world.write(&mut self.rng)));
        if self.rng.bool() {
            self.server.disrupt_watches(Fault::error_event(410));
        }
        sleep(RECOVERY).await;
        let revision = self.world.revision();
        for verb in [Verb::List, Verb::Watch] {
            self.server
                .inject(verb, Fault::status(429).times(usize::MAX));
        }
        self.world.restore();
        (0..self.rng.usize(..5)).for_each(|_| drop(self.world.write(&mut self.rng)));
        self.overtake(revision);
        sleep(Duration::from_secs(160)).await;
        "any restore is overtaken while the client is away"
    }

    /// A CRD's new default may concern any object. An upgrade's concerns all that are older than it.
    async fn new_content_under_old_versions(&mut self) -> &'static str {
        self.set_deceived(true);
        let is_built_in = self.world.query.resource().is_built_in();
        for key in self.world.keys() {
            if is_built_in || self.rng.bool() {
                self.world.amend(&key, self.rng.u32(..));
            }
        }
        NAMESPACES
            .iter()
            .for_each(|namespace| _ = self.world.put(namespace, "m1"));
        sleep(MOMENT).await;
        self.server.disrupt_watches(Fault::close_after(0));
        // An end that falls on the timeout looks ordinary, so end the next watch early too.
        sleep(Duration::from_secs(5)).await;
        self.server.disrupt_watches(Fault::close_after(0));
        "content changes under its version"
    }

    /// Runs `write`, of which the open watches tell nothing, and moves them past it.
    async fn unseen(&self, write: impl FnOnce()) {
        self.set_deceived(true);
        self.server.disrupt_watches(Fault::lose_events(usize::MAX));
        write();
        self.server.disrupt_watches(Fault::lose_events(0));
        self.server.bookmark();
        sleep(MOMENT).await;
    }

    async fn lost_event_and_a_contradiction(&mut self) -> &'static str {
        let keys = self.put_everywhere();
        if self.rng.bool() {
            keys.iter().for_each(|key| self.world.delete(key));
        }
        sleep(MOMENT).await;
        self.unseen(|| {
            NAMESPACES
                .iter()
                .for_each(|namespace| _ = self.world.put(namespace, "m1"));
            keys.iter().for_each(|key| self.world.delete(key));
            self.put_everywhere();
        })
        .await;
        // This modifies an object that is not cached, or is cached with another uid.
        self.put_everywhere();
        "events are lost, and a later one contradicts the cache"
    }

    async fn lost_event_and_an_audit(&mut self) -> &'static str {
        if self.deltas.is_some() || self.readers.len() > 1 {
            return "nothing";
        }
        let before = self.drifted();
        self.unseen(|| drop(self.put_everywhere())).await;
        let audit = self.informer.audit().await.unwrap();
        // A periodic audit may have come first.
        let is_periodic = self.audit_period < Duration::from_hours(1);
        assert!(is_periodic || audit.stale.len() == NAMESPACES.len());
        assert!(is_periodic || self.drifted() == before + 2, "{audit:?}");
        assert!(
            self.world.is_current(&self.informer),
            "the audit repaired nothing"
        );
        "events are lost, and an audit is asked for"
    }

    fn drifted(&self) -> u64 {
        self.reflectors().map(|stats| stats.drifted).sum()
    }

    async fn lost_event_and_time(&mut self) -> &'static str {
        // Ten hours are slow to simulate.
        if self.audit_period > Duration::from_hours(1) && self.rng.u8(..8) > 0 {
            return "nothing";
        }
        self.unseen(|| drop(self.put_everywhere())).await;
        sleep(self.audit_period * 5 / 4).await;
        "events are lost, and only the periodic audit can tell"
    }

    /// The version passes the write, and must not vouch for it.
    async fn lost_event_of_an_owner(&mut self) -> &'static str {
        if self.deltas.is_some() {
            return "nothing";
        }
        let mut written = None;
        let (key, mut rng) = (any_key(&mut self.rng), self.rng.fork());
        (self.unseen(|| written = Some(self.world.write_to(&key, &mut rng)))).await;
        let written = written.unwrap();
        let owner = Key::new(written.key.split_once('/').unwrap().0, "a");
        self.record(&owner, &written, false, self.owners.floors());
        "the event of an owner's write is lost"
    }

    async fn proxy_starts_to_buffer(&mut self) -> &'static str {
        let quirk = self
            .rng
            .choice([Quirk::BuffersWatches, Quirk::BuffersHeaders])
            .unwrap();
        self.server.set_quirk(quirk, true);
        self.server
            .set_quirk(Quirk::IgnoresTimeout, self.rng.u8(..4) == 0);
        self.server.disrupt_watches(Fault::reset_after(0));
        for _ in 0..2 {
            sleep(Duration::from_secs(self.rng.u64(..200))).await;
            self.put_everywhere();
            sleep(Duration::from_secs(180)).await;
            assert!(
                self.world.is_current(&self.informer),
                "stale behind {quirk:?}"
            );
        }
        "a proxy starts to buffer"
    }
}
