//! The least that any client can cost: it receives the same watch-lists as ours, and drops the bytes.

use std::hint::black_box;

use kinformer::Client;
use kinformer_benches::{Proof, Prover, Result};

const WATCH_LIST: &str = "/api/v1/pods?watch=true&sendInitialEvents=true\
    &resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

pub(crate) fn start(client: &Client, media_type: &'static str) -> Prover {
    let client = client.clone();
    tokio::spawn(async move {
        // The replay server ends a watch only with its 410, so each new one is the relist.
        loop {
            if let Err(error) = drain(&client, media_type).await {
                eprintln!("floor: {error}");
                std::process::exit(1);
            }
        }
    });
    Box::new(Proof::default)
}

async fn drain(client: &Client, media_type: &str) -> Result<()> {
    let request = http::Request::get(WATCH_LIST).header("accept", media_type);
    let request = request.body(Default::default())?;
    let mut body = client.send(request).await?.into_body();
    while let Some(chunk) = body.chunk().await? {
        black_box(chunk);
    }
    Ok(())
}
