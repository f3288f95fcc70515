//! [`Webhooks`], the table of handlers by path. [`server`](crate::server) serves it over HTTPS, and
//! [`Webhooks::review`] calls it without a socket.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::StatusCode;
use kinformer_client::watch::from_json;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::admission::{self, Call, Outcome};
use crate::body::Chunks;
use crate::failure::Failure;
use crate::request::States;
use crate::{BoxError, Conversions, Monitor, Mutator, Request, Validator, conversion};

/// The largest admission request. It fits an object and its old state, at the API server's limit of
/// 3 MiB each.
const MAX_ADMISSION: usize = 7 << 20;
/// The largest conversion request. One request holds a whole page of a list, or a whole unpaged
/// list. A larger body budget raises it.
const MAX_CONVERSION: usize = 128 << 20;

/// Admission and conversion handlers, each at a path.
///
/// Objects are decoded as an informer's are. A handler is cloned for each call, so keep what it
/// captures in an `Arc`.
///
/// # Failures
///
/// If a handler fails, panics or takes nine tenths of the webhook's `timeoutSeconds`, only that
/// request fails. It gets an HTTP error, so an admission webhook's `failurePolicy` decides whether
/// the write goes ahead. The same holds if the handler's type misspells a field of a built-in kind,
/// as `host_network` does. The handler is then not called, since its rule about that field would
/// pass every object.
///
/// A handler's error is logged, so keep the object's content out of it. Nothing else of an object
/// is logged, except the name of one that cannot be converted, and the path of a field that cannot
/// be decoded or patched, which may hold a map's key.
///
/// # Limits
///
/// Only `v1` reviews are served, over HTTP/1.1.
///
/// | What | Limit | Past it |
/// |---|---|---|
/// | An admission review | 7 MiB | 413 |
/// | A conversion review | 128 MiB, or `body_budget` if that is more | 413 |
/// | All bodies together | 16 MiB, or [`body_budget`](Self::body_budget) | One review at a time may exceed it. Others wait for that turn, and get 503 if their time runs out |
/// | Receiving a body | 10 s | 408 |
/// | A TLS handshake, or an answer that is not read | 10 s | The connection is closed |
/// | An idle connection, or a request's head | 100 s | The connection is closed |
/// | Connections | 900, or [`max_connections`](Self::max_connections) | The next 64 get 503, and others wait |
#[must_use = "webhooks do nothing until they are served"]
pub struct Webhooks {
    pub(crate) routes: BTreeMap<String, Route>,
    states: States,
    pub(crate) monitor: Monitor,
    pub(crate) shutdown_delay: Duration,
    pub(crate) max_connections: usize,
    pub(crate) body_budget: usize,
    /// A mistake in the setup, such as a duplicate path. The builder methods cannot fail, so `serve`
    /// reports it.
    pub(crate) mistake: Option<String>,
}

pub(crate) struct Route {
    max_body: MaxBody,
    answer: Box<Answer>,
}

/// The size of a route's largest body, given the budget for all.
type MaxBody = fn(usize) -> usize;

type Answer = dyn Fn(Call) -> BoxFuture<'static, Result<Chunks, Failure>> + Send + Sync;

impl Webhooks {
    /// No handlers yet.
    pub fn new() -> Self {
        Self {
            routes: BTreeMap::new(),
            states: States::default(),
            monitor: Monitor::default(),
            shutdown_delay: Duration::from_secs(5),
            max_connections: 900,
            body_budget: 16 << 20,
            mistake: None,
        }
    }

    /// Adds a validating webhook: `handler` allows or denies each write. An object that does not
    /// fit `T` is denied without calling it, and the denial names the field. The exception is a
    /// deleted object of which only the finalizers change, since it could otherwise never go.
    #[doc(alias = "WithValidator")]
    pub fn validate<T, H>(self, path: &str, handler: H) -> Self
    where
        T: DeserializeOwned + Send + 'static,
        H: AsyncFnOnce(Request<T>) -> Outcome + Validator<T>,
    {
        let check = Arc::default();
        let answer =
            move |call| admission::validate(handler.clone(), Arc::clone(&check), call).boxed();
        self.route(path, |_| MAX_ADMISSION, Box::new(answer))
    }

