//! [`Api`], the typed handle for reading and writing one resource. This file builds requests, and
//! has get, create and update. The other verbs have files of their own.

mod delete;
mod fit;
mod list;
#[cfg(feature = "edit")]
mod modify;
mod patch;
mod scope;
mod subresource;

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderValue, Method, Request};
use kinformer_watch::{Cacheable, Object, Resource, Status, from_json};
use serde::{Deserialize, Serialize};

pub use self::delete::{DeleteOptions, Deleted, Propagation};
pub use self::list::{List, ListOptions, Pages};
pub use self::patch::Patch;
pub use self::subresource::Subresource;
use crate::client::read_document;
use crate::{Client, Error, ErrorKind, Metadata, deadline, path};

const JSON: &str = "application/json";
/// An aggregated server may only be able to send whole objects, so those are accepted too.
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// Reads and writes one resource, and decodes the server's answers as `T`.
///
/// Every answer is an [`Object`], whose header has the uid and version that the write produced. A
/// [delete](Deleted) may report only the uid. An answer, or an object in a list, may have 32 MiB.
/// With [`Metadata`] as `T`, gets and lists download only metadata.
///
/// # Mistakes
///
/// These fail with [`InvalidRequest`](ErrorKind::InvalidRequest) before the request is sent:
///
/// - A name that is empty, `.` or `..`, or has `/` or `%`. Any other name is escaped.
/// - A namespace that cannot exist, such as `SHOP`.
/// - A `T` that [cannot be right](kinformer_watch::Codec::check) for the resource, as when a
///   field's name is misspelt.
///
/// A call that lacks the namespace of a namespaced resource, or gives one for a cluster-scoped
/// resource, is also `InvalidRequest`. It is never `NotFound`, which clean-up code takes for
/// success.
///
/// # Retries
///
/// A write is sent again only when the server cannot have acted on it: after a 429 with
/// `Retry-After`, after a 401 with new credentials, or when HTTP/2 turned it away unread. After a
/// broken connection, a timeout or a 5xx it [may have been applied](Error::may_have_been_applied),
/// and the decision is yours.
///
/// A read is also sent again after a 5xx with `Retry-After`. That header is followed up to five
/// times, if it asks for no more than 30 s.
///
/// # Cancel safety
///
/// Cancelling any call abandons its request, and leaves the handle and the client usable. A
/// cancelled write may or may not be applied, until its [timeout](Self::write_timeout) ends, and
/// its answer is lost. Treat it like an error that [may have been
/// applied](Error::may_have_been_applied).
///
/// # Differences from client-go
///
/// | Case | client-go | kinformer |
/// |---|---|---|
/// | A write gets a 5xx with `Retry-After` | Sends it again, up to ten times | An error |
/// | Retrying on a conflict | Your function reads and updates the whole object, five times at most with `DefaultRetry` | With `modify`, your function changes a value, and only that change is sent, ten times at most |
/// | Deleting a collection with empty selectors | Deletes everything | An error. Call [`delete_all`](Self::delete_all) |
/// | Going through pages | Reads up to ten ahead | [Reads one](Self::pages) when it is asked for |
#[doc(alias = "Clientset", alias = "DynamicClient")]
pub struct Api<T> {
    client: Client,
    resource: Resource,
    namespace: Option<String>,
    /// Whether the resource has namespaces, if that is known.
    is_namespaced: Option<bool>,
    field_manager: Option<String>,
    dry_run: bool,
    is_strict: bool,
    write_timeout: Duration,
    answer: PhantomData<fn() -> T>,
}

/// What a request is aimed at.
#[derive(Clone, Copy)]
enum Target<'a> {
    Collection,
    Object(&'a str),
    /// An object, and one of its subresources.
    Subresource(&'a str, &'a str),
}

impl Client {
    /// A handle that reads and writes `resource`, and decodes its objects as `T`.
    pub fn api<T>(&self, resource: Resource) -> Api<T> {
        Api::new(self.clone(), resource)
    }
}

