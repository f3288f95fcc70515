//! Reads a write from its HTTP request, and with its answer describes it to a `ConsistencyStore`.

use std::fmt;

use bytes::Bytes;
use http::{Method, Request};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::time::Instant;

use super::Outcome;
use crate::Object;
use crate::store::Write;
use crate::watch::{Key, Resource};

/// A request that may change stored objects. Its `Debug` leaves out the body.
pub struct Attempt {
    resource: Resource,
    method: Method,
    namespace: String,
    name: Option<String>,
    subresource: Option<String>,
    body: Bytes,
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
}

impl Attempt {
    /// `None` for a [read](super::is_read), a dry run, or a path that names no resource.
    pub fn of(request: &Request<Bytes>) -> Option<Self> {
        let attempt = Self::parse(request).filter(|_| !super::is_read(request))?;
        // A delete with a body takes its options from there alone.
        let is_dry_run = if attempt.method == Method::DELETE && !attempt.body.is_empty() {
            attempt.upload().dry_run.is_some_and(|all| !all.is_empty())
        } else {
            let query = request.uri().query().unwrap_or_default();
            query.split('&').any(|pair| pair == "dryRun=All")
        };
        (!is_dry_run).then_some(attempt)
    }

    pub(super) fn parse(request: &Request<Bytes>) -> Option<Self> {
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
        Some(Self {
            resource: Resource::new(&api_version, rest.first()?),
            method: request.method().clone(),
            namespace: decode(namespace),
            name: rest.get(1).copied().map(decode),
            subresource: rest.get(2).copied().map(decode),
            body: request.body().clone(),
        })
    }

    /// The resource that it writes to.
    pub fn resource(&self) -> &Resource {
        &self.resource
    }

    /// The namespace in its path, which may be empty.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The subresource in its path, such as `status`.
    pub fn subresource(&self) -> Option<&str> {
        self.subresource.as_deref()
    }

    /// What it sends.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The object that it names, in its path or else in its body.
    pub fn key(&self) -> Option<Key> {
        let name = self.name.clone().or_else(|| self.upload().metadata.name);
        Some(Key::new(
            &self.namespace,
            &name.filter(|name| !name.is_empty())?,
        ))
    }

    /// Whether its answer is the object as it is now stored.
    pub fn answers_with_object(&self) -> bool {
        self.method != Method::DELETE
            && matches!(self.subresource.as_deref(), None | Some("status"))
    }

    /// What to give [`wrote_at`](crate::store::ConsistencyStore::wrote_at), unless it changed nothing.
    pub fn describe(&self, outcome: Outcome<'_>) -> Option<Write> {
        let (answer, lands_by) = match outcome {
            Outcome::Refused => return None,
            Outcome::Applied(answer) => (Some(answer), Instant::now()),
            Outcome::Unknown { lands_by } => (None, lands_by),
        };
        // Other subresources answer with something else than the object, such as a `Scale`.
        let answer =
            answer.filter(|_| matches!(self.subresource.as_deref(), None | Some("status")));
        let known = answer.and_then(|answer| {
            let Ok(object) = Object::<IgnoredAny>::from_json(answer) else {
                return self.deletion_in_status(answer);
            };
            Some(match object.header() {
                header if self.method == Method::DELETE => Write::deletion_of(header),
                header if header.is_deleting() && self.has_removed(answer) => {
                    Write::removal(header)
                }
                header => header.into(),
            })
        });
        let key = || self.key().unwrap_or_else(|| Key::new(&self.namespace, ""));
        Some(known.unwrap_or_else(|| Write::unknown(&key(), lands_by)))
    }

    /// Whether this write removed a terminating object, since no finalizer or grace period is left.
    /// A Namespace also has finalizers in its spec.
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

    fn deletion_in_status(&self, answer: &[u8]) -> Option<Write> {
        let name = self
            .name
            .as_ref()
            .filter(|_| self.method == Method::DELETE)?;
        let status: Value = serde_json::from_slice(answer).ok()?;
        let (key, uid) = (
            Key::new(&self.namespace, name),
            status["details"]["uid"].as_str()?,
        );
        Some(Write::deletion(&key, uid, None))
    }

    fn upload(&self) -> Upload {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// What it is aimed at: `pods shop/web`, `pods/status shop/web`, or without a name `pods shop`.
impl fmt::Display for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.resource.plural())?;
        if let Some(subresource) = &self.subresource {
            write!(f, "/{subresource}")?;
        }
        match self.key() {
            Some(key) => write!(f, " {key}"),
            None if self.namespace.is_empty() => Ok(()),
            None => write!(f, " {}", self.namespace),
        }
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {self}", self.method)
    }
}
