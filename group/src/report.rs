//! What a replica tells the others with each renewal of its Lease, as JSON in an annotation.

use serde::{Deserialize, Serialize};

use crate::marks::Marks;
use crate::record::{Slot, VERSION};
use crate::slots::SlotSet;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) version: u32,
    /// Counts the writes of this Lease. A replica looks for it in its own watch of the Leases, to
    /// know that the watch works.
    pub(crate) beat: u64,
    pub(crate) status: Status,
    pub(crate) marks: Marks,
}

/// The part of a report that others wait for. A change to it is sent at once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Status {
    /// The uid of the record's Lease. The revisions below are that record's.
    pub(crate) record: Option<String>,
    /// It wants to give its slots away.
    #[serde(rename = "leaving")]
    pub(crate) is_leaving: bool,
    /// It can neither watch nor list the Leases, so it would not notice a slot that it was given.
    #[serde(rename = "blind")]
    pub(crate) is_blind: bool,
    /// Its caches hold every slot that was offered to it up to this revision. It is 0 during a list.
    pub(crate) filled: u64,
    /// It serves the slots that it was given up to this revision.
    pub(crate) opened: u64,
    /// It starts nothing new in the slots that it was told to drain up to this revision.
    pub(crate) drained: u64,
    /// Those of the draining slots in which a reconcile runs, or a write may still land.
    pub(crate) busy: SlotSet,
}

impl Report {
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
    pub(crate) fn serves(&self, slot: &Slot) -> bool {
        let has_stopped = |since| self.drained >= since;
        self.opened >= slot.epoch && !slot.draining_since().is_some_and(has_stopped)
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
