//! Joins a client to a server in the same process.

use bytes::Bytes;
use http::Request;
use kinformer_client::{Body, ResponseFuture, Transport};

use crate::Server;

pub(crate) struct InProcess(pub(crate) Server);

impl Transport for InProcess {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move { Ok(self.0.handle(request).await.map(Body::new)) })
    }
}
