//! The future that does an informer's work.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::task::coop::unconstrained;

use crate::hub::{Hub, Status};
use crate::queue::{AtomicFifo, AtomicSink, Batch};
use crate::reflector::{self, Reflector};
use crate::store::Writer;
use crate::{Error, ErrorKind, Query};

/// Keeps an [`Informer`](crate::Informer) current for as long as it is polled. It spawns nothing.
///
/// Drop it to stop the informer. It resolves, with an error, only if the query is invalid.
#[must_use = "an informer does nothing until its driver is spawned or awaited"]
pub struct Driver(Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>);

/// The way of one namespace's changes, or of all, from the server to the store.
pub(crate) struct Lane<T> {
    pub(crate) reflector: Reflector<T>,
    pub(crate) sink: AtomicSink<T>,
    pub(crate) fifo: AtomicFifo<T>,
    pub(crate) writer: Writer<T>,
}

impl Driver {
    pub(crate) fn new<T: Send + Sync + 'static>(
        hub: Arc<Hub<T>>,
        query: Query,
        lanes: Vec<Lane<T>>,
    ) -> Self {
        let running = StopOnDrop { hub, query };
        Self(Box::pin(async move {
            let StopOnDrop { hub, query } = &running;
            hub.status.send_replace(Status::Syncing);
            let mut lanes: FuturesUnordered<_> = lanes.into_iter().map(|l| l.run(hub)).collect();
            let error = match lanes.next().await {
                Some(Err(cause)) => Error::caused_by(ErrorKind::InvalidQuery, query, cause),
                _ => Error::new(ErrorKind::InvalidQuery, query, "it selects nothing"),
            };
            tracing::error!("{error}");
            hub.stop(error.clone());
            Err(error)
        }))
    }
}

impl<T: 'static> Lane<T> {
    async fn run(self, hub: &Hub<T>) -> Result<(), reflector::Error> {
        let Self {
            reflector,
            sink,
            mut fifo,
            mut writer,
        } = self;
        let mut reflecting = pin!(reflector.run(sink));
        let mut is_first_list = true;
        poll_fn(|cx| {
            let result = reflecting.as_mut().poll(cx);
            // Only the poll above fills the queue, so draining it here needs no waker, and an
            // event reaches the store on the wake-up that brought its bytes.
            while let Some(Some(batch)) = unconstrained(fifo.pop()).now_or_never() {
                if let Batch::Changes(changes) = batch {
                    hub.apply(&mut writer, changes, std::mem::take(&mut is_first_list));
                }
            }
            result
        })
        .await
    }
}

struct StopOnDrop<T> {
    hub: Arc<Hub<T>>,
    query: Query,
}

impl<T> Drop for StopOnDrop<T> {
    fn drop(&mut self) {
        let detail = "its driver was dropped, or panicked";
        self.hub
            .stop(Error::new(ErrorKind::Stopped, &self.query, detail));
    }
}

impl Future for Driver {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll(cx)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
