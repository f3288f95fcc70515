//! The explorer itself, and our examples under it. `tests/gallery.rs` has the bugs that it must find.

use futures_util::FutureExt;
use kinformer::Client;
use kinformer::watch::Resource;
use kinformer_testkit::{Explorer, FailureKind};

use super::changing::{label, policy};
use super::probes::pod_exporter;
use super::*;

#[expect(dead_code, reason = "its main needs a cluster")]
#[path = "../../examples/flock/main.rs"]
mod flock;

type Written = Result<Value, kinformer_testkit::Error>;

#[tokio::test]
async fn the_flock_example_passes() {
    let definition = include_str!("../../examples/flock/crd.yaml");
    let definition: Value = serde_saphyr::from_str(definition).unwrap();
    let geese = json!({"metadata": {"name": "geese"}, "spec": {"replicas": 2, "image": "goose"}});
    let report = Explorer::new(|client| {
        flock::manager(&client)
            .controller(flock::controller())
            .run_until(pending())
    })
    .given(move |server| server.create("customresourcedefinitions", definition.clone()))
    .step(move |server| server.create("flocks", geese.clone()))
    .step(|server| server.patch("flocks", "geese", json!({"spec": {"replicas": 1}})))
    .step(|server| server.delete("flocks", "geese"))
    .run();
    assert!(report.await.unwrap().schedules > 80);
}

#[tokio::test]
async fn the_policy_example_passes() {
    let has_warned = |server: &Server| !server.list("events").unwrap().is_empty();
    Explorer::new(|client| {
        policy::manager(&client, "team=red".parse().unwrap()).run_until(pending())
    })
    .given(|server| Ok(create(server, "configmaps", "a/map")))
    .step(|server| {
        label(server, "a", "red");
        Ok(())
    })
    .invariant("it warns in a namespace that matches", move |server| {
        has_warned(server) == server.get("namespaces", "a").is_ok()
    })
    .pairs(3)
    .run()
    .await
    .unwrap();
}

#[tokio::test]
async fn the_exporter_example_passes() {
    Explorer::new(|client| {
        pod_exporter::manager(&client, "exporter-0", 1)
            .unwrap()
            .run_until(pending())
    })
    .step(|server| Ok(create(server, "pods", "a/web")))
    .step(|server| server.delete("pods", "a/web"))
    .pairs(3)
    .run()
    .await
    .unwrap();
}

fn create_set(server: &Server) -> Written {
    server.create("replicasets", json!({"metadata": {"name": "web"}}))
}

/// Explores a controller of ReplicaSets, with the step that makes one.
fn explore<F>(reconcile: fn(Object<Set>, Context) -> F) -> Explorer
where
    F: Future<Output = Result<Next, kinformer_controller::BoxError>> + Send + 'static,
{
    let operator = move |client| {
        Manager::new(&client, "test")
            .register::<Set>("apps/v1", "ReplicaSet")
            .register::<Value>("v1", "Secret")
            .controller(Controller::new("c", reconcile).owns::<Value>())
            .run_until(pending())
    };
    Explorer::new(operator).step(create_set).pairs(5)
}

/// Makes one Secret, whose name, key and value are all random.
fn random_secret() -> Explorer {
    explore(|set, context| async move {
        if context.owned::<Value>(&set).await?.is_empty() {
            let [name, key, value] = [(); 3].map(|()| fastrand::u64(..).to_string());
            let secret = json!({"metadata": {"name": name}, "stringData": {key: value}});
            context.apply::<Value>(&set, &secret).await?;
        }
        Ok(Next::Done)
    })
}

/// Counts its processes in a Secret.
fn counting_starts() -> Explorer {
    Explorer::new(async |client: Client| {
        let secrets = client.api::<Value>(Resource::new("v1", "secrets"));
        let secrets = secrets.namespace("default");
        let count = match secrets.get("starts").await {
            Ok(_) => "aHVudGVyMg==",
            Err(_) => "aHVudGVyMQ==",
        };
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"count": count}, "metadata": {"name": "starts"}});
        (secrets
            .patch("starts", &Patch::force_apply("test", &secret))
            .await)?;
        pending::<Result<(), kinformer::client::Error>>().await
    })
}

#[tokio::test(start_paused = true)]
async fn what_is_random_raises_no_alarm_and_is_reported() {
    let report = random_secret().run().await.unwrap();
    assert_eq!(report.varying, ["secrets *: data.*"]);
}

#[tokio::test]
async fn a_failure_shows_no_secret_and_what_is_ignored_is_no_failure() {
    let text = counting_starts().run().await.unwrap_err().to_string();
    assert!(
        text.contains("secrets default/starts: data.count differs"),
        "{text}"
    );
    assert!(!text.contains("aHVudGVy"), "{text}");
    for path in ["data.count", "secrets default/starts", "secrets"] {
        counting_starts().ignore(path).pairs(0).run().await.unwrap();
    }
    counting_starts().ignore("data.co").run().await.unwrap_err();
}

#[tokio::test]
async fn a_secrets_value_is_hidden_wherever_it_was_copied() {
    let secret = json!({"metadata": {"name": "db"}, "stringData": {"password": "hunter\"2"}});
    let explorer = random_secret().given(move |server| server.create("secrets", secret.clone()));
    let explorer = explorer.invariant("quiet", |_| -> bool { panic!("{:?}", "db:hunter\"2") });
    let text = explorer.run().await.unwrap_err().to_string();
    assert!(
        text.contains("it panicked: \"db:<a Secret's value>\""),
        "{text}"
    );
}

