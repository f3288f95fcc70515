//! Counts changes and bytes: in all, and for each second of the last minute.

use std::collections::VecDeque;
use std::iter::Sum;

use super::Second;
use crate::text;

/// The seconds that rates and graphs cover.
pub(crate) const WINDOW: Second = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub(crate) changes: u64,
    /// The sum over the changes whose size is known.
    pub(crate) bytes: u64,
    /// The changes of which only the metadata was read.
    pub(crate) of_unknown_size: u64,
}

impl Amount {
    /// `None` if the size of no change is known.
    pub(crate) fn known_bytes(self) -> Option<u64> {
        (self.bytes > 0 || self.of_unknown_size == 0).then_some(self.bytes)
    }

    /// The bytes for each of `seconds`. It has `>` before it if some are unknown, or is `?` if all are.
    pub(crate) fn bytes_per(self, seconds: f64) -> String {
        let mark = if self.of_unknown_size > 0 { ">" } else { "" };
        match self.known_bytes() {
            Some(bytes) => format!("{mark}{}", text::bytes(bytes as f64 / seconds)),
            None => "?".into(),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Meter {
    total: Amount,
    /// Only the seconds in which something changed, since most objects change seldom. Oldest first.
    seconds: VecDeque<(Second, Amount)>,
}

impl Meter {
    pub(super) fn add(&mut self, bytes: Option<u64>, now: Second) {
        let write = Amount {
            changes: 1,
            bytes: bytes.unwrap_or(0),
            of_unknown_size: bytes.is_none().into(),
        };
        self.total = [self.total, write].into_iter().sum();
        while (self
            .seconds
            .pop_front_if(|(second, _)| age(*second, now) >= WINDOW))
        .is_some()
        {}
        match self.seconds.back_mut() {
            Some((second, amount)) if *second >= now => {
                *amount = [*amount, write].into_iter().sum()
            }
            _ => self.seconds.push_back((now, write)),
        }
    }

    pub(crate) fn total(&self) -> Amount {
        self.total
    }

    pub(crate) fn last_minute(&self, now: Second) -> Amount {
        self.recent(now).map(|(_, amount)| amount).sum()
    }

    /// The second of the last change.
    pub(super) fn latest(&self) -> Second {
        self.seconds.back().map_or(0, |&(second, _)| second)
    }

    /// The changes in each of `parts` equal parts of the last minute, oldest first.
    pub(crate) fn history(&self, now: Second, parts: usize) -> Vec<u64> {
        let mut history = vec![0; parts];
        for (age, amount) in self.recent(now) {
            let part = (WINDOW - 1 - age) as usize * parts / WINDOW as usize;
            if let Some(changes) = history.get_mut(part) {
                *changes += amount.changes;
            }
        }
        history
    }

    /// Each with its age.
    fn recent(&self, now: Second) -> impl Iterator<Item = (Second, Amount)> {
        let aged = (self.seconds.iter()).map(move |&(second, amount)| (age(second, now), amount));
        aged.filter(|&(age, _)| age < WINDOW)
    }
}

fn age(second: Second, now: Second) -> Second {
    now.saturating_sub(second)
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), |sum, amount| Self {
            changes: sum.changes + amount.changes,
            bytes: sum.bytes + amount.bytes,
            of_unknown_size: sum.of_unknown_size + amount.of_unknown_size,
        })
    }
}