    /// Adds a mutating webhook: `handler` changes each object, and the answer is a patch of just
    /// those changes. It is not called for a delete, and an object that does not fit `T` is treated
    /// as in [`validate`](Self::validate).
    ///
    /// Fields that `T` lacks are kept, even in list items that the handler changes or reorders.
    /// Where one could be lost, the request fails and names the path. [`kinformer_client::edit`]
    /// has the rules, which are also those of a client's `Api::modify`.
    ///
    /// Give a field that may be absent an `Option`, or assigning it zero or `false` changes
    /// nothing. Where a built-in kind tells absence from zero and `T` cannot, the server logs that
    /// once and warns each caller, and [`review`](Self::review) fails and names the field.
    #[doc(alias = "WithDefaulter")]
    pub fn mutate<T, H>(self, path: &str, handler: H) -> Self
    where
        T: DeserializeOwned + Serialize + Send + 'static,
        H: AsyncFnOnce(&mut T, Request<T>) -> Outcome
            + for<'a> Mutator<'a, T>
            + Clone
            + Send
            + Sync
            + 'static,
    {
        let check = Arc::default();
        let answer =
            move |call| admission::mutate(handler.clone(), Arc::clone(&check), call).boxed();
        self.route(path, |_| MAX_ADMISSION, Box::new(answer))
    }

    /// Adds a conversion webhook, for the versions of one custom resource. The objects of a review
    /// keep their order. If one cannot be converted, the review fails and names it.
    pub fn convert(mut self, path: &str, conversions: Conversions) -> Self {
        self.mistake = (conversions.check().err().map(|error| error.to_string())).or(self.mistake);
        let conversions = Arc::new(conversions);
        self.route(
            path,
            |budget| budget.clamp(MAX_CONVERSION, u32::MAX as usize),
            Box::new(move |call| {
                let conversions = Arc::clone(&conversions);
                Box::pin(async move { conversion::review(&conversions, call.body).await })
            }),
        )
    }

    /// Gives every handler a value, which it finds by its type with [`Request::state`].
    pub fn with_state(mut self, state: impl Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.states).insert(0, Arc::new(state));
        self
    }

    /// Sets how long serving goes on after the signal to stop: 5 s by default. In that time the
    /// cluster learns that this pod is unready, and turns to the others. Each answer then closes its
    /// connection, since the API server would otherwise go on using it.
    pub fn shutdown_delay(mut self, delay: Duration) -> Self {
        self.shutdown_delay = delay;
        self
    }

    /// Sets how many connections may be open: 900 by default, which stays under the usual limit of
    /// 1,024 file descriptors. A request on a further connection gets 503.
    pub fn max_connections(mut self, limit: usize) -> Self {
        self.max_connections = limit;
        self
    }

    /// Sets how many bytes the bodies of all reviews in flight may have together: 16 MiB by default,
    /// which suits a pod of 128 MiB. Answering a review takes a few times the size of its body.
    ///
    /// Beside those, one review at a time may exceed the budget, so that a large list can still be
    /// converted. That takes little more than the size of the list, so add the size of your largest
    /// list to the pod's memory. Others that find no room wait for that turn, and get 503 if it does
    /// not come in time.
    pub fn body_budget(mut self, bytes: usize) -> Self {
        self.body_budget = bytes;
        self
    }

    /// A handle to the readiness and the metrics.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Answers one `AdmissionReview` or `ConversionReview` without a socket, for a test. It fails
    /// where the server would answer with a status other than 200, but has no limits of size or
    /// time. It also fails where the server would only warn: for a mutator of a built-in kind whose
    /// type cannot tell an absent field from a zero, and so cannot set it to zero.
    pub async fn review(&self, path: &str, review: impl Into<Vec<u8>>) -> Result<Value, BoxError> {
        let answer = self
            .answer(self.find(path)?, path, review.into().into(), true)
            .await?;
        Ok(from_json(&answer.into_vec())?)
    }

    pub(crate) fn find(&self, path: &str) -> Result<&Route, Failure> {
        self.routes.get(path).ok_or_else(|| {
            let paths = Vec::from_iter(self.routes.keys());
            Failure::new(
                StatusCode::NOT_FOUND,
                format_args!("there is no webhook at this path, only at {paths:?}"),
            )
        })
    }

    pub(crate) fn max_body(&self, route: &Route) -> usize {
        (route.max_body)(self.body_budget)
    }

    pub(crate) async fn answer(
        &self,
        route: &Route,
        path: &str,
        body: Chunks,
        is_test: bool,
    ) -> Result<Chunks, Failure> {
        let answer = (route.answer)(Call {
            body,
            states: Arc::clone(&self.states),
            is_test,
        });
        AssertUnwindSafe(answer)
            .catch_unwind()
            .await
            .unwrap_or_else(|_| {
                tracing::error!(webhook = path, "a webhook's handler has panicked");
                self.monitor.count_panic();
                Err(Failure::internal("the handler has panicked"))
            })
    }

    fn route(mut self, path: &str, max_body: MaxBody, answer: Box<Answer>) -> Self {
        self.monitor.add(path);
        if self
            .routes
            .insert(path.into(), Route { max_body, answer })
            .is_some()
        {
            self.mistake = Some(format!("two webhooks have the path {path:?}"));
        } else if !path.starts_with('/') {
            self.mistake = Some(format!("the path {path:?} must begin with a slash"));
        }
        self
    }
}

impl Default for Webhooks {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.routes.keys()).finish()
    }
}
