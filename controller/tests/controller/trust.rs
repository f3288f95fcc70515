//! A manager acts on no cache that cannot be trusted, and halts no more than it must.

use kinformer_testkit::until;

use super::load::makers;
use super::*;

fn children(server: &Server) -> usize {
    server.list("configmaps").unwrap().len()
}

/// Makes the owner reconcile again.
fn touch(server: &Server, key: &str) {
    let patch = json!({"metadata": {"labels": {"at": server.resource_version()}}});
    server.patch("replicasets", key, patch).unwrap();
}

#[tokio::test(start_paused = true)]
async fn less_trust_in_a_late_cache_makes_no_second_child() {
    let (server, manager) = makers(0, |controller| controller);
    start(manager).await;
    server.set_watch_delay("configmaps", 2 * MINUTE);
    create(&server, "replicasets", "a/one");
    sleep(SECOND).await;
    server.inject(Verb::List, Fault::status(429).on("configmaps").times(2));
    server.disrupt_watches(Fault::reset_after(0).on("configmaps"));
    for _ in 0..60 {
        touch(&server, "a/one");
        sleep(10 * SECOND).await;
    }
    assert_eq!(children(&server), 1);
}

#[tokio::test(start_paused = true)]
async fn a_version_that_a_restore_has_lost_vouches_for_no_child() {
    let (server, manager) = makers(0, |controller| controller);
    let backup = server.backup();
    (0..50).for_each(|n| _ = create(&server, "secrets", &format!("a/{n}")));
    start(manager).await;
    for verb in [Verb::List, Verb::Watch] {
        server.inject(verb, Fault::status(429).retry_after(60).on("configmaps"));
    }
    server.restore(&backup);
    sleep(5 * SECOND).await;
    create(&server, "replicasets", "a/one");
    for _ in 0..40 {
        sleep(5 * SECOND).await;
        touch(&server, "a/one");
    }
    assert_eq!(children(&server), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_fails_for_an_hour_makes_no_second_child() {
    let (server, manager) = makers(0, |controller| controller);
    start(manager).await;
    for verb in [Verb::List, Verb::Watch] {
        server.inject(verb, Fault::status(500).on("configmaps").times(usize::MAX));
    }
    server.disrupt_watches(Fault::reset_after(0).on("configmaps"));
    create(&server, "replicasets", "a/one");
    for _ in 0..60 {
        sleep(MINUTE).await;
        touch(&server, "a/one");
    }
    assert_eq!(children(&server), 1);
}

#[tokio::test(start_paused = true)]
async fn keys_behind_a_refused_cache_fail_with_its_cause_and_hold_up_no_other() {
    let (server, (traced, _guard), log) = (Server::new(), Log::traced(), Log::default());
    let calls = log.clone();
    let controller = Controller::new("c", move |set: Object<Set>, context: Context| {
        let calls = calls.clone();
        async move {
            if set.key().name() != "free" {
                let child = json!({"metadata": {"generateName": "child-"}});
                context.owned::<Map>(&set).await?;
                context.api::<Map>().await?.create(&child).await?;
            }
            calls.push(set.key());
            Ok(Next::After(SECOND))
        }
    });
    start(manager(&server).controller(controller.owns::<Map>().max_waiting(2))).await;
    server.set_watch_delay("configmaps", 60 * MINUTE);
    (0..2).for_each(|n| _ = create(&server, "replicasets", &format!("a/{n}")));
    assert_eq!(log.take().await, ["a/0", "a/1"]);

    forbid(&server, "configmaps");
    server.disrupt_watches(Fault::reset_after(0).on("configmaps"));
    create(&server, "replicasets", "a/free");
    sleep(20 * SECOND).await;
    let calls = log.take().await;
    assert!(
        !calls.is_empty() && calls.iter().all(|key| key == "a/free"),
        "{calls:?}"
    );
    let failures = traced.with("reconcile failed");
    assert!(
        failures
            .iter()
            .any(|line| line.contains("grant list and watch on configmaps"))
    );
}

/// Loses the deletion of `a/gone` and the creation of `a/new`, which is then modified.
fn contradict(server: &Server) {
    server.disrupt_watches(Fault::lose_events(2));
    server.delete("replicasets", "a/gone").unwrap();
    create(server, "replicasets", "a/new");
    touch(server, "a/new");
}

#[tokio::test(start_paused = true)]
async fn nothing_acts_on_a_contradicted_cache_and_a_watch_list_repairs_it_if_lists_fail() {
    for failing in [&[Verb::List][..], &[Verb::List, Verb::Watch]] {
        let (server, log) = (Server::new(), Log::default());
        create(&server, "replicasets", "a/gone");
        start(manager(&server).controller(log.controller().resync(10 * SECOND))).await;
        assert_eq!(log.take().await, ["a/gone"]);
        for &verb in failing {
            server.inject(verb, Fault::status(500).times(usize::MAX));
        }
        contradict(&server);
        sleep(30 * MINUTE).await;
        let mut calls = log.take().await;
        calls.dedup();
        assert_eq!(calls, ["a/new"][..2 - failing.len()]);

        server.clear_faults();
        sleep(MINUTE).await;
        assert!(log.take().await.contains(&"a/new".into()));
    }
}

#[tokio::test]
async fn readiness_says_that_a_cache_is_contradicted() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/gone");
    let address = probes::serve(manager(&server).controller(log.controller())).await;
    until("it has synced", async || !log.with("a/gone").is_empty()).await;
    server.inject(Verb::List, Fault::hang());
    contradict(&server);
    probes::answer_with(
        address,
        "/readyz",
        &[" 500 ", "replicasets.apps: contradicted"],
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_turned_away_halts_nothing() {
    let (server, manager) = makers(0, |controller| controller);
    start(manager).await;
    server.inject(Verb::List, Fault::status(429).times(usize::MAX));
    server.disrupt_watches(Fault::reset_after(0));
    sleep(5 * SECOND).await;
    create(&server, "replicasets", "a/one");
    for made in 1..=3 {
        sleep(SECOND).await;
        let child = server.list("configmaps").unwrap().remove(0);
        let key = format!("a/{}", child["metadata"]["name"].as_str().unwrap());
        assert_eq!(count(&server, Verb::Create, "configmaps"), made);
        server.delete("configmaps", &key).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn deletions_are_not_lost_with_a_namespace_whose_watch_is_late() {
    for keeps_rights in [true, false] {
        let (server, log) = (Server::new(), Log::default());
        changing::label(&server, "a", "red");
        let keys: Vec<_> = (0..20).map(|n| format!("a/{n}")).collect();
        keys.iter()
            .for_each(|key| _ = create(&server, "replicasets", key));
        let calls = log.clone();
        let controller = Log::default()
            .controller()
            .on_deleted(move |set: Object<Set>, _| {
                calls.push(set.key());
                async { Ok(()) }
            });
        let manager = manager(&server).namespaces_matching("team=red".parse().unwrap());
        start(manager.controller(controller)).await;
        server.set_watch_delay("replicasets", 2 * SECOND);
        keys.iter()
            .for_each(|key| _ = server.delete("replicasets", key).unwrap());
        if !keeps_rights {
            forbid(&server, "replicasets");
            let finalizers = |all: &[&str]| json!({"metadata": {"finalizers": all}});
            server
                .patch("namespaces", "a", finalizers(&["x/y"]))
                .unwrap();
            server.delete("namespaces", "a").unwrap();
            server.patch("namespaces", "a", finalizers(&[])).unwrap();
        } else {
            server.delete("namespaces", "a").unwrap();
        }
        sleep(MINUTE).await;
        assert_eq!(log.take().await.len(), 20, "{keeps_rights}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_contradicted_namespace_of_an_owned_kind_holds_no_worker() {
    let (server, manager) = makers(0, |controller| controller);
    start(manager.namespaces(["a", "b"])).await;
    for verb in [Verb::List, Verb::Watch] {
        server.inject(verb, Fault::status(503).on("configmaps").times(usize::MAX));
    }
    server.disrupt_watches(Fault::lose_events(1).on("configmaps"));
    for namespace in ["a", "b"] {
        create(&server, "configmaps", &format!("{namespace}/lost"));
    }
    server
        .patch("configmaps", "a/lost", json!({"data": {"count": "1"}}))
        .unwrap();
    sleep(SECOND).await;
    (0..8).for_each(|n| _ = create(&server, "replicasets", &format!("a/{n}")));
    create(&server, "replicasets", "b/healthy");
    sleep(SECOND).await;
    assert_eq!(count(&server, Verb::Create, "configmaps"), 1);
}
