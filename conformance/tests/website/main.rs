//! The website example, as two processes on kube-apiserver.
//!
//! That server runs no controllers, so the test plays the Deployment's, and checks owner references
//! in place of the garbage collector.

/// Its unit tests come along, and so run on a real server too.
#[expect(dead_code, reason = "its main needs a kubeconfig")]
#[path = "../../../controller/examples/website/main.rs"]
mod example;

use std::process::Command;
use std::time::Duration;

use http::Method;
use kinformer::watch::Resource;
use kinformer_conformance::{Api, Cluster, Flavor, Replica, client};
use kinformer_testkit::until;
use serde_json::{Value, json};
use tokio::time::sleep;

const PROGRAM: &str = env!("CARGO_BIN_EXE_website");
const SITE: &str = "/apis/example.com/v1/namespaces/shop/websites/hello";
const PAGE: &str = "/api/v1/namespaces/shop/configmaps/hello-page";
const SERVICE: &str = "/api/v1/namespaces/shop/services/hello";
const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/shop/deployments/hello";
const SECRET: &str = "/api/v1/namespaces/shop/secrets/hello";
const DIRECTORY: &str = "/api/v1/namespaces/default/configmaps/websites";
const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases/website-operator";

macro_rules! manifests {
    ($file:literal) => {
        serde_saphyr::from_multiple::<Value>(include_str!(concat!(
            "../../../controller/examples/website/",
            $file
        )))
        .unwrap()
    };
}

// It uses that macro.
mod upgrade;

#[test]
fn the_definition_is_the_one_that_the_program_prints() {
    let printed = Command::new(PROGRAM).arg("--crd").output().unwrap().stdout;
    assert_eq!(
        manifests!("crd.yaml"),
        [serde_json::from_slice::<Value>(&printed).unwrap()]
    );
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn the_operator_repairs_rests_survives_its_leader_and_cleans_up() {
    let cluster = Cluster::start(Flavor::WatchList).await;
    let api = cluster.api();
    api.create_crd(&manifests!("crd.yaml")[0]).await;
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "shop"}}))
        .await;
    for object in manifests!("rbac.yaml") {
        create(&cluster, object["metadata"]["namespace"].as_str(), &object).await;
    }
    let url = cluster.url();
    let start = |name| {
        Replica::start(
            &cluster,
            &url,
            Command::new(PROGRAM).into(),
            "website-operator",
            name,
        )
    };
    let mut leader = start("first").await;
    read_until(api, LEASE, |lease| holder(lease) == "first").await;
    let mut standby = start("second").await;

    comes_up(&cluster).await;
    repairs_drift(api).await;
    rests(api).await;
    assert!(
        !leader.log().contains("WARN"),
        "nothing so far is cause for alarm"
    );
    names_a_rival(api, &leader).await;

    leader.signal("KILL").await;
    leader.exit().await;
    api.patch(SITE, &json!({"spec": {"html": "a \u{2028} b"}}))
        .await;
    read_until(api, PAGE, |page| {
        page["data"]["index.html"] == "a \u{2028} b"
    })
    .await;
    assert_eq!(holder(&api.get(LEASE).await), "second");

    cleans_up(api).await;
    standby.signal("TERM").await;
    assert!(standby.exit().await.success());
    assert_eq!(holder(&api.get(LEASE).await), "");
    assert!(standby.log().contains("shutting down"));
    for log in [leader.log(), standby.log()] {
        assert!(!log.contains("forbidden") && !log.contains("hunter2"));
    }
}

async fn comes_up(cluster: &Cluster) {
    let (api, [secret, site]) = (cluster.api(), &manifests!("hello.yaml")[..]) else {
        panic!("expected a Secret and a Website");
    };
    let site = create(cluster, Some("shop"), site).await;
    let first = read_until(api, SITE, |site| ready(site)["reason"] == "NoSecret").await;
    assert_eq!(
        first["metadata"]["finalizers"],
        json!(["example.com/directory"])
    );
    let foreign = json!({"type": "Audited", "status": "True", "extra": 1});
    let status = json!({"status": {"conditions": [foreign, ready(&first)]}});
    api.patch(&format!("{SITE}/status"), &status).await;

    create(cluster, Some("shop"), secret).await;
    let second = read_until(api, SITE, |site| ready(site)["reason"] == "Pods").await;
    assert_eq!(
        ready(&second)["lastTransitionTime"],
        ready(&first)["lastTransitionTime"]
    );
    for child in [PAGE, SERVICE, DEPLOYMENT] {
        let owners = &api.get(child).await["metadata"]["ownerReferences"];
        assert_eq!(owners[0]["uid"], site["metadata"]["uid"]);
    }
    assert_eq!(
        api.get(DIRECTORY).await["data"],
        json!({"hello.shop": "http://hello.shop"})
    );

    // A busy rollout changes the condition each time, and is no loop.
    api.patch(SITE, &json!({"spec": {"replicas": 30}})).await;
    for pods in 1..=30 {
        let status = json!({"status": {"replicas": pods, "readyReplicas": pods}});
        api.patch(&format!("{DEPLOYMENT}/status"), &status).await;
        let message = format!("{pods} of 30 pods are ready");
        read_until(api, SITE, |site| ready(site)["message"] == message).await;
    }
    let last = api.get(SITE).await;
    assert_eq!(
        (&ready(&last)["status"], &ready(&last)["observedGeneration"]),
        (&json!("True"), &json!(2))
    );
    assert_eq!(last["status"]["conditions"][0], foreign);
}

