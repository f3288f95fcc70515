//! The server, over TLS on loopback: bad input, certificates, and its end.
#![cfg(unix)]

use std::fs;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use kinformer_testkit::until;
use kinformer_webhook::Scrape;
use kinformer_webhook::{Certificates, Monitor};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::*;

struct Scene {
    ca: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
    address: SocketAddr,
    monitor: Monitor,
    /// Lets a request to `/slow` finish.
    release: Arc<Notify>,
    stop: Option<oneshot::Sender<()>>,
    server: JoinHandle<Result<(), BoxError>>,
}

impl Scene {
    /// It has no certificate yet.
    async fn start(wants_client: bool) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "CA");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("ca.crt"), ca.pem()).unwrap();
        let mut certificates = Certificates::in_folder(dir.path().join("..data"));
        if wants_client {
            certificates = certificates.require_client_ca(dir.path().join("ca.crt"));
        }
        let release = Arc::new(Notify::new());
        let hooks = (Webhooks::new()
            .with_state(Arc::clone(&release))
            .shutdown_delay(Duration::from_secs(3600))
            .max_connections(8))
        .validate("/", async |request: Request<Value>| {
            let length = request.object().and_then(|object| object["deny"].as_u64());
            Ok(length.map_or_else(Verdict::allow, |length| {
                Verdict::deny("x".repeat(length as usize))
            }))
        })
        .validate("/slow", async |request: Request<Value>| {
            request.state::<Arc<Notify>>()?.notified().await;
            Ok(Verdict::allow())
        });
        let (listener, (stop, stopped)) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            oneshot::channel(),
        );
        let (address, monitor) = (listener.local_addr().unwrap(), hooks.monitor());
        let server =
            tokio::spawn(hooks.serve(listener, certificates, async { drop(stopped.await) }));
        Self {
            ca,
            dir,
            address,
            monitor,
            release,
            stop: Some(stop),
            server,
        }
    }

    async fn ready(wants_client: bool) -> Self {
        let scene = Self::start(wants_client).await;
        scene.publish(2100, true);
        until("it is ready", async || scene.monitor.is_ready()).await;
        scene
    }

    fn issue(&self, year: i32) -> (rcgen::Certificate, KeyPair) {
        let (mut params, key) = (
            CertificateParams::new(["localhost".into()]).unwrap(),
            KeyPair::generate().unwrap(),
        );
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        (params.signed_by(&key, &self.ca).unwrap(), key)
    }

    /// Swaps a symlink, as a Secret volume does.
    fn publish(&self, year: i32, is_pair: bool) {
        let ((certificate, key), folder) =
            (self.issue(year), self.dir.path().join(year.to_string()));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("tls.crt"), certificate.pem()).unwrap();
        fs::write(
            folder.join("tls.key"),
            if is_pair { key } else { self.issue(year).1 }.serialize_pem(),
        )
        .unwrap();
        std::os::unix::fs::symlink(folder, self.dir.path().join("next")).unwrap();
        fs::rename(self.dir.path().join("next"), self.dir.path().join("..data")).unwrap();
    }

    async fn connect(&self, shows_certificate: bool) -> std::io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.ca.der().clone()).unwrap();
        #[allow(deprecated, reason = "ring is our default provider")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match shows_certificate.then(|| self.issue(2100)) {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => builder
                .with_client_auth_cert(
                    vec![certificate.into()],
                    PrivatePkcs8KeyDer::from(key).into(),
                )
                .unwrap(),
        };
        TlsConnector::from(Arc::new(config))
            .connect(
                "localhost".try_into().unwrap(),
                TcpStream::connect(self.address).await?,
            )
            .await
    }

    async fn send(&self, request: &str) -> String {
        exchange(&mut self.connect(false).await.unwrap(), request).await
    }

    fn metric(&self, name: &str) -> f64 {
        let mut metrics = Scrape::new();
        self.monitor.export(&mut metrics);
        let value = metrics
            .to_string()
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_default()
    }
}

