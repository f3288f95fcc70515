//! A webhook's reader of reviews, and its builder of patches.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use kinformer_webhook::{Conversions, Request, Verdict, Webhooks};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Any body gets an error, or an answer with its uid. No handler panics.
pub fn review(input: &[u8]) {
    static HOOKS: LazyLock<Webhooks> = LazyLock::new(|| {
        let validate = async |request: Request<Value>| {
            Ok(Verdict::allow().warn(request.old_object()?.is_some()))
        };
        let wrap = async |object: &mut Value, _: Request<Value>| {
            *object = json!({"spec": object.take()});
            Ok(Verdict::allow())
        };
        let same = |object: Value| Ok(object);
        let conversions = Conversions::new()
            .step("v1", "v2", same)
            .step("v2", "v1", same)
            .step("v2", "v3", same);
        Webhooks::new()
            .validate("/v", validate)
            .mutate("/m", wrap)
            .convert("/c", conversions)
    });
    for path in ["/v", "/m", "/c"] {
        match HOOKS
            .review(path, input)
            .now_or_never()
            .expect("no handler waits")
        {
            Ok(answer) => assert!(answer["response"]["uid"].is_string()),
            Err(error) => assert!(!error.to_string().contains("has panicked"), "{error}"),
        }
    }
}

/// The input is two JSON values: an object, and what a handler has made of it. The type lacks every
/// member named `x`. The patch must apply, give what the handler made, and invent no such member.
pub fn mutation(input: &[u8]) {
    let mut values = serde_json::Deserializer::from_slice(input).into_iter::<Value>();
    let (Some(Ok(original)), Some(Ok(made))) = (values.next(), values.next()) else {
        return;
    };
    let (mut object, after) = (json!({"spec": original}), view(&json!({"spec": made})));
    let request = json!({"uid": "", "operation": "UPDATE", "object": object, "oldObject": after});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "request": request});
    let text = review.to_string();
    // Skip input that does not survive printing and parsing: some floats, and nesting near
    // serde_json's limit of depth. An object with one of its private keys is denied.
    let is_reserved = text.contains("$serde_json::private::");
    if is_reserved || serde_json::from_str::<Value>(&text).ok() != Some(review) {
        return;
    }
    let hidden = count_hidden(&object);
    let hooks = Webhooks::new().mutate("/", async |object: &mut View, request: Request<View>| {
        *object = request.old_object()?.ok_or("it is missing")?;
        Ok(Verdict::allow())
    });
    let Ok(answer) = (hooks.review("/", text).now_or_never()).expect("no handler waits") else {
        return assert!(hidden > 0, "there was nothing to lose");
    };
    assert_eq!(answer["response"]["allowed"], true);
    let patch = answer["response"]["patch"].as_str();
    let patch = patch.map_or(b"[]".into(), |text| BASE64_STANDARD.decode(text).unwrap());
    let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
    json_patch::patch(&mut object, &patch).unwrap();
    assert_eq!(floats(view(&object)), floats(after));
    assert!(count_hidden(&object) <= hidden);
}

#[derive(Deserialize, Serialize)]
#[serde(from = "Value")]
struct View(Value);

impl From<Value> for View {
    fn from(value: Value) -> Self {
        Self(view(&value))
    }
}

/// The same with only floats for numbers, since `1` in place of `1.0` is no change.
fn floats(value: Value) -> Value {
    match value {
        Value::Object(members) => members.into_iter().map(|(k, v)| (k, floats(v))).collect(),
        Value::Array(items) => items.into_iter().map(floats).collect(),
        Value::Number(number) => number.as_f64().into(),
        other => other,
    }
}

/// A value as the handler's type would hold it: without members that are named `x` or are `null`.
fn view(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            let shown = members
                .iter()
                .filter(|(name, member)| *name != "x" && !member.is_null());
            shown
                .map(|(name, member)| (name.clone(), view(member)))
                .collect()
        }
        Value::Array(items) => items.iter().map(view).collect(),
        _ => value.clone(),
    }
}

fn count_hidden(value: &Value) -> usize {
    match value {
        Value::Object(members) => {
            usize::from(members.contains_key("x"))
                + members.values().map(count_hidden).sum::<usize>()
        }
        Value::Array(items) => items.iter().map(count_hidden).sum(),
        _ => 0,
    }
}
