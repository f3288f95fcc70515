//! [`Api::delete`] and [`Api::delete_collection`], with their options.

use http::header::ACCEPT;
use http::{HeaderValue, Method};
use kinformer_watch::{Object, ResourceVersion};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Api, JSON, ListOptions, METADATA_LIST, Target, to_json};
use crate::{Error, ErrorKind};

/// The preconditions and options of a delete. The default deletes the named object, whatever its
/// uid or version.
#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    uid: Option<String>,
    resource_version: Option<ResourceVersion>,
    grace_period_seconds: Option<u32>,
    propagation: Option<Propagation>,
}

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Propagation {
    /// They are deleted afterwards.
    Background,
    /// They are deleted first, while the owner stays as terminating.
    Foreground,
    /// They stay.
    Orphan,
}

/// A delete that the server accepted. Finalizers or a grace period may keep the object for a while.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deleted {
    uid: Option<String>,
    resource_version: Option<ResourceVersion>,
}

impl DeleteOptions {
    /// Deletes only the object with this uid, not a later one of the same name.
    #[must_use]
    pub fn if_uid(mut self, uid: impl Into<String>) -> Self {
        self.uid = Some(uid.into());
        self
    }

    /// Deletes only if the object still has this version.
    #[must_use]
    pub fn if_resource_version(mut self, version: ResourceVersion) -> Self {
        self.resource_version = Some(version);
        self
    }

    /// Replaces the object's own grace period.
    #[must_use]
    pub fn grace_period_seconds(mut self, seconds: u32) -> Self {
        self.grace_period_seconds = Some(seconds);
        self
    }

    /// Replaces the resource's default for owned objects.
    #[must_use]
    pub fn propagation(mut self, propagation: Propagation) -> Self {
        self.propagation = Some(propagation);
        self
    }

    /// The server ignores a delete's query parameters if there is a body, so `dryRun` has to be in
    /// the body.
    fn body(&self, dry_run: bool) -> Value {
        json!({
            "preconditions": {
                "uid": self.uid,
                "resourceVersion": self.resource_version.as_ref().map(ResourceVersion::as_str),
            },
            "gracePeriodSeconds": self.grace_period_seconds,
            "propagationPolicy": self.propagation.map(|propagation| match propagation {
                Propagation::Background => "Background",
                Propagation::Foreground => "Foreground",
                Propagation::Orphan => "Orphan",
            }),
            "dryRun": dry_run.then_some(["All"]),
        })
    }
}

impl Deleted {
    /// The uid of the object. It can be missing only if an extension API server did not report it.
    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    /// The object's version, if the server answered with the object and not with a bare status.
    ///
    /// The event that removes the object may have a later one.
    pub fn resource_version(&self) -> Option<&ResourceVersion> {
        self.resource_version.as_ref()
    }

    /// Never fails. The delete has succeeded, so an unreadable answer only leaves the uid or the
    /// version unknown.
    fn from_answer(answer: &[u8], options: &DeleteOptions) -> Self {
        let (uid, version) = match Object::<IgnoredAny>::from_json(answer) {
            Ok(object) => {
                let header = object.header();
                (
                    Some(header.uid().to_owned()),
                    Some(header.resource_version().clone()),
                )
            }
            Err(_) => {
                let status: Value = kinformer_watch::from_json(answer).unwrap_or_default();
                (status["details"]["uid"].as_str().map(String::from), None)
            }
        };
        Self {
            uid: uid.filter(|uid| !uid.is_empty()).or(options.uid.clone()),
            resource_version: version.filter(|version| !version.as_str().is_empty()),
        }
    }
}

impl<T> Api<T> {
    /// Deletes one object. A precondition that fails is a [`Conflict`](ErrorKind::Conflict).
    pub async fn delete(&self, name: &str, options: &DeleteOptions) -> Result<Deleted, Error> {
        let target = Target::Object(name);
        let exchange = async {
            let content = (JSON, to_json(&options.body(self.dry_run))?);
            let request = self.request(Method::DELETE, target, &[], Some(content))?;
            let answer = self.exchange(request).await?;
            Ok(Deleted::from_answer(&answer, options))
        };
        let deleted = exchange.await;
        deleted.map_err(|error| self.describe("delete", target, error))
    }

    /// Deletes the objects that the selectors of `which` match, in one request. It needs the right
    /// to `deletecollection`, and a namespace if the resource has them.
    ///
    /// Empty selectors would match everything, so they are an
    /// [`InvalidRequest`](ErrorKind::InvalidRequest): use [`delete_all`](Self::delete_all) for that.
    /// So is a precondition in `options`. The server deletes one object after another, so after any
    /// refusal some [may have been](Error::may_have_been_applied) deleted.
    #[doc(alias = "DeleteCollection", alias = "DeleteAllOf")]
    pub async fn delete_collection(
        &self,
        which: &ListOptions,
        options: &DeleteOptions,
    ) -> Result<(), Error> {
        let selectors = which.selectors();
        if selectors.is_empty() {
            let message = "the selectors are empty; to delete everything, call Api::delete_all";
            let error = Error::new(ErrorKind::InvalidRequest, message);
            return Err(self.describe("delete", Target::Collection, error));
        }
        let query = Vec::from_iter(selectors.iter().map(|(name, text)| (*name, &**text)));
        self.delete_selected(&query, options).await
    }

    /// Like [`delete_collection`](Self::delete_collection), for every object in this handle's
    /// namespace, or every object of a cluster-scoped resource.
    pub async fn delete_all(&self, options: &DeleteOptions) -> Result<(), Error> {
        self.delete_selected(&[], options).await
    }

    async fn delete_selected(
        &self,
        query: &[(&str, &str)],
        options: &DeleteOptions,
    ) -> Result<(), Error> {
        let exchange = async {
            if options.uid.is_some() || options.resource_version.is_some() {
                let message = "a precondition is about one object; call Api::delete";
                return Err(Error::new(ErrorKind::InvalidRequest, message));
            }
            let content = Some((JSON, to_json(&options.body(self.dry_run))?));
            let mut request = self.request(Method::DELETE, Target::Collection, query, content)?;
            // The answer lists all that was deleted. It comes once that is done, and is not read.
            let accept = HeaderValue::from_static(METADATA_LIST);
            request.headers_mut().insert(ACCEPT, accept);
            self.open(request).await.map(drop)
        };
        let deleted = exchange.await;
        deleted.map_err(|error| self.describe("delete", Target::Collection, error))
    }
}
