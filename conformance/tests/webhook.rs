//! kube-apiserver calls a manager's validating, mutating and conversion webhooks.

#[expect(dead_code, reason = "its main needs a pod")]
#[path = "../../controller/examples/website/validator.rs"]
mod validator;

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use kinformer::{Metrics, Object};
use kinformer_conformance::{Api, Cluster, Flavor, client};
use kinformer_controller::{Context, Controller, Manager, Next};
use kinformer_testkit::until;
use kinformer_webhook::{Certificates, Conversions, Monitor, Request, Verdict, Webhooks};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

const V1: &str = "/apis/example.com/v1/namespaces/default/websites";
const V2: &str = "/apis/example.com/v2/namespaces/default/websites";

type Authority = CertifiedIssuer<'static, KeyPair>;

/// The mutator knows nothing of a site but its mirrors, and of those not their `weight`.
#[derive(Deserialize, Serialize)]
struct Slim {
    spec: SlimSpec,
}

#[derive(Deserialize, Serialize)]
struct SlimSpec {
    #[serde(default)]
    mirrors: Vec<Mirror>,
}

#[derive(Deserialize, Serialize)]
struct Mirror {
    name: String,
    region: Option<String>,
}

fn hooks() -> Webhooks {
    let rename = |from: &'static str, to: &'static str| {
        move |mut site: Value| {
            let page = site["spec"]
                .as_object_mut()
                .and_then(|spec| spec.remove(from));
            site["spec"][to] = page.ok_or("it has no page")?;
            Ok(site)
        }
    };
    let conversions = Conversions::new()
        .step("example.com/v1", "example.com/v2", rename("html", "page"))
        .step("example.com/v2", "example.com/v1", rename("page", "html"));
    let default = async |site: &mut Slim, request: Request<Slim>| {
        let context = request.state::<Context>()?;
        let settings = context
            .get::<Settings>("default/settings")
            .await?
            .ok_or("there are no settings")?;
        let mirrors = &mut site.spec.mirrors;
        if !mirrors.iter().any(|mirror| mirror.name == "home") {
            mirrors.insert(
                0,
                Mirror {
                    name: "home".into(),
                    region: None,
                },
            );
        }
        mirrors
            .iter_mut()
            .for_each(|mirror| mirror.region = Some(settings.data.region.clone()));
        Ok(Verdict::allow())
    };
    (Webhooks::new().shutdown_delay(Duration::from_secs(3)))
        .validate("/validate", validator::validate)
        .mutate("/default", default)
        .convert("/convert", conversions)
        .validate("/broken", async |_: Request<Value>| panic!("on purpose"))
}

#[derive(Deserialize)]
struct Settings {
    data: Data,
}

