//! The [`exchange`](super)'s lists, paged or at the start of a watch. Each is built aside, and reaches
//! the sink only once it is complete.

use std::cmp::Ordering;

use kinformer_watch::{Frame, ResourceVersion, Sink};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout};

use super::{Exchange, Interrupt};
use crate::checks::Answer;
use crate::endpoint::Response;
use crate::fault::Fault;
use crate::listing::Listing;
use crate::protocol::Outcome;
use crate::request::Ask;
use crate::sighting::resumable;
use crate::timing::WATCH_LIST_STALL;

/// A list under way.
pub(super) struct List<T> {
    listing: Listing<T>,
    /// When it began, if it is a consistent read.
    current_at: Option<Instant>,
    /// The version that it cannot be below, unless the cluster was rewound.
    reached: Option<ResourceVersion>,
}

impl<T, S: Sink<T>> Exchange<T, S> {
    pub(super) fn begin_list(&mut self) -> List<T> {
        self.checks.list_began();
        List {
            listing: self.tracker.known.begin(),
            current_at: Some(Instant::now()),
            reached: (self.tracker.position().cloned()).or(self.tracker.known.seeds.knowledge().1),
        }
    }

    pub(super) async fn list(&mut self, outcome: &mut Outcome) -> Result<(), Interrupt> {
        let (limit, mut list) = (self.protocol.options.page_size(), self.begin_list());
        let first = match &list.reached {
            Some(reached) if self.may_list_from_watch_cache() => {
                list.current_at = None;
                Ask::Recent { reached }
            }
            _ => Ask::Page { limit, token: None },
        };
        let listed = self.endpoint.list(first, limit, |raw, encoding| {
            outcome.arrival.any_bytes = true;
            self.tracker.known.stage(&mut list.listing, raw, encoding)
        });
        let version = listed.await;
        // Count the gap before the next watch from here: a slow sink can take long over the list.
        self.idle_since = Instant::now();
        outcome.encoding = self.endpoint.monitor.stats().encoding;
        self.deliver_list(list, version?, outcome).await
    }

    /// Whether the next list need only be no older than our version.
    ///
    /// This is for a small, selected list after an ordinary 410. A restart of the server makes all
    /// its clients relist at once, and on etcd 3.4 each consistent list scans the whole resource,
    /// however little the selectors leave of it.
    fn may_list_from_watch_cache(&self) -> bool {
        let query = &self.endpoint.query;
        let is_narrow = !(query.fields.is_empty() && query.labels.is_empty());
        let fits_a_page = self.tracker.known.listing().0.len() <= query.page_size as usize;
        let must_be_current = self.checks.is_awaited() || self.tracker.owes_a_promise();
        self.protocol.has_only_expired() && is_narrow && fits_a_page && !must_be_current
    }

    /// Reads a watch-list up to the chunk that holds the end of its list.
    pub(super) async fn read_initial_events(
        &mut self,
        mut list: List<T>,
        response: &mut Response,
        outcome: &mut Outcome,
    ) -> Result<(), Interrupt> {
        let mut live_since = None;
        loop {
            let chunk = (timeout(WATCH_LIST_STALL, response.body.chunk()).await)
                .map_err(|_| Fault::Silent(WATCH_LIST_STALL))?
                .map_err(Fault::Broken)?;
            let Some(chunk) = chunk else {
                response.decoder.finish()?;
                return Err(Fault::Ended.into());
            };
            let (now, mut input) = (Instant::now(), &chunk[..]);
            outcome.arrival.any_bytes = true;
            while let Some(frame) = response.decoder.decode(&mut input)? {
                if !matches!(frame, Frame::Added(_) | Frame::Nameless(_)) {
                    live_since.get_or_insert(now);
                }
                match frame {
                    Frame::Added(raw) | Frame::Modified(raw) => {
                        (self.tracker.known).stage(&mut list.listing, raw, response.encoding)?
                    }
                    Frame::Deleted(raw) => drop(list.listing.take(raw.key())),
                    Frame::Bookmark(bookmark) if bookmark.ends_initial_events() => {
                        let version = resumable(bookmark.resource_version().clone());
                        self.deliver_list(list, version, outcome).await?;
                        return self.apply(response, input, now, outcome).await;
                    }
                    Frame::Nameless(error) => self.endpoint.nameless(error),
                    Frame::Error(status) => return Err(status.into()),
                    _ => {}
                }
                // A server that ignored `sendInitialEvents` never sends the closing bookmark. Give
                // up if other events have been coming for a while without it.
                if live_since.is_some_and(|since| now > since + WATCH_LIST_STALL) {
                    return Err(Fault::Ended.into());
                }
                consume_budget().await;
            }
        }
    }

    /// Hands a complete list to the sink, and answers those who waited for it.
    async fn deliver_list(
        &mut self,
        list: List<T>,
        version: Option<ResourceVersion>,
        outcome: &mut Outcome,
    ) -> Result<(), Interrupt> {
        if self.tracker.known.seeds.knowledge().1.is_none() && !self.protocol.has_listed() {
            self.tracker.known.check_first(&list.listing)?;
        }
        let is_lower =
            |(new, old): &(&ResourceVersion, _)| new.compare(old) == Some(Ordering::Less);
        let rewind = version.as_ref().zip(list.reached).filter(is_lower);
        if let Some((new, old)) = &rewind {
            let query = &self.endpoint.query;
            tracing::warn!("{query}: the cluster went back from version {old} to {new}");
        }
        self.endpoint.monitor.update(|stats| {
            stats.lists += 1;
            stats.rewinds += u64::from(rewind.is_some());
        });
        outcome.listed = true;
        self.protocol.listed(version.is_some(), rewind.is_some());
        self.endpoint
            .monitor
            .heard(version.as_ref(), Instant::now());
        self.clear_error();
        list.current_at.inspect(|&at| self.report.proven(at));
        let audits = self.checks.listed();
        let snapshot = self.tracker.replace(list.listing, version);
        self.report.list(snapshot, &self.protocol);
        self.flush().await?;
        // A FIFO is not ready again until the list has been taken out of it.
        self.ready().await?;
        self.tracker.known.forget_all_unheld();
        audits.into_iter().for_each(Answer::send);
        Ok(())
    }
}
