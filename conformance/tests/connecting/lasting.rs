//! One client that stays connected: under many watches, and through rotation and a restart.

use std::fs;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use kinformer_client::{Client, Config, ErrorKind};
use kinformer_conformance::{Cluster, Flavor};
use kinformer_watch::Resource;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::timeout;

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn one_client_carries_250_watches_and_outlasts_its_token_and_its_server() {
    let mut cluster = Cluster::start(Flavor::OldEtcd).await;
    let dir = tempfile::tempdir().unwrap();
    let token = dir.path().join("token");
    fs::write(&token, "revoked").unwrap();
    let config = Config::new(cluster.url())
        .ca_file(cluster.ca_file())
        .token_file(&token);
    let client = Client::new(config).unwrap();
    let maps = client
        .api::<Value>(Resource::new("v1", "configmaps"))
        .namespace("default");
    let named = |name: &str| json!({"metadata": {"name": name}});

    assert_eq!(
        maps.create(&named("first")).await.unwrap_err().kind(),
        ErrorKind::Unauthorized
    );
    fs::write(&token, cluster.admin_token()).unwrap();
    let first = maps.create(&named("first")).await.unwrap();

    let version = first.header().resource_version();
    let path = format!("/api/v1/namespaces/default/configmaps?watch=1&resourceVersion={version}");
    let mut watches = Vec::new();
    for _ in 0..250 {
        let response = client
            .send(Request::get(&path).body(Bytes::new()).unwrap())
            .await
            .unwrap();
        assert_eq!(response.version(), http::Version::HTTP_2);
        watches.push(response.into_body());
    }
    maps.create(&named("second")).await.unwrap();
    for watch in &mut watches {
        let event = timeout(Duration::from_secs(60), watch.chunk())
            .await
            .unwrap();
        assert!(event.unwrap().unwrap().starts_with(br#"{"type":"ADDED""#));
    }

    cluster.kill();
    for watch in watches {
        assert_eq!(
            watch.read_to_end(1 << 20).await.unwrap_err().kind(),
            ErrorKind::Transport
        );
    }
    let refused = maps.get("first").await.unwrap_err();
    assert!(
        refused.to_string().contains("Connection refused"),
        "{refused}"
    );
    cluster.restart().await;
    maps.create(&named("third")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn writes_happen_exactly_once_while_the_server_sheds_connections() {
    let cluster = Cluster::start_with(Flavor::OldEtcd, &["--goaway-chance=0.02"]).await;
    let maps = crate::admin(&cluster).api::<Value>(Resource::new("v1", "configmaps"));
    let maps = maps.namespace("default");
    let mut writers = JoinSet::new();
    for _ in 0..20 {
        let maps = maps.clone();
        writers.spawn(async move {
            for _ in 0..50 {
                maps.create(&json!({"metadata": {"generateName": "a"}}))
                    .await
                    .unwrap();
            }
        });
    }
    writers.join_all().await;
    assert_eq!(
        maps.list(&Default::default())
            .await
            .unwrap()
            .objects()
            .len(),
        1000
    );
}
