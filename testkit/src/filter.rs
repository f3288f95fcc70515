//! Parses the namespace and selectors of a list or watch, and matches stored objects against them.

use kinformer_sharding::ShardSelector;
use kinformer_watch::{FieldSelector, LabelSelector};

use crate::object::Object;
use crate::resource::Resource;
use crate::{Error, Request};

pub(crate) struct Filter {
    /// Empty for all.
    pub(crate) namespace: String,
    labels: LabelSelector,
    fields: FieldSelector,
    /// The names that go with `Object::fields`.
    field_names: &'static [&'static str],
    pub(crate) shard: Option<ShardSelector>,
}

impl Filter {
    pub(crate) fn parse(
        resource: &Resource,
        request: &Request,
        sharding: bool,
    ) -> Result<Self, Error> {
        let bad = |error: kinformer_watch::Error| Error::bad_request(error.to_string());
        let labels = request.text("labelSelector").parse().map_err(bad)?;
        let fields: FieldSelector = request.text("fieldSelector").parse().map_err(bad)?;
        let known = [&["metadata.name", "metadata.namespace"], resource.fields].concat();
        if let Some(field) = fields.fields().find(|field| !known.contains(field)) {
            let message = format!("{field:?} is not a known field selector: only {known:?}");
            return Err(Error::bad_request(message));
        }
        let shard = Some(request.text("shardSelector")).filter(|text| sharding && !text.is_empty());
        let shard = shard.map(str::parse::<ShardSelector>).transpose();
        Ok(Self {
            namespace: request.target.namespace.clone(),
            labels,
            fields,
            field_names: resource.fields,
            shard: shard.map_err(|error| Error::unclassified(error.to_string()))?,
        })
    }

    pub(crate) fn matches(&self, object: &Object) -> bool {
        self.labels.matches(&object.labels) && self.matches_apart_from_labels(object)
    }

    pub(crate) fn matches_apart_from_labels(&self, object: &Object) -> bool {
        let value_of = |field: &str| match self.field_names.iter().position(|name| *name == field) {
            Some(index) => &object.fields[index],
            None if field == "metadata.name" => &object.name,
            None => &object.namespace,
        };
        (self.namespace.is_empty() || self.namespace == object.namespace)
            && self.fields.matches(value_of)
            && self
                .shard
                .as_ref()
                .is_none_or(|shard| shard.matches(&object.namespace, &object.uid))
    }

    /// Whether there is no selector. A namespace is not one.
    pub(crate) fn selects_all(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty() && self.shard.is_none()
    }
}
