//! [`RetryWatcher`], a watch from a saved version. It has a reflector's requests, probe and backoff,
//! but no list to fall back on, so it ends where a reflector would list again.

mod place;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kinformer_client::Client;
use kinformer_watch::{
    Cacheable, Codec, Deletion, Encoding, Frame, Object, ResourceVersion, Undecodable,
};
use tokio::time::{Instant, sleep, timeout_at};

use self::place::Place;
use crate::endpoint::{Endpoint, Response};
use crate::fault::Fault;
use crate::probe::{Probe, Proof};
use crate::request::{Ask, Dialect};
use crate::sighting::{Sighting, resumable};
use crate::timing::{Backoff, GRACE, LASTING, LONG_WATCH, OVERDUE_PAUSE};
use crate::{Error, ErrorKind, Monitor, Query, mistakes};

/// Every change after a version, in order, without a list or a cache. It resumes by itself, and
/// fails rather than skip a change.
///
/// ```no_run
/// # use kinformer_reflector::{Client, Error, Query, RetryWatcher, WatchEvent};
/// # fn save(_: &str) {}
/// # async fn example(client: Client, saved: &str) -> Result<(), Error> {
/// let query = Query::new("v1", "events");
/// let mut watcher = RetryWatcher::<serde_json::Value>::new(&client, query, saved.into());
/// loop {
///     if let WatchEvent::Added(event) = watcher.next().await? {
///         println!("{}", event["message"]);
///     }
///     save(watcher.resource_version().as_str());
/// }
/// # }
/// ```
///
/// Before each watch it checks that the server's history is still the one that it followed. At the
/// start it has only a version to go by, so it cannot notice a restored cluster that has already
/// passed that version again.
///
/// It always asks for JSON, and filters by shard itself.
///
/// # Differences from client-go
///
/// | Case | client-go 0.38 | Here |
/// |---|---|---|
/// | etcd is restored | Waits in silence, and then skips changes | Ends with [`Rewound`](ErrorKind::Rewound) |
/// | It resumes among deletes that share a version | Skips the rest | Gives them. A watcher from a saved version repeats the earlier ones |
/// | 401 or 403 after a watch has worked | Ends | Retries |
/// | A bookmark | Is not passed on | Is given, so that you can save its version |
#[must_use = "it does nothing until it is asked for an event"]
pub struct RetryWatcher<T> {
    endpoint: Endpoint,
    codec: Codec<T>,
    place: Place,
    state: State,
    backoff: Backoff,
    has_watched: bool,
}

/// What a [`RetryWatcher`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub enum WatchEvent<T> {
    /// An object was created, or entered the selectors.
    Added(Object<T>),
    /// An object was changed.
    Modified(Object<T>),
    /// An object was deleted, or left the selectors.
    Deleted(Deletion<T>),
    /// An object was added or modified, and does not fit `T`.
    Undecodable(Undecodable),
    /// Only the version has moved. Save it too, or that of a quiet resource expires.
    Bookmark,
}

enum State {
    /// The future is kept here, so that a cancelled call does not restart a backoff or a probe.
    Opening(Pin<Box<dyn Future<Output = Result<Watch, Fault>> + Send>>),
    Watching(Box<Watch>),
    Ended(Error),
}

struct Watch {
    response: Response,
    unread: Bytes,
    opened: Instant,
    timeout: Duration,
    /// When it counts as dead, unless it brings more.
    deadline: Instant,
}

impl<T: Cacheable> RetryWatcher<T> {
    /// Watches what `query` selects, in one namespace or all, after the version `from`: that of a
    /// list, or an earlier watcher's [`resource_version`](Self::resource_version).
    pub fn new(client: &Client, query: Query, from: ResourceVersion) -> Self {
        let endpoint = Endpoint {
            client: client.clone(),
            monitor: Monitor::new(&query),
            query: Arc::new(query),
            // Where protobuf would lose a field, a reflector lists again. JSON never does.
            dialect: Dialect {
                encoding: Encoding::Json,
                sends_shard: false,
            },
        };
        let (query, codec) = (&endpoint.query, Codec::default());
        let checked = mistakes::check(query, &codec).and_then(|()| {
            if query.is_sharded_by_controller() {
                let cause = "only a cache can tell when an object leaves a shard by controller";
                return Err(Fault::Query(cause.into()));
            }
            let cause = "from an empty version or \"0\", a watch starts wherever the server likes";
            resumable(from.clone()).ok_or_else(|| Fault::Query(cause.into()))
        });
        let place = Place::new(from);
        Self {
            state: match checked {
                Ok(_) => opening(&endpoint, &place, Duration::ZERO),
                Err(fault) => State::Ended(Error::new(query, "watch", fault, true)),
            },
            endpoint,
            codec,
            place,
            backoff: Backoff::default(),
            has_watched: false,
        }
    }

