//! What a body means: the fields that it sets, leaves alone and removes.

use kinformer_controller::{Controller, Next};
use kinformer_testkit::until;
use serde::Serialize;

use super::*;

on_both_servers! {
    none_is_no_opinion_and_a_null_that_can_be_stored_is_kept,
    a_key_that_leaves_string_data_leaves_the_secret,
    two_controllers_keep_their_keys_in_one_child,
    what_was_applied_under_the_bare_name_is_removed_when_it_leaves_the_body,
    a_condition_that_cannot_be_stored_names_the_cause,
}

/// Installs the kind `Thing`, or changes its definition.
async fn install(client: &Client, schema: Value, subresources: Value) -> Api<Value> {
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "things.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": "Thing", "plural": "things"},
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": subresources,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    });
    let definitions = Resource::new("apiextensions.k8s.io/v1", "customresourcedefinitions");
    let patch = Patch::force_apply("person", &definition);
    let definitions = client.api::<Value>(definitions);
    definitions
        .patch("things.example.com", &patch)
        .await
        .unwrap();
    let is_served = async || {
        let discovery = client.discover().await.unwrap();
        discovery.resolve_kind("example.com/v1", "Thing").is_ok()
    };
    until("Things are served", is_served).await;
    api(client, "example.com/v1", "things")
}

async fn none_is_no_opinion_and_a_null_that_can_be_stored_is_kept(client: &Client) {
    #[derive(Serialize)]
    struct Typed {
        spec: Spec,
    }
    #[derive(Serialize)]
    struct Spec {
        replicas: Option<u16>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ratio: Option<f32>,
        #[serde(flatten)]
        rest: Value,
    }
    let spec = json!({"type": "object", "properties": {
        "replicas": {"type": "integer", "nullable": true},
        "ratio": {"type": "number"},
        "values": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }});
    let schema = json!({"type": "object", "properties": {"spec": spec}});
    let things = install(client, schema, json!({})).await;
    let (owner, context) = (create_owner(client, "a").await, context(client).await);
    let scale = Patch::merge(&json!({"spec": {"replicas": 5}}));
    let typed = |rest| Typed {
        spec: Spec {
            replicas: None,
            ratio: None,
            rest,
        },
    };

    let as_things = context.with_kind::<Value>("example.com/v1", "Thing");
    for round in 0..2 {
        let values = json!({"round": round, "limits": null});
        let mut body = typed(json!({"values": values}));
        body.spec.ratio = Some(0.1);
        let thing = as_things.apply::<Value>(&owner, &body).await.unwrap();
        assert_eq!(thing["spec"]["values"], values);
        assert_eq!(thing["spec"]["ratio"], 0.1);
        assert_eq!(
            thing["spec"].get("replicas"),
            (round > 0).then_some(&json!(5))
        );
        things.patch("a", &scale).await.unwrap();
    }

    let as_deployments = context.with_kind::<Value>("apps/v1", "Deployment");
    let rest = |image: &str| {
        let containers = json!([{"name": "c", "image": image, "env": null}]);
        json!({
            "selector": {"matchLabels": {"app": "a"}},
            "template": {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": containers}},
        })
    };
    as_deployments
        .apply::<Value>(&owner, &typed(rest("one")))
        .await
        .unwrap();
    api(client, "apps/v1", "deployments")
        .patch("a", &scale)
        .await
        .unwrap();
    let by_type = as_deployments
        .apply::<Value>(&owner, &typed(rest("two")))
        .await;
    // `json!` turns a `None` into a `null`, which a built-in kind cannot store.
    let by_json = as_deployments
        .apply::<Value>(&owner, &json!(typed(rest("three"))))
        .await;
    for deployment in [by_type, by_json] {
        assert_eq!(deployment.unwrap()["spec"]["replicas"], 5);
    }

    let ratios = std::collections::BTreeMap::from([("spec", [1.0, f64::NAN])]);
    let error = as_things.apply::<Value>(&owner, &ratios).await.unwrap_err();
    assert!(
        error.to_string().contains("spec[1] is no finite number"),
        "{error}"
    );
}

async fn a_key_that_leaves_string_data_leaves_the_secret(client: &Client) {
    let owner = create_owner(client, "a").await;
    let context = context(client).await.with_kind::<Value>("v1", "Secret");
    for (body, expected) in [
        (
            json!({"stringData": {"alice": "é", "bob": "2"}}),
            json!({"alice": "w6k=", "bob": "Mg=="}),
        ),
        (
            json!({"stringData": {"alice": "1"}}),
            json!({"alice": "MQ=="}),
        ),
        (
            json!({"stringData": {"alice": "1"}, "data": {"alice": "eA==", "eve": "Mw=="}}),
            json!({"alice": "MQ==", "eve": "Mw=="}),
        ),
    ] {
        let secret = context.apply::<Value>(&owner, &body).await.unwrap();
        assert_eq!(secret["data"], expected);
    }
}

async fn two_controllers_keep_their_keys_in_one_child(client: &Client) {
    create_owner(client, "a").await;
    let controller = |name: &'static str| {
        let reconcile = move |owner: Object<Owner>, context: Context| async move {
            context
                .apply::<Map>(&owner, &json!({"data": {name: "set"}}))
                .await?;
            Ok(Next::Done)
        };
        Controller::new(name, reconcile).owns::<Map>()
    };
    let manager = manager(client, |all| all).namespaces(["default"]);
    let manager = manager
        .controller(controller("one"))
        .controller(controller("two"));
    manager.harness().await.unwrap().settle().await.unwrap();
    let map = maps(client).get("a").await.unwrap();
    assert_eq!(map["data"], json!({"one": "set", "two": "set"}));
    let entries = map["metadata"]["managedFields"].as_array().unwrap();
    let mut managers = Vec::from_iter(entries.iter().map(|entry| entry["manager"].as_str()));
    managers.sort();
    assert_eq!(managers, [Some("operator:one"), Some("operator:two")]);
}

