//! One history through both FIFOs: grouped by key, and in the server's order.
//!
//! Run with `cargo run -p kinformer-queue --example fifos`.

use kinformer_queue::watch::{Change, Error, Object, Sink, Snapshot};
use kinformer_queue::{AtomicFifo, Batch, DeltaFifo};
use serde_json::{Value, json};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let (sink, mut fifo) = DeltaFifo::new();
    replay(sink)?;
    while let Some(deltas) = fifo.pop().await {
        println!("DeltaFifo: {}", deltas.key());
        for delta in deltas {
            println!("    {delta:?}");
        }
    }

    let (sink, mut fifo) = AtomicFifo::new();
    replay(sink)?;
    while let Some(batch) = fifo.pop().await {
        if let Batch::Changes(changes) = batch {
            let versions: Vec<_> = changes.iter().map(Change::resource_version).collect();
            println!("AtomicFifo: a batch of versions {versions:?}");
        }
    }
    Ok(())
}

/// Stands in for a reflector, which would also wait for `poll_ready` before each push.
fn replay(mut sink: impl Sink<Value>) -> Result<(), Error> {
    sink.push(Change::Replace(Snapshot::new(
        vec![pod("web", 1)?],
        "1".into(),
    )));
    sink.push(Change::Put(pod("db", 2)?));
    sink.push(Change::Put(pod("web", 3)?));
    // The watch broke, and `db` was deleted before the next list.
    sink.push(Change::Replace(Snapshot::new(
        vec![pod("web", 5)?],
        "5".into(),
    )));
    Ok(())
}

fn pod(name: &str, version: u32) -> Result<Object<Value>, Error> {
    let metadata = json!({"name": name, "uid": name, "resourceVersion": version.to_string()});
    Object::from_json(json!({"metadata": metadata}).to_string().as_bytes())
}
