//! What kube-apiserver really sends to webhooks, and what it makes of their answers.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use kinformer_conformance::{Api, Cluster, Flavor, kubectl};
use kinformer_testkit::until;
use kinformer_webhook::{BoxError, Certificates, Conversions, Request, Verdict, Webhooks};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

/// The types are as strict as the schema, and lack its `extra`.
#[derive(Deserialize, Serialize)]
struct Site<S> {
    metadata: Metadata,
    spec: S,
}

#[derive(Deserialize, Serialize)]
struct Metadata {
    name: String,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct V1 {
    host_port: String,
    replicas: u8,
    note: Option<String>,
    mirrors: Vec<Mirror>,
}

#[derive(Deserialize, Serialize)]
struct V2 {
    host: String,
    port: u16,
    size: u8,
    comment: Option<String>,
    mirrors: Vec<Mirror>,
}

#[derive(Deserialize, Serialize)]
struct Mirror {
    name: String,
    weight: u8,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Account {
    #[serde(default)]
    automount_service_account_token: bool,
}

fn up(Site { metadata, spec }: Site<V1>) -> Result<Site<V2>, BoxError> {
    let (host, port) = spec.host_port.split_once(':').ok_or("it has no port")?;
    let spec = V2 {
        host: host.into(),
        port: port.parse()?,
        size: spec.replicas,
        comment: spec.note,
        mirrors: spec.mirrors,
    };
    Ok(Site { metadata, spec })
}

fn down(Site { metadata, spec }: Site<V2>) -> Result<Site<V1>, BoxError> {
    let spec = V1 {
        host_port: format!("{}:{}", spec.host, spec.port),
        replicas: spec.size,
        note: spec.comment,
        mirrors: spec.mirrors,
    };
    Ok(Site { metadata, spec })
}

async fn validate(request: Request<Site<V1>>) -> Result<Verdict, BoxError> {
    let Some(options) = request
        .options::<Value>()?
        .filter(|_| request.object().is_none())
    else {
        return Ok(Verdict::allow());
    };
    let (kind, resource) = (&request.kind().kind, &request.resource().resource);
    let policy = &options["propagationPolicy"];
    Ok(Verdict::deny(format!(
        "{kind} {resource}/{} {policy}",
        request.name()
    )))
}

fn sites(version: &str) -> String {
    format!("/apis/example.com/{version}/namespaces/default/sites")
}

fn spec(version: &str, more: Value) -> Value {
    let mut spec = match version {
        "v1" => json!({"hostPort": "h:80", "replicas": 1}),
        _ => json!({"host": "h", "port": 80, "size": 1}),
    };
    spec["mirrors"] = json!([{"name": "a", "weight": 1}]);
    let members = spec.as_object_mut().unwrap();
    members.extend(more.as_object().unwrap().clone());
    members.retain(|_, member| !member.is_null());
    spec
}

fn site(version: &str, metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": format!("example.com/{version}"), "kind": "Site", "metadata": metadata, "spec": spec})
}

/// Returns the spec as it is afterwards.
async fn apply(api: &Api, manager: &str, site: Value) -> Value {
    let version = site["apiVersion"].as_str().unwrap().rsplit('/').next();
    let (collection, name) = (sites(version.unwrap()), &site["metadata"]["name"]);
    let path = format!("{collection}/{}", name.as_str().unwrap());
    let request = http::Request::patch(format!("{path}?fieldManager={manager}"))
        .header("content-type", "application/apply-patch+yaml")
        .body(site.to_string().into());
    let (head, body) = api.open(request.unwrap()).await.unwrap().into_parts();
    let body = http_body_util::BodyExt::collect(body).await.unwrap();
    assert!(head.status.is_success(), "{name}: {:?}", body.to_bytes());
    api.get(&path).await["spec"].take()
}

/// Serves the webhooks and defines the kind. Returns how the server calls a path.
async fn install(api: &Api, dir: &TempDir) -> impl Fn(&str) -> Value {
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(dir.path().join("tls.crt"), pair.cert.pem()).unwrap();
    fs::write(dir.path().join("tls.key"), pair.signing_key.serialize_pem()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, ca) = (
        listener.local_addr().unwrap(),
        BASE64_STANDARD.encode(pair.cert.pem()),
    );
    let caller =
        move |path: &str| json!({"url": format!("https://{address}/{path}"), "caBundle": ca});
    let steps = Conversions::new()
        .step("example.com/v1", "example.com/v2", up)
        .step("example.com/v2", "example.com/v1", down);
    let hooks = (Webhooks::new().convert("/convert", steps))
        .validate("/validate", validate)
        .mutate("/mutate", async |_: &mut Account, _| Ok(Verdict::allow()));
    let certificates = Certificates::in_folder(dir.path());
    tokio::spawn(hooks.serve(listener, certificates, std::future::pending()));

    let (text, number) = (json!({"type": "string"}), json!({"type": "integer"}));
    let object = |required: &[&str], properties| json!({"type": "object", "required": required, "properties": properties});
    let mirror = object(
        &["name", "weight"],
        json!({"name": text, "weight": number, "extra": text}),
    );
    let mirrors = json!({"type": "array", "items": mirror, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]});
    let v1 = json!({"hostPort": text, "replicas": number, "note": text, "mirrors": mirrors, "extra": text});
    let v2 = json!({"host": text, "port": number, "size": number, "comment": text, "mirrors": mirrors, "extra": text});
    let versions = [
        ("v1", object(&["hostPort", "replicas", "mirrors"], v1)),
        ("v2", object(&["host", "port", "size", "mirrors"], v2)),
    ];
    let versions = versions.map(|(name, spec)| {
        let schema = json!({"openAPIV3Schema": object(&["spec"], json!({"spec": spec}))});
        json!({"name": name, "served": true, "storage": name == "v1", "schema": schema})
    });
    let spec = json!({
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Site", "plural": "sites"}, "versions": versions,
        "conversion": {"strategy": "Webhook", "webhook": {"clientConfig": caller("convert"), "conversionReviewVersions": ["v1"]}},
    });
    api.create_crd(&json!({"metadata": {"name": "sites.example.com"}, "spec": spec}))
        .await;
    caller
}

async fn register(api: &Api, kind: &str, rule: Value, caller: Value) {
    let webhook = json!({"name": "a.example.com", "clientConfig": caller, "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"]});
    let collection = format!("/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations");
    api.create(
        &collection,
        &json!({"metadata": {"name": "a"}, "webhooks": [webhook]}),
    )
    .await;
}

