//! Sends an `Api`'s requests, and keeps a misused namespace from looking like an absent object.
//!
//! The server answers 404 if a path lacks the namespace of a namespaced resource, or has one for a
//! cluster-scoped resource. Clean-up code takes `NotFound` for success, so this module reports that
//! mistake as `InvalidRequest` instead.

use bytes::Bytes;
use http::{Method, Request};

use super::Api;
use crate::discovery::is_namespaced;
use crate::{Body, Error, ErrorKind};

impl<T> Api<T> {
    /// Not part of the API. For kinformer-controller: declares whether the resource is namespaced,
    /// which saves a discovery request after a 404.
    #[doc(hidden)]
    #[must_use]
    pub fn known_scope(mut self, is_namespaced: bool) -> Self {
        self.is_namespaced = Some(is_namespaced);
        self
    }

    /// Sends a request that `Api::request` has built, and returns the body of a successful answer.
    pub(super) async fn open(&self, request: Request<Bytes>) -> Result<Body, Error> {
        let is_list = request.method() == Method::GET && request.uri().query().is_some();
        self.check_scope(self.is_namespaced, is_list)?;
        let outcome = self.client.send_patiently(request).await;
        // The 404 for an absent object names it, as in `pods "web" not found`. After any other 404,
        // ask discovery whether the resource is namespaced.
        if let Err(error) = &outcome
            && error.kind() == ErrorKind::NotFound
            && self.is_namespaced.is_none()
            && !(error.status()).is_some_and(|status| status.message().ends_with("\" not found"))
        {
            self.check_scope(is_namespaced(&self.client, &self.resource).await, is_list)?;
        }
        outcome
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
