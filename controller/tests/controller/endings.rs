//! Finalizers, and objects that are gone.

use std::sync::atomic::{AtomicU8, Ordering};

use super::*;

fn finalizers(server: &Server) -> Value {
    server.get("replicasets", "a/one").unwrap()["metadata"]["finalizers"].clone()
}

fn set_finalizers(server: &Server, names: &[&str]) {
    let patch = json!({"metadata": {"finalizers": names}});
    server.patch("replicasets", "a/one", patch).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_comes_before_the_first_reconcile_and_goes_after_a_successful_cleanup() {
    let (server, log) = (Server::new(), Log::default());
    let (calls, cleanups, failures) = (log.clone(), log.clone(), AtomicU8::new(0));
    let controller = Controller::new("c", move |set: Object<Set>, _| {
        calls.push(set.header().finalizers().collect::<Vec<_>>().join(" "));
        async { Ok(Next::Done) }
    });
    let controller = controller.finalizer("x/ours", move |_, _| {
        cleanups.push("cleanup");
        let fails = failures.fetch_add(1, Ordering::Relaxed) < 2;
        async move { if fails { Err("not yet".into()) } else { Ok(()) } }
    });
    let only_new = |event: &kinformer::Event<Set>| matches!(event, kinformer::Event::Added(_));
    start(manager(&server).controller(controller.predicate(only_new))).await;

    // The cache is behind another writer, whose finalizer must survive.
    server.set_watch_delay("replicasets", SECOND);
    create(&server, "replicasets", "a/one");
    sleep(SECOND / 2).await;
    set_finalizers(&server, &["x/theirs"]);
    sleep(10 * SECOND).await;
    assert_eq!(log.take().await, ["x/theirs x/ours"]);

    server.delete("replicasets", "a/one").unwrap();
    sleep(10 * SECOND).await;
    assert_eq!(log.take().await, ["cleanup"; 3]);
    assert_eq!(finalizers(&server), json!(["x/theirs"]));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_shifts_during_a_cleanup_loses_no_other_finalizer() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    set_finalizers(&server, &["x/first", "x/ours", "x/last"]);
    let writer = server.clone();
    let controller = Log::default()
        .controller()
        .finalizer("x/ours", move |_, _| {
            set_finalizers(&writer, &["x/ours", "x/last"]);
            async { Ok(()) }
        });
    start(manager(&server).controller(controller)).await;
    server.delete("replicasets", "a/one").unwrap();
    sleep(MINUTE).await;
    assert_eq!(finalizers(&server), json!(["x/last"]));
}

fn mourning(log: &Log) -> Controller<Set> {
    let (deaths, failures) = (log.clone(), AtomicU8::new(0));
    log.controller().on_deleted(move |set, _| {
        let fails = failures.fetch_add(1, Ordering::Relaxed) == 0;
        deaths.push(format!(
            "{} {}",
            if fails { "failed" } else { "gone" },
            set.key()
        ));
        async move { if fails { Err("not yet".into()) } else { Ok(()) } }
    })
}

#[tokio::test(start_paused = true)]
async fn a_deletion_is_reported_until_that_succeeds_and_before_the_successor_runs() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    start(manager(&server).controller(mourning(&log))).await;
    server.delete("replicasets", "a/one").unwrap();
    create(&server, "replicasets", "a/one");
    sleep(MINUTE).await;
    assert_eq!(
        *log.0.lock(),
        ["a/one", "failed a/one", "gone a/one", "a/one"]
    );
}

#[tokio::test(start_paused = true)]
async fn leaving_the_selector_or_the_namespaces_is_no_deletion() {
    let (server, log) = (Server::new(), Log::default());
    let keys = ["a/deleted", "a/relabelled", "b/released"];
    keys.iter()
        .for_each(|key| _ = create(&server, "replicasets", key));
    ["a", "b"]
        .iter()
        .for_each(|name| changing::label(&server, name, "red"));
    let manager = Manager::new(&server.client(), "test")
        .register_with::<Set>("apps/v1", "ReplicaSet", |all| {
            all.labels("!off".parse().unwrap())
        })
        .namespaces_matching("team=red".parse().unwrap());
    start(manager.controller(mourning(&log))).await;
    assert_eq!(log.take().await, keys);

    let off = json!({"metadata": {"labels": {"off": "yes"}}});
    server.patch("replicasets", "a/relabelled", off).unwrap();
    changing::label(&server, "b", "blue");
    server.delete("replicasets", "a/deleted").unwrap();
    assert_eq!(log.take().await, ["failed a/deleted", "gone a/deleted"]);
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_that_cannot_be_added_is_retried_with_backoff() {
    let unchanged = json!({"metadata": {"name": "one", "namespace": "a"}}).to_string();
    for fault in [
        Fault::status(404),
        Fault::reply(200, "application/json", unchanged),
    ] {
        let (server, log) = (Server::new(), Log::default());
        create(&server, "replicasets", "a/one");
        server.inject(Verb::Patch, fault.times(1000));
        start(
            manager(&server).controller(log.controller().finalizer("x/ours", async |_, _| Ok(()))),
        )
        .await;
        sleep(2 * MINUTE).await;
        assert!((2..=16).contains(&count(&server, Verb::Patch, "")));
        assert!(log.take().await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_has_stopped_fitting_is_still_cleaned_up() {
    let server = Server::new();
    create(&server, "configmaps", "a/one");
    let controller = Controller::new("c", async |_: Object<Map>, _| Ok(Next::Done));
    start(manager(&server).controller(controller.finalizer("x/ours", async |_, _| Ok(())))).await;
    server
        .patch("configmaps", "a/one", json!({"data": {"count": "many"}}))
        .unwrap();
    assert!(server.delete("configmaps", "a/one").unwrap()["metadata"]["finalizers"].is_array());
    sleep(SECOND).await;
    assert!(server.list("configmaps").unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_terminal_error_about_a_deletion_holds_up_no_successor() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    let controller = log
        .controller()
        .on_deleted(async |_, _| Err(kinformer_controller::terminal("no")));
    start(manager(&server).controller(controller)).await;
    server.delete("replicasets", "a/one").unwrap();
    create(&server, "replicasets", "a/one");
    assert_eq!(log.take().await, ["a/one", "a/one"]);
}
