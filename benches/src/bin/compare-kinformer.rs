//! kinformer's entries in `benches/compare`: an informer with one index and one subscriber.

use std::hint::black_box;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Pod;
use kinformer::client::Config;
use kinformer::sharding::{ShardField, ShardSelector};
use kinformer::watch::{Cacheable, Encoding, Packed};
use kinformer::{Client, Event, Informer, Query};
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
        "typed-json" => run::<Pod>(client, lean.encoding(Encoding::Json), |_| {}),
        "slim-json" => run::<Slim>(client, lean.encoding(Encoding::Json), |_| {}),
        "typed" => run::<Pod>(client, lean, |_| {}),
        "slim" => run::<Slim>(client, lean, |_| {}),
        "packed" => run::<Packed<Pod>>(client, whole, |_| {}),
        "packed-json" => run::<Packed<Pod>>(client, whole.encoding(Encoding::Json), |_| {}),
        "packed-decode" => run::<Packed<Pod>>(client, whole, |pod| {
            black_box(pod.decode().expect("the server sends pods"));
        }),
        "typed-shard" => run::<Pod>(client, lean.shard(shard), |_| {}),
        _ => return Err(format!("unknown client {name:?}").into()),
    })
}

/// The subscriber calls `read` on each pod before it counts it.
fn run<T: Scheduled>(client: &Client, query: Query, read: fn(&T)) -> Prover {
    let (pods, driver) = Informer::<T>::new(client, query);
    let by_node = pods.store().index(|pod| T::node(pod));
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

/// A way to cache a pod.
trait Scheduled: Cacheable {
    fn node(&self) -> Option<String>;
}

impl Scheduled for Pod {
    fn node(&self) -> Option<String> {
        self.spec.as_ref()?.node_name.clone()
    }
}

impl Scheduled for Packed<Pod> {
    fn node(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Placed {
            spec: SlimSpec,
        }
        self.view::<Placed>().ok()?.spec.node_name
    }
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

impl Scheduled for Slim {
    fn node(&self) -> Option<String> {
        self.spec.node_name.clone()
    }
}
