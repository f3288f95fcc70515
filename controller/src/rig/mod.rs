//! The link between a manager under test and its `Harness`. The manager's controllers add
//! themselves here in place of starting workers, and the guard logs each write here.

mod written;

use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use kinformer::watch::Key;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::written::Written;
use crate::error::is_terminal;
use crate::{BoxError, Error, Next};

#[derive(Default)]
pub(crate) struct Rig {
    /// Each with whether it is vital, which means that the manager starts with it.
    controllers: watch::Sender<Vec<(Weak<dyn Steered>, bool)>>,
    pub(crate) writes: Mutex<Vec<Written>>,
}

/// A controller without workers, whatever the type of its objects.
pub(crate) trait Steered: Send + Sync {
    fn name(&self) -> &str;

    /// Turns the events that have come into keys.
    fn feed(&self) -> BoxFuture<'_, Result<(), Error>>;

    fn queued(&self) -> usize;

    /// Gives a turn to this key, or to the next in the queue. `None` if there is no such object or key.
    fn step(&self, key: Option<Key>) -> BoxFuture<'_, Result<Option<Step>, Error>>;
}

pub(crate) struct Step {
    pub(crate) key: Key,
    pub(crate) causes: String,
    pub(crate) outcome: Result<Next, BoxError>,
}

impl Step {
    pub(crate) fn is_retried(&self) -> bool {
        self.outcome
            .as_ref()
            .is_err_and(|error| !is_terminal(error))
    }
}

impl Rig {
    pub(crate) fn add(&self, controller: &Arc<dyn Steered>, is_vital: bool) {
        self.controllers
            .send_modify(|all| all.push((Arc::downgrade(controller), is_vital)));
    }

    /// Waits until `count` vital controllers have been added.
    pub(crate) async fn until_vital(&self, count: usize) {
        let mut changes = self.controllers.subscribe();
        let added = changes.wait_for(|all| all.iter().filter(|entry| entry.1).count() == count);
        // The sender is ours, so it outlives the wait.
        drop(added.await);
    }

    pub(crate) fn controllers(&self) -> Vec<Arc<dyn Steered>> {
        let all = self.controllers.borrow();
        all.iter().filter_map(|entry| entry.0.upgrade()).collect()
    }

    pub(crate) async fn feed(&self) -> Result<(), Error> {
        for controller in self.controllers() {
            controller.feed().await?;
        }
        Ok(())
    }
}
