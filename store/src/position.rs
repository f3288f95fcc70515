//! The resource version that a partition has reached, against which `ConsistencyStore` checks
//! writes. Where versions cannot be compared, recent states of objects are kept as evidence
//! instead.

use std::cmp::Ordering;
use std::collections::VecDeque;

use kinformer_watch::{Header, ResourceVersion};

/// How many replaced states are kept. It is meant to cover the writes that are awaited at one time.
const MAX_FORMER_STATES: usize = 1024;

#[derive(Default)]
pub(crate) struct Position {
    /// The highest version applied. It is kept while `is_withdrawn`, so that a later list at a
    /// lower version is still recognised as a rewind.
    highest: Option<ResourceVersion>,
    /// The reflector has sent an empty version, which means that the cache is at no known version.
    is_withdrawn: bool,
    /// Whether the version is withdrawn or is not a number, so that no write can be compared with
    /// it.
    is_unordered: bool,
    /// Kept only while `is_unordered`: the most recently replaced states, each with whether its
    /// object was deleted. Without versions, the only evidence of a write is the written state
    /// itself, which may have been replaced again before anyone checks.
    former: VecDeque<(Header, bool)>,
}

impl Position {
    pub(crate) fn version(&self) -> Option<&ResourceVersion> {
        self.highest.as_ref().filter(|_| !self.is_withdrawn)
    }

    pub(crate) fn is_unordered(&self) -> bool {
        self.is_unordered
    }

    pub(crate) fn former_states(&self) -> impl Iterator<Item = &(Header, bool)> {
        self.former.iter()
    }

    /// Records that an object changed at this version.
    pub(crate) fn advance(&mut self, version: ResourceVersion) {
        match self.order_of(&version) {
            Some(Ordering::Greater) => self.highest = Some(version),
            Some(_) => {}
            None => self.set(version, self.is_withdrawn),
        }
    }

    /// Records a bookmark's version. An empty one withdraws the version.
    pub(crate) fn progress(&mut self, version: ResourceVersion) {
        let highest =
            (self.highest.clone()).filter(|_| self.order_of(&version) == Some(Ordering::Less));
        self.set(highest.unwrap_or(version), false);
    }

    /// Records a list's version. Returns whether it is lower than the last, which means a rewind.
    pub(crate) fn restart(&mut self, version: ResourceVersion) -> bool {
        let is_rewind = self.order_of(&version) == Some(Ordering::Less);
        self.set(version, false);
        is_rewind
    }

    /// Remembers a state that was replaced or deleted, if versions cannot be compared.
    pub(crate) fn retire(&mut self, state: &Header, is_gone: bool) {
        if self.is_unordered {
            if self.former.len() == MAX_FORMER_STATES {
                self.former.pop_front();
            }
            self.former.push_back((state.clone(), is_gone));
        }
    }

    fn set(&mut self, version: ResourceVersion, is_withdrawn: bool) {
        self.is_withdrawn = is_withdrawn || version.as_str().is_empty();
        self.is_unordered = self.is_withdrawn || version.compare(&version).is_none();
        if !version.as_str().is_empty() {
            self.highest = Some(version);
        }
        if !self.is_unordered {
            self.former = VecDeque::new();
        }
    }

    fn order_of(&self, version: &ResourceVersion) -> Option<Ordering> {
        version.compare(self.highest.as_ref()?)
    }
}