async fn repairs_drift(api: &Api) {
    api.patch(DEPLOYMENT, &json!({"spec": {"replicas": 7}}))
        .await;
    read_until(api, DEPLOYMENT, |it| it["spec"]["replicas"] == 30).await;
    api.patch(PAGE, &json!({"data": {"index.html": null}}))
        .await;
    read_until(api, PAGE, |page| {
        page["data"]["index.html"] == "<h1>Hello</h1>"
    })
    .await;
    let old = api.get(SERVICE).await["metadata"]["uid"].clone();
    api.delete(SERVICE).await;
    read_until(api, SERVICE, |it| {
        it["metadata"]["uid"].is_string() && it["metadata"]["uid"] != old
    })
    .await;

    let secret = api
        .patch(SECRET, &json!({"stringData": {"TZ": "hunter2"}}))
        .await;
    read_until(api, DEPLOYMENT, |it| {
        it["spec"]["template"]["metadata"]["annotations"]["example.com/secret"]
            == secret["metadata"]["resourceVersion"]
    })
    .await;
}

/// Also a reconcile that has a cause makes no write, if there is nothing to change.
async fn rests(api: &Api) {
    sleep(Duration::from_secs(3)).await;
    let before = writes(api).await;
    assert!(before > 30, "the count must see the earlier writes");
    api.patch(SITE, &json!({"metadata": {"labels": {"poked": "yes"}}}))
        .await;
    sleep(Duration::from_secs(60)).await;
    assert_eq!(writes(api).await, before + 1);
}

async fn names_a_rival(api: &Api, operator: &Replica) {
    for _ in 0..25 {
        let edit = json!({"data": {"index.html": "hunter2"}});
        api.patch(&format!("{PAGE}?fieldManager=rival"), &edit)
            .await;
        read_until(api, PAGE, |page| page["data"]["index.html"] != "hunter2").await;
    }
    let log = operator.log();
    let [warning] = log
        .lines()
        .filter(|line| line.contains("WARN"))
        .collect::<Vec<_>>()[..]
    else {
        panic!("expected one warning");
    };
    for part in [
        "key=shop/hello",
        "ConfigMap shop/hello-page",
        r#"data["index.html"]"#,
        r#"other_manager="rival""#,
    ] {
        assert!(warning.contains(part), "{part}");
    }
}

async fn cleans_up(api: &Api) {
    let both = json!({"metadata": {"finalizers": ["example.com/other", "example.com/directory"]}});
    api.patch(SITE, &both).await;
    api.delete(SITE).await;
    read_until(api, SITE, |site| {
        site["metadata"]["finalizers"] == json!(["example.com/other"])
    })
    .await;
    assert_eq!(api.get(DIRECTORY).await["data"], Value::Null);
}

async fn create(cluster: &Cluster, namespace: Option<&str>, object: &Value) -> Value {
    let plural = object["kind"].as_str().unwrap().to_lowercase() + "s";
    let resource = Resource::new(object["apiVersion"].as_str().unwrap(), &plural);
    let path = client(&cluster.kubeconfig()).collection_path(&resource, namespace);
    cluster.api().create(&path.unwrap(), object).await
}

/// Reads `path` until its answer, which may be a `Status`, is as wanted.
async fn read_until(api: &Api, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
    until(&format!("{path} is as wanted"), async || {
        let (_, text) = api.send(Method::GET, path, None).await.unwrap();
        let answer: Value = text.parse().unwrap();
        if is_wanted(&answer) {
            Ok(answer)
        } else {
            Err(answer)
        }
    })
    .await
}

/// The server's count of writes to what the operator may write, other than its Lease.
async fn writes(api: &Api) -> u64 {
    let metrics = api.send(Method::GET, "/metrics", None).await.unwrap().1;
    let has = |line: &str, label, values: &[&str]| {
        values
            .iter()
            .any(|v| line.contains(&format!(",{label}=\"{v}\"")))
    };
    let lines = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total{")
            && has(line, "verb", &["APPLY", "DELETE", "PATCH", "POST", "PUT"])
            && has(
                line,
                "resource",
                &[
                    "configmaps",
                    "deployments",
                    "events",
                    "services",
                    "websites",
                ],
            )
    });
    lines
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

fn holder(lease: &Value) -> &str {
    let identity = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
    identity.split('_').next().unwrap()
}

fn ready(site: &Value) -> Value {
    let mut conditions = site["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|c| c["type"] == "Ready")
        .cloned()
        .unwrap_or_default()
}
