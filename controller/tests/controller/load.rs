//! A server in trouble gets fewer requests, and never more.

use super::*;

/// A server with this many owners, and a manager in which each makes one child.
pub(crate) fn makers(
    owners: usize,
    adjust: fn(Controller<Set>) -> Controller<Set>,
) -> (Server, Manager) {
    let server = Server::new();
    (0..owners).for_each(|n| _ = create(&server, "replicasets", &format!("a/set-{n}")));
    let controller = Controller::new("maker", async |set: Object<Set>, context: Context| {
        if context.owned::<Map>(&set).await?.is_empty() {
            let metadata = json!({
                "generateName": "child-",
                "labels": {"owner": set.key().name()},
                "ownerReferences": [context.controller_reference(&set)?],
            });
            let api = context.api::<Map>().await?;
            // As text, so that nothing can be learnt from the error's type.
            (api.create(&json!({"metadata": metadata})).await).map_err(|e| e.to_string())?;
        }
        Ok(Next::Done)
    });
    let manager = manager(&server).controller(adjust(controller.owns::<Map>()));
    (server, manager)
}

#[tokio::test(start_paused = true)]
async fn no_key_writes_before_a_retry_after_is_up() {
    let (server, manager) = makers(50, |controller| controller);
    server.inject(Verb::Create, Fault::status(429).retry_after(32));
    start(manager).await;
    sleep(30 * SECOND).await;
    assert_eq!(count(&server, Verb::Create, ""), 1);
    sleep(5 * SECOND).await;
    assert_eq!(server.list("configmaps").unwrap().len(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_failing_server_that_says_when_sets_the_keys_backoff() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    server.inject(Verb::Patch, Fault::status(503).retry_after(50));
    let controller = Controller::new("c", async |_: Object<Set>, context: Context| {
        context
            .api::<Set>()
            .await?
            .patch("one", &Patch::merge(&json!({})))
            .await?;
        Ok(Next::Done)
    });
    start(manager(&server).controller(controller)).await;
    for (wait, patches) in [(48, 1), (2, 2)] {
        sleep(wait * SECOND).await;
        assert_eq!(count(&server, Verb::Patch, ""), patches);
    }
}

#[tokio::test(start_paused = true)]
async fn a_disruption_budget_pauses_nothing_else() {
    let server = Server::new();
    let context = context(manager(&server).register::<Value>("v1", "Pod")).await;
    server.inject(Verb::Create, Fault::status(429).retry_after(60));
    let pods = context.api::<Value>().await.unwrap().namespace("a");
    pods.subresource::<Value>("p", "eviction")
        .create(&json!({}))
        .await
        .unwrap_err();
    pods.create(&json!({"metadata": {"name": "q"}}))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn creates_that_fail_together_share_their_lists_and_make_no_surplus() {
    for fault in [Fault::status(500), Fault::reset_after(0)] {
        let (server, manager) = makers(100, |controller| controller);
        server.inject(Verb::Create, fault.times(100));
        start(manager).await;
        server.set_watch_delay("configmaps", 20 * SECOND);
        sleep(MINUTE).await;
        assert_eq!(server.list("configmaps").unwrap().len(), 100);
        assert!((1..=3).contains(&count(&server, Verb::List, "configmaps")));
    }
}

#[tokio::test(start_paused = true)]
async fn lists_that_fail_too_back_off_together() {
    let (server, manager) = makers(100, |controller| controller);
    for verb in [Verb::Create, Verb::List] {
        server.inject(verb, Fault::status(500).times(usize::MAX));
    }
    start(manager).await;
    sleep(MINUTE).await;
    assert!((1..=10).contains(&count(&server, Verb::List, "configmaps")));
}

#[tokio::test(start_paused = true)]
async fn owners_whose_writes_do_not_show_count_against_a_bound() {
    let (server, manager) = makers(0, |controller| controller.max_waiting(10));
    start(manager).await;
    server.set_watch_delay("configmaps", 30 * SECOND);
    (0..25).for_each(|n| _ = create(&server, "replicasets", &format!("a/set-{n}")));
    for (wait, children) in [(29, 10), (30, 20), (30, 25)] {
        sleep(wait * SECOND).await;
        assert_eq!(server.list("configmaps").unwrap().len(), children);
    }
}

#[tokio::test(start_paused = true)]
async fn only_priority_and_fairness_pauses_other_resources() {
    let plain = Fault::reply(
        429,
        "text/plain",
        "Too many requests, please try again later.",
    );
    for (fault, goes_on) in [(Fault::status(429), true), (plain, false)] {
        let server = Server::new();
        let context = context(manager(&server)).await;
        server.inject(Verb::Get, fault.retry_after(60));
        context
            .api::<Map>()
            .await
            .unwrap()
            .namespace("a")
            .get("one")
            .await
            .unwrap_err();
        let sets = context.api::<Set>().await.unwrap().namespace("a");
        assert_eq!(
            sets.create(&json!({"metadata": {"name": "one"}}))
                .await
                .is_ok(),
            goes_on
        );
    }
}
