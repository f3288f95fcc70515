use crate::*;

async fn send(
    server: &Server,
    method: &str,
    path: &str,
    media: &str,
    body: String,
) -> (u16, String) {
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", media);
    let response = server.handle(request.body(body.into()).unwrap()).await;
    (
        response.status().as_u16(),
        String::from_utf8(bytes(response).await.into()).unwrap(),
    )
}

#[tokio::test]
async fn a_json_patch_cannot_grow_an_object_without_bound() {
    let server = server_with_widgets();
    let object = json!({"metadata": {"name": "a"}, "wide": ["x".repeat(1 << 20)], "deep": {}});
    server.create("widgets", object).unwrap();
    server
        .create("widgets", json!({"metadata": {"name": "b"}, "deep": {}}))
        .unwrap();
    for (name, from, path, code) in [
        ("a", "/wide", "/wide/-", 413),
        ("b", "/deep", "/deep/x", 400),
    ] {
        let patch = Value::from(vec![json!({"op": "copy", "from": from, "path": path}); 500]);
        let (path, media) = (format!("{WIDGETS}/{name}"), "application/json-patch+json");
        assert_eq!(
            send(&server, "PATCH", &path, media, patch.to_string())
                .await
                .0,
            code
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_request_makes_the_server_panic() {
    let paths = [
        "/",
        "/apis//v1/pods",
        "/api/v1/namespaces/default/pods",
        "/api/v1/namespaces/default/pods/a",
        "/api/v1/namespaces/default/pods/a/status",
        "/api/v1/namespaces/default/pods/a/eviction",
        "/api/v1/namespaces/%ff/pods/%2f",
        "/api/v1/nodes",
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
    ];
    let params = [
        "limit",
        "continue",
        "resourceVersion",
        "gracePeriodSeconds",
        "fieldSelector",
        "dryRun",
    ];
    let values = [
        "",
        "0",
        "-1",
        "4294967295",
        "18446744073709551615",
        "%00",
        "All",
    ];
    let members = [
        "name",
        "namespace",
        "uid",
        "resourceVersion",
        "labels",
        "finalizers",
        "generateName",
    ];
    let odd = [
        json!(null),
        json!(1),
        json!("é".repeat(40)),
        json!([1]),
        json!({"a": []}),
        json!({}),
    ];
    let mut rng = fastrand::Rng::with_seed(4);
    let server = Server::new();
    let mut successes = 0;
    for _ in 0..5000 {
        let mut body = json!({"metadata": {"name": "a"}});
        let value = rng.choice(&odd).unwrap().clone();
        match rng.u8(..4) {
            0 => body = value,
            1 => {
                body[rng
                    .choice(["metadata", "spec", "status", "kind", "deleteOptions"])
                    .unwrap()] = value
            }
            _ => body["metadata"][rng.choice(members).unwrap()] = value,
        }
        let method = rng
            .choice(["GET", "POST", "PUT", "PATCH", "DELETE", "TRACE"])
            .unwrap();
        let media = if method == "PATCH" {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let [path, param, value] =
            [&paths[..], &params, &values].map(|all| rng.choice(all).unwrap());
        let (code, _) = send(
            &server,
            method,
            &format!("{path}?{param}={value}"),
            media,
            body.to_string(),
        )
        .await;
        successes += usize::from(code < 300);
    }
    assert!(
        successes > 200,
        "only {successes} requests got past the first checks"
    );
}
