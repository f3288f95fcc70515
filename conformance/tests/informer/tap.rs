//! A transport that notes what was asked and answered, before the client undoes gzip.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use kinformer::Client;
use kinformer::client::{Body, ResponseFuture, Transport};
use kinformer_conformance::Api;
use parking_lot::Mutex;

#[derive(Clone)]
pub(crate) struct Tap {
    api: Api,
    replies: Arc<Mutex<Vec<Reply>>>,
}

/// A successful response.
#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub(crate) to: Asked,
    pub(crate) gzipped: bool,
    pub(crate) content_type: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Asked {
    WatchList,
    Watch,
    FirstPage,
    NextPage,
}

impl Tap {
    pub(crate) fn client(api: &Api) -> (Client, Self) {
        let tap = Self {
            api: api.clone(),
            replies: Arc::default(),
        };
        (Client::with_transport(tap.clone()), tap)
    }

    pub(crate) fn replies(&self) -> Vec<Reply> {
        self.replies.lock().clone()
    }

    pub(crate) fn asked(&self) -> Vec<Asked> {
        self.replies().iter().map(|reply| reply.to).collect()
    }
}

impl Transport for Tap {
    fn send(&self, request: http::Request<Bytes>) -> ResponseFuture<'_> {
        let asked = request.uri().query().map(|query| match query {
            _ if query.contains("sendInitialEvents=true") => Asked::WatchList,
            _ if query.contains("watch=true") => Asked::Watch,
            _ if query.contains("continue=") => Asked::NextPage,
            _ => Asked::FirstPage,
        });
        Box::pin(async move {
            let response = self.api.open(request).await?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            if let Some(to) = asked.filter(|_| response.status().is_success()) {
                self.replies.lock().push(Reply {
                    to,
                    gzipped: header(CONTENT_ENCODING) == Some("gzip"),
                    content_type: header(CONTENT_TYPE).unwrap_or_default().into(),
                });
            }
            Ok(response.map(Body::new))
        })
    }
}
