//! Prints how many pods this replica owns. Start it in several terminals, and stop some.
//!
//! It needs `list` and `watch` on pods, and the rights on Leases that `docs/sharding.md` gives.

use std::time::Duration;

use kinformer::sharding::ShardField;
use kinformer::{Client, Informer, Metadata, Query};
use kinformer_group::{Member, ShardGroup};

type Outcome = Result<(), Box<dyn std::error::Error>>;

pub(crate) async fn run(client: Client, stop: impl Future) -> Outcome {
    let member = Member::new(&client, ShardGroup::new("pod-exporter", ShardField::Uid))?;
    let (pods, driver) = Informer::<Metadata>::new(&client, Query::new("v1", "pods"));
    member.attach(&pods);

    let report = async {
        loop {
            let cached = pods.store().list();
            let owned = cached.iter().filter(|pod| member.owns(pod.header()));
            println!(
                "{} pods are ours, of {} cached",
                owned.count(),
                cached.len()
            );
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    tokio::select! {
        left = member.run_until(async { drop(stop.await) }) => left?,
        stopped = driver => stopped?,
        () = report => {}
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Outcome {
    run(Client::from_env().await?, tokio::signal::ctrl_c()).await
}
