//! Shared informers: an indexed cache of any Kubernetes resource, and its events.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use kinformer::{Client, Event, Informer, Query};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let client = kinformer_testkit::Server::new().client();
//! # #[cfg(any())]
//! let client = Client::from_env().await?;
//! let query = Query::new("v1", "pods").labels("app=web".parse()?);
//! let (pods, driver) = Informer::<Pod>::new(&client, query);
//! let by_node = pods.store().index(|pod| pod.spec.as_ref()?.node_name.clone());
//! let mut events = pods.subscribe();
//! tokio::spawn(driver);
//!
//! while let Some(event) = events.next().await {
//!     if let Event::Synced = event {
//!         println!("{} pods on node-1", by_node.get("node-1").len());
//! #       break;
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! The object type is anything that serde can deserialize: a k8s-openapi type, a struct with
//! three fields, or `serde_json::Value`. The crates that this one is built from are re-exported
//! as modules, and each can be used alone.

mod backlog;
mod driver;
mod error;
mod event;
mod factory;
mod informer;
mod metrics;
mod owners;
pub mod predicate;
mod processor;
mod recorder;
mod scope;
mod shared;
mod stats;
mod subscription;
mod until;
pub mod writes;

pub use kinformer_client as client;
pub use kinformer_queue as queue;
pub use kinformer_reflector as reflector;
pub use kinformer_sharding as sharding;
pub use kinformer_store as store;
pub use kinformer_watch as watch;

// What every program names.
#[doc(no_inline)]
pub use {client::Client, reflector::Query, watch::FieldPath, watch::Object, watch::Packed};

pub use client::Metadata;
pub use driver::Driver;
pub use error::{Error, ErrorKind};
pub use event::Event;
pub use factory::{AnyInformer, CacheSpec, Factory, InUse, Need};
pub use informer::Informer;
pub use metrics::Metrics;
#[cfg(feature = "serve")]
pub use metrics::serve_text;
pub use owners::{Reference, controllers_of};
pub use recorder::{Recorder, host_name};
pub use scope::Scope;
pub use stats::Stats;
pub use subscription::Subscription;
pub use until::{wait_for_object, wait_until};
