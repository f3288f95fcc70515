//! [`Kinds`], which polls discovery and reports when resources appear and disappear, as when a CRD
//! is installed or deleted.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::time::Duration;

use kinformer_watch::Resource;
use tokio::time::{Instant, sleep};

use super::fetch::{self, Cache};
use super::{ApiResource, Discovery};
use crate::{Client, Error};

/// How soon discovery is asked again after an answer lacked a known resource, to confirm the
/// removal.
const CONFIRMATION: Duration = Duration::from_secs(2);
/// The most that failures add to the period, unless the server asks for more with `Retry-After`.
const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// The kinds that a server has, as they change. Made by [`Client::follow_discovery`].
///
/// Each resource is reported once, in the version that the server prefers. A resource counts as
/// removed only when two answers in a row lack it, since a server that is starting leaves some out.
/// It does not count as removed while the server fails to describe its API version.
///
/// [`next`](Self::next) first gives an `Added` for each resource that the server has, and then
/// `Synced`.
#[derive(Debug)]
pub struct Kinds {
    client: Client,
    cache: Cache,
    period: Duration,
    asked: Option<Instant>,
    /// How many requests in a row have failed, and the `Retry-After` of the last.
    failures: (u32, Duration),
    known: Option<Discovery>,
    /// The resources in `known` that the last answer lacked. They are removed if the next lacks
    /// them too.
    missing: HashSet<Resource>,
    /// The resources that the events so far have reported as present, by group and plural.
    told: Option<BTreeMap<(String, String), ApiResource>>,
    events: VecDeque<KindEvent>,
}

/// A change in the resources that a server has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KindEvent {
    /// The server has this resource.
    Added(ApiResource),
    /// The server no longer has this resource. If another version takes its place, `Added` follows.
    Removed(ApiResource),
    /// The events so far are the first complete answer. This comes once.
    Synced,
}

impl Client {
    /// Reports the kinds that the server has, and then each one that is added or removed. It asks
    /// the server once every `period`, while [`Kinds::next`] is being awaited. While requests
    /// fail, the pause doubles, by up to a minute more. The requests carry the last `ETag`, so a
    /// server with aggregated discovery sends nothing while nothing changes.
    pub fn follow_discovery(&self, period: Duration) -> Kinds {
        Kinds::new(self.clone(), period)
    }
}

impl Kinds {
    fn new(client: Client, period: Duration) -> Self {
        Self {
            client,
            cache: Cache::default(),
            period,
            asked: None,
            failures: (0, Duration::ZERO),
            known: None,
            missing: HashSet::new(),
            told: None,
            events: VecDeque::new(),
        }
    }

    /// Waits for the next change. After an error, call it again.
    ///
    /// Cancel safety: safe. No event is lost. If a discovery request was under way, the next call
    /// makes it again.
    pub async fn next(&mut self) -> Result<KindEvent, Error> {
        loop {
            if self.events.is_empty() && self.known.is_some() {
                self.compare();
            }
            if let Some(event) = self.events.pop_front() {
                return Ok(event);
            }
            let pause = if self.missing.is_empty() {
                self.period
            } else {
                self.period.min(CONFIRMATION)
            };
            self.wait(pause.saturating_add(self.backoff())).await;
            self.refresh().await?;
        }
    }

    /// Asks the server without waiting for the period, and returns the whole picture in place of
    /// events: every version of every resource, including those that do not count as removed yet.
    /// After failures it still waits out their backoff, and any `Retry-After`.
    pub async fn refresh(&mut self) -> Result<&Discovery, Error> {
        self.wait(self.backoff()).await;
        let answer = fetch::discover(&self.client, &mut self.cache).await;
        self.asked = Some(Instant::now());
        let was_missing = std::mem::take(&mut self.missing);
        self.failures = match &answer {
            Ok(_) => (0, Duration::ZERO),
            Err(error) => (
                self.failures.0.saturating_add(1),
                error.retry_after().unwrap_or_default(),
            ),
        };
        let mut answer = answer?;

        let served: HashSet<Resource> =
            answer.resources().map(|api| api.resource.clone()).collect();
        let failed: HashSet<String> = answer.failures().map(|(name, _)| name.to_owned()).collect();
        let old = self.known.take().unwrap_or_default().resources;
        let mut kept = Vec::new();
        for api in old
            .into_iter()
            .filter(|api| !served.contains(&api.resource))
        {
            if failed.contains(api.resource.api_version()) {
                kept.push(api);
            } else if !was_missing.contains(&api.resource) {
                self.missing.insert(api.resource.clone());
                kept.push(api);
            }
        }
        answer.resources.extend(kept);
        Ok(self.known.insert(answer))
    }

    /// Waits until `pause` after the last request.
    async fn wait(&self, pause: Duration) {
        let left = self
            .asked
            .map(|asked| pause.saturating_sub(asked.elapsed()));
        if let Some(left) = left.filter(|left| !left.is_zero()) {
            sleep(left).await;
        }
    }

    /// What the latest failures add to the pause before the next request.
    fn backoff(&self) -> Duration {
        let (count, retry_after) = self.failures;
        let periods = 2_u32.saturating_pow(count.saturating_sub(1)) - 1;
        let backoff = self.period.saturating_mul(periods).min(MAX_BACKOFF);
        backoff.max(retry_after.min(MAX_RETRY_AFTER))
    }

    fn compare(&mut self) {
        let mut now = BTreeMap::new();
        for api in self.known.iter().flat_map(Discovery::resources) {
            let name = (api.resource.group().into(), api.resource.plural().into());
            now.entry(name).or_insert_with(|| api.clone());
        }
        let is_first = self.told.is_none();
        let before = self.told.take().unwrap_or_default();
        let only_in = |a: &BTreeMap<(String, String), ApiResource>, b: &BTreeMap<_, _>| {
            let unmatched = a.iter().filter(|(name, api)| b.get(*name) != Some(*api));
            unmatched.map(|(_, api)| api.clone()).collect::<Vec<_>>()
        };
        (self.events).extend(only_in(&before, &now).into_iter().map(KindEvent::Removed));
        (self.events).extend(only_in(&now, &before).into_iter().map(KindEvent::Added));
        self.events.extend(is_first.then_some(KindEvent::Synced));
        self.told = Some(now);
    }
}
