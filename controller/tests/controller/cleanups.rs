//! A finalizer's cleanup runs, or a Warning Event says why it cannot.

use kinformer::predicate::generation_changed;

use super::*;

const OURS: &str = "example.com/ours";

/// A controller that hears only of changes to the spec, and logs its cleanups.
fn cleaning(log: &Log) -> Controller<Set> {
    let log = log.clone();
    let controller = Controller::new("c", async |_: Object<Set>, _| Ok(Next::Done));
    let controller = controller.predicate::<Set>(generation_changed);
    controller.finalizer(OURS, move |set, _| {
        log.push(set.key());
        async { Ok(()) }
    })
}

fn set_metadata(server: &Server, key: &str, metadata: Value) {
    let patch = json!({"metadata": metadata});
    server.patch("replicasets", key, patch).unwrap();
}

fn finalizers(server: &Server, key: &str) -> Value {
    server.get("replicasets", key).unwrap()["metadata"]["finalizers"].clone()
}

/// The reason and the object of each Event, sorted.
async fn warnings(server: &Server) -> Vec<String> {
    sleep(MINUTE).await;
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let events = server.list("events").unwrap().into_iter();
    let mut all = Vec::from_iter(
        events.map(|e| format!("{} {}", text(&e["reason"]), text(&e["regarding"]["name"]))),
    );
    all.sort();
    all
}

fn selecting(server: &Server) -> Manager {
    Manager::new(&server.client(), "test").register_with::<Set>("apps/v1", "ReplicaSet", |all| {
        all.labels("!off".parse().unwrap())
    })
}

