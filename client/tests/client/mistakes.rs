//! A call with a type or a namespace that cannot be right is refused before it is sent.

use kinformer_client::{ErrorKind, ListOptions, Patch};
use kinformer_watch::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{assert_says, config_maps, json, scripted};

#[derive(Deserialize)]
#[serde(tag = "kind")]
enum OnlyStatus {
    Status {},
}

#[tokio::test(start_paused = true)]
async fn a_misspelt_field_or_another_kind_fails_every_call_that_decodes() {
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Map {
        binary_data: Option<Value>,
    }
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Token {
        status: Issued,
    }
    #[derive(Deserialize)]
    #[expect(dead_code)]
    struct Issued {
        expiration_timestamp: Option<String>,
    }
    let (client, sent) = scripted(|_| json(200, json!({"metadata": {"name": "a"}})));
    let (maps, body) = (client.api::<Map>(config_maps()).namespace("a"), json!({}));
    for error in [
        maps.get("a").await.unwrap_err(),
        maps.list(&ListOptions::default())
            .await
            .map(drop)
            .unwrap_err(),
        maps.create(&body).await.unwrap_err(),
        maps.update("a", &body).await.unwrap_err(),
        maps.patch_status("a", &Patch::merge(&body))
            .await
            .unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::InvalidRequest);
        assert!(!error.may_have_been_applied());
        assert_says(
            &error,
            &[r#"binary_data: ConfigMap spells it "binaryData""#],
        );
    }
    let error = client.api::<OnlyStatus>(config_maps()).get("a").await;
    assert_says(&error.unwrap_err(), &["takes no ConfigMap"]);
    let accounts = client.api::<Value>(Resource::new("v1", "serviceaccounts"));
    let error = accounts
        .subresource::<Token>("a", "token")
        .create(&body)
        .await;
    assert_says(&error.unwrap_err(), &["expirationTimestamp"]);
    assert!(sent.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_create_may_be_answered_with_a_status() {
    let status = json!({"kind": "Status", "status": "Success", "metadata": {}});
    let (client, _) = scripted(move |_| json(201, status.clone()));
    let bindings = client.api::<OnlyStatus>(Resource::new("v1", "bindings"));
    bindings.namespace("a").create(&json!({})).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_cannot_exist_is_neither_empty_nor_not_found() {
    let (client, sent) = scripted(|_| json(200, json!({"items": []})));
    for name in ["shop,blog", "*", " shop ", "SHOP"] {
        let maps = client.api::<Value>(config_maps()).namespace(name);
        for error in [
            maps.list(&ListOptions::default()).await.unwrap_err(),
            maps.delete("a", &Default::default()).await.unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::InvalidRequest);
            assert_says(&error, &[&format!("invalid namespace {name:?}")]);
        }
    }
    assert!(sent.lock().is_empty());
}
