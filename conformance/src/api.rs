//! A plain JSON client, with which a test prepares objects and reads what the server really has.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;

/// How long a server may take over anything, on a machine busy with other work.
const PATIENCE: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(100);

/// A client that shares no code with the one under test. Paths include their query.
///
/// All methods but `send` and `open` wait out a 429, and panic on any other failure.
#[derive(Clone)]
pub struct Api {
    http: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: String,
    token: Option<String>,
}

impl Api {
    pub(crate) fn new(url: String, ca_pem: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::from_pem_slice(ca_pem.as_bytes()));
        #[allow(deprecated, reason = "ring is our default provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("the default provider supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls);
        let connector = connector.https_or_http().enable_http1().build();
        Self {
            // No pool, so no connection outlives a restart, or the runtime that opened it.
            http: Client::builder(TokioExecutor::new())
                .pool_max_idle_per_host(0)
                .build(connector),
            url,
            token: None,
        }
    }

    /// A client for a server without TLS or credentials.
    pub fn plain(url: String) -> Self {
        Self::new(url, "")
    }

    /// The same client with another bearer token.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: Some(token.to_owned()),
            ..self.clone()
        }
    }

    /// Reads an object or a list.
    pub async fn get(&self, path: &str) -> Value {
        self.expect(Method::GET, path, None).await
    }

    /// Creates `object` in `collection`, and returns it as stored.
    pub async fn create(&self, collection: &str, object: &Value) -> Value {
        self.expect(Method::POST, collection, Some(object)).await
    }

    /// Applies a JSON merge patch, and returns the object as stored.
    pub async fn patch(&self, path: &str, patch: &Value) -> Value {
        self.expect(Method::PATCH, path, Some(patch)).await
    }

    /// Deletes an object or a collection.
    pub async fn delete(&self, path: &str) -> Value {
        self.expect(Method::DELETE, path, None).await
    }

    /// Creates a CustomResourceDefinition, and waits until its first version can be watched.
    /// Returns the path of that collection, across namespaces.
    pub async fn create_crd(&self, definition: &Value) -> String {
        let definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let created = self.create(definitions, definition).await;
        let [group, version, plural] = ["group", "versions/0/name", "names/plural"]
            .map(|field| created.pointer(&format!("/spec/{field}")))
            .map(|field| {
                field
                    .and_then(Value::as_str)
                    .expect("the server requires it")
            });
        let collection = format!("/apis/{group}/{version}/{plural}");
        // Lists without a limit, like watches, are refused until the server's cache has started.
        let start = Instant::now();
        while !self
            .serves(&format!("{collection}?resourceVersion=0"))
            .await
        {
            assert!(start.elapsed() < PATIENCE, "{collection} is not served");
            tokio::time::sleep(POLL).await;
        }
        collection
    }

    /// Sends one request, and returns the status and the whole body. A watch needs `timeoutSeconds`.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<(u16, String), Box<dyn Error + Send + Sync>> {
        let content_type = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, content_type)
            .body(body.map(Value::to_string).unwrap_or_default().into())?;
        let (head, body) = self.open(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        Ok((head.status.as_u16(), String::from_utf8(body.into())?))
    }

    /// Sends a request whose URI is a path, and returns the response as it arrives, untouched.
    pub async fn open(
        &self,
        mut request: Request<Bytes>,
    ) -> Result<Response<Incoming>, Box<dyn Error + Send + Sync>> {
        *request.uri_mut() = format!("{}{}", self.url, request.uri()).parse()?;
        if let Some(token) = &self.token {
            let bearer = format!("Bearer {token}").parse()?;
            request.headers_mut().insert(AUTHORIZATION, bearer);
        }
        Ok(self.http.request(request.map(Full::from)).await?)
    }

    pub(crate) async fn serves(&self, path: &str) -> bool {
        matches!(self.send(Method::GET, path, None).await, Ok((200, _)))
    }

    async fn expect(&self, method: Method, path: &str, body: Option<&Value>) -> Value {
        let start = Instant::now();
        loop {
            match self.send(method.clone(), path, body).await {
                Ok((200..300, text)) => {
                    return serde_json::from_str(&text)
                        .unwrap_or_else(|error| panic!("{method} {path}: {error}: {text}"));
                }
                Ok((429, _)) if start.elapsed() < PATIENCE => tokio::time::sleep(POLL).await,
                Ok((status, text)) => panic!("{method} {path}: {status}: {text}"),
                Err(error) => panic!("{method} {path}: {error:?}"),
            }
        }
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut api = f.debug_struct("Api");
        api.field("url", &self.url).finish_non_exhaustive()
    }
}
