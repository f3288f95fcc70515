//! A webhook's reader of reviews, and its builder of patches.

use std::sync::LazyLock;

use futures_util::FutureExt;
use kinformer_webhook::conformance::build_patch;
use kinformer_webhook::{Conversions, Request, Verdict, Webhooks};
use serde::Deserialize;
use serde_json::value::to_raw_value;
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
    let (before, text) = (view(&object), to_raw_value(&object).unwrap());
    // Skip input that does not survive printing and parsing: some floats, and nesting near
    // serde_json's limit of depth.
    if serde_json::from_str::<Value>(text.get()).ok().as_ref() != Some(&object) {
        return;
    }
    let hidden = count_hidden(&object);
    let Ok(steps) = build_patch(&text, &before, &after) else {
        return assert!(hidden > 0, "there was nothing to lose");
    };
    let patch = json_patch::Patch::deserialize(Value::from(steps)).unwrap();
    json_patch::patch(&mut object, &patch).unwrap();
    assert_eq!(view(&object), after);
    assert!(count_hidden(&object) <= hidden);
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
