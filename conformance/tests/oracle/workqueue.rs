//! `WorkQueue` against the rate-limiting work queue, both on virtual time.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use kinformer_queue::{Histogram, Work, WorkQueue, WorkQueueConfig};
use serde::Serialize;
use tokio::time::Instant;

use crate::oracle::{Oracle, pick};

/// Times are in nanoseconds.
const MILLISECOND: u64 = 1_000_000;

#[derive(Debug, Serialize)]
struct Step {
    after: u64,
    #[serde(flatten)]
    op: Op,
}

#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "camelCase")]
enum Op {
    /// Without limits, each side uses its own defaults.
    New {
        limits: Option<Limits>,
    },
    Add {
        key: char,
    },
    AddAfter {
        key: char,
        delay: u64,
    },
    AddRateLimited {
        key: char,
    },
    Forget {
        key: char,
    },
    Get,
    Done {
        number: usize,
    },
    ShutDown,
    Stats,
}

#[derive(Debug, Serialize)]
struct Limits {
    first: u64,
    longest: u64,
    interval: u64,
    burst: u32,
}

#[test]
#[ignore = "needs Go: run conformance/run"]
fn work_queue_agrees_with_client_go() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let outcomes = ["got a", "delay 5000,", "delay 1000000000,", "len 5"];
    Oracle::run("workqueue", &outcomes, |oracle, rng| {
        let mut steps = generate(rng);
        let ours = runtime.block_on(ours(&mut steps));
        let theirs = oracle.ask(&steps);
        oracle.compare(&steps, &ours, &theirs);
    });
}

/// client-go leaves open the order of keys that fall due together, so no two do here: delays
/// are whole milliseconds, each step has a microsecond of its own, and no backoff is a multiple
/// of the bucket's interval.
fn generate(rng: &mut Rng) -> Vec<Step> {
    let limits = rng.bool().then(|| Limits {
        first: rng.u64(1..4) * MILLISECOND,
        longest: 50 * MILLISECOND,
        interval: pick(rng, &[7, 21, 77]) * MILLISECOND,
        burst: rng.u32(1..4),
    });
    // Only a long storm of failures empties the default bucket. A short one reaches the longest
    // backoff, since its retries may merge.
    let is_storm = rng.u8(..50) == 0;
    let mut ops = vec![Op::New { limits }];
    for _ in 0..if is_storm {
        pick(rng, &[160, 400])
    } else {
        rng.u16(..80)
    } {
        let key = rng.char('a'..='e');
        ops.push(match rng.u8(..100) {
            0 if !is_storm && rng.bool() => Op::ShutDown,
            0..5 => Op::Stats,
            _ if is_storm && rng.bool() => match key {
                'a' => Op::AddRateLimited { key },
                _ if rng.bool() => Op::AddRateLimited { key },
                _ => Op::Forget { key },
            },
            5..10 if key != 'a' => Op::Forget { key },
            5..25 => Op::Add { key },
            25..40 => Op::AddAfter {
                key,
                delay: rng.u64(..30) * MILLISECOND,
            },
            40..55 => Op::AddRateLimited { key },
            55..78 => Op::Get,
            _ => Op::Done {
                number: rng.usize(..2),
            },
        });
    }
    ops.push(Op::Stats);
    let pauses: &[u64] = if is_storm {
        &[0, 1]
    } else {
        &[0, 0, 0, 1, 2, 3, 5, 20, 150]
    };
    let step = |op| Step {
        after: pick(rng, pauses) * MILLISECOND + 1000,
        op,
    };
    ops.into_iter().map(step).collect()
}

/// A retry that merges with an earlier delay takes a token in client-go, and none here. So if the
/// bucket can run dry, this rewrites each retry of a key that is still delayed to name a new key.
async fn ours(steps: &mut [Step]) -> Vec<String> {
    let retries = (steps.iter()).filter(|step| matches!(step.op, Op::AddRateLimited { .. }));
    let can_run_dry = retries.count() > 100 || matches!(steps[0].op, Op::New { limits: Some(_) });
    let mut new_keys = '\u{100}'..;
    let mut due = HashMap::new();
    let mut queue = WorkQueue::new();
    let (mut held, mut answers) = (Vec::new(), Vec::new());
    for Step { after, op } in steps {
        tokio::time::advance(Duration::from_nanos(*after)).await;
        if let Op::New {
            limits: Some(limits),
        } = op
        {
            let nanos = Duration::from_nanos;
            let config = WorkQueueConfig::default()
                .backoff(nanos(limits.first), nanos(limits.longest))
                .rate_limit(nanos(limits.interval), limits.burst);
            queue = WorkQueue::with_config(config);
        }
        due.retain(|_, due| *due > Instant::now());
        if let Op::AddRateLimited { key } = op
            && can_run_dry
            && due.contains_key(key)
        {
            *key = new_keys.next().unwrap();
        }
        let answer = apply(op, &queue, &mut held, &mut due).unwrap_or_default();
        answers.push(format!("{answer}; len {}", queue.len()));
    }
    answers
}

/// `due` has the time at which each delayed key is added.
fn apply(
    op: &Op,
    queue: &WorkQueue<char>,
    held: &mut Vec<Work<char>>,
    due: &mut HashMap<char, Instant>,
) -> Option<String> {
    let mut note = |key, delay: Duration| {
        if !delay.is_zero() {
            let time = Instant::now() + delay;
            let earliest = due.entry(key).or_insert(time);
            *earliest = time.min(*earliest);
        }
    };
    match *op {
        Op::Add { key } => queue.add(key),
        Op::AddAfter { key, delay } => {
            let delay = Duration::from_nanos(delay);
            queue.add_after(key, delay);
            note(key, delay);
        }
        Op::AddRateLimited { key } => {
            let delay = queue.add_rate_limited(key);
            note(key, delay);
            let delay = delay.as_micros();
            return Some(format!("delay {delay}, failures {}", queue.failures(&key)));
        }
        Op::Forget { key } => queue.forget(&key),
        Op::Get => {
            held.push(queue.try_get()?);
            return Some(format!("got {}", held.last()?.key()));
        }
        Op::Done { number } if number < held.len() => drop(held.remove(number)),
        Op::Done { .. } | Op::New { .. } => {}
        Op::ShutDown => queue.shutdown(),
        Op::Stats => {
            let stats = queue.stats();
            let tally = |h: &Histogram| format!("{} for {}", h.count(), h.sum().as_micros());
            let (waited, worked) = (tally(&stats.queue_duration), tally(&stats.work_duration));
            return Some(format!(
                "depth {}, adds {}, retries {}, waited {waited}, worked {worked}",
                stats.depth, stats.adds, stats.retries,
            ));
        }
    }
    None
}
