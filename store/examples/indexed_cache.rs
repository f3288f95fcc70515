//! An indexed cache fed from recorded watch events, with no client and no async runtime.
//!
//! `cargo run -p kinformer-store --example indexed_cache`

use kinformer_store::Store;
use kinformer_store::watch::{Change, Decoder, Encoding, Error, Frame};
use serde_json::Value;

const EVENTS: &str = r#"
{"type":"ADDED","object":{"metadata":{"name":"a","uid":"1","resourceVersion":"1"},"spec":{"nodeName":"n1"}}}
{"type":"ADDED","object":{"metadata":{"name":"b","uid":"2","resourceVersion":"2"},"spec":{"nodeName":"n1"}}}
{"type":"DELETED","object":{"metadata":{"name":"a","uid":"1","resourceVersion":"3"},"spec":{"nodeName":"n1"}}}
"#;

fn main() -> Result<(), Error> {
    let (pods, mut writer) = Store::<Value>::new();
    let by_node = pods.index(|pod| pod["spec"]["nodeName"].as_str().map(String::from));

    let (mut decoder, mut input) = (Decoder::watch(Encoding::Json), EVENTS.as_bytes());
    while let Some(frame) = decoder.decode(&mut input)? {
        let change = match frame {
            Frame::Added(raw) | Frame::Modified(raw) => Change::Put(raw.decode()?),
            Frame::Deleted(raw) => Change::Delete(raw.decode::<Value>()?.into()),
            _ => continue,
        };
        writer.apply(change, |outcome| println!("{outcome:?}"));
    }
    println!("on n1: {:?}", by_node.get("n1"));
    decoder.finish()
}
