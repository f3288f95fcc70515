//! One replica of the example. It has a thread and a runtime of its own, so that it can be frozen.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;

use bytes::Bytes;
use http::{Method, Request};
use kinformer::Client;
use kinformer::client::{Config, ResponseFuture, Transport};
use kinformer_group::LeaderElection;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::link::Link;
use crate::{LEASE_DURATION, SECOND, example};

/// What befalls a replica when a create of a pod has been made, and is answered.
#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    None,
    LosesAnswers(usize),
    FreezesAtFirstCreate,
}

pub(crate) struct Replica {
    pub(crate) link: Link,
    address: SocketAddr,
    stop: Option<oneshot::Sender<()>>,
    thaw: mpsc::Sender<()>,
    ended: oneshot::Receiver<Result<(), String>>,
}

struct Unlucky {
    client: Client,
    mishap: Mishap,
    creates: AtomicUsize,
    thawed: Mutex<mpsc::Receiver<()>>,
}

impl Replica {
    pub(crate) fn start(config: Config, mishap: Mishap) -> Self {
        let (client, link) = Link::to(Client::new(config).unwrap());
        let ((stop, stopped), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let (thaw, thawed) = mpsc::channel();
        let client = Client::with_transport(Unlucky {
            client,
            mishap,
            creates: AtomicUsize::new(0),
            thawed: Mutex::new(thawed),
        });
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = port.local_addr().unwrap();
        port.set_nonblocking(true).unwrap();
        let election = LeaderElection::new("parts");
        let election = election.timing(LEASE_DURATION, LEASE_DURATION - SECOND, SECOND / 4);
        std::thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let outcome = runtime.enable_all().build().unwrap().block_on(async {
                example::run(client, election, TcpListener::from_std(port)?, stopped).await
            });
            drop(end.send(outcome.map_err(|error| error.to_string())));
        });
        Self {
            link,
            address,
            stop: Some(stop),
            thaw,
            ended,
        }
    }

    /// They are served once its caches have synced.
    pub(crate) async fn metrics(&self) -> String {
        let (mut stream, mut text) = (
            TcpStream::connect(self.address).await.unwrap(),
            String::new(),
        );
        (stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await).unwrap();
        stream.read_to_string(&mut text).await.unwrap();
        text
    }

    pub(crate) async fn leads(&self) -> bool {
        (self.metrics().await).contains(r#"leader_election_master_status{name="parts"} 1"#)
    }

    pub(crate) async fn stop(&mut self) -> Result<(), String> {
        self.stop = None;
        (&mut self.ended).await.unwrap()
    }

    /// Ends a freeze, and waits until the replica ends by itself.
    pub(crate) async fn wake(&mut self) -> Result<(), String> {
        self.thaw.send(()).unwrap();
        (&mut self.ended).await.unwrap()
    }
}

impl Transport for Unlucky {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        let is_create = request.method() == Method::POST && request.uri().path().ends_with("/pods");
        Box::pin(async move {
            let response = self.client.send(request).await?;
            if !is_create {
                return Ok(response);
            }
            // Read it first, so that a thawed reconcile goes on within the same poll.
            let (head, body) = response.into_parts();
            let body = Bytes::from(body.read_to_end(1 << 20).await?);
            match (self.mishap, self.creates.fetch_add(1, Ordering::Relaxed)) {
                (Mishap::LosesAnswers(lost), n) if n < lost => {
                    return Err("the answer was lost".into());
                }
                (Mishap::FreezesAtFirstCreate, 0) => _ = self.thawed.lock().recv(),
                _ => {}
            }
            Ok(http::Response::from_parts(head, body.into()))
        })
    }
}
