//! Applying children, and setting conditions. `conformance/tests/website` has both on a real server.

use super::*;

fn applying(server: &Server) -> Manager {
    Manager::new(&server.client(), "test")
        .register::<Value>("apps/v1", "ReplicaSet")
        .register::<Map>("v1", "ConfigMap")
}

#[tokio::test(start_paused = true)]
async fn a_child_is_applied_only_when_its_body_or_its_version_has_changed() {
    let server = Server::new();
    let owner = create(&server, "replicasets", "a/one");
    let controller = Controller::new("c", async |set: Object<Value>, context: Context| {
        let data = json!({"replicas": set["spec"]["replicas"].to_string()});
        context.apply::<Map>(&set, &json!({"data": data})).await?;
        let fixed = json!({"metadata": {"name": "fixed"}, "data": {"k": "v"}});
        assert_eq!(
            context.apply::<Map>(&set, &fixed).await?.key().name(),
            "fixed"
        );
        Ok(Next::Done)
    });
    let mut harness = applying(&server)
        .controller(controller.owns::<Map>())
        .harness()
        .await
        .unwrap();
    let mut writes = async || {
        harness.settle().await.unwrap();
        harness.reconcile("c", "a/one").await.unwrap();
        harness.take_writes()
    };
    let [one, fixed] = ["apply configmaps a/one", "apply configmaps a/fixed"];
    assert_eq!(writes().await, [one, fixed]);
    let child = server.get("configmaps", "a/one").unwrap();
    assert_eq!(
        child["metadata"]["ownerReferences"][0]["uid"],
        owner["metadata"]["uid"]
    );
    assert!(writes().await.is_empty());

    server
        .patch("replicasets", "a/one", json!({"spec": {"replicas": 2}}))
        .unwrap();
    assert_eq!(writes().await, [one]);
    server
        .patch("configmaps", "a/fixed", json!({"data": {"k": "other"}}))
        .unwrap();
    assert_eq!(writes().await, [fixed]);
    server.delete("configmaps", "a/fixed").unwrap();
    assert_eq!(writes().await, [fixed]);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_could_not_be_owned_is_refused() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    let context = context(applying(&server).register::<Set>("v1", "Node")).await;
    let set = context.get::<Value>("a/one").await.unwrap().unwrap();
    let owner = controlled_by(&create(&server, "replicasets", "a/two"));
    let taken =
        json!({"metadata": {"namespace": "a", "name": "taken", "ownerReferences": [owner]}});
    server.create("configmaps", taken).unwrap();
    for (body, expected) in [
        (
            json!({"metadata": {"name": "taken"}}),
            r#"belongs to the ReplicaSet "two""#,
        ),
        (json!({"metadata": {"namespace": "b"}}), "another namespace"),
        (json!({"metadata": {"generateName": "x-"}}), "needs a name"),
        (json!({"kind": "Secret"}), r#"kind is "Secret""#),
        (json!({"metadata": {"name": 7}}), "must be a string"),
        (
            json!({"metadata": {"ownerReferences": {}}}),
            "must be a list",
        ),
        (json!({"metadata": 7}), "must be objects"),
        (json!([]), "must be objects"),
    ] {
        let error = context.apply::<Map>(&set, &body).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    let error = context.apply::<Set>(&set, &json!({})).await.unwrap_err();
    assert!(error.to_string().contains("cluster-scoped"), "{error}");
    assert_eq!(count(&server, Verb::Patch, ""), 0);
}

#[tokio::test(start_paused = true)]
async fn another_owners_child_is_refused_even_if_a_selector_hides_it() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    let owner = controlled_by(&create(&server, "replicasets", "a/two"));
    let taken = json!({"metadata": {"namespace": "a", "name": "one", "ownerReferences": [owner]}});
    server.create("configmaps", taken).unwrap();
    let manager = Manager::new(&server.client(), "test")
        .register::<Set>("apps/v1", "ReplicaSet")
        .register_with::<Map>("v1", "ConfigMap", |q| q.labels("ours".parse().unwrap()));
    let context = context(manager).await;
    let set = context.get::<Set>("a/one").await.unwrap().unwrap();
    let error = context.apply::<Map>(&set, &json!({})).await.unwrap_err();
    assert!(error.to_string().contains("belongs to"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_child_that_an_orphaning_delete_has_released_is_not_adopted_again() {
    let server = Server::new();
    // This is about the moment before the collector takes the finalizer off.
    server.set_garbage_collection(false);
    let set = json!({"metadata": {"namespace": "a", "name": "one", "finalizers": ["orphan"]}});
    server.create("replicasets", set).unwrap();
    create(&server, "configmaps", "a/one");
    let context = context(applying(&server)).await;
    let get = async || context.get::<Value>("a/one").await.unwrap().unwrap();
    let stale = get().await;
    server.delete("replicasets", "a/one").unwrap();
    sleep(SECOND).await;
    for owner in [stale, get().await] {
        let error = context.adopt::<Map>(&owner, &json!({})).await.unwrap_err();
        assert!(error.to_string().contains("being deleted"), "{error}");
    }
    assert_eq!(count(&server, Verb::Patch, ""), 0);
}

#[tokio::test(start_paused = true)]
async fn a_child_is_read_first_only_where_the_cache_cannot_show_who_has_applied_it() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    // The first leader creates the child, and each later one changes it twice.
    for (is_packed, expected) in [(false, [0, 2]), (false, [1, 2]), (true, [0, 2])] {
        let manager = applying(&server);
        let context = context(if is_packed { manager.packed() } else { manager }).await;
        let set = context.get::<Value>("a/one").await.unwrap().unwrap();
        context.store::<Map>().await.unwrap();
        server.clear_requests();
        for value in ["first", "second"] {
            let body = json!({"data": {"k": value}});
            context.apply::<Map>(&set, &body).await.unwrap();
            sleep(SECOND).await;
        }
        let requests = [Verb::List, Verb::Patch].map(|verb| count(&server, verb, "configmaps"));
        assert_eq!(requests, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn conflicts_are_tried_five_times_and_one_with_the_callers_own_version_once() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    let context = context(applying(&server)).await;
    let set = context.get::<Value>("a/one").await.unwrap().unwrap();
    context.apply::<Map>(&set, &json!({})).await.unwrap();
    let patches_until_it_fails = async |body: Value| {
        server.clear_requests();
        let error = context.apply::<Map>(&set, &body).await.unwrap_err();
        let kind = error.client_error().unwrap().kind();
        assert_eq!(kind, kinformer::client::ErrorKind::Conflict);
        count(&server, Verb::Patch, "configmaps")
    };
    let stale = json!({"metadata": {"resourceVersion": set.header().resource_version().as_str()}});
    assert_eq!(patches_until_it_fails(stale).await, 1);
    server.inject(Verb::Patch, Fault::status(409).times(usize::MAX));
    assert_eq!(patches_until_it_fails(json!({"data": {"k": "v"}})).await, 5);
}

#[tokio::test(start_paused = true)]
async fn an_owner_keeps_its_kind_where_its_type_stands_for_the_childs() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    let inner = log.clone();
    let controller = Controller::new("c", move |set: Object<Value>, context: Context| {
        let log = inner.clone();
        async move {
            let maps = context.with_kind::<Value>("v1", "ConfigMap");
            maps.apply::<Value>(&set, &json!({})).await?;
            log.push(context.apply::<Value>(&set, &json!({})).await.unwrap_err());
            Ok(Next::Done)
        }
    });
    start(applying(&server).controller(controller)).await;
    let child = server.get("configmaps", "a/one").unwrap();
    assert_eq!(
        child["metadata"]["ownerReferences"][0]["kind"],
        "ReplicaSet"
    );
    assert_eq!(log.with("the owner itself").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_unchanged_child_is_not_written_because_the_watch_lags() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    let context = context(applying(&server)).await;
    let set = context.get::<Value>("a/one").await.unwrap().unwrap();
    server.set_watch_delay("configmaps", 60 * MINUTE);
    context.apply::<Map>(&set, &json!({})).await.unwrap();
    let _ = context.apply::<Map>(&set, &json!({})).await;
    assert_eq!(count(&server, Verb::Patch, "configmaps"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_condition_keeps_its_time_spares_others_and_is_written_only_if_it_differs() {
    for is_packed in [false, true] {
        let server = Server::new();
        // A built-in kind would drop the members that its conditions do not declare.
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let definition = json!({"metadata": {"name": "flocks.example.com"}, "spec": {
            "group": "example.com", "scope": "Namespaced",
            "names": {"plural": "flocks", "kind": "Flock"},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}},
            }],
        }});
        (server.create("customresourcedefinitions", definition)).unwrap();
        create(&server, "flocks", "a/one");
        let put = |conditions| {
            server.patch(
                "flocks",
                "a/one",
                json!({"status": {"conditions": conditions}}),
            )
        };
        let conditions = || server.get("flocks", "a/one").unwrap()["status"]["conditions"].clone();
        let old = json!({"type": "Ready", "status": "False", "lastTransitionTime": "2001-01-01T00:00:00Z"});
        put(json!([old])).unwrap();
        let manager =
            Manager::new(&server.client(), "test").register::<Set>("example.com/v1", "Flock");
        let context = context(if is_packed { manager.packed() } else { manager }).await;
        let set = context.get::<Set>("a/one").await.unwrap().unwrap();
        let set_to = async |status: Option<bool>| {
            server.clear_requests();
            (context
                .set_condition(&set, "Ready", status, "Why", "")
                .await)
                .unwrap();
            [Verb::Get, Verb::Patch].map(|verb| count(&server, verb, "flocks"))
        };

        assert_eq!(set_to(Some(false)).await, [usize::from(!is_packed), 1]);
        let ready = &conditions()[0];
        assert_eq!(ready["lastTransitionTime"], old["lastTransitionTime"]);
        assert_eq!(
            (&ready["reason"], &ready["observedGeneration"]),
            (&json!("Why"), &json!(1))
        );
        assert_eq!(set_to(Some(false)).await, [0, 0]);

        let foreign = json!({"type": "Other", "status": "True", "extra": 1});
        put(json!([foreign, ready])).unwrap();
        assert_eq!(set_to(None).await, [1, 2]);
        assert_eq!(
            (&conditions()[0], &conditions()[1]["status"]),
            (&foreign, &json!("Unknown"))
        );
        assert_ne!(
            conditions()[1]["lastTransitionTime"],
            old["lastTransitionTime"]
        );

        server.delete("flocks", "a/one").unwrap();
        create(&server, "flocks", "a/one");
        context
            .set_condition(&set, "Ready", true, "Why", "")
            .await
            .unwrap_err();
        assert_eq!(conditions(), Value::Null);
    }
}
