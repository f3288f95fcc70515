//! `/healthz`, `/readyz` and `/metrics`, over real sockets and so in real time.

use std::net::SocketAddr;

use kinformer_testkit::until;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;

#[expect(dead_code, reason = "its main needs a cluster")]
#[path = "../../examples/pod_exporter.rs"]
pub(crate) mod pod_exporter;

pub(crate) async fn serve(manager: Manager) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(manager.serve(listener).run_until(pending()));
    address
}

/// Asks until the response has every one of `parts`.
pub(crate) async fn answer_with(address: SocketAddr, path: &str, parts: &[&str]) -> String {
    until(&format!("{path} has {parts:?}"), async || {
        let (mut stream, mut text) = (TcpStream::connect(address).await.unwrap(), String::new());
        let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut text).await.unwrap();
        let has_all = parts.iter().all(|part| text.contains(part));
        if has_all { Ok(text) } else { Err(text) }
    })
    .await
}

#[tokio::test]
async fn readiness_names_what_is_wrong_and_liveness_ignores_it() {
    let server = Server::new();
    let fail = |verb| server.inject(verb, Fault::status(403).times(usize::MAX));
    forbid(&server, "replicasets");
    let manager = (manager(&server).controller(Log::default().controller()))
        .leader_election(LeaderElection::new("lease"))
        .health_check("disk", || Ok(()));
    let address = serve(manager).await;
    answer_with(
        address,
        "/readyz",
        &[
            " 500 ",
            "[-]caches-synced",
            "[-]informers-fresh",
            "replicasets.apps: Forbidden",
        ],
    )
    .await;
    answer_with(address, "/healthz", &[" 200 ", "[+]disk ok"]).await;

    server.clear_faults();
    answer_with(address, "/readyz", &[" 200 "]).await;
    fail(Verb::Update);
    answer_with(
        address,
        "/readyz",
        &[" 500 ", "[+]caches-synced", "[-]lease-renewal"],
    )
    .await;
    answer_with(address, "/readyz/caches-synced", &[" 200 "]).await;
    answer_with(address, "/readyz/other", &[" 404 "]).await;
}

#[tokio::test]
async fn metrics_have_controller_runtimes_names_and_count_skips() {
    let server = Server::new();
    create(&server, "replicasets", "a/one");
    server.set_watch_delay("configmaps", 60 * MINUTE);
    let controller = Controller::new("sets", async |_: Object<Set>, context: Context| {
        let child = json!({"metadata": {"name": "child"}});
        context.api::<Map>().await?.create(&child).await?;
        Ok(Next::After(Duration::from_millis(1)))
    });
    let address = serve(manager(&server).controller(controller.owns::<Map>())).await;
    let expected = [
        r#"stale_sync_skips_total{controller="sets",group="",resource="configmaps"} 1"#,
        r#"controller_runtime_reconcile_total{controller="sets",result="requeue_after"} 1"#,
        r#"controller_runtime_reconcile_errors_total{controller="sets"} 0"#,
        r#"controller_runtime_reconcile_time_seconds_count{controller="sets"} 1"#,
        r#"workqueue_depth{controller="sets",name="sets"} 0"#,
        r#"informer_objects{name="test",group="apps",version="v1",resource="replicasets"} 1"#,
    ];
    answer_with(address, "/metrics", &expected).await;
}

