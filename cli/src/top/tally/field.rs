//! The history of one field of one object, and the rule for what counts as a fight.
//!
//! A write *flips* a field if it brings back one of its last few values. So a counter or a timestamp
//! never flips, however many managers write it. A flip is *contested* if it undoes the write of
//! another manager. One or two are normal, as when a controller reverts a person's edit.

use super::bounded::Ranked;
use super::{FieldWrite, Managers, Mark, Second};
use crate::diff::Fingerprint;
use crate::name::Name;

/// The values that are remembered: enough for a fight among several managers.
const REMEMBERED_VALUES: usize = 4;
/// The flips that earn a mark, and the contested ones that make a fight.
const THRESHOLD: u32 = 3;
/// How long a field must rest for its flips to be over. Some controllers undo drift every ten minutes.
const QUIET_PERIOD: Second = 15 * 60;

#[derive(Clone, Default)]
pub(crate) struct Field {
    pub(crate) changes: u64,
    pub(crate) managers: Managers,
    changed_at: Second,
    streak: Streak,
    mark_times: MarkTimes,
}

#[derive(Clone, Default)]
struct Streak {
    /// Oldest first.
    values: Vec<Fingerprint>,
    last_writer: Option<Name>,
    flips: u32,
    contested: u32,
    flipped_at: Second,
}

/// When something last flipped, and when it was last fought over.
#[derive(Clone, Default)]
pub(super) struct MarkTimes {
    flips: Option<Second>,
    fight: Option<Second>,
}

impl Field {
    /// Returns the mark that this write earns.
    pub(super) fn record(&mut self, write: &FieldWrite, now: Second) -> Option<Mark> {
        self.changes += 1;
        self.changed_at = now;
        write
            .writer
            .iter()
            .for_each(|writer| self.managers.add(writer));
        let mark = self.streak.extend(write, now);
        self.mark_times.add(mark, now);
        mark
    }

    pub(super) fn start_over(&mut self) {
        self.streak = Streak::default();
    }

    /// With `now`, flips and fights that are over are left out.
    pub(crate) fn mark(&self, now: Option<Second>) -> Option<Mark> {
        self.mark_times.mark(now)
    }
}

impl Streak {
    fn extend(&mut self, write: &FieldWrite, now: Second) -> Option<Mark> {
        let previous_writer = std::mem::replace(&mut self.last_writer, write.writer.clone());
        let (old, new) = write.values?;
        if now.saturating_sub(self.flipped_at) > QUIET_PERIOD {
            self.flips = 0;
            self.contested = 0;
        }
        if self.values.last() != Some(&old) {
            self.values.push(old);
        }
        self.values
            .drain(..self.values.len().saturating_sub(REMEMBERED_VALUES));
        if self.values.contains(&new) {
            let writers = previous_writer.as_ref().zip(write.writer.as_ref());
            let is_contested = writers.is_some_and(|(previous, writer)| previous != writer);
            self.flips = self.flips.saturating_add(1);
            self.contested = self.contested.saturating_add(is_contested.into());
            self.flipped_at = now;
        }
        self.values.push(new);
        match (self.contested, self.flips) {
            (THRESHOLD.., _) => Some(Mark::Fight),
            (_, THRESHOLD..) => Some(Mark::Flips),
            _ => None,
        }
    }
}

impl MarkTimes {
    pub(super) fn add(&mut self, mark: Option<Mark>, now: Second) {
        match mark {
            Some(Mark::Fight) => self.fight = Some(now),
            Some(Mark::Flips) => self.flips = Some(now),
            Some(Mark::NoOp) | None => {}
        }
    }

    pub(super) fn mark(&self, now: Option<Second>) -> Option<Mark> {
        let is_current =
            |at: &Second| now.is_none_or(|now| now.saturating_sub(*at) <= QUIET_PERIOD);
        let fight = self.fight.filter(is_current).map(|_| Mark::Fight);
        fight.or(self.flips.filter(is_current).map(|_| Mark::Flips))
    }
}

impl Ranked for Field {
    fn has_fight(&self) -> bool {
        self.mark(None) == Some(Mark::Fight)
    }

    fn total(&self) -> u64 {
        self.changes
    }

    fn lately(&self, _: Second) -> (u64, Second) {
        (0, self.changed_at)
    }
}
