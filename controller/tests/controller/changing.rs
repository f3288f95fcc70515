//! Namespaces, kinds and controllers that come and go while a manager runs.

use std::sync::atomic::{AtomicBool, Ordering};

use kinformer::client::KindEvent;
use kinformer::watch::Key;
use kinformer::{Event, Metadata};
use kinformer_testkit::until;

use super::*;

#[expect(dead_code, reason = "its main needs a cluster")]
#[path = "../../examples/policy.rs"]
pub(crate) mod policy;

const DEFINITIONS: &str = "customresourcedefinitions";
/// A kind has gone once two answers of discovery lack it.
const DISCOVERY: Duration = Duration::from_secs(25);

#[derive(Debug, Deserialize)]
struct Flock {}

fn install(server: &Server) {
    let definition = serde_saphyr::from_str(include_str!("../../examples/flock/crd.yaml"));
    server.create(DEFINITIONS, definition.unwrap()).unwrap();
}

fn uninstall(server: &Server) {
    server.delete(DEFINITIONS, "flocks.example.com").unwrap();
}

pub(crate) fn label(server: &Server, namespace: &str, team: &str) {
    let object = json!({"metadata": {"name": namespace, "labels": {"team": team}}});
    (server.create("namespaces", object.clone()))
        .or_else(|_| server.update("namespaces", object))
        .unwrap();
}

fn child(server: &Server, key: &str, owner: &Value, count: &str) {
    let (namespace, name) = key.split_once('/').unwrap();
    let (uid, owner) = (&owner["metadata"]["uid"], &owner["metadata"]["name"]);
    let owners = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": uid, "controller": true}]);
    let metadata = json!({"namespace": namespace, "name": name, "ownerReferences": owners});
    let object = json!({"metadata": metadata, "data": {"count": count}});
    (server.create("configmaps", object.clone()))
        .or_else(|_| server.update("configmaps", object))
        .unwrap();
}

