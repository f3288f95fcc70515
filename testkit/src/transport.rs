//! Joins a client to a server in the same process.

use std::error::Error;
use std::pin::Pin;

use bytes::Bytes;
use http::{Request, Response};
use kinformer_client::{Body, Transport};

use crate::Server;

pub(crate) struct InProcess(pub(crate) Server);

impl Transport for InProcess {
    fn send(
        &self,
        request: Request<Bytes>,
    ) -> Pin<
        Box<dyn Future<Output = Result<Response<Body>, Box<dyn Error + Send + Sync>>> + Send + '_>,
    > {
        Box::pin(async move { Ok(self.0.handle(request).await.map(Body::new)) })
    }
}
