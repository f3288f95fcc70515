//! Writes for owners, as a controller makes them. Once the `ConsistencyStore` calls an owner ready,
//! every cache must show its writes.

use std::sync::Arc;
use std::time::Duration;

use kinformer::Object;
use kinformer::store::{ConsistencyStore, Write};
use kinformer::watch::Key;
use kinformer_testkit::Quirk;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::reader::{Floor, Reader};
use crate::world::{NAMESPACES, World, Written, any_key};
use crate::{Run, past};

const RULE: &str = "an owner is ready, and the cache lacks its write";
const FOR_EVER: Duration = Duration::from_hours(1000);

pub(crate) struct Owners {
    consistency: ConsistencyStore,
    world: Arc<World>,
    readers: Vec<Arc<Reader>>,
    debts: Mutex<Vec<Debt>>,
}

/// A write that a cache must show once its owner is ready.
struct Debt {
    owner: Key,
    key: String,
    reader: Arc<Reader>,
    floor: Floor,
}

impl Owners {
    pub(crate) fn new(world: &Arc<World>, readers: &[Arc<Reader>]) -> Arc<Self> {
        let consistency = ConsistencyStore::new();
        for reader in readers {
            consistency.track(world.query.resource(), reader.informer.store());
        }
        Arc::new(Self {
            consistency,
            world: Arc::clone(world),
            readers: readers.into(),
            debts: Mutex::default(),
        })
    }

    /// The server's present state, for each reader.
    pub(crate) fn floors(&self) -> Vec<Floor> {
        self.readers.iter().map(|r| r.floor(RULE)).collect()
    }

    fn record(&self, owner: &Key, write: Write) {
        let resource = self.world.query.resource();
        (self.consistency.wrote_at(owner, "uid", resource, write)).unwrap();
    }

    fn owe(&self, owner: &Key, key: &str, reader: &Arc<Reader>, floor: Floor) {
        self.debts.lock().push(Debt {
            owner: owner.clone(),
            key: key.into(),
            reader: Arc::clone(reader),
            floor,
        });
    }

    /// Asks again after a refusal, as a controller would.
    async fn wait(self: Arc<Self>, owner: Key) {
        while (self.consistency.wait_ready(&owner, FOR_EVER).await).is_err() {
            sleep(Duration::from_secs(5)).await;
        }
        let debts = Vec::from_iter(self.debts.lock().extract_if(.., |debt| debt.owner == owner));
        for debt in debts {
            debt.reader.demand(Some(&debt.key), debt.floor);
        }
    }
}

impl Run {
    pub(crate) async fn write_for_an_owner(&mut self) -> String {
        let key = match self.rng.u8(..6) {
            0 => format!("{}/", self.rng.choice(NAMESPACES).unwrap()),
            _ => any_key(&mut self.rng),
        };
        let (namespace, name) = key.split_once('/').unwrap();
        let owner = Key::new(namespace, self.rng.choice(["a", "b"]).unwrap());
        if self.restored_at.is_none() && self.rng.u8(..5) == 0 {
            return self.write_without_an_answer(owner, &Key::new(namespace, name));
        }
        let written = self.world.write_to(&key, &mut self.rng);
        let (revision, floors) = (self.world.revision(), self.owners.floors());
        // The event may come before the answer.
        if self.rng.u8(..3) == 0 {
            sleep(Duration::from_millis(self.rng.u64(..50))).await;
        }
        let is_bare = !written.is_delete && self.rng.u8(..4) == 0;
        self.record(&owner, &written, is_bare, floors);
        format!("{revision}: for {owner} (bare: {is_bare}), {written}")
    }

    /// Records a write that was answered, and starts to wait for its owner.
    pub(crate) fn record(&mut self, owner: &Key, written: &Written, is_bare: bool, at: Vec<Floor>) {
        let mut answer = written.answer.clone();
        if self.kind == Some(Quirk::NoVersions) {
            answer["metadata"]["resourceVersion"] = "".into();
        }
        let answer = Object::<Value>::from_json(answer.to_string().as_bytes()).unwrap();
        let (header, version) = (answer.header(), answer.header().resource_version());
        let write = match (written.is_delete, is_bare) {
            (true, _) => Write::deletion(header.key(), header.uid(), Some(version)),
            (false, true) => version.into(),
            (false, false) => header.into(),
        };
        self.owners.record(owner, write);

        for (reader, floor) in self.readers.iter().zip(at) {
            let cached = past::contents(reader.informer.store()).remove(&written.key);
            // A write that the selectors leave out passes as soon as the cache lacks its uid.
            let is_left_out = reader.informer.scope().query().selects(header) == Some(false);
            let needs_only_absence = is_left_out && !is_bare && !written.is_delete;
            if !needs_only_absence || cached.is_some_and(|cached| *cached.uid == *header.uid()) {
                self.owners.owe(owner, &written.key, reader, floor);
            }
        }
        let wait = Arc::clone(&self.owners).wait(owner.clone());
        self.waits.add("wait_ready", wait);
    }

    /// The write lands at once, late or never. A restore ends the requests that wait.
    fn write_without_an_answer(&mut self, owner: Key, key: &Key) -> String {
        let limit = Duration::from_secs(self.rng.u64(1..35));
        let late = limit.mul_f64(self.rng.f64() * 0.9);
        let delay = (self
            .rng
            .choice([Some(Duration::ZERO), Some(late), Some(late), None]))
        .unwrap();
        (self.owners).record(&owner, Write::unknown(key, Instant::now() + limit));
        let step = format!("for {owner}, a write of {key} lands after {delay:?} of {limit:?}");

        let (owners, key, mut rng) = (Arc::clone(&self.owners), key.clone(), self.rng.fork());
        let (restores, sent, verbose) = (self.world.restores(), owners.floors(), self.verbose);
        (self.waits).add("wait_ready", Arc::clone(&owners).wait(owner.clone()));
        self.waits.add("wait_ready", async move {
            let Some(delay) = delay else { return };
            sleep(delay).await;
            if owners.world.restores() > restores {
                return;
            }
            let namespace = key.namespace().unwrap();
            let written = (owners.world).write_to(&format!("{namespace}/{}", key.name()), &mut rng);
            if verbose {
                println!("  {} lands: {written}", owners.world.revision());
            }
            // A cache that lacks the namespace is not waited for, even if it gains it later.
            for (reader, sent) in owners.readers.iter().zip(sent) {
                if reader.has_kept(namespace, sent) {
                    owners.owe(&owner, &written.key, reader, reader.floor(RULE));
                }
            }
            owners.wait(owner).await;
        });
        step
    }
}
