//! A type that cannot do its job for a built-in kind is caught, whatever the object.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service};
use serde::de::DeserializeOwned;

use super::*;

#[derive(Deserialize, Serialize)]
struct Slim<S> {
    spec: S,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Token<B> {
    #[serde(default)]
    automount_service_account_token: B,
    /// The kind does not tell absent from false here.
    #[serde(default)]
    host_network: bool,
}

fn mutator<T: DeserializeOwned + Serialize + Send + 'static>(change: fn(&mut T)) -> Webhooks {
    Webhooks::new().mutate("/", async move |object: &mut T, _| {
        change(object);
        Ok(Verdict::allow())
    })
}

fn pod() -> Value {
    json!({"kind": {"version": "v1", "kind": "Pod"}, "object": {"spec": {"containers": []}}})
}

/// It sets `false` where the field is absent, which no patch can show.
fn blind_mutator() -> Webhooks {
    mutator(|pod: &mut Slim<Token<bool>>| pod.spec.automount_service_account_token = false)
}

#[tokio::test]
async fn a_mutator_that_cannot_assign_a_zero_fails_its_test() {
    let unnamed = json!({"object": {"apiVersion": "v1", "kind": "Pod", "spec": {}}});
    for request in [pod(), unnamed] {
        let error = response(&blind_mutator(), request).await.unwrap_err();
        let error = error.to_string();
        assert!(
            error.contains("spec.automountServiceAccountToken") && !error.contains("hostNetwork"),
            "{error}"
        );
    }

    let hooks = mutator(|pod: &mut Slim<Token<Option<bool>>>| {
        pod.spec.automount_service_account_token = Some(false);
    });
    let patch = r#"[{"op":"add","path":"/spec/automountServiceAccountToken","value":false}]"#;
    let answer = response(&hooks, pod()).await.unwrap();
    assert_eq!(
        answer["patch"],
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, patch)
    );
}

#[tokio::test]
async fn a_validator_and_whole_types_raise_no_alarm() {
    let allow = async |_: Request<Slim<Token<bool>>>| Ok(Verdict::allow());
    let empty = |group, kind| json!({"kind": {"group": group, "version": "v1", "kind": kind}, "object": {}});
    for (hooks, request) in [
        (Webhooks::new().validate("/", allow), pod()),
        (mutator(|_: &mut Value| {}), pod()),
        (mutator(|_: &mut Pod| {}), pod()),
        (mutator(|_: &mut Service| {}), empty("", "Service")),
        (
            mutator(|_: &mut Deployment| {}),
            empty("apps", "Deployment"),
        ),
    ] {
        let answer = response(&hooks, request).await.unwrap();
        assert_eq!(answer, json!({"uid": "u", "allowed": true}));
    }
}

#[tokio::test]
async fn a_misspelt_field_fails_every_review() {
    #[derive(Deserialize, Serialize)]
    struct Misspelt {
        host_network: Option<bool>,
    }
    let allow = async |_: Request<Slim<Misspelt>>| Ok(Verdict::allow());
    for hooks in [
        Webhooks::new().validate("/", allow),
        mutator(|_: &mut Slim<Misspelt>| {}),
    ] {
        let error = response(&hooks, pod()).await.unwrap_err().to_string();
        assert!(
            error.contains("spec.host_network") && error.contains("hostNetwork"),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_mistake_is_logged_once() {
    #[derive(Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Links {
        #[serde(default)]
        enable_service_links: bool,
    }
    let log = tempfile::NamedTempFile::new().unwrap();
    // Global, since a subscriber for one thread can miss a line that another thread meets first.
    (tracing_subscriber::fmt().with_writer(log.reopen().unwrap())).init();
    let hooks = mutator(|_: &mut Slim<Links>| {});
    for _ in 0..3 {
        response(&hooks, pod()).await.unwrap_err();
    }
    let log = std::fs::read_to_string(log).unwrap();
    assert_eq!(log.matches("spec.enableServiceLinks").count(), 1, "{log}");
}
