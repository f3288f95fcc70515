//! What the client and the reflector read can be written back unchanged. `conformance/install` also
//! runs this file from a crate outside the workspace, so it needs no `testkit`.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Method, Request, Response};
use kinformer_client::{Client, ErrorKind, ListOptions, ResponseFuture, Transport};
use kinformer_reflector::{Query, Reflector};
use kinformer_watch::{Change, Closed, Resource, Sink, Snapshot};
use serde_json::Value;

/// Its keys are sorted, so it is written back alike with `preserve_order` and without.
const GOOD: &str = r#"{"metadata":{"name":"good"},"spec":[0.09090909090909091,9007199254740993]}"#;
const TRICKY: &str =
    r#"{"metadata":{"name":"tricky"},"spec":{"$serde_json::private::RawValue":"7"}}"#;

/// Serves those two objects, and keeps the body of the last update.
#[derive(Clone, Default)]
struct Flocks(Arc<Mutex<Bytes>>);

impl Transport for Flocks {
    fn send(&self, request: Request<Bytes>) -> ResponseFuture<'_> {
        if request.method() == Method::PUT {
            *self.0.lock().unwrap() = request.body().clone();
        }
        let body = match request.uri().path().rsplit('/').next() {
            _ if request.uri().to_string().contains("watch=") => return Box::pin(pending()),
            Some("good") => GOOD.to_owned(),
            Some("tricky") => TRICKY.to_owned(),
            _ => format!(r#"{{"metadata":{{"resourceVersion":"1"}},"items":[{GOOD},{TRICKY}]}}"#),
        };
        Box::pin(async { Ok(Response::new(Bytes::from(body).into())) })
    }
}

fn flocks() -> Resource {
    Resource::new("example.com/v1", "flocks")
}

#[tokio::test]
async fn the_client_updates_what_it_got_unchanged() {
    let server = Flocks::default();
    let api = Client::with_transport(server.clone()).api::<Value>(flocks());
    let good = api.get("good").await.unwrap();
    api.update("good", &good).await.unwrap();
    assert_eq!(*server.0.lock().unwrap(), GOOD);

    assert_eq!(
        api.get("tricky").await.unwrap_err().kind(),
        ErrorKind::Decode
    );
    let list = api
        .list(&ListOptions::default().skip_undecodable())
        .await
        .unwrap();
    assert_eq!(list.objects(), [good]);
}

/// Takes one list, and then closes.
struct FirstList<'a>(&'a mut Option<Snapshot<Value>>);

impl Sink<Value> for FirstList<'_> {
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        Poll::Ready(self.0.as_ref().map_or(Ok(()), |_| Err(Closed)))
    }

    fn push(&mut self, change: Change<Value>) {
        if let Change::Replace(list) = change {
            *self.0 = Some(list);
        }
    }
}

#[tokio::test]
async fn the_reflector_emits_what_the_server_has() {
    let (client, mut list) = (Client::with_transport(Flocks::default()), None);
    let reflector = Reflector::new(&client, Query::from(flocks()).without_watch_list());
    reflector.run(FirstList(&mut list)).await.unwrap();
    let list = list.unwrap();
    assert_eq!(list.objects()[0].to_string(), GOOD);
    assert_eq!(list.undecodable()[0].header().key().name(), "tricky");
}
