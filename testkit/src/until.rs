//! Waiting for a condition, in a test that must not hang.

use std::fmt::Display;
use std::panic::Location;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// Enough for a real server on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(300);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Calls `check` until it gives `true`, `Some` or `Ok`, and returns what that holds.
///
/// It uses tokio's clock, so on paused time the wait costs nothing. The pauses between calls grow
/// from 1 ms to 250 ms.
///
/// ```
/// use kinformer_testkit::{Server, until};
/// use serde_json::json;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let server = Server::new();
/// let operator = server.clone();
/// tokio::spawn(async move { operator.create("secrets", json!({"metadata": {"name": "key"}})) });
///
/// let secret = until("the Secret exists", async || server.get("secrets", "key")).await;
/// assert_eq!(secret["metadata"]["name"], "key");
/// until("no watch is open", async || server.open_watches() == 0).await;
/// # }
/// ```
///
/// # Panics
/// After five minutes on tokio's clock, paused or not, also if `check` itself hangs. The message
/// has `what`, the caller's line and the last `Err`.
#[track_caller]
#[doc(alias = "Eventually")]
pub fn until<O: Outcome>(
    what: &str,
    mut check: impl AsyncFnMut() -> O,
) -> impl Future<Output = O::Value> {
    let caller = Location::caller();
    async move {
        let (started, mut last) = (Instant::now(), None);
        while let Some(left) = TIMEOUT.checked_sub(started.elapsed()) {
            match timeout(left, check()).await.map(O::into_result) {
                Ok(Ok(value)) => return value,
                Ok(Err(why)) => last = why,
                Err(_) => break,
            }
            sleep((started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
        let last = last.map(|why| format!(": {why}")).unwrap_or_default();
        panic!("{caller}: waited {TIMEOUT:?} in vain until {what}{last}");
    }
}

/// What the check of [`until`] may return: a `bool`, an `Option` or a `Result`.
pub trait Outcome {
    /// What [`until`] returns.
    type Value;

    /// The value if the wait is over, and otherwise the reason why not, if there is one to show.
    fn into_result(self) -> Result<Self::Value, Option<String>>;
}

impl Outcome for bool {
    type Value = ();

    fn into_result(self) -> Result<(), Option<String>> {
        self.then_some(()).ok_or(None)
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_result(self) -> Result<T, Option<String>> {
        self.ok_or(None)
    }
}

impl<T, E: Display> Outcome for Result<T, E> {
    type Value = T;

    fn into_result(self) -> Result<T, Option<String>> {
        self.map_err(|why| Some(why.to_string()))
    }
}
