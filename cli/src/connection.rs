//! From the flags that every subcommand shares to a client and its queries, and the wait for a first list.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use kinformer::client::{ApiResource, Config, Discovery};
use kinformer::reflector::ErrorKind;
use kinformer::watch::LabelSelector;
use kinformer::{Client, Informer, Query};
use tokio::time::{Instant, timeout};

use crate::args::{Namespaces, Target};
use crate::resources::Wanted;
use crate::text::escape;
use crate::{Result, demo};

/// A client that has signed in, and the flags that narrow each of its queries.
pub(crate) struct Connection {
    pub(crate) client: Client,
    /// When the sign-in ended. A person may take minutes over that, so no timeout includes it.
    pub(crate) started: Instant,
    pub(crate) target: Target,
}

/// The namespaces that the flags ask for.
#[derive(Clone)]
pub(crate) enum Scope {
    All,
    /// The context's, since no flag says otherwise.
    Default(String),
    Named(String),
    Matching(LabelSelector),
}

impl Connection {
    pub(crate) async fn open(target: &Target) -> Result<Self> {
        let mut config = match target.demo {
            true => Config::new(demo::start().await?),
            false => {
                Config::from_kubeconfig(target.kubeconfig.as_deref(), target.context.as_deref())?
            }
        };
        if let Some(user) = &target.as_user {
            let groups: Vec<_> = target.as_group.iter().map(String::as_str).collect();
            config = config.impersonate(user, &groups);
        }
        let client = Client::new(config.obey_kuberc(target.kuberc.as_deref())?)?;
        client.sign_in().await?;
        Ok(Self {
            client,
            started: Instant::now(),
            target: target.clone(),
        })
    }

    pub(crate) async fn discover(&self) -> Result<Discovery> {
        let limit = self.target.timeout;
        let answer = timeout(limit, self.client.discover()).await;
        Ok(answer
            .map_err(|_| format!("the server did not answer discovery within {limit:?}"))??)
    }

    pub(crate) fn scope(&self, flags: &Namespaces) -> Scope {
        match (self.named_namespace(), &flags.namespace_selector) {
            (Some(name), _) => Scope::Named(name.into()),
            (_, Some(selector)) => Scope::Matching(selector.clone()),
            _ if flags.all_namespaces => Scope::All,
            _ => Scope::Default(self.client.default_namespace().into()),
        }
    }

    /// The scope of `top` and `size`. They take all of the demo, whose default namespace is empty.
    pub(crate) fn survey_scope(&self, flags: &Namespaces) -> Scope {
        match self.scope(flags) {
            Scope::Default(_) if self.target.demo => Scope::All,
            scope => scope,
        }
    }

    /// The query for what is wanted, in one namespace or in all, narrowed by the selectors.
    pub(crate) fn query(&self, wanted: &Wanted, namespace: Option<&str>) -> Query {
        let mut fields = self.target.field_selector.clone().unwrap_or_default();
        if let Some(name) = &wanted.name {
            fields = fields.and_equals("metadata.name", name);
        }
        let query = Query::from(wanted.api.resource().clone())
            .labels(self.target.selector.clone().unwrap_or_default())
            .fields(fields)
            .max_object_size(self.target.max_object_size);
        match namespace {
            Some(namespace) if wanted.api.is_namespaced() => query.namespace(namespace),
            _ => query,
        }
    }

    pub(crate) fn named_namespace(&self) -> Option<&str> {
        (self.target.namespace.as_deref()).filter(|name| !name.is_empty())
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
            let received: u64 = stats.reflectors.iter().map(|r| r.received).sum();
            let errors = stats
                .reflectors
                .iter()
                .map(|r| r.errors)
                .max()
                .unwrap_or_default();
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

impl Scope {
    /// The namespace, if it is a single one.
    pub(crate) fn namespace(&self) -> Option<&str> {
        match self {
            Self::Default(name) | Self::Named(name) => Some(name),
            Self::All | Self::Matching(_) => None,
        }
    }

    /// Whether to include a resource when none is named. With `-n` or a selector of namespaces,
    /// cluster-scoped ones are left out.
    pub(crate) fn implies(&self, api: &ApiResource) -> bool {
        api.is_namespaced() || matches!(self, Self::All | Self::Default(_))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all namespaces"),
            Self::Default(name) | Self::Named(name) => write!(f, "namespace {}", escape(name)),
            Self::Matching(selector) => write!(f, "namespaces with {selector}"),
        }
    }
}
