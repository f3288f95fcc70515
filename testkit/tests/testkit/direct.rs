use std::collections::BTreeMap;

use crate::*;

#[test]
fn direct_writes_set_status_and_obey_versions() {
    let server = Server::new();
    let pod =
        json!({"metadata": {"namespace": "shop", "name": "a"}, "status": {"phase": "Running"}});
    let created = server.create("pods", pod.clone()).unwrap();
    assert_eq!(
        (&created["kind"], &created["status"]["phase"]),
        (&json!("Pod"), &json!("Running"))
    );
    assert_eq!(
        server.create("pods", pod).unwrap_err().reason(),
        "AlreadyExists"
    );

    let patched = server
        .patch("pods", "shop/a", json!({"status": {"phase": "Failed"}}))
        .unwrap();
    assert_eq!(patched["status"]["phase"], "Failed");
    assert_eq!(patched["metadata"]["generation"], 1);
    assert_eq!(server.update("pods", created).unwrap_err().code(), 409);
    assert_eq!(server.list("pods").unwrap(), [patched]);

    let deleted = server.delete("pods", "shop/a").unwrap();
    assert_eq!(
        deleted["metadata"]["resourceVersion"],
        server.resource_version()
    );
    assert_eq!(server.get("pods", "shop/a").unwrap_err().code(), 404);
    assert!(
        server
            .list("pod")
            .unwrap_err()
            .to_string()
            .contains("use a plural")
    );
}

#[tokio::test(start_paused = true)]
async fn an_amendment_changes_content_under_the_same_version() {
    let server = server_with(&["a"]);
    let mut watch = get(&server, "watch=1&resourceVersion=2").await;
    server
        .amend("configmaps", "a", json!({"immutable": false}))
        .unwrap();
    let item = &value(get(&server, "").await).await["items"][0];
    assert_eq!(
        (&item["immutable"], &item["metadata"]["resourceVersion"]),
        (&json!(false), &json!("2"))
    );
    assert_eq!(events(&mut watch).await, "Open");
    assert!(
        server
            .amend("configmaps", "a", json!({"metadata": null}))
            .is_err()
    );
}

#[tokio::test]
async fn only_a_direct_write_can_break_a_schema() {
    let server = server_with_widgets();
    let mut definition = server.list("customresourcedefinitions").unwrap().remove(0);
    let schema = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    schema["properties"] = json!({"size": {"type": "integer"}});
    (server.update("customresourcedefinitions", definition)).unwrap();

    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}, "size": "many"});
    let request = Request::post(WIDGETS).body(widget.to_string().into());
    assert_eq!(server.handle(request.unwrap()).await.status(), 422);
    assert_eq!(server.create("widgets", widget).unwrap()["size"], "many");
    let patched = server.patch("widgets", "a", json!({"size": false}));
    assert_eq!(patched.unwrap()["size"], false);
}

#[test]
fn a_direct_write_cannot_give_an_object_two_controllers() {
    let server = Server::new();
    let owners = ["a", "b"].map(|name| {
        let uid = add(&server, name)["metadata"]["uid"].take();
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "controller": true})
    });
    let child = json!({"metadata": {"name": "child", "ownerReferences": owners}});
    assert_eq!(server.create("secrets", child).unwrap_err().code(), 422);
}

#[test]
fn garbage_stays_while_the_collector_is_off_and_then_goes() {
    let server = Server::new();
    server.set_garbage_collection(false);
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"});
    let child = json!({"metadata": {"name": "child", "ownerReferences": [owner]}});
    server.create("secrets", child).unwrap();
    assert_eq!(server.list("secrets").unwrap().len(), 1);
    server.set_garbage_collection(true);
    assert!(server.list("secrets").unwrap().is_empty());
}

#[test]
fn objects_that_no_request_could_carry_can_be_stored() {
    let server = server_with_widgets();
    let deep = (0..200).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    let object = json!({"metadata": {"name": "a"}, "data": deep, "big": "x".repeat(4 << 20)});
    assert_eq!(server.create("widgets", object).unwrap()["data"], deep);
}

#[tokio::test(start_paused = true)]
async fn pages_show_every_past_revision_as_it_was() {
    let server = Server::new();
    let mut rng = fastrand::Rng::with_seed(3);
    let mut states = BTreeMap::new();
    for step in 0..120 {
        let namespace = rng.choice(["default", "default-2", "a"]).unwrap();
        let name = rng.choice(["p", "q", "r", "s"]).unwrap();
        let key = format!("{namespace}/{name}");
        let changed = match rng.bool() {
            true => server.delete("configmaps", &key),
            false => server.patch(
                "configmaps",
                &key,
                json!({"data": {"step": step.to_string()}}),
            ),
        };
        let object = json!({"metadata": {"namespace": namespace, "name": name}});
        changed
            .or_else(|_| server.create("configmaps", object))
            .unwrap();
        let all = server
            .list("configmaps")
            .unwrap()
            .into_iter()
            .map(|mut o| o["metadata"].take());
        let mine: Vec<_> = all.filter(|meta| meta["namespace"] == "default").collect();
        states.insert(server.resource_version(), mine);
    }
    for (version, expected) in states {
        let (mut listed, mut query) = (Vec::new(), format!("limit=1&resourceVersion={version}"));
        loop {
            let page = value(get(&server, &query).await).await;
            listed.extend(
                page["items"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|item| item["metadata"].clone()),
            );
            let Some(token) = page["metadata"]["continue"].as_str() else {
                break;
            };
            query = format!("limit=1&continue={token}");
        }
        assert_eq!(listed, expected, "at {version}");
    }
}

#[test]
fn public_types_cross_threads() {
    use kinformer_testkit::{Backup, Error, Fault, PodGenerator};
    const fn send_and_sync<T: Send + Sync + 'static>() {}
    send_and_sync::<(
        Server,
        Body,
        Error,
        Fault,
        PodGenerator,
        Backup,
        kinformer_testkit::Request,
    )>();
}
