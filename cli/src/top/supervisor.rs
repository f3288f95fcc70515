//! Decides which queries `top` follows, and starts and stops their sources as CRDs and namespaces
//! come and go.
//!
//! Each namespace that a selector matches has sources of its own, and is not added to an informer's
//! scope. So its first lists wait their turn like any other, and are not taken for changes.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::convert::Infallible;
use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::unfold;
use kinformer::client::{self, ApiResource, Discovery};
use kinformer::watch::Resource;
use kinformer::{Event, Factory, Informer, Metadata, Query, Subscription};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{interval, sleep};

use super::board::SharedBoard;
use super::source::Source;
use crate::Result;
use crate::connection::{Connection, Scope};
use crate::first_list::{self, AT_ONCE, Failure};
use crate::resources::{self, Wanted};

const DISCOVERY_PERIOD: Duration = Duration::from_secs(5);
/// When resources are named, discovery only tells of a new preferred version, which is rare.
const DISCOVERY_PERIOD_IF_NAMED: Duration = Duration::from_secs(60);
/// They are meant to change all the time, and would hide everything else.
const NOISY: [&str; 3] = [
    "events",
    "events.events.k8s.io",
    "leases.coordination.k8s.io",
];

/// The resources that can be watched.
type Served = BTreeMap<Resource, ApiResource>;

pub(super) struct Supervisor {
    connection: Connection,
    scope: Scope,
    /// What the command line names. If that is nothing, whatever is served is wanted.
    named: Vec<Wanted>,
    served: Served,
    /// The informer of the namespaces that a selector matches, and the factory that runs it.
    namespaces: Option<(Informer<Metadata>, Factory)>,
    board: SharedBoard,
    turns: Arc<Semaphore>,
    running: HashMap<Query, AbortHandle>,
    tasks: JoinSet<()>,
}

impl Supervisor {
    /// Starts the first sources. It fails for a wrong name or an unreachable server, before anything is drawn.
    pub(super) async fn new(
        connection: Connection,
        scope: Scope,
        words: &[String],
        board: SharedBoard,
    ) -> Result<Self> {
        let discovery = connection.discover().await?;
        let named = resources::resolve(&discovery, words)?;
        for (api_version, cause) in discovery.failures().filter(|_| named.is_empty()) {
            let failure = Failure::Unavailable(format!("left out {api_version}: {cause}"));
            board
                .lock()
                .set_discovery_failure(api_version, Some(failure));
        }
        let mut namespaces = None;
        if let Scope::Matching(selector) = &scope {
            let factory = Factory::new(&connection.client);
            let informer = factory.namespaces(selector.clone());
            factory.start();
            let listed = first_list::wait(&informer, connection.target.timeout, |_| {}).await;
            listed.map_err(|failure| failure.to_string())?;
            namespaces = Some((informer, factory));
        }
        let mut supervisor = Self {
            connection,
            scope,
            named,
            served: watchable(&discovery),
            namespaces,
            board,
            turns: Arc::new(Semaphore::new(AT_ONCE)),
            running: HashMap::new(),
            tasks: JoinSet::new(),
        };
        supervisor.start_and_stop();
        Ok(supervisor)
    }

    /// Keeps the sources in step with the cluster. It ends only if none of them can ever work.
    pub(super) async fn follow(mut self) -> Result<Infallible> {
        let period = match self.named.is_empty() {
            true => DISCOVERY_PERIOD,
            false => DISCOVERY_PERIOD_IF_NAMED,
        };
        // As a stream, a request for discovery lives through the turns of the loop.
        let kinds = self.connection.client.follow_discovery(period);
        let mut answers = pin!(unfold(
            (kinds, Duration::ZERO),
            async |(mut kinds, pause)| {
                sleep(pause).await;
                Some((kinds.refresh().await.map(watchable), (kinds, period)))
            }
        ));
        let mut namespaces = self
            .namespaces
            .as_ref()
            .map(|(informer, _)| informer.subscribe());
        let mut ticks = interval(Duration::from_millis(250));
        // Kinds and namespaces come in bursts, so their events only set this.
        let mut is_stale = false;
        loop {
            tokio::select! {
                Some(answer) = answers.next() => is_stale |= self.learn(answer),
                () = membership_change(&mut namespaces) => is_stale = true,
                Some(ended) = self.tasks.join_next() => {
                    if let Some(panic) = ended.err().and_then(|error| error.try_into_panic().ok()) {
                        std::panic::resume_unwind(panic);
                    }
                }
                _ = ticks.tick() => {
                    if std::mem::take(&mut is_stale) {
                        self.start_and_stop();
                    }
                    self.check()?;
                }
            }
        }
    }

