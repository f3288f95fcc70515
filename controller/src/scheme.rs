//! From a Rust type to its kind, and through discovery to its resource.

use std::any::{TypeId, type_name};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use kinformer::client::{ApiResource, Discovery};
use kinformer::watch::Resource;
use kinformer::{Client, Query};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::{Instant, sleep_until};

use crate::cache::AnyCache;
use crate::{Error, ErrorKind};

/// However many reconciles ask for a missing kind, the server is asked this often.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) type Scope = Box<dyn Fn(Query) -> Query + Send + Sync>;

#[derive(Default)]
pub(crate) struct Scheme {
    kinds: HashMap<TypeId, Kind>,
    pub(crate) namespaces: Option<Vec<String>>,
    /// The last answer, and when to ask again at the earliest.
    discovery: Mutex<(Discovery, Option<Instant>)>,
}

pub(crate) struct Kind {
    pub(crate) api_version: String,
    pub(crate) name: String,
    pub(crate) cache: OnceLock<Arc<dyn AnyCache>>,
    scope: Scope,
    resource: OnceCell<ApiResource>,
}

impl Scheme {
    pub(crate) fn register<T: 'static>(
        &mut self,
        api_version: &str,
        name: &str,
        scope: Scope,
    ) -> Result<(), Error> {
        let kind = Kind {
            api_version: api_version.into(),
            name: name.into(),
            cache: OnceLock::new(),
            scope,
            resource: OnceCell::new(),
        };
        if self.kinds.insert(TypeId::of::<T>(), kind).is_some() {
            let message = format!(
                "{} is registered twice; give each kind a type of its own",
                type_name::<T>()
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(())
    }

    pub(crate) fn kind<T: 'static>(&self) -> Result<&Kind, Error> {
        self.kinds.get(&TypeId::of::<T>()).ok_or_else(|| {
            let name = type_name::<T>();
            let advice = format!("call register::<{name}>(api_version, kind) on the manager");
            Error::new(
                ErrorKind::Config,
                format!("{name} is not registered; {advice}"),
            )
        })
    }

    pub(crate) async fn resource<T: 'static>(
        &self,
        client: &Client,
    ) -> Result<&ApiResource, Error> {
        let kind = self.kind::<T>()?;
        let found = kind.resource.get_or_try_init(|| async {
            let (known, not_before) = &mut *self.discovery.lock().await;
            if known.resolve_kind(&kind.api_version, &kind.name).is_err() {
                if let Some(time) = *not_before {
                    sleep_until(time).await;
                }
                *not_before = Some(Instant::now() + REFRESH_INTERVAL);
                *known =
                    (client.discover().await).map_err(|e| Error::new(ErrorKind::Discovery, e))?;
            }
            let found = known.resolve_kind(&kind.api_version, &kind.name);
            found.cloned().map_err(|error| {
                // Waiting would not help someone who wrote the plural.
                let plural = Resource::new(&kind.api_version, &kind.name);
                match known.resources().any(|api| *api.resource() == plural) {
                    true => Error::new(ErrorKind::Config, error),
                    false => Error::new(ErrorKind::Discovery, error),
                }
            })
        });
        found.await
    }

    /// What the cache of `T` holds.
    pub(crate) async fn query<T: 'static>(&self, client: &Client) -> Result<Query, Error> {
        let api = self.resource::<T>(client).await?;
        let mut query = Query::from(api.resource().clone());
        if let Some(namespaces) = self.namespaces.as_ref().filter(|_| api.is_namespaced()) {
            query = query.namespaces(namespaces);
        }
        Ok((self.kind::<T>()?.scope)(query))
    }
}
