use http_body_util::Full;
use hyper::body::Incoming;
use hyper_util::client::legacy::{Client, Error};
use hyper_util::rt::TokioExecutor;
use kinformer_testkit::{Fault, Verb};

use crate::*;

async fn fetch(url: &str, http2: bool, query: &str) -> Result<Response<Incoming>, Error> {
    let client = Client::builder(TokioExecutor::new())
        .http2_only(http2)
        .build_http::<Full<Bytes>>();
    client
        .get(format!("{url}{MAPS}?{query}").parse().unwrap())
        .await
}

/// The bytes of a body, and whether it ended cleanly.
async fn read(mut response: Response<Incoming>) -> (Vec<u8>, bool) {
    let mut all = Vec::new();
    while let Some(frame) = response.frame().await {
        let Ok(frame) = frame else {
            return (all, false);
        };
        all.extend(frame.into_data().unwrap());
    }
    (all, true)
}

#[tokio::test]
async fn a_watch_streams_over_both_protocols_until_a_restart() {
    for http2 in [false, true] {
        let server = Server::start().await;
        let mut watch = fetch(&server.url(), http2, "watch=1").await.unwrap();
        assert_eq!(watch.version() == http::Version::HTTP_2, http2);
        add(&server, "a");
        let line = watch.frame().await.unwrap().unwrap().into_data().unwrap();
        assert_eq!(summary(&line), "ADDED a 2");

        server.restart();
        assert_eq!(read(watch).await, (vec![], false));
        assert_eq!(fetch(&server.url(), http2, "").await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_cut_reaches_the_client_after_the_bytes_before_it() {
    let server = Server::start().await;
    for http2 in [false, true] {
        for (fault, clean) in [
            (Fault::close_after(8), true),
            (Fault::reset_after(8), false),
        ] {
            server.inject(Verb::List, fault);
            let response = fetch(&server.url(), http2, "").await.unwrap();
            assert_eq!(
                read(response).await,
                (br#"{"kind":"#.to_vec(), clean),
                "http2: {http2}"
            );
        }
    }
}

#[tokio::test]
async fn the_server_stops_with_its_last_clone() {
    let server = Server::start().await;
    let config: Value = serde_json::from_str(&server.kubeconfig()).unwrap();
    let url = config["clusters"][0]["cluster"]["server"].as_str().unwrap();
    drop(server.clone());
    let watch = fetch(url, false, "watch=1").await.unwrap();
    drop(server);
    assert_eq!(read(watch).await, (vec![], false));
}
