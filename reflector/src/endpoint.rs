//! The reflector's only contact with the network: sends a query's requests, and decodes their
//! responses into frames within a deadline. Lists, probes and checks all read through it.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::sync::Arc;

use foldhash::fast::FixedState;
use kinformer_client::{Body, Client};
use kinformer_watch::{Decoder, Encoding, Frame, ListMeta, RawObject, ResourceVersion};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::fault::Fault;
use crate::request::{self, Ask, Dialect};
use crate::sighting::resumable;
use crate::timing::{GRACE, LIST_SILENCE, WATCH_LIST_STALL};
use crate::{Monitor, Query, ShardFiltering};

const MAX_PAGES: usize = 1_000_000;

/// One query on one server. A check that runs beside the watch has a clone.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) client: Client,
    pub(crate) query: Arc<Query>,
    pub(crate) monitor: Monitor,
    pub(crate) dialect: Dialect,
}

/// A 2xx response whose body is still to be read.
pub(crate) struct Response {
    pub(crate) body: Body,
    pub(crate) decoder: Decoder,
    pub(crate) encoding: Encoding,
}

impl Endpoint {
    /// Sends a request, and waits for the headers of its response.
    pub(crate) async fn open(&self, ask: Ask<'_>) -> Result<Response, Fault> {
        let request = request::build(&self.client, &self.query, self.dialect, ask)?;
        // A broken watch resumes only after its samples, and no rate limit may delay a watch.
        let unlimited = matches!(ask, Ask::Sample { .. }).then(|| self.client.without_rate_limit());
        let sending = unlimited.as_ref().unwrap_or(&self.client).send(request);
        // An ordinary watch gets no deadline here, because a proxy that buffers can hold its
        // headers back for as long as it lasts. A watch-list can fall back to a list.
        let response = match ask {
            Ask::WatchList { .. } | Ask::WatchedSample { .. } => {
                (timeout(GRACE, sending).await).map_err(|_| Fault::Silent(GRACE))?
            }
            _ => sending.await,
        };
        let response = response.map_err(|error| match error.status() {
            Some(status) => Fault::Refused(status.clone(), error.retry_after()),
            None => Fault::Unreachable(error),
        })?;
        let encoding = request::encoding_of(response.headers());
        self.monitor.update(|stats| stats.encoding = Some(encoding));
        let decoder = match ask.timeout() {
            Some(_) => Decoder::watch(encoding),
            None => Decoder::list(encoding),
        };
        Ok(Response {
            body: response.into_body(),
            decoder: decoder.max_object_size(self.query.max_object_size),
            encoding,
        })
    }

    /// Gives `each` the frames of one response, until that ends or `each` has seen enough. An
    /// `ERROR` event is a fault.
    pub(crate) async fn read(
        &self,
        ask: Ask<'_>,
        mut each: impl FnMut(Frame<'_>, Encoding) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<(), Fault> {
        let patience = match ask {
            Ask::WatchList { .. } | Ask::WatchedSample { .. } => WATCH_LIST_STALL,
            _ => LIST_SILENCE,
        };
        let reading = async {
            let mut response = self.open(ask).await?;
            while let Some(chunk) = (timeout(patience, response.body.chunk()).await)
                .map_err(|_| Fault::Silent(patience))?
                .map_err(Fault::Broken)?
            {
                let mut input = &chunk[..];
                while let Some(frame) = response.decoder.decode(&mut input)? {
                    match frame {
                        Frame::Error(status) => return Err(status.into()),
                        Frame::Nameless(error) => {
                            self.nameless(error);
                            continue;
                        }
                        _ => {}
                    }
                    if each(frame, response.encoding)?.is_break() {
                        return Ok(());
                    }
                    consume_budget().await;
                }
            }
            Ok(response.decoder.finish()?)
        };
        match ask.timeout() {
            Some(limit) => {
                (timeout(limit + GRACE, reading).await).unwrap_or(Err(Fault::Overdue(limit)))
            }
            None => reading.await,
        }
    }

    /// Reports an item that no cache can hold, since it has no key.
    pub(crate) fn nameless(&self, error: kinformer_watch::Error) {
        tracing::warn!("{}: skipping an item: {error}", self.query);
        self.monitor.update(|stats| stats.nameless += 1);
    }

    /// Gives `each` the objects of one page, and returns the page's metadata.
    pub(crate) async fn page(
        &self,
        ask: Ask<'_>,
        mut each: impl FnMut(RawObject<'_>, Encoding) -> Result<(), Fault>,
    ) -> Result<ListMeta, Fault> {
        let mut meta = ListMeta::default();
        self.read(ask, |frame, encoding| {
            match frame {
                Frame::Added(raw) => each(raw, encoding)?,
                Frame::ListEnd(end) => meta = end,
                _ => {}
            }
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        Ok(meta)
    }

    /// Gives `each` the objects of a whole list, and returns the version to watch from.
    ///
    /// That is the first page's. Where a server reads later pages at a later version, the watch
    /// repeats the changes in between.
    pub(crate) async fn list(
        &self,
        first: Ask<'_>,
        limit: u32,
        mut each: impl FnMut(RawObject<'_>, Encoding) -> Result<(), Fault>,
    ) -> Result<Option<ResourceVersion>, Fault> {
        let mut meta = self.page(first, &mut each).await?;
        if meta.shard_selector().is_some() {
            (self.monitor).update(|stats| stats.shard_filtering = ShardFiltering::Server);
        }
        let (version, mut tokens) = (meta.resource_version(), HashSet::new());
        while let token @ Some(_) = meta.continue_token() {
            if !tokens.insert(FixedState::default().hash_one(token)) || tokens.len() == MAX_PAGES {
                return Err(Fault::Inconsistent("the pages of the list never end"));
            }
            meta = self.page(Ask::Page { limit, token }, &mut each).await?;
        }
        Ok(version.and_then(resumable))
    }

    /// Gives `each` the objects that a watch-list starts with, and returns their version.
    pub(crate) async fn initial_events(
        &self,
        ask: Ask<'_>,
        mut each: impl FnMut(RawObject<'_>, Encoding) -> Result<(), Fault>,
    ) -> Result<Option<ResourceVersion>, Fault> {
        let mut end = None;
        self.read(ask, |frame, encoding| {
            match frame {
                Frame::Added(raw) => each(raw, encoding)?,
                Frame::Bookmark(bookmark) if bookmark.ends_initial_events() => {
                    end = Some(bookmark.resource_version().clone());
                    return Ok(ControlFlow::Break(()));
                }
                Frame::Bookmark(_) => {}
                _ => return Err(Fault::Inconsistent("the server has no watch-lists")),
            }
            Ok(ControlFlow::Continue(()))
        })
        .await?;
        Ok(resumable(end.ok_or(Fault::Ended)?))
    }
}
