//! Writes are made on testkit's server, whose `managedFields` are checked against a real one's. Its
//! clock stands still here, so no entry's time gives the writer away.

use std::time::Duration;

use kinformer::client::{Api, DeleteOptions, Patch, Propagation};
use kinformer::watch::Resource;
use kinformer::{Event, Informer, Query};
use kinformer_testkit::Server;
use serde_json::{Value, json};

use super::*;
use crate::first_list::Whole;

/// A pod that `creator` made, and that others write in turn.
struct Pod {
    api: Api<Whole>,
    state: Object<Whole>,
    server: Server,
}

impl Pod {
    async fn new() -> Self {
        let server = Server::new();
        let api = server.client().api(Resource::new("v1", "pods"));
        let api = api.namespace("default").field_manager("creator");
        let pod = json!({
            "metadata": {"name": "a", "labels": {"app.example.com/tier": "web"}},
            "spec": {"containers": [{"name": "app", "image": "1"}, {"name": "proxy", "image": "1"}]},
        });
        Self {
            state: api.create(&pod).await.unwrap(),
            api,
            server,
        }
    }

    /// Each changed path with its writer, or `?`.
    async fn write(&mut self, manager: &str, patch: Value) -> Vec<String> {
        let api = self.api.clone().field_manager(manager);
        let new = api.patch("a", &Patch::strategic(&patch)).await.unwrap();
        let diff = Diff::between(&self.state, &new);
        self.state = new;
        let describe = |f: &ChangedField| {
            format!(
                "{} {}",
                f.name,
                f.writer.as_ref().map(Name::raw).unwrap_or("?")
            )
        };
        diff.fields.iter().map(describe).collect()
    }
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

#[tokio::test(start_paused = true)]
async fn the_writer_is_found_though_it_writes_twice_in_a_second() {
    let mut pod = Pod::new().await;
    assert_eq!(Diff::creation(&pod.state).writers, ["creator".into()]);
    let image = |name, image| json!({"spec": {"containers": [{"name": name, "image": image}]}});
    for version in ["2", "3"] {
        assert_eq!(
            pod.write("x", image("app", version)).await,
            ["spec.containers[name=app].image x"]
        );
        assert_eq!(
            pod.write("y", image("proxy", version)).await,
            ["spec.containers[name=proxy].image y"]
        );
        assert_eq!(
            pod.write("z", labels(json!({"app.example.com/tier": version})))
                .await,
            [r#"metadata.labels["app.example.com/tier"] z"#]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_removal_is_not_blamed_on_a_bystander() {
    let mut pod = Pod::new().await;
    // The creator is left owning the empty map.
    assert_eq!(
        pod.write("x", labels(json!({"app.example.com/tier": null})))
            .await
            .last()
            .unwrap(),
        r#"metadata.labels["app.example.com/tier"] ?"#
    );

    let finalizers = |names: &[&str]| json!({"metadata": {"finalizers": names}});
    pod.write("first", finalizers(&["a.io/a"])).await;
    pod.write("second", finalizers(&["a.io/a", "b.io/b"])).await;
    let removal = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["a.io/a"]}});
    assert_eq!(
        pod.write("first", removal).await,
        ["metadata.finalizers[0] ?", "metadata.finalizers[1] ?"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_foreground_delete_is_not_blamed_on_the_owner_of_a_finalizer() {
    let mut pod = Pod::new().await;
    pod.write("operator", json!({"metadata": {"finalizers": ["a.io/a"]}}))
        .await;
    let foreground = DeleteOptions::default().propagation(Propagation::Foreground);
    let (informer, driver) = Informer::<Whole>::new(&pod.server.client(), Query::new("v1", "pods"));
    tokio::spawn(driver);
    informer
        .wait_for_sync(Duration::from_secs(5))
        .await
        .unwrap();
    let mut events = informer.subscribe().backlog(usize::MAX);
    pod.api.delete("a", &foreground).await.unwrap();

    // The delete adds its finalizer, and the garbage collector removes that again.
    let mut writers = Vec::new();
    while writers.len() < 2 {
        if let Event::Updated { old, new } = events.next().await.unwrap() {
            writers.push(Diff::between(&old, &new).writers);
        }
    }
    assert_eq!(writers, [[], []]);
}

#[tokio::test(start_paused = true)]
async fn a_removal_goes_to_whoever_wrote_the_rest() {
    let mut pod = Pod::new().await;
    pod.write("x", labels(json!({"a": "1", "b": "1"}))).await;
    assert_eq!(
        pod.write("x", labels(json!({"a": null, "b": "2"}))).await,
        ["metadata.labels.a x", "metadata.labels.b x"]
    );
}

#[tokio::test(start_paused = true)]
async fn writes_that_a_relist_merged_keep_their_own_writers() {
    let mut pod = Pod::new().await;
    let before = pod.state.clone();
    pod.write("x", labels(json!({"a": "1"}))).await;
    pod.write("y", labels(json!({"b": "1"}))).await;
    let diff = Diff::between(&before, &pod.state);
    let writers = diff
        .fields
        .iter()
        .map(|field| field.writer.as_ref().map(Name::raw));
    assert_eq!(Vec::from_iter(writers), [Some("x"), Some("y")]);
}

#[test]
fn only_versions_and_the_times_of_conditions_are_bookkeeping() {
    let state = |version: &str, time: &str, status: &str| {
        let condition = json!({"type": "Ready", "status": status, "lastTransitionTime": time});
        let metadata = json!({"name": "a", "resourceVersion": version, "managedFields": "junk"});
        let object = json!({"metadata": metadata, "status": {"conditions": [condition]}});
        Object::<Whole>::from_json(object.to_string().as_bytes()).unwrap()
    };
    let old = state("1", "noon", "True");
    assert!(Diff::between(&old, &state("2", "noon", "True")).is_bookkeeping());
    assert!(Diff::between(&old, &state("2", "night", "True")).is_bookkeeping());
    assert!(!Diff::between(&old, &state("2", "night", "False")).is_bookkeeping());
}