#[derive(Deserialize)]
struct Data {
    region: String,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs conformance/run"]
async fn all_three_kinds_are_served_through_rotations_and_a_shutdown() {
    let (cluster, dir, ca) = (
        Cluster::start(Flavor::WatchList).await,
        tempfile::tempdir().unwrap(),
        authority(),
    );
    let (api, listener) = (
        cluster.api(),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let address = listener.local_addr().unwrap();
    publish(dir.path(), &ca, 2100);
    let settings = json!({"metadata": {"name": "settings"}, "data": {"region": "north"}});
    api.create("/api/v1/namespaces/default/configmaps", &settings)
        .await;
    define(api, &caller(&ca, address, "convert")).await;
    api.create(V1, &site("stored")).await;

    // Its cache is of v2, and the stored object is v1.
    let ((seen, mut pages), (stop, stopped)) =
        (mpsc::unbounded_channel(), oneshot::channel::<()>());
    let controller = Controller::new("pages", move |site: Object<Value>, _| {
        drop(seen.send(site["spec"]["page"].clone()));
        async { Ok(Next::Done) }
    });
    let hooks = hooks();
    let monitor = hooks.monitor();
    let manager = Manager::new(&client(&cluster.kubeconfig()), "test")
        .register::<Settings>("v1", "ConfigMap")
        .controller(controller.kind("example.com/v2", "Website"))
        .webhooks(
            listener,
            Certificates::in_folder(dir.path().join("..data")),
            hooks,
        );
    let run = tokio::spawn(manager.run_until(async { drop(stopped.await) }));
    assert_eq!(pages.recv().await.unwrap(), "hello");

    register(
        api,
        "Mutating",
        "default",
        "websites",
        "Fail",
        caller(&ca, address, "default"),
    )
    .await;
    register(
        api,
        "Validating",
        "validate",
        "websites",
        "Fail",
        caller(&ca, address, "validate"),
    )
    .await;
    let is_denied = async || {
        dry_run(api, V1, &site("a.b"))
            .await
            .1
            .contains("metadata.name: its Service's name")
    };
    until("the validator is called", is_denied).await;
    until("the mutator is called", async || {
        dry_run(api, V1, &site("a")).await.1.contains("home")
    })
    .await;

    let is_loading = AtomicBool::new(true);
    let load = async |worker: usize| {
        let mut count = 0;
        while is_loading.load(Ordering::Relaxed) {
            count += 1;
            let name = format!("site-{worker}-{count}");
            let created = api.create(V1, &site(&name)).await;
            let mirrors = json!([{"name": "home", "region": "north"}, {"name": "a", "region": "north", "weight": 2}]);
            assert_eq!(created["spec"]["mirrors"], mirrors);
            assert_eq!(
                api.get(&format!("{V2}/{name}")).await["spec"]["page"],
                "hello"
            );
        }
        count
    };
    let upset = async {
        for year in 2101..2104 {
            let before = metric(&monitor, "webhook_certificate_expiry_timestamp_seconds");
            publish(dir.path(), &ca, year);
            until("the certificate is reloaded", async || {
                metric(&monitor, "webhook_certificate_expiry_timestamp_seconds") > before
            })
            .await;
        }
        failure_policy_decides_after_a_panic(api, caller(&ca, address, "broken")).await;
        // From now on each request gets a new connection, and so meets the last certificate.
        drop(stop);
        until("it is not ready", async || !monitor.is_ready()).await;
        sleep(Duration::from_secs(1)).await;
        is_loading.store(false, Ordering::Relaxed);
    };
    let (counts, ()) = tokio::join!(futures_util::future::join_all((0..4).map(load)), upset);
    println!(
        "{} sites were created and converted",
        counts.iter().sum::<usize>()
    );
    assert!(counts.iter().all(|count| *count > 3));
    assert_eq!(
        metric(&monitor, "certwatcher_read_certificate_errors_total"),
        0.0
    );
    run.await.unwrap().unwrap();
}

async fn failure_policy_decides_after_a_panic(api: &Api, caller: Value) {
    let (secrets, secret) = (
        "/api/v1/namespaces/default/secrets",
        json!({"metadata": {"name": "a"}}),
    );
    let path = register(api, "Validating", "broken", "secrets", "Fail", caller).await;
    until("the panic is reported", async || {
        dry_run(api, secrets, &secret)
            .await
            .1
            .contains("the handler has panicked")
    })
    .await;
    let mut webhooks = api.get(&path).await["webhooks"].take();
    webhooks[0]["failurePolicy"] = "Ignore".into();
    api.patch(&path, &json!({"webhooks": webhooks})).await;
    until("the panic is ignored", async || {
        dry_run(api, secrets, &secret).await.0 == 201
    })
    .await;
}

fn site(name: &str) -> Value {
    let spec = json!({"html": "hello", "replicas": 2, "mirrors": [{"name": "a", "weight": 2}]});
    json!({"apiVersion": "example.com/v1", "kind": "Website", "metadata": {"name": name}, "spec": spec})
}

async fn dry_run(api: &Api, collection: &str, object: &Value) -> (u16, String) {
    api.send(
        Method::POST,
        &format!("{collection}?dryRun=All"),
        Some(object),
    )
    .await
    .unwrap()
}

async fn define(api: &Api, caller: &Value) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}});
    let versions = ["v1", "v2"].map(
        |name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema}),
    );
    let spec = json!({
        "group": "example.com", "scope": "Namespaced", "names": {"kind": "Website", "plural": "websites"}, "versions": versions,
        "conversion": {"strategy": "Webhook", "webhook": {"clientConfig": caller, "conversionReviewVersions": ["v1"]}},
    });
    api.create_crd(&json!({"metadata": {"name": "websites.example.com"}, "spec": spec}))
        .await;
}

/// Returns the path of the configuration.
async fn register(
    api: &Api,
    kind: &str,
    name: &str,
    resource: &str,
    policy: &str,
    caller: Value,
) -> String {
    let collection = format!(
        "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations",
        kind.to_lowercase()
    );
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE", "UPDATE"]});
    let webhook = json!({
        "name": format!("{name}.example.com"), "clientConfig": caller, "rules": [rule], "failurePolicy": policy,
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    api.create(
        &collection,
        &json!({"metadata": {"name": name}, "webhooks": [webhook]}),
    )
    .await;
    format!("{collection}/{name}")
}

fn caller(ca: &Authority, address: SocketAddr, path: &str) -> Value {
    json!({"url": format!("https://{address}/{path}"), "caBundle": BASE64_STANDARD.encode(ca.pem())})
}

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "webhook CA");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Swaps a symlink, as a Secret volume does.
fn publish(dir: &Path, ca: &Authority, year: i32) {
    let (mut params, key) = (
        CertificateParams::new(["127.0.0.1".into()]).unwrap(),
        KeyPair::generate().unwrap(),
    );
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    let folder = dir.join(year.to_string());
    fs::create_dir(&folder).unwrap();
    fs::write(
        folder.join("tls.crt"),
        params.signed_by(&key, ca).unwrap().pem(),
    )
    .unwrap();
    fs::write(folder.join("tls.key"), key.serialize_pem()).unwrap();
    std::os::unix::fs::symlink(folder, dir.join("next")).unwrap();
    fs::rename(dir.join("next"), dir.join("..data")).unwrap();
}

fn metric(monitor: &Monitor, name: &str) -> f64 {
    let mut metrics = Metrics::new();
    monitor.export(&mut metrics);
    metrics
        .to_string()
        .lines()
        .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
        .unwrap()
}