#[tokio::test]
async fn a_restart_may_not_change_what_varies_and_is_watched_for_long() {
    let operator = async |client: Client| {
        let maps = client.api::<Value>(Resource::new("v1", "configmaps"));
        let patch = Patch::merge(&json!({"data": {"password": fastrand::u64(..).to_string()}}));
        let maps = maps.namespace("default");
        sleep(2 * MINUTE).await;
        while maps.patch("db", &patch).await.is_err() {}
        pending::<()>().await
    };
    let explorer =
        Explorer::new(operator).given(|server| Ok(create(server, "configmaps", "default/db")));
    let failure = explorer.run().await.unwrap_err();
    assert!(
        failure.schedule().unwrap().ends_with("; 0 restart"),
        "{failure}"
    );
}

#[tokio::test]
async fn what_varies_may_change_only_in_the_steps_in_which_it_does_undisturbed() {
    let explorer = explore(|set, context| async move {
        // It takes a read that fails for a Secret that is absent.
        if context.api::<Value>().await?.get("web").await.is_err() {
            let secret = json!({"stringData": {"password": fastrand::u64(..).to_string()}});
            context.apply::<Value>(&set, &secret).await?;
        }
        Ok(Next::Done)
    });
    let scale =
        |server: &Server| server.patch("replicasets", "web", json!({"spec": {"replicas": 2}}));
    let text = explorer.step(scale).run().await.unwrap_err().to_string();
    assert!(
        text.contains("data.password changes, and undisturbed it stays"),
        "{text}"
    );
}

#[tokio::test]
async fn a_read_that_fails_is_tried_too() {
    let operator = async |client: Client| {
        let api = |plural| {
            client
                .api::<Value>(Resource::new("v1", plural))
                .namespace("default")
        };
        if api("configmaps").get("db").await.is_err() {
            _ = api("pods")
                .create(&json!({"metadata": {"name": "init"}}))
                .await;
        }
        pending::<()>().await
    };
    let explorer =
        Explorer::new(operator).given(|server| Ok(create(server, "configmaps", "default/db")));
    let failure = explorer.run().await.unwrap_err();
    assert!(
        failure
            .to_string()
            .contains("get configmaps default/db: 500"),
        "{failure}"
    );
}

#[tokio::test]
async fn work_that_never_ends_is_a_failure_unless_it_is_ignored() {
    let backups = || {
        explore(|set, context| async move {
            let name = json!({"metadata": {"name": format!("backup-{}", fastrand::u64(..))}});
            if context
                .causes()
                .any(|cause| *cause == kinformer_controller::Cause::Timer)
            {
                context.apply::<Value>(&set, &name).await?;
            }
            Ok(Next::After(5 * MINUTE))
        })
    };
    assert_eq!(
        backups().run().await.unwrap_err().kind(),
        FailureKind::Unsettled
    );
    backups().ignore("secrets").pairs(0).run().await.unwrap();
}

#[tokio::test]
async fn a_failure_is_shrunk_to_the_faults_that_it_needs() {
    // It takes two crashes to start a third process.
    let starts = Arc::new(Mutex::new(0));
    let (counted, checked) = (Arc::clone(&starts), Arc::clone(&starts));
    let operator = move |client| {
        *counted.lock() += 1;
        let manager = Manager::new(&client, "test").register::<Set>("apps/v1", "ReplicaSet");
        manager
            .controller(Log::default().controller())
            .run_until(pending())
    };
    let failure = Explorer::new(operator)
        .given(move |_| Ok(std::mem::take(&mut *starts.lock())))
        .invariant("two starts at most", move |_| *checked.lock() <= 2)
        .step(create_set)
        .step(|server| server.delete("replicasets", "web"))
        .pairs(200)
        .run();
    let failure = failure.await.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Invariant);
    assert!(
        failure.schedule().unwrap().matches(';').count() == 2,
        "{failure}"
    );
}

#[tokio::test]
async fn a_crash_ends_the_tasks_that_the_operator_has_spawned() {
    let tasks = Arc::new(());
    let alive = Arc::downgrade(&tasks);
    let operator = move |client| {
        let task = Arc::clone(&tasks);
        tokio::spawn(async move { pending::<()>().map(|()| drop(task)).await });
        let manager = Manager::new(&client, "test").register::<Set>("apps/v1", "ReplicaSet");
        manager
            .controller(Log::default().controller())
            .run_until(pending())
    };
    let explorer = Explorer::new(operator).step(create_set);
    let explorer = explorer.invariant("one task", move |_| alive.strong_count() == 2);
    explorer.replay("seed 1; 1 down").run().await.unwrap();
}

#[tokio::test]
async fn a_test_that_cannot_be_explored_says_why() {
    let runs = Arc::new(Mutex::new(0));
    let counted = Arc::clone(&runs);
    let never_reset = random_secret().outside(move || json!(*runs.lock()));
    let never_reset = never_reset.step(move |_| Ok(std::mem::replace(&mut *counted.lock(), 1)));
    for (explorer, expected) in [
        (
            random_secret().step(create_set),
            "step 2 failed: replicasets.apps \"web\" already exists",
        ),
        (random_secret().replay("1 down"), "cannot read \"1 down\""),
        (random_secret().replay("seed 1; 2 down"), "does not fit"),
        (
            random_secret().replay("seed 1; 1 conflict #1 update pods a/b"),
            "does not fit",
        ),
        (never_reset, "reset it in `given`"),
        (
            Explorer::new(async |_| Err::<(), _>("no \x1b luck")),
            "exits with Err(\"no \\u{1b} luck\")",
        ),
        (
            Explorer::new(|_| pending::<()>()),
            "neither watches nor writes",
        ),
    ] {
        let failure = explorer.run().await.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Scenario);
        assert!(failure.to_string().contains(expected), "{failure}");
    }
}
