//! [`Server`], the handle that a test holds: starting the server, its settings, and injecting
//! faults. Direct reads and writes are in [`direct`](crate::direct), and requests go to [`api`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use crate::listener::Listener;
use crate::state::{Shared, State};
use crate::storage::Storage;
use crate::{Body, Fault, Quirk, Request, Verb, WatchList, api};

/// 2026-01-01, where the clock of a server without a socket starts.
const FIXED_EPOCH: Timestamp = Timestamp::constant(1_767_225_600, 0);

/// An API server. It starts empty, and stops when the last of its clones is dropped.
///
/// It has the built-in kinds, `managedFields`, server-side apply, strategic merge patches, protobuf
/// and a [garbage collector](Self::set_garbage_collection). Create a CRD in
/// `customresourcedefinitions`, and each of its served versions is served at once, with its defaults,
/// pruning and validation.
///
/// # Where it differs from kube-apiserver
///
/// | Topic | In testkit |
/// |---|---|
/// | Security | No TLS, authentication or RBAC. Inject 401 or 403 |
/// | Validation of built-in kinds | Types and owner references are checked, and that a name fits in a path. Required and immutable fields are not, and there is no admission. A namespace need not exist to hold objects |
/// | Validation of custom resources | Types, `required`, `enum`, bounds, `pattern`, `oneOf` and its kin, and list keys are checked, and an update may keep a wrong value that it does not change. `format`, CEL rules, patterns with Unicode classes, and the CRD's schema itself are not checked |
/// | Defaults of built-in kinds | Only those that OpenAPI states, such as a port's `protocol`, and a namespace's label `kubernetes.io/metadata.name`. So no `replicas`, `strategy`, `targetPort` or `clusterIP`, and no manager owns them. Quantities are not made canonical |
/// | Kinds | Those that 1.34 can watch by default, each in its preferred version. No reviews. The two kinds of Event do not mirror each other |
/// | Habits of single kinds | Field selectors beyond name and namespace, and the answer to a delete, are right for pods, nodes, namespaces, Services, Secrets, ConfigMaps, ServiceAccounts, Leases, the Events of events.k8s.io, CRDs, Jobs and the four workloads of `apps`. Others follow the general rule |
/// | Controllers | None but the garbage collector, which gives pods no grace period. Nothing schedules or runs pods, so the test writes their status |
/// | `managedFields` | Ownership is not converted between API versions. kubectl's `last-applied-configuration` gets no special treatment |
/// | Subresources | `status`, and a pod's `eviction`, which ignores disruption budgets |
/// | Custom resources | No conversion but the `apiVersion`, no `selectableFields`, and no 429 while a cache starts. A new default reaches an object when it is next written, or by [`amend`](Self::amend) |
/// | Deleting a definition | Its objects go at once, whatever their finalizers |
/// | Encodings | No CBOR. Errors, CRDs and APIServices are never in protobuf |
/// | Discovery | The legacy form. No OpenAPI and no tables |
/// | Error messages | Codes and reasons match; the wording may not |
///
/// These surprises are kube-apiserver's own, and so are kept:
///
/// - Applying empty metadata, such as `labels: {}`, to a custom resource moves its version every time.
/// - In a custom resource, a create or an update drops a `null` that the schema does not allow, but an apply gets 422 for it.
///   So does an apply that leaves an object of its own without any member, as `spec: {}` after `spec: {size: 1}` does.
/// - In a built-in object, a `null` in a map or a list is stored as `""` or zero.
/// - An apply with a repeated list key, or a value of the wrong type, gets 500.
#[derive(Clone)]
pub struct Server(Arc<Running>);

struct Running {
    state: Shared,
    listener: Option<Listener>,
}

/// All that the server had stored at one revision, from [`Server::backup`].
#[derive(Clone)]
pub struct Backup(Storage);

