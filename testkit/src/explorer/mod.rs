//! [`Explorer`], which runs an operator through a test's steps again and again, with a fault at each
//! point, and compares each run with undisturbed ones.
//!
//! [`search`] chooses the [`schedule`]s of faults, and the [`runner`] makes a [`run`] of each. There, each
//! [`process`] of the operator reaches the server through a [`transport`], which brings the faults about and
//! writes the [`story`]. A [`snapshot`] is the state that a step has led to, and the [`baseline`] says what it
//! should be.

mod baseline;
mod context;
mod facts;
mod process;
mod report;
mod run;
mod runner;
mod schedule;
mod search;
mod snapshot;
mod story;
mod transport;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use kinformer_client::Client;
use serde_json::Value;

pub use self::report::{Failure, FailureKind, Report};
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
///
/// # The faults
///
/// After three undisturbed runs, it makes a run for each of these, and then for some
/// [pairs](Self::pairs) of them. The first column has the names that a [schedule](Self::replay) uses.
///
/// | Name | Fault | Where |
/// |---|---|---|
/// | `crash-before`, `crash-after` | The process crashes, with all its tasks, and starts again | At each write |
/// | `lost-answer` | The write is made, and its answer is lost | At each write |
/// | `server-error` | The request gets 500, and has no effect | At each write, get and list |
/// | `conflict` | Another writer moves the object's version just before | At each write that names a version |
/// | `late` | One kind's watch is late, by 10 s more than the Lease lasts, or by 25 s without a Lease. Meanwhile another writer touches that kind's owners | For each watched kind that changes in a step |
/// | `restart` | The operator starts anew once it has settled, which must change nothing | After each step |
/// | `down` | The operator is down during the step | At each step |
/// | `unseen` | The watches break, and the step shows only in the next list | At each step |
/// | `early` | The next step, or the next two, come before the operator has settled | After `late`, `down` and `unseen`; the next alone also after each `crash-before` |
/// | `standby` | A second replica with a late watch takes over | After each write to a watched kind in a step, if the operator writes a Lease |
///
/// Requests for Leases and Events get no faults. Of many equal requests in a step, only the first three
/// and the last do.
///
/// # What is compared
///
/// Every object is, but for Leases and Events. These may differ:
///
/// - Versions, generations, `managedFields`, times, and the order of lists. A uid stands for its
///   object, and a generated name for its prefix.
/// - Any value or name that differs between undisturbed runs, such as a random password.
///   [`Report::varying`] lists such values. If no two runs have the same value, it must still change in
///   the same steps. Eight more undisturbed runs are made before a difference is believed.
/// - What the operator would have kept of a step that the next one undid, such as a retained volume,
///   may be missing.
/// - A child does not count as created if its owner was already gone, or if a step deleted it while
///   another kind's watch was late.
///
/// [`FailureKind`] has the ways in which a run can fail.
///
/// # Limits
///
/// - A bug that ends alike with and without faults is no difference, as when every reconcile fails.
///   Nor is a wrong relation between two values that vary. Find those with an
///   [`invariant`](Self::invariant).
/// - Faults come only at requests to the API server. A fake of anything else must be in memory, since
///   virtual time does not wait for a socket.
/// - Only tokio's clock is virtual. An operator that compares `SystemTime` with a deadline sees next to
///   no time pass.
/// - The server is a [`Server`], with its differences from kube-apiserver. No controller runs pods, so
///   a step writes their status.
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
    /// changes something else than it did undisturbed, that run is skipped. An example is a step that
    /// patches a child which does not exist yet.
    pub fn step<T>(
        mut self,
        step: impl Fn(&Server) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Self {
        (self.scenario.steps).push(Box::new(move |server| step(server).map(drop)));
        self
    }

    /// Adds a condition that must hold after each of the operator's writes, and whenever it has settled.
    /// Writes of Leases and Events do not count. `holds` gives a `bool`, an `Option` or a `Result`, and
    /// may only read. It can also check a value that varies between runs, and so is not compared.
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

    /// Leaves out of the comparison something that rightly depends on what the operator has seen, such
    /// as a count of attempts, or on the order of objects, such as a port from a pool. It is also for
    /// work that never ends, such as `jobs`.
    ///
    /// `path` is the start of one that a failure shows, in whole words, such as `configmaps default/log`, or of its part
    /// within the object, such as `status.attempts`.
    pub fn ignore(mut self, path: &str) -> Self {
        self.scenario.ignored.push(path.into());
        self
    }

    /// Sets how long nothing must change before the operator is taken to have done all that it will: 6
    /// minutes of virtual time by default. Make it longer than any timer or backoff that the operator
    /// relies on. The longest is a day.
    ///
    /// A step ends sooner if the state is the undisturbed one, and a wrong state gets three times the
    /// patience to right itself. After a fault, a right state is watched for the whole patience too.
    /// Renewing a Lease makes that slow, so an operator with one is watched for 25 s more than the Lease
    /// lasts, except after a lone `restart` and in a [`replay`](Self::replay).
    pub fn patience(mut self, patience: Duration) -> Self {
        self.scenario.patience = patience.min(Duration::from_hours(24));
        self
    }

    /// Sets how many pairs of faults are tried after the single ones: 50 by default.
    pub fn pairs(mut self, pairs: usize) -> Self {
        self.pairs = pairs;
        self
    }

    /// Chooses other pairs of faults. The default seed is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Never runs two processes at once, for an operator that cannot do that, as when it binds a fixed
    /// port. Otherwise some runs of an operator that writes a Lease have a second replica, which takes over.
    pub fn without_standby(mut self) -> Self {
        self.has_standby = false;
        self
    }

    /// Tries only the schedule that a [`Failure`] has named, up to ten times.
    ///
    /// A schedule, such as `seed 4; 1 crash-after #1 create configmaps default/web`, names each fault by
    /// its step and its request. So it finds them again although hash seeds and `select!` order things
    /// differently. Step 0 is the operator's start.
    pub fn replay(mut self, schedule: &str) -> Self {
        self.replay = Some(schedule.into());
        self
    }

    /// Explores, on threads of its own, until a run fails or all have passed.
    ///
    /// If the future is dropped, the run in progress is the last.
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