#[tokio::test(start_paused = true)]
async fn a_dropped_finalizer_is_put_back_whatever_the_predicate() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    start(manager(&server).controller(cleaning(&log))).await;
    set_metadata(&server, "a/one", json!({"finalizers": null}));
    sleep(SECOND).await;
    assert_eq!(finalizers(&server, "a/one"), json!([OURS]));
    server.delete("replicasets", "a/one").unwrap();
    assert_eq!(log.take().await, ["a/one"]);
    assert_eq!(warnings(&server).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_that_was_dropped_before_any_event_showed_it_is_put_back() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    server.set_watch_delay("replicasets", 60 * MINUTE);
    start(manager(&server).controller(cleaning(&log).read_your_writes(false))).await;
    set_metadata(&server, "a/one", json!({"finalizers": null}));
    server.disrupt_watches(Fault::status(410));
    sleep(MINUTE).await;
    assert_eq!(finalizers(&server, "a/one"), json!([OURS]));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_the_predicate_has_always_refused_gets_no_finalizer() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/theirs");
    start(manager(&server).controller(cleaning(&log).predicate::<Set>(|_| false))).await;
    set_metadata(&server, "a/theirs", json!({"labels": {"poked": "yes"}}));
    sleep(SECOND).await;
    assert_eq!(finalizers(&server, "a/theirs"), Value::Null);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_finalizer_is_put_back_on_an_object_that_has_stopped_fitting() {
    #[derive(Deserialize)]
    struct Strict {
        #[serde(default, rename = "data")]
        _counts: std::collections::BTreeMap<String, u32>,
    }
    let server = Server::new();
    create(&server, "configmaps", "a/one");
    let controller = Controller::new("c", async |_: Object<Strict>, _| Ok(Next::Done));
    let controller = controller.finalizer(OURS, async |_, _| Ok(()));
    start(manager(&server).controller(controller.kind("v1", "ConfigMap"))).await;
    let replace = json!({"metadata": {"finalizers": null}, "data": {"count": "many"}});
    server.patch("configmaps", "a/one", replace).unwrap();
    sleep(SECOND).await;
    let map = server.delete("configmaps", "a/one").unwrap();
    assert_eq!(map["metadata"]["finalizers"], json!([OURS]));
    assert_eq!(warnings(&server).await, ["Undecodable one"]);
    assert!(server.list("configmaps").unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_comes_before_the_finalizer_is_back_gets_a_warning() {
    for is_in_a_gap in [false, true] {
        let (server, log) = (Server::new(), Log::default());
        create(&server, "replicasets", "a/gone");
        create(&server, "replicasets", "a/held");
        start(manager(&server).controller(cleaning(&log))).await;
        server.set_watch_delay("replicasets", 10 * SECOND);
        for (key, left) in [("a/gone", json!([])), ("a/held", json!(["x.io/theirs"]))] {
            set_metadata(&server, key, json!({"finalizers": left}));
            server.delete("replicasets", key).unwrap();
        }
        if is_in_a_gap {
            server.disrupt_watches(Fault::status(410));
        }
        let expected = ["CleanupSkipped gone", "CleanupSkipped held"];
        assert_eq!(warnings(&server).await, expected, "{is_in_a_gap}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_leaves_the_selector_keeps_its_finalizer_and_gets_a_warning() {
    let (server, log, (traced, _guard)) = (Server::new(), Log::default(), Log::traced());
    for key in ["a/deleted", "a/freed", "a/left"] {
        create(&server, "replicasets", key);
    }
    start(selecting(&server).controller(cleaning(&log))).await;
    server.delete("replicasets", "a/deleted").unwrap();
    set_metadata(
        &server,
        "a/freed",
        json!({"labels": {"off": ""}, "finalizers": null}),
    );
    set_metadata(&server, "a/left", json!({"labels": {"off": ""}}));
    assert_eq!(warnings(&server).await, ["FinalizerStranded left"]);
    let [line] = &traced.with("WARN")[..] else {
        panic!("expected one warning");
    };
    assert!(line.contains("key=a/left") && line.contains(OURS), "{line}");

    server.delete("replicasets", "a/left").unwrap();
    assert_eq!(log.take().await, ["a/deleted"]);
    assert_eq!(finalizers(&server, "a/left"), json!([OURS]));
    set_metadata(&server, "a/left", json!({"labels": null}));
    assert_eq!(log.take().await, ["a/left"]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_leaves_the_selector_while_its_cleanup_fails_gets_a_warning() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    let failing = (Log::default().controller()).finalizer(OURS, async |_, _| Err("no".into()));
    start(selecting(&server).controller(failing)).await;
    server.delete("replicasets", "a/one").unwrap();
    set_metadata(&server, "a/one", json!({"labels": {"off": ""}}));
    assert_eq!(warnings(&server).await, ["FinalizerStranded one"]);
}

#[tokio::test(start_paused = true)]
async fn an_object_whose_namespace_leaves_gets_a_warning() {
    let (server, log) = (Server::new(), Log::default());
    changing::label(&server, "a", "red");
    create(&server, "replicasets", "a/one");
    let manager = manager(&server).namespaces_matching("team=red".parse().unwrap());
    start(manager.controller(cleaning(&log))).await;
    changing::label(&server, "a", "blue");
    assert_eq!(warnings(&server).await, ["FinalizerStranded one"]);
}

#[tokio::test(start_paused = true)]
async fn removing_the_finalizer_of_a_failing_cleanup_gets_a_warning_that_others_cannot_crowd_out() {
    for left in [json!([]), json!(["x.io/theirs"])] {
        let server = Server::new();
        create(&server, "replicasets", "a/one");
        let failing = Log::default()
            .controller()
            .finalizer(OURS, async |set, context| {
                (0..30).for_each(|n| context.warning(&set, &format!("Own{n}"), ""));
                Err("no".into())
            });
        set_metadata(&server, "a/one", json!({"finalizers": left}));
        start(manager(&server).controller(failing)).await;
        server.delete("replicasets", "a/one").unwrap();
        sleep(SECOND).await;
        set_metadata(&server, "a/one", json!({"finalizers": left}));
        assert_eq!(warnings(&server).await[0], "CleanupSkipped one");
    }
}

#[tokio::test(start_paused = true)]
async fn a_loss_is_reported_although_no_event_has_shown_the_finalizer() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/gone");
    create(&server, "replicasets", "a/left");
    server.set_watch_delay("replicasets", 60 * MINUTE);
    start(selecting(&server).controller(cleaning(&log).read_your_writes(false))).await;
    set_metadata(&server, "a/left", json!({"labels": {"off": ""}}));
    set_metadata(&server, "a/gone", json!({"finalizers": null}));
    server.delete("replicasets", "a/gone").unwrap();
    server.disrupt_watches(Fault::status(410));
    let expected = ["CleanupSkipped gone", "FinalizerStranded left"];
    assert_eq!(warnings(&server).await, expected);
}

#[tokio::test(start_paused = true)]
async fn a_late_watch_raises_no_false_alarm() {
    let (server, log) = (Server::new(), Log::default());
    for namespace in ["a", "b"] {
        changing::label(&server, namespace, "red");
        create(&server, "replicasets", &format!("{namespace}/one"));
    }
    let manager = selecting(&server).namespaces_matching("team=red".parse().unwrap());
    start(manager.controller(cleaning(&log))).await;
    server.set_watch_delay("replicasets", 2 * SECOND);
    server.delete("namespaces", "a").unwrap();
    set_metadata(&server, "b/one", json!({"labels": {"off": ""}}));
    sleep(SECOND).await;
    set_metadata(&server, "b/one", json!({"labels": null}));
    assert_eq!(warnings(&server).await, [""; 0]);
    assert_eq!(log.take().await, ["a/one"]);
}

#[tokio::test(start_paused = true)]
async fn a_cleanup_does_not_run_again_because_the_list_of_finalizers_has_shifted() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    set_metadata(&server, "a/one", json!({"finalizers": ["x.io/theirs"]}));
    start(manager(&server).controller(cleaning(&log))).await;
    server.set_watch_delay("replicasets", 3 * SECOND);
    server.delete("replicasets", "a/one").unwrap();
    sleep(2 * SECOND).await;
    set_metadata(&server, "a/one", json!({"finalizers": [OURS]}));
    sleep(MINUTE).await;
    assert_eq!(log.take().await, ["a/one"]);
    assert!(server.list("replicasets").unwrap().is_empty());
}