impl Server {
    /// A server without a socket, reached through [`client`](Self::client) or [`handle`](Self::handle).
    ///
    /// It takes its time from tokio and its uids from a seed, and its clock starts on 2026-01-01. With
    /// tokio's clock paused, the same calls always give the same bytes. It spawns a task only for
    /// [`Fault::lands_after`].
    pub fn new() -> Self {
        let state = Arc::new(Mutex::new(State::new(FIXED_EPOCH)));
        Self(Arc::new(Running {
            state,
            listener: None,
        }))
    }

    /// A server that also speaks HTTP/1.1 and HTTP/2, without TLS, on a free port of 127.0.0.1.
    ///
    /// Do not pause tokio's clock with it: tokio would skip ahead to your timeouts while bytes are in
    /// the socket.
    ///
    /// # Panics
    /// If it cannot listen.
    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new(State::new(Timestamp::now())));
        let listener = Listener::bind(Arc::clone(&state))
            .await
            .expect("listen on 127.0.0.1");
        Self(Arc::new(Running {
            state,
            listener: Some(listener),
        }))
    }

    /// Where it listens, such as `http://127.0.0.1:41234`.
    ///
    /// # Panics
    /// If it was made by [`new`](Self::new), and so has no socket.
    pub fn url(&self) -> String {
        let listener = self
            .0
            .listener
            .as_ref()
            .expect("only `Server::start` opens a socket");
        format!("http://{}", listener.address)
    }

    /// The text of a kubeconfig file whose current context is this server.
    ///
    /// # Panics
    /// As [`url`](Self::url) does.
    pub fn kubeconfig(&self) -> String {
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testkit",
            "clusters": [{"name": "testkit", "cluster": {"server": self.url()}}],
            "users": [{"name": "testkit", "user": {}}],
            "contexts": [{"name": "testkit", "context": {"cluster": "testkit", "user": "testkit"}}],
        });
        format!("{config:#}\n")
    }

    /// Answers one request, with no socket. The scheme and host of its URI are ignored.
    ///
    /// Dropping the future is like a client that hangs up. A write has then happened either fully or
    /// not at all.
    pub fn handle(
        &self,
        request: http::Request<Bytes>,
    ) -> impl Future<Output = http::Response<Body>> + Send + use<> {
        api::handle(Arc::clone(&self.0.state), request)
    }

    /// The last 10,000 requests, oldest first. Direct access is not among them.
    pub fn requests(&self) -> Vec<Request> {
        self.state().requests.iter().cloned().collect()
    }

    /// Forgets the requests so far.
    pub fn clear_requests(&self) {
        self.state().requests.clear();
    }

    /// How many watches are open.
    pub fn open_watches(&self) -> usize {
        self.state()
            .streams
            .values()
            .filter(|stream| stream.watcher.is_some())
            .count()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }
}

/// Settings. Each can change while the server runs.
impl Server {
    /// Chooses how later watch-lists are answered.
    pub fn set_watch_list(&self, mode: WatchList) {
        self.state().settings.watch_list = mode;
    }

    /// Chooses whether later requests have their `shardSelector` obeyed, as by 1.37 with the
    /// `ShardedListAndWatch` gate on. By default it is ignored, even if malformed.
    pub fn set_sharding(&self, enabled: bool) {
        self.state().settings.sharding = enabled;
    }

    /// Chooses whether objects are deleted with their owners and with their namespace, as
    /// kube-controller-manager would do. It is on by default. Turn it off to test what happens before
    /// the collector acts.
    ///
    /// Dependents go with their last owner, `Orphan` and `Foreground` deletes work, and a deleted
    /// namespace is emptied, all before the delete returns. An object whose owners do not exist is
    /// collected as soon as it is written, so create the owner first, and use its uid.
    pub fn set_garbage_collection(&self, enabled: bool) {
        let mut state = self.state();
        state.settings.collects_garbage = enabled;
        state.queue_all_for_collection();
        state.collect_garbage();
    }

    /// Switches a [`Quirk`] on or off for later requests. Quirks can be combined.
    pub fn set_quirk(&self, quirk: Quirk, enabled: bool) {
        self.state().settings.quirks.set(quirk, enabled);
    }

