//! Webhooks without an API server. `conformance/tests/webhook.rs` has a real one call them.

mod admission;
mod carrying;
mod conversion;
mod moves;
mod mutation;
mod parents;
mod partial;
mod random;
mod requests;
mod serving;
mod types;
mod values;

use kinformer_webhook::{BoxError, Request, Verdict, Webhooks};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The review of a create, with these members of its request replaced.
fn review(members: Value) -> String {
    let mut request =
        json!({"uid": "u", "operation": "CREATE", "oldObject": null, "userInfo": {"groups": null}});
    request
        .as_object_mut()
        .unwrap()
        .extend(members.as_object().unwrap().clone());
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
        .to_string()
}

async fn response(hooks: &Webhooks, members: Value) -> Result<Value, BoxError> {
    Ok(hooks.review("/", review(members)).await?["response"].take())
}