#[tokio::test]
async fn a_timer_counts_as_a_retry_and_a_debounce_does_not() {
    let server = Server::new();
    let controller = Controller::new("c", async |_: Object<Set>, _| Ok(Next::After(60 * MINUTE)));
    let address = serve(manager(&server).controller(controller.debounce(SECOND / 20))).await;
    answer_with(address, "/metrics", &["workqueue_retries_total"]).await;
    (0..3).for_each(|n| _ = create(&server, "replicasets", &format!("a/{n}")));
    let done = r#"workqueue_work_duration_seconds_count{controller="c",name="c"} 3"#;
    let text = answer_with(address, "/metrics", &[done]).await;
    assert!(text.contains(r#"workqueue_retries_total{controller="c",name="c"} 3"#));
}

#[tokio::test]
async fn the_exporters_replicas_report_each_pod_once() {
    let server = Server::new();
    for n in 0..30 {
        let pod = json!({"metadata": {"name": format!("p{n}")}, "status": {"phase": "Running"}});
        server.create("pods", pod).unwrap();
    }
    let mut lines = Vec::new();
    for replica in ["exporter-0", "exporter-1", "exporter-2"] {
        let address = serve(pod_exporter::manager(&server.client(), replica, 3).unwrap()).await;
        let text = answer_with(address, "/metrics", &["kube_pod_status_phase{"]).await;
        lines.extend(
            text.lines()
                .filter(|l| l.ends_with(r#""Running"} 1"#))
                .map(String::from),
        );
    }
    assert_eq!(lines.len(), 30);
    assert_eq!(std::collections::BTreeSet::from_iter(lines).len(), 30);
}

#[tokio::test]
async fn a_forbidden_namespace_and_an_absent_optional_kind_leave_the_manager_ready() {
    let (server, log) = (Server::new(), Log::default());
    changing::label(&server, "a", "red");
    let optional = Controller::new("absent", async |_: Object<Value>, _| Ok(Next::Done));
    let manager = (manager(&server).namespaces_matching("team=red".parse().unwrap()))
        .controller(optional.kind("example.com/v1", "Flock").optional());
    let address = serve(manager.controller(log.controller())).await;
    answer_with(address, "/readyz", &["200 OK"]).await;

    forbid(&server, "replicasets");
    changing::label(&server, "b", "red");
    let labels = r#"{name="test",group="apps",version="v1",resource="replicasets"}"#;
    let lines = ["informer_unsynced_namespaces", "informer_errors_total"]
        .map(|name| format!("{name}{labels} 1"));
    answer_with(address, "/metrics", &[&lines[0], &lines[1]]).await;
    assert!(
        answer_with(address, "/readyz", &[])
            .await
            .contains("200 OK")
    );
    changing::label(&server, "a", "blue");
    answer_with(address, "/readyz", &["replicasets.apps: Forbidden"]).await;
}

#[tokio::test]
async fn a_manager_that_drains_is_not_ready() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel::<()>());
    let manager = manager(&Server::new()).replica_task("slow", async |_| pending().await);
    tokio::spawn(
        manager
            .serve(listener)
            .run_until(async { drop(stopped.await) }),
    );
    answer_with(address, "/readyz", &["200 OK"]).await;
    drop(stop);
    answer_with(
        address,
        "/readyz",
        &[" 500 ", "[-]running failed: shutting down"],
    )
    .await;
}

#[tokio::test]
async fn an_informer_from_outside_counts_towards_readiness() {
    let (server, other) = (Server::new(), Server::new());
    forbid(&other, "configmaps");
    let (maps, driver) =
        kinformer::Informer::<Map>::new(&other.client(), Query::new("v1", "configmaps"));
    let driver = tokio::spawn(driver);
    let address = serve(manager(&server).informer("other", &maps)).await;
    answer_with(
        address,
        "/readyz",
        &["[-]caches-synced", "configmaps: Forbidden"],
    )
    .await;
    other.clear_faults();
    answer_with(address, "/readyz", &["200 OK"]).await;
    answer_with(address, "/metrics", &[r#"informer_synced{name="other""#]).await;
    driver.abort();
    answer_with(address, "/readyz", &["configmaps: stopped"]).await;
}

#[tokio::test]
async fn a_loop_is_counted() {
    let server = Server::new();
    create(&server, "configmaps", "a/one");
    let address = serve(manager(&server).controller(explaining::counter(30))).await;
    answer_with(
        address,
        "/metrics",
        &[r#"reconcile_loops_total{controller="counter",cause="own_writes"} 1"#],
    )
    .await;
}
