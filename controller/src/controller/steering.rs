//! A controller under a test's [`Harness`](crate::Harness). It has no tasks of its own: each call
//! from the harness polls the feeds, or does one worker's turn.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kinformer::watch::{Cacheable, Key};
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use tokio::time::timeout;

use super::feed::Feed;
use super::running::{Running, Turn};
use crate::rig::{Steered, Step};
use crate::{Cause, Error, ErrorKind, Next};

pub(super) struct Steering<T> {
    pub(super) running: Arc<Running<T>>,
    pub(super) feeds: Mutex<Vec<Feed>>,
}

impl<T: Cacheable> Steered for Steering<T> {
    fn name(&self) -> &str {
        &self.running.controller.name
    }

    /// Polls each feed once. Without tokio's cooperative budget, that takes every event that has
    /// come.
    fn feed(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            let mut feeds = self.feeds.lock();
            let ended = feeds
                .iter_mut()
                .find_map(|feed| unconstrained(feed).now_or_never());
            ended.inspect(|_| feeds.clear()).map_or(Ok(()), Err)
        })
    }

    fn queued(&self) -> usize {
        self.running.inbox.queue.len()
    }

    fn step(&self, key: Option<Key>) -> BoxFuture<'_, Result<Option<Step>, Error>> {
        Box::pin(async move {
            let (running, is_chosen) = (&self.running, key.is_some());
            let queued = || running.inbox.queue.try_get().map(|work| work.key().clone());
            let Some(key) = key.or_else(queued) else {
                return Ok(None);
            };
            let limit = running.user.shared.sync_timeout;
            let step = timeout(limit, self.turn(&key)).await.map_err(|_| {
                let message = format!(
                    "controller {:?}: {key} has not returned within {limit:?}",
                    self.name()
                );
                Error::new(ErrorKind::Unsettled, message)
            })?;
            // A queued key whose object is gone counts as done, since `None` would mean an empty
            // queue.
            let done = || Step {
                key,
                causes: String::new(),
                outcome: Ok(Next::Done),
            };
            Ok(step.or_else(|| (!is_chosen).then(done)))
        })
    }
}

impl<T: Cacheable> Steering<T> {
    async fn turn(&self, key: &Key) -> Option<Step> {
        let (running, inbox) = (&self.running, &self.running.inbox);
        loop {
            running.catch_up(key).await;
            let (run, outcome) = running
                .take_turn(0, key, &running.user.shared.fence.permit())
                .await?;
            let outcome = match outcome {
                Ok(Turn::Prepared) => {
                    inbox.renote(key, &run);
                    continue;
                }
                Ok(Turn::Ended(next)) => Ok(next),
                Err(error) => Err(error),
            };
            let (key, causes) = (key.clone(), run.to_string());
            let step = Step {
                key,
                causes,
                outcome,
            };
            match step.outcome {
                Ok(Next::After(delay)) => inbox.after(&inbox.queue, &step.key, delay),
                _ if step.is_retried() => inbox.add(step.key.clone(), (Cause::Retry, None)),
                _ => {}
            }
            return Some(step);
        }
    }
}
