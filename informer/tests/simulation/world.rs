//! Writes to the server, and records each write in its [`Past`].

use std::collections::BTreeMap;
use std::fmt;

use fastrand::Rng;
use kinformer::{Informer, Object, Query};
use kinformer_testkit::{Backup, Quirk, Server};
use parking_lot::Mutex;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::past::{self, Moment, Past, Stored};

pub(crate) const NAMESPACES: [&str; 2] = ["north", "south"];

#[derive(Debug, Deserialize)]
pub(crate) struct Map {
    #[serde(rename = "data", deserialize_with = "count_in_data")]
    pub(crate) count: u64,
}

/// The count is text in a ConfigMap's `data`, so that protobuf can carry it.
fn count_in_data<'de, D: Deserializer<'de>>(data: D) -> Result<u64, D::Error> {
    let data = BTreeMap::<String, String>::deserialize(data)?;
    let count = data.get("count").map_or("", String::as_str);
    count.parse().map_err(D::Error::custom)
}

fn data(count: impl ToString) -> Value {
    json!({"count": count.to_string()})
}

pub(crate) struct World {
    server: Server,
    pub(crate) query: Query,
    pub(crate) kind: Option<Quirk>,
    pub(crate) past: Mutex<Past>,
    backup: Mutex<(Backup, Vec<Moment>)>,
}

/// A write that the server has made.
pub(crate) struct Written {
    pub(crate) key: String,
    /// What the server answered with. For a delete, that is the object's last state.
    pub(crate) answer: Value,
    pub(crate) is_delete: bool,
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
        let past = Past::new();
        Self {
            server: server.clone(),
            query: query.clone(),
            kind,
            backup: Mutex::new((server.backup(), past.history().clone())),
            past: Mutex::new(past),
        }
    }

    pub(crate) fn plural(&self) -> &str {
        self.query.resource().plural()
    }

    pub(crate) fn revision(&self) -> u64 {
        self.server.resource_version().parse().unwrap()
    }

    pub(crate) fn restores(&self) -> usize {
        self.past.lock().restores()
    }

    /// Makes one write, for no owner.
    pub(crate) fn write(&self, rng: &mut Rng) -> String {
        if rng.u8(..10) == 0 {
            self.write_elsewhere();
            return "write another resource".into();
        }
        let written = self.write_to(&any_key(rng), rng);
        format!("{}: {written}", self.revision())
    }

    /// Creates, changes, leaves unchanged or deletes an object. For an empty name, the server
    /// generates one.
    pub(crate) fn write_to(&self, key: &str, rng: &mut Rng) -> Written {
        let (server, plural) = (&self.server, self.plural());
        let (namespace, name) = key.split_once('/').unwrap();
        let mut object = json!({
            "metadata": {"namespace": namespace, "labels": {"tier": rng.choice(["web", "db"])}},
            "data": if rng.u8(..10) == 0 { data("many") } else { data(rng.u32(..)) },
        });
        match name {
            "" => object["metadata"]["generateName"] = "g-".into(),
            name => object["metadata"]["name"] = name.into(),
        }
        let (answer, is_delete) = match (server.get(plural, key), rng.u8(..9)) {
            (Err(_), _) => (server.create(plural, object), false),
            (Ok(same), 0) => (server.update(plural, same), false),
            (Ok(_), 1..5) => (server.update(plural, object), false),
            (Ok(last), _) => (server.delete(plural, key).map(|_| last), true),
        };
        let answer = answer.unwrap();
        let key = format!(
            "{namespace}/{}",
            answer["metadata"]["name"].as_str().unwrap()
        );
        self.record(&key, Some(&answer).filter(|_| !is_delete));
        Written {
            key,
            answer,
            is_delete,
        }
    }

    /// Removes most objects at one revision.
    pub(crate) fn expire(&self, rng: &mut Rng) -> String {
        let mut keys = self.keys();
        keys.retain(|key| rng.u8(..4) > 0 && !key.ends_with("/always"));
        let names = Vec::from_iter(keys.iter().map(String::as_str));
        self.server.expire(self.plural(), &names).unwrap();
        keys.iter().for_each(|key| self.record(key, None));
        format!("{}: {keys:?} expire", self.revision())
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
        self.record(&key, Some(&written));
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
        self.record(key, Some(&amended.unwrap()));
    }

    /// The keys that have the selected labels now.
    pub(crate) fn keys(&self) -> Vec<String> {
        self.past.lock().objects().keys().cloned().collect()
    }

    fn record(&self, key: &str, written: Option<&Value>) {
        let stored = written.and_then(|object| self.selected(object));
        self.past.lock().record(self.revision(), key, stored);
    }

    pub(crate) fn back_up(&self) -> String {
        let history = self.past.lock().history().clone();
        *self.backup.lock() = (self.server.backup(), history);
        "back up".into()
    }

    pub(crate) fn restore(&self) -> String {
        let (backup, history) = &*self.backup.lock();
        self.server.restore(backup);
        self.past.lock().restore(history.clone(), self.revision());
        format!("restore to {}", self.revision())
    }

    pub(crate) fn is_current(&self, informer: &Informer<Map>) -> bool {
        let (cached, scope) = (past::contents(informer.store()), informer.scope().query());
        past::is(&cached, self.past.lock().objects(), &scope, "")
    }

    /// Like `is_current`, for a consumer that keeps no list of undecodable objects.
    pub(crate) fn has_now(&self, objects: &[Object<Map>]) -> bool {
        let past = self.past.lock();
        let stored = |map: &Object<Map>| {
            let stored = past.objects().get(&map.key().to_string())?;
            let is_ours = self.query.covers(map.key(), &stored.uid);
            (is_ours && *stored.uid == *map.header().uid()).then_some(stored)
        };
        let is_right = |map: &Object<Map>, stored: &Stored| {
            let version = map.header().resource_version().as_str().parse().ok();
            stored.count.is_none()
                || stored.count == Some(map.count) && [None, stored.version].contains(&version)
        };
        let mut fitting = (past.objects().iter())
            .filter(|(key, stored)| stored.count.is_some() && self.query.covers(*key, &stored.uid));
        (objects.iter()).all(|map| stored(map).is_some_and(|stored| is_right(map, stored)))
            && fitting.all(|(key, _)| objects.iter().any(|map| map.key().to_string() == *key))
    }

    fn selected(&self, object: &Value) -> Option<Stored> {
        let metadata = &object["metadata"];
        let stored = Stored {
            uid: metadata["uid"].as_str()?.into(),
            version: metadata["resourceVersion"].as_str()?.parse().ok(),
            count: object["data"]["count"].as_str()?.parse().ok(),
        };
        let has_labels =
            self.query.selected_labels().is_empty() || metadata["labels"]["tier"] == "web";
        has_labels.then_some(stored)
    }
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.is_delete { "was" } else { "is" };
        write!(f, "{} {verb} {}", self.key, self.answer)
    }
}

/// There are few names, so they are often used again.
pub(crate) fn any_key(rng: &mut Rng) -> String {
    format!("{}/m{}", rng.choice(NAMESPACES).unwrap(), rng.u8(..4))
}
