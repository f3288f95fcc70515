//! A seeded simulation, on virtual time, of the real reflector, queues, store, subscribers and
//! `ConsistencyStore` against a faulty server.
//!
//! `SEEDS=7..8 cargo test -p kinformer --test simulation` replays seed 7, and prints its steps.

mod consumers;
mod deceptions;
mod faults;
mod owners;
mod past;
mod reader;
mod scopes;
mod waits;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kinformer::reflector::Stats;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::{CacheState, Encoding};
use kinformer::{Informer, Query};
use kinformer_testkit::{Fault, Quirk, Server, Verb};
use tokio::time::{Instant, sleep};

use crate::consumers::{DeltaConsumer, Subscriber};
use crate::owners::Owners;
use crate::reader::Reader;
use crate::waits::Waits;
use crate::world::{Map, World};

const STEPS: usize = 70;
const MAX_FAILURES: usize = 20;
/// Once faults stop, everything must be right within this long.
const RECOVERY: Duration = Duration::from_secs(300);
/// A doubt may wait this much longer for its audit, if there were many before it.
const AUDIT_BACKOFF: Duration = Duration::from_secs(800);
const OUTAGE: Duration = Duration::from_secs(120);

#[test]
fn the_cache_is_never_wrong_and_always_recovers() {
    let seeds = std::env::var("SEEDS").map_or(0..60, |text| parse_range(&text));
    let fails = |&seed: &u64| {
        let outcome = catch_unwind(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build().unwrap();
            runtime.block_on(async { Run::start(seed, seeds.end == seeds.start + 1).play().await });
        });
        outcome
            .inspect_err(|_| println!("seed {seed} failed"))
            .is_err()
    };
    let failed = Vec::from_iter(seeds.clone().filter(fails).take(MAX_FAILURES));
    assert!(
        failed.is_empty(),
        "seeds {failed:?} failed; to replay seed N, set SEEDS=N..N+1"
    );
}

fn parse_range(text: &str) -> Range<u64> {
    let (start, end) = text.split_once("..").expect("SEEDS is like 0..1000");
    start.parse().unwrap()..end.parse().unwrap()
}

struct Run {
    rng: Rng,
    verbose: bool,
    server: Server,
    kind: Option<Quirk>,
    world: Arc<World>,
    informer: Informer<Map>,
    /// The first reads `informer`. A second has an informer of its own, whose scope never changes.
    readers: Vec<Arc<Reader>>,
    owners: Arc<Owners>,
    waits: Waits,
    audit_period: Duration,
    subscribers: Vec<Subscriber>,
    deltas: Option<DeltaConsumer>,
    /// When etcd was restored, if a client may still be at a version that was lost.
    restored_at: Option<Instant>,
    was_deceived: bool,
}

impl Run {
    fn start(seed: u64, verbose: bool) -> Self {
        // The reflector's jitter comes from this thread's generator.
        fastrand::seed(seed);
        let (mut rng, server) = (Rng::with_seed(seed), Server::new());
        server.set_seed(seed);
        let kind = faults::any_kind_of_server(&mut rng);
        kind.inspect(|&quirk| server.set_quirk(quirk, true));
        let query = any_query(&mut rng, kind);
        let query = if seed % 3 == 1 { query.packed() } else { query };
        // Left to itself, a reflector reads a built-in kind as protobuf.
        let query = match seed % 2 {
            0 => query.encoding(Encoding::Json),
            _ => query,
        };
        let (query, audit_period) = match rng.choice([60, 900, 0, 0, 0, 0]).unwrap() {
            0 => (query, Duration::from_hours(10)),
            seconds => {
                let period = Duration::from_secs(seconds);
                (query.audit_every(period), period)
            }
        };
        let world = Arc::new(World::new(&server, &query, kind));
        if kind == Some(Quirk::IgnoresVersions) {
            // Only the replay of a cached object can give such a server away.
            world::NAMESPACES
                .iter()
                .for_each(|namespace| _ = world.put(namespace, "always"));
            world.back_up();
        }
        (0..rng.usize(..10)).for_each(|_| drop(world.write(&mut rng)));
        (0..rng.usize(..3)).for_each(|_| drop(faults::strike(&server, world.plural(), &mut rng)));

        if verbose {
            println!("{query:?} on {kind:?}");
        }
        let count = rng.choice([1, 1, 2]).unwrap();
        let readers = Vec::from_iter((0..count).map(|_| Reader::start(&server.client(), &world)));
        let informer = readers[0].informer.clone();
        let is_single = query.selected_namespaces().is_none();
        Self {
            owners: Owners::new(&world, &readers),
            waits: Waits::default(),
            readers,
            audit_period,
            subscribers: vec![Subscriber::start(&informer, &mut rng)],
            deltas: (is_single && rng.u8(..3) == 0)
                .then(|| DeltaConsumer::start(&server.client(), query, &mut rng)),
            restored_at: None,
            was_deceived: false,
            rng,
            verbose,
            server,
            kind,
            world,
            informer,
        }
    }

