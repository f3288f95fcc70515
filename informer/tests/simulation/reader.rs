//! Looks at a store in every state that another thread could find it in.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use kinformer::store::Index;
use kinformer::watch::{CacheState, CacheStatus};
use kinformer::{Client, Informer, Query};
use kinformer_testkit::Quirk;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::past::{self, Moment, Objects, Past};
use crate::world::{Map, World};

pub(crate) struct Reader {
    pub(crate) informer: Informer<Map>,
    world: Arc<World>,
    by_parity: Index<Map, u64>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Every scope so far. The store may hold those from `settled` on.
    scopes: Vec<Query>,
    settled: usize,
    /// The history and the version of each watch of the present scope.
    versions: BTreeMap<String, (u64, u64)>,
    floors: BTreeMap<String, Floor>,
    complaint: Option<String>,
    /// The store as it was after the driver's last poll, unless an object has been put since.
    outline: Option<Outline>,
    /// The server has lied in a way that the cache can only find out later.
    is_deceived: bool,
}

/// Whether the scope is settled, how many objects fit and do not, and each watch's version.
type Outline = (bool, usize, usize, Vec<Option<u64>>);

/// The earliest state of an object that the cache may still show.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Floor {
    pub(crate) moment: Moment,
    /// The scope at that time. An earlier one is no reason to lack the object.
    scope: usize,
    /// The complaint, if it shows an earlier one.
    rule: &'static str,
}

const GOES_BACK: &str = "an object went back in time";

impl Reader {
    pub(crate) fn start(client: &Client, world: &Arc<World>) -> Arc<Self> {
        let (informer, mut driver) = Informer::<Map>::new(client, world.query.clone());
        let reader = Arc::new_cyclic(|this: &Weak<Self>| {
            // An index function runs in the middle of a batch or a relist, as another thread may.
            let this = this.clone();
            let by_parity = informer.store().index(move |map| {
                if let Some(reader) = this.upgrade() {
                    reader.look();
                    reader.seen.lock().outline = None;
                }
                [map.count % 2]
            });
            let nothing = world.query.clone().namespaces([""; 0]);
            Self {
                informer,
                world: Arc::clone(world),
                by_parity,
                seen: Mutex::new(Seen {
                    scopes: vec![nothing, world.query.clone()],
                    ..Seen::default()
                }),
            }
        });
        let this = Arc::clone(&reader);
        tokio::spawn(poll_fn(move |cx| {
            let outcome = driver.poll_unpin(cx);
            this.look_if_changed();
            outcome
        }));
        reader
    }

    /// The versions of one scope say nothing about the next one's.
    pub(crate) fn scope_changed(&self) {
        let seen = &mut *self.seen.lock();
        seen.scopes.push(self.informer.scope().query());
        seen.versions.clear();
        seen.outline = None;
    }

    pub(crate) fn set_deceived(&self, is_deceived: bool) {
        self.seen.lock().is_deceived = is_deceived;
    }

    /// The server's present state, to be [demanded](Self::demand) later.
    pub(crate) fn floor(&self, rule: &'static str) -> Floor {
        Floor {
            moment: self.world.past.lock().now(),
            scope: self.seen.lock().scopes.len() - 1,
            rule,
        }
    }

    /// Whether every scope since `floor` has had a namespace.
    pub(crate) fn has_kept(&self, namespace: &str, floor: Floor) -> bool {
        self.seen.lock().has_kept(namespace, floor)
    }

    /// From now on the cache must show `key`, or every key, as at `floor` or later. That lapses if a
    /// restore has lost that state, or the namespace has left the scope.
    pub(crate) fn demand(&self, key: Option<&str>, floor: Floor) {
        {
            let (past, seen) = (self.world.past.lock(), &mut *self.seen.lock());
            if !past.history().contains(&floor.moment) {
                return;
            }
            for key in (past.keys.iter()).filter(|own| key.is_none_or(|key| key == *own)) {
                if !seen.has_kept(key.split_once('/').unwrap().0, floor) {
                    continue;
                }
                // Without versions, the late events of an object that came and went look new.
                // That holds too if its name has passed to an object of another shard.
                let is_left_out = |at| past.is_left_out(key, at, seen.scopes.last().unwrap());
                if self.world.kind == Some(Quirk::NoVersions)
                    && (!past.has_had_since(key, floor.moment)
                        || (floor.moment..=past.now()).any(is_left_out))
                {
                    continue;
                }
                let old = seen.floors.entry(key.clone()).or_insert(floor);
                if (floor.moment, floor.scope) > (old.moment, old.scope) {
                    *old = floor;
                }
            }
        }
        self.look();
    }

    /// Whether each watch has listed since a restore, or is still well ahead of the server.
    pub(crate) fn will_notice_a_restore(&self, at: Instant) -> bool {
        let will_notice = |status: &CacheStatus| {
            status.current_at > Some(at.into_std())
                || version(status).is_some_and(|version| version > self.world.revision() + 1)
        };
        let statuses = self.informer.store().monitor().statuses();
        is_settled(&self.informer) && statuses.iter().all(|(_, status)| will_notice(status))
    }

    pub(crate) fn print(&self) {
        let cached = past::contents(self.informer.store());
        println!("    {}", self.describe(&cached));
    }

    fn describe(&self, cached: &Objects) -> String {
        let statuses = self.informer.store().monitor().statuses().into_iter();
        let statuses = statuses.map(|(_, status)| format!("{status} (history {})", status.history));
        let cached = cached
            .iter()
            .map(|(key, stored)| format!("{key}@{}", stored.version.unwrap_or(0)));
        let all = Vec::from_iter(cached.chain(statuses)).join(", ");
        format!("{}: {all}", self.informer.status().state)
    }

