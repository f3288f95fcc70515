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
