//! The least that any client can cost. It makes the same requests as ours, a watch-list and then a
//! plain watch, and drops the bytes.

use std::hint::black_box;

use kinformer::Client;
use kinformer::client::Body;
use kinformer::watch::{Decoder, Encoding, Frame, ResourceVersion};
use kinformer_benches::{Proof, Prover, Result};

const WATCH: &str = "/api/v1/pods?watch=true&allowWatchBookmarks=true";
const WITH_LIST: &str = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan";
/// The bookmark that ends a list lies within this many bytes of its end.
const TAIL: usize = 512;

pub(crate) fn start(client: &Client, encoding: Encoding) -> Prover {
    let client = client.clone();
    tokio::spawn(async move {
        // The replay server ends a watch only with its 410, so each new round is the relist.
        loop {
            if let Err(error) = follow(&client, encoding).await {
                eprintln!("floor: {error}");
                std::process::exit(1);
            }
        }
    });
    Box::new(Proof::default)
}

async fn follow(client: &Client, encoding: Encoding) -> Result<()> {
    let (mut list, mut tail) = (open(client, encoding, WITH_LIST).await?, Vec::new());
    let version = loop {
        let chunk = list.chunk().await?.ok_or("the list has no end")?;
        tail.extend(&chunk[chunk.len().saturating_sub(TAIL)..]);
        tail.drain(..tail.len().saturating_sub(TAIL));
        if let Some(version) = bookmark_in(&tail, encoding) {
            break version;
        }
    };
    drop(list);
    let mut watch = open(client, encoding, &format!("resourceVersion={version}")).await?;
    while let Some(chunk) = watch.chunk().await? {
        black_box(chunk);
    }
    Ok(())
}

async fn open(client: &Client, encoding: Encoding, options: &str) -> Result<Body> {
    let media_type = match encoding {
        Encoding::Json => "application/json",
        _ => "application/vnd.kubernetes.protobuf",
    };
    let request = http::Request::get(format!("{WATCH}&{options}")).header("accept", media_type);
    Ok(client
        .send(request.body(Default::default())?)
        .await?
        .into_body())
}

/// A floor does not cut the stream into frames, so this tries each place where one could begin.
fn bookmark_in(tail: &[u8], encoding: Encoding) -> Option<ResourceVersion> {
    tail.windows(8).find(|bytes| bytes == b"BOOKMARK")?;
    (0..tail.len()).find_map(
        |start| match Decoder::watch(encoding).decode(&mut &tail[start..]) {
            Ok(Some(Frame::Bookmark(bookmark))) => Some(bookmark.resource_version().clone()),
            _ => None,
        },
    )
}
