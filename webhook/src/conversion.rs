//! Reads and answers a `ConversionReview`. One may hold a whole list, so each part of it is freed
//! as soon as it has been read or converted, and the review and its answer never both exist whole.

use kinformer_client::edit::{Conversions, JsonText};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::body::Chunks;
use crate::envelope::{self, Holders, Placeholder};
use crate::failure::Failure;

const API_VERSION: &str = "apiextensions.k8s.io/v1";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ConversionReview {
    api_version: String,
    request: ConversionRequest,
}

#[derive(Deserialize)]
struct ConversionRequest {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Option<Vec<Placeholder>>,
}

pub(crate) async fn review(conversions: &Conversions, body: Chunks) -> Result<Chunks, Failure> {
    let mut objects = Vec::new();
    let review: ConversionReview = envelope::open(body, Holders::List("objects"), |_, object| {
        // Checked while reading, since a list of tiny values would take many times its size.
        if object.as_str().len() < r#"{"apiVersion":"","kind":""}"#.len() {
            return Err(Failure::malformed(
                "an object needs an apiVersion and a kind",
            ));
        }
        objects.push(object);
        Ok(())
    })?;
    if review
        .request
        .objects
        .map_or(0, |placeholders| placeholders.len())
        != objects.len()
    {
        return Err(Failure::malformed("a key is spelled with escapes"));
    }
    if review.api_version != API_VERSION {
        return Err(Failure::malformed(format_args!(
            "only {API_VERSION} is served"
        )));
    }
    let (uid, desired) = (Value::from(review.request.uid), review.request.desired);
    let opening = |result: Value| {
        Chunks::from(format!(
            r#"{{"apiVersion":"{API_VERSION}","kind":"ConversionReview","response":{{"uid":{uid},"result":{result},"convertedObjects":["#
        ))
    };
    let mut answer = opening(json!({"status": "Success"}));

    for (index, object) in objects.into_iter().enumerate() {
        match conversions.convert(&object, &desired) {
            Ok(converted) => {
                answer.push(if index == 0 { b"" } else { b"," });
                answer.push(converted.as_bytes());
            }
            Err(why) => {
                // The reason may quote the object, so it is sent to the API server but not
                // logged.
                let name = name(&object);
                tracing::error!(object = ?name, "cannot convert an object");
                let message = format!("cannot convert {name} to {desired}: {why}");
                answer = opening(json!({"status": "Failure", "message": message}));
                break;
            }
        }
        tokio::task::coop::consume_budget().await;
    }
    answer.push(b"]}}");
    Ok(answer)
}

fn name(object: &JsonText) -> String {
    let text = |path: &[&str]| object.string_at(path).unwrap_or_default();
    let key = ["namespace", "name"].map(|field| text(&["metadata", field]));
    format!(
        "{} {}",
        text(&["kind"]),
        key.join("/").trim_start_matches('/')
    )
}
