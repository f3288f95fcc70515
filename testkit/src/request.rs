//! What a request asks for, as read from its method, path and query.

use std::time::Duration;

use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};
use http::request::Parts;
use http::{HeaderMap, Method, Uri};
use jiff::SignedDuration;
use percent_encoding::percent_decode_str;

use crate::Error;

/// A request that the server received, from [`Server::requests`](crate::Server::requests).
#[derive(Clone, Debug)]
pub struct Request {
    verb: Verb,
    uri: Uri,
    headers: HeaderMap,
    params: Vec<(String, String)>,
    elapsed: Duration,
    pub(crate) target: Target,
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object.
    Get,
    /// Reads one page of a collection.
    List,
    /// Watches a collection, with or without its initial state.
    Watch,
    /// A POST.
    Create,
    /// A PUT.
    Update,
    /// A PATCH.
    Patch,
    /// Deletes an object or a collection.
    Delete,
    /// Reads a path that names no resource, such as `/apis` or `/version`.
    Discovery,
    /// Any other method, or a write to a path that names no resource.
    Other,
}

/// The parts of a resource's path. Those that it lacks are empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct Target {
    /// As `Resource::id`.
    pub(crate) id: String,
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) subresource: String,
}

impl Request {
    pub(crate) fn new(parts: Parts, elapsed: Duration) -> Self {
        let Parts {
            method,
            uri,
            mut headers,
            ..
        } = parts;
        for (name, value) in &mut headers {
            value.set_sensitive(name == AUTHORIZATION || name == PROXY_AUTHORIZATION);
        }
        let query = uri.query().unwrap_or_default().as_bytes();
        let params = form_urlencoded::parse(query).into_owned().collect();
        let target = Target::parse(uri.path()).unwrap_or_default();
        let mut request = Self {
            verb: Verb::Other,
            uri,
            headers,
            params,
            elapsed,
            target,
        };
        request.verb = match method {
            Method::GET if request.target.id.is_empty() => Verb::Discovery,
            _ if request.target.id.is_empty() => Verb::Other,
            Method::GET if !request.target.name.is_empty() => Verb::Get,
            Method::GET if request.flag("watch") == Some(true) => Verb::Watch,
            Method::GET => Verb::List,
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ => Verb::Other,
        };
        request
    }

    /// What it does.
    pub fn verb(&self) -> Verb {
        self.verb
    }

    /// The resource in its path, such as `pods` or `deployments.apps`; empty if there is none.
    pub fn resource(&self) -> &str {
        &self.target.id
    }

    /// Its path and query, as sent.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// A query parameter, decoded.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }

    /// Its headers. `Debug` does not show credentials.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// How long after the server's creation it came, on tokio's clock.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// A parameter for which empty is the same as absent.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.param(name).unwrap_or_default()
    }

    /// The `timeout` of a write, which is a Go duration. Zero is the same as none.
    pub(crate) fn write_timeout(&self) -> Result<Option<Duration>, Error> {
        let is_write = matches!(
            self.verb,
            Verb::Create | Verb::Update | Verb::Patch | Verb::Delete
        );
        match self.text("timeout") {
            text if !is_write || matches!(text, "" | "0") => Ok(None),
            text => match text.parse::<SignedDuration>() {
                Ok(timeout) => Ok(timeout.is_positive().then(|| timeout.unsigned_abs())),
                Err(_) => Err(Error::bad_request(format!(
                    "invalid timeout specified in the request URL: {text:?}"
                ))),
            },
        }
    }

    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.param(name)
            .map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(crate) fn header(&self, name: http::HeaderName) -> &str {
        self.headers
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    }
}

impl Target {
    fn parse(path: &str) -> Option<Self> {
        let path = percent_decode_str(path).decode_utf8_lossy();
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let (plural, rest) = rest.split_first()?;
        Some(Self {
            id: if group.is_empty() {
                (*plural).to_owned()
            } else {
                format!("{plural}.{group}")
            },
            group: group.into(),
            version: version.into(),
            namespace: namespace.into(),
            name: rest.first().copied().unwrap_or_default().into(),
            subresource: rest.get(1..).unwrap_or_default().join("/"),
        })
    }
}
