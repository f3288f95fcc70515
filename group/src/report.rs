//! What a replica tells the others with each renewal of its Lease, as JSON in an annotation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::marks::Marks;
use crate::record::{Record, ReplicaId, Slot, VERSION};
use crate::slots::SlotSet;

/// Release 0.1 takes any other `version` for an empty report, and skips the fields that it does not
/// know. So the fields with a default, which it lacks, belong to version 1 too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Report {
    pub(crate) version: u32,
    /// Rises with each write of this Lease by its replica. That looks for it in its own watch of the
    /// Leases, to know that the watch works.
    pub(crate) beat: u64,
    pub(crate) status: Status,
    /// Of all its writes.
    pub(crate) marks: Marks,
    /// Of its writes in the slots that it is handing over, by their receiver. A server that filters by
    /// shard never sends a receiver the others.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) marks_for: BTreeMap<ReplicaId, Marks>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lease_seconds: Option<u32>,
    /// Its process has been in the group for less than the renew deadline.
    #[serde(rename = "new", default, skip_serializing_if = "is_default")]
    pub(crate) is_new: bool,
    /// All its work has ended, and it will never use this id again.
    #[serde(rename = "retired", default, skip_serializing_if = "is_default")]
    pub(crate) is_retired: bool,
}

/// The part of a report that others wait for. A change to it is sent at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    /// The uid of the record's Lease. The revisions below are that record's.
    pub(crate) record: Option<String>,
    /// It wants to give its slots away.
    #[serde(rename = "leaving")]
    pub(crate) is_leaving: bool,
    /// It can neither watch nor list the Leases, so it would not notice a slot that it was given.
    #[serde(rename = "blind")]
    pub(crate) is_blind: bool,
    /// Its caches hold every slot that was offered to it up to this revision. It is 0 during a list, and
    /// just before.
    pub(crate) filled: u64,
    /// It serves the slots that it was given up to this revision.
    pub(crate) opened: u64,
    /// It is done with the slots that it was told to drain up to this revision, but for the busy ones.
    pub(crate) drained: u64,
    /// Those of the draining slots in which work is reserved or runs, or a write may still land.
    pub(crate) busy: SlotSet,
    /// The slots in which it starts reconciles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) open: Option<SlotSet>,
    /// How long its last list for a new share took.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) list_ms: u32,
    /// The names of the kinds of work that it does in its slots, such as its controllers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) duties: Option<Arc<BTreeSet<String>>>,
    /// The names of those that it does for every object, if it is the leader.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) leader_duties: Arc<BTreeSet<String>>,
    /// It cannot do all the work in its slots.
    #[serde(rename = "unfit", default, skip_serializing_if = "is_default")]
    pub(crate) is_unfit: bool,
    /// It knows of a replica that has no Lease, and may still work by a record that was deleted.
    #[serde(rename = "wary", default, skip_serializing_if = "is_default")]
    pub(crate) is_wary: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For each slot in order, its owner if that does all the work in it. `working` has the replicas that
/// are alive and follow `record`. One that is unfit, or lacks a duty of another, serves nothing.
pub(crate) fn served_by(
    record: &Record,
    mut working: BTreeMap<ReplicaId, &Status>,
) -> impl Iterator<Item = Option<ReplicaId>> {
    let each = (working.values()).filter_map(|&status| status.duties.as_deref());
    let duties: BTreeSet<_> = each.flatten().collect();
    working.retain(|_, status| status.does_all(&duties));
    (record.slots.iter().enumerate()).map(move |(index, slot)| {
        let serves = |id: &ReplicaId| working.get(id).is_some_and(|s| s.serves(index, slot));
        slot.owner.filter(serves)
    })
}

impl Report {
    pub(crate) fn is_of_first_release(&self) -> bool {
        self.version == VERSION && self.lease_seconds.is_none()
    }

    pub(crate) fn encode(&self) -> String {
        serde_json::to_string(self).expect("its maps have string keys")
    }

    /// A report that cannot be read promises nothing. Its replica is given no slots, and loses
    /// those that it has only with its Lease.
    pub(crate) fn decode(text: &str) -> Self {
        let report = serde_json::from_str::<Self>(text).ok();
        (report.filter(|report| report.version == VERSION)).unwrap_or_default()
    }
}

impl Status {
    /// Whether all its work has ended in a slot that it was told to drain at revision `since`.
    pub(crate) fn has_drained(&self, index: usize, since: u64) -> bool {
        self.drained >= since && !self.busy.contains(index)
    }

    /// Whether it starts reconciles in a slot that the record gives it. One that still runs in a
    /// draining slot does nothing for the slot's other keys.
    pub(crate) fn serves(&self, index: usize, slot: &Slot) -> bool {
        let has_stopped = |since| self.drained >= since;
        match &self.open {
            Some(open) => open.contains(index),
            None => self.opened >= slot.epoch && !slot.draining_since().is_some_and(has_stopped),
        }
    }

    /// Whether it does these duties, which include its own. Release 0.1 does not say, and is believed.
    fn does_all(&self, duties: &BTreeSet<&String>) -> bool {
        !self.is_unfit && (self.duties.as_ref()).is_none_or(|own| own.len() == duties.len())
    }

    /// The highest revision of the record that it has acted on.
    pub(crate) fn latest_revision(&self) -> u64 {
        self.filled.max(self.opened).max(self.drained)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../tests/fixtures/report-v1.json");

    #[test]
    fn version_1_opens_whole_and_is_written_back_alike() {
        let report = Report::decode(FIXTURE);
        let status = &report.status;
        assert!(status.is_leaving && status.has_drained(509, 6));
        assert!(!status.has_drained(510, 6) && !status.has_drained(509, 7));
        assert_eq!(report.encode(), FIXTURE.replace([' ', '\n'], ""));
    }

    #[test]
    fn so_does_version_1_with_the_fields_that_the_first_release_skips() {
        let fixture = include_str!("../tests/fixtures/report-v1-extended.json");
        let report = Report::decode(fixture);
        assert!(Report::decode(FIXTURE).is_of_first_release() && !report.is_of_first_release());
        assert!(report.status.serves(511, &Slot::default()) && report.is_retired);
        assert_eq!(report.encode(), fixture.replace([' ', '\n'], ""));
    }

    #[test]
    fn a_report_that_is_newer_or_damaged_promises_nothing() {
        for (good, bad) in [
            (r#""version": 1"#, r#""version": 2"#),
            ("512", "1025"),
            ("{", ""),
        ] {
            assert_eq!(
                Report::decode(&FIXTURE.replace(good, bad)),
                Report::default()
            );
        }
    }
}
