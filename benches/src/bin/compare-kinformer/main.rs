//! kinformer's entries in `benches/compare`: an informer with one index and one subscriber.

mod floor;

use std::hint::black_box;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Pod;
use kinformer::client::Config;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::store::Index;
use kinformer::watch::{Cacheable, Encoding, Packed};
use kinformer::{Client, Driver, Event, Informer, Object, Query};
use kinformer_benches::{NODE, Proof, Prover, Result, count, run_client};
use serde::Deserialize;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    run_client(start)
}

async fn start(name: &str, kubeconfig: PathBuf) -> Result<Prover> {
    let client = &Client::new(Config::from_kubeconfig(Some(&kubeconfig), None)?)?;
    let whole = Query::new("v1", "pods");
    let lean = whole.clone().without_managed_fields();
    let shard = ShardSelector::nth(ShardField::Uid, 1, 8)?;
    Ok(match name {
        "floor" => floor::start(client, Encoding::Protobuf),
        "floor-json" => floor::start(client, Encoding::Json),
        "typed-json" => typed(client, lean.encoding(Encoding::Json), |_| {}),
        "slim-json" => slim(client, lean.encoding(Encoding::Json)),
        "typed" => typed(client, lean, |_| {}),
        "slim" => slim(client, lean),
        "typed-packed" => typed(client, whole.packed(), |pod| {
            black_box(&pod.status.as_ref().expect("pods have a status").phase);
        }),
        "view" => view(client, whole)?,
        "view-json" => view(client, whole.encoding(Encoding::Json))?,
        "typed-shard" => typed(client, lean.shard(shard), |_| {}),
        _ => return Err(format!("unknown client {name:?}").into()),
    })
}

fn typed(client: &Client, query: Query, read: fn(&Object<Pod>)) -> Prover {
    let (pods, driver) = Informer::<Pod>::new(client, query);
    let by_node = (pods.store()).index(|pod| pod.spec.as_ref()?.node_name.clone());
    run(pods, driver, by_node, read)
}

fn slim(client: &Client, query: Query) -> Prover {
    let (pods, driver) = Informer::<Slim>::new(client, query);
    let by_node = pods.store().index(|pod| pod.spec.node_name.clone());
    run(pods, driver, by_node, |_| {})
}

/// The README's program.
fn view(client: &Client, query: Query) -> Result<Prover> {
    let (pods, driver) = Informer::<Packed<Pod>>::new(client, query);
    let by_node = pods.store().index_by(&"spec.nodeName".parse()?)?;
    Ok(run(pods, driver, by_node, |pod| {
        let Health { status } = pod.view().expect("the server sends pods");
        let is_ready = status
            .conditions
            .iter()
            .any(|c| (c.r#type, c.status) == ("Ready", "True"));
        black_box((status.phase, is_ready));
    }))
}

/// The subscriber calls `read` on each pod before it counts it.
fn run<T: Cacheable>(
    pods: Informer<T>,
    driver: Driver,
    by_node: Index<T, String>,
    read: fn(&Object<T>),
) -> Prover {
    let mut events = pods.subscribe();
    tokio::spawn(driver);
    tokio::spawn(async move {
        while let Some(event) = events.next().await {
            if let Event::Added(pod) | Event::Updated { new: pod, .. } = event {
                read(&pod);
                count(pod.header().resource_version().as_str());
            }
        }
    });

    Box::new(move || {
        let mut proof = Proof {
            on_node: by_node.get(NODE).len(),
            ..Proof::default()
        };
        for pod in pods.store().list() {
            let version = pod.header().resource_version();
            proof.add(&pod.key().to_string(), version.as_str());
        }
        proof
    })
}

#[derive(Deserialize)]
struct Health<'a> {
    #[serde(borrow)]
    status: Status<'a>,
}

#[derive(Deserialize)]
struct Status<'a> {
    phase: &'a str,
    #[serde(default)]
    conditions: Vec<Condition<'a>>,
}

#[derive(Deserialize)]
struct Condition<'a> {
    r#type: &'a str,
    status: &'a str,
}

/// A pod's node and phase. The header of every cached object has its identity and labels.
#[derive(Deserialize)]
struct Slim {
    spec: SlimSpec,
    #[expect(dead_code, reason = "it is here for what it costs")]
    status: SlimStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SlimSpec {
    node_name: Option<String>,
}

#[derive(Deserialize)]
struct SlimStatus {
    #[expect(dead_code, reason = "it is here for what it costs")]
    phase: Option<String>,
}
