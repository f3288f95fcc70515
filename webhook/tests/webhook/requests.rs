//! What a request is about, and the one write of an unfitting object that is let through.

use super::*;

#[derive(Deserialize, Serialize)]
struct Small {
    size: u8,
}

#[tokio::test]
async fn a_handler_and_a_refusal_know_the_kind_and_the_name() {
    let hooks = Webhooks::new().validate("/", async |request: Request<Value>| {
        let options: Value = request.options()?.ok_or("there are none")?;
        let (kind, resource) = (request.kind(), request.resource());
        let seen = [
            &kind.kind,
            &resource.group,
            &resource.resource,
            request.name(),
        ]
        .join(" ");
        Ok(Verdict::allow().invalid(seen, &options["gracePeriodSeconds"]))
    });
    let request = json!({
        "operation": "DELETE", "oldObject": {"metadata": {"name": "web"}}, "options": {"gracePeriodSeconds": 7},
        "kind": {"group": "apps", "version": "v1", "kind": "Deployment"},
        "resource": {"group": "apps", "version": "v1", "resource": "deployments"},
    });
    let cause = json!({"reason": "FieldValueInvalid", "field": "Deployment apps deployments web", "message": "7"});
    assert_eq!(
        response(&hooks, request).await.unwrap()["status"]["details"],
        json!({"group": "apps", "kind": "Deployment", "name": "web", "causes": [cause]})
    );
}

#[tokio::test]
async fn a_deleted_object_that_does_not_fit_may_change_only_its_finalizers() {
    let deleted = json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": ["a"]}, "size": -1});
    let live = json!({"metadata": {"finalizers": ["a"]}, "size": -1});
    for hooks in [
        Webhooks::new().validate("/", async |_: Request<Small>| Ok(Verdict::deny("called"))),
        Webhooks::new().mutate("/", async |_: &mut Small, _| Ok(Verdict::deny("called"))),
    ] {
        for (old, change, is_allowed) in [
            (&deleted, json!({"metadata": {"managedFields": []}}), true),
            (&deleted, json!({"size": -2}), false),
            (&deleted, json!({"other": 1}), false),
            (&deleted, json!({"metadata": {"labels": {"a": "b"}}}), false),
            (&live, json!({}), false),
            (&live, deleted.clone(), false),
        ] {
            let mut new = old.clone();
            json_patch::merge(&mut new, &change);
            json_patch::merge(&mut new, &json!({"metadata": {"finalizers": null}}));
            let request = json!({"operation": "UPDATE", "object": new, "oldObject": old});
            let answer = response(&hooks, request).await.unwrap();
            assert_eq!(answer["allowed"], is_allowed, "{change}");
        }
    }
}

#[tokio::test]
async fn a_map_with_a_private_key_of_serde_json_is_that_map_or_is_denied() {
    let object = json!({"spec": {"$serde_json::private::RawValue": "{\"safe\":true}"}});
    let hooks = Webhooks::new().validate("/", async |_: Request<Value>| Ok(Verdict::allow()));
    let answer = response(&hooks, json!({"object": object})).await.unwrap();
    assert_eq!(answer["status"]["details"]["causes"][0]["field"], "spec");

    // Where the type lacks it, it is carried as it is.
    let hooks = Webhooks::new().mutate("/", async |small: &mut Small, _| {
        small.size += 1;
        Ok(Verdict::allow())
    });
    let request = json!({"object": {"size": 1, "spec": object["spec"]}});
    assert_eq!(response(&hooks, request).await.unwrap()["allowed"], true);
}
