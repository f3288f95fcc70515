//! The metrics of a program without a manager.

use kinformer::Metrics;
use kinformer::queue::{DeltaFifo, Histogram};
use kinformer::reflector::Reflector;
use kinformer::store::Store;

use super::*;

#[track_caller]
fn assert_has(text: &str, line: &str) {
    assert!(text.lines().any(|other| other == line), "{text}");
}

#[test]
fn no_name_that_is_known_only_at_run_time_spoils_a_scrape() {
    let names = ["a.b", "a/b", "a_b", "9", "", "__name__", "x\"} 1\ny", "é"].map(String::from);
    let labels = names.each_ref().map(|name| (name.as_str(), "\"\\\n"));
    let mut metrics = Metrics::new();
    metrics.gauge(&names[0], "two\nlines", &labels, 1.0);
    let legal = "a_b a_b_conflict1 a_b_conflict2 _9 _ _name__ x___1_y __conflict1";
    let pairs = Vec::from_iter(legal.split(' ').map(|name| format!(r#"{name}="\"\\\n""#)));
    let head = "# HELP a_b two\\nlines\n# TYPE a_b gauge";
    assert_eq!(
        metrics.to_string(),
        format!("{head}\na_b{{{}}} 1\n", pairs.join(","))
    );

    metrics.histogram("h", "", &[("le", "mine")], &Histogram::default());
    assert_has(
        &metrics.to_string(),
        r#"h_bucket{le_conflict1="mine",le="+Inf"} 0"#,
    );
}

#[tokio::test(start_paused = true)]
async fn a_bare_reflector_and_its_client_are_exported() {
    let server = Server::new();
    server.inject(Verb::Watch, Fault::status(429));
    let client = server.client().with_rate_limit(0.5, 1).unwrap();
    let reflector = Reflector::<Value>::new(&client, maps());
    let (monitor, (sink, _fifo)) = (reflector.monitor(), DeltaFifo::new());
    tokio::spawn(reflector.run(sink));
    let api = client
        .api::<Value>(maps().resource().clone())
        .namespace("a");
    api.get("absent").await.unwrap_err();
    server.inject(Verb::Create, Fault::hang());
    timeout(10 * SECOND, api.create(&json!({})))
        .await
        .unwrap_err();

    let mut metrics = Metrics::new();
    metrics.reflector("bare", maps().resource(), &monitor.stats());
    metrics.client(&[], &client.stats());
    for line in [
        r#"informer_lists_total{name="bare",group="",version="v1",resource="configmaps"} 1"#,
        r#"informer_errors_total{name="bare",group="",version="v1",resource="configmaps"} 1"#,
        r#"rest_client_requests_total{code="200",method="GET"} 1"#,
        r#"rest_client_requests_total{code="404",method="GET"} 1"#,
        r#"rest_client_requests_total{code="429",method="GET"} 1"#,
        r#"rest_client_requests_total{code="<error>",method="POST"} 1"#,
        "rest_client_rate_limiter_duration_seconds_count 2",
        "rest_client_rate_limiter_duration_seconds_sum 2",
    ] {
        assert_has(&metrics.to_string(), line);
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_the_cluster_has_overtaken_counts_as_a_divergence() {
    let server = Server::new();
    let create = |name: &str| {
        let map = json!({"metadata": {"namespace": "a", "name": name}});
        server.create("configmaps", map).unwrap();
    };
    let backup = server.backup();
    create("lost");
    let reflector = Reflector::<Value>::new(&server.client(), maps());
    let (monitor, (_store, writer)) = (reflector.monitor(), Store::new());
    tokio::spawn(reflector.run(writer));
    sleep(SECOND).await;
    server.restore(&backup);
    ["x", "y", "z"].into_iter().for_each(create);
    sleep(60 * SECOND).await;

    let mut metrics = Metrics::new();
    metrics.reflector("bare", maps().resource(), &monitor.stats());
    for line in [
        r#"informer_rewinds_total{name="bare",group="",version="v1",resource="configmaps"} 0"#,
        r#"informer_divergences_total{name="bare",group="",version="v1",resource="configmaps"} 1"#,
    ] {
        assert_has(&metrics.to_string(), line);
    }
}

#[cfg(feature = "serve")]
#[tokio::test]
async fn each_request_for_metrics_gets_a_new_scrape() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::{TcpListener, TcpStream};

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let queue = kinformer::queue::WorkQueue::new();
    let scraped = queue.clone();
    tokio::spawn(Metrics::serve(listener, move |metrics| {
        metrics.work_queue(&[("name", "own")], &scraped.stats());
    }));
    let get = async |path: &str| {
        let (mut stream, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        let request = format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    };
    assert_has(&get("/metrics").await, r#"workqueue_depth{name="own"} 0"#);
    queue.add(1);
    assert_has(&get("/metrics").await, r#"workqueue_depth{name="own"} 1"#);
    assert_has(&get("/healthz").await, "HTTP/1.1 200 OK");
    assert_has(&get("/other").await, "HTTP/1.1 404 Not Found");
}
