//! Follows one query with a packed informer, and puts each of its changes on the board.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use kinformer::reflector::ErrorKind;
use kinformer::{Client, Event, FieldPath, Informer, Object, Query};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use super::board::SharedBoard;
use super::coverage::{SourceStatus, State};
use super::tally::{FieldWrite, MAX_FIELDS, ObjectId, Verb, Write};
use crate::diff::Diff;
use crate::first_list::{self, Failure, Whole};
use crate::name::Name;

/// The first and the longest pause after a first list that failed.
const BACKOFF: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(300));

/// How often the informer's health is read: until its first watch has opened, and from then on.
const HEALTH_PERIODS: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(1));
/// How long after its list a source may wait for its first watch. A proxy may hold back a quiet one's headers.
const WATCH_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Source {
    pub(super) client: Client,
    pub(super) query: Query,
    pub(super) board: SharedBoard,
    /// Limits how many first lists run at a time.
    pub(super) turns: Arc<Semaphore>,
}

impl Source {
    /// Ends only if the query can never work.
    ///
    /// A first list that fails gives up its turn and its informer, and queues again after a pause.
    /// So it holds up no other, and a server in trouble still gets only a few lists at a time.
    pub(super) async fn run(self, mut stall_timeout: Duration) {
        let mut pause = BACKOFF.0;
        loop {
            let Err(failure) = self.attempt(stall_timeout).await;
            let is_final = failure.is_final();
            self.publish(|source| {
                source.state = State::Failed(failure);
                source.objects = 0;
            });
            if is_final {
                return;
            }
            sleep(pause).await;
            pause = (pause * 2).min(BACKOFF.1);
            // The server may only be slow.
            stall_timeout = stall_timeout.saturating_mul(2);
        }
    }

    async fn attempt(&self, stall_timeout: Duration) -> Result<Infallible, Failure> {
        let mut turn = self.turns.acquire().await.ok();
        let (informer, mut driver) = Informer::<Whole>::new(&self.client, self.query.clone());
        // The driver runs only while no event waits. So none is merged, and none pile up.
        let mut events = informer.subscribe_with_notices().backlog(usize::MAX);
        let listing = first_list::wait(&informer, stall_timeout, |so_far| {
            self.publish(|source| source.objects = so_far);
        });
        let (mut synced_at, mut next_check) = (None, Instant::now());
        tokio::pin!(listing);
        loop {
            tokio::select! {
                biased;
                () = sleep_until(next_check), if synced_at.is_some() => {
                    next_check = self.publish_health(&informer, synced_at)?;
                }
                Some(event) = events.next() => match event {
                    Event::Synced => {
                        synced_at = Some(Instant::now());
                        next_check = self.publish_health(&informer, synced_at)?;
                    }
                    // The objects of the first list do not count as changes.
                    _ if synced_at.is_none() => {}
                    Event::Relisted(_) => self.board.lock().record_gap(),
                    event => {
                        if let Some(write) = self.describe(&event) {
                            self.board.lock().record(&write);
                        }
                    }
                },
                listed = &mut listing, if turn.is_some() => {
                    listed?;
                    turn = None;
                }
                ended = &mut driver => {
                    ended?;
                    return Err(Failure::Invalid(format!("watch {}: stopped", self.query)));
                }
            }
        }
    }

    /// Once it has synced, the informer deals with failures itself, and they are only shown.
    /// Returns when to look again.
    fn publish_health(
        &self,
        informer: &Informer<Whole>,
        synced_at: Option<Instant>,
    ) -> Result<Instant, Failure> {
        let stats = informer.stats();
        let has_watched = stats.reflectors.iter().any(|r| r.watches > 0);
        let state = match stats.last_error() {
            // The watch may yet be refused, and a short report must not claim to cover this resource.
            None if !has_watched && synced_at.is_some_and(|at| at.elapsed() < WATCH_GRACE) => {
                return Ok(Instant::now() + HEALTH_PERIODS.0);
            }
            None => State::Watching,
            // A user who may list but not watch would get a list every 30 s, and miss most changes.
            Some(error) if error.kind() == ErrorKind::Forbidden && !has_watched => {
                return Err(error.into());
            }
            Some(error) => State::Failed(Failure::Unavailable(error.to_string())),
        };
        self.publish(|source| {
            source.state = state;
            source.objects = stats.objects as u64;
        });
        Ok(Instant::now() + HEALTH_PERIODS.1)
    }

    fn publish(&self, change: impl FnOnce(&mut SourceStatus)) {
        self.board.lock().update(&self.query, change);
    }

    fn describe(&self, event: &Event<Whole>) -> Option<Write> {
        let is_metadata_only = self.query.is_metadata_only();
        let (verb, diff, object) = match event {
            Event::Added(object) => (Verb::Create, Diff::creation(object), object),
            Event::Deleted { object, .. } => (Verb::Delete, Diff::default(), object),
            Event::Updated { old, new } if !is_same_version(old, new) => {
                let diff = Diff::between(old, new);
                // What looks like bookkeeping in a Secret's metadata may be a change to its data.
                match diff.is_bookkeeping() && !is_metadata_only {
                    true => (Verb::Touch, diff, new),
                    false => (Verb::Update, diff, new),
                }
            }
            _ => return None,
        };
        let old = match event {
            Event::Updated { old, .. } => Some(old),
            _ => None,
        };
        let fields = diff
            .fields
            .into_iter()
            .take(MAX_FIELDS)
            .map(|field| FieldWrite {
                values: old
                    .and_then(|old| field.value_in(old))
                    .zip(field.value_in(object)),
                path: field.name,
                writer: field.writer,
            });
        Some(Write {
            object: ObjectId {
                resource: self.query.resource().to_string().as_str().into(),
                namespace: object.key().namespace().unwrap_or_default().into(),
                name: object.key().name().into(),
            },
            family: old.is_none().then(|| family(object)).flatten(),
            verb,
            bytes: (!is_metadata_only).then(|| object.to_bytes().len() as u64),
            fields: fields.collect(),
            writers: diff.writers,
        })
    }
}

/// What an object has in common with others that are made for the same purpose. A loop that creates
/// and deletes objects uses each name only twice, so it shows only in the sum.
fn family(object: &Object<Whole>) -> Option<Name> {
    static PREFIX: LazyLock<FieldPath> =
        LazyLock::new(|| "metadata.generateName".parse().expect("it is a path"));
    let header = object.header();
    let name = match header.controller().or_else(|| header.owners().next()) {
        Some(owner) => format!("* of {} {}", owner.kind(), owner.name()),
        None => {
            PREFIX
                .get::<String>(object)
                .ok()?
                .filter(|prefix| !prefix.is_empty())?
                + "*"
        }
    };
    Some(Name::from(&*name))
}

/// A relist can bring other bytes though nobody wrote, after a change of encoding or of defaults.
fn is_same_version(old: &Object<Whole>, new: &Object<Whole>) -> bool {
    let (old, new) = (
        old.header().resource_version(),
        new.header().resource_version(),
    );
    old == new && !old.as_str().is_empty()
}
