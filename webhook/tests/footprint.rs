//! A review takes a small multiple of its size, and all bodies together keep to their budget.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use allocation_counter::{measure, opt_out};
use kinformer_testkit::until;
use kinformer_webhook::{Certificates, Conversions, Request, Verdict, Webhooks};
use rustls::{ClientConfig, RootCertStore};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, oneshot};
use tokio_rustls::TlsConnector;

const MIB: usize = 1 << 20;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Many {
    items: Vec<Item>,
    numbers: Vec<u8>,
    map: BTreeMap<u32, u8>,
}

#[derive(Deserialize, Serialize)]
struct Item {
    id: Option<u32>,
    a: u8,
}

fn change(many: &mut Many) {
    many.items.iter_mut().for_each(|item| item.a += 1);
    (many.numbers.iter_mut().chain(many.map.values_mut())).for_each(|number| *number += 1);
}

fn hooks() -> Webhooks {
    let steps = Conversions::new().step("v1", "v2", |mut many: Many| {
        change(&mut many);
        Ok(many)
    });
    Webhooks::new()
        .validate("/validate", async |_: Request<Many>| Ok(Verdict::allow()))
        .mutate("/mutate", async |many: &mut Many, _| {
            change(many);
            Ok(Verdict::allow())
        })
        .convert("/convert", steps)
}

fn review(path: &str, object: &Value, count: usize) -> String {
    let mut object = object.clone();
    json_patch::merge(
        &mut object,
        &json!({"apiVersion": "v1", "kind": "Many", "metadata": {}}),
    );
    let object = object.to_string();
    match path {
        "/convert" => format!(
            r#"{{"apiVersion":"apiextensions.k8s.io/v1","request":{{"uid":"u","desiredAPIVersion":"v2","objects":[{}]}}}}"#,
            vec![object; count].join(",")
        ),
        _ => format!(
            r#"{{"apiVersion":"admission.k8s.io/v1","request":{{"uid":"u","operation":"CREATE","object":{object}}}}}"#
        ),
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

struct Caller {
    address: std::net::SocketAddr,
    connector: TlsConnector,
}

impl Caller {
    async fn post(&self, path: &str, body: &str) -> String {
        let stream = TcpStream::connect(self.address).await.unwrap();
        let stream = self
            .connector
            .connect("localhost".try_into().unwrap(), stream);
        let mut stream = stream.await.unwrap();
        let head = format!(
            "POST {path} HTTP/1.1\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        // A refusal may come, and the connection end, before all is written.
        drop(stream.write_all((head + body).as_bytes()).await);
        drop(stream.flush().await);
        let mut answer = Vec::new();
        drop(stream.read_to_end(&mut answer).await);
        String::from_utf8(answer).unwrap()
    }
}

/// The most bytes that the server holds while `calls` runs on another thread.
fn peak(hooks: Webhooks, calls: impl AsyncFnOnce(Caller) + Send) -> usize {
    let (dir, runtime) = (tempfile::tempdir().unwrap(), runtime());
    let pair = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    std::fs::write(dir.path().join("tls.crt"), pair.cert.pem()).unwrap();
    std::fs::write(dir.path().join("tls.key"), pair.signing_key.serialize_pem()).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(pair.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "ring is our default provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots);
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let caller = Caller {
        address: listener.local_addr().unwrap(),
        connector: Arc::new(config.with_no_client_auth()).into(),
    };
    let (done, stop) = oneshot::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let _done = done;
            opt_out(|| self::runtime().block_on(calls(caller)));
        });
        let hooks = hooks.shutdown_delay(std::time::Duration::ZERO);
        let certificates = Certificates::in_folder(dir.path());
        let serve = hooks.serve(listener, certificates, async { drop(stop.await) });
        measure(|| runtime.block_on(serve).unwrap()).bytes_max as usize
    })
}

fn is_success(answer: &str) -> bool {
    answer.contains(r#""allowed":true"#) || answer.contains(r#""status":"Success""#)
}

#[test]
fn a_review_of_many_small_values_takes_a_small_multiple_of_its_size() {
    let list = |count: u32, item: fn(u32) -> Value| Value::from_iter((0..count).map(item));
    let map = Value::from_iter((0..125_000).map(|n| (n.to_string(), 1)));
    let mut worst = 0.0_f64;
    for (shape, object) in [
        (
            "objects",
            json!({"items": list(175_000, |_| json!({"a": 1}))}),
        ),
        (
            "hidden fields",
            json!({"items": list(58_000, |id| json!({"id": id, "a": 1, "x": 1}))}),
        ),
        ("numbers", json!({"numbers": list(700_000, |_| json!(1))})),
        ("keys", json!({"map": map})),
    ] {
        for path in ["/validate", "/mutate", "/convert"] {
            let body = review(path, &object, 1);
            let bytes = peak(hooks(), async |caller| {
                assert!(is_success(&caller.post(path, &body).await));
            });
            let multiple = bytes as f64 / body.len() as f64;
            println!("{shape}, {path}: {bytes} bytes, {multiple:.1} times the body");
            worst = worst.max(multiple);
        }
    }
    // This counts the handler's own value, and a buffer that doubles in both its sizes.
    assert!(worst < 16.0, "{worst}");
}

#[test]
fn a_list_larger_than_the_budget_is_converted_in_little_more_than_its_size() {
    let body = review("/convert", &json!({"pad": "x".repeat(10_000)}), 2000);
    let bytes = peak(hooks(), async |caller| {
        let calls = [(); 3].map(|()| caller.post("/convert", &body));
        for answer in futures_util::future::join_all(calls).await {
            assert!(is_success(&answer) && answer.len() > body.len());
        }
    });
    println!("three lists of {} bytes: {bytes} bytes", body.len());
    assert!(body.len() > 16 * MIB && bytes < body.len() + 4 * MIB);
}

#[test]
fn reviews_beyond_the_budget_wait_and_are_refused_only_when_their_time_is_up() {
    let (entered, gate) = (Arc::new(AtomicUsize::new(0)), Arc::new(Semaphore::new(0)));
    let shared = (Arc::clone(&entered), Arc::clone(&gate));
    let hooks = hooks().body_budget(MIB);
    let hooks = hooks.validate("/held", async move |_: Request<Many>| {
        shared.0.fetch_add(1, SeqCst);
        drop(shared.1.acquire().await);
        Ok(Verdict::allow())
    });
    let [small, medium] =
        [1, 400_000].map(|size| review("/", &json!({"pad": "x".repeat(size)}), 1));
    peak(hooks, async |caller| {
        let has_entered = async |count| {
            until("it is held", async || entered.load(SeqCst) >= count).await;
        };
        // Two fit the budget, and the third takes the turn.
        let held = futures_util::future::join_all((0..3).map(async |earlier| {
            has_entered(earlier).await;
            caller.post("/held", &medium).await
        }));
        let others = async {
            has_entered(3).await;
            assert!(is_success(&caller.post("/validate", &small).await));
            let refusal = caller.post("/held?timeout=1s", &medium).await;
            assert!(
                !is_success(&refusal) && entered.load(SeqCst) == 3,
                "{refusal}"
            );
            let (waited, ()) = tokio::join!(caller.post("/held", &medium), async { gate.close() });
            assert!(is_success(&waited));
        };
        let (answers, ()) = tokio::join!(held, others);
        assert!(answers.iter().all(|answer| is_success(answer)));
    });
}
