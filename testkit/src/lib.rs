//! An in-process Kubernetes API server with faults, for tests.
//!
//! A [`Server`] lists, watches and writes as kube-apiserver does. [`Server::start`] serves it
//! over HTTP on loopback, for any client. [`Server::new`] and [`Server::handle`] need no socket,
//! and give the same bytes on every run under tokio's paused clock. Either way, a test reads and
//! writes objects directly, injects [`Fault`]s, and looks at the [`Request`]s that came.
//!
//! ```
//! use bytes::Bytes;
//! use kinformer_testkit::{Fault, Server, Verb};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Server::new();
//! server.create("configmaps", json!({"metadata": {"namespace": "shop", "name": "prices"}}))?;
//! server.inject(Verb::List, Fault::status(429).retry_after(1));
//!
//! let list = http::Request::get("/api/v1/configmaps").body(Bytes::new())?;
//! assert_eq!(server.handle(list.clone()).await.status(), 429);
//! assert_eq!(server.handle(list).await.status(), 200);
//! assert_eq!(server.requests().len(), 2);
//! # Ok(())
//! # }
//! ```
//!
//! [`Server`] lists where it differs from kube-apiserver. With the feature `real`, `RealServer` starts
//! kube-apiserver and etcd for the same tests. [`until()`] waits for a condition on either. With the
//! feature `explorer`, which is on by default, `Explorer` tries an operator with a fault at each point.

mod api;
mod body;
mod built_in;
mod catalog;
mod direct;
mod error;
#[cfg(feature = "explorer")]
mod explorer;
mod fault;
mod fields;
mod filter;
mod garbage;
mod json;
mod listener;
mod object;
mod options;
mod pods;
mod quirk;
#[cfg(all(unix, feature = "real"))]
mod real;
mod request;
mod resource;
mod schema;
mod server;
mod state;
mod storage;
mod stream;
mod transport;
mod until;
mod validation;
mod watcher;

pub use body::Body;
pub use error::Error;
#[cfg(feature = "explorer")]
pub use explorer::{Explorer, Failure, FailureKind, Report};
pub use fault::Fault;
pub use pods::PodGenerator;
pub use quirk::{Quirk, WatchList};
#[cfg(all(unix, feature = "real"))]
pub use real::{ControlPlane, EtcdBackup, Identity, Port, Process, RealServer};
pub use request::{Request, Verb};
pub use server::{Backup, Server};
pub use until::{Outcome, until};
