//! Carries out one step: sends its requests, reads the frames, and feeds the sink.

use std::cmp::Ordering;
use std::future::poll_fn;
use std::time::Duration;

use bytes::Bytes;
use kinformer_client::{Body, Client};
use kinformer_watch::{
    Change, Closed, Decoder, Encoding, ErrorKind, Frame, ListMeta, RawObject, ResourceVersion, Sink,
};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout};

use crate::ledger::{Ledger, Listing};
use crate::protocol::{Fault, Outcome, Step};
use crate::{Monitor, Query, ShardFiltering, request};

/// The longest silence in a list, or in a watch, whose bookmarks come about once a minute.
const SILENCE: Duration = Duration::from_secs(90);
/// The longest that a watch-list may go without getting nearer to its end.
const WATCH_LIST_STALL: Duration = Duration::from_secs(15);
const MAX_PAGES: usize = 1_000_000;

pub(crate) struct Exchange<T, S> {
    pub(crate) client: Client,
    pub(crate) path: String,
    pub(crate) query: Query,
    /// The format to ask for first.
    pub(crate) encoding: Encoding,
    pub(crate) monitor: Monitor,
    pub(crate) ledger: Ledger<T>,
    pub(crate) sink: S,
    /// The version of the last change emitted.
    pub(crate) version: Option<ResourceVersion>,
    /// When this step's latest response began.
    pub(crate) opened: Option<Instant>,
}

enum Interrupt {
    Fault(Fault),
    Closed,
}

impl<F: Into<Fault>> From<F> for Interrupt {
    fn from(fault: F) -> Self {
        Self::Fault(fault.into())
    }
}

impl<T, S: Sink<T>> Exchange<T, S> {
    pub(crate) async fn perform(&mut self, step: &Step) -> Result<Outcome, Closed> {
        // Waiting here keeps a second list from being built while the first is still queued.
        poll_fn(|cx| self.sink.poll_ready(cx)).await?;
        let mut reached = None;
        self.opened = None;
        let result = match step {
            Step::WatchList | Step::Watch(_) => self.watch(step, &mut reached).await,
            Step::List { .. } => self.list(step).await.map(|version| reached = Some(version)),
            Step::Probe(version) => self.probe(step, version).await.map_err(Interrupt::Fault),
        };
        let fault = match result {
            Ok(()) => None,
            Err(Interrupt::Fault(fault)) => Some(self.give_up_protobuf_for(fault)),
            Err(Interrupt::Closed) => return Err(Closed),
        };
        let lasted = self.opened.map(|at| at.elapsed()).unwrap_or_default();
        Ok(Outcome {
            fault,
            reached,
            lasted,
        })
    }

    fn give_up_protobuf_for(&mut self, fault: Fault) -> Fault {
        match fault {
            Fault::Decode(error)
                if error.kind() == ErrorKind::NeedsJson && self.encoding == Encoding::Protobuf =>
            {
                if self.query.encoding.is_some() {
                    return Fault::Query(format!("{error}; do not force protobuf"));
                }
                tracing::info!("{}: switching to JSON: {error}", self.query);
                self.encoding = Encoding::Json;
                Fault::NeedsJson
            }
            fault => fault,
        }
    }

    async fn list(&mut self, step: &Step) -> Result<ResourceVersion, Interrupt> {
        let mut listing = self.ledger.begin();
        let mut previous: Option<ListMeta> = None;
        for _ in 0..MAX_PAGES {
            let token = previous.as_ref().and_then(ListMeta::continue_token);
            let meta = self.page(step, token, Some(&mut listing)).await?;
            let version = (meta.resource_version()).ok_or(Fault::Inconsistent(
                "the list has no resourceVersion to watch from",
            ))?;
            if let Some(previous) = &previous
                && (previous.resource_version() != meta.resource_version()
                    || token == meta.continue_token())
            {
                break;
            }
            if meta.continue_token().is_none() {
                let change = self.ledger.finish(listing, version.clone());
                self.emit(change).await?;
                return Ok(version);
            }
            previous = Some(meta);
        }
        Err(Fault::Inconsistent("the pages do not add up to one list").into())
    }

    async fn probe(&mut self, step: &Step, version: &ResourceVersion) -> Result<(), Fault> {
        let found = self.page(step, None, None).await?.resource_version();
        match found.and_then(|found| found.compare(version)) {
            Some(Ordering::Less) => Err(Fault::Inconsistent("the server has gone back in time")),
            _ => Ok(()),
        }
    }

    async fn page(
        &mut self,
        step: &Step,
        token: Option<&str>,
        mut listing: Option<&mut Listing<T>>,
    ) -> Result<ListMeta, Fault> {
        let (mut body, mut decoder) = self.open(step, token).await?;
        let mut meta = ListMeta::default();
        while let Some(chunk) = self.chunk(&mut body, SILENCE).await? {
            let mut input = &chunk[..];
            while let Some(frame) = decoder.decode(&mut input)? {
                if let Frame::ListEnd(end) = frame {
                    meta = end;
                } else if let (Frame::Added(raw), Some(listing)) = (frame, &mut listing)
                    && self.ledger.stage(listing, raw)?
                {
                    return Err(Fault::Inconsistent("the list has an object twice"));
                }
                consume_budget().await;
            }
        }
        decoder.finish()?;
        if meta.shard_selector().is_some() {
            self.monitor
                .update(|stats| stats.shard_filtering = ShardFiltering::Server);
        }
        Ok(meta)
    }

