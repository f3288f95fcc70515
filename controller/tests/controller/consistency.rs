//! Reading your own writes, through caches of every scope.

use kinformer::client::DeleteOptions;
use kinformer::sharding::{ShardField, ShardSelector};
use tokio::time::Instant;

use super::*;

const DELAY: Duration = Duration::from_secs(5);

/// A context whose cache of maps has synced, and gets its events late.
async fn lagging(server: &Server, scope: fn(Query) -> Query) -> Context {
    let manager = Manager::new(&server.client(), "test");
    let context = context(manager.register_with::<Map>("v1", "ConfigMap", scope)).await;
    context.list::<Map>().await.unwrap();
    server.set_watch_delay("configmaps", DELAY);
    context
}

/// The cached names, and how many seconds the read took.
async fn read(context: &Context) -> (String, u64) {
    let started = Instant::now();
    let maps = context.list::<Map>().await.unwrap();
    let names: Vec<_> = maps.iter().map(|map| map.key().name()).collect();
    (names.join(","), started.elapsed().as_secs())
}

fn map(name: &str) -> Value {
    json!({"metadata": {"name": name, "labels": {"tier": "web"}}})
}

#[tokio::test(start_paused = true)]
async fn a_read_waits_just_as_long_as_a_write_takes_to_show() {
    let scopes: [fn(Query) -> Query; 5] = [
        |all| all,
        |all| all.namespaces(["a", "b"]),
        |all| all.labels("tier=web".parse().unwrap()),
        |all| all.fields("metadata.name=one".parse().unwrap()),
        |all| all.shard(ShardSelector::nth(ShardField::Uid, 0, 1).unwrap()),
    ];
    for scope in scopes {
        let context = lagging(&Server::new(), scope).await;
        let api = context.api::<Map>().await.unwrap().namespace("a");
        api.create(&map("one")).await.unwrap();
        assert_eq!(read(&context).await, ("one".into(), 5));
        api.delete("one", &DeleteOptions::default()).await.unwrap();
        assert_eq!(read(&context).await, (String::new(), 5));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_cache_will_never_show_holds_nothing_back() {
    let scopes: [fn(Query) -> Query; 4] = [
        |all| all.namespaces(["b", "c"]),
        |all| all.labels("tier=db".parse().unwrap()),
        |all| all.fields("metadata.name=two".parse().unwrap()),
        |all| {
            let shards = (0..2).map(|i| ShardSelector::nth(ShardField::Namespace, i, 2).unwrap());
            all.shard(shards.into_iter().find(|s| !s.matches("a", "")).unwrap())
        },
    ];
    for scope in scopes {
        let context = lagging(&Server::new(), scope).await;
        let api = context.api::<Map>().await.unwrap().namespace("a");
        api.create(&map("one")).await.unwrap();
        let patch = Patch::merge(&json!({"data": {"count": "1"}}));
        api.patch("one", &patch).await.unwrap();
        api.delete("one", &DeleteOptions::default()).await.unwrap();
        api.dry_run(true)
            .namespace("b")
            .create(&map("two"))
            .await
            .unwrap();
        assert_eq!(read(&context).await, (String::new(), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_takes_an_object_out_of_the_selector_is_waited_for() {
    let context = lagging(&Server::new(), |all| {
        all.labels("tier=web".parse().unwrap())
    })
    .await;
    let api = context.api::<Map>().await.unwrap().namespace("a");
    api.create(&map("one")).await.unwrap();
    sleep(SECOND).await;
    let patch = Patch::merge(&json!({"metadata": {"labels": {"tier": "db"}}}));
    api.patch("one", &patch).await.unwrap();
    assert_eq!(read(&context).await, (String::new(), 5));
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_answer_was_lost_is_waited_for() {
    let server = Server::new();
    let context = lagging(&server, |all| all).await;
    let api = context.api::<Map>().await.unwrap().namespace("a");
    server.inject(Verb::Create, Fault::reset_after(0));
    let nameless = json!({"metadata": {"generateName": "one-"}});
    api.create(&nameless).await.unwrap_err();
    assert!(read(&context).await.0.starts_with("one-"));
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_waits_holds_no_worker_until_a_list_shows_its_write() {
    let (server, log) = (Server::new(), Log::default());
    let calls = log.clone();
    let controller = Controller::new("c", move |set: Object<Set>, context: Context| {
        calls.push(set.key());
        async move {
            let child = json!({"metadata": {"generateName": "child-"}});
            context.api::<Map>().await?.create(&child).await?;
            Ok(Next::After(MINUTE))
        }
    });
    start(manager(&server).controller(controller.owns::<Map>())).await;
    server.set_watch_delay("configmaps", 60 * MINUTE);
    create(&server, "replicasets", "a/one");
    assert_eq!(log.take().await, ["a/one"]);

    sleep(70 * SECOND).await;
    create(&server, "replicasets", "a/two");
    assert_eq!(log.take().await, ["a/two"]);
    sleep(2 * MINUTE).await;
    assert!(log.take().await.contains(&"a/one".into()));
}

#[tokio::test(start_paused = true)]
async fn a_create_that_lands_after_its_failure_is_waited_for() {
    let server = Server::new();
    let context = lagging(&server, |all| all).await;
    let api = context.api::<Map>().await.unwrap().namespace("a");
    server.inject(Verb::Create, Fault::status(504));
    api.create(&map("one")).await.unwrap_err();
    tokio::spawn(async move {
        sleep(2 * SECOND).await;
        create(&server, "configmaps", "a/one");
    });
    assert_eq!(read(&context).await, ("one".into(), 35));
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_never_syncs_holds_back_no_writer() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    forbid(&server, "configmaps");
    let calls = log.clone();
    let controller = Controller::new("c", move |set: Object<Set>, context: Context| {
        calls.push(set.key());
        async move {
            let child = json!({"metadata": {"generateName": "child-"}});
            context.api::<Map>().await?.create(&child).await?;
            Ok(Next::After(10 * SECOND))
        }
    });
    let reader = async |context: Context| {
        drop(context.list::<Map>().await);
        Ok(())
    };
    start(
        manager(&server)
            .replica_task("reader", reader)
            .controller(controller),
    )
    .await;
    sleep(30 * SECOND).await;
    assert_eq!(log.take().await.len(), 4);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_comes_back_into_the_selector_ends_the_wait() {
    let server = Server::new();
    let context = lagging(&server, |all| all.labels("tier=web".parse().unwrap())).await;
    let api = context.api::<Map>().await.unwrap().namespace("a");
    api.create(&map("one")).await.unwrap();
    read(&context).await;
    let tier = |tier| json!({"metadata": {"labels": {"tier": tier}}});
    api.patch("one", &Patch::merge(&tier("db"))).await.unwrap();
    // At the same instant, so that both events are in one batch.
    server.patch("configmaps", "a/one", tier("web")).unwrap();
    assert_eq!(read(&context).await, ("one".into(), 5));
}
