//! Slow consumers, which check each thing that they are told.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kinformer::queue::{Delta, DeltaFifo};
use kinformer::reflector::{Monitor, Reflector};
use kinformer::store::Store;
use kinformer::watch::Key;
use kinformer::{Client, Event, Informer, Object, Query};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::world::Map;

pub(crate) struct Subscriber {
    sum: Arc<Mutex<Sum>>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Sum {
    objects: HashMap<Key, Object<Map>>,
    undecodable: HashSet<Key>,
    synced: bool,
}

impl Subscriber {
    pub(crate) fn start(informer: &Informer<Map>, rng: &mut Rng) -> Self {
        let events = if rng.bool() {
            informer.subscribe()
        } else {
            informer.subscribe_with_notices()
        };
        let mut events = events
            .backlog(rng.choice([0, 1, 3, 4096]).unwrap())
            .resync(Duration::from_secs(rng.choice([0, 0, 200]).unwrap()));
        let (sum, pace) = (Arc::<Mutex<Sum>>::default(), any_pace(rng));
        let shared = Arc::clone(&sum);
        let task = tokio::spawn(async move {
            while let Some(event) = events.next().await {
                shared.lock().add(event);
                sleep(pace).await;
            }
        });
        Self { sum, task }
    }

    pub(crate) fn assert_adds_up_to(&self, store: &Store<Map>) {
        let sum = self.sum.lock();
        assert!(sum.synced && !self.task.is_finished());
        assert_eq!(sum.objects.len(), store.len());
        assert!(
            sum.undecodable
                .iter()
                .all(|key| store.get_undecodable(key).is_some())
        );
        for object in store.list() {
            assert_eq!(sum.objects[object.key()].header(), object.header());
        }
    }
}

impl Sum {
    fn add(&mut self, event: Event<Map>) {
        match event {
            Event::Added(new) => assert!(self.objects.insert(new.key().clone(), new).is_none()),
            Event::Updated { old, new } => {
                assert_eq!(old.header().uid(), new.header().uid());
                let known = self.objects.insert(new.key().clone(), new).unwrap();
                assert_eq!(known.header(), old.header());
            }
            Event::Deleted { object, .. } | Event::Released(object) => {
                let known = self.objects.remove(object.key()).unwrap();
                assert_eq!(known.header().uid(), object.header().uid());
            }
            Event::Resynced(object) => {
                assert_eq!(self.objects[object.key()].header(), object.header());
            }
            Event::Synced => assert!(!std::mem::replace(&mut self.synced, true), "synced twice"),
            Event::Undecodable(state) => {
                assert!(self.undecodable.insert(state.header().key().clone()))
            }
            Event::UndecodableGone(state) => assert!(self.undecodable.remove(state.header().key())),
            _ => {}
        }
    }
}

/// A reflector of its own, feeding a store through a small `DeltaFifo`.
pub(crate) struct DeltaConsumer {
    pub(crate) store: Store<Map>,
    pub(crate) monitor: Monitor,
}

impl DeltaConsumer {
    pub(crate) fn start(client: &Client, query: Query, rng: &mut Rng) -> Self {
        let (sink, mut fifo) = DeltaFifo::<Map>::with_capacity(rng.usize(1..6));
        let ((store, mut writer), pace) = (Store::new(), any_pace(rng));
        let reflector = Reflector::new(client, query);
        let monitor = reflector.monitor();
        tokio::spawn(reflector.run(sink));
        tokio::spawn(async move {
            while let Some(deltas) = fifo.pop().await {
                for delta in deltas {
                    match delta {
                        Delta::Added(map) | Delta::Updated(map) | Delta::Replaced(map) => {
                            writer.insert(map)
                        }
                        Delta::Deleted { object, .. } => writer.remove(&object),
                        Delta::Sync(_) | Delta::Undecodable(_) => None,
                    };
                }
                sleep(pace).await;
            }
        });
        Self { store, monitor }
    }
}

fn any_pace(rng: &mut Rng) -> Duration {
    Duration::from_millis(rng.choice([0, 100, 2000]).unwrap())
}
