//! A write that got no answer cannot land once another replica works on its object.

use kinformer::sharding::ShardField;
use kinformer_controller::{BoxError, ShardGroup};
use tokio::time::Instant;

use super::*;

fn child() -> Value {
    json!({"metadata": {"generateName": "child-"}})
}

fn elected(server: &Server) -> Manager {
    manager(server).leader_election(LeaderElection::new("lease"))
}

fn sharded(server: &Server) -> Manager {
    manager(server).sharded(ShardGroup::new("test", ShardField::Uid))
}

/// The `timeout=` of the last create of a ConfigMap, in seconds.
fn last_timeout(server: &Server) -> f64 {
    let mut requests = server.requests().into_iter();
    let create = requests.rfind(|r| r.verb() == Verb::Create && r.resource() == "configmaps");
    let text = create.unwrap().param("timeout").unwrap().to_owned();
    text.strip_suffix('s').unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_write_has_a_timeout_which_ends_before_the_lease() {
    let server = Server::new();
    for (manager, bounds) in [
        (manager(&server), [34.0..=34.0, 60.0..=60.0, 2.5..=2.5]),
        (elected(&server), [12.0..=14.0, 12.0..=14.0, 2.5..=2.5]),
    ] {
        let context = context(manager).await;
        let api = context.api::<Map>().await.unwrap().namespace("a");
        api.create(&child()).await.unwrap();
        assert!(bounds[0].contains(&last_timeout(&server)));
        for (query, bound) in [("", &bounds[1]), ("?timeout=2500ms", &bounds[2])] {
            let raw = http::Request::post(format!("/api/v1/namespaces/a/configmaps{query}"));
            let raw = raw.body(child().to_string().into()).unwrap();
            context.client().send(raw).await.unwrap();
            assert!(bound.contains(&last_timeout(&server)));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_webhook_gets_the_time_that_the_lease_has_left() {
    let server = Server::new();
    let context = context(elected(&server)).await;
    let api = context.api::<Map>().await.unwrap().namespace("a");
    for (seconds, lands) in [(11, true), (15, false)] {
        server.inject(
            Verb::Create,
            Fault::delay(seconds * SECOND).on("configmaps"),
        );
        let outcome = api.create(&child()).await;
        assert_eq!(outcome.is_ok(), lands);
    }
    sleep(MINUTE).await;
    assert_eq!(server.list("configmaps").unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_released_only_once_no_write_can_land() {
    for (fault, timeout, stop_after, is_released) in [
        (Fault::lands_after(10 * SECOND), 34, 7, false),
        (Fault::lands_after(10 * SECOND), 34, 15, true),
        (Fault::lands_after(10 * SECOND), 1, 3, true),
        (Fault::reset_after(0), 34, 1, true),
    ] {
        let server = Server::new();
        server.inject(Verb::Create, fault.on("configmaps"));
        let manager = elected(&server).task("write", async move |context| {
            let api = context.api::<Map>().await?.namespace("a");
            let api = api.write_timeout(timeout * SECOND);
            api.create(&child()).await.unwrap_err();
            Ok(())
        });
        manager.run_until(sleep(stop_after * SECOND)).await.unwrap();
        let holder = &server.get("leases", "lease").unwrap()["spec"]["holderIdentity"];
        assert_eq!(holder == "", is_released, "{timeout} s, {stop_after} s");
    }
}

/// The first replica's create loses its connection, and waits in the server's queue. That replica
/// then stops or dies. Whatever the second finds on the server at its first reconcile is final.
#[tokio::test(start_paused = true)]
async fn no_write_lands_after_another_replica_has_taken_over() {
    for replica in [elected, sharded] {
        for (queued, dies) in [3, 9, 13, 20, 33]
            .into_iter()
            .flat_map(|s| [(s, false), (s, true)])
        {
            let server = Server::new();
            create(&server, "replicasets", "a/web");
            server.inject(
                Verb::Create,
                Fault::lands_after(queued * SECOND).on("configmaps"),
            );
            let once = Arc::new(Mutex::new(Some(child())));
            let writer = Controller::new("test", move |_: Object<Set>, context: Context| {
                let child = once.lock().take();
                async move {
                    if let Some(child) = child {
                        drop(context.api::<Map>().await?.create(&child).await);
                    }
                    Ok::<_, BoxError>(Next::Done)
                }
            });
            let (stop, stopped) = oneshot::channel::<()>();
            let first = replica(&server).controller(writer);
            let first = tokio::spawn(first.run_until(async { drop(stopped.await) }));
            let has_written = async || count(&server, Verb::Create, "configmaps") == 1;
            kinformer_testkit::until("the first replica writes", has_written).await;

            let written = Instant::now();
            let log = Log::default();
            let second = tokio::spawn(
                replica(&server)
                    .controller(log.controller())
                    .run_until(pending()),
            );
            match dies {
                true => first.abort(),
                false => drop(stop),
            }
            let has_begun = async || !log.with("a/web").is_empty();
            kinformer_testkit::until("the second replica works", has_begun).await;
            assert!(written.elapsed() < 25 * SECOND, "{:?}", written.elapsed());

            let found = server.list("configmaps").unwrap();
            assert!(queued > 9 || found.len() == 1, "{queued} s, {dies}");
            sleep(MINUTE).await;
            assert_eq!(
                server.list("configmaps").unwrap(),
                found,
                "{queued} s, {dies}"
            );
            second.abort();
        }
    }
}
