//! A model of one replica's cache of the objects that reconciles write.
//!
//! An object's version is the time at which its write landed.

use kinformer::watch::Goal;

use super::process::Millis;
use super::world::TICK;
use crate::marks::Goals;
use crate::protocol::{Caches, Condition};
use crate::slots::SlotSet;

/// How long a catch-up waits for the watch before it lists.
const REACHING: Millis = 500;

#[derive(Default)]
pub(super) struct Cache {
    pub(super) slots: SlotSet,
    /// The slots that it was last told to list.
    pub(super) listing: Option<SlotSet>,
    /// It shows every write that landed by this time, through a list.
    pub(super) listed: Millis,
    /// It shows every write through its watch, this much later.
    pub(super) lag: Millis,
    pub(super) list_time: Millis,
    /// Identifies the sync in progress.
    pub(super) sync: u64,
    /// Its lists hang, or fail, until then.
    pub(super) cannot_list_until: Millis,
    /// So does its watch, and its replica's reconciles are of no use.
    pub(super) broken_until: Millis,
}

/// How a sync will end.
pub(super) struct Synced {
    pub(super) sync: u64,
    pub(super) share: Option<SlotSet>,
    /// When its list began, if it made one.
    pub(super) listed: Option<Millis>,
}

impl Cache {
    pub(super) fn shows(&self, landed: Millis, time: Millis) -> bool {
        landed <= self.listed || landed + self.lag <= time
    }

    /// While it is broken, it tries again every two seconds.
    pub(super) fn condition(&self, time: Millis) -> Condition {
        let caches = match time % 2000 {
            _ if time >= self.broken_until => Caches::Working,
            ..TICK => Caches::Failed,
            _ => Caches::Waiting,
        };
        Condition {
            caches,
            ..Condition::default()
        }
    }

    /// Like `Factory::catch_up`, it waits for the watch if that is quick, and else lists. Returns how
    /// long that takes. `watched_to` is the highest version that the watch will bring.
    pub(super) fn sync(
        &mut self,
        share: Option<SlotSet>,
        goals: &Goals,
        watched_to: Millis,
        reachable_at: Millis,
        time: Millis,
    ) -> (Millis, Synced) {
        let version = goals.of("children").map_or(0, |goal| match goal {
            Goal::Version(version) => version.as_str().parse().unwrap(),
            _ => time,
        });
        let wait = match () {
            () if version <= self.listed => 0,
            () if version > watched_to || time < self.broken_until => Millis::MAX,
            () => (version + self.lag).saturating_sub(time),
        };
        let outage = (reachable_at.max(self.cannot_list_until)).saturating_sub(time);
        let (delay, listed) = match share {
            Some(_) => (outage + self.list_time, Some(time)),
            None if wait <= REACHING => (wait, None),
            None => (outage + REACHING + self.list_time, Some(time)),
        };
        self.sync += 1;
        // The list that a cancelled sync has started still ends.
        self.listing = share.or(self.listing);
        let synced = Synced {
            sync: self.sync,
            share: self.listing,
            listed,
        };
        (delay, synced)
    }
}
