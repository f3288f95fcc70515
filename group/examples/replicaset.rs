//! A ReplicaSet controller made of the parts, without `kinformer-controller`. It neither adopts nor
//! releases pods. Run it on a cluster without kube-controller-manager: `replicaset METRICS-ADDRESS`.

use std::time::Duration;

use futures_util::future::{join, join_all};
use kinformer::client::{self, DeleteOptions, Patch};
use kinformer::queue::WorkQueue;
use kinformer::store::ConsistencyStore;
use kinformer::watch::{Key, LabelSelector, Resource};
use kinformer::{Client, Factory, Informer, Metadata, Metrics, Query};
use kinformer::{Recorder, Reference, controllers_of};
use kinformer_group::{Elector, LeaderElection};
use serde_json::{Value, json};
use tokio::net::TcpListener;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PATIENCE: Duration = Duration::from_secs(120);

struct Controller {
    informers: Factory,
    sets: Informer<Value>,
    pods: Informer<Metadata>,
    queue: WorkQueue<Key>,
    writes: ConsistencyStore,
    events: Recorder,
}

impl Controller {
    /// Queues each set that changes, and the owner of each pod that does.
    async fn feed(&self) {
        let (mut sets, mut pods) = (self.sets.subscribe(), self.pods.subscribe());
        loop {
            let keys: Vec<Key> = tokio::select! {
                Some(event) = sets.next() => event.object().iter().map(|set| set.key().clone()).collect(),
                Some(event) = pods.next() => controllers_of(&event, "apps", "ReplicaSet").collect(),
                else => return,
            };
            keys.into_iter().for_each(|key| self.queue.add(key));
        }
    }

    async fn work(&self, client: &Client) {
        while let Some(work) = self.queue.get().await {
            let key = work.key();
            match self.reconcile(client, key).await {
                // A write may never cause an event, as when its pod comes and goes unseen.
                Ok(()) if self.writes.ensure_ready(key).is_err() => self.queue.add(key.clone()),
                Ok(()) => self.queue.forget(key),
                Err(error) => {
                    let asked = error.downcast_ref().and_then(client::Error::retry_after);
                    let retry_in = self.queue.add_rate_limited_after(key.clone(), asked);
                    eprintln!("{key}: {error}; again in {retry_in:?}");
                }
            }
        }
    }

    async fn reconcile(&self, client: &Client, key: &Key) -> Result {
        // Read only from caches that show this set's earlier writes, and can be trusted.
        self.writes.wait_ready(key, PATIENCE).await?;
        self.informers.wait_for_sync(PATIENCE).await?;
        if let Some(unfit) = self.sets.store().get_undecodable(key) {
            return Err(unfit.to_string().into()); // The store has only its last good state.
        }
        let set = self.sets.store().get(key);
        let Some(set) = set.filter(|set| !set.header().is_deleting()) else {
            return Ok(());
        };
        let selector = LabelSelector::from_spec(&set["spec"]["selector"])?;
        let mut pods = self.pods.owned_by(set.header())?;
        pods.retain(|pod| selector.matches(pod.header().labels()) && !pod.header().is_deleting());

        let client = self.informers.recording(client, &self.writes, key);
        let namespace = key.namespace().unwrap_or_default();
        let api = |resource: &Resource| client.api::<Value>(resource.clone()).namespace(namespace);
        let pod_api = api(self.pods.query().resource());
        let owner = Reference::new("apps/v1", "ReplicaSet", set.header());
        let wanted = set["spec"]["replicas"].as_u64().unwrap_or(1) as usize;
        for _ in pods.len()..wanted {
            let mut pod = set["spec"]["template"].clone();
            pod["metadata"]["generateName"] = format!("{}-", key.name()).into();
            pod["metadata"]["ownerReferences"] = json!([owner.controller_reference()]);
            let pod = pod_api.create(&pod).await?;
            self.events.event(&owner, "SuccessfulCreate", pod.key());
        }
        for pod in pods.iter().skip(wanted) {
            let this_one = DeleteOptions::default().if_uid(pod.header().uid());
            pod_api.delete(pod.key().name(), &this_one).await?;
            self.events.event(&owner, "SuccessfulDelete", pod.key());
        }
        if set["status"]["replicas"] != pods.len() {
            let status = Patch::merge(&json!({"status": {"replicas": pods.len()}}));
            let set_api = api(self.sets.query().resource());
            set_api.patch_status(key.name(), &status).await?;
        }
        Ok(())
    }
}

pub(crate) async fn run(
    client: Client,
    lease: LeaderElection,
    port: TcpListener,
    stop: impl Future,
) -> Result {
    let informers = Factory::new(&client);
    let elector = Elector::new(&informers, lease)?;
    let (events, event_sender) = Recorder::new(&client, "replicaset-controller");
    let controller = Controller {
        sets: informers.informer(Query::new("apps/v1", "replicasets")),
        pods: informers.informer(Query::new("v1", "pods").metadata_only()),
        informers: informers.clone(),
        queue: WorkQueue::new(),
        writes: ConsistencyStore::new(),
        events,
    };
    informers.start();
    informers.wait_for_sync(PATIENCE).await?;

    let (caches, queue, leader) = (informers.clone(), controller.queue.clone(), elector.clone());
    let metrics = Metrics::serve(port, move |metrics| {
        caches.export("replicaset", metrics);
        metrics.work_queue(&[("name", "replicaset")], &queue.stats());
        leader.export(metrics);
    });
    let lead = async {
        let permit = elector.fence().opened().await;
        let client = permit.client(&client);
        let workers = join_all((0..4).map(|_| controller.work(&client)));
        permit.admit(join(controller.feed(), workers)).await;
    };
    tokio::select! {
        ended = elector.run_until(async { tokio::select! { () = lead => {}, _ = stop => {} } }) => Ok(ended?),
        error = informers.failure() => Err(error.into()),
        (sent, ()) = join(event_sender, metrics) => Ok(sent?),
    }
}

#[tokio::main]
async fn main() -> Result {
    let address = std::env::args().nth(1).ok_or("give an address")?;
    let (client, port) = (Client::from_env().await?, TcpListener::bind(address).await?);
    let lease = LeaderElection::new("replicaset-controller");
    run(client, lease, port, tokio::signal::ctrl_c()).await
}
