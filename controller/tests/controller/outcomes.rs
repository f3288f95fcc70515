//! Errors that are not retried, reconciles that do not return, and bursts.

use kinformer_controller::terminal;

use super::*;

#[tokio::test(start_paused = true)]
async fn a_terminal_error_waits_for_the_next_change() {
    let (server, (log, _guard)) = (Server::new(), Log::traced());
    create(&server, "replicasets", "a/one");
    let controller = Controller::new("c", async |_: Object<Set>, _| Err(terminal("a bad spec")));
    start(manager(&server).controller(controller)).await;
    sleep(60 * MINUTE).await;
    assert_eq!(log.with("a bad spec").len(), 1);
    server
        .patch("replicasets", "a/one", json!({"spec": {"replicas": 1}}))
        .unwrap();
    sleep(SECOND).await;
    assert_eq!(log.with("a bad spec").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_hangs_is_logged_and_a_deadline_frees_its_worker() {
    let (server, (log, _guard)) = (Server::new(), Log::traced());
    create(&server, "replicasets", "a/one");
    let hanging = |name| Controller::new(name, async |_: Object<Set>, _| pending().await);
    let manager = manager(&server).controller(hanging("endless"));
    start(manager.controller(hanging("limited").deadline(25 * SECOND))).await;
    sleep(55 * SECOND).await;
    assert!(log.with("has not returned").is_empty());
    assert_eq!(log.with("deadline of 25s").len(), 2);
    sleep(4 * MINUTE).await;
    let warnings = log.with("has not returned");
    assert_eq!(warnings.len(), 3, "after one, two and four minutes");
    assert!(
        warnings
            .iter()
            .all(|line| line.contains(r#""endless" key=a/one"#))
    );
}

#[tokio::test(start_paused = true)]
async fn a_debounce_merges_a_burst_and_is_not_starved_by_one() {
    let (server, log) = (Server::new(), Log::default());
    create(&server, "replicasets", "a/one");
    start(manager(&server).controller(log.controller().debounce(5 * SECOND))).await;
    assert_eq!(log.take().await, ["a/one"]);
    for n in 0..40 {
        server
            .patch("replicasets", "a/one", json!({"spec": {"replicas": n}}))
            .unwrap();
        sleep(SECOND * 3 / 10).await;
    }
    assert_eq!(log.take().await.len(), 2);
    sleep(MINUTE).await;
    assert_eq!(log.take().await.len(), 1);
}
