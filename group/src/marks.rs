//! How far a replica's writes went, for each resource.
//!
//! A replica that takes slots over waits until its caches have reached the giver's marks. That
//! usually takes milliseconds, where a new list would leave the slots unserved for seconds.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kinformer::watch::{Goal, Resource, ResourceVersion};
use serde::{Deserialize, Serialize};

use crate::slots::SlotSet;

/// Bounds a report. Writes to further resources are all noted under [`ANY`].
const MAX_RESOURCES: usize = 64;
/// Stands for every resource.
pub(crate) const ANY: &str = "*";

/// What a report says of one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Mark {
    /// The highest version that a write was answered with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    /// The time since the last write whose version is unknown, such as most deletions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unversioned_age_ms: Option<u64>,
}

/// By [`resource_name`].
pub(crate) type Marks = BTreeMap<String, Mark>;

/// The writes that this replica has made, by [`resource_name`] and by the slot whose work they were.
#[derive(Debug, Default)]
pub(crate) struct WriteLog(BTreeMap<String, BTreeMap<usize, Written>>);

#[derive(Debug, Default)]
struct Written {
    highest: Option<ResourceVersion>,
    /// When the last write landed whose version is unknown, or cannot be compared.
    unversioned: Option<Instant>,
}

/// By [`resource_name`]. A resource that is absent needs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Goals(BTreeMap<String, Goal>);

/// Such as `deployments.apps`. All API versions of a resource share their resource versions.
pub(crate) fn resource_name(resource: &Resource) -> String {
    match resource.group() {
        "" => resource.plural().to_owned(),
        group => format!("{}.{group}", resource.plural()),
    }
}

impl WriteLog {
    /// Notes a write that has taken effect by `landed`, if it ever does.
    pub(crate) fn note(
        &mut self,
        slot: usize,
        name: &str,
        version: Option<&ResourceVersion>,
        landed: Instant,
    ) {
        let (name, version) = match self.0.contains_key(name) || self.0.len() < MAX_RESOURCES {
            true => (name, version),
            false => (ANY, None),
        };
        let slots = self.0.entry(name.to_owned()).or_default();
        slots.entry(slot).or_default().add(version, landed);
    }

    /// The marks of the writes in these slots.
    pub(crate) fn marks(&self, slots: &SlotSet, now: Instant) -> Marks {
        let age = |at: Instant| now.saturating_duration_since(at).as_millis() as u64;
        let marks = self.0.iter().filter_map(|(name, by_slot)| {
            let mut sum = Written::default();
            for (_, written) in by_slot.iter().filter(|(slot, _)| slots.contains(**slot)) {
                (written.highest.iter()).for_each(|version| sum.add(Some(version), now));
                sum.unversioned = sum.unversioned.max(written.unversioned);
            }
            let mark = Mark {
                version: sum.highest.map(|version| version.as_str().to_owned()),
                unversioned_age_ms: sum.unversioned.map(age),
            };
            (mark != Mark::default()).then(|| (name.clone(), mark))
        });
        marks.collect()
    }
}

impl Written {
    fn add(&mut self, version: Option<&ResourceVersion>, landed: Instant) {
        match version.and_then(|new| new.compare(self.highest.as_ref().unwrap_or(new))) {
            Some(Ordering::Less) => {}
            Some(_) => self.highest = version.cloned(),
            None => self.unversioned = self.unversioned.max(Some(landed)),
        }
    }
}

impl Goals {
    /// The server's present state, of every resource.
    pub(crate) fn present() -> Self {
        Self(BTreeMap::from([(ANY.to_owned(), Goal::Present)]))
    }

    /// Adds what a giver wrote. Our caches are known to hold all that was written before
    /// `fresh_for` ago.
    pub(crate) fn add(&mut self, marks: &Marks, fresh_for: Duration) {
        for (name, mark) in marks {
            // The age comes from another machine's clock, which is trusted to a factor of two.
            let is_recent = |age: u64| Duration::from_millis(age / 2) <= fresh_for;
            let goal = match (
                mark.version.as_deref().map(ResourceVersion::from),
                self.0.get(name),
            ) {
                _ if mark.unversioned_age_ms.is_some_and(is_recent) => Goal::Present,
                (None, _) | (_, Some(Goal::Present)) => continue,
                (Some(new), None) => Goal::Version(new),
                (Some(new), Some(Goal::Version(old))) if let Some(order) = new.compare(old) => {
                    Goal::Version(if order.is_gt() { new } else { old.clone() })
                }
                _ => Goal::Present,
            };
            self.0.insert(name.clone(), goal);
        }
    }

    pub(crate) fn of(&self, name: &str) -> Option<&Goal> {
        self.0.get(ANY).or_else(|| self.0.get(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn goals_cover_every_write_that_the_caches_may_lack() {
        let (mut log, start) = (WriteLog::default(), Instant::now());
        for (slot, version) in [(0, "9"), (1, "10"), (1, "8"), (2, "11")] {
            log.note(slot, "pods", Some(&version.into()), start);
        }
        log.note(0, "secrets", None, start);
        log.note(1, "widgets", Some(&"opaque".into()), start);
        let goals = |log: &WriteLog, fresh_for| {
            let mut goals = Goals::default();
            let marks = log.marks(&(0..2).collect(), start + Duration::from_secs(10));
            goals.add(&marks, Duration::from_secs(fresh_for));
            ["pods", "secrets", "widgets", "nodes"].map(|name| goals.of(name).cloned())
        };
        let (ten, present) = (Some(Goal::Version("10".into())), Some(Goal::Present));
        assert_eq!(goals(&log, 1), [ten.clone(), None, None, None]);
        assert_eq!(
            goals(&log, 6),
            [ten, present.clone(), present.clone(), None]
        );

        (0..1000).for_each(|n| log.note(0, &format!("r{n}"), Some(&"1".into()), start));
        assert_eq!(log.marks(&(0..2).collect(), start).len(), MAX_RESOURCES + 1);
        assert!(goals(&log, 6).iter().all(|goal| *goal == present));
    }
}
