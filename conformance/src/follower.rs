//! An informer under test, with a subscriber that checks every event.

use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use kinformer::client::Config;
use kinformer::watch::Cacheable;
use kinformer::{Client, Driver, Event, Informer, Object, Query, Subscription, reflector};
use tokio::task::JoinSet;
use tokio::task::coop::unconstrained;

use crate::Versions;

/// Longer than a dead connection takes to notice, plus the longest backoff, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(150);

/// A running informer. Dropping it stops the informer.
#[derive(Debug)]
pub struct Follower<T> {
    /// The informer.
    pub informer: Informer<T>,
    events: Subscription<T>,
    /// What the events so far add up to.
    sum: Versions,
    synced: bool,
    _driver: JoinSet<Result<(), kinformer::Error>>,
}

impl<T: Send + Sync + 'static> Follower<T> {
    /// Starts an informer.
    pub fn start(client: &Client, query: Query) -> Self
    where
        T: Cacheable,
    {
        Self::drive(Informer::new(client, query))
    }

    /// Starts an informer that was made elsewhere.
    pub fn drive((informer, driver): (Informer<T>, Driver)) -> Self {
        let events = informer.subscribe();
        Self {
            informer,
            events,
            sum: Versions::new(),
            synced: false,
            _driver: JoinSet::from_iter([driver]),
        }
    }

    /// What the cache holds.
    pub fn versions(&self) -> Versions {
        self.informer.store().list().iter().map(entry).collect()
    }

    /// The counters of the first reflector.
    pub fn stats(&self) -> reflector::Stats {
        self.informer.stats().reflectors.remove(0)
    }

    /// Checks and returns the events that are waiting.
    pub fn read_events(&mut self) -> Vec<Event<T>> {
        let next = || unconstrained(self.events.next()).now_or_never().flatten();
        let events: Vec<_> = std::iter::from_fn(next).collect();
        events.iter().for_each(|event| self.add(event));
        events
    }

    /// Waits until the cache holds `expected`, and the events add up to it. Returns the new events.
    pub async fn reach(&mut self, expected: &Versions) -> Vec<Event<T>> {
        let mut events = Vec::new();
        let is_there = |this: &mut Self| {
            events.append(&mut this.read_events());
            this.synced && this.sum == *expected && this.versions() == *expected
        };
        if !self.poll(is_there).await {
            let stats = self.informer.stats();
            assert_eq!(self.versions(), *expected, "the cache is wrong: {stats:?}");
            assert_eq!(self.sum, *expected, "the events are wrong: {stats:?}");
            panic!("Synced did not come: {stats:?}");
        }
        events
    }

    /// Waits until the first reflector's counters are as wanted.
    pub async fn wait_for(&mut self, wanted: impl Fn(&reflector::Stats) -> bool) {
        let came = self.poll(|this| wanted(&this.stats())).await;
        assert!(came, "waited in vain: {:?}", self.informer.stats());
    }

    async fn poll(&mut self, mut holds: impl FnMut(&mut Self) -> bool) -> bool {
        let start = Instant::now();
        while !holds(self) {
            if start.elapsed() > PATIENCE {
                return false;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        true
    }

    fn add(&mut self, event: &Event<T>) {
        match event {
            Event::Added(object) => {
                let (key, version) = entry(object);
                assert_eq!(self.sum.insert(key, version), None, "{object:?} came twice");
            }
            Event::Updated { old, new } => {
                let (key, version) = entry(new);
                assert_eq!(old.header().uid(), new.header().uid());
                assert_eq!(self.sum.insert(key, version), Some(entry(old).1));
            }
            Event::Deleted { object, .. } => {
                let (key, (uid, _)) = entry(object);
                assert_eq!(self.sum.remove(&key).map(|known| known.0), Some(uid));
            }
            Event::Synced => assert!(!std::mem::replace(&mut self.synced, true)),
            _ => panic!("no other event was asked for"),
        }
    }
}

/// The client under test, for a kubeconfig file.
pub fn client(kubeconfig: &Path) -> Client {
    let config = Config::from_kubeconfig(Some(kubeconfig), None);
    config.and_then(Client::new).expect("read the kubeconfig")
}

fn entry<T>(object: &Object<T>) -> (String, (String, String)) {
    let header = object.header();
    let version = (header.uid().into(), header.resource_version().to_string());
    (object.key().to_string(), version)
}
