//! Waits without a time limit, which must all end once the faults have.

use std::sync::Arc;

use kinformer::watch::ResourceVersion;
use tokio::task::JoinHandle;

use crate::Run;

#[derive(Default)]
pub(crate) struct Waits(Vec<(&'static str, JoinHandle<()>)>);

impl Waits {
    pub(crate) fn add(
        &mut self,
        name: &'static str,
        wait: impl Future<Output = ()> + Send + 'static,
    ) {
        self.0.push((name, tokio::spawn(wait)));
    }

    pub(crate) fn assert_ended(&mut self) {
        for (name, task) in self.0.drain(..) {
            let ended =
                futures_util::FutureExt::now_or_never(tokio::task::coop::unconstrained(task));
            assert!(ended.is_some(), "{name} outlasted the faults");
            ended.unwrap().unwrap();
        }
    }
}

impl Run {
    /// Starts a catch-up, to the present or to a recent version.
    pub(crate) fn catch_up(&mut self) -> String {
        let index = self.rng.usize(..self.readers.len());
        let (reader, world) = (Arc::clone(&self.readers[index]), Arc::clone(&self.world));
        let mut floor = reader.floor("a catch-up returned early, or was undone");
        // A version does not say which history it is of.
        let is_to_version = self.rng.u8(..3) == 0 && self.restored_at.is_none();
        let version =
            is_to_version.then(|| world.revision().saturating_sub(self.rng.u64(..3)).max(1));
        if let Some(version) = version {
            floor.moment = world.past.lock().moment_of(version);
        }
        self.waits.add("a catch-up", async move {
            let outcome = match version.map(|at| ResourceVersion::from(&*at.to_string())) {
                Some(version) => reader.informer.catch_up_to(&version).await,
                None => reader.informer.catch_up().await,
            };
            if outcome.is_ok() {
                reader.demand(None, floor);
            }
        });
        format!("informer {index} catches up to {version:?}")
    }
}
