//! Reads and writes of one resource.

mod delete;
mod list;
mod patch;

use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kinformer_watch::{Cacheable, Object, Resource};
use serde::Serialize;

pub use self::delete::{DeleteOptions, Deleted, Propagation};
pub use self::list::{List, ListOptions};
pub use self::patch::Patch;
use crate::{Client, Error, ErrorKind, path};

const JSON: &str = "application/json";

/// Reads and writes one resource, and decodes the server's answers as `T`.
///
/// Every answer is an [`Object`], whose header has the uid and version that the write produced.
/// A write is sent again only when the server has said that it did not act (429, or 401 with
/// fresh credentials); see [`Error::may_have_been_applied`] for the rest.
pub struct Api<T> {
    client: Client,
    resource: Resource,
    namespace: Option<String>,
    field_manager: Option<String>,
    dry_run: bool,
    answer: PhantomData<fn() -> T>,
}

/// What a request is aimed at.
#[derive(Clone, Copy)]
enum Target<'a> {
    Collection,
    Object(&'a str),
    Status(&'a str),
}

impl<T> Api<T> {
    pub(crate) fn new(client: Client, resource: Resource) -> Self {
        Self {
            client,
            resource,
            namespace: None,
            field_manager: None,
            dry_run: false,
            answer: PhantomData,
        }
    }

    /// Works in this namespace. Without one, a namespaced resource can only be listed.
    #[must_use]
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// Names the owner of the fields that are written. The default is the program's name.
    #[must_use]
    pub fn field_manager(mut self, name: impl Into<String>) -> Self {
        self.field_manager = Some(name.into());
        self
    }

    /// Whether the server only checks and answers writes, without storing them.
    #[must_use]
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    fn request(
        &self,
        method: Method,
        target: Target<'_>,
        query: &[(&str, &str)],
        content: Option<(&str, Bytes)>,
    ) -> Result<Request<Bytes>, Error> {
        let mut uri = path::collection(&self.resource, self.namespace.as_deref())?;
        if let Target::Object(name) | Target::Status(name) = target {
            path::push(&mut uri, "name", name)?;
        }
        if let Target::Status(_) = target {
            uri.push_str("/status");
        }
        if !query.is_empty() {
            uri.push('?');
            let start = uri.len();
            form_urlencoded::Serializer::for_suffix(&mut uri, start).extend_pairs(query);
        }
        let request = Request::builder().method(method).uri(uri);
        let request = match content {
            Some((media_type, body)) => request.header(CONTENT_TYPE, media_type).body(body),
            None => request.body(Bytes::new()),
        };
        request.map_err(|error| Error::caused_by(ErrorKind::InvalidRequest, &error))
    }

    fn write_query<'a>(&'a self, manager: Option<&'a str>) -> Vec<(&'static str, &'a str)> {
        let manager = manager.or(self.field_manager.as_deref());
        let manager = manager.map(|name| ("fieldManager", name));
        let dry_run = self.dry_run.then_some(("dryRun", "All"));
        manager.into_iter().chain(dry_run).collect()
    }

    /// Says what failed, and on what.
    fn describe(&self, verb: &str, target: Target<'_>, error: Error) -> Error {
        let resource = &self.resource;
        let what = match target {
            Target::Collection => resource.to_string(),
            Target::Object(name) => format!("{resource} {name:?}"),
            Target::Status(name) => format!("status of {resource} {name:?}"),
        };
        match &self.namespace {
            Some(name) => error.context(format_args!("{verb} {what} in namespace {name:?}")),
            None => error.context(format_args!("{verb} {what}")),
        }
    }
}

impl<T: Cacheable> Api<T> {
    /// Reads one object from the server.
    pub async fn get(&self, name: &str) -> Result<Object<T>, Error> {
        let target = Target::Object(name);
        let request = self.request(Method::GET, target, &[], None);
        self.call("get", target, request).await
    }

    /// Creates an object.
    pub async fn create(&self, object: &impl Serialize) -> Result<Object<T>, Error> {
        let request = self.upload(Method::POST, Target::Collection, object);
        self.call("create", Target::Collection, request).await
    }

    /// Replaces an object. That is a [`Conflict`](ErrorKind::Conflict) if `object` has a
    /// `resourceVersion` that is no longer current.
    ///
    /// Fields that `object` leaves out are cleared, so patch if your type knows only some.
    #[doc(alias = "replace")]
    pub async fn update(&self, name: &str, object: &impl Serialize) -> Result<Object<T>, Error> {
        let target = Target::Object(name);
        let request = self.upload(Method::PUT, target, object);
        self.call("update", target, request).await
    }

    /// Replaces an object's status with that of `object`.
    pub async fn update_status(
        &self,
        name: &str,
        object: &impl Serialize,
    ) -> Result<Object<T>, Error> {
        let target = Target::Status(name);
        let request = self.upload(Method::PUT, target, object);
        self.call("update", target, request).await
    }

    /// Patches an object, or with [`Patch::apply`] also creates it.
    pub async fn patch(&self, name: &str, patch: &Patch) -> Result<Object<T>, Error> {
        let target = Target::Object(name);
        self.call("patch", target, patch.request(self, target))
            .await
    }

    /// Patches an object's status. That is `NotFound` if its CRD lacks `subresources.status`.
    pub async fn patch_status(&self, name: &str, patch: &Patch) -> Result<Object<T>, Error> {
        let target = Target::Status(name);
        self.call("patch", target, patch.request(self, target))
            .await
    }

    fn upload(
        &self,
        method: Method,
        target: Target<'_>,
        object: &impl Serialize,
    ) -> Result<Request<Bytes>, Error> {
        let content = (JSON, to_json(object)?);
        self.request(method, target, &self.write_query(None), Some(content))
    }

    async fn call(
        &self,
        verb: &str,
        target: Target<'_>,
        request: Result<Request<Bytes>, Error>,
    ) -> Result<Object<T>, Error> {
        let exchange = async {
            let body = self.client.document(request?).await?;
            Object::from_json(&body).map_err(undecodable)
        };
        let answer = exchange.await;
        answer.map_err(|error| self.describe(verb, target, error))
    }
}

impl<T> Clone for Api<T> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            resource: self.resource.clone(),
            namespace: self.namespace.clone(),
            field_manager: self.field_manager.clone(),
            ..*self
        }
    }
}

impl<T> fmt::Debug for Api<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api")
            .field("resource", &self.resource)
            .field("namespace", &self.namespace)
            .field("dry_run", &self.dry_run)
            .finish_non_exhaustive()
    }
}

fn to_json(value: &impl Serialize) -> Result<Bytes, Error> {
    let json = serde_json::to_vec(value).map(Bytes::from);
    json.map_err(|error| Error::caused_by(ErrorKind::InvalidRequest, &error))
}

fn undecodable(error: kinformer_watch::Error) -> Error {
    Error::caused_by(ErrorKind::Decode, &error).context("cannot read the server's answer")
}
