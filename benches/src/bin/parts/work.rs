//! The work queue. One task adds the keys of a list or a burst, and then works on those that wait.

use std::time::Duration;

use kinformer::queue::{WorkQueue, WorkQueueConfig};
use kinformer::watch::Key;

use crate::history::{History, Random};
use crate::part::Tally;

/// So long that no retry falls due, which would make the checksum depend on timing.
const BACKOFF: Duration = Duration::from_secs(1000);
const ONE_FAILURE_IN: usize = 50;
/// How often a key is added while it is held, as by the event of the worker's own write.
const ONE_ADD_AGAIN_IN: usize = 10;

pub(crate) async fn run(history: &History, rounds: usize) -> Tally {
    let config = WorkQueueConfig::default().backoff(BACKOFF, BACKOFF);
    let queue = WorkQueue::<Key>::with_config(config);
    let (mut tally, mut random) = (Tally::default(), Random(2));
    let mut work = async |keys: usize| {
        for _ in 0..keys {
            let work = queue.get().await.expect("nothing shuts the queue down");
            let key = work.key();
            tally.operations += 1;
            tally.see(key.name().bytes().next_back().unwrap_or_default());
            if random.below(ONE_FAILURE_IN) == 0 {
                queue.add_rate_limited(key.clone());
                tally.see(queue.failures(key));
            } else {
                queue.forget(key);
            }
            if random.below(ONE_ADD_AGAIN_IN) == 0 {
                queue.add(key.clone());
            }
        }
    };
    for _ in 0..rounds {
        for pod in &history.list {
            queue.add(pod.key().clone());
        }
        work(queue.len()).await;
        for burst in &history.bursts {
            for event in burst {
                queue.add(event.pod.key().clone());
            }
            work(queue.len()).await;
        }
    }
    tally
}
