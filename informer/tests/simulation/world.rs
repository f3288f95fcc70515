//! Writes to the server, and remembers every state that it has had.

use std::collections::BTreeMap;

use fastrand::Rng;
use kinformer::store::Store;
use kinformer::watch::{Header, Undecodable};
use kinformer::{Informer, Object, Query};
use kinformer_testkit::{Backup, Quirk, Server};
use parking_lot::Mutex;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

pub(crate) const NAMESPACES: [&str; 2] = ["north", "south"];

#[derive(Debug, Deserialize)]
pub(crate) struct Map {
    #[serde(rename = "data", deserialize_with = "count_in_data")]
    pub(crate) count: u64,
}

/// The count is text in a ConfigMap's `data`, so that protobuf can carry it.
fn count_in_data<'de, D: Deserializer<'de>>(data: D) -> Result<u64, D::Error> {
    let data = BTreeMap::<String, String>::deserialize(data)?;
    data["count"].parse().map_err(D::Error::custom)
}

fn data(count: impl ToString) -> Value {
    json!({"count": count.to_string()})
}

pub(crate) struct World {
    server: Server,
    pub(crate) query: Query,
    /// Whether a delete leaves the version of a cache as it was, so that its content may be later.
    deletes_keep_version: bool,
    /// One history from the start, and one more for each restore of etcd.
    histories: Mutex<Vec<Vec<State>>>,
    backup: Mutex<(Backup, Vec<State>)>,
}

/// What has the selected labels, in any scope, from this revision until the next state's.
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
    pub(crate) fn new(server: &Server, query: &Query, kind: Option<Quirk>) -> Self {
        if !query.resource().is_built_in() {
            let definition = json!({"metadata": {"name": "maps.example.com"}, "spec": {
                "group": "example.com", "scope": "Namespaced",
                "names": {"plural": "maps", "kind": "Map"},
                "versions": [{"name": "v1", "served": true, "storage": true}],
            }});
            server
                .create("customresourcedefinitions", definition)
                .unwrap();
        }
        let history = vec![State {
            revision: 0,
            objects: BTreeMap::new(),
        }];
        Self {
            server: server.clone(),
            query: query.clone(),
            deletes_keep_version: kind == Some(Quirk::DeletesKeepVersion),
            backup: Mutex::new((server.backup(), history.clone())),
            histories: Mutex::new(vec![history]),
        }
    }

    pub(crate) fn plural(&self) -> &str {
        self.query.resource().plural()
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
            self.write_elsewhere();
            return "write another resource".into();
        }
        let (namespace, name) = (rng.choice(NAMESPACES).unwrap(), format!("m{}", rng.u8(..4)));
        let (key, tier) = (format!("{namespace}/{name}"), rng.choice(["web", "db"]));
        let object = json!({
            "metadata": {"namespace": namespace, "name": name, "labels": {"tier": tier}},
            "data": if rng.u8(..10) == 0 { data("many") } else { data(rng.u32(..)) },
        });
        let written = match self.server.get(self.plural(), &key) {
            Err(_) => Some(self.server.create(self.plural(), object).unwrap()),
            Ok(_) if rng.bool() => Some(self.server.update(self.plural(), object).unwrap()),
            Ok(_) => self
                .server
                .delete(self.plural(), &key)
                .map(|_| None)
                .unwrap(),
        };
        self.record(&key, written)
    }

    pub(crate) fn write_elsewhere(&self) {
        let unrelated = json!({"metadata": {"generateName": "s-"}});
        self.server.create("secrets", unrelated).unwrap();
    }

    /// Creates or changes an object that fits the type and has the selected labels. Returns whether
    /// the shard has it too.
    pub(crate) fn put(&self, namespace: &str, name: &str) -> bool {
        let object = json!({
            "metadata": {"namespace": namespace, "name": name, "labels": {"tier": "web"}},
            "data": data(self.revision()),
        });
        let written = (self.server.create(self.plural(), object.clone()))
            .or_else(|_| self.server.update(self.plural(), object));
        let (key, written) = (format!("{namespace}/{name}"), written.unwrap());
        let is_selected = (self.query).covers(&key, written["metadata"]["uid"].as_str().unwrap());
        self.record(&key, Some(written));
        is_selected
    }

    pub(crate) fn delete(&self, key: &str) {
        if self.server.delete(self.plural(), key).is_ok() {
            self.record(key, None);
        }
    }

    /// Changes an object's content, and leaves its version as it is.
    pub(crate) fn amend(&self, key: &str, count: u32) {
        let amended = self
            .server
            .amend(self.plural(), key, json!({"data": data(count)}));
        self.record(key, Some(amended.unwrap()));
    }

    /// The keys that have the selected labels now.
    pub(crate) fn keys(&self) -> Vec<String> {
        self.now().objects.into_keys().collect()
    }

    fn record(&self, key: &str, written: Option<Value>) -> String {
        let mut histories = self.histories.lock();
        let history = histories.last_mut().unwrap();
        let mut objects = history.last().unwrap().objects.clone();
        objects.remove(key);
        objects.extend(
            written
                .as_ref()
                .and_then(|object| self.selected(key, object)),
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
    pub(crate) fn ever_had(&self, store: &Store<Map>, scope: &Query, version: u64) -> bool {
        let (objects, undecodable) = (store.list(), store.undecodable());
        let histories = self.histories.lock();
        let had = |namespace: &str| {
            histories.iter().any(|history| {
                let at = history.partition_point(|state| state.revision <= version) - 1;
                let end = if namespace.is_empty() && !self.deletes_keep_version {
                    at + 1
                } else {
                    history.len()
                };
                let mut states = history[at..end].iter();
                states.any(|state| state.is(scope, namespace, &objects, Some(&undecodable)))
            })
        };
        match scope.selected_namespaces() {
            Some(mut namespaces) => {
                namespaces.all(had)
                    && objects
                        .iter()
                        .all(|o| scope.covers(o.key(), o.header().uid()))
            }
            None => had(""),
        }
    }

    pub(crate) fn is_current(&self, informer: &Informer<Map>) -> bool {
        let (store, scope) = (informer.store(), informer.scope().query());
        self.now()
            .is(&scope, "", &store.list(), Some(&store.undecodable()))
    }

    /// Like `is_current`, for a consumer that keeps no list of undecodable objects.
    pub(crate) fn has_now(&self, objects: &[Object<Map>]) -> bool {
        self.now().is(&self.query, "", objects, None)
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
            count: object["data"]["count"].as_str()?.parse().ok(),
        };
        let has_labels =
            self.query.selected_labels().is_empty() || metadata["labels"]["tier"] == "web";
        has_labels.then(|| (key.into(), stored))
    }
}

impl State {
    /// Compares the keys that start with `prefix`. An object that does not fit must be named, and
    /// may be cached in an earlier state of the same uid.
    fn is(
        &self,
        scope: &Query,
        prefix: &str,
        objects: &[Object<Map>],
        named: Option<&[Undecodable]>,
    ) -> bool {
        let wanted = |header: &&Header| header.key().namespace().unwrap().starts_with(prefix);
        let stored = |header: &Header| {
            let stored = self.objects.get(&header.key().to_string());
            stored.filter(|stored| {
                stored.uid == header.uid() && scope.covers(header.key(), header.uid())
            })
        };
        let is_at = |s: &Stored, header: &Header| {
            ["", &s.version].contains(&header.resource_version().as_str())
        };
        let count = |fits: bool| {
            let ours = self
                .objects
                .iter()
                .filter(|entry| entry.0.starts_with(prefix) && scope.covers(entry.0, &entry.1.uid));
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
