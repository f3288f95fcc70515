//! Joins a client to a server in the same process.

use bytes::Bytes;
use http::Request;
use kinformer_client::{Body, Client, ResponseFuture, Transport};

use crate::{Server, api};

struct InProcess(Server);

impl Server {
    /// A client that talks to this server with no socket, and so also on tokio's paused clock.
    /// It keeps the server alive.
    pub fn client(&self) -> Client {
        Client::with_transport(InProcess(self.clone()))
    }
}

impl Transport for InProcess {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        Box::pin(async move {
            let response = api::deliver(self.0.handle(request).await)?;
            Ok(response.map(Body::new))
        })
    }
}
