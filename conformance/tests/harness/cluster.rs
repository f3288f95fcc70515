use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use http::Method;
use kinformer_conformance::{Api, Cluster, Flavor, kubectl};
use serde_json::{Value, json};

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn the_old_etcd_flavor_keeps_its_promises() {
    exercise(Flavor::OldEtcd).await;
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn the_watch_list_flavor_keeps_its_promises() {
    exercise(Flavor::WatchList).await;
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn the_sharded_flavor_keeps_its_promises() {
    exercise(Flavor::Sharded).await;
}

const WIDGETS: &str = "/apis/example.com/v1/namespaces/default/widgets";

/// One cluster goes through every check, since starting it is the expensive part.
async fn exercise(flavor: Flavor) {
    let mut cluster = Cluster::start(flavor).await;
    let definition = json!({
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"plural": "widgets", "kind": "Widget"},
            "versions": [{"name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object"}}}],
        },
    });
    cluster.api().create_crd(&definition).await;
    create(cluster.api(), "kept").await;

    the_server_has_the_features_of_its_flavor(&cluster).await;
    each_credential_has_its_rights(&cluster).await;
    history_expires(&mut cluster).await;
    a_restore_takes_data_and_versions_back(&mut cluster).await;

    let (address, kubeconfig) = (cluster.address(), cluster.kubeconfig());
    drop(cluster);
    assert!(TcpStream::connect(address).is_err());
    assert!(!kubeconfig.exists());
}

async fn the_server_has_the_features_of_its_flavor(cluster: &Cluster) {
    let query = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let events = watch(cluster.api(), query).await;
    let expected = match cluster.flavor() {
        Flavor::OldEtcd => r#""type":"ERROR""#,
        _ => "k8s.io/initial-events-end",
    };
    assert!(events.contains(expected), "{events}");

    let minor = match cluster.flavor() {
        Flavor::Sharded => "37",
        _ => "34",
    };
    assert_eq!(cluster.api().get("/version").await["minor"], minor);

    let sliver = "shardRange(object.metadata.uid,'0x0000000000000000','0x0000000000000001')";
    let sliver = format!("{WIDGETS}?shardSelector={sliver}");
    let filtered = names(&cluster.api().get(&sliver).await).is_empty();
    assert_eq!(filtered, cluster.flavor() == Flavor::Sharded);
}

async fn each_credential_has_its_rights(cluster: &Cluster) {
    for (token, expected) in [(cluster.unprivileged_token(), 403), ("wrong", 401)] {
        let api = cluster.api().with_token(token);
        let (status, _) = api.send(Method::GET, WIDGETS, None).await.unwrap();
        assert_eq!(status, expected);
    }

    let dir = tempfile::tempdir().unwrap();
    let (proxy, through_proxy) = cluster.proxy();
    for kubeconfig in [cluster.kubeconfig(), through_proxy] {
        assert_eq!(
            kubectl_get(&kubeconfig, dir.path()),
            "widget.example.com/kept\n"
        );
    }
    assert!(proxy.connections() > 0);

    let identity = cluster.client_certificate("operator", "system:masters");
    fs::write(dir.path().join("client.crt"), identity.certificate).unwrap();
    fs::write(dir.path().join("client.key"), identity.key).unwrap();
    let mut config: Value =
        serde_json::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"] =
        json!({"client-certificate": "client.crt", "client-key": "client.key"});
    config["clusters"][0]["cluster"] =
        json!({"server": cluster.url(), "certificate-authority": cluster.ca_file()});
    let kubeconfig = dir.path().join("kubeconfig");
    fs::write(&kubeconfig, config.to_string()).unwrap();
    assert_eq!(
        kubectl_get(&kubeconfig, dir.path()),
        "widget.example.com/kept\n"
    );
}

async fn history_expires(cluster: &mut Cluster) {
    let kept = cluster.api().get(&format!("{WIDGETS}/kept")).await;
    let resume = format!("resourceVersion={}", version(&kept));
    assert_eq!(watch(cluster.api(), &resume).await, "");
    cluster.expire_history(WIDGETS).await;
    let events = watch(cluster.api(), &resume).await;
    assert!(events.contains(r#""reason":"Expired""#), "{events}");
}

async fn a_restore_takes_data_and_versions_back(cluster: &mut Cluster) {
    let snapshot = cluster.snapshot();
    // Enough that the server's own writes at start-up do not catch up.
    let mut latest = 0;
    for number in 0..50 {
        latest = version(&create(cluster.api(), &format!("lost-{number}")).await);
    }
    cluster.kill();
    assert!(TcpStream::connect(cluster.address()).is_err());
    cluster.restore(&snapshot).await;
    cluster.restart().await;
    let list = cluster.api().get(WIDGETS).await;
    assert_eq!(names(&list), ["kept"]);
    assert!(version(&list) < latest);
}

async fn create(api: &Api, name: &str) -> Value {
    let widget =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}});
    api.create(WIDGETS, &widget).await
}

async fn watch(api: &Api, query: &str) -> String {
    let path = format!("{WIDGETS}?watch=1&timeoutSeconds=3&{query}");
    let (status, events) = api.send(Method::GET, &path, None).await.unwrap();
    assert_eq!(status, 200, "{events}");
    events
}

fn kubectl_get(kubeconfig: &Path, cache: &Path) -> String {
    let output = Command::new(kubectl())
        .args(["get", "widgets", "--output=name", "--kubeconfig"])
        .arg(kubeconfig)
        .arg("--cache-dir")
        .arg(cache)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn names(list: &Value) -> Vec<&Value> {
    let items = list["items"].as_array().unwrap();
    items.iter().map(|item| &item["metadata"]["name"]).collect()
}

fn version(object: &Value) -> u64 {
    let version = object["metadata"]["resourceVersion"].as_str();
    version.unwrap().parse().unwrap()
}
