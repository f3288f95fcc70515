//! The assignment record: who owns each slot, and which slots are being handed over.
//!
//! The record alone gives ownership. It is JSON in an annotation of one Lease, and changes only by
//! compare-and-swap. `PROTOCOL.md` describes the stored format.

use std::fmt;
use std::str::FromStr;

use kinformer::sharding::ShardField;
use serde::{Deserialize, Serialize};

use crate::slots::{SLOTS, SlotSet};

/// The version of the stored format: of the record, and of the replicas' reports.
pub(crate) const VERSION: u32 = 1;

/// One membership of a replica. A replica that has lost its Lease joins again under a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct ReplicaId(pub(crate) u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) field: ShardField,
    /// Rises by one with each change. Epochs and the replicas' reports are counted in it.
    pub(crate) revision: u64,
    /// Always `SLOTS` long.
    pub(crate) slots: Vec<Slot>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Slot {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<ReplicaId>,
    /// The revision that gave the slot to its owner. It is reset to 0 some time after the owner has
    /// begun to serve it, so that adjacent slots merge into one stored range.
    pub(crate) epoch: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) transfer: Option<Transfer>,
    /// Its last owner, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) predecessor: Option<Predecessor>,
}

/// A planned hand-over. While it is only offered, the owner works on and the receiver fills its
/// caches. Once it is draining, the owner starts nothing new.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Transfer {
    pub(crate) to: ReplicaId,
    /// The revision at which the present phase began.
    pub(crate) since: u64,
    #[serde(rename = "draining")]
    pub(crate) is_draining: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Predecessor {
    pub(crate) id: ReplicaId,
    /// The revision at which it was told to drain. If it died first, a later one than it has seen.
    pub(crate) since: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    version: u32,
    field: String,
    revision: u64,
    /// `[start, end, state]`, in order and without a gap.
    ranges: Vec<(usize, usize, Slot)>,
}

impl Record {
    pub(crate) fn unassigned(field: ShardField) -> Self {
        Self {
            field,
            revision: 1,
            slots: vec![Slot::default(); SLOTS],
        }
    }

    /// The next revision, with nothing changed yet.
    pub(crate) fn next(&self) -> Self {
        Self {
            revision: self.revision + 1,
            ..self.clone()
        }
    }

    pub(crate) fn select(&self, is_wanted: impl Fn(&Slot) -> bool) -> SlotSet {
        (0..SLOTS).filter(|&i| is_wanted(&self.slots[i])).collect()
    }

    pub(crate) fn encode(&self) -> String {
        let mut end = 0;
        let ranges = self.slots.chunk_by(Slot::eq).map(|run| {
            end += run.len();
            (end - run.len(), end, run[0])
        });
        let stored = Stored {
            version: VERSION,
            field: field_name(self.field).into(),
            revision: self.revision,
            ranges: ranges.collect(),
        };
        serde_json::to_string(&stored).expect("it has no maps, and no serializer of ours fails")
    }

    /// The error completes the sentence "the record ...".
    pub(crate) fn decode(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        fn damaged(cause: impl fmt::Display) -> String {
            format!("is damaged: {}", cause.to_string().escape_debug())
        }

        let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
        if version > VERSION {
            return Err(format!(
                "has version {version}, and this program reads only up to {VERSION}"
            ));
        } else if version == 0 {
            return Err(damaged("there is no version 0"));
        }
        let stored: Stored = serde_json::from_str(text).map_err(damaged)?;
        let field = [ShardField::Uid, ShardField::Namespace]
            .into_iter()
            .find(|&field| field_name(field) == stored.field)
            .ok_or_else(|| damaged("its field is neither uid nor namespace"))?;
        if stored.revision == 0 || stored.revision > i64::MAX.unsigned_abs() {
            return Err(damaged("its revision is out of range"));
        }
        let mut slots = Vec::with_capacity(SLOTS);
        for (start, end, slot) in stored.ranges {
            if start != slots.len() || end <= start || end > SLOTS {
                return Err(damaged(format!("slot {} is not next", slots.len())));
            } else if !slot.is_possible_at(stored.revision) {
                return Err(damaged(format!("slot {start} has an impossible state")));
            }
            slots.resize(end, slot);
        }
        if slots.len() != SLOTS {
            return Err(damaged(format!("its ranges end at slot {}", slots.len())));
        }
        Ok(Self {
            field,
            revision: stored.revision,
            slots,
        })
    }
}

