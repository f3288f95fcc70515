//! A reflector that feeds a `Sink` of its own, on the current kubeconfig.
//!
//! `cargo run -p kinformer-reflector --example sink`

use std::task::{Context, Poll};

use kinformer_reflector::watch::{Change, Closed, Sink};
use kinformer_reflector::{Client, Query, Reflector};
use serde_json::Value;

struct Printer;

impl Sink<Value> for Printer {
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        Poll::Ready(Ok(()))
    }

    fn push(&mut self, change: Change<Value>) {
        match change {
            Change::Replace(all) => println!("there are {} namespaces", all.objects().len()),
            Change::Put(namespace) => println!("{} was written", namespace.key()),
            Change::Delete(deletion) => println!("{} is gone", deletion.header().key()),
            Change::Undecodable(undecodable) => eprintln!("{undecodable}"),
            Change::Progress(_) => {}
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::from_env().await?;
    let reflector = Reflector::new(&client, Query::new("v1", "namespaces"));
    Ok(reflector.run(Printer).await?)
}
