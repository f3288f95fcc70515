//! The seam between the client and the network.

use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};

use crate::{Body, Error, ErrorKind};

/// The API server gives up on a request after 60 s, and its answer says more than ours would.
const HEAD_DEADLINE: Duration = Duration::from_secs(75);

/// What [`Transport::send`] returns.
pub type ResponseFuture<'a> = Pin<
    Box<dyn Future<Output = Result<Response<Body>, Box<dyn StdError + Send + Sync>>> + Send + 'a>,
>;

/// Carries requests to an API server: all the I/O that a [`Client`](crate::Client) does.
///
/// A transport knows the server's address and the credentials. Deadlines, gzip and error statuses
/// are the client's business.
///
/// ```
/// use bytes::Bytes;
/// use kinformer_client::{Body, Client, ResponseFuture, Transport};
///
/// struct Canned;
///
/// impl Transport for Canned {
///     fn send(&self, _: http::Request<Bytes>) -> ResponseFuture<'_> {
///         Box::pin(async { Ok(http::Response::new(Body::from(Bytes::from("ok")))) })
///     }
/// }
///
/// let client = Client::with_transport(Canned);
/// ```
pub trait Transport: Send + Sync + 'static {
    /// Sends `request`, whose URI is a path and query only, and resolves at the response's head.
    ///
    /// It must not send a request again that the server may have acted on.
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_>;
}

impl<T: Transport + ?Sized> Transport for Box<T> {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        T::send(self, request)
    }
}

impl<T: Transport + ?Sized> Transport for Arc<T> {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        T::send(self, request)
    }
}

/// Puts a deadline on a user's transport. The built-in one sets its own, which leaves out the time
/// that a person spends signing in.
pub(crate) struct WithDeadline<T>(pub(crate) T);

impl<T: Transport> Transport for WithDeadline<T> {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move { with_deadline(self.0.send(request)).await? })
    }
}

pub(crate) async fn with_deadline<F: Future>(head: F) -> Result<F::Output, Error> {
    tokio::time::timeout(HEAD_DEADLINE, head)
        .await
        .map_err(|_| {
            let message = format!("no response within {HEAD_DEADLINE:?}");
            Error::new(ErrorKind::Timeout, message)
        })
}
