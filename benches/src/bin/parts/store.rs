//! A store with an index by node, which takes each round's list as a relist. Any readers run beside
//! the writer, and together read as often as there are events.

use std::thread;

use kinformer::store::{Index, Store};
use kinformer::watch::{Object, Sink};

use crate::history::{History, Pod, Random};
use crate::part::Tally;

/// One read in this many is of a node's pods. The others get one pod by its key.
const READS_PER_LOOKUP: usize = 32;

pub(crate) fn run(history: &History, rounds: usize, readers: usize) -> Tally {
    let (store, mut writer) = Store::<Pod>::new();
    let (store, by_node) = (&store, &store.index(|pod| [pod.node.clone()]));
    writer.push(history.replace());

    thread::scope(|scope| {
        let start = |n| {
            let reads = rounds * history.events / readers;
            scope.spawn(move || read(history, store, by_node, Random(n as u64), reads))
        };
        let readers: Vec<_> = (0..readers).map(start).collect();
        let mut tally = Tally::default();
        for round in 0..rounds {
            if round > 0 {
                writer.push(history.replace());
            }
            for event in history.bursts.iter().flatten() {
                writer.push(event.change());
            }
            tally.operations += history.list.len() + history.events;
            let node = &history.nodes[round % history.nodes.len()];
            tally.see(serials(&by_node.get(node)));
        }
        tally.see(serials(&store.list()));
        for reader in readers {
            let seen = reader.join().expect("a reader does not panic");
            tally.operations += seen.operations;
            tally.see(seen.checksum);
        }
        tally
    })
}

fn read(
    history: &History,
    store: &Store<Pod>,
    by_node: &Index<Pod, String>,
    mut random: Random,
    reads: usize,
) -> Tally {
    let mut tally = Tally::default();
    for n in 0..reads {
        let wanted = &history.list[random.below(history.list.len()) & !1];
        if n % READS_PER_LOOKUP == 0 {
            let pods = by_node.get(&wanted.node);
            tally.see(pods.iter().map(|pod| pod.place as u64).sum::<u64>());
        } else if let Some(pod) = store.get(wanted.key()) {
            tally.see(pod.place as u64);
        }
    }
    tally.operations = reads;
    tally
}

fn serials(pods: &[Object<Pod>]) -> u64 {
    pods.iter().map(|pod| pod.serial).sum()
}
