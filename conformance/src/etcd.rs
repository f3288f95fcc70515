//! The etcd under an API server, and the ways in which its history can be lost.

use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::{Api, Metrics, Proxy};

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
