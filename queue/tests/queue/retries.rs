//! `WorkQueue`: delays and rate limits.

use std::sync::Arc;
use std::time::Duration;

use kinformer_queue::{WorkQueue, WorkQueueConfig};
use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, advance, sleep, timeout};

use crate::support::{Wakes, now};

const SECOND: Duration = Duration::from_secs(1);

/// The keys that come out within a day, each with its time in seconds.
async fn timeline(queue: WorkQueue<char>) -> Vec<(char, u64)> {
    let (start, mut keys) = (Instant::now(), Vec::new());
    while let Ok(Some(work)) = timeout(Duration::from_hours(24), queue.get()).await {
        keys.push((*work.key(), start.elapsed().as_secs()));
    }
    keys
}

#[tokio::test(start_paused = true)]
async fn the_earliest_delay_of_a_key_stands_and_an_add_does_not_cancel_it() {
    let queue = WorkQueue::new();
    for (key, seconds) in [('a', 9), ('b', 5), ('a', 3), ('b', 7), ('b', 0)] {
        queue.add_after(key, SECOND * seconds);
    }
    assert_eq!(timeline(queue).await, [('b', 0), ('a', 3), ('b', 5)]);
}

#[tokio::test(start_paused = true)]
async fn a_sleeping_worker_hears_of_an_earlier_delay() {
    let queue = WorkQueue::new();
    queue.add_after('a', SECOND * 100);
    queue.add_after('z', Duration::MAX);
    let worker = tokio::spawn(timeline(queue.clone()));
    sleep(SECOND).await;
    queue.add_after('b', SECOND);
    assert_eq!(worker.await.unwrap(), [('b', 2), ('a', 100)]);
}

#[tokio::test(start_paused = true)]
async fn a_delay_of_years_ends_on_time() {
    let (queue, start, delay) = (WorkQueue::new(), Instant::now(), SECOND * 100_000_000);
    queue.add_after('a', delay);
    drop(queue.get().await);
    assert_eq!(start.elapsed(), delay);
}

#[tokio::test(start_paused = true)]
async fn a_delay_outlives_the_worker_that_set_its_timer() {
    let queue = WorkQueue::new();
    let worker = tokio::spawn(timeline(queue.clone()));
    yield_now().await;
    queue.add_after('a', SECOND);
    assert!(now(queue.get()).is_pending());
    assert_eq!(worker.await.unwrap(), [('a', 1)]);
}

/// It runs only within `block_on`. At other times it is like one whose thread is busy.
fn runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap()
}

#[test]
fn a_busy_runtime_keeps_no_key_from_a_worker_on_another() {
    for (busy_waits_first, delay) in [(true, 0), (true, 60), (false, 0), (false, 60)] {
        let (queue, busy, idle) = (WorkQueue::new(), runtime(), runtime());
        let wait_on = |runtime: &Runtime| {
            let queue = queue.clone();
            let worker = runtime.spawn(async move { queue.get().await.map(|work| *work.key()) });
            runtime.block_on(yield_now());
            worker
        };
        let _early = busy_waits_first.then(|| wait_on(&busy));
        let worker = wait_on(&idle);
        queue.add_after('a', SECOND * delay);
        let _late = (delay > 0).then(|| wait_on(&busy));
        let key = idle.block_on(async { timeout(SECOND * 600, worker).await });
        assert_eq!(key.unwrap().unwrap(), Some('a'), "after {delay} s");
    }
}

