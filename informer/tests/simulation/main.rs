//! A seeded simulation, on virtual time, of the real reflector, queues, store and subscribers
//! against a faulty server.
//!
//! `SEEDS=7..8 cargo test -p kinformer --test simulation` replays seed 7, and prints its steps.

mod consumers;
mod faults;
mod reader;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::{Informer, Query};
use kinformer_testkit::{Fault, Server, Verb};
use tokio::time::sleep;

use crate::consumers::{DeltaConsumer, Subscriber};
use crate::reader::Reader;
use crate::world::{MAPS, Map, World};

const STEPS: usize = 60;
/// Once faults stop, everything must be right within this long.
const RECOVERY: Duration = Duration::from_secs(300);
const OUTAGE: Duration = Duration::from_secs(120);

#[test]
fn the_cache_is_never_wrong_and_always_recovers() {
    let seeds = std::env::var("SEEDS").map_or(0..1000, |text| parse_range(&text));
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
        let query = any_query(&mut rng);
        let world = Arc::new(World::new(&server, &query));
        (0..rng.usize(..10)).for_each(|_| drop(world.write(&mut rng)));
        (0..rng.usize(..3)).for_each(|_| drop(faults::strike(&server, &mut rng)));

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
        match self.rng.u8(..100) {
            0..40 if self.may_write() => self.world.write(&mut self.rng),
            0..65 => {
                let longest = self.rng.choice([5, 1000, 100_000]).unwrap();
                let time = Duration::from_millis(self.rng.u64(1..longest));
                sleep(time).await;
                format!("wait {time:?}")
            }
            65..90 => faults::strike(&self.server, &mut self.rng),
            90..93 => self.world.back_up(),
            93..95 if !self.is_rewinding => {
                self.is_rewinding = true;
                self.world.restore()
            }
            93..96 => self.recover().await,
            96..98 => self.outage().await,
            _ => {
                (self.subscribers).push(Subscriber::start(&self.informer, &mut self.rng));
                "subscribe".into()
            }
        }
    }

    /// No client can tell a restored etcd whose revision has passed the client's own.
    fn may_write(&self) -> bool {
        let is_far_ahead = |version| version > self.world.revision() + 1;
        !self.is_rewinding
            || self.deltas.is_none() && self.reader.version().is_some_and(is_far_ahead)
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
        let attempts = requests
            .iter()
            .filter(|r| r.param("continue").is_none())
            .count();
        let reflectors = self.informer.stats().reflectors.len() + self.deltas.iter().len();
        let allowed = if retry_after { 6 } else { 45 };
        assert!(
            attempts <= allowed * reflectors,
            "{attempts} requests during {fault:?}"
        );
        format!("outage of {fault:?}")
    }

    async fn recover(&mut self) -> String {
        self.server.clear_faults();
        self.server.set_watch_delay(MAPS, Duration::ZERO);
        sleep(RECOVERY).await;
        self.is_rewinding = false;
        // A fault that waited in an open watch for its byte may have struck just now.
        for _ in world::NAMESPACES {
            if self.informer.stats().last_error().is_some() {
                sleep(RECOVERY).await;
            }
        }

        let (store, stats) = (self.informer.store(), self.informer.stats());
        self.reader.assert_content();
        assert!(stats.synced && stats.last_error().is_none(), "{stats:?}");
        assert!(
            self.world.is_current(store),
            "the cache did not converge: {:?}",
            store.list()
        );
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
}

fn any_query(rng: &mut Rng) -> Query {
    let query = Query::new("v1", MAPS).page_size(rng.choice([0, 2, 500]).unwrap());
    let query = match rng.u8(..4) {
        0 => query.without_watch_list(),
        _ => query,
    };
    match rng.u8(..6) {
        0 => query.namespaces(world::NAMESPACES),
        1 => query.labels("tier=web".parse().unwrap()),
        2 => query.shard(ShardSelector::nth(ShardField::Uid, 1, 2).unwrap()),
        _ => query,
    }
}
