//! [`Reflector`] and its main loop: the [`protocol`](crate::protocol) chooses a step, the
//! [`exchange`](crate::exchange) performs it, and an order from [`Control`] can interrupt it.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use kinformer_client::Client;
use kinformer_watch::{Cacheable, Codec, Sink};
use tokio::time::Instant;

use crate::control::Inbox;
use crate::exchange::Exchange;
use crate::mirror::Mirror;
use crate::protocol::{Outcome, Step, Verdict};
use crate::{Control, Error, Handover, Monitor, Query, mistakes};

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
    control: (Control, Inbox),
}

impl<T: Cacheable> Reflector<T> {
    /// Makes a reflector that decodes objects as `T`.
    pub fn new(client: &Client, query: Query) -> Self {
        Self::with_codec(client, query, Codec::default())
    }
}

impl<T: Send + Sync + 'static> Reflector<T> {
    /// Makes a reflector that decodes objects with `codec`, and packs them if the query says so.
    pub fn with_codec(client: &Client, query: Query, codec: Codec<T>) -> Self {
        let monitor = Monitor::default();
        monitor.follow(&query);
        Self {
            client: client.clone(),
            codec: if query.packed { codec.packed() } else { codec },
            query,
            monitor,
            control: Control::new(),
        }
    }
}

impl<T: 'static> Reflector<T> {
    /// Emits `transform(value)` in place of each value. The header is kept.
    ///
    /// It must be pure, since it is not called again for an object that has not changed. Its results
    /// are not packed: for that, give [`with_codec`](Self::with_codec) a codec with the transform.
    #[doc(alias = "TransformFunc")]
    pub fn transform<U>(self, transform: impl Fn(T) -> U + Send + Sync + 'static) -> Reflector<U> {
        if self.query.packed {
            tracing::warn!(
                query = %self.query,
                "the results of Reflector::transform are not packed; use Reflector::with_codec"
            );
        }
        Reflector {
            client: self.client,
            query: self.query,
            codec: self.codec.transform(transform),
            monitor: self.monitor,
            control: self.control,
        }
    }

    /// Finds, without a request, the mistakes for which [`run`](Self::run) fails at once: a namespace
    /// or a resource that no server can have, a type for another kind, and a field whose name
    /// differs from the kind's in case or underscores. See [`check_type`](kinformer_watch::check_type).
    pub fn check(&self) -> Result<(), Error> {
        mistakes::check(&self.query, &self.codec)
            .map_err(|fault| Error::new(&self.query, "list", fault, true))
    }

    /// A handle that shows counters and the current error while the reflector runs.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// A handle that asks for an audit or a relist while the reflector runs.
    pub fn control(&self) -> Control {
        self.control.0.clone()
    }

    /// Feeds `sink` until it closes, or until this future is dropped. A closed sink is noticed
    /// at the next change or request.
    ///
    /// Only an invalid query or type is returned as an error. Every other failure is logged, shown
    /// by the [`monitor`](Self::monitor), and retried with backoff.
    ///
    /// Cancel safety: dropping the future is how a reflector is stopped. The sink never gets part
    /// of a list or of a change. A new reflector starts with a new list.
    pub async fn run(self, sink: impl Sink<T>) -> Result<(), Error> {
        self.run_with(Handover::default(), sink).await
    }

    /// Not part of the API. Like `run`, but reuses the objects that dropped reflectors have left in
    /// `handover`. It takes them when it is called, not when it is first polled.
    #[doc(hidden)]
    pub fn run_with<S: Sink<T>>(
        self,
        handover: Handover<T>,
        sink: S,
    ) -> impl Future<Output = Result<(), Error>> {
        let (monitor, Inbox { audits, mut orders }) = (self.monitor, self.control.1);
        let mirror = Mirror::new(self.codec, Arc::new(self.query), monitor.clone(), handover);
        async move {
            let mut exchange = Exchange::new(self.client, mirror, monitor, audits, sink);
            let mut resume_at = Instant::now();
            loop {
                let ended = {
                    let mut step = pin!(async {
                        exchange.pause(resume_at).await?;
                        exchange.perform().await
                    });
                    poll_fn(|cx| match orders.poll_recv(cx) {
                        Poll::Ready(Some(order)) => Poll::Ready(Err(order)),
                        // `poll_recv` is also pending when tokio's budget is spent. An order that
                        // waits must be obeyed before the step emits any more changes.
                        Poll::Pending if !orders.is_empty() => Poll::Pending,
                        _ => step.as_mut().poll(cx).map(Ok),
                    })
                    .await
                };
                match ended {
                    Ok(Ok(outcome)) => {
                        resume_at = Instant::now() + conclude(&mut exchange, outcome)?
                    }
                    Ok(Err(_closed)) => return Ok(()),
                    Err(order) => exchange.obey(order),
                }
            }
        }
    }
}

/// Reports how a step ended, and returns the delay before the next.
fn conclude<T, S: Sink<T>>(
    exchange: &mut Exchange<T, S>,
    outcome: Outcome,
) -> Result<Duration, Error> {
    let (query, step) = (
        Arc::clone(&exchange.endpoint.query),
        exchange.protocol.step(),
    );
    let was_listing = matches!(step, Step::List | Step::WatchList) && !outcome.listed;
    tracing::debug!(%query, ?step, fault = ?outcome.fault, "a request ended");
    let verdict = exchange.protocol.advance(outcome);
    exchange.publish_fallbacks();
    let (fault, delay) = match verdict {
        Verdict::Proceed(delay) => return Ok(delay),
        Verdict::Retry(fault, delay) => (fault, Some(delay)),
        Verdict::Stop(fault) => (fault, None),
    };
    let verb = if step == Step::List { "list" } else { "watch" };
    let error = Error::new(&query, verb, fault, delay.is_none());
    exchange.endpoint.monitor.update(|stats| {
        stats.errors += 1;
        stats.last_error = Some(error.clone());
    });
    if was_listing {
        (exchange.checks).list_failed(&error, exchange.feed.has_synced);
    }
    let delay = delay.ok_or_else(|| error.clone())?;
    match delay.is_zero() {
        true => tracing::warn!("{error}"),
        false => tracing::warn!("{error} (retrying in {delay:.1?})"),
    }
    Ok(delay)
}

impl<T> fmt::Debug for Reflector<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reflector")
            .field("query", &self.query)
            .finish_non_exhaustive()
    }
}