/// What a dry run of `kubectl create` prints to stdout and to stderr.
async fn create(cluster: &Cluster, dir: &TempDir, object: &Value) -> [String; 2] {
    let file = dir.path().join("object.json");
    fs::write(&file, object.to_string()).unwrap();
    let mut command = tokio::process::Command::new(kubectl());
    command.arg("--kubeconfig").arg(cluster.kubeconfig());
    command.arg("--cache-dir").arg(dir.path());
    command.args([
        "create",
        "--validate=false",
        "--dry-run=server",
        "-ojson",
        "-f",
    ]);
    let output = command.arg(file).output().await.unwrap();
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn applies_across_versions_work_with_strict_types_and_remove_just_what_left_the_body() {
    let (cluster, dir) = (
        Cluster::start(Flavor::WatchList).await,
        tempfile::tempdir().unwrap(),
    );
    let api = cluster.api();
    drop(install(api, &dir).await);
    let extras = json!({"extra": "e", "mirrors": [{"name": "a", "weight": 1, "extra": "e"}]});
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    for (old, new, [note, comment], [replicas, size]) in [
        ("v1", "v2", ["note", "comment"], ["replicas", "size"]),
        ("v2", "v1", ["comment", "note"], ["size", "replicas"]),
    ] {
        // Each is what the first apply has besides, another writer's patch, and what the second
        // apply lacks and what it ends with.
        let cases = [
            // The server sends the object without its spec.
            (
                json!({}),
                json!({note: "n"}),
                label.clone(),
                json!({}),
                json!({}),
            ),
            // It sends the spec with one field, and no metadata.
            (
                json!({"x": "y"}),
                json!({}),
                json!({"spec": {note: "n"}}),
                json!({}),
                json!({comment: "n"}),
            ),
            // It sends one of the required fields.
            (
                json!({}),
                json!({note: "n"}),
                json!({"spec": {replicas: 3}}),
                json!({size: null}),
                json!({size: 3}),
            ),
            // It sends `null` for the list, and a field that the types lack.
            (
                json!({}),
                json!({}),
                json!({"spec": extras}),
                json!({}),
                extras.clone(),
            ),
        ];
        for (index, (labels, first, patch, second, expected)) in cases.into_iter().enumerate() {
            let mut metadata = json!({"name": format!("{old}-{index}")});
            if labels != json!({}) {
                metadata["labels"] = labels;
            }
            apply(api, "me", site(old, metadata.clone(), spec(old, first))).await;
            api.patch(&format!("{}/{old}-{index}", sites(old)), &patch)
                .await;
            let result = apply(api, "me", site(new, metadata, spec(new, second))).await;
            assert_eq!(result, spec(new, expected), "{old}-{index}");
        }

        // A field that leaves the body stays while another manager has applied it too.
        let named = |version, spec| site(version, json!({"name": format!("{old}-shared")}), spec);
        apply(api, "me", named(new, spec(new, json!({comment: "n"})))).await;
        apply(api, "other", named(old, json!({note: "n"}))).await;
        let result = apply(api, "me", named(new, spec(new, json!({})))).await;
        assert_eq!(result, spec(new, json!({comment: "n"})));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn a_validator_names_its_object_and_lets_a_deleted_one_go() {
    let (cluster, dir) = (
        Cluster::start(Flavor::WatchList).await,
        tempfile::tempdir().unwrap(),
    );
    let (api, collection) = (cluster.api(), sites("v1"));
    let caller = install(api, &dir).await;
    let unfit = |metadata| site("v1", metadata, spec("v1", json!({"replicas": 300})));
    let stuck = format!("{collection}/stuck");
    api.create(
        &collection,
        &unfit(json!({"name": "stuck", "finalizers": ["example.com/a"]})),
    )
    .await;
    api.delete(&stuck).await;
    api.create(
        &collection,
        &site("v1", json!({"name": "kept"}), spec("v1", json!({}))),
    )
    .await;

    let rule = json!({"apiGroups": ["example.com"], "apiVersions": ["v1"], "resources": ["sites"], "operations": ["*"]});
    register(api, "validating", rule, caller("validate")).await;
    let send = async |method, path: &str, body| api.send(method, path, Some(&body)).await.unwrap();
    let (dry_run, bad) = (
        format!("{collection}?dryRun=All"),
        unfit(json!({"name": "bad"})),
    );
    until("the validator is called", async || {
        send(Method::POST, &dry_run, bad.clone()).await.0 == 422
    })
    .await;

    let [_, printed] = create(&cluster, &dir, &bad).await;
    assert!(
        printed.starts_with(r#"The Site "bad" is invalid: spec.replicas: "#),
        "{printed}"
    );

    let more = json!({"metadata": {"finalizers": null}, "spec": {"note": "n"}});
    assert_eq!(send(Method::PATCH, &stuck, more).await.0, 422);
    api.patch(&stuck, &json!({"metadata": {"finalizers": null}}))
        .await;
    assert_eq!(api.send(Method::GET, &stuck, None).await.unwrap().0, 404);

    let options =
        json!({"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": "Orphan"});
    let (status, answer) = send(Method::DELETE, &collection, options).await;
    assert!(
        status == 403 && answer.contains(r#"Site sites/kept \"Orphan\""#),
        "{answer}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn a_mutator_that_cannot_assign_a_zero_warns_the_caller_and_writes_no_default() {
    let (cluster, dir) = (
        Cluster::start(Flavor::WatchList).await,
        tempfile::tempdir().unwrap(),
    );
    let api = cluster.api();
    let caller = install(api, &dir).await;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["serviceaccounts"], "operations": ["CREATE"]});
    register(api, "mutating", rule, caller("mutate")).await;
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a"}});
    let [created, warned] = until("the caller is warned", async || {
        let printed = create(&cluster, &dir, &account).await;
        printed[1].starts_with("Warning:").then_some(printed)
    })
    .await;
    assert!(
        warned.contains("cannot set automountServiceAccountToken"),
        "{warned}"
    );
    assert!(
        created.contains("ServiceAccount") && !created.contains("automount"),
        "{created}"
    );
}
