//! `WorkQueue`: exclusion, priorities, waking and shutdown.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use kinformer_queue::{Priority, Work, WorkQueue};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestCaseResult;
use tokio::sync::Notify;
use tokio::task::{JoinSet, yield_now};
use tokio::time::advance;

use crate::support::{Wakes, check_model, now};

fn take_all<K: Copy + Eq + std::hash::Hash>(queue: &WorkQueue<K>) -> Vec<K> {
    std::iter::from_fn(|| queue.try_get().map(|work| *work.key())).collect()
}

#[test]
fn a_waiting_key_is_not_queued_twice() {
    let queue = WorkQueue::new();
    "abab".chars().for_each(|key| queue.add(key));
    assert_eq!(queue.len(), 2);
    assert_eq!(take_all(&queue), ['a', 'b']);
}

#[test]
fn a_key_added_while_held_comes_back_once_after_its_release() {
    let queue = WorkQueue::new();
    queue.add('a');
    let work = queue.try_get().unwrap();
    queue.add('a');
    queue.add('a');
    assert!(queue.try_get().is_none());
    queue.add('b');
    drop(work);
    assert_eq!(take_all(&queue), ['b', 'a']);
}

#[tokio::test]
async fn a_panic_or_a_cancellation_releases_the_key() {
    for panics in [true, false] {
        let queue = WorkQueue::new();
        queue.add('a');
        let work = queue.get().await.unwrap();
        queue.add('a');
        let worker = tokio::spawn(async move {
            let _work = work;
            assert!(!panics, "the worker fails on purpose");
            std::future::pending::<()>().await;
        });
        yield_now().await;
        worker.abort();
        assert_eq!(worker.await.unwrap_err().is_panic(), panics);
        assert_eq!(take_all(&queue), ['a']);
    }
}

#[test]
fn a_cancelled_get_passes_its_wake_up_on() {
    let queue = WorkQueue::new();
    let (mut first, mut second) = (Box::pin(queue.get()), Box::pin(queue.get()));
    let wakes = Wakes::new();
    assert!(now(&mut first).is_pending() && wakes.poll(&mut second).is_pending());
    queue.add('a');
    assert_eq!(wakes.count(), 0);
    drop(first);
    assert_eq!(wakes.count(), 1);
    assert!(matches!(now(second), Poll::Ready(Some(_))));
}

#[tokio::test(start_paused = true)]
async fn higher_priorities_go_first_and_a_key_waits_at_its_highest() {
    let queue = WorkQueue::new();
    let low = queue.with_priority(Priority::Low);
    "abc".chars().for_each(|key| low.add(key));
    queue.add('d');
    queue.add('b');
    low.add('d');
    queue.with_priority(Priority::High).add('e');
    assert_eq!(take_all(&queue), ['e', 'b', 'd', 'a', 'c']);
}

#[tokio::test(start_paused = true)]
async fn a_retry_through_the_work_keeps_its_priority() {
    let queue = WorkQueue::new();
    queue.with_priority(Priority::Low).add('a');
    let work = queue.get().await.unwrap();
    work.queue().add_rate_limited('a');
    drop(work);
    assert_eq!(queue.get().await.unwrap().priority(), Priority::Low);
}

#[tokio::test(start_paused = true)]
async fn low_priority_keys_still_run_when_busy_keys_fill_every_worker() {
    let queue = WorkQueue::new();
    let low = queue.with_priority(Priority::Low);
    "xyz".chars().for_each(|key| low.add(key));
    queue.add('a');
    let mut turns = String::new();
    for _ in 0..12 {
        let work = queue.get().await.unwrap();
        turns.push(*work.key());
        queue.add('a');
        advance(Duration::from_secs(1)).await;
    }
    assert_eq!(turns, "aaaaaxayazaa");
}

#[tokio::test(start_paused = true)]
async fn the_oldest_aged_key_goes_first_whatever_its_priority() {
    let queue = WorkQueue::new();
    queue.add('m');
    queue.with_priority(Priority::Low).add('l');
    queue.add('n');
    advance(Duration::from_secs(5)).await;
    let high = queue.with_priority(Priority::High);
    "ABC".chars().for_each(|key| high.add(key));
    assert_eq!(take_all(&queue), ['m', 'A', 'l', 'B', 'n', 'C']);
}

#[derive(Clone, Debug)]
enum Op {
    Add(u8, Priority),
    Get,
    /// Releases the held key at this position, modulo their number.
    Release(usize),
}

/// `adds` in ten operations add a key, from 0 to `last_key`.
fn op(last_key: u8, adds: u32) -> impl Strategy<Value = Op> {
    const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];
    prop_oneof![
        2 * adds => (0..=last_key, 0..3_usize).prop_map(|(key, at)| Op::Add(key, PRIORITIES[at])),
        10 - adds => Just(Op::Get),
        10 - adds => (0..256_usize).prop_map(Op::Release),
    ]
}

fn agrees_with_a_plain_list(ops: Vec<Op>) -> TestCaseResult {
    let queue = WorkQueue::new();
    // The wanted keys. Those that are not held stand in the order in which they became ready.
    let mut wanted: Vec<(u8, Priority)> = Vec::new();
    let mut held: Vec<Work<u8>> = Vec::new();
    for op in ops {
        match op {
            Op::Add(key, priority) => {
                queue.with_priority(priority).add(key);
                match wanted.iter_mut().find(|want| want.0 == key) {
                    Some(want) => want.1 = want.1.max(priority),
                    None => wanted.push((key, priority)),
                }
            }
            Op::Release(at) if !held.is_empty() => {
                let key = *held.swap_remove(at % held.len()).key();
                wanted.sort_by_key(|want| want.0 == key);
            }
            Op::Get | Op::Release(_) => {
                let is_ready = |key| held.iter().all(|work| *work.key() != key);
                let next = (0..wanted.len())
                    .filter(|at| is_ready(wanted[*at].0))
                    .min_by_key(|at| Reverse(wanted[*at].1));
                let work = queue.try_get();
                prop_assert_eq!(
                    work.as_ref().map(|work| (*work.key(), work.priority())),
                    next.map(|at| wanted.remove(at))
                );
                held.extend(work);
            }
        }
        let stats = queue.stats();
        prop_assert_eq!((stats.depth, stats.running), (wanted.len(), held.len()));
    }
    Ok(())
}

