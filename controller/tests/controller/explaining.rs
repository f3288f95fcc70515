//! A controller says why it runs, and warns once when it runs in circles.

use kinformer::watch::Key;

use super::*;

const LOOP: &str = "again and again";

#[tokio::test(start_paused = true)]
async fn the_context_and_the_span_say_why_a_reconcile_runs() {
    let (server, log, (traced, _guard)) = (Server::new(), Log::default(), Log::traced());
    create(&server, "replicasets", "a/one");
    let (calls, (send, receive)) = (log.clone(), oneshot::channel());
    let controller = Controller::new("c", move |_: Object<Set>, context: Context| {
        let causes: Vec<_> = context.causes().map(ToString::to_string).collect();
        calls.push(causes.join(", "));
        tracing::info!("called");
        async move {
            match &*causes[0] {
                "resync" => Ok(Next::After(MINUTE)),
                "trigger" => Err("once more".into()),
                _ => Ok(Next::Done),
            }
        }
    });
    let controller = (controller.watches::<Map>(|_, _| vec![Key::new("a", "one")]))
        .triggers(futures_util::stream::once(async { receive.await.unwrap() }));
    start(manager(&server).controller(controller)).await;
    assert_eq!(log.take().await, ["resync"]);

    create(&server, "configmaps", "a/x");
    server
        .patch("configmaps", "a/x", json!({"data": {"count": "1"}}))
        .unwrap();
    create(&server, "configmaps", "a/y");
    assert_eq!(
        log.take().await,
        ["ConfigMap a/x changed, ConfigMap a/y changed"]
    );
    sleep(MINUTE).await;
    assert_eq!(log.take().await, ["timer"]);
    send.send(Key::new("a", "one")).unwrap();
    assert_eq!(log.take().await, ["retry", "trigger"]);
    assert_eq!(traced.with("key=a/one cause=timer}").len(), 1);
}

