//! kinformer's entries in `benches/kinds`: an informer with one subscriber.
//!
//! A client is a process, started as `PROGRAM NAME API_VERSION PLURAL LABEL_SELECTOR KUBECONFIG`.
//! It prints `null` once its subscriber has seen the whole first list. It then answers each line of
//! its standard input with a [`Holding`], and exits when that input closes.
//!
//! `conformance/peers/cmd/kindclient` is the same in Go.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, io};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kinformer::client::Config;
use kinformer::watch::{Cacheable, Codec, Encoding, Packed};
use kinformer::{Client, Event, Informer, Query};
use kinformer_benches::{Holding, Result, Wire};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(300);

/// Sums up a running client's cache.
pub(crate) type Inspector = Box<dyn Fn() -> Holding>;

/// Caching this costs what every cached object costs: its header, and its place in the tables.
#[derive(Deserialize)]
struct Nothing {}

/// What the subscriber of a packed cache reads: fields that every kind has, and a header lacks.
#[derive(Deserialize)]
struct Stamp<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    creation_timestamp: &'a str,
    #[serde(default)]
    annotations: BTreeMap<&'a str, &'a str>,
}

/// Starts the client that the arguments name, and waits for its sync.
pub(crate) async fn sync() -> Result<Inspector> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [name, api_version, plural, selector, kubeconfig] = &arguments[..] else {
        return Err("expected five arguments; this is for benches/kinds to run".into());
    };
    let client = &Client::new(Config::from_kubeconfig(Some(Path::new(kubeconfig)), None)?)?;
    let query = Query::new(api_version, plural).labels(selector.parse()?);
    match (name.as_str(), plural.as_str()) {
        ("header", _) => follow::<Nothing>(client, query, |_| None).await,
        ("packed", "nodes") => follow(client, query, wire::<Node>).await,
        ("packed", "deployments") => follow(client, query, wire::<Deployment>).await,
        ("packed", "endpointslices") => follow(client, query, wire::<EndpointSlice>).await,
        ("packed", "configmaps") => follow(client, query, wire::<ConfigMap>).await,
        ("packed", "secrets") => follow(client, query, wire::<Secret>).await,
        ("packed", _) => follow(client, query, wire::<Value>).await,
        _ => Err(format!("unknown client {name:?}").into()),
    }
}

/// Says that the sync is over, and answers until standard input closes.
pub(crate) fn serve(inspect: impl Fn() -> Holding) -> Result<()> {
    println!("null");
    for line in io::stdin().lines() {
        line?;
        println!("{}", json!(inspect()));
    }
    Ok(())
}

async fn follow<T: Cacheable>(
    client: &Client,
    query: Query,
    wire: fn(&T) -> Option<Wire>,
) -> Result<Inspector> {
    let (informer, driver) = Informer::<T>::new(client, query);
    let is_packed = Codec::<T>::default().is_packed();
    let seen = Arc::new(AtomicU64::new(0));
    let (mut events, counter) = (informer.subscribe(), seen.clone());
    tokio::spawn(driver);
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            if let Event::Added(object) = event {
                if is_packed {
                    let Stamp { metadata } = object.view().expect("every kind has metadata");
                    black_box((metadata.creation_timestamp, metadata.annotations));
                }
                counter.fetch_add(1, Ordering::Relaxed);
            }
        }
    });
    informer.wait_for_sync(PATIENCE).await?;
    let delivered = async {
        while seen.load(Ordering::Relaxed) < informer.store().len() as u64 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, delivered).await?;

    Ok(Box::new(move || {
        let mut holding = Holding {
            events: seen.load(Ordering::Relaxed),
            ..Holding::default()
        };
        for object in informer.store().list() {
            let (key, version) = (object.key(), object.header().resource_version());
            holding.proof.add(&key.to_string(), version.as_str());
            let before = holding.wire.take().map_or(0, |wire| wire.bytes);
            holding.wire = wire(&object).map(|wire| Wire {
                bytes: before + wire.bytes,
                ..wire
            });
        }
        holding
    }))
}

fn wire<T>(object: &Packed<T>) -> Option<Wire> {
    let is_json = object.encoding() == Encoding::Json;
    Some(Wire {
        encoding: if is_json { "json" } else { "protobuf" }.into(),
        bytes: object.to_bytes().len() as u64,
    })
}