/// The clock is paused, so that no key ages.
#[tokio::test(start_paused = true)]
async fn any_mix_of_adds_raises_and_releases_keeps_the_order_of_a_plain_list() {
    // Short runs come first, since they shrink faster.
    check_model(256, vec(op(7, 5), 0..100), agrees_with_a_plain_list);

    // The queue fills and empties in turns, so that its tables grow and shrink.
    let turn = (vec(op(255, 8), 0..3000), vec(op(255, 1), 0..3000));
    let turns = vec(turn.prop_map(|(fill, empty)| [fill, empty].concat()), 1..5);
    check_model(
        4,
        turns.prop_map(|turns| turns.concat()),
        agrees_with_a_plain_list,
    );
}

#[test]
fn shutdown_hands_out_what_waits_and_ignores_the_rest() {
    let queue = WorkQueue::new();
    queue.add('a');
    queue.add_after('b', Duration::from_hours(1));
    queue.shutdown();
    queue.add('c');
    queue.add_rate_limited('d');
    assert!(queue.is_shutdown());
    assert_eq!(take_all(&queue), ['a']);
    assert_eq!(queue.stats().delayed, 0);
    assert!(matches!(now(queue.get()), Poll::Ready(None)));
}

#[test]
fn shutdown_wakes_every_idle_worker() {
    let (queue, wakes) = (WorkQueue::<u8>::new(), Wakes::new());
    let mut gets = [(); 3].map(|()| Box::pin(queue.get()));
    assert!(gets.iter_mut().all(|get| wakes.poll(get).is_pending()));
    queue.shutdown();
    assert_eq!(wakes.count(), 3);
}

#[test]
fn drain_waits_for_a_key_that_was_added_while_held() {
    let queue = WorkQueue::new();
    queue.add('a');
    let first = queue.try_get();
    queue.add('a');
    let (mut drain, mut get) = (Box::pin(queue.drain()), Box::pin(queue.get()));
    assert!(now(&mut drain).is_pending() && now(&mut get).is_pending());
    drop(first);
    let second = now(get);
    assert!(matches!(second, Poll::Ready(Some(_))) && now(&mut drain).is_pending());
    drop(second);
    assert!(now(drain).is_ready() && now(queue.drain()).is_ready());
}

#[tokio::test]
async fn a_worker_that_is_never_idle_lets_other_tasks_run() {
    let queue = WorkQueue::new();
    let other = tokio::spawn(async {});
    for _ in 0..1000 {
        queue.add('a');
        drop(queue.get().await);
    }
    assert!(other.is_finished());
}

#[tokio::test(start_paused = true)]
async fn stats_tell_what_waits_what_runs_and_for_how_long() {
    let secs = Duration::from_secs;
    let queue = WorkQueue::new();
    "abcc".chars().for_each(|key| queue.add(key));
    queue.add_after('d', secs(60));
    let mut held = Vec::new();
    for _ in 0..3 {
        held.push(queue.try_get());
        advance(secs(1)).await;
    }
    held.remove(1);
    queue.add('a');

    let stats = queue.stats();
    assert_eq!((stats.depth, stats.delayed, stats.running), (1, 1, 2));
    assert_eq!((stats.adds, stats.retries), (4, 1));
    assert_eq!(
        (stats.unfinished_work, stats.longest_running),
        (secs(4), secs(3))
    );
    assert_eq!(
        (stats.work_duration.count(), stats.work_duration.sum()),
        (1, secs(2))
    );
    let waits: Vec<_> = stats.queue_duration.buckets().collect();
    assert_eq!(waits[7..], [(secs(1) / 10, 1), (secs(1), 2), (secs(10), 3)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_workers_never_share_a_key_or_miss_an_add() {
    #[derive(Default)]
    struct Job {
        held: AtomicBool,
        asked: AtomicUsize,
        seen: AtomicUsize,
    }
    let (queue, jobs) = (WorkQueue::<usize>::new(), Arc::<[Job; 5]>::default());
    let (mut workers, progress) = (JoinSet::new(), Arc::new(Notify::new()));
    for _ in 0..8 {
        let (queue, jobs, progress) = (queue.clone(), Arc::clone(&jobs), Arc::clone(&progress));
        workers.spawn(async move {
            while let Some(work) = queue.get().await {
                let job = &jobs[*work.key()];
                assert!(!job.held.swap(true, SeqCst));
                job.seen.store(job.asked.load(SeqCst), SeqCst);
                progress.notify_one();
                yield_now().await;
                job.held.store(false, SeqCst);
            }
        });
    }
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        for _ in 0..rng.u8(1..50) {
            let key = rng.usize(..jobs.len());
            jobs[key].asked.fetch_add(1, SeqCst);
            queue.add_after(key, Duration::from_micros(rng.u64(..3) * 200));
        }
        // Watching the jobs, unlike asking the queue, cannot make up for a lost wake-up.
        let caught_up = async {
            while jobs
                .iter()
                .any(|job| job.seen.load(SeqCst) < job.asked.load(SeqCst))
            {
                progress.notified().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), caught_up)
            .await
            .unwrap();
    }
    queue.drain().await;
    workers.join_all().await;
}
