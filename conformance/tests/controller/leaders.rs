//! Replicas that contend for a Lease.

use std::future::pending;
use std::sync::Arc;

use kinformer::Client;
use kinformer::client::{self, Patch};
use kinformer_conformance::{Cluster, Dialogue, Flavor, go_command};
use kinformer_controller::{Context, Error, ErrorKind, LeaderElection, Manager};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::link::Link;
use crate::{SECOND, Stage, until};

fn quick(name: &str) -> LeaderElection {
    LeaderElection::new(name).timing(6 * SECOND, 5 * SECOND, SECOND / 2)
}

/// A manager whose one task never ends. Dropping `stop` stops it.
struct Replica {
    run: JoinHandle<Result<(), Error>>,
    stop: Option<oneshot::Sender<()>>,
    /// The task's context, for as long as the task lives.
    task: watch::Receiver<Option<Context>>,
}

impl Replica {
    fn start(client: &Client, election: LeaderElection, blocks_shutdown: bool) -> Self {
        let ((stop, stopped), (lead, task)) = (oneshot::channel(), watch::channel(None));
        let manager = (Manager::new(client, "test").leader_election(election))
            .register::<Value>("v1", "ConfigMap")
            .shutdown_timeout(1000 * SECOND)
            .task("lead", async move |context| {
                lead.send_replace(Some(context.clone()));
                context.stopping().await;
                if blocks_shutdown {
                    pending::<()>().await;
                }
                Ok(())
            });
        let run = tokio::spawn(manager.run_until(async { drop(stopped.await) }));
        let stop = Some(stop);
        Self { run, stop, task }
    }

    fn has_led(&self) -> bool {
        self.task.borrow().is_some()
    }
}

pub(crate) async fn of_three_replicas_one_killed_and_one_cut_off_never_two_write(stage: &Stage) {
    stage.namespace("three", &["map"]).await;
    // Who wrote, at which version and when.
    let writes = Arc::new(Mutex::new(Vec::<(usize, u64, Instant)>::new()));
    let replicas = [0, 1, 2].map(|id| {
        let (client, cut): (_, Box<dyn Fn()>) = match stage {
            Stage::Real(cluster) => {
                let (proxy, kubeconfig) = cluster.proxy();
                let client = kinformer_conformance::client(&kubeconfig);
                (client, Box::new(move || proxy.stall()))
            }
            Stage::Testkit(server) => {
                let (client, link) = Link::to(server.client());
                (client, Box::new(move || link.cut()))
            }
        };
        let writes = Arc::clone(&writes);
        // It tries on every replica, and for ever: only the fence holds it back.
        let write = async move |context: Context| {
            let maps = context.api::<Value>().await?.namespace("three");
            tokio::spawn(async move {
                for n in 0.. {
                    let patch = Patch::merge(&json!({"data": {"write": format!("{id}/{n}")}}));
                    if let Ok(map) = maps.patch("map", &patch).await {
                        let version = map.header().resource_version().as_str().parse().unwrap();
                        writes.lock().push((id, version, Instant::now()));
                    }
                    sleep(SECOND / 10).await;
                }
            });
            Ok(())
        };
        let manager = (Manager::new(&client, "test").register::<Value>("v1", "ConfigMap"))
            .leader_election(LeaderElection::new("three"))
            .replica_task("write", write);
        (tokio::spawn(manager.run_until(pending())), cut)
    });
    let leader = || writes.lock().last().map(|write| write.0);
    until("one leads", async || leader().is_some()).await;

    let mut lost = Vec::new();
    for is_killed in [true, false] {
        sleep(3 * SECOND).await;
        let (old, struck) = (leader().unwrap(), Instant::now());
        match is_killed {
            true => replicas[old].0.abort(),
            false => replicas[old].1(),
        }
        until("another leads", async || leader() != Some(old)).await;
        let first = writes
            .lock()
            .iter()
            .find(|w| Some(w.0) != Some(old) && w.2 > struck)
            .unwrap()
            .2;
        println!("killed: {is_killed}, takeover after {:.1?}", first - struck);
        assert!((12 * SECOND..(15 + 2 * 2) * SECOND).contains(&(first - struck)));
        lost.push(old);
    }
    sleep(SECOND).await;
    let mut writers = writes.lock().clone();
    writers.sort_by_key(|write| write.1);
    writers.dedup_by_key(|write| write.0);
    assert_eq!(writers.len(), 3, "{writers:?}");
    let (cut_off, _proxy) = replicas.into_iter().nth(lost[1]).unwrap();
    assert_eq!(
        cut_off.await.unwrap().unwrap_err().kind(),
        ErrorKind::LeadershipLost
    );
}

pub(crate) async fn a_leader_that_cannot_renew_is_stopped_though_its_shutdown_blocks(
    stage: &Stage,
) {
    let (client, link) = Link::to(stage.client());
    let mut replica = Replica::start(&client, quick("blocked"), true);
    until("it leads", async || replica.has_led()).await;
    let context = replica.task.borrow_and_update().clone().unwrap();
    let maps = context.api::<Value>().await.unwrap().namespace("default");
    drop(replica.stop);
    sleep(7 * SECOND).await;
    let map = json!({"metadata": {"generateName": "draining-"}});
    maps.create(&map).await.expect("it renews while it drains");

    link.cut();
    let error = replica.run.await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LeadershipLost);
    assert!(replica.task.changed().await.is_err(), "the task lives on");
    assert_eq!(
        maps.create(&map).await.unwrap_err().kind(),
        client::ErrorKind::Forbidden
    );
}

pub(crate) async fn the_holders_duration_counts_and_its_clock_does_not(stage: &Stage) {
    let leases = stage.api("coordination.k8s.io/v1", "leases", "default");
    for year in ["2001", "2099"] {
        let lease = json!({"metadata": {"name": year}, "spec": {
            "holderIdentity": "other",
            "leaseDurationSeconds": 10,
            "renewTime": format!("{year}-01-01T00:00:00.000000Z"),
        }});
        leases.create(&lease).await.unwrap();
        let (started, mut replica) = (
            Instant::now(),
            Replica::start(&stage.client(), quick(year), false),
        );
        until("it leads", async || replica.has_led()).await;
        assert!(started.elapsed() >= 10 * SECOND);
        replica.stop.take();
        replica.run.await.unwrap().unwrap();
    }
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn client_go_and_we_wait_for_each_other_and_take_over() {
    let program = go_command("elector");
    let cluster = Cluster::start(Flavor::WatchList).await;
    let start_go = || Dialogue::start(Command::new(&program).arg(cluster.kubeconfig()).arg("both"));
    let mut go = start_go();
    until("client-go leads", async || go.ask::<bool>().await).await;

    let client = kinformer_conformance::client(&cluster.kubeconfig());
    let mut ours = Replica::start(&client, quick("both"), false);
    sleep(8 * SECOND).await;
    assert!(go.ask::<bool>().await && !ours.has_led());
    drop(go);
    until("we lead", async || ours.has_led()).await;

    let mut go = start_go();
    sleep(8 * SECOND).await;
    assert!(!go.ask::<bool>().await && !ours.run.is_finished());
    ours.stop.take();
    ours.run.await.unwrap().unwrap();
    until("client-go leads again", async || go.ask::<bool>().await).await;
    let lease = "/apis/coordination.k8s.io/v1/namespaces/default/leases/both";
    assert_eq!(
        cluster.api().get(lease).await["spec"]["leaseTransitions"],
        2
    );
}
