//! What makes a controller call its function.

use kinformer::predicate::generation_changed;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::Key;
use tokio::time::Instant;

use super::*;

fn owner(server: &Server, api_version: &str, key: &str) -> Value {
    let mut reference = controlled_by(&server.get("replicasets", key).unwrap());
    reference["apiVersion"] = api_version.into();
    json!([reference])
}

#[tokio::test(start_paused = true)]
async fn a_child_wakes_its_old_and_its_new_controller_and_no_namesake() {
    let (server, log) = (Server::new(), Log::default());
    for key in ["a/one", "a/two", "b/one"] {
        create(&server, "replicasets", key);
    }
    create(&server, "configmaps", "a/child");
    start(manager(&server).controller(log.controller().owns::<Map>())).await;
    assert_eq!(log.take().await, ["a/one", "a/two", "b/one"]);

    for (owners, woken) in [
        (owner(&server, "example.com/v1", "a/one"), &[][..]),
        (owner(&server, "apps/v1beta2", "a/one"), &["a/one"]),
        (owner(&server, "apps/v1", "a/two"), &["a/one", "a/two"]),
    ] {
        let patch = json!({"metadata": {"ownerReferences": owners}});
        server.patch("configmaps", "a/child", patch).unwrap();
        assert_eq!(log.take().await, woken);
    }
    server.delete("configmaps", "a/child").unwrap();
    server.delete("replicasets", "a/one").unwrap();
    assert_eq!(log.take().await, ["a/two"]);
}

#[tokio::test(start_paused = true)]
async fn an_object_is_woken_by_what_it_names_now() {
    let (server, log) = (Server::new(), Log::default());
    let named = |set: &Object<Set>| {
        Vec::from_iter(
            set.header()
                .labels()
                .get("map")
                .map(|name| Key::new("a", name)),
        )
    };
    start(manager(&server).controller(log.controller().references::<Map>(named))).await;
    create(&server, "replicasets", "a/idle");
    create(&server, "replicasets", "a/one");
    for (name, created, woken) in [("x", "a/x", &["a/one"][..]), ("y", "a/z", &[])] {
        let patch = json!({"metadata": {"labels": {"map": name}}});
        server.patch("replicasets", "a/one", patch).unwrap();
        log.take().await;
        create(&server, "configmaps", created);
        assert_eq!(log.take().await, woken);
    }
    server.delete("configmaps", "a/x").unwrap();
    assert!(log.take().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn mappings_filters_and_resyncs_decide_what_is_queued() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    let controller = (log.controller())
        .watches::<Map>(|map, _| vec![Key::new("a", map.key().name())])
        .predicate::<Set>(generation_changed)
        .resync(10 * MINUTE);
    start(manager(&server).controller(controller)).await;
    assert_eq!(log.take().await, ["a/one"]);

    let patch = |patch| server.patch("replicasets", "a/one", patch).unwrap();
    patch(json!({"status": {"replicas": 1}}));
    assert!(log.take().await.is_empty());
    patch(json!({"spec": {"replicas": 1}}));
    assert_eq!(log.take().await, ["a/one"]);
    create(&server, "configmaps", "b/one");
    assert_eq!(log.take().await, ["a/one"]);
    sleep(10 * MINUTE).await;
    assert_eq!(log.take().await, ["a/one"]);
}

#[tokio::test(start_paused = true)]
async fn errors_and_panics_back_off_for_their_key_alone() {
    let (server, log, started) = (Server::new(), Log::default(), Instant::now());
    for key in ["a/fails", "a/panics", "a/returns"] {
        create(&server, "replicasets", key);
    }
    let calls = log.clone();
    let controller = Controller::new("c", move |set: Object<Set>, _| {
        let seconds = started.elapsed().as_secs();
        calls.push(format!("{} {seconds}", set.key().name()));
        async move {
            match set.key().name() {
                "fails" => Err("no".into()),
                "panics" => panic!("on purpose"),
                _ => Ok(Next::After(4 * SECOND)),
            }
        }
    });
    start(manager(&server).controller(controller.backoff(SECOND, MINUTE))).await;
    sleep(3 * SECOND).await;
    let expected = "fails 0,fails 1,fails 3,panics 0,panics 1,panics 3,returns 0,returns 4";
    assert_eq!(log.take().await.join(","), expected);
}

#[tokio::test(start_paused = true)]
async fn workers_run_side_by_side_and_shards_share_the_keys_out() {
    let (server, log) = (Server::new(), Log::default());
    let keys: Vec<_> = (10..30).map(|n| format!("a/{n}")).collect();
    keys.iter()
        .for_each(|key| drop(create(&server, "replicasets", key)));
    for index in 0..2 {
        let shard = ShardSelector::nth(ShardField::Uid, index, 2).unwrap();
        start(manager(&server).controller(log.controller().shard(shard))).await;
    }
    assert_eq!(log.take().await, keys);

    let calls = log.clone();
    let stuck = Controller::new("stuck", move |set: Object<Set>, _| {
        calls.push(set.key());
        pending()
    });
    start(manager(&server).controller(stuck.workers(3))).await;
    assert_eq!(log.take().await.len(), 3);
}
