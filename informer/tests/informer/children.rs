//! Sharding children by the uid of their controller.

use std::sync::LazyLock;

use kinformer::reflector::Fallback;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::Encoding;
use kinformer_testkit::Quirk;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn shard(index: u32) -> ShardSelector {
    ShardSelector::nth(ShardField::Uid, index, 2).unwrap()
}

/// The metadata of the Secrets that own the children. Uids come from the server's seed, so every
/// new server gives them the same.
static OWNERS: LazyLock<Vec<Value>> = LazyLock::new(|| create_owners(&Server::new()));

fn create_owners(server: &Server) -> Vec<Value> {
    let secret = |n| json!({"metadata": {"namespace": "a", "name": format!("owner-{n}")}});
    let create = |n| server.create("secrets", secret(n)).unwrap()["metadata"].take();
    (0..8).map(create).collect()
}

/// The uid of the `nth` owner that falls in a shard.
fn uid_in(index: u32, nth: usize) -> String {
    let uids = OWNERS.iter().map(|owner| owner["uid"].as_str().unwrap());
    let mut uids = uids.filter(|uid| shard(index).matches("", uid));
    uids.nth(nth).unwrap().into()
}

fn owner(uid: &str, is_controller: bool) -> Value {
    let name = &OWNERS.iter().find(|owner| owner["uid"] == uid).unwrap()["name"];
    json!({"apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid, "controller": is_controller})
}

/// Owners whose controller is in a shard.
fn controller_in(index: u32) -> Value {
    json!([owner(&uid_in(index, 0), true)])
}

fn child(name: &str, owners: Value) -> Value {
    json!({"metadata": {"namespace": "a", "name": name, "ownerReferences": owners}})
}

fn set_owners(server: &Server, name: &str, owners: Value) {
    let patch = json!({"metadata": {"ownerReferences": owners}});
    server.patch(MAPS, &format!("a/{name}"), patch).unwrap();
}

fn server_with<const N: usize>(children: [(&str, Value); N]) -> Server {
    // The reflector's jitter comes from this thread's generator.
    fastrand::seed(1);
    let server = Server::new();
    assert_eq!(create_owners(&server), *OWNERS);
    for (name, owners) in children {
        server.create(MAPS, child(name, owners)).unwrap();
    }
    server
}

fn ours() -> Query {
    maps().shard(shard(0)).shard_by_controller()
}

/// Each encoding, through a watch-list and a list, in each form that a cache can take.
fn queries() -> Vec<(Query, Encoding)> {
    let mut queries = Vec::new();
    for encoding in [Encoding::Json, Encoding::Protobuf] {
        for query in [ours(), ours().packed(), ours().metadata_only()] {
            let query = query.encoding(encoding);
            queries.push((query.clone().without_watch_list(), encoding));
            queries.push((query, encoding));
        }
    }
    queries
}

fn names(informer: &Informer<Value>) -> Vec<String> {
    let objects = informer.store().list();
    let mut names: Vec<_> = objects.iter().map(|o| o.key().name().into()).collect();
    names.sort();
    names
}

/// Checks that the first list is still the only one, and that nothing has called for an audit.
async fn assert_no_doubt(server: &Server, informer: &Informer<Value>) {
    sleep(MINUTE / 2).await;
    let stats = informer.stats();
    let reflector = &stats.reflectors[0];
    let counts = (reflector.lists, reflector.audits, reflector.errors);
    assert_eq!(counts, (1, 0, 0), "{stats:?}");
    let version = stats.resource_version.unwrap();
    assert_eq!(version.as_str(), server.resource_version().to_string());
}

#[tokio::test(start_paused = true)]
async fn only_the_children_of_controllers_in_the_shard_are_cached() {
    for (query, encoding) in queries() {
        let server = server_with([]);
        // A server that got the selector would filter by the children's own uids.
        server.set_sharding(true);
        let (inside, outside) = (uid_in(0, 0), uid_in(1, 0));
        let create_all = |prefix: &str| {
            for n in 0..8 {
                for (name, owners) in [
                    (
                        "ours",
                        json!([owner(&outside, false), owner(&inside, true)]),
                    ),
                    (
                        "theirs",
                        json!([owner(&inside, false), owner(&outside, true)]),
                    ),
                    ("uncontrolled", json!([owner(&inside, false)])),
                    ("orphan", Value::Null),
                ] {
                    let name = format!("{prefix}-{name}-{n}");
                    server.create(MAPS, child(&name, owners)).unwrap();
                }
            }
        };
        let expected = |prefix: &str| Vec::from_iter((0..8).map(|n| format!("{prefix}-ours-{n}")));

        create_all("listed");
        let informer = synced(&server, query.clone()).await;
        assert_eq!(names(&informer), expected("listed"), "{query:?}");
        create_all("watched");
        assert_no_doubt(&server, &informer).await;
        let both = [expected("listed"), expected("watched")].concat();
        assert_eq!(names(&informer), both, "{query:?}");

        let stats = &informer.stats().reflectors[0];
        assert_eq!(
            (stats.encoding, &*stats.fallbacks),
            (Some(encoding), &[][..])
        );
        assert!(informer.audit().await.unwrap().is_clean(), "{query:?}");
        let requests = server.requests();
        assert!(requests.iter().all(|r| r.param("shardSelector").is_none()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_follows_its_controller_into_and_out_of_the_shard_without_a_doubt() {
    for (query, _) in queries() {
        let server = server_with([("x", Value::Null)]);
        let informer = synced(&server, query.clone()).await;
        let mut events = informer.subscribe();
        assert_eq!(drain(&mut events).await, ["synced"]);

        for (owners, expected) in [
            (controller_in(0), &["+a/x"][..]),
            (json!([owner(&uid_in(0, 1), true)]), &["~a/x"]),
            (Value::Null, &["-a/x"]),
            (controller_in(1), &[]),
            (controller_in(0), &["+a/x"]),
            (controller_in(1), &["-a/x"]),
            (controller_in(0), &["+a/x"]),
            (json!([owner(&uid_in(0, 0), false)]), &["-a/x"]),
        ] {
            set_owners(&server, "x", owners.clone());
            assert_eq!(drain(&mut events).await, expected, "{owners} in {query:?}");
            assert_no_doubt(&server, &informer).await;
        }
        server.delete(MAPS, "a/x").unwrap();
        assert_no_doubt(&server, &informer).await;
        assert!(drain(&mut events).await.is_empty() && informer.store().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_leaves_during_a_watch_list_is_not_in_the_list() {
    let event = |kind: &str, name: &str, owners: Value, version: &str| {
        let mut object = child(name, owners);
        object["metadata"]["uid"] = name.into();
        object["metadata"]["resourceVersion"] = version.into();
        format!("{}\n", json!({"type": kind, "object": object}))
    };
    let end = json!({"type": "BOOKMARK", "object": {"metadata": {
        "resourceVersion": "4", "annotations": {"k8s.io/initial-events-end": "true"},
    }}});
    let body = [
        event("ADDED", "leaves", controller_in(0), "1"),
        event("ADDED", "joins", controller_in(1), "2"),
        event("MODIFIED", "leaves", controller_in(1), "3"),
        event("MODIFIED", "joins", controller_in(0), "4"),
        format!("{end}\n"),
    ];
    let server = server_with([]);
    let reply = Fault::reply(200, "application/json", body.concat());
    server.inject(Verb::Watch, reply);
    server.inject(Verb::Watch, Fault::hang());
    server.inject(Verb::List, Fault::hang());
    assert_eq!(names(&synced(&server, ours()).await), ["joins"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_without_a_list_after_an_adoption_or_a_departure() {
    for (from, to) in [(1, 0), (0, 1)] {
        let server = server_with([("x", controller_in(from)), ("y", controller_in(0))]);
        let informer = synced(&server, ours()).await;
        set_owners(&server, "x", controller_in(to));
        sleep(SECOND).await;
        server.disrupt_watches(Fault::reset_after(0));
        set_owners(&server, "y", Value::Null);
        sleep(MINUTE).await;

        assert_eq!(names(&informer), ["x"][to as usize..]);
        let stats = &informer.stats().reflectors[0];
        assert_eq!((stats.lists, stats.drifted, stats.in_doubt), (1, 0, false));
    }
}

#[tokio::test(start_paused = true)]
async fn an_audit_repairs_a_lost_adoption_and_a_lost_departure() {
    let server = server_with([("joins", Value::Null), ("leaves", controller_in(0))]);
    let informer = synced(&server, ours()).await;
    server.disrupt_watches(Fault::lose_events(2));
    set_owners(&server, "joins", controller_in(0));
    set_owners(&server, "leaves", controller_in(1));

    let audit = informer.audit().await.unwrap();
    assert_eq!((audit.missing.len(), audit.extra.len()), (1, 1));
    assert_eq!(names(&informer), ["joins"]);
}

#[tokio::test(start_paused = true)]
async fn a_departure_that_a_proxy_holds_back_is_noticed() {
    let server = server_with([("x", controller_in(0))]);
    server.set_quirk(Quirk::BuffersWatches, true);
    let informer = synced(&server, ours().without_watch_list()).await;
    sleep(SECOND).await;
    set_owners(&server, "x", Value::Null);
    sleep(3 * MINUTE).await;
    assert!(informer.store().is_empty());
    let stats = &informer.stats().reflectors[0];
    assert!(stats.fallbacks.contains(&Fallback::ShortWatches));
}

#[tokio::test(start_paused = true)]
async fn a_new_shard_releases_the_children_of_the_old_one() {
    let server = server_with([("x", controller_in(0)), ("y", controller_in(1))]);
    let informer = synced(&server, ours()).await;
    let (scope, mut events) = (informer.scope(), informer.subscribe_with_notices());
    drain(&mut events).await;
    let x = informer.store().get("a/x").unwrap();
    assert!(scope.query().shard_holds(x.header()));

    let syncing = scope.set_shard(shard(1));
    assert!(!scope.query().shard_holds(x.header()));
    syncing.await.unwrap();
    let mut seen = drain(&mut events).await;
    seen.sort();
    assert_eq!(seen, ["+a/y", "released a/x", "relisted", "scope synced"]);
}

#[tokio::test(start_paused = true)]
async fn without_a_shard_a_change_to_an_unknown_object_still_raises_a_doubt() {
    let server = server_with([]);
    let informer = synced(&server, maps().shard_by_controller()).await;
    server.disrupt_watches(Fault::lose_events(2));
    create(&server, "a/lost");
    create(&server, "a/x");
    set_owners(&server, "x", controller_in(0));
    sleep(MINUTE / 2).await;
    assert_eq!(names(&informer), ["lost", "x"]);
}

#[test]
fn a_childs_own_uid_does_not_put_it_out_of_scope() {
    let query = ours().namespace("a");
    assert!(query.covers("a/x", &uid_in(0, 0)) && query.covers("a/x", &uid_in(1, 0)));
    assert!(!query.covers("b/x", &uid_in(0, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_shard_by_namespace_has_all_the_children_of_its_namespaces() {
    let server = server_with([("x", controller_in(0)), ("y", controller_in(1))]);
    for index in 0..2 {
        let shard = ShardSelector::nth(ShardField::Namespace, index, 2).unwrap();
        let expected: &[&str] = if shard.matches("a", "") {
            &["x", "y"]
        } else {
            &[]
        };
        let informer = synced(&server, maps().shard(shard).shard_by_controller()).await;
        assert_eq!(names(&informer), expected);
    }
}
