//! Looks at the store in every state that another thread could find it in.

use std::future::poll_fn;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use kinformer::store::Index;
use kinformer::{Driver, Informer};
use parking_lot::Mutex;

use crate::world::{Map, World};

pub(crate) struct Reader {
    informer: Informer<Map>,
    world: Arc<World>,
    by_parity: Index<Map, u64>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    version: Option<u64>,
    falls: u64,
    complaint: Option<String>,
    /// The server has lied in a way that the cache can only find out later.
    is_deceived: bool,
    has_changed_scope: bool,
}

impl Reader {
    pub(crate) fn start(
        informer: &Informer<Map>,
        mut driver: Driver,
        world: &Arc<World>,
    ) -> Arc<Self> {
        let reader = Arc::new_cyclic(|this: &Weak<Self>| {
            // An index function runs in the middle of a batch or a relist, as another thread may.
            let this = this.clone();
            let by_parity = informer.store().index(move |map| {
                this.upgrade().inspect(|reader| reader.look());
                [map.count % 2]
            });
            Self {
                informer: informer.clone(),
                world: Arc::clone(world),
                by_parity,
                seen: Mutex::default(),
            }
        });
        let this = Arc::clone(&reader);
        tokio::spawn(poll_fn(move |cx| {
            let outcome = driver.poll_unpin(cx);
            this.look();
            outcome
        }));
        reader
    }

    pub(crate) fn version(&self) -> Option<u64> {
        let version = self.informer.store().last_store_sync_resource_version()?;
        Some(version.as_str().parse().unwrap())
    }

    /// The versions of one scope say nothing about the next one's.
    pub(crate) fn scope_changed(&self) {
        let seen = &mut *self.seen.lock();
        (seen.version, seen.falls, seen.has_changed_scope) = (None, 0, true);
    }

    pub(crate) fn set_deceived(&self, is_deceived: bool) {
        self.seen.lock().is_deceived = is_deceived;
    }

    /// Panics if anything that it has seen was wrong.
    pub(crate) fn assert_content(&self) {
        let seen = self.seen.lock();
        assert_eq!(seen.complaint, None);
        let reflectors = self.informer.stats().reflectors;
        let reported: u64 = reflectors.iter().map(|stats| stats.rewinds).sum();
        let possible = (self.world.restores() * reflectors.len()) as u64;
        assert!(
            seen.falls <= reported,
            "the version fell, and no rewind was reported"
        );
        assert!(
            reported <= possible,
            "the cache went back in time, and etcd did not"
        );
    }

    fn look(&self) {
        let (store, version) = (self.informer.store(), self.version());
        let seen = &mut *self.seen.lock();
        if version.is_some() {
            seen.falls += u64::from(version < std::mem::replace(&mut seen.version, version));
        }
        let odd = store.list().iter().filter(|map| map.count % 2 == 1).count();
        let problem = match version {
            _ if self.by_parity.get(&1).len() != odd => "the index differs from",
            _ if seen.is_deceived => return,
            Some(version)
                if !self
                    .world
                    .ever_had(store, &self.informer.scope().query(), version) =>
            {
                "the server never had"
            }
            None if seen.has_changed_scope => return,
            None if !store.has_synced()
                && !store.is_empty()
                && self.informer.query().selected_namespaces().is_none() =>
            {
                "a partial list is visible in"
            }
            _ => return,
        };
        (seen.complaint)
            .get_or_insert_with(|| format!("{problem} {:?} at {version:?}", store.list()));
    }
}