    /// The next event. Failures are logged and retried with backoff, except these, which end it:
    ///
    /// | Error | When |
    /// |---|---|
    /// | [`Expired`](ErrorKind::Expired) | The server no longer has the changes after its version |
    /// | [`Rewound`](ErrorKind::Rewound) | The cluster has lost writes, as after a restore of etcd |
    /// | [`Decode`](ErrorKind::Decode) | An event cannot be read at all |
    /// | [`InvalidQuery`](ErrorKind::InvalidQuery) | The query, the type or the version cannot work |
    /// | `Unauthorized`, `Forbidden`, `NotFound` | The first watch is refused |
    ///
    /// No event is lost if this future is dropped.
    pub async fn next(&mut self) -> Result<WatchEvent<T>, Error> {
        loop {
            let fault = match &mut self.state {
                State::Ended(error) => return Err(error.clone()),
                State::Opening(watch) => match watch.await {
                    Ok(watch) => {
                        self.state = State::Watching(watch.into());
                        self.has_watched = true;
                        continue;
                    }
                    Err(fault) => fault,
                },
                State::Watching(watch) => {
                    let read = watch.read(&self.endpoint, &mut self.codec, &mut self.place);
                    let outcome = read.await;
                    if outcome.is_ok() || watch.opened.elapsed() >= LASTING {
                        self.backoff = Backoff::default();
                    }
                    match outcome {
                        Ok(event) => return Ok(event),
                        Err(fault) => fault,
                    }
                }
            };
            self.state = self.after(fault);
        }
    }

    /// The version from which another watcher gets every change that this one has yet to give.
    ///
    /// Several deletes can share a version, so after a delete it is the one before, and the other
    /// watcher gives that delete again.
    pub fn resource_version(&self) -> ResourceVersion {
        self.place.complete_to()
    }

    fn after(&mut self, fault: Fault) -> State {
        let (query, version) = (&self.endpoint.query, self.resource_version());
        let is_invalid = matches!(fault, Fault::Query(_) | Fault::TooLong)
            || !self.has_watched && matches!(fault.code(), Some(400 | 405 | 406 | 422));
        let error = Error::new(query, "watch", fault.clone(), is_invalid);
        if fault.is_expiry() {
            let advice = format!("the changes after version {version} are gone; list again");
            State::Ended(error.ending(ErrorKind::Expired, &advice))
        } else if matches!(fault, Fault::Diverged(_)) {
            let advice = format!("the cluster has lost writes up to version {version}; list again");
            State::Ended(error.ending(ErrorKind::Rewound, &advice))
        } else if is_invalid
            || !self.has_watched && error.is_refusal()
            || error.kind() == ErrorKind::Decode && fault.rules_out_resuming()
        {
            State::Ended(error)
        } else {
            let is_routine = matches!(fault, Fault::Ended) && self.backoff.failures == 0;
            let delay = self.backoff.after(&fault);
            if !is_routine {
                tracing::warn!("{error} (retrying in {delay:.1?})");
            }
            opening(&self.endpoint, &self.place, delay)
        }
    }
}

impl Watch {
    async fn read<T>(
        &mut self,
        endpoint: &Endpoint,
        codec: &mut Codec<T>,
        place: &mut Place,
    ) -> Result<WatchEvent<T>, Fault> {
        loop {
            let mut input = &self.unread[..];
            let frame = self.response.decoder.decode(&mut input)?;
            let event = frame.map(|frame| event(frame, endpoint, codec, place));
            self.unread.advance(self.unread.len() - input.len());
            match event.transpose()? {
                Some(Some(event)) => return Ok(event),
                Some(None) => continue,
                None => {}
            }
            let chunk = timeout_at(self.deadline, self.response.body.chunk()).await;
            let chunk = chunk.map_err(|_| Fault::Overdue(self.timeout))?;
            self.unread = chunk.map_err(Fault::Broken)?.ok_or(Fault::Ended)?;
            self.deadline = self.deadline.max(Instant::now() + OVERDUE_PAUSE);
        }
    }
}

