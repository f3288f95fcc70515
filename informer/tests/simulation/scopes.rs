//! Changes of the namespaces and the shard, while the server is slow to list the new ones, or fails to.

use std::time::Duration;

use kinformer::sharding::{ShardField, ShardSelector};
use kinformer_testkit::{Fault, Quirk, Verb, WatchList};
use tokio::task::yield_now;
use tokio::time::sleep;

use crate::Run;
use crate::world::NAMESPACES;

impl Run {
    pub(crate) async fn change_scope(&mut self) -> String {
        // The driver would miss a change that is undone at once. A write in between is not awaited.
        yield_now().await;
        yield_now().await;
        let (scope, rng) = (self.informer.scope(), &mut self.rng);
        let synced = match rng.u8(..5) {
            0 => scope.set_all_namespaces(),
            1 | 2 if self.kind != Some(Quirk::IgnoresVersions) => {
                let field = rng.choice([ShardField::Uid, ShardField::Namespace]);
                scope.set_shard(ShardSelector::nth(field.unwrap(), rng.u32(..3), 2).ok())
            }
            _ => scope.set_namespaces(NAMESPACES.into_iter().filter(|_| rng.u8(..3) > 0)),
        };
        self.readers[0].scope_changed();
        self.waits.add("synced", async { drop(synced.await) });
        let query = scope.query();
        format!("scope: {query} in {:?}", query.selected_shard())
    }

    /// The old watch brings writes while the new list is between its pages, so that list is older than
    /// the store.
    pub(crate) async fn change_scope_slowly(&mut self) -> String {
        self.server.set_watch_list(WatchList::RefusedByStatus);
        (self.server).inject(Verb::List, Fault::delay(Duration::from_secs(2)).times(6));
        let mut step = format!("slowly, {}", self.change_scope().await);
        for _ in 0..5 {
            sleep(Duration::from_secs(1)).await;
            let more = match self.rng.u8(..8) {
                _ if !self.may_write() => continue,
                0 => self.expire(),
                1 => self.catch_up(),
                2..4 => self.world.write(&mut self.rng),
                _ => self.write_for_an_owner().await,
            };
            step = format!("{step}\n  {more}");
        }
        step
    }

    /// Starts from a healthy cache.
    pub(crate) async fn new_scope_that_cannot_be_listed(&mut self) -> &'static str {
        self.server.set_watch_list(WatchList::RefusedByStatus);
        let refusal = Fault::status(self.rng.choice([403, 429, 503]).unwrap());
        self.server.inject(Verb::List, refusal.times(usize::MAX));
        let mut floor = self.readers[0].floor("an object that stays in scope has frozen");
        for _ in 0..self.rng.u8(1..3) {
            self.change_scope().await;
            sleep(Duration::from_secs(self.rng.u64(..30))).await;
        }
        self.put_everywhere();
        sleep(Duration::from_secs(1)).await;
        floor.moment = self.world.past.lock().now();
        for namespace in NAMESPACES {
            self.readers[0].demand(Some(&format!("{namespace}/m0")), floor);
        }
        "the list of a new scope fails"
    }
}