    pub(crate) fn assert_no_complaint(&self) {
        assert_eq!(self.seen.lock().complaint, None);
    }

    /// Panics if anything that it has seen was wrong.
    pub(crate) fn assert_content(&self) {
        self.assert_no_complaint();
        let reflectors = self.informer.stats().reflectors;
        let reported: u64 = reflectors.iter().map(|stats| stats.rewinds).sum();
        let possible = (self.world.restores() * reflectors.len()) as u64;
        assert!(
            reported <= possible,
            "the cache went back in time, and etcd did not"
        );
    }

    /// Most polls of the driver change nothing, and a look is slow.
    fn look_if_changed(&self) {
        let (store, is_settled) = (self.informer.store(), is_settled(&self.informer));
        let versions = store.monitor().statuses().into_iter();
        let versions = versions.map(|(_, status)| version(&status)).collect();
        let outline = Some((is_settled, store.len(), store.undecodable_count(), versions));
        if self.seen.lock().outline != outline {
            self.look();
            self.seen.lock().outline = outline;
        }
    }

    fn look(&self) {
        let (past, seen) = (self.world.past.lock(), &mut *self.seen.lock());
        if is_settled(&self.informer) {
            seen.settled = seen.scopes.len() - 1;
        }
        let cached = past::contents(self.informer.store());
        let verdict = (self.check_index())
            .and_then(|()| self.check_versions(&cached, &past, seen))
            .and_then(|()| match self.world.kind {
                // Such a list cannot show that an event is older than it, so a late watch may still
                // bring an object that came and went before.
                Some(Quirk::NoListVersion) => Ok(()),
                _ => seen.check_floors(&cached, &past),
            });
        if let (Err(problem), None) = (verdict, &seen.complaint) {
            seen.complaint = Some(format!("{problem}; {}", self.describe(&cached)));
        }
    }

    fn check_index(&self) -> Result<(), String> {
        let objects = self.informer.store().list();
        let odd = objects.iter().filter(|map| map.count % 2 == 1).count();
        require(self.by_parity.get(&1).len() == odd, "the index is wrong")
    }

    fn check_versions(&self, cached: &Objects, past: &Past, seen: &mut Seen) -> Result<(), String> {
        let (store, scopes) = (self.informer.store(), &seen.scopes[seen.settled..]);
        let is_in_scope = |(key, stored): (&String, &past::Stored)| {
            scopes.iter().any(|scope| scope.covers(key, &stored.uid))
        };
        require(cached.iter().all(is_in_scope), "an object is out of scope")?;
        for (namespace, status) in store.monitor().statuses() {
            let namespace = namespace.as_deref().unwrap_or_default();
            let is_empty = || cached.keys().all(|key| !key.starts_with(namespace));
            let is_first = seen.scopes.len() == 2 && status.state == CacheState::Listing;
            require(!is_first || is_empty(), "a partial list is visible")?;
            let Some(version) = version(&status) else {
                continue;
            };
            let may_be_later = self.world.kind == Some(Quirk::DeletesKeepVersion);
            let had = |scope| past.had(cached, (scope, namespace), version, may_be_later);
            let is_right = seen.is_deceived || scopes.iter().any(had);
            require(is_right, "the server never had this at that version")?;
            if scopes.len() == 1 {
                let new = (status.history, version);
                let old = seen.versions.insert(namespace.into(), new);
                require(old <= Some(new), "the version fell within one history")?;
            }
        }
        Ok(())
    }
}

impl Seen {
    fn has_kept(&self, namespace: &str, floor: Floor) -> bool {
        self.scopes[floor.scope..].iter().all(|scope| {
            (scope.selected_namespaces()).is_none_or(|mut all| all.any(|own| own == namespace))
        })
    }

    /// Each floor rises to what the cache shows, so no object may ever go back. A restore makes a later
    /// state, like any write.
    fn check_floors(&mut self, cached: &Objects, past: &Past) -> Result<(), String> {
        for key in &past.keys {
            if !self.floors.contains_key(key) {
                let (moment, scope, rule) = (0, 0, GOES_BACK);
                (self.floors).insert(
                    key.clone(),
                    Floor {
                        moment,
                        scope,
                        rule,
                    },
                );
            }
            let floor = self.floors.get_mut(key).unwrap();
            let scopes = &self.scopes[self.settled.max(floor.scope)..];
            // An object of the old shard sets no floor for an earlier one of its name in the new shard.
            let is_changing = self.settled + 1 < self.scopes.len();
            let wanted = self.scopes.last().unwrap();
            let is_leaving = |at| is_changing && past.is_left_out(key, at, wanted);
            if is_leaving(floor.moment) {
                floor.moment = 0;
                continue;
            }
            let shown = past.first_with(key, cached.get(key), scopes, floor.moment);
            let shown = shown.ok_or_else(|| format!("{} ({key}, {})", floor.rule, floor.moment))?;
            if shown > floor.moment && !is_leaving(shown) {
                floor.moment = shown;
                floor.rule = GOES_BACK;
            }
        }
        Ok(())
    }
}

/// Whether the store holds the scope that is wanted.
fn is_settled(informer: &Informer<Map>) -> bool {
    informer.status().state < CacheState::Refused
}

fn version(status: &CacheStatus) -> Option<u64> {
    Some(status.version.as_ref()?.as_str().parse().unwrap())
}

fn require(is_met: bool, problem: &str) -> Result<(), String> {
    is_met.then_some(()).ok_or_else(|| problem.into())
}
