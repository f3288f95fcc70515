//! The state that all controllers and tasks of one manager share: the client, the scheme, the
//! informers, the fence and the signal to stop.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use kinformer::watch::{Header, Key, Resource};
use kinformer::{AnyInformer, Client, Factory, Metrics, Query, Recorder};
use kinformer_group::{Elector, Fence, Member};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use crate::caches::Namespaces;
use crate::harness::Link;
use crate::pause::Pause;
use crate::scheme::Scheme;
use crate::{Error, ErrorKind, Indexes, Settings};

pub(crate) type Collector = dyn Fn(&mut Metrics) + Send + Sync;
/// Work for the manager to spawn, and to wait for when it shuts down.
pub(crate) type TaskFuture = BoxFuture<'static, Result<(), Error>>;

pub(crate) struct Shared {
    pub(crate) name: String,
    pub(crate) client: Client,
    pub(crate) scheme: Scheme,
    pub(crate) informers: Factory,
    /// Informers that the user runs, by name. Our writes are not looked for in them, since they may
    /// be of another cluster.
    pub(crate) outside: Vec<(String, AnyInformer)>,
    pub(crate) namespaces: Namespaces,
    pub(crate) are_packed: bool,
    pub(crate) indexes: Indexes,
    pub(crate) settings: Settings,
    /// Only under a test's harness.
    pub(crate) harness: Option<Link>,
    /// For work that is not sharded: the elector's, or else one that is open on every replica.
    pub(crate) fence: Fence,
    pub(crate) elector: Option<Elector>,
    /// This replica's place in its shard group, if the manager is sharded.
    pub(crate) member: Option<Member>,
    pub(crate) pause: Pause,
    /// Whether the caches that it needs from the start have synced.
    pub(crate) synced: watch::Sender<bool>,
    pub(crate) recorder: Recorder,
    pub(crate) sync_timeout: Duration,
    pub(crate) stopping: watch::Sender<bool>,
    pub(crate) new_tasks: mpsc::UnboundedSender<TaskFuture>,
    /// Functions that add to `/metrics`. They are weak, so a controller's metrics end with it.
    collectors: Mutex<Vec<Weak<Collector>>>,
    names: Mutex<Names>,
    /// Each finalizer, the objects that it is put on, and the controller that does so.
    finalizers: Mutex<Vec<(String, Query, String)>>,
}

/// The `NameClaim` and the `NameLock` of each controller's name.
type Names = HashMap<String, (Weak<()>, Weak<NameLock>)>;

/// Keeps other controllers from taking a name.
pub(crate) type NameClaim = Arc<()>;
/// Held by a running controller, so that a later one of the same name waits for it to drain.
pub(crate) type NameLock = tokio::sync::Mutex<()>;

impl Shared {
    pub(crate) fn new(
        client: &Client,
        name: &str,
        recorder: Recorder,
        new_tasks: mpsc::UnboundedSender<TaskFuture>,
    ) -> Self {
        Self {
            name: name.into(),
            client: client.clone(),
            scheme: Scheme::default(),
            informers: Factory::new(client),
            outside: Vec::new(),
            namespaces: Namespaces::All,
            are_packed: false,
            indexes: Indexes::default(),
            settings: Settings::default(),
            harness: None,
            fence: Fence::without_lease(),
            elector: None,
            member: None,
            pause: Pause::default(),
            synced: watch::Sender::new(false),
            recorder,
            sync_timeout: Duration::from_secs(120),
            stopping: watch::Sender::new(false),
            new_tasks,
            collectors: Mutex::default(),
            names: Mutex::default(),
            finalizers: Mutex::default(),
        }
    }

    /// What some cache of a resource has for a key.
    pub(crate) fn cached_header(&self, resource: &Resource, key: &Key) -> Option<Header> {
        (self.informers.informers_of(resource).iter()).find_map(|cache| cache.header(key))
    }

    /// Reserves a controller's name. It fails if another controller has it.
    pub(crate) fn claim(&self, name: &str) -> Result<(NameClaim, Arc<NameLock>), Error> {
        let mut names = self.names.lock();
        names.retain(|_, (claim, lock)| claim.strong_count() + lock.strong_count() > 0);
        let (claim, lock) = names.entry(name.into()).or_default();
        if claim.strong_count() > 0 {
            let message = format!("two controllers are named {name:?}");
            return Err(Error::new(ErrorKind::Config, message));
        }
        let claimed = (NameClaim::default(), lock.upgrade().unwrap_or_default());
        (*claim, *lock) = (Arc::downgrade(&claimed.0), Arc::downgrade(&claimed.1));
        Ok(claimed)
    }

    /// Fails if another controller puts the same finalizer on the same objects. The first to finish
    /// its cleanup would take it off for both.
    pub(crate) fn claim_finalizer(
        &self,
        name: &str,
        objects: &Query,
        controller: &str,
    ) -> Result<(), Error> {
        let mut all = self.finalizers.lock();
        if let Some((.., other)) = all.iter().find(|f| f.0 == name && f.1 == *objects) {
            let message = format!(
                "the controllers {other:?} and {controller:?} both put the finalizer {name:?} on \
                 {objects}, so one cleanup might never run; give each a name of its own"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        all.push((name.into(), objects.clone(), controller.into()));
        Ok(())
    }

    /// Adds `collector` to each scrape until it is dropped.
    pub(crate) fn collect(&self, collector: &Arc<Collector>) {
        let mut collectors = self.collectors.lock();
        collectors.retain(|other| other.strong_count() > 0);
        collectors.push(Arc::downgrade(collector));
    }

    pub(crate) fn collectors(&self) -> Vec<Arc<Collector>> {
        self.collectors
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// Whether it goes on when it loses the election's Lease.
    pub(crate) fn stands_by(&self) -> bool {
        self.elector.as_ref().is_some_and(Elector::stands_by)
    }

    pub(crate) async fn until_synced(&self) {
        drop(self.synced.subscribe().wait_for(|synced| *synced).await);
    }

    /// Whether the caches sync before the manager stops.
    pub(crate) async fn syncs(&self) -> bool {
        tokio::select! {
            biased;
            () = self.stopped() => false,
            () = self.until_synced() => true,
        }
    }

    pub(crate) async fn stopped(&self) {
        // The sender is ours, so it outlives the wait.
        drop(self.stopping.subscribe().wait_for(|stop| *stop).await);
    }
}
