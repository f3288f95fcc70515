//! A seeded simulation, on virtual time, of the real reflector, queues, store and subscribers
//! against a faulty server.
//!
//! `SEEDS=7..8 cargo test -p kinformer --test simulation` replays seed 7, and prints its steps.

mod consumers;
mod deceptions;
mod faults;
mod reader;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kinformer::reflector::Stats;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::Encoding;
use kinformer::{Informer, Query};
use kinformer_testkit::{Fault, Quirk, Server, Verb};
use tokio::time::sleep;

use crate::consumers::{DeltaConsumer, Subscriber};
use crate::reader::Reader;
use crate::world::{Map, World};

const STEPS: usize = 60;
/// Once faults stop, everything must be right within this long.
const RECOVERY: Duration = Duration::from_secs(300);
/// A doubt may wait this much longer for its audit, if there were many before it.
const AUDIT_BACKOFF: Duration = Duration::from_secs(800);
const OUTAGE: Duration = Duration::from_secs(120);

#[test]
fn the_cache_is_never_wrong_and_always_recovers() {
    let seeds = std::env::var("SEEDS").map_or(0..300, |text| parse_range(&text));
    for seed in seeds.clone() {
        let outcome = catch_unwind(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let runtime = runtime.enable_time().start_paused(true).build().unwrap();
            runtime.block_on(async { Run::start(seed, seeds.end == seeds.start + 1).play().await });
        });
        let next = seed + 1;
        assert!(
            outcome.is_ok(),
            "seed {seed} failed; replay it with SEEDS={seed}..{next}"
        );
    }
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
    reader: Arc<Reader>,
    subscribers: Vec<Subscriber>,
    deltas: Option<DeltaConsumer>,
    /// etcd was restored, and a client may still be at a version that was lost.
    is_rewinding: bool,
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
        let (informer, driver) = Informer::new(&server.client(), query.clone());
        let is_single = query.selected_namespaces().is_none();
        Self {
            reader: Reader::start(&informer, driver, &world),
            subscribers: vec![Subscriber::start(&informer, &mut rng)],
            deltas: (is_single && rng.u8(..3) == 0)
                .then(|| DeltaConsumer::start(&server.client(), query, &mut rng)),
            is_rewinding: false,
            rng,
            verbose,
            server,
            kind,
            world,
            informer,
        }
    }

    async fn play(mut self) {
        for _ in 0..STEPS {
            let step = self.step().await;
            if self.verbose {
                println!("{step}\n    {:?}", self.informer.store());
            }
        }
        self.recover().await;
        // The watch that it ends with must be a live one.
        self.world.write(&mut self.rng);
        self.recover().await;
    }

    async fn step(&mut self) -> String {
        match self.rng.u8(..108) {
            0..40 if self.may_write() => self.world.write(&mut self.rng),
            0..65 => {
                let longest = self.rng.choice([5, 1000, 100_000]).unwrap();
                let time = Duration::from_millis(self.rng.u64(1..longest));
                sleep(time).await;
                format!("wait {time:?}")
            }
            65..90 => faults::strike(&self.server, self.world.plural(), &mut self.rng),
            90..93 => self.world.back_up(),
            93..95 if !self.is_rewinding => {
                self.is_rewinding = true;
                self.shut_down().await;
                self.world.restore()
            }
            93..96 => self.recover().await,
            96..98 => self.outage().await,
            100..103 => self.deceive().await,
            103.. => self.change_scope(),
            _ => {
                (self.subscribers).push(Subscriber::start(&self.informer, &mut self.rng));
                "subscribe".into()
            }
        }
    }

    /// Only some restores can be told once the revision has passed the client's own. Those are
    /// among the [`deceptions`].
    fn may_write(&self) -> bool {
        let is_far_ahead = |version| version > self.world.revision() + 1;
        !self.is_rewinding
            || self.deltas.is_none() && self.reader.version().is_some_and(is_far_ahead)
    }

    fn change_scope(&mut self) -> String {
        let (scope, rng) = (self.informer.scope(), &mut self.rng);
        match rng.u8(..4) {
            0 => drop(scope.set_all_namespaces()),
            1 if self.kind != Some(Quirk::IgnoresVersions) => {
                let field = rng
                    .choice([ShardField::Uid, ShardField::Namespace])
                    .unwrap();
                drop(scope.set_shard(ShardSelector::nth(field, rng.u32(..3), 2).ok()));
            }
            _ => drop(
                scope.set_namespaces(world::NAMESPACES.into_iter().filter(|_| rng.u8(..3) > 0)),
            ),
        }
        self.reader.scope_changed();
        format!(
            "scope: {} in {:?}",
            scope.query(),
            scope.query().selected_shard()
        )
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
        // Each may still have the lane that it is to replace.
        let reflectors = 2 * self.reflectors().count();
        // A watch that opened late, and so escaped the outage, may also have two witnesses.
        let allowed = if retry_after { 6 + 2 } else { 45 };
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
        self.is_rewinding = false;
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

        let (store, stats) = (self.informer.store(), self.informer.stats());
        for request in self.server.requests().iter().filter(|_| self.verbose) {
            println!("    {:?} {}", request.elapsed(), request.uri());
        }
        self.reader.assert_content();
        assert!(stats.synced && stats.last_error().is_none(), "{stats:?}");
        assert!(
            self.world.is_current(&self.informer),
            "the cache did not converge: {:?}, {stats:?}",
            store.list()
        );
        // The last repair may have been a moment ago, and some consumers are slow.
        sleep(Duration::from_secs(60)).await;
        // Changes that cancel out may have been held back until just now.
        for _ in 0..20 {
            if self.informer.stats().subscriber_lag > 0 {
                sleep(Duration::from_secs(3)).await;
            }
        }
        for subscriber in &self.subscribers {
            subscriber.assert_adds_up_to(store);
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
        self.informer.stats().reflectors.into_iter().chain(own)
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