/// Raises each map's count, and with it a secret, until that reaches `end`.
pub(crate) fn counter(end: u32) -> Controller<Map> {
    Controller::new(
        "counter",
        move |map: Object<Map>, context: Context| async move {
            if map.count < end {
                let next = json!({"data": {"count": (map.count + 1).to_string(), "key": format!("hunter{}", map.count)}});
                context
                    .api::<Map>()
                    .await?
                    .patch(map.key().name(), &Patch::merge(&next))
                    .await?;
            }
            Ok(Next::Done)
        },
    )
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_own_writes_gets_one_warning_with_its_fields_and_no_value() {
    for (end, warnings) in [(8, 0), (200, 1)] {
        let (server, (log, _guard)) = (Server::new(), Log::traced());
        create(&server, "configmaps", "a/one");
        start(manager(&server).controller(counter(end))).await;
        assert_eq!(
            server.get("configmaps", "a/one").unwrap()["data"]["count"],
            end.to_string()
        );
        assert_eq!(log.with(LOOP).len(), warnings);
        assert_eq!(
            log.with(r#"child="ConfigMap a/one" fields=data.count, data.key"#)
                .len(),
            warnings
        );
        assert!(log.with("hunter").is_empty());
    }
}

/// Gives the map that has each set's name the `count` that `wanted` says.
async fn keeper(server: &Server, wanted: fn(&Object<Map>) -> u32) {
    create(server, "replicasets", "a/one");
    create(server, "configmaps", "a/one");
    let controller = Controller::new(
        "keeper",
        move |set: Object<Set>, context: Context| async move {
            let map = context.get::<Map>(set.key()).await?.ok_or("no map")?;
            let patch = Patch::merge(&json!({"data": {"count": wanted(&map).to_string()}}));
            context.api::<Map>().await?.patch("one", &patch).await?;
            Ok(Next::Done)
        },
    );
    start(manager(server).controller(controller.watches::<Map>(|map, _| vec![map.key().clone()])))
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_fight_gets_one_warning_and_drift_now_and_then_gets_none() {
    for (pace, warnings) in [(15 * SECOND, 1), (10 * MINUTE, 0)] {
        let (server, (log, _guard)) = (Server::new(), Log::traced());
        keeper(&server, |_| 3).await;
        for _ in 0..50 {
            server
                .patch("configmaps", "a/one", json!({"data": {"count": "9"}}))
                .unwrap();
            sleep(pace).await;
        }
        assert_eq!(log.with(LOOP).len(), warnings);
        assert_eq!(
            log.with(r#"child="ConfigMap a/one" fields=data.count other_manager="#)
                .len(),
            warnings
        );
    }
}

#[tokio::test(start_paused = true)]
async fn following_a_busy_input_is_no_loop_and_costs_few_reads() {
    let (server, (log, _guard)) = (Server::new(), Log::traced());
    keeper(&server, |map| {
        map.header()
            .labels()
            .get("n")
            .map_or(0, |n| n.parse().unwrap())
    })
    .await;
    for n in 1..=300 {
        let label = json!({"metadata": {"labels": {"n": n.to_string()}}});
        server.patch("configmaps", "a/one", label).unwrap();
        sleep(SECOND / 10).await;
    }
    assert_eq!(
        server.get("configmaps", "a/one").unwrap()["data"]["count"],
        "300"
    );
    assert!(log.with(LOOP).is_empty());
    assert!(count(&server, Verb::List, "configmaps") <= 5);
}

#[tokio::test(start_paused = true)]
async fn each_of_the_servers_warnings_is_logged_once() {
    struct Warning;
    impl kinformer::client::Transport for Warning {
        fn send(&self, _: http::Request<bytes::Bytes>) -> kinformer::client::ResponseFuture<'_> {
            let response =
                http::Response::builder().header("warning", r#"299 - "unknown field \"dta\"""#);
            Box::pin(async { Ok(response.body(bytes::Bytes::new().into())?) })
        }
    }
    let (log, _guard) = Log::traced();
    for _ in 0..3 {
        let request = http::Request::get("/").body(bytes::Bytes::new()).unwrap();
        kinformer::Client::with_transport(Warning)
            .send(request)
            .await
            .unwrap();
    }
    assert_eq!(
        log.with(r#"the server warns: unknown field "dta""#).len(),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn a_staged_rollout_is_no_loop() {
    let (server, (log, _guard)) = (Server::new(), Log::traced());
    create(&server, "statefulsets", "a/one");
    let controller = Controller::new("stages", async |set: Object<Value>, context: Context| {
        let next =
            json!({"spec": {"replicas": set["status"]["readyReplicas"].as_u64().unwrap_or(0) + 1}});
        context
            .api::<Value>()
            .await?
            .patch("one", &Patch::merge(&next))
            .await?;
        Ok(Next::Done)
    });
    start(manager(&server).controller(controller.kind("apps/v1", "StatefulSet"))).await;
    for ready in 1..=30 {
        server
            .patch(
                "statefulsets",
                "a/one",
                json!({"status": {"readyReplicas": ready}}),
            )
            .unwrap();
        sleep(10 * SECOND).await;
    }
    assert_eq!(
        server.get("statefulsets", "a/one").unwrap()["spec"]["replicas"],
        31
    );
    assert!(log.with(LOOP).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_loop_through_many_children_is_reported_too() {
    let (server, (log, _guard)) = (Server::new(), Log::traced());
    create(&server, "replicasets", "a/one");
    (0..12).for_each(|n| drop(create(&server, "configmaps", &format!("a/{n}"))));
    let controller = Controller::new("c", async |_: Object<Set>, context: Context| {
        for map in context.list::<Map>().await?.iter().filter(|m| m.count < 50) {
            let (api, patch) = (
                context.api::<Map>().await?,
                json!({"data": {"count": (map.count + 1).to_string()}}),
            );
            api.patch(map.key().name(), &Patch::merge(&patch)).await?;
        }
        Ok(Next::Done)
    });
    let controller = controller.watches::<Map>(|_, _| vec![Key::new("a", "one")]);
    start(manager(&server).controller(controller)).await;
    assert!(!log.with(LOOP).is_empty());
}
