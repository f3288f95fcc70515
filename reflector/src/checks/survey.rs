//! The requests of the [`checks`](super): reads the server's state through a list or a short watch,
//! and compares it with what the reflector has emitted.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Duration;

use foldhash::fast::RandomState;
use kinformer_watch::{Encoding, Frame, Key, RawObject, ResourceVersion};
use tokio::time::sleep;

use crate::Audit;
use crate::endpoint::Endpoint;
use crate::fault::Fault;
use crate::mirror::Mirror;
use crate::request::Ask;
use crate::sighting::Fingerprint;

const WITNESS_TIMEOUT: Duration = Duration::from_secs(2);
const WATCH_LIST_TIMEOUT: Duration = Duration::from_secs(600);
/// How long to wait before a list that seems to have gone back in time is repeated. On k3s with
/// several servers, a consistent list can lag for a moment.
const LAG_ALLOWANCE: Duration = Duration::from_secs(1);

/// What the server had, as a fingerprint for each key. Nothing is decoded, and no object is kept.
#[derive(Default)]
pub(super) struct Survey {
    /// `None` is an object that a watch saw deleted.
    objects: HashMap<Key, Option<Fingerprint>, RandomState>,
    /// True for a list, where a key that is absent does not exist. A witness sees only changes.
    is_complete: bool,
    pub(super) version: Option<ResourceVersion>,
    /// Whether the server is at a lower version than the cache was when the survey began.
    pub(super) is_rewound: bool,
}

/// The keys in which a cache differs from a survey.
pub(super) type Differences = HashMap<Key, Difference, RandomState>;

#[derive(Clone, Copy)]
pub(super) enum Difference {
    Missing,
    Extra,
    Stale,
}

impl Survey {
    /// Lists everything that the query selects. `position` is the version that the cache has
    /// reached.
    pub(super) async fn list(
        endpoint: Endpoint,
        limit: u32,
        position: Option<ResourceVersion>,
    ) -> Result<Self, Fault> {
        let survey = Self::list_once(&endpoint, limit, position.as_ref()).await?;
        if !survey.is_rewound {
            return Ok(survey);
        }
        drop(survey);
        sleep(LAG_ALLOWANCE).await;
        Self::list_once(&endpoint, limit, position.as_ref()).await
    }

    /// Watches briefly from `position`, for the changes that the main watch should have delivered.
    pub(super) async fn witness(
        endpoint: Endpoint,
        position: Option<ResourceVersion>,
    ) -> Result<Self, Fault> {
        let mut survey = Self::default();
        let ask = Ask::Watch {
            from: position.as_ref(),
            timeout: WITNESS_TIMEOUT,
        };
        let reading = endpoint.read(ask, |frame, encoding| {
            match frame {
                // The object may have left the shard by a change of controller. Whether or not it
                // was ever ours, it must not be in the cache now.
                Frame::Modified(raw) | Frame::Deleted(raw)
                    if endpoint.query.by_controller && !endpoint.query.shard_has(&raw) =>
                {
                    survey.objects.insert(raw.key().into(), None);
                }
                Frame::Added(raw) | Frame::Modified(raw) => survey.add(&endpoint, &raw, encoding),
                Frame::Deleted(raw) if endpoint.query.shard_has(&raw) => {
                    survey.objects.insert(raw.key().into(), None);
                }
                _ => {}
            }
            Ok(ControlFlow::Continue(()))
        });
        reading.await?;
        Ok(survey)
    }

    pub(super) fn differences<T>(self, mirror: &Mirror<T>) -> Differences {
        let mut differences = Differences::default();
        if self.is_complete {
            let extra = (mirror.sightings()).filter(|seen| !self.objects.contains_key(&seen.key));
            differences.extend(extra.map(|seen| (seen.key, Difference::Extra)));
        }
        for (key, served) in self.objects {
            let difference = match (mirror.fingerprint((&key).into()), served) {
                (cached, served) if Fingerprint::agree(cached, served) => continue,
                (None, _) => Difference::Missing,
                (_, None) => Difference::Extra,
                _ => Difference::Stale,
            };
            differences.insert(key, difference);
        }
        differences
    }

    async fn list_once(
        endpoint: &Endpoint,
        limit: u32,
        position: Option<&ResourceVersion>,
    ) -> Result<Self, Fault> {
        let mut survey = Self::default();
        let mut add = |raw: RawObject<'_>, encoding: Encoding| {
            survey.add(endpoint, &raw, encoding);
            Ok(())
        };
        let version = match endpoint
            .list(Ask::Page { limit, token: None }, limit, &mut add)
            .await
        {
            // The user may have been granted `watch` alone.
            Err(denial) if denial.is_denial() => {
                let timeout = WATCH_LIST_TIMEOUT;
                let listing = endpoint.initial_events(Ask::WatchList { timeout }, &mut add);
                listing.await.map_err(|_| denial)?
            }
            version => version?,
        };
        let order = version
            .as_ref()
            .zip(position)
            .and_then(|(a, b)| a.compare(b));
        Ok(Self {
            is_complete: true,
            is_rewound: order == Some(Ordering::Less),
            version,
            ..survey
        })
    }

    fn add(&mut self, endpoint: &Endpoint, raw: &RawObject<'_>, encoding: Encoding) {
        if endpoint.query.shard_has(raw) {
            (self.objects).insert(raw.key().into(), Some(Fingerprint::of(raw, encoding)));
        }
    }
}

/// Sorts differences into the form that users see.
pub(super) fn report(differences: Differences) -> Audit {
    let mut differences = Vec::from_iter(differences);
    differences.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let mut audit = Audit::default();
    for (key, difference) in differences {
        match difference {
            Difference::Missing => audit.missing.push(key),
            Difference::Extra => audit.extra.push(key),
            Difference::Stale => audit.stale.push(key),
        }
    }
    audit
}