impl<T> Api<T> {
    pub(crate) fn new(client: Client, resource: Resource) -> Self {
        Self {
            client,
            resource,
            namespace: None,
            is_namespaced: None,
            field_manager: None,
            dry_run: false,
            is_strict: false,
            write_timeout: deadline::DEFAULT_TIMEOUT,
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

    /// Whether the server refuses a write that has an unknown or repeated field. By default it drops
    /// the field and warns, and the warning is logged.
    #[must_use]
    #[doc(alias = "fieldValidation")]
    pub fn strict(mut self, is_strict: bool) -> Self {
        self.is_strict = is_strict;
        self
    }

    /// When the server is to give up on a write, with a 504 or a reset. Every write carries this as
    /// `timeout=`, which covers the server's queue, admission webhooks and the call to etcd. The
    /// default of 34 s is the most that kube-apiserver gives the last two.
    ///
    /// A shorter one brings [`Error::may_land_until`] nearer. A busy server queues a write for a
    /// quarter of it, and then answers 429.
    ///
    /// The time spent on signing in and connecting is taken out of it. If that was half of it, the
    /// write starts afresh.
    #[must_use]
    #[doc(alias = "timeout")]
    pub fn write_timeout(mut self, timeout: Duration) -> Self {
        self.write_timeout = timeout;
        self
    }

    /// The same handle, with another type for its answers: [`Metadata`] to list only that, or
    /// `serde::de::IgnoredAny` where the header is all that matters.
    pub fn answering<U>(&self) -> Api<U> {
        Api {
            client: self.client.clone(),
            resource: self.resource.clone(),
            namespace: self.namespace.clone(),
            is_namespaced: self.is_namespaced,
            field_manager: self.field_manager.clone(),
            dry_run: self.dry_run,
            is_strict: self.is_strict,
            write_timeout: self.write_timeout,
            answer: PhantomData,
        }
    }

    async fn exchange(&self, request: Request<Bytes>) -> Result<Vec<u8>, Error> {
        read_document(self.open(request).await?).await
    }

    fn request(
        &self,
        method: Method,
        target: Target<'_>,
        query: &[(&str, &str)],
        content: Option<(&str, Bytes)>,
    ) -> Result<Request<Bytes>, Error> {
        let mut uri = path::collection(&self.resource, self.namespace.as_deref())?;
        if let Target::Object(name) | Target::Subresource(name, _) = target {
            path::push(&mut uri, "name", name)?;
        }
        if let Target::Subresource(_, subresource) = target {
            path::push(&mut uri, "subresource", subresource)?;
        }
        let timeout =
            (!method.is_safe()).then(|| ("timeout", deadline::format(self.write_timeout)));
        if !query.is_empty() || timeout.is_some() {
            uri.push('?');
            let start = uri.len();
            form_urlencoded::Serializer::for_suffix(&mut uri, start)
                .extend_pairs(query)
                .extend_pairs(timeout);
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
        let strict = self.is_strict.then_some(("fieldValidation", "Strict"));
        manager.into_iter().chain(dry_run).chain(strict).collect()
    }

    /// Prefixes an error with the verb, the object and the namespace of the failed request.
    fn describe(&self, verb: &str, target: Target<'_>, error: Error) -> Error {
        let resource = &self.resource;
        let what = match target {
            Target::Collection => resource.to_string(),
            Target::Object(name) => format!("{resource} {name:?}"),
            Target::Subresource(name, part) => format!("{part} of {resource} {name:?}"),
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
        let request = self.read_request(target, &[]);
        self.call("get", target, request).await
    }

    /// Creates an object, or asks a review such as a TokenReview or a SubjectAccessReview. The
    /// answer to a review has an empty name.
    pub async fn create(&self, object: &impl Serialize) -> Result<Object<T>, Error> {
        let request = self.upload(Method::POST, Target::Collection, object);
        self.call("create", Target::Collection, request).await
    }

    /// Replaces an object. That is a [`Conflict`](ErrorKind::Conflict) if `object` has a
    /// `resourceVersion` that is no longer current.
    ///
    /// Fields that `object` leaves out are cleared, so use `modify` or a patch if your type knows
    /// only some.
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
        let target = Target::Subresource(name, "status");
        let request = self.upload(Method::PUT, target, object);
        self.call("update", target, request).await
    }

    /// A get or a list, which asks for no more than `T` can hold.
    fn read_request(
        &self,
        target: Target<'_>,
        query: &[(&str, &str)],
    ) -> Result<Request<Bytes>, Error> {
        let mut request = self.request(Method::GET, target, query, None)?;
        if TypeId::of::<T>() == TypeId::of::<Metadata>() {
            let accept = HeaderValue::from_static(match target {
                Target::Collection => METADATA_LIST,
                _ => METADATA,
            });
            request.headers_mut().insert(ACCEPT, accept);
        }
        Ok(request)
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
            let request = request?;
            self.check_type(request.method(), target)?;
            let body = self.exchange(request).await?;
            match target {
                Target::Object(_) | Target::Subresource(_, "status") => Object::from_json(&body),
                Target::Collection | Target::Subresource(..) => Object::from_nameless_json(&body),
            }
            .map_err(undecodable)
            .and_then(|object: Object<T>| match object.key().name() {
                "" => check_nameless(&body).map(|()| object),
                _ => Ok(object),
            })
        };
        let answer = exchange.await;
        answer.map_err(|error| self.describe(verb, target, error))
    }
}

impl<T> Clone for Api<T> {
    fn clone(&self) -> Self {
        self.answering()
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

/// Checks an answer that has no name. It must have a `kind`, which shows that it came from an API
/// server, and must not be a `Status` that reports a failure.
fn check_nameless(answer: &[u8]) -> Result<(), Error> {
    #[derive(Default, Deserialize)]
    struct Head {
        kind: Option<String>,
    }
    /// Only in a `Status` is `status` a string.
    #[derive(Deserialize)]
    struct Outcome {
        status: String,
    }
    let has_failed = || from_json(answer).is_ok_and(|Outcome { status }| status == "Failure");
    let head: Head = from_json(answer).unwrap_or_default();
    let message = match head.kind.as_deref() {
        None => "the server's answer has neither a kind nor a name".to_owned(),
        Some("Status") if has_failed() => Status::from_response(200, answer).to_string(),
        Some(_) => return Ok(()),
    };
    Err(Error::new(ErrorKind::Decode, message))
}

fn to_json(value: &impl Serialize) -> Result<Bytes, Error> {
    let json = serde_json::to_vec(value).map(Bytes::from);
    json.map_err(|error| Error::caused_by(ErrorKind::InvalidRequest, &error))
}

fn undecodable(error: kinformer_watch::Error) -> Error {
    Error::caused_by(ErrorKind::Decode, &error).context("cannot read the server's answer")
}