    /// Keeps `reached` at the version of the last change emitted.
    async fn watch(
        &mut self,
        step: &Step,
        reached: &mut Option<ResourceVersion>,
    ) -> Result<(), Interrupt> {
        let (mut body, mut decoder) = self.open(step, None).await?;
        let mut phase = match step {
            Step::Watch(from) => Phase::Live(from.clone()),
            _ => Phase::Initial(self.ledger.begin(), None),
        };
        self.monitor.update(|stats| {
            stats.watches += 1;
            stats
                .last_error
                .take_if(|_| matches!(phase, Phase::Live(_)));
        });
        while let Some(chunk) = self.chunk(&mut body, phase.patience()).await? {
            let mut input = &chunk[..];
            while let Some(frame) = decoder.decode(&mut input)? {
                let change = match &mut phase {
                    Phase::Initial(listing, live_since) => {
                        self.initial_event(frame, listing, live_since)?
                    }
                    Phase::Live(version) => self.live_event(frame, version)?,
                };
                if let Some(change) = change {
                    let version = change.resource_version().clone();
                    self.emit(change).await?;
                    phase = Phase::Live(reached.insert(version).clone());
                }
                consume_budget().await;
            }
        }
        Ok(decoder.finish()?)
    }

    fn initial_event(
        &mut self,
        frame: Frame<'_>,
        listing: &mut Listing<T>,
        live_since: &mut Option<Instant>,
    ) -> Result<Option<Change<T>>, Fault> {
        // A server that ignored `sendInitialEvents` goes on to live events without a word.
        if !matches!(frame, Frame::Added(_)) {
            live_since.get_or_insert_with(Instant::now);
        }
        match frame {
            Frame::Added(raw) | Frame::Modified(raw) => drop(self.ledger.stage(listing, raw)?),
            Frame::Deleted(raw) => listing.remove(&raw),
            Frame::Bookmark(bookmark) if bookmark.ends_initial_events() => {
                let version = resumable(bookmark.resource_version().clone())?;
                return Ok(Some(self.ledger.finish(std::mem::take(listing), version)));
            }
            Frame::Error(status) => return Err(status.into()),
            _ => {}
        }
        match live_since.is_some_and(|since| since.elapsed() > WATCH_LIST_STALL) {
            true => Err(Fault::Ended),
            false => Ok(None),
        }
    }

    fn live_event(
        &mut self,
        frame: Frame<'_>,
        at: &ResourceVersion,
    ) -> Result<Option<Change<T>>, Fault> {
        let is_past = |version: &ResourceVersion| version.compare(at) == Some(Ordering::Less);
        let version_of = |raw: &RawObject<'_>| match resumable(raw.resource_version())? {
            version if is_past(&version) => Err(Fault::Inconsistent("an event is out of order")),
            version => Ok(version),
        };
        let (version, change) = match frame {
            Frame::Added(raw) | Frame::Modified(raw) => (version_of(&raw)?, self.ledger.put(raw)?),
            Frame::Deleted(raw) => (version_of(&raw)?, self.ledger.delete(raw)?),
            Frame::Bookmark(bookmark) => match resumable(bookmark.resource_version().clone()) {
                Ok(version) if !is_past(&version) => (version, None),
                _ => return Ok(None),
            },
            Frame::Error(status) => return Err(status.into()),
            _ => return Ok(None),
        };
        Ok(Some(change.unwrap_or(Change::Progress(version))))
    }

    async fn open(&mut self, step: &Step, token: Option<&str>) -> Result<(Body, Decoder), Fault> {
        let request = request::build(&self.path, &self.query, self.encoding, step, token)?;
        let response = (self.client.send(request).await).map_err(|error| match error.status() {
            Some(status) => Fault::Refused(status.clone(), error.retry_after()),
            None => Fault::Unreachable(error),
        })?;
        self.opened = Some(Instant::now());
        let encoding = request::encoding_of(response.headers());
        self.monitor.heard();
        self.monitor.update(|stats| stats.encoding = Some(encoding));
        let decoder = match step.is_watch() {
            true => Decoder::watch(encoding),
            false => Decoder::list(encoding),
        };
        Ok((
            response.into_body(),
            decoder.max_object_size(self.query.max_object_size),
        ))
    }

    /// The only wait that has a deadline, so time spent blocked on the sink is not silence.
    async fn chunk(&mut self, body: &mut Body, patience: Duration) -> Result<Option<Bytes>, Fault> {
        let chunk = timeout(patience, body.chunk()).await;
        let chunk = chunk
            .map_err(|_| Fault::Silent(patience))?
            .map_err(Fault::Broken)?;
        self.monitor.heard();
        Ok(chunk)
    }

    async fn emit(&mut self, change: Change<T>) -> Result<(), Interrupt> {
        let ready = poll_fn(|cx| self.sink.poll_ready(cx)).await;
        ready.map_err(|Closed| Interrupt::Closed)?;
        let version = change.resource_version();
        if let Some(previous) = self.version.replace(version.clone())
            && version.compare(&previous) == Some(Ordering::Less)
        {
            let query = &self.query;
            tracing::warn!("{query}: the cluster went back from version {previous} to {version}");
            self.monitor.update(|stats| stats.rewinds += 1);
        }
        self.sink.push(change);
        Ok(())
    }
}

enum Phase<T> {
    /// A watch-list's objects so far, and when it first sent anything but `ADDED`.
    Initial(Listing<T>, Option<Instant>),
    Live(ResourceVersion),
}

impl<T> Phase<T> {
    fn patience(&self) -> Duration {
        match self {
            Self::Initial(..) => WATCH_LIST_STALL,
            Self::Live(_) => SILENCE,
        }
    }
}

/// A watch from no version, or from "0", would start wherever the server likes.
fn resumable(version: ResourceVersion) -> Result<ResourceVersion, Fault> {
    match version.as_str() {
        "" | "0" => Err(Fault::Inconsistent(
            "the server sent no resourceVersion to resume from",
        )),
        _ => Ok(version),
    }
}
