//! A small Kubernetes HTTP client: kubeconfig, credentials, discovery and writes.
//!
//! A [`Client`] connects wherever kubectl does, and picks up rotated tokens and certificates
//! without a restart. All its I/O goes through one trait, [`Transport`], so it can also run on
//! another HTTP stack or in memory.
//!
//! ```no_run
//! use kinformer_client::{Client, Patch};
//! use serde_json::{Value, json};
//!
//! # async fn example() -> Result<(), kinformer_client::Error> {
//! let client = Client::from_env().await?;
//! let discovery = client.discover().await?;
//! let resource = discovery.resolve("deploy")?.resource().clone();
//!
//! let deployments = client.api::<Value>(resource).namespace("shop");
//! let patch = Patch::merge(&json!({"spec": {"replicas": 3}}));
//! let web = deployments.patch("web", &patch).await?;
//! println!("written at version {}", web.header().resource_version());
//! # Ok(()) }
//! ```
//!
//! # Features
//!
//! | Feature | Default | What it adds |
//! |---|---|---|
//! | `connect` | Yes | [`Config`] and the built-in transport, and with them hyper, rustls and the YAML parser. It needs one of the two providers below |
//! | `ring` | Yes | rustls's provider for a program with kube-rs's defaults, or with no other user of rustls |
//! | `aws-lc-rs` | No | The provider for a program with rustls's defaults, or one that wants its post-quantum key exchange. It is used if both are on |
//! | `edit` | Yes | `Api::modify` and the module `edit` |
//!
//! rustls panics in a program that has both providers and does not choose one, so turn on the one
//! that the rest of your program uses. Both read the same keys: for those that ring lacks, the
//! client calls aws-lc-rs directly, so `connect` always builds that library.

mod api;
mod body;
mod client;
#[cfg(feature = "connect")]
mod config;
#[cfg(feature = "connect")]
mod connect;
mod deadline;
mod discovery;
#[cfg(feature = "edit")]
pub mod edit;
mod error;
mod gzip;
mod metadata;
mod path;
mod rate_limit;
mod stats;
mod transport;
mod warnings;

pub use kinformer_watch as watch;

pub use api::{
    Api, DeleteOptions, Deleted, List, ListOptions, Pages, Patch, Propagation, Subresource,
};
pub use body::Body;
pub use client::Client;
#[cfg(feature = "connect")]
pub use config::Config;
#[cfg(feature = "connect")]
pub use connect::TlsAcceptor;
pub use deadline::limit_write;
pub use discovery::{ApiResource, Discovery, KindEvent, Kinds};
pub use error::{Error, ErrorKind};
pub use metadata::Metadata;
pub use stats::Stats;
pub use transport::{ResponseFuture, SignIn, Transport};
