//! The example controller, with its watch of pods delayed.

use kinformer::client::{ListOptions, Patch};
use serde_json::json;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::link::{DELAY, Link};
use crate::{Stage, until};

#[expect(dead_code, reason = "its main needs a kubeconfig")]
#[path = "../../../controller/examples/flock/main.rs"]
mod example;

const OWNERS: usize = 50;

pub(crate) async fn a_delayed_watch_makes_surplus_pods_only_without_consistency(stage: &Stage) {
    let operator = stage.install_flocks().await;
    let flocks = stage.api("example.com/v1", "flocks", "default");
    let all = ListOptions::default();
    let scale = async |replicas: usize| {
        let patch = Patch::merge(&json!({"spec": {"replicas": replicas}}));
        for n in 0..OWNERS {
            flocks.patch(&format!("flock-{n}"), &patch).await.unwrap();
        }
        until("every flock has its size", async || {
            let list = flocks.list(&all).await.unwrap();
            (list.objects().iter()).all(|flock| flock["status"]["replicas"] == replicas)
        })
        .await;
    };
    for n in 0..OWNERS {
        let flock = json!({"apiVersion": "example.com/v1", "kind": "Flock",
            "metadata": {"name": format!("flock-{n}")}, "spec": {"replicas": 0, "image": "bird"}});
        flocks.create(&flock).await.unwrap();
    }

    let ((client, link), (stop, stopped)) = (Link::to(operator.clone()), oneshot::channel::<()>());
    let manager = example::manager(&client).controller(example::controller());
    let run = tokio::spawn(manager.run_until(async { drop(stopped.await) }));
    for (replicas, creates, deletes) in [(3, 3, 0), (1, 3, 2), (2, 4, 2), (0, 4, 4)] {
        scale(replicas).await;
        sleep(DELAY).await;
        assert_eq!(link.writes(), (creates * OWNERS, deletes * OWNERS));
        let pods = stage.api("v1", "pods", "default").list(&all).await.unwrap();
        assert_eq!(pods.objects().len(), replicas * OWNERS);
    }
    drop(stop);
    run.await.unwrap().unwrap();
    let events = stage.api("events.k8s.io/v1", "events", "default");
    let events = events.list(&all).await.unwrap();
    assert_eq!(
        events
            .objects()
            .iter()
            .filter(|e| e["reason"] == "Scaling")
            .count(),
        4 * OWNERS
    );

    let (client, link) = Link::to(operator);
    let careless = example::controller().read_your_writes(false);
    let manager = example::manager(&client).controller(careless);
    tokio::select! {
        ended = manager.run_until(std::future::pending()) => panic!("{ended:?}"),
        () = async {
            scale(0).await;
            let patch = |replicas| Patch::merge(&json!({"spec": {"replicas": replicas}}));
            flocks.patch("flock-0", &patch(2)).await.unwrap();
            until("the first pods are made", async || link.writes().0 >= 2).await;
            scale(3).await;
        } => {}
    }
    println!(
        "without consistency: {:?} creates and deletes",
        link.writes()
    );
    assert!(link.writes().0 > 3 * OWNERS);
}
