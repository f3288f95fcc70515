//! Which objects are decoded, and what becomes of those that cannot be.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use kinformer_reflector::ShardFiltering;
use kinformer_sharding::{ShardField, ShardSelector};
use kinformer_watch::{Codec, Packed};

use super::*;

fn counting(server: &Server, query: Query) -> (Run, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let decoded = Arc::clone(&count);
    let reflector = Reflector::new(&server.client(), query).transform(move |map: Map| {
        decoded.fetch_add(1, Ordering::Relaxed);
        map
    });
    (Run::of(reflector), count)
}

#[tokio::test(start_paused = true)]
async fn a_relist_decodes_only_changed_bytes_even_under_the_same_version() {
    let server = server_with(&["a", "b"]);
    let (mut run, decoded) = counting(&server, maps());
    let before = run.list().await;
    // The second list comes in the other form, whose items have no kind.
    server.set_watch_list(WatchList::RefusedByStatus);
    server
        .amend(MAPS, "default/b", json!({"data": {"defaulted": "yes"}}))
        .unwrap();
    server.disrupt_watches(Fault::error_event(410));
    let after = run.list().await;
    assert!(Object::ptr_eq(&before[0], &after[0]));
    assert_eq!(
        (
            &*after[1].data["defaulted"],
            decoded.load(Ordering::Relaxed)
        ),
        ("yes", 3)
    );
}

#[tokio::test(start_paused = true)]
async fn an_undecodable_object_is_named_keeps_its_last_good_state_and_can_be_deleted() {
    let server = server_with(&["a", "b"]);
    let mut run = Run::synced(&server).await;
    server
        .patch(MAPS, "default/a", json!({"immutable": true}))
        .unwrap();
    create(&server, "c");
    assert!(
        matches!(run.next().await, Change::Undecodable(bad) if bad.to_string().contains("default/a"))
    );
    assert_eq!(run.put().await, "c");

    server.disrupt_watches(Fault::error_event(410));
    server.delete(MAPS, "default/b").unwrap();
    server
        .create(MAPS, json!({"metadata": {"name": "b"}, "immutable": true}))
        .unwrap();
    let Change::Replace(snapshot) = run.next().await else {
        panic!("no relist")
    };
    assert_eq!(
        (names(snapshot.objects()), snapshot.undecodable().len()),
        (vec!["a", "c"], 2)
    );
    assert_eq!(snapshot.objects()[0].data["k"], "v");

    server.delete(MAPS, "default/a").unwrap();
    assert!(matches!(run.next().await, Change::Delete(gone) if gone.object().is_none()));
}

#[tokio::test(start_paused = true)]
async fn selectors_stay_text_and_metadata_only_leaves_the_content_out() {
    for query in [maps(), maps().without_watch_list()] {
        let server = server_with(&["a"]);
        server
            .patch(
                MAPS,
                "default/a",
                json!({"metadata": {"labels": {"x": "1"}}}),
            )
            .unwrap();
        create(&server, "unlabelled");
        let fields = r"metadata.name!=&limit\=0#".parse().unwrap();
        let query = query
            .labels("x in (1,2)".parse().unwrap())
            .fields(fields)
            .metadata_only();
        let listed = Run::start(&server, query).list().await;
        assert_eq!((names(&listed), listed[0].data.len()), (vec!["a"], 0));
        assert_eq!(
            server.requests()[0].param("fieldSelector"),
            Some(r"metadata.name!=&limit\=0#")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn other_shards_are_never_decoded_but_move_the_version() {
    let shard = ShardSelector::nth(ShardField::Uid, 1, 4).unwrap();
    let server = Server::new();
    let (mut run, decoded) = counting(&server, maps().shard(shard.clone()));
    run.list().await;
    let mut ours = 0;
    for name in 0..40 {
        let created = server
            .create(MAPS, json!({"metadata": {"name": name.to_string()}}))
            .unwrap();
        let expected = shard.matches("", created["metadata"]["uid"].as_str().unwrap());
        let change = run.changes.recv().await.unwrap();
        assert_eq!(matches!(change, Change::Put(_)), expected);
        assert_eq!(
            change.resource_version().unwrap().as_str(),
            server.resource_version()
        );
        ours += usize::from(expected);
    }
    assert_eq!(
        (
            decoded.load(Ordering::Relaxed),
            run.monitor.stats().dropped_by_shard
        ),
        (ours, 40 - ours as u64)
    );

    for (obeys, mode, filtering) in [
        (true, WatchList::RefusedByStatus, ShardFiltering::Server),
        (false, WatchList::RefusedByStatus, ShardFiltering::Client),
        (true, WatchList::Supported, ShardFiltering::Unknown),
    ] {
        server.set_sharding(obeys);
        server.set_watch_list(mode);
        sleep(Duration::from_secs(1)).await;
        server.disrupt_watches(Fault::error_event(410));
        assert_eq!(
            (run.list().await.len(), run.monitor.stats().shard_filtering),
            (ours, filtering)
        );
    }
    assert!(
        server
            .requests()
            .iter()
            .all(|r| r.param("shardSelector") == Some(&shard.to_string()))
    );
}

#[tokio::test(start_paused = true)]
async fn a_packed_query_stays_packed_wherever_its_transform_is_given() {
    let server = server_with(&["a"]);
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = || {
        let calls = Arc::clone(&calls);
        move |map: Map| {
            calls.fetch_add(1, Ordering::Relaxed);
            map
        }
    };
    let (client, packed) = (server.client(), || maps().packed());
    let codec = Codec::<Map>::default;
    let with_codec = |query, codec| Reflector::with_codec(&client, query, codec);
    let reflectors = [
        Reflector::new(&client, packed()).transform(counted()),
        (Reflector::new(&client, packed()).transform(counted())).transform(|map| map),
        with_codec(packed(), codec().transform(counted())),
        with_codec(packed(), codec().packed().transform(counted())),
        with_codec(maps(), codec().packed()).transform(counted()),
    ];
    for (case, reflector) in reflectors.into_iter().enumerate() {
        let listed = Run::of(reflector).list().await;
        assert_eq!(calls.swap(0, Ordering::Relaxed), 1, "case {case}");
        // Only a packed object is decoded, and so transformed, again when it is read.
        assert_eq!(listed[0].data["k"], "v");
        assert_eq!(calls.swap(0, Ordering::Relaxed), 1, "case {case}");
        assert!(listed[0].view::<Value>().is_err(), "case {case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_transform_of_a_packed_type_is_cached_as_its_result() {
    let server = server_with(&["a"]);
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let reflector = Reflector::new(&server.client(), maps()).transform(move |map: Packed<Map>| {
        counted.fetch_add(1, Ordering::Relaxed);
        map.decode().unwrap()
    });
    let listed = Run::of(reflector).list().await;
    assert_eq!(listed[0].data["k"], "v");
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}