    async fn play(mut self) {
        let began = Instant::now();
        for _ in 0..STEPS {
            let step = self.step().await;
            if self.verbose {
                println!("{:?} {step}", began.elapsed());
                self.readers.iter().for_each(|reader| reader.print());
            }
            self.readers.iter().for_each(|r| r.assert_no_complaint());
        }
        self.recover().await;
        // The watch that it ends with must be a live one.
        self.world.write(&mut self.rng);
        self.recover().await;
        if self.world.restores() == 0 && !self.was_deceived {
            let divergences: u64 = self.reflectors().map(|stats| stats.divergences).sum();
            assert_eq!(divergences, 0, "a probe raised a false alarm");
        }
    }

    async fn step(&mut self) -> String {
        match self.rng.u8(..128) {
            0..22 if self.may_write() => self.world.write(&mut self.rng),
            22..40 | 120.. if self.may_write() => self.write_for_an_owner().await,
            0..65 => {
                let longest = self.rng.choice([5, 1000, 100_000]).unwrap();
                let time = Duration::from_millis(self.rng.u64(1..longest));
                sleep(time).await;
                format!("wait {time:?}")
            }
            65..90 => faults::strike(&self.server, self.world.plural(), &mut self.rng),
            90..93 => self.world.back_up(),
            93..95 if self.restored_at.is_none() => self.restore().await,
            93..96 => self.recover().await,
            96..98 => self.outage().await,
            100..103 => {
                self.was_deceived = true;
                self.deceive().await
            }
            103..108 => self.change_scope().await,
            108..110 => self.change_scope_slowly().await,
            110..112 if self.may_write() => self.expire(),
            112..114 if self.restored_at.is_none() => self.come_and_go(),
            110.. => self.catch_up(),
            _ => {
                (self.subscribers).push(Subscriber::start(&self.informer, &mut self.rng));
                "subscribe".into()
            }
        }
    }

    /// Only some restores can be told once the revision has passed the client's own. Those are
    /// among the [`deceptions`].
    fn may_write(&self) -> bool {
        let Some(restored_at) = self.restored_at else {
            return true;
        };
        let will_notice = |reader: &Arc<Reader>| reader.will_notice_a_restore(restored_at);
        self.deltas.is_none() && self.readers.iter().all(will_notice)
    }

    /// Some clients are turned away afterwards, and so recover later than others.
    async fn restore(&mut self) -> String {
        self.shut_down().await;
        self.restored_at = Some(Instant::now());
        let busy = Fault::status(429).retry_after(self.rng.u32(1..60));
        (self.server).inject(Verb::Watch, busy.times(self.rng.usize(..3)));
        let mut step = self.world.restore();
        for _ in 0..self.rng.u8(..4) {
            sleep(Duration::from_millis(self.rng.u64(..3000))).await;
            if self.may_write() {
                step = format!("{step}\n  {}", self.write_for_an_owner().await);
            }
        }
        step
    }

    /// Deletes several objects at one version, and mostly cuts the watches among those events.
    fn expire(&mut self) -> String {
        let cut = Fault::reset_after(self.rng.usize(..1500));
        self.server.disrupt_watches(cut.clone());
        format!("{}, with {cut:?}", self.world.expire(&mut self.rng))
    }

    /// A catch-up finds nothing amiss, while the events of a short-lived object are on their way.
    fn come_and_go(&mut self) -> String {
        let delay = Duration::from_secs(self.rng.u64(1..20));
        self.server.set_watch_delay(self.world.plural(), delay);
        self.world.put("north", "brief");
        self.world.delete("north/brief");
        format!(
            "an object comes and goes {delay:?} late; {}",
            self.catch_up()
        )
    }

    fn set_deceived(&self, is_deceived: bool) {
        (self.readers.iter()).for_each(|reader| reader.set_deceived(is_deceived));
    }

    /// A restore takes time, in which no request is answered.
    async fn shut_down(&self) {
        self.server.clear_faults();
        for verb in [Verb::List, Verb::Watch] {
            self.server
                .inject(verb, Fault::status(503).times(usize::MAX));
        }
        self.server.restart();
        sleep(Duration::from_secs(5)).await;
        self.server.clear_faults();
    }

