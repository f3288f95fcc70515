//! `AtomicFifo`, and with it the waiting and closing that both FIFOs share.

use std::sync::Arc;
use std::task::Poll;

use kinformer_queue::{AtomicFifo, Batch};
use kinformer_watch::{Change, Closed, Object, Sink};

use crate::support::{Wakes, delete, list, now, object, put, ready, undecodable};

/// Each waiting batch, as the versions of its changes.
fn drain(fifo: &mut AtomicFifo<()>) -> Vec<String> {
    let mut batches = Vec::new();
    while let Poll::Ready(Some(batch)) = now(fifo.pop()) {
        batches.push(match batch {
            Batch::Resync => "resync".to_owned(),
            Batch::Changes(changes) => {
                let versions = changes
                    .iter()
                    .map(|c| c.resource_version().unwrap().as_str());
                versions.collect::<Vec<_>>().join(" ")
            }
        });
    }
    batches
}

#[test]
fn changes_keep_their_order_and_a_list_is_alone() {
    let (mut sink, mut fifo) = AtomicFifo::new();
    sink.push(put("a:1@1"));
    sink.push(Change::Undecodable(undecodable("b:2@2")));
    sink.push(delete("a:1@3"));
    sink.push(list(&["c:3@4", "d:4@5"]));
    sink.push(list(&[]));
    sink.push(put("a:5@100"));
    assert_eq!(fifo.len(), 6);
    assert_eq!(drain(&mut fifo), ["1 2 3", "99", "99", "100"]);
    assert!(fifo.is_empty());
}

#[test]
fn bookmarks_keep_their_place_and_only_neighbours_merge() {
    let (mut sink, mut fifo) = AtomicFifo::new();
    sink.push(Change::Progress("1".into()));
    sink.push(put("a:1@2"));
    sink.push(Change::Progress("3".into()));
    sink.push(Change::Progress("4".into()));
    assert_eq!(fifo.len(), 3);
    assert_eq!(drain(&mut fifo), ["1 2 4"]);
}

#[test]
fn a_resync_is_one_marker_in_order_and_at_most_one_waits() {
    let (mut sink, mut fifo) = AtomicFifo::new();
    let handle = fifo.handle();
    sink.push(put("a:1@1"));
    handle.resync();
    sink.push(put("a:1@2"));
    handle.resync();
    assert_eq!(handle.len(), 3);
    assert_eq!(drain(&mut fifo), ["1", "resync", "2"]);

    let consumer = Wakes::new();
    assert!(consumer.poll(fifo.pop()).is_pending());
    handle.resync();
    assert_eq!(consumer.count(), 1);
    assert_eq!(drain(&mut fifo), ["resync"]);
}

#[test]
fn a_resync_takes_no_room_from_changes() {
    let (mut sink, mut fifo) = AtomicFifo::with_capacity(1);
    sink.push(put("a:1@1"));
    fifo.handle().resync();
    assert!(now(fifo.pop()).is_ready());
    assert!(now(ready(&mut sink)).is_ready());
}

#[test]
fn a_full_queue_holds_the_sink_until_a_pop() {
    let (mut sink, mut fifo) = AtomicFifo::with_capacity(2);
    let producer = Wakes::new();
    for change in [put("a:1@1"), put("a:1@2")] {
        assert_eq!(producer.poll(ready(&mut sink)), Poll::Ready(Ok(())));
        sink.push(change);
    }
    assert!(producer.poll(ready(&mut sink)).is_pending());
    drain(&mut fifo);
    assert_eq!(producer.count(), 1);
    assert_eq!(now(ready(&mut sink)), Poll::Ready(Ok(())));
}

#[test]
fn a_waiting_list_holds_the_sink_and_popping_it_syncs() {
    let (mut sink, mut fifo) = AtomicFifo::new();
    sink.push(put("a:1@1"));
    sink.push(list(&[]));
    for _ in 0..2 {
        assert!(now(ready(&mut sink)).is_pending() && !fifo.has_synced());
        assert!(now(fifo.pop()).is_ready());
    }
    assert!(now(ready(&mut sink)).is_ready() && fifo.has_synced());
}

#[test]
fn dropping_the_sink_ends_the_queue_after_what_waits() {
    let (mut sink, mut fifo) = AtomicFifo::new();
    let handle = fifo.handle();
    sink.push(put("a:1@1"));
    drop(sink);
    handle.resync();
    assert_eq!(drain(&mut fifo), ["1"]);
    assert!(matches!(now(fifo.pop()), Poll::Ready(None)));
}

#[test]
fn closing_wakes_the_consumer_and_refuses_more() {
    let (mut sink, mut fifo) = AtomicFifo::new();
    let consumer = Wakes::new();
    assert!(consumer.poll(fifo.pop()).is_pending());
    fifo.handle().close();
    assert_eq!(consumer.count(), 1);
    assert_eq!(now(ready(&mut sink)), Poll::Ready(Err(Closed)));
    sink.push(put("a:1@1"));
    assert!(matches!(now(fifo.pop()), Poll::Ready(None)));
}

#[test]
fn dropping_the_queue_frees_its_objects_and_tells_a_blocked_sink() {
    let (mut sink, fifo) = AtomicFifo::with_capacity(1);
    let (value, producer) = (Arc::new(()), Wakes::new());
    let header = object("a:1@1").header().clone();
    sink.push(Change::Put(Object::new(header, Arc::clone(&value))));
    let mut poll = || producer.poll(std::future::poll_fn(|cx| sink.poll_ready(cx)));
    assert!(poll().is_pending());
    drop(fifo);
    assert_eq!((producer.count(), Arc::strong_count(&value)), (1, 1));
    assert_eq!(poll(), Poll::Ready(Err(Closed)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_or_reordered_between_threads() {
    const CHANGES: usize = 5000;
    let (mut sink, mut fifo) = AtomicFifo::with_capacity(3);
    tokio::spawn(async move {
        for version in 0..CHANGES {
            ready(&mut sink).await.unwrap();
            sink.push(put(&format!("a:1@{version}")));
        }
    });
    let mut versions = Vec::<usize>::new();
    while let Some(Batch::Changes(changes)) = fifo.pop().await {
        assert!(changes.len() <= 3);
        for change in changes {
            versions.push(change.resource_version().unwrap().as_str().parse().unwrap());
        }
    }
    assert!(versions.into_iter().eq(0..CHANGES));
}
