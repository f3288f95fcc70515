//! [`Explorer`], which runs an operator through a test's steps again and again, with a fault at each
//! point, and compares each run with undisturbed ones.
//!
//! [`search`] chooses the [`schedule`]s of faults, and a [`player`] runs each as a [`trial`]. There, each [`process`]
//! of the operator reaches the server through a [`wire`], which brings the faults about and writes the
//! [`story`]. A [`world`] is the state that a step has led to, and the [`baseline`] says what it should be.

mod baseline;
mod facts;
mod outcome;
mod player;
mod process;
mod scene;
mod schedule;
mod search;
mod story;
mod trial;
mod wire;
mod world;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use kinformer_client::Client;
use serde_json::Value;

pub use self::outcome::{Failure, FailureKind, Report};
use self::search::Search;
use crate::{Error, Outcome, Server};

/// Finds an operator's bugs: those of a crash between two writes, a change that was never seen, or a
/// stale cache.
///
/// It runs the unchanged operator on virtual time, each time against a new [`Server`]. First it takes
/// your steps undisturbed, and lets the operator settle after each. Then it takes them with each fault
/// at each point, and fails if a step ends in another state than it did undisturbed.
///
/// ```
/// use kinformer_client::Client;
/// use kinformer_testkit::Explorer;
/// use kinformer_watch::Resource;
/// use serde_json::{Value, json};
///
/// /// Makes one more pod whenever it starts.
/// async fn operator(client: Client) {
///     let pods = client.api::<Value>(Resource::new("v1", "pods")).namespace("default");
///     _ = pods.create(&json!({"metadata": {"generateName": "web-"}})).await;
///     std::future::pending().await
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let failure = Explorer::new(operator).run().await.unwrap_err();
/// assert!(failure.to_string().contains("pods default/web-*: 2 exist"));
/// # }
/// ```
#[must_use = "an explorer does nothing until it is run"]
#[doc(alias("Sieve", "Kamera"))]
pub struct Explorer {
    scenario: Scenario,
    pairs: usize,
    seed: u64,
    has_standby: bool,
    replay: Option<String>,
}

/// What every run has in common.
struct Scenario {
    operator: Box<dyn Fn(Client) -> Program + Send + Sync>,
    given: Vec<Step>,
    steps: Vec<Step>,
    invariants: Vec<(String, Invariant)>,
    outside: Box<dyn Fn() -> Value + Send + Sync>,
    ignored: Vec<String>,
    patience: Duration,
}

/// One process of the operator. If it ends, it gives its result as text.
type Program = Pin<Box<dyn Future<Output = String>>>;
type Step = Box<dyn Fn(&Server) -> Result<(), Error> + Send + Sync>;
/// It may say why it does not hold.
type Invariant = Box<dyn Fn(&Server) -> Result<(), Option<String>> + Send + Sync>;

impl Explorer {
    /// Takes the function that starts the operator, and calls it for each run and after each crash.
    ///
    /// The future should never end. It gets a tokio runtime of its own, so a crash also ends the tasks
    /// that it has spawned. Whatever the operator keeps in memory must be made inside the function, or it
    /// would survive a crash.
    pub fn new<F>(operator: impl Fn(Client) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output: fmt::Debug> + 'static,
    {
        let operator = Box::new(move |client| -> Program {
            let running = operator(client);
            Box::pin(async { format!("{:?}", running.await) })
        });
        Self {
            scenario: Scenario {
                operator,
                given: Vec::new(),
                steps: Vec::new(),
                invariants: Vec::new(),
                outside: Box::new(|| Value::Null),
                ignored: Vec::new(),
                patience: Duration::from_mins(6),
            },
            pairs: 50,
            seed: 0,
            has_standby: true,
            replay: None,
        }
    }

    /// Prepares each run before the operator starts, as by creating a CRD or emptying a fake cloud.
    pub fn given<T>(
        mut self,
        prepare: impl Fn(&Server) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Self {
        (self.scenario.given).push(Box::new(move |server| prepare(server).map(drop)));
        self
    }

    /// Adds something that a user or another controller does.
    ///
    /// Some runs take a step before the operator has dealt with the one before. If it then fails, or
    /// changes something else than it did undisturbed, that run is skipped.
    pub fn step<T>(
        mut self,
        step: impl Fn(&Server) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Self {
        (self.scenario.steps).push(Box::new(move |server| step(server).map(drop)));
        self
    }

    /// Adds a condition that must hold after each of the operator's writes, and whenever it has settled.
    /// `holds` gives a `bool`, an `Option` or a `Result`, and may only read.
    pub fn invariant<O: Outcome>(
        mut self,
        name: &str,
        holds: impl Fn(&Server) -> O + Send + Sync + 'static,
    ) -> Self {
        let check = Box::new(move |server: &Server| holds(server).into_result().map(drop));
        self.scenario.invariants.push((name.into(), check));
        self
    }

    /// Also compares what `read` gives: the state outside the cluster, such as a fake cloud's.
    ///
    /// Runs come one after another. Reset that state in [`given`](Self::given).
    pub fn outside(mut self, read: impl Fn() -> Value + Send + Sync + 'static) -> Self {
        self.scenario.outside = Box::new(read);
        self
    }

    /// Leaves out of the comparison something that rightly depends on what the operator has seen.
    ///
    /// `path` is the start of one that a failure shows, in whole words, such as `configmaps default/log`, or of its part
    /// within the object, such as `status.attempts`.
    pub fn ignore(mut self, path: &str) -> Self {
        self.scenario.ignored.push(path.into());
        self
    }

    /// Sets how long nothing must change before the operator is taken to have done all that it will: 6
    /// minutes of virtual time by default. Make it longer than any timer that the operator relies on.
    /// The longest is a day.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.scenario.patience = patience.min(Duration::from_hours(24));
        self
    }

    /// Sets how many pairs of faults are tried after the single ones: 50 by default.
    pub fn pairs(mut self, pairs: usize) -> Self {
        self.pairs = pairs;
        self
    }

    /// Chooses other pairs.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Never runs two processes at once. Otherwise some runs of an operator that writes a Lease have a
    /// second replica, which takes over.
    pub fn without_standby(mut self) -> Self {
        self.has_standby = false;
        self
    }

    /// Tries only the schedule that a [`Failure`] has named, up to ten times.
    pub fn replay(mut self, schedule: &str) -> Self {
        self.replay = Some(schedule.into());
        self
    }

    /// Explores, on threads of its own, until a run fails or all have passed.
    ///
    /// Cancel safety: safe. The run in progress is the last.
    pub async fn run(self) -> Result<Report, Failure> {
        let caller = Arc::new(());
        let is_awaited = Arc::downgrade(&caller);
        let search = tokio::task::spawn_blocking(move || {
            let search = Search::begin(self.scenario, is_awaited)?;
            match self.replay {
                Some(line) => search.replay(&line),
                None => search.explore(self.pairs, self.seed, self.has_standby),
            }
        });
        (search.await).unwrap_or_else(|error| Err(Failure::of_scenario(error)))
    }
}

impl fmt::Debug for Explorer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Explorer")
            .field("steps", &self.scenario.steps.len())
            .field("pairs", &self.pairs)
            .finish_non_exhaustive()
    }
}