/// Logs each owner with its number of children, or with the kind of error that reading them gave.
fn counting(log: &Log) -> Controller<Set> {
    let log = log.clone();
    let count = move |set: Object<Set>, context: Context| {
        let log = log.clone();
        async move {
            let children = context.owned::<Map>(&set).await;
            log.push(format!(
                "{} {:?}",
                set.key(),
                children.map(|c| c.len()).map_err(|e| e.kind())
            ));
            Ok(Next::Done)
        }
    };
    Controller::new("count", count).owns::<Map>()
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_leaves_is_forgotten_and_one_that_is_late_holds_up_no_other() {
    let (server, log) = (Server::new(), Log::default());
    for namespace in ["a", "b", "c"] {
        let owner = create(&server, "replicasets", &format!("{namespace}/owner"));
        child(&server, &format!("{namespace}/child"), &owner, "1");
    }
    label(&server, "a", "red");
    let manager = manager(&server).namespaces_matching("team=red".parse().unwrap());
    start(manager.controller(counting(&log))).await;
    assert_eq!(log.take().await, ["a/owner Ok(1)"]);

    server.inject(
        Verb::Watch,
        Fault::status(429).retry_after(30).on("configmaps"),
    );
    label(&server, "b", "red");
    assert_eq!(log.take().await, [""; 0], "it ran without its children");
    label(&server, "c", "red");
    label(&server, "a", "blue");
    let mut seen = log.take().await;
    seen.dedup();
    assert_eq!(seen, ["c/owner Ok(1)"]);
    sleep(30 * SECOND).await;
    let mut seen = log.take().await;
    seen.dedup();
    assert_eq!(
        (seen, server.open_watches()),
        (vec!["b/owner Ok(1)".into()], 5)
    );
}

#[tokio::test(start_paused = true)]
async fn a_read_outside_the_matching_namespaces_is_no_absence() {
    let server = Server::new();
    label(&server, "a", "red");
    let context = context(manager(&server).namespaces_matching("team=red".parse().unwrap())).await;
    assert!(context.get::<Map>("a/none").await.unwrap().is_none());
    assert_eq!(
        context.get::<Map>("b/any").await.unwrap_err().kind(),
        ErrorKind::OutOfScope
    );
    forbid(&server, "configmaps");
    label(&server, "b", "red");
    sleep(SECOND).await;
    let error = context.get::<Map>("b/any").await.unwrap_err();
    assert!(error.to_string().contains("403"), "{error}");
    assert!(context.get::<Map>("a/none").await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn an_optional_controller_and_an_optional_watch_run_while_their_crd_is_served() {
    let (server, sets, flocks) = (Server::new(), Log::default(), Log::default());
    create(&server, "replicasets", "a/geese");
    create(&server, "replicasets", "a/plain");
    let log = flocks.clone();
    let optional = Controller::new("flocks", move |flock: Object<Flock>, _| {
        log.push(flock.key());
        async { Ok(Next::Done) }
    });
    let watching = (sets.controller())
        .watches::<Flock>(|flock, _| vec![flock.key().clone()])
        .optional_watch::<Flock>();
    let manager = manager(&server).register::<Flock>("example.com/v1", "Flock");
    start(manager.controller(optional.optional()).controller(watching)).await;
    assert_eq!(sets.take().await, ["a/geese", "a/plain"]);
    sleep(10 * MINUTE).await;

    for _ in 0..2 {
        install(&server);
        create(&server, "flocks", "a/geese");
        sleep(DISCOVERY).await;
        assert_eq!(flocks.take().await, ["a/geese"]);
        assert_eq!(sets.take().await, ["a/geese", "a/plain"]);
        assert_eq!(count(&server, Verb::Watch, "flocks"), 1);
        uninstall(&server);
        sleep(DISCOVERY).await;
        // One hears of its flock's deletion, and both of the kind's.
        assert_eq!(sets.take().await, ["a/geese", "a/geese", "a/plain"]);
        server.clear_requests();
        sleep(5 * MINUTE).await;
        assert!(
            server
                .requests()
                .iter()
                .all(|r| r.resource() != "flocks.example.com")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_reconcile_can_read_an_optional_kind_that_is_served() {
    let (server, log) = (Server::new(), Log::default());
    install(&server);
    create(&server, "replicasets", "a/geese");
    let calls = log.clone();
    let controller = Controller::new("c", move |_: Object<Set>, context: Context| {
        let calls = calls.clone();
        async move {
            let flock = context.get::<Flock>("a/geese").await;
            calls.push(format!("{:?}", flock.map_err(|e| e.kind())));
            Ok(Next::Done)
        }
    });
    let controller = controller.owns::<Flock>().optional_watch::<Flock>();
    let manager = manager(&server).register::<Flock>("example.com/v1", "Flock");
    start(manager.controller(controller)).await;
    assert_eq!(log.take().await, ["Ok(None)"]);
}

#[tokio::test(start_paused = true)]
async fn controllers_start_and_stop_for_kinds_chosen_at_run_time() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "secrets", "a/one");
    create(&server, "services", "a/one");
    let context = context(manager(&server)).await;
    let controller = |kind: &'static str| {
        let log = log.clone();
        let reconcile = move |object: Object<Value>, context: Context| {
            let log = log.clone();
            async move {
                let same = context.get::<Value>(object.key()).await?.unwrap();
                let others = context
                    .with_kind::<Value>("v1", "Pod")
                    .list::<Value>()
                    .await?;
                sleep(5 * SECOND).await;
                log.push(format!(
                    "{} {}",
                    same["kind"].as_str().unwrap(),
                    others.len()
                ));
                Ok(Next::Done)
            }
        };
        Controller::new(kind, reconcile).kind("v1", kind)
    };
    let [secrets, services] =
        ["Secret", "Service"].map(|kind| context.start(controller(kind)).unwrap());
    assert_eq!(
        context.start(controller("Secret")).unwrap_err().kind(),
        ErrorKind::Config
    );
    sleep(SECOND).await;
    assert_eq!(server.open_watches(), 3);

    // A successor waits for the reconcile that its predecessor still runs.
    drop(secrets);
    let secrets = context.start(controller("Secret")).unwrap();
    services.stop().await.unwrap();
    assert_eq!(log.take().await, ["Secret 0", "Service 0"]);
    secrets.stop().await.unwrap();
    assert_eq!(
        (log.take().await, server.open_watches()),
        (vec!["Secret 0".into()], 0)
    );

    let broken = log
        .controller()
        .predicate::<Set>(|_: &Event<Set>| panic!("on purpose"));
    create(&server, "replicasets", "a/one");
    assert_eq!(
        context.start(broken).unwrap().failure().await.kind(),
        ErrorKind::Task
    );
    assert!(context.list::<Map>().await.is_ok(), "the manager runs on");
}

#[tokio::test(start_paused = true)]
async fn one_type_can_be_owned_and_watched_as_several_kinds() {
    let (server, log) = (Server::new(), Log::default());
    let owner = create(&server, "replicasets", "a/one");
    let controller = (log.controller())
        .owns_kind::<Metadata>("v1", "ConfigMap")
        .watches_kind::<Metadata>("v1", "Secret", |secret, _| vec![secret.key().clone()]);
    start(manager(&server).controller(controller)).await;
    log.take().await;
    child(&server, "a/child", &owner, "1");
    assert_eq!(log.take().await, ["a/one"]);
    create(&server, "secrets", "a/one");
    assert_eq!(log.take().await, ["a/one"]);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_a_task_has_kept_stays_current_after_the_task() {
    let server = Server::new();
    let store = context(manager(&server))
        .await
        .store::<Map>()
        .await
        .unwrap();
    create(&server, "configmaps", "a/one");
    sleep(SECOND).await;
    assert_eq!(store.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_owner_runs_at_once_when_a_child_turns_bad_or_a_bad_one_goes() {
    let (server, log) = (Server::new(), Log::default());
    let owner = create(&server, "replicasets", "a/one");
    child(&server, "a/good", &owner, "1");
    start(manager(&server).controller(counting(&log))).await;
    log.take().await;
    for name in ["a/good", "a/born-bad"] {
        child(&server, name, &owner, "many");
        assert_eq!(log.take().await, ["a/one Err(Undecodable)"]);
        server.delete("configmaps", name).unwrap();
        assert_eq!(log.take().await, ["a/one Ok(0)"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_wakes_the_owners_that_wrote_or_all_if_writes_are_not_recorded() {
    for (is_recorded, woken) in [(true, &["a/writer"][..]), (false, &["a/idle", "a/writer"])] {
        let (server, log) = (Server::new(), Log::default());
        let (calls, has_written) = (log.clone(), Arc::new(AtomicBool::new(false)));
        let controller = Controller::new("c", move |set: Object<Set>, context: Context| {
            calls.push(set.key());
            let writes = set.key().name() == "writer" && !has_written.swap(true, Ordering::Relaxed);
            async move {
                if writes {
                    let child = json!({"metadata": {"name": "child"}});
                    context.api::<Map>().await?.create(&child).await?;
                }
                Ok(Next::Done)
            }
        });
        start(manager(&server).controller(controller.owns::<Map>().read_your_writes(is_recorded)))
            .await;
        server.set_watch_delay("configmaps", 60 * MINUTE);
        create(&server, "replicasets", "a/idle");
        create(&server, "replicasets", "a/writer");
        assert_eq!(log.take().await.len(), 2);

        server.delete("configmaps", "a/child").unwrap();
        server.disrupt_watches(Fault::status(410).on("configmaps"));
        assert_eq!(log.take().await, woken);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mapping_function_that_is_stuck_leaves_a_bounded_backlog() {
    let (server, log) = (Server::new(), Log::default());
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = Mutex::new(released);
    let stuck = log.controller().watches::<Map>(move |_, _| {
        tokio::task::block_in_place(|| _ = released.lock().recv());
        Vec::<Key>::new()
    });
    create(&server, "configmaps", "a/busy");
    create(&server, "replicasets", "a/idle");
    let address = probes::serve(manager(&server).controller(stuck)).await;
    probes::answer_with(address, "/readyz", &["200 OK"]).await;
    for count in 0..6000 {
        server
            .patch(
                "configmaps",
                "a/busy",
                json!({"data": {"count": count.to_string()}}),
            )
            .unwrap();
    }
    let labels = r#"{name="test",group="",version="v1",resource="configmaps"}"#;
    let version = format!(
        "informer_store_resource_version{labels} {}\n",
        server.resource_version()
    );
    let text = probes::answer_with(address, "/metrics", &[&version]).await;
    let lag = text
        .split(&format!("informer_subscriber_lag_events{labels} "))
        .nth(1)
        .unwrap();
    assert!(
        lag.lines().next().unwrap().parse::<usize>().unwrap() < 4200,
        "{lag}"
    );
    until("it has run", async || !log.with("a/idle").is_empty()).await;
    assert_eq!(log.take_now(), ["a/idle"]);
    drop(release);
    // It may have read an object whose events were merged away.
    until("it runs again", async || log.take_now() == ["a/idle"]).await;
}

#[tokio::test(start_paused = true)]
async fn discovery_tells_of_kinds_and_is_not_fooled_by_one_bad_answer() {
    let server = Server::new();
    let mut kinds = server.client().follow_discovery(10 * SECOND);
    while kinds.next().await.unwrap() != KindEvent::Synced {}
    install(&server);
    let KindEvent::Added(flocks) = kinds.next().await.unwrap() else {
        panic!("a kind was added");
    };
    uninstall(&server);
    assert!(
        tokio::time::timeout(11 * SECOND, kinds.next())
            .await
            .is_err()
    );
    install(&server);
    assert!(tokio::time::timeout(MINUTE, kinds.next()).await.is_err());

    uninstall(&server);
    server.inject(Verb::Discovery, Fault::status(503));
    assert!(kinds.next().await.is_err());
    assert_eq!(kinds.next().await.unwrap(), KindEvent::Removed(flocks));
}

#[tokio::test(start_paused = true)]
async fn discovery_is_asked_less_often_while_it_fails() {
    let server = Server::new();
    server.inject(Verb::Discovery, Fault::status(503).times(usize::MAX));
    let mut kinds = server.client().follow_discovery(10 * SECOND);
    let mut pauses = Vec::new();
    for _ in 0..6 {
        let start = tokio::time::Instant::now();
        kinds.next().await.unwrap_err();
        pauses.push(start.elapsed().as_secs());
    }
    assert_eq!(pauses, [0, 10, 20, 40, 70, 70]);

    server.clear_faults();
    while kinds.next().await.unwrap() != KindEvent::Synced {}
    install(&server);
    let added = tokio::time::timeout(11 * SECOND, kinds.next()).await;
    assert!(matches!(added, Ok(Ok(KindEvent::Added(_)))), "{added:?}");
}

#[tokio::test(start_paused = true)]
async fn the_policy_example_checks_every_kind_in_the_matching_namespaces() {
    let server = Server::new();
    label(&server, "a", "red");
    for key in ["a/checked", "b/ignored"] {
        create(&server, "secrets", key);
    }
    start(policy::manager(
        &server.client(),
        "team=red".parse().unwrap(),
    ))
    .await;
    install(&server);
    create(&server, "flocks", "a/geese");
    sleep(DISCOVERY).await;
    let events = server.list("events").unwrap();
    let mut regarding: Vec<_> = events
        .iter()
        .map(|e| e["regarding"]["kind"].as_str().unwrap())
        .collect();
    regarding.sort();
    assert_eq!(regarding, ["Flock", "Secret"]);
    let of_namespaces = server
        .requests()
        .into_iter()
        .filter(|r| r.resource() == "namespaces");
    assert_eq!(of_namespaces.count(), 1);
}
