//! The server of `benches/compare` sends as many bytes as kube-apiserver 1.37, given the same pods.
//! `--nocapture` shows the figures of each.

use std::fs;
use std::io::{self, BufRead, BufReader, Lines, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kinformer_conformance::{Cluster, Flavor, go_command};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::client::{Client, after};
use crate::target::WATCH_LIST;

const PODS: &str = "/api/v1/pods";
const POD_COUNT: usize = 200;

#[test]
#[ignore = "needs conformance/run"]
fn the_replay_server_compresses_as_a_real_one_does() {
    let runtime = Runtime::new().unwrap();
    let cluster = runtime.block_on(Cluster::start(Flavor::Sharded));
    Replay::start(&cluster.kubeconfig(), &["-real"]).obey("load");
    let bearer = format!("Bearer {}", cluster.admin_token());
    let real = Client::new(cluster.url(), cluster.ca_pem()).with("authorization", &bearer);

    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = folder.path().join("kubeconfig");
    let mut replay = Replay::start(&kubeconfig, &["-events=1"]);
    let replayed = connect(&kubeconfig);

    // Pods differ in size, so both servers must change the same one.
    replay.obey("play 0");
    let pod = newest_pod(&runtime.block_on(replayed.get(PODS)).expect(200));
    for media_type in ["application/json", "application/vnd.kubernetes.protobuf"] {
        let patch = json!({"metadata": {"annotations": {"changed-for": media_type}}});
        let real = observe(&runtime, &real, media_type, || {
            runtime.block_on(cluster.api().patch(&pod, &patch));
        });
        replay.obey("reset");
        let replayed = observe(&runtime, &replayed, media_type, || replay.obey("play 0"));

        println!("{media_type}\n  real:   {real:?}\n  replay: {replayed:?}");
        assert_eq!(replayed.gzipped, real.gzipped);
        let assert_near = |size: fn(&Observed) -> usize, tolerance: f64| {
            let (ours, theirs) = (size(&replayed), size(&real));
            let error = ours.abs_diff(theirs) as f64 / theirs as f64;
            assert!(error < tolerance, "{ours} bytes, and really {theirs}");
        };
        // A real server writes its own `managedFields`.
        assert_near(|observed| observed.initial.inflated, 0.15);
        assert_near(|observed| observed.event.inflated, 0.15);
        assert_near(|observed| observed.event.sent, 0.15);
        // It also ends a member whenever its queue is empty, which a busy machine makes frequent.
        assert_near(|observed| observed.initial.sent, 0.4);
    }
}

/// The path of the pod that changed last.
fn newest_pod(list: &Value) -> String {
    let text = |pod: &Value, key: &str| pod["metadata"][key].as_str().unwrap().to_owned();
    let pods = list["items"].as_array().unwrap().iter();
    let newest = pods.max_by_key(|pod| text(pod, "resourceVersion").parse::<u64>().unwrap());
    let [namespace, name] = ["namespace", "name"].map(|key| text(newest.unwrap(), key));
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

#[derive(Debug)]
struct Observed {
    /// A watch-list, a plain watch, a long list and a short one.
    gzipped: [bool; 4],
    initial: Members,
    /// A change that comes alone, after the initial events.
    event: Members,
}

/// Some gzip members, and their size in bytes.
#[derive(Debug, Default)]
struct Members {
    count: usize,
    inflated: usize,
    sent: usize,
}

fn observe(
    runtime: &Runtime,
    server: &Client,
    media_type: &str,
    change: impl FnOnce(),
) -> Observed {
    let now = after(
        &runtime
            .block_on(server.get(&format!("{PODS}?limit=1")))
            .expect(200),
    );
    let client = server
        .with("accept", media_type)
        .with("accept-encoding", "gzip");
    let queries = [
        &format!("watch=1&{WATCH_LIST}"),
        &format!("watch=1&allowWatchBookmarks=true&{now}"),
        "",
        "limit=1",
    ];
    let responses = queries.map(|query| {
        runtime.block_on(client.open("GET", &format!("{PODS}?{query}"), Bytes::new()))
    });
    let gzipped = responses.each_ref().map(|response| {
        assert_eq!(response.status(), 200);
        response
            .headers()
            .get("content-encoding")
            .is_some_and(|value| value == "gzip")
    });

    let [watch_list, ..] = responses;
    let mut body = Body {
        runtime,
        frames: watch_list.into_body(),
        unread: Bytes::new(),
        consumed: 0,
    };
    let initial = body.members_until("k8s.io/initial-events-end");
    change();
    let event = body.members_until("MODIFIED");
    Observed {
        gzipped,
        initial,
        event,
    }
}

/// A response's body as it was sent.
struct Body<'a> {
    runtime: &'a Runtime,
    frames: Incoming,
    unread: Bytes,
    consumed: usize,
}

impl Body<'_> {
    /// Reads to the end of the member that has this text. A server that left it open would time out.
    fn members_until(&mut self, text: &str) -> Members {
        let (start, mut members) = (self.consumed, Members::default());
        loop {
            let mut inflated = Vec::new();
            GzDecoder::new(&mut *self)
                .read_to_end(&mut inflated)
                .unwrap();
            members.count += 1;
            members.inflated += inflated.len();
            if String::from_utf8_lossy(&inflated).contains(text) {
                members.sent = self.consumed - start;
                return members;
            }
        }
    }
}

impl BufRead for Body<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.unread.is_empty() {
            let next =
                async { tokio::time::timeout(Duration::from_secs(50), self.frames.frame()).await };
            let frame = self.runtime.block_on(next)?.expect("the watch goes on");
            self.unread = frame.unwrap().into_data().unwrap();
        }
        Ok(&self.unread)
    }

    fn consume(&mut self, count: usize) {
        self.unread.advance(count);
        self.consumed += count;
    }
}

impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = Read::read(&mut self.fill_buf()?, buffer)?;
        self.consume(count);
        Ok(count)
    }
}

/// A running `cmd/replay`.
struct Replay(Child, Lines<BufReader<ChildStdout>>);

impl Replay {
    fn start(kubeconfig: &Path, flags: &[&str]) -> Self {
        let mut child = Command::new(go_command("replay"))
            .arg(concat!(
                "-shapes=",
                env!("CARGO_MANIFEST_DIR"),
                "/../benches/pods"
            ))
            .args([
                &format!("-pods={POD_COUNT}"),
                "-pods-per-owner=10",
                "-kubeconfig",
            ])
            .arg(kubeconfig)
            .args(flags)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
        answers.next().expect("it gets ready").unwrap();
        Self(child, answers)
    }

    fn obey(&mut self, command: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{command}").unwrap();
        self.1.next().expect("it answers").unwrap();
    }
}

impl Drop for Replay {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.0.wait();
    }
}

fn connect(kubeconfig: &Path) -> Client {
    let config: Value = serde_saphyr::from_str(&fs::read_to_string(kubeconfig).unwrap()).unwrap();
    let field = |name| config["clusters"][0]["cluster"][name].as_str().unwrap();
    let ca = BASE64_STANDARD
        .decode(field("certificate-authority-data"))
        .unwrap();
    Client::new(field("server").into(), str::from_utf8(&ca).unwrap())
}
