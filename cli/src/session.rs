//! From the command line to a client and a query, and the wait for the first list.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use kinformer::client::Config;
use kinformer::reflector::ErrorKind;
use kinformer::{Client, Informer, Query};
use kinformer_testkit::{PodGenerator, Server};
use tokio::time::{Instant, sleep, timeout};

use crate::args::Target;
use crate::{Result, note};

const DEMO_PODS: usize = 40;
const DEMO_PACE: Duration = Duration::from_millis(300);

pub(crate) struct Session {
    pub(crate) client: Client,
    pub(crate) query: Query,
    pub(crate) started: Instant,
}

impl Session {
    pub(crate) async fn open(target: &Target, all_namespaces: bool) -> Result<Self> {
        let started = Instant::now();
        let client = match (target.demo, &target.kubeconfig, &target.context) {
            (true, ..) => Client::new(Config::new(start_demo().await?))?,
            (_, None, None) => Client::from_env().await?,
            (_, path, context) => Client::new(Config::from_kubeconfig(
                path.as_deref(),
                context.as_deref(),
            )?)?,
        };
        let discovery = timeout(target.timeout, client.discover())
            .await
            .map_err(|_| {
                format!(
                    "the server did not answer discovery within {:?}",
                    target.timeout
                )
            })??;
        let found = discovery.resolve(&target.resource)?;
        if !found.supports("list") || !found.supports("watch") {
            return Err(format!("{} cannot be listed and watched", found.resource()).into());
        }

        let mut query = Query::from(found.resource().clone())
            .labels(target.selector.clone().unwrap_or_default())
            .fields(target.field_selector.clone().unwrap_or_default())
            .max_object_size(target.max_object_size);
        let chosen = target.namespace.as_deref().filter(|name| !name.is_empty());
        if found.is_namespaced() && (chosen.is_some() || !all_namespaces) {
            query = query.namespace(chosen.unwrap_or(client.default_namespace()));
        }
        Ok(Self {
            client,
            query,
            started,
        })
    }

    /// Shows progress until the informer has synced. With a limit, gives up with the cause.
    pub(crate) async fn sync<T>(
        &self,
        informer: &Informer<T>,
        limit: Option<Duration>,
        show_progress: bool,
    ) -> Result {
        let on_terminal = io::stderr().is_terminal();
        let tick = Duration::from_millis(if on_terminal { 100 } else { 1000 });
        loop {
            let left = limit.map_or(tick, |limit| limit.saturating_sub(self.started.elapsed()));
            let Err(error) = informer.wait_for_sync(left.min(tick)).await else {
                return Ok(());
            };
            let stats = informer.stats();
            let (received, errors) = (stats.reflectors[0].received, stats.reflectors[0].errors);
            // Permissions take a moment to spread, but waiting longer will not grant them.
            let denied = errors > 3
                && stats.last_error().is_some_and(|e| {
                    matches!(e.kind(), ErrorKind::Forbidden | ErrorKind::Unauthorized)
                });
            if error.kind() != kinformer::ErrorKind::Timeout
                || limit.is_some() && (denied || left.is_zero())
            {
                return Err(error.into());
            }
            if show_progress && stats.last_error().is_none() {
                // The cursor goes back, so that whatever comes next overwrites this.
                let end = if on_terminal { "\r" } else { "\n" };
                let _ = write!(io::stderr(), "syncing: {received} objects{end}");
            }
        }
    }
}

/// Returns the URL of a server whose pods change for as long as the process lives.
async fn start_demo() -> Result<String> {
    let (server, mut pods) = (Server::start().await, PodGenerator::new(1));
    pods.populate(&server, DEMO_PODS)?;
    let url = server.url();
    note(format_args!("demo API server at {url}"));
    tokio::spawn(async move {
        loop {
            sleep(DEMO_PACE).await;
            if let Err(error) = pods.step(&server) {
                tracing::debug!(%error, "the demo skipped a step");
            }
        }
    });
    Ok(url)
}
