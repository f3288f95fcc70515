//! [`Transport`], the trait through which a client does all its I/O, and the deadline on a
//! response's head.

use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};

use crate::{Body, Error, ErrorKind};

/// Longer than the 60 s after which the API server gives up on a request, because the server's
/// error says more than a local timeout would.
const HEAD_DEADLINE: Duration = Duration::from_secs(75);

/// What [`Transport::send`] returns.
pub type ResponseFuture<'a> = Pin<
    Box<dyn Future<Output = Result<Response<Body>, Box<dyn StdError + Send + Sync>>> + Send + 'a>,
>;

/// What [`Transport::sign_in`] returns.
pub type SignIn<'a> = Pin<Box<dyn Future<Output = Result<(), Error>> + Send + 'a>>;

/// Carries requests to an API server: all the I/O that a [`Client`](crate::Client) does.
///
/// A transport knows the server's address and the credentials. The client handles deadlines, gzip
/// and error statuses.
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
    ///
    /// Cancel safety: the client drops the future when its caller cancels or a deadline passes. An
    /// implementation must stay usable after that, and should abandon the request.
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_>;

    /// Gets credentials ahead of a request, for [`Client::sign_in`](crate::Client::sign_in). The
    /// default does nothing. A transport that wraps a client passes the call on to it.
    fn sign_in(&self) -> SignIn<'_> {
        Box::pin(async { Ok(()) })
    }
}

impl<T: Transport + ?Sized> Transport for Box<T> {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        T::send(self, request)
    }

    fn sign_in(&self) -> SignIn<'_> {
        T::sign_in(self)
    }
}

impl<T: Transport + ?Sized> Transport for Arc<T> {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        T::send(self, request)
    }

    fn sign_in(&self) -> SignIn<'_> {
        T::sign_in(self)
    }
}

/// Puts a deadline on a user's transport. The built-in transport sets its own deadline, so that the
/// time which a person spends signing in does not count.
pub(crate) struct WithDeadline<T>(pub(crate) T);

impl<T: Transport> Transport for WithDeadline<T> {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move { with_deadline(self.0.send(request)).await? })
    }

    fn sign_in(&self) -> SignIn<'_> {
        self.0.sign_in()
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
