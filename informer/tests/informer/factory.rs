//! Sharing informers, and reporting on them.

use std::sync::{Arc, OnceLock, mpsc};

use kinformer::queue::WorkQueue;
use kinformer::{Factory, Metadata, Metrics};

use super::*;

#[tokio::test(start_paused = true)]
async fn there_is_one_watch_for_each_type_and_query() {
    let server = Server::new();
    server
        .create(
            MAPS,
            json!({"metadata": {"name": "a", "annotations": {"k": "hunter2"}}}),
        )
        .unwrap();
    let factory = Factory::new(&server.client());
    factory.informer::<Value>(maps().labels("a=b,c".parse().unwrap()));
    factory.informer::<Value>(maps().labels("c, a==b".parse().unwrap()));
    factory.informer::<Value>(maps());
    sleep(SECOND).await;
    assert_eq!(server.open_watches(), 0);

    factory.start();
    factory.start();
    let late = factory.clone().informer::<Metadata>(maps().metadata_only());
    factory.wait_for_sync(HOUR).await.unwrap();
    assert_eq!(server.open_watches(), 3);
    let metadata = late.store().get("default/a").unwrap();
    assert!(
        metadata.annotations()["k"] == "hunter2" && !format!("{:?}", *metadata).contains("hunter2")
    );
}

#[tokio::test(start_paused = true)]
async fn waiting_for_all_names_the_one_that_fails() {
    let factory = Factory::new(&Server::new().client());
    factory.informer::<Value>(maps());
    factory.informer::<Value>(Query::new("example.com/v1", "widgets"));
    factory.start();
    let error = factory.wait_for_sync(SECOND).await.unwrap_err().to_string();
    assert!(
        error.contains("widgets.example.com") && error.contains("(404)"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn shutdown_and_drop_leave_no_task_behind() {
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    for by_drop in [false, true] {
        let server = Server::new();
        let factory = Factory::new(&server.client());
        let informer = factory.informer::<Value>(maps().namespaces(["a", "b"]));
        factory.start();
        factory.wait_for_sync(HOUR).await.unwrap();
        assert_eq!((tasks(), server.open_watches()), (1, 2));
        if by_drop {
            drop(factory);
            sleep(SECOND).await;
        } else {
            factory.shutdown().await;
            let late = factory.informer::<Value>(maps());
            assert_eq!(
                late.wait_for_sync(HOUR).await.unwrap_err().kind(),
                ErrorKind::Stopped
            );
        }
        assert_eq!((tasks(), server.open_watches()), (0, 0));
        assert_eq!(
            informer.wait_for_sync(HOUR).await.unwrap_err().kind(),
            ErrorKind::Stopped
        );
    }
}

#[tokio::test(start_paused = true)]
async fn metrics_have_upstreams_names_and_distinct_escaped_labels() {
    let server = Server::new();
    create(&server, "a/x");
    let informer = synced(&server, maps()).await;
    sleep(SECOND * 2).await;
    let queue = WorkQueue::new();
    queue.add(1);

    let mut metrics = Metrics::new();
    metrics.informer("a\"\n\\", &informer.stats());
    metrics.informer("a\"\n\\", &informer.stats());
    metrics.work_queue(&[("name", "q")], &queue.stats());
    let text = metrics.to_string();

    let labels = r#"name="a\"\n\\-2",group="",version="v1",resource="configmaps""#;
    for line in [
        format!(
            "informer_store_resource_version{{{labels}}} {}",
            server.resource_version()
        ),
        format!("informer_last_heard_seconds{{{labels}}} 2"),
        format!("informer_lists_total{{{labels}}} 1"),
        format!("informer_processing_latency_seconds_bucket{{{labels},le=\"+Inf\"}} 1"),
        "# TYPE informer_processing_latency_seconds histogram".into(),
        "workqueue_depth{name=\"q\"} 1".into(),
    ] {
        assert_eq!(
            text.lines().filter(|other| *other == line).count(),
            1,
            "{line} in\n{text}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn queued_items_counts_the_changes_that_are_received_but_not_yet_applied() {
    fn queued_items(informer: &Informer<()>) -> String {
        let mut metrics = Metrics::new();
        metrics.informer("i", &informer.stats());
        let text = metrics.to_string();
        let sample = text
            .lines()
            .find(|l| l.starts_with("informer_queued_items"));
        sample.unwrap().rsplit(' ').next().unwrap().into()
    }

    // Each poll of the driver drains the queue, so the scrapes are made during one, by a transform.
    let (server, handle) = (Server::new(), Arc::new(OnceLock::new()));
    let (own, (sender, scrapes)) = (Arc::clone(&handle), mpsc::channel());
    let scrape = move |_: Value| sender.send(queued_items(own.get().unwrap())).unwrap();
    let (informer, driver) = Informer::with_transform(&server.client(), maps(), scrape);
    let informer = handle.get_or_init(|| informer);
    tokio::spawn(driver);
    informer.wait_for_sync(HOUR).await.unwrap();

    for key in ["a/x", "a/y", "a/z"] {
        create(&server, key);
    }
    sleep(SECOND).await;
    assert_eq!(Vec::from_iter(scrapes.try_iter()), ["0", "1", "2"]);
    assert_eq!((informer.store().len(), &*queued_items(informer)), (3, "0"));
}
