//! The ReplicaSet controller that is made of the parts, under the faults that the manager is tested
//! with. Its watch of pods is always 2 s late.

#[expect(dead_code, reason = "its main needs a kubeconfig")]
#[path = "../../../group/examples/replicaset.rs"]
mod example;
#[path = "../controller/link.rs"]
mod link;
mod replica;

use std::time::Duration;

use kinformer::Client;
use kinformer::client::{Api, Config, ListOptions, Patch};
use kinformer::watch::Resource;
use kinformer_conformance::{Cluster, Flavor, client};
use kinformer_testkit::until;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::link::DELAY;
use crate::replica::{Mishap, Replica};

const SECOND: Duration = Duration::from_secs(1);
const LEASE_DURATION: Duration = Duration::from_secs(8);
const SET: &str = "web";

/// A real server with one ReplicaSet, and an account that has only the rights which the example needs.
struct Stage {
    cluster: Cluster,
    token: String,
    admin: Client,
}

impl Stage {
    async fn new() -> Self {
        let cluster = Cluster::start(Flavor::WatchList).await;
        let (api, rbac) = (cluster.api(), "/apis/rbac.authorization.k8s.io/v1");
        let rule = |group: &str, resource: &str, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
        let metadata = json!({"name": "parts"});
        let role = json!({"metadata": metadata, "rules": [
            rule("apps", "replicasets", &["list", "watch"]),
            rule("apps", "replicasets/status", &["patch"]),
            rule("", "pods", &["list", "watch", "create", "delete"]),
            rule("events.k8s.io", "events", &["create", "patch"]),
            rule("coordination.k8s.io", "leases", &["get", "create", "update"]),
        ]});
        let binding = json!({"metadata": metadata, "roleRef": {"kind": "ClusterRole", "name": "parts"},
            "subjects": [{"kind": "ServiceAccount", "name": "parts", "namespace": "default"}]});
        api.create(&format!("{rbac}/clusterroles"), &role).await;
        (api.create(&format!("{rbac}/clusterrolebindings"), &binding)).await;
        let accounts = "/api/v1/namespaces/default/serviceaccounts";
        api.create(accounts, &json!({"metadata": metadata})).await;
        let answer = (api.create(&format!("{accounts}/parts/token"), &json!({"spec": {}}))).await;

        let labels = json!({"app": SET});
        let set = json!({"metadata": {"name": SET}, "spec": {"replicas": 0, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "i"}]}}}});
        (api.create("/apis/apps/v1/namespaces/default/replicasets", &set)).await;
        Self {
            token: answer["status"]["token"].as_str().unwrap().into(),
            admin: client(&cluster.kubeconfig()),
            cluster,
        }
    }

    fn replica(&self, mishap: Mishap) -> Replica {
        let config = Config::new(self.cluster.url()).ca_pem(self.cluster.ca_pem());
        Replica::start(config.token(&self.token), mishap)
    }

    /// A leader, and a standby whose caches have synced.
    async fn pair(&self, mishap: Mishap) -> (Replica, Replica) {
        let leader = self.replica(mishap);
        until("one leads", async || leader.leads().await).await;
        let standby = self.replica(Mishap::None);
        assert!(!standby.leads().await);
        (leader, standby)
    }

    fn api(&self, api_version: &str, plural: &str) -> Api<Value> {
        let api = self.admin.api(Resource::new(api_version, plural));
        api.namespace("default")
    }

    async fn count(&self, api_version: &str, plural: &str) -> usize {
        let list = (self.api(api_version, plural).list(&ListOptions::default())).await;
        list.unwrap().objects().len()
    }

    async fn scale(&self, replicas: usize) {
        let patch = Patch::merge(&json!({"spec": {"replicas": replicas}}));
        (self.api("apps/v1", "replicasets").patch(SET, &patch).await).unwrap();
    }

    /// Waits until the controller reports this many pods, and for any surplus that it is about to make.
    async fn settles_at(&self, replicas: usize) {
        let sets = self.api("apps/v1", "replicasets");
        until("the set has its size", async || {
            sets.get(SET).await.unwrap()["status"]["replicas"] == replicas
        })
        .await;
        sleep(DELAY + SECOND).await;
        assert_eq!(self.count("v1", "pods").await, replicas);
    }
}

#[test]
fn the_example_has_under_150_lines() {
    let example = include_str!("../../../group/examples/replicaset.rs");
    assert!(example.lines().count() < 150);
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_late_watch_and_lost_answers_make_no_surplus_pod() {
    let stage = Stage::new().await;
    let replica = stage.replica(Mishap::LosesAnswers(3));
    for (replicas, writes) in [(1, (1, 0)), (5, (5, 0)), (2, (5, 3))] {
        stage.scale(replicas).await;
        stage.settles_at(replicas).await;
        assert_eq!(replica.link.writes(), writes);
    }
    // The three creates without an answer have no Event.
    assert_eq!(stage.count("events.k8s.io/v1", "events").await, 5);
    let metrics = replica.metrics().await;
    assert!(
        metrics.contains(r#"workqueue_retries_total{name="replicaset"} 3"#),
        "{metrics}"
    );
}

/// The Lease is released, so the standby wins it while its watch has yet to show the pods.
#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_new_leader_first_sees_the_last_ones_pods() {
    let stage = Stage::new().await;
    let (mut leader, standby) = stage.pair(Mishap::None).await;
    stage.scale(4).await;
    let has_recorded = async || stage.count("events.k8s.io/v1", "events").await == 4;
    until("the pods are made", has_recorded).await;
    leader.stop().await.unwrap();
    stage.settles_at(4).await;
    assert_eq!(
        (leader.link.writes(), standby.link.writes()),
        ((4, 0), (0, 0))
    );
}

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_leader_that_is_cut_off_stops_and_the_next_goes_on() {
    let stage = Stage::new().await;
    let (mut leader, standby) = stage.pair(Mishap::None).await;
    stage.scale(2).await;
    until("the pods are made", async || {
        stage.count("v1", "pods").await == 2
    })
    .await;
    leader.link.cut();
    stage.scale(3).await;
    stage.settles_at(3).await;
    assert!(leader.stop().await.unwrap_err().contains("lost the lease"));
    assert_eq!(
        (leader.link.writes(), standby.link.writes()),
        ((2, 0), (1, 0))
    );
}

/// It is frozen in the middle of a reconcile that has three more pods to make.
#[tokio::test]
#[ignore = "needs conformance/run"]
async fn a_leader_that_was_frozen_makes_no_pod_when_it_wakes() {
    let stage = Stage::new().await;
    let (mut leader, standby) = stage.pair(Mishap::FreezesAtFirstCreate).await;
    stage.scale(4).await;
    stage.settles_at(4).await;
    assert!(leader.wake().await.unwrap_err().contains("lost the lease"));
    assert_eq!(
        (leader.link.writes(), standby.link.writes()),
        ((1, 0), (3, 0))
    );
    assert_eq!(stage.count("v1", "pods").await, 4);
}
