//! The requests of the [`checks`](super): each reads some of the server's state, as a fingerprint for
//! each key. Nothing is decoded, and no object is kept.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use kinformer_watch::{CatchUp, Encoding, Frame, Goal, Key, KeyRef, RawObject, ResourceVersion};
use tokio::time::sleep;

use crate::endpoint::Endpoint;
use crate::fault::Fault;
use crate::request::Ask;
use crate::sighting::{Fingerprint, resumable};
use crate::timing::{LAG_ALLOWANCE, LONG_WATCH, SECOND_WATCH};

/// The part of a query's objects that a check is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Focus {
    pub(super) namespace: Option<Arc<str>>,
    pub(super) name: Option<String>,
}

/// How the server is asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    /// A brief watch, for the changes that the main watch should have delivered.
    SecondWatch,
    /// Only the present version, through a list of one item.
    Version,
    /// A list from the watch cache, which may be behind us.
    Cached,
    Consistent,
    /// The same, and a watch-list if the server fails to list.
    Insistent,
}

#[derive(Default)]
pub(super) struct Survey {
    /// `None` is an object that must not be in the cache.
    pub(super) objects: HashMap<Key, Option<Fingerprint>, RandomState>,
    pub(super) version: Option<ResourceVersion>,
}

impl Focus {
    /// What `request` is about, in a reflector that follows `own` namespace or all.
    pub(super) fn of(request: &CatchUp, own: Option<&str>) -> Self {
        let name = match &request.goal {
            Goal::Object(name) => Some(name.clone()),
            _ => None,
        };
        let namespace = request.namespace.clone();
        Self {
            namespace: namespace.filter(|namespace| name.is_some() || own != Some(namespace)),
            name,
        }
    }

    pub(crate) fn has(&self, key: KeyRef<'_>) -> bool {
        (self.namespace.as_deref()).is_none_or(|namespace| key.namespace() == Some(namespace))
            && self.name.as_ref().is_none_or(|name| key.name() == name)
    }

    pub(crate) fn covers(&self, other: &Self) -> bool {
        (self.namespace.is_none() || self.namespace == other.namespace)
            && (self.name.is_none() || self.name == other.name)
    }

    fn narrow(&self, mut endpoint: Endpoint) -> Endpoint {
        let query = Arc::make_mut(&mut endpoint.query);
        if let Some(namespace) = &self.namespace {
            query.namespaces = Some([namespace.to_string()].into());
        }
        if let Some(name) = &self.name {
            query.fields = query.fields.clone().and_equals("metadata.name", name);
        }
        endpoint
    }
}

impl Survey {
    /// `position` is the version that the cache has reached, and `limit` the size of a page.
    pub(super) async fn read(
        endpoint: Endpoint,
        reading: Reading,
        focus: Focus,
        position: Option<ResourceVersion>,
        limit: u32,
    ) -> Result<Self, Fault> {
        let endpoint = focus.narrow(endpoint);
        let once = async || match reading {
            Reading::SecondWatch => Self::second_watch(&endpoint, position.as_ref()).await,
            Reading::Version => {
                let any = Ask::Sample {
                    key: None,
                    at: None,
                };
                let page = endpoint.page(any, |_, _| Ok(())).await?;
                Ok(Self::at(page.resource_version().and_then(resumable)))
            }
            _ => Self::list(&endpoint, reading, &focus, limit).await,
        };
        let survey = once().await?;
        if reading == Reading::Cached || !survey.is_below(position.as_ref()) {
            return Ok(survey);
        }
        drop(survey);
        sleep(LAG_ALLOWANCE).await;
        once().await
    }

    /// A survey that knows only a version.
    pub(super) fn at(version: Option<ResourceVersion>) -> Self {
        Self {
            version,
            ..Self::default()
        }
    }

    pub(super) fn is_below(&self, position: Option<&ResourceVersion>) -> bool {
        let both = self.version.as_ref().zip(position);
        both.and_then(|(own, position)| own.compare(position)) == Some(Ordering::Less)
    }

    async fn second_watch(
        endpoint: &Endpoint,
        from: Option<&ResourceVersion>,
    ) -> Result<Self, Fault> {
        let (mut survey, timeout) = (Self::default(), SECOND_WATCH);
        let reading = endpoint.read(Ask::Watch { from, timeout }, |frame, encoding| {
            let (raw, exists) = match frame {
                Frame::Added(raw) | Frame::Modified(raw) => (raw, true),
                Frame::Deleted(raw) => (raw, false),
                _ => return Ok(ControlFlow::Continue(())),
            };
            let is_ours = exists && endpoint.query.takes(&raw);
            let fingerprint = is_ours.then(|| Fingerprint::of(&raw, encoding));
            survey.objects.insert(raw.key().into(), fingerprint);
            Ok(ControlFlow::Continue(()))
        });
        reading.await?;
        Ok(survey)
    }

    async fn list(
        endpoint: &Endpoint,
        reading: Reading,
        focus: &Focus,
        limit: u32,
    ) -> Result<Self, Fault> {
        let add = |survey: &mut Self, raw: RawObject<'_>, encoding: Encoding| {
            if focus.has(raw.key()) && endpoint.query.takes(&raw) {
                let fingerprint = Fingerprint::of(&raw, encoding);
                survey.objects.insert(raw.key().into(), Some(fingerprint));
            }
            Ok(())
        };
        let first = match reading {
            Reading::Cached => Ask::Cached { limit },
            _ => Ask::Page { limit, token: None },
        };
        let mut survey = Self::default();
        let listed = endpoint.list(first, limit, |raw, encoding| {
            add(&mut survey, raw, encoding)
        });
        survey.version = match listed.await {
            // The user may have been granted `watch` alone.
            Err(fault)
                if fault.is_denial()
                    || reading == Reading::Insistent && fault.code() >= Some(500) =>
            {
                survey.objects.clear();
                let timeout = Duration::from_secs(LONG_WATCH.end);
                let each = |raw: RawObject<'_>, encoding| add(&mut survey, raw, encoding);
                let listed = endpoint.initial_events(Ask::WatchList { timeout }, each);
                listed.await.map_err(|_| fault)?
            }
            version => version?,
        };
        Ok(survey)
    }
}