    /// Holds back a resource's watch events until `delay` after their write. Zero releases them.
    ///
    /// Lists, and the initial state of a watch-list, stay current.
    pub fn set_watch_delay(&self, resource: &str, delay: Duration) {
        let mut state = self.state();
        state
            .settings
            .watch_delays
            .insert(resource.to_owned(), delay);
        state.each_watcher(|_| {});
    }

    /// Keeps this many changes of each resource for watches and pages to resume from. The default is
    /// 10,000.
    pub fn set_history_limit(&self, changes: usize) {
        self.state().settings.history_limit = changes;
    }

    /// Lets a watch fall this many events behind. Then it gets those, and a clean end. The default is
    /// 10,000.
    pub fn set_watch_buffer(&self, events: usize) {
        self.state().settings.watch_buffer = events;
    }

    /// Reseeds the source of uids and generated names. The default seed is 0.
    pub fn set_seed(&self, seed: u64) {
        self.state().rng.seed(seed);
    }
}

/// Faults, restarts and restores.
impl Server {
    /// Aims a fault at the next request of a verb. A request meets only the oldest fault that fits.
    ///
    /// An informer starts with a watch-list, which is a [`Verb::Watch`]. To stand in for narrow RBAC,
    /// inject `Fault::status(403).times(usize::MAX)`. An informer syncs with either `List` or `Watch`
    /// alone, so forbid both to keep it from syncing.
    pub fn inject(&self, verb: Verb, fault: Fault) {
        if fault.times > 0 {
            self.state().faults.push((verb, fault));
        }
    }

    /// Aims a fault at the watches that are open now. Bytes count from this moment.
    ///
    /// Faults in how a request is read (`delay`, `ignore_limit`, `expire_continue` and `lag`) come
    /// too late for an open watch, and do nothing.
    pub fn disrupt_watches(&self, fault: Fault) {
        for stream in self.state().streams.values_mut() {
            if stream
                .watcher
                .as_ref()
                .is_some_and(|watch| fault.fits_resource(&watch.resource.id))
            {
                stream.disrupt(&fault);
            }
        }
    }

    /// Withdraws the faults that no request has met yet. A stalled response stays stalled.
    pub fn clear_faults(&self) {
        self.state().faults.clear();
    }

    /// Sends a bookmark now to each watch that allows them and started below the current version.
    ///
    /// Such watches also get one each minute, and 2 s before their timeout.
    pub fn bookmark(&self) {
        let mut state = self.state();
        let revision = state.storage.revision;
        state.each_watcher(|watcher| watcher.bookmark(revision));
    }

    /// Drops all history: a new watch or page from any version but the current one gets 410.
    ///
    /// Write something first, to leave the client behind.
    pub fn compact(&self) {
        self.state().storage.compact();
    }

    /// Cuts every connection and empties the watch cache, as a crash and restart would.
    ///
    /// A watch can resume only if nothing, of any resource, was written after its version.
    pub fn restart(&self) {
        self.restart_with(None);
    }

    /// Takes a backup of etcd.
    pub fn backup(&self) -> Backup {
        let mut storage = self.state().storage.clone();
        storage.compact();
        Backup(storage)
    }

    /// Restores a backup of etcd, and restarts. The version goes back to the backup's.
    ///
    /// A watch from a version that is now in the future is accepted, and silently misses every
    /// change until the counter passes that version. A list at that version gets 504.
    pub fn restore(&self, backup: &Backup) {
        self.restart_with(Some(backup.0.clone()));
    }

    fn restart_with(&self, storage: Option<Storage>) {
        if let Some(listener) = &self.0.listener {
            listener.cut_connections();
        }
        let mut state = self.state();
        state.cut_streams();
        if let Some(storage) = storage {
            state.storage = storage;
        }
        state.restarted_at = state.storage.revision;
    }
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.state.lock().cut_streams();
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.0.listener.as_ref().map(|listener| listener.address);
        f.debug_struct("Server")
            .field("address", &address)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup")
            .field("revision", &self.0.revision)
            .finish_non_exhaustive()
    }
}
