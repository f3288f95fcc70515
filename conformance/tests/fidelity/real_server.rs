//! What `RealServer` installs works at the first try.

use kinformer::client::Api;
use kinformer::watch::Resource;
use kinformer_testkit::RealServer;
use kinformer_webhook::{Certificates, Conversions, Request, Verdict, Webhooks};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const MANIFESTS: &str = include_str!("real_server.yaml");

fn widgets(server: &RealServer, version: &str) -> Api<Value> {
    let resource = Resource::new(&format!("example.com/{version}"), "widgets");
    server.client().api(resource).namespace("default")
}

fn widget(name: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": {}})
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server: run conformance/run"]
async fn definitions_and_webhooks_work_once_they_are_installed() {
    let server = RealServer::start().await.unwrap();
    server.install_crds(MANIFESTS).await.unwrap();
    let [v1, v2] = ["v1", "v2"].map(|version| widgets(&server, version));
    v1.create(&widget("early")).await.unwrap();

    // Nothing listens yet, and a webhook that cannot be called refuses.
    server.install_webhooks(MANIFESTS).await.unwrap();
    let error = v1.create(&widget("a")).await.unwrap_err().to_string();
    assert!(error.contains("mutate.example.com"), "{error}");

    let conversions = Conversions::new().step("example.com/v1", "example.com/v2", Ok::<Value, _>);
    let hooks = Webhooks::new()
        .convert("/convert", conversions)
        .validate("/validate", async |request: Request<Value>| {
            Ok(match request.name() {
                "bad" => Verdict::deny("a bad name"),
                _ => Verdict::allow(),
            })
        })
        .mutate("/mutate", async |widget: &mut Value, _: Request<Value>| {
            widget["spec"]["size"] = 3.into();
            Ok(Verdict::allow())
        });
    let listener = TcpListener::bind(server.webhook_address()).await.unwrap();
    let certificates = Certificates::in_folder(server.webhook_certificates());
    tokio::spawn(hooks.serve(listener, certificates, std::future::pending()));

    assert_eq!(v1.create(&widget("a")).await.unwrap()["spec"]["size"], 3);
    let error = v1.create(&widget("bad")).await.unwrap_err().to_string();
    assert!(error.contains("a bad name"), "{error}");
    assert_eq!(v2.get("a").await.unwrap()["apiVersion"], "example.com/v2");

    for plural in [
        "validatingwebhookconfigurations",
        "mutatingwebhookconfigurations",
    ] {
        let resource = Resource::new("admissionregistration.k8s.io/v1", plural);
        let all = server
            .client()
            .api::<Value>(resource)
            .list(&Default::default())
            .await;
        assert_eq!(all.unwrap().objects().len(), 1, "the marker has gone");
    }

    for (manifests, cause) in [
        (MANIFESTS.into(), "already exists"),
        (MANIFESTS.replace("widgets", "gadgets"), "is already in use"),
        ("kind: Service".into(), "CustomResourceDefinition"),
        ("{".into(), "not YAML"),
    ] {
        let error = server
            .install_crds(manifests)
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs a real API server: run conformance/run"]
async fn a_flag_replaces_the_default_of_its_name() {
    // By default no ServiceAccount is needed.
    let server = RealServer::start_with(&["--disable-admission-plugins="])
        .await
        .unwrap();
    let pods = server.client().api::<Value>(Resource::new("v1", "pods"));
    let refusal = pods
        .namespace("default")
        .create(&crate::target::pod("a", ""))
        .await;
    let error = refusal.unwrap_err().to_string();
    assert!(error.contains("service account"), "{error}");
}
