//! What reads and writes put on the wire, and when they are sent again. The conformance tests
//! check their effect on a real server.

use std::io;

use bytes::Bytes;
use kinformer_client::{DeleteOptions, ErrorKind, ListOptions, Patch};
use kinformer_watch::Resource;
use serde_json::{Value, json};

use crate::support::{assert_says, config_maps, json, reply, scripted};

fn object(name: &str) -> Value {
    json!({"metadata": {"name": name, "uid": "u1", "resourceVersion": "7"}})
}

#[tokio::test(start_paused = true)]
async fn a_name_cannot_reach_another_path() {
    let (client, sent) = scripted(|_| json(200, object("a")));
    let api = client.api::<Value>(config_maps());
    for bad in ["", ".", "..", "../x", "a/b", "%2e%2e", "a/status"] {
        for error in [
            api.delete(bad, &DeleteOptions::default())
                .await
                .unwrap_err(),
            api.clone().namespace(bad).get("a").await.unwrap_err(),
            client
                .collection_path(&Resource::new("v1", bad), None)
                .unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::InvalidRequest, "{bad:?}");
        }
    }
    assert!(sent.lock().is_empty());

    api.namespace("a-b").get("system:x?y#z\\é").await.unwrap();
    let expected = "/api/v1/namespaces/a-b/configmaps/system:x%3Fy%23z%5C%C3%A9";
    assert_eq!(sent.lock()[0].uri(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_list_escapes_its_selectors_and_follows_pages() {
    let (client, sent) = scripted(|request| {
        let last = request.uri().query().unwrap().contains("continue");
        let (name, token) = if last { ("b", "") } else { ("a", "x&y=") };
        let metadata = json!({"resourceVersion": "9", "continue": token});
        json(200, json!({"metadata": metadata, "items": [object(name)]}))
    });
    let options = ListOptions::default()
        .labels("app=web".parse().unwrap())
        .fields("metadata.name!=a&watch".parse().unwrap());
    let list = client
        .api::<Value>(config_maps())
        .list(&options)
        .await
        .unwrap();

    let names: Vec<_> = list.objects().iter().map(|o| o.key().name()).collect();
    assert_eq!(names, ["a", "b"]);
    assert_eq!(list.resource_version().unwrap().as_str(), "9");
    assert_eq!(
        sent.lock()[1].uri(),
        "/api/v1/configmaps?limit=500&labelSelector=app%3Dweb\
         &fieldSelector=metadata.name%21%3Da%26watch&continue=x%26y%3D"
    );
}

#[tokio::test(start_paused = true)]
async fn a_list_that_is_cut_or_goes_in_circles_is_an_error() {
    for body in [
        r#"{"items":["#,
        r#"{"metadata":{"continue":"x"},"items":[]}"#,
    ] {
        let (client, _) = scripted(move |_| reply(200, &[], Bytes::from(body)));
        let api = client.api::<Value>(config_maps());
        let error = api.list(&ListOptions::default()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Decode);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_been_applied_is_sent_once() {
    let answers: [fn() -> _; 3] = [
        || Err(io::ErrorKind::ConnectionReset.into()),
        || reply(504, &[("retry-after", "1")], Bytes::new()),
        || reply(201, &[], Bytes::from("{")),
    ];
    for answer in answers {
        let (client, sent) = scripted(move |_| answer());
        let api = client.api::<Value>(config_maps()).namespace("shop");
        let error = api.create(&object("a")).await.unwrap_err();
        assert!(error.may_have_been_applied(), "{error}");
        assert_says(&error, &[r#"create configmaps in namespace "shop""#]);
        assert_eq!(sent.lock().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_is_waited_for_but_not_for_ever() {
    for (retry_after, requests, waited) in [("2", 6, 10), ("3600", 1, 0)] {
        let (client, sent) =
            scripted(move |_| reply(429, &[("retry-after", retry_after)], Bytes::new()));
        let start = tokio::time::Instant::now();
        let api = client.api::<Value>(config_maps());
        let error = api.patch("a", &Patch::merge(&json!({}))).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooManyRequests);
        assert_eq!(
            (sent.lock().len(), start.elapsed().as_secs()),
            (requests, waited)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_succeeds_whatever_it_is_answered_with() {
    let status = json!({"kind": "Status", "metadata": {}, "details": {"uid": "u2"}});
    for (answer, uid, version) in [
        (object("a"), "u1", Some("7")),
        (status, "u2", None),
        (Value::Null, "asked", None),
    ] {
        let (client, _) = scripted(move |_| json(200, answer.clone()));
        let options = DeleteOptions::default().if_uid("asked");
        let deleted = client
            .api::<Value>(config_maps())
            .delete("a", &options)
            .await
            .unwrap();
        assert_eq!(deleted.uid(), Some(uid));
        assert_eq!(deleted.resource_version().map(|v| v.as_str()), version);
    }
}

#[tokio::test(start_paused = true)]
async fn pages_that_go_in_a_longer_circle_are_an_error() {
    let (client, sent) = scripted(|request| {
        let token = if request.uri().to_string().ends_with("continue=A") {
            "B"
        } else {
            "A"
        };
        json(200, json!({"metadata": {"continue": token}, "items": []}))
    });
    let api = client.api::<Value>(config_maps());
    assert_says(
        &api.list(&ListOptions::default()).await.unwrap_err(),
        &["circle"],
    );
    assert_eq!(sent.lock().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_read_is_sent_again_when_a_failing_server_says_when() {
    for (headers, requests) in [(&[("retry-after", "1")][..], 6), (&[], 1)] {
        let (client, sent) = scripted(move |_| reply(503, headers, Bytes::new()));
        client
            .api::<Value>(config_maps())
            .get("a")
            .await
            .unwrap_err();
        assert_eq!(sent.lock().len(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_names_what_does_not_fit_and_skips_it_when_asked_to() {
    #[derive(Debug, serde::Deserialize)]
    struct Counted {
        count: u8,
    }
    let item = |name: &str, count: Value| json!({"metadata": {"name": name}, "count": count});
    let items = [item("bad", "many".into()), item("good", 7.into())];
    let (client, _) = scripted(move |_| json(200, json!({"metadata": {}, "items": items})));
    let api = client.api::<Counted>(config_maps());
    assert_says(
        &api.list(&ListOptions::default()).await.unwrap_err(),
        &["bad", "count"],
    );
    let list = api
        .list(&ListOptions::default().skip_undecodable())
        .await
        .unwrap();
    assert_eq!((list.objects().len(), list.objects()[0].count), (1, 7));
    assert_eq!(list.undecodable()[0].header().key().name(), "bad");
}

#[tokio::test(start_paused = true)]
async fn a_list_reports_an_item_without_a_name() {
    let items = [json!({"metadata": {"uid": "u-1"}}), object("good")];
    let (client, _) = scripted(move |_| json(200, json!({"metadata": {}, "items": items})));
    let api = client.api::<Value>(config_maps());
    let error = api.list(&ListOptions::default()).await.unwrap_err();
    assert_says(&error, &["metadata.name", "u-1"]);
    let options = ListOptions::default().skip_undecodable();
    let list = api.list(&options).await.unwrap();
    assert_eq!((list.objects().len(), list.nameless().len()), (1, 1));
    assert!(list.nameless()[0].to_string().contains("u-1"));
}

#[tokio::test(start_paused = true)]
async fn a_nameless_answer_counts_only_if_it_is_a_servers_success() {
    for (answer, problem) in [
        (json!({"kind": "TokenReview", "metadata": {}}), None),
        (json!({"kind": "Status", "status": "Success"}), None),
        (
            json!({"kind": "Status", "status": "Failure", "message": "no"}),
            Some("no"),
        ),
        (json!({"ok": true}), Some("neither a kind nor a name")),
    ] {
        let (client, _) = scripted(move |_| json(201, answer.clone()));
        let outcome = client.api::<Value>(config_maps()).create(&json!({})).await;
        match problem {
            None => assert_eq!(outcome.unwrap().key().name(), ""),
            Some(problem) => assert_says(&outcome.unwrap_err(), &[problem]),
        }
    }
}