fn post(path: &str) -> String {
    let body = review(json!({}));
    format!(
        "POST {path} HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

async fn exchange(stream: &mut TlsStream<TcpStream>, request: &str) -> String {
    drop(stream.write_all(request.as_bytes()).await);
    answer(stream).await
}

/// Every body ends with a brace or a line break.
async fn answer(stream: &mut TlsStream<TcpStream>) -> String {
    let mut text = Vec::new();
    while !(text.ends_with(b"}") || text.ends_with(b"\n") && !text.ends_with(b"\r\n"))
        && stream.read_buf(&mut text).await.is_ok_and(|n| n > 0)
    {}
    String::from_utf8(text).unwrap()
}

async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

const SLOW: &str = r#"controller_runtime_webhook_requests_in_flight{webhook="/slow"}"#;

#[tokio::test]
async fn bad_input_gets_a_status_and_a_reason() {
    let (scene, good) = (Scene::ready(false).await, post("/"));
    let head = "POST / HTTP/1.1\r\nContent-Type: application/json\r\n";
    for (request, status, reason) in [
        (good.clone(), "200", r#""allowed":true"#),
        (post("/other"), "404", r#"only at ["/", "/slow"]"#),
        (good.replacen("POST", "PUT", 1), "405", "by POST"),
        (good.replacen("json", "yaml", 1), "415", "application/json"),
        (good.replacen('{', "[", 1), "400", "no review"),
        (
            format!("{head}Content-Length: 8000000\r\n\r\n"),
            "413",
            "7 MiB",
        ),
        (
            format!(
                "{head}Transfer-Encoding: chunked\r\n\r\n700001\r\n{}",
                " ".repeat(0x700001)
            ),
            "413",
            "7 MiB",
        ),
    ] {
        let answer = scene.send(&request).await;
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(reason),
            "{answer}"
        );
    }
    assert_eq!(
        scene.metric(r#"controller_runtime_webhook_requests_total{webhook="/",code="413"}"#),
        2.0
    );
    assert_eq!(
        scene.metric(r#"controller_runtime_webhook_latency_seconds_count{webhook="/"}"#),
        6.0
    );
}

#[tokio::test]
async fn a_slow_client_and_a_slow_handler_fail_alone() {
    let (scene, whole) = (Scene::ready(false).await, post("/slow?timeout=5s"));
    for (request, seconds, expected) in [(&whole[..whole.len() - 1], 11, "408"), (&whole, 5, "504")]
    {
        let mut stream = scene.connect(false).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        until("the request is in flight", async || {
            scene.metric(SLOW) == 1.0
        })
        .await;
        assert!(scene.send(&post("/")).await.contains("200 OK"));
        skip(seconds).await;
        assert!(answer(&mut stream).await.contains(expected));
    }
}

#[tokio::test]
async fn one_connection_too_many_is_told_so() {
    let scene = Scene::ready(false).await;
    let mut idle = Vec::new();
    while idle.len() < 8 {
        idle.push(scene.connect(false).await.unwrap());
    }
    assert!(
        scene
            .send(&post("/"))
            .await
            .contains("too many connections")
    );
    assert!(exchange(&mut idle[0], &post("/")).await.contains("200 OK"));
}

#[tokio::test]
async fn a_new_certificate_is_used_and_a_bad_one_is_counted() {
    let scene = Scene::start(false).await;
    let errors = || scene.metric("certwatcher_read_certificate_errors_total");
    let expiry = || scene.metric("webhook_certificate_expiry_timestamp_seconds");
    until("the error is counted", async || errors() > 0.0).await;
    assert!(!scene.monitor.is_ready());
    scene.publish(2100, true);
    until("it is ready", async || scene.monitor.is_ready()).await;
    let served = async || {
        scene
            .connect(false)
            .await
            .unwrap()
            .get_ref()
            .1
            .peer_certificates()
            .unwrap()
            .to_vec()
    };
    let first = served().await;

    for (year, is_pair) in [(2101, false), (2001, true)] {
        scene.publish(year, is_pair);
        let before = errors();
        until("the error is counted", async || errors() > before + 1.0).await;
        assert_eq!((served().await, expiry()), (first.clone(), 4_102_444_800.0));
    }
    scene.publish(2102, true);
    until("the certificate is reloaded", async || {
        expiry() > 4_102_444_800.0
    })
    .await;
    assert_ne!(served().await, first);
}

#[tokio::test]
async fn a_client_certificate_can_be_required() {
    let scene = Scene::ready(true).await;
    assert_eq!(scene.send(&post("/")).await, "");
    assert!(
        exchange(&mut scene.connect(true).await.unwrap(), &post("/"))
            .await
            .contains("200 OK")
    );
}

#[tokio::test]
async fn stopping_turns_unready_serves_on_and_finishes_what_is_in_flight() {
    let mut scene = Scene::ready(false).await;
    let mut kept = scene.connect(false).await.unwrap();
    assert!(
        !exchange(&mut kept, &post("/"))
            .await
            .contains("connection: close")
    );
    scene.stop = None;
    until("it is not ready", async || !scene.monitor.is_ready()).await;
    let last = exchange(&mut kept, &post("/")).await;
    assert!(
        last.contains("200 OK") && last.contains("connection: close"),
        "{last}"
    );

    skip(3590).await;
    let mut late = scene.connect(false).await.unwrap();
    late.write_all(post("/slow").as_bytes()).await.unwrap();
    until("the request is in flight", async || {
        scene.metric(SLOW) == 1.0
    })
    .await;
    skip(11).await;
    until("it stops listening", async || {
        std::net::TcpStream::connect(scene.address).is_err()
    })
    .await;
    assert!(!scene.server.is_finished());
    scene.release.notify_one();
    assert!(answer(&mut late).await.contains("200 OK"));
    scene.server.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_caller_that_does_not_read_its_answer_is_cut_off() {
    const LENGTH: usize = 32 << 20;
    let (scene, body) = (
        Scene::ready(false).await,
        review(json!({"object": {"deny": LENGTH}})),
    );
    let head = "POST / HTTP/1.1\r\nContent-Type: application/json\r\nConnection: close\r\n";
    let request = format!("{head}Content-Length: {}\r\n\r\n{body}", body.len());
    let (mut stream, mut text) = (scene.connect(false).await.unwrap(), Vec::new());
    stream.write_all(request.as_bytes()).await.unwrap();
    stream.read_buf(&mut text).await.unwrap();
    // The socket's buffers take some of it first, which starts the timeout anew. A failed write shows
    // that the server has closed the connection, without reading any more of the answer.
    until("the server hangs up", async || {
        skip(11).await;
        stream.write_all(b" ").await.is_err() || stream.flush().await.is_err()
    })
    .await;
    drop(stream.read_to_end(&mut text).await);
    assert!(
        text.starts_with(b"HTTP/1.1 200") && text.len() < LENGTH,
        "{}",
        text.len()
    );
}

#[tokio::test]
async fn a_connection_that_was_opened_just_before_the_end_gets_its_answer() {
    let mut scene = Scene::ready(false).await;
    drop(scene.stop.take());
    until("it is not ready", async || !scene.monitor.is_ready()).await;
    skip(3595).await;
    let mut stream = scene.connect(false).await.unwrap();
    tokio::task::yield_now().await;
    skip(5).await;
    while TcpStream::connect(scene.address).await.is_ok() {}
    tokio::time::pause();
    tokio::time::advance(Duration::from_millis(50)).await;
    tokio::time::resume();
    let answer = exchange(&mut stream, &post("/")).await;
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}
