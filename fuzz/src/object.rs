//! Reads one object in every way there is, and checks that the ways agree.

use std::collections::BTreeMap;

use kinformer_watch::{ErrorKind, Header, RawObject};
use serde::Deserialize;
use serde_json::Value;

use crate::assert_printable;

/// The start of the keys for which serde_json, which is the oracle here, may misread a map.
pub(crate) const RESERVED: &str = "$serde_json::private::";

/// The namespace, name, uid and version.
pub(crate) type Identity = [String; 4];

/// What the decoder made of one object.
#[derive(Debug)]
pub(crate) struct Inspected {
    pub peeked: Identity,
    pub value: Result<Value, ErrorKind>,
}

/// A type that skips most of an object, which takes other paths through both decoders.
#[derive(Debug, PartialEq, Deserialize)]
struct Slim {
    metadata: Option<SlimMetadata>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SlimMetadata {
    name: Option<String>,
    generation: Option<Value>,
    creation_timestamp: Option<Value>,
    annotations: Option<Value>,
    finalizers: Option<Value>,
}

pub(crate) fn inspect(raw: RawObject<'_>) -> Inspected {
    let (key, version) = (raw.key(), raw.resource_version());
    assert_printable(&key);
    let namespace = key.namespace().unwrap_or_default();
    let peeked = [namespace, key.name(), raw.uid(), version.as_str()].map(String::from);

    let whole = raw.decode::<Value>().inspect_err(assert_printable);
    let slim = raw.decode::<Slim>().inspect_err(assert_printable);
    let stripped = raw.without_managed_fields().decode::<Value>();
    // In protobuf, any message passes for an object, even a `Status`.
    if let Ok(whole) = &whole
        && !whole["metadata"]["name"].is_null()
    {
        assert_eq!(identity(whole).as_ref(), Some(&peeked));
        check_header(whole.header(), &whole["metadata"]);
        // A struct refuses a repeated key, of which a `Value` keeps the last.
        let is_repeated = (slim.as_ref()).is_err_and(|e| e.to_string().contains("duplicate field"));
        if !is_repeated && !whole["metadata"].to_string().contains(RESERVED) {
            assert_eq!(
                slim.as_deref().ok(),
                Slim::deserialize(&**whole).ok().as_ref()
            );
        }

        let mut expected = Value::clone(whole);
        if let Some(metadata) = expected["metadata"].as_object_mut() {
            metadata.remove("managedFields");
        }
        assert_eq!(stripped.as_deref(), Ok(&expected));
    }
    let value = whole.map(|whole| Value::clone(&whole));
    Inspected {
        peeked,
        value: value.map_err(|error| error.kind()),
    }
}

/// The identity that a full parse finds, if it is readable.
pub(crate) fn identity(object: &Value) -> Option<Identity> {
    let field = |name| match &object["metadata"][name] {
        Value::Null => Some(String::new()),
        other => other.as_str().map(String::from),
    };
    let name = field("name").filter(|name| !name.is_empty())?;
    Some([
        field("namespace")?,
        name,
        field("uid")?,
        field("resourceVersion")?,
    ])
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn check_header(header: &Header, metadata: &Value) {
    let labels = metadata["labels"].as_object().into_iter().flatten();
    let labels: BTreeMap<_, _> = labels.map(|(key, value)| (&**key, text(value))).collect();
    assert_eq!(
        Vec::from_iter(header.labels().iter()),
        Vec::from_iter(labels)
    );

    let found = header.owners().map(|owner| {
        let names = [owner.api_version(), owner.kind(), owner.name(), owner.uid()];
        (names, owner.is_controller())
    });
    let references = metadata["ownerReferences"].as_array().into_iter().flatten();
    let expected = references
        .filter(|owner| !text(&owner["uid"]).is_empty())
        .map(|owner| {
            let names = ["apiVersion", "kind", "name", "uid"].map(|field| text(&owner[field]));
            (names, owner["controller"] == true)
        });
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));

    assert_eq!(
        header.generation(),
        metadata["generation"].as_i64().unwrap_or(0)
    );
    assert_eq!(
        header.is_deleting(),
        !metadata["deletionTimestamp"].is_null()
    );
}
