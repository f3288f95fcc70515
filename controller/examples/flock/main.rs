//! A controller like ReplicaSet's: each Flock keeps `spec.replicas` pods.
//!
//! ```sh
//! kubectl apply -f controller/examples/flock/crd.yaml -f controller/examples/flock/rbac.yaml
//! cargo run -p kinformer-controller --example flock &
//! kubectl apply -f controller/examples/flock/geese.yaml
//! kubectl scale flock geese --replicas 5
//! ```

use kinformer::client::{DeleteOptions, ErrorKind, Patch};
use kinformer::{Client, Metadata, Object, Query};
use kinformer_controller::{BoxError, Context, Controller, LeaderElection, Manager, Next};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub(crate) struct Flock {
    spec: Spec,
    status: Option<Value>,
}

#[derive(Deserialize)]
struct Spec {
    replicas: usize,
    image: String,
}

/// Counting pods takes nothing but their metadata.
type Pod = Metadata;

/// Keeps one huge Flock from holding a worker for long. The new pods' events bring it back.
const BATCH: usize = 100;

/// There is no bookkeeping of pods in flight: this runs only when the cache shows the last run's.
async fn reconcile(flock: Object<Flock>, context: Context) -> Result<Next, BoxError> {
    if flock.header().is_deleting() {
        return Ok(Next::Done);
    }
    let mut pods = context.owned::<Pod>(&flock).await?;
    pods.retain(|pod| !pod.header().is_deleting());
    let (name, wanted) = (flock.key().name(), flock.spec.replicas);
    let api = context.api::<Pod>().await?;

    for _ in (pods.len()..wanted).take(BATCH) {
        let pod = json!({
            "metadata": {
                "generateName": format!("{name}-"),
                "labels": {"example.com/flock": flock.header().uid()},
                "ownerReferences": [context.controller_reference(&flock)?],
            },
            "spec": {"containers": [{"name": "bird", "image": flock.spec.image}]},
        });
        api.create(&pod).await?;
    }
    for pod in pods.iter().skip(wanted).take(BATCH) {
        let options = DeleteOptions::default().if_uid(pod.header().uid());
        match api.delete(pod.key().name(), &options).await {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    if pods.len() != wanted {
        context.event(&flock, "Scaling", format_args!("Scaling to {wanted} pods"));
    }

    let status = json!({"replicas": pods.len()});
    if flock.status.as_ref() != Some(&status) {
        let patch = Patch::merge(&json!({"status": status}));
        let flocks = context.api::<Flock>().await?;
        flocks.patch_status(name, &patch).await?;
    }
    Ok(Next::Done)
}

pub(crate) fn controller() -> Controller<Flock> {
    Controller::new("flock", reconcile).owns::<Pod>().workers(4)
}

pub(crate) fn manager(client: &Client) -> Manager {
    let ours = |pods: Query| {
        let selector = "example.com/flock".parse().expect("a valid selector");
        pods.labels(selector).metadata_only()
    };
    Manager::new(client, "flock-operator")
        .register::<Flock>("example.com/v1", "Flock")
        .register_with::<Pod>("v1", "Pod", ours)
        .leader_election(LeaderElection::new("flock-operator"))
}

/// It mostly waits for the server, so more threads would only spend CPU on waking each other.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    tracing_subscriber::fmt::init();
    let client = Client::from_env().await?;
    Ok(manager(&client).controller(controller()).run().await?)
}