/// Release 0.1 applied as the manager, and sent `stringData` as it was given.
async fn what_was_applied_under_the_bare_name_is_removed_when_it_leaves_the_body(client: &Client) {
    let secrets = api(client, "v1", "secrets");
    let packings: [fn(Manager) -> Manager; 2] = [|plain| plain, Manager::packed];
    for (n, packing) in packings.into_iter().enumerate() {
        let name = format!("site-{n}");
        let owner = create_owner(client, &name).await;
        // The second round follows a rollback.
        for _ in 0..2 {
            let context = context_of(packing(manager(client, |all| all)), "task").await;
            let reference = context.controller_reference(&owner).unwrap();
            let old = json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name, "labels": {"old": "yes"}, "ownerReferences": [reference]},
                "stringData": {"alice": "1", "bob": "2"},
            });
            secrets
                .patch(&name, &Patch::force_apply(MANAGER, &old))
                .await
                .unwrap();
            let theirs = Patch::merge(&json!({"data": {"carol": "Mw=="}}));
            secrets.patch(&name, &theirs).await.unwrap();

            let context = context.with_kind::<Value>("v1", "Secret");
            let new = json!({"stringData": {"alice": "1"}});
            let secret = context.apply::<Value>(&owner, &new).await.unwrap();
            assert_eq!(secret["data"], json!({"alice": "MQ==", "carol": "Mw=="}));
            assert_eq!(secret["metadata"].get("labels"), None);
        }
    }
}

async fn a_condition_that_cannot_be_stored_names_the_cause(client: &Client) {
    let schema = json!({"type": "object", "properties": {"status": {"type": "object"}}});
    let things = install(client, schema.clone(), json!({})).await;
    let thing = json!({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "a"}});
    let thing = things.create(&thing).await.unwrap();
    let context = context(client)
        .await
        .with_kind::<Value>("example.com/v1", "Thing");
    let failure = async || -> Error {
        let outcome = context
            .set_condition(&thing, "Ready", true, "Why", "")
            .await;
        outcome.unwrap_err()
    };
    let error = failure().await;
    assert!(
        error.to_string().contains("no status subresource"),
        "{error}"
    );

    install(client, schema, json!({"status": {}})).await;
    let names_the_schema = async || failure().await.to_string().contains("CRD's schema");
    until("the pruned condition is reported", names_the_schema).await;

    things.delete("a", &Default::default()).await.unwrap();
    let gone = failure()
        .await
        .client_error()
        .map(kinformer::client::Error::kind);
    assert_eq!(gone, Some(kinformer::client::ErrorKind::NotFound));
}
