//! A stored object: its JSON, encoded once, and what selectors need from it.

use std::ops::Range;

use kinformer_watch::Labels;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::json::{remove, text, to_json};
use crate::resource::Resource;

pub(crate) const PARTIAL_HEAD: &str =
    r#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","#;

/// The order of `metadata`'s members in a built-in object, which is that of the Go struct. A custom
/// object has its keys sorted.
const METADATA_ORDER: &[&str] = &[
    "name",
    "generateName",
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "labels",
    "annotations",
    "ownerReferences",
    "finalizers",
    "managedFields",
];

/// One version of an object.
pub(crate) struct Object {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) revision: u64,
    pub(crate) labels: Labels,
    pub(crate) owners: Vec<Value>,
    pub(crate) finalizers: Vec<Value>,
    pub(crate) is_deleting: bool,
    /// See `Write::stores_empty_metadata`.
    pub(crate) has_empty_metadata: bool,
    /// The values of `Resource::fields`, in that order.
    pub(crate) fields: Vec<String>,
    /// The JSON between the outer braces, without `apiVersion` and a built-in object's `kind`.
    /// `write` adds those, since they depend on the request.
    members: String,
    /// Where `"metadata":{...}` lies in `members`.
    metadata: Range<usize>,
}

/// Which form of an object a reply holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Whole,
    /// In a list, where a built-in object has no kind or apiVersion.
    Item,
    Metadata,
}

impl Object {
    /// `value` and its `metadata` must be JSON objects. Revision 0 is a dry run's: no version.
    pub(crate) fn new(resource: &Resource, mut value: Value, revision: u64) -> Self {
        if revision > 0 {
            value["metadata"]["resourceVersion"] = revision.to_string().into();
        }
        remove(&mut value, "apiVersion");
        match resource.custom {
            true => value["kind"] = resource.kind.as_str().into(),
            false => remove(&mut value, "kind"),
        }

        let (top_order, metadata_order): (&[_], &[_]) = match resource.custom {
            true => (&[], &[]),
            false => (&["metadata"], METADATA_ORDER),
        };
        let (mut members, mut metadata) = (Vec::new(), 0..0);
        let mut length = 0;
        for (key, member) in ordered(&value, top_order) {
            let encoded = if key == "metadata" {
                let inner = ordered(member, metadata_order)
                    .map(encode_member)
                    .collect::<Vec<_>>();
                let encoded = format!(r#""metadata":{{{}}}"#, inner.join(","));
                metadata = length..length + encoded.len();
                encoded
            } else {
                encode_member((key, member))
            };
            length += encoded.len() + ",".len();
            members.push(encoded);
        }

        let meta = &value["metadata"];
        let labels = meta["labels"].as_object().into_iter().flatten();
        Self {
            namespace: text(&meta["namespace"]).into(),
            name: text(&meta["name"]).into(),
            uid: text(&meta["uid"]).into(),
            revision,
            labels: labels.map(|(key, value)| (key, text(value))).collect(),
            owners: meta["ownerReferences"]
                .as_array()
                .cloned()
                .unwrap_or_default(),
            finalizers: meta["finalizers"].as_array().cloned().unwrap_or_default(),
            is_deleting: meta.get("deletionTimestamp").is_some(),
            has_empty_metadata: false,
            fields: resource
                .fields
                .iter()
                .map(|path| field(&value, path))
                .collect(),
            members: members.join(","),
            metadata,
        }
    }

    pub(crate) fn key(&self) -> String {
        key(&self.namespace, &self.name)
    }

    /// The same content under another version, as a DELETED event shows it.
    pub(crate) fn at(&self, resource: &Resource, revision: u64) -> Self {
        Self::new(resource, self.value(resource), revision)
    }

    /// The same content, as a server without versions shows it.
    pub(crate) fn unversioned(&self, resource: &Resource) -> Self {
        let mut value = self.value(resource);
        remove(&mut value["metadata"], "resourceVersion");
        Self::new(resource, value, 0)
    }

    pub(crate) fn write(&self, resource: &Resource, form: Form, out: &mut String) {
        let Resource {
            kind, api_version, ..
        } = resource;
        let mut members = self.members.as_str();
        match form {
            Form::Metadata => {
                out.push_str(PARTIAL_HEAD);
                members = &members[self.metadata.clone()];
            }
            _ if resource.custom => out.extend([r#"{"apiVersion":""#, api_version, "\","]),
            Form::Whole => {
                out.extend([
                    r#"{"kind":""#,
                    kind,
                    r#"","apiVersion":""#,
                    api_version,
                    "\",",
                ]);
            }
            Form::Item => out.push('{'),
        }
        out.extend([members, "}"]);
    }

    pub(crate) fn json(&self, resource: &Resource, form: Form) -> String {
        let mut out = String::new();
        self.write(resource, form, &mut out);
        out
    }

    pub(crate) fn value(&self, resource: &Resource) -> Value {
        let json = self.json(resource, Form::Whole);
        let mut reader = serde_json::Deserializer::from_str(&json);
        // A test may store a deeper object than it could send, to see what its client does.
        reader.disable_recursion_limit();
        Value::deserialize(&mut reader).expect("the text was encoded from a value")
    }
}

/// `namespace/name`, or the name alone. Lists come in the byte order of these.
pub(crate) fn key(namespace: &str, name: &str) -> String {
    if namespace.is_empty() {
        name.to_owned()
    } else {
        format!("{namespace}/{name}")
    }
}

fn encode_member((key, value): (&String, &Value)) -> String {
    format!("{}:{}", to_json(key), to_json(value))
}

/// The members named in `first`, in that order, then the others by key.
fn ordered<'a>(object: &'a Value, first: &[&str]) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let mut members: Vec<_> = object.as_object().into_iter().flat_map(Map::iter).collect();
    members.sort_by_key(|&(key, _)| {
        (
            first.iter().position(|k| k == key).unwrap_or(first.len()),
            key,
        )
    });
    members.into_iter()
}

fn field(object: &Value, path: &str) -> String {
    match path.split('.').fold(object, |value, key| &value[key]) {
        Value::String(text) => text.clone(),
        Value::Null if matches!(path, "spec.hostNetwork" | "spec.unschedulable") => "false".into(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
