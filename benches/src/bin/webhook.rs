//! Sends the same reviews to a pod mutator on kinformer and to one on controller-runtime.

use std::fs;
use std::net::TcpListener;
use std::num::NonZero;
use std::process::Command;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use clap::Parser;
use futures_util::future::try_join_all;
use kinformer::Client;
use kinformer::client::Config;
use kinformer_benches::Result;
use kinformer_benches::markdown::{figure, table};
use kinformer_benches::process::{Process, go_command, rust_command};
use serde_json::{Value, json};

const CONNECTIONS: u32 = 4;

/// Compares the CPU and the latency of a mutator that labels a pod and rewrites its images.
///
/// Each server gets the create of a pod with a service mesh's sidecar, over TLS and HTTP/1.1, on four
/// connections that each send the next review as soon as the last is answered.
#[derive(Debug, Parser)]
#[command(bin_name = "benches/webhook")]
struct Options {
    /// How many reviews each server gets, after a tenth as many to warm it up
    #[arg(long, value_name = "N", default_value = "10000")]
    reviews: NonZero<u32>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let each = Options::parse().reviews.get().div_ceil(CONNECTIONS);
    let (dir, pair) = (
        tempfile::tempdir()?,
        rcgen::generate_simple_self_signed(["127.0.0.1".into()])?,
    );
    fs::write(dir.path().join("tls.crt"), pair.cert.pem())?;
    fs::write(dir.path().join("tls.key"), pair.signing_key.serialize_pem())?;
    let mut pod: Value =
        serde_json::from_str(include_str!("../../../watch/tests/fixtures/pod-mesh.json"))?;
    pod["status"] = json!({});
    let request = json!({"uid": "u", "operation": "CREATE", "kind": {"version": "v1", "kind": "Pod"}, "object": pod});
    let review = Bytes::from(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
            .to_string(),
    );

    let (ours, mut rows, mut results) =
        (rust_command("webhook-kinformer")?, Vec::new(), Vec::new());
    for (name, program, form) in [
        ("controller-runtime", &go_command("podmutator")?, None),
        ("kinformer, whole Pod", &ours, Some("whole")),
        ("kinformer, slim", &ours, Some("slim")),
    ] {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut server = Process::spawn_unattended(
            name,
            Command::new(program)
                .arg(port.to_string())
                .arg(dir.path())
                .args(form),
        )?;
        let client =
            Client::new(Config::new(format!("https://127.0.0.1:{port}")).ca_pem(pair.cert.pem()))?;
        let answer = loop {
            match send(&client, &review).await {
                Ok(answer) => break answer,
                Err(_) => server.check_running()?,
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        };
        results.push(patched(&pod, &answer)?);

        load(&client, &review, each / 10).await?;
        let before = server.settled_cpu()?;
        let times = load(&client, &review, each).await?;
        let cpu = (server.settled_cpu()? - before) * 1e6 / times.len() as f64;
        let percentile = |p: usize| times[times.len() * p / 100].as_secs_f64() * 1e6;
        let figures = [cpu, percentile(50), percentile(99), server.rss_mb()?].map(figure);
        rows.push([name.to_owned()].into_iter().chain(figures).collect());
    }
    if results
        .iter()
        .any(|result| *result == pod || *result != results[0])
    {
        return Err("the servers' patches do not all make the same change".into());
    }
    println!("Each review has {} bytes.\n", review.len());
    print!(
        "{}",
        table(
            &["Server", "CPU µs per review", "p50 µs", "p99 µs", "RSS MB"],
            rows
        )
    );
    Ok(())
}

/// The time that each review took, shortest first.
async fn load(client: &Client, review: &Bytes, each: u32) -> Result<Vec<Duration>> {
    let connection = async |_| -> Result<Vec<Duration>> {
        let mut times = Vec::new();
        for _ in 0..each {
            let started = Instant::now();
            send(client, review).await?;
            times.push(started.elapsed());
        }
        Ok(times)
    };
    let mut times = try_join_all((0..CONNECTIONS).map(connection))
        .await?
        .concat();
    times.sort();
    Ok(times)
}

async fn send(client: &Client, review: &Bytes) -> Result<Vec<u8>> {
    let request = http::Request::post("/mutate")
        .header("content-type", "application/json")
        .body(review.clone())?;
    Ok(client
        .send(request)
        .await?
        .into_body()
        .read_to_end(1 << 20)
        .await?)
}

fn patched(pod: &Value, answer: &[u8]) -> Result<Value> {
    let (answer, mut pod) = (serde_json::from_slice::<Value>(answer)?, pod.clone());
    let patch = BASE64_STANDARD.decode(
        answer["response"]["patch"]
            .as_str()
            .ok_or("the answer has no patch")?,
    )?;
    json_patch::patch(
        &mut pod,
        &serde_json::from_slice::<json_patch::Patch>(&patch)?,
    )?;
    Ok(pod)
}
