//! Raw requests, and their answers with every header and byte.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Client {
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    url: String,
    headers: HeaderMap,
}

pub(crate) struct Answer {
    pub(crate) code: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) bytes: Bytes,
}

pub(crate) struct Events {
    body: Incoming,
    buffer: Vec<u8>,
}

impl Client {
    pub(crate) fn new(url: String, ca_pem: &str) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots
            .add_parsable_certificates(CertificateDer::pem_slice_iter(ca_pem.as_bytes()).flatten());
        #[allow(deprecated, reason = "ring is our default provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider);
        let tls = tls
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth());
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        let http = builder
            .pool_max_idle_per_host(0)
            .build(connector.https_or_http().enable_http1().build());
        Self {
            http,
            url,
            headers: HeaderMap::new(),
        }
        .with("content-type", "application/json")
    }

    /// The same client, with one more header on every request.
    pub(crate) fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    pub(crate) async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, &Value::Null).await
    }

    pub(crate) async fn create(&self, path: &str, object: &Value) -> Value {
        self.send("POST", path, object).await.expect(201)
    }

    pub(crate) async fn merge(&self, path: &str, patch: &Value) -> Answer {
        self.with("content-type", "application/merge-patch+json")
            .send("PATCH", path, patch)
            .await
    }

    pub(crate) async fn patch(&self, format: &str, path: &str, patch: &Value) -> Answer {
        let client = self.with("content-type", &format!("application/{format}"));
        client.send("PATCH", path, patch).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Answer {
        self.send("DELETE", path, &Value::Null).await
    }

    pub(crate) async fn send(&self, method: &str, path: &str, body: &Value) -> Answer {
        let text = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        self.send_bytes(method, path, text.into()).await
    }

    pub(crate) async fn send_bytes(&self, method: &str, path: &str, body: Bytes) -> Answer {
        let (head, body) = self.open(method, path, body).await.into_parts();
        let body = tokio::time::timeout(PATIENCE, body.collect())
            .await
            .expect("the body ends");
        Answer {
            code: head.status.as_u16(),
            headers: head.headers,
            bytes: body.unwrap().to_bytes(),
        }
    }

    pub(crate) async fn watch(&self, collection: &str, query: &str) -> Events {
        let response = self
            .open(
                "GET",
                &format!("{collection}?watch=1&{query}"),
                Bytes::new(),
            )
            .await;
        assert_eq!(response.status(), 200, "{collection}?{query}");
        Events {
            body: response.into_body(),
            buffer: Vec::new(),
        }
    }

    /// Waits out the 429 that a real server gives while a cache starts.
    pub(crate) async fn open(&self, method: &str, path: &str, body: Bytes) -> Response<Incoming> {
        let attempts = async {
            loop {
                let request = Request::builder()
                    .method(method)
                    .uri(format!("{}{path}", self.url));
                let mut request = request.body(Full::new(body.clone())).unwrap();
                *request.headers_mut() = self.headers.clone();
                match self.http.request(request).await.unwrap() {
                    busy if busy.status() == 429 => {
                        tokio::time::sleep(Duration::from_millis(100)).await
                    }
                    response => return response,
                }
            }
        };
        tokio::time::timeout(PATIENCE, attempts)
            .await
            .expect("the server answers")
    }
}

impl Answer {
    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.bytes).unwrap()
    }

    /// The JSON body of an answer that must have this code.
    #[track_caller]
    pub(crate) fn expect(&self, code: u16) -> Value {
        assert_eq!(self.code, code, "{}", self.text());
        serde_json::from_slice(&self.bytes).unwrap()
    }

    /// The `Status` of an answer that must have this code and reason.
    #[track_caller]
    pub(crate) fn refused(&self, code: u16, reason: &str) -> Value {
        let status = self.expect(code);
        assert!(
            status["kind"] == "Status" && status["status"] == "Failure",
            "{status}"
        );
        assert!(
            status["code"] == code && status["reason"].as_str().unwrap_or("") == reason,
            "{status}"
        );
        status
    }
}

impl Events {
    /// The next event as sent, or nothing at a clean end.
    pub(crate) async fn line(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.buffer.iter().position(|byte| *byte == b'\n') {
                return Some(String::from_utf8(self.buffer.drain(..=end).collect()).unwrap());
            }
            let frame = tokio::time::timeout(PATIENCE, self.body.frame())
                .await
                .expect("an event comes");
            let Some(frame) = frame else {
                assert!(self.buffer.is_empty(), "the last event has no newline");
                return None;
            };
            self.buffer.extend(frame.unwrap().into_data().unwrap());
        }
    }

    /// The object of the next event, which must have this type and name (`""` if it has none).
    pub(crate) async fn expect(&mut self, event_type: &str, name: &str) -> Value {
        let line = self
            .line()
            .await
            .unwrap_or_else(|| panic!("ended before {event_type} {name}"));
        let object = serde_json::from_str::<Value>(&line).unwrap()["object"].take();
        assert!(
            line.starts_with(&format!(r#"{{"type":"{event_type}","object":"#)),
            "{line}"
        );
        assert_eq!(
            object["metadata"]["name"].as_str().unwrap_or(""),
            name,
            "{line}"
        );
        object
    }

    pub(crate) async fn expect_end(&mut self) {
        assert_eq!(self.line().await, None);
    }
}

pub(crate) fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap()
}

/// The query that resumes from an object or a list.
pub(crate) fn after(object: &Value) -> String {
    format!("resourceVersion={}", version(object))
}

pub(crate) fn names(list: &Value) -> Vec<&str> {
    let items = list["items"].as_array().unwrap();
    items
        .iter()
        .map(|item| item["metadata"]["name"].as_str().unwrap())
        .collect()
}

pub(crate) fn continue_token(list: &Value) -> &str {
    list["metadata"]["continue"].as_str().unwrap()
}
