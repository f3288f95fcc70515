//! Implements [`Scope::follow`](crate::Scope::follow): turns the events of an informer of
//! namespaces into changes to the scope of the informer that follows it.

use std::collections::{BTreeSet, HashMap};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::time::{sleep, timeout};

use crate::store::CatchingUp;
use crate::watch::{CacheStatus, CatchUp, Goal};
use crate::{Error, Event, Informer, Stats};

/// The longest that a namespace stays after it has left, so that its watch can bring its deletions.
const FAREWELL: Duration = Duration::from_secs(10);
/// The pause before a followed informer that is refused is asked again about a namespace.
const RETRY: Duration = Duration::from_secs(30);

/// An informer of namespaces, whatever its type.
pub(crate) trait Followed: Send + Sync {
    fn news(&self) -> Pin<Box<dyn Stream<Item = News> + Send>>;
    fn status(&self) -> CacheStatus;
    fn stats(&self) -> Stats;
    fn reach(&self, goal: Goal) -> BoxFuture<'_, Result<(), Error>>;
}

pub(crate) enum News {
    Has(String),
    /// With whether the namespace was terminating.
    Lacks(String, bool),
    Synced,
    Other,
}

impl<U: Send + Sync + 'static> Followed for Informer<U> {
    fn news(&self) -> Pin<Box<dyn Stream<Item = News> + Send>> {
        Box::pin(self.subscribe_with_notices().map(|event| {
            let name = event.object().map(|object| object.key().name().to_owned());
            match (name, &event) {
                (Some(name), Event::Deleted { object, .. } | Event::Released(object)) => {
                    News::Lacks(name, object.header().is_deleting())
                }
                (Some(name), _) => News::Has(name),
                (None, Event::Synced) => News::Synced,
                (None, _) => News::Other,
            }
        }))
    }

    fn status(&self) -> CacheStatus {
        self.status()
    }

    fn stats(&self) -> Stats {
        self.stats()
    }

    fn reach(&self, goal: Goal) -> BoxFuture<'_, Result<(), Error>> {
        self.reach(goal).boxed()
    }
}

/// The driver's side of following one informer of namespaces.
pub(super) struct Following {
    pub(super) followed: Arc<dyn Followed>,
    news: Pin<Box<dyn Stream<Item = News> + Send>>,
    /// The namespaces to cache, and whether the followed informer has synced, so that those are
    /// all.
    pub(super) namespaces: BTreeSet<String>,
    pub(super) has_decided: bool,
    /// The namespaces that the followed informer has dropped, and whose pipelines are catching up.
    /// Each gives whether its remaining objects count as deleted.
    leaving: HashMap<String, BoxFuture<'static, bool>>,
    /// Requests about namespaces without a pipeline. Each waits for the followed informer to catch
    /// up on that name.
    inquiries: FuturesUnordered<BoxFuture<'static, Weak<CatchUp>>>,
    /// The same requests, for whoever decides the namespaces next.
    pub(super) asked: Vec<Weak<CatchUp>>,
}

/// What has come of following since the last poll.
#[derive(Default)]
pub(super) struct Update {
    /// Whether the namespaces to cache may be others now.
    pub(super) has_news: bool,
    /// The namespaces that have gone with all their objects, though no watch has said so.
    pub(super) deleted: BTreeSet<String>,
    /// Requests that the namespaces are now up to date for.
    pub(super) inquiries: Vec<Weak<CatchUp>>,
}

impl Following {
    pub(super) fn new(followed: Arc<dyn Followed>) -> Self {
        Self {
            news: followed.news(),
            followed,
            namespaces: BTreeSet::new(),
            has_decided: false,
            leaving: HashMap::new(),
            inquiries: FuturesUnordered::new(),
            asked: Vec::new(),
        }
    }

    pub(super) fn is_settled(&self) -> bool {
        self.has_decided && self.leaving.is_empty()
    }

    /// Finds out whether the namespace of a request is about to join.
    pub(super) fn inquire(&mut self, namespace: &str, request: Weak<CatchUp>) {
        let (followed, goal) = (Arc::clone(&self.followed), Goal::Object(namespace.into()));
        self.asked.push(Weak::clone(&request));
        self.inquiries.push(Box::pin(async move {
            while let Err(error) = followed.reach(goal.clone()).await
                && let Some(()) = request.upgrade().map(|r| r.refuse(Arc::new(error)))
            {
                sleep(RETRY).await;
            }
            request
        }));
    }

    /// Takes the news of the informer that is followed. `catch_up` starts one for a namespace,
    /// unless that has no objects. `None` if that informer has stopped.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        catch_up: impl Fn(&str) -> Option<CatchingUp>,
    ) -> Option<Update> {
        let mut update = Update::default();
        // These come first, so that the news which they have waited for is taken below.
        while let Poll::Ready(Some(request)) = self.inquiries.poll_next_unpin(cx) {
            self.asked.retain(|other| !other.ptr_eq(&request));
            update.inquiries.push(request);
        }
        while let Poll::Ready(news) = self.news.poll_next_unpin(cx) {
            update.has_news = true;
            match news? {
                News::Has(name) => {
                    self.leaving.remove(&name);
                    self.namespaces.insert(name);
                }
                // The two watches are separate, so deletions in a namespace may come after its own.
                // Were the pipeline dropped now, they would look like objects that only left the
                // scope.
                News::Lacks(name, is_terminating) => {
                    let catching_up = catch_up(&name);
                    let farewell = async move {
                        let Some(catching_up) = catching_up else {
                            return false;
                        };
                        let outcome = timeout(FAREWELL, catching_up.wait()).await;
                        is_terminating && !matches!(outcome, Ok(Ok(())))
                    };
                    self.leaving.insert(name, farewell.boxed());
                }
                News::Synced => self.has_decided = true,
                News::Other => {}
            }
        }
        self.leaving.retain(|name, farewell| {
            let Poll::Ready(is_deleted) = farewell.poll_unpin(cx) else {
                return true;
            };
            update.has_news = true;
            self.namespaces.remove(name);
            update.deleted.extend(is_deleted.then(|| name.clone()));
            false
        });
        Some(update)
    }
}
