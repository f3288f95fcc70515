//! The server's mutable state, all behind one lock: storage, open responses, pending faults and
//! settings. The operations in `api` and `garbage` are methods of [`State`].

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::object::Object;
use crate::options::Write;
use crate::quirk::Quirks;
use crate::storage::{Address, Storage};
use crate::stream::Stream;
use crate::watcher::Watcher;
use crate::{Fault, Request, Verb, WatchList};

pub(crate) type Shared = Arc<Mutex<State>>;

pub(crate) const NAME_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

const REQUEST_LOG_LIMIT: usize = 10_000;

pub(crate) struct State {
    pub(crate) storage: Storage,
    /// A restart empties the watch cache but not etcd: watches cannot start below this, lists can.
    pub(crate) restarted_at: u64,
    /// Every response that is under way.
    pub(crate) streams: BTreeMap<u64, Stream>,
    pub(crate) next_stream: u64,
    /// The objects that the garbage collector must look at, because of writes since it last ran.
    pub(crate) gc_queue: BTreeSet<Address>,
    /// For the `Warning` headers of the request that is being answered.
    pub(crate) warnings: Vec<String>,
    pub(crate) faults: Vec<(Verb, Fault)>,
    pub(crate) requests: VecDeque<Request>,
    pub(crate) settings: Settings,
    pub(crate) rng: fastrand::Rng,
    pub(crate) started: Instant,
    /// The date at `started`.
    epoch: Timestamp,
}

pub(crate) struct Settings {
    pub(crate) watch_list: WatchList,
    pub(crate) sharding: bool,
    pub(crate) collects_garbage: bool,
    pub(crate) quirks: Quirks,
    pub(crate) history_limit: usize,
    pub(crate) watch_buffer: usize,
    /// By resource name, as the test gave it.
    pub(crate) watch_delays: BTreeMap<String, Duration>,
}

impl State {
    pub(crate) fn new(epoch: Timestamp) -> Self {
        Self {
            storage: Storage::new(),
            restarted_at: 0,
            streams: BTreeMap::new(),
            next_stream: 0,
            gc_queue: BTreeSet::new(),
            warnings: Vec::new(),
            faults: Vec::new(),
            requests: VecDeque::new(),
            settings: Settings {
                watch_list: WatchList::Supported,
                sharding: false,
                collects_garbage: true,
                quirks: Quirks::default(),
                history_limit: 10_000,
                watch_buffer: 10_000,
                watch_delays: BTreeMap::new(),
            },
            rng: fastrand::Rng::with_seed(0),
            started: Instant::now(),
            epoch,
        }
    }

    /// The date on tokio's clock, `seconds` from now, as objects show it.
    pub(crate) fn timestamp(&self, seconds: u32) -> String {
        let offset = self
            .started
            .elapsed()
            .as_secs()
            .saturating_add(seconds.into());
        let date = self
            .epoch
            .checked_add(SignedDuration::from_secs(offset as i64));
        format!("{:.0}", date.unwrap_or(Timestamp::MAX))
    }

    /// Sets or removes an object at the next revision, and tells the watchers.
    pub(crate) fn commit(&mut self, id: &str, key: String, new: Option<Arc<Object>>) {
        self.storage.revision += 1;
        self.commit_also(id, key, new);
    }

    /// The same at the current revision, for one of several changes in a transaction of etcd.
    pub(crate) fn commit_also(&mut self, id: &str, key: String, new: Option<Arc<Object>>) {
        let change = self
            .storage
            .commit(id, key, new, self.settings.history_limit);
        self.queue_for_collection(id, &change);
        let buffer = self.settings.watch_buffer;
        self.each_watcher(|watcher| {
            if watcher.resource.id == id {
                watcher.offer(&change, buffer);
            }
        });
    }

    /// Stores `value` at the next revision.
    pub(crate) fn put(&mut self, write: &Write, value: serde_json::Value) -> Arc<Object> {
        let resource = &write.resource;
        let mut object = Object::new(resource, value, self.storage.revision + 1);
        object.has_empty_metadata = write.stores_empty_metadata;
        let object = Arc::new(object);
        self.commit(&resource.id, object.key(), Some(Arc::clone(&object)));
        object
    }

    /// Visits every open watch, and wakes those that then have something to do.
    pub(crate) fn each_watcher(&mut self, mut visit: impl FnMut(&mut Watcher)) {
        for stream in self.streams.values_mut() {
            if let Some(watcher) = &mut stream.watcher {
                visit(watcher);
                if !watcher.is_idle() {
                    stream.wake();
                }
            }
        }
    }

    /// Breaks off every response.
    pub(crate) fn cut_streams(&mut self) {
        std::mem::take(&mut self.streams)
            .values_mut()
            .for_each(Stream::wake);
    }

    /// Logs a request, and takes the oldest fault that is aimed at it.
    pub(crate) fn receive(&mut self, request: &Request) -> Option<Fault> {
        if self.requests.len() == REQUEST_LOG_LIMIT {
            self.requests.pop_front();
        }
        self.requests.push_back(request.clone());

        let aimed = |(verb, fault): &(Verb, Fault)| *verb == request.verb() && fault.fits(request);
        let index = self.faults.iter().position(aimed)?;
        let fault = &mut self.faults[index].1;
        fault.times -= 1;
        Some(if fault.times == 0 {
            self.faults.remove(index).1
        } else {
            fault.clone()
        })
    }
}

/// A version 4 UUID.
pub(crate) fn uid(rng: &mut fastrand::Rng) -> String {
    let (a, b, c) = (rng.u32(..), rng.u16(..), rng.u16(0x4000..0x5000));
    let (d, e) = (rng.u16(0x8000..0xc000), rng.u64(..1 << 48));
    format!("{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}")
}

/// Random characters of the kind that ends a generated name.
pub(crate) fn name_suffix(rng: &mut fastrand::Rng, length: usize) -> String {
    let mut pick = || NAME_ALPHABET[usize::from(rng.u8(..NAME_ALPHABET.len() as u8))];
    (0..length).map(|_| char::from(pick())).collect()
}
