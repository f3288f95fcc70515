//! The etcd under an API server, and the ways in which its history can be lost.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use kinformer_testkit::conformance::{ControlPlane, ETCD_DATA};
use serde_json::json;
use tempfile::TempDir;

use crate::{Api, Metrics, Proxy};

/// A copy of everything that etcd held at one moment.
#[derive(Debug)]
pub struct Snapshot(TempDir);

#[derive(Debug)]
pub(crate) struct Etcd {
    /// The API server reaches etcd through this, so that a test can keep a write from it.
    proxy: Proxy,
    /// etcd's JSON gateway.
    gateway: Api,
}

impl Etcd {
    pub(crate) fn at(address: SocketAddr) -> Self {
        Self {
            proxy: Proxy::start(address),
            gateway: Api::plain(format!("http://{address}")),
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.proxy.address()
    }

    pub(crate) async fn metrics(&self) -> Metrics {
        Metrics::read(&self.gateway).await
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
}

impl Snapshot {
    /// Copies etcd's files while its process is paused. They are then as a crash would leave them,
    /// which etcd can recover from.
    pub(crate) fn of(plane: &ControlPlane) -> Self {
        let process = plane.etcd.as_ref().expect("etcd is running");
        let snapshot = Self(TempDir::new().expect("create a folder"));
        process.signal("STOP");
        copy_data(plane.dir(), snapshot.0.path());
        process.signal("CONT");
        snapshot
    }

    pub(crate) async fn restore(&self, plane: &mut ControlPlane) {
        plane.etcd = None;
        fs::remove_dir_all(plane.dir().join(ETCD_DATA)).expect("remove etcd's data");
        copy_data(self.0.path(), plane.dir());
        plane.start_etcd().await.expect("start etcd");
    }
}

fn copy_data(from: &Path, to: &Path) {
    let mut copy = Command::new("cp");
    let status = copy.arg("-Rp").arg(from.join(ETCD_DATA)).arg(to).status();
    assert!(status.expect("run cp").success(), "copy etcd's data");
}
