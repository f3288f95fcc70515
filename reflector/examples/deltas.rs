//! A reflector and a `DeltaFifo`, with no store and no informer, on the current kubeconfig.
//!
//! `cargo run -p kinformer-reflector --example deltas`

use kinformer_queue::DeltaFifo;
use kinformer_reflector::{Client, Query, Reflector};

/// Only the header is wanted.
#[derive(Debug, serde::Deserialize)]
struct Namespace {}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::from_env().await?;
    let (sink, mut fifo) = DeltaFifo::<Namespace>::new();
    let reflector = tokio::spawn(Reflector::new(&client, Query::new("v1", "namespaces")).run(sink));
    while let Some(deltas) = fifo.pop().await {
        println!("{deltas:?}");
    }
    Ok(reflector.await??)
}