#[test]
fn a_delay_outlives_the_runtime_that_set_its_timer() {
    let queue = WorkQueue::new();
    queue.add_after('a', SECOND * 600);
    runtime().block_on(async { assert!(now(queue.get()).is_pending()) });
    assert_eq!(runtime().block_on(timeline(queue)).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn keys_that_fall_due_together_reach_every_idle_worker() {
    let (queue, mut workers) = (WorkQueue::new(), JoinSet::new());
    for key in 0..4 {
        queue.add_after(key, SECOND);
        let queue = queue.clone();
        workers.spawn(async move { queue.get().await });
    }
    let held = timeout(SECOND * 2, workers.join_all()).await.unwrap();
    assert_eq!(held.iter().flatten().count(), 4);
}

#[tokio::test(start_paused = true)]
async fn one_delay_wakes_one_idle_worker_once() {
    let (queue, wakes) = (WorkQueue::new(), Wakes::new());
    queue.add_after('z', SECOND * 60);
    assert!(now(queue.get()).is_pending());
    queue.add_after('a', SECOND);
    let mut gets = [(); 8].map(|()| Box::pin(queue.get()));
    assert!(gets.iter_mut().all(|get| wakes.poll(get).is_pending()));
    assert_eq!(wakes.count(), 0);
    sleep(SECOND * 2).await;
    assert_eq!(wakes.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_from_5_ms_to_1000_s_until_forgotten() {
    let queue = WorkQueue::<String>::new();
    let fail = || queue.add_rate_limited("a".to_owned()).as_millis();
    let delays: Vec<_> = (0..200).map(|_| fail()).collect();
    assert_eq!(delays[..3], [5, 10, 20]);
    assert_eq!(delays[17], 655_360);
    assert!(delays[18..].iter().all(|delay| *delay == 1_000_000));
    assert_eq!(queue.failures("a"), 200);
    advance(SECOND * 60).await;
    queue.forget("a");
    assert_eq!((queue.failures("a"), fail()), (0, 5));
}

#[tokio::test(start_paused = true)]
async fn all_keys_share_a_burst_of_100_and_then_10_a_second() {
    let queue = WorkQueue::new();
    for round in [0, 1000] {
        let delays = (round..round + 103).map(|key| queue.add_rate_limited(key).as_millis());
        assert!(delays.eq([5; 100].into_iter().chain([100, 200, 300])));
        advance(SECOND * 60).await;
    }
}

#[tokio::test(start_paused = true)]
async fn retries_that_merge_share_one_token() {
    let config = WorkQueueConfig::default().rate_limit(SECOND, 1);
    for forgets in [false, true] {
        let queue = WorkQueue::with_config(config.clone());
        for _ in 0..1000 {
            queue.add_rate_limited('a');
            if forgets {
                queue.forget(&'a');
            }
        }
        queue.add_rate_limited('b');
        assert_eq!(timeline(queue).await, [('a', 0), ('b', 1)]);
    }

    // Without a backoff, a retry is added at once, and merges with the key that waits.
    let config = config.backoff(Duration::ZERO, Duration::ZERO);
    let queue = WorkQueue::with_config(config.rate_limit(SECOND, 2));
    assert!((0..1000).all(|_| queue.add_rate_limited('a').is_zero()));
    assert!(queue.add_rate_limited('b').is_zero());
}

#[tokio::test(start_paused = true)]
async fn a_retry_takes_a_token_only_if_it_brings_its_key_forward() {
    let queue = WorkQueue::with_config(WorkQueueConfig::default().rate_limit(SECOND * 10, 0));
    queue.add_after('a', SECOND);
    queue.add_after('b', SECOND * 100);
    "abc"
        .chars()
        .for_each(|key| _ = queue.add_rate_limited(key));
    assert_eq!(timeline(queue).await, [('a', 1), ('b', 10), ('c', 20)]);
}

#[tokio::test(start_paused = true)]
async fn extreme_limits_do_not_overflow() {
    let (zero, max) = (Duration::ZERO, Duration::MAX);
    let config = WorkQueueConfig::default;
    for (config, expected) in [
        (config().backoff(zero, max).rate_limit(zero, 0), zero),
        (config().backoff(max, max).rate_limit(max, u32::MAX), max),
    ] {
        let queue = WorkQueue::with_config(config);
        advance(SECOND).await;
        assert!((0..200).all(|_| queue.add_rate_limited('a') == expected));
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_fail_once_and_never_return_are_let_go() {
    let (queue, copies) = (WorkQueue::new(), Arc::new(()));
    for minute in 0..1000 {
        queue.add_rate_limited((minute, Arc::clone(&copies)));
        drop(queue.get().await);
        advance(SECOND * 60).await;
        let remembered = Arc::strong_count(&copies) - 1;
        assert!(
            remembered <= 121,
            "{remembered} keys after {minute} minutes"
        );
    }
    assert_eq!(queue.failures(&(999, Arc::clone(&copies))), 1);
    assert_eq!(queue.failures(&(930, copies)), 0);
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_the_longer_of_its_backoff_and_what_the_server_asked() {
    let config = WorkQueueConfig::default().backoff(SECOND * 5, SECOND * 100);
    let queue = WorkQueue::with_config(config);
    queue.add_rate_limited_after('a', SECOND * 30);
    queue.add_rate_limited_after('b', SECOND);
    queue.add_rate_limited_after('c', None);
    assert_eq!(queue.failures(&'a'), 1);
    assert_eq!(timeline(queue).await, [('b', 5), ('c', 5), ('a', 30)]);
}
