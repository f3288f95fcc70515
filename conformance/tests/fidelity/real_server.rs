//! What `RealServer` installs works at the first try, and a webhook cannot hold a write past its
//! timeout.

use std::time::Duration;

use kinformer::client::{Api, ErrorKind, Patch};
use kinformer::watch::Resource;
use kinformer_testkit::RealServer;
use kinformer_webhook::{Certificates, Conversions, Request, Verdict, Webhooks};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::{sleep, sleep_until};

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

/// testkit's `Fault::delay` and `Error::may_land_until` both count on this. With the policy `Ignore`
/// the server goes on past a webhook that timed out, and only its call to etcd can still fail.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a real API server: run conformance/run"]
async fn a_write_that_a_webhook_holds_past_its_timeout_never_lands() {
    const HOLD: Duration = Duration::from_secs(2);

    let server = RealServer::start().await.unwrap();
    let hooks = Webhooks::new().validate("/hold", async |_: Request<Value>| {
        sleep(HOLD).await;
        Ok(Verdict::allow())
    });
    let listener = TcpListener::bind(server.webhook_address()).await.unwrap();
    let certificates = Certificates::in_folder(server.webhook_certificates());
    tokio::spawn(hooks.serve(listener, certificates, std::future::pending()));

    let policies = [("configmaps", "Fail"), ("secrets", "Ignore")];
    let webhooks = policies.map(|(resource, policy)| {
        json!({
            "name": format!("{resource}.example.com"), "failurePolicy": policy,
            "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"name": "hold", "namespace": "default", "path": "/hold"}},
            "objectSelector": {"matchLabels": {"held": "yes"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": ["*"]}],
        })
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hold"}, "webhooks": webhooks,
    });
    server.install_webhooks(configuration).await.unwrap();

    let held = |name: &str| json!({"metadata": {"name": name, "labels": {"held": "yes"}}});
    for (resource, _) in policies {
        let api = server.client().api::<Value>(Resource::new("v1", resource));
        let api = api.namespace("default");
        let old = api.create(&held("old")).await.unwrap();

        // The webhook is told the timeout rounded up to 2 s, and gives up after nine tenths of that.
        let hasty = api.clone().write_timeout(Duration::from_millis(1200));
        let (new, change) = (held("new"), Patch::merge(&json!({"data": {"a": "YQ=="}})));
        let options = Default::default();
        let (create, patch, delete) = tokio::join!(
            hasty.create(&new),
            hasty.patch("old", &change),
            hasty.delete("old", &options),
        );
        for error in [create.unwrap_err(), patch.unwrap_err(), delete.unwrap_err()] {
            // The server answers 504, or resets the stream if its handler had begun to answer too.
            assert!(error.may_have_been_applied(), "{error}");
            sleep_until(error.may_land_until().unwrap()).await;
        }
        // This one is held too, so the webhook has let the others go by the time that it returns.
        api.create(&held("later")).await.unwrap();
        assert_eq!(
            api.get("new").await.unwrap_err().kind(),
            ErrorKind::NotFound
        );
        assert_eq!(*api.get("old").await.unwrap(), *old);
    }
}
