//! The built-in transport. For each request it gets a session from [`credentials`], which holds the
//! `Authorization` header and a [`pool`] of hyper connections. The pool opens connections with
//! [`dial`].

mod acceptor;
mod address;
mod authorization;
mod buffered;
mod credentials;
mod crypto;
mod dial;
mod exec;
mod pool;
mod proxy;
mod tls;
mod trust;
mod x509;

use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub use self::acceptor::TlsAcceptor;
use self::credentials::{Credentials, Session, Trigger};
use self::dial::Route;
use crate::config::invalid;
use crate::transport::{SignIn, with_deadline};
use crate::{Body, Config, Error, ErrorKind, ResponseFuture, Transport};

pub(crate) struct HttpTransport {
    headers: HeaderMap,
    credentials: Credentials,
}

impl HttpTransport {
    pub(crate) fn new(config: Config) -> Result<Self, Error> {
        let route = Route::new(&config).map_err(|error| match &config.origin {
            Some(origin) => error.context(origin),
            None => error,
        })?;
        Ok(Self {
            headers: fixed_headers(&config)?,
            credentials: Credentials::new(config, Arc::new(route))?,
        })
    }

    /// Sends a request. After a 401 or a failure to connect, the server cannot have acted, so the
    /// credentials are refreshed. If that changes them, the request is sent once more.
    async fn exchange(&self, mut request: Request<Bytes>) -> Result<Response<Body>, Error> {
        for name in self.headers.keys() {
            if !request.headers().contains_key(name) {
                for value in self.headers.get_all(name) {
                    request.headers_mut().append(name, value.clone());
                }
            }
        }
        let session = self.credentials.session().await?;
        let outcome = attempt(&session, request.clone()).await;
        let trigger = match &outcome {
            Ok(response) if response.status() == StatusCode::UNAUTHORIZED => Trigger::Unauthorized,
            // A write that only ran out of time did get its connection.
            Err(error) if error.kind() == ErrorKind::Connect && error.retry_after().is_none() => {
                Trigger::NoConnection
            }
            _ => return outcome,
        };
        let renewed = self.credentials.renew(&session, trigger).await?;
        if renewed.is_like(&session) {
            return outcome;
        }
        drop(outcome);
        attempt(&renewed, request).await
    }
}

impl Transport for HttpTransport {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move { Ok(self.exchange(request).await?) })
    }

    fn sign_in(&self) -> SignIn<'_> {
        Box::pin(async { self.credentials.session().await.map(drop) })
    }
}

async fn attempt(session: &Session, mut request: Request<Bytes>) -> Result<Response<Body>, Error> {
    if let Some(authorization) = &session.authorization {
        let header = request.headers_mut().entry(AUTHORIZATION);
        header.or_insert(authorization.clone());
    }
    with_deadline(session.pool.send(request)).await?
}

fn fixed_headers(config: &Config) -> Result<HeaderMap, Error> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

    let mut headers = HeaderMap::new();
    let mut add = |name: &str, value: &str| {
        let unfit = || invalid(format!("{value:?} does not fit in the header {name}"));
        let name = HeaderName::try_from(name).map_err(|_| unfit())?;
        let value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| unfit())?;
        headers.try_append(name, value).map_err(|_| unfit())
    };
    add(USER_AGENT.as_str(), &config.user_agent)?;
    if let Some(other) = &config.impersonation {
        // The server takes an empty name for no impersonation, and would run the request with the
        // client's own rights.
        if other.user.trim().is_empty() {
            return Err(invalid("the user to impersonate has no name"));
        }
        add("impersonate-user", &other.user)?;
        if let Some(uid) = &other.uid {
            add("impersonate-uid", uid)?;
        }
        for group in &other.groups {
            add("impersonate-group", group)?;
        }
        for (key, values) in &other.extra {
            let name = format!("impersonate-extra-{}", utf8_percent_encode(key, ESCAPED));
            for value in values {
                add(&name, value)?;
            }
        }
    }
    Ok(headers)
}
