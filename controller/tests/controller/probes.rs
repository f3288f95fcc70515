//! `/healthz`, `/readyz` and `/metrics`, over real sockets and so in real time.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use super::*;

#[expect(dead_code, reason = "its main needs a cluster")]
#[path = "../../examples/pod_exporter.rs"]
mod pod_exporter;

async fn serve(manager: Manager) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(manager.serve(listener).run_until(pending()));
    address
}

/// Asks until the response has every one of `parts`.
async fn until(address: SocketAddr, path: &str, parts: &[&str]) -> String {
    let started = Instant::now();
    loop {
        let (mut stream, mut text) = (TcpStream::connect(address).await.unwrap(), String::new());
        let request = format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut text).await.unwrap();
        if parts.iter().all(|part| text.contains(part)) {
            return text;
        }
        assert!(started.elapsed() < MINUTE, "{parts:?} not in {text}");
        sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn readiness_names_what_is_wrong_and_liveness_ignores_it() {
    let server = Server::new();
    let fail = |verb| server.inject(verb, Fault::status(403).times(usize::MAX));
    fail(Verb::Watch);
    let manager = (manager(&server).controller(Log::default().controller()))
        .leader_election(LeaderElection::new("lease"))
        .health_check("disk", || Ok(()));
    let address = serve(manager).await;
    until(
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
    until(address, "/healthz", &[" 200 ", "[+]disk ok"]).await;

    server.clear_faults();
    until(address, "/readyz", &[" 200 "]).await;
    fail(Verb::Update);
    until(
        address,
        "/readyz",
        &[" 500 ", "[+]caches-synced", "[-]lease-renewal"],
    )
    .await;
    until(address, "/readyz/caches-synced", &[" 200 "]).await;
    until(address, "/readyz/other", &[" 404 "]).await;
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
    until(address, "/metrics", &expected).await;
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
        let text = until(address, "/metrics", &["kube_pod_status_phase{"]).await;
        lines.extend(
            text.lines()
                .filter(|l| l.ends_with(r#""Running"} 1"#))
                .map(String::from),
        );
    }
    assert_eq!(lines.len(), 30);
    assert_eq!(std::collections::BTreeSet::from_iter(lines).len(), 30);
}
