//! Describes a resource that the server serves, built in or from a CRD: its names, its schema, and
//! the rules in which resources differ.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use kinformer_watch::protobuf::{decode_body, encode_body, has_kind};
use serde_json::{Value, json};

use crate::Error;
use crate::json::{remove, text};
use crate::schema::Schema;

pub(crate) const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
pub(crate) const DEPLOYMENTS: &str = "deployments.apps";
pub(crate) const NAMESPACES: &str = "namespaces";
pub(crate) const PODS: &str = "pods";

/// One version of one resource.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resource {
    /// `deployments.apps`, or `pods` in the core group. All versions of a resource have the same
    /// id, and the same stored objects.
    pub(crate) id: String,
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) api_version: String,
    pub(crate) plural: String,
    pub(crate) singular: String,
    pub(crate) kind: String,
    pub(crate) list_kind: String,
    pub(crate) short_names: Vec<String>,
    pub(crate) namespaced: bool,
    pub(crate) custom: bool,
    pub(crate) has_status: bool,
    pub(crate) has_generation: bool,
    /// An update without a resourceVersion is invalid.
    pub(crate) needs_version: bool,
    /// An update of a missing object creates it.
    pub(crate) creates_on_update: bool,
    /// A delete answers with the object, not with a `Status`.
    pub(crate) returns_deleted: bool,
    /// What a field selector may name, besides the name and the namespace.
    pub(crate) fields: &'static [&'static str],
    /// The members after `metadata` in a bookmark, which is an otherwise empty object.
    pub(crate) bookmark_tail: &'static str,
    pub(crate) schema: Value,
    /// The schema of the version in which a custom resource is stored.
    pub(crate) storage_schema: Value,
}

impl Resource {
    pub(crate) fn new(group: &str, version: &str, plural: &str, kind: &str) -> Self {
        let (id, api_version) = match group {
            "" => (plural.to_owned(), version.to_owned()),
            _ => (format!("{plural}.{group}"), format!("{group}/{version}")),
        };
        Self {
            id,
            group: group.into(),
            version: version.into(),
            api_version,
            plural: plural.into(),
            singular: kind.to_lowercase(),
            kind: kind.into(),
            list_kind: format!("{kind}List"),
            namespaced: true,
            ..Self::default()
        }
    }

    pub(crate) fn schema(&self) -> Schema<'_> {
        Schema::of_resource(&self.schema)
    }

    pub(crate) fn has_protobuf(&self) -> bool {
        !self.custom && has_kind(&self.api_version, &self.kind)
    }

    /// Prunes and defaults an object that has its `apiVersion` and `kind`, and returns the paths of
    /// its unknown fields.
    pub(crate) fn conform(&self, object: &mut Value) -> Result<Vec<String>, Error> {
        let unknown = self.conform_but_for_nulls(object)?;
        if !self.has_protobuf() {
            self.schema().drop_nulls(object);
        }
        Ok(unknown)
    }

    /// The same for the result of an apply. kube-apiserver drops a custom resource's `null`s as it
    /// decodes JSON, which an apply bypasses, so they reach validation.
    pub(crate) fn conform_but_for_nulls(&self, object: &mut Value) -> Result<Vec<String>, Error> {
        let unknown = self.schema().prune(object);
        self.schema().fill(object);
        self.pass_through_go(object).map_err(|why| {
            Error::bad_request(format!("{} cannot be handled as one: {why}", self.kind))
        })?;
        if let ("secrets", Some(plain)) = (&*self.id, object["stringData"].as_object().cloned()) {
            remove(object, "stringData");
            for (key, value) in plain {
                object["data"][key] = BASE64_STANDARD.encode(text(&value)).into();
            }
        }
        self.label_with_name(object);
        Ok(unknown)
    }

    /// Sends what Go holds in structs through protobuf and back: a built-in object, or a custom
    /// one's metadata. That checks its types, drops what Go takes for empty, and makes sure that both
    /// encodings give the same.
    pub(crate) fn pass_through_go(&self, object: &mut Value) -> Result<(), String> {
        let pass = |value: &Value| -> Result<Value, String> {
            encode_body(value)
                .and_then(|body| decode_body(&body))
                .map_err(|error| error.to_string())
        };
        let managed_fields = object["metadata"].get_mut("managedFields").map(Value::take);
        if self.has_protobuf() {
            *object = pass(object)?;
        } else {
            let mut partial =
                json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"});
            partial["metadata"] = object["metadata"].take();
            object["metadata"] = pass(&partial)?["metadata"].take();
        }
        if let Some(entries) = managed_fields {
            object["metadata"]["managedFields"] = entries;
        }
        Ok(())
    }

    /// kube-apiserver defaults a custom resource again as it reads it from etcd. So one that is
    /// created has its CRD's default for `status`, although a create cannot write a status.
    pub(crate) fn default_as_read(&self, object: &mut Value) {
        if self.custom {
            let schema = Schema::of_resource(&self.storage_schema);
            schema.fill(object);
            schema.drop_nulls(object);
        }
    }

    /// Gives a namespace the label by which selectors name it, whatever a write has put there.
    pub(crate) fn label_with_name(&self, object: &mut Value) {
        if self.id == NAMESPACES && !text(&object["metadata"]["name"]).is_empty() {
            let meta = &mut object["metadata"];
            meta["labels"]["kubernetes.io/metadata.name"] = meta["name"].clone();
        }
    }

    /// The `details` of a `Status` about one object.
    pub(crate) fn details(&self, name: &str) -> Value {
        let mut details = json!({"name": name, "kind": self.plural});
        if !self.group.is_empty() {
            details["group"] = self.group.as_str().into();
        }
        details
    }
}

/// The refusals that name one object.
impl Error {
    pub(crate) fn not_found(resource: &Resource, name: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            format!("{} {name:?} not found", resource.id),
        )
        .with_details(resource.details(name))
    }

    pub(crate) fn already_exists(resource: &Resource, name: &str) -> Self {
        Self::new(
            StatusCode::CONFLICT,
            format!("{} {name:?} already exists", resource.id),
        )
        .with_reason("AlreadyExists")
        .with_details(resource.details(name))
    }

    pub(crate) fn conflict(resource: &Resource, name: &str, why: &str) -> Self {
        let message = format!(
            "Operation cannot be fulfilled on {} {name:?}: {why}",
            resource.id
        );
        Self::new(StatusCode::CONFLICT, message).with_details(resource.details(name))
    }
}

/// Whether `name` is the resource's id, or its plural alone.
pub(crate) fn is_named(id: &str, name: &str) -> bool {
    id == name || id.split('.').next() == Some(name)
}