impl<T> fmt::Debug for RetryWatcher<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryWatcher")
            .field("query", &self.endpoint.query)
            .field("resource_version", &self.place.complete_to())
            .finish_non_exhaustive()
    }
}

/// `None` for a frame that is a repeat, or is not about the query.
fn event<T>(
    frame: Frame<'_>,
    endpoint: &Endpoint,
    codec: &mut Codec<T>,
    place: &mut Place,
) -> Result<Option<WatchEvent<T>>, Fault> {
    let is_added = matches!(frame, Frame::Added(_));
    let (raw, is_deleted) = match frame {
        Frame::Added(raw) | Frame::Modified(raw) => (raw, false),
        Frame::Deleted(raw) => (raw, true),
        Frame::Error(status) => return Err(status.into()),
        Frame::Bookmark(bookmark) => {
            let has_moved = place.bookmark(bookmark.resource_version());
            return Ok(has_moved.then_some(WatchEvent::Bookmark));
        }
        Frame::Nameless(error) => {
            endpoint.nameless(error);
            return Ok(None);
        }
        _ => return Ok(None),
    };
    if !endpoint.query.takes(&raw) {
        place.skip(&raw);
        return Ok(None);
    }
    let sighting = Sighting::of(&raw, endpoint.dialect.encoding);
    // The place moves only once the event is sure to be given.
    let decoded = codec.decode(&match endpoint.query.managed_fields {
        true => raw,
        false => raw.without_managed_fields(),
    })?;
    Ok(place.event(sighting, is_deleted).then(|| match decoded {
        last if is_deleted => WatchEvent::Deleted(last.map_or_else(Deletion::from, Deletion::from)),
        Ok(object) if is_added => WatchEvent::Added(object),
        Ok(object) => WatchEvent::Modified(object),
        Err(undecodable) => WatchEvent::Undecodable(undecodable),
    }))
}

fn opening(endpoint: &Endpoint, place: &Place, delay: Duration) -> State {
    let (endpoint, probe, from) = (endpoint.clone(), place.probe(), place.complete_to());
    State::Opening(Box::pin(async move {
        sleep(delay).await;
        check_history(&endpoint, probe, &from).await?;
        let timeout = Duration::from_secs(fastrand::u64(LONG_WATCH));
        let from = Some(&from);
        let response = endpoint.open(Ask::Watch { from, timeout }).await?;
        Ok(Watch {
            response,
            unread: Bytes::new(),
            opened: Instant::now(),
            timeout,
            deadline: Instant::now() + timeout + GRACE,
        })
    }))
}

/// Fails with `Diverged` if the cluster was rewound, and with another fault if it cannot tell yet.
async fn check_history(
    endpoint: &Endpoint,
    probe: Probe,
    from: &ResourceVersion,
) -> Result<(), Fault> {
    let cannot_ask = |fault: &Fault| fault.is_denial() || fault.is_misunderstanding();
    // After a long absence a probe calls for a list. There is none here, so its samples must do.
    match probe.run(endpoint, Duration::ZERO).await {
        // New defaults change an object under its version, but lose no event.
        Ok(Proof::Enough) | Err(Fault::Unproven(_)) => Ok(()),
        // A server whose cache lags says the same, so ask for a consistent read.
        Err(fault) if fault.is_future_version() => {
            let present = Ask::Sample {
                key: None,
                at: None,
            };
            let is_behind = match endpoint.page(present, |_, _| Ok(())).await {
                Ok(page) => (page.resource_version())
                    .is_none_or(|version| version.compare(from).is_none_or(|order| order.is_lt())),
                Err(other) => cannot_ask(&other),
            };
            Err(match is_behind {
                true => Fault::Diverged("it has gone back in time"),
                false => fault,
            })
        }
        Err(fault) if !cannot_ask(&fault) => Err(fault),
        Ok(Proof::Weak) | Err(_) => {
            tracing::warn!(
                "{}: the server's history could not be checked",
                endpoint.query
            );
            Ok(())
        }
    }
}
