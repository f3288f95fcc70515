//! Garbage collection, beside kube-controller-manager's.

use kinformer_testkit::until;
use serde_json::{Value, json};

use crate::custom::{DEFINITIONS, define};
use crate::target::{Target, named};

async fn child(t: &Target, name: &str, owners: &[&Value], finalizers: &[&str]) -> Value {
    let reference = |owner: &&Value| json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"], "blockOwnerDeletion": true});
    let owners = Vec::from_iter(owners.iter().map(reference));
    t.create(
        &t.maps,
        &json!({"metadata": {"name": name, "ownerReferences": owners, "finalizers": finalizers}}),
    )
    .await
}

/// Only the real collector ever has to be waited for.
async fn collected(t: &Target, path: &str, is_wanted: fn(&Value) -> bool) {
    until(&format!("{path} is as wanted"), async || {
        let answer: Value = t.get(path).await.text().parse().unwrap();
        assert!(t.is_real() || is_wanted(&answer), "{answer}");
        is_wanted(&answer).then_some(()).ok_or(answer)
    })
    .await;
}

fn is_gone(answer: &Value) -> bool {
    answer["code"] == 404
}

fn is_deleting(answer: &Value) -> bool {
    answer["metadata"]["deletionTimestamp"].is_string()
}

async fn release(t: &Target, name: &str) {
    t.merge(&t.map(name), &json!({"metadata": {"finalizers": null}}))
        .await
        .expect(200);
}

pub(crate) async fn dependents_go_with_their_last_owner(t: &Target) {
    let (a, b) = (t.add_map("a").await, t.add_map("b").await);
    let shared = child(t, "shared", &[&a, &b], &[]).await;
    child(t, "grandchild", &[&shared], &[]).await;
    t.delete(&t.map("a")).await.expect(200);
    collected(t, &t.map("shared"), |map| {
        map["metadata"]["ownerReferences"][0]["name"] == "b"
    })
    .await;
    t.delete(&t.map("b")).await.expect(200);
    collected(t, &t.map("grandchild"), is_gone).await;

    // The owner's name is taken again, but its uid is another.
    t.add_map("a").await;
    child(t, "late", &[&a], &[]).await;
    collected(t, &t.map("late"), is_gone).await;
}

pub(crate) async fn orphans_stay_and_a_foreground_delete_waits(t: &Target) {
    let (a, b) = (t.add_map("a").await, t.add_map("b").await);
    let middle = child(t, "middle", &[&b], &[]).await;
    child(t, "orphan", &[&a], &[]).await;
    child(t, "held", &[&middle], &["example.com/hold"]).await;
    // The real collector acts on what it has seen. Once this is gone, it has seen the others.
    let gone = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "gone", "uid": "00000000-0000-4000-8000-000000000000"}});
    child(t, "marker", &[&gone], &[]).await;
    collected(t, &t.map("marker"), is_gone).await;

    t.delete(&t.map("a?propagationPolicy=Orphan"))
        .await
        .expect(200);
    collected(t, &t.map("a"), is_gone).await;
    assert!(t.get(&t.map("orphan")).await.expect(200)["metadata"]["ownerReferences"].is_null());

    t.delete(&t.map("b?propagationPolicy=Foreground"))
        .await
        .expect(200);
    collected(t, &t.map("held"), is_deleting).await;
    assert!(is_deleting(&t.get(&t.map("b")).await.expect(200)));
    release(t, "held").await;
    collected(t, &t.map("b"), is_gone).await;
}

pub(crate) async fn dependents_go_with_their_owners_definition(t: &Target) {
    let widgets = define(t, json!([{"name": "v1"}])).await;
    let create = async |name| {
        t.create(&widgets.path, &widgets.object(name, json!({})))
            .await
    };
    child(t, "child", &[&create("owner").await], &[]).await;
    // The real collector looks for new kinds every 30 s. Once this is gone, it watches widgets.
    child(t, "marker", &[&create("marker").await], &[]).await;
    let marker = format!("{}/marker", widgets.path);
    t.delete(&format!("{marker}?propagationPolicy=Foreground"))
        .await
        .expect(200);
    collected(t, &marker, is_gone).await;

    let definition = format!("{DEFINITIONS}/widgets.{}.example.com", t.namespace);
    t.delete(&definition).await.expect(200);
    collected(t, &t.map("child"), is_gone).await;
}

pub(crate) async fn a_namespace_is_emptied_before_it_goes(t: &Target) {
    let namespace = format!("/api/v1/namespaces/{}", t.namespace);
    t.add_map("plain").await;
    child(t, "held", &[], &["example.com/hold"]).await;
    assert_eq!(
        t.delete(&namespace).await.expect(200)["status"]["phase"],
        "Terminating"
    );
    collected(t, &t.map("plain"), is_gone).await;
    t.send("POST", &t.maps, &named("new"))
        .await
        .refused(403, "Forbidden");
    t.get(&namespace).await.expect(200);
    release(t, "held").await;
    collected(t, &namespace, is_gone).await;
}
