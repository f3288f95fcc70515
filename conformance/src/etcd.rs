//! The etcd under an API server, and the ways in which its history can be lost.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tempfile::TempDir;

use crate::process::{Port, Process};
use crate::{Api, Proxy};

/// A copy of everything that etcd held at one moment.
#[derive(Debug)]
pub struct Snapshot(TempDir);

#[derive(Debug)]
pub(crate) struct Etcd {
    process: Option<Process>,
    program: PathBuf,
    dir: PathBuf,
    client_port: Port,
    peer_port: Port,
    /// The API server connects through this, so that it can be made to miss something.
    proxy: Proxy,
    /// etcd's JSON gateway.
    gateway: Api,
}

/// The data folder, within the cluster's or a snapshot's folder.
const DATA: &str = "etcd";

impl Etcd {
    pub(crate) async fn start(program: PathBuf, dir: &Path) -> Self {
        let client_port = Port::reserve();
        let mut etcd = Self {
            process: None,
            program,
            dir: dir.to_owned(),
            proxy: Proxy::start(client_port.address()),
            gateway: Api::plain(format!("http://{}", client_port.address())),
            client_port,
            peer_port: Port::reserve(),
        };
        etcd.spawn().await;
        etcd
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.proxy.address())
    }

    /// Compacts away a revision that the API server never saw, which breaks all its watches.
    pub(crate) async fn compact_unseen(&self) {
        self.proxy.stall();
        self.proxy.cut();
        let put = json!({"key": BASE64_STANDARD.encode("/unseen")});
        self.gateway.create("/v3/kv/put", &put).await;
        let written = self.gateway.create("/v3/kv/put", &put).await;
        let compact = json!({"revision": written["header"]["revision"]});
        self.gateway.create("/v3/kv/compaction", &compact).await;
        self.proxy.resume();
    }

    /// The files of a stopped process are what a crash would leave, and etcd recovers from those.
    pub(crate) fn snapshot(&self) -> Snapshot {
        let process = self.process.as_ref().expect("etcd is running");
        let snapshot = Snapshot(TempDir::new().expect("create a folder"));
        process.signal("STOP");
        copy_data(&self.dir, snapshot.0.path());
        process.signal("CONT");
        snapshot
    }

    pub(crate) async fn restore(&mut self, snapshot: &Snapshot) {
        self.process = None;
        fs::remove_dir_all(self.dir.join(DATA)).expect("remove etcd's data");
        copy_data(snapshot.0.path(), &self.dir);
        self.spawn().await;
    }

    async fn spawn(&mut self) {
        let (client, peer) = (self.client_port.address(), self.peer_port.address());
        let args = [
            format!("--data-dir={DATA}"),
            format!("--listen-client-urls=http://{client}"),
            format!("--advertise-client-urls=http://{client}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--initial-advertise-peer-urls=http://{peer}"),
            format!("--initial-cluster=default=http://{peer}"),
        ];
        let mut process = Process::spawn(&self.program, &args, &self.dir, "etcd.log");
        process.wait_until(|| self.gateway.serves("/health")).await;
        self.process = Some(process);
    }
}

fn copy_data(from: &Path, to: &Path) {
    let mut copy = Command::new("cp");
    let status = copy.arg("-Rp").arg(from.join(DATA)).arg(to).status();
    assert!(status.expect("run cp").success(), "copy etcd's data");
}
