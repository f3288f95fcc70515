//! What a write asks for, and what its answer tells a cache to expect.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{Method, Request};
use kinformer::store::Write;
use kinformer::watch::{Header, Key, Resource};
use kinformer::{Object, Query};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::doubt::Doubt;

/// A request that may change stored objects.
pub(crate) struct Attempt {
    pub(crate) resource: Resource,
    method: Method,
    namespace: String,
    name: Option<String>,
    subresource: Option<String>,
    body: Bytes,
}

/// What one cache has to do about a write.
pub(super) enum Effect {
    Nothing,
    Show(Write),
    Unknown(Doubt),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Upload {
    metadata: UploadMetadata,
    dry_run: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
struct UploadMetadata {
    name: Option<String>,
    labels: Option<BTreeMap<String, String>>,
}

impl Attempt {
    /// `None` for a dry run, or a path that names no resource.
    pub(crate) fn of(request: &Request<Bytes>) -> Option<Self> {
        let segments: Vec<&str> = request.uri().path().trim_matches('/').split('/').collect();
        let (api_version, rest) = match &segments[..] {
            ["api", version, rest @ ..] => ((*version).to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let decode = |segment: &str| percent_decode_str(segment).decode_utf8_lossy().into_owned();
        let attempt = Self {
            resource: Resource::new(&api_version, rest.first()?),
            method: request.method().clone(),
            namespace: decode(namespace),
            name: rest.get(1).copied().map(decode),
            subresource: rest.get(2).copied().map(decode),
            body: request.body().clone(),
        };
        // A delete with a body takes its options from there alone.
        let is_dry_run = if attempt.method == Method::DELETE && !attempt.body.is_empty() {
            attempt.upload().dry_run.is_some_and(|all| !all.is_empty())
        } else {
            let query = request.uri().query().unwrap_or_default();
            query.split('&').any(|pair| pair == "dryRun=All")
        };
        (!is_dry_run).then_some(attempt)
    }

    /// What follows for the cache of `query`, given the body of a successful answer, if any came.
    pub(super) fn effect(&self, query: &Query, answer: Option<&[u8]>) -> Effect {
        if (query.selected_namespaces()).is_some_and(|mut all| all.all(|n| n != self.namespace)) {
            return Effect::Nothing;
        }
        // Other subresources answer with something else than the object, such as a `Scale`.
        let answer =
            answer.filter(|_| matches!(self.subresource.as_deref(), None | Some("status")));
        let known = answer.and_then(|answer| match Object::<IgnoredAny>::from_json(answer) {
            Ok(object) => Some(self.effect_of_object(query, object.header(), answer)),
            Err(_) => self.effect_of_status(answer),
        });
        known.unwrap_or_else(|| Effect::Unknown(self.doubt()))
    }

    fn effect_of_object(&self, query: &Query, header: &Header, answer: &[u8]) -> Effect {
        let (key, labels_match) = (
            header.key(),
            query.selected_labels().matches(header.labels()),
        );
        // Waiting for a version is safe only if the cache is sure to get an event at it.
        let is_selected = labels_match && query.selected_fields().is_empty();
        if !query.covers(key, header.uid()) || self.method == Method::POST && !labels_match {
            Effect::Nothing
        } else if self.method == Method::DELETE {
            let version = is_selected.then(|| header.resource_version());
            Effect::Show(Write::deletion(key, header.uid(), version))
        } else if is_selected && header.is_deleting() && self.has_removed(answer) {
            Effect::Show(Write::removal(header))
        } else if is_selected {
            Effect::Show(header.into())
        } else {
            Effect::Unknown(Doubt::named(&self.namespace, key.name()))
        }
    }

    /// Whether nothing held a terminating object any longer. A namespace has more in its spec.
    fn has_removed(&self, answer: &[u8]) -> bool {
        let object: Value = serde_json::from_slice(answer).unwrap_or_default();
        let metadata = &object["metadata"];
        metadata["finalizers"][0].is_null()
            && metadata["deletionGracePeriodSeconds"]
                .as_i64()
                .unwrap_or_default()
                == 0
            && (self.resource.plural() != "namespaces" || object["spec"]["finalizers"][0].is_null())
    }

    fn effect_of_status(&self, answer: &[u8]) -> Option<Effect> {
        let name = self
            .name
            .as_ref()
            .filter(|_| self.method == Method::DELETE)?;
        let status: Value = serde_json::from_slice(answer).ok()?;
        let (key, uid) = (
            Key::new(&self.namespace, name),
            status["details"]["uid"].as_str()?,
        );
        Some(Effect::Show(Write::deletion(&key, uid, None)))
    }

    fn doubt(&self) -> Doubt {
        let UploadMetadata { name, labels } = self.upload().metadata;
        match self.name.clone().or(name).filter(|name| !name.is_empty()) {
            Some(name) => Doubt::named(&self.namespace, &name),
            None => Doubt::labelled(&self.namespace, &labels.unwrap_or_default()),
        }
    }

    fn upload(&self) -> Upload {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}
