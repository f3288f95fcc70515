//! Exports each pod's phase to Prometheus. Every replica caches one shard, and of each pod one field.
//!
//! ```sh
//! # The first of three replicas. In a StatefulSet, pass the pod's own name.
//! cargo run -p kinformer-controller --example pod_exporter exporter-0 3 127.0.0.1:8080 &
//! curl 127.0.0.1:8080/metrics
//! ```

use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::store::Store;
use kinformer::{Client, Metrics};
use kinformer_controller::{BoxError, Manager};
use serde::Deserialize;
use tokio::net::TcpListener;

#[derive(Deserialize)]
struct Pod {
    status: Option<Status>,
}

#[derive(Deserialize)]
struct Status {
    phase: Option<String>,
}

fn collect(pods: &Store<Pod>, metrics: &mut Metrics) {
    for pod in pods.list() {
        let phase = pod.status.as_ref().and_then(|s| s.phase.as_deref());
        let labels = [
            ("namespace", pod.key().namespace().unwrap_or_default()),
            ("pod", pod.key().name()),
            ("phase", phase.unwrap_or("Unknown")),
        ];
        metrics.gauge("kube_pod_status_phase", "The pod's phase.", &labels, 1.0);
    }
}

pub(crate) fn manager(client: &Client, replica: &str, replicas: u32) -> Result<Manager, BoxError> {
    let shard = ShardSelector::for_pod(ShardField::Uid, replica, replicas)?;
    Ok(Manager::new(client, "pod-exporter")
        .register_with::<Pod>("v1", "Pod", move |pods| pods.shard(shard.clone()))
        .metrics_from(collect))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt::init();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [replica, replicas, address] = &arguments[..] else {
        return Err("usage: pod_exporter NAME-ORDINAL REPLICAS ADDRESS".into());
    };
    let manager = manager(&Client::from_env().await?, replica, replicas.parse()?)?;
    Ok(manager
        .serve(TcpListener::bind(address).await?)
        .run()
        .await?)
}
