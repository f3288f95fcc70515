//! The last release's website operator is stopped, and today's takes over what it left.

use kinformer_conformance::released_example;

use super::*;

#[tokio::test]
#[ignore = "needs conformance/run"]
async fn an_upgrade_keeps_the_children_removes_what_left_the_body_and_then_rests() {
    let (released, sources) = released_example("website");
    let released_manifests = |file: &str| {
        let path = sources.join("controller/examples/website").join(file);
        serde_saphyr::from_multiple::<Value>(&std::fs::read_to_string(path).unwrap()).unwrap()
    };
    let strict = ["--enable-admission-plugins=OwnerReferencesPermissionEnforcement"];
    let cluster = Cluster::start_with(Flavor::OldEtcd, &strict).await;
    let (api, url) = (cluster.api(), cluster.url());
    api.create_crd(&released_manifests("crd.yaml")[0]).await;
    api.create("/api/v1/namespaces", &json!({"metadata": {"name": "shop"}}))
        .await;
    // The release's rights stay, so the upgrade needs no new one.
    for object in released_manifests("rbac.yaml") {
        create(&cluster, object["metadata"]["namespace"].as_str(), &object).await;
    }
    for object in released_manifests("hello.yaml") {
        create(&cluster, Some("shop"), &object).await;
    }
    let start = |program: &std::path::Path, name| {
        let command = Command::new(program).into();
        Replica::start(&cluster, &url, command, "website-operator", name)
    };

    let mut old = start(&released, "old").await;
    read_until(api, SITE, |site| ready(site)["reason"] == "Pods").await;
    let note = json!({"metadata": {"annotations": {"note": "by a person"}}});
    for child in [PAGE, SERVICE, DEPLOYMENT] {
        api.patch(&format!("{child}?fieldManager=person"), &note)
            .await;
    }
    old.signal("TERM").await;
    assert!(old.exit().await.success());
    let read = async || {
        let mut objects = Vec::new();
        for path in [PAGE, SERVICE, DEPLOYMENT, DIRECTORY] {
            let mut object = api.get(path).await;
            let metadata = object["metadata"].as_object_mut().unwrap();
            for bookkeeping in ["generation", "managedFields", "resourceVersion"] {
                metadata.remove(bookkeeping);
            }
            objects.push(object);
        }
        objects
    };
    let mut expected = read().await;
    assert_eq!(expected[2]["spec"]["replicas"], 2);

    // Today's Website may leave its replicas to an autoscaler, which takes them out of the body.
    let definition = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/websites.example.com";
    api.patch(definition, &manifests!("crd.yaml")[0]).await;
    let unscaled = json!({"spec": {"replicas": null}});
    until("the new schema is in force", async || {
        api.send(Method::PATCH, SITE, Some(&unscaled))
            .await
            .unwrap()
            .0
            == 200
    })
    .await;
    let new = start(PROGRAM.as_ref(), "new").await;
    let site = read_until(api, SITE, |site| ready(site)["observedGeneration"] == 2).await;
    // The server gives the removed field its default.
    expected[2]["spec"]["replicas"] = 1.into();
    assert_eq!(read().await, expected);
    assert_eq!(
        site["metadata"]["finalizers"],
        json!(["example.com/directory"])
    );
    assert_eq!(holder(&api.get(LEASE).await), "new");

    // Only time can show that nothing happens.
    let before = writes(api).await;
    sleep(Duration::from_secs(10)).await;
    assert_eq!(writes(api).await, before, "it has not come to rest");

    cleans_up(api).await;
    assert!(!new.log().contains("WARN") && !new.log().contains("ERROR"));
}
