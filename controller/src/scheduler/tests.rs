//! Random operations on a `Table`, and on a model that has no indexes and works everything out anew.

use std::time::Duration;

use fastrand::Rng;
use kinformer::queue::Priority;
use kinformer::watch::{Key, Resource};
use tokio::time::Instant;

use super::{Echo, Ending, Obstacle, Policy, Table};
use crate::Cause;
use crate::cause::{Reason, Revision};
use crate::run::Run;

const KEYS: usize = 4;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Model {
    /// Every request that no reconcile has answered yet.
    requests: Vec<Request>,
    run: Option<Run>,
    parked: Option<Obstacle>,
    timer: Option<(Instant, Priority)>,
    failures: u32,
    /// The versions that it has written since it last succeeded.
    written: Vec<u32>,
}

struct Request {
    due: Instant,
    priority: Priority,
    /// That of the event which made it.
    version: Option<u32>,
}

impl Model {
    fn request(&mut self, due: Instant, priority: Priority, version: Option<u32>) {
        self.requests.push(Request {
            due,
            priority,
            version,
        });
    }

    fn due(&self) -> Option<Instant> {
        self.requests.iter().map(|request| request.due).min()
    }

    fn priority(&self) -> Option<Priority> {
        self.requests.iter().map(|request| request.priority).max()
    }

    fn is_free(&self) -> bool {
        self.run.is_none() && self.parked.is_none()
    }

    fn is_ready(&self, now: Instant) -> bool {
        self.is_free() && self.due().is_some_and(|due| due <= now)
    }

    fn start(&mut self, run: Run) {
        assert!(self.is_free(), "two workers have one key, or it is parked");
        assert_eq!(run.priority, self.priority().unwrap_or_default());
        self.requests.clear();
        self.run = Some(run);
    }

    fn finish(&mut self, priority: Priority, ending: Ending, now: Instant) {
        match ending {
            Ending::Done | Ending::After(_) => {
                self.failures = 0;
                self.written.clear();
            }
            Ending::Failed { asked } => {
                let due = now + (SECOND * 2_u32.pow(self.failures.min(3))).max(asked);
                self.failures += 1;
                let is_echo = |r: &Request| r.version.is_some_and(|v| self.written.contains(&v));
                if self.requests.iter().all(is_echo) {
                    self.requests.iter_mut().for_each(|echo| echo.due = due);
                }
                self.request(due, priority, None);
            }
            Ending::Again | Ending::Parked(_) => self.request(now, priority, None),
        }
        match ending {
            Ending::After(delay) => {
                let (due, other) = self.timer.unwrap_or((now + delay, priority));
                self.timer = Some((due.min(now + delay), other.max(priority)));
            }
            Ending::Parked(obstacle) => self.parked = Some(obstacle),
            _ => {}
        }
    }
}

fn change(key: &Key, version: u32) -> Reason {
    Reason {
        cause: Cause::Changed {
            kind: "Pod".into(),
            key: key.clone(),
        },
        revision: Some(Revision {
            version: version.to_string().as_str().into(),
            generation: 0,
        }),
        is_deletion: false,
    }
}

fn echo(key: &Key, version: u32) -> Echo {
    change(key, version).echo().unwrap()
}

fn play(seed: u64) {
    let (mut rng, mut now) = (Rng::with_seed(seed), Instant::now());
    let policy = Policy {
        first_backoff: SECOND,
        longest_backoff: 8 * SECOND,
        debounce: SECOND * rng.u32(..2),
        max_waiting: 2,
    };
    let (mut table, mut models) = (Table::new(policy), <[Model; KEYS]>::default());
    let keys: [Key; KEYS] = std::array::from_fn(|n| Key::new("a", &n.to_string()));
    for step in 0..300 {
        let (n, version) = (rng.usize(..KEYS), rng.u32(..3));
        let (key, model) = (&keys[n], &mut models[n]);
        match rng.u32(..24) {
            0..3 => {
                table.add(key.clone(), change(key, version), Priority::Normal, now);
                let is_echo = model.run.is_none() && model.written.contains(&version);
                let due = model.due().filter(|_| is_echo);
                let due = due.unwrap_or(now + policy.debounce);
                model.request(due, Priority::Normal, Some(version));
            }
            3 => {
                table.add(key.clone(), Cause::Resync.into(), Priority::Low, now);
                model.request(now, Priority::Low, None);
            }
            4..7 if model.run.is_some() => {
                table.write_began(key, &Resource::new("v1", "pods"), "a");
                table.expect(key, echo(key, version));
                model.written.push(version);
            }
            7..14 if let Some(run) = model.run.take() => {
                let delay = SECOND * rng.u32(..4);
                let ending = match rng.u32(..9) {
                    0 | 1 => Ending::Done,
                    2 => Ending::After(delay),
                    3 => Ending::Again,
                    4 => Ending::Parked(Obstacle::OwnWrites),
                    5 => Ending::Parked(Obstacle::Untrusted),
                    _ => Ending::Failed { asked: delay },
                };
                table.finish(&run, ending, now);
                model.finish(run.priority, ending, now);
            }
            14 | 15 => {
                table.unpark(key, now);
                model.parked = None;
            }
            16 if rng.bool() => {
                table.park(key);
                if model.is_free() {
                    model.parked = Some(Obstacle::OwnWrites);
                }
            }
            16 => match table.take(key, now) {
                Some(run) => model.start(run),
                None => assert!(!model.is_free()),
            },
            17 if model.run.is_none() => {
                table.forget_unless(key, || false);
                if model.failures > 0 && model.is_free() && !model.is_ready(now) {
                    model.requests.clear();
                }
                model.timer = None;
                model.failures = 0;
                model.written.clear();
            }
            18 | 19 => now += SECOND * rng.u32(..4),
            20 => drop(table.tidy(now)),
            _ => {
                let is_waiting = |model: &&Model| model.parked == Some(Obstacle::OwnWrites);
                let has_room = models.iter().filter(is_waiting).count() < policy.max_waiting;
                let ready = models.iter().filter(|m| has_room && m.is_ready(now));
                let top = ready.filter_map(Model::priority).max();
                let run = table.take_next(now);
                assert_eq!(run.is_some(), top.is_some(), "seed {seed}, step {step}");
                if let Some(run) = run {
                    let model = &mut models[run.key.name().parse::<usize>().unwrap()];
                    let has_aged = model.is_ready(now - 5 * SECOND);
                    assert!(model.is_ready(now) && (model.priority() == top || has_aged));
                    model.start(run);
                }
            }
        }

        table.advance(now);
        for (key, model) in keys.iter().zip(&mut models) {
            if let Some((due, priority)) = model.timer.take_if(|timer| timer.0 <= now) {
                model.request(due, priority, None);
            }
            assert_eq!(table.due(key), model.due(), "seed {seed}, step {step}");
        }
        let running = models.iter().filter(|model| model.run.is_some()).count();
        assert_eq!(table.stats(now).0.running, running);
    }

    for (key, model) in keys.iter().zip(models) {
        table.unpark(key, now);
        let run = model.run.or_else(|| table.take(key, now)).unwrap();
        table.finish(&run, Ending::Done, now);
        let run = table.take(key, now).unwrap();
        table.finish(&run, Ending::Failed { asked: SECOND }, now);
        table.forget_unless(key, || false);
    }
    assert!(table.is_empty(), "seed {seed}: something is left");
}

#[test]
fn the_table_agrees_with_a_simple_model_and_keeps_nothing_of_a_forgotten_key() {
    (0..500).for_each(play);
}
