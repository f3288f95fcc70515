//! Every state that the server has had, and how a cache compares with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kinformer::Query;
use kinformer::store::Store;
use kinformer::watch::Header;

use crate::world::Map;

/// The place of a state among all that the server has had. Unlike a revision, it also rises at a
/// restore.
pub(crate) type Moment = usize;

/// Objects by key.
pub(crate) type Objects = BTreeMap<String, Stored>;

#[derive(Default)]
pub(crate) struct Past {
    states: Vec<State>,
    /// One history from the start, and one more for each restore of etcd.
    histories: Vec<Vec<Moment>>,
    /// Every key that has had the selected labels.
    pub(crate) keys: BTreeSet<String>,
}

/// What has the selected labels, in any scope. An expiry makes several states with one revision.
struct State {
    revision: u64,
    objects: Arc<Objects>,
}

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub(crate) uid: Arc<str>,
    pub(crate) version: Option<u64>,
    /// `None` if the object does not fit `Map`.
    pub(crate) count: Option<u64>,
}

impl Past {
    pub(crate) fn new() -> Self {
        let mut past = Self::default();
        past.restore(Vec::new(), 0);
        past
    }

    pub(crate) fn now(&self) -> Moment {
        self.states.len() - 1
    }

    pub(crate) fn objects(&self) -> &Objects {
        &self.states[self.now()].objects
    }

    pub(crate) fn history(&self) -> &Vec<Moment> {
        self.histories.last().unwrap()
    }

    pub(crate) fn restores(&self) -> usize {
        self.histories.len() - 1
    }

    pub(crate) fn record(&mut self, revision: u64, key: &str, stored: Option<Stored>) {
        let mut objects = self.objects().clone();
        objects.remove(key);
        if let Some(stored) = stored {
            self.keys.insert(key.into());
            objects.insert(key.into(), stored);
        }
        self.push(revision, Arc::new(objects));
    }

    pub(crate) fn restore(&mut self, history: Vec<Moment>, revision: u64) {
        let objects = history
            .last()
            .map(|&at| Arc::clone(&self.states[at].objects));
        self.histories.push(history);
        self.push(revision, objects.unwrap_or_default());
    }

    /// The moment at which the present history reached `version`.
    pub(crate) fn moment_of(&self, version: u64) -> Moment {
        self.history()[*self.at(self.history(), version).start()]
    }

    /// Whether a namespace of `cached`, or with `""` all, is as the server had it at `version`, or if
    /// `may_be_later` at some time since.
    pub(crate) fn had(
        &self,
        cached: &Objects,
        (scope, namespace): (&Query, &str),
        version: u64,
        may_be_later: bool,
    ) -> bool {
        self.histories.iter().any(|history| {
            let at = self.at(history, version);
            let moments = match may_be_later {
                true => &history[*at.start()..],
                false => &history[at],
            };
            (moments.iter()).any(|&at| is(cached, &self.states[at].objects, scope, namespace))
        })
    }

    /// The first moment, from `earliest` on, at which a cache of one of `scopes` could have shown this
    /// under `key`.
    pub(crate) fn first_with(
        &self,
        key: &str,
        cached: Option<&Stored>,
        scopes: &[Query],
        earliest: Moment,
    ) -> Option<Moment> {
        (earliest..self.states.len()).find(|&at| match (cached, self.states[at].objects.get(key)) {
            (Some(cached), Some(stored)) => cached.is(stored),
            (None, Some(stored)) => scopes.iter().any(|scope| !scope.covers(key, &stored.uid)),
            (cached, None) => cached.is_none(),
        })
    }

    pub(crate) fn has_had_since(&self, key: &str, at: Moment) -> bool {
        (self.states[at..].iter()).all(|state| state.objects.contains_key(key))
    }

    /// Whether `key` had an object at a moment that `scope` leaves out.
    pub(crate) fn is_left_out(&self, key: &str, at: Moment, scope: &Query) -> bool {
        (self.states[at].objects.get(key)).is_some_and(|stored| !scope.covers(key, &stored.uid))
    }

    /// The places in `history` that a cache at `version` may show. It has that version from the first
    /// of an expiry's deletions on.
    fn at(&self, history: &[Moment], version: u64) -> std::ops::RangeInclusive<usize> {
        let before = |end| history.partition_point(|&at| self.states[at].revision < end);
        let last = before(version + 1) - 1;
        before(version).min(last)..=last
    }

    fn push(&mut self, revision: u64, objects: Arc<Objects>) {
        self.histories.last_mut().unwrap().push(self.states.len());
        self.states.push(State { revision, objects });
    }
}

impl Stored {
    /// Whether this cached object is `stored`. Some servers give no versions.
    fn is(&self, stored: &Self) -> bool {
        (&self.uid, self.count) == (&stored.uid, stored.count)
            && self.version.is_none_or(|_| self.version == stored.version)
    }
}

/// What a store shows. An object that does not fit must be named, and may also be cached in an earlier
/// state of the same uid.
pub(crate) fn contents(store: &Store<Map>) -> Objects {
    let entry = |header: &Header, count| {
        let stored = Stored {
            uid: header.uid().into(),
            version: header.resource_version().as_str().parse().ok(),
            count,
        };
        (header.key().to_string(), stored)
    };
    let good = store.list().into_iter();
    let mut objects = Objects::from_iter(good.map(|map| entry(map.header(), Some(map.count))));
    for bad in store.undecodable() {
        let (key, stored) = entry(bad.header(), None);
        let last_good = objects.insert(key, stored);
        assert!(last_good.is_none_or(|good| *good.uid == *bad.header().uid()));
    }
    objects
}

/// Whether `cached` is what `scope` selects of `served`, in the keys that start with `prefix`.
pub(crate) fn is(cached: &Objects, served: &Objects, scope: &Query, prefix: &str) -> bool {
    let mut cached = cached.iter().filter(|(key, _)| key.starts_with(prefix));
    let mut served = (served.iter())
        .filter(|(key, stored)| key.starts_with(prefix) && scope.covers(*key, &stored.uid));
    served.all(|(key, stored)| {
        cached
            .next()
            .is_some_and(|own| own.0 == key && own.1.is(stored))
    }) && cached.next().is_none()
}
