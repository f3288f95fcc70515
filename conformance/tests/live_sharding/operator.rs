//! The operator that `live_sharding` runs as several processes.
//!
//! Each ConfigMap in `shop` wants as many Secrets as its `data.children` says. They have generated
//! names and are never deleted, so a child that is made twice stays to be counted. Each reconcile is
//! noted in the file `$JOURNAL`, which outlives a `kill -9`.
//!
//! With `STAMPS` it makes no children, and writes to the ConfigMap. `COORDINATION` is `group`, the
//! default, or `election`, or `both`.

use std::collections::BTreeMap;
use std::env;
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use futures_util::{StreamExt, stream};
use kinformer::client::Patch;
use kinformer::sharding::ShardField;
use kinformer::watch::Key;
use kinformer::{Client, Object};
use kinformer_controller::{BoxError, Context, Controller, Manager, Next};
use kinformer_controller::{LeaderElection, ShardGroup};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

#[derive(Deserialize)]
struct Owner {
    data: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Child {}

static JOURNAL: LazyLock<File> =
    LazyLock::new(|| File::create(env::var("JOURNAL").unwrap()).unwrap());

fn note(name: &str, began: Duration, [owners, children]: [usize; 2]) -> Result<(), BoxError> {
    let [began, ended] = [began, UNIX_EPOCH.elapsed()?].map(|time| time.as_micros());
    let line = format!("{name} {began} {ended} {owners} {children}\n");
    Ok((&*JOURNAL).write_all(line.as_bytes())?)
}

/// A pulse is triggered five times a second. It does no work and has a controller of its own, so a
/// longer silence means that nobody owned it, and not that it waited in a queue.
async fn pulse(pulse: Object<Owner>, _: Context) -> Result<Next, BoxError> {
    note(pulse.key().name(), UNIX_EPOCH.elapsed()?, [0, 0])?;
    Ok(Next::Done)
}

async fn reconcile(owner: Object<Owner>, context: Context) -> Result<Next, BoxError> {
    let (name, began) = (owner.key().name(), UNIX_EPOCH.elapsed()?);
    sleep(Duration::from_millis(10)).await;
    // Counted first: a read after a write would wait until the watch has shown the write.
    let owners = context.store::<Owner>().await?.len();
    let children = context.store::<Child>().await?.len();
    for _ in context.owned::<Child>(&owner).await?.len()..owner.data["children"].parse()? {
        let owners = [context.controller_reference(&owner)?];
        let child =
            json!({"metadata": {"generateName": format!("{name}-"), "ownerReferences": owners}});
        context.api::<Child>().await?.create(&child).await?;
    }
    note(name, began, [owners, children])?;
    Ok(match env::var_os("BUSY").is_some() {
        true => Next::After(Duration::from_millis(1)),
        false => Next::Done,
    })
}

/// Writes to its own kind, whose versions a server that filters by shard hides from other replicas.
async fn stamp(owner: Object<Owner>, context: Context) -> Result<Next, BoxError> {
    let (name, began) = (owner.key().name(), UNIX_EPOCH.elapsed()?);
    if owner.data["children"] != owner.data.get("stamp").map_or("1", String::as_str) {
        let patch = Patch::merge(&json!({"data": {"stamp": owner.data["children"]}}));
        context.api::<Owner>().await?.patch(name, &patch).await?;
    }
    note(name, began, [0, 0])?;
    Ok(Next::Done)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt().init();
    let mut group = ShardGroup::new("shop", ShardField::Uid);
    let mut election = LeaderElection::new("shop");
    if env::var_os("KINFORMER_SHORT").is_some() {
        let [lease, renew, retry] = [6, 4, 1].map(Duration::from_secs);
        group = group.timing(lease, renew, retry);
        election = election.timing(lease, renew, retry);
    }
    let pulses = stream::repeat(()).then(|()| sleep(Duration::from_millis(200)));
    let pulses =
        pulses.flat_map(|()| stream::iter(0..32).map(|n| Key::new("shop", &format!("pulse-{n}"))));
    let pulse = Controller::new("pulse", pulse).predicate::<Owner>(|_| false);
    let owners = match env::var_os("STAMPS") {
        Some(_) => Controller::new("stamps", stamp),
        None => (Controller::new("children", reconcile).owns::<Child>()).shard_children::<Child>(),
    };
    let owners = owners.predicate::<Owner>(|event| {
        (event.object()).is_some_and(|owner| owner.key().name().starts_with("owner-"))
    });
    let manager = Manager::new(&Client::from_env().await?, "sharded")
        .namespaces(["shop"])
        .register::<Owner>("v1", "ConfigMap")
        .register::<Child>("v1", "Secret")
        .controller(pulse.triggers(pulses))
        .controller(owners);
    let manager = match env::var("COORDINATION").as_deref() {
        Ok("election") => manager.leader_election(election),
        Ok("both") => manager.leader_election(election).sharded(group),
        _ => manager.sharded(group),
    };
    Ok(manager.run().await?)
}
