//! Random histories of a resource as a reflector reports them, for both FIFOs and the indexer.

use std::collections::BTreeMap;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use kinformer_watch::{Change, Object, Snapshot};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::oracle::{join, pick};

/// An object that serializes as the JSON that it was read from.
pub(crate) type Item = Object<Box<RawValue>>;

pub(crate) const NAMESPACES: [&str; 3] = ["", "east", "west"];
pub(crate) const LABEL_VALUES: [&str; 3] = ["a", "b", "c"];

#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "camelCase")]
pub(crate) enum Write {
    Add { object: Item },
    Update { object: Item },
    Delete { object: Item },
    Replace { objects: Vec<Item>, version: String },
    Bookmark { version: String },
}

impl Write {
    pub(crate) fn change(&self) -> Change<Box<RawValue>> {
        match self {
            Self::Add { object } | Self::Update { object } => Change::Put(object.clone()),
            Self::Delete { object } => Change::Delete(object.clone().into()),
            Self::Replace { objects, version } => {
                Change::Replace(Snapshot::new(objects.clone(), version.as_str().into()))
            }
            Self::Bookmark { version } => Change::Progress(version.as_str().into()),
        }
    }
}

/// A step for a FIFO.
#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "camelCase")]
pub(crate) enum FifoStep {
    Pop,
    Resync,
    HasSynced,
    /// For kinformer alone: this write, or else a resync.
    Skip {
        #[serde(skip)]
        write: Option<Write>,
    },
    #[serde(untagged)]
    Write(Write),
}

pub(crate) struct History {
    names: u32,
    /// Whether a list gives the very same allocation for an unchanged object.
    reuses: bool,
    version: u32,
    live: BTreeMap<String, Item>,
    /// The uid last reported for each key, deleted or not.
    uids: BTreeMap<String, u32>,
}

impl History {
    pub(crate) fn new(names: u32, reuses: bool) -> Self {
        Self {
            names,
            reuses,
            version: 0,
            live: BTreeMap::new(),
            uids: BTreeMap::new(),
        }
    }

    pub(crate) fn key(&self, rng: &mut Rng) -> String {
        let (namespace, name) = (pick(rng, &NAMESPACES), rng.u32(..self.names));
        let slash = if namespace.is_empty() { "" } else { "/" };
        // These sort the same as whole strings, and by namespace and then name.
        format!("{namespace}{slash}a{name}")
    }

    pub(crate) fn next(&mut self, rng: &mut Rng) -> Write {
        match rng.u8(..12) {
            0 => self.list(rng),
            1..=2 => Write::Bookmark {
                version: self.tick().to_string(),
            },
            3..=5 => self.delete(rng),
            _ => self.put(rng),
        }
    }

    /// A list, after some changes that the watch missed.
    pub(crate) fn list(&mut self, rng: &mut Rng) -> Write {
        let reported = self.uids.clone();
        for _ in 0..rng.u32(..self.names * 4) {
            if rng.u8(..3) == 0 {
                self.delete(rng);
            } else {
                self.put(rng);
            }
        }
        let gone = |(key, _): &(String, u32)| !self.live.contains_key(key);
        self.uids.extend(reported.into_iter().filter(gone));
        let copy = |object: &Item| match self.reuses {
            true => object.clone(),
            false => Object::new(object.header().clone(), (**object).clone()),
        };
        let mut objects: Vec<_> = self.live.values().map(copy).collect();
        rng.shuffle(&mut objects);
        let version = self.tick().to_string();
        Write::Replace { objects, version }
    }

    /// The delete of a uid that no key has.
    pub(crate) fn late_delete(&mut self, rng: &mut Rng) -> Write {
        let object = self.object(&self.key(rng), u32::MAX, rng);
        Write::Delete { object }
    }

    /// The key may be gone already, or never have been there.
    fn delete(&mut self, rng: &mut Rng) -> Write {
        let key = self.key(rng);
        self.live.remove(&key);
        let uid = self.uids.get(&key).copied().unwrap_or_default();
        let object = self.object(&key, uid, rng);
        Write::Delete { object }
    }

    fn put(&mut self, rng: &mut Rng) -> Write {
        let key = self.key(rng);
        if !self.live.contains_key(&key) || rng.u8(..6) == 0 {
            self.uids.insert(key.clone(), self.version + 1);
        }
        let object = self.object(&key, self.uids[&key], rng);
        match self.live.insert(key, object.clone()) {
            Some(_) => Write::Update { object },
            None => Write::Add { object },
        }
    }

    fn object(&mut self, key: &str, uid: u32, rng: &mut Rng) -> Item {
        let (namespace, name) = key.split_once('/').unwrap_or(("", key));
        let mut labels = vec!["app", "tier", "zone"];
        labels.retain(|_| rng.bool());
        let labels = labels
            .iter()
            .map(|label| format!(r#""{label}":"{}""#, pick(rng, &LABEL_VALUES)));
        let (labels, version) = (join(labels, ","), self.tick());
        let json = format!(
            r#"{{"metadata":{{"namespace":"{namespace}","name":"{name}","uid":"{uid}","resourceVersion":"{version}","labels":{{{labels}}}}}}}"#
        );
        Object::from_json(json.as_bytes()).unwrap()
    }

    fn tick(&mut self) -> u32 {
        self.version += 1;
        self.version
    }
}

/// Writes an object as `key:uid@version`.
pub(crate) fn brief(object: &Item) -> String {
    let (uid, version) = (object.header().uid(), object.header().resource_version());
    format!("{}:{uid}@{version}", object.key())
}

/// The outcome of a pop that does not have to wait.
pub(crate) fn now<T>(pop: impl Future<Output = Option<T>>) -> Option<T> {
    match pin!(pop).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(popped) => popped,
        Poll::Pending => None,
    }
}
