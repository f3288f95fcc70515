//! A test steps through a manager, and needs no sleeps.

use kinformer_controller::{BoxError, terminal};

use super::*;

/// Raises a map's count until that is 20, which takes a round for each step.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn settling_misses_no_work_on_several_threads() {
    let server = Server::new();
    let mut harness = manager(&server)
        .controller(explaining::counter(20))
        .harness()
        .await
        .unwrap();
    for n in 0..20 {
        create(&server, "configmaps", &format!("a/{n}"));
        harness.settle().await.unwrap();
        assert_eq!(
            server.get("configmaps", &format!("a/{n}")).unwrap()["data"]["count"],
            "20"
        );
        let writes = harness.take_writes();
        assert_eq!(
            (writes.len(), &writes[19].body()["data"]["count"]),
            (20, &json!("20"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn settling_waits_for_late_watches_new_namespaces_and_events_but_for_no_timer() {
    let server = Server::new();
    let controller = Controller::new("c", async |set: Object<Set>, context: Context| {
        context.event(&set, "Seen", "");
        Ok(Next::After(60 * MINUTE))
    });
    let manager = manager(&server).namespaces_matching("team=red".parse().unwrap());
    let manager = manager.leader_election(LeaderElection::new("lease"));
    let mut harness = manager
        .controller(controller.debounce(MINUTE))
        .harness()
        .await
        .unwrap();
    server.set_watch_delay("namespaces", 10 * SECOND);
    changing::label(&server, "a", "red");
    create(&server, "replicasets", "a/one");
    let started = tokio::time::Instant::now();
    harness.settle().await.unwrap();
    assert_eq!(
        (
            server.list("events").unwrap().len(),
            started.elapsed().as_secs()
        ),
        (1, 5)
    );
}

#[tokio::test(start_paused = true)]
async fn a_manager_that_stays_busy_names_the_key_and_the_reason() {
    let failing = Controller::new("failing", async |_: Object<Map>, _| Err("no luck".into()));
    let hanging = Controller::new("hanging", async |_: Object<Map>, _| pending().await);
    for (controller, expected) in [
        (failing, r#""failing": a/one keeps failing: no luck"#),
        (hanging, r#""hanging": a/one has not returned"#),
        (
            explaining::counter(u32::MAX),
            "a/one has run 50 times, last for: ConfigMap a/one changed",
        ),
    ] {
        let server = Server::new();
        create(&server, "configmaps", "a/one");
        let mut harness = manager(&server)
            .controller(controller)
            .harness()
            .await
            .unwrap();
        let error = harness.settle().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsettled);
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reconciler_that_always_makes_one_more_object_does_not_hang_the_test() {
    let server = Server::new();
    create(&server, "configmaps", "a/x");
    let writer = server.clone();
    let controller = Controller::new("c", move |map: Object<Map>, _| {
        create(&writer, "configmaps", &format!("{}x", map.key()));
        async { Ok(Next::Done) }
    });
    let mut harness = manager(&server)
        .controller(controller)
        .harness()
        .await
        .unwrap();
    let error = harness.settle().await.unwrap_err().to_string();
    assert!(
        error.contains("xxx is the latest of keys that keep coming"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn one_reconcile_gives_its_result_and_touches_no_other_key() {
    let server = Server::new();
    let controller = Controller::new("c", async |map: Object<Map>, _| match map.count {
        0 => Ok(Next::After(MINUTE)),
        _ => Err(terminal("too many")),
    });
    let controller = controller.finalizer("x/ours", async |_, _| Ok(()));
    let mut harness = manager(&server)
        .controller(controller)
        .harness()
        .await
        .unwrap();
    ["a/one", "a/two"]
        .iter()
        .for_each(|key| _ = create(&server, "configmaps", key));
    assert_eq!(
        harness.reconcile("c", "a/one").await.unwrap(),
        Next::After(MINUTE)
    );
    assert_eq!(harness.take_writes(), ["patch configmaps a/one"]);

    server
        .patch("configmaps", "a/one", json!({"data": {"count": "1"}}))
        .unwrap();
    for (controller, key, expected) in [
        ("c", "a/one", "too many"),
        ("c", "a/three", "no object a/three"),
        ("d", "a/one", r#"there are ["c"]"#),
    ] {
        let error: BoxError = harness.reconcile(controller, key).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    harness.settle().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_mistake_in_the_manager_is_the_harnesss_error() {
    let manager = manager(&Server::new()).controller(Log::default().controller().owns::<Value>());
    assert_eq!(
        manager.harness().await.unwrap_err().kind(),
        ErrorKind::Config
    );
}
