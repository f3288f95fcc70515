//! Maps a Rust type to its kind, and through discovery to its resource: controller-runtime's
//! `Scheme` and `RESTMapper` in one. It also tells optional controllers when their kinds come and
//! go.

use std::any::{TypeId, type_name};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kinformer::client::{ApiResource, Discovery};
use kinformer::watch::{Cacheable, Codec, Resource};
use kinformer::{Client, Metadata, Query};
use parking_lot::RwLock;
use tokio::sync::{Mutex, Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::bucket::Bucket;
use crate::pause::Pause;
use crate::{Error, ErrorKind};
use kinformer::Reference;
use kinformer::watch::Header;

/// The shortest time between two discovery requests, however many reconciles want a missing kind.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// How often discovery is read while anything optional depends on it.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(10);
/// How many reads in a row may ask for an absent kind. After that, one a second may.
const CHECK_BURST: u32 = 5;
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

/// Adjusts the query of a kind's cache.
pub(crate) type Narrow = Box<dyn Fn(Query) -> Query + Send + Sync>;

#[derive(Default)]
pub(crate) struct Scheme {
    kinds: HashMap<TypeId, Arc<Kind>>,
    /// The last answer of discovery, whoever asked.
    known: RwLock<Arc<Discovery>>,
    /// The earliest time for the next discovery request. It stays locked during one.
    asking: Mutex<Option<Instant>>,
    /// What the server is taken to have, for optional controllers and watches. A kind that is only
    /// briefly missing stays in here.
    served: watch::Sender<Option<Arc<Discovery>>>,
    /// How often a read may still ask whether an optional kind has come. It stays locked meanwhile.
    checks: Mutex<Bucket<CHECK_BURST, 1>>,
    /// Asks `follow_discovery` to start, or to look again now.
    wanted: Notify,
}

/// What a Rust type stands for.
pub(crate) struct Kind {
    pub(crate) api_version: String,
    pub(crate) name: String,
    pub(crate) narrow: Narrow,
    /// True if it comes from `Manager::register`, and false if it was chosen for one controller or
    /// read.
    pub(crate) is_registered: bool,
}

/// An `apiVersion` and a kind that were chosen for one use of a type.
pub(crate) type KindName = (String, String);

impl Scheme {
    pub(crate) fn register<T: Cacheable>(
        &mut self,
        api_version: &str,
        name: &str,
        narrow: Narrow,
    ) -> Result<(), Error> {
        let kind = Kind {
            api_version: api_version.into(),
            name: name.into(),
            narrow,
            is_registered: true,
        };
        if kind.is_metadata_only() {
            check_fits_metadata::<T>()?;
        }
        if self.kinds.insert(TypeId::of::<T>(), kind.into()).is_some() {
            let message = format!(
                "{} is registered twice; give each kind a type of its own, or see Controller::kind",
                type_name::<T>()
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }

    /// The chosen kind, or else the one that `T` is registered for.
    pub(crate) fn kind<T: 'static>(&self, chosen: Option<&KindName>) -> Result<Arc<Kind>, Error> {
        if let Some(chosen) = chosen {
            return Ok(self.chosen::<T>(chosen));
        }
        self.kinds.get(&TypeId::of::<T>()).cloned().ok_or_else(|| {
            let name = type_name::<T>();
            let advice = format!("call register::<{name}>(api_version, kind) on the manager");
            Error::new(
                ErrorKind::Config,
                format!("{name} is not registered; {advice}"),
            )
        })
    }

    pub(crate) fn chosen<T: 'static>(&self, (api_version, name): &KindName) -> Arc<Kind> {
        let registered = self.kinds.get(&TypeId::of::<T>());
        if let Some(kind) = registered.filter(|k| k.api_version == *api_version && k.name == *name)
        {
            return Arc::clone(kind);
        }
        let is_metadata = TypeId::of::<T>() == TypeId::of::<Metadata>();
        Arc::new(Kind {
            api_version: api_version.clone(),
            name: name.clone(),
            narrow: Box::new(move |query| {
                if is_metadata {
                    query.metadata_only()
                } else {
                    query
                }
            }),
            is_registered: false,
        })
    }

    /// Finds a kind's resource. It reads discovery again only if the last answer lacks the kind.
    pub(crate) async fn resolve(&self, client: &Client, kind: &Kind) -> Result<ApiResource, Error> {
        if let Ok(found) = kind.find_in(&self.known.read()) {
            return Ok(found);
        }
        let not_before = &mut *self.asking.lock().await;
        if let Ok(found) = kind.find_in(&self.known.read()) {
            return Ok(found);
        }
        if let Some(time) = *not_before {
            sleep_until(time).await;
        }
        *not_before = Some(Instant::now() + REFRESH_INTERVAL);
        let answer = (client.discover().await).map_err(|e| Error::new(ErrorKind::Discovery, e))?;
        let found = kind.find_in(&answer);
        *self.known.write() = answer.into();
        found
    }

    /// The kind of a resource's objects, if discovery has named it.
    pub(crate) fn kind_name(&self, resource: &Resource) -> Option<Arc<str>> {
        let answers = [
            Some(self.known.read().clone()),
            self.served.borrow().clone(),
        ];
        let mut apis = answers
            .iter()
            .flatten()
            .flat_map(|answer| answer.resources());
        Some(
            apis.find(|api| api.resource().is_same(resource))?
                .kind()
                .into(),
        )
    }

    /// An optional kind's resource, by the last answer of discovery.
    pub(crate) fn served(&self, kind: &Kind) -> Result<ApiResource, Error> {
        let served = self.served.borrow().clone();
        let unknown = || Error::new(ErrorKind::Discovery, "discovery has not answered yet");
        kind.find_in(&*served.ok_or_else(unknown)?)
    }

    /// Like `resolve`, for an optional kind. Before it calls the kind absent it asks the server, but
    /// only about that API version, and only if that takes no wait for its turn: an operator may
    /// read a kind that is never installed in every reconcile.
    pub(crate) async fn resolve_optional(
        &self,
        client: &Client,
        pause: &Pause,
        kind: &Kind,
    ) -> Result<ApiResource, Error> {
        if let Ok(found) = self.served(kind) {
            return Ok(found);
        }
        let check = async {
            let mut checks = self.checks.lock().await;
            if self.served(kind).is_err()
                && pause.remaining(None).is_none()
                && checks.spend()
                && (client.has_kind(&kind.api_version, &kind.name).await)
                    .inspect_err(|error| pause.observe(None, error))
                    .unwrap_or(false)
            {
                let mut answers = self.served.subscribe();
                // An answer that was already on its way may still lack the kind.
                while self.served(kind).is_err() {
                    self.wanted.notify_one();
                    drop(answers.changed().await);
                }
            }
        };
        drop(timeout(CHECK_TIMEOUT, check).await);
        self.served(kind)
    }

    /// Waits until the server has all of `kinds`, and returns their resources.
    pub(crate) async fn until_served(&self, kinds: &[Arc<Kind>]) -> Vec<ApiResource> {
        let mut answers = self.served.subscribe();
        let mut is_first = true;
        loop {
            let answer = answers.borrow_and_update().clone();
            let find = |all: Arc<Discovery>| kinds.iter().map(|k| k.find_in(&all).ok()).collect();
            if let Some(found) = answer.and_then(find) {
                return found;
            }
            if std::mem::take(&mut is_first) {
                let names: Vec<_> = kinds.iter().map(|kind| &kind.name).collect();
                if !names.is_empty() {
                    tracing::info!("waiting for the server to have {names:?}");
                }
                self.wanted.notify_one();
            }
            // The sender is ours, so it outlives the wait.
            drop(answers.changed().await);
        }
    }

    /// Waits until one of `kinds` has gone, or is no longer served as in `before`. A CRD that is
    /// deleted and at once created with another scope or plural is never seen to be missing.
    pub(crate) async fn until_changed(&self, kinds: &[Arc<Kind>], before: &[ApiResource]) {
        let is_as_before = |all: &Discovery| {
            kinds.iter().zip(before).all(|(kind, old)| {
                all.resolve_kind(&kind.api_version, &kind.name)
                    .is_ok_and(|new| {
                        new.resource() == old.resource()
                            && new.is_namespaced() == old.is_namespaced()
                    })
            })
        };
        let mut answers = self.served.subscribe();
        let has_changed = answers.wait_for(|all| !all.as_deref().is_some_and(is_as_before));
        drop(has_changed.await);
    }

    /// Keeps `served` current, from the moment that anything waits for it. It never returns.
    pub(crate) async fn follow_discovery(&self, client: &Client) {
        self.wanted.notified().await;
        let mut kinds = client.follow_discovery(FOLLOW_INTERVAL);
        loop {
            match kinds.refresh().await {
                Ok(answer) => {
                    let answer = Arc::new(answer.clone());
                    *self.known.write() = Arc::clone(&answer);
                    self.served.send_replace(Some(answer));
                }
                Err(error) => tracing::warn!(%error, "cannot learn which kinds are served"),
            }
            sleep(REFRESH_INTERVAL).await;
            let _ = timeout(FOLLOW_INTERVAL - REFRESH_INTERVAL, self.wanted.notified()).await;
        }
    }
}

/// The informer would refuse such a type too, but one that is only read starts late.
fn check_fits_metadata<T: Cacheable>() -> Result<(), Error> {
    let partial = Resource::new("meta.k8s.io/v1", "partialobjectmetadatas");
    Codec::<T>::default().check(&partial).map_err(|cause| {
        let advice = "use kinformer::Metadata, or a struct that has only `metadata`";
        let message = format!("{cause}, so it cannot be cached as metadata only; {advice}");
        Error::new(ErrorKind::Config, message)
    })
}

impl Kind {
    pub(crate) fn is_metadata_only(&self) -> bool {
        (self.narrow)(Query::new(&self.api_version, &self.name)).is_metadata_only()
    }

    pub(crate) fn reference(&self, object: &Header) -> Reference {
        Reference::new(&self.api_version, &self.name, object)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.name == other.name && self.api_version == other.api_version
    }

    fn find_in(&self, discovery: &Discovery) -> Result<ApiResource, Error> {
        let found = discovery.resolve_kind(&self.api_version, &self.name);
        found.cloned().map_err(|error| {
            // A plural in place of a kind is a mistake, so nothing should wait for it to be served.
            let plural = Resource::new(&self.api_version, &self.name);
            match discovery.resources().any(|api| *api.resource() == plural) {
                true => Error::new(ErrorKind::Config, error),
                false => Error::new(ErrorKind::Discovery, error),
            }
        })
    }
}
