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
//! The default feature `edit` holds `Api::modify` and the module `edit`.
//! The default feature `connect` holds [`Config`] and the built-in transport, and with them hyper,
//! rustls and the YAML parser. It needs one of rustls's providers: the default feature `ring`, or
//! `aws-lc-rs`, which is used if both are on.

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