impl Slot {
    /// Who will own it once its transfer is done.
    pub(crate) fn destination(&self) -> Option<ReplicaId> {
        self.transfer.map(|transfer| transfer.to).or(self.owner)
    }

    /// The revision at which its owner was told to stop, if it was.
    pub(crate) fn draining_since(&self) -> Option<u64> {
        (self.transfer.filter(|transfer| transfer.is_draining)).map(|transfer| transfer.since)
    }

    /// Whether `id` owns it, or is to get it.
    pub(crate) fn concerns(&self, id: ReplicaId) -> bool {
        self.owner == Some(id) || self.destination() == Some(id)
    }

    fn is_possible_at(&self, revision: u64) -> bool {
        let is_possible = |transfer: Transfer| {
            (1..=revision).contains(&transfer.since)
                && self.owner.is_some_and(|owner| owner != transfer.to)
        };
        self.epoch <= revision && self.transfer.is_none_or(is_possible)
    }
}

pub(crate) fn field_name(field: ShardField) -> &'static str {
    match field {
        ShardField::Namespace => "namespace",
        _ => "uid",
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for ReplicaId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = u64::from_str_radix(text, 16).ok().map(Self);
        id.filter(|id| id.to_string() == text)
            .ok_or("a replica's id must be 16 lowercase hex digits")
    }
}

impl From<ReplicaId> for String {
    fn from(id: ReplicaId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for ReplicaId {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURE: &str = include_str!("../tests/fixtures/record-v1.json");

    #[test]
    fn version_1_opens_whole_and_is_written_back_alike() {
        let record = Record::decode(FIXTURE).unwrap();
        let [a, b] = [0xa, 0xb].map(ReplicaId);
        assert_eq!((record.field, record.revision), (ShardField::Uid, 7));
        assert_eq!(record.select(|s| s.owner == Some(a)).runs(), [0..600; 1]);
        assert_eq!(record.select(|s| s.concerns(b)).runs(), [400..1000; 1]);
        assert_eq!(record.select(|s| s.owner.is_none()).len(), 24);
        assert_eq!(record.slots[450].draining_since(), None);
        assert_eq!(record.slots[550].draining_since(), Some(6));
        let predecessor = Some(Predecessor { id: a, since: 4 });
        assert_eq!(record.slots[600].predecessor, predecessor);
        assert_eq!(record.slots[600].epoch, 5);
        assert_eq!(record.encode(), FIXTURE.replace([' ', '\n'], ""));
    }

    #[test]
    fn a_record_that_is_newer_or_damaged_is_refused_with_the_cause() {
        for (good, bad, cause) in [
            (
                r#""version": 1"#,
                r#""version": 2, "x": 0"#,
                "has version 2",
            ),
            (r#""version": 1"#, r#""version": 0"#, "no version 0"),
            (r#""version": 1,"#, "", "missing field `version`"),
            (r#""uid""#, r#""name""#, "neither uid nor namespace"),
            (r#""revision": 7"#, r#""revision": 6"#, "impossible state"),
            (
                r#""revision": 7"#,
                r#""revision": 18446744073709551615"#,
                "out of range",
            ),
            ("[400, 500", "[401, 500", "slot 400 is not next"),
            ("1024", "1023", "end at slot 1023"),
            ("1024", "99999999999", "slot 1000 is not next"),
            ("000000000000000a", "a", "16 lowercase hex digits"),
            (r#""draining""#, r#""drain\u001b""#, r"`drain\u{1b}`"),
        ] {
            let error = Record::decode(&FIXTURE.replace(good, bad)).unwrap_err();
            assert!(error.contains(cause), "{bad}: {error}");
        }
        let whole = FIXTURE.trim_end();
        assert!((0..whole.len()).all(|end| Record::decode(&whole[..end]).is_err()));
    }

    #[test]
    fn the_largest_record_fits_in_an_annotation() {
        let mut record = Record::unassigned(ShardField::Namespace);
        let since = 9_999_999_999;
        for (index, slot) in (0..).zip(&mut record.slots) {
            let (id, to, is_draining) = (ReplicaId(index), ReplicaId(index + 1), false);
            *slot = Slot {
                owner: Some(id),
                epoch: since,
                transfer: Some(Transfer {
                    to,
                    since,
                    is_draining,
                }),
                predecessor: Some(Predecessor { id, since }),
            };
        }
        assert!(record.encode().len() < 256 << 10);
    }
}
