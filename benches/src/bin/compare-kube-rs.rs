//! kube-rs's entry in `benches/compare`: a watcher and a reflector store, with default settings.
//!
//! The defaults are a list in pages of 500, which kube-rs decodes faster than a watch-list, and
//! HTTP/1.1, the only version that its own connector offers. Its store has no indexes to keep.

use std::path::PathBuf;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kinformer_benches::{NODE, Proof, Prover, Result, count, run_client};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, reflector, watcher};
use kube::{Api, Client, Config, ResourceExt};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    run_client(start)
}

async fn start(name: &str, kubeconfig: PathBuf) -> Result<Prover> {
    let lean = match name {
        "kube-rs" => false,
        "kube-rs-lean" => true,
        _ => return Err(format!("unknown client {name:?}").into()),
    };
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    let pods = Api::<Pod>::all(Client::try_from(config)?);

    let (store, writer) = reflector::store();
    let mut events = watcher(pods, watcher::Config::default())
        .default_backoff()
        .modify(move |pod| {
            if lean {
                pod.metadata.managed_fields = None;
            }
        })
        .reflect(writer)
        .boxed();
    tokio::spawn(async move {
        // A list reaches the store only when it is done, so that is when its pods count.
        let mut listed = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(pod)) => count(&pod.metadata.resource_version.unwrap_or_default()),
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(pod)) => listed.extend(pod.metadata.resource_version),
                Ok(Event::InitDone) => listed.drain(..).for_each(|version| count(&version)),
                Ok(Event::Delete(_)) => {}
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => eprintln!("kube-rs: {error}"),
            }
        }
    });

    Ok(Box::new(move || {
        let mut proof = Proof::default();
        for pod in store.state() {
            let key = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
            proof.add(&key, &pod.resource_version().unwrap_or_default());
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
            proof.on_node += usize::from(node == Some(NODE));
        }
        proof
    }))
}
