//! The loop that joins the protocol to the network.

use std::fmt;

use kinformer_client::Client;
use kinformer_watch::{Cacheable, Codec, Sink};
use tokio::time::sleep;

use crate::exchange::Exchange;
use crate::ledger::Ledger;
use crate::protocol::{Fault, Protocol, Verdict};
use crate::{Error, Monitor, Query};

/// Lists and watches a [`Query`], and emits every change in order.
///
/// The first change is a `Replace`, and so is the outcome of each relist. An object that a
/// relist finds unchanged is not decoded again: it is the same allocation as before.
#[must_use = "a reflector does nothing until it is run"]
pub struct Reflector<T> {
    client: Client,
    query: Query,
    codec: Codec<T>,
    monitor: Monitor,
}

impl<T: Cacheable> Reflector<T> {
    /// Makes a reflector that decodes objects as `T`.
    pub fn new(client: &Client, query: Query) -> Self {
        Self {
            client: client.clone(),
            query,
            codec: Codec::default(),
            monitor: Monitor::default(),
        }
    }
}

impl<T: 'static> Reflector<T> {
    /// Emits `transform(value)` in place of each value. The header is kept.
    ///
    /// It must be pure, since it is not called again for an object that has not changed.
    #[doc(alias = "TransformFunc")]
    pub fn transform<U>(self, transform: impl Fn(T) -> U + Send + Sync + 'static) -> Reflector<U> {
        Reflector {
            client: self.client,
            query: self.query,
            codec: self.codec.transform(transform),
            monitor: self.monitor,
        }
    }

    /// A handle that shows counters and the current error while the reflector runs.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Feeds `sink` until it closes, or until this future is dropped. A closed sink is noticed
    /// at the next change or request.
    ///
    /// Only an invalid query is returned as an error. Every other failure is logged, shown by
    /// the [`monitor`](Self::monitor), and retried with backoff.
    pub async fn run(self, sink: impl Sink<T>) -> Result<(), Error> {
        let Self {
            client,
            query,
            codec,
            monitor,
        } = self;
        let mut protocol = Protocol::new(query.watch_list);
        let report = |step: &_, fault, fatal| {
            let error = Error::new(&query, step, fault, fatal);
            monitor.update(|stats| {
                stats.errors += 1;
                stats.last_error = Some(error.clone());
            });
            error
        };
        let mut exchange = Exchange {
            path: path(&client, &query).map_err(|fault| report(protocol.step(), fault, true))?,
            encoding: (query.encoding).unwrap_or_else(|| codec.best_encoding(&query.resource)),
            ledger: Ledger::new(codec, query.clone(), monitor.clone()),
            query: query.clone(),
            monitor: monitor.clone(),
            client,
            sink,
            version: None,
            opened: None,
        };
        loop {
            let step = protocol.step().clone();
            let Ok(outcome) = exchange.perform(&step).await else {
                return Ok(());
            };
            tracing::debug!(%query, ?step, fault = ?outcome.fault, "a request ended");
            match protocol.advance(outcome) {
                Verdict::Proceed => {}
                Verdict::Pause(delay) => sleep(delay).await,
                Verdict::Retry(fault, delay) => {
                    let error = report(&step, fault, false);
                    tracing::warn!("{error} (retrying in {delay:.1?})");
                    sleep(delay).await;
                }
                Verdict::Stop(fault) => return Err(report(&step, fault, true)),
            }
        }
    }
}

fn path(client: &Client, query: &Query) -> Result<String, Fault> {
    let namespace = match &query.namespaces {
        None => None,
        Some(set) if set.len() == 1 => set.first().map(String::as_str),
        Some(set) if set.is_empty() => return Err(Fault::Query("no namespace is selected".into())),
        Some(_) => {
            let cause = "a reflector takes one namespace or all; use an informer for several";
            return Err(Fault::Query(cause.into()));
        }
    };
    (client.collection_path(&query.resource, namespace)).map_err(|e| Fault::Query(e.to_string()))
}

impl<T> fmt::Debug for Reflector<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflector")
            .field("query", &self.query)
            .finish_non_exhaustive()
    }
}
