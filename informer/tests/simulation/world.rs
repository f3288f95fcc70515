//! Writes to the server, and remembers every state that it has had.

use std::collections::BTreeMap;

use fastrand::Rng;
use kinformer::store::Store;
use kinformer::watch::{Header, Undecodable};
use kinformer::{Object, Query};
use kinformer_testkit::{Backup, Server};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) const MAPS: &str = "configmaps";
pub(crate) const NAMESPACES: [&str; 2] = ["north", "south"];

#[derive(Debug, Deserialize)]
pub(crate) struct Map {
    pub(crate) count: u64,
}

pub(crate) struct World {
    server: Server,
    query: Query,
    /// One history from the start, and one more for each restore of etcd.
    histories: Mutex<Vec<Vec<State>>>,
    backup: Mutex<(Backup, Vec<State>)>,
}

/// What the query selects, from this revision until the next state's.
#[derive(Clone)]
struct State {
    revision: u64,
    objects: BTreeMap<String, Stored>,
}

#[derive(Clone)]
struct Stored {
    uid: String,
    version: String,
    /// `None` if the object does not fit `Map`.
    count: Option<u64>,
}

impl World {
    pub(crate) fn new(server: &Server, query: &Query) -> Self {
        let history = vec![State {
            revision: 0,
            objects: BTreeMap::new(),
        }];
        Self {
            server: server.clone(),
            query: query.clone(),
            backup: Mutex::new((server.backup(), history.clone())),
            histories: Mutex::new(vec![history]),
        }
    }

    pub(crate) fn revision(&self) -> u64 {
        self.server.resource_version().parse().unwrap()
    }

    pub(crate) fn restores(&self) -> usize {
        self.histories.lock().len() - 1
    }

    /// Makes one write. There are few names, so they are often used again.
    pub(crate) fn write(&self, rng: &mut Rng) -> String {
        if rng.u8(..10) == 0 {
            let unrelated = json!({"metadata": {"generateName": "s-"}});
            self.server.create("secrets", unrelated).unwrap();
            return "write another resource".into();
        }
        let (namespace, name) = (rng.choice(NAMESPACES).unwrap(), format!("m{}", rng.u8(..4)));
        let (key, tier) = (format!("{namespace}/{name}"), rng.choice(["web", "db"]));
        let object = json!({
            "metadata": {"namespace": namespace, "name": name, "labels": {"tier": tier}},
            "count": if rng.u8(..10) == 0 { json!("many") } else { json!(rng.u32(..)) },
        });
        let written = match self.server.get(MAPS, &key) {
            Err(_) => Some(self.server.create(MAPS, object).unwrap()),
            Ok(_) if rng.bool() => Some(self.server.update(MAPS, object).unwrap()),
            Ok(_) => self.server.delete(MAPS, &key).map(|_| None).unwrap(),
        };

        let mut histories = self.histories.lock();
        let history = histories.last_mut().unwrap();
        let mut objects = history.last().unwrap().objects.clone();
        objects.remove(&key);
        objects.extend(
            written
                .as_ref()
                .and_then(|object| self.selected(&key, object)),
        );
        let revision = self.revision();
        history.push(State { revision, objects });
        format!("{revision}: {key} is {}", json!(written))
    }

    pub(crate) fn back_up(&self) -> String {
        let history = self.histories.lock().last().unwrap().clone();
        *self.backup.lock() = (self.server.backup(), history);
        "back up".into()
    }

    pub(crate) fn restore(&self) -> String {
        let (backup, history) = &*self.backup.lock();
        self.server.restore(backup);
        self.histories.lock().push(history.clone());
        format!("restore to {}", self.revision())
    }

    /// Whether the server ever held what the store does, with every write up to `version`. Each
    /// namespace of a set has a version of its own, of which `version` is the lowest.
    pub(crate) fn ever_had(&self, store: &Store<Map>, version: u64) -> bool {
        let (objects, undecodable) = (store.list(), store.undecodable());
        let histories = self.histories.lock();
        let had = |namespace: &str| {
            histories.iter().any(|history| {
                let at = history.partition_point(|state| state.revision <= version) - 1;
                let end = if namespace.is_empty() {
                    at + 1
                } else {
                    history.len()
                };
                let mut states = history[at..end].iter();
                states.any(|state| state.is(namespace, &objects, Some(&undecodable)))
            })
        };
        match self.query.selected_namespaces() {
            Some(mut namespaces) => namespaces.all(had),
            None => had(""),
        }
    }

    pub(crate) fn is_current(&self, store: &Store<Map>) -> bool {
        self.now().is("", &store.list(), Some(&store.undecodable()))
    }

    /// Like `is_current`, for a consumer that keeps no list of undecodable objects.
    pub(crate) fn has_now(&self, objects: &[Object<Map>]) -> bool {
        self.now().is("", objects, None)
    }

    fn now(&self) -> State {
        self.histories
            .lock()
            .last()
            .unwrap()
            .last()
            .unwrap()
            .clone()
    }

    fn selected(&self, key: &str, object: &Value) -> Option<(String, Stored)> {
        let metadata = &object["metadata"];
        let stored = Stored {
            uid: metadata["uid"].as_str()?.into(),
            version: metadata["resourceVersion"].as_str()?.into(),
            count: object["count"].as_u64(),
        };
        let has_labels =
            self.query.selected_labels().is_empty() || metadata["labels"]["tier"] == "web";
        (has_labels && self.query.covers(key, &stored.uid)).then(|| (key.into(), stored))
    }
}

impl State {
    /// Compares the keys that start with `prefix`. An object that does not fit must be named, and
    /// may be cached in an earlier state of the same uid.
    fn is(&self, prefix: &str, objects: &[Object<Map>], named: Option<&[Undecodable]>) -> bool {
        let wanted = |header: &&Header| header.key().namespace().unwrap().starts_with(prefix);
        let stored = |header: &Header| {
            let stored = self.objects.get(&header.key().to_string());
            stored.filter(|stored| stored.uid == header.uid())
        };
        let is_at = |s: &Stored, header: &Header| s.version == header.resource_version().as_str();
        let count = |fits: bool| {
            let ours = self
                .objects
                .iter()
                .filter(|entry| entry.0.starts_with(prefix));
            ours.filter(|entry| entry.1.count.is_some() == fits).count()
        };

        let mut good = 0;
        for object in objects.iter().filter(|object| wanted(&object.header())) {
            match stored(object.header()) {
                Some(s) if s.count.is_none() => {}
                Some(s) if s.count == Some(object.count) && is_at(s, object.header()) => good += 1,
                _ => return false,
            }
        }
        good == count(true)
            && named.is_none_or(|named| {
                let mut headers = named.iter().map(Undecodable::header).filter(wanted);
                headers.clone().count() == count(false)
                    && headers.all(|h| stored(h).is_some_and(|s| s.count.is_none() && is_at(s, h)))
            })
    }
}
