//! Real API servers, and Go programs as oracles, for the tests that `conformance/run` runs.
//!
//! A test that uses either is `#[ignore]`d, so that `cargo test` needs neither. Everything here
//! panics when it fails, as a test would. Only [`Follower`], [`client`] and testkit's launcher use the
//! code under test.
//!
//! ```no_run
//! use kinformer_conformance::{Cluster, Flavor};
//! use serde_json::json;
//!
//! # async fn test() {
//! let mut cluster = Cluster::start(Flavor::WatchList).await;
//! let maps = "/api/v1/namespaces/default/configmaps";
//! cluster.api().create(maps, &json!({"metadata": {"name": "a"}})).await;
//! // Point the code under test at `cluster.kubeconfig()`, then make its life hard.
//! cluster.expire_history(maps).await;
//! cluster.restart().await;
//! # }
//! ```

mod api;
mod cluster;
mod collection;
mod command;
mod dialogue;
mod etcd;
mod fault;
mod follower;
#[cfg(doctest)]
mod manual;
mod metrics;
mod nginx;
mod programs;
mod proxy;
mod replica;

pub use api::Api;
pub use cluster::{Cluster, Flavor};
pub use collection::{Collection, Versions};
pub use command::{Watch, program};
pub use dialogue::Dialogue;
pub use fault::Fault;
pub use follower::{Follower, client};
pub use kinformer_testkit::{EtcdBackup as Snapshot, Identity};
pub use metrics::Metrics;
pub use nginx::Nginx;
pub use programs::{go_command, kubectl, released_binary, released_example};
pub use proxy::Proxy;
pub use replica::Replica;
