//! The seeded input of every part: a list of pods, and the watch that follows it.

use kinformer::watch::{Change, Key, Object, Snapshot};
use kinformer_benches::Result;
use serde::Deserialize;

pub(crate) const EVENTS_PER_POD: usize = 4;
pub(crate) const PODS_PER_OWNER: usize = 10;
const PODS_PER_NODE: usize = 30;
const OWNERS_IN_NAMESPACE: usize = 20;
const LONGEST_BURST: usize = 64;

/// Most events are updates. In one step of ten a pod is deleted, and one with a new name takes its
/// place. That happens only in odd places, which are on odd nodes, so that a concurrent reader of the
/// others has answers that do not depend on timing.
#[derive(Default)]
pub(crate) struct History {
    pub(crate) list: Vec<Object<Pod>>,
    /// The events, in the groups in which they arrive.
    pub(crate) bursts: Vec<Vec<Event>>,
    pub(crate) events: usize,
    /// The key and uid of each.
    pub(crate) owners: Vec<(Key, String)>,
    pub(crate) nodes: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct Pod {
    pub(crate) node: String,
    /// Its position in the list, or that of the pod that it replaces.
    pub(crate) place: usize,
    /// Its version, as a number.
    pub(crate) serial: u64,
}

pub(crate) struct Event {
    pub(crate) pod: Object<Pod>,
    is_deletion: bool,
}

/// SplitMix64, which is short enough to have in both languages.
pub(crate) struct Random(pub(crate) u64);

impl History {
    pub(crate) fn new(pods: usize) -> Result<Self> {
        let (mut history, mut random) = (Self::default(), Random(1));
        for n in 0..pods.div_ceil(PODS_PER_OWNER) {
            let id = random.next();
            let namespace = format!("team-{}", n / OWNERS_IN_NAMESPACE);
            let key = Key::new(&namespace, &format!("service-{n}-{:08x}", id >> 32));
            history.owners.push((key, uid(id)));
        }
        history.nodes = (0..2 * pods.div_ceil(2 * PODS_PER_NODE))
            .map(|n| format!("worker-{n}.nodes.example.com"))
            .collect();

        let mut serial = 100_000_000;
        let mut state = |place: usize, id: u64| {
            serial += 1;
            let (owner, _) = &history.owners[place / PODS_PER_OWNER];
            let node = &history.nodes[place % history.nodes.len()];
            let namespace = owner.namespace().unwrap_or_default();
            let (name, uid) = (format!("{}-{:08x}", owner.name(), id as u32), uid(id));
            let json = format!(
                r#"{{"metadata": {{"namespace": "{namespace}", "name": "{name}", "uid": "{uid}",
                "resourceVersion": "{serial}"}}, "node": "{node}", "place": {place}, "serial": {serial}}}"#
            );
            Object::from_json(json.as_bytes())
        };
        let mut ids: Vec<u64> = (0..pods).map(|_| random.next()).collect();
        for (place, id) in ids.iter().enumerate() {
            history.list.push(state(place, *id)?);
        }
        while history.events < EVENTS_PER_POD * pods {
            let mut burst = Vec::new();
            let mut push = |pod, is_deletion| burst.push(Event { pod, is_deletion });
            for _ in 0..=random.below(LONGEST_BURST) {
                let place = random.below(pods);
                if random.below(5) == 0 && place % 2 == 1 {
                    push(state(place, ids[place])?, true);
                    ids[place] = random.next();
                }
                push(state(place, ids[place])?, false);
            }
            history.events += burst.len();
            history.bursts.push(burst);
        }
        Ok(history)
    }

    /// The list, as a reflector gives it.
    pub(crate) fn replace(&self) -> Change<Pod> {
        let last = self.list.last().expect("there is at least one pod");
        let version = last.header().resource_version().clone();
        Change::Replace(Snapshot::new(self.list.clone(), version))
    }
}

impl Event {
    pub(crate) fn change(&self) -> Change<Pod> {
        match self.is_deletion {
            true => Change::Delete(self.pod.clone().into()),
            false => Change::Put(self.pod.clone()),
        }
    }
}

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let x = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }
}

fn uid(id: u64) -> String {
    let (high, middle, low) = (id >> 32, id >> 16 & 0xffff, id & 0xffff_ffff_ffff);
    format!("{high:08x}-{middle:04x}-4000-8000-{low:012x}")
}