    /// Returns whether what is served has changed.
    fn learn(&mut self, answer: Result<Served, client::Error>) -> bool {
        let mut board = self.board.lock();
        let failure = answer.as_ref().err().map(ToString::to_string);
        board.set_discovery_failure("discovery", failure.map(Failure::Unavailable));
        let Some(served) = answer.ok().filter(|served| *served != self.served) else {
            return false;
        };
        for resource in served.keys() {
            board.set_discovery_failure(resource.api_version(), None);
        }
        self.served = served;
        true
    }

    /// Publishes any failure of the informer of namespaces, and fails if there is no point in going on.
    fn check(&self) -> Result {
        let stats = self
            .namespaces
            .as_ref()
            .map(|(informer, _)| informer.stats());
        let namespaces = stats.and_then(|stats| stats.last_error().map(Failure::from));

        let mut board = self.board.lock();
        board.set_discovery_failure("namespaces", namespaces);
        match board.is_hopeless() {
            true => Err(board.coverage().explain_failure().into()),
            false => Ok(()),
        }
    }

    fn start_and_stop(&mut self) {
        let queries = self.queries();
        self.board.lock().set_queries(&queries);
        let kept: HashSet<_> = queries.iter().collect();
        (self.running.extract_if(|query, _| !kept.contains(query)))
            .for_each(|(_, task)| task.abort());
        for query in queries {
            self.running.entry(query).or_insert_with_key(|query| {
                let source = Source {
                    client: self.connection.client.clone(),
                    query: query.clone(),
                    board: Arc::clone(&self.board),
                    turns: Arc::clone(&self.turns),
                };
                self.tasks.spawn(source.run(self.connection.target.timeout))
            });
        }
    }

    fn queries(&self) -> Vec<Query> {
        let matching: Option<BTreeSet<String>> = self.namespaces.as_ref().map(|(informer, _)| {
            let namespaces = informer.store().list();
            namespaces.iter().map(|n| n.key().name().into()).collect()
        });
        let mut queries = Vec::new();
        for wanted in self.wanted() {
            let mut query = self.connection.query(&wanted, self.scope.namespace());
            if wanted.api.resource().to_string() == "secrets" {
                query = query.metadata_only();
            }
            match matching.as_ref().filter(|_| wanted.api.is_namespaced()) {
                Some(names) => {
                    queries.extend(names.iter().map(|name| query.clone().namespace(name)))
                }
                None => queries.push(query),
            }
        }
        queries
    }

    fn wanted(&self) -> Vec<Wanted> {
        let served = || self.served.values();
        if self.named.is_empty() {
            let is_noisy = |api: &ApiResource| NOISY.contains(&&*api.resource().to_string());
            let implied = served().filter(|api| self.scope.implies(api) && !is_noisy(api));
            return implied.map(Wanted::whole).collect();
        }
        // A named resource moves with the preferred version. If it goes, its source stays and says so.
        let mut named = self.named.clone();
        for wanted in named.iter_mut().filter(|wanted| !wanted.has_version) {
            if let Some(api) = served().find(|api| resources::is_same(api, &wanted.api)) {
                wanted.api = api.clone();
            }
        }
        named
    }
}

fn watchable(discovery: &Discovery) -> Served {
    let all = resources::watchable(discovery);
    all.map(|api| (api.resource().clone(), api.clone()))
        .collect()
}

async fn membership_change(namespaces: &mut Option<Subscription<Metadata>>) {
    if let Some(events) = namespaces {
        while let Some(event) = events.next().await {
            if matches!(event, Event::Added(_) | Event::Deleted { .. }) {
                return;
            }
        }
    }
    pending().await
}
