//! All that `top` knows: the state of each source, and the tally of their changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kinformer::Query;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::coverage::{Coverage, SourceStatus, State};
use super::tally::{Second, Tally, Write};
use crate::connection::Scope;
use crate::first_list::Failure;
use crate::text::counted;

pub(super) type SharedBoard = Arc<Mutex<Board>>;

/// Sources write to it, and the screen or the report reads it.
pub(super) struct Board {
    scope: Scope,
    sources: HashMap<Query, SourceStatus>,
    /// Failures to learn which resources or namespaces there are, by what was asked.
    discovery_failures: BTreeMap<String, Failure>,
    tally: Arc<Tally>,
    /// When the tally began.
    since: Instant,
    has_synced: bool,
}

/// The board at one moment.
pub(super) struct Snapshot {
    pub(super) scope: Scope,
    pub(super) coverage: Coverage,
    pub(super) tally: Arc<Tally>,
    pub(super) elapsed: Duration,
    pub(super) has_synced: bool,
}

impl Board {
    pub(super) fn new(scope: Scope) -> Self {
        Self {
            scope,
            sources: HashMap::new(),
            discovery_failures: BTreeMap::new(),
            tally: Arc::default(),
            since: Instant::now(),
            has_synced: false,
        }
    }

    /// Forgets the sources of other queries, and expects one for each of these.
    pub(super) fn set_queries(&mut self, queries: &[Query]) {
        let mut old = std::mem::take(&mut self.sources);
        let with_source = |query: &Query| (query.clone(), old.remove(query).unwrap_or_default());
        self.sources = queries.iter().map(with_source).collect();
        self.notice_sync();
    }

    pub(super) fn update(&mut self, query: &Query, change: impl FnOnce(&mut SourceStatus)) {
        if let Some(source) = self.sources.get_mut(query) {
            let had_failed = matches!(source.state, State::Failed(_));
            change(source);
            if source.state == State::Watching && !source.has_watched {
                source.has_watched = true;
                source.late_by = (had_failed && self.has_synced).then(|| self.since.elapsed());
            }
        }
        self.notice_sync();
    }

    pub(super) fn set_discovery_failure(&mut self, subject: &str, failure: Option<Failure>) {
        match failure {
            Some(failure) => self.discovery_failures.insert(subject.into(), failure),
            None => self.discovery_failures.remove(subject),
        };
    }

    pub(super) fn record(&mut self, write: &Write) {
        let now = second(self.since.elapsed());
        Arc::make_mut(&mut self.tally).record(write, now);
    }

    pub(super) fn record_gap(&mut self) {
        Arc::make_mut(&mut self.tally).gaps += 1;
    }

    /// When the last of the first lists ended or failed. The tally counts from then.
    pub(super) fn synced_at(&self) -> Option<Instant> {
        self.has_synced.then_some(self.since)
    }

    fn notice_sync(&mut self) {
        if self.has_synced || self.sources.values().any(|s| s.state == State::Listing) {
            return;
        }
        self.has_synced = true;
        // Rates are comparable only if every resource is counted over the same time.
        self.tally = Arc::default();
        self.since = Instant::now();
    }

    /// Whether there are sources, and none of them will ever work.
    pub(super) fn is_hopeless(&self) -> bool {
        let is_final = |s: &SourceStatus| matches!(&s.state, State::Failed(f) if f.is_final());
        !self.sources.is_empty() && self.sources.values().all(is_final)
    }

    pub(super) fn coverage(&self) -> Coverage {
        Coverage::of(&self.sources, &self.discovery_failures)
    }

    /// The tally is shared, and is copied only if a write comes while the snapshot lives.
    pub(super) fn snapshot(&self) -> Snapshot {
        Snapshot {
            scope: self.scope.clone(),
            coverage: self.coverage(),
            tally: Arc::clone(&self.tally),
            elapsed: self.since.elapsed(),
            has_synced: self.has_synced,
        }
    }
}

impl Snapshot {
    pub(super) fn now(&self) -> Second {
        second(self.elapsed)
    }

    /// Everything that the counts leave out, a line for each.
    pub(super) fn caveats(&self) -> Vec<String> {
        let mut lines = self.coverage.problem_lines();
        if self.tally.gaps > 0 {
            let relists = counted(self.tally.gaps, "relist");
            lines.push(format!(
                "{relists} after a gap in a watch may have merged changes"
            ));
        }
        if self.tally.objects.forgotten() > 0 {
            let objects = counted(self.tally.objects.forgotten(), "quiet object");
            lines.push(format!(
                "{objects} made room for others, and count only in the totals"
            ));
        }
        lines
    }
}

fn second(elapsed: Duration) -> Second {
    elapsed.as_secs().try_into().unwrap_or(Second::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::top::tally::tests::update;

    fn pods_in(namespace: &str) -> Query {
        Query::new("v1", "pods").namespace(namespace)
    }

    fn board_of_two() -> Board {
        let mut board = Board::new(Scope::All);
        board.set_queries(&[pods_in("a"), pods_in("b")]);
        board.update(&pods_in("a"), |source| source.state = State::Watching);
        board
    }

    #[tokio::test(start_paused = true)]
    async fn rates_count_from_the_end_of_the_last_first_list() {
        let mut board = board_of_two();
        board.record(&update("early", "x", 0, 1));
        tokio::time::advance(Duration::from_secs(20)).await;
        board.update(&pods_in("b"), |source| source.state = State::Watching);
        let board = board.snapshot();
        assert_eq!((board.now(), board.tally.all.meter.total().changes), (0, 0));
        assert_eq!(board.caveats(), [""; 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_namespace_that_fails_is_named_and_so_is_the_time_that_it_missed() {
        let mut board = board_of_two();
        let busy = State::Failed(Failure::Unavailable("busy".into()));
        board.update(&pods_in("b"), |source| source.state = busy);
        assert_eq!(board.snapshot().caveats(), ["pods: not counted in b: busy"]);

        tokio::time::advance(Duration::from_secs(8)).await;
        board.update(&pods_in("b"), |source| source.state = State::Watching);
        assert_eq!(
            board.snapshot().caveats(),
            ["pods: not counted for the first 8.0s, as its list failed"]
        );
    }
}
