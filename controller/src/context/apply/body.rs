//! Turns the body that a reconcile gives to `apply` into the one that is sent, which must say
//! neither more nor less than the caller meant.

use base64::prelude::{BASE64_STANDARD, Engine};
use kinformer::client::ApiResource;
use kinformer::watch::{Key, from_json};
use serde::Serialize;
use serde_json::Value;
use serde_value::Value as Shape;

/// Returns the child's key and its whole body, or what is wrong with `given`. `reference` is the
/// owner reference that makes `owner` its controller.
pub(super) fn complete(
    given: &impl Serialize,
    api: &ApiResource,
    owner: &Key,
    reference: &Value,
) -> Result<(Key, Value), String> {
    // By way of text, since `to_value` would widen an `f32` of 0.1 to 0.10000000149.
    let text = serde_json::to_vec(given).map_err(|error| error.to_string())?;
    let mut body: Value = from_json(&text).map_err(|error| error.to_string())?;
    if !body.is_object() || !matches!(body["metadata"], Value::Null | Value::Object(_)) {
        return Err("the body, and its metadata, must be objects".into());
    }
    if has_null(&body) {
        // JSON has one `null` for three things, which serde's own data model tells apart.
        let shape = serde_value::to_value(given).map_err(|error| error.to_string())?;
        drop_nones(&mut body, &shape).map_err(|path| format!("{path} is no finite number"))?;
        match can_hold_null(api) {
            true => body.get_mut("metadata").into_iter().for_each(drop_nulls),
            false => drop_nulls(&mut body),
        }
    }
    let api_version = api.resource().api_version();
    for (field, value) in [("apiVersion", api_version), ("kind", api.kind())] {
        if body[field].is_null() {
            body[field] = value.into();
        } else if body[field] != value {
            return Err(format!("the body's {field} is {}", body[field]));
        }
    }
    if (api_version, api.kind()) == ("v1", "Secret") {
        encode_string_data(&mut body)?;
    }
    let key = name(&mut body["metadata"], owner, api.is_namespaced())?;
    if key == *owner && reference["kind"] == api.kind() && reference["apiVersion"] == api_version {
        return Err("the child would be the owner itself".into());
    }
    let mut references = match body["metadata"]["ownerReferences"].take() {
        Value::Null => Vec::new(),
        Value::Array(references) => references,
        _ => return Err("metadata.ownerReferences must be a list".into()),
    };
    references.retain(|other| other["uid"] != reference["uid"]);
    references.push(reference.clone());
    body["metadata"]["ownerReferences"] = references.into();
    Ok((key, body))
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.values().any(has_null),
        Value::Array(items) => items.iter().any(has_null),
        other => other.is_null(),
    }
}

/// Removes each member that was a `None`. It fails with the path of a NaN or an infinity, which
/// serde_json has also written as `null`.
fn drop_nones(value: &mut Value, shape: &Shape) -> Result<(), String> {
    let within = |step: String, rest: String| match rest.starts_with('[') || rest.is_empty() {
        true => format!("{step}{rest}"),
        false => format!("{step}.{rest}"),
    };
    match (value, shape) {
        (value, Shape::Option(Some(shape)) | Shape::Newtype(shape)) => drop_nones(value, shape)?,
        (Value::Null, Shape::F32(_) | Shape::F64(_)) => return Err(String::new()),
        (Value::Array(items), Shape::Seq(shapes)) => {
            for (index, (item, shape)) in items.iter_mut().zip(shapes).enumerate() {
                drop_nones(item, shape).map_err(|rest| within(format!("[{index}]"), rest))?;
            }
        }
        (Value::Object(members), Shape::Map(shapes)) => {
            for (key, shape) in shapes {
                let name = match serde_json::to_value(key) {
                    Ok(Value::String(name)) => name,
                    other => other.unwrap_or_default().to_string(),
                };
                if is_none(shape) {
                    members.remove(&name);
                } else if let Some(member) = members.get_mut(&name) {
                    drop_nones(member, shape).map_err(|rest| within(name, rest))?;
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn is_none(shape: &Shape) -> bool {
    match shape {
        Shape::Newtype(inner) => is_none(inner),
        other => *other == Shape::Option(None),
    }
}

/// Whether `null` can be a value in this kind, as in a chart's values inside a custom resource. Of
/// the built-in kinds, only those with a field of free-form JSON can store one.
fn can_hold_null(api: &ApiResource) -> bool {
    let resource = api.resource();
    !resource.is_built_in()
        || resource.group() == "resource.k8s.io"
        || api.kind() == "ControllerRevision"
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Moves a Secret's `stringData` into its `data`. The server would do that too, but only after it
/// has noted who owns what, so a key that later left `stringData` would stay for ever.
fn encode_string_data(secret: &mut Value) -> Result<(), String> {
    let Some(texts) = secret.as_object_mut().and_then(|s| s.remove("stringData")) else {
        return Ok(());
    };
    let (Value::Object(texts), Value::Null | Value::Object(_)) = (texts, &secret["data"]) else {
        return Err("a Secret's data and stringData must be objects".into());
    };
    for (key, text) in texts {
        let text = text.as_str();
        let text = text.ok_or_else(|| format!("stringData[{key:?}] must be a string"))?;
        secret["data"][key] = BASE64_STANDARD.encode(text).into();
    }
    Ok(())
}

/// Fills in the child's name and namespace, and returns them.
fn name(metadata: &mut Value, owner: &Key, is_namespaced: bool) -> Result<Key, String> {
    let text = |field: &str| match &metadata[field] {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
        _ => Err(format!("metadata.{field} must be a string")),
    };
    if text("name")?.is_none() && text("generateName")?.is_some() {
        return Err("an apply needs a name, not a generateName".into());
    }
    // The garbage collector takes a reference across namespaces for one to a deleted owner.
    let namespace = match (is_namespaced, text("namespace")?, owner.namespace()) {
        (false, _, None) => "",
        (false, _, Some(_)) => {
            return Err("a namespaced object cannot own a cluster-scoped one".into());
        }
        (true, None, None) => {
            return Err("the body needs a namespace, since the owner has none".into());
        }
        (true, Some(given), Some(own)) if given != own => {
            return Err(format!(
                "an object cannot own one in another namespace, {given:?}"
            ));
        }
        (true, Some(namespace), _) | (true, _, Some(namespace)) => namespace,
    };
    let key = Key::new(namespace, text("name")?.unwrap_or(owner.name()));
    metadata["name"] = key.name().into();
    if let Some(namespace) = key.namespace() {
        metadata["namespace"] = namespace.into();
    }
    Ok(key)
}