    async fn outage(&mut self) -> String {
        let retry_after = self.rng.bool();
        let fault = match retry_after {
            true => Fault::status(429).retry_after(20),
            false => faults::refusal(&mut self.rng),
        };
        self.server.clear_faults();
        self.server
            .inject(Verb::Watch, fault.clone().times(usize::MAX));
        if retry_after || self.rng.bool() {
            self.server
                .inject(Verb::List, fault.clone().times(usize::MAX));
        }
        self.server.disrupt_watches(Fault::reset_after(0));
        self.server.clear_requests();
        sleep(OUTAGE).await;
        self.server.clear_faults();

        let requests = self.server.requests();
        for request in requests.iter().filter(|_| self.verbose) {
            println!("    {:?} {}", request.elapsed(), request.uri());
        }
        let attempts = requests
            .iter()
            .filter(|r| r.param("continue").is_none())
            .count();
        // Each may still have the pipeline that it is to replace, and one for all namespaces has
        // two.
        let reflectors = 2 * self.reflectors().count() + 1;
        // A watch that opened late, and so escaped the outage, may also have two second watches.
        // An outdated pipeline also repeats the check that it was making, beside its watch.
        let is_changing = self.informer.status().state == CacheState::Listing;
        let allowed = if retry_after { 6 + 2 } else { 45 } + 6 * usize::from(is_changing);
        assert!(
            attempts <= allowed * reflectors,
            "{attempts} requests during {fault:?}"
        );
        format!("outage of {fault:?}")
    }

    async fn recover(&mut self) -> String {
        self.server.clear_faults();
        self.server
            .set_watch_delay(self.world.plural(), Duration::ZERO);
        self.server.set_quirk(Quirk::IgnoresTimeout, false);
        sleep(RECOVERY).await;
        self.restored_at = None;
        // A fault that waited in an open watch for its byte may have struck just now.
        for _ in world::NAMESPACES {
            if self.kind.is_some() || self.reflectors().any(|stats| stats.last_error.is_some()) {
                sleep(RECOVERY).await;
            }
            if self.reflectors().any(|stats| stats.in_doubt) {
                sleep(AUDIT_BACKOFF).await;
            }
            // A silent watch at a compacted version gets one audit, and then runs to its timeout.
            let is_left_alone =
                |stats: Stats| stats.audits > 0 && stats.last_heard > Some(RECOVERY / 2);
            if self.reflectors().any(is_left_alone) {
                sleep(2 * RECOVERY).await;
            }
        }

        for request in self.server.requests().iter().filter(|_| self.verbose) {
            println!("    {:?} {}", request.elapsed(), request.uri());
        }
        self.waits.assert_ended();
        for reader in &self.readers {
            reader.assert_content();
            let (informer, stats) = (&reader.informer, reader.informer.stats());
            assert!(stats.synced && stats.last_error().is_none(), "{stats:?}");
            assert!(
                self.world.is_current(informer),
                "the cache did not converge: {:?}, {stats:?}",
                informer.store().list()
            );
            // On an odd server each new watch is a doubt, so audits may never keep up.
            let state = informer.status().state;
            let is_well = state == CacheState::Live || self.kind.is_some() && state.is_readable();
            assert!(is_well, "not live: {stats:?}");
        }
        // The last repair may have been a moment ago, and some consumers are slow.
        sleep(Duration::from_secs(60)).await;
        // Changes that cancel out may have been held back until just now.
        for _ in 0..20 {
            if self.informer.stats().subscriber_lag > 0 {
                sleep(Duration::from_secs(3)).await;
            }
        }
        for subscriber in &self.subscribers {
            subscriber.assert_adds_up_to(self.informer.store());
        }
        if let Some(deltas) = &self.deltas {
            let objects = deltas.store.list();
            assert!(
                self.world.has_now(&objects),
                "the deltas add up to {objects:?}"
            );
        }
        "recover".into()
    }

    fn reflectors(&self) -> impl Iterator<Item = Stats> {
        let own = self.deltas.as_ref().map(|deltas| deltas.monitor.stats());
        let informers = self.readers.iter().map(|reader| reader.informer.stats());
        informers.flat_map(|stats| stats.reflectors).chain(own)
    }
}

fn any_query(rng: &mut Rng, kind: Option<Quirk>) -> Query {
    let query = match rng.u8(..3) {
        0 => Query::new("example.com/v1", "maps"),
        _ => Query::new("v1", "configmaps"),
    };
    let query = query.page_size(rng.choice([0, 2, 500]).unwrap());
    let query = match rng.u8(..4) {
        0 => query.without_watch_list(),
        _ => query,
    };
    match rng.u8(..6) {
        0 => query.namespaces(world::NAMESPACES),
        1 => query.labels("tier=web".parse().unwrap()),
        2 if kind != Some(Quirk::IgnoresVersions) => {
            query.shard(ShardSelector::nth(ShardField::Uid, 1, 2).unwrap())
        }
        _ => query,
    }
}
