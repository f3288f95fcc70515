//! Sends an `Api`'s requests, and keeps a misused namespace from looking like an absent object.
//!
//! The server answers 404 if a path lacks the namespace of a namespaced resource, or has one for a
//! cluster-scoped resource. Clean-up code takes `NotFound` for success, so this module reports that
//! mistake as `InvalidRequest` instead.

use bytes::Bytes;
use http::{Method, Request};

use super::Api;
use crate::discovery::is_namespaced;
use crate::{ApiResource, Body, Client, Error, ErrorKind, path};

impl Client {
    /// Like [`api`](Self::api), for a resource that discovery has found. Its scope is then known, so
    /// a misused namespace is refused without a request.
    pub fn api_of<T>(&self, found: &ApiResource) -> Api<T> {
        Api {
            is_namespaced: Some(found.is_namespaced()),
            ..self.api(found.resource().clone())
        }
    }
}

impl<T> Api<T> {
    /// Sends a request that `Api::request` has built, and returns the body of a successful answer.
    pub(super) async fn open(&self, request: Request<Bytes>) -> Result<Body, Error> {
        let is_collection = path::is_collection(request.uri().path());
        let is_list = request.method() == Method::GET && is_collection;
        self.check_scope(self.is_namespaced, is_list)?;
        let outcome = self.client.send_with_retries(request).await;
        // The 404 for an absent object names it, as in `pods "web" not found`. After any other 404,
        // or the 405 for a write to all namespaces, ask discovery whether the resource is namespaced.
        if let Err(error) = &outcome
            && (error.kind() == ErrorKind::NotFound
                || is_collection && error.status().is_some_and(|status| status.code() == 405))
            && self.is_namespaced.is_none()
            && !(error.status()).is_some_and(|status| status.message().ends_with("\" not found"))
        {
            self.check_scope(is_namespaced(&self.client, &self.resource).await, is_list)?;
        }
        outcome.map(http::Response::into_body)
    }

    fn check_scope(&self, is_namespaced: Option<bool>, is_list: bool) -> Result<(), Error> {
        let message = match (is_namespaced, &self.namespace) {
            (Some(true), None) if !is_list => "it needs a namespace; call Api::namespace",
            (Some(false), Some(_)) => "it is cluster-scoped; do not call Api::namespace",
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidRequest, message))
    }
}
